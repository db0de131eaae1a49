//! The static description of an adapter: its metadata, settings and unsupported features. The
//! harness sees nothing else of a runtime, so it can plan a run without knowing any runtime by
//! name.

use std::sync::mpsc;
use std::thread;

use serde::{Deserialize, Serialize};

use crate::{Kind, Param, Params, Result, sys};

/// Describes a runtime.
pub trait Adapter: Sized + Send + Sync + 'static {
    /// The runtime's metadata and capabilities.
    const FACTS: Facts;
}

/// An optional runtime capability that a job may require.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    /// A yield that lets other ready tasks run.
    Yield,
    /// Cancelling a task through its handle.
    Cancel,
    /// Abandoning a future at a deadline.
    Timeout,
    /// A thread pool for blocking calls.
    BlockingPool,
}

/// A runtime's metadata for the report, and the capabilities that the planner checks.
#[derive(Clone, Copy, Debug)]
pub struct Facts {
    /// The runtime's name on the command line.
    pub name: &'static str,
    /// The linked crates, as `(name, version)`. The runtime's own crate comes first.
    pub crates: &'static [(&'static str, &'static str)],
    /// `(label, description)` pairs for the scheduler, I/O driver, channel, lock and so on.
    pub notes: &'static [(&'static str, &'static str)],
    /// Caveats that must accompany the runtime's results, one sentence each.
    pub caveats: &'static [&'static str],
    /// The settings that a user can change.
    pub settings: &'static [Param],
    /// The settings that `:tuned` evaluates, in command-line syntax: `event_interval=7`, or several
    /// separated by colons.
    pub candidates: &'static [&'static str],
    /// The settings that `:tuned` evaluates in jobs that measure the blocking pool.
    pub pool_candidates: &'static [&'static str],
    /// The settings that `:tuned` also evaluates in the `web/` jobs.
    pub bridge_candidates: &'static [&'static str],
    /// The setting that makes `spawn_urgent` differ from `spawn`, as `name=value`. Jobs with
    /// urgent tasks run the runtime both with and without it.
    pub urgent_setting: Option<&'static str>,
    /// The unsupported features, each with the reason.
    pub lacks: &'static [(Feature, &'static str)],
    /// The maximum number of concurrent tasks that is safe on this runtime, with the reason.
    pub most_tasks: Option<(u64, &'static str)>,
    /// If set, the reason why the runtime supports only jobs that have a body written for it. It is
    /// omitted from other cases unless the user selects it by name.
    pub specialist: Option<&'static str>,
    /// Whether the runtime requires io_uring.
    pub io_uring: bool,
    /// The `(name, value)` of a setting that removes the io_uring requirement.
    pub without_io_uring: Option<(&'static str, &'static str)>,
}

impl Facts {
    /// Creates the facts of a runtime called `name` that supports every feature and has no
    /// settings.
    pub const fn named(name: &'static str) -> Self {
        Self {
            name,
            crates: &[],
            notes: &[],
            caveats: &[],
            settings: &[],
            urgent_setting: None,
            lacks: &[],
            most_tasks: None,
            specialist: None,
            io_uring: false,
            without_io_uring: None,
            candidates: &[],
            pool_candidates: &[],
            bridge_candidates: &[],
        }
    }

    /// Returns whether the runtime requires io_uring. `setting` looks up a setting's value by name.
    pub fn needs_io_uring(&self, setting: impl Fn(&str) -> Option<String>) -> bool {
        let disables_io_uring = |(name, value)| setting(name).is_some_and(|actual| actual == value);
        self.io_uring && !self.without_io_uring.is_some_and(disables_io_uring)
    }
}

/// The setting of a thread-per-core runtime that pins each worker to its CPU.
pub const PIN: Param = Param::new(
    "pin",
    Kind::FLAG,
    "yes",
    "whether each worker is pinned to one CPU",
);

/// The blocking pool sizes that `:tuned` evaluates, for a runtime with a `blocking_threads`
/// setting.
pub const POOL_SIZES: &[&str] = &[
    "blocking_threads=1",
    "blocking_threads=4",
    "blocking_threads=16",
];

/// The setting of an io_uring runtime that controls when the kernel runs completion work.
pub const TASKRUN: Param = Param::new(
    "taskrun",
    Kind::Choice(&["default", "single_issuer", "coop", "defer"]),
    "default",
    "the ring's flags: SINGLE_ISSUER alone, with COOP_TASKRUN, or with DEFER_TASKRUN",
);

/// The worker stack size in debug builds. Unoptimised frames are several times larger, and a
/// runtime that polls a task inside `spawn` nests a whole chain of tasks on one stack.
const DEBUG_STACK_BYTES: usize = 16 << 20;

type WorkerFn = Box<dyn Fn(usize) -> Result<()> + Send>;

/// The configuration with which a runtime is started. The process is already pinned to `cpus`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Setup {
    /// One CPU for each worker.
    pub cpus: Vec<usize>,
    /// A value for each of the adapter's settings.
    pub settings: Params,
}

impl Setup {
    /// Returns the number of workers to start.
    pub fn workers(&self) -> usize {
        self.cpus.len()
    }

    /// Runs `worker(index)` on one new thread per CPU, pinned to that CPU if `pin` is set. Returns
    /// when all threads have finished, or at the first error.
    pub fn thread_per_cpu(
        &self,
        pin: bool,
        worker: impl Fn(usize) -> Result<()> + Clone + Send + 'static,
    ) -> Result<()> {
        self.start_threads(pin, &|| Box::new(worker.clone()))
    }

    /// Takes `create_worker` as `dyn`, so that thread creation is not monomorphised for every job
    /// on every runtime.
    fn start_threads(&self, pin: bool, create_worker: &dyn Fn() -> WorkerFn) -> Result<()> {
        let (result_sender, result_receiver) = mpsc::channel();
        for (index, &cpu) in self.cpus.iter().enumerate() {
            let worker = create_worker();
            let result_sender = result_sender.clone();
            let mut builder = thread::Builder::new();
            if cfg!(debug_assertions) {
                builder = builder.stack_size(DEBUG_STACK_BYTES);
            }
            builder.spawn(move || {
                let pinned = if pin {
                    sys::pin_current_thread(&[cpu])
                } else {
                    Ok(())
                };
                result_sender.send(pinned.and_then(|()| worker(index))).ok();
            })?;
        }
        drop(result_sender);
        self.cpus.iter().try_for_each(|_| result_receiver.recv()?)
    }
}

/// The error for a case that cannot run on this machine. The message states the cause and the fix.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unsupported(pub String);
