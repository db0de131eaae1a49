//! The effects and the limits of job parameters, and the thread pools that run the `cpu/` jobs.

use std::fs;

use libtest_mimic::Trial;
use runoff_results::UnsupportedKind;

use crate::fixtures::{ONE_ROUND, run_fake_runoff, run_one_round, run_runoff};
use crate::support::{
    assert_contains, assert_verified, collect_tests, count_cpus, has_two_cpus, measure_with_retries,
};
use crate::timelines::{STARVATION_DURATION, run_starvation};

/// The estimated memory of 10 million tasks of 16 KiB.
const LARGE_CASE_GIB: f64 = 166.9;

pub fn list_tests() -> Vec<Trial> {
    let mut tests = collect_tests![
        spawns_large_tasks_from_main_future,
        holds_every_task_size_across_yield,
        includes_task_size_in_memory_estimate if has_less_memory_than_large_case,
        runs_with_single_root,
        reports_too_few_workers_as_unsupported,
        blocking_neighbour_starves_its_worker_among_others if has_two_cpus,
        includes_rayon_outside_cpu_jobs_only_on_request,
        log_grows_beyond_file_size,
        crawl_runs_with_suggested_minimum_timeout,
        deepest_chain_fits_every_stack,
    ];
    #[cfg(target_os = "linux")]
    tests.extend(collect_tests![
        main_future_adds_thread_only_with_work_stealing,
        idle_task_holds_its_size_once,
        pools_use_one_thread_per_worker,
    ]);
    tests
}

fn spawns_large_tasks_from_main_future() {
    let case = "task/spawn --set tasks=5 --set spawner=main --set size=16KiB";
    assert_verified(
        &run_one_round(&format!("{case} --workers 1,{}", count_cpus().min(2))).read_cells(),
    );
}

#[cfg(target_os = "linux")]
fn main_future_adds_thread_only_with_work_stealing() {
    let runtimes = "tokio,smol,async-std,tokio-local";
    let [from_task, from_main] = ["task", "main"].map(|spawner| {
        run_one_round(&format!(
            "task/spawn --set tasks=5 --set spawner={spawner} --workers 1 --runtime {runtimes}"
        ))
    });
    let count_extra_threads = |runtime| {
        from_main.read_metric(runtime, "threads") - from_task.read_metric(runtime, "threads")
    };
    assert_eq!(
        Vec::from_iter(runtimes.split(',').map(count_extra_threads)),
        [1.0, 1.0, 1.0, 0.0]
    );
}

fn holds_every_task_size_across_yield() {
    let sizes = "--set size=256 --set size=1024 --set size=4KiB --set size=16KiB";
    let case = "task/spawn --set tasks=5 --set suspend=yes --workers 1 --runtime smol";
    let cells = run_one_round(&format!("{case} {sizes}")).read_cells();
    assert_verified(&cells);
    assert_eq!(cells.len(), 4);
    assert_contains(&cells[1]["case"], "size=1KiB");
}

#[cfg(target_os = "linux")]
fn idle_task_holds_its_size_once() {
    let [empty, padded] = ["0", "4KiB"].map(|size| {
        run_one_round(&format!(
            "task/idle --set tasks=2000 --set size={size} --runtime tokio,smol"
        ))
    });
    for runtime in ["tokio", "smol"] {
        let extra_bytes = padded.read_metric(runtime, "memory_per_op")
            - empty.read_metric(runtime, "memory_per_op");
        assert!(
            (3800.0..5000.0).contains(&extra_bytes),
            "{runtime}: {extra_bytes}"
        );
    }
}

/// Returns false on a system without `/proc/meminfo`.
fn has_less_memory_than_large_case() -> bool {
    fs::read_to_string("/proc/meminfo").is_ok_and(|text| {
        let (_, after_label) = text.split_once("MemTotal:").unwrap();
        let total_kib: f64 = after_label
            .split_whitespace()
            .next()
            .unwrap()
            .parse()
            .unwrap();
        total_kib / (1024.0 * 1024.0) < LARGE_CASE_GIB
    })
}

