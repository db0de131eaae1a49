//! The event loop of one generator thread. The pace and the protocol are parameters of the loop, so
//! that every server job is loaded and measured in the same way.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;
use runoff_workload::{Latencies, Pace, Protocol, Traffic, mix};

use crate::codec::ValidResponse;
use crate::connection::{InFlightRequest, LogicalConnection, ThreadContext};
use crate::polling::{Poller, SpinBarrier};
use crate::timing::{AdaptiveTimeout, ArrivalSchedule};
use crate::{FailureKind, LoadReport, MockBackend, RequestFailure};

/// The timeout after which a datagram counts as lost.
const DATAGRAM_TIMEOUT: Duration = Duration::from_millis(250);
/// How often the timeouts of datagrams and of closing sockets are checked.
const TIMER_INTERVAL: Duration = Duration::from_millis(25);

/// The group of the clients that are neither hot nor idle.
pub const DEFAULT_GROUP_INDEX: usize = 0;
/// The group of the hot clients, which send most of the requests.
pub const HOT_GROUP_INDEX: usize = 1;

/// The configuration of one client.
pub struct ClientSpec {
    pub server: SocketAddr,
    /// `None` for an idle client, which sends only the request that opens its connection.
    pub load: Option<ClientLoad>,
}

/// A client's part of the load.
#[derive(Clone, Copy)]
pub struct ClientLoad {
    /// The group whose schedule the client serves.
    pub group_index: usize,
    /// The fraction of the total request rate that the client adds to its group.
    pub rate_fraction: f64,
}

struct ClientState {
    connection: LogicalConnection,
    group_index: Option<usize>,
    /// Whether the client has sent a request in this period.
    has_sent: bool,
    /// Whether the client has received a response of any status in this period.
    has_response: bool,
}

/// Clients that share one schedule of requests.
#[derive(Default)]
struct ClientGroup {
    rate_fraction: f64,
    /// One entry for each further request that a client may have in flight: the client's index, and
    /// the time at which the slot became free. Oldest first.
    free_slots: VecDeque<(usize, Instant)>,
}

pub struct LoadDriver {
    poller: Poller,
    clients: Vec<ClientState>,
    groups: [ClientGroup; 2],
    /// Polled in this loop, because a separate thread on the same core would have to wait for the
    /// CPU.
    pub backend: Option<MockBackend>,
    pub context: ThreadContext,
    pub timeout: AdaptiveTimeout,
    pub report: LoadReport,
    pub yields_when_idle: bool,
    /// See [`Traffic::deadline`]. A request that is still unsent at its deadline fails.
    deadline: Option<Duration>,
    /// The number of requests in flight, including those of earlier periods.
    in_flight_count: usize,
    /// The number of requests in flight that were sent in this period.
    period_in_flight_count: usize,
    last_request_id: u64,
    /// When timeouts are next checked. `None` while nothing can time out.
    next_timeout_check: Option<Instant>,
    period_start: Instant,
    /// The scheduled send times of the period's lead-in.
    lead_in: Range<Instant>,
    /// When each half of the planned duration ends.
    half_end_times: [Instant; 2],
}

impl LoadDriver {
    pub fn new(
        context: ThreadContext,
        backend: Option<MockBackend>,
        deadline: Option<Duration>,
    ) -> Result<Self> {
        let now = Instant::now();
        let is_udp = matches!(context.exchange.protocol, Protocol::Datagram(_));
        Ok(Self {
            poller: Poller::new()?,
            clients: Vec::new(),
            groups: Default::default(),
            backend,
            context,
            timeout: AdaptiveTimeout::new(),
            report: LoadReport::default(),
            yields_when_idle: false,
            deadline,
            in_flight_count: 0,
            period_in_flight_count: 0,
            last_request_id: 0,
            next_timeout_check: is_udp.then_some(now),
            period_start: now,
            lead_in: now..now,
            half_end_times: [now; 2],
        })
    }

    /// The time after a measured period's duration in which responses are still accepted.
    pub fn get_grace_period(&self) -> Duration {
        Traffic::GRACE.max(self.deadline.unwrap_or_default())
    }

