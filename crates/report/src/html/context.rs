//! The state that all sections share: the runs, the subjects' colors and the cases' anchors. It is
//! computed once, so that a color or a link means the same in every section.

use std::collections::HashSet;

use indexmap::IndexMap;
use itertools::Itertools;
use maud::{Html, html};
use runoff_results::{CaseResults, ParameterRole, PlannedCase, Summary};

use super::embed::DeferredFragments;
use crate::chart::{self, RGBColor};
use crate::model::cell_view::CellView;
use crate::model::key_findings::{self, MetricRow};
use crate::model::{provenance, topics};
use crate::text::markdown;

/// The runs, subjects and cases of one page.
pub(super) struct PageContext<'a> {
    pub runs: Vec<PageRun<'a>>,
    /// The subjects of all runs, in column order.
    pub subject_names: Vec<&'a str>,
    /// The color of each of `subject_names`.
    colors: Vec<RGBColor>,
    /// The cases of all runs. Cases with the same name are adjacent.
    pub cases: Vec<PageCase<'a>>,
    pub fragments: DeferredFragments,
}

/// One run of a page.
pub(super) struct PageRun<'a> {
    pub summary: &'a Summary,
    pub csv: String,
    /// `Run 2`, on a page of several runs.
    pub label: Option<String>,
    /// The Markdown warning that starts each citation. Empty for a citable run.
    pub citation_warning: String,
}

/// One case of one run.
pub(super) struct PageCase<'a> {
    /// An index into [`PageContext::runs`].
    pub run_index: usize,
    pub results: &'a CaseResults,
    pub anchor: String,
    /// The case's cells against each of [`PageContext::subject_names`].
    pub views_by_baseline: Vec<Vec<CellView<'a>>>,
}

impl<'a> PageContext<'a> {
    /// Takes the summary of each run, with the text of its `summary.csv`.
    pub fn new(runs: impl IntoIterator<Item = (&'a Summary, String)>) -> Self {
        let runs = runs.into_iter().collect_vec();
        let has_several_runs = runs.len() > 1;
        let build_run = |((summary, csv), number)| PageRun {
            summary,
            csv,
            label: has_several_runs.then(|| format!("Run {number}")),
            citation_warning: markdown::format_warning(summary),
        };
        let runs = runs.into_iter().zip(1..).map(build_run).collect_vec();
        let subjects = runs.iter().flat_map(|run| &run.summary.plan.subjects);
        let subject_names = subjects
            .map(|subject| subject.name.as_str())
            .unique()
            .collect_vec();

        let indexed_cases = runs.iter().enumerate().flat_map(|(run_index, run)| {
            run.summary
                .cases
                .iter()
                .map(move |results| (run_index, results))
        });
        let cases_by_name = group_by_key(indexed_cases, |(_, results)| results.case.name.as_str());
        let mut used_anchors = HashSet::new();
        let mut cases = Vec::new();
        for (run_index, results) in cases_by_name.into_iter().flatten() {
            cases.push(PageCase {
                run_index,
                results,
                anchor: allocate_anchor(&results.case.name, &mut used_anchors),
                views_by_baseline: subject_names
                    .iter()
                    .map(|name| CellView::list_cells_against(results, Some(name)))
                    .collect(),
            });
        }
        Self {
            runs,
            colors: chart::assign_colors(&subject_names),
            fragments: DeferredFragments::new(cases.len()),
            subject_names,
            cases,
        }
    }

    pub fn format_title(&self) -> String {
        match &self.runs[..] {
            [run] => run.summary.plan.title.clone(),
            runs => format!("{} runs side by side", runs.len()),
        }
    }

    pub fn list_worker_counts(&self) -> Vec<usize> {
        self.cases
            .iter()
            .map(|page_case| page_case.get_case().worker_count)
            .sorted()
            .dedup()
            .collect()
    }

    /// The summary of the run that contains `page_case`.
    pub fn get_summary(&self, page_case: &PageCase) -> &'a Summary {
        self.runs[page_case.run_index].summary
    }

    fn get_subject_index(&self, subject_name: &str) -> usize {
        self.subject_names
            .iter()
            .position(|name| *name == subject_name)
            .unwrap_or_default()
    }

    pub fn get_color(&self, subject_name: &str) -> RGBColor {
        self.colors[self.get_subject_index(subject_name)]
    }

    /// The CSS rule for each class of [`Self::format_color_class`].
    pub fn format_color_rules(&self) -> String {
        let format_rule = |(index, color): (usize, &RGBColor)| {
            format!(
                ".subject-{index}{{--subject-color:{}}}",
                chart::to_hex_color(*color)
            )
        };
        self.colors.iter().enumerate().map(format_rule).collect()
    }

