//! `sync/fan-in`: many senders on one bounded channel. The channel is mostly full, so it measures
//! the cost of backpressure.

use anyhow::Context;

use crate::{About, Case, Category, Job, Kind, Param, Plan, Proof, Result, Root, Workers, job};

/// The number of messages from each sender in a batch.
const MESSAGES_PER_SENDER: u64 = 64;

pub struct FanIn {
    senders: u64,
    capacity: usize,
}

impl Job for FanIn {
    const ABOUT: About = About {
        name: "sync/fan-in",
        measures: "Many senders and one receiver on one bounded channel, which is mostly full.",
        leaves_out: "Senders on different roots. Latency is the wait for channel capacity.",
        operation: "message",
        workers: Workers::Any,
        params: &[
            Param::new(
                "senders",
                Kind::Count("1", "100k"),
                "13",
                "senders per root",
            ),
            Param::new(
                "capacity",
                Kind::Count("1", "1M"),
                "100",
                "the channel capacity, in messages",
            ),
        ],
    };
    const CATEGORY: Option<Category> = Some(Category::Messaging);

    fn new(case: &Case) -> Result<Self> {
        Ok(Self {
            senders: case.params.number("senders"),
            capacity: case.params.size("capacity"),
        })
    }

    fn plan(case: &Case) -> Result<Plan> {
        Ok(Plan::repeated_with_latency()
            .tasks((case.params.number("senders") + 1) * case.workers as u64))
    }

    fn expected(case: &Case) -> Proof {
        Proof::of(0..case.params.number("senders") * MESSAGES_PER_SENDER).per_root(case)
    }
}

job!({
    impl Work for FanIn {
        async fn run<R: Runtime>(&'static self, root: Root) -> Result<()> {
            let stopwatch = root.stopwatch();
            let (sender, mut receiver) = R::Channel::bounded(self.capacity);
            let mut crew = Crew::<R>::new(&root);
            for (index, mut sender) in (0..self.senders).zip(std::iter::repeat(sender)) {
                crew.hire(|mut member| async move {
                    while member.next_batch().await.is_some() {
                        for number in index * MESSAGES_PER_SENDER..(index + 1) * MESSAGES_PER_SENDER
                        {
                            let started = stopwatch.start();
                            sender.put(number).await.ok();
                            stopwatch.stop(started);
                        }
                    }
                    Ok(())
                });
            }
            crew.hire(|mut member| async move {
                while member.next_batch().await.is_some() {
                    for _ in 0..self.senders * MESSAGES_PER_SENDER {
                        let number = receiver.take().await.context("all senders were dropped")?;
                        member.prove(1, number);
                    }
                }
                Ok(())
            });
            crew.work(root).await
        }
    }
});
