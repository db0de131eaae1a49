//! Fixtures: a case with three subjects whose trials report CPU time and latencies.

use runoff_results::metric::{CPU_PER_OP, P50, P90, P99, REUSED, THROUGHPUT};
use runoff_results::statistics::compute_percentiles;
use runoff_results::{
    CaseResults, Comparison, EncodedHistogram, Metric, MetricDirection, MetricName, MetricUnit,
    Run, RunPlan, Subject, Summary, Trial, TrialOutcome,
};

use crate::support::{make_plan, make_trial};

/// The primary metric is CPU time, and p50 and p99 also get verdicts.
pub fn make_server_plan() -> RunPlan {
    let mut plan = make_plan();
    plan.metrics = [
        (CPU_PER_OP, MetricUnit::Nanoseconds, MetricDirection::Lower),
        (THROUGHPUT, MetricUnit::PerSecond, MetricDirection::Higher),
        (P50, MetricUnit::Nanoseconds, MetricDirection::Lower),
        (P90, MetricUnit::Nanoseconds, MetricDirection::LowerTail),
        (P99, MetricUnit::Nanoseconds, MetricDirection::LowerTail),
        (REUSED, MetricUnit::Fraction, MetricDirection::Averaged),
    ]
    .map(|(name, unit, direction)| Metric::new(name, unit, direction, name.as_str()))
    .into();
    plan.subjects.push(Subject {
        name: "c".into(),
        ..Subject::default()
    });
    let case = &mut plan.cases[0];
    case.subjects.push("c".into());
    case.primary_metric = CPU_PER_OP;
    case.secondary_metrics = vec![P50, P99];
    plan
}

/// A trial of 1,000 requests whose p90 is 1.2 times `p50_ns`, and whose p99 is twice `p50_ns`.
pub fn make_server_trial(subject_name: &str, round: usize, cpu_ns: f64, p50_ns: f64) -> Trial {
    let buckets = [(1.0, 600), (1.2, 350), (2.0, 50)]
        .map(|(factor, count)| ((p50_ns * factor) as u64, count));
    let mut trial = make_trial(subject_name, round, 0.0);
    if let TrialOutcome::Ok {
        metrics, latencies, ..
    } = &mut trial.outcome
    {
        *metrics = [(CPU_PER_OP, cpu_ns), (THROUGHPUT, 1e9 / p50_ns)].into();
        metrics.extend(compute_percentiles(&buckets));
        *latencies = EncodedHistogram::from_buckets(&buckets);
    }
    trial
}

pub fn summarize_trials(plan: RunPlan, trials: impl IntoIterator<Item = Trial>) -> Summary {
    Summary::from_run(&Run {
        plan,
        trials: trials.into_iter().collect(),
        ..Run::default()
    })
}

/// Compares the cells at the indexes `[subject, baseline]`.
pub fn compare_metric(
    results: &CaseResults,
    indexes: [usize; 2],
    name: MetricName,
) -> Option<Comparison> {
    let [subject, baseline] = indexes.map(|index| &results.cells[index]);
    results.compare_cells(subject, baseline, results.find_metric(name).unwrap())
}
