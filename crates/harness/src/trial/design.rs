//! Decides the length of every warm-up, slice and trial. A design starts from the job's plan and the run's
//! options, and is only ever lengthened, by what a pilot measures.
//!
//! A shared host changes its speed about ten times a second, so shorter slices pair better. A slice must
//! still be long enough that its start and its end do not change its result.

use std::time::Duration;

use runoff_results::{RecurringStall, RunOptions, SequentialReason, TrialDesign};
use runoff_workload::{Method, Pace, Plan, PoolCpus, Traffic};

use crate::JobInstance;

/// A trial of repeated batches has this many slices, unless they would be too short.
const BATCH_SLICE_COUNT: f64 = 10.0;
const MIN_BATCH_SLICE_SECONDS: f64 = 0.001;
/// The minimum slice of several workers. It ends with the last of them, and the others have gone to sleep by then.
const MIN_PARALLEL_SLICE_SECONDS: f64 = 0.01;
/// The threads of a pool go to sleep between slices, and take milliseconds to wake.
const MIN_POOL_SLICE_SECONDS: f64 = 0.02;
/// A quick run is not citable, and multiplies a job's and a pool's minimum durations by this.
const QUICK_SCALE: f64 = 0.125;
/// A trial of repeated batches is lengthened to hold this many slices.
const MIN_SLICE_COUNT: usize = 4;
/// The warm-up, as a fraction of the timed part of a trial.
const WARM_UP_FRACTION: f64 = 0.25;

/// The factor by which a design is lengthened if its trials do not reach a steady state.
const LENGTHENING_FACTOR: f64 = 4.0;
/// A warm-up is lengthened up to this multiple of the timed part, and then the slices are.
const MAX_WARM_UP_TRIALS: f64 = 2.0;
/// Trials of at least this duration are not lengthened.
const LONG_TRIAL_SECONDS: f64 = 0.25;

const SERVER_SLICE_SECONDS: f64 = 0.01;
/// A short trial has shorter slices, down to this duration.
const MIN_SERVER_SLICE_SECONDS: f64 = 0.005;
const MIN_REQUESTS_PER_SLICE: f64 = 10.0;
/// A server's slice is preceded by load for this fraction of it, whose latencies are not recorded. The
/// first requests find the caches cold and the queues empty.
const LEAD_IN_FRACTION: f64 = 0.2;
/// At a fixed rate, this fraction of a slice's lead-in is a ramp. The rest lets the generator wake up.
const RAMP_FRACTION_OF_LEAD_IN: f64 = 0.9;
/// The ramp of a closed loop: its duration, its maximum rate, and its rate as a fraction of the server's throughput.
const RAMP_DURATION: Duration = Duration::from_millis(2);
const MAX_RAMP_RATE: f64 = 5000.0;
const RAMP_LOAD_FRACTION: f64 = 0.25;
const MAX_SERVER_WARM_UP_SECONDS: f64 = 0.2;
const RESUMED_WARM_UP_SECONDS: f64 = 0.1;
/// A server's trial of at least this duration and request count is one continuous window.
const CONTINUOUS_SECONDS: f64 = 1.0;
const CONTINUOUS_REQUEST_COUNT: f64 = 1000.0;
/// The minimum ratios of a server's slice to its median latency, to the longest latency of a typical
/// period, and to the time that it takes to drain its queue afterwards.
const SLICE_PER_MEDIAN_LATENCY: f64 = 8.0;
const SLICE_PER_LONGEST_LATENCY: f64 = 2.0;
const SLICE_PER_DRAIN_TIME: f64 = 40.0;
/// The minimum ratio of a slice to a recurring stall. A longer stall needs a continuous window.
const SLICE_PER_STALL: f64 = 4.0;
/// A trial is this much longer than the period of a stall, whose timer may drift.
const STALL_PERIOD_MARGIN: f64 = 1.05;

/// The minimum duration of the one slice of a subject that checks the sample length.
const MIN_LONG_SLICE_SECONDS: f64 = 0.03;

/// The maximum duration of a counting trial's batches, which counting can slow by a factor of 50.
const COUNTING_SECONDS: f64 = 0.01;
/// The limits of a server's counting trial.
const MAX_COUNTED_REQUESTS: f64 = 500.0;
const MAX_SERVER_COUNTING_SECONDS: f64 = 0.1;

