//! The loops that server jobs share: accepting connections, reading messages and writing logs. With
//! one accept loop, all servers set up, spawn tasks and handle errors identically.

use std::io;
use std::time::{Duration, Instant};

use anyhow::ensure;

use super::{File, Listener, MaybeSend, Runtime, Stream};
use crate::log::{Durability, Log};
use crate::server::errors::{record_unless_disconnect, with_error_recording};
use crate::{Error, Result, Root, Unsupported, pool};

/// Accepts connections on the socket of `root` indefinitely, and spawns `serve` for each. Errors
/// are counted and reported with the trial. EOF and reset errors count as a client disconnect, so
/// map such errors from any other socket to a different `ErrorKind`.
pub fn accept_each<R: Runtime, F>(
    root: Root,
    serve: impl Fn(R::Stream) -> F,
) -> impl Future<Output = Result<()>>
where
    F: Future<Output = io::Result<()>> + MaybeSend + 'static,
{
    accept_each_with::<R, R::Listener, F>(root, serve)
}

/// Like [`accept_each`], with the listener type `L` in place of the runtime's default.
pub async fn accept_each_with<R: Runtime, L: Listener, F>(
    root: Root,
    serve: impl Fn(L::Stream) -> F,
) -> Result<()>
where
    F: Future<Output = io::Result<()>> + MaybeSend + 'static,
{
    let mut listener = L::adopt(root.socket()?)?;
    root.ready();
    let mut nodelay_verified = false;
    loop {
        // A client disconnect or descriptor exhaustion must not end the other connections.
        let accepted = listener.accept().await;
        let Ok(stream) = accepted.map_err(|error| record_unless_disconnect("accept", &error))
        else {
            R::sleep_until(Instant::now() + Duration::from_millis(1)).await;
            continue;
        };
        ensure!(
            nodelay_verified || stream.nodelay()?,
            "TCP_NODELAY is not set on the accepted socket"
        );
        nodelay_verified = true;
        if let Err(reason) = R::try_spawn_detached(with_error_recording(serve(stream))) {
            root.trial_state().report_spawn_failure(reason);
        }
    }
}

/// Allocates a buffer larger than a message of `size` bytes, as real servers do. After a read that
/// fills its buffer, tokio and glommio assume that more data is available, and make an extra system
/// call that returns none.
fn allocate_read_buffer(size: usize) -> Box<[u8]> {
    vec![0; size + 1].into_boxed_slice()
}

/// Echoes the bytes received on `stream`, in messages of up to `size` bytes.
pub async fn echo(mut stream: impl Stream, size: usize) -> io::Result<()> {
    let mut buffer = allocate_read_buffer(size);
    loop {
        let (filled, length) = stream.read(buffer, 0).await?;
        if length == 0 {
            return Ok(());
        }
        buffer = stream.write(filled, length).await?;
    }
}

/// The message length of [`Inbox::default`].
const DEFAULT_MESSAGE_BYTES: usize = 8;

/// Reads fixed-length messages from one connection, and buffers any bytes of the next message.
pub struct Inbox {
    buffer: Box<[u8]>,
    filled: usize,
}

impl Default for Inbox {
    fn default() -> Self {
        Self::new(DEFAULT_MESSAGE_BYTES)
    }
}

impl Inbox {
    /// Creates an inbox for messages of `size` bytes.
    pub fn new(size: usize) -> Self {
        Self {
            buffer: allocate_read_buffer(size),
            filled: 0,
        }
    }

    /// Reads the next message and returns its first eight bytes. Times out at `deadline`, if set.
    pub fn next<R: Runtime>(
        &mut self,
        stream: &mut R::Stream,
        deadline: Option<Instant>,
    ) -> impl Future<Output = io::Result<[u8; DEFAULT_MESSAGE_BYTES]>> {
        let copy_prefix = |message: &[u8]| std::array::from_fn(|index| message[index]);
        self.next_with::<R, _>(stream, deadline, copy_prefix)
    }

    /// Reads the next message and returns `parse(message)`. After an error the inbox is unusable.
    pub async fn next_with<R: Runtime, T>(
        &mut self,
        stream: &mut R::Stream,
        deadline: Option<Instant>,
        parse: impl FnOnce(&[u8]) -> T,
    ) -> io::Result<T> {
        let size = self.buffer.len() - 1;
        while self.filled < size {
            let buffer = std::mem::take(&mut self.buffer);
            let length;
            (self.buffer, length) = match deadline {
                Some(deadline) => R::read_by(deadline, stream, buffer, self.filled).await?,
                None => stream.read(buffer, self.filled).await?,
            };
            if length == 0 {
                return Err(create_eof_error(self.filled));
            }
            self.filled += length;
        }
        let parsed = parse(&self.buffer[..size]);
        self.buffer.copy_within(size..self.filled, 0);
        self.filled -= size;
        Ok(parsed)
    }
}

#[cold]
fn create_eof_error(buffered_bytes: usize) -> io::Error {
    let kind = io::ErrorKind::UnexpectedEof;
    match buffered_bytes {
        0 => kind.into(),
        _ => io::Error::new(kind, "the other end closed in the middle of a message"),
    }
}

/// Spawns a writer task for each of the `logs` assigned to `root`, and returns those logs. A failed
/// write fails the trial.
pub async fn write_logs<R: Runtime>(
    root: &mut Root,
    logs: &'static [Log],
) -> Result<&'static [Log]> {
    pool::include_io_uring(&R::FACTS)?;
    let trial = root.trial_state();
    let logs_per_root = logs.len() / trial.case.workers;
    let root_logs = &logs[root.index() * logs_per_root..][..logs_per_root];
    for log in root_logs {
        let file = R::File::open(&log.access).await?;
        R::detach(R::spawn(async move {
            let Err(error) = run_log_writer(log, file).await;
            trial.report_failure(match error.kind() {
                io::ErrorKind::Unsupported => Unsupported(error.to_string()).into(),
                _ => Error::new(error).context("cannot append to the log"),
            });
        }));
    }
    Ok(root_logs)
}

async fn run_log_writer(log: &Log, mut file: impl File) -> io::Result<std::convert::Infallible> {
    let (mut end_offset, mut waker_buffer) = (0, Vec::new());
    let mut commit = async |records: Vec<u8>| {
        let (offset, summary) = (end_offset, log.summarize_records(&records));
        end_offset += records.len() as u64;
        let spare_buffer = file.write_bytes(offset, records).await?;
        if log.durability != Durability::NoSync {
            file.sync().await?;
        }
        log.acknowledge_records(summary, &mut waker_buffer);
        io::Result::Ok(spare_buffer)
    };
    let (mut records, mut single_record) = (Vec::new(), Vec::new());
    loop {
        records = log.take_queued(records).await;
        if log.durability != Durability::SyncPerRecord {
            records = commit(records).await?;
            continue;
        }
        for record in records.chunks(log.access.block) {
            single_record.clear();
            single_record.extend_from_slice(record);
            single_record = commit(single_record).await?;
        }
    }
}
