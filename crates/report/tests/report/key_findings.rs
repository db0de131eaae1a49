//! The selection of each topic's key finding, and the text of a card without a difference.

use runoff_report::render_tables;
use runoff_results::{SensitivityFactor, metric};

use crate::support::{
    SyntheticRun, assert_contains, build_server_suite, extract_section_text, render_files,
};

#[test]
fn prefers_throughput_verdict_for_http() {
    assert_contains(
        &render_tables(&build_server_suite().summarize()),
        "Serving HTTP (web/hello workers=1)",
    );
}

#[test]
fn prefers_case_with_sensitivity_checks_to_one_with_difference() {
    let mut run = SyntheticRun::new(&["a", "b"]);
    run.add_case(
        "task/unchecked workers=1",
        metric::TIME_PER_OP,
        &[100.0, 300.0],
    );
    run.add_case(
        "task/checked workers=1",
        metric::TIME_PER_OP,
        &[100.0, 100.0],
    )
    .add_sensitivity_check(SensitivityFactor::Allocator, &[100.0, 100.0]);
    assert_contains(
        &render_tables(&run.summarize()),
        "Many tasks (task/checked workers=1)",
    );
}

#[test]
fn states_range_of_all_intervals_on_card_of_ties() {
    let mut run = SyntheticRun::new(&["a", "b", "c"]);
    run.add_case_with_noise(
        "net/echo workers=1",
        metric::CPU_PER_OP,
        &[100.0, 98.0, 103.0],
        10,
        0.0,
    );
    assert_contains(
        &extract_section_text(&render_files(&run.summarize()).html, "findings"),
        "All ranked subjects tie with a: each uses between 2% less and 3% more CPU time.",
    );
}
