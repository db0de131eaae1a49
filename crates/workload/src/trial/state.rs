//! The state that the roots of a trial share with the driver thread.
//!
//! A trial is a series of samples: a warm-up, timed slices and optionally latency samples. Roots
//! wait here between samples without blocking their workers, so the runtime remains free to
//! schedule them.

use std::any::Any;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::sync::{Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use anyhow::anyhow;
use socket2::Socket;

use crate::server::errors;
use crate::trial::latency::LatencyRecorder;
use crate::trial::start_gate::StartGate;
use crate::{Case, Error, Job, Latencies, Proof, Result, Setup, Unsupported};

/// Runs one job on one runtime, with both types erased. It returns only on failure.
pub type EntryPoint = fn(&'static TrialState) -> Result<()>;

/// The job callbacks that the driver thread invokes, with the job's type erased.
trait JobHooks: Send + Sync {
    fn prepare_batches(&self, batches: Range<u64>);
    fn verify_sample(&self) -> Result<()>;
    fn verify_load(&self) -> Result<Option<u64>>;
    fn get_certificate(&self) -> Option<Vec<u8>>;
}

impl<J: Job> JobHooks for J {
    fn prepare_batches(&self, batches: Range<u64>) {
        Job::prepare_sample(self, batches);
    }

    fn verify_sample(&self) -> Result<()> {
        Job::after_lap(self)
    }

    fn verify_load(&self) -> Result<Option<u64>> {
        Job::after_load(self)
    }

    fn get_certificate(&self) -> Option<Vec<u8>> {
        Job::certificate(self)
    }
}

/// The shared state of one trial. It lives until the trial process exits.
pub struct TrialState {
    /// The job's parameters and worker count.
    pub case: Case,
    /// The runtime's configuration.
    pub setup: Setup,
    /// The socket of each root, in a server job.
    pub(crate) sockets: Vec<Socket>,
    pub(crate) recorders: Vec<LatencyRecorder>,
    /// The driver thread closes it before a sample, if the roots are to start together.
    pub start_gate: StartGate,
    job: OnceLock<&'static dyn JobHooks>,
    state: Mutex<SampleState>,
    changed: Condvar,
}

#[derive(Default)]
struct SampleState {
    /// The batches of the latest sample. Batch numbers continue across samples.
    batches: Range<u64>,
    /// The number of roots that have finished the latest sample.
    finished_roots: usize,
    waiting: HashMap<usize, Waker>,

    result: SampleCompletion,
    failure: Option<Error>,
    accepts_external_clients: bool,
    /// The value that [`Root::pass_on`](crate::Root::pass_on) sent to each root, until it is
    /// received.
    inboxes: HashMap<usize, Box<dyn Any + Send>>,
}

/// The timing and proof of one sample.
#[derive(Clone, Debug, Default)]
pub struct SampleCompletion {
    /// When the first root started.
    pub started: Option<Instant>,
    /// The time from the first root's start to the last root's end.
    pub elapsed: Duration,
    /// The sum of all roots' proofs.
    pub proof: Proof,
}

impl TrialState {
    /// Creates this process's trial state and leaks it.
    pub fn new_leaked(case: Case, setup: Setup, sockets: Vec<Socket>) -> &'static Self {
        Box::leak(Box::new(Self {
            recorders: (0..case.workers)
                .map(|_| LatencyRecorder::default())
                .collect(),
            case,
            setup,
            sockets,
            start_gate: StartGate::default(),
            job: OnceLock::new(),
            state: Mutex::default(),
            changed: Condvar::new(),
        }))
    }

    /// Blocks until every root has finished its set-up or the current sample.
    pub fn wait_for_roots(&self) -> Result<SampleCompletion> {
        let is_running = |state: &mut SampleState| {
            state.finished_roots < self.case.workers && state.failure.is_none()
        };
        let state = self.changed.wait_while(self.lock_state(), is_running);
        let mut state = state.unwrap_or_else(PoisonError::into_inner);
        state.failure.take().map_or(Ok(state.result.clone()), Err)
    }

    /// Starts a sample of `batch_count` batches (at least one) on all roots. Use
    /// [`wait_for_roots`](Self::wait_for_roots) to wait for its end. If `operation_count` is set,
    /// latencies are recorded separately for each half of the operations.
    pub fn start_sample(
        &self,
        batch_count: u64,
        records_latency: bool,
        operation_count: Option<u64>,
    ) {
        for recorder in &self.recorders {
            recorder.reset(
                records_latency,
                operation_count.map(|total| total / self.case.workers as u64),
            );
        }
        let mut state = self.lock_state();
        state.batches = state.batches.end..state.batches.end + batch_count.max(1);
        state.finished_roots = 0;
        state.result = SampleCompletion::default();
        let wakers = Vec::from_iter(state.waiting.drain());
        drop(state);
        wakers.into_iter().for_each(|(_, waker)| waker.wake());
    }

    /// Lets the job prepare the next sample, which has `batch_count` batches. See [`Job::prepare_sample`].
    pub fn prepare_sample(&self, batch_count: u64) {
        let first_batch = self.lock_state().batches.end;
        if let Some(job) = self.job.get() {
            job.prepare_batches(first_batch..first_batch + batch_count.max(1));
        }
    }

    /// Returns whether any sample has been started.
    pub fn has_started_sampling(&self) -> bool {
        !self.lock_state().batches.is_empty()
    }

    /// Runs the job's verification of the last sample, and returns the latencies of its two halves.
    pub fn verify_and_take_latencies(&self) -> Result<[Latencies; 2]> {
        self.job.get().map_or(Ok(()), |job| job.verify_sample())?;
        let halves = self
            .recorders
            .iter()
            .map(|recorder| recorder.take_halves().into());
        let (first, second): (Vec<_>, Vec<_>) = halves.unzip();
        Ok([first, second].map(|half| half.into_iter().sum()))
    }

    /// Runs a server's verification of its stored requests. See [`Job::after_load`].
    pub fn verify_stored_requests(&self) -> Result<Option<u64>> {
        self.job.get().map_or(Ok(None), |job| job.verify_load())
    }

    /// Returns the server's TLS certificate. See [`Job::certificate`].
    pub fn get_certificate(&self) -> Option<Vec<u8>> {
        self.job.get()?.get_certificate()
    }

    /// Returns the number of operations that the job counted as failed since the last call.
    pub fn take_failure_count(&self) -> u64 {
        self.recorders
            .iter()
            .map(|recorder| recorder.failure_count.swap(0, Ordering::Relaxed))
            .sum()
    }

    /// Returns a one-line summary of the accept and connection errors since the last call, such as
    /// "3 accepts failed: Too many open files (os error 24)". Client disconnects are not errors.
    pub fn take_server_errors(&self) -> Option<String> {
        errors::take_summary()
    }

    /// Marks this server as unmeasured, so that a connection whose task cannot be spawned is
    /// dropped and counted instead of failing the trial.
    pub fn allow_external_clients(&self) {
        self.lock_state().accepts_external_clients = true;
    }

    /// Handles a failure to spawn a connection's task. A measured trial fails, because it would
    /// have fewer connections than the case specifies.
    pub(crate) fn report_spawn_failure(&self, reason: Unsupported) {
        if self.lock_state().accepts_external_clients {
            errors::record_error("connection", &reason);
        } else {
            self.report_failure(reason.into());
        }
    }

    /// Fails the trial. Only the first error is kept.
    pub fn report_failure(&self, error: Error) {
        self.lock_state().failure.get_or_insert(error);
        self.changed.notify_all();
    }

    /// Creates the job's shared state, and starts the timer for the runtime's start-up.
    pub(crate) fn create_job<J: Job>(&self) -> Result<&'static J> {
        let job: &'static J = Box::leak(Box::new(J::new(&self.case)?));
        self.job.get_or_init(|| job);
        self.lock_state().result.started = Some(Instant::now());
        Ok(job)
    }

    pub(crate) fn report_root_exit(&self, result: Result<()>) {
        let create_early_exit_error = || {
            anyhow!(
                "the job returned while `next_batch` still had \
                                                  batches"
            )
        };
        self.report_failure(result.err().unwrap_or_else(create_early_exit_error));
    }

    /// Records that a root has finished its set-up or the current sample.
    pub(crate) fn report_root_finished(&self, proof: Proof) {
        let now = Instant::now();
        let mut state = self.lock_state();
        let elapsed = state
            .result
            .started
            .map_or(Duration::ZERO, |started| now - started);
        state.result.elapsed = state.result.elapsed.max(elapsed);
        state.result.proof += proof;
        state.finished_roots += 1;
        if state.finished_roots == self.case.workers {
            drop(state);
            self.changed.notify_all();
        }
    }

    /// Polls for a sample that starts at `next_batch`. The first root to pass the start gate starts the
    /// clock.
    pub(crate) fn poll_sample(
        &self,
        root_index: usize,
        next_batch: u64,
        cx: &Context<'_>,
    ) -> Poll<Range<u64>> {
        let mut state = self.lock_state();
        if state.batches.end == next_batch {
            state.waiting.insert(root_index, cx.waker().clone());
            return Poll::Pending;
        }
        let batches = state.batches.clone();
        drop(state);
        self.start_gate.wait_until_open();
        self.lock_state()
            .result
            .started
            .get_or_insert_with(Instant::now);
        Poll::Ready(batches)
    }

    pub(crate) fn send_to_root(&self, root_index: usize, value: Box<dyn Any + Send>) {
        let mut state = self.lock_state();
        state.inboxes.insert(root_index, value);
        let waker = state.waiting.remove(&root_index);
        drop(state);
        waker.into_iter().for_each(Waker::wake);
    }

    pub(crate) fn poll_inbox(
        &self,
        root_index: usize,
        cx: &Context<'_>,
    ) -> Poll<Box<dyn Any + Send>> {
        let mut state = self.lock_state();
        let value = state.inboxes.remove(&root_index);
        if value.is_none() {
            state.waiting.insert(root_index, cx.waker().clone());
        }
        value.map_or(Poll::Pending, Poll::Ready)
    }

    fn lock_state(&self) -> MutexGuard<'_, SampleState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