/// The latencies of a server's typical slice, in seconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct LatencyProfile {
    pub median_seconds: f64,
    pub longest_seconds: f64,
    /// The time after the end of a slice at a fixed rate in which the server worked off its queue.
    pub drain_seconds: f64,
}

/// Unmeasured load that brings a server from a pause into its steady state.
pub struct Ramp {
    pub rate: f64,
    pub duration: Duration,
    /// The part of the slice's lead-in that follows the ramp.
    pub remaining_lead_in: Duration,
}

/// Returns the design for `instance` before any measurement.
pub fn create_design(instance: &JobInstance, options: &RunOptions) -> TrialDesign {
    create_plan_design(&instance.plan, instance.case.workers, options)
}

fn create_plan_design(plan: &Plan, worker_count: usize, options: &RunOptions) -> TrialDesign {
    let requested_seconds = options.slice_time.map(|time| time.0.as_secs_f64());
    match &plan.method {
        Method::Repeated { shortest, .. } => {
            let scale = if options.quick { QUICK_SCALE } else { 1.0 };
            let shortest = shortest.mul_f64(scale);
            let trial_seconds = options.get_trial_time().max(shortest).as_secs_f64();
            let mut design = match requested_seconds {
                Some(seconds) => divide_trial(trial_seconds, seconds),
                None => {
                    let pool_seconds = match plan.needs.pool {
                        PoolCpus::Shared => 0.0,
                        PoolCpus::SpareIfAny | PoolCpus::Spare => scale * MIN_POOL_SLICE_SECONDS,
                    };
                    let seconds = (options.get_trial_time().as_secs_f64() / BATCH_SLICE_COUNT)
                        .max(shortest.as_secs_f64() / 2.0)
                        .max(MIN_BATCH_SLICE_SECONDS)
                        .max(pool_seconds)
                        .max(scale * MIN_PARALLEL_SLICE_SECONDS * f64::from(worker_count > 1));
                    divide_trial(trial_seconds.max(seconds * MIN_SLICE_COUNT as f64), seconds)
                }
            };
            // A mock backend without a load generator polls without sleeping.
            if plan.back_end.is_some() {
                design.sequential_reason = Some(SequentialReason::BusyWhileWaiting);
            }
            design
        }
        Method::Served(traffic) => create_server_design(traffic, requested_seconds),
        Method::Once | Method::Held | Method::Startup | Method::Check { .. } => TrialDesign {
            slice_count: 1,
            sequential_reason: Some(SequentialReason::SingleSample),
            ..TrialDesign::default()
        },
    }
}

fn divide_trial(trial_seconds: f64, slice_seconds: f64) -> TrialDesign {
    let slice_count = (trial_seconds / slice_seconds).round().max(1.0);
    TrialDesign {
        slice_seconds,
        slice_count: slice_count as usize,
        warm_up_seconds: WARM_UP_FRACTION * slice_seconds * slice_count,
        sequential_reason: (slice_count == 1.0).then_some(SequentialReason::Requested),
        ..TrialDesign::default()
    }
}

fn create_server_design(traffic: &Traffic, requested_seconds: Option<f64>) -> TrialDesign {
    let trial_seconds = traffic.duration.as_secs_f64();
    let rate = match traffic.pace {
        Pace::Rate(rate) => rate,
        Pace::FlatOut => f64::INFINITY,
    };
    let mut design = divide_trial(trial_seconds, requested_seconds.unwrap_or(trial_seconds));
    design.warm_up_seconds = 0.0;
    let is_long =
        trial_seconds >= CONTINUOUS_SECONDS && trial_seconds * rate >= CONTINUOUS_REQUEST_COUNT;
    if traffic.search().is_some() || traffic.measures_backlog() {
        design = TrialDesign {
            slice_seconds: trial_seconds,
            slice_count: 1,
            sequential_reason: Some(match traffic.search() {
                Some(_) => SequentialReason::SingleSample,
                None => SequentialReason::Backlog,
            }),
            ..design
        };
    } else if requested_seconds.is_none() && !is_long {
        let slice_seconds = SERVER_SLICE_SECONDS
            .min(trial_seconds / MIN_SLICE_COUNT as f64)
            .max(MIN_SERVER_SLICE_SECONDS)
            .max(MIN_REQUESTS_PER_SLICE / rate);
        design.sequential_reason = None;
        resize_slices(&mut design, trial_seconds, slice_seconds);
    }
    design
}

