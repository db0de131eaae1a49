//! Sensitivity checks that ran as further subjects in the rounds of their case.

use runoff_report::{cite_cases, render_tables};
use runoff_results::{SensitivityFactor, TrialDesign, metric};

use crate::support::{SPAWN_CASE, assert_contains, build_exact_run, collapse_whitespace};

#[test]
fn describes_dependency_on_sample_length_once() {
    let mut run = build_exact_run(metric::TIME_PER_OP, &[200.0, 100.0]);
    run.get_last_case().design = Some(TrialDesign {
        slice_seconds: 0.001,
        slice_count: 10,
        ..TrialDesign::default()
    });
    let summary = run
        .add_sensitivity_check(SensitivityFactor::Length, &[200.0, 300.0])
        .summarize();
    let sentence = "In one continuous sample at least ten times as long as a slice, the time per task is 300 ns on smol and 200 ns on tokio: 1.50×";
    for text in [
        render_tables(&summary),
        cite_cases(&summary, SPAWN_CASE, None).unwrap(),
    ] {
        assert_eq!(
            collapse_whitespace(&text).matches(sentence).count(),
            1,
            "{text}"
        );
        assert_contains(&text, "better: depends on length");
        assert_contains(
            &text,
            "The checks ran as further subjects in the same rounds.",
        );
    }
}
