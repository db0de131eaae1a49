//! `task/wake`: waking a task from a thread outside the runtime, as a callback from a C library or
//! another thread pool does.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use crate::{
    About, Case, Category, Job, Kind, Latch, Method, Param, Plan, PoolCpus, Primary, Proof, Result,
    Root, Workers, job, pool,
};

/// The delay before each wake, which is long enough for the worker to park.
const WAKE_DELAY: Duration = Duration::from_micros(30);

pub struct Wake {
    wakes: u64,
}

impl Job for Wake {
    const REVISION: u32 = 2;
    const ABOUT: About = About {
        name: "task/wake",
        measures: "The latency from a wake on a thread outside the runtime to the task's next \
                   poll, on a parked worker.",
        leaves_out: "A busy worker. Without a spare core the waking thread shares the workers' \
                     CPUs, and the latency includes a context switch.",
        operation: "wake",
        workers: Workers::Any,
        params: &[Param::new(
            "wakes",
            Kind::Count("20", "1M"),
            "250",
            "wakes per root",
        )],
    };
    const CATEGORY: Option<Category> = Some(Category::Tasks);

    fn new(case: &Case) -> Result<Self> {
        let wakes = case.params.number("wakes");
        Ok(Self { wakes })
    }

    fn plan(case: &Case) -> Result<Plan> {
        Ok(Plan::new(Method::Once, Primary::P50)
            .pool(PoolCpus::SpareIfAny)
            .lasting(3 * WAKE_DELAY * case.params.number("wakes") as u32))
    }

    fn expected(case: &Case) -> Proof {
        Proof::new(case.params.number("wakes"), 0).per_root(case)
    }
}

job!({
    impl Work for Wake {
        async fn run<R: Runtime>(&'static self, mut root: Root) -> Result<()> {
            let (woken, stopwatch) = (Latch::leak(), root.stopwatch());
            let ((request_sender, request_receiver), (time_sender, time_receiver)) =
                (mpsc::channel(), mpsc::channel());
            thread::spawn(move || {
                pool::join();
                for () in request_receiver {
                    thread::sleep(WAKE_DELAY);
                    time_sender.send(Instant::now()).ok();
                    woken.count_down();
                }
            });
            while root.next_batch().await.is_some() {
                for _ in 0..self.wakes {
                    woken.set(1);
                    request_sender.send(())?;
                    woken.wait().await;
                    let resumed_at = Instant::now();
                    stopwatch.record(resumed_at - time_receiver.try_recv()?);
                    root.prove(1, 0);
                }
            }
            Ok(())
        }
    }
});
