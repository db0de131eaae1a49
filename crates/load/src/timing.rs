//! When requests are sent, and when they time out.

use std::time::{Duration, Instant};

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand_distr::{Distribution, Exp1};
use runoff_workload::Pace;

/// The scheduled send times of one period, generated lazily so that a backlog uses no memory.
///
/// At a fixed rate the times do not depend on the server, so a stall adds to the latency of every
/// request that it delays (no coordinated omission).
pub struct ArrivalSchedule {
    pace: Pace,
    rng: Xoshiro256PlusPlus,
    next_send_time: Instant,
    end: Instant,
}

impl ArrivalSchedule {
    /// Creates the schedule for `rate_fraction` of the requests of `pace`, from `start` to `end`.
    pub fn new(pace: Pace, rate_fraction: f64, seed: u64, start: Instant, end: Instant) -> Self {
        let (pace, end) = match pace {
            _ if rate_fraction == 0.0 => (Pace::FlatOut, start),
            Pace::Rate(rate) => (Pace::Rate(rate * rate_fraction), end),
            Pace::FlatOut => (pace, end),
        };
        let mut schedule = Self {
            pace,
            rng: Xoshiro256PlusPlus::seed_from_u64(seed),
            next_send_time: start,
            end,
        };
        schedule.schedule_next_request();
        schedule
    }

    /// Removes and returns the earliest scheduled send time that is not after `now`.
    pub fn take_send_time(&mut self, now: Instant) -> Option<Instant> {
        if self.is_exhausted(now) || self.next_send_time > now {
            return None;
        }
        let scheduled_time = if self.pace == Pace::FlatOut {
            now
        } else {
            self.next_send_time
        };
        self.schedule_next_request();
        Some(scheduled_time)
    }

    pub fn is_paced(&self) -> bool {
        self.pace != Pace::FlatOut
    }

    /// Whether no request remains to be sent.
    pub fn is_exhausted(&self, now: Instant) -> bool {
        match self.pace {
            Pace::FlatOut => now >= self.end,
            Pace::Rate(_) => self.next_send_time >= self.end,
        }
    }

    /// Exponentially distributed intervals produce a Poisson process.
    fn schedule_next_request(&mut self) {
        if let Pace::Rate(rate) = self.pace {
            let interval: f64 = Exp1.sample(&mut self.rng);
            self.next_send_time += Duration::from_secs_f64(interval / rate);
        }
    }
}

/// The timeout until the first response has arrived from an external server.
const INITIAL_TIMEOUT: Duration = Duration::from_secs(2);
/// The upper limit of any wait outside a measured period.
pub const MAX_TIMEOUT: Duration = Duration::from_secs(10);

/// The timeout for an external server outside a measured period: twice the longest recent response
/// time.
///
/// A fixed timeout would either disconnect a slow server, or delay every period of a server that
/// never responds to some requests.
pub struct AdaptiveTimeout {
    initial_timeout: Duration,
    /// The longest response time in the latest earlier period that had a response.
    previous_max: Duration,
    /// The longest response time in this period.
    current_max: Duration,
}

impl AdaptiveTimeout {
    pub fn new() -> Self {
        Self {
            initial_timeout: INITIAL_TIMEOUT,
            previous_max: Duration::ZERO,
            current_max: Duration::ZERO,
        }
    }

    pub fn record_response(&mut self, response_time: Duration) {
        self.current_max = self.current_max.max(response_time);
    }

    /// Doubles the timeout of a server that has not responded yet, since it may only be slow.
    pub fn double_initial_timeout(&mut self) {
        self.initial_timeout = (2 * self.initial_timeout).min(MAX_TIMEOUT);
    }

    pub fn start_period(&mut self) {
        if !self.current_max.is_zero() {
            self.previous_max = std::mem::take(&mut self.current_max);
        }
    }

    /// Returns the timeout, clamped to the range from `min_timeout` to [`MAX_TIMEOUT`].
    pub fn compute_timeout(&self, min_timeout: Duration) -> Duration {
        let timeout = match self.previous_max.max(self.current_max) {
            Duration::ZERO => self.initial_timeout,
            longest => 2 * longest,
        };
        timeout.clamp(min_timeout, MAX_TIMEOUT)
    }
}
