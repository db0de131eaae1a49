//! A custom memory job, on every runtime.

use runoff::{About, Case, Job, Kind, Latch, Method, Param, Plan, Primary, Proof};
use runoff::{Result, Root, Runoff, Workers, job};

struct WaitingTasksJob {
    task_count: u64,
}

impl Job for WaitingTasksJob {
    const ABOUT: About = About {
        name: "own/waiters",
        measures: "The memory of a task that waits on a channel.",
        leaves_out: "What it would do next.",
        operation: "waiting task",
        workers: Workers::One,
        params: &[Param::new(
            "tasks",
            Kind::Count("100", "1M"),
            "1000",
            "tasks that wait",
        )],
    };

    fn new(case: &Case) -> Result<Self> {
        Ok(Self {
            task_count: case.params.number("tasks"),
        })
    }

    fn plan(case: &Case) -> Result<Plan> {
        Ok(Plan::new(Method::Held, Primary::MemoryPerOp).tasks(case.params.number("tasks")))
    }

    fn expected(case: &Case) -> Proof {
        Proof::new(case.params.number("tasks"), 0)
    }
}

job!({
    impl Work for WaitingTasksJob {
        async fn run<R: Runtime>(&'static self, mut root: Root) -> Result<()> {
            let started = Latch::leak();
            let mut senders = Vec::new();
            while root.next_batch().await.is_some() {
                started.set(self.task_count);
                for _ in 0..self.task_count {
                    let (sender, mut receiver) = R::Channel::bounded::<()>(1);
                    senders.push(sender);
                    R::detach(R::spawn(async move {
                        started.count_down();
                        receiver.take().await;
                    }));
                }
                started.wait().await;
                root.prove(self.task_count, 0);
            }
            Ok(())
        }
    }
});

fn main() -> std::process::ExitCode {
    Runoff::new().job::<WaitingTasksJob>().main()
}
