//! Attributes a difference between a subject and its baseline to counters and CPU time. It reports
//! the largest measured differences, and never claims that one of them is the cause.

use itertools::Itertools;
use runoff_results::metric::{
    ALLOCATED_BYTES_PER_OP, ALLOCATIONS_PER_OP, CPU_PER_OP, CPUS_USED, FAULTS_PER_OP, KERNEL_SHARE,
    SWITCHES_PER_OP, SYSCALLS,
};
use runoff_results::{Cell, MetricName, MetricUnit, Verdict};

use super::cell_view::CellView;
use super::effect_size::compute_magnitude;
use super::formatting::{self, format_list};

/// The maximum number of subjects that get an attribution sentence in one case.
const MAX_SUBJECTS: usize = 3;
/// The maximum number of system calls that one sentence names.
const MAX_NAMED_SYSCALLS: usize = 3;
/// The minimum ratio between two values that is reported as a difference.
const MIN_RATIO: f64 = 1.2;
/// The minimum difference in system calls per operation that is reported.
const MIN_SYSCALL_DIFFERENCE: f64 = 0.05;
/// A system call that is made less often per operation is omitted from a cell's list.
const MIN_LISTED_SYSCALL_COUNT: f64 = 0.01;
/// The minimum difference in the mean number of busy CPUs that is reported.
const MIN_BUSY_CPU_DIFFERENCE: f64 = 0.25;
/// The minimum fraction of a difference that a counter must be able to explain.
const MIN_EXPLAINED_FRACTION: f64 = 0.25;
/// The minimum for a difference in CPU time. It is lower because a loaded server makes fewer calls
/// while they are counted, and because waiting cannot explain CPU time.
const MIN_EXPLAINED_CPU_FRACTION: f64 = 0.1;

/// An event that is counted per operation.
struct EventCounter {
    metric: MetricName,
    noun: &'static str,
    /// The minimum absolute difference per operation that is reported.
    min_difference: f64,
    /// An upper estimate of the cost of one event.
    max_cost_ns: f64,
}

#[rustfmt::skip]
const COUNTERS: [EventCounter; 4] = [
    EventCounter { metric: SYSCALLS, noun: "system calls", min_difference: MIN_SYSCALL_DIFFERENCE, max_cost_ns: 2000.0 },
    EventCounter { metric: ALLOCATIONS_PER_OP, noun: "allocations", min_difference: 0.5, max_cost_ns: 100.0 },
    EventCounter { metric: SWITCHES_PER_OP, noun: "context switches", min_difference: 0.05, max_cost_ns: 5000.0 },
    EventCounter { metric: FAULTS_PER_OP, noun: "page faults", min_difference: 0.05, max_cost_ns: 2000.0 },
];

/// The values of one metric for a subject and its baseline.
#[derive(Clone, Copy)]
struct ValuePair {
    subject: f64,
    baseline: f64,
}

impl ValuePair {
    fn from_view(view: &CellView, metric: MetricName) -> Option<Self> {
        Some(Self {
            subject: view.results.get_value(view.cell, metric)?,
            baseline: view.results.get_value(view.baseline, metric)?,
        })
    }

    fn compute_difference(self) -> f64 {
        self.subject - self.baseline
    }

    /// The value of the worse side minus that of the better side, according to the verdict of `view`.
    fn compute_excess(self, view: &CellView) -> f64 {
        if is_better(view) {
            self.baseline - self.subject
        } else {
            self.subject - self.baseline
        }
    }

    /// Whether the values differ by at least `min_difference`, and by at least [`MIN_RATIO`].
    fn is_different(self, min_difference: f64) -> bool {
        self.compute_difference().abs() >= min_difference
            && self.subject.max(self.baseline) >= MIN_RATIO * self.subject.min(self.baseline)
    }
}

fn is_better(view: &CellView) -> bool {
    view.get_verdict() == Some(Verdict::Better)
}

/// Formats `metric` for the subject and the baseline, with `censored_prefix` before a censored value.
fn format_count_pair(view: &CellView, metric: MetricName, censored_prefix: &str) -> [String; 2] {
    [view.cell, view.baseline].map(|cell| {
        let prefix = view
            .results
            .find_censoring(cell, metric)
            .map_or("", |_| censored_prefix);
        let count = view.results.get_value(cell, metric).unwrap_or(0.0);
        format!("{prefix}{}", format_event_count(count))
    })
}

fn format_event_count(count: f64) -> String {
    match count {
        ..0.005 => "0".into(),
        ..0.95 => format!("{count:.2}"),
        ..100.0 => format!("{count:.1}"),
        _ => format!("{count:.0}"),
    }
}

/// An attribution sentence for each of the subjects that differ most from the baseline.
pub(crate) fn describe_attributions(views: &[CellView]) -> Vec<String> {
    views
        .iter()
        .filter(|view| view.is_better_or_worse())
        .sorted_by(|left, right| compute_magnitude(right).total_cmp(&compute_magnitude(left)))
        .filter_map(describe_attribution)
        .take(MAX_SUBJECTS)
        .collect()
}

