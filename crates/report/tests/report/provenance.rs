//! The statements on a run's method and on its earlier ids.

use runoff_report::{cite_cases, cite_summary, compare_runs, render_side_by_side, render_tables};
use runoff_results::{Summary, metric};

use crate::support::{assert_contains, build_exact_run, extract_section_text, render_files};

const CURRENT_METHOD: &str = "There is no correction for the number of comparisons.";
const EARLIER_METHOD: &str = "a case's intervals together of at most 5%";

fn summarize_in_format(format: u32) -> Summary {
    let mut run = build_exact_run(metric::TIME_PER_OP, &[2.0, 1.0]);
    run.run.plan.format = format;
    run.summarize()
}

#[test]
fn describes_method_of_each_format() {
    let summaries = [2, 3].map(summarize_in_format);
    for (summary, is_current) in summaries.iter().zip([false, true]) {
        let method = extract_section_text(&render_files(summary).html, "method");
        assert_eq!(method.contains(CURRENT_METHOD), is_current);
        assert_eq!(
            method.contains("The first verdict needs 10 rounds, or 8 in a quick run."),
            is_current
        );
        assert_eq!(method.contains(EARLIER_METHOD), !is_current);
        let citation = cite_summary(summary, "", None, None).unwrap();
        assert_eq!(citation.contains("differs from the quotient"), !is_current);
    }
    let method = extract_section_text(&render_side_by_side(&summaries), "method");
    let (earlier_part, current_part) = method.split_once("Method of | Run 2").unwrap();
    assert_contains(earlier_part, EARLIER_METHOD);
    assert_contains(current_part, CURRENT_METHOD);
}

#[test]
fn warns_of_different_method_in_comparison() {
    let [old, new] = [2, 3].map(summarize_in_format);
    assert_contains(
        &compare_runs(&old, &new),
        "Only one of the runs could interleave",
    );
    assert!(!compare_runs(&new, &new).contains("interleave"));
}

#[test]
fn names_earlier_ids_of_extended_run() {
    let mut summary = summarize_in_format(3);
    assert!(!render_tables(&summary).contains("extends"));
    summary.earlier_ids = vec!["0a0a0a".into(), "1b1b1b".into()];
    for text in [
        render_tables(&summary),
        cite_cases(&summary, "", None).unwrap(),
        cite_summary(&summary, "", None, None).unwrap(),
        extract_section_text(&render_files(&summary).html, "header"),
    ] {
        assert_contains(&text, "This run extends runs 0a0a0a and 1b1b1b.");
        assert_contains(&text, "runoff report DIR --run ID");
    }
}
