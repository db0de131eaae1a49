//! A custom file job, on every runtime.

use runoff::data_file::{Access, Cache, DataFile, Use, word_at};
use runoff::{About, Case, Job, Plan, PoolCpus, Proof, Result, Root, Runoff, Workers, job};

struct ReadHeaderJob(Access);

impl Job for ReadHeaderJob {
    const ABOUT: About = About {
        name: "own/header",
        measures: "Reads the first block of a cached file.",
        leaves_out: "The disk.",
        operation: "read",
        workers: Workers::One,
        params: &[],
    };

    fn new(case: &Case) -> Result<Self> {
        Ok(Self(Access {
            path: case.file.clone(),
            direct: false,
            block: 4096,
        }))
    }

    fn plan(_case: &Case) -> Result<Plan> {
        let mut plan = Plan::repeated().pool(PoolCpus::SpareIfAny);

        plan.needs.file = Some(DataFile {
            size: 4096,
            cache: Cache::Warm,
            used: Use::Read,
            count: 1,
        });
        Ok(plan)
    }

    fn expected(_case: &Case) -> Proof {
        Proof::new(1, word_at(8))
    }
}

job!({
    impl Work for ReadHeaderJob {
        async fn run<R: Runtime>(&'static self, mut root: Root) -> Result<()> {
            let mut file = R::File::open(&self.0).await?;
            while root.next_batch().await.is_some() {
                let block = file.read_at(0).await?;
                root.prove(1, u64::from_le_bytes(block[8..16].try_into()?));
            }
            Ok(())
        }
    }
});

fn main() -> std::process::ExitCode {
    Runoff::new().job::<ReadHeaderJob>().main()
}
