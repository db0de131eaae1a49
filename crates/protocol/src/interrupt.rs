//! Graceful shutdown on SIGINT, SIGTERM and SIGHUP. The handler only sets a flag, which every wait loop
//! checks, so that an interrupted run still cleans up and writes its report.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::flag;

use crate::os;

/// The exit code after an interrupt.
pub const EXIT_CODE: u8 = 130;

static IS_INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// The error that unwinds an interrupted run.
#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub struct Interrupted;

/// Installs the signal handlers that set the flag.
pub fn install_handlers() -> io::Result<()> {
    // `nohup` starts the process with SIGHUP ignored, and a handler would undo that.
    let hangup = (!os::is_signal_ignored(SIGHUP)).then_some(SIGHUP);
    let mut signals = [SIGINT, SIGTERM].into_iter().chain(hangup);
    signals.try_for_each(|signal| flag::register(signal, IS_INTERRUPTED.clone()).map(drop))
}

/// Fails once one of the signals has been received.
pub fn check_signals() -> Result<(), Interrupted> {
    if IS_INTERRUPTED.load(Ordering::Relaxed) {
        Err(Interrupted)
    } else {
        Ok(())
    }
}
