//! `mixed/starvation`: light tasks alongside a CPU-heavy one. Scheduling is cooperative, so it
//! measures how much one uncooperative task delays the others.

use std::thread;
use std::time::{Duration, Instant};

use crate::jobs::timing::spin_until;
use crate::{
    About, Case, Category, Feature, Job, Kind, Method, Param, Plan, PoolCpus, Primary, Proof,
    Result, Role, Root, Stopwatch, Workers, job, pool, trace,
};

const TICK_PERIOD: Duration = Duration::from_millis(1);
/// The time for which a yielding neighbour computes between yields.
const YIELD_INTERVAL: Duration = Duration::from_micros(250);
/// The time allowed for every task to reach its first sleep.
const START_DELAY: Duration = Duration::from_millis(2);
/// The number of the first root's light tasks in the timeline. The others look the same.
const TRACED_TASK_COUNT: u32 = 3;

pub struct Starvation {
    neighbour: String,
    neighbour_count: usize,
    tasks: u32,
    tick_count: u32,
}

impl Job for Starvation {
    const REVISION: u32 = 3;
    const ABOUT: About = About {
        name: "mixed/starvation",
        measures: "The scheduling delay of light tasks that are due every millisecond, while a \
                   heavy neighbour task runs on all or some of the roots. A tick that runs only \
                   after the neighbour has finished counts as failed.",
        leaves_out: "The neighbour's own progress. Latency is at most duration, and includes the \
                     timer's own lateness.",
        operation: "tick",
        workers: Workers::Any,
        params: &[
            Param::new(
                "neighbour",
                Kind::Choice(&["yields", "spins", "blocks", "offloads"]),
                "yields",
                "computes and yields every 250 µs, never yields, calls a blocking sleep, or \
                 computes on the blocking pool, on a spare core",
            )
            .with_role(Role::Mode),
            Param::new(
                "tasks",
                Kind::Count("1", "10k"),
                "25",
                "light tasks per root",
            ),
            Param::new(
                "duration",
                Kind::Time("4ms", "60s"),
                "40ms",
                "how long the neighbour runs",
            ),
            Param::new(
                "neighbours",
                Kind::Roots,
                "all",
                "the number of roots with a neighbour; all roots have light tasks, and those beside a neighbour are measured",
            ),
        ],
    };
    const CATEGORY: Option<Category> = Some(Category::TailLatency);

    fn new(case: &Case) -> Result<Self> {
        Ok(Self {
            neighbour: case.params.word("neighbour").into(),
            neighbour_count: case.roots("neighbours"),
            tasks: case.params.number("tasks") as u32,
            tick_count: case.params.time("duration").div_duration_f64(TICK_PERIOD) as u32,
        })
    }

    fn plan(case: &Case) -> Result<Plan> {
        let job = Self::new(case)?;
        let primary = match Self::expected(case).ops {
            1000.. => Primary::P99,
            100.. => Primary::P90,
            _ => anyhow::bail!("a trial needs 100 ticks; raise tasks or duration"),
        };
        let mut plan = Plan::new(Method::Once, primary)
            .lasting(TICK_PERIOD * job.tick_count)
            .traced();
        if job.neighbour == "offloads" {
            plan = plan.pool(PoolCpus::Spare);
        }
        plan = plan.telling(match &*job.neighbour {
            "yields" => "Beside the light tasks, a neighbour computes and yields every 250 µs.",
            "blocks" => "Beside the light tasks, a neighbour sleeps with a blocking call.",
            "offloads" => "Beside the light tasks, a neighbour computes on the blocking pool.",
            _ => "Beside the light tasks, a neighbour computes and never yields.",
        });
        plan.needs.urgent = true;
        plan.needs.workers = job.neighbour_count;
        Ok(plan
            .tasks(u64::from(job.tasks) * case.workers as u64 + job.neighbour_count as u64)
            .using(match &*job.neighbour {
                "yields" => Some(Feature::Yield),
                "offloads" => Some(Feature::BlockingPool),
                _ => None,
            }))
    }

