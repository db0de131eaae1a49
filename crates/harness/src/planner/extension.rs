//! Plans further rounds for a finished run. An invalid request is rejected here, before anything is
//! written.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use runoff_results::statistics::MAX_ROUND_COUNT;
use runoff_results::{
    CaseResults, CellStatus, FORMAT, HumanDuration, Outlook, Run, RunExtension, RunPlan,
    RunWarning, SloStatus, Summary, filter_cases,
};

use super::builder::{MIN_PACED_BUDGET, create_aa_test};
use super::resume;
use crate::Resources;
use crate::config::name_lookup::{create_unknown_name_error, find_by_name};
use crate::config::subjects::resolve_subjects;
use crate::config::{ExtensionRequest, RunRequest};
use crate::process::allocators::{self, ALLOCATOR_SETTING};

const DEFAULT_BUDGET: HumanDuration = HumanDuration(Duration::from_mins(5));

/// What `runoff extend` does with a run.
pub enum ExtensionAction {
    /// Append this record, then run its rounds.
    Start(Box<RunExtension>),
    /// Run the remaining rounds of the interrupted extension.
    Complete,
    /// Leave the run unchanged, because more rounds would not change a verdict or make it citable.
    Skip,
}

/// Fails if no executable can extend a run with this `plan`.
pub fn check_extensible(plan: &RunPlan) -> Result<()> {
    ensure!(
        plan.format == FORMAT,
        "the run is in format {}, whose trials were measured differently; start a new run",
        plan.format
    );
    ensure!(
        plan.options.fail_on.is_none() && plan.original_run_id.is_none(),
        "the run belongs to a gate, and more rounds would resample its result; run the gate again with a larger --budget, or start a run without --fail-on"
    );
    Ok(())
}

/// Checks `request` and `resources` against `run`, which is finished or has an interrupted extension. Loads
/// the private inputs and builds the runtime versions that the rounds need.
pub fn plan_extension(
    run: &Run,
    request: &ExtensionRequest,
    resources: &Resources,
) -> Result<ExtensionAction> {
    let plan = &run.plan;
    ensure!(
        resources.build.binary_hash == plan.build.binary_hash,
        "another build made this run, and the trials of two builds cannot be paired; use that executable (`cargo bench -- extend DIR` if cargo bench made the run), or start a new run"
    );
    let host = resume::check_machine(plan, resources)?;
    let mut run_request = request.to_run_request();
    resume::check_arguments(plan, &run_request, resources)?;
    // The labels of private values depend on the selected jobs, and the original filters are not stored.
    if request.suite.is_none() || plan.selection.contains_key("filters") {
        let job_names = plan.cases.iter().map(|case| case.get_stem().clone());
        run_request.selection.filters = job_names.unique().collect();
    }
    resume::reload_private_inputs(plan, &run_request, resources)?;
    let mut extension = RunExtension {
        elapsed_seconds: run.elapsed_seconds,
        budget: request.budget.unwrap_or(DEFAULT_BUDGET),
        cases: select_cases(plan, request)?,
        subjects: select_subjects(plan, &request.runtime, resources)?,
        enforces_time_span: false,
        aa_test: None,
    };
    let action = match plan.extension.as_ref().filter(|_| run.partial) {
        Some(stored) => {
            ensure!(
                (extension.cases.is_empty() || extension.cases == stored.cases)
                    && (extension.subjects.is_empty() || extension.subjects == stored.subjects)
                    && request.budget.is_none_or(|budget| budget == stored.budget),
                "the run has an interrupted extension with another FILTER, --runtime or --budget; omit them to complete it, then extend the run again"
            );
            ExtensionAction::Complete
        }
        None => {
            let mut summary = Summary::from_run(run);
            (summary.cases).retain(|results| extension.includes_case(&results.case.name));
            extension.enforces_time_span = should_pace_rounds(&summary, extension.budget);
            if !needs_rounds(&summary, &extension) {
                return Ok(ExtensionAction::Skip);
            }
            if plan.aa_test.is_none() && !plan.options.quick {
                extension.aa_test = Some(create_aa_test(plan, resources, &host)?);
            }
            ExtensionAction::Start(extension.into())
        }
    };
    if !resources.list_versions(plan)?.is_empty() {
        resources.build_versions(plan)?;
    }
    resume::check_resources_for_command(plan, resources, "extend")?;
    Ok(action)
}

/// The names of the cases that the filters of `request` match, in plan order. Empty without a filter.
fn select_cases(plan: &RunPlan, request: &ExtensionRequest) -> Result<Vec<String>> {
    let mut selected_names = Vec::new();
    for (filter, ordinal) in request.filters.iter().zip(1..) {
        let cases = filter_cases(&plan.cases, |case| case, filter);
        if cases.is_empty() {
            let names = plan.cases.iter().map(|case| case.name.as_str());
            // The shell splits an unquoted private value, whose remaining words become filters.
            if request.may_have_private_values() {
                bail!(
                    "FILTER number {ordinal} matches no case of this run; if it is part of a value that has spaces, quote that value. Choose from: {}",
                    names.format(", ")
                );
            }
            return Err(create_unknown_name_error("case", filter, names));
        }
        selected_names.extend(cases.into_iter().map(|case| &case.name));
    }
    let names = plan.cases.iter().map(|case| &case.name);
    Ok(names
        .filter(|name| selected_names.contains(name))
        .cloned()
        .collect())
}

