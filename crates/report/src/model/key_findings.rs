//! Selects the most representative case of each topic. The page's first screen, the terminal summary
//! and the citation of a whole run share this selection.

use std::cmp::Reverse;

use indexmap::IndexMap;
use itertools::Itertools;
use runoff_results::{CaseResults, Summary, Verdict};

use super::cell_view::CellView;
use super::formatting::format_list;
use super::ratio_range::RatioRange;
use super::{attribution, effect_size, topics};

/// The cells of one case in one judged metric, against one baseline.
pub(crate) struct MetricRow<'a> {
    /// The index of the case in the `cases` argument of [`build_rows`].
    pub case_index: usize,
    pub views: Vec<CellView<'a>>,
}

/// The rows of the `cases` that include `baseline_name`. Without `baseline_name`, the rows of every
/// case against its planned baseline. A scenario has no verdicts, and therefore no row.
pub(crate) fn build_rows<'a>(
    cases: impl IntoIterator<Item = &'a CaseResults>,
    baseline_name: Option<&str>,
) -> Vec<MetricRow<'a>> {
    let mut rows = Vec::new();
    for (case_index, results) in cases.into_iter().enumerate() {
        let has_baseline = baseline_name.is_none_or(|name| results.find_cell(name).is_some());
        if has_baseline && results.case.scenario.is_none() {
            let primary_views = CellView::list_cells_against(results, baseline_name);
            for views in CellView::expand_judged_metrics(&primary_views) {
                rows.push(MetricRow { case_index, views });
            }
        }
    }
    rows
}

/// The number of `inconclusive` verdicts against each case's planned baseline, over all judged metrics.
pub fn count_open_comparisons(summary: &Summary) -> usize {
    build_rows(&summary.cases, None)
        .iter()
        .flat_map(|row| &row.views)
        .filter(|view| view.get_verdict() == Some(Verdict::Inconclusive))
        .count()
}

/// The name of the baseline of `rows`, or a generic phrase if they have several, as under `--against`.
pub(crate) fn describe_baseline<'a>(rows: &[MetricRow<'a>]) -> Option<&'a str> {
    let mut baseline_names = rows.iter().map(MetricRow::get_baseline_name).dedup();
    let first_name = baseline_names.next()?;
    Some(
        baseline_names
            .next()
            .map_or(first_name, |_| "each case's baseline"),
    )
}

/// The rows of each topic that has any, the most representative first.
pub(crate) fn group_by_topic<'r, 'a>(
    rows: impl IntoIterator<Item = &'r MetricRow<'a>>,
) -> IndexMap<&'a str, Vec<&'r MetricRow<'a>>> {
    let mut groups = IndexMap::from(topics::BUILT_IN_TOPICS.map(|topic| (topic, Vec::new())));
    for row in rows
        .into_iter()
        .sorted_by_key(|row| Reverse(row.compute_priority()))
    {
        groups.entry(row.get_topic()).or_default().push(row);
    }
    groups.retain(|_, rows| !rows.is_empty());
    groups
}

/// The number of each verdict in `rows`: `3 better, 1 tie`.
pub(crate) fn format_verdict_counts(rows: &[&MetricRow]) -> String {
    let verdicts = rows
        .iter()
        .flat_map(|row| &row.views)
        .filter_map(CellView::get_verdict);
    verdicts
        .sorted()
        .dedup_with_count()
        .map(|(count, verdict)| format!("{count} {verdict}"))
        .join(", ")
}

/// The criteria that select a topic's key finding, the most significant first. Effect size is not
/// one of them, because the most extreme case would then always represent the topic.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct RowPriority {
    has_verdict: bool,
    has_sensitivity_results: bool,
    is_http_throughput: bool,
    has_difference: bool,
    is_full_stack: bool,
    is_primary_metric: bool,
    /// The worker count of a server that has several.
    server_worker_count: Option<usize>,
}