    pub fn in_flight_count(&self) -> usize {
        self.in_flight_count
    }

    pub fn period_in_flight_count(&self) -> usize {
        self.period_in_flight_count
    }

    /// Adds a client, and sends its first request so that the server accepts its connection.
    pub fn add_client(&mut self, spec: &ClientSpec) -> Result<()> {
        let index = self.clients.len();
        let group_index = spec.load.map(|load| {
            self.groups[load.group_index].rate_fraction += load.rate_fraction;
            load.group_index
        });
        self.clients.push(ClientState {
            connection: LogicalConnection::new(spec.server, index),
            group_index,
            has_sent: false,
            has_response: false,
        });
        self.enqueue_request(index, Instant::now(), Instant::now())?;
        self.drive_client(index)
    }

    /// Allows each client as many requests in flight as the protocol's depth.
    pub fn enable_full_depth(&mut self) {
        for _ in 1..self.context.exchange.protocol.depth() {
            (0..self.clients.len()).for_each(|index| self.release_slot(index, Instant::now()));
        }
    }

    /// See [`LogicalConnection::reconnect_if_pending`].
    pub fn reconnect_if_pending(&mut self, index: usize) -> Result<bool> {
        let connection = &mut self.clients[index].connection;
        connection.reconnect_if_pending(&self.context, self.poller.get_registry())
    }

    /// Polls the mock backend until all threads have reached `barrier`.
    pub fn wait_for_threads(&mut self, barrier: &SpinBarrier) -> Result<()> {
        let have_all_arrived = barrier.record_arrival();
        while !have_all_arrived() {
            self.backend
                .as_mut()
                .map(MockBackend::process_events)
                .transpose()?;
            if self.yields_when_idle {
                std::thread::yield_now();
            }
        }
        Ok(())
    }

    /// Clears the counts and allocates the histograms, which has to happen before the clock starts.
    pub fn reset_report(&mut self) {
        self.report = LoadReport {
            latencies: Latencies::with_preallocation(),
            half_latencies: [(); 2].map(|()| Latencies::with_preallocation()),
            send_delays: Latencies::with_preallocation(),
            request_latencies: (self.context.exchange.protocol.get_mix().iter())
                .map(|_| Latencies::with_preallocation())
                .collect(),
            ..LoadReport::default()
        };
        for client in &mut self.clients {
            client.has_sent = false;
            client.has_response = false;
        }
        self.backend.as_mut().map(MockBackend::take_delays);
    }

    /// Starts a period, and returns its start time. Only a warm-up period can inherit requests in
    /// flight. An inherited request is counted if it completes during the period, but the period
    /// does not wait for it.
    pub fn start_period(&mut self, lead_in: Duration, duration: Duration) -> Instant {
        let start = Instant::now();
        self.period_start = start;
        self.lead_in = start..start + lead_in;
        self.half_end_times = [start + duration / 2, start + duration];
        self.period_in_flight_count = 0;
        self.timeout.start_period();
        start
    }

    /// Creates each group's schedule for this period.
    pub fn create_schedules(&mut self, pace: Pace, seed: u64) -> [ArrivalSchedule; 2] {
        // Every subject gets the same request IDs, regardless of the number of warm-up requests.
        self.last_request_id = mix(seed) >> 1;
        [DEFAULT_GROUP_INDEX, HOT_GROUP_INDEX].map(|group_index| {
            let rate_fraction = self.groups[group_index].rate_fraction;
            let end = self.half_end_times[1];
            ArrivalSchedule::new(
                pace,
                rate_fraction,
                seed ^ group_index as u64,
                self.period_start,
                end,
            )
        })
    }

    /// Counts this period's requests that are in flight or unsent as timeouts.
    pub fn end_period(&mut self, schedules: &mut [ArrivalSchedule], now: Instant) {
        let clients = self.clients.iter();
        let in_flight_requests: Vec<_> = clients
            .flat_map(|client| &client.connection.requests)
            .filter(|request| request.send_time >= self.period_start)
            .map(|request| (request.id, request.scheduled_time))
            .collect();
        for (request_id, scheduled_time) in in_flight_requests {
            self.record_failure(request_id, scheduled_time, FailureKind::Timeout.into());
        }
        for schedule in schedules {
            self.fail_unsent_requests(schedule, now);
        }
        let is_unserved = |client: &&ClientState| client.has_sent && !client.has_response;
        self.report.unserved_connections = self.clients.iter().filter(is_unserved).count() as u64;
    }

