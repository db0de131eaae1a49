//! A root task's interface to its trial. A job takes batches and submits its proof through it, and
//! never starts or stops the clock itself.

use std::future::poll_fn;
use std::ops::Range;

use anyhow::{Context, anyhow};
use socket2::Socket;

use crate::{Proof, Result, Stopwatch, TrialState};

/// Supplies batches to a root task and collects its proof.
pub struct Root {
    trial: &'static TrialState,
    index: usize,
    batches: Range<u64>,
    proof: Proof,
}

impl Root {
    pub(crate) fn new(trial: &'static TrialState, index: usize) -> Self {
        Self {
            trial,
            index,
            batches: 0..0,
            proof: Proof::default(),
        }
    }

    pub(crate) fn trial_state(&self) -> &'static TrialState {
        self.trial
    }

    /// Returns the zero-based index of this root.
    pub fn index(&self) -> usize {
        self.index
    }

    /// Returns the next batch number. The first call ends the set-up. Between samples it waits, off
    /// the clock. The trial process exits during that wait, so teardown is never timed.
    pub async fn next_batch(&mut self) -> Option<u64> {
        if self.batches.is_empty() {
            self.batches = self.next_sample().await;
        }
        self.batches.next()
    }

    /// Reports the current sample as finished, waits for the next, and returns its batch range.
    pub(crate) async fn next_sample(&mut self) -> Range<u64> {
        self.trial
            .report_root_finished(std::mem::take(&mut self.proof));
        let batches = poll_fn(|cx| self.trial.poll_sample(self.index, self.batches.end, cx)).await;
        self.batches = batches.end..batches.end;
        batches
    }

    /// Adds `ops` completed operations and their `checksum` to this root's proof.
    #[inline]
    pub fn prove(&mut self, ops: u64, checksum: u64) {
        self.proof += Proof::new(ops, checksum);
    }

    /// Returns the latency stopwatch for this root and its tasks.
    pub fn stopwatch(&self) -> Stopwatch {
        Stopwatch(&self.trial.recorders[self.index])
    }

    /// Sends `value` to the next root in a ring, and returns the previous root's value. Call it
    /// during set-up.
    pub async fn pass_on<T: Send + 'static>(&mut self, value: T) -> Result<T> {
        let next_index = (self.index + 1) % self.trial.case.workers;
        self.trial.send_to_root(next_index, Box::new(value));
        let value = poll_fn(|cx| self.trial.poll_inbox(self.index, cx)).await;
        let value = value.downcast();
        Ok(*value.map_err(|_| anyhow!("the roots called `pass_on` with different types"))?)
    }

    /// Returns this root's bound socket, in a job that serves the load generator.
    pub fn socket<S: From<Socket>>(&self) -> Result<S> {
        let socket = self.trial.sockets.get(self.index);
        Ok(socket
            .context("only a job with `Method::Served` has a socket")?
            .try_clone()?
            .into())
    }

    /// Marks the end of a server's set-up, after which the load generator starts sending requests.
    pub fn ready(&self) {
        self.trial.report_root_finished(Proof::default());
    }
}
