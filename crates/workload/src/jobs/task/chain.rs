//! `task/chain`: each task spawns the next. Only one task is ready at a time, so it measures spawn
//! latency, not throughput.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::{
    About, Case, Category, Job, Kind, Latch, Param, Plan, Proof, Result, Root, Workers, job,
};

pub struct Chain {
    depth: u64,
}

/// The sum of the tasks' numbers, and a latch that the last task of the chain releases.
#[derive(Default)]
struct ChainResult {
    sum: AtomicU64,
    finished: Latch,
}

impl Job for Chain {
    const ABOUT: About = About {
        name: "task/chain",
        measures: "The latency from spawning a task to its first poll. Each task spawns the next \
                   and exits.",
        leaves_out: "Joining. glommio runs each task inside its parent's spawn, on one growing stack.",
        operation: "task",
        workers: Workers::Any,
        params: &[Param::new(
            "depth",
            Kind::Count("1", "2000"),
            "1000",
            "tasks in each chain",
        )],
    };
    const CATEGORY: Option<Category> = Some(Category::Tasks);

    fn new(case: &Case) -> Result<Self> {
        let depth = case.params.number("depth");
        Ok(Self { depth })
    }

    fn plan(case: &Case) -> Result<Plan> {
        Ok(Plan::repeated().tasks(2 * case.workers as u64))
    }

    fn expected(case: &Case) -> Proof {
        Proof::of(1..=case.params.number("depth")).per_root(case)
    }
}

job!({
    fn spawn_chain<R: Runtime>(remaining: u64, sum: u64, result: &'static ChainResult) {
        R::detach(R::spawn(async move {
            if remaining > 1 {
                return spawn_chain::<R>(remaining - 1, sum + remaining, result);
            }
            result.sum.store(sum + 1, Ordering::Relaxed);
            result.finished.count_down();
        }));
    }

    impl Work for Chain {
        async fn run<R: Runtime>(&'static self, mut root: Root) -> Result<()> {
            let result: &'static ChainResult = Box::leak(Box::default());
            while root.next_batch().await.is_some() {
                result.finished.set(1);
                spawn_chain::<R>(self.depth, 0, result);
                result.finished.wait().await;
                root.prove(self.depth, result.sum.swap(0, Ordering::Relaxed));
            }
            Ok(())
        }
    }
});