    /// Counts the requests of `schedule` that are due at `due_time` as timeouts.
    fn fail_unsent_requests(&mut self, schedule: &mut ArrivalSchedule, due_time: Instant) {
        while let Some(scheduled_time) = schedule.take_send_time(due_time) {
            self.last_request_id += 1;
            self.record_failure(
                self.last_request_id,
                scheduled_time,
                FailureKind::Timeout.into(),
            );
        }
    }

    /// Acknowledges the last response of each connection that this period used. The timers of these
    /// acknowledgements would otherwise fire together 40 ms later, on the server's CPU and in another server's
    /// slice, and add half a millisecond to its tail latency.
    pub fn flush_delayed_acks(&self) {
        for client in self.clients.iter().filter(|client| client.has_sent) {
            client.connection.flush_delayed_acks();
        }
    }

    /// Sends the scheduled requests and handles the ready sockets, without blocking. Returns
    /// whether there was any work.
    pub fn process_events(&mut self, schedules: &mut [ArrivalSchedule]) -> Result<bool> {
        let previous_request_id = self.last_request_id;
        self.send_scheduled_requests(schedules)?;
        let mut has_progressed = self
            .backend
            .as_mut()
            .map_or(Ok(false), MockBackend::process_events)?;
        self.poller.poll_events()?;
        while let Some(event) = self.poller.pop_event() {
            has_progressed = true;
            let index = LogicalConnection::get_client_index(event);
            self.clients[index].connection.record_event(event);
            self.drive_client(index)?;
            self.send_scheduled_requests(schedules)?;
        }
        if self
            .next_timeout_check
            .is_some_and(|time| time <= Instant::now())
        {
            self.check_timeouts();
        }
        has_progressed |= self.last_request_id != previous_request_id;
        if self.yields_when_idle && !has_progressed {
            std::thread::yield_now();
        }
        Ok(has_progressed)
    }

    fn send_scheduled_requests(&mut self, schedules: &mut [ArrivalSchedule]) -> Result<()> {
        for (group_index, schedule) in schedules.iter_mut().enumerate() {
            if let Some(deadline) = self.deadline.filter(|_| schedule.is_paced()) {
                self.fail_unsent_requests(schedule, Instant::now() - deadline);
            }
            // Consecutive requests on one connection are sent in one write.
            let mut unflushed_index = None;
            // The loop is bounded, because a failed send frees its slot immediately.
            for _ in 0..self.groups[group_index].free_slots.len() {
                let next_index = self.groups[group_index].free_slots[0].0;
                if let Some(index) = unflushed_index.take_if(|index| *index != next_index) {
                    self.drive_client(index)?;
                }
                let now = Instant::now();
                let Some(scheduled_time) = schedule.take_send_time(now) else {
                    break;
                };
                let (index, free_since) = self.groups[group_index]
                    .free_slots
                    .pop_front()
                    .expect("the loop is bounded by the queue's length");
                if schedule.is_paced() {
                    // Waiting for a free connection is the server's delay, not the generator's.
                    self.report
                        .send_delays
                        .record(now - scheduled_time.max(free_since));
                }
                self.enqueue_request(index, scheduled_time, now)?;
                unflushed_index = Some(index);
            }
            unflushed_index
                .map(|index| self.drive_client(index))
                .transpose()?;
        }
        Ok(())
    }

    fn enqueue_request(
        &mut self,
        index: usize,
        scheduled_time: Instant,
        now: Instant,
    ) -> Result<()> {
        self.last_request_id += 1;
        self.in_flight_count += 1;
        self.period_in_flight_count += 1;
        let client = &mut self.clients[index];
        client.has_sent = true;
        let request = InFlightRequest::new(self.last_request_id, scheduled_time, now);
        (client.connection).enqueue_request(request, &self.context, self.poller.get_registry())
    }

