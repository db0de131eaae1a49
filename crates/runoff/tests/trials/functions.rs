//! Async functions as jobs, and a job that reads its parameter incorrectly.

use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use libtest_mimic::Trial;
use runoff::{
    About, Case, Comparison, Job, Kind, Param, Proof, Result, Root, Runoff, Workers, job,
};

use runoff_results::TrialOutcome;

use crate::support::{assert_contains, assert_verified, collect_tests, measure_with_retries};
use crate::{create_sandbox, run_one_round};

const INPUT_TIME: Duration = Duration::from_millis(3);

static ACTIVE_CALL_COUNT: AtomicU32 = AtomicU32::new(0);

/// Sleeps for 2 ms. Fails if three other calls are active when it starts.
async fn sleep_with_concurrency_limit() -> Result<(), u32> {
    let other_call_count = ACTIVE_CALL_COUNT.fetch_add(1, Relaxed);
    tokio::time::sleep(Duration::from_millis(2)).await;
    ACTIVE_CALL_COUNT.fetch_sub(1, Relaxed);
    if other_call_count < 3 {
        Ok(())
    } else {
        Err(other_call_count)
    }
}

/// The first call in each process blocks for `duration`.
async fn initialize_once(duration: Duration) {
    static INITIALIZATION: Once = Once::new();
    INITIALIZATION.call_once(|| thread::sleep(duration));
}

/// Reads `shards` with the wrong type, and with a misspelt name if its value is 1.
struct MisspeltParameterJob;

impl Job for MisspeltParameterJob {
    const ABOUT: About = About {
        name: "test/misspelt",
        measures: "",
        leaves_out: "",
        operation: "shard",
        workers: Workers::One,
        params: &[Param::new("shards", Kind::Count("1", "2"), "1", "")],
    };

    fn new(case: &Case) -> Result<Self> {
        case.params.word("shards");
        Ok(Self)
    }

    fn expected(case: &Case) -> Proof {
        match case.params.number("shards") {
            1 => Proof::new(case.params.number("shrads"), 0),
            shard_count => Proof::new(shard_count, 0),
        }
    }
}

job!({
    impl Work for MisspeltParameterJob {
        async fn run<R: Runtime>(&'static self, _root: Root) -> Result<()> {
            Ok(())
        }
    }
});

/// Each call checks that all calls share one state, and that it got the input with its index.
fn create_comparison() -> Comparison<(u64, u64)> {
    let set_up = |size| async move {
        static IS_SET_UP: AtomicBool = AtomicBool::new(false);
        assert!(!IS_SET_UP.swap(true, Relaxed));
        (size, AtomicU64::new(0))
    };
    let check_input = |(size, call_count): &'static (u64, AtomicU64), input| async move {
        (input == (*size, call_count.fetch_add(1, Relaxed)))
            .then_some(())
            .ok_or(())
    };
    Comparison::new("test/comparison")
        .parameter("size", [3, 5])
        .input(|size, index| {
            thread::sleep(INPUT_TIME);
            (size, index)
        })
        .function("checked", set_up, check_input)
        .tokio_function("sleeping", set_up, |_, _| {
            tokio::time::sleep(2 * INPUT_TIME)
        })
}

pub fn register_jobs(mut runoff: Runoff) -> Runoff {
    // Both closures have the same type, so only their names distinguish them.
    for (name, result) in [("test/ok", Ok(())), ("test/err", Err(()))] {
        runoff = runoff.tokio_function(name, move || async move { result });
    }
    runoff
        .tokio_function("test/three", sleep_with_concurrency_limit)
        .function("test/lazy", || initialize_once(Duration::from_millis(50)))
        .function("test/eager", || initialize_once(Duration::ZERO))
        .function("test/unmarked", sleep_with_concurrency_limit)
        .job::<MisspeltParameterJob>()
        .compare(create_comparison())
}

pub fn list_tests() -> Vec<Trial> {
    collect_tests![
        runs_function_that_returns_ok,
        reports_function_errors,
        rejects_misspelt_parameter_during_planning,
        runs_concurrent_calls_on_tokio_subjects,
        sizes_trial_without_first_call,
        compares_functions_without_timing_inputs,
        selects_functions_on_each_runtime,
    ]
}

