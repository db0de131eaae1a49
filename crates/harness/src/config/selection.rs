//! Resolves filters, a suite and command-line overrides to the cases for this machine. Subjects are
//! assigned later, by the planner.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use indexmap::IndexMap;
use indexmap::map::Entry;
use itertools::Itertools;
use runoff_results::{CpuSharing, PlannedCase};
use runoff_workload::{PoolCpus, Primary};

use super::grid::{ParameterGrid, WorkerCount};
use super::name_lookup::create_unknown_name_error;
use super::suite::{Suite, load_suite};
use super::{RunRequest, Selection};
use crate::machine::{CpuDemand, Host, Topology};
use crate::planner::requirements;
use crate::redaction::arguments::find_private_kind;
use crate::resources::is_valid_name;
use crate::{JobInfo, JobInstance, JobScope, Registry, Resources};

const MAX_CASES: u128 = 2000;

/// A case with its CPUs assigned, but no subjects yet.
pub struct CaseSpec {
    pub case: PlannedCase,
    pub instance: JobInstance,
    /// Why this machine cannot run the case.
    pub unsupported_reason: Option<String>,
    /// See [`ParameterGrid::checks_sensitivity`].
    pub checks_sensitivity: bool,
    /// Whether native bodies run only if `--runtime` names them.
    pub excludes_native_bodies: bool,
}

/// Returns the suite for `request`, restricted to its filters and with its overrides applied.
pub fn resolve_suite(
    request: &RunRequest,
    resources: &Resources,
    topology: &Topology,
) -> Result<Suite> {
    let selection = &request.selection;
    let registry = resources.registry;
    let load_named_suite =
        |name: &String| load_suite(name, request.options.quick, resources, topology);
    let named_suite = selection.suite.as_ref().map(load_named_suite).transpose()?;
    let case_names = (named_suite.iter().flat_map(|suite| &suite.grids))
        .filter_map(|grid| grid.name.clone())
        .collect_vec();
    let (selected_jobs, selected_names) = resolve_filters(request, registry, &case_names)?;
    let mut suite = match named_suite {
        Some(suite) => suite,
        None => select_base_suite(request, &selected_jobs, resources, topology)?,
    };
    let suite_job_names = (suite.grids.iter())
        .map(|grid| grid.job.about.name)
        .unique()
        .collect_vec();
    if suite.includes_all_jobs || selection.includes_all_jobs {
        let unlisted_jobs =
            (registry.jobs.iter()).filter(|job| !suite_job_names.contains(&job.about.name));
        suite.grids.extend(unlisted_jobs.map(ParameterGrid::new));
    }
    if !selection.filters.is_empty() {
        (suite.grids).retain(|grid| {
            (selected_jobs.iter()).any(|job| job.about.name == grid.job.about.name)
                || grid
                    .name
                    .as_ref()
                    .is_some_and(|name| selected_names.contains(&name))
        });
    }
    ensure!(
        !suite.grids.is_empty(),
        "the suite has no job that matches the filters. Choose from: {}",
        case_names
            .iter()
            .map(String::as_str)
            .chain(suite_job_names)
            .join(", ")
    );
    if resources.servers.borrow().is_empty() {
        remove_server_grids(&mut suite, registry)?;
    }
    apply_overrides(&mut suite.grids, selection, resources, topology)?;
    // Labels are assigned before sharding, so that all shards have the same ordinals.
    resources.private_values.clear_labels();
    for grid in &mut suite.grids {
        grid.assign_labels(&resources.private_values);
    }
    Ok(suite)
}

/// Returns the first of these that applies: `selected_jobs`, the job for `--server`, the
/// user-defined jobs, the default suite.
fn select_base_suite(
    request: &RunRequest,
    selected_jobs: &[&JobInfo],
    resources: &Resources,
    topology: &Topology,
) -> Result<Suite> {
    let registry = resources.registry;
    let user_jobs = (registry.jobs.iter())
        .filter(|job| job.is_user_defined)
        .collect_vec();
    let create_suite = |title: String, jobs: &[&JobInfo]| Suite {
        title,
        grids: jobs.iter().copied().map(ParameterGrid::new).collect(),
        ..Suite::default()
    };
    Ok(if !selected_jobs.is_empty() {
        create_suite(request.selection.filters.join(", "), selected_jobs)
    } else if !request.external_args.server.is_empty() {
        let title = resources.servers.borrow().keys().join(" against ");
        create_suite(title, &[registry.find_server_job()?])
    } else if !user_jobs.is_empty() {
        let title = user_jobs.iter().map(|job| job.about.name).join(", ");
        create_suite(title, &user_jobs)
    } else {
        load_suite("default", request.options.quick, resources, topology)?
    })
}

