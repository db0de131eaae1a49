//! The remarks that are cited with a case's results. A subject that uses a bridge or a native body
//! measures that code as much as the runtime, so a citation must name both.

use bytesize::ByteSize;
use indexmap::IndexMap;
use itertools::Itertools;
use runoff_results::{PlannedCase, Subject};
use runoff_workload::body::{BRIDGE_FACT, BRIDGE_SETTING, NATIVE_FACT, format_bridge_label};
use runoff_workload::call::{Call, Version, WeightedCall, format_statuses};
use runoff_workload::placeholder::{find_placeholders, mask_line_files};
use runoff_workload::{Distribution, Method, Protocol};

use super::comparisons::has_native_setting;
use crate::machine::Host;
use crate::{JobInstance, JobScope};

/// Returns a sentence for each bridge and native body in `case`, for the job's scenario, and for the
/// request that external servers receive.
pub fn list_remarks(
    case: &PlannedCase,
    instance: &JobInstance,
    subjects: &[Subject],
    host: &Host,
) -> Vec<String> {
    let is_bridged = instance.job.scope == JobScope::BridgedRuntimes;
    let mut names_by_fact = IndexMap::<_, Vec<_>>::new();
    for subject in subjects
        .iter()
        .filter(|subject| case.can_run(&subject.name))
    {
        let find_fact = |label: &str| subject.properties.iter().find(|fact| fact.label == label);
        let (label, fact) = if has_native_setting(subject) {
            (NATIVE_FACT, find_fact(NATIVE_FACT))
        } else if is_bridged {
            let alternative = subject
                .settings
                .get(BRIDGE_SETTING.name)
                .and_then(|value| find_fact(&format_bridge_label(value)));
            (BRIDGE_FACT, alternative.or_else(|| find_fact(BRIDGE_FACT)))
        } else {
            continue;
        };
        if let Some(fact) = fact {
            let names = names_by_fact.entry((label, &fact.text)).or_default();
            names.push(&subject.name);
        }
    }
    let mut remarks = (names_by_fact.iter())
        .map(|((label, text), names)| format!("{label} of {}: {text}.", names.iter().join(", ")))
        .collect_vec();
    remarks.extend(instance.plan.story.map(String::from));
    remarks.extend(describe_distribution(case, instance).map(String::from));
    if subjects.iter().any(Subject::is_server) {
        let calls = instance.get_traffic().map(|traffic| &traffic.protocol);
        if let Some(Protocol::Web(call)) = calls {
            remarks.push(format!("Each request was {}.", describe_request(call)));
        }
    }
    let weight_sum: u64 = instance
        .get_mix()
        .iter()
        .map(|request| request.weight)
        .sum();
    for WeightedCall {
        name, weight, call, ..
    } in instance.get_mix()
    {
        let percent = (1e4 * *weight as f64 / weight_sum as f64).round() / 100.0;
        remarks.push(format!(
            "The request {name}, {percent}% of the mix, was {}.",
            describe_request(call)
        ));
    }
    if is_bridged && case.worker_count == 1 {
        remarks.extend(describe_core_shortage(host));
    }
    remarks
}

/// Describes the HTTP request in `call`, without any value that may be secret.
fn describe_request(call: &Call) -> String {
    let path = mask_line_files(&call.path);
    let path = path.split('?').next().unwrap_or_default();
    let version = match call.version {
        Version::H1 => "HTTP/1.1",
        Version::H2 => "HTTP/2",
    };
    let tls = if call.tls { " with TLS" } else { "" };
    let body = match call.body.bytes.len() {
        0 => String::new(),
        _ if find_placeholders(&call.body.bytes).is_ok_and(|found| !found.is_empty()) => {
            ", with a body that has placeholders".into()
        }
        length => format!(", with a body of {}", ByteSize(length as u64)),
    };
    format!(
        "{} {path} over {version}{tls}{body}, and had to get status {}",
        call.method,
        format_statuses(&call.list_statuses())
    )
}

/// Returns a remark if `host` has too few cores to load a server with two workers.
pub fn describe_core_shortage(host: &Host) -> Option<String> {
    let remark = "The machine has too few cores to test a server on several workers: that takes 4, or 2 with SMT or a --load-host.";
    host.topology
        .count_server_workers()
        .is_none()
        .then(|| remark.into())
}

/// States how the connections of `case` reached its workers, if it is a server that has several.
fn describe_distribution(case: &PlannedCase, instance: &JobInstance) -> Option<&'static str> {
    let is_served = matches!(instance.plan.method, Method::Served(_));
    (is_served && case.worker_count > 1 && !case.has_external_servers).then_some(
        match instance.plan.distribution {
            Distribution::Even => "Connections were dealt evenly to the workers' listeners.",
            Distribution::Skewed => {
                "The first worker's listener got three times as many connections as each other one."
            }
            Distribution::Reuseport => {
                "The kernel assigned connections to the workers' listeners, by SO_REUSEPORT."
            }
        },
    )
}
