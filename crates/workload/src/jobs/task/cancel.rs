//! `task/cancel`: cancelling sleeping tasks. It waits until each task is dropped, so deferred
//! cleanup is also timed.

use std::time::{Duration, Instant};

use crate::{
    About, Case, Category, Feature, Job, Kind, Latch, Param, Plan, Proof, Result, Root, Workers,
    job,
};

pub struct Cancel {
    tasks: u64,
}

impl Job for Cancel {
    const ABOUT: About = About {
        name: "task/cancel",
        measures: "The lifecycle of a cancelled task. Each root spawns tasks, lets them reach a \
                   long sleep, cancels them, and waits until each has been dropped.",
        leaves_out: "Cancelling I/O that is in flight.",
        operation: "task",
        workers: Workers::Any,
        params: &[Param::new(
            "tasks",
            Kind::Count("1", "1M"),
            "1000",
            "tasks that each root cancels",
        )],
    };
    const CATEGORY: Option<Category> = Some(Category::Tasks);

    const REVISION: u32 = 2;

    fn new(case: &Case) -> Result<Self> {
        let tasks = case.params.number("tasks");
        Ok(Self { tasks })
    }

    fn plan(case: &Case) -> Result<Plan> {
        Ok(Plan::repeated()
            .tasks(Self::expected(case).ops)
            .using([Feature::Cancel]))
    }

    fn expected(case: &Case) -> Proof {
        Proof::new(case.params.number("tasks"), 0).per_root(case)
    }
}

job!({
    impl Work for Cancel {
        async fn run<R: Runtime>(&'static self, mut root: Root) -> Result<()> {
            let (waiting, dropped) = (Latch::leak(), Latch::leak());
            let mut tasks = Vec::with_capacity(self.tasks as usize);
            while root.next_batch().await.is_some() {
                let deadline = Instant::now() + Duration::from_secs(3600);
                waiting.set(self.tasks);
                dropped.set(self.tasks);
                tasks.extend((0..self.tasks).map(|_| {
                    R::spawn(async move {
                        let _guard = dropped.on_drop();
                        waiting.count_down();
                        R::sleep_until(deadline).await;
                        panic!("a task continued after it was cancelled");
                    })
                }));
                waiting.wait().await;
                for task in tasks.drain(..) {
                    R::cancel(task).await;
                }
                dropped.wait().await;
                root.prove(self.tasks, 0);
            }
            Ok(())
        }
    }
});