    fn drive_client(&mut self, index: usize) -> Result<()> {
        let connection = &mut self.clients[index].connection;
        connection.drive_io(&mut self.context, self.poller.get_registry())?;
        if connection.is_closing() && self.next_timeout_check.is_none() {
            self.next_timeout_check = Some(Instant::now() + TIMER_INTERVAL);
        }
        self.record_outcomes(index);
        Ok(())
    }

    fn check_timeouts(&mut self) {
        let now = Instant::now();
        let mut needs_timer = matches!(self.context.exchange.protocol, Protocol::Datagram(_));
        if needs_timer {
            self.abort_timed_out_requests(DATAGRAM_TIMEOUT, FailureKind::DatagramLost);
        }
        for ClientState { connection, .. } in &mut self.clients {
            connection.close_timed_out_socket(now, &mut self.context);
            needs_timer |= connection.is_closing();
        }
        self.next_timeout_check = needs_timer.then_some(now + TIMER_INTERVAL);
    }

    /// Resets each connection whose oldest request is older than `timeout`, and fails its requests
    /// with `kind`. Returns whether any connection was reset.
    pub fn abort_timed_out_requests(&mut self, timeout: Duration, kind: FailureKind) -> bool {
        let now = Instant::now();
        let previous_in_flight_count = self.in_flight_count;
        for index in 0..self.clients.len() {
            let connection = &mut self.clients[index].connection;
            let oldest = connection.requests.front();
            if oldest.is_some_and(|request| now - request.send_time > timeout) {
                connection.abort_requests(kind, &mut self.context);
                self.record_outcomes(index);
            }
        }
        self.in_flight_count < previous_in_flight_count
    }

    /// Adds the new outcomes of the client at `index` to the report.
    fn record_outcomes(&mut self, index: usize) {
        if self.context.outcomes.is_empty() {
            return;
        }
        let now = Instant::now();
        while let Some((request, result)) = self.context.outcomes.pop() {
            self.in_flight_count -= 1;
            self.release_slot(index, now);
            if result.is_ok() {
                self.timeout.record_response(now - request.send_time);
            }
            if request.send_time >= self.period_start {
                self.period_in_flight_count -= 1;
            }
            self.clients[index].has_response |= result.is_ok();
            match result {
                Ok(ValidResponse::Correct { body_size }) => {
                    let latency = now - request.scheduled_time;
                    self.report.success_count += 1;
                    self.report.response_bytes += body_size;
                    self.report.longest_latency = self.report.longest_latency.max(latency);
                    if self.lead_in.contains(&request.scheduled_time) {
                        continue;
                    }
                    self.record_latency(request.id, latency);
                    self.report.timely_count += u64::from(Some(latency) <= self.deadline);
                    if let Some(half_index) = self.half_end_times.iter().position(|&end| now < end)
                    {
                        self.report.half_latencies[half_index].record(latency);
                    }
                }
                Ok(ValidResponse::Unavailable(failure)) | Err(failure) => {
                    self.record_failure(request.id, request.scheduled_time, failure);
                }
            }
        }
    }

    fn release_slot(&mut self, index: usize, free_since: Instant) {
        if let Some(group_index) = self.clients[index].group_index {
            self.groups[group_index]
                .free_slots
                .push_back((index, free_since));
        }
    }

    /// The latency of a failed request extends to the end of the grace period.
    fn record_failure(
        &mut self,
        request_id: u64,
        scheduled_time: Instant,
        failure: RequestFailure,
    ) {
        self.report.add_failures(failure, 1);
        self.record_latency(
            request_id,
            self.half_end_times[1] + self.get_grace_period() - scheduled_time,
        );
    }

    fn record_latency(&mut self, request_id: u64, latency: Duration) {
        self.report.latencies.record(latency);
        let kind_index = self.context.exchange.select_kind(request_id);
        if let Some(latencies) = self.report.request_latencies.get_mut(kind_index) {
            latencies.record(latency);
        }
    }
}
