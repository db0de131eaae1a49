//! `task/idle`: many sleeping tasks. Their memory limits how many connections or timers a process
//! can have.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::ensure;

use super::payload::{self, SIZE, with_size};
use crate::{
    About, Case, Category, Job, Kind, Latch, Method, Param, Plan, Primary, Proof, Result, Root,
    Workers, job,
};

const SLEEP_DURATION: Duration = Duration::from_secs(3600);

/// A static, so that it adds nothing to the size of a task.
static ANY_TASK_WOKE: AtomicBool = AtomicBool::new(false);

pub struct IdleTasks {
    tasks: u64,
    size: u64,
}

impl Job for IdleTasks {
    const ABOUT: About = About {
        name: "task/idle",
        measures: "The memory of a sleeping task, including its handle and timer, and the \
                   runtime's CPU usage while all tasks sleep.",
        leaves_out: "The state of a real task, unless size is set, and kernel memory, which \
                     roughly doubles the cost of a thread.",
        operation: "sleeping task",
        workers: Workers::Any,
        params: &[
            Param::new(
                "tasks",
                Kind::Count("100", "10M"),
                "10000",
                "tasks that each root spawns",
            ),
            SIZE,
        ],
    };
    const CATEGORY: Option<Category> = Some(Category::Tasks);

    fn new(case: &Case) -> Result<Self> {
        let tasks = case.params.number("tasks");
        let size = case.params.number(SIZE.name);
        Ok(Self { tasks, size })
    }

    fn plan(case: &Case) -> Result<Plan> {
        let Proof {
            ops,
            checksum: bytes,
        } = Self::expected(case);
        let mut plan = Plan::new(Method::Held, Primary::MemoryPerOp).tasks(ops);
        plan.needs.memory = bytes;
        Ok(plan)
    }

    /// The checksum is the total payload size, which detects a subject that ignores `size`.
    fn expected(case: &Case) -> Proof {
        let task = Proof::new(1, case.params.number(SIZE.name));
        task.times(case.params.number("tasks")).per_root(case)
    }

    fn after_lap(&self) -> Result<()> {
        ensure!(
            !ANY_TASK_WOKE.load(Ordering::Relaxed),
            "a task woke from an hour's sleep"
        );
        Ok(())
    }
}

job!({
    fn spawn_empty_task<R: Runtime>(asleep: &'static Latch) -> R::Task<()> {
        R::spawn(async move {
            asleep.count_down();
            R::sleep_until(Instant::now() + SLEEP_DURATION).await;
            ANY_TASK_WOKE.store(true, Ordering::Relaxed);
        })
    }

    /// Never inlined, so that the root's stack frame does not grow by `N` bytes for the other
    /// sizes.
    #[inline(never)]
    fn spawn_payload_task<R: Runtime, const N: usize>(asleep: &'static Latch) -> R::Task<()> {
        R::spawn(async move {
            let mut bytes = [payload::FILL_BYTE; N];
            payload::force_write(&mut bytes);
            asleep.count_down();
            R::sleep_until(Instant::now() + SLEEP_DURATION).await;
            ANY_TASK_WOKE.store(true, Ordering::Relaxed);
            payload::verify_payload(&bytes);
        })
    }

    impl Work for IdleTasks {
        async fn run<R: Runtime>(&'static self, mut root: Root) -> Result<()> {
            // Exclude the runtime's one-time set-up for its first task and timer from the cost per
            // task.
            R::join(R::spawn(R::sleep_until(
                Instant::now() + Duration::from_micros(50),
            )))
            .await;
            let asleep = Latch::leak();
            let mut handles = Vec::new();
            while root.next_batch().await.is_some() {
                asleep.set(self.tasks);
                handles.extend((0..self.tasks).map(|_| match self.size {
                    0 => spawn_empty_task::<R>(asleep),
                    size => with_size!(size, spawn_payload_task::<R>(asleep)),
                }));
                asleep.wait().await;
                root.prove(self.tasks, self.tasks * self.size);
            }
            Ok(())
        }
    }
});
