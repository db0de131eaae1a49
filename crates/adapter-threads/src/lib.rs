//! No async runtime: an OS thread for each task, and blocking calls. Its futures never suspend.

mod net;
mod sync;

use std::net::SocketAddr;
use std::thread::{self, JoinHandle};
use std::time::Instant;
use std::{io, panic};

use futures_lite::future::block_on;
use runoff_workload::send::{Duplex, PooledFile, Runtime};
use runoff_workload::{Adapter, Facts, Feature, Result, Setup, Unsupported};

/// The OS thread adapter. Its worker count is the number of CPUs that the threads may use.
pub struct Threads;

impl Adapter for Threads {
    const FACTS: Facts = Facts {
        notes: &[
            (
                "Scheduler",
                "the kernel's, with a thread for each task on as many CPUs as workers",
            ),
            (
                "Computation",
                "in the built-in CPU jobs, one long-lived thread for each worker, taking pieces \
                 from a shared counter. A recursion is split first, and its leaves are the pieces",
            ),
            ("I/O driver", "blocking system calls"),
            ("Timer slack", "applies: a thread sleeps in nanosleep"),
            ("Channel", "std::sync::mpsc::sync_channel"),
            ("Lock", "std::sync::Mutex"),
            ("Files", "pread and pwrite"),
            ("Status", "the standard library"),
            ("Platforms", "all that have threads"),
            ("Tasks must be Send", "yes"),
            ("Dropping a handle", "detaches the thread"),
            ("Ecosystem", "every blocking library"),
        ],
        lacks: &[
            (Feature::Cancel, "a thread cannot be cancelled"),
            (
                Feature::Timeout,
                "a blocked thread cannot be interrupted by a timeout",
            ),
            (
                Feature::BlockingPool,
                "threads block in place, and have no pool",
            ),
        ],
        // Each thread uses four of the 65,530 memory mappings that Linux allows by default.
        most_tasks: Some((12_000, "a process can safely have no more threads than")),
        ..Facts::named("threads")
    };
}

fn try_spawn_thread<T: Send + 'static>(
    future: impl Future<Output = T> + Send + 'static,
) -> Result<JoinHandle<T>, Unsupported> {
    let hint = "raise `ulimit -u` or the container's limit on processes";
    thread::Builder::new()
        .spawn(|| block_on(future))
        .map_err(|error| Unsupported(format!("the system refused a thread: {error}; {hint}")))
}

impl Runtime for Threads {
    type Task<T: Send + 'static> = JoinHandle<T>;
    type Channel = sync::MpscChannel;
    type Link = Duplex<sync::MpscChannel>;
    type Lock = sync::Mutex;
    type Listener = net::TcpListenerAdapter;
    type Stream = net::Connection;
    type Datagram = net::UdpSocketAdapter;
    type File = PooledFile<Self>;

    fn run<F: Future<Output = ()> + Send + 'static>(
        setup: &Setup,
        create_root: impl Fn(usize) -> F + Copy + Send + 'static,
    ) -> Result<()> {
        setup.thread_per_cpu(false, move |index| {
            block_on(create_root(index));
            Ok(())
        })
    }

    /// Same as `run`, because a main thread does not differ from a spawned thread.
    fn run_as_main<F: Future<Output = ()> + Send + 'static>(
        setup: &Setup,
        create_root: impl Fn(usize) -> F + Copy + Send + 'static,
    ) -> Result<()> {
        Self::run(setup, create_root)
    }

    fn spawn<T: Send + 'static>(future: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
        try_spawn_thread(future).unwrap_or_else(|reason| panic::panic_any(reason))
    }

    fn try_spawn_detached(
        future: impl Future<Output = ()> + Send + 'static,
    ) -> Result<(), Unsupported> {
        try_spawn_thread(future).map(drop)
    }

    async fn join<T: Send + 'static>(task: JoinHandle<T>) -> T {
        task.join()
            .unwrap_or_else(|payload| panic::resume_unwind(payload))
    }

    fn detach(_task: JoinHandle<()>) {}

    async fn cancel(_task: JoinHandle<()>) {
        unreachable!("the job did not declare Feature::Cancel")
    }

    async fn yield_now() {
        thread::yield_now();
    }

    async fn sleep_until(deadline: Instant) {
        thread::sleep(deadline.saturating_duration_since(Instant::now()));
    }

    async fn timeout_at<T>(
        _deadline: Instant,
        _future: impl Future<Output = T> + Send,
    ) -> Option<T> {
        unreachable!("the job did not declare Feature::Timeout")
    }

    async fn read_by(
        deadline: Instant,
        stream: &mut net::Connection,
        buffer: Box<[u8]>,
        offset: usize,
    ) -> io::Result<(Box<[u8]>, usize)> {
        stream.read_with_deadline(deadline, buffer, offset).await
    }

    /// Calls `function` on the current thread, so that file I/O consists of plain blocking calls.
    async fn blocking<T: Send + 'static>(function: impl FnOnce() -> T + Send + 'static) -> T {
        function()
    }

    async fn connect(address: SocketAddr) -> io::Result<net::Connection> {
        net::connect_tcp(address)
    }
}
