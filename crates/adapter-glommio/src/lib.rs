//! glommio: one executor for each worker, on io_uring.
#![cfg(target_os = "linux")]

mod file;
mod memlock;
mod net;
mod sync;

use std::cell::Cell;
use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use glommio::timer::Timer;
use glommio::{Latency, LocalExecutorBuilder, Placement, Shares, Task, TaskQueueHandle};
use runoff_workload::local::{MaybeSend, Runtime};
use runoff_workload::{Adapter, Facts, FutureExt, Kind, PIN, Param, Result, Setup};

pub use net::Connection;

/// The glommio adapter.
pub struct Glommio;

const PREEMPT_TIMER: Param = Param::new(
    "preempt_timer",
    Kind::Time("10us", "10s"),
    "100ms",
    "how long tasks may run before I/O and timers are checked",
);
const LATENCY_QUEUE: Param = Param::new(
    "latency_queue",
    Kind::Time("0s", "10s"),
    "0s",
    "the target of a latency queue for urgent tasks, which also caps preempt_timer; 0s is no such queue",
);
const SPIN_TIME: Param = Param::new(
    "spin",
    Kind::Time("0s", "10s"),
    "0s",
    "how long a worker spins before it sleeps",
);

const RING_ENTRIES: Param = Param::new(
    "ring_entries",
    Kind::Count("8", "4096"),
    "128",
    "the length of each ring's submission queue",
);

/// A preempt timer shorter than this often expires while the kernel has descheduled the worker.
const SHORT_PREEMPT_THRESHOLD: Duration = Duration::from_millis(50);

thread_local! {
    /// This worker's latency queue, if `latency_queue` is set.
    static URGENT_QUEUE: Cell<Option<TaskQueueHandle>> = const { Cell::new(None) };
}

impl Adapter for Glommio {
    const FACTS: Facts = Facts {
        crates: runoff_version::linked!(glommio),
        notes: &[
            (
                "Scheduler",
                "one executor for each worker, pinned; spawn polls the task at once. With a \
                 preempt timer under 50 ms, a timer of that length is kept armed, because glommio \
                 can then go to sleep with tasks still ready",
            ),
            (
                "I/O driver",
                "io_uring; sockets try the plain system call first",
            ),
            (
                "Timer slack",
                "does not apply: it sleeps on an io_uring timeout",
            ),
            ("Channel", "local_channel; shared_channel across workers"),
            ("Lock", "a Semaphore of one, as it has no mutex"),
            (
                "Files",
                "BufferedFile, or DmaFile for direct I/O, with 10 MiB of registered buffers or \
                 what the limit on locked memory allows",
            ),
            (
                "Status",
                "few releases; glommio-ng is a fork by others, and is not measured here",
            ),
            ("Platforms", "Linux 5.8 or later, with io_uring allowed"),
            ("Main future", "a task like any other"),
            ("Tasks must be Send", "no"),
            ("Dropping a handle", "cancels the task"),
            ("Ecosystem", "its own types, with the futures-io traits"),
        ],
        settings: &[PREEMPT_TIMER, LATENCY_QUEUE, SPIN_TIME, RING_ENTRIES, PIN],
        candidates: &["spin=50us", "preempt_timer=1ms", "ring_entries=1024"],
        urgent_setting: Some("latency_queue=100us"),
        io_uring: true,
        ..Facts::named("glommio")
    };
}

/// Runs the executor of worker `index` on this thread until the task of `spawn_root` ends.
/// It is not generic, so the event loop is compiled once instead of once per job.
fn run_root_task(
    setup: &Setup,
    index: usize,
    io_memory: usize,
    spawn_root: &dyn Fn() -> Task<()>,
) -> Result<()> {
    let Setup { cpus, settings } = setup;
    let mut builder = LocalExecutorBuilder::new(match settings.flag(PIN.name) {
        true => Placement::Fixed(cpus[index]),
        false => Placement::Unbound,
    });
    let spin_time = settings.time(SPIN_TIME.name);
    let latency_target = settings.time(LATENCY_QUEUE.name);
    if !spin_time.is_zero() {
        builder = builder.spin_before_park(spin_time);
    }
    // A queue's latency target applies only while the queue has a ready task. A queue whose
    // tasks are all asleep waits for the preempt timer, so the target also caps that timer.
    let mut preempt_interval = settings.time(PREEMPT_TIMER.name);
    if !latency_target.is_zero() {
        preempt_interval = preempt_interval.min(latency_target);
    }
    let builder = builder
        .io_memory(io_memory)
        .preempt_timer(preempt_interval)
        .ring_depth(settings.size(RING_ENTRIES.name));
    let executor = builder.make().map_err(|error| anyhow!("{error}"))?;
    executor.run(async {
        URGENT_QUEUE.set((!latency_target.is_zero()).then(|| create_latency_queue(latency_target)));
        if preempt_interval < SHORT_PREEMPT_THRESHOLD {
            glommio::spawn_local(run_wakeup_timer()).detach();
        }
        spawn_root().await;
    });
    Ok(())
}

