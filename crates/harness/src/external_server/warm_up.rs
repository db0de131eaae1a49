//! The load that a new process of an external server gets before its first trial.

use std::time::{Duration, Instant};

use anyhow::Result;
use runoff_load::LoadPhase;
use runoff_workload::Traffic;

use crate::trial::TrialProcess;
use crate::trial::period::{check_responses, offer_load};
use crate::trial::watched_server::compute_period_duration;

/// Offers load until the server responds. A server may listen before it is ready.
pub fn wait_for_first_response(process: &mut TrialProcess, traffic: &Traffic) -> Result<()> {
    process.connect_generator(traffic)?;
    let duration = compute_period_duration(traffic) / 5;
    let start_time = Instant::now();
    loop {
        let report = offer_load(process, LoadPhase::WarmUp, traffic.pace, duration, 0)?;
        if report.success_count > 0 || start_time.elapsed() > process.instance.plan.start_up.limit {
            return check_responses(&report);
        }
    }
}

/// Offers load for `duration`, in periods that are short enough for the generator to recover a connection
/// that gets no response.
pub fn run_warm_up(
    process: &mut TrialProcess,
    traffic: &Traffic,
    duration: Duration,
) -> Result<()> {
    let period_count = duration
        .div_duration_f64(compute_period_duration(traffic))
        .ceil() as u32;
    for index in 1..=period_count {
        offer_load(
            process,
            LoadPhase::WarmUp,
            traffic.pace,
            duration / period_count,
            index.into(),
        )?;
    }
    Ok(())
}