/// Removes the job for external servers from a run that has no servers. Fails if a suite file lists
/// that job, or if no other job is selected.
fn remove_server_grids(suite: &mut Suite, registry: &Registry) -> Result<()> {
    let needs_servers = |grid: &ParameterGrid| grid.job.scope == JobScope::ExternalServers;
    let is_explicit =
        (suite.grids.iter()).any(|grid| needs_servers(grid) && !grid.location.is_empty());
    suite.grids.retain(|grid| !needs_servers(grid));
    ensure!(
        !is_explicit && !suite.grids.is_empty(),
        "{} compares external servers; define each with `runoff run --server NAME=COMMAND`, or in a suite's [[server]]",
        registry.find_server_job()?.about.name
    );
    Ok(())
}

/// Returns the jobs, and those of a suite's `case_names`, that match the filters of `request`.
fn resolve_filters<'a, 'n>(
    request: &RunRequest,
    registry: &'a Registry,
    case_names: &'n [String],
) -> Result<(Vec<&'a JobInfo>, Vec<&'n String>)> {
    let is_private = |assignment: &String| {
        let (name, _) = assignment.split_once('=').unwrap_or_default();
        find_private_kind(name, registry).is_some()
    };
    let has_private_argument = request.selection.set.iter().any(is_private)
        || !request.external_args.server.is_empty()
        || !request.external_args.program.is_empty();
    let (mut jobs, mut names) = (Vec::new(), Vec::new());
    for (filter, ordinal) in request.selection.filters.iter().zip(1..) {
        let text = filter.trim().to_lowercase();
        if let Some(name) = case_names.iter().find(|name| name.to_lowercase() == text) {
            names.push(name);
            continue;
        }
        let previous_count = names.len();
        names.extend(
            (case_names.iter())
                .filter(|name| name.to_lowercase().contains(text.trim_end_matches('*'))),
        );
        match registry.select_jobs(filter) {
            Err(_) if names.len() > previous_count => {}
            Err(_) if !case_names.is_empty() && !has_private_argument => {
                let job_names = registry.jobs.iter().map(|job| job.about.name);
                return Err(create_unknown_name_error(
                    "case or job",
                    filter,
                    case_names.iter().map(String::as_str).chain(job_names),
                ));
            }
            // The shell splits an unquoted private value, whose remaining words become filters. The
            // error therefore omits `filter`.
            Err(_) if has_private_argument => bail!(
                "FILTER number {ordinal} matches no job; if it is part of a value that has spaces, quote that value. Choose from: {}",
                registry.jobs.iter().map(|job| job.about.name).join(", ")
            ),
            result => jobs.extend(result?),
        }
    }
    Ok((jobs, names))
}

/// Applies `--workers` to every grid, and each `--set` to the grids whose job has that parameter.
fn apply_overrides(
    grids: &mut [ParameterGrid],
    selection: &Selection,
    resources: &Resources,
    topology: &Topology,
) -> Result<()> {
    let worker_counts = WorkerCount::parse_list(&selection.workers, topology)?;
    if !worker_counts.is_empty() {
        for grid in grids.iter_mut() {
            grid.is_for_several_workers = grid.workers == [WorkerCount::Several];
            grid.workers.clone_from(&worker_counts);
        }
    }
    let list_param_names =
        |grid: &ParameterGrid| grid.job.about.params.iter().map(|param| param.name);
    let has_param = |grid: &ParameterGrid, key: &str| {
        list_param_names(grid).any(|name| name.eq_ignore_ascii_case(key))
    };
    let mut values_by_key: IndexMap<_, Vec<_>> = IndexMap::new();
    for (assignment, ordinal) in selection.set.iter().zip(1..) {
        // A malformed argument may be a header without its `header=`, so the error does not repeat it.
        let format_error = || format!("--set number {ordinal} is not valid; write KEY=VALUE");
        let (key, value) = assignment.split_once('=').with_context(format_error)?;
        let key = key.trim().to_lowercase();
        if !grids.iter().any(|grid| has_param(grid, &key)) {
            ensure!(is_valid_name(&key, "._-"), format_error());
            let valid_names = grids.iter().flat_map(list_param_names);
            return Err(create_unknown_name_error("parameter", &key, valid_names));
        }
        values_by_key.entry(key).or_default().push(value);
    }
    for (key, values) in values_by_key {
        for grid in grids.iter_mut().filter(|grid| has_param(grid, &key)) {
            grid.set_parameter(&key, &values, &resources.private_values, Path::new(""))
                .context(grid.job.about.name)?;
        }
    }
    Ok(())
}

