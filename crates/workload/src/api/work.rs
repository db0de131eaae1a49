//! A job's async body, and the entry point that binds it to a runtime. Types are erased only here,
//! once per trial, so that every operation is dispatched statically.

use super::{MaybeSend, Runtime};
use crate::{Job, Result, Root, Setup, TrialState, body};

/// The async body of a job. Implement it inside [`job!`](crate::job!).
pub trait Work: Job {
    /// Runs one root task; there is one per worker. It does its set-up, then takes batches from
    /// `root` until there are no more. Only the batches are timed.
    fn run<R: Runtime>(&'static self, root: Root) -> impl Future<Output = Result<()>> + MaybeSend;

    /// Starts the runtime and runs `root` for each worker. Roots are spawned tasks by default; a
    /// job overrides this to measure main futures.
    fn start<R: Runtime, F: Future<Output = ()> + MaybeSend + 'static>(
        &self,
        setup: &Setup,
        root: impl Fn(usize) -> F + Copy + Send + 'static,
    ) -> Result<()> {
        R::run(setup, root)
    }
}

/// Runs the job `J` on the runtime `R`. Coercing it to an [`EntryPoint`](crate::EntryPoint) erases
/// both types.
pub fn entry<J: Work, R: Runtime>(trial: &'static TrialState) -> Result<()> {
    entry_started_by::<J, R, R>(trial)
}

/// Like [`entry`], but starts the runtime through `S`, an alternative launcher for `R`. Both then
/// run the same machine code, which is compiled once.
pub fn entry_started_by<J: Work, R: Runtime, S: Runtime>(trial: &'static TrialState) -> Result<()> {
    let job = body::create_job::<J>(trial)?;
    job.start::<S, _>(&trial.setup, move |index| {
        run_root::<J, R>(job, trial, index)
    })
}

fn run_root<J: Work, R: Runtime>(
    job: &'static J,
    trial: &'static TrialState,
    index: usize,
) -> impl Future<Output = ()> + MaybeSend + use<J, R> {
    body::run_root(trial, index, move |root| job.run::<R>(root))
}
