//! Citations of one case and of a whole run, with their migration summaries and attribution.

use insta::assert_snapshot;
use runoff_report::{CiteError, cite_cases, cite_summary, render_tables};
use runoff_results::{EventCounts, Metric, MetricDirection, MetricUnit, TrialOutcome, metric};

use crate::support::{
    SPAWN_CASE, SUITE_SUMMARY, SyntheticRun, build_exact_run, find_line, render_files, truncate_at,
};

/// The start of a citation's provenance lines.
const PROVENANCE_START: &str = "- Versions";

#[test]
fn cites_case_with_provenance_against_any_baseline() {
    let summary = build_exact_run(metric::TIME_PER_OP, &[200.0, 100.0, 101.0]).summarize();
    assert_snapshot!(cite_cases(&summary, "task/spawn", Some("smol")).unwrap());
}

#[test]
fn omits_subjects_outside_cited_case() {
    let summary = build_exact_run(metric::TIME_PER_OP, &[200.0, 100.0]).summarize();
    assert!(
        !cite_cases(&summary, SPAWN_CASE, None)
            .unwrap()
            .contains("async-std")
    );
}

#[test]
fn selects_cases_by_job_substring_or_exact_name() {
    let count_cases = |filter| {
        cite_cases(&SUITE_SUMMARY, filter, None)
            .unwrap()
            .matches("Rerun with")
            .count()
    };
    assert_eq!(
        ["net/", " NET*", "ech", "net/echo workers=1"].map(count_cases),
        [6, 6, 5, 1]
    );
}

#[test]
fn rejects_unknown_filter_baseline_and_target() {
    let filter_error = cite_cases(&SUITE_SUMMARY, "net/eco", None).unwrap_err();
    let baseline_error = cite_cases(&SUITE_SUMMARY, "time/", Some("threads")).unwrap_err();
    let target_error = cite_summary(&SUITE_SUMMARY, "time/", None, Some("tokio")).unwrap_err();
    assert!(
        matches!(&baseline_error, CiteError::UnknownSubject { choices, .. } if choices.len() == 7)
    );
    assert_eq!(target_error, CiteError::NoMigration("tokio".into()));
    assert_snapshot!(format!("{filter_error}\n{baseline_error}\n{target_error}"));
}

#[test]
fn lists_gains_losses_ties_and_untested_cases_of_migration() {
    let mut run = SyntheticRun::new(&["tokio", "tokio@new", "smol"]);
    for (name, time_ns) in [
        (SPAWN_CASE, 100.0),
        ("sync/mutex workers=1", 620.0),
        ("cpu/matmul workers=1", 310.0),
        ("fs/read-seq workers=1", 1.0),
    ] {
        run.add_case_with_noise(name, metric::TIME_PER_OP, &[310.0, time_ns, 310.0], 12, 0.0);
    }
    let summary = run
        .set_outcome("tokio@new", TrialOutcome::Unsupported("no files".into()))
        .summarize();
    let migration = cite_summary(&summary, "", None, Some("tokio@new")).unwrap();
    assert!(!migration.contains("smol"), "{migration}");
    assert_snapshot!(
        "migration_to_one_subject",
        truncate_at(&migration, PROVENANCE_START)
    );
    let overview = cite_summary(&summary, "", None, None).unwrap();
    assert_snapshot!(
        "overview_of_all_subjects",
        truncate_at(&overview, PROVENANCE_START)
    );
}

#[test]
fn counts_failed_cell_as_tested() {
    let mut run = build_exact_run(metric::TIME_PER_OP, &[100.0, 50.0]);
    let summary = run
        .set_outcome("smol", TrialOutcome::Failed("panicked".into()))
        .summarize();
    assert_snapshot!(truncate_at(
        &cite_summary(&summary, "", None, Some("smol")).unwrap(),
        PROVENANCE_START
    ));
}

