//! A clock that does not advance while runoff is paused by Ctrl-Z, `docker pause` or a system suspend.
//! Budgets and timeouts use it, so that a pause neither consumes a budget nor triggers a timeout.
//!
//! A frozen or suspended process receives no signal. A thread therefore polls the time, and a gap of
//! more than [`MAX_POLL_GAP`] between two polls counts as a pause.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use signal_hook::consts::SIGCONT;

use crate::machine::os;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
const MAX_POLL_GAP: Duration = Duration::from_millis(1500);

#[derive(Clone, Copy, Default)]
pub struct ClockSnapshot {
    /// The time since the first call of [`read_clock`], excluding pauses.
    pub active_time: Duration,
    pub pause_count: u64,
    uptime: Duration,
}

struct PauseAwareClock {
    latest: Mutex<ClockSnapshot>,
    has_received_sigcont: Arc<AtomicBool>,
}

static CLOCK: LazyLock<PauseAwareClock> = LazyLock::new(|| {
    let has_received_sigcont = Arc::default();
    signal_hook::flag::register(SIGCONT, Arc::clone(&has_received_sigcont))
        .expect("SIGCONT can be handled");
    thread::spawn(|| {
        loop {
            thread::sleep(POLL_INTERVAL);
            read_clock();
        }
    });
    let latest = Mutex::new(ClockSnapshot {
        uptime: read_uptime(),
        ..ClockSnapshot::default()
    });
    PauseAwareClock {
        latest,
        has_received_sigcont,
    }
});

fn read_uptime() -> Duration {
    os::UPTIME_CLOCK
        .now()
        .expect("the system supports UPTIME_CLOCK")
        .into()
}

pub fn read_clock() -> ClockSnapshot {
    let mut latest = CLOCK.latest.lock().unwrap_or_else(PoisonError::into_inner);
    let uptime = read_uptime();
    let gap = uptime - std::mem::replace(&mut latest.uptime, uptime);
    if CLOCK.has_received_sigcont.swap(false, Ordering::Relaxed) || gap > MAX_POLL_GAP {
        latest.pause_count += 1;
    } else {
        latest.active_time += gap;
    }
    *latest
}
