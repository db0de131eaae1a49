//! Keeps the end of a child's output. The output goes through a pipe, so it takes no disk space and a
//! bounded amount of memory, however much of it there is.
//!
//! A reader that blocked on the pipe would be woken by every write, at the writer's expense. This one
//! blocks only while the child is silent, and otherwise reads in batches on a timer.

use std::io::{self, ErrorKind, PipeReader, PipeWriter, Read};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use runoff_workload::sys;

use crate::os;

/// The capacity in bytes of a pipe that is in use. Linux limits a user's pipes to 64 MiB in total.
const PIPE_CAPACITY: usize = 512 << 10;
const DEFAULT_PIPE_CAPACITY: usize = 64 << 10;
const MIN_READ_INTERVAL: Duration = Duration::from_micros(50);
const MAX_READ_INTERVAL: Duration = Duration::from_millis(8);

/// The last bytes written to a pipe. A thread drains the pipe until every writer has closed it.
pub struct OutputTail(Arc<TailReader>);

struct TailReader {
    reader: PipeReader,
    max_length: usize,
    tail: Mutex<TailBuffer>,
}

#[derive(Default)]
struct TailBuffer {
    bytes: Vec<u8>,
    is_truncated: bool,
}

impl OutputTail {
    /// Keeps the last `max_length` bytes that the returned writer receives. The thread runs on `cpus`,
    /// or on those of its caller if `cpus` is empty.
    pub fn start_reader(max_length: usize, cpus: Vec<usize>) -> io::Result<(Self, PipeWriter)> {
        let (reader, writer) = io::pipe()?;
        fcntl(&reader, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        let shared = Arc::new(TailReader {
            reader,
            max_length,
            tail: Mutex::default(),
        });
        let output = Self(shared.clone());
        thread::Builder::new()
            .name("output".into())
            .spawn(move || {
                if !cpus.is_empty() {
                    sys::pin_current_thread(&cpus).ok();
                }
                shared.drain_until_closed();
            })?;
        Ok((output, writer))
    }

    /// Returns the end of the output so far.
    pub fn read_text(&self) -> String {
        self.0.drain_pipe();
        let tail = self.0.lock_tail();
        let text = String::from_utf8_lossy(&tail.bytes);
        // A truncated first word may be the end of a path, which redaction would not recognise.
        match text.split_once(char::is_whitespace) {
            Some((_, rest)) if tail.is_truncated => rest.trim().into(),
            _ => text.trim().into(),
        }
    }
}

impl TailReader {
    fn lock_tail(&self) -> MutexGuard<'_, TailBuffer> {
        self.tail.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Reads the pipe's contents, and returns the byte count. `None` once every writer has closed it.
    fn drain_pipe(&self) -> Option<usize> {
        let mut tail = self.lock_tail();
        let mut buffer = [0; 32 << 10];
        let mut byte_count = 0;
        // The limit keeps an endless writer from holding the lock.
        while byte_count < PIPE_CAPACITY {
            let length = match (&self.reader).read(&mut buffer) {
                Ok(0) => return None,
                Ok(length) => length,
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(_) => break,
            };
            byte_count += length;
            tail.bytes.extend_from_slice(&buffer[..length]);
            let excess = tail.bytes.len().saturating_sub(self.max_length);
            tail.bytes.drain(..excess);
            tail.is_truncated |= excess > 0;
        }
        Some(byte_count)
    }

    fn wait_until_readable(&self) {
        let pipe = PollFd::new(self.reader.as_fd(), PollFlags::POLLIN);
        poll(&mut [pipe], PollTimeout::NONE).ok();
    }

    fn drain_until_closed(&self) {
        self.wait_until_readable();
        let capacity =
            os::set_pipe_capacity(&self.reader, PIPE_CAPACITY).unwrap_or(DEFAULT_PIPE_CAPACITY);
        let mut interval = MIN_READ_INTERVAL;
        while let Some(byte_count) = self.drain_pipe() {
            // Targets a pipe that is one eighth full, which leaves room for a burst or a late wake-up.
            let factor = (capacity as f64 / 8.0 / byte_count as f64).min(2.0);
            interval = (interval.mul_f64(factor)).clamp(MIN_READ_INTERVAL, MAX_READ_INTERVAL);
            thread::sleep(interval);
            self.wait_until_readable();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn keeps_last_whole_words_of_output_larger_than_pipe() {
        let (output, mut writer) = OutputTail::start_reader(16, Vec::new()).unwrap();
        writer.write_all(b"first words\n").unwrap();
        assert_eq!(output.read_text(), "first words");
        writer.write_all(&vec![b'x'; 8 * PIPE_CAPACITY]).unwrap();
        writer.write_all(b" last words\n").unwrap();
        assert_eq!(output.read_text(), "last words");
    }
}
