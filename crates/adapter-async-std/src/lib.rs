//! async-std, on its global executor.

mod net;
mod sync;

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use async_global_executor::GlobalExecutorConfig;
use async_std::task::{self, JoinHandle};
use runoff_workload::send::{Duplex, PooledFile, Runtime};
use runoff_workload::{
    Adapter, Facts, FutureExt, Kind, POOL_SIZES, Param, Result, Setup, Unsupported,
};

pub use net::Connection;

/// The async-std adapter.
pub struct AsyncStd;

const BLOCKING_THREADS: Param = Param::new(
    "blocking_threads",
    Kind::Count("1", "10k"),
    "500",
    "the maximum number of blocking threads",
);

impl Adapter for AsyncStd {
    const FACTS: Facts = Facts {
        crates: runoff_version::linked!(async_std, async_executor, async_io),
        notes: &[
            (
                "Scheduler",
                "smol's Executor on all workers, with work stealing",
            ),
            (
                "I/O driver",
                "epoll, through async-io, which has a helper thread",
            ),
            (
                "Timer slack",
                "does not apply: its reactor sleeps on a timerfd",
            ),
            ("Channel", "async_std::channel (async-channel 1)"),
            ("Lock", "async_std::sync::Mutex (async-lock)"),
            ("Files", "pread and pwrite in spawn_blocking"),
            ("Status", "discontinued; its authors point to smol"),
            ("Platforms", "Linux, macOS, Windows, the BSDs and more"),
            ("Tasks must be Send", "yes"),
            ("Dropping a handle", "detaches the task"),
            (
                "Cancelling",
                "JoinHandle::cancel, polled once and not awaited, as the others do not wait either",
            ),
            ("Ecosystem", "crates on the futures-io traits"),
        ],
        caveats: &[
            "async-std is discontinued (RUSTSEC-2025-0052).",
            "async-std is built on smol's executor and reactor, so the two are not independent.",
        ],
        settings: &[BLOCKING_THREADS],
        pool_candidates: POOL_SIZES,
        ..Facts::named("async-std")
    };
}

/// Equivalent to setting `ASYNC_STD_THREAD_COUNT`. Only the first configuration in a process takes
/// effect, so the calls to the thread name callback are counted to verify that this one did.
fn start_workers(worker_count: usize) -> Result<()> {
    static NAMED_THREAD_COUNT: AtomicUsize = AtomicUsize::new(0);
    let create_thread_name = || {
        format!(
            "async-global-executor-{}",
            NAMED_THREAD_COUNT.fetch_add(1, Relaxed) + 1
        )
    };
    let config = GlobalExecutorConfig::default()
        .with_min_threads(worker_count)
        .with_max_threads(worker_count)
        .with_thread_name_fn(create_thread_name);
    async_global_executor::init_with_config(config);
    if NAMED_THREAD_COUNT.load(Relaxed) != worker_count {
        let reason = "async-std was already running, with its default worker count; \
                      do not use it before runoff's `main` or `bench`";
        return Err(Unsupported(reason.into()).into());
    }
    Ok(())
}

/// Equivalent to setting `BLOCKING_MAX_THREADS`.
fn limit_blocking_pool(setup: &Setup) -> Result<()> {
    blocking::set_max_blocking_threads(setup.settings.size(BLOCKING_THREADS.name).try_into()?);
    Ok(())
}

/// Starts the workers, and waits until the tasks of `spawn_root` end.
/// It is not generic, so it is compiled once instead of once per job.
fn run_root_tasks(setup: &Setup, spawn_root: &dyn Fn(usize) -> JoinHandle<()>) -> Result<()> {
    limit_blocking_pool(setup)?;
    start_workers(setup.workers())?;
    let roots: Vec<_> = (0..setup.workers()).map(spawn_root).collect();
    // async-std's own `block_on` would run the reactor on this thread.
    roots.into_iter().for_each(futures_lite::future::block_on);
    Ok(())
}

impl Runtime for AsyncStd {
    type Task<T: Send + 'static> = JoinHandle<T>;
    type Channel = sync::BoundedChannel;
    type Link = Duplex<sync::BoundedChannel>;
    type Lock = async_std::sync::Mutex<()>;
    type Listener = net::Tcp;
    type Stream = net::Connection;
    type Datagram = net::Udp;
    type File = PooledFile<Self>;

    fn run<F: Future<Output = ()> + Send + 'static>(
        setup: &Setup,
        create_root: impl Fn(usize) -> F + Copy + Send + 'static,
    ) -> Result<()> {
        run_root_tasks(setup, &|index| task::spawn(create_root(index)))
    }

    fn run_as_main<F: Future<Output = ()> + Send + 'static>(
        setup: &Setup,
        create_root: impl Fn(usize) -> F + Copy + Send + 'static,
    ) -> Result<()> {
        limit_blocking_pool(setup)?;
        start_workers(setup.workers())?;
        setup.thread_per_cpu(false, move |index| {
            task::block_on(create_root(index));
            Ok(())
        })
    }

    fn spawn<T: Send + 'static>(future: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
        task::spawn(future)
    }

    fn join<T: Send + 'static>(task: JoinHandle<T>) -> impl Future<Output = T> + Send {
        task
    }

    fn detach(_task: JoinHandle<()>) {}

    /// The first poll cancels the task. Later polls only wait for the task to be dropped, which no
    /// other runtime's `cancel` does.
    async fn cancel(task: JoinHandle<()>) {
        task.cancel().now_or_never();
    }

    fn yield_now() -> impl Future<Output = ()> + Send {
        task::yield_now()
    }

    async fn sleep_until(deadline: Instant) {
        task::sleep(deadline.saturating_duration_since(Instant::now())).await;
    }

    fn timeout_at<T>(
        deadline: Instant,
        future: impl Future<Output = T> + Send,
    ) -> impl Future<Output = Option<T>> + Send {
        let timeout = deadline.saturating_duration_since(Instant::now());
        async_std::future::timeout(timeout, future).map(Result::ok)
    }

    fn blocking<T: Send + 'static>(
        function: impl FnOnce() -> T + Send + 'static,
    ) -> impl Future<Output = T> + Send {
        task::spawn_blocking(function)
    }

    fn connect(address: SocketAddr) -> impl Future<Output = io::Result<net::Connection>> + Send {
        net::connect(address)
    }
}
