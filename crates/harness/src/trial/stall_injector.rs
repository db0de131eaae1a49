//! Stalls that calibration injects into a server.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// The duration of each stall that calibration injects into a server.
pub const STALL_DURATION: Duration = Duration::from_millis(5);
/// The time from the start of one injected stall to the start of the next.
pub const STALL_INTERVAL: Duration = Duration::from_millis(200);

/// Stops a server periodically, for calibration. It simulates a fault that appears only in the tail
/// latency, such as a garbage collection pause. It must be dropped before the server's process is.
pub struct StallInjector {
    /// Dropping it stops `thread`.
    stop_sender: Option<Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl StallInjector {
    /// The first stall starts after the fraction `phase` of [`STALL_INTERVAL`].
    pub fn start_thread(server_pid: Pid, phase: f64) -> Self {
        let (stop_sender, stop_receiver) = mpsc::channel();
        let thread = thread::spawn(move || {
            let mut delay = STALL_INTERVAL.mul_f64(phase);
            while stop_receiver.recv_timeout(delay) == Err(RecvTimeoutError::Timeout) {
                kill(server_pid, Signal::SIGSTOP).ok();
                thread::sleep(STALL_DURATION);
                kill(server_pid, Signal::SIGCONT).ok();
                delay = STALL_INTERVAL - STALL_DURATION;
            }
        });
        Self {
            stop_sender: Some(stop_sender),
            thread: Some(thread),
        }
    }
}

impl Drop for StallInjector {
    fn drop(&mut self) {
        drop(self.stop_sender.take());
        if let Some(thread) = self.thread.take() {
            thread.join().ok();
        }
    }
}
