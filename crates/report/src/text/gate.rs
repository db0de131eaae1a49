//! Formats the result of a gate. The terminal and the pull-request comment share the same lines.

use itertools::Itertools;
use runoff_results::{Gate, GateComparison, GateOutcome, GateStatus};

use super::markdown::escape_text;
use crate::model::formatting::{format_count, format_list, to_single_line};

/// A comment lists at most this many comparisons, which leaves space for its table.
const MAX_COMMENT_ITEMS: usize = 30;

/// The outcome of `gate`, its judged metrics, and a line for each comparison that did not simply pass.
pub fn format_gate(gate: &Gate) -> String {
    let items: String = list_items(gate)
        .map(|item| format!("  {}\n", to_single_line(&item)))
        .collect();
    format!(
        "Gate {}.{}\n{items}",
        describe_outcome(gate),
        describe_scope(gate)
    )
}

/// Like [`format_gate`], in Markdown.
pub fn format_gate_as_markdown(gate: &Gate) -> String {
    let mut items = list_items(gate).collect_vec();
    if items.len() > MAX_COMMENT_ITEMS {
        let omitted_count = items.split_off(MAX_COMMENT_ITEMS).len();
        items.push(format!("and {omitted_count} more"));
    }
    let items = items
        .iter()
        .map(|item| format!("- {}\n", escape_text(item)))
        .join("");
    let blank_line = if items.is_empty() { "" } else { "\n" };
    let outcome = describe_outcome(gate);
    let scope = escape_text(&describe_scope(gate));
    format!("**Gate {outcome}.**{scope}\n\n{items}{blank_line}")
}

fn describe_outcome(gate: &Gate) -> &'static str {
    match gate.get_outcome() {
        GateOutcome::Passed => "passed: no regression was confirmed",
        GateOutcome::Regressed => "tripped: worse in two separate sets of rounds",
        GateOutcome::CellFailed => "failed, because a cell did",
        GateOutcome::Undecided => "could not decide; pass a larger --budget or --margin",
        GateOutcome::NotCompared => {
            "could not decide: a case was not compared; fix the cause, or exclude the case or the subject"
        }
        GateOutcome::NothingCompared => {
            "could not decide: nothing was compared, as scenarios and new jobs are not judged"
        }
    }
}

/// ` It judged cpu_per_op and p99, in 2 cases.` Empty if `gate` judged nothing.
fn describe_scope(gate: &Gate) -> String {
    let judged_pairs = (gate.comparisons.iter())
        .filter(|pair| pair.metric.is_some() && pair.status != GateStatus::Unmeasured);
    let metrics = format_list(
        judged_pairs
            .clone()
            .filter_map(|pair| pair.metric.clone())
            .unique(),
    );
    match judged_pairs.map(|pair| &pair.case).unique().count() {
        0 => String::new(),
        case_count => format!(
            " It judged {metrics}, in {}.",
            format_count(case_count, "case")
        ),
    }
}

/// The comparisons that did not simply pass, the most severe first. Empty if a cell failed, which
/// makes them meaningless.
fn list_items(gate: &Gate) -> impl Iterator<Item = String> {
    let pairs = gate.comparisons.iter().filter(|_| !gate.has_failed_cell);
    let pairs = pairs.sorted_by(|left, right| right.status.cmp(&left.status));
    pairs.filter_map(describe_pair)
}

fn describe_pair(pair: &GateComparison) -> Option<String> {
    let status = match &pair.status {
        GateStatus::Passed => return None,
        GateStatus::Unmeasured => "not judged: the case has no such metric".into(),
        GateStatus::NewJob => "new: the baseline's build lacks the job".into(),
        GateStatus::Skipped(reason) => format!("not judged: {reason}"),
        GateStatus::Refuted => "worse in the first rounds, and cleared by fresh ones".into(),
        GateStatus::SecondaryUndecided => "undecided; to require it, name it in --metric".into(),
        GateStatus::Undecided => "undecided".into(),
        GateStatus::Unconfirmed => "worse in one set of rounds, and undecided in the other".into(),
        GateStatus::NotCompared(reason) => format!("not compared: {reason}"),
        GateStatus::Worse => "worse".into(),
    };
    let case_and_metric = [&pair.case].into_iter().chain(&pair.metric).join(", ");
    Some(format!("{}: {case_and_metric}: {status}", pair.subject))
}
