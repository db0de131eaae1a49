//! The conditions on which a server's results depend: its load, and what shared its CPUs.

use itertools::Itertools;
use runoff_results::metric::{CPU_PER_OP, PROCESSES, SERVER_BUSY, THREADS, THROUGHPUT};
use runoff_results::{CaseResults, CpuSharing, MetricUnit, PlannedCase};

use super::cell_view::CellView;
use super::formatting::{format_count, format_list, format_trimmed, format_value};

/// The counts that a server of the right size stays within: a constant, and a further number for each CPU. A
/// virtual machine such as Node.js has about ten helper threads, and a server may have a shell and a master process.
const PROCESS_ALLOWANCE: [f64; 2] = [3.0, 2.0];
const THREAD_ALLOWANCE: [f64; 2] = [24.0, 4.0];

/// The load of a server whose CPU time is judged, and how busy that kept the baseline. The cost of going to
/// sleep and waking is a large part of that time, and shrinks as the load rises.
pub(crate) fn describe_load(view: &CellView) -> Option<String> {
    let CellView {
        results, baseline, ..
    } = *view;
    let case = &results.case;
    let busy_fraction = (baseline.get_value(SERVER_BUSY))
        .filter(|_| case.iter_verdict_metrics().contains(&CPU_PER_OP))?;
    let (load_kind, rate) = match case.rate {
        Some(rate) => ("a fixed", rate),
        None => ("a closed loop of", baseline.get_value(THROUGHPUT)?),
    };
    Some(format!(
        "CPU time was measured at {load_kind} {}, which kept {} {:.0}% busy on {}.",
        format_value(rate, MetricUnit::PerSecond),
        baseline.subject,
        busy_fraction * 100.0,
        format_count(case.worker_count, "worker")
    ))
}

/// What the load generator of `case` shared with the workers, as a clause.
pub(crate) fn describe_generator_sharing(case: &PlannedCase) -> Option<&'static str> {
    Some(match case.cpus.generator_sharing? {
        CpuSharing::Core => "the load generator ran on the sibling threads of the workers' cores",
        CpuSharing::Cpu => "the load generator shared the workers' CPUs",
    })
}

/// Names each external server that ran far more processes or threads than it had CPUs.
pub(crate) fn describe_oversized_servers(results: &CaseResults) -> Option<String> {
    let cpu_count = results.case.worker_count;
    let clauses = format_list(results.cells.iter().filter_map(|cell| {
        // Only an external server has a process count.
        cell.get_value(PROCESSES)?;
        let allowances = [(PROCESSES, PROCESS_ALLOWANCE), (THREADS, THREAD_ALLOWANCE)];
        allowances
            .into_iter()
            .find_map(|(metric, [constant, per_cpu])| {
                let count = (cell.get_value(metric))
                    .filter(|&count| count > constant + per_cpu * cpu_count as f64)?;
                Some(format!(
                    "{} ran {} {metric}",
                    cell.subject,
                    format_trimmed(count, MetricUnit::Count)
                ))
            })
    }));
    (!clauses.is_empty()).then(|| {
        format!(
            "On {}, {clauses}. If that follows the host's CPU count, pass {{workers}} in the server's command.",
            format_count(cpu_count, "CPU")
        )
    })
}
