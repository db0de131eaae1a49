//! The whole summary as JSON. `schema.json`, at the root of this crate, describes it.

use itertools::Itertools;
use runoff_results::statistics::Estimate;
use runoff_results::{CaseParameter, CaseResults, CensoringDirection, Subject, Summary};
use serde_json::{Value, json};

use crate::model::cell_view::CellView;
use crate::model::{notes, sensitivity};

/// Incremented when a field is removed or changes its meaning.
const SCHEMA_VERSION: u32 = 1;

pub(super) fn render_json(summary: &Summary) -> String {
    let plan = &summary.plan;
    let warnings = summary.list_warnings();
    let document = json!({
        "version": SCHEMA_VERSION,
        "id": summary.id,
        "earlier_ids": summary.earlier_ids,
        "title": plan.title,
        "started": plan.start_time,
        "seed": plan.options.get_seed().to_string(),
        "citable": warnings.is_empty(),
        "flaws": warnings.iter().map(ToString::to_string).collect_vec(),
        "build": plan.build,
        "machine": plan.machine,
        "load_machine": plan.load_machine,
        "contestants": plan.subjects.iter().map(serialize_subject).collect_vec(),
        "cases": summary.cases.iter().map(serialize_case).collect_vec(),
    });
    format!("{document:#}\n")
}

fn serialize_subject(subject: &Subject) -> Value {
    json!({
        "name": subject.name,
        "runtime": subject.runtime,
        "crates": subject.crates,
        "facts": subject.properties,
        "caveats": subject.caveats,
        "build": subject.build,
    })
}

fn serialize_parameter(parameter: &CaseParameter) -> Value {
    json!({
        "name": parameter.name,
        "value": parameter.value,
        "default": parameter.is_default,
        "about": parameter.description,
    })
}

fn serialize_case(results: &CaseResults) -> Value {
    let case = &results.case;
    let mut primary_comparisons = Vec::new();
    let mut secondary_comparisons = Vec::new();
    for baseline in &results.cells {
        let views = CellView::list_cells_against(results, Some(&baseline.subject));
        primary_comparisons.extend(views.iter().filter_map(serialize_comparison));
        for metric_views in CellView::expand_judged_metrics(&views).iter().skip(1) {
            secondary_comparisons.extend(metric_views.iter().filter_map(serialize_comparison));
        }
    }
    let views = CellView::list_cells(results);
    json!({
        "name": case.name,
        "job": case.job,
        "workers": case.worker_count,
        "parameters": case.parameters.iter().map(serialize_parameter).collect_vec(),
        "measures": case.description,
        "leaves_out": case.limitations,
        "command": case.command,
        "primary": case.primary_metric,
        "higher_is_better": results.get_primary_metric().is_higher_better(),
        "margin": results.get_margin(results.get_primary_metric()),
        "rate": case.rate,
        "ideal": case.scenario,
        "baseline": case.subjects.first(),
        "cells": views.iter().map(serialize_cell).collect_vec(),
        "comparisons": primary_comparisons,
        "further_comparisons": secondary_comparisons,
        "objective": case.slo,
        "closed_loop": case.closed_loop,
        "notes": notes::list_notes(results, &views),
    })
}

fn serialize_cell(view: &CellView) -> Value {
    let CellView { results, cell, .. } = *view;
    let mut metrics = json!({});
    for metric in cell.iter_metrics() {
        if let Some(estimate) = view.estimate_value(metric.name) {
            let status = view.get_metric_status(metric.name);
            let entry = &mut metrics[metric.name.as_str()];
            *entry = serialize_estimate(estimate);
            entry["unit"] = metric.unit.to_string().into();
            entry["status"] = status.to_string().into();
            entry["reason"] = status.get_reason().into();
        }
    }
    json!({
        "runtime": view.get_name(),
        "status": view.status.to_string(),
        "reason": view.status.get_reason(),
        "rounds": cell.count_rounds(),
        "lower_bound": view.find_censoring().is_some_and(|censoring| censoring.direction == CensoringDirection::AtLeast),
        "objective": results.evaluate_slo(cell).map(|slo_status| slo_status.to_string()),
        "failed_requests": results.get_failures(cell).map(|count| count.failed.round() as u64),
        "metrics": metrics,
        "system_calls": cell.counts.as_ref().map(|counts| &counts.syscalls),
    })
}

fn serialize_comparison(view: &CellView) -> Option<Value> {
    let comparison = view.get_displayed_comparison()?;
    Some(json!({
        "runtime": view.get_name(),
        "baseline": view.baseline.subject,
        "metric": view.metric.name,
        "lost": comparison.bimodal_worse_count,
        "unequal_work": view.describe_work_difference(),
        "ratio": serialize_estimate(comparison.ratio),
        "rounds": comparison.round_count,
        "depends_on": sensitivity::format_depends_on(view, view.metric),
        "verdict": comparison.verdict.map(|verdict| verdict.to_string()),
    }))
}

fn serialize_estimate(estimate: Estimate) -> Value {
    let low = estimate.interval.map(|interval| interval.low);
    let high = estimate.interval.map(|interval| interval.high);
    json!({ "value": estimate.value, "low": low, "high": high })
}
