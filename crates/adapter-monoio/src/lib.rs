//! monoio: one runtime for each worker, on io_uring and never on its epoll fallback.
#![cfg(target_os = "linux")]

mod file;
mod net;

use std::io;
use std::net::SocketAddr;
use std::time::Instant;

use monoio::blocking::DefaultThreadPool;
use monoio::task::JoinHandle;
use monoio::time::TimeDriver;
use monoio::{IoUringDriver, RuntimeBuilder};
use runoff_workload::body::{BRIDGE_SETTING, POLL_BRIDGE};
use runoff_workload::local::{AsyncChannel, Duplex, LocalLock, LocalSync, MaybeSend, Runtime};
use runoff_workload::{
    Adapter, Facts, Feature, FutureExt, Kind, PIN, POOL_SIZES, Param, Result, Setup, TASKRUN,
};

pub use net::Connection;

/// The monoio adapter.
pub struct Monoio;

const BLOCKING_THREADS: Param = Param::new(
    "blocking_threads",
    Kind::Count("1", "1k"),
    "1",
    "blocking threads for each worker; monoio has no default",
);

const RING_ENTRIES: Param = Param::new(
    "ring_entries",
    Kind::Count("256", "32768"),
    "1024",
    "the length of the ring's submission queue",
);

impl Adapter for Monoio {
    const FACTS: Facts = Facts {
        crates: runoff_version::linked!(monoio),
        notes: &[
            (
                "Scheduler",
                "one runtime for each worker, pinned, with the sync feature",
            ),
            ("I/O driver", "io_uring; timers tick at 1 ms"),
            (
                "Timer slack",
                "does not apply: it sleeps by io_uring's timeout",
            ),
            (
                "Channel",
                "local-sync, its companion crate; across workers, borrowed async-channel",
            ),
            ("Lock", "local-sync's Semaphore of one"),
            ("Files", "monoio::fs::File, on io_uring"),
            ("Status", "maintained, with few releases"),
            (
                "Platforms",
                "Linux 5.6 or later; elsewhere on epoll or kqueue",
            ),
            ("Tasks must be Send", "no"),
            ("Dropping a handle", "detaches the task"),
            ("Ecosystem", "its own traits, with owned buffers"),
        ],
        settings: &[
            BLOCKING_THREADS,
            RING_ENTRIES,
            TASKRUN,
            PIN,
            Param {
                default: POLL_BRIDGE,
                ..BRIDGE_SETTING
            },
        ],
        candidates: &["taskrun=coop", "taskrun=defer", "ring_entries=4096"],
        pool_candidates: POOL_SIZES.split_at(1).1,
        bridge_candidates: &["bridge=buffered"],
        lacks: &[
            (
                Feature::Yield,
                "monoio has no yield: a task that wakes itself runs again first",
            ),
            (Feature::Cancel, "monoio cannot abort a task"),
        ],
        io_uring: true,
        ..Facts::named("monoio")
    };
}

fn create_ring_builder(taskrun: &str) -> io_uring::Builder {
    let mut ring_builder = io_uring::IoUring::builder();
    match taskrun {
        "single_issuer" => ring_builder.setup_single_issuer(),
        "coop" => ring_builder.setup_single_issuer().setup_coop_taskrun(),
        "defer" => ring_builder.setup_single_issuer().setup_defer_taskrun(),
        _ => &mut ring_builder,
    };
    ring_builder
}

fn create_runtime(setup: &Setup) -> io::Result<monoio::Runtime<TimeDriver<IoUringDriver>>> {
    let settings = &setup.settings;
    let blocking_pool = DefaultThreadPool::new(settings.size(BLOCKING_THREADS.name));
    RuntimeBuilder::<IoUringDriver>::new()
        .with_entries(settings.number(RING_ENTRIES.name) as u32)
        .uring_builder(create_ring_builder(settings.word(TASKRUN.name)))
        .enable_timer()
        .attach_thread_pool(Box::new(blocking_pool))
        .build()
}

/// Runs a runtime on this thread until the task of `spawn_root` ends.
/// It is not generic, so the event loop is compiled once instead of once per job.
fn run_root_task(setup: &Setup, spawn_root: &dyn Fn() -> JoinHandle<()>) -> Result<()> {
    create_runtime(setup)?.block_on(async { spawn_root().await });
    Ok(())
}

impl Runtime for Monoio {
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
        let worker_setup = setup.clone();
        setup.thread_per_cpu(setup.settings.flag(PIN.name), move |index| {
            run_root_task(&worker_setup, &|| monoio::spawn(create_root(index)))
        })
    }

    fn run_as_main<F: Future<Output = ()> + 'static>(
        setup: &Setup,
        create_root: impl Fn(usize) -> F + Copy + Send + 'static,
    ) -> Result<()> {
        let worker_setup = setup.clone();
        setup.thread_per_cpu(setup.settings.flag(PIN.name), move |index| {
            create_runtime(&worker_setup)?.block_on(create_root(index));
            Ok(())
        })
    }

    fn spawn<T: MaybeSend + 'static>(future: impl Future<Output = T> + 'static) -> JoinHandle<T> {
        monoio::spawn(future)
    }

    fn join<T: MaybeSend + 'static>(task: JoinHandle<T>) -> impl Future<Output = T> {
        task
    }

    fn detach(_task: JoinHandle<()>) {}

    async fn cancel(_task: JoinHandle<()>) {
        unreachable!("the job did not declare Feature::Cancel")
    }

    async fn yield_now() {
        unreachable!("the job did not declare Feature::Yield")
    }

    fn sleep_until(deadline: Instant) -> impl Future<Output = ()> {
        monoio::time::sleep_until(deadline.into())
    }

    fn timeout_at<T>(
        deadline: Instant,
        future: impl Future<Output = T>,
    ) -> impl Future<Output = Option<T>> {
        monoio::time::timeout_at(deadline.into(), future).map(Result::ok)
    }

    async fn blocking<T: Send + 'static>(function: impl FnOnce() -> T + Send + 'static) -> T {
        monoio::spawn_blocking(function)
            .await
            .expect("the pool outlives the runtime")
    }

    fn connect(address: SocketAddr) -> impl Future<Output = io::Result<net::Connection>> {
        net::connect_tcp(address)
    }
}
