//! `task/startup`: starting a runtime and running one task. It matters to short-lived programs, and
//! is off the clock in every other job.

use crate::{About, Case, Category, Job, Method, Plan, Primary, Proof, Result, Root, Workers, job};

pub struct Startup;

impl Job for Startup {
    const REVISION: u32 = 2;
    const ABOUT: About = About {
        name: "task/startup",
        measures: "Starting the runtime in a new process, until every root has spawned and joined \
                   one task.",
        leaves_out: "Loading the program, shutting down, and what a runtime starts only on first \
                     use, such as smol's reactor thread.",
        operation: "start",
        workers: Workers::Any,
        params: &[],
    };
    const CATEGORY: Option<Category> = Some(Category::Tasks);

    fn new(_case: &Case) -> Result<Self> {
        Ok(Self)
    }

    fn plan(_case: &Case) -> Result<Plan> {
        Ok(Plan::new(Method::Startup, Primary::TimePerOp))
    }

    fn expected(case: &Case) -> Proof {
        Proof::new(1, case.workers as u64)
    }
}

job!({
    impl Work for Startup {
        async fn run<R: Runtime>(&'static self, mut root: Root) -> Result<()> {
            let result = R::join(R::spawn(async { 1 })).await;
            root.prove((root.index() == 0).into(), result);
            root.next_batch().await;
            Ok(())
        }
    }
});
