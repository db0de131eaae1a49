//! The card for servers on several workers, and the conditions that a citation of a server states.

use runoff_report::{cite_cases, cite_summary};
use runoff_results::{CoreKind, CpuSharing, Metric, MetricDirection, MetricUnit, metric};

use crate::support::{SyntheticRun, assert_contains, extract_section_text, render_files};

fn build_fixed_rate_run() -> SyntheticRun {
    let mut run = SyntheticRun::new(&["a", "b"]);
    run.add_case(
        "web/hello rate=20000 workers=2",
        metric::CPU_PER_OP,
        &[10e3, 20e3],
    )
    .set_metric("a", metric::SERVER_BUSY, 0.1)
    .set_metric("b", metric::SERVER_BUSY, 0.2);
    run
}

#[test]
fn cites_cpu_time_with_load_and_busy_fraction_of_baseline() {
    let summary = build_fixed_rate_run().summarize();
    for text in [
        cite_cases(&summary, "", None),
        cite_summary(&summary, "", None, Some("b")),
    ] {
        assert_contains(
            &text.unwrap(),
            "at a fixed 20.0 k/s, which kept a 10% busy on 2 workers.",
        );
    }
    assert_contains(
        &cite_cases(&summary, "", Some("b")).unwrap(),
        "kept b 20% busy",
    );
}

#[test]
fn cites_shared_core_and_frequency_settings() {
    let mut run = build_fixed_rate_run();
    run.get_last_case().cpus.generator_sharing = Some(CpuSharing::Core);
    let machine = &mut run.run.plan.machine;
    machine.core_kind = Some(CoreKind::Performance);
    machine.governor = Some("powersave".into());
    machine.has_turbo = Some(true);
    let citation = cite_summary(&run.summarize(), "", None, None).unwrap();
    for expected in [
        "on 4 performance cores",
        "powersave governor, turbo on",
        "; the load generator ran on the sibling",
    ] {
        assert_contains(&citation, expected);
    }
}

#[test]
fn names_only_server_with_far_more_processes_or_threads_than_cpus() {
    let mut run = SyntheticRun::new(&["node", "nginx", "java"]);
    let definition = Metric::new(
        metric::PROCESSES,
        MetricUnit::Count,
        MetricDirection::Lower,
        "processes",
    );
    run.run.plan.metrics.push(definition);
    run.add_case("web/custom workers=1", metric::THROUGHPUT, &[1e4; 3]);
    for (name, process_count, thread_count) in [
        ("node", 2.0, 12.0),
        ("nginx", 10.0, 10.0),
        ("java", 1.0, 220.0),
    ] {
        run.set_metric(name, metric::PROCESSES, process_count)
            .set_metric(name, metric::THREADS, thread_count);
    }
    let citation = cite_cases(&run.summarize(), "", None).unwrap();
    assert_contains(
        &citation,
        "On 1 CPU, nginx ran 10 processes and java ran 220 threads.",
    );
}

#[test]
fn shows_throughput_cpu_and_tail_latency_on_card_for_several_workers() {
    let mut run = SyntheticRun::new(&["a", "b"]);
    run.add_case_with_noise(
        "web/hello tls=yes workers=4",
        metric::THROUGHPUT,
        &[1e5, 2e5],
        10,
        0.0,
    );
    run.add_case_with_noise(
        "web/hello tls=yes balance=skewed workers=4",
        metric::CPU_PER_OP,
        &[1e4, 3e4],
        10,
        0.0,
    );
    run.get_last_case().secondary_metrics = vec![metric::P50, metric::P99];
    run.add_case(
        "web/hello tls=yes workers=1",
        metric::THROUGHPUT,
        &[1e4, 1e4],
    );
    let cards = extract_section_text(&render_files(&run.summarize()).html, "findings");
    let (_, card) = cards.split_once("Serving on several cores").unwrap();
    assert_contains(
        card,
        "Throughput | CPU skewed | p99 skewed | a | 100 k/s | 10.0 µs | 30.0 µs | b | 2.00× ▲ | 3.00× ▼ | 3.00× ▼",
    );
}
