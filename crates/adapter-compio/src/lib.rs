//! compio: one runtime for each worker, on io_uring, or on epoll with `driver=polling`.
//! It never falls back from one to the other.
#![cfg(target_os = "linux")]

mod file;
mod net;

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::time::Instant;

use compio::driver::{DriverType, ProactorBuilder};
use compio::runtime::{JoinError, JoinHandle};
use runoff_workload::body::BRIDGE_SETTING;
use runoff_workload::local::{AsyncChannel, Duplex, LocalLock, LocalSync, MaybeSend, Runtime};
use runoff_workload::{
    Adapter, Facts, FutureExt, Kind, PIN, POOL_SIZES, Param, Result, Setup, TASKRUN,
};

pub use net::{Connection, MultishotListener};

/// The compio adapter.
pub struct Compio;

const BLOCKING_THREADS: Param = Param::new(
    "blocking_threads",
    Kind::Count("1", "10k"),
    "256",
    "the maximum number of blocking threads per worker",
);

const EVENT_INTERVAL: Param = Param::new(
    "event_interval",
    Kind::Count("1", "1M"),
    "61",
    "polls between checks for I/O",
);
const RING_ENTRIES: Param = Param::new(
    "ring_entries",
    Kind::Count("8", "32768"),
    "1024",
    "the length of the ring's submission queue",
);
const DRIVER: Param = Param::new(
    "driver",
    Kind::Choice(&["io_uring", POLLING_DRIVER]),
    "io_uring",
    "io_uring, or epoll, which isolates the effect of io_uring",
);
const POLLING_DRIVER: &str = "polling";

impl Adapter for Compio {
    const FACTS: Facts = Facts {
        crates: runoff_version::linked!(compio),
        notes: &[
            ("Scheduler", "one runtime for each worker, pinned"),
            ("I/O driver", "io_uring, or epoll with driver=polling"),
            (
                "Timer slack",
                "does not apply: it sleeps by io_uring's timeout",
            ),
            (
                "Channel",
                "borrowed: local-sync; across workers, async-channel",
            ),
            ("Lock", "borrowed: local-sync's Semaphore of one"),
            ("Files", "compio::fs::File, on io_uring"),
            ("Status", "actively maintained; its API still changes"),
            (
                "Platforms",
                "Linux on io_uring, Windows on IOCP, others by polling",
            ),
            ("Tasks must be Send", "no"),
            ("Dropping a handle", "cancels the task"),
            (
                "Ecosystem",
                "its own traits, with owned buffers; TLS and QUIC of its own",
            ),
        ],
        settings: &[
            BLOCKING_THREADS,
            EVENT_INTERVAL,
            RING_ENTRIES,
            TASKRUN,
            DRIVER,
            PIN,
            BRIDGE_SETTING,
        ],
        candidates: &["taskrun=coop", "taskrun=defer", "event_interval=511"],
        pool_candidates: POOL_SIZES,
        bridge_candidates: &["bridge=poll"],
        without_io_uring: Some((DRIVER.name, POLLING_DRIVER)),
        io_uring: true,
        ..Facts::named("compio")
    };
}

fn unwrap_join_result<T>(join_result: Result<T, JoinError>) -> T {
    join_result.unwrap_or_else(|error| match error {
        JoinError::Panicked(payload) => std::panic::resume_unwind(payload),
        JoinError::Cancelled => unreachable!("cancelling consumes the handle"),
    })
}

/// The pool from which the kernel takes a buffer for each managed read.
#[derive(Clone, Copy, Debug)]
pub struct BufferPoolConfig {
    /// The number of buffers per worker.
    pub count: NonZeroU16,
    /// The length of each buffer, in bytes.
    pub length: usize,
}

impl Compio {
    /// [`Runtime::run`], with the pool `buffers` instead of compio's default of eight buffers.
    pub fn run_with_buffer_pool<F: Future<Output = ()> + 'static>(
        setup: &Setup,
        buffers: Option<BufferPoolConfig>,
        create_root: impl Fn(usize) -> F + Copy + Send + 'static,
    ) -> Result<()> {
        let worker_setup = setup.clone();
        setup.thread_per_cpu(setup.settings.flag(PIN.name), move |index| {
            run_root_task(&worker_setup, buffers, &|| Self::spawn(create_root(index)))
        })
    }
}

