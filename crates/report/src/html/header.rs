//! The page's header: the machine, the versions, and whether the run is citable. A reader needs these
//! before relying on any value below.

use itertools::Itertools;
use maud::{Html, html};

use super::context::{PageContext, PageRun};
use super::embed;
use crate::model::formatting::format_count;
use crate::model::provenance;

pub(super) fn render_header(page: &PageContext) -> Html {
    let subjects = page.runs.iter().flat_map(|run| &run.summary.plan.subjects);
    let length_noun = match page
        .runs
        .iter()
        .all(|run| provenance::has_earlier_format(run.summary))
    {
        true => "trials",
        false => "samples",
    };
    html! {
        header {
            h1 { "runoff: " (page.format_title()) }
            @if page.runs.len() > 1 {
                p.muted {
                    "Runs are never pooled. Each ratio comes from the paired rounds of one run; \
                     absolute values from different runs are not a ranking."
                }
            }
            @for (run_index, run) in page.runs.iter().enumerate() { (render_run_details(page, run, run_index)) }
            p.glossary {
                b { "Citable" } ": a complete, optimised run, spread over minutes, whose A/A test found no difference. "
                b { "Holds" } ": the verdict passed sensitivity checks with another allocator, tuning and longer " (length_noun) ", where they apply. "
                @if page.subject_names.contains(&"tokio-local") { b { "tokio-local" } ": one single-threaded tokio for each core. " }
                @for caveat in provenance::list_caveats(subjects) { (caveat) " " }
            }
        }
    }
}

fn render_run_details(page: &PageContext, run: &PageRun, run_index: usize) -> Html {
    let plan = &run.summary.plan;
    let machines = provenance::describe_machines(plan);
    let run_description = provenance::describe_run(run.summary);
    let extension = provenance::describe_extension(run.summary, |command| format!("“{command}”"));
    let warning = provenance::format_warning(run.summary);
    let versions = plan
        .subjects
        .iter()
        .map(provenance::format_subject_version)
        .join(", ");
    let notes = provenance::list_caveats(&plan.subjects)
        .iter()
        .chain(&extension)
        .chain(&warning)
        .join(" ");
    // The script appends this text to a chart that is saved as a file.
    let chart_provenance = format!("{versions}; {machines}; {run_description}. {notes}");
    let baseline_name = plan.subjects.first().map_or("", |subject| &subject.name);
    html! {
        div.run id={ "run-" (run_index) } data-provenance=(chart_provenance) {
            details {
                summary {
                    @if let Some(label) = &run.label { b { (label) ": " } (plan.title) ". " }
                    @if warning.is_none() { b.citable { "Citable" } " " }
                    // Two machines can have the same CPU name, so a page of several runs describes each in full.
                    @if run.label.is_some() { (machines) } @else { (plan.machine.cpu) ", " (format_count(plan.machine.cpu_count, "CPU")) }
                    ", " (provenance::get_start_date(run.summary))
                }
                p { (machines) }
                p.muted { (provenance::describe_build(plan)) "; " (run_description) }
                @if let Some(extension) = &extension { p.muted { (extension) } }
                @if let Some(noise_floor) = provenance::describe_noise_floor(run.summary) { p.muted { (noise_floor) } }
                ul.versions {
                    @for subject in &plan.subjects {
                        li { (page.render_subject_label(&subject.name, &provenance::format_subject_version(subject))) }
                    }
                }
            }
            (embed::render_download_link(&run.csv, baseline_name))
            @if let Some(warning) = &warning { p.warning { (warning) } }
        }
    }
}