    /// The CSS class that assigns the color of `subject_name` to an element.
    pub fn format_color_class(&self, subject_name: &str) -> String {
        format!("subject-{}", self.get_subject_index(subject_name))
    }

    /// `subject_name` with its color marker.
    pub fn render_subject_name(&self, subject_name: &str) -> Html {
        self.render_subject_label(subject_name, subject_name)
    }

    /// `text` with the color marker of `subject_name`.
    pub fn render_subject_label(&self, subject_name: &str, text: &str) -> Html {
        html! { span class={ "subject-name " (self.format_color_class(subject_name)) } { (text) } }
    }

    /// Whether no case occurs in two runs, as with one run or its shards. Otherwise, counting verdicts
    /// over the page would pool runs.
    pub fn has_disjoint_runs(&self) -> bool {
        self.cases
            .iter()
            .map(|page_case| &page_case.get_case().name)
            .all_unique()
    }

    /// The rows of all cases against the subject at `baseline_index`. If the runs are disjoint, index 0
    /// selects each case's planned baseline.
    pub fn build_rows(&self, baseline_index: usize) -> Vec<MetricRow<'a>> {
        let baseline_name = self
            .subject_names
            .get(baseline_index)
            .copied()
            .filter(|_| baseline_index > 0 || !self.has_disjoint_runs());
        key_findings::build_rows(
            self.cases.iter().map(|page_case| page_case.results),
            baseline_name,
        )
    }

    /// The run and the machine of `page_case`. Empty on a page of one run.
    pub fn render_run_label(&self, page_case: &PageCase) -> Html {
        let run = &self.runs[page_case.run_index];
        html! {
            @if let Some(label) = &run.label {
                small.run-label title=(provenance::describe_machines(&run.summary.plan)) {
                    b { (label) } " " (run.summary.plan.machine.cpu)
                    @if !run.citation_warning.is_empty() { ", not citable" }
                }
            }
        }
    }

    /// An article on several `cases` of one run. The filters show it if they match any of the cases.
    pub fn render_sweep_article(&self, cases: &[&PageCase], title: &str, body: Html) -> Html {
        let case_names = cases
            .iter()
            .map(|page_case| &page_case.get_case().name)
            .join("\n");
        let worker_counts = cases
            .iter()
            .map(|page_case| page_case.get_case().worker_count)
            .join(" ");
        html! {
            article data-case=(case_names) data-workers=(worker_counts) data-keywords=(cases[0].format_keywords()) data-run=(cases[0].run_index) {
                h3 { (title) } (self.render_run_label(cases[0])) (body)
            }
        }
    }
}

impl<'a> PageCase<'a> {
    pub fn get_case(&self) -> &'a PlannedCase {
        &self.results.case
    }

    /// The search terms, besides the case's name, by which the filter matches it.
    pub fn format_keywords(&self) -> String {
        self.results
            .iter_verdict_metrics()
            .map(|metric| topics::format_keywords(self.get_case(), metric))
            .unique()
            .join(" ")
    }

    /// The case's cells against the page's default baseline.
    pub fn get_views(&self) -> &[CellView<'a>] {
        self.views_by_baseline.first().map_or(&[], Vec::as_slice)
    }

    pub fn find_view(&self, subject_name: &str) -> Option<&CellView<'a>> {
        self.get_views()
            .iter()
            .find(|view| view.get_name() == subject_name)
    }

    /// A key that the cases of one run share if they differ only in their worker count and in the
    /// parameter with `swept_role`.
    pub fn get_sweep_key(&self, swept_role: Option<ParameterRole>) -> (usize, String) {
        (
            self.run_index,
            self.get_case().format_title(swept_role, false),
        )
    }
}

/// Groups `items` by `get_key`, in the order in which each key first occurs.
pub(super) fn group_by_key<T, K: Eq + std::hash::Hash>(
    items: impl IntoIterator<Item = T>,
    get_key: impl Fn(&T) -> K,
) -> Vec<Vec<T>> {
    let mut groups: IndexMap<K, Vec<T>> = IndexMap::new();
    for item in items {
        groups.entry(get_key(&item)).or_default().push(item);
    }
    groups.into_values().collect()
}

/// A unique element id derived from `case_name` alone, so that a link works in the report of any run.
fn allocate_anchor(case_name: &str, used_anchors: &mut HashSet<String>) -> String {
    let tokens = case_name.split(|character: char| !character.is_ascii_alphanumeric());
    let mut anchor = format!(
        "case-{}",
        tokens.filter(|token| !token.is_empty()).join("-")
    );
    while !used_anchors.insert(anchor.clone()) {
        anchor.push('_');
    }
    anchor
}
