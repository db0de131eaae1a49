//! An adapter that skips work, and otherwise delegates to smol. Its yields, cancellations, blocking calls
//! and file operations are always wrong. Its setting `fault` selects one further behaviour:
//!
//! | Value | Behaviour |
//! | --- | --- |
//! | `lazy_tasks` | A task runs only when it is joined |
//! | `early_timers` | A sleep returns at once |
//! | `blocking_timers` | A sleep blocks its worker |
//! | `stall` | One timer is late, as in any runtime when the machine stalls |
//! | `spawn_error` | The task of the first connection is rejected |
//! | `write_error` | Every write to a socket fails |
//! | `full_disk` | Appends reach the file until the disk is full |

use std::fs::OpenOptions;
use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use runoff::adapter::{Access, Adapter, Facts, Setup, Unsupported};
use runoff::send::{File, Runtime};
use runoff::{Kind, Param, Params, Result};
use runoff_adapter_smol::Smol;

use crate::checked_sockets;

pub struct FaultyAdapter;

static SELECTED_FAULT: OnceLock<String> = OnceLock::new();

pub fn has_fault(fault: &str) -> bool {
    SELECTED_FAULT.get().unwrap() == fault
}

/// Whether this call stalls. With `fault=stall`, the second call of this function does.
fn is_stalled_call() -> bool {
    static CALL_COUNT: AtomicUsize = AtomicUsize::new(0);
    has_fault("stall") && CALL_COUNT.fetch_add(1, Relaxed) == 1
}

impl Adapter for FaultyAdapter {
    const FACTS: Facts = Facts {
        settings: &[Param::new(
            "fault",
            Kind::Choice(&[
                "none",
                "lazy_tasks",
                "early_timers",
                "blocking_timers",
                "stall",
                "spawn_error",
                "write_error",
                "full_disk",
            ]),
            "none",
            "",
        )],
        ..Facts::named("faulty")
    };
}

/// Reads zeros and discards writes.
pub struct FaultyFile {
    block: Vec<u8>,
    path: PathBuf,
}

/// The size of the disk with `fault=full_disk`.
const DISK_CAPACITY_BYTES: u64 = 4096;

impl File for FaultyFile {
    async fn open(access: &Access) -> io::Result<Self> {
        Ok(Self {
            block: vec![0; access.block],
            path: access.path.clone(),
        })
    }

    async fn read_at(&mut self, _: u64) -> io::Result<&[u8]> {
        Ok(&self.block)
    }

    async fn write_at(&mut self, _: u64, _: impl FnOnce(&mut [u8]) + Send) -> io::Result<()> {
        Ok(())
    }

    async fn write_bytes(&mut self, offset: u64, bytes: Vec<u8>) -> io::Result<Vec<u8>> {
        if has_fault("full_disk") {
            if offset >= DISK_CAPACITY_BYTES {
                return Err(io::Error::from_raw_os_error(nix::libc::ENOSPC));
            }
            OpenOptions::new()
                .write(true)
                .open(&self.path)?
                .write_all_at(&bytes, offset)?;
        }
        Ok(bytes)
    }

    async fn sync(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Runtime for FaultyAdapter {
    type Task<T: Send + 'static> = Pin<Box<dyn Future<Output = T> + Send>>;
    type Channel = <Smol as Runtime>::Channel;
    type Link = <Smol as Runtime>::Link;
    type Lock = <Smol as Runtime>::Lock;
    type Listener = checked_sockets::CheckedListener;
    type Stream = checked_sockets::CheckedStream;
    type Datagram = <Smol as Runtime>::Datagram;
    type File = FaultyFile;

    fn run<F: Future<Output = ()> + Send + 'static>(
        setup: &Setup,
        root: impl Fn(usize) -> F + Copy + Send + 'static,
    ) -> Result<()> {
        SELECTED_FAULT.get_or_init(|| setup.settings.word("fault").into());
        let settings = Params::defaults(Smol::FACTS.settings)?;
        Smol::run(
            &Setup {
                settings,
                ..setup.clone()
            },
            root,
        )
    }

    fn spawn<T: Send + 'static>(future: impl Future<Output = T> + Send + 'static) -> Self::Task<T> {
        if has_fault("lazy_tasks") {
            Box::pin(future)
        } else {
            Box::pin(Smol::spawn(future))
        }
    }

    fn try_spawn_detached(
        future: impl Future<Output = ()> + Send + 'static,
    ) -> Result<(), Unsupported> {
        static CALL_COUNT: AtomicUsize = AtomicUsize::new(0);
        if has_fault("spawn_error") && CALL_COUNT.fetch_add(1, Relaxed) == 0 {
            return Err(Unsupported("task limit reached".into()));
        }
        Smol::try_spawn_detached(future)
    }

    fn join<T: Send + 'static>(task: Self::Task<T>) -> impl Future<Output = T> + Send {
        task
    }

    fn detach(task: Self::Task<()>) {
        std::mem::forget(task);
    }

    async fn cancel(_: Self::Task<()>) {}

    async fn yield_now() {}

    async fn sleep_until(deadline: Instant) {
        if has_fault("blocking_timers") {
            thread::sleep(deadline.saturating_duration_since(Instant::now()));
        } else if is_stalled_call() {
            Smol::sleep_until(deadline + Duration::from_millis(200)).await;
        } else if !has_fault("early_timers") {
            Smol::sleep_until(deadline).await;
        }
    }

    async fn timeout_at<T>(deadline: Instant, future: impl Future<Output = T> + Send) -> Option<T> {
        if is_stalled_call() {
            Smol::sleep_until(deadline).await;
            return None;
        }
        Smol::timeout_at(deadline, future).await
    }

    async fn blocking<T: Send + 'static>(function: impl FnOnce() -> T + Send + 'static) -> T {
        function()
    }

    async fn connect(address: SocketAddr) -> io::Result<Self::Stream> {
        checked_sockets::connect_stream(address).await
    }
}
