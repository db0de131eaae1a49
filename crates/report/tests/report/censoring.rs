//! Censored values, and tail latencies that the median trial would hide.

use insta::assert_snapshot;
use runoff_results::{
    Censoring, EncodedHistogram, Gate, GateStatus, LatencySlo, Metric, MetricDirection, MetricName,
    MetricUnit, TrialOutcome, metric,
};

use crate::support::{SyntheticRun, collapse_whitespace, parse_csv, render_files, truncate_at};

const CASE_NAME: &str = "my/job workers=1";
const STALL_NS: u64 = 3_000_000;

/// The `bound` and `verdict` columns of each subject's primary metric in `summary.csv`.
fn list_csv_verdicts(run: &SyntheticRun) -> Vec<String> {
    let rows = parse_csv(&render_files(&run.summarize()).csv);
    let primary_rows = rows.iter().filter(|row| row["primary"] == "true");
    primary_rows
        .map(|row| format!("{} {}", row["bound"], row["verdict"]).trim().into())
        .collect()
}

fn render_html(run: &SyntheticRun) -> String {
    render_files(&run.summarize()).html
}

fn list_gate_statuses(run: &SyntheticRun) -> Vec<GateStatus> {
    Gate::from_summary(&run.summarize())
        .comparisons
        .into_iter()
        .map(|pair| pair.status)
        .collect()
}

/// One subject's value of the primary metric, and of the metric that triggers censoring.
#[derive(Clone, Copy)]
struct CellValues {
    primary: f64,
    trigger: f64,
}

impl CellValues {
    fn new(primary: f64, trigger: f64) -> Self {
        Self { primary, trigger }
    }
}

fn build_censored_run(
    primary_metric: MetricName,
    censoring_rules: Vec<Censoring>,
    trigger_metric: MetricName,
    cells: [CellValues; 3],
) -> SyntheticRun {
    let names = ["a", "b", "c"];
    let mut run = SyntheticRun::new(&names);
    run.add_case_with_noise(
        CASE_NAME,
        primary_metric,
        &cells.map(|cell| cell.primary),
        24,
        0.0,
    );
    run.get_last_case().censoring_rules = censoring_rules;
    for (name, cell) in names.into_iter().zip(cells) {
        run.set_metric(name, trigger_metric, cell.trigger);
    }
    run
}

#[test]
fn ranks_starved_subject_worse_but_never_tied() {
    let build_run = |cells| {
        build_censored_run(
            metric::P99,
            Censoring::create_starvation_rules(),
            metric::MISSED,
            cells,
        )
    };
    let starved = CellValues::new(4e7, 1.0);
    let censored_baseline = build_run([starved, starved, CellValues::new(1e5, 0.001)]);
    assert_eq!(
        list_csv_verdicts(&censored_baseline),
        ["at_least", "at_least", "better"]
    );
    let html = render_html(&censored_baseline);
    assert!(html.contains("starved, at least 40.0 ms") && html.contains("≤0.00250×"));
    assert_eq!(
        list_gate_statuses(&censored_baseline),
        [GateStatus::Passed, GateStatus::Passed]
    );

    // The third subject appears faster only because the end of each trial truncates its latencies.
    let exact_baseline = build_run([
        CellValues::new(3e7, 0.0),
        starved,
        CellValues::new(1e7, 0.5),
    ]);
    assert_eq!(
        list_csv_verdicts(&exact_baseline),
        ["", "at_least worse", "at_least"]
    );
    assert_eq!(
        list_gate_statuses(&exact_baseline),
        [GateStatus::Worse, GateStatus::Undecided]
    );
}

#[test]
fn ranks_generator_limited_throughput_only_as_better() {
    let build_run = |cells| {
        build_censored_run(
            metric::THROUGHPUT,
            Censoring::create_closed_loop_rules(),
            metric::GENERATOR_BUSY,
            cells,
        )
    };
    let limited = CellValues::new(1.2e5, 1.0);
    let slower = CellValues::new(1e5, 0.9);
    let censored_baseline = build_run([limited, limited, slower]);
    assert_eq!(
        list_csv_verdicts(&censored_baseline),
        ["at_least", "at_least", "worse"]
    );
    assert_eq!(
        list_gate_statuses(&censored_baseline),
        [GateStatus::Undecided, GateStatus::Worse]
    );
    let exact_baseline = build_run([slower, limited, CellValues::new(1e5, 1.0)]);
    assert_eq!(
        list_csv_verdicts(&exact_baseline),
        ["", "at_least better", "at_least"]
    );
}