/// Runs a runtime on this thread until the task of `spawn_root` ends.
/// It is not generic, so the event loop is compiled once instead of once per job.
fn run_root_task(
    setup: &Setup,
    buffers: Option<BufferPoolConfig>,
    spawn_root: &dyn Fn() -> JoinHandle<()>,
) -> Result<()> {
    create_runtime(setup, buffers)?.block_on(async { Compio::join(spawn_root()).await });
    Ok(())
}

fn create_runtime(
    setup: &Setup,
    buffers: Option<BufferPoolConfig>,
) -> io::Result<compio::runtime::Runtime> {
    let settings = &setup.settings;
    let is_polling = settings.word(DRIVER.name) == POLLING_DRIVER;
    let mut proactor = ProactorBuilder::new();
    proactor
        .driver_type(if is_polling {
            DriverType::Poll
        } else {
            DriverType::IoUring
        })
        .capacity(settings.number(RING_ENTRIES.name) as u32)
        .thread_pool_limit(settings.size(BLOCKING_THREADS.name));
    match settings.word(TASKRUN.name) {
        "single_issuer" => proactor.single_issuer(true),
        "coop" => proactor
            .single_issuer(true)
            .coop_taskrun(true)
            .taskrun_flag(true),
        "defer" => proactor
            .single_issuer(true)
            .defer_taskrun(true)
            .taskrun_flag(true),
        _ => &mut proactor,
    };
    if let Some(BufferPoolConfig { count, length }) = buffers {
        proactor
            .buffer_pool_size(count)
            .buffer_pool_buffer_len(length);
    }
    compio::runtime::Runtime::builder()
        .with_proactor(proactor)
        .event_interval(settings.size(EVENT_INTERVAL.name))
        .build()
}

impl Runtime for Compio {
    type Task<T: MaybeSend + 'static> = JoinHandle<T>;
    type Channel = LocalSync;
    type Link = Duplex<AsyncChannel>;
    type Lock = LocalLock;
    type Listener = net::TcpListenerAdapter;
    type Stream = net::Connection;
    type Datagram = net::UdpSocketAdapter;
    type File = file::FileAdapter;

    fn run<F: Future<Output = ()> + 'static>(
        setup: &Setup,
        create_root: impl Fn(usize) -> F + Copy + Send + 'static,
    ) -> Result<()> {
        Self::run_with_buffer_pool(setup, None, create_root)
    }

    fn run_as_main<F: Future<Output = ()> + 'static>(
        setup: &Setup,
        create_root: impl Fn(usize) -> F + Copy + Send + 'static,
    ) -> Result<()> {
        let worker_setup = setup.clone();
        setup.thread_per_cpu(setup.settings.flag(PIN.name), move |index| {
            create_runtime(&worker_setup, None)?.block_on(create_root(index));
            Ok(())
        })
    }

    fn spawn<T: MaybeSend + 'static>(future: impl Future<Output = T> + 'static) -> JoinHandle<T> {
        compio::runtime::spawn(future)
    }

    /// An `async fn` would add 2% to the time of a trivial task, compared with awaiting the handle.
    fn join<T: MaybeSend + 'static>(mut task: JoinHandle<T>) -> impl Future<Output = T> {
        poll_fn(move |context| task.poll_unpin(context).map(unwrap_join_result))
    }

    fn detach(task: JoinHandle<()>) {
        task.detach();
    }

    async fn cancel(task: JoinHandle<()>) {
        drop(task);
    }

    /// compio has no yield function, but it queues a task that wakes itself behind the other tasks.
    fn yield_now() -> impl Future<Output = ()> {
        futures_lite::future::yield_now()
    }

    fn sleep_until(deadline: Instant) -> impl Future<Output = ()> {
        compio::time::sleep_until(deadline)
    }

    fn timeout_at<T>(
        deadline: Instant,
        future: impl Future<Output = T>,
    ) -> impl Future<Output = Option<T>> {
        compio::time::timeout_at(deadline, future).map(Result::ok)
    }

    async fn blocking<T: Send + 'static>(function: impl FnOnce() -> T + Send + 'static) -> T {
        unwrap_join_result(compio::runtime::spawn_blocking(function).await)
    }

    fn connect(address: SocketAddr) -> impl Future<Output = io::Result<net::Connection>> {
        net::connect_tcp(address)
    }
}
