//! The pilot of a server. A trial's process lives for a fraction of a second, so the pilot first watches
//! each subject for much longer: until it is steady, and until a periodic stall would have shown. It then
//! finds the shortest slice that the subject's latencies allow.

use std::time::Instant;

use anyhow::{Error, Result};
use itertools::Itertools;
use log::debug;

use runoff_protocol::Counter;
use runoff_results::{RecurringStall, SequentialReason, StallObservation, TrialDesign};
use runoff_workload::Traffic;

use super::design::{fit_latencies, fit_stall, make_sequential};
use super::error::is_subject_error;
use super::launcher::{LaunchMode, Launcher};

use super::server_trial::run_with_server_errors;
use super::stall_detection::{OBSERVATION_SECONDS, StallEvidence, detect_stall};
use super::steady_state::WarmUpEstimate;
use super::warm_up_observation::observe_warm_up;
use super::watched_server::{WatchedServer, compute_period_duration};
use crate::scheduler::Participant;

/// Up to this many built-in servers are watched one after another. More take turns, which saves time.
const MAX_SEPARATE_SERVERS: usize = 3;
/// Servers that take turns get periods that are shorter by this factor, so that a stall cannot pass between two.
const SHARED_PERIOD_DIVISOR: f64 = 12.0;
/// The maximum time for which a stall's recurrence is awaited.
const MAX_STALL_OBSERVATION_SECONDS: f64 = 4.0 * OBSERVATION_SECONDS;

/// The end of a warm-up is too gradual to detect, so the estimate is multiplied by this factor.
const WARM_UP_PADDING: f64 = 1.5;

/// The maximum number of slice lengths that are tried.
const MAX_PROFILE_COUNT: usize = 3;

struct ServerPilot<'a> {
    traffic: &'a Traffic,
    participants: &'a [Participant<'a>],
    design: &'a mut TrialDesign,
    failures: Vec<(usize, Error)>,
    is_quick: bool,
    watches_stalls: bool,
}

