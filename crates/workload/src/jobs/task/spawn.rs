//! `task/spawn`: spawning and joining trivial tasks. A server has this cost for each connection or
//! request.

use std::future::ready;
use std::time::{Duration, Instant};

use anyhow::ensure;

use super::payload::{self, SIZE, with_size};
use crate::jobs::roots::{self, ROOTS, count_active_roots};
use crate::{
    About, Case, Category, Feature, Job, Kind, Latch, Param, Plan, Proof, Result, Root, Setup,
    Workers, job,
};

/// The job `task/spawn`.
pub struct Spawn {
    tasks: u64,
    suspend: bool,
    size: u64,
    from_main: bool,
    root_count: usize,
}

impl Job for Spawn {
    const ABOUT: About = About {
        name: "task/spawn",
        measures: "The cost of a task's lifecycle. Each root spawns trivial tasks, then joins \
                   them all. With spawner=main, a root of a work-stealing runtime is an \
                   additional thread on the workers' CPUs. On glommio and threads the two \
                   spawners are the same.",
        leaves_out: "Any work in the tasks. glommio completes a trivial task inside spawn, so see \
                     also suspend=yes. If a runtime boxes a large future, that cost is included.",
        operation: "task",
        workers: Workers::Scaling,
        params: &[
            Param::new(
                "tasks",
                Kind::Count("1", "10M"),
                "1000",
                "tasks that each root spawns",
            ),
            Param::new("suspend", Kind::FLAG, "no", "whether each task yields once"),
            Param::new(
                "spawner",
                Kind::Choice(&["task", "main"]),
                "task",
                "whether a root is a spawned task, or the main future that block_on runs",
            ),
            SIZE,
            ROOTS,
        ],
    };
    const CATEGORY: Option<Category> = Some(Category::Tasks);

    fn new(case: &Case) -> Result<Self> {
        Ok(Self {
            tasks: case.params.number("tasks"),
            suspend: case.params.flag("suspend"),
            size: case.params.number(SIZE.name),
            from_main: case.params.word("spawner") == "main",
            root_count: count_active_roots(case),
        })
    }

    fn plan(case: &Case) -> Result<Plan> {
        let job = Self::new(case)?;
        let mut plan = roots::create_plan(case, job.tasks);
        plan.needs.memory = plan.needs.tasks.saturating_mul(job.size);
        Ok(plan.using(job.suspend.then_some(Feature::Yield)))
    }

    fn expected(case: &Case) -> Proof {
        let size = case.params.number(SIZE.name);
        let results = (1..=case.params.number("tasks")).map(|number| number + size);
        roots::scale_proof(case, Proof::of(results))
    }
}

job!({
    /// The checksum alone would also accept a lazy future that runs only inside `join`.
    async fn verify_tasks_run_before_join<R: Runtime>() -> Result<()> {
        let ran = Latch::leak();
        ran.set(1);
        let task = R::spawn(async move { ran.count_down() });
        let deadline = Instant::now() + Duration::from_secs(3);
        while !ran.is_open() {
            ensure!(
                Instant::now() < deadline,
                "a spawned task did not run until it was joined"
            );
            R::sleep_until(Instant::now() + Duration::from_micros(50)).await;
        }
        R::join(task).await;
        Ok(())
    }

    /// Never inlined, so that the root's stack frame does not grow by `N` bytes for the other
    /// sizes.
    #[inline(never)]
    fn spawn_payload_tasks<R: Runtime, const N: usize>(job: &Spawn, tasks: &mut Vec<R::Task<u64>>) {
        let suspend = job.suspend;
        for number in 1..job.tasks + 1 {
            tasks.push(R::spawn(async move {
                let mut bytes = [payload::FILL_BYTE; N];
                payload::force_write(&mut bytes);
                match suspend {
                    true => R::yield_now().await,
                    false => ready(()).await,
                }
                number + payload::verify_payload(&bytes)
            }));
        }
    }

    #[inline]
    fn spawn_empty_tasks<R: Runtime>(job: &Spawn, tasks: &mut Vec<R::Task<u64>>) {
        for number in 1..job.tasks + 1 {
            tasks.push(match job.suspend {
                false => R::spawn(async move { number }),
                true => R::spawn(async move {
                    R::yield_now().await;
                    number
                }),
            });
        }
    }

    impl Work for Spawn {
        fn start<R: Runtime, F: Future<Output = ()> + MaybeSend + 'static>(
            &self,
            setup: &Setup,
            root: impl Fn(usize) -> F + Copy + Send + 'static,
        ) -> Result<()> {
            match self.from_main {
                true => R::run_as_main(setup, root),
                false => R::run(setup, root),
            }
        }

        async fn run<R: Runtime>(&'static self, mut root: Root) -> Result<()> {
            if root.index() >= self.root_count {
                return roots::run_inactive_root(root).await;
            }
            verify_tasks_run_before_join::<R>().await?;
            let mut tasks = Vec::with_capacity(self.tasks as usize);
            while root.next_batch().await.is_some() {
                match self.size {
                    0 => spawn_empty_tasks::<R>(self, &mut tasks),
                    size => with_size!(size, spawn_payload_tasks::<R>(self, &mut tasks)),
                }
                let mut sum = 0;
                for task in tasks.drain(..) {
                    sum += R::join(task).await;
                }
                root.prove(self.tasks, sum);
            }
            Ok(())
        }
    }
});