/// Divides a server's trial of `trial_seconds` into slices of about `slice_seconds`, or makes it one
/// continuous window if it does not hold two.
fn resize_slices(design: &mut TrialDesign, trial_seconds: f64, slice_seconds: f64) {
    design.slice_count = ((trial_seconds / slice_seconds).round() as usize).max(1);
    design.slice_seconds = trial_seconds / design.slice_count as f64;
    if design.slice_count == 1 {
        design
            .sequential_reason
            .get_or_insert(SequentialReason::Backlog);
    }
}

/// The warm-up that a server gets in every trial. A new process of an external server first gets
/// `design.warm_up_seconds`, as its pilot found.
pub fn compute_server_warm_up_seconds(design: &TrialDesign, is_slow_to_start: bool) -> f64 {
    let seconds = match design.slice_count {
        // It has been paused, or idle during the long warm-ups of the others.
        _ if is_slow_to_start => RESUMED_WARM_UP_SECONDS,
        1 => WARM_UP_FRACTION * design.slice_seconds,
        // Each slice also has its lead-in.
        _ => design.slice_seconds,
    };
    seconds.min(MAX_SERVER_WARM_UP_SECONDS)
}

/// The load that precedes each of a server's slices. A continuous window directly follows its warm-up,
/// unless a queue has to build first.
pub fn compute_lead_in(design: &TrialDesign, traffic: &Traffic) -> Duration {
    match design.slice_count {
        _ if traffic.measures_backlog() => Duration::from_secs_f64(design.slice_seconds),
        1 => Duration::ZERO,
        _ => Duration::from_secs_f64(LEAD_IN_FRACTION * design.slice_seconds),
    }
}

/// The ramp before a slice with `lead_in`. In smol, a helper thread takes the reactor during a pause. At a fixed
/// rate it then wakes about ten times before it backs off. Under saturation it keeps the reactor for up to a second,
/// so a closed loop starts with a fraction of its `throughput`.
pub fn plan_ramp(pace: Pace, lead_in: Duration, throughput: f64) -> Option<Ramp> {
    match pace {
        Pace::Rate(_) if lead_in.is_zero() => None,
        Pace::Rate(rate) => {
            let duration = lead_in.mul_f64(RAMP_FRACTION_OF_LEAD_IN);
            Some(Ramp {
                rate,
                duration,
                remaining_lead_in: lead_in - duration,
            })
        }
        Pace::FlatOut => Some(Ramp {
            rate: (RAMP_LOAD_FRACTION * throughput).clamp(1.0, MAX_RAMP_RATE),
            duration: RAMP_DURATION,
            remaining_lead_in: lead_in,
        }),
    }
}

/// Lengthens a server's slices until `profile` fits in one. Returns whether that changed the design.
pub fn fit_latencies(design: &mut TrialDesign, profile: LatencyProfile) -> bool {
    let min_seconds = (SLICE_PER_MEDIAN_LATENCY * profile.median_seconds)
        .max(SLICE_PER_LONGEST_LATENCY * profile.longest_seconds)
        .max(SLICE_PER_DRAIN_TIME * profile.drain_seconds);
    let previous_count = design.slice_count;
    if min_seconds > design.slice_seconds {
        resize_slices(design, design.compute_trial_seconds(), min_seconds);
    }
    design.slice_count != previous_count
}

/// Lengthens a server's trial so that it includes `stall`, and its slices so that they do not cut it off.
pub fn fit_stall(design: &mut TrialDesign, stall: RecurringStall) {
    let trial_seconds = (design.compute_trial_seconds())
        .max(STALL_PERIOD_MARGIN * stall.period_seconds + stall.duration_seconds);
    let slice_seconds = design
        .slice_seconds
        .max(SLICE_PER_STALL * stall.duration_seconds);
    if design.sequential_reason.is_none() && slice_seconds * MIN_SLICE_COUNT as f64 <= trial_seconds
    {
        resize_slices(design, trial_seconds, slice_seconds);
    } else {
        design
            .sequential_reason
            .get_or_insert(SequentialReason::RecurringStall);
        resize_slices(design, trial_seconds, trial_seconds);
    }
    if design
        .stall
        .as_ref()
        .is_none_or(|other| other.duration_seconds < stall.duration_seconds)
    {
        design.stall = Some(stall);
    }
}

