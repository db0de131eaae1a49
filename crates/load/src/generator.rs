//! Distributes the load over one thread per CPU, and merges the threads' reports. A single thread
//! could not saturate a server with several workers.

use std::iter::once;
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use runoff_workload::{Pace, Traffic, mix, sys};

use crate::codec::Exchange;
use crate::connection::ThreadContext;
use crate::driver::{ClientLoad, ClientSpec, DEFAULT_GROUP_INDEX, HOT_GROUP_INDEX, LoadDriver};
use crate::features::check_protocol_support;
use crate::polling::SpinBarrier;
use crate::sequence::run_with_unused_numbers;
use crate::web::TlsClient;
use crate::{LoadPhase, LoadReport, MockBackend, phases};

const NO_DRIVER_MESSAGE: &str = "the load generator needs at least one connection and one CPU";

/// A load generator with open connections to a server.
pub struct LoadGenerator {
    /// The driver of each thread, with the CPU that the thread is pinned to.
    drivers: Vec<(LoadDriver, usize)>,
}

impl LoadGenerator {
    /// Distributes the connections of `traffic` round-robin over `servers`, and over one thread for
    /// each of `cpus`. Each thread also polls one of `backends`, if there are any. With TLS, a built-in server must
    /// present `certificate`.
    ///
    /// Returns [`Unsupported`](runoff_workload::Unsupported) if `traffic` needs the cargo feature
    /// `web` and it is disabled.
    pub fn connect(
        traffic: &Traffic,
        servers: &[SocketAddr],
        certificate: Option<&[u8]>,
        cpus: &[usize],
        backends: Vec<MockBackend>,
    ) -> Result<Self> {
        check_protocol_support(&traffic.protocol)?;
        let &Traffic {
            connections,
            hot,
            idle,
            ..
        } = traffic;
        let hot_fraction = traffic.hot_share();
        let create_client_spec = |index: usize| ClientSpec {
            server: servers[index % servers.len()],
            load: match index {
                _ if index < hot => Some(ClientLoad {
                    group_index: HOT_GROUP_INDEX,
                    rate_fraction: hot_fraction / hot as f64,
                }),
                _ if index < connections => Some(ClientLoad {
                    group_index: DEFAULT_GROUP_INDEX,
                    rate_fraction: (1.0 - hot_fraction) / (connections - hot) as f64,
                }),
                _ => None,
            },
        };
        let tls = match traffic.protocol.get_first_call() {
            Some(call) if call.tls => Some(Arc::new(TlsClient::new(call, certificate)?)),
            _ => None,
        };
        let exchange = Exchange::new(&traffic.protocol)?;
        let thread_count = cpus.len().min(connections.max(backends.len()));
        let mut backends = backends.into_iter();
        let mut generator = Self {
            drivers: Vec::new(),
        };
        for &cpu in &cpus[..thread_count] {
            let context = ThreadContext::new(exchange.clone(), tls.clone(), thread_count);
            generator.drivers.push((
                LoadDriver::new(context, backends.next(), traffic.deadline)?,
                cpu,
            ));
        }
        // The server calls any of the backends to respond to a connection's first request, so all threads wait.
        generator.run_on_threads(|driver, thread_index, barrier| {
            let clients: Vec<_> = (thread_index as usize..connections + idle)
                .step_by(thread_count)
                .map(create_client_spec)
                .collect();
            phases::connect_clients(driver, &clients, thread_count)?;
            driver.wait_for_threads(barrier)
        })?;
        Ok(generator)
    }

    /// Sets whether a thread without work yields its CPU. On a CPU of its own that would only let other processes delay it.
    pub fn set_idle_yield(&mut self, yields_when_idle: bool) {
        for (driver, _) in &mut self.drivers {
            driver.yields_when_idle = yields_when_idle;
        }
    }

    /// Waits for the responses to all requests in flight, and closes the connections that time out.
    pub fn drain_requests(&mut self) -> Result<()> {
        let drain_requests = |driver: &mut LoadDriver, _, barrier: &SpinBarrier| {
            phases::drain_requests(driver)?;
            driver.wait_for_threads(barrier)
        };
        self.run_on_threads(drain_requests).map(drop)
    }

    /// Runs one period of load. Returns a [`SensitiveError`](crate::SensitiveError) for an
    /// incorrect response, and another error if a built-in server hangs.
    pub fn run_period(
        &mut self,
        phase: LoadPhase,
        pace: Pace,
        duration: Duration,
        seed: u64,
    ) -> Result<LoadReport> {
        let reports = self.run_on_threads(|driver, thread_index, barrier| {
            let seed = mix(mix(seed) ^ thread_index);
            phases::run_period(driver, phase, pace, seed, duration, barrier)
        })?;
        let report = reports.into_iter().reduce(LoadReport::merge_with);
        report.context(NO_DRIVER_MESSAGE)
    }

    /// Calls `task` with each driver and its index, on a thread that is confined to the driver's CPU. The
    /// first driver uses the calling thread, so that a short period does not pay for a thread's start.
    fn run_on_threads<T: Send>(
        &mut self,
        task: impl Fn(&mut LoadDriver, u64, &SpinBarrier) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let barrier = SpinBarrier::new(self.drivers.len());
        // A new thread inherits this mask, and could not start on the one CPU that the first driver occupies.
        if self.drivers.len() > 1 {
            sys::pin_current_thread(&Vec::from_iter(self.drivers.iter().map(|&(_, cpu)| cpu)))?;
        }
        let run_driver = |((driver, cpu), index): (&mut (LoadDriver, usize), u64)| {
            let result =
                sys::pin_current_thread(&[*cpu]).and_then(|()| task(driver, index, &barrier));
            barrier.release_permanently();
            result
        };
        let mut drivers = self.drivers.iter_mut().zip(0..);
        let first_driver = drivers.next().context(NO_DRIVER_MESSAGE)?;
        run_with_unused_numbers(|| {
            thread::scope(|scope| {
                let threads: Vec<_> = drivers
                    .map(|driver| scope.spawn(|| run_driver(driver)))
                    .collect();
                let first_result = run_driver(first_driver);
                let other_results = (threads.into_iter())
                    .map(|thread| thread.join().expect("a panic terminates the process"));
                once(first_result).chain(other_results).collect()
            })
        })
    }
}
