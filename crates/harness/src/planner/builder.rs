//! Builds a plan from a request. An invalid request is rejected here, before anything is measured or
//! written, and the returned plan records every decision.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use humantime::format_duration;
use itertools::Itertools;
use runoff_results::statistics::FIRST_ANALYSIS_ROUNDS;
use runoff_results::{
    AaTest, FORMAT, HumanDuration, MIN_CITABLE_TIME_SPAN, PlannedCase, RunOptions, RunPlan,
    Subject, SubjectSource, UnsupportedReason,
};

use super::case::populate_case;
use super::comparisons::{SubjectPolicy, find_unsupported_reason, list_comparisons};
use super::judged_metrics::check_requested_metrics;
use super::remarks::list_remarks;
use super::requirements::find_io_uring_denial;
use super::rerun::format_rerun_command;
use crate::config::RunRequest;
use crate::config::grid::ParameterGrid;
use crate::config::selection::{CaseSpec, expand_suite, resolve_suite};
use crate::config::subjects::{apply_settings, check_subject_count, resolve_subjects};
use crate::config::suite::Suite;
use crate::description::JobTerms;
use crate::machine::{CpuDemand, Host};
use crate::process::program::ExternalProgram;
use crate::scheduler::sensitivity;
use crate::trial::metric_table;
use crate::{JobInstance, JobScope, Resources};

/// The minimum budget at which rounds are paced over the time span that a citable run requires.
pub(super) const MIN_PACED_BUDGET: Duration = Duration::from_secs(120);

const AA_TEST_MAX_ROUNDS: usize = 48;
/// The name of the case of the A/A test. Run files store it.
pub const AA_TEST_NAME: &str = "self-race";

/// Plans `request`, and builds the runtime versions that it refers to. Starts no trial.
pub fn create_plan(request: &RunRequest, resources: &Resources) -> Result<RunPlan> {
    Planner::new(request, resources)?.finalize_plan()
}

/// A request that has passed every check that is possible before its runtime versions are built.
pub struct Planner<'a> {
    inputs: PlanInputs<'a>,
    preview: RunPlan,
}

/// The inputs of a plan. Files are read only once, so an edit during a build has no effect.
struct PlanInputs<'a> {
    request: RunRequest,
    resources: &'a Resources<'a>,
    host: Host,
    suite: Suite,
    specs: Vec<CaseSpec>,
    selection_fingerprints: BTreeMap<String, String>,
}

impl<'a> Planner<'a> {
    /// Validates `request`, without building or writing anything.
    pub fn new(request: &RunRequest, resources: &'a Resources<'a>) -> Result<Self> {
        let host = resources
            .host
            .select_cpus(&request.options, resources.load_host.is_some())?;
        let suite = resolve_suite(request, resources, &host.topology)?;
        let inputs = PlanInputs {
            specs: expand_suite(&suite, request, resources, &host)?,
            selection_fingerprints: (request.selection)
                .compute_fingerprints(&resources.fingerprinter)?,
            request: request.clone(),
            resources,
            host,
            suite,
        };
        let preview = assemble_plan(&inputs)?;
        Ok(Self { inputs, preview })
    }

    /// The plan, with this executable's runtime substituted for each version that is not built. It is
    /// for listing only, and must not be run.
    pub fn preview(&self) -> &RunPlan {
        &self.preview
    }

    /// Lists the crate name and version of each build that the plan requires.
    pub fn list_builds(&self) -> Result<Vec<(&'static str, String)>> {
        self.inputs.resources.list_versions(&self.preview)
    }

    /// Builds the required versions, and returns the plan to run.
    pub fn finalize_plan(self) -> Result<RunPlan> {
        if self.list_builds()?.is_empty() {
            return Ok(self.preview);
        }
        self.inputs.resources.build_versions(&self.preview)?;
        assemble_plan(&self.inputs)
    }
}

