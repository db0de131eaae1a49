//! Notes that qualify the verdicts of a case. Every output that shows a case includes them.

use itertools::Itertools;
use runoff_results::{CaseResults, MetricUnit, PlannedCase, SloStatus};

use super::cell_view::CellView;
use super::formatting::{self, format_count, format_list};
use super::{attribution, conditions, design, latency_validity, sensitivity, unequal_work};

/// All notes on the case of `results`, with `views` determining the baseline.
pub(crate) fn list_notes(results: &CaseResults, views: &[CellView]) -> Vec<String> {
    [list_case_notes(results), list_verdict_notes(views)].concat()
}

/// The notes that depend on the baseline: its load, sensitivity results and attribution.
pub(crate) fn list_verdict_notes(views: &[CellView]) -> Vec<String> {
    [
        Vec::from_iter(views.first().and_then(conditions::describe_load)),
        sensitivity::describe_dependencies(views),
        attribution::describe_attributions(views),
    ]
    .concat()
}

/// The notes that apply with any baseline.
pub(crate) fn list_case_notes(results: &CaseResults) -> Vec<String> {
    [
        list_notes_without_stalls(results),
        design::list_stall_notes(&results.case),
    ]
    .concat()
}

/// [`list_case_notes`] for an output that merges the stall notes of all cases.
pub(crate) fn list_notes_without_stalls(results: &CaseResults) -> Vec<String> {
    let derived_notes = [
        design::describe_design(&results.case),
        design::describe_repeated_slices(results),
        latency_validity::describe_invalid_latencies(results),
        describe_tuning(&results.case),
        describe_objective(results),
        describe_pool_cpus(&results.case),
        conditions::describe_generator_sharing(&results.case)
            .map(|clause| formatting::capitalize_sentence(clause) + "."),
        conditions::describe_oversized_servers(results),
        describe_disturbances(results),
        unequal_work::describe_failures(results),
    ];
    let planned_notes = results.case.warnings.iter().chain(&results.case.notes);
    derived_notes
        .into_iter()
        .flatten()
        .chain(planned_notes.cloned())
        .collect()
}

fn describe_objective(results: &CaseResults) -> Option<String> {
    let objective = results.case.slo.as_ref()?;
    let format_clause = |slo_status: SloStatus, preposition: &str| {
        let cells = results
            .cells
            .iter()
            .filter(|cell| results.evaluate_slo(cell) == Some(slo_status));
        let names = format_list(cells.map(|cell| cell.subject.clone()));
        (!names.is_empty()).then(|| format!("{slo_status} {preposition} {names}"))
    };
    let clauses = [
        format_clause(SloStatus::Met, "by"),
        format_clause(SloStatus::NotMet, "by"),
        format_clause(SloStatus::Undecided, "for"),
    ];
    let clauses = clauses.into_iter().flatten().join("; ");
    let limit = formatting::format_value(objective.max_latency_ns, MetricUnit::Nanoseconds);
    (!clauses.is_empty()).then(|| {
        format!(
            "The objective, {} at most {limit}, is {clauses}.",
            objective.metric
        )
    })
}

fn describe_tuning(case: &PlannedCase) -> Option<String> {
    let selections = case
        .tuned_settings
        .iter()
        .map(|(name, settings)| match settings.as_str() {
            "" => format!("its defaults for {name}"),
            _ => format!("{settings} for {name}"),
        });
    (!case.tuned_settings.is_empty()).then(|| format!("Tuning chose {}.", format_list(selections)))
}

fn describe_pool_cpus(case: &PlannedCase) -> Option<String> {
    Some(match case.cpus.pool.as_ref()?.len() {
        0 => "Offloaded work, such as a blocking pool's, shared the workers' CPUs, as no core was spare.".into(),
        cpu_count => format!(
            "Offloaded work, such as a blocking pool's, had {} to itself. Its CPU time counts.",
            format_count(cpu_count, "spare CPU")
        ),
    })
}

fn describe_disturbances(results: &CaseResults) -> Option<String> {
    let disturbed_cells = results
        .cells
        .iter()
        .filter(|cell| cell.iter_disturbances().next().is_some());
    let causes = disturbed_cells
        .clone()
        .flat_map(|cell| cell.iter_disturbances())
        .unique()
        .join(", or ");
    let trial_counts = disturbed_cells.map(|cell| {
        format!(
            "{} of {}'s {}",
            cell.iter_disturbances().count(),
            cell.subject,
            cell.count_rounds()
        )
    });
    (!causes.is_empty()).then(|| {
        format!(
            "Some trials are included although {causes}: {}.",
            format_list(trial_counts)
        )
    })
}
