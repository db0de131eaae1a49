//! The measurement method and resource requirements of a case. A job declares them in advance, so
//! that a case that cannot run is rejected before any trial starts.

use std::time::Duration;

use crate::data_file::DataFile;
use crate::{BackEnd, Facts, Feature, Traffic};

/// The measurement method and resource requirements of a case.
#[derive(Clone, Debug)]
pub struct Plan {
    /// How a trial is measured.
    pub method: Method,
    /// The primary metric, on which verdicts are based.
    pub primary: Primary,
    /// Additional metrics that get verdicts, if the method measures them.
    pub also_judged: &'static [Primary],
    /// The requirements on the runtime and the machine.
    pub needs: Needs,
    /// The estimated duration of one batch, if it depends on the parameters. It extends the
    /// timeout.
    pub lasts: Duration,
    /// Whether a batch that is timed only once may also be run beforehand as a warm-up.
    pub warms_up: bool,
    /// Whether an extra trial, excluded from the statistics, records a timeline.
    pub traced: bool,
    /// The mock backend that the job calls.
    pub back_end: Option<BackEnd>,
    /// How a server's connections reach its workers.
    pub distribution: Distribution,
    /// The start-up options of an external server.
    pub start_up: StartUp,
    /// A `(substring, advice)` pair: `advice` is shown for an error that contains `substring`.
    pub advice: Option<(&'static str, &'static str)>,
    /// A one-sentence description of the case's mode, shown above its timeline.
    pub story: Option<&'static str>,
}

/// The start-up options of an external server.
#[derive(Clone, Copy, Debug)]
pub struct StartUp {
    /// The timeout for the server to listen and respond.
    pub limit: Duration,
    /// The duration of the warm-up load. If `None`, a pilot determines it.
    pub warm_up: Option<Duration>,
}

/// How a server's connections reach its roots, each of which has a listener.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distribution {
    /// Each root has its own port, and the load generator connects to them in turn.
    Even,
    /// The same, but the first root gets three times as many connections as each other one.
    Skewed,
    /// The roots share one port through `SO_REUSEPORT`, so the kernel chooses by a hash.
    Reuseport,
}

impl Distribution {
    /// Repeats the `addresses` of the roots, so that connecting to them in turn gives this distribution.
    pub fn weigh_addresses<T: Copy>(self, addresses: &[T]) -> Vec<T> {
        match (self, addresses) {
            (Self::Skewed, &[first, ..]) => [addresses, &[first; 2]].concat(),
            _ => addresses.into(),
        }
    }
}

/// How a trial is measured.
#[derive(Clone, Debug)]
pub enum Method {
    /// Warms up, then repeats the batch in timed slices, between which other subjects have their turns.
    Repeated {
        /// The minimum duration of a meaningful trial. A slice takes at least half of it.
        shortest: Duration,
        /// Whether an additional sample records per-operation latency, so that the timed samples do
        /// not pay for reading the clock.
        latency: bool,
    },
    /// Runs one batch, which may time its operations.
    Once,
    /// Runs one batch that leaves resources allocated, and measures their memory and CPU usage.
    Held,
    /// Times the runtime's start-up and the roots' set-up, during which the roots submit their
    /// proofs.
    Startup,
    /// Serves the load generator.
    Served(Traffic),
    /// Runs one batch in one trial, with no rounds and no verdict.
    Check {
        /// The theoretical time per operation.
        ideal: Duration,
        /// A one-sentence description of the outcome that the checksum verifies.
        outcome: String,
    },
}

/// A metric on which verdicts are based.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Primary {
    /// Wall time per operation.
    TimePerOp,
    /// Operations per second.
    Throughput,
    /// Correct responses per second that arrive within a deadline.
    Goodput,
    /// The highest rate that meets an objective.
    Capacity,
    /// CPU time per operation.
    CpuPerOp,
    /// Memory per operation.
    MemoryPerOp,
    /// Peak memory usage.
    PeakMemory,
    /// Median latency.
    P50,
    /// Tail latency, where there are too few samples for p99.
    P90,
    /// Tail latency.
    P99,
}

