//! The `cpu/` jobs implemented without async tasks: on rayon, and on long-lived threads. They call
//! the same kernels as the shared bodies, and produce the same proof.
#![cfg(any(feature = "rayon", feature = "threads"))]

#[cfg(feature = "threads")]
mod work_queue;
#[cfg(feature = "rayon")]
mod on_rayon;
#[cfg(feature = "threads")]
mod on_threads;

use runoff_workload::body::{Body, BodyKind};
use runoff_workload::jobs::{Compress, Convert, ForkJoin, Kernel, Matmul, Render, Search};
use runoff_workload::{Adapter, EntryPoint, Job, Result, TrialState};

/// A runtime that implements both the data-parallel jobs and the fork-join job.
trait CpuJobRunner: Adapter {
    fn run_kernel<K: Kernel + Job>(stage: &'static TrialState) -> Result<()>;
    fn run_fork_join(stage: &'static TrialState) -> Result<()>;
}

/// Returns the bodies of the runtimes that are enabled in this build.
pub fn list_bodies() -> Vec<Body> {
    let bodies_by_runtime: &[Vec<Body>] = &[
        #[cfg(feature = "threads")]
        create_bodies::<runoff_adapter_threads::Threads>(),
        #[cfg(feature = "rayon")]
        create_bodies::<runoff_adapter_rayon::Rayon>(),
    ];
    bodies_by_runtime.concat()
}

fn create_bodies<P: CpuJobRunner>() -> Vec<Body> {
    let entry_points: [(_, EntryPoint); _] = [
        (Matmul::ABOUT.name, P::run_kernel::<Matmul>),
        (Compress::ABOUT.name, P::run_kernel::<Compress>),
        (Search::ABOUT.name, P::run_kernel::<Search>),
        (Convert::ABOUT.name, P::run_kernel::<Convert>),
        (Render::ABOUT.name, P::run_kernel::<Render>),
        (ForkJoin::ABOUT.name, P::run_fork_join),
    ];
    let runtime = P::FACTS;
    entry_points
        .map(|(job, entry)| Body {
            job,
            runtime,
            entry,
            kind: BodyKind::Replacement,
        })
        .into()
}
