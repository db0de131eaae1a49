//! What a run prints to stderr while it measures: a progress bar on a terminal, periodic status lines
//! otherwise, and the debug log of `--verbose`. A run takes minutes, and no output would look like a hang.

use std::mem;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use log::{LevelFilter, Log, Metadata, Record};
use runoff_harness::CpuReservation;
use runoff_harness::interrupt::Interrupted;
use runoff_harness::scheduler::Progress;
use runoff_results::PlannedCase;

use crate::output::print_stderr;

const STATUS_LINE_INTERVAL: Duration = Duration::from_secs(5);
/// The prefix of the log targets of runoff's crates.
const LOG_TARGET_PREFIX: &str = "runoff";

/// The bar of the live [`ProgressReporter`], which the logger must clear before it prints.
static ACTIVE_BAR: Mutex<Option<ProgressBar>> = Mutex::new(None);

fn lock_active_bar() -> MutexGuard<'static, Option<ProgressBar>> {
    ACTIVE_BAR.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Draws only between trials, so that it never competes with a trial for CPU time.
pub struct ProgressReporter {
    bar: ProgressBar,
    /// The elapsed time from which the next status line is printed, if stderr is not a terminal.
    next_line_time: Duration,
    /// The last reported reason for waiting.
    last_wait_reason: String,
}

impl ProgressReporter {
    pub fn new() -> Self {
        let style =
            ProgressStyle::with_template("{bar:20} {wide_msg}").expect("the template is valid");
        let bar = ProgressBar::new(1).with_style(style);
        *lock_active_bar() = Some(bar.clone());
        Self {
            bar,
            next_line_time: Duration::ZERO,
            last_wait_reason: String::new(),
        }
    }

    pub fn report_progress(&mut self, progress: Progress<'_>) {
        if progress.is_notice {
            return self.bar.suspend(|| print_stderr(progress.message));
        }
        let remaining_text = match progress.remaining {
            Some(remaining) => {
                let seconds = remaining.as_secs() + 1;
                format!("up to {}:{:02} left", seconds / 60, seconds % 60)
            }
            None => "estimating the time left".into(),
        };
        let message = format!(
            "round {}, {remaining_text}: {}",
            progress.round + 1,
            progress.message
        );
        let is_new_wait = progress.is_waiting
            && mem::replace(&mut self.last_wait_reason, progress.message.into())
                != progress.message;
        if !self.bar.is_hidden() {
            let total_ms = progress
                .remaining
                .map(|remaining| (progress.elapsed + remaining).as_millis() as u64);
            self.bar.set_length(total_ms.unwrap_or(u64::MAX));
            self.bar.set_position(progress.elapsed.as_millis() as u64);
            self.bar.set_message(message);
        } else if progress.elapsed >= self.next_line_time || is_new_wait {
            self.next_line_time = progress.elapsed + STATUS_LINE_INTERVAL;
            print_stderr(&message);
        }
    }
}

impl Drop for ProgressReporter {
    fn drop(&mut self) {
        *lock_active_bar() = None;
        self.bar.finish_and_clear();
    }
}

/// Reserves the CPUs of `case` for a trial outside a run. If it must wait, it prints the reason once.
pub fn reserve_cpus(case: &PlannedCase) -> Result<CpuReservation, Interrupted> {
    let mut is_first_wait = true;
    CpuReservation::lock_cpus(&case.cpus, &mut |wait_reason| {
        if mem::take(&mut is_first_wait) {
            print_stderr(wait_reason);
        }
    })
}

// The option is not part of the run request, so a run does not store it and `--resume` may change it.
#[derive(clap::Args)]
pub struct LoggingArgs {
    /// Print debug logs to stderr, such as why a trial was lengthened or repeated
    #[arg(short, long)]
    verbose: bool,
}

impl LoggingArgs {
    pub fn configure_logging(&self) {
        if self.verbose {
            enable_debug_logging();
        }
    }
}

/// Prints the log records of runoff's crates in this process. Trial processes never call it.
///
/// A logger that the user's `main` has installed is left as it is, and so is its level.
pub fn enable_debug_logging() {
    match log::set_logger(&DebugLogger) {
        Ok(()) => log::set_max_level(LevelFilter::Debug),
        Err(_) => print_stderr(&format!(
            "warning: --verbose has no effect, because this executable has its own logger; enable its debug level for targets that start with `{LOG_TARGET_PREFIX}`"
        )),
    }
}

/// Prints records to stderr, above the progress bar.
struct DebugLogger;

impl Log for DebugLogger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.level() <= LevelFilter::Debug && metadata.target().starts_with(LOG_TARGET_PREFIX)
    }

    fn log(&self, record: &Record<'_>) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let line = format!("[{} {}] {}", record.level(), record.target(), record.args());
        let active_bar = lock_active_bar().clone();
        match active_bar {
            Some(bar) => bar.suspend(|| print_stderr(&line)),
            None => print_stderr(&line),
        }
    }

    fn flush(&self) {}
}

#[cfg(test)]
mod tests {
    use log::Level;

    use super::*;

    #[test]
    fn logs_only_runoff_targets_up_to_debug_level() {
        let is_enabled = |level, target| {
            DebugLogger.enabled(&Metadata::builder().level(level).target(target).build())
        };
        assert!(is_enabled(Level::Debug, "runoff_harness::scheduler"));
        assert!(!is_enabled(Level::Trace, "runoff_harness::scheduler"));
        assert!(!is_enabled(Level::Error, "rustls::client"));
    }
}