impl<'a> MetricRow<'a> {
    pub fn get_baseline_name(&self) -> &'a str {
        &self.get_first_view().baseline.subject
    }

    /// The first view, for access to the case, metric and baseline that all views share.
    pub fn get_first_view(&self) -> &CellView<'a> {
        &self.views[0]
    }

    pub fn get_topic(&self) -> &'a str {
        let view = self.get_first_view();
        topics::get_topic(&view.results.case, view.metric)
    }

    pub fn find_view(&self, subject_name: &str) -> Option<&CellView<'a>> {
        self.views
            .iter()
            .find(|view| view.get_name() == subject_name)
    }

    /// The view with the largest effect among those with `verdict`.
    pub fn find_largest_effect(&self, verdict: Verdict) -> Option<&CellView<'a>> {
        effect_size::find_largest_effect(
            self.views
                .iter()
                .filter(|view| view.get_verdict() == Some(verdict)),
        )
    }

    /// `, much like smol`: the other subjects with the verdict of `view` and a similar ratio. Naming only
    /// one of several similar subjects would be unfair.
    pub fn describe_similar_subjects(&self, view: &CellView) -> String {
        let similar_views = self.views.iter().filter(|other| {
            other.get_name() != view.get_name()
                && other.get_verdict() == view.get_verdict()
                && has_similar_ratio(view, other)
        });
        match format_list(similar_views.map(|other| other.get_name().into())).as_str() {
            "" => String::new(),
            names => format!(", much like {names}"),
        }
    }

    fn compute_priority(&self) -> RowPriority {
        let CellView {
            results, metric, ..
        } = self.get_first_view();
        RowPriority {
            has_verdict: self.views.iter().any(|view| view.get_verdict().is_some()),
            has_difference: self.views.iter().any(CellView::is_better_or_worse),
            is_full_stack: topics::is_full_stack(&results.case),
            has_sensitivity_results: !results.sensitivity_results.is_empty(),
            is_http_throughput: topics::is_http_throughput(&results.case, metric),
            is_primary_metric: metric.name == results.case.primary_metric,
            server_worker_count: (self.get_topic() == topics::SEVERAL_WORKERS)
                .then_some(results.case.worker_count),
        }
    }

    /// The sentence for a row in which no subject is better or worse than the baseline.
    pub fn describe_no_difference(&self) -> String {
        let baseline_name = self.get_baseline_name();
        let ranked_views = self
            .views
            .iter()
            .filter(|view| view.get_verdict().is_some())
            .collect_vec();
        let subject = match ranked_views[..] {
            [] => return self.explain_missing_verdicts(),
            [view] => view.get_name(),
            _ => "each",
        };
        let verb = effect_size::get_verb(self.get_first_view().metric);
        let limits = RatioRange::from_views(&ranked_views)
            .map(|range| match range.is_negligible() {
                true => format!(": {subject} differs by less than 0.1%"),
                false => format!(": {subject} {verb} {}", range.describe_limits()),
            })
            .unwrap_or_default();
        match ranked_views
            .iter()
            .all(|view| view.get_verdict() == Some(Verdict::Tie))
        {
            true => format!("All ranked subjects tie with {baseline_name}{limits}."),
            false => format!("None was shown to differ from {baseline_name}{limits}."),
        }
    }

    fn explain_missing_verdicts(&self) -> String {
        let valid_views = self.views.iter().filter(|view| view.is_valid());
        let describe_states = || {
            let other_views = self.views.iter().filter(|view| !view.is_valid());
            let views_by_state = other_views.into_group_map_by(|view| view.format_state());
            let clauses = views_by_state.into_iter().map(|(state, views)| {
                let names = format_list(views.iter().map(|view| view.get_name().into()));
                format!("{state} on {names}")
            });
            Some(clauses.sorted().join("; ")).filter(|text| !text.is_empty())
        };
        let longest_reason = valid_views
            .filter_map(CellView::describe_reason)
            .max_by_key(String::len)
            .or_else(describe_states);
        let reason = longest_reason
            .map(|reason| format!(": {reason}"))
            .unwrap_or_default();
        let advice = match self.views.iter().any(CellView::is_generator_limited) {
            true => {
                " The load generator was the bottleneck: add CPUs with --generator-cpus, or set a rate."
            }
            false => "",
        };
        format!(
            "No verdict against {}{reason}.{advice}",
            self.get_baseline_name()
        )
    }

    /// One line on the row's largest improvement and largest regression.
    pub fn format_summary_line(&self) -> String {
        let format_clause = |view: &CellView| {
            let attribution = attribution::find_dominant_difference(view)
                .map(|difference| difference.description);
            let details = attribution
                .into_iter()
                .chain(view.format_sensitivity())
                .join("; ");
            format!(
                "{} ({details}){}",
                effect_size::format_effect_clause(view),
                self.describe_similar_subjects(view)
            )
        };
        let extremes =
            [Verdict::Better, Verdict::Worse].map(|verdict| self.find_largest_effect(verdict));
        match extremes
            .into_iter()
            .flatten()
            .map(format_clause)
            .join("; ")
            .as_str()
        {
            "" => self.describe_no_difference(),
            clauses => format!("{clauses}."),
        }
    }
}

/// Whether the two ratios are within the margin of each other, or each interval contains the other ratio.
fn has_similar_ratio(view: &CellView, other_view: &CellView) -> bool {
    let Some((comparison, other_comparison)) = view.comparison.zip(other_view.comparison) else {
        return false;
    };
    let ratio = comparison.ratio;
    let other_ratio = other_comparison.ratio;
    ratio.contains_value(other_ratio.value) && other_ratio.contains_value(ratio.value)
        || (ratio.value / other_ratio.value).ln().abs() <= view.results.get_margin(view.metric)
}
