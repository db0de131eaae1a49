//! Registers tests with libtest-mimic, which can decide at run time that a test is ignored.

use std::cell::Cell;
use std::process::ExitCode;

use libtest_mimic::{Arguments, Completion, Trial};

/// A test with this text in its path needs more than Rust, a C compiler, git and a POSIX shell. It runs
/// only with `--ignored`, and then a missing tool fails it.
const EXTERNAL_TOOLS_MARKER: &str = "external_tools";

/// Many tests mostly wait for a timeout or for a period of load, so threads outnumber CPUs.
const THREADS_PER_CPU: usize = 3;
/// Trials are pinned to the same few CPUs, so more threads than this only add contention.
const MAX_THREAD_COUNT: usize = 8;

thread_local! {
    /// The reason that the test on this thread has passed to [`mark_test_ignored`].
    static IGNORE_REASON: Cell<Option<&'static str>> = const { Cell::new(None) };
}

/// Reports the test on this thread as ignored, unless it fails. The test continues to run.
pub fn mark_test_ignored(reason: &'static str) {
    IGNORE_REASON.set(Some(reason));
}

/// Lists test functions under the path of the calling module. `function if predicate` is reported as
/// ignored on a machine where `predicate()` is false. A function that is not listed is dead code, which
/// the compiler reports.
macro_rules! collect_tests {
    ($($function:ident $(if $predicate:ident)?),* $(,)?) => {
        vec![$($crate::support::collect_tests!(@test $function $($predicate)?)),*]
    };
    (@test $function:ident) => {
        $crate::support::create_test(module_path!(), stringify!($function), $function)
    };
    (@test $function:ident $predicate:ident) => {
        $crate::support::create_conditional_test(
            module_path!(),
            stringify!($function),
            stringify!($predicate),
            $predicate,
            $function,
        )
    };
}
pub(crate) use collect_tests;

pub fn create_test(module_path: &str, name: &str, body: impl FnOnce() + Send + 'static) -> Trial {
    create_conditional_test(module_path, name, "", || true, body)
}

/// A test that is reported as ignored, with the text of `requirement`, if `predicate` returns false.
pub fn create_conditional_test(
    module_path: &str,
    name: &str,
    requirement: &'static str,
    predicate: impl FnOnce() -> bool + Send + 'static,
    body: impl FnOnce() + Send + 'static,
) -> Trial {
    let (_crate_name, module) = module_path.split_once("::").unwrap();
    let path = format!("{module}::{name}");
    let needs_external_tools = path.contains(EXTERNAL_TOOLS_MARKER);
    let test = Trial::ignorable_test(path, move || {
        if !predicate() {
            return Ok(Completion::ignored_with(format!("requires {requirement}")));
        }
        IGNORE_REASON.set(None);
        body();
        Ok(IGNORE_REASON
            .get()
            .map_or(Completion::Completed, Completion::ignored_with))
    });
    test.with_ignored_flag(needs_external_tools)
}

/// Runs the `tests` that the command line selects, starting them in the order of the list.
pub fn run_tests(tests: Vec<Trial>) -> ExitCode {
    let mut arguments = Arguments::from_args();
    let thread_count = (THREADS_PER_CPU * super::count_cpus()).min(MAX_THREAD_COUNT);
    arguments.test_threads.get_or_insert(thread_count);
    libtest_mimic::run(&arguments, tests).exit_code()
}
