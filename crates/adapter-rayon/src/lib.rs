//! rayon: a thread pool for computation, not an async runtime. It implements none of the runtime
//! traits, so it runs only the jobs that have a rayon-specific body.

use async_task::Runnable;
use rayon::{ThreadPool, ThreadPoolBuilder};
use runoff_workload::{Adapter, Facts, Result, Setup};

/// The rayon adapter.
pub struct Rayon;

impl Adapter for Rayon {
    const FACTS: Facts = Facts {
        crates: runoff_version::linked!(rayon),
        notes: &[
            (
                "Scheduler",
                "one pool, with one thread for each worker and work stealing",
            ),
            (
                "Computation",
                "par_iter over the pieces, nested for a recursion",
            ),
            ("I/O driver", "none, and no timers"),
            ("Status", "actively maintained"),
            ("Platforms", "all that have threads"),
            ("Tasks must be Send", "yes, but they may borrow"),
            (
                "Ecosystem",
                "parallel iterators in ndarray, image, indexmap and more",
            ),
        ],
        caveats: &[
            "rayon is not an async runtime, but the control for computation. It splits work only as \
             far as idle threads ask for it, and makes no task for each piece.",
        ],
        specialist: Some("rayon only computes: it has no async tasks, timers or I/O"),
        ..Facts::named("rayon")
    };
}

impl Rayon {
    /// Starts the pool, runs `create_root(index)` in it for each worker, and returns when all root tasks
    /// have ended.
    ///
    /// Each poll of a root task is one rayon job. Its clock therefore starts and stops on a worker, as on
    /// the other runtimes, and that worker can steal work while the task is pending.
    pub fn run_root_tasks<F: Future<Output = ()> + Send + 'static>(
        setup: &Setup,
        create_root: impl Fn(usize) -> F,
    ) -> Result<()> {
        // A dedicated pool, because the embedding program may already have initialised the global pool.
        let pool = ThreadPoolBuilder::new()
            .num_threads(setup.workers())
            .build()?;
        let pool: &'static ThreadPool = Box::leak(Box::new(pool));
        let schedule = move |runnable: Runnable| {
            pool.spawn(|| {
                runnable.run();
            });
        };
        let spawn_root = |index| {
            let (runnable, task) = async_task::spawn(create_root(index), schedule);
            runnable.schedule();
            task
        };
        let roots: Vec<_> = (0..setup.workers()).map(spawn_root).collect();
        roots.into_iter().for_each(futures_lite::future::block_on);
        Ok(())
    }
}
