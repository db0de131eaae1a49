//! tokio, as one work-stealing runtime and as one current-thread runtime for each worker.

mod file;
mod net;
mod settings;
mod sync;

use std::future::poll_fn;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;
use std::{io, panic};

use runoff_workload::send::{Duplex, Runtime};
use runoff_workload::{Adapter, Facts, FutureExt, PIN, POOL_SIZES, Result, Setup};
use settings::{build_multi_thread_runtime, build_runtime};
use tokio::runtime::Builder;
use tokio::task::{JoinError, JoinHandle};

pub use net::Connection;

/// The work-stealing runtime.
pub type Tokio = TokioAdapter<true>;

/// One current-thread runtime for each worker. It separates the effect of thread-per-core from the
/// effect of io_uring.
pub type TokioLocal = TokioAdapter<false>;

/// The tokio adapter. Its two variants differ only in how they start the runtime.
pub struct TokioAdapter<const IS_MULTI_THREAD: bool>;

impl<const IS_MULTI_THREAD: bool> Adapter for TokioAdapter<IS_MULTI_THREAD> {
    const FACTS: Facts = Facts {
        crates: runoff_version::linked!(tokio),
        notes: &[
            (
                "Scheduler",
                match IS_MULTI_THREAD {
                    true => "multi-thread, with work stealing",
                    false => "one current-thread runtime for each worker, pinned",
                },
            ),
            ("I/O driver", "epoll, through mio; timers tick at 1 ms"),
            ("Timer slack", "applies: it sleeps by epoll's timeout"),
            ("Channel", "tokio::sync::mpsc"),
            ("Lock", "tokio::sync::Mutex"),
            ("Files", "pread and pwrite in spawn_blocking"),
            ("Status", "actively maintained"),
            ("Platforms", "Linux, macOS, Windows, the BSDs and more"),
            (
                "Tasks must be Send",
                match IS_MULTI_THREAD {
                    true => "yes",
                    false => "with spawn, as here; not with spawn_local",
                },
            ),
            ("Dropping a handle", "detaches the task"),
            (
                "Ecosystem",
                "the largest: hyper, axum, tonic, reqwest, sqlx",
            ),
        ],
        settings: match IS_MULTI_THREAD {
            true => settings::SETTINGS,
            false => settings::LOCAL_SETTINGS,
        },
        candidates: match IS_MULTI_THREAD {
            true => settings::CANDIDATES,
            false => settings::LOCAL_CANDIDATES,
        },
        pool_candidates: POOL_SIZES,
        ..Facts::named(if IS_MULTI_THREAD {
            "tokio"
        } else {
            "tokio-local"
        })
    };
}

fn unwrap_join_result<T>(join_result: Result<T, JoinError>) -> T {
    join_result.unwrap_or_else(|error| panic::resume_unwind(error.into_panic()))
}

/// Runs a multi-thread runtime until the tasks of `spawn_root` end.
/// It is not generic, so it is compiled once instead of once per job.
fn run_multi_thread(
    setup: &Setup,
    spawn_root: &dyn Fn(&tokio::runtime::Runtime, usize) -> JoinHandle<()>,
) -> Result<()> {
    let runtime = build_multi_thread_runtime(setup)?;
    let roots: Vec<_> = (0..setup.workers())
        .map(|index| spawn_root(&runtime, index))
        .collect();
    roots
        .into_iter()
        .try_for_each(|root| Ok(runtime.block_on(root)?))
}

/// Runs a current-thread runtime until the task of `spawn_root` ends. It is not generic either.
fn run_current_thread(
    setup: &Setup,
    spawn_root: &dyn Fn(&tokio::runtime::Runtime) -> JoinHandle<()>,
) -> Result<()> {
    let runtime = build_runtime(&mut Builder::new_current_thread(), setup)?;
    Ok(runtime.block_on(spawn_root(&runtime))?)
}

impl<const IS_MULTI_THREAD: bool> Runtime for TokioAdapter<IS_MULTI_THREAD> {
    type Task<T: Send + 'static> = JoinHandle<T>;
    type Channel = sync::MpscChannel;
    type Link = Duplex<sync::MpscChannel>;
    type Lock = sync::Mutex;
    type Listener = net::Tcp;
    type Stream = net::Connection;
    type Datagram = net::Udp;
    type File = file::FileAdapter<Self>;

    /// Root tasks are spawned, because a future that `block_on` polls directly does not run on a worker.
    fn run<F: Future<Output = ()> + Send + 'static>(
        setup: &Setup,
        create_root: impl Fn(usize) -> F + Copy + Send + 'static,
    ) -> Result<()> {
        if IS_MULTI_THREAD {
            return run_multi_thread(setup, &|runtime, index| runtime.spawn(create_root(index)));
        }
        let worker_setup = setup.clone();
        setup.thread_per_cpu(setup.settings.flag(PIN.name), move |index| {
            run_current_thread(&worker_setup, &|runtime| runtime.spawn(create_root(index)))
        })
    }

    fn run_as_main<F: Future<Output = ()> + Send + 'static>(
        setup: &Setup,
        create_root: impl Fn(usize) -> F + Copy + Send + 'static,
    ) -> Result<()> {
        if IS_MULTI_THREAD {
            let runtime = Arc::new(build_multi_thread_runtime(setup)?);
            return setup.thread_per_cpu(false, move |index| {
                runtime.block_on(create_root(index));
                Ok(())
            });
        }
        let thread_setup = setup.clone();
        setup.thread_per_cpu(setup.settings.flag(PIN.name), move |index| {
            build_runtime(&mut Builder::new_current_thread(), &thread_setup)?
                .block_on(create_root(index));
            Ok(())
        })
    }

    fn spawn<T: Send + 'static>(future: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
        tokio::spawn(future)
    }

    /// `map` or an `async fn` would add 2 to 5% to the time of a trivial task, compared with awaiting the handle.
    fn join<T: Send + 'static>(mut task: JoinHandle<T>) -> impl Future<Output = T> + Send {
        poll_fn(move |context| task.poll_unpin(context).map(unwrap_join_result))
    }

    fn detach(_task: JoinHandle<()>) {}

    async fn cancel(task: JoinHandle<()>) {
        task.abort();
    }

    fn yield_now() -> impl Future<Output = ()> + Send {
        tokio::task::yield_now()
    }

    fn sleep_until(deadline: Instant) -> impl Future<Output = ()> + Send {
        tokio::time::sleep_until(deadline.into())
    }

    fn timeout_at<T>(
        deadline: Instant,
        future: impl Future<Output = T> + Send,
    ) -> impl Future<Output = Option<T>> + Send {
        tokio::time::timeout_at(deadline.into(), future).map(Result::ok)
    }

    async fn blocking<T: Send + 'static>(function: impl FnOnce() -> T + Send + 'static) -> T {
        unwrap_join_result(tokio::task::spawn_blocking(function).await)
    }

    fn connect(address: SocketAddr) -> impl Future<Output = io::Result<net::Connection>> + Send {
        net::connect(address)
    }
}
