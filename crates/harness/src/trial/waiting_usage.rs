//! Detects a subject that uses CPU time while it waits for its turn.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::TrialProcess;

/// The CPU time after a turn that belongs to responding to the harness, and to going to sleep.
const TURN_EPILOGUE: Duration = Duration::from_micros(400);
/// A waiting subject may use this fraction of a CPU. More would slow the subject whose turn it is.
const MAX_WAITING_CPU_FRACTION: f64 = 0.05;
/// At a fixed rate, a server may use this fraction of its CPU time between its turns. That time is not
/// measured, so more could hide work that it defers until after its responses.
const MAX_WAITING_CPU_SHARE: f64 = 0.05;

/// A subject's CPU time during its timed turns, and between them.
#[derive(Default)]
pub struct WaitingUsage {
    /// The time and the CPU time at the end of the latest turn.
    latest: Option<(Instant, Duration)>,
    turn_cpu_time: Duration,
    waiting_cpu_time: Duration,
    waiting_time: Duration,
    wait_count: u32,
}

impl WaitingUsage {
    /// Calls `run_turn`, and records the CPU time of `process` during it and since the previous turn.
    pub fn observe_turn(
        &mut self,
        process: &mut TrialProcess,
        run_turn: impl FnOnce(&mut TrialProcess) -> Result<()>,
    ) -> Result<()> {
        let start_time = Instant::now();
        let cpu_before = process.read_cpu_time()?;
        run_turn(process)?;
        let cpu_after = process.read_cpu_time()?;
        self.turn_cpu_time += cpu_after.saturating_sub(cpu_before);
        if let Some((end_time, cpu_time)) = self.latest.replace((Instant::now(), cpu_after)) {
            self.waiting_cpu_time += cpu_before.saturating_sub(cpu_time);
            self.waiting_time += start_time - end_time;
            self.wait_count += 1;
        }
        Ok(())
    }

    /// Whether the subject used too much CPU time between its turns to be interleaved.
    pub fn is_excessive(&self, has_fixed_rate: bool) -> bool {
        let exceeds =
            |allowance: Duration, limit: Duration| self.waiting_cpu_time > allowance + limit;
        exceeds(
            TURN_EPILOGUE * self.wait_count,
            self.waiting_time.mul_f64(MAX_WAITING_CPU_FRACTION),
        ) || has_fixed_rate
            && exceeds(
                TURN_EPILOGUE,
                self.turn_cpu_time.mul_f64(MAX_WAITING_CPU_SHARE),
            )
    }
}

impl fmt::Display for WaitingUsage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{:.1?} of CPU time in {:.1?} between its turns, and {:.1?} in them",
            self.waiting_cpu_time, self.waiting_time, self.turn_cpu_time
        )
    }
}
