//! The phases of one thread's load: connecting, periods of load, and draining before a measurement.
//! They differ in how long they wait for responses.
//!
//! A built-in server must respond to every request, so each phase waits for all responses. An
//! external server may never respond to some requests, and only a measured period waits a grace
//! period for them.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use runoff_workload::{Pace, Traffic};

use crate::driver::{ClientSpec, LoadDriver};
use crate::polling::SpinBarrier;
use crate::timing::MAX_TIMEOUT;
use crate::{FailureKind, LoadPhase, LoadReport, MockBackend};

/// The number of connections that are opened at a time, so that a typical listen backlog does not
/// overflow.
const CONNECT_BATCH_SIZE: usize = 100;
/// The minimum timeout for the first responses of a batch of connections to an external server.
const MIN_CONNECT_TIMEOUT: Duration = Duration::from_millis(100);
/// The number of pending connections that are reopened in each [`RECONNECT_INTERVAL`]. A listen
/// backlog smaller than [`CONNECT_BATCH_SIZE`] drops SYNs, which the kernel retransmits only after
/// a second.
const RECONNECT_BATCH_SIZE: usize = 4;
const RECONNECT_INTERVAL: Duration = Duration::from_millis(20);
const MAX_RECONNECTS: usize = 3;
/// The limits of a warm-up period's wait for responses after its duration.
const MIN_WARM_UP_WAIT: Duration = Duration::from_millis(10);
const MAX_WARM_UP_WAIT: Duration = Duration::from_secs(2);

/// Sends one request from each of `clients`, so that the server has accepted every connection.
/// `thread_count` threads do that at once.
pub fn connect_clients(
    driver: &mut LoadDriver,
    clients: &[ClientSpec],
    thread_count: usize,
) -> Result<()> {
    let batch_size = CONNECT_BATCH_SIZE.div_ceil(thread_count);
    for (batch, first_index) in clients.chunks(batch_size).zip((0..).step_by(batch_size)) {
        let start = driver.start_period(Duration::ZERO, Duration::ZERO);
        driver
            .context
            .exchange
            .set_deadline(start + MAX_WARM_UP_WAIT);
        batch
            .iter()
            .try_for_each(|client| driver.add_client(client))?;
        match driver.context.is_external_server {
            true => wait_for_batch(driver, first_index..first_index + batch.len())?,
            false => drain_requests(driver)?,
        }
    }
    ensure!(
        driver.report.failure_count == 0 || clients.iter().all(|client| client.load.is_some()),
        "a request failed while the idle connections were being opened; the server must keep all of them open"
    );
    driver.enable_full_depth();
    Ok(())
}

/// Waits for the first responses of the clients with these `indices`, for as long as they keep arriving.
fn wait_for_batch(driver: &mut LoadDriver, indices: std::ops::Range<usize>) -> Result<()> {
    let start = Instant::now();
    let mut next_reconnect = start + RECONNECT_INTERVAL;
    let mut candidate_indices = std::iter::repeat_n(indices, MAX_RECONNECTS).flatten();
    while driver.period_in_flight_count() > 0
        && start.elapsed() < driver.timeout.compute_timeout(MIN_CONNECT_TIMEOUT)
    {
        driver.process_events(&mut [])?;
        if Instant::now() >= next_reconnect {
            next_reconnect = Instant::now() + RECONNECT_INTERVAL;
            let mut reconnect_count = 0;
            while reconnect_count < RECONNECT_BATCH_SIZE
                && let Some(index) = candidate_indices.next()
            {
                reconnect_count += usize::from(driver.reconnect_if_pending(index)?);
            }
        }
    }
    Ok(())
}

/// Waits until no request is in flight. Resets the timed-out connections of an external server, and
/// returns an error if a built-in server stops responding.
pub fn drain_requests(driver: &mut LoadDriver) -> Result<()> {
    let mut progress_time = Instant::now();
    (driver.context.exchange).set_deadline(progress_time + MAX_WARM_UP_WAIT);
    while driver.in_flight_count() > 0 {
        let previous_in_flight_count = driver.in_flight_count();
        driver.process_events(&mut [])?;
        if driver.context.is_external_server {
            driver.abort_timed_out_requests(
                driver.timeout.compute_timeout(Traffic::GRACE),
                FailureKind::Timeout,
            );
        }
        if driver.in_flight_count() < previous_in_flight_count {
            progress_time = Instant::now();
        }
        ensure!(
            driver.context.is_external_server || progress_time.elapsed() < MAX_TIMEOUT,
            "the server sent no response for {MAX_TIMEOUT:?}"
        );
    }
    Ok(())
}

/// Sends requests for `duration`, synchronised with the other threads through `barrier`.
pub fn run_period(
    driver: &mut LoadDriver,
    phase: LoadPhase,
    pace: Pace,
    seed: u64,
    duration: Duration,
    barrier: &SpinBarrier,
) -> Result<LoadReport> {
    let is_adaptive = phase == LoadPhase::WarmUp && driver.context.is_external_server;
    if !is_adaptive {
        drain_requests(driver)?;
    } else if driver.abort_timed_out_requests(
        driver.timeout.compute_timeout(MAX_WARM_UP_WAIT),
        FailureKind::Timeout,
    ) {
        driver.timeout.double_initial_timeout();
    }
    driver.reset_report();
    driver.wait_for_threads(barrier)?;
    let lead_in = match phase {
        LoadPhase::Measurement { lead_in } => lead_in,
        LoadPhase::WarmUp => Duration::ZERO,
    };
    let start = driver.start_period(lead_in, duration);
    let mut schedules = driver.create_schedules(pace, seed);
    let end_of_grace = start + duration + driver.get_grace_period();
    let compute_deadline = |driver: &LoadDriver| match is_adaptive {
        true => {
            start
                + duration
                + driver
                    .timeout
                    .compute_timeout(MIN_WARM_UP_WAIT)
                    .min(MAX_WARM_UP_WAIT)
        }
        false => end_of_grace,
    };
    (driver.context.exchange).set_deadline(end_of_grace);
    let mut now = start;
    let mut idle_time = Duration::ZERO;
    while now < compute_deadline(driver)
        && (driver.period_in_flight_count() > 0
            || !schedules.iter().all(|schedule| schedule.is_exhausted(now)))
    {
        let has_progressed = driver.process_events(&mut schedules)?;
        let previous_time = std::mem::replace(&mut now, Instant::now());
        if !has_progressed {
            idle_time += now - previous_time;
        }
    }
    driver.end_period(&mut schedules, now);
    driver.report.elapsed = duration.max(now - start);
    driver.report.measured_time = duration.saturating_sub(lead_in);
    if !lead_in.is_zero() {
        driver.flush_delayed_acks();
    }
    // If no request was scheduled, no time has passed.
    driver.report.busy_fraction = (1.0 - idle_time.div_duration_f64(now - start)).max(0.0);
    driver.wait_for_threads(barrier)?;
    let backend_delays = driver.backend.as_mut().map(MockBackend::take_delays);
    driver.report.backend_delays = backend_delays.unwrap_or_default();
    Ok(std::mem::take(&mut driver.report))
}
