//! Exports a run in the formats of other tools, so that users can keep their trackers and viewers.

mod csv;
mod go;
mod json;
mod markdown;
pub(crate) mod summary_csv;
mod trace;
mod trackers;

use runoff_results::Summary;
use strum::{Display, EnumString};

pub use markdown::export_comment;

/// An export format. `Display` and `FromStr` use its command-line name.
#[derive(Clone, Copy, Debug, Display, EnumString, PartialEq, Eq)]
#[strum(serialize_all = "kebab-case")]
pub enum ExportFormat {
    /// A summary that fits a pull-request comment.
    Markdown,
    /// Every metric of every round, as CSV.
    RoundsCsv,
    /// The whole summary, as `schema.json` describes it.
    Json,
    /// Bencher Metric Format, version 1.
    Bencher,
    /// Bencher Metric Format, version 0.
    #[strum(serialize = "bencher-v0")]
    BencherV0,
    /// The `customSmallerIsBetter` input of github-action-benchmark.
    GithubAction,
    /// Go's benchmark format, which benchstat reads.
    Go,
    /// The timelines as a Chrome trace, which Perfetto opens.
    Trace,
}

impl ExportFormat {
    /// Every format.
    pub const ALL: [Self; 8] = [
        Self::Markdown,
        Self::RoundsCsv,
        Self::Json,
        Self::Bencher,
        Self::BencherV0,
        Self::GithubAction,
        Self::Go,
        Self::Trace,
    ];
}

/// Renders `summary` in `format`.
pub fn export_summary(summary: &Summary, format: ExportFormat) -> String {
    match format {
        ExportFormat::Markdown => export_comment(summary, ""),
        ExportFormat::RoundsCsv => csv::render_rounds_csv(summary),
        ExportFormat::Json => json::render_json(summary),
        ExportFormat::Bencher => trackers::render_bencher_v1(summary),
        ExportFormat::BencherV0 => trackers::render_bencher_v0(summary),
        ExportFormat::GithubAction => trackers::render_github_action(summary),
        ExportFormat::Go => go::render_go_benchmarks(summary),
        ExportFormat::Trace => trace::render_trace(summary),
    }
}
