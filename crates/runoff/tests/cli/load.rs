//! The validity checks of a server's load, and the capacity search. Each bound is on the side that a
//! busy machine cannot cross.

use libtest_mimic::Trial;

use crate::fixtures::{create_sandbox, run_fake_runoff};
use crate::processes::list_allowed_cpus;
use crate::support::{CommandOutput, assert_contains, collect_tests};

const LOAD_OPTIONS: &str = "--workers 1 --quick --rounds 1 --budget 1h --oversubscribe --out out";
/// Each request waits 5 ms for the mock backend.
const SERVICE_CASE: &str =
    "mixed/service --set calls=1 --set delay=5ms --set percentile=p50 --runtime smol";

pub fn list_tests() -> Vec<Trial> {
    collect_tests![
        capacity_is_consistent_with_backend_delay,
        objective_below_backend_delay_has_no_capacity,
        reports_shared_cpu,
        unreachable_rate_is_invalid,
        saturated_generator_is_invalid,
        sweep_offers_same_rates_to_all_subjects,
    ]
}

fn run_load(selection: &str) -> CommandOutput {
    create_sandbox().run_runoff(&format!("run {selection} {LOAD_OPTIONS}"))
}

/// Asserts that the first cell is invalid, with `reason_part` in its reason.
#[track_caller]
pub fn assert_invalid(output: &CommandOutput, reason_part: &str) {
    let cell = &output.read_cells()[0];
    assert_eq!(cell["status"], "invalid", "{cell:?}");
    assert_contains(&cell["reason"], reason_part);
}

/// The server shares its only CPU with the generator.
fn reports_shared_cpu() {
    let cpu = list_allowed_cpus()[0];
    let output = run_load(&format!(
        "net/echo --set duration=300ms --cpus {cpu} --generator-cpus {cpu} --runtime smol"
    ));
    assert_contains(
        &output.read_output_file("index.html"),
        "the load generator shared the workers",
    );
    assert!(output.read_metric("smol", "server_busy") < 0.9);
}

fn unreachable_rate_is_invalid() {
    let output = run_load("net/echo --set rate=20M --set duration=20ms --runtime smol");
    assert_invalid(&output, "rate");
    assert!(output.read_metric("smol", "achieved") < 0.95);
    assert!(output.read_metric("smol", "missed") > 0.01);
}

/// A refused client reconnects at once, so the generator has work in every iteration of its loop,
/// however the machine schedules it.
fn saturated_generator_is_invalid() {
    let program = "--program 'single=test-program single-connection' --runtime single";
    let output = run_load(&format!(
        "net/echo --set rate=1M --set duration=200ms {program}"
    ));
    assert_invalid(&output, "generator-limited");
    assert!(output.read_metric("single", "generator_busy") > 0.95);
}

/// One connection makes at most 200 requests per second. A busy machine can miss the first objective at
/// every rate. The second search takes longer, and tolerates far larger delays.
fn capacity_is_consistent_with_backend_delay() {
    let has_capacity = |output: &CommandOutput| {
        output.read_cells()[0]["value"]
            .parse()
            .is_ok_and(|rate: f64| rate > 0.0)
    };
    let output = ["30ms", "250ms"]
        .into_iter()
        .map(|objective| {
            run_load(&format!(
                "{SERVICE_CASE} --set connections=1 --set objective={objective}"
            ))
        })
        .find(has_capacity)
        .expect("no rate met either objective")
        .expect_exit_code(0);
    let [capacity, throughput] =
        ["capacity", "throughput"].map(|metric| output.read_metric("smol", metric));
    // The throughput is that of the highest step that passed, whose arrivals are random.
    assert!(
        (throughput / 4.0..260.0).contains(&capacity),
        "capacity {capacity}/s, throughput {throughput}/s"
    );
}

/// On a busy machine the generator itself can miss the objective at every rate, which fails the cell.
fn objective_below_backend_delay_has_no_capacity() {
    let cell = &run_load(&format!("{SERVICE_CASE} --set objective=4ms")).read_cells()[0];
    let is_generator_late =
        cell["reason"].contains("the generator was too late for this objective");
    assert!(
        cell["value"].parse() == Ok(0.0) || is_generator_late,
        "{cell:?}"
    );
}

fn sweep_offers_same_rates_to_all_subjects() {
    let output = run_fake_runoff(&format!(
        "run net/echo --set rate=sweep --runtime smol,tokio {LOAD_OPTIONS}"
    ));
    let output = output.expect_exit_code(0);
    let cases = output.read_run().plan.cases;
    assert_eq!(cases.len(), 6);
    assert!(cases.iter().map(|case| case.rate.unwrap()).is_sorted());
    assert!(cases.iter().all(|case| case.subjects == ["smol", "tokio"]));
    assert_contains(
        &output.read_output_file("index.html"),
        "Latency against load",
    );
}
