//! `task/yield`: tasks that only yield. It verifies that they interleave, since a yield that
//! immediately resumes the same task would be unfairly fast.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::ensure;

use crate::jobs::timing::estimate_switch_time;
use crate::{
    About, Case, Category, Feature, Job, Kind, Param, Plan, Proof, Result, Root, Workers, job,
};

pub struct Yielding {
    tasks: usize,
    yields: u64,
}

impl Job for Yielding {
    const ABOUT: About = About {
        name: "task/yield",
        measures: "The cost of a task switch. Tasks alternate by yielding, and no task may finish \
                   before the next one has run.",
        leaves_out: "Other effects of a yield: tokio also polls for I/O before the task runs \
                     again.",
        operation: "yield",
        workers: Workers::Any,
        params: &[
            Param::new("tasks", Kind::Count("2", "1M"), "200", "tasks per root"),
            Param::new(
                "yields",
                Kind::Count("10", "100k"),
                "100",
                "yields per task in a batch",
            ),
        ],
    };
    const CATEGORY: Option<Category> = Some(Category::Tasks);

    fn new(case: &Case) -> Result<Self> {
        Ok(Self {
            tasks: case.params.size("tasks"),
            yields: case.params.number("yields"),
        })
    }

    fn plan(case: &Case) -> Result<Plan> {
        let tasks = case.params.number("tasks") * case.workers as u64;
        let yields = case.params.number("tasks") * case.params.number("yields");
        let plan = Plan::repeated().tasks(tasks).using([Feature::Yield]);
        Ok(plan.lasting(estimate_switch_time(yields)))
    }

    fn expected(case: &Case) -> Proof {
        let tasks = Proof::new(case.params.number("yields"), 0).times(case.params.number("tasks"));
        tasks.per_root(case)
    }
}

job!({
    impl Work for Yielding {
        async fn run<R: Runtime>(&'static self, root: Root) -> Result<()> {
            // The number of batches that each task has started.
            let started_batches: &[_] = (0..self.tasks)
                .map(|_| AtomicU64::new(0))
                .collect::<Vec<_>>()
                .leak();
            let mut crew = Crew::<R>::new(&root);
            for (own_counter, next_counter) in started_batches
                .iter()
                .zip(started_batches.iter().cycle().skip(1))
            {
                crew.hire(|mut member| async move {
                    while let Some(batch) = member.next_batch().await {
                        own_counter.store(batch + 1, Ordering::Relaxed);
                        for _ in 0..self.yields {
                            R::yield_now().await;
                            member.prove(1, 0);
                        }
                        let deadline = Instant::now() + Duration::from_secs(3);
                        while next_counter.load(Ordering::Relaxed) <= batch {
                            ensure!(Instant::now() < deadline, "a yield let no other task run");
                            R::yield_now().await;
                        }
                    }
                    Ok(())
                });
            }
            crew.work(root).await
        }
    }
});
