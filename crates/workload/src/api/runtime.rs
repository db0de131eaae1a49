//! The runtime operations available to a job. Each method documents its contract, because runtimes
//! differ in the semantics of the same call. The conformance tests check adapters against these
//! contracts.

use std::io;
use std::net::SocketAddr;
use std::time::Instant;

use super::{Channel, Datagram, File, Link, Listener, Lock, MaybeSend, Stream};
use crate::{Adapter, Result, Setup, Unsupported};

/// An async runtime, called as its own users would call it. All methods except `run` and
/// `run_as_main` are called from a root or a task. The method for a [`Feature`](crate::Feature)
/// that the adapter does not support is never called.
pub trait Runtime: Adapter {
    /// A task handle. Runtimes differ in what dropping it does, so jobs must join, cancel or detach
    /// it.
    type Task<T: MaybeSend + 'static>: MaybeSend + 'static;
    /// The channel between tasks of one root.
    type Channel: Channel;
    /// The channel between tasks of different roots.
    type Link: Link;
    /// The lock between tasks of one root.
    type Lock: Lock;
    /// A listening TCP socket.
    type Listener: Listener<Stream = Self::Stream>;
    /// A TCP connection.
    type Stream: Stream;
    /// A UDP socket.
    type Datagram: Datagram;
    /// A file.
    type File: File;

    /// Starts one worker per CPU in `setup`, runs `root(0)`, `root(1)` and so on as one task each,
    /// and returns when all have finished. The calling thread runs no task.
    fn run<F: Future<Output = ()> + MaybeSend + 'static>(
        setup: &Setup,
        root: impl Fn(usize) -> F + Copy + Send + 'static,
    ) -> Result<()>;

    /// Like [`run`](Self::run), but passes each root to `block_on` as a main future. If the runtime
    /// polls main futures outside its workers, each root gets an additional thread on the same
    /// CPUs.
    fn run_as_main<F: Future<Output = ()> + MaybeSend + 'static>(
        _setup: &Setup,
        _root: impl Fn(usize) -> F + Copy + Send + 'static,
    ) -> Result<()> {
        let reason = "the adapter cannot run a root as the main future; implement `run_as_main`";
        Err(Unsupported(reason.into()).into())
    }

    /// Spawns a task, which runs whether or not its handle is awaited.
    fn spawn<T: MaybeSend + 'static>(
        future: impl Future<Output = T> + MaybeSend + 'static,
    ) -> Self::Task<T>;

    /// Spawns a latency-sensitive task, on runtimes that support priorities.
    fn spawn_urgent<T: MaybeSend + 'static>(
        future: impl Future<Output = T> + MaybeSend + 'static,
    ) -> Self::Task<T> {
        Self::spawn(future)
    }

    /// Spawns a task and detaches it. Override this only if the OS can reject a spawn: the override
    /// drops `future` and returns the cause and the fix, so that a server can continue.
    fn try_spawn_detached(
        future: impl Future<Output = ()> + MaybeSend + 'static,
    ) -> Result<(), Unsupported> {
        Self::detach(Self::spawn(future));
        Ok(())
    }

    /// Waits for the result of `task`. A panic in the task is propagated.
    fn join<T: MaybeSend + 'static>(task: Self::Task<T>) -> impl Future<Output = T> + MaybeSend;

    /// Drops the handle and lets the task continue.
    fn detach(task: Self::Task<()>);

    /// Stops `task` at its next suspension point and drops it, at the latest shortly after this
    /// returns.
    fn cancel(task: Self::Task<()>) -> impl Future<Output = ()> + MaybeSend;

    /// Lets other ready tasks run.
    fn yield_now() -> impl Future<Output = ()> + MaybeSend;

    /// Waits until `deadline`. It never completes early.
    fn sleep_until(deadline: Instant) -> impl Future<Output = ()> + MaybeSend;

    /// Returns the output of `future`, or `None` if `deadline` passes first.
    fn timeout_at<T>(
        deadline: Instant,
        future: impl Future<Output = T> + MaybeSend,
    ) -> impl Future<Output = Option<T>> + MaybeSend;

    /// Like [`Stream::read`], but fails with `TimedOut` at `deadline`. Every runtime supports this
    /// timeout. Do not mix it with plain reads on one stream.
    fn read_by(
        deadline: Instant,
        stream: &mut Self::Stream,
        buffer: Box<[u8]>,
        from: usize,
    ) -> impl Future<Output = io::Result<(Box<[u8]>, usize)>> + MaybeSend {
        async move {
            let read = Self::timeout_at(deadline, stream.read(buffer, from)).await;
            read.unwrap_or(Err(io::ErrorKind::TimedOut.into()))
        }
    }

    /// Runs `work` on the blocking pool. Await the future immediately: some runtimes submit the
    /// work only on the first poll.
    fn blocking<T: Send + 'static>(
        work: impl FnOnce() -> T + Send + 'static,
    ) -> impl Future<Output = T> + MaybeSend;

    /// Opens a TCP connection, with `TCP_NODELAY` set.
    fn connect(to: SocketAddr) -> impl Future<Output = io::Result<Self::Stream>> + MaybeSend;
}