#[test]
fn qualifies_attribution_when_smaller_count_is_censored() {
    let render_with_waiting = |waiting_fractions: [f64; 2]| {
        let cells = [
            CellValues::new(9e3, 3.0),
            CellValues::new(18e3, 5.0),
            CellValues::new(9e3, 3.0),
        ];
        let mut run = build_censored_run(
            metric::CPU_PER_OP,
            vec![Censoring::create_syscall_rule()],
            metric::SYSCALLS,
            cells,
        );
        let counters = [metric::SYSCALLS, metric::WAITING]
            .map(|name| Metric::new(name, MetricUnit::Count, MetricDirection::Averaged, ""));
        run.run.plan.metrics.extend(counters);
        for (name, fraction) in ["a", "b"].into_iter().zip(waiting_fractions) {
            run.set_metric(name, metric::WAITING, fraction);
        }
        render_html(&run)
    };
    assert!(render_with_waiting([0.0, 0.5]).contains("More system calls: ≥5.0 against 3.0"));
    assert!(
        render_with_waiting([0.5, 0.5]).contains("Likely more system calls: ≥5.0 against ≥3.0")
    );
}

/// A run in which subject `b` has a p99 of `typical_ns`, but stalls in one of every `stall_period` trials.
fn build_stalling_run(typical_ns: u64, stall_period: usize) -> SyntheticRun {
    let mut run = SyntheticRun::new(&["a", "b"]);
    run.add_case_with_noise(CASE_NAME, metric::P99, &[1e6, typical_ns as f64], 24, 0.0);
    for (name, typical_ns, stall_period) in [
        ("a", 1_000_000, usize::MAX),
        ("b", typical_ns, stall_period),
    ] {
        let mut trial_number = 0;
        run.edit_outcomes(name, |outcome| {
            let TrialOutcome::Ok {
                metrics, latencies, ..
            } = outcome
            else {
                return;
            };
            trial_number += 1;
            let stalled_count = if trial_number % stall_period == 0 {
                80
            } else {
                0
            };
            *latencies = EncodedHistogram::from_buckets(&[
                (typical_ns, 1000 - stalled_count),
                (STALL_NS, stalled_count),
            ]);
            let p99_ns = if stalled_count > 0 {
                STALL_NS
            } else {
                typical_ns
            };
            metrics.insert(metric::P99, p99_ns as f64);
        });
    }
    run
}

#[test]
fn reports_stalls_in_minority_of_trials_as_inconclusive() {
    for (typical_ns, verdict_without_stalls) in [(250_000, "better"), (1_000_000, "tie")] {
        let without_stalls = build_stalling_run(typical_ns, 25);
        assert_eq!(
            list_csv_verdicts(&without_stalls)[1],
            verdict_without_stalls
        );
        assert_eq!(list_gate_statuses(&without_stalls), [GateStatus::Passed]);
        let with_stalls = build_stalling_run(typical_ns, 3);
        assert_eq!(list_csv_verdicts(&with_stalls)[1], "inconclusive");
        let html = render_html(&with_stalls);
        assert!(html.contains("lost 7 of 20 rounds") && html.contains("3.00×"));
        assert_eq!(list_gate_statuses(&with_stalls), [GateStatus::Undecided]);
    }
}

#[test]
fn includes_secondary_verdicts_objective_and_notes_in_every_output() {
    let mut run = build_stalling_run(250_000, 25);
    run.set_metric("a", metric::CPU_PER_OP, 1e4)
        .set_metric("b", metric::CPU_PER_OP, 1e4);
    run.edit_outcomes("b", |outcome| {
        if let TrialOutcome::Ok { disturbance, .. } = outcome {
            *disturbance = Some("the generator was late".into());
        }
    });
    let case = run.get_last_case();
    case.primary_metric = metric::CPU_PER_OP;
    case.secondary_metrics = vec![metric::P99];
    case.closed_loop = true;
    case.cpus.pool = Some(vec![1]);
    case.slo = Some(LatencySlo {
        metric: metric::P99,
        max_latency_ns: 5e5,
    });
    let summary = run.summarize();
    let files = render_files(&summary);
    let verdicts: Vec<_> = parse_csv(&files.csv)
        .iter()
        .filter(|row| !row["verdict"].is_empty())
        .map(|row| {
            ["runtime", "metric", "verdict", "reason"]
                .map(|column| &*row[column])
                .join(" ")
        })
        .collect();
    assert_eq!(
        verdicts,
        [
            "a objective not met ",
            "b cpu_per_op tie ",
            "b p99 better closed-loop",
            "b objective met "
        ]
    );
    let citation = runoff_report::cite_cases(&summary, "my/job", None).unwrap();
    assert_snapshot!(truncate_at(&citation, "- Versions"));
    for text in [
        files.html,
        collapse_whitespace(&runoff_report::render_tables(&summary)),
    ] {
        for expected in [
            "closed-loop p99",
            "is met by b; not met by a",
            "1 spare CPU",
            "the generator was late: 24 of b",
        ] {
            assert!(text.contains(expected), "no {expected:?} in {text}");
        }
    }
}
