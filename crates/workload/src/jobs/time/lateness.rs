//! `time/lateness`: how late a short sleep wakes. It shows the resolution of a runtime's timer.

use std::time::{Duration, Instant};

use anyhow::Context;

use crate::jobs::timing::{TIMER_TICK, estimate_switch_time};
use crate::{
    About, Case, Category, Job, Kind, Method, Param, Plan, Primary, Proof, Result, Root, Workers,
    job,
};

pub struct Lateness {
    delay: Duration,
    tasks: u64,
    sleeps: u64,
}

impl Job for Lateness {
    const ABOUT: About = About {
        name: "time/lateness",
        measures: "How late a short sleep wakes on an otherwise idle runtime. A sleep that ends \
                   early fails the trial. Linux may add its timer slack, 50 µs by default, to a \
                   thread's sleep and to epoll's timeout, but not to a timerfd or an io_uring \
                   timeout. runoff does not change the slack, and each runtime's facts state \
                   whether it applies.",
        leaves_out: "Lateness under load, and the lower cost of arming a coarse timer.",
        operation: "sleep",
        workers: Workers::Any,
        params: &[
            Param::new(
                "delay",
                Kind::Time("1us", "1s"),
                "100us",
                "the duration of each sleep",
            ),
            Param::new(
                "tasks",
                Kind::Count("1", "100k"),
                "8",
                "sleeping tasks per root",
            ),
            Param::new(
                "sleeps",
                Kind::Count("20", "100k"),
                "125",
                "sleeps per task",
            ),
        ],
    };
    const CATEGORY: Option<Category> = Some(Category::Timers);

    fn new(case: &Case) -> Result<Self> {
        Ok(Self {
            delay: case.params.time("delay"),
            tasks: case.params.number("tasks"),
            sleeps: case.params.number("sleeps"),
        })
    }

    fn plan(case: &Case) -> Result<Plan> {
        let job = Self::new(case)?;
        // With very many tasks, waking them all takes longer than the sleep.
        let time_per_sleep = (job.delay + TIMER_TICK).max(estimate_switch_time(2 * job.tasks));
        Ok(Plan::new(Method::Once, Primary::P50)
            .tasks(job.tasks * case.workers as u64)
            .lasting(time_per_sleep * job.sleeps as u32))
    }

    fn expected(case: &Case) -> Proof {
        Proof::new(
            case.params.number("tasks") * case.params.number("sleeps"),
            0,
        )
        .per_root(case)
    }
}

job!({
    impl Work for Lateness {
        async fn run<R: Runtime>(&'static self, root: Root) -> Result<()> {
            let stopwatch = root.stopwatch();
            let mut crew = Crew::<R>::new(&root);
            for _ in 0..self.tasks {
                crew.hire(|mut member| async move {
                    // The first timer may start a thread or allocate a timer wheel, which is
                    // set-up.
                    R::sleep_until(Instant::now() + Duration::from_micros(50)).await;
                    while member.next_batch().await.is_some() {
                        for _ in 0..self.sleeps {
                            let deadline = Instant::now() + self.delay;
                            R::sleep_until(deadline).await;
                            let lateness = Instant::now().checked_duration_since(deadline);
                            stopwatch
                                .record(lateness.context("a sleep ended before its deadline")?);
                            member.prove(1, 0);
                        }
                    }
                    Ok(())
                });
            }
            crew.work(root).await
        }
    }
});
