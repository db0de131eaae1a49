//! Handles the harness's requests to the load generator and the mock backend. The two share a
//! thread once the generator has connected, because two busy-polling threads on one core would
//! delay each other.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, ensure};

use crate::{GeneratorRequest, GeneratorResponse, LoadGenerator, MockBackend};

/// The state of a generator process between requests.
pub struct GeneratorService {
    cpus: Vec<usize>,
    shares_cpus: bool,
    backends: Vec<BackendThread>,
    generator: Option<LoadGenerator>,
}

impl GeneratorService {
    /// Starts serving `backends`, at most one for each of `cpus`. The generator will run one thread on each of `cpus`.
    pub fn new(cpus: Vec<usize>, shares_cpus: bool, backends: Vec<MockBackend>) -> Self {
        Self {
            cpus,
            shares_cpus,
            backends: backends
                .into_iter()
                .map(BackendThread::spawn_with_backend)
                .collect(),
            generator: None,
        }
    }

    /// Executes `request`, and returns its response.
    pub fn handle_request(&mut self, request: GeneratorRequest) -> Result<GeneratorResponse> {
        Ok(match request {
            GeneratorRequest::Connect {
                traffic,
                servers,
                certificate,
            } => {
                let backends = self.stop_backend_threads();
                let generator = self.generator.insert(LoadGenerator::connect(
                    &traffic,
                    &servers,
                    certificate.as_deref(),
                    &self.cpus,
                    backends,
                )?);
                generator.set_idle_yield(self.shares_cpus);
                GeneratorResponse::Connected
            }
            GeneratorRequest::Drain => {
                let generator = self
                    .generator
                    .as_mut()
                    .context("the load generator has not received a `connect` request")?;
                generator.drain_requests()?;
                GeneratorResponse::Drained
            }
            GeneratorRequest::RunPeriod {
                phase,
                pace,
                duration,
                seed,
            } => {
                let generator = self
                    .generator
                    .as_mut()
                    .context("the load generator has not received a `connect` request")?;
                GeneratorResponse::PeriodReport(
                    generator.run_period(phase, pace, duration, seed)?.into(),
                )
            }
            GeneratorRequest::StopBackend => {
                let mut backends = self.stop_backend_threads();
                ensure!(!backends.is_empty(), "no mock backend is running");
                GeneratorResponse::BackendDelays(
                    backends.iter_mut().map(MockBackend::take_delays).sum(),
                )
            }
        })
    }

    fn stop_backend_threads(&mut self) -> Vec<MockBackend> {
        self.backends
            .drain(..)
            .map(BackendThread::into_backend)
            .collect()
    }
}

/// A thread that polls the mock backend until a generator takes it over.
struct BackendThread {
    should_stop: Arc<AtomicBool>,
    thread: JoinHandle<MockBackend>,
}

impl BackendThread {
    fn spawn_with_backend(mut backend: MockBackend) -> Self {
        let should_stop = Arc::new(AtomicBool::new(false));
        let stop_flag = should_stop.clone();
        let thread = thread::spawn(move || {
            while !stop_flag.load(Ordering::Relaxed) {
                backend
                    .process_events()
                    .unwrap_or_else(|error| panic!("{error:#}"));
            }
            backend
        });
        Self {
            should_stop,
            thread,
        }
    }

    /// Stops the thread, and returns its backend.
    fn into_backend(self) -> MockBackend {
        self.should_stop.store(true, Ordering::Relaxed);
        self.thread.join().expect("a panic terminates the process")
    }
}