/// Without their `size`, the tasks would need 14.3 GiB.
fn includes_task_size_in_memory_estimate() {
    for job in ["task/spawn", "task/idle"] {
        let output = run_runoff(&format!(
            "run {job} --set tasks=10M --set size=16KiB --workers 1 --dry-run"
        ));
        assert_contains(
            &output.expect_exit_code(2).stderr,
            &format!("needs about {LARGE_CASE_GIB} GiB of memory"),
        );
    }
}

fn runs_with_single_root() {
    let options = format!("--set roots=1 --workers {}", count_cpus().min(2));
    for cases in [
        "task/spawn --set tasks=5",
        "cpu/render cpu/fork-join sync/ping-pong --set grain=2us --set queens=6 --set pairs=1",
    ] {
        assert_verified(&run_one_round(&format!("{cases} {options}")).read_cells());
    }
}

fn reports_too_few_workers_as_unsupported() {
    for case in [
        "cpu/matmul --set roots=2",
        "mixed/starvation --set neighbours=2",
    ] {
        let cells = run_runoff(&format!(
            "run {case} --workers 1 --runtime smol {ONE_ROUND}"
        ))
        .read_cells();
        assert_eq!(cells[0]["status"], "unsupported");
        assert_contains(&cells[0]["reason"], "2 workers");
    }
}

fn blocking_neighbour_starves_its_worker_among_others() {
    let options = "--set neighbour=blocks --set tasks=4 --workers 2 --runtime tokio-local";
    for neighbours in ["1", "all"] {
        let options = format!("{options} --set neighbours={neighbours}");
        measure_with_retries(
            STARVATION_DURATION,
            |duration| run_starvation(duration, &options).read_metric("tokio-local", "missed"),
            |&missed_fraction| missed_fraction >= 0.8,
        );
    }
}

fn includes_rayon_outside_cpu_jobs_only_on_request() {
    let mut cells = run_fake_runoff(&format!(
        "run cpu/render task/chain --workers 1 {ONE_ROUND}"
    ))
    .read_cells();
    cells.retain(|cell| cell["runtime"] == "rayon");
    assert_eq!(cells.len(), 1);
    assert_eq!(
        [&cells[0]["job"], &cells[0]["baseline"]],
        ["cpu/render", "tokio"]
    );

    let plan = run_fake_runoff(&format!("run task/chain --runtime smol,rayon {ONE_ROUND}"))
        .read_run()
        .plan;
    assert!(plan.cases[0].unsupported_reasons["rayon"].kind == UnsupportedKind::Inherent);
    let linked_crate = &plan.subjects[1].crates[0];
    assert!(linked_crate.label == "rayon" && linked_crate.text.starts_with("1."));
}

/// With a thread for each piece of work, there would be at least one context switch per operation.
#[cfg(target_os = "linux")]
fn pools_use_one_thread_per_worker() {
    let worker_count = count_cpus().min(2);
    let case = format!("cpu/fork-join --set queens=8 --set split=4 --workers {worker_count}");
    let output = run_one_round(&format!("{case} --runtime threads,rayon"));
    for runtime in ["threads", "rayon"] {
        assert_eq!(output.read_metric(runtime, "threads"), worker_count as f64);
        assert!(
            output.read_metric(runtime, "switches_per_op") < 0.5,
            "{runtime}"
        );
    }
}

/// The file holds one batch, and a trial takes several samples however slow the disk is.
fn log_grows_beyond_file_size() {
    let case = "fs/write-sync --set file_size=64KiB --set size=32KiB --set depth=2";
    assert_verified(
        &run_one_round(&format!("{case} --set cache=warm --set cache=direct")).read_cells(),
    );
}

/// The error for a shorter `timeout` suggests 25ms. The job itself retries a fetch that a busy machine
/// delays beyond the timeout.
fn crawl_runs_with_suggested_minimum_timeout() {
    let case = "run scenario/crawl --set delay=0s --runtime smol --oversubscribe --dry-run";
    assert_contains(
        &run_runoff(&format!("{case} --set timeout=1ms"))
            .expect_exit_code(2)
            .stderr,
        "25ms",
    );
    let output = run_one_round(
        "scenario/crawl --set sites=1000 --set delay=0s --set timeout=25ms --runtime smol",
    );
    assert_verified(&output.read_cells());
}

fn deepest_chain_fits_every_stack() {
    assert_verified(&run_one_round("task/chain --set depth=2000").read_cells());
}