/// The resource requirements of a case, summed over all roots.
#[derive(Clone, Debug, Default)]
pub struct Needs {
    /// The required runtime features.
    pub features: Vec<Feature>,
    /// The minimum number of workers.
    pub workers: usize,
    /// The number of concurrent tasks.
    pub tasks: u64,
    /// Bytes of memory, excluding the tasks themselves.
    pub memory: u64,
    /// The number of open files and sockets in one process.
    pub descriptors: u64,
    /// A file to read or write.
    pub file: Option<DataFile>,
    /// Whether the job calls `spawn_urgent`.
    pub urgent: bool,
    /// Whether blocking pools get dedicated CPUs.
    pub pool: PoolCpus,
}

/// Where the threads of blocking pools run. See [`pool`](crate::pool).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PoolCpus {
    /// On the workers' CPUs, because the job does not measure the pool.
    #[default]
    Shared,
    /// On spare cores, if the machine has any.
    SpareIfAny,
    /// On spare cores, which are required: without them the case would not measure the runtime.
    Spare,
}

impl Needs {
    /// Returns the reason why the runtime with these `facts` cannot meet the requirements on any
    /// machine.
    pub fn beyond(&self, facts: &Facts) -> Option<String> {
        for (feature, reason) in facts.lacks {
            if self.features.contains(feature) {
                return Some((*reason).into());
            }
        }
        let (max_tasks, reason) = facts.most_tasks?;
        (self.tasks > max_tasks).then(|| {
            format!(
                "it needs {} tasks at once, and {reason} {max_tasks}",
                self.tasks
            )
        })
    }
}

impl Plan {
    /// Creates a plan without resource requirements.
    pub fn new(method: Method, primary: Primary) -> Self {
        Self {
            method,
            primary,
            needs: Needs::default(),
            lasts: Duration::ZERO,
            warms_up: false,
            traced: false,
            back_end: None,
            distribution: Distribution::Even,
            also_judged: &[],
            start_up: StartUp {
                limit: Duration::from_secs(30),
                warm_up: None,
            },
            advice: None,
            story: None,
        }
    }

    /// Sets the description of the case's mode.
    pub fn telling(mut self, story: &'static str) -> Self {
        self.story = Some(story);
        self
    }

    /// Creates the default plan: repeat the batch, and compare the time per operation.
    pub fn repeated() -> Self {
        Self::repeated_for(Duration::ZERO, false)
    }

    /// Like [`repeated`](Self::repeated), with an additional sample that records per-operation
    /// latency.
    pub fn repeated_with_latency() -> Self {
        Self::repeated_for(Duration::ZERO, true)
    }

    /// Creates a plan that repeats the batch for at least `shortest`. See [`Method::Repeated`].
    pub fn repeated_for(shortest: Duration, latency: bool) -> Self {
        Self::new(Method::Repeated { shortest, latency }, Primary::TimePerOp)
    }

    /// Creates the plan of a scenario with `ops` operations whose ideal duration is `total`. It has
    /// one trial, and also a timeline if `total` is at most 10 s.
    pub fn check(total: Duration, ops: u64, outcome: String) -> Self {
        let ideal = total / ops as u32;
        Self {
            traced: total <= Duration::from_secs(10),
            ..Self::new(Method::Check { ideal, outcome }, Primary::TimePerOp).lasting(total)
        }
    }

    /// Requests a timeline of the tasks that the job wraps in [`trace::task`](crate::trace::task).
    pub fn traced(mut self) -> Self {
        self.traced = true;
        self
    }

    /// Sets the number of concurrent tasks, summed over all roots.
    pub fn tasks(mut self, tasks: u64) -> Self {
        self.needs.tasks = tasks;
        self
    }

    /// Adds `features` to the required runtime features.
    pub fn using(mut self, features: impl IntoIterator<Item = Feature>) -> Self {
        self.needs.features.extend(features);
        self
    }

    /// Sets the CPUs on which blocking pools run.
    pub fn pool(mut self, cpus: PoolCpus) -> Self {
        self.needs.pool = cpus;
        self
    }

    /// Sets the estimated duration of one batch.
    pub fn lasting(mut self, lasts: Duration) -> Self {
        self.lasts = lasts;
        self
    }
}
