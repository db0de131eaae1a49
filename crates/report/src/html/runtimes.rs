//! The properties of each subject, such as its I/O driver and its platforms.

use itertools::Itertools;
use maud::{Html, html};
use runoff_results::Subject;

use super::context::PageContext;

/// A card for each distinct subject, with the properties that timings do not show.
pub(super) fn render_runtimes(page: &PageContext) -> Html {
    let subjects = page
        .runs
        .iter()
        .flat_map(|run| &run.summary.plan.subjects)
        .collect_vec();
    html! {
        div.cards {
            @for (index, subject) in subjects.iter().enumerate() {
                @if !subjects[..index].contains(subject) { (render_subject_card(page, subject)) }
            }
        }
    }
}

fn render_subject_card(page: &PageContext, subject: &Subject) -> Html {
    html! {
        div.card {
            h3 { (page.render_subject_name(&subject.name)) }
            @for caveat in &subject.caveats { p.caveat { (caveat) } }
            dl {
                @if !subject.crates.is_empty() {
                    dt { "Crates" }
                    dd { @for dependency in &subject.crates { div { (dependency.label) " " (dependency.text) } } }
                }
                @for fact in &subject.properties { dt { (fact.label) } dd { (fact.text) } }
            }
        }
    }
}
