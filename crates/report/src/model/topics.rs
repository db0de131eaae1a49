//! The topics by which key findings are grouped, and the topic of each case.

use runoff_results::metric::{MEMORY_PER_OP, THROUGHPUT, is_latency};
use runoff_results::{JobCategory, Metric, MetricDirection, PlannedCase};

const HTTP: &str = "Serving HTTP";
pub(crate) const SEVERAL_WORKERS: &str = "Serving on several cores";
const TAIL_LATENCY: &str = "Tail latency";
const CPU: &str = "CPU-heavy work";
const FILES: &str = "Files";
const TASKS: &str = "Many tasks";
const TIMERS: &str = "Timers";
const MESSAGING: &str = "Passing messages";
const SOCKETS: &str = "Raw sockets";

/// The built-in topics, in display order.
pub(crate) const BUILT_IN_TOPICS: [&str; 9] = [
    HTTP,
    SEVERAL_WORKERS,
    TAIL_LATENCY,
    CPU,
    FILES,
    TASKS,
    TIMERS,
    MESSAGING,
    SOCKETS,
];

/// The topic of `metric` in `case`. For a job without a category, it is the job's family.
pub(crate) fn get_topic<'a>(case: &'a PlannedCase, metric: &Metric) -> &'a str {
    use JobCategory::*;
    match case.category {
        Some(HttpServer | HttpStack) if case.worker_count > 1 => SEVERAL_WORKERS,
        Some(HttpServer | HttpStack) if metric.direction != MetricDirection::LowerTail => HTTP,
        Some(HttpServer | HttpStack | TailLatency) => TAIL_LATENCY,
        Some(Cpu) => CPU,
        Some(Files | StorageServer) => FILES,
        Some(Tasks) => TASKS,
        Some(Timers) => TIMERS,
        Some(Messaging) => MESSAGING,
        Some(Sockets) => SOCKETS,
        None => case.get_family(),
    }
}

/// Whether `case` exercises a service's libraries or disk, as opposed to a single primitive.
pub(crate) fn is_full_stack(case: &PlannedCase) -> bool {
    matches!(
        case.category,
        Some(JobCategory::HttpStack | JobCategory::StorageServer)
    )
}

/// Whether `metric` in `case` is the throughput of an HTTP server.
pub(crate) fn is_http_throughput(case: &PlannedCase, metric: &Metric) -> bool {
    metric.name == THROUGHPUT && [HTTP, SEVERAL_WORKERS].contains(&get_topic(case, metric))
}

fn is_network_case(case: &PlannedCase) -> bool {
    is_full_stack(case)
        || matches!(
            case.category,
            Some(JobCategory::HttpServer | JobCategory::Sockets)
        )
}

/// The search terms, besides the case's name, by which the page's filter matches `metric` in `case`.
pub(crate) fn format_keywords(case: &PlannedCase, metric: &Metric) -> String {
    let mut keywords = vec![get_topic(case, metric)];
    keywords.extend(is_network_case(case).then_some("network"));
    keywords.extend(is_latency(metric.name).then_some("latency"));
    keywords.extend((metric.name == MEMORY_PER_OP).then_some("memory"));
    keywords.join(" ")
}