/// The names of the subjects in `specs`, in plan order. Loads the allocator libraries that they name.
fn select_subjects(plan: &RunPlan, specs: &[String], resources: &Resources) -> Result<Vec<String>> {
    let find_subject = |name: &String| {
        find_by_name("subject", name, &plan.subjects, |subject| &subject.name)
            .map(|subject| &subject.name)
    };
    let has_settings = specs.iter().any(|spec| spec.contains(':'));
    let selected_names: Vec<_> = match specs.iter().map(find_subject).try_collect() {
        // A subject's name has its settings in canonical form, and a label for a library's path.
        Err(_) if has_settings => (resolve_subjects(specs, resources).context("--runtime")?)
            .iter()
            .map(|subject| find_subject(&subject.name))
            .try_collect()?,
        result => result?,
    };
    let is_compared = |name: &&String| {
        let mut cases = plan.cases.iter();
        cases.any(|case| case.slo.is_some() || case.subjects[1..].contains(name))
    };
    ensure!(
        specs.is_empty() || selected_names.iter().any(is_compared),
        "--runtime names only the baseline; name the subjects to compare with it, or omit --runtime"
    );
    let names = plan.subjects.iter().map(|subject| &subject.name);
    Ok(names
        .filter(|name| selected_names.contains(name))
        .cloned()
        .collect())
}

/// Whether the rounds are delayed so that the cases of `summary` are citable.
fn should_pace_rounds(summary: &Summary, budget: HumanDuration) -> bool {
    let plan = &summary.plan;
    let is_too_short = summary.list_warnings().iter().any(|warning| {
        matches!(
            warning,
            RunWarning::ShortTimeSpan | RunWarning::TooFewRounds
        )
    });
    budget.0 >= MIN_PACED_BUDGET
        && !plan.options.quick
        && (is_too_short || plan.enforces_time_span || plan.is_paced())
}

/// Whether `extension` can decide a comparison in `summary`, or remove a reason not to cite the run.
fn needs_rounds(summary: &Summary, extension: &RunExtension) -> bool {
    let can_remove_warning = |warning: &RunWarning| match warning {
        RunWarning::TooFewRounds | RunWarning::MissingAaTest => true,
        RunWarning::ShortTimeSpan => extension.enforces_time_span,
        _ => false,
    };
    summary.list_warnings().iter().any(can_remove_warning)
        || (summary.cases.iter()).any(|results| has_undecided_result(results, extension))
}

/// Whether a subject that `extension` selects has an undecided objective or comparison with the baseline.
fn has_undecided_result(results: &CaseResults, extension: &RunExtension) -> bool {
    let valid_cells = (results.cells.iter())
        .filter(|cell| results.get_status(cell) == CellStatus::Ok)
        .collect_vec();
    let is_undecided = |index: usize| {
        let cells = [valid_cells[index], valid_cells[0]];
        let is_open = |metric| {
            !matches!(
                results.assess_outlook(cells, metric, MAX_ROUND_COUNT),
                Outlook::Closed
            )
        };
        results.evaluate_slo(cells[0]) == Some(SloStatus::Undecided)
            || index > 0 && results.iter_verdict_metrics().any(is_open)
    };
    results.case.scenario.is_none()
        && (0..valid_cells.len())
            .filter(|&index| extension.includes_subject(&valid_cells[index].subject))
            .any(is_undecided)
}

/// The options of `request` that an extension of the run with this `plan` needs again, because the run
/// does not store their values. They are not redacted.
pub fn list_unstored_arguments(plan: &RunPlan, request: &RunRequest) -> Vec<String> {
    let (selection, external_args) = (&request.selection, &request.external_args);
    let format_path = |path: &PathBuf| path.display().to_string();
    let mut arguments = Vec::new();
    let mut add_option = |flag: &str, values: &[String]| {
        arguments.extend(values.iter().flat_map(|value| [flag.into(), value.clone()]));
    };
    if resume::has_private_inputs(plan) {
        add_option("--suite", selection.suite.as_slice());
        add_option("--set", &selection.set);
    }
    let has_allocator_path = (plan.subjects.iter())
        .filter_map(|subject| subject.settings.get(ALLOCATOR_SETTING))
        .any(|allocator| allocators::to_placeholder(allocator) != allocator);
    if has_allocator_path && !selection.runtime.is_empty() {
        add_option("--runtime", &[selection.runtime.join(",")]);
    }
    let scratch = external_args.scratch.as_ref().map(format_path);
    let against = external_args.against.as_ref().map(format_path);
    add_option("--scratch", scratch.as_slice());
    add_option("--build", &external_args.build);
    add_option("--against", against.as_slice());
    add_option("--label", external_args.label.as_slice());
    add_option("--program", &external_args.program);
    add_option("--server", &external_args.server);
    add_option("--load-host", external_args.load_host.as_slice());
    add_option("--load-binary", external_args.load_binary.as_slice());
    arguments
}