fn runs_function_that_returns_ok() {
    run_one_round("test/ok").expect_exit_code(0);
}

fn reports_function_errors() {
    for (selection, reason_part) in [
        ("test/err", "returned an error"),
        ("test/three --set concurrency=4", "returned an error"),
        (
            "test/unmarked --runtime smol",
            "the function needs tokio, so add it with `tokio_function`",
        ),
        ("test/three --runtime smol", "the function needs tokio"),
        ("test/misspelt --set shards=2 --runtime smol", "`shards`"),
    ] {
        assert_contains(
            &run_one_round(selection).expect_exit_code(1).read_cells()[0]["reason"],
            reason_part,
        );
    }
}

fn rejects_misspelt_parameter_during_planning() {
    assert_contains(
        &run_one_round("test/misspelt").expect_exit_code(2).stderr,
        "`shrads`",
    );
}

/// Three concurrent calls of 2 ms complete at most 1500 calls per second.
fn runs_concurrent_calls_on_tokio_subjects() {
    let output = create_sandbox().run_runoff(
        "run test/three --set concurrency=3 --trial-time 50ms --quick --rounds 1 --out out",
    );
    let output = output.expect_exit_code(0);
    assert_eq!(
        output.read_run().plan.cases[0].subjects,
        ["tokio", "tokio-local"]
    );
    assert!(output.read_metric("tokio", "max") >= 2e6);
    assert!(output.read_metric("tokio", "throughput") <= 1500.0);
}

/// A trial that was sized by the first call would have a few operations, instead of thousands.
fn sizes_trial_without_first_call() {
    let count_operations = |job: &str, trial_time: Duration| {
        let output = create_sandbox().run_runoff(&format!(
            "run {job} --runtime smol --workers 1 --trial-time {trial_time:?} --quick --rounds 1 --oversubscribe --out out"
        ));
        match output.expect_exit_code(0).read_run().trials[0].outcome {
            TrialOutcome::Ok {
                operation_count, ..
            } => operation_count,
            ref outcome => panic!("{outcome:?}"),
        }
    };
    measure_with_retries(
        Duration::from_millis(20),
        |trial_time| ["test/lazy", "test/eager"].map(|job| count_operations(job, trial_time)),
        |&[lazy_count, eager_count]| {
            lazy_count >= 500 && lazy_count.max(eager_count) < 10 * lazy_count.min(eager_count)
        },
    );
}

fn compares_functions_without_timing_inputs() {
    let input_ns = INPUT_TIME.as_nanos() as f64;
    measure_with_retries(
        Duration::ZERO,
        |_| {
            let output = run_one_round("test/comparison").expect_exit_code(0);
            assert_verified(&output.read_cells());
            assert_eq!(
                output.read_column("runtime")[..2],
                ["tokio:checked", "tokio:sleeping"]
            );
            assert_eq!(
                output.read_column("case")[1..3],
                [
                    "test/comparison size=3 workers=1",
                    "test/comparison size=5 workers=1"
                ]
            );
            assert_contains(
                &output.read_output_file("index.html"),
                "time per call against size",
            );
            ["tokio:checked", "tokio:sleeping"]
                .map(|subject| output.read_metric(subject, "time_per_op"))
        },
        |&[checked_ns, sleeping_ns]| checked_ns < input_ns && sleeping_ns >= 2.0 * input_ns,
    );
}

fn selects_functions_on_each_runtime() {
    let output = run_one_round("test/comparison --set size=9 --runtime smol,tokio-local:sleeping");
    assert_eq!(
        output.read_column("runtime"),
        ["smol:checked", "smol:sleeping", "tokio-local:sleeping"]
    );
    let cells = output.read_cells();
    assert_verified(&[cells[0].clone(), cells[2].clone()]);
    assert_eq!(cells[1]["reason"], "the function needs tokio");
    let cells = run_one_round("test/ok --runtime tokio,tokio:checked").read_cells();
    assert_eq!(cells[1]["reason"], "the job has no function called checked");
}