/// Lengthens the slices of repeated batches for a subject that starts a large pool of threads. Returns
/// whether that changed the design.
pub fn fit_large_pool(design: &mut TrialDesign) -> bool {
    let is_too_short = design.slice_seconds < MIN_POOL_SLICE_SECONDS;
    if is_too_short {
        let trial_seconds =
            (design.compute_trial_seconds()).max(MIN_POOL_SLICE_SECONDS * MIN_SLICE_COUNT as f64);
        *design = TrialDesign {
            sequential_reason: design.sequential_reason,
            ..divide_trial(trial_seconds, MIN_POOL_SLICE_SECONDS)
        };
    }
    is_too_short
}

/// Lengthens the trials of repeated batches that do not reach a steady state: first only their warm-up, which
/// costs less, and then their slices too. Returns `false` if the trials are long already.
pub fn lengthen_trials(design: &mut TrialDesign) -> bool {
    let is_short = design.compute_trial_seconds() * LENGTHENING_FACTOR <= 2.0 * LONG_TRIAL_SECONDS;
    let max_warm_up_seconds = MAX_WARM_UP_TRIALS * design.compute_trial_seconds();
    if is_short && design.warm_up_seconds < max_warm_up_seconds {
        design.warm_up_seconds =
            (LENGTHENING_FACTOR * design.warm_up_seconds).min(max_warm_up_seconds);
    } else if is_short {
        design.slice_seconds *= LENGTHENING_FACTOR;
    }
    is_short
}

/// Makes the trials run one after another. A server's slices then become one continuous window.
pub fn make_sequential(design: &mut TrialDesign, plan: &Plan, reason: SequentialReason) {
    design.sequential_reason.get_or_insert(reason);
    if let Method::Served(_) = plan.method {
        let trial_seconds = design.compute_trial_seconds();
        resize_slices(design, trial_seconds, trial_seconds);
    }
}

/// The design of a subject with another allocator or other settings: half of the slices. Such a subject is
/// only tested for a large effect. A trial that has to include a stall keeps its length.
pub fn create_variant_design(design: &TrialDesign) -> TrialDesign {
    let slice_count = match design.stall {
        Some(_) => design.slice_count,
        None => design
            .slice_count
            .div_ceil(2)
            .max(design.slice_count.min(2)),
    };
    TrialDesign {
        slice_count,
        ..design.clone()
    }
}

/// The design of a subject that checks the sample length: one slice, at least `multiplier` times as long.
pub fn create_long_slice_design(design: &TrialDesign, multiplier: u32) -> TrialDesign {
    TrialDesign {
        slice_seconds: (design.slice_seconds * f64::from(multiplier)).max(MIN_LONG_SLICE_SECONDS),
        slice_count: 1,
        ..design.clone()
    }
}

/// The design of a counting trial: one short sample.
pub fn create_counting_design(design: &TrialDesign, plan: &Plan) -> TrialDesign {
    let (slice_seconds, warm_up_seconds) = match &plan.method {
        Method::Served(traffic) => {
            let max_seconds = match traffic.pace {
                Pace::Rate(rate) => MAX_COUNTED_REQUESTS / rate,
                Pace::FlatOut => MAX_SERVER_COUNTING_SECONDS.max(design.slice_seconds),
            };
            (
                design.compute_trial_seconds().min(max_seconds),
                design.warm_up_seconds,
            )
        }
        _ => (
            COUNTING_SECONDS.max(design.slice_seconds),
            WARM_UP_FRACTION * COUNTING_SECONDS,
        ),
    };
    TrialDesign {
        slice_seconds,
        slice_count: 1,
        warm_up_seconds,
        sequential_reason: Some(SequentialReason::SingleSample),
        ..TrialDesign::default()
    }
}

#[cfg(test)]
mod tests;
