//! `task/blocking`: an empty call on the blocking pool. Every blocking library call has this
//! overhead, and on some runtimes so does every file operation.

use std::thread;

use crate::{
    About, Case, Category, Feature, Job, Kind, Param, Plan, PoolCpus, Proof, Result, Root, Workers,
    job, pool,
};

pub struct Blocking {
    depth: u64,
}

impl Job for Blocking {
    const REVISION: u32 = 2;
    const ABOUT: About = About {
        name: "task/blocking",
        measures: "A round trip through the blocking pool, with a call that only verifies that it \
                   ran on another thread.",
        leaves_out: "Calls that really block, where the pool size determines the result.",
        operation: "call",
        workers: Workers::Any,
        params: &[Param::new(
            "depth",
            Kind::Count("1", "10k"),
            "1",
            "calls in flight per root",
        )],
    };
    const CATEGORY: Option<Category> = Some(Category::Tasks);

    fn new(case: &Case) -> Result<Self> {
        let depth = case.params.number("depth");
        Ok(Self { depth })
    }

    fn plan(case: &Case) -> Result<Plan> {
        Ok(Plan::repeated_with_latency()
            .tasks(Self::expected(case).ops)
            .pool(PoolCpus::SpareIfAny)
            .using([Feature::BlockingPool]))
    }

    fn expected(case: &Case) -> Proof {
        Proof::new(1, 1)
            .times(case.params.number("depth"))
            .per_root(case)
    }
}

job!({
    impl Work for Blocking {
        async fn run<R: Runtime>(&'static self, root: Root) -> Result<()> {
            let stopwatch = root.stopwatch();
            let mut crew = Crew::<R>::new(&root);
            for _ in 0..self.depth {
                crew.hire(|mut member| async move {
                    while member.next_batch().await.is_some() {
                        let (worker, started) = (thread::current().id(), stopwatch.start());
                        let call = move || {
                            pool::enter(&R::FACTS);
                            thread::current().id() != worker
                        };
                        let ran_on_other_thread = R::blocking(call).await;
                        stopwatch.stop(started);
                        member.prove(1, ran_on_other_thread.into());
                    }
                    Ok(())
                });
            }
            crew.work(root).await
        }
    }
});
