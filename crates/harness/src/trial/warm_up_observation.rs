//! Watches a new external server until it is steady, which takes seconds for one with a JIT compiler.

use anyhow::{Result, ensure};
use log::debug;
use runoff_protocol::Counter;
use runoff_workload::Traffic;

use super::steady_state::{
    PeriodMetrics, WarmUpEstimate, detect_steady_state, is_start_within_noise,
};
use super::watched_server::{WatchedServer, compute_period_duration};

/// A server that starts with less CPU time than this is assumed to be compiled ahead of time.
const MIN_JIT_STARTUP_CPU_MS: u64 = 15;
/// A shorter warm-up of such a server counts only if a second process shows it too.
const MAX_SLOW_PERIOD_SECONDS: f64 = 2.0;
const MAX_WARM_UP_OBSERVATION_SECONDS: f64 = 40.0;
/// The observation times of a warm-up are divided by this under `--quick`.
const QUICK_DIVISOR: f64 = 5.0;

/// Offers load to a new server until it has been steady for twice as long as its warm-up took. Keeps
/// only the latency peaks that follow the warm-up.
pub fn observe_warm_up(
    server: &mut WatchedServer,
    traffic: &Traffic,
    is_quick: bool,
) -> Result<WarmUpEstimate> {
    let divisor = if is_quick { QUICK_DIVISOR } else { 1.0 };
    let startup_cpu_ms = server.process.startup_cpu_time.as_millis() as u64;
    let min_seconds = select_min_observation_seconds(startup_cpu_ms) / divisor;
    let max_seconds = MAX_WARM_UP_OBSERVATION_SECONDS / divisor;
    debug!(
        "server pilot: the start used {startup_cpu_ms} ms of CPU time; observing for {min_seconds} to {max_seconds} s"
    );
    let mut periods = Vec::new();
    let mut end_ages = vec![0.0];
    server.process.read_server_usage()?;
    loop {
        let report = server.run_period(traffic, compute_period_duration(traffic))?;
        let cpu_ns = server
            .process
            .read_server_usage()?
            .get_counter(Counter::CpuNs);
        periods.push(PeriodMetrics {
            cpu_ns_per_response: cpu_ns.unwrap_or(0.0) / report.success_count.max(1) as f64,
            median_latency_seconds: report.latencies.compute_quantile(0.5).as_secs_f64(),
        });
        let age_seconds = server.get_age_seconds();
        end_ages.push(age_seconds);
        // Without a JIT compiler, a small change is far more likely to be the machine's. Waiting for it to end
        // would spend the budget, and the supposed warm-up would make rounds share their processes.
        if startup_cpu_ms < MIN_JIT_STARTUP_CPU_MS
            && age_seconds > min_seconds
            && is_start_within_noise(&periods)
        {
            return Ok(WarmUpEstimate {
                period_count: 0,
                is_conclusive: false,
            });
        }
        let has_timed_out = age_seconds > max_seconds;
        if let Some(estimate) = detect_steady_state(&periods)
            && (has_timed_out
                || age_seconds > min_seconds && 3 * estimate.period_count <= periods.len())
        {
            debug!("server pilot: {estimate:?} after {} periods", periods.len());
            server
                .peaks
                .retain(|peak| peak.age_seconds > end_ages[estimate.period_count]);
            let could_be_machine =
                could_be_slow_period(startup_cpu_ms, end_ages[estimate.period_count]);
            return Ok(WarmUpEstimate {
                is_conclusive: estimate.is_conclusive && !could_be_machine,
                ..estimate
            });
        }
        if has_timed_out {
            ensure!(
                is_quick,
                "it was not steady after {MAX_WARM_UP_OBSERVATION_SECONDS}s of load; set `warm_up` to measure it after a fixed time"
            );
            return Ok(WarmUpEstimate {
                period_count: 0,
                is_conclusive: false,
            });
        }
    }
}

/// Returns the minimum observation time for a server whose start used `startup_cpu_ms` of CPU time. A slow
/// start suggests a JIT compiler: an interpreter needs tens of milliseconds, and a JVM hundreds. A JVM can
/// then stay at six times its final CPU time per response for seconds.
fn select_min_observation_seconds(startup_cpu_ms: u64) -> f64 {
    match startup_cpu_ms {
        0..MIN_JIT_STARTUP_CPU_MS => 1.0,
        MIN_JIT_STARTUP_CPU_MS..200 => 5.0,
        200.. => 15.0,
    }
}

/// Whether a slow period of the machine could explain a warm-up of `warm_up_seconds`, however large its effect.
/// Such a period can saturate a server, which multiplies its latency.
fn could_be_slow_period(startup_cpu_ms: u64, warm_up_seconds: f64) -> bool {
    startup_cpu_ms < MIN_JIT_STARTUP_CPU_MS && warm_up_seconds < MAX_SLOW_PERIOD_SECONDS
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubts_only_short_warm_up_of_server_without_jit_compiler() {
        assert!(could_be_slow_period(3, 0.35));
        assert!(!could_be_slow_period(3, 5.0));
        assert!(!could_be_slow_period(40, 0.35));
    }
}
