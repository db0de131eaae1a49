//! The child processes in which a build describes itself to the harness of another build.

use std::path::Path;
use std::{env, process};

use anyhow::Result;
use runoff_protocol::pipe::{exit_with_error, init_attached_child, read_request, send_response};
use runoff_protocol::{DESCRIBE_ARGUMENT, PROTOCOL_VERSION, TERMS_ARGUMENT};
use runoff_results::BuildInfo;
use runoff_workload::{Case, Param};

use crate::description::{JobTerms, ProgramDescription};
use crate::machine::Host;
use crate::{JobInstance, Registry};

/// If the first argument is `__describe` or `__terms`, writes the response and exits. Otherwise returns.
pub fn describe_if_requested(registry: &Registry, get_build: fn() -> Result<BuildInfo>) {
    let result = match env::args_os().nth(1).unwrap_or_default().to_str() {
        Some(DESCRIBE_ARGUMENT) => {
            init_attached_child().and_then(|()| send_description(registry, get_build()?))
        }
        Some(TERMS_ARGUMENT) => init_attached_child().and_then(|()| send_terms(registry)),
        _ => return,
    };
    result.unwrap_or_else(|error| exit_with_error(&error));
    process::exit(0)
}

fn send_description(registry: &Registry, build: BuildInfo) -> Result<()> {
    let parameters = registry.jobs.iter().map(|job| {
        let names = job.about.params.iter().map(|param| param.name.into());
        (job.about.name.into(), names.collect())
    });
    send_response(ProgramDescription {
        protocol_version: PROTOCOL_VERSION,
        jobs: registry
            .jobs
            .iter()
            .map(|job| job.about.name.into())
            .collect(),
        runtimes: registry.runtimes.iter().map(Into::into).collect(),
        build: Some(build),
        machine: Some(Host::read_resources(Path::new("."))?.describe_machine()),
        reports_terms: true,
        parameters: parameters.collect(),
        ..ProgramDescription::default()
    })
}

fn send_terms(registry: &Registry) -> Result<()> {
    let cases: Vec<(String, Case)> = read_request()?.unwrap_or_default();
    let mut terms = Vec::new();
    for (job_name, case) in cases {
        terms.push(match instantiate_job(registry, &job_name, case) {
            Some(instance) => instance.compute_terms(),
            None => JobTerms::from([("parameters".into(), "refused".into())]),
        });
    }
    send_response(terms)
}

/// Returns `None` if this build does not have the job `job_name`, or rejects a parameter of `case`.
fn instantiate_job(registry: &Registry, job_name: &str, mut case: Case) -> Option<JobInstance> {
    let job = registry.find_job(job_name).ok()?;
    job.add_default_params(&mut case).ok()?;
    let values = &case.params.0;
    let has_valid_value = |param: &Param| {
        let value = values.get(param.name);
        value.is_some_and(|value| param.parse(&param.kind.show(value)).is_ok())
    };
    let is_valid =
        job.about.params.len() == values.len() && job.about.params.iter().all(has_valid_value);
    is_valid.then(|| JobInstance::new(job, case).ok())?
}
