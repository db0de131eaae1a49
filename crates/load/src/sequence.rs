//! The values of `{seq}`. They must not repeat in any generator process of a run, even after a kill and a resume,
//! so they follow the clock: a period counts up from the Unix time in microseconds, and does not end before the clock
//! has caught up. Only one generator sends requests at a time.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, SystemTime};

/// The next value, which all threads share.
static NEXT_NUMBER: AtomicU64 = AtomicU64::new(0);

fn read_clock_micros() -> u64 {
    let elapsed = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    elapsed.as_micros() as u64
}

/// Calls `send_requests`, whose numbers then differ from those of every other call in any process.
pub fn run_with_unused_numbers<T>(send_requests: impl FnOnce() -> T) -> T {
    /// Limits the wait after the clock has been set back.
    const MAX_WAIT: Duration = Duration::from_secs(5);
    NEXT_NUMBER.fetch_max(read_clock_micros(), Relaxed);
    let result = send_requests();
    let lead_micros = NEXT_NUMBER
        .load(Relaxed)
        .saturating_sub(read_clock_micros());
    thread::sleep(Duration::from_micros(lead_micros).min(MAX_WAIT));
    result
}

pub fn take_number() -> u64 {
    NEXT_NUMBER.fetch_add(1, Relaxed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_until_clock_has_passed_last_number() {
        let last_number = run_with_unused_numbers(|| (0..100_000).map(|_| take_number()).max());
        assert!(last_number < Some(read_clock_micros()));
    }
}
