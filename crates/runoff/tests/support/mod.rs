//! Code that the `cli` and `trials` test executables share.
#![allow(
    dead_code,
    unused_imports,
    reason = "each test executable uses a subset"
)]

mod output;
mod sandbox;
mod test_list;

use std::fmt::Debug;
use std::thread;
use std::time::{Duration, Instant};

pub use output::{CommandOutput, CsvRow, assert_verified, is_blocked_by_io_uring};
pub use sandbox::{Sandbox, TRIAL_RECORD_PREFIX};
pub(crate) use test_list::collect_tests;
pub use test_list::{create_conditional_test, create_test, run_tests};

const POLL_INTERVAL: Duration = Duration::from_millis(5);
const WAIT_TIMEOUT: Duration = Duration::from_secs(300);
/// The factor by which each attempt of [`measure_with_retries`] multiplies the initial duration.
const RETRY_MULTIPLIERS: [u32; 3] = [1, 4, 16];

/// The runtimes of a default build that run every job. rayon runs only the `cpu/` jobs.
pub const RUNTIMES: &[&str] = &[
    "tokio",
    "tokio-local",
    "async-std",
    "smol",
    #[cfg(target_os = "linux")]
    "glommio",
    #[cfg(target_os = "linux")]
    "monoio",
    #[cfg(target_os = "linux")]
    "compio",
    "threads",
];

pub const IO_URING_RUNTIMES: [&str; 3] = ["glommio", "monoio", "compio"];

/// Queries the kernel instead of runoff, so that a runtime that runoff wrongly skips fails the tests.
pub fn has_io_uring() -> bool {
    #[cfg(target_os = "linux")]
    return io_uring::IoUring::new(2).is_ok();
    #[cfg(not(target_os = "linux"))]
    false
}

/// Whether this machine can run `runtime`, which may have settings after a colon.
pub fn can_run_runtime(runtime: &str) -> bool {
    let needs_io_uring = IO_URING_RUNTIMES
        .iter()
        .any(|name| runtime.starts_with(name));
    !needs_io_uring || has_io_uring()
}

/// The entries of [`RUNTIMES`] that this machine can run.
pub fn list_available_runtimes() -> Vec<&'static str> {
    let runtimes = RUNTIMES.iter().copied();
    runtimes
        .filter(|runtime| can_run_runtime(runtime))
        .collect()
}

pub fn count_cpus() -> usize {
    thread::available_parallelism().unwrap().get()
}

pub fn has_two_cpus() -> bool {
    count_cpus() >= 2
}

/// Calls `probe` until it returns a value. Panics with `description` after [`WAIT_TIMEOUT`].
#[track_caller]
pub fn wait_for_value<T>(description: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + WAIT_TIMEOUT;
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(
            Instant::now() < deadline,
            "timed out waiting for {description}"
        );
        thread::sleep(POLL_INTERVAL);
    }
}

/// Calls `predicate` until it returns true. Panics with `description` after [`WAIT_TIMEOUT`].
#[track_caller]
pub fn wait_until(description: &str, mut predicate: impl FnMut() -> bool) {
    wait_for_value(description, || predicate().then_some(()));
}

/// Calls `measure` with increasing multiples of `initial_duration`, and returns the first result that
/// `is_expected` accepts. Panics if there is none. A scheduling delay is a smaller fraction of each further
/// attempt, whereas a defect affects all attempts.
#[track_caller]
pub fn measure_with_retries<T: Debug>(
    initial_duration: Duration,
    measure: impl Fn(Duration) -> T,
    is_expected: impl Fn(&T) -> bool,
) -> T {
    let mut results = Vec::new();
    for multiplier in RETRY_MULTIPLIERS {
        let result = measure(initial_duration * multiplier);
        if is_expected(&result) {
            return result;
        }
        results.push(result);
    }
    panic!("no attempt had the expected result: {results:#?}");
}

#[track_caller]
pub fn assert_contains(text: &str, expected: &str) {
    assert!(
        text.contains(expected),
        "`{expected}` is missing from:\n{text}"
    );
}

#[track_caller]
pub fn assert_omits(text: &str, forbidden: &str) {
    assert!(
        !text.contains(forbidden),
        "`{forbidden}` occurs in:\n{text}"
    );
}

/// Compares `text` with `snapshots/{name}.snap`, after replacing paths and version numbers.
/// `INSTA_UPDATE=always` rewrites the file.
pub fn assert_snapshot(name: &str, text: &str) {
    assert_filtered_snapshot(name, text, &[]);
}

/// Like [`assert_snapshot`], for a text whose numbers depend on the machine. Each number becomes `N`,
/// together with its unit, and so does a list of numbers.
pub fn assert_snapshot_without_numbers(name: &str, text: &str) {
    let number = r"0x[0-9a-f]+|\b(?:[0-9]+m ?)?[0-9]+(?:(?:[.-]|, ?)[0-9]+)*(?: ?(?:[nµm]?s|m|[KMGT]iB|B)\b)?";
    assert_filtered_snapshot(name, text, &[(number, "N")]);
}

/// Like [`assert_snapshot`], with additional `filters`: pairs of a regex and its replacement.
pub fn assert_filtered_snapshot(name: &str, text: &str, filters: &[(&str, &str)]) {
    // The snapshots list Linux's runtimes and error texts. Elsewhere the test's other assertions still run.
    if !cfg!(target_os = "linux") {
        test_list::mark_test_ignored("its snapshots require Linux");
        return;
    }
    let mut settings = insta::Settings::new();
    settings.set_snapshot_path(concat!("../", env!("CARGO_CRATE_NAME"), "/snapshots"));
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    let temporary_directory = regex::escape(env!("CARGO_TARGET_TMPDIR"));
    settings.add_filter(
        &format!(r"{temporary_directory}/\.tmp[[:alnum:]]+"),
        "[SANDBOX]",
    );
    for (pattern, replacement) in filters {
        settings.add_filter(pattern, *replacement);
    }
    let text = text.replace(env!("CARGO_PKG_VERSION"), "[VERSION]");
    settings.bind(|| insta::assert_snapshot!(name, text));
}

/// Calls `body` on a new thread on which the system calls that match `rules` fail with `errno`. The
/// filter applies only to that thread and to the processes that it starts.
#[cfg(target_os = "linux")]
pub fn run_with_denied_syscall<T: Send>(
    syscall: i64,
    rules: Vec<seccompiler::SeccompRule>,
    errno: i32,
    body: impl FnOnce() -> T + Send,
) -> T {
    use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

    let filter = SeccompFilter::new(
        [(syscall, rules)].into(),
        SeccompAction::Allow,
        SeccompAction::Errno(errno as u32),
        std::env::consts::ARCH.try_into().unwrap(),
    );
    let program = BpfProgram::try_from(filter.unwrap()).unwrap();
    thread::scope(|scope| {
        let filtered_thread = scope.spawn(|| {
            seccompiler::apply_filter(&program).unwrap();
            body()
        });
        filtered_thread.join().unwrap()
    })
}
