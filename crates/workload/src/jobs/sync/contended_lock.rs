//! `sync/mutex`: a lock that is held across a yield. The yield causes contention even on one
//! worker, which exposes the lock's cost and fairness.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::{
    About, Case, Category, Feature, Job, Kind, Param, Plan, Proof, Result, Root, Workers, job,
};

/// The number of times that each task acquires the lock in a batch.
const ACQUISITIONS_PER_TASK: u64 = 16;

pub struct ContendedLock {
    tasks: u64,
}

impl Job for ContendedLock {
    const ABOUT: About = About {
        name: "sync/mutex",
        measures: "A contended async lock, held across a yield. Latency is the wait for the lock: \
                   with a fair lock, the tail is close to the median.",
        leaves_out: "A lock shared between roots. Each acquisition also includes the cost of the \
                     yield.",
        operation: "turn",
        workers: Workers::Any,
        params: &[Param::new(
            "tasks",
            Kind::Count("2", "100k"),
            "16",
            "tasks that share each root's lock",
        )],
    };
    const CATEGORY: Option<Category> = Some(Category::Messaging);

    fn new(case: &Case) -> Result<Self> {
        let tasks = case.params.number("tasks");
        Ok(Self { tasks })
    }

    fn plan(case: &Case) -> Result<Plan> {
        let tasks = case.params.number("tasks") * case.workers as u64;
        Ok(Plan::repeated_with_latency()
            .tasks(tasks)
            .using([Feature::Yield]))
    }

    fn expected(case: &Case) -> Proof {
        Proof::new(1, 1)
            .times(ACQUISITIONS_PER_TASK * case.params.number("tasks"))
            .per_root(case)
    }
}

job!({
    impl Work for ContendedLock {
        async fn run<R: Runtime>(&'static self, root: Root) -> Result<()> {
            let stopwatch = root.stopwatch();
            let (lock, holder) = &*Box::leak(Box::new((R::Lock::unlocked(), AtomicU64::new(0))));
            let mut crew = Crew::<R>::new(&root);
            for task in 0..self.tasks {
                crew.hire(|mut member| async move {
                    while member.next_batch().await.is_some() {
                        for _ in 0..ACQUISITIONS_PER_TASK {
                            let started = stopwatch.start();
                            let was_exclusive = lock.hold(async move {
                                stopwatch.stop(started);
                                holder.store(task, Relaxed);
                                R::yield_now().await;
                                holder.load(Relaxed) == task
                            });
                            let was_exclusive = was_exclusive.await;
                            member.prove(1, was_exclusive.into());
                        }
                    }
                    Ok(())
                });
            }
            crew.work(root).await
        }
    }
});
