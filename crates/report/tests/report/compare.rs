//! The comparison of two runs, in the terminal and on a side-by-side page.

use insta::assert_snapshot;
use runoff_report::{compare_runs, render_side_by_side};
use runoff_results::{HumanDuration, MetricName, Summary, metric};

use crate::support::{SPAWN_CASE, SyntheticRun, build_exact_run, collapse_whitespace, find_line};

fn summarize_exact_run(primary_metric: MetricName, true_values: &[f64]) -> Summary {
    build_exact_run(primary_metric, true_values).summarize()
}

/// The output of a comparison after its header, which ends at the first empty line.
fn strip_header(text: &str) -> &str {
    text.split_once("\n\n").unwrap().1
}

#[test]
fn ignores_slower_machine_and_detects_moved_ratio() {
    let old = summarize_exact_run(metric::TIME_PER_OP, &[200.0, 100.0, 300.0]);
    let new = summarize_exact_run(metric::TIME_PER_OP, &[340.0, 170.0, 255.0]);
    let text = compare_runs(&old, &new);
    assert!(
        !text.contains(" ns") && !text.contains("--against"),
        "{text}"
    );
    assert_snapshot!(text);
}

#[test]
fn flags_large_value_change_that_moves_no_ratio() {
    for subject_count in [1, 2] {
        let old = summarize_exact_run(metric::TIME_PER_OP, &[200.0, 100.0][..subject_count]);
        let new = summarize_exact_run(metric::TIME_PER_OP, &[880.0, 440.0][..subject_count]);
        assert_snapshot!(
            format!("large_change_with_{subject_count}_subjects"),
            strip_header(&compare_runs(&old, &new))
        );
        assert!(find_line(&compare_runs(&new, &old), "tokio").contains("4.40× better"));
    }
}

#[test]
fn respects_metric_direction() {
    let [old, new] =
        [100.0, 150.0].map(|rate| summarize_exact_run(metric::THROUGHPUT, &[100.0, rate]));
    assert!(find_line(&compare_runs(&old, &new), "smol").ends_with("moved: better"));
    assert!(find_line(&compare_runs(&new, &old), "smol").ends_with("moved: worse"));
}

#[test]
fn reports_change_within_noise_as_inconclusive() {
    let [old, new] = [100.0, 110.0].map(|time_ns| {
        SyntheticRun::new(&["a", "b"])
            .add_case_with_noise(SPAWN_CASE, metric::TIME_PER_OP, &[100.0, time_ns], 12, 0.3)
            .summarize()
    });
    assert!(find_line(&compare_runs(&old, &new), "b ").ends_with("inconclusive"));
}

#[test]
fn lists_skipped_cases_and_machine_difference() {
    let old = summarize_exact_run(metric::TIME_PER_OP, &[200.0, 100.0]);
    let mut new_run = build_exact_run(metric::CPU_PER_OP, &[200.0, 100.0]);
    new_run.add_case("task/idle workers=1", metric::MEMORY_PER_OP, &[1.0, 2.0]);
    new_run.run.plan.machine.cpu_count = 2;
    let new = new_run.summarize();
    assert_snapshot!(compare_runs(&old, &new));
    assert!(compare_runs(&new, &old).contains("task/idle workers=1: only in the old run"));
}

#[test]
fn skips_incompatible_and_withdrawn_cases() {
    type SummaryEdit = fn(&mut Summary);
    let summarize_run = || {
        SyntheticRun::new(&["tokio", "smol"])
            .add_case(SPAWN_CASE, metric::TIME_PER_OP, &[200.0, 100.0])
            .summarize()
    };
    assert!(
        compare_runs(&summarize_run(), &summarize_run()).contains("Of 1 ratio, 0 moved, 1 held")
    );
    let edits: [(SummaryEdit, _); 4] = [
        (
            |summary| {
                summary.plan.options.trial_time = HumanDuration::try_from("200ms".to_owned()).ok()
            },
            "trial times differ",
        ),
        (
            |summary| summary.cases[0].has_failed_aa_test = true,
            "verdicts are withdrawn",
        ),
        (
            |summary| summary.cases[0].case.revision += 1,
            "job was revised",
        ),
        (
            |summary| summary.plan.build.optimised = false,
            "only one of the builds was optimised",
        ),
    ];
    for (edit, reason) in edits {
        let old = summarize_run();
        let mut new = summarize_run();
        edit(&mut new);
        for text in [compare_runs(&old, &new), compare_runs(&new, &old)] {
            let text = collapse_whitespace(&text);
            assert!(
                text.contains(reason) && text.contains("Of 0 ratios"),
                "{text}"
            );
        }
        let html = render_side_by_side(&[old, new]);
        assert!(
            html.contains(reason) && html.contains("Of 0 verdicts that the runs share"),
            "{reason}"
        );
    }
}

#[test]
fn warns_that_private_values_cannot_be_checked() {
    for is_redacted in [false, true] {
        let mut run = SyntheticRun::new(&["old", "new"]);
        run.add_case(
            "web/custom body=hidden workers=1",
            metric::CPU_PER_OP,
            &[2.0, 1.0],
        );
        let case = run.get_last_case().clone();
        if is_redacted {
            run.run
                .plan
                .add_redacted_value(&case, &case.parameters[0], "fingerprint".into());
        }
        let summaries = [run.summarize(), run.summarize()];
        for text in [
            compare_runs(&summaries[0], &summaries[1]),
            render_side_by_side(&summaries),
        ] {
            assert_eq!(
                text.contains("Runs do not store private values"),
                is_redacted
            );
        }
    }
}