/// The sentence for one subject. `None` unless system calls were counted for both cells.
fn describe_attribution(view: &CellView) -> Option<String> {
    let syscall_totals = ValuePair::from_view(view, SYSCALLS)?;
    let mut measured_nouns = Vec::new();
    let mut differences = Vec::new();
    for counter in &COUNTERS {
        let Some(values) = ValuePair::from_view(view, counter.metric) else {
            continue;
        };
        measured_nouns.push(counter.noun.to_owned());
        if values.is_different(counter.min_difference) {
            let [subject_count, baseline_count] =
                format_count_pair(view, counter.metric, "at least ");
            let mut clause = format!("{subject_count} {} against {baseline_count}", counter.noun);
            if counter.metric == SYSCALLS {
                clause += &describe_syscall_differences(view, syscall_totals);
            }
            differences.push(clause);
        }
    }
    let counts = match differences.is_empty() {
        true => format!("about as many {}", format_list(measured_nouns)),
        false => format_list(differences),
    };
    let operation = &view.results.case.operation;
    let name = view.get_name();
    let baseline_name = &view.baseline.subject;
    Some(match describe_cpu_difference(view) {
        Some(cpu_time) => format!(
            "For each {operation}, {name} takes {cpu_time} than {baseline_name}, with {counts}."
        ),
        None => {
            format!("For each {operation}, {name} has {counts}, compared with {baseline_name}.")
        }
    })
}

/// The measured difference that can explain the most of a verdict.
pub(crate) struct DominantDifference {
    /// `fewer allocations`, or `likely more system calls`.
    pub description: String,
    /// The counts per operation, `1.0 against 2.0`, if the difference is in a counter.
    pub counts: Option<String>,
}

impl DominantDifference {
    fn from_counter(view: &CellView, metric: MetricName, noun: &str) -> Option<Self> {
        let values = ValuePair::from_view(view, metric)?;
        let (comparative, smaller_cell) = match values.subject < values.baseline {
            true => ("fewer", view.cell),
            false => ("more", view.baseline),
        };
        // A censored count is a lower bound, so the smaller count may actually be the larger one.
        let qualifier = view
            .results
            .find_censoring(smaller_cell, metric)
            .map_or("", |_| "likely ");
        Some(Self {
            description: format!("{qualifier}{comparative} {noun}"),
            counts: Some(format_count_pair(view, metric, "≥").join(" against ")),
        })
    }

    fn from_description(description: String) -> Self {
        Self {
            description,
            counts: None,
        }
    }
}

/// Finds what best explains the verdict of `view`. A counter qualifies only if it differs in the
/// direction of the verdict, and could explain a substantial fraction of the difference.
pub(crate) fn find_dominant_difference(view: &CellView) -> Option<DominantDifference> {
    let values = ValuePair::from_view(view, view.metric.name)?;
    let excess_ns = match view.metric.unit {
        MetricUnit::Bytes => return attribute_memory(view, values.compute_excess(view)),
        MetricUnit::PerSecond => ValuePair {
            subject: 1e9 / values.subject,
            baseline: 1e9 / values.baseline,
        }
        .compute_excess(view),
        _ => values.compute_excess(view),
    };
    if let Some(counter) = find_costliest_counter(view, excess_ns) {
        DominantDifference::from_counter(view, counter.metric, counter.noun)
    } else if view.metric.name == CPU_PER_OP {
        attribute_cpu_time(view)
    } else {
        attribute_elapsed_time(view, excess_ns)
    }
}

fn attribute_memory(view: &CellView, excess_bytes: f64) -> Option<DominantDifference> {
    let allocated_excess = ValuePair::from_view(view, ALLOCATED_BYTES_PER_OP)?.compute_excess(view);
    DominantDifference::from_counter(view, ALLOCATED_BYTES_PER_OP, "bytes allocated")
        .filter(|_| allocated_excess >= excess_bytes * MIN_EXPLAINED_FRACTION)
}

/// The counter with the largest estimated cost, among those that can explain enough of `excess_ns`.
fn find_costliest_counter(view: &CellView, excess_ns: f64) -> Option<&'static EventCounter> {
    let min_fraction = if view.metric.name == CPU_PER_OP {
        MIN_EXPLAINED_CPU_FRACTION
    } else {
        MIN_EXPLAINED_FRACTION
    };
    let candidates = COUNTERS.iter().filter_map(|counter| {
        let values = ValuePair::from_view(view, counter.metric)?;
        let cost_ns = values.compute_excess(view) * counter.max_cost_ns;
        (cost_ns >= excess_ns * min_fraction && values.is_different(counter.min_difference))
            .then_some((cost_ns, counter))
    });
    let (_, counter) =
        candidates.max_by(|(left_ns, _), (right_ns, _)| left_ns.total_cmp(right_ns))?;
    Some(counter)
}

fn attribute_cpu_time(view: &CellView) -> Option<DominantDifference> {
    let description = match (locate_cpu_difference(view), compute_kernel_fraction(view)) {
        (Some(location), _) => format!("mostly {location}"),
        (None, Some(_)) => "both in and outside the kernel".into(),
        (None, None) => {
            ValuePair::from_view(view, SYSCALLS).map(|_| "no counter stands out".into())?
        }
    };
    Some(DominantDifference::from_description(description))
}

