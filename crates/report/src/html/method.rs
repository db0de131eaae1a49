//! The last section: the method and its limits. The page is shared without the manual, so it has to
//! explain itself.

use maud::{Html, html};
use runoff_results::MetricUnit;
use runoff_results::statistics::{
    COMPARISON_ALPHA, FIRST_ANALYSIS_ROUNDS, get_first_analysis_rounds,
};

use super::context::{PageContext, PageRun, group_by_key};
use crate::model::formatting::{self, format_count, format_list, format_trimmed};
use crate::model::provenance;

pub(super) fn render_method(page: &PageContext) -> Html {
    let runs_by_method = group_by_key(&page.runs, |run| {
        provenance::has_earlier_format(run.summary)
    });
    html! {
        dl.prose {
            @for runs in &runs_by_method {
                @if runs_by_method.len() > 1 {
                    dt { "Method of" } dd { b { (format_list(runs.iter().filter_map(|run| run.label.clone()))) } }
                }
                @if provenance::has_earlier_format(runs[0].summary) { (render_earlier_method()) } @else { (render_current_method()) }
            }
            dt { "Limits" }
            dd { "The jobs are small, network traffic goes over loopback, and a run is one build on one \
                  machine. A difference in a job that does nothing else shrinks in a program that does real \
                  work. Each case states what it leaves out." }
        }
        div.cards { @for run in &page.runs { (render_run_card(run)) } }
    }
}

fn render_current_method() -> Html {
    html! {
        dt { "Rounds" }
        dd { "A round is one trial of each runtime, on the same CPUs, and every trial's work is verified. \
              Where a case's notes say that trials were interleaved, the processes of a round are alive \
              together and take turns in short slices, in shuffled order, so that all see the same state of \
              the machine. A trial's value is its total over its slices. No trial is dropped for being slow." }
        dt { "Ratios" }
        dd { "The value of a case's own baseline is its median round. Another runtime's value is that \
              multiplied by the median of their ratios in the same rounds, so every ratio is the quotient of \
              the two values. For p90 and beyond, values are taken over all trials together, so that rare \
              stalls count." }
        dt { "Intervals" }
        dd { "They are computed from whole rounds and assume no distribution. The first verdict needs "
              (FIRST_ANALYSIS_ROUNDS) " rounds, or " (get_first_analysis_rounds(true)) " in a quick run. If rounds are independent, each comparison, of one pair in one \
              metric, has an error rate of at most " (format_trimmed(COMPARISON_ALPHA, MetricUnit::Fraction))
              " over all its interim analyses and any extension of the run. There is no correction for the \
              number of comparisons. A fivefold difference in each of four rounds gets an approximate interval \
              instead. Intervals cover the noise of this run, and not another hour, machine or build." }
        dt { "Sensitivity" }
        dd { "Where a case has sensitivity checks, they ran as further subjects in the same rounds: with another \
              allocator, tuned, or in one continuous sample at least ten times as long as a slice." }
    }
}

/// The method of a run in format 1 or 2.
fn render_earlier_method() -> Html {
    html! {
        dt { "Rounds" }
        dd { "A trial is a fresh process whose work is verified. A round is one trial of each runtime, \
              in shuffled order, on the same CPUs. No trial is dropped for being slow." }
        dt { "Ratios" }
        dd { "A ratio is the median over rounds of one runtime's value divided by the baseline's in \
              the same round, so it can differ a little from the quotient of the two medians. For p90 and \
              beyond, a run that stored its latencies takes values and ratios over all trials \
              together, so that rare stalls count." }
        dt { "Intervals" }
        dd { "They are computed from whole rounds and assume no distribution. If rounds are independent, \
              a ratio's interval has an error rate of at most 1%, and a case's intervals together \
              of at most 5%. A fivefold difference in each of four rounds gets an approximate interval instead. \
              They cover the noise of this run, and not another hour, machine or build." }
    }
}

fn render_run_card(run: &PageRun) -> Html {
    let summary = run.summary;
    let plan = &summary.plan;
    let duration = formatting::format_value(summary.elapsed_seconds * 1e9, MetricUnit::Nanoseconds);
    html! {
        div.card {
            h3 { (run.label.as_deref().unwrap_or("This run")) }
            dl {
                dt { "Id" } dd { code { (summary.id) } ", a hash of the data in " code { "run.jsonl" } }
                @if !summary.earlier_ids.is_empty() { dt { "Extends" } dd { code { (summary.earlier_ids.join(", ")) } } }
                dt { "Started" } dd { (plan.start_time) }
                dt { "Size" } dd { (format_count(summary.cases.len(), "case")) ", " (format_count(summary.trial_count, "trial")) ", " (duration) }
                dt { "Seed" } dd { (plan.options.get_seed()) }
                dt { "Build" } dd { (provenance::describe_build(plan)) }
                @for (label, text) in provenance::list_platform_settings(&plan.machine) { dt { (label) } dd { (text) } }
                dt { "Executable" } dd { "SHA-256 " code { (plan.build.binary_hash) } }
                @if let Some(file_system) = &plan.machine.file_system { dt { "File system" } dd { (file_system) } }
            }
        }
    }
}