fn assemble_plan(inputs: &PlanInputs) -> Result<RunPlan> {
    let PlanInputs {
        request,
        resources,
        host,
        suite,
        selection_fingerprints,
        ..
    } = inputs;
    let requested = &request.options;
    let options = RunOptions {
        budget: requested
            .budget
            .or(suite.budget.filter(|_| !requested.quick)),
        margin: requested.margin.or(suite.margin),
        ..requested.clone()
    };
    let mut plan = RunPlan {
        format: FORMAT,
        title: suite.title.clone(),
        start_time: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
        selection: selection_fingerprints.clone(),
        enforces_time_span: should_pace_rounds(request, options.get_budget()),
        continues_undecided_pairs: requested.budget.is_some() || requested.fail_on.is_some(),
        options: options.with_defaults(),
        build: resources.build.clone(),
        machine: host.describe_machine(),
        load_machine: (resources.load_host.as_ref()).map(|load_host| load_host.machine.clone()),
        metrics: metric_table::describe_metrics(),
        ..RunPlan::default()
    };
    resources.fingerprinter.store_salt(&mut plan)?;
    add_cases(&mut plan, inputs)?;
    ensure!(
        request.external_args.server.is_empty() || plan.subjects.iter().any(Subject::is_server),
        "no server takes part in these cases; omit the filter and --runtime, or list a server in --runtime"
    );
    let min_round_seconds = plan
        .cases
        .iter()
        .map(PlannedCase::estimate_min_round_seconds)
        .sum::<f64>();
    ensure!(
        min_round_seconds <= options.get_budget().as_secs_f64(),
        "one round of {} takes at least {}, and the budget is {}; select fewer cases, or pass a larger --budget",
        match plan.cases.len() {
            1 => "this case".to_owned(),
            case_count => format!("these {case_count} cases"),
        },
        format_duration(Duration::from_secs(min_round_seconds as u64 + 1)),
        String::from(HumanDuration(options.get_budget()))
    );
    let has_verdicts = plan
        .cases
        .iter()
        .any(|case| case.max_rounds >= FIRST_ANALYSIS_ROUNDS);
    if has_verdicts && !options.quick && plan.estimate_min_duration() >= MIN_CITABLE_TIME_SPAN / 4 {
        plan.aa_test = Some(create_aa_test(&plan, resources, host)?);
    }
    Ok(plan)
}

/// Whether the rounds are delayed so that the run is citable.
fn should_pace_rounds(request: &RunRequest, budget: Duration) -> bool {
    let RunRequest {
        selection, options, ..
    } = request;
    let is_subset = !selection.filters.is_empty()
        || !selection.case_names.is_empty()
        || selection.suite.is_none() && !request.external_args.server.is_empty();
    // A gate's result is not cited, and a build is waiting for it.
    let prefers_speed = (options.rounds)
        .is_some_and(|count| usize::from(count) < FIRST_ANALYSIS_ROUNDS)
        || options.fail_on.is_some()
        || options.quick;
    budget >= MIN_PACED_BUDGET && !prefers_speed && (!is_subset || options.budget.is_some())
}

/// Returns the subjects that may take part in the run, and the policy that selects them for each case.
fn resolve_candidates(inputs: &PlanInputs) -> Result<(Vec<Subject>, SubjectPolicy)> {
    let PlanInputs {
        request, resources, ..
    } = inputs;
    let subject_specs = match request.selection.runtime.is_empty() {
        true => &inputs.suite.runtimes,
        false => &request.selection.runtime,
    };
    let policy = if !subject_specs.is_empty() {
        SubjectPolicy::Explicit
    } else if resources.against_label.is_some() || request.options.fail_on.is_some() {
        // A gate must be able to compare every subject, and the other build may have no native bodies.
        SubjectPolicy::AllRuntimes
    } else {
        SubjectPolicy::AllRuntimesWithNativeBodies
    };
    let candidates = resolve_subjects(subject_specs, resources)?;
    for name in resources.builds.keys() {
        let source = SubjectSource::OtherBuild(name.clone());
        ensure!(
            resources.against_label.as_ref() == Some(name)
                || candidates.iter().any(|subject| subject.source == source),
            "no subject is from the build {name}; name one in --runtime as RUNTIME@{name}"
        );
    }
    check_participant_count(&candidates, policy, &inputs.specs, resources)?;
    Ok((candidates, policy))
}

