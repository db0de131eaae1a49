//! Citations: a sentence and a Markdown table with their provenance. A value that is pasted into a
//! review then keeps its interval, its versions and its machine.

use itertools::Itertools;
use runoff_results::{CaseResults, Summary, filter_cases};

use super::markdown::{self, escape_text, format_code_span};
use super::overview;
use crate::model::cell_view::CellView;
use crate::model::formatting::capitalize_sentence;
use crate::model::migration::find_migration;
use crate::model::{claim, key_findings, notes, provenance};

/// Why a citation cannot be rendered.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CiteError {
    /// The filter matches no case of the run.
    #[error("nothing in this run matches `{filter}`; pass part of a job's name, or one of these cases:\n  {}", choices.join("\n  "))]
    NoMatchingCase {
        /// The requested filter.
        filter: String,
        /// The names of the run's cases.
        choices: Vec<String>,
    },
    /// The target of a migration was not compared with any baseline.
    #[error(
        "`{0}` is the baseline, or was not ranked against it; pass another --to, or another --baseline"
    )]
    NoMigration(String),
    /// The requested baseline or migration target is in none of the selected cases.
    #[error("`{name}` is not a subject of the selected cases; choose from: {}", choices.join(", "))]
    UnknownSubject {
        /// The requested subject.
        name: String,
        /// The subjects of the selected cases.
        choices: Vec<String>,
    },
}

/// A citation of each case that `filter` matches: a case's name, a job's name, or part of a job's name.
///
/// A case uses its planned baseline if `baseline_name` is `None` or is not one of its subjects.
pub fn cite_cases(
    summary: &Summary,
    filter: &str,
    baseline_name: Option<&str>,
) -> Result<String, CiteError> {
    let cases = select_cases(summary, filter)?;
    let subject_names = collect_subject_names(&cases, baseline_name)?;
    let body: String = cases
        .iter()
        .map(|results| render_case(&CellView::list_cells_against(results, baseline_name)))
        .collect();
    Ok(markdown::format_warning(summary) + &body + &render_provenance(summary, &subject_names))
}

/// A paragraph and a table on all cases that `filter` matches; an empty `filter` matches every case.
///
/// They describe the migration from `baseline_name` to `target_name`, or to each subject if that is `None`.
pub fn cite_summary(
    summary: &Summary,
    filter: &str,
    baseline_name: Option<&str>,
    target_name: Option<&str>,
) -> Result<String, CiteError> {
    let cases = select_cases(summary, filter)?;
    let mut subject_names =
        collect_subject_names(&cases, baseline_name.into_iter().chain(target_name))?;
    let stall_notes = markdown::format_stall_notes(cases.iter().copied());
    let has_own_medians = provenance::has_earlier_format(summary);
    let rows = key_findings::build_rows(cases, baseline_name);
    let body = match target_name {
        Some(target_name) => {
            let migration = find_migration(&rows, target_name)
                .ok_or_else(|| CiteError::NoMigration(target_name.into()))?;
            subject_names = vec![migration.baseline_name.into(), target_name.into()];
            overview::render_migration(&migration, has_own_medians)
        }
        None => overview::render_overview(&rows, has_own_medians),
    };
    Ok(markdown::format_warning(summary)
        + &body
        + &render_provenance(summary, &subject_names)
        + &stall_notes)
}

/// The cases that `filter` matches. As in `runoff run`, an exact match excludes substring matches.
fn select_cases<'a>(summary: &'a Summary, filter: &str) -> Result<Vec<&'a CaseResults>, CiteError> {
    Some(filter_cases(
        &summary.cases,
        |results| &results.case,
        filter,
    ))
    .filter(|matches| !matches.is_empty())
    .ok_or_else(|| CiteError::NoMatchingCase {
        filter: filter.into(),
        choices: summary
            .cases
            .iter()
            .map(|results| results.case.name.clone())
            .collect(),
    })
}

/// The names of all subjects of `cases`. Fails if one of `required_names` is not among them.
fn collect_subject_names<'n>(
    cases: &[&CaseResults],
    required_names: impl IntoIterator<Item = &'n str>,
) -> Result<Vec<String>, CiteError> {
    let choices = cases
        .iter()
        .flat_map(|results| &results.case.subjects)
        .unique()
        .cloned()
        .collect_vec();
    match required_names
        .into_iter()
        .find(|name| choices.iter().all(|choice| choice != name))
    {
        Some(name) => Err(CiteError::UnknownSubject {
            name: name.into(),
            choices,
        }),
        None => Ok(choices),
    }
}

/// The claim, tables and notes of the case of `views`.
pub(crate) fn render_case(views: &[CellView]) -> String {
    let Some(first_view) = views.first() else {
        return String::new();
    };
    let case = &first_view.results.case;
    let mut output = format!(
        "In {}, {}\n\n",
        format_code_span(&case.name),
        escape_text(&claim::format_claim(views))
    );
    for metric_views in CellView::expand_judged_metrics(views) {
        output += &render_metric_table(&metric_views);
    }
    for note in notes::list_notes(first_view.results, views) {
        output += &(escape_text(&note) + " ");
    }
    output
        + &format!(
            "Left out: {} Rerun with {}.\n\n",
            escape_text(&case.limitations),
            format_code_span(&case.command)
        )
}

fn render_metric_table(views: &[CellView]) -> String {
    let first_view = &views[0];
    let case = &first_view.results.case;
    let subject_title = capitalize_sentence(case.get_subject_noun());
    let value_title = format!(
        "{}: {}",
        capitalize_sentence(first_view.get_statistic_name()),
        first_view.describe_metric()
    );
    let ratio_title = match case.scenario {
        Some(_) => "Ratio".into(),
        None => format!("Ratio to {} (interval)", first_view.baseline.subject),
    };
    let mut output = markdown::format_header(&[
        &*subject_title,
        &value_title,
        &ratio_title,
        "Verdict",
        "Rounds",
    ]);
    for view in views {
        output += &markdown::format_row([
            view.get_name(),
            &view.format_estimate_with_cause(),
            &markdown::format_ratio(view),
            &view.format_verdict_with_reason(),
            &view.count_rounds().to_string(),
        ]);
    }
    output + "\n"
}

/// The provenance lines that end a citation of the subjects in `subject_names`.
pub(crate) fn render_provenance(summary: &Summary, subject_names: &[String]) -> String {
    let subjects = summary
        .plan
        .subjects
        .iter()
        .filter(|subject| subject_names.contains(&subject.name));
    markdown::format_provenance(summary, &subjects.collect_vec())
}
