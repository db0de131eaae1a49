//! Describes how a case's trials were run, and which recurring stalls they could include.

use indexmap::IndexMap;
use itertools::Itertools;
use runoff_results::metric::REPEATED_SLICES;
use runoff_results::{CaseResults, MetricUnit, PlannedCase, SequentialReason, TrialDesign};

use super::formatting::{format_count, format_list, format_seconds, format_trimmed};

/// The time under load is stated if it is less than this fraction of the observed age of a server.
const MIN_UNSTATED_LOAD_FRACTION: f64 = 0.8;

/// Observation times within this factor of the shortest count as equal.
const MAX_MERGED_AGE_RATIO: f64 = 2.0;

/// Whether the trials were interleaved, and if not, why. `None` if the run stores no design.
pub(crate) fn describe_design(case: &PlannedCase) -> Option<String> {
    let design = case.design.as_ref()?;
    let slices = format_count(design.slice_count, "slice");
    Some(match design.sequential_reason {
        Some(reason) => format!(
            "Trials ran one after another, because {}.",
            describe_sequential_reason(reason)
        ),
        None if design.slice_seconds > 0.0 => format!(
            "Trials were interleaved in {slices} of {}.",
            format_seconds(design.slice_seconds)
        ),
        None => format!("Trials were interleaved in {slices}, whose length the job determines."),
    })
}

fn describe_sequential_reason(reason: SequentialReason) -> &'static str {
    use SequentialReason::*;
    match reason {
        SingleSample => "a trial cannot be divided into slices",
        Requested => "the requested duration or slice time implies one continuous window",
        Backlog => "a server's queue or latency is too long for a slice to reach a steady state",
        RecurringStall => "only a continuous window weights a recurring stall correctly",
        Memory => "the subjects do not fit in memory together",
        DiskSpace => "the disk has no space for each subject's copy of the files",
        BusyWhileWaiting => "a subject or its mock backend uses CPU time between its slices",
        StartConflict => "a subject cannot start while another is running",
    }
}

/// The mean number of repeated slices in a trial of each subject that has any.
pub(crate) fn describe_repeated_slices(results: &CaseResults) -> Option<String> {
    let counts = format_list(results.cells.iter().filter_map(|cell| {
        let count = results
            .get_value(cell, REPEATED_SLICES)
            .filter(|&count| count > 0.0)?;
        Some(format!(
            "{} for {}",
            format_trimmed(count, MetricUnit::Count),
            cell.subject
        ))
    }));
    (!counts.is_empty()).then(|| {
        format!(
            "Slices that were run again because the load generator was late or another process or the hypervisor took the CPU, per trial: {counts}."
        )
    })
}

/// The recurring stall of a server case, if it has one, and the longest period that it could have seen.
pub(crate) fn list_stall_notes(case: &PlannedCase) -> Vec<String> {
    let is_server_case = case.is_server_case() || case.has_external_servers;
    let Some(design) = case.design.as_ref().filter(|_| is_server_case) else {
        return Vec::new();
    };
    let notes = [describe_stall(design), describe_max_period(case, design)];
    notes.into_iter().flatten().collect()
}

/// Each distinct stall note of `cases` once. A note starts with the names of its cases, unless it applies
/// to every case that has stall notes. Cases that were watched about equally long share the note of the one
/// that was watched for the shortest time.
pub(crate) fn merge_stall_notes<'a>(
    cases: impl IntoIterator<Item = &'a CaseResults>,
) -> Vec<String> {
    let mut case_names_by_note = IndexMap::<_, Vec<_>>::new();
    let mut case_count = 0;
    let cases = cases.into_iter().map(|results| &results.case).collect_vec();
    let get_age_seconds = |case: &PlannedCase| Some(case.design.as_ref()?.observation?.age_seconds);
    let shortest = (cases.iter())
        .filter_map(|case| Some((get_age_seconds(case)?, list_stall_notes(case).pop()?)))
        .min_by(|(left, _), (right, _)| left.total_cmp(right));
    for case in cases {
        let mut notes = list_stall_notes(case);
        if let Some((min_seconds, shared_note)) = &shortest
            && get_age_seconds(case)
                .is_some_and(|seconds| seconds < MAX_MERGED_AGE_RATIO * min_seconds)
            && let Some(note) = notes.last_mut()
        {
            note.clone_from(shared_note);
        }
        case_count += usize::from(!notes.is_empty());
        for note in notes {
            case_names_by_note
                .entry(note)
                .or_default()
                .push(case.name.as_str());
        }
    }
    let format_note = |(note, case_names): (String, Vec<&str>)| match case_names.len() == case_count
    {
        true => note,
        false => format!("{}: {note}", case_names.join("; ")),
    };
    case_names_by_note.into_iter().map(format_note).collect()
}

fn describe_stall(design: &TrialDesign) -> Option<String> {
    let stall = design.stall.as_ref()?;
    Some(format!(
        "The server {} stalls for {} every {}, so trials were lengthened to include the stall.",
        stall.subject,
        format_seconds(stall.duration_seconds),
        format_seconds(stall.period_seconds)
    ))
}

fn describe_max_period(case: &PlannedCase, design: &TrialDesign) -> Option<String> {
    let trial_seconds = match design.slice_seconds > 0.0 {
        true => design.compute_trial_seconds(),
        false => case.min_trial_seconds,
    };
    let observation = design
        .observation
        .filter(|observation| observation.age_seconds > trial_seconds);
    let period_seconds = observation.map_or(trial_seconds, |observation| observation.age_seconds);
    let detail = match observation {
        None => ", the length of a trial".into(),
        Some(observation)
            if observation.load_seconds < MIN_UNSTATED_LOAD_FRACTION * period_seconds =>
        {
            format!(
                "; the servers took turns, so each was under load for {} of that time",
                format_seconds(observation.load_seconds)
            )
        }
        Some(_) => String::new(),
    };
    (period_seconds > 0.0).then(|| {
        format!(
            "The longest period of a server's stall that the run could have seen is {}{detail}.",
            format_seconds(period_seconds)
        )
    })
}
