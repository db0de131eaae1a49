//! The text and structure of the HTML report's sections. `scripts/browser` tests its behaviour.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use insta::assert_snapshot;
use runoff_report::render_side_by_side;
use runoff_results::{InvalidState, ValidRange, ValidityCheck, metric};

use crate::support::{
    SPAWN_CASE, SUITE_FILES, SyntheticRun, build_exact_run, extract_section_text, find_all_between,
    find_between, render_files,
};

#[test]
fn resolves_every_internal_link() {
    let html = &SUITE_FILES.html;
    let required_ids = ["scaling", "load", "timelines", "case-task-idle-workers-1"];
    for id in find_all_between(html, "href=\"#", "\"")
        .chain(required_ids)
        .collect::<BTreeSet<_>>()
    {
        assert_eq!(html.matches(&format!(" id=\"{id}\"")).count(), 1, "{id}");
    }
}

#[test]
fn embeds_summary_csv() {
    let encoded_csv = find_between(&SUITE_FILES.html, "data:text/csv;base64,", "\"");
    assert_eq!(
        BASE64_STANDARD.decode(encoded_csv).unwrap(),
        SUITE_FILES.csv.as_bytes()
    );
}

#[test]
fn renders_text_of_each_section() {
    let mut run = build_exact_run(metric::TIME_PER_OP, &[200.0, 100.0]);
    run.add_case_with_noise(
        "task/spawn workers=2",
        metric::TIME_PER_OP,
        &[100.0, 100.0],
        30,
        0.0,
    );
    run.add_chess_scenario("sequential", 2, 1);
    let html = render_files(&run.summarize()).html;
    for id in [
        "header",
        "migration",
        "results",
        "scaling",
        "timelines",
        "cases",
        "runtimes",
        "method",
    ] {
        assert_snapshot!(format!("section_{id}"), extract_section_text(&html, id));
    }
}

#[test]
fn renders_key_finding_for_each_topic() {
    let mut run = SyntheticRun::new(&["a", "b", "c"]);
    for (name, primary, true_values) in [
        (
            "net/http workers=1",
            metric::CPU_PER_OP,
            [100.0, 10.0, 100.0],
        ),
        (
            "web/hello workers=1",
            metric::CPU_PER_OP,
            [100.0, 88.0, 150.0],
        ),
        (
            "task/one workers=1",
            metric::TIME_PER_OP,
            [310.0, 292.0, 100.0],
        ),
        (
            "sync/one workers=1",
            metric::TIME_PER_OP,
            [100.0, 165.0, 170.0],
        ),
        ("cpu/even workers=1", metric::TIME_PER_OP, [100.0; 3]),
        (
            "mine/own workers=1",
            metric::THROUGHPUT,
            [100.0, 50.0, 100.0],
        ),
    ] {
        run.add_case_with_noise(name, primary, &true_values, 12, 0.0);
    }
    assert_snapshot!(extract_section_text(
        &render_files(&run.summarize()).html,
        "findings"
    ));
}

#[test]
fn distinguishes_overloaded_server_from_late_generator() {
    let mut run = SyntheticRun::new(&["fast", "slow"]);
    for (rate, send_delay_ns, achieved_fraction) in [(1000, 0.0, 1.0), (2000, 9e5, 0.6)] {
        run.add_case(
            &format!("net/echo rate={rate} workers=1"),
            metric::CPU_PER_OP,
            &[9.0, 9.0],
        );
        run.set_metric("fast", metric::SEND_DELAY, send_delay_ns);
        run.set_metric("fast", metric::ACHIEVED, 0.999);
        run.set_metric("slow", metric::ACHIEVED, achieved_fraction);
        run.get_last_case().validity_checks = vec![
            ValidityCheck::new(
                metric::ACHIEVED,
                ValidRange::from_min(0.95),
                InvalidState::Overloaded,
                "it achieved {}",
            ),
            ValidityCheck::new(
                metric::SEND_DELAY,
                ValidRange::from_max(1e5),
                InvalidState::GeneratorLimited,
                "it was late",
            ),
        ];
    }
    assert_snapshot!(extract_section_text(
        &render_files(&run.summarize()).html,
        "load"
    ));
}

#[test]
fn shows_user_time_when_most_rounds_sample_none() {
    let mut run = SyntheticRun::new(&["a"]);
    run.add_case_with_noise("fs/read workers=1", metric::TIME_PER_OP, &[800.0], 12, 0.0);
    run.cycle_metric("a", metric::KERNEL_SHARE, &[1.0, 1.0, 0.25]);
    let html = render_files(&run.summarize()).html;
    assert!(find_between(&html, "user CPU", "</tr>").contains("200 ns"));
    assert!(find_between(&html, "kernel CPU", "</tr>").contains("600 ns"));
}

fn find_matrix_tables(html: &str) -> impl Iterator<Item = &str> {
    let matrix = find_between(html, "id=\"matrix\"", "</section>");
    find_all_between(matrix, "<table class=\"matrix\">", "</table>")
}

#[test]
fn renders_one_matrix_per_worker_count() {
    let worker_counts = find_matrix_tables(&SUITE_FILES.html)
        .map(|table| find_all_between(table, "data-workers=\"", "\"").collect::<BTreeSet<_>>());
    assert_eq!(
        worker_counts.map(Vec::from_iter).collect::<Vec<_>>(),
        [["1"], ["2"], ["4"]]
    );
}

#[test]
fn moves_cases_of_rare_subject_to_separate_table() {
    let mut run = SyntheticRun::new(&["a", "b", "rare"]);
    run.add_case("task/one workers=1", metric::TIME_PER_OP, &[1.0, 2.0]);
    run.add_case("task/two workers=1", metric::TIME_PER_OP, &[1.0, 2.0, 3.0]);
    run.add_case("task/three workers=1", metric::TIME_PER_OP, &[1.0, 2.0]);
    let html = render_files(&run.summarize()).html;
    let table_shapes = find_matrix_tables(&html).map(|table| {
        (
            table.matches("<tr data-case").count(),
            table.contains("rare"),
        )
    });
    assert_eq!(table_shapes.collect::<Vec<_>>(), [(2, false), (1, true)]);
}

#[test]
fn labels_side_by_side_runs_with_their_machines() {
    let summarize_run = |cpu: &str, unique_case: &str, time_ns| {
        let mut run = SyntheticRun::new(&["a", "b"]);
        run.run.plan.machine.cpu = cpu.into();
        for name in [SPAWN_CASE, unique_case] {
            run.add_case_with_noise(name, metric::TIME_PER_OP, &[time_ns, 100.0], 12, 0.0);
        }
        run.summarize()
    };
    let html = render_side_by_side(&[
        summarize_run("Left", "task/left workers=1", 200.0),
        summarize_run("Right", "task/right workers=1", 50.0),
    ]);
    assert_eq!(html.matches("<mark>reversed</mark>").count(), 2);
    assert_snapshot!(
        "side_by_side_findings",
        extract_section_text(&html, "findings")
    );
    assert_snapshot!(
        "side_by_side_results",
        extract_section_text(&html, "results")
    );
}