/// Expands `suite` to its distinct cases, restricted to the requested shard.
pub fn expand_suite(
    suite: &Suite,
    request: &RunRequest,
    resources: &Resources,
    host: &Host,
) -> Result<Vec<CaseSpec>> {
    let selection = &request.selection;
    let case_count = (suite.grids.iter())
        .map(|grid| grid.count_cases(&host.topology))
        .fold(0, u128::saturating_add);
    let needs_several = |grid: &ParameterGrid| {
        grid.is_for_several_workers || grid.workers == [WorkerCount::Several]
    };
    ensure!(
        case_count > 0 || !suite.grids.iter().any(needs_several),
        "the selected cases need several workers, and a CPU of the load generator for each; pass --workers 2 with --generator-cpus or --load-host"
    );
    ensure!(
        case_count > 0,
        "the selected jobs run on 1 worker only; pass --workers 1"
    );
    ensure!(
        case_count <= MAX_CASES,
        "the selection has {case_count} cases, and a run can have at most {MAX_CASES}; sweep fewer values"
    );
    let allows_oversized_cases =
        (suite.is_built_in || selection.includes_all_jobs) && selection.set.is_empty();
    let mut specs_by_name = IndexMap::new();
    let mut data_files = HashSet::new();
    for grid in &suite.grids {
        for case in grid.expand_cases(&host.topology)? {
            if !selection.case_names.is_empty() && !selection.case_names.contains(&case.name) {
                continue;
            }
            let spec = match specs_by_name.entry(case.name.clone()) {
                Entry::Occupied(entry) => {
                    let spec: &mut CaseSpec = entry.into_mut();
                    ensure!(
                        spec.case.job == case.job
                            && spec.case.get_workload_key() == case.get_workload_key(),
                        "{}an earlier case is also called `{}`; give this one another name",
                        grid.location,
                        case.name
                    );
                    spec
                }
                Entry::Vacant(entry) => {
                    let prefix = format!("{}{}", grid.location, case.name);
                    let add_prefix = |error| anyhow!("{prefix}: {error:#}");
                    let mut spec =
                        create_case_spec(case, request, resources, host).map_err(add_prefix)?;
                    match requirements::check_resources(&spec.instance, host, &mut data_files) {
                        Err(error) if allows_oversized_cases => {
                            spec.unsupported_reason = Some(error.to_string());
                        }
                        result => result.map_err(add_prefix)?,
                    }
                    spec.excludes_native_bodies = suite.excludes_native_bodies;
                    entry.insert(spec)
                }
            };
            // A later grid may repeat one case of an earlier grid, only to set these two flags.
            spec.checks_sensitivity |= grid.checks_sensitivity;
            if let Some(excludes_native_bodies) = grid.excludes_native_bodies {
                spec.excludes_native_bodies = excludes_native_bodies;
            }
        }
    }
    let mut specs = specs_by_name.into_values().collect_vec();
    if let Some(shard) = selection.shard {
        let cases = specs.iter().map(|spec| &spec.case).collect_vec();
        let mut membership = shard.compute_membership(&cases)?.into_iter();
        specs.retain(|_| membership.next() == Some(true));
    }
    Ok(specs)
}

fn create_case_spec(
    mut case: PlannedCase,
    request: &RunRequest,
    resources: &Resources,
    host: &Host,
) -> Result<CaseSpec> {
    let instance = JobInstance::from_case(&case, resources, request.options.get_seed())?;
    if instance.job.is_user_defined {
        // A panic in user code should occur before anything is measured.
        instance.get_expected_proof();
    }
    ensure!(
        !case.is_sweep_placeholder || instance.plan.primary != Primary::Capacity,
        "a capacity search chooses its own load; request a search or a sweep, not both"
    );
    let has_load_host = resources.load_host.is_some();
    case.cpus = host.topology.assign_cpus(CpuDemand {
        worker_count: case.worker_count,
        has_generator: instance.needs_generator(),
        has_pool: instance.plan.needs.pool != PoolCpus::Shared,
    });
    if request.options.oversubscribe {
        let cpus = &mut case.cpus;
        if instance.needs_generator() && !has_load_host && cpus.generator.is_empty() {
            cpus.generator.clone_from(&cpus.workers);
            cpus.generator_sharing = Some(CpuSharing::Cpu);
        }
        if cpus.pool.as_ref().is_some_and(Vec::is_empty) {
            cpus.pool = Some(cpus.workers.clone());
        }
    }
    let unsupported_reason =
        requirements::find_unmet_requirement(&instance, &case.cpus, host, has_load_host);
    Ok(CaseSpec {
        case,
        instance,
        unsupported_reason,
        checks_sensitivity: false,
        excludes_native_bodies: false,
    })
}