    /// The ticks of roots without a neighbour are in the checksum. As operations, they would hide one starved
    /// worker among a hundred.
    fn expected(case: &Case) -> Proof {
        let tick_count = case.params.time("duration").div_duration_f64(TICK_PERIOD) as u64;
        let root_tick_count = tick_count * case.params.number("tasks");
        let measured_root_count = case.roots("neighbours").min(case.workers);
        Proof::new(
            root_tick_count * measured_root_count as u64,
            root_tick_count * (case.workers - measured_root_count) as u64,
        )
    }
}

job!({
    /// Runs `tick_count` ticks on a fixed schedule, so that a stall adds latency to every tick that
    /// it delays.
    async fn run_light_task<R: Runtime>(
        first_tick: Instant,
        tick_count: u32,
        end: Instant,
        stopwatch: Option<Stopwatch>,
    ) -> u64 {
        let mut completed_ticks = 0;
        for scheduled in (0..tick_count).map(|tick| first_tick + TICK_PERIOD * tick) {
            if Instant::now() < scheduled {
                trace::until(scheduled, R::sleep_until(scheduled)).await;
            }
            let now = Instant::now();
            if let Some(stopwatch) = stopwatch {
                stopwatch.record(now - scheduled);
                if now >= end {
                    stopwatch.miss();
                }
            }
            completed_ticks += u64::from(now >= scheduled);
        }
        completed_ticks
    }

    async fn spin_on_pool<R: Runtime>(end: Instant) {
        let work = move || {
            pool::enter(&R::FACTS);
            spin_until(end);
        };
        R::blocking(work).await;
    }

    async fn run_neighbour<R: Runtime>(mode: &str, start: Instant, end: Instant) {
        trace::until(start, R::sleep_until(start)).await;
        match mode {
            "spins" => spin_until(end),
            "blocks" => thread::sleep(end.saturating_duration_since(Instant::now())),
            "offloads" => spin_on_pool::<R>(end).await,
            _ => {
                while Instant::now() < end {
                    spin_until(Instant::now() + YIELD_INTERVAL);
                    R::yield_now().await;
                }
            }
        }
    }

    impl Work for Starvation {
        async fn run<R: Runtime>(&'static self, mut root: Root) -> Result<()> {
            let index = root.index();
            let has_neighbour = index < self.neighbour_count;
            let stopwatch = has_neighbour.then(|| root.stopwatch());
            if self.neighbour == "offloads" {
                // Starting the pool's thread and moving it to its CPU is set-up.
                spin_on_pool::<R>(Instant::now() + START_DELAY).await;
            }
            while root.next_batch().await.is_some() {
                let start = Instant::now() + START_DELAY + Duration::from_micros(50) * self.tasks;
                // The neighbour starts before the first tick, and finishes well after the last.
                let first_tick = start + START_DELAY;
                let end = first_tick + TICK_PERIOD * self.tick_count + START_DELAY;
                let spawn_light_task = |task: u32| {
                    let light_task = run_light_task::<R>(
                        first_tick + TICK_PERIOD * task / self.tasks,
                        self.tick_count,
                        end,
                        stopwatch,
                    );
                    match index == 0 && task < TRACED_TASK_COUNT {
                        true => R::spawn_urgent(trace::task(
                            move || format!("light {}", task + 1),
                            light_task,
                        )),
                        false => R::spawn_urgent(light_task),
                    }
                };
                let light_tasks: Vec<_> = (0..self.tasks).map(spawn_light_task).collect();
                if has_neighbour {
                    let neighbour_task = run_neighbour::<R>(&self.neighbour, start, end);
                    R::join(R::spawn(trace::task(
                        move || format!("neighbour {}", index + 1),
                        neighbour_task,
                    )))
                    .await;
                }
                for light_task in light_tasks {
                    let completed_ticks = R::join(light_task).await;
                    match has_neighbour {
                        true => root.prove(completed_ticks, 0),
                        false => root.prove(0, completed_ticks),
                    }
                }
            }
            Ok(())
        }
    }
});
