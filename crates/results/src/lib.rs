//! The plan of a run, the run file, and the statistics computed from it.
//!
//! This crate starts no process and renders nothing. The harness writes through it and the report
//! reads through it, so both use the same values.
//!
//! | Directory | Contents |
//! | --- | --- |
//! | `model` | The stored types: the plan, its cases and subjects, and trials |
//! | `storage` | Reading and writing the run file, and migration of older formats |
//! | `statistics` | Statistical methods, as pure functions of numbers |
//! | `analysis` | Applies those methods to trials: statuses, verdicts, the gate and the summary |

mod model;
mod storage;
pub mod statistics;
mod analysis;

pub use analysis::case_results::{CaseResults, SensitivityResult};
pub use analysis::cell::{Cell, CellStatus, FailureCount};
pub use analysis::check_futility::CheckedPair;
pub use analysis::gate::{Gate, GateComparison, GateOutcome, GateStatus};
pub use analysis::sensitivity::VerdictDependency;
pub use analysis::slo::SloStatus;
pub use analysis::stopping_rule::Outlook;
pub use analysis::summary::{FamilyScore, RunWarning, Scaling, Summary};
pub use analysis::unequal_work::{ExcessFailures, UnequalWork, find_size_difference};
pub use analysis::validity::MAX_GENERATOR_BUSY;
pub use analysis::verdict::{Comparison, RatioChange, RatioChangeKind, Verdict};
pub use model::case::{
    CaseAlias, CaseParameter, CpuPlacement, CpuSharing, JobCategory, LatencySlo, ParameterRole,
    PlannedCase, ScenarioExpectation, SensitivityCheck, SensitivityFactor, UnsupportedKind,
    UnsupportedReason, filter_cases,
};
pub use model::censoring::{Censoring, CensoringCause, CensoringDirection};
pub use model::design::{RecurringStall, SequentialReason, StallObservation, TrialDesign};
pub use model::diagnostics::{EventCounts, Timeline, TimelineSpan, TimelineState, TimelineTrack};
pub use model::extension::RunExtension;
pub use model::machine::{
    BuildInfo, CompilerSettings, CoreKind, MachineInfo, PlatformInfo, compute_fingerprint,
};
pub use model::metric::{self, Metric, MetricDirection, MetricUnit};
pub use model::metric_name::MetricName;
pub use model::options::{HumanDuration, RunOptions, parse_margin, parse_time};
pub use model::plan::{AaTest, FORMAT, LoadSweep, MIN_CITABLE_TIME_SPAN, RunPlan, TuningResult};
pub use model::subject::{Subject, SubjectProperty, SubjectSource, TUNED};
pub use model::trial::{EncodedHistogram, Trial, TrialOutcome};
pub use model::validity_check::{
    CheckScope, InvalidState, Precondition, ValidRange, ValidityCheck,
};
pub use storage::format_2::infer_category;
pub use storage::reader::{ReadError, Run};
pub use storage::writer::RunWriter;
pub use storage::{FILE_NAME, RunRecord};
