//! Fixtures, and parsers for the outputs.

mod html;
mod server_suite;
mod suite;
mod synthetic_run;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use runoff_results::{MetricName, SensitivityCheck, SensitivityFactor, Summary};

pub use html::{
    decode_baseline_views, extract_chart_labels, extract_section_text, find_all_between,
    find_between,
};
pub use server_suite::build_server_suite;
pub use suite::{RUNTIMES, build_suite};
pub use synthetic_run::{FORMAT_1_RUN, SyntheticRun};

pub const SPAWN_CASE: &str = "task/spawn workers=1";

/// The summary of [`build_suite`], computed once for all tests.
pub static SUITE_SUMMARY: LazyLock<Summary> = LazyLock::new(|| build_suite().summarize());

/// The report of [`SUITE_SUMMARY`], rendered once for all tests.
pub static SUITE_FILES: LazyLock<ReportFiles> = LazyLock::new(|| render_files(&SUITE_SUMMARY));

/// The contents of `index.html` and `summary.csv`.
pub struct ReportFiles {
    pub html: String,
    pub csv: String,
}

/// A run of [`SPAWN_CASE`] without noise, so that every value is known exactly.
pub fn build_exact_run(primary_metric: MetricName, true_values: &[f64]) -> SyntheticRun {
    let mut run = SyntheticRun::new(&["tokio", "smol", "async-std"]);
    run.add_case_with_noise(SPAWN_CASE, primary_metric, true_values, 30, 0.0);
    run
}

impl SyntheticRun {
    /// Adds a check of `factor` to the last case, in which the primary metric has `true_values`.
    pub fn add_sensitivity_check(
        &mut self,
        factor: SensitivityFactor,
        true_values: &[f64],
    ) -> &mut Self {
        let original = self.get_last_case();
        original.sensitivity_factors.push(factor);
        let original_case = original.name.clone();
        let primary_metric = original.primary_metric;
        self.add_case_with_noise(
            &format!("{original_case} {factor}"),
            primary_metric,
            true_values,
            10,
            0.0,
        );
        let plan = &mut self.run.plan;
        plan.sensitivity_checks.push(SensitivityCheck {
            original_case,
            factor,
            is_confirmation: false,
            case: plan.cases.pop().unwrap(),
            subjects: plan.subjects.clone(),
        });
        self
    }
}

/// Writes the report of `summary` to a temporary directory, and reads the files back.
pub fn render_files(summary: &Summary) -> ReportFiles {
    let directory = tempfile::tempdir().unwrap();
    runoff_report::write_report(summary, directory.path()).unwrap();
    let read_file = |name| std::fs::read_to_string(directory.path().join(name)).unwrap();
    ReportFiles {
        html: read_file("index.html"),
        csv: read_file("summary.csv"),
    }
}

/// The rows of a CSV file, each keyed by column name.
pub fn parse_csv(text: &str) -> Vec<BTreeMap<String, String>> {
    csv::Reader::from_reader(text.as_bytes())
        .deserialize()
        .map(Result::unwrap)
        .collect()
}

/// Replaces each sequence of whitespace with one space, which undoes wrapping and padding.
pub fn collapse_whitespace(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Panics unless `text` contains `expected`, after its whitespace is collapsed.
#[track_caller]
pub fn assert_contains(text: &str, expected: &str) {
    assert!(
        collapse_whitespace(text).contains(expected),
        "no {expected:?} in {text}"
    );
}

/// The first line of `text` that starts with `prefix`, with its whitespace collapsed.
pub fn find_line(text: &str, prefix: &str) -> String {
    let line = text
        .lines()
        .find(|line| line.trim_start().starts_with(prefix));
    collapse_whitespace(line.unwrap_or_else(|| panic!("no line starts with {prefix:?} in {text}")))
}

/// The part of `text` before `marker`. It keeps text that another snapshot covers out of this one.
pub fn truncate_at<'a>(text: &'a str, marker: &str) -> &'a str {
    let index = text
        .find(marker)
        .unwrap_or_else(|| panic!("no {marker:?} in {text}"));
    &text[..index]
}

/// Rounds each number in the CSV or JSON `text` to `f32`. The last digits of a ratio depend on the
/// platform's `ln` and `exp`.
pub fn round_numbers(text: &str) -> String {
    const SEPARATORS: [char; 3] = [',', ' ', '\n'];
    let round_token = |token: &str| {
        let field = token.trim_end_matches(SEPARATORS);
        match field.parse::<f32>() {
            Ok(number) => format!("{number}{}", &token[field.len()..]),
            Err(_) => token.to_owned(),
        }
    };
    text.split_inclusive(SEPARATORS).map(round_token).collect()
}
