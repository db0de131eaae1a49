//! The statistical methods, as pure functions. Each file has one method and names its source, or
//! states that the rule is runoff's own heuristic.

mod alpha_spending;
pub(crate) mod autocorrelation;
pub(crate) mod bimodality;
pub(crate) mod binomial;
pub(crate) mod cluster_correction;
mod median_interval;
pub(crate) mod paired_ratio;
pub(crate) mod quantile;
pub(crate) mod subsampling;

pub use alpha_spending::{
    COMPARISON_ALPHA, FIRST_ANALYSIS_ROUNDS, InterimAnalysis, MAX_ROUND_COUNT,
    compute_overall_error_rate, get_first_analysis_rounds, plan_interim_analyses,
    plan_sequential_test,
};
pub(crate) use alpha_spending::{find_latest_analysis, spend_alpha};
pub use cluster_correction::get_process_index;
pub(crate) use median_interval::CELL_ALPHA;
pub use median_interval::{Estimate, Interval};
pub use quantile::{MIN_TAIL_SAMPLE_COUNT, compute_percentiles};