#[test]
fn compares_each_runtime_with_its_own_earlier_build() {
    let mut run = SyntheticRun::new(&["tokio@old", "tokio", "smol@old", "smol"]);
    for (name, excluded_subjects) in [(SPAWN_CASE, 2..4), ("task/chain workers=1", 0..2)] {
        run.add_case_with_noise(
            name,
            metric::TIME_PER_OP,
            &[100.0, 100.0, 100.0, 300.0],
            30,
            0.0,
        );
        run.get_last_case().subjects.drain(excluded_subjects);
    }
    let summary = run.summarize();
    let citation = cite_summary(&summary, "", None, None)
        .unwrap()
        .replace('`', "");
    for text in [
        render_tables(&summary),
        citation,
        render_files(&summary).html,
    ] {
        for expected in [
            "each case's baseline",
            "smol is 3.0 times slower",
            "from tokio@old to tokio, of 1 comparison: 1 tied.",
        ] {
            assert!(text.contains(expected), "no {expected:?} in {text}");
        }
    }
    let migration = cite_summary(&summary, "", None, Some("smol")).unwrap();
    assert_snapshot!(truncate_at(&migration, "\n"));
}

#[test]
fn distinguishes_small_loss_with_wide_interval_from_large_loss() {
    let mut run = build_exact_run(metric::TIME_PER_OP, &[100.0, 210.0, 130.0]);
    run.cycle_metric("async-std", metric::TIME_PER_OP, &[130.0, 130.0, 250.0]);
    let text = cite_summary(&run.summarize(), "", None, None).unwrap();
    assert!(!text.contains("much like"), "{text}");
    assert_snapshot!(truncate_at(&text, PROVENANCE_START));
}

#[test]
fn attributes_cpu_time_difference_to_kernel_or_user_space() {
    let lines = [0.75, 0.5, 0.25].map(|kernel_fraction| {
        let mut run = build_exact_run(metric::CPU_PER_OP, &[100.0, 200.0, 100.0]);
        run.set_metric("tokio", metric::KERNEL_SHARE, 0.5);
        run.set_metric("smol", metric::KERNEL_SHARE, kernel_fraction);
        let text = cite_summary(&run.summarize(), "", None, None).unwrap();
        format!("{kernel_fraction}: {}", find_line(&text, "Against"))
    });
    assert_snapshot!(lines.join("\n"));
}

/// The attribution sentence of a case in which `new` uses twice the CPU time of `old`.
fn describe_attribution(old_syscalls: &[(&str, f64)], new_syscalls: &[(&str, f64)]) -> String {
    let case_name = "net/http workers=1";
    let mut run = SyntheticRun::new(&["old", "new"]);
    run.add_case_with_noise(case_name, metric::CPU_PER_OP, &[9000.0, 18_000.0], 12, 0.0);
    run.run.plan.metrics.push(Metric::new(
        metric::SYSCALLS,
        MetricUnit::Count,
        MetricDirection::Averaged,
        "",
    ));
    for (subject_name, syscalls) in [("old", old_syscalls), ("new", new_syscalls)] {
        run.run.counts.push(EventCounts {
            case: case_name.into(),
            subject: subject_name.into(),
            metrics: [(
                metric::SYSCALLS,
                syscalls.iter().map(|(_, count)| count).sum(),
            )]
            .into(),
            syscalls: syscalls
                .iter()
                .map(|&(name, count)| (name.into(), count))
                .collect(),
        });
    }
    find_line(
        &cite_cases(&run.summarize(), case_name, None).unwrap(),
        "For each",
    )
}

#[test]
fn names_system_calls_that_differ_most() {
    let old_syscalls = [("sendto", 1.0), ("epoll_wait", 1.0), ("recvfrom", 1.0)];
    let new_syscalls = [
        ("sendto", 1.0),
        ("io_uring_enter", 3.1),
        ("membarrier", 1.0),
    ];
    assert_snapshot!(describe_attribution(&old_syscalls, &new_syscalls));
}

#[test]
fn reports_only_measured_counters_as_equal() {
    assert_snapshot!(describe_attribution(&[("read", 3.0)], &[("read", 3.0)]));
}