impl Runtime for Glommio {
    type Task<T: MaybeSend + 'static> = Task<T>;
    type Channel = sync::LocalChannel;
    type Link = sync::SharedLink;
    type Lock = sync::SemaphoreLock;
    type Listener = net::Tcp;
    type Stream = net::Connection;
    type Datagram = net::Udp;
    type File = file::FileAdapter;

    /// `LocalExecutor::run` spawns its future, so the root is already a task.
    fn run<F: Future<Output = ()> + 'static>(
        setup: &Setup,
        create_root: impl Fn(usize) -> F + Copy + Send + 'static,
    ) -> Result<()> {
        let io_memory = memlock::compute_io_memory(setup.workers())?;
        let worker_setup = setup.clone();
        // glommio pins the thread itself, and spins only on a thread that it has pinned.
        setup.thread_per_cpu(false, move |index| {
            run_root_task(&worker_setup, index, io_memory, &|| {
                glommio::spawn_local(create_root(index))
            })
        })
    }

    /// glommio has no main future that is not a task.
    fn run_as_main<F: Future<Output = ()> + 'static>(
        setup: &Setup,
        create_root: impl Fn(usize) -> F + Copy + Send + 'static,
    ) -> Result<()> {
        Self::run(setup, create_root)
    }

    fn spawn<T: MaybeSend + 'static>(future: impl Future<Output = T> + 'static) -> Task<T> {
        glommio::spawn_local(future)
    }

    fn spawn_urgent<T: MaybeSend + 'static>(future: impl Future<Output = T> + 'static) -> Task<T> {
        match URGENT_QUEUE.get() {
            Some(queue) => {
                glommio::spawn_local_into(future, queue).expect("the queue is never removed")
            }
            None => glommio::spawn_local(future),
        }
    }

    fn join<T: MaybeSend + 'static>(task: Task<T>) -> impl Future<Output = T> {
        task
    }

    fn detach(task: Task<()>) {
        task.detach();
    }

    async fn cancel(task: Task<()>) {
        drop(task);
    }

    fn yield_now() -> impl Future<Output = ()> {
        // The value of `glommio::executor()`, but as a constant, which the future can borrow.
        glommio::ExecutorProxy {}.yield_now()
    }

    fn sleep_until(deadline: Instant) -> impl Future<Output = ()> {
        Timer::new(deadline.saturating_duration_since(Instant::now())).map(drop)
    }

    fn timeout_at<T>(
        deadline: Instant,
        future: impl Future<Output = T>,
    ) -> impl Future<Output = Option<T>> {
        let timeout = deadline.saturating_duration_since(Instant::now());
        glommio::timer::timeout(timeout, future.map(Ok)).map(Result::ok)
    }

    async fn blocking<T: Send + 'static>(function: impl FnOnce() -> T + Send + 'static) -> T {
        glommio::executor().spawn_blocking(function).await
    }

    fn connect(address: SocketAddr) -> impl Future<Output = io::Result<net::Connection>> {
        net::connect(address)
    }
}

/// If the preempt timer fires before glommio has run any task, its loop assumes that no task is ready,
/// and sleeps until the next event, or forever if there is none. This periodic timer ends that stall,
/// which is still included in the latency of any task that it delayed.
async fn run_wakeup_timer() {
    loop {
        Timer::new(SHORT_PREEMPT_THRESHOLD).await;
    }
}

fn create_latency_queue(latency_target: Duration) -> TaskQueueHandle {
    glommio::executor().create_task_queue(
        Shares::default(),
        Latency::Matters(latency_target),
        "urgent",
    )
}