/// Attributes `excess_ns` of elapsed time to CPU time, to idle CPUs, or else to waiting.
fn attribute_elapsed_time(view: &CellView, excess_ns: f64) -> Option<DominantDifference> {
    let comparative = if is_better(view) { "less" } else { "more" };
    let cpu_excess_ns = ValuePair::from_view(view, CPU_PER_OP)?.compute_excess(view);
    if cpu_excess_ns >= excess_ns / 2.0 {
        return Some(DominantDifference::from_description(
            match locate_cpu_difference(view) {
                Some(location) => format!("{comparative} CPU time {location}"),
                None => format!("{comparative} CPU time"),
            },
        ));
    }
    let has_idle_cpus = view.results.case.worker_count > 1
        && ValuePair::from_view(view, CPUS_USED)
            .is_some_and(|busy_cpus| -busy_cpus.compute_excess(view) >= MIN_BUSY_CPU_DIFFERENCE);
    match has_idle_cpus {
        true => DominantDifference::from_counter(view, CPUS_USED, "CPUs kept busy"),
        false => Some(DominantDifference::from_description(format!(
            "{comparative} waiting"
        ))),
    }
}

/// `9.10 µs more CPU time (mostly in the kernel)`. The kernel fraction is too coarse to print.
fn describe_cpu_difference(view: &CellView) -> Option<String> {
    let difference_ns = ValuePair::from_view(view, CPU_PER_OP)?.compute_difference();
    let location = locate_cpu_difference(view).map(|location| format!(" (mostly {location})"));
    let amount = formatting::format_value(difference_ns.abs(), MetricUnit::Nanoseconds);
    let comparative = if difference_ns > 0.0 { "more" } else { "less" };
    Some(format!(
        "{amount} {comparative} CPU time{}",
        location.unwrap_or_default()
    ))
}

/// The fraction of the difference in CPU time that is kernel time. `None` for a small difference,
/// which is too noisy to split.
fn compute_kernel_fraction(view: &CellView) -> Option<f64> {
    let cpu_ns = ValuePair::from_view(view, CPU_PER_OP)?;
    let kernel_fractions = ValuePair::from_view(view, KERNEL_SHARE)?;
    let kernel_difference_ns =
        kernel_fractions.subject * cpu_ns.subject - kernel_fractions.baseline * cpu_ns.baseline;
    cpu_ns
        .is_different(0.0)
        .then(|| kernel_difference_ns / cpu_ns.compute_difference())
}

/// Where at least 70% of the difference in CPU time is spent, if that is on one side of the kernel boundary.
fn locate_cpu_difference(view: &CellView) -> Option<&'static str> {
    match compute_kernel_fraction(view)? {
        0.7.. => Some("in the kernel"),
        ..0.3 => Some("outside the kernel"),
        _ => None,
    }
}

/// The system calls that differ most in the direction of `totals`:
/// ` (io_uring_enter 7.0 against 0, membarrier 1.0 against 0)`.
fn describe_syscall_differences(view: &CellView, totals: ValuePair) -> String {
    let get_call_count = |cell: &Cell, name: &str| {
        cell.counts
            .as_ref()
            .and_then(|counts| counts.syscalls.get(name))
            .copied()
            .unwrap_or(0.0)
    };
    let sign = totals.compute_difference().signum();
    let compute_contribution = |counts: &ValuePair| sign * counts.compute_difference();
    let clauses = [view.cell, view.baseline]
        .into_iter()
        .flat_map(|cell| &cell.counts)
        .flat_map(|counts| counts.syscalls.keys())
        .unique()
        .map(|name| {
            (
                name,
                ValuePair {
                    subject: get_call_count(view.cell, name),
                    baseline: get_call_count(view.baseline, name),
                },
            )
        })
        .filter(|(_, counts)| compute_contribution(counts) >= MIN_SYSCALL_DIFFERENCE)
        .sorted_by(|(_, left), (_, right)| {
            compute_contribution(right).total_cmp(&compute_contribution(left))
        })
        .take(MAX_NAMED_SYSCALLS)
        .map(|(name, counts)| {
            format!(
                "{name} {} against {}",
                format_event_count(counts.subject),
                format_event_count(counts.baseline)
            )
        })
        .join(", ");
    if clauses.is_empty() {
        clauses
    } else {
        format!(" ({clauses})")
    }
}

/// The system calls of `cell` per operation, the most frequent first.
pub(crate) fn format_syscalls(cell: &Cell) -> Option<String> {
    let text = (cell.counts.as_ref()?.syscalls.iter())
        .filter(|(_, count)| **count >= MIN_LISTED_SYSCALL_COUNT)
        .sorted_by(|(_, left), (_, right)| right.total_cmp(left))
        .map(|(name, &count)| format!("{name} {}", format_event_count(count)))
        .join(", ");
    (!text.is_empty()).then_some(text)
}
