//! `summary.csv`: a record for each case, subject and metric. Scripts read it, so the names and the
//! order of its columns are stable.

use itertools::Itertools;
use runoff_results::metric::{MISSED, is_latency};
use runoff_results::statistics::Estimate;
use runoff_results::{CensoringDirection, MetricUnit, Summary, UnequalWork};
use serde::Serialize;

use super::csv::{CsvNumber, CsvText, serialize_records};
use crate::model::cell_view::CellView;
use crate::model::verdict_text::describe_bimodality;
use crate::model::{provenance, sensitivity, unequal_work};

#[derive(Clone, Default, Serialize)]
struct SummaryRecord<'a> {
    case: CsvText<&'a str>,
    job: CsvText<&'a str>,
    workers: usize,
    runtime: CsvText<&'a str>,
    metric: CsvText<&'a str>,
    primary: bool,
    unit: String,
    status: String,
    reason: CsvText<String>,
    rounds: usize,
    value: CsvNumber,
    low: CsvNumber,
    high: CsvNumber,
    baseline: CsvText<&'a str>,
    ratio: CsvNumber,
    ratio_low: CsvNumber,
    ratio_high: CsvNumber,
    verdict: Option<String>,
    ratio_rounds: Option<usize>,
    run: &'a str,
    citable: bool,
    warning: Option<&'a str>,
    #[serde(rename = "bound")]
    censoring_side: Option<CensoringDirection>,
    depends_on: Option<String>,
    request: Option<CsvText<&'a str>>,
}

pub(crate) fn render_summary_csv(summary: &Summary) -> String {
    let warning = provenance::format_warning(summary);
    let views = summary.cases.iter().flat_map(CellView::list_cells);
    let records = views.flat_map(|view| build_cell_records(&view, &summary.id, warning.as_deref()));
    serialize_records(records.collect())
}

/// A record for each metric of the cell of `view`, and one for the case's objective if it has one.
fn build_cell_records<'a>(
    view: &CellView<'a>,
    run_id: &'a str,
    warning: Option<&'a str>,
) -> Vec<SummaryRecord<'a>> {
    let CellView { results, cell, .. } = *view;
    let case = &results.case;
    let shared_fields = SummaryRecord {
        case: CsvText(&case.name),
        job: CsvText(&case.job),
        workers: case.worker_count,
        runtime: CsvText(view.get_name()),
        rounds: cell.count_rounds(),
        baseline: CsvText(&view.baseline.subject),
        run: run_id,
        citable: warning.is_none(),
        ..SummaryRecord::default()
    };
    let failures = unequal_work::format_failures(results, cell);
    let work_difference = view.describe_work_difference();
    let mut records = Vec::new();
    // A cell without values still gets a record for the primary metric, which holds its status.
    let secondary_metrics = cell
        .iter_metrics()
        .filter(|metric| metric.name != case.primary_metric);
    for metric in [results.get_primary_metric()]
        .into_iter()
        .chain(secondary_metrics)
    {
        let (name, request) = metric.name.split_request();
        let is_primary = metric.name == case.primary_metric;
        let status = view.get_metric_status(metric.name);
        let comparison = view.compare_metric(metric);
        let [value, low, high] = to_csv_numbers(view.estimate_value(metric.name));
        let [ratio, ratio_low, ratio_high] =
            to_csv_numbers(comparison.map(|comparison| comparison.ratio));
        let verdict = match metric.name {
            MISSED => view
                .find_unequal_work()
                .and_then(UnequalWork::get_failure_verdict),
            _ => comparison.and_then(|comparison| comparison.verdict),
        };
        let reasons = [
            status.get_reason().map(String::from),
            failures.clone(),
            work_difference.clone(),
            verdict.and(comparison).and_then(describe_bimodality),
            (case.closed_loop && is_latency(metric.name)).then(|| "closed-loop".into()),
        ];
        records.push(SummaryRecord {
            metric: CsvText(name.as_str()),
            request: request.map(CsvText),
            primary: is_primary,
            unit: metric.unit.to_string(),
            status: status.to_string(),
            reason: CsvText(reasons.into_iter().flatten().join("; ")),
            value,
            low,
            high,
            ratio,
            ratio_low,
            ratio_high,
            verdict: verdict.map(|verdict| verdict.to_string()),
            ratio_rounds: comparison.map(|comparison| comparison.round_count),
            warning: warning.filter(|_| is_primary),
            censoring_side: results
                .find_censoring(cell, metric.name)
                .map(|censoring| censoring.direction),
            depends_on: verdict
                .and(comparison)
                .and_then(|_| sensitivity::format_depends_on(view, metric)),
            ..shared_fields.clone()
        });
    }
    if let Some((objective, slo_status)) = case.slo.as_ref().zip(results.evaluate_slo(cell)) {
        let status = view.get_metric_status(objective.metric);
        records.push(SummaryRecord {
            metric: CsvText("objective"),
            status: status.to_string(),
            reason: CsvText(status.get_reason().unwrap_or_default().into()),
            unit: MetricUnit::Nanoseconds.to_string(),
            value: CsvNumber(Some(objective.max_latency_ns)),
            verdict: Some(slo_status.to_string()),
            ..shared_fields
        });
    }
    records
}

/// The value of `estimate`, and the lower and upper limits of its interval.
fn to_csv_numbers(estimate: Option<Estimate>) -> [CsvNumber; 3] {
    let interval = estimate.and_then(|estimate| estimate.interval);
    let low = interval.map(|interval| interval.low);
    let high = interval.map(|interval| interval.high);
    [estimate.map(|estimate| estimate.value), low, high].map(CsvNumber)
}
