//! The section on one job at several rates and in a closed loop.

use crate::support::{
    RUNTIMES, assert_contains, build_server_suite, extract_chart_labels, extract_section_text,
    find_between, render_files,
};

#[test]
fn follows_key_findings_with_throughput_and_latency_of_every_runtime() {
    let html = render_files(&build_server_suite().summarize()).html;
    assert_eq!(find_between(&html, "</nav><section id=\"", "\""), "load");
    let section = find_between(&html, "<section id=\"load\">", "</section>");
    assert!(!section.contains("<details"));
    for title in [
        "closed-loop throughput, higher is better",
        "median latency against load",
        "p99 latency against load",
    ] {
        let labels = extract_chart_labels(find_between(section, title, "</figure>"));
        for name in &RUNTIMES[..7] {
            assert!(
                labels.iter().any(|label| label == name),
                "no {name} in {title}"
            );
        }
    }
}

#[test]
fn marks_only_latencies_of_late_generator() {
    let html = render_files(&build_server_suite().summarize()).html;
    let count_rings = |title| {
        find_between(&html, title, "</figure>")
            .matches("r=\"4\"")
            .count()
    };
    assert_eq!(
        [
            "p99 latency against load",
            "CPU time per request against load"
        ]
        .map(count_rings),
        [1, 0]
    );
    let text = extract_section_text(&html, "load");
    assert_contains(&text, "| generator-limited 16.9 µs CPU |");
}
