//! smol: one `Executor` shared by all workers, or one per worker with `executors=per_worker`.

mod net;

use std::cell::Cell;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::time::Instant;
use std::{io, thread};

use runoff_workload::send::{AsyncChannel, Duplex, PooledFile, Runtime};
use runoff_workload::{Adapter, Facts, FutureExt, Kind, POOL_SIZES, Param, Result, Setup};
use smol::channel::Sender;
use smol::{Executor, Task, Timer, future};

pub use net::Connection;

/// The smol adapter.
pub struct Smol;

/// The shared executor. The one behind `smol::spawn` has a single thread unless `SMOL_THREADS` is set.
pub static EXECUTOR: Executor<'static> = Executor::new();

const BLOCKING_THREADS: Param = Param::new(
    "blocking_threads",
    Kind::Count("1", "10k"),
    "500",
    "the maximum number of blocking threads",
);

const EXECUTORS: Param = Param::new(
    "executors",
    Kind::Choice(&["shared", "per_worker"]),
    "shared",
    "whether the workers share one executor, or each is pinned and has its own, as with a LocalExecutor",
);

thread_local! {
    /// The executor on which this thread spawns tasks.
    static CURRENT_EXECUTOR: Cell<&'static Executor<'static>> = const { Cell::new(&EXECUTOR) };
}

impl Adapter for Smol {
    const FACTS: Facts = Facts {
        crates: runoff_version::linked!(smol, async_executor, async_io),
        notes: &[
            (
                "Scheduler",
                "one Executor on all workers, with work stealing",
            ),
            (
                "I/O driver",
                "epoll, through async-io, which has a helper thread",
            ),
            (
                "Timer slack",
                "does not apply: its reactor sleeps on a timerfd",
            ),
            ("Channel", "smol::channel (async-channel 2)"),
            ("Lock", "smol::lock::Mutex (async-lock)"),
            ("Files", "pread and pwrite in smol::unblock"),
            ("Status", "maintained"),
            ("Platforms", "Linux, macOS, Windows, the BSDs and more"),
            ("Tasks must be Send", "yes, except on a LocalExecutor"),
            ("Dropping a handle", "cancels the task"),
            (
                "Ecosystem",
                "crates on the futures-io traits; tokio's through async-compat",
            ),
        ],
        settings: &[BLOCKING_THREADS, EXECUTORS],
        candidates: &["executors=per_worker"],
        pool_candidates: POOL_SIZES,
        ..Facts::named("smol")
    };
}

fn limit_blocking_pool(setup: &Setup) -> Result<()> {
    blocking::set_max_blocking_threads(NonZeroUsize::try_from(
        setup.settings.size(BLOCKING_THREADS.name),
    )?);
    Ok(())
}

fn is_per_worker(setup: &Setup) -> bool {
    setup.settings.word(EXECUTORS.name) == "per_worker"
}

/// Runs the shared executor on every worker until the tasks of `spawn_root` end.
/// It is not generic, so the event loop is compiled once instead of once per job.
fn run_shared_executor(
    setup: &Setup,
    spawn_root: &dyn Fn(usize, Option<Sender<()>>) -> Task<()>,
) -> Result<()> {
    // Every root task holds a sender, so the workers run until the last one ends.
    let (shutdown_sender, shutdown_receiver) = smol::channel::bounded::<()>(1);
    for (index, shutdown_sender) in
        std::iter::repeat_n(shutdown_sender, setup.workers()).enumerate()
    {
        spawn_root(index, Some(shutdown_sender)).detach();
    }
    setup.thread_per_cpu(false, move |_| {
        smol::block_on(EXECUTOR.run(shutdown_receiver.recv())).ok();
        Ok(())
    })
}

/// Runs a new executor on this thread until the task of `spawn_root` ends. It is not generic either.
fn run_root_task(spawn_root: &dyn Fn() -> Task<()>) -> Result<()> {
    run_on_own_executor(async { spawn_root().await })
}

/// Runs `main_future` on a new executor that only this thread uses.
fn run_on_own_executor(main_future: impl Future<Output = ()>) -> Result<()> {
    let executor = Box::leak(Box::new(Executor::new()));
    CURRENT_EXECUTOR.set(executor);
    smol::block_on(executor.run(main_future));
    Ok(())
}

impl Runtime for Smol {
    type Task<T: Send + 'static> = Task<T>;
    type Channel = AsyncChannel;
    type Link = Duplex<AsyncChannel>;
    type Lock = smol::lock::Mutex<()>;
    type Listener = net::Tcp;
    type Stream = net::Connection;
    type Datagram = net::Udp;
    type File = PooledFile<Self>;

    fn run<F: Future<Output = ()> + Send + 'static>(
        setup: &Setup,
        create_root: impl Fn(usize) -> F + Copy + Send + 'static,
    ) -> Result<()> {
        limit_blocking_pool(setup)?;
        let spawn_root = move |index, shutdown_sender: Option<Sender<()>>| {
            let root = create_root(index);
            Self::spawn(async move {
                root.await;
                drop(shutdown_sender);
            })
        };
        if is_per_worker(setup) {
            return setup.thread_per_cpu(true, move |index| {
                run_root_task(&|| spawn_root(index, None))
            });
        }
        run_shared_executor(setup, &spawn_root)
    }

    /// As with `smol::block_on` and `smol::spawn`, the main future's thread runs no task.
    fn run_as_main<F: Future<Output = ()> + Send + 'static>(
        setup: &Setup,
        create_root: impl Fn(usize) -> F + Copy + Send + 'static,
    ) -> Result<()> {
        limit_blocking_pool(setup)?;
        if is_per_worker(setup) {
            return setup
                .thread_per_cpu(true, move |index| run_on_own_executor(create_root(index)));
        }
        // The workers run until the sender is dropped.
        let (_shutdown_sender, shutdown_receiver) = smol::channel::bounded::<()>(1);
        for shutdown_receiver in std::iter::repeat_n(shutdown_receiver, setup.workers()) {
            thread::Builder::new()
                .spawn(move || smol::block_on(EXECUTOR.run(shutdown_receiver.recv())))?;
        }
        setup.thread_per_cpu(false, move |index| {
            smol::block_on(create_root(index));
            Ok(())
        })
    }

    fn spawn<T: Send + 'static>(future: impl Future<Output = T> + Send + 'static) -> Task<T> {
        CURRENT_EXECUTOR.get().spawn(future)
    }

    fn join<T: Send + 'static>(task: Task<T>) -> impl Future<Output = T> + Send {
        task
    }

    fn detach(task: Task<()>) {
        task.detach();
    }

    async fn cancel(task: Task<()>) {
        drop(task);
    }

    fn yield_now() -> impl Future<Output = ()> + Send {
        future::yield_now()
    }

    fn sleep_until(deadline: Instant) -> impl Future<Output = ()> + Send {
        Timer::at(deadline).map(drop)
    }

    fn timeout_at<T>(
        deadline: Instant,
        future: impl Future<Output = T> + Send,
    ) -> impl Future<Output = Option<T>> + Send {
        future::or(future.map(Some), Timer::at(deadline).map(|_| None))
    }

    fn blocking<T: Send + 'static>(
        function: impl FnOnce() -> T + Send + 'static,
    ) -> impl Future<Output = T> + Send {
        smol::unblock(function)
    }

    fn connect(address: SocketAddr) -> impl Future<Output = io::Result<net::Connection>> + Send {
        net::connect(address)
    }
}
