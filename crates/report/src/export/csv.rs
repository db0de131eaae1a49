//! CSV that a spreadsheet opens safely, and the export of every round.
//!
//! A record is a struct whose fields name the columns. Any field that can hold user text is a [`CsvText`].

use runoff_results::Summary;
use serde::{Serialize, Serializer};

use crate::model::provenance;

/// Serializes `records` as CSV. The header is written even if there are no records.
pub(super) fn serialize_records<Record: Serialize + Default>(records: Vec<Record>) -> String {
    if records.is_empty() {
        let with_placeholder = serialize_records(vec![Record::default()]);
        return with_placeholder.split_inclusive('\n').take(1).collect();
    }
    let mut writer = csv::Writer::from_writer(Vec::new());
    for record in records {
        writer.serialize(record).expect("every field is a scalar");
    }
    let bytes = writer.into_inner().expect("writing to memory cannot fail");
    String::from_utf8(bytes).expect("every field is UTF-8")
}

/// User text. It is prefixed with an apostrophe if a spreadsheet would evaluate it as a formula.
#[derive(Clone, Default)]
pub(super) struct CsvText<T>(pub T);

impl<T: AsRef<str>> Serialize for CsvText<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let text = self.0.as_ref();
        let is_formula =
            text.trim_start().starts_with(['=', '+', '-', '@']) || text.starts_with(['\t', '\r']);
        serializer.collect_str(&format_args!("{}{text}", if is_formula { "'" } else { "" }))
    }
}

/// A number at full precision, without an exponent or a trailing `.0`. Empty unless it is finite.
#[derive(Clone, Default)]
pub(super) struct CsvNumber(pub Option<f64>);

impl Serialize for CsvNumber {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0.filter(|value| value.is_finite()) {
            Some(value) => serializer.collect_str(&value),
            None => serializer.serialize_none(),
        }
    }
}

#[derive(Default, Serialize)]
struct RoundRecord<'a> {
    case: CsvText<&'a str>,
    job: CsvText<&'a str>,
    workers: usize,
    runtime: CsvText<&'a str>,
    status: String,
    round: usize,
    metric: CsvText<&'a str>,
    unit: String,
    value: CsvNumber,
    run: &'a str,
    citable: bool,
    /// Set in the first record only.
    warning: Option<String>,
}

/// A record for each case, subject, metric and round, for independent statistical analysis.
pub(super) fn render_rounds_csv(summary: &Summary) -> String {
    let mut warning = provenance::format_warning(summary);
    let is_citable = warning.is_none();
    let mut records = Vec::new();
    for results in &summary.cases {
        for cell in &results.cells {
            for metric in cell.iter_metrics() {
                let status = results.get_metric_status(cell, metric.name).to_string();
                for (round, value) in cell.list_round_values(metric.name) {
                    records.push(RoundRecord {
                        case: CsvText(&results.case.name),
                        job: CsvText(&results.case.job),
                        workers: results.case.worker_count,
                        runtime: CsvText(&cell.subject),
                        status: status.clone(),
                        round,
                        metric: CsvText(metric.name.as_str()),
                        unit: metric.unit.to_string(),
                        value: CsvNumber(Some(value)),
                        run: &summary.id,
                        citable: is_citable,
                        warning: warning.take(),
                    });
                }
            }
        }
    }
    serialize_records(records)
}
