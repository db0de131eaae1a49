//! `sync/ping-pong`: requests and responses between pairs of tasks. Each message wakes a task on
//! the same root or on another.

use std::time::Duration;

use anyhow::{Context, ensure};

use crate::jobs::roots::{self, ROOTS, count_active_roots};
use crate::jobs::timing::estimate_switch_time;
use crate::{
    About, Case, Category, Job, Kind, Param, Plan, Proof, Result, Root, Stopwatch, Workers, job,
};

/// The number of exchanges per pair in a batch: enough to make the messages that start and end a
/// sample negligible.
const EXCHANGES_PER_PAIR: u64 = 16;

pub struct PingPong {
    pairs: u64,
    across: bool,
    root_count: usize,
}

impl Job for PingPong {
    const ABOUT: About = About {
        name: "sync/ping-pong",
        measures: "The cost of waking and switching tasks. In each pair, one task sends a number \
                   over the runtime's own channel and waits for the other's response. The time \
                   per exchange equals a round trip only with one pair.",
        leaves_out: "Large messages and full channels. With more pairs a response queues behind \
                     the others, so latency reflects the scheduling order more than the \
                     scheduler's speed.",
        operation: "exchange",
        workers: Workers::Any,
        params: &[
            Param::new("pairs", Kind::Count("1", "1M"), "1000", "pairs per root"),
            Param::new(
                "across",
                Kind::FLAG,
                "no",
                "whether the responding tasks are on the next root",
            ),
            ROOTS,
        ],
    };
    const CATEGORY: Option<Category> = Some(Category::Messaging);

    fn new(case: &Case) -> Result<Self> {
        Ok(Self {
            pairs: case.params.number("pairs"),
            across: case.params.flag("across"),
            root_count: count_active_roots(case),
        })
    }

    fn plan(case: &Case) -> Result<Plan> {
        let Self {
            pairs,
            across,
            root_count,
        } = Self::new(case)?;
        ensure!(
            !across || root_count >= case.workers,
            "with across=yes every root responds to another; omit roots"
        );
        // A slice needs more than one batch.
        let min_duration =
            estimate_switch_time(4 * EXCHANGES_PER_PAIR * pairs).min(Duration::from_secs(1));
        let mut plan = Plan::repeated_for(min_duration, true).tasks(2 * pairs * root_count as u64);
        // Each pair has four channels, including the two that start and end its samples.
        plan.needs.memory = plan.needs.tasks * 2048;
        plan.needs.workers = root_count.max(if across { 2 } else { 1 });
        Ok(plan)
    }

    fn expected(case: &Case) -> Proof {
        let pair = Proof::of(1..=EXCHANGES_PER_PAIR);
        roots::scale_proof(case, pair.times(case.params.number("pairs")))
    }
}

job!({
    async fn send_requests<R: Runtime>(
        mut member: CrewMember<R>,
        (mut requests, mut responses): (impl Sender<u64>, impl Receiver<u64>),
        stopwatch: Stopwatch,
    ) -> Result<()> {
        while member.next_batch().await.is_some() {
            for number in 0..EXCHANGES_PER_PAIR {
                let started = stopwatch.start();
                requests.put(number).await.ok();
                let response = responses
                    .take()
                    .await
                    .context("the responding task has exited")?;
                stopwatch.stop(started);
                member.prove(1, response);
            }
        }
        Ok(())
    }

    async fn serve_requests((mut responses, mut requests): (impl Sender<u64>, impl Receiver<u64>)) {
        while let Some(number) = requests.take().await {
            responses.put(number + 1).await.ok();
        }
    }

    impl Work for PingPong {
        async fn run<R: Runtime>(&'static self, mut root: Root) -> Result<()> {
            if root.index() >= self.root_count {
                return roots::run_inactive_root(root).await;
            }
            let stopwatch = root.stopwatch();
            let mut crew = Crew::<R>::new(&root);
            if self.across {
                let (client_link, server_link): (Vec<_>, Vec<_>) =
                    (0..self.pairs).map(|_| R::Link::pair()).unzip();
                for (client_link, server_link) in client_link
                    .into_iter()
                    .zip(root.pass_on(server_link).await?)
                {
                    R::detach(R::spawn(async move {
                        serve_requests(server_link.open().await).await
                    }));
                    crew.hire(|member| async move {
                        send_requests(member, client_link.open().await, stopwatch).await
                    });
                }
            } else {
                for _ in 0..self.pairs {
                    let (forward, backward) = (R::Channel::bounded(1), R::Channel::bounded(1));
                    R::detach(R::spawn(serve_requests((backward.0, forward.1))));
                    crew.hire(|member| send_requests(member, (forward.0, backward.1), stopwatch));
                }
            }
            crew.work(root).await
        }
    }
});
