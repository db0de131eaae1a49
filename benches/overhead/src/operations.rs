//! The five operations, written once with the runtime-specific calls as macro arguments,
//! so that the direct code and the adapter do exactly the same work.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::thread;

use runoff_workload::sys;

pub const CONNECTION_COUNT: usize = 16;
pub const MESSAGE_BYTES: usize = 128;
/// One byte more than a message, like the buffer of the adapters' shared echo loop.
pub const BUFFER_BYTES: usize = MESSAGE_BYTES + 1;
const REQUESTS_PER_CONNECTION: u64 = 60;

/// Starts a closed-loop client on CPU 1, and returns the number of requests that it will send.
pub fn start_client(server: SocketAddr) -> u64 {
    thread::spawn(move || {
        sys::pin_current_thread(&[1]).expect("the benchmark needs two CPUs");
        let mut streams = [server; CONNECTION_COUNT]
            .map(|server| TcpStream::connect(server).expect("the server is listening"));
        let mut message = [7; MESSAGE_BYTES];
        for step in 0..=REQUESTS_PER_CONNECTION {
            for stream in &mut streams {
                stream
                    .read_exact(&mut message[..if step > 0 { MESSAGE_BYTES } else { 0 }])
                    .expect("the server echoes each message");
                stream
                    .write_all(
                        &message[..if step < REQUESTS_PER_CONNECTION {
                            MESSAGE_BYTES
                        } else {
                            0
                        }],
                    )
                    .expect("the server reads each message");
            }
        }
    });
    REQUESTS_PER_CONNECTION * CONNECTION_COUNT as u64
}

/// Each function runs one batch, and returns its operation count. The time of identical code varies by up
/// to 9% with its address in the executable, so several copies are timed. Each uses `COPY`, which prevents
/// the compiler from merging them.
macro_rules! operations {
    (
        spawn: |$future:ident| $spawn:expr,
        join: |$task:ident| $join:expr,
        yield_now: $yield:expr,
        timeout: |$deadline:ident, $inner:ident| $timeout:expr,
        channel: $channel:expr,
        send: |$sender:ident, $message:ident| $send:expr,
        receive: |$receiver:ident| $receive:expr,
        listen: |$listener:ident| $listen:expr,
        accept: $accept:expr,
        echo: |$stream:ident| $echo:expr $(,)?
    ) => {
        pub async fn spawn_tasks<const COPY: u64>() -> u64 {
            let mut tasks = Vec::with_capacity(1000);
            for _ in 0..20 {
                for number in 0..1000_u64 {
                    let $future = async move { number + COPY };
                    tasks.push($spawn);
                }
                for $task in tasks.drain(..) {
                    std::hint::black_box($join);
                }
            }
            20_000
        }

        pub async fn yield_tasks<const COPY: u64>() -> u64 {
            let spawn_task = |_| {
                let $future = async {
                    std::hint::black_box(COPY);
                    for _ in 0..250 {
                        $yield;
                    }
                };
                $spawn
            };
            for $task in (0..200).map(spawn_task).collect::<Vec<_>>() {
                $join;
            }
            50_000
        }

        /// Arms a timeout and cancels it, as `time/timeouts` does.
        pub async fn cancel_timeouts<const COPY: u64>() -> u64 {
            let $deadline = std::time::Instant::now() + std::time::Duration::from_secs(60 + COPY);
            for _ in 0..20_000 {
                let $inner = std::future::pending::<()>();
                assert!(futures_lite::future::poll_once($timeout).await.is_none());
            }
            20_000
        }

        #[allow(unused_mut, reason = "only some channels need `mut`")]
        pub async fn exchange_messages<const COPY: u64>() -> u64 {
            let mut tasks = Vec::new();
            for _ in 0..100 {
                let forward = $channel;
                let backward = $channel;
                for (mut $sender, mut $receiver, sends_first) in [
                    (forward.0, backward.1, true),
                    (backward.0, forward.1, false),
                ] {
                    let $future = async move {
                        for step in 0..400_u64 {
                            let $message = step + COPY;
                            assert!(if (step % 2 == 0) == sends_first {
                                $send
                            } else {
                                $receive == Some(step + COPY)
                            });
                        }
                    };
                    tasks.push($spawn);
                }
            }
            for $task in tasks {
                $join;
            }
            20_000
        }

        #[allow(unused_mut, reason = "only some sockets need `mut`")]
        pub async fn serve_echo<const COPY: u64>() -> u64 {
            let socket =
                runoff_workload::socket::bind_listener(([127, 0, 0, 1], 0).into(), false).unwrap();
            let $listener = std::net::TcpListener::from(socket);
            let address = $listener.local_addr().unwrap();
            let mut $listener = $listen;
            let request_count = crate::operations::start_client(address);
            let mut tasks = Vec::new();
            for _ in 0..crate::operations::CONNECTION_COUNT {
                let mut $stream = $accept;
                let $future = async move {
                    std::hint::black_box(COPY);
                    $echo
                };
                tasks.push($spawn);
            }
            for $task in tasks {
                $join;
            }
            request_count
        }
    };
}

macro_rules! define_adapter_operations {
    ($module:ident, $adapter:ty, $flavour:ident) => {
        mod $module {
            use runoff_workload::$flavour::{
                self as api, Channel, Listener, Receiver, Runtime, Sender,
            };
            type R = $adapter;

            operations! {
                spawn: |future| R::spawn(future),
                join: |task| R::join(task).await,
                yield_now: R::yield_now().await,
                timeout: |deadline, inner| R::timeout_at(deadline, inner),
                channel: <R as Runtime>::Channel::bounded::<u64>(1),
                send: |sender, message| sender.put(message).await.is_ok(),
                receive: |receiver| receiver.take().await,
                listen: |listener| <R as Runtime>::Listener::adopt(listener).unwrap(),
                accept: Listener::accept(&mut listener).await.unwrap(),
                echo: |stream| api::echo(stream, crate::operations::MESSAGE_BYTES).await.unwrap(),
            }
        }
    };
}