/// Adds one case to `plan` for each comparison of each case spec, with its subjects and the reason
/// why any of them is unsupported.
fn add_cases(plan: &mut RunPlan, inputs: &PlanInputs) -> Result<()> {
    let PlanInputs {
        resources,
        host,
        specs,
        ..
    } = inputs;
    let (candidates, policy) = resolve_candidates(inputs)?;
    let mut terms_cache = TermsCache::default();
    let mut instances = Vec::new();
    for (spec_index, spec) in specs.iter().enumerate() {
        let instance = &spec.instance;
        let policy = match policy {
            SubjectPolicy::AllRuntimesWithNativeBodies if spec.excludes_native_bodies => {
                SubjectPolicy::AllRuntimes
            }
            _ => policy,
        };
        let comparisons = list_comparisons(&candidates, policy, instance, resources)?;
        for subjects in &comparisons {
            let mut case = spec.case.clone();
            case.runtime_filter = (comparisons.len() > 1).then(|| subjects[1].name.clone());
            let subject_refs = subjects.iter().collect_vec();
            populate_case(&mut case, instance, &subject_refs, host, &plan.options);
            for subject in subjects {
                let other_terms = terms_cache.find_terms(subject, spec_index, inputs)?;
                let machine_reason = (spec.unsupported_reason.clone())
                    .or(find_io_uring_denial(subject, resources, host));
                let reason = find_unsupported_reason(subject, instance, other_terms, resources)?
                    .or(machine_reason.map(UnsupportedReason::from));
                if let Some(reason) = reason {
                    case.unsupported_reasons
                        .insert(subject.name.clone(), reason);
                }
                if plan.subjects.iter().all(|other| other.name != subject.name) {
                    plan.subjects.push(subject.clone());
                }
            }
            case.notes = list_remarks(&case, instance, subjects, host);
            let options = &plan.options;
            if options.challenge
                || spec.checks_sensitivity && !options.quick && options.fail_on.is_none()
            {
                case.sensitivity_factors = sensitivity::list_factors(instance, subjects, resources);
            }
            case.command = format_rerun_command(&case, instance, plan, resources);
            plan.cases.push(case);
            instances.push(instance);
        }
        for metric in (instance.get_mix().iter())
            .flat_map(|request| metric_table::describe_request_metrics(&request.name))
        {
            if !plan.metrics.contains(&metric) {
                plan.metrics.push(metric);
            }
        }
        add_fingerprints(plan, spec, resources)?;
    }
    check_requested_metrics(plan, &instances)
}

/// Adds the fingerprints of the private values and the data disk of `spec` to `plan`.
fn add_fingerprints(plan: &mut RunPlan, spec: &CaseSpec, resources: &Resources) -> Result<()> {
    for parameter in &spec.case.parameters {
        let fingerprint = (resources.private_values).compute_fingerprint(
            &spec.case,
            parameter,
            &resources.fingerprinter,
        )?;
        if let Some(fingerprint) = fingerprint {
            plan.add_redacted_value(&spec.case, parameter, fingerprint);
        }
    }
    if spec.instance.plan.needs.file.is_some() && spec.unsupported_reason.is_none() {
        plan.scratch_disk = Some(resources.compute_disk_fingerprint()?);
    }
    Ok(())
}

/// Fails if too many of `candidates` take part in at least one case. Variants and `--against`
/// baselines are not counted.
fn check_participant_count(
    candidates: &[Subject],
    policy: SubjectPolicy,
    specs: &[CaseSpec],
    resources: &Resources,
) -> Result<()> {
    let mut participant_names = HashSet::new();
    for spec in specs {
        let comparisons = list_comparisons(candidates, policy, &spec.instance, resources)?;
        participant_names.extend(
            comparisons
                .into_iter()
                .flatten()
                .map(|subject| subject.name),
        );
    }
    let is_participant = |candidate: &&Subject| participant_names.contains(&candidate.name);
    check_subject_count(candidates.iter().filter(is_participant).count())
}

/// Other builds' definitions of the work in each case spec. Each build is queried once.
#[derive(Default)]
struct TermsCache {
    /// Keyed by the build's binary hash, then by the index of the case spec.
    terms_by_build: HashMap<String, HashMap<usize, JobTerms>>,
}

