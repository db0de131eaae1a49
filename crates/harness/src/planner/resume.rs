//! Checks whether a stored plan can be resumed. The plan is never recomputed or adjusted: any
//! difference from the start of the run would mix incomparable trials in one cell, so it is rejected
//! before anything is written.

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};
use runoff_results::{PlannedCase, RunPlan, Subject, SubjectSource};

use super::requirements;
use crate::config::RunRequest;
use crate::config::selection::resolve_suite;
use crate::config::subjects::resolve_subjects;
use crate::machine::{CpuDemand, Host};
use crate::process::allocators::ALLOCATOR_SETTING;
use crate::{JobInstance, Resources};

/// Fails if any argument in `request` differs from `plan`. Otherwise loads the private inputs and
/// builds the runtime versions that `plan` needs.
pub fn check_request(plan: &RunPlan, request: &RunRequest, resources: &Resources) -> Result<()> {
    check_arguments(plan, request, resources)?;
    reload_private_inputs(plan, request, resources)?;
    if !request.selection.runtime.is_empty() {
        resolve_subjects(&request.selection.runtime, resources)?;
    }
    if !resources.list_versions(plan)?.is_empty() {
        check_machine(plan, resources)?;
        resources.build_versions(plan)?;
    }
    Ok(())
}

/// Fails if any argument in `request` differs from `plan`.
pub(super) fn check_arguments(
    plan: &RunPlan,
    request: &RunRequest,
    resources: &Resources,
) -> Result<()> {
    if let Some(argument) = find_changed_argument(plan, request, resources)? {
        bail!("{argument} differs from the stored plan of this run; omit it, or start a new run");
    }
    Ok(())
}

/// Returns the first argument in `request` that differs from `plan`, formatted for an error message.
fn find_changed_argument(
    plan: &RunPlan,
    request: &RunRequest,
    resources: &Resources,
) -> Result<Option<String>> {
    let fingerprints = (request.selection)
        .compute_fingerprints(&resources.fingerprinter)
        .context("cannot compare FILTER, --runtime, --workers, --set, --suite or --shard with the stored plan; omit those that the run does not need again")?;
    if let Some(args) = request.options.format_differing_args(&plan.options).first() {
        return Ok(Some(format!("`{}`", args.join(" "))));
    }
    for (name, fingerprint) in &fingerprints {
        if plan.selection.get(name) != Some(fingerprint) {
            return Ok(Some(match name.as_str() {
                "filters" => "FILTER".into(),
                _ => format!("--{name}"),
            }));
        }
    }
    for name in resources.builds.keys() {
        let source = SubjectSource::OtherBuild(name.clone());
        if plan.subjects.iter().all(|subject| subject.source != source) {
            return Ok(Some(format!("the build called {name}")));
        }
    }
    for name in resources.servers.borrow().keys() {
        if plan.subjects.iter().all(|subject| subject.runtime != *name) {
            return Ok(Some(format!("the server called {name}")));
        }
    }
    Ok(None)
}

/// Whether `plan` may refer to servers, private values or allocator libraries that it does not store.
pub(super) fn has_private_inputs(plan: &RunPlan) -> bool {
    let has_input =
        |subject: &Subject| subject.is_server() || subject.settings.contains_key(ALLOCATOR_SETTING);
    !plan.redacted_values.is_empty() || plan.subjects.iter().any(has_input)
}

/// Loads into `resources` the servers, private values and allocator libraries that `plan` does not store.
pub(super) fn reload_private_inputs(
    plan: &RunPlan,
    request: &RunRequest,
    resources: &Resources,
) -> Result<()> {
    let has_servers = plan.subjects.iter().any(Subject::is_server);
    let is_provided = request.selection.suite.is_some()
        || !request.external_args.server.is_empty()
        || !has_servers && !request.selection.set.is_empty();
    if has_private_inputs(plan) && is_provided {
        // `--quick` selects a suite's values, and may be omitted on resume.
        let mut request = request.clone();
        request.options.quick = plan.options.quick;
        resolve_suite(&request, resources, &resources.host.topology)?;
    }
    Ok(())
}

