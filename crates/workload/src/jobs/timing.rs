//! A busy loop, and rough cost estimates from which jobs compute the duration of a batch. Without
//! the estimates, a large case would be accepted and then time out. They affect no result.

use std::hint::black_box;
use std::time::{Duration, Instant};

use crate::mix;

/// The maximum lateness of a sleep on the runtimes with the coarsest timers.
pub const TIMER_TICK: Duration = Duration::from_millis(1);

/// Estimates the time for `switch_count` task switches.
pub fn estimate_switch_time(switch_count: u64) -> Duration {
    Duration::from_nanos(200 * switch_count)
}

/// Estimates the time to fill or copy `byte_count` bytes.
pub fn estimate_copy_time(byte_count: u64) -> Duration {
    Duration::from_nanos(byte_count)
}

/// Keeps the CPU busy until `end`.
#[inline(never)]
pub fn spin_until(end: Instant) {
    let mut state = 0;
    while Instant::now() < end {
        state = black_box(mix(state));
    }
}
