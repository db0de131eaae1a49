//! `time/timeouts`: timeouts that are armed and never fire, like nearly all of a server's timers.

use std::future::pending;
use std::time::{Duration, Instant};

use futures_lite::future::poll_once;

use crate::{
    About, Case, Category, Feature, Job, Kind, Latch, Param, Plan, Proof, Result, Root, Workers,
    job, mix,
};

const TIMEOUTS_PER_BATCH: u64 = 500;

pub struct Timeouts {
    pending: u64,
}

/// Returns a deadline one to two hours after `now`, so that new timers interleave with pending
/// ones.
fn compute_distant_deadline(now: Instant, number: u64) -> Instant {
    now + Duration::from_millis(3_600_000 + mix(number) % 3_600_000)
}

impl Job for Timeouts {
    const ABOUT: About = About {
        name: "time/timeouts",
        measures: "Arming a timeout and cancelling it before it fires, as every request with a \
                   deadline does, while many other timers are pending.",
        leaves_out: "The suspension in between: each timeout is polled once and dropped.",
        operation: "timeout",
        workers: Workers::Any,
        params: &[Param::new(
            "pending",
            Kind::Count("0", "1M"),
            "10000",
            "sleeping tasks per root",
        )],
    };
    const CATEGORY: Option<Category> = Some(Category::Timers);

    fn new(case: &Case) -> Result<Self> {
        let pending = case.params.number("pending");
        Ok(Self { pending })
    }

    fn plan(case: &Case) -> Result<Plan> {
        let tasks = case.params.number("pending") * case.workers as u64;
        Ok(Plan::repeated().tasks(tasks).using([Feature::Timeout]))
    }

    fn expected(case: &Case) -> Proof {
        Proof::new(1, 1).times(TIMEOUTS_PER_BATCH).per_root(case)
    }
}

job!({
    impl Work for Timeouts {
        async fn run<R: Runtime>(&'static self, mut root: Root) -> Result<()> {
            let (asleep, now) = (Latch::leak(), Instant::now());
            asleep.set(self.pending);
            for number in 0..self.pending {
                R::detach(R::spawn(async move {
                    asleep.count_down();
                    R::sleep_until(compute_distant_deadline(now, !number)).await;
                }));
            }
            asleep.wait().await;
            while let Some(batch) = root.next_batch().await {
                for number in batch * TIMEOUTS_PER_BATCH..(batch + 1) * TIMEOUTS_PER_BATCH {
                    let timeout =
                        R::timeout_at(compute_distant_deadline(now, number), pending::<()>());
                    let armed = poll_once(timeout).await.is_none();
                    root.prove(1, armed.into());
                }
            }
            Ok(())
        }
    }
});
