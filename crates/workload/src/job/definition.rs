//! The static definition of a job: its description, plan and expected proof. The harness sees
//! nothing else of a job, so it can verify the work without starting a runtime.

use std::iter::Sum;
use std::net::SocketAddr;
use std::ops::{AddAssign, Range};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Param, Params, Plan, Result, Value};

/// A workload that is written once for all runtimes. A value of this type is the state that the
/// roots of one trial share.
pub trait Job: Sized + Send + Sync + 'static {
    /// The description used by `runoff list`, the docs and the report.
    const ABOUT: About;

    /// The job's report section. If `None`, the job's family forms its own section.
    const CATEGORY: Option<Category> = None;

    /// Increment this when the job does different work for the same parameters. Results of
    /// different revisions are never compared, between two builds or between two runs.
    const REVISION: u32 = 1;

    /// Creates the state that the roots share, in the trial process and off the clock.
    fn new(case: &Case) -> Result<Self>;

    /// Returns the measurement method and resource requirements of a case. An error rejects the
    /// case before any trial runs.
    fn plan(_case: &Case) -> Result<Plan> {
        Ok(Plan::repeated())
    }

    /// Returns the proof that all roots together must produce per batch. The harness computes it in
    /// its own process, without a runtime. A server needs none: the load generator verifies every
    /// response.
    fn expected(_case: &Case) -> Proof {
        Proof::default()
    }

    /// Returns the additional checksum of the given batches, for jobs whose batches differ.
    fn varying_checksum(_case: &Case, _batches: Range<u64>) -> u64 {
        0
    }

    /// Runs before each sample of these `batches`, off the clock and outside the runtime.
    fn prepare_sample(&self, _batches: Range<u64>) {}

    /// Runs after each sample, off the clock, for checks that would distort the measurement.
    fn after_lap(&self) -> Result<()> {
        Ok(())
    }

    /// Runs after each load period of a server, off the clock. A server that stores its requests
    /// verifies them here, and returns how many it has verified since the last call.
    fn after_load(&self) -> Result<Option<u64>> {
        Ok(None)
    }

    /// Returns the DER certificate of a TLS server. It is the only one that the load generator
    /// trusts.
    fn certificate(&self) -> Option<Vec<u8>> {
        None
    }
}

/// The user-facing description of a job.
#[derive(Clone, Copy, Debug)]
pub struct About {
    /// The job's name, as `family/name`.
    pub name: &'static str,
    /// What the job measures, in one or two sentences.
    pub measures: &'static str,
    /// What the job does not measure.
    pub leaves_out: &'static str,
    /// The unit of work, as a singular noun.
    pub operation: &'static str,
    /// The supported worker counts.
    pub workers: Workers,
    /// The job's parameters.
    pub params: &'static [Param],
}

/// The kind of work that a job measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Category {
    /// An HTTP server with a minimal parser.
    HttpServer,
    /// An HTTP server on production libraries.
    HttpStack,
    /// The latency of a task that competes with other tasks.
    TailLatency,
    /// CPU-bound computation.
    Cpu,
    /// File operations.
    Files,
    /// A network server that writes its requests to a disk.
    StorageServer,
    /// Spawning and scheduling tasks.
    Tasks,
    /// Timers and timeouts.
    Timers,
    /// Channels and locks.
    Messaging,
    /// TCP and UDP without an application protocol.
    Sockets,
}

/// The worker counts that a job supports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Workers {
    /// Exactly one worker.
    One,
    /// Any number of workers. The default is one.
    Any,
    /// Any number of workers. The job measures scaling, so by default it runs on one core and on
    /// all cores.
    Scaling,
}

/// A job's parameters and worker count.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Case {
    /// The job's name.
    #[serde(skip)]
    pub job: String,
    /// A value for each of the job's parameters.
    pub params: Params,
    /// The number of workers, which equals the number of roots.
    pub workers: usize,
    /// The random seed, which is the same for every subject.
    pub seed: u64,
    /// The path of the data file that the job's [`Plan`] requested. Set only in a trial.
    pub file: PathBuf,
    /// The paths of the remaining data files, if the plan requested several.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub further_files: Vec<PathBuf>,
    /// The address of the mock backend that the plan requested. Set only in a trial.
    pub back_end: Option<SocketAddr>,
}

impl Case {
    /// Returns the value of the [`Kind::Roots`](crate::Kind::Roots) parameter `name`. It can exceed
    /// `workers`, so declare it in the plan's [`Needs::workers`](crate::Needs::workers).
    pub fn roots(&self, name: &str) -> usize {
        match self.params.0.get(name) {
            Some(Value::Word(_)) => self.workers,
            _ => self.params.size(name),
        }
    }
}

/// The operation count and checksum that verify completed work. Proofs can be added; checksums
/// wrap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Proof {
    /// The number of completed operations.
    pub ops: u64,
    /// The wrapping sum of the operations' results.
    pub checksum: u64,
}

impl Proof {
    /// Creates a proof of `ops` operations with this `checksum`.
    pub fn new(ops: u64, checksum: u64) -> Self {
        Self { ops, checksum }
    }

    /// Creates a proof with one operation for each of `results`.
    pub fn of(results: impl IntoIterator<Item = u64>) -> Self {
        results.into_iter().map(|result| Self::new(1, result)).sum()
    }

    /// Returns the proof of `count` repetitions of this work.
    pub fn times(self, count: u64) -> Self {
        Self::new(self.ops * count, self.checksum.wrapping_mul(count))
    }

    /// Returns the proof of this work done once by each root of `case`.
    pub fn per_root(self, case: &Case) -> Self {
        self.times(case.workers as u64)
    }
}

impl AddAssign for Proof {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.ops += other.ops;
        self.checksum = self.checksum.wrapping_add(other.checksum);
    }
}

impl Sum for Proof {
    fn sum<I: Iterator<Item = Self>>(proofs: I) -> Self {
        let mut total = Self::default();
        proofs.for_each(|proof| total += proof);
        total
    }
}
