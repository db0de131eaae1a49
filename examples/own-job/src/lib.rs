//! A custom job. It is written once and runs on every runtime.

use runoff::{About, Case, Job, Kind, Param, Proof, Result, Root, Workers, job};

pub struct ScatterJob {
    shard_count: u64,
}

impl Job for ScatterJob {
    const ABOUT: About = About {
        name: "own/scatter",
        measures: "A query that goes to every shard concurrently and sums the responses.",
        leaves_out: "The network.",
        operation: "query",
        workers: Workers::Any,
        params: &[Param::new(
            "shards",
            Kind::Count("1", "10k"),
            "16",
            "shards to query",
        )],
    };

    fn new(case: &Case) -> Result<Self> {
        Ok(Self {
            shard_count: case.params.number("shards"),
        })
    }

    fn expected(case: &Case) -> Proof {
        let shard_count = case.params.number("shards");
        Proof::new(1, shard_count * (shard_count - 1) / 2).per_root(case)
    }
}

job!({
    impl Work for ScatterJob {
        async fn run<R: Runtime>(&'static self, mut root: Root) -> Result<()> {
            while root.next_batch().await.is_some() {
                let tasks: Vec<_> = (0..self.shard_count)
                    .map(|shard| R::spawn(async move { shard }))
                    .collect();
                for task in tasks {
                    let response = R::join(task).await;
                    root.prove(0, response);
                }
                root.prove(1, 0);
            }
            Ok(())
        }
    }
});
