//! `sync/pipeline`: messages through a long chain of tasks. Each task wakes the next, so the
//! scheduling order determines the time.

use anyhow::Context;

use crate::{About, Case, Category, Job, Kind, Param, Plan, Proof, Result, Root, Workers, job};

/// The pipeline drains after each batch, so that its occupancy is independent of the trial's
/// length.
const MESSAGES_PER_BATCH: u64 = 32;

pub struct Pipeline {
    stages: u64,
}

impl Job for Pipeline {
    const ABOUT: About = About {
        name: "sync/pipeline",
        measures: "Bursts of 32 messages through a chain of tasks, joined by channels of capacity 1.",
        leaves_out: "Work in the stages, without which more workers cannot help.",
        operation: "hop",
        workers: Workers::Any,
        params: &[Param::new(
            "stages",
            Kind::Count("1", "100k"),
            "500",
            "tasks in each root's chain",
        )],
    };
    const CATEGORY: Option<Category> = Some(Category::Messaging);

    fn new(case: &Case) -> Result<Self> {
        let stages = case.params.number("stages");
        Ok(Self { stages })
    }

    fn plan(case: &Case) -> Result<Plan> {
        Ok(Plan::repeated().tasks((case.params.number("stages") + 1) * case.workers as u64))
    }

    fn expected(case: &Case) -> Proof {
        let stages = case.params.number("stages");
        let in_order_checksum = (0..MESSAGES_PER_BATCH)
            .map(|number| number * (number + stages))
            .sum();
        Proof::new(MESSAGES_PER_BATCH * stages, in_order_checksum).per_root(case)
    }
}

job!({
    impl Work for Pipeline {
        async fn run<R: Runtime>(&'static self, mut root: Root) -> Result<()> {
            let (mut pipeline_input, mut pipeline_output) = R::Channel::bounded::<u64>(1);
            for _ in 0..self.stages {
                let (mut output, next) = R::Channel::bounded(1);
                let mut input = std::mem::replace(&mut pipeline_output, next);
                R::detach(R::spawn(async move {
                    while let Some(number) = input.take().await {
                        output.put(number + 1).await.ok();
                    }
                }));
            }
            let (mut start_sender, mut start_receiver) = R::Channel::bounded(1);
            R::detach(R::spawn(async move {
                while start_receiver.take().await.is_some() {
                    for number in 0..MESSAGES_PER_BATCH {
                        pipeline_input.put(number).await.ok();
                    }
                }
            }));
            while root.next_batch().await.is_some() {
                start_sender.put(()).await.ok();
                for position in 0..MESSAGES_PER_BATCH {
                    let number = pipeline_output.take().await.context(
                        "a pipeline stage has \
                                                                       exited",
                    )?;
                    root.prove(self.stages, position * number);
                }
            }
            Ok(())
        }
    }
});
