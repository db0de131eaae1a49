//! The scheduler logs each of its decisions at the debug level.

use std::cell::RefCell;
use std::sync::Once;

use crate::fake_runner::FakeResult::{Paused, Throttled, Value};
use crate::fake_runner::{
    FakeResult, FakeRunner, TrialInput, get_alternating_value, simulate_slow_subject,
};
use crate::support::plan_run;

thread_local! {
    /// Tests run in parallel, so each thread captures only its own log lines.
    static LOG_LINES: RefCell<Option<Vec<String>>> = const { RefCell::new(None) };
}

struct CapturingLogger;

impl log::Log for CapturingLogger {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        LOG_LINES.with_borrow_mut(|lines| {
            if let Some(lines) = lines {
                lines.push(record.args().to_string());
            }
        });
    }

    fn flush(&self) {}
}

/// Runs `args` with `script`, and returns the scheduler's log.
fn capture_log(args: &str, script: impl FnMut(&TrialInput) -> FakeResult) -> String {
    static INSTALL_LOGGER: Once = Once::new();
    INSTALL_LOGGER.call_once(|| {
        log::set_logger(&CapturingLogger).unwrap();
        log::set_max_level(log::LevelFilter::Debug);
    });
    let plan = plan_run(args);
    LOG_LINES.set(Some(Vec::new()));
    FakeRunner::new(script).record_run(&plan);
    LOG_LINES.take().unwrap().join("\n")
}

#[test]
fn logs_repeated_rounds_and_stopping() {
    let script = |trial: &TrialInput| match (trial.index, trial.subject_name) {
        (18 | 19, _) => Throttled(100.0),
        (25, _) => Paused(Ok(100.0)),
        (_, "few") => Value(get_alternating_value(trial)),
        (_, "two") => Value(1e4),
        _ => Value(100.0),
    };
    insta::assert_snapshot!(capture_log(
        "task/chain --runtime one,two,few --budget 3s",
        script
    ));
}

#[test]
fn logs_sweep_rates() {
    let args = "net/echo --set rate=sweep --runtime one --rounds 1";
    insta::assert_snapshot!(capture_log(args, |_| Value(1e5)));
}

#[test]
#[cfg_attr(
    not(target_os = "linux"),
    ignore = "the allocator check requires Linux"
)]
fn logs_tuning_and_sensitivity_checks() {
    let args = "task/spawn --workers 1 --runtime one,two --challenge --budget 7s";
    insta::assert_snapshot!(capture_log(args, simulate_slow_subject));
}