/// Fails unless this executable started the run on this machine. Returns the host, restricted to the
/// run's CPUs.
pub(super) fn check_machine(plan: &RunPlan, resources: &Resources) -> Result<Host> {
    let hint = "their trials cannot be paired, so start a new run";
    ensure!(
        resources.build.binary_hash == plan.build.binary_hash,
        "another build began this run; {hint}"
    );
    let host = resources
        .host
        .select_cpus(&plan.options, plan.load_machine.is_some())?;
    let has_same_cpus = |case: &PlannedCase| {
        let demand = CpuDemand {
            worker_count: case.worker_count,
            has_generator: !case.cpus.generator.is_empty(),
            has_pool: false,
        };
        host.topology.assign_cpus(demand).workers == case.cpus.workers
    };
    ensure!(
        host.describe_machine().is_equivalent_to(&plan.machine)
            && plan.cases.iter().all(has_same_cpus),
        "this run began on another machine, on other CPUs or with other frequency settings; {hint}"
    );
    Ok(host)
}

/// Fails unless `resources` match those that `plan` was created with, and the machine still meets the
/// requirements of every case.
pub fn check_resources(plan: &RunPlan, resources: &Resources) -> Result<()> {
    check_resources_for_command(plan, resources, "resume")
}

/// Like [`check_resources`], with errors that name the operation `verb`.
pub(super) fn check_resources_for_command(
    plan: &RunPlan,
    resources: &Resources,
    verb: &str,
) -> Result<()> {
    let host = check_machine(plan, resources)?;
    if let Some(stored_fingerprint) = &plan.scratch_disk {
        ensure!(
            *stored_fingerprint == resources.compute_disk_fingerprint()?,
            "this run's data files were on another disk; pass the same --scratch as at its start"
        );
    }
    let has_same_load_host = match (&resources.load_host, &plan.load_machine) {
        (Some(load_host), Some(stored_machine)) => {
            load_host.machine.is_equivalent_to(stored_machine)
        }
        (None, None) => true,
        _ => false,
    };
    ensure!(
        has_same_load_host,
        "the load generator's machine has changed; pass the same --load-host as at the run's start"
    );
    for subject in &plan.subjects {
        check_source(subject, resources)
            .with_context(|| format!("cannot {verb} with {}", subject.name))?;
    }
    let mut data_files = HashSet::new();
    for (case, mut subjects) in plan.iter_all_cases() {
        subjects.retain(|subject| case.can_run(&subject.name));
        if subjects.is_empty() {
            continue;
        }
        check_hidden_values(case, plan, resources)?;
        let instance = JobInstance::from_case(case, resources, plan.options.get_seed())?;
        let shortage = requirements::check_resources(&instance, &host, &mut data_files).err();
        let denial = (subjects.iter())
            .find_map(|subject| requirements::find_io_uring_denial(subject, resources, &host));
        if let Some(reason) = shortage.map(|error| error.to_string()).or(denial) {
            bail!("{} no longer fits this machine: {reason}", case.name);
        }
    }
    Ok(())
}

/// Fails unless each private value of `case` was passed again and matches its stored fingerprint.
fn check_hidden_values(case: &PlannedCase, plan: &RunPlan, resources: &Resources) -> Result<()> {
    let hint = "pass the same --set or --suite, with the same files, as at the run's start";
    for parameter in &case.parameters {
        let Some(stored_fingerprint) = plan.find_fingerprint(case, parameter) else {
            continue;
        };
        let name = &parameter.name;
        let fingerprint = (resources.private_values)
            .compute_fingerprint(case, parameter, &resources.fingerprinter)?
            .with_context(|| format!("the run stores only a fingerprint of `{name}`; {hint}"))?;
        ensure!(
            fingerprint == stored_fingerprint,
            "the value differs from the stored fingerprint of `{name}`; {hint}"
        );
    }
    Ok(())
}

/// Fails if the allocator library, server, program or build of `subject` is missing or has changed.
fn check_source(subject: &Subject, resources: &Resources) -> Result<()> {
    if subject.is_runtime()
        && let Some(allocator) = subject.settings.get(ALLOCATOR_SETTING)
    {
        resources.allocators.resolve_library_path(allocator)?;
    }
    if let SubjectSource::Server(fingerprint) = &subject.source {
        ensure!(
            *fingerprint == resources.compute_server_fingerprint(&subject.runtime)?,
            "its command, its environment or its code has changed; pass the same server as at the run's start"
        );
    }
    let Some(program) = resources.resolve_program(subject)? else {
        return Ok(());
    };
    match &subject.source {
        SubjectSource::Program(fingerprint) => ensure!(
            *fingerprint == program.compute_fingerprint(&resources.fingerprinter)?,
            "its command or its code has changed; pass the same --program as at the run's start"
        ),
        _ => ensure!(
            subject.build == program.description.build,
            "that is another build; pass the same --build or --against as at the run's start"
        ),
    }
    Ok(())
}
