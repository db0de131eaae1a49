//! The notes on how a case was measured, and on the stalls that the run could have seen.

use runoff_report::{cite_cases, cite_summary, export_comment, render_digest, render_tables};
use runoff_results::{
    Metric, MetricDirection, MetricUnit, RecurringStall, SequentialReason, StallObservation,
    Summary, TrialDesign, metric,
};

use crate::support::{
    SyntheticRun, assert_contains, build_exact_run, build_server_suite, collapse_whitespace,
    extract_section_text, render_files,
};

const PERIOD_PREFIX: &str = "stall that the run could have seen is";

fn build_server_run(edit_design: impl FnOnce(&mut TrialDesign)) -> SyntheticRun {
    let mut run = SyntheticRun::new(&["a", "b"]);
    run.add_case(
        "net/http rate=1000 workers=1",
        metric::CPU_PER_OP,
        &[200.0, 100.0],
    )
    .configure_server_case();
    edit_design(run.get_last_case().design.as_mut().unwrap());
    run
}

/// Checks the terminal output, the citation and the page.
#[track_caller]
fn assert_notes_contain(summary: &Summary, expected: &str) {
    assert_contains(&render_tables(summary), expected);
    assert_contains(&cite_cases(summary, "", None).unwrap(), expected);
    assert_contains(
        &extract_section_text(&render_files(summary).html, "cases"),
        expected,
    );
}

#[test]
fn states_slices_or_reason_for_sequential_trials() {
    assert_notes_contain(
        &build_server_run(|_| {}).summarize(),
        "Trials were interleaved in 20 slices of 10 ms.",
    );
    let run = build_server_run(|design| design.sequential_reason = Some(SequentialReason::Memory));
    assert_notes_contain(
        &run.summarize(),
        "Trials ran one after another, because the subjects do not fit in memory together.",
    );
}

#[test]
fn states_longest_observable_stall_period() {
    for (observed_seconds, expected) in [
        (Some((2.0, 1.9)), "2 s."),
        (
            Some((2.0, 0.3)),
            "2 s; the servers took turns, so each was under load for 300 ms of that time.",
        ),
        (Some((0.1, 0.01)), "200 ms, the length of a trial."),
        (None, "200 ms, the length of a trial."),
    ] {
        let run = build_server_run(|design| {
            design.observation =
                observed_seconds.map(|(age_seconds, load_seconds)| StallObservation {
                    age_seconds,
                    load_seconds,
                });
        });
        assert_notes_contain(&run.summarize(), &format!("{PERIOD_PREFIX} {expected}"));
    }
}

#[test]
fn omits_stall_period_without_server_or_design() {
    let mut batch_run = build_exact_run(metric::TIME_PER_OP, &[2.0, 1.0]);
    batch_run.get_last_case().design = build_server_run(|_| {}).get_last_case().design.clone();
    assert!(!render_tables(&batch_run.summarize()).contains("stall"));

    let mut server_run = build_server_run(|_| {});
    server_run.get_last_case().design = None;
    let text = render_tables(&server_run.summarize());
    assert!(
        !text.contains("stall") && !text.contains("Trials"),
        "{text}"
    );
}

#[test]
fn states_equal_periods_once_and_names_case_of_stall() {
    let mut run = build_server_suite();
    run.get_last_case().design.as_mut().unwrap().stall = Some(RecurringStall {
        subject: "smol".into(),
        period_seconds: 0.6,
        duration_seconds: 0.1,
    });
    let summary = run.summarize();
    let stall = "The server smol stalls for 100 ms every 600 ms, so trials were lengthened to include the stall.";
    assert_contains(&cite_cases(&summary, "net/echo", None).unwrap(), stall);
    for text in [
        render_tables(&summary),
        render_digest(&summary, "tables"),
        cite_summary(&summary, "", None, None).unwrap(),
        export_comment(&summary, ""),
    ] {
        assert_eq!(
            collapse_whitespace(&text).matches(PERIOD_PREFIX).count(),
            1,
            "{text}"
        );
        assert_contains(&text, &format!("net/echo rate=10000 workers=1: {stall}"));
    }
}

#[test]
fn names_cases_of_different_periods() {
    let mut run = build_server_suite();
    run.get_last_case().design.as_mut().unwrap().observation = None;
    let text = render_digest(&run.summarize(), "tables");
    for (case_name, period) in [
        ("web/hello workers=1", "2 s"),
        ("net/echo rate=10000 workers=1", "200 ms"),
    ] {
        assert_contains(
            &text,
            &format!("{case_name}: The longest period of a server's {PERIOD_PREFIX} {period}"),
        );
    }
}

#[test]
fn mentions_repeated_slices_only_above_zero() {
    let mut run = build_server_run(|_| {});
    run.run.plan.metrics.push(Metric::new(
        metric::REPEATED_SLICES,
        MetricUnit::Count,
        MetricDirection::Averaged,
        "repeated slices",
    ));
    for name in ["a", "b"] {
        run.set_metric(name, metric::REPEATED_SLICES, 0.0);
    }
    assert!(!render_tables(&run.summarize()).contains("run again"));
    run.cycle_metric("b", metric::REPEATED_SLICES, &[0.0, 1.0]);
    assert_notes_contain(
        &run.summarize(),
        "run again because the load generator was late or another process or the hypervisor took the CPU, per trial: 0.5 for b.",
    );
}