impl TermsCache {
    /// Returns `None` unless `subject` is from another build.
    fn find_terms(
        &mut self,
        subject: &Subject,
        spec_index: usize,
        inputs: &PlanInputs,
    ) -> Result<Option<&JobTerms>> {
        let program = inputs.resources.resolve_program(subject)?;
        let Some(build) = subject
            .build
            .as_ref()
            .filter(|_| subject.source != SubjectSource::OwnBuild)
        else {
            return Ok(None);
        };
        if let Some(program) = program
            && let Entry::Vacant(entry) = self.terms_by_build.entry(build.binary_hash.clone())
        {
            entry.insert(request_terms(program, &inputs.specs)?);
        }
        let terms_by_spec = self.terms_by_build.get(&build.binary_hash);
        Ok(terms_by_spec.and_then(|terms_by_spec| terms_by_spec.get(&spec_index)))
    }
}

/// Requests the terms of each of `specs` from `build`, and returns them by index. The job for external
/// servers is skipped, because no build runs it.
fn request_terms(build: &ExternalProgram, specs: &[CaseSpec]) -> Result<HashMap<usize, JobTerms>> {
    let (indices, cases): (Vec<_>, Vec<_>) = specs
        .iter()
        .enumerate()
        .filter(|(_, spec)| spec.instance.job.scope != JobScope::ExternalServers)
        .map(|(index, spec)| (index, &spec.instance.case))
        .unzip();
    Ok(indices
        .into_iter()
        .zip(build.request_terms(&cases)?)
        .collect())
}

/// Plans the comparison of a subject with itself, which runs in the same rounds as the cases of `plan`. That is the
/// baseline of the first case of external servers, or else the first runtime.
pub(super) fn create_aa_test(plan: &RunPlan, resources: &Resources, host: &Host) -> Result<AaTest> {
    let registry = resources.registry;
    let server_case = (plan.cases.iter())
        .find(|case| case.has_external_servers && case.can_run(&case.subjects[0]));
    let (mut case, subject) = match server_case {
        Some(case) => {
            // A load that is not chosen yet is a closed loop.
            let case = PlannedCase {
                is_sweep_placeholder: false,
                unsupported_reasons: Default::default(),
                sensitivity_factors: Vec::new(),
                ..case.clone()
            };
            let baseline = plan.get_subjects(&case)[0].clone();
            (case, baseline)
        }
        None => {
            let first_runtime = (registry.runtimes.first()).context("this build has no runtime")?;
            let grid = ParameterGrid::new(registry.find_job(registry.aa_test_job)?);
            let mut case = grid.expand_cases(&host.topology)?.remove(0);
            case.cpus = host.topology.assign_cpus(CpuDemand {
                worker_count: case.worker_count,
                ..CpuDemand::default()
            });
            let subject = Subject {
                runtime: first_runtime.name.into(),
                ..Subject::default()
            };
            (case, apply_settings(subject, [], resources)?)
        }
    };
    let duplicate = Subject {
        name: format!("{}#2", subject.name),
        ..subject.clone()
    };
    let subjects = vec![subject, duplicate];
    let instance = JobInstance::from_case(&case, resources, plan.options.get_seed())?;
    populate_case(
        &mut case,
        &instance,
        &subjects.iter().collect_vec(),
        host,
        &plan.options,
    );
    case.name = AA_TEST_NAME.into();
    // A server's trials can be long, so it keeps a lower limit of its own.
    case.max_rounds = server_case.map_or(AA_TEST_MAX_ROUNDS, |_| {
        case.max_rounds.min(AA_TEST_MAX_ROUNDS)
    });
    case.secondary_metrics.clear();
    case.slo = None;
    // Both copies may be censored, which would leave the test without a ratio.
    if server_case.is_some() {
        case.censoring_rules.clear();
    }
    for subject in &subjects {
        if let Some(reason) = find_io_uring_denial(subject, resources, host) {
            case.unsupported_reasons
                .insert(subject.name.clone(), reason.into());
        }
    }
    Ok(AaTest { case, subjects })
}