/// Adapts `design` to `participants`. Returns the index and the error of each one that failed.
pub fn run_server_pilot(
    launcher: &mut Launcher,
    participants: &[Participant<'_>],
    traffic: &Traffic,
    design: &mut TrialDesign,
) -> Result<Vec<(usize, Error)>> {
    let is_quick = launcher.options.quick;
    let case = participants[0].case;
    let watches_stalls = !is_quick
        && !case.is_sweep_placeholder
        && !traffic.measures_backlog()
        && traffic.duration.as_secs_f64() < OBSERVATION_SECONDS;
    let mut pilot = ServerPilot {
        traffic,
        participants,
        design,
        failures: Vec::new(),
        is_quick,
        watches_stalls,
    };
    let (external_indices, built_in_indices): (Vec<_>, Vec<_>) =
        (0..participants.len()).partition(|&index| participants[index].subject.is_server());
    let is_shared = built_in_indices.len() > MAX_SEPARATE_SERVERS
        && launcher.find_resource_shortage(participants)?.is_none();
    let built_in_groups =
        built_in_indices.chunks(if is_shared { built_in_indices.len() } else { 1 });
    for indices in built_in_groups.chain(external_indices.chunks(1)) {
        pilot.examine_group(launcher, indices)?;
    }
    let mut failures = Vec::new();
    for (index, error) in pilot.failures {
        let result = launcher.classify_result::<()>(Err(error), participants[index])?;
        failures.extend(result.err().map(|error| (index, error)));
    }
    Ok(failures)
}

impl ServerPilot<'_> {
    fn examine_group(&mut self, launcher: &mut Launcher, indices: &[usize]) -> Result<()> {
        let mut servers = self.start_servers(launcher, indices)?;
        let is_external = self.participants[indices[0]].subject.is_server();
        if is_external {
            self.fit_warm_up(launcher, &mut servers)?;
        }
        if self.watches_stalls {
            self.watch_stalls(&mut servers)?;
        }
        for _ in 0..MAX_PROFILE_COUNT {
            if launcher.options.slice_time.is_some() || !self.fit_slices(&mut servers)? {
                break;
            }
        }
        self.call_each(&mut servers, |pilot, server| {
            let peak_bytes = server
                .process
                .read_server_usage()?
                .get_counter(Counter::PeakMemory);
            launcher
                .record_peak_memory(pilot.participants[server.index], peak_bytes.unwrap_or(0.0));
            Ok(())
        })
    }

    /// A server that cannot start beside others is left to the first round, which starts it alone.
    fn start_servers(
        &mut self,
        launcher: &mut Launcher,
        indices: &[usize],
    ) -> Result<Vec<WatchedServer>> {
        let group = indices
            .iter()
            .map(|&index| self.participants[index])
            .collect_vec();

        let mut servers = Vec::new();
        for (&index, (process, _)) in indices.iter().zip(launcher.start_group(
            &group,
            self.design,
            LaunchMode::Observed,
            0,
        )?) {
            match process {
                Ok(process) => {
                    let probe = launcher.create_interference_probe(
                        &process,
                        self.participants[index],
                        self.participants,
                    );
                    servers.push(WatchedServer::new(index, process, probe))
                }
                Err(error) if indices.len() == 1 => self.failures.push((index, error)),
                Err(_) => {}
            }
        }
        Ok(servers)
    }

    /// Calls `action` with each of `servers`, and removes those that fail.
    fn call_each(
        &mut self,
        servers: &mut Vec<WatchedServer>,
        mut action: impl FnMut(&mut Self, &mut WatchedServer) -> Result<()>,
    ) -> Result<()> {
        for mut server in std::mem::take(servers) {
            let result = action(self, &mut server);
            match run_with_server_errors(&mut server.process, |_| result) {
                Ok(()) => servers.push(server),
                Err(error) if is_subject_error(&error) => self.failures.push((server.index, error)),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Raises the design's warm-up to what the one external server in `servers` needs.
    fn fit_warm_up(
        &mut self,
        launcher: &mut Launcher,
        servers: &mut Vec<WatchedServer>,
    ) -> Result<()> {
        let period_seconds = compute_period_duration(self.traffic).as_secs_f64();
        let mut estimates = Vec::new();
        let mut observe_server = |pilot: &mut Self, server: &mut WatchedServer| {
            match server.process.instance.plan.start_up.warm_up {
                Some(duration) => {
                    pilot.design.warm_up_seconds = duration.as_secs_f64();
                    server.run_warm_up(pilot.traffic, duration)?;
                }
                None => estimates.push(observe_warm_up(server, pilot.traffic, pilot.is_quick)?),
            }
            let is_doubtful =
                |estimate: &WarmUpEstimate| estimate.period_count > 0 && !estimate.is_conclusive;
            anyhow::Ok(estimates.last().is_some_and(is_doubtful))
        };
        let mut needs_repeat = false;
        self.call_each(servers, |pilot, server| {
            needs_repeat = observe_server(pilot, server)? && !pilot.is_quick;
            Ok(())
        })?;
        if needs_repeat {
            debug!(
                "server pilot: repeating it, because noise of the machine could explain the warm-up"
            );
            let index = servers.remove(0).index;
            *servers = self.start_servers(launcher, &[index])?;
            self.call_each(servers, |pilot, server| {
                observe_server(pilot, server).map(drop)
            })?;
        }
        let period_counts = estimates.iter().map(|estimate| estimate.period_count);
        let period_count = period_counts.min().unwrap_or(0);
        let warm_up_seconds = WARM_UP_PADDING * period_count as f64 * period_seconds;
        debug!(
            "server pilot: {period_count} periods until steady, so the warm-up is at least {warm_up_seconds:.2} s"
        );
        self.design.warm_up_seconds = self.design.warm_up_seconds.max(warm_up_seconds);
        Ok(())
    }

    /// Offers load to `servers` in turn until each is old enough for a stall to have shown, and any stall
    /// has recurred or failed to.
    fn watch_stalls(&mut self, servers: &mut Vec<WatchedServer>) -> Result<()> {
        let divisor = if servers.len() > 1 {
            SHARED_PERIOD_DIVISOR
        } else {
            1.0
        };
        let duration = compute_period_duration(self.traffic).div_f64(divisor);
        let start_time = Instant::now();
        let needs_more_time = |server: &WatchedServer| {
            server.get_watched_seconds() < OBSERVATION_SECONDS
                || server.has_unanswered_request
                    && server.get_watched_seconds()
                        < OBSERVATION_SECONDS + Traffic::GRACE.as_secs_f64()
                || matches!(detect_stall(&server.peaks), StallEvidence::Pending { .. })
        };
        while servers.iter().any(needs_more_time)
            && start_time.elapsed().as_secs_f64() < MAX_STALL_OBSERVATION_SECONDS
        {
            self.call_each(servers, |pilot, server| {
                server.run_period(pilot.traffic, duration).map(drop)
            })?;
        }
        for server in servers {
            let age_seconds = server.get_age_seconds();
            if self
                .design
                .observation
                .is_none_or(|other| age_seconds < other.age_seconds)
            {
                self.design.observation = Some(StallObservation {
                    age_seconds,
                    load_seconds: server.load_seconds,
                });
            }
            if let StallEvidence::Recurring {
                period_seconds,
                duration_seconds,
            } = detect_stall(&server.peaks)
            {
                let subject = self.participants[server.index].subject.name.clone();
                debug!(
                    "server pilot: {subject} stalls for {duration_seconds:.3} s in every {period_seconds:.3} s"
                );
                fit_stall(
                    self.design,
                    RecurringStall {
                        subject,
                        period_seconds,
                        duration_seconds,
                    },
                );
            }
        }
        Ok(())
    }

    /// Lengthens the design's slices if they do not fit one of `servers`. Returns whether another measurement
    /// is needed.
    fn fit_slices(&mut self, servers: &mut Vec<WatchedServer>) -> Result<bool> {
        let mut has_changed = false;
        self.call_each(servers, |pilot, server| {
            if pilot.design.sequential_reason.is_some() {
                return Ok(());
            }
            let profile = server.measure_profile(pilot.traffic, pilot.design)?;
            debug!(
                "server pilot: {} has {profile:.5?} in slices of {} s",
                pilot.participants[server.index].subject.name, pilot.design.slice_seconds
            );
            match profile {
                Some(profile) => has_changed |= fit_latencies(pilot.design, profile),
                None => make_sequential(
                    pilot.design,
                    &server.process.instance.plan,
                    SequentialReason::Backlog,
                ),
            }
            Ok(())
        })?;
        Ok(has_changed && self.design.sequential_reason.is_none())
    }
}
