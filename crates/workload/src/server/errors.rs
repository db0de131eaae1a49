//! Counts a server's non-fatal errors, so that a failed cell can report the cause.
//!
//! The counts are global, since each trial is a process. A pointer to them would enlarge every
//! connection's future, whose size is measured.

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Errors with additional distinct messages are only counted, which keeps the summary to one line.
const MAX_DISTINCT_ERRORS: usize = 3;

static ERROR_COUNTS: Mutex<ErrorCounts> = Mutex::new(ErrorCounts::EMPTY);

/// Errors with the same operation and message.
struct ErrorGroup {
    operation: &'static str,
    message: String,
    count: u64,
}

struct ErrorCounts {
    /// In order of first occurrence.
    groups: Vec<ErrorGroup>,
    other_count: u64,
}

impl ErrorCounts {
    const EMPTY: Self = Self {
        groups: Vec::new(),
        other_count: 0,
    };

    fn add_error(&mut self, operation: &'static str, message: String) {
        match self
            .groups
            .iter()
            .position(|group| group.operation == operation && group.message == message)
        {
            Some(index) => self.groups[index].count += 1,
            None if self.groups.len() < MAX_DISTINCT_ERRORS => self.groups.push(ErrorGroup {
                operation,
                message,
                count: 1,
            }),
            None => self.other_count += 1,
        }
    }

    fn into_summary(self) -> Option<String> {
        let format_group = |ErrorGroup {
                                operation,
                                message,
                                count,
                            }| {
            let plural = if count == 1 { "" } else { "s" };
            format!(
                "{count} {operation}{plural} failed: {}",
                message.replace('\n', " ")
            )
        };
        let mut parts: Vec<_> = self.groups.into_iter().map(format_group).collect();
        parts.extend(
            (self.other_count > 0).then(|| format!("{} more for other reasons", self.other_count)),
        );
        (!parts.is_empty()).then(|| parts.join("; "))
    }
}

fn lock_counts() -> MutexGuard<'static, ErrorCounts> {
    ERROR_COUNTS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Counts one failure of `operation`, which is a singular noun such as `accept`.
#[cold]
pub fn record_error(operation: &'static str, error: &dyn Display) {
    let message = error.to_string();
    lock_counts().add_error(operation, message);
}

/// Counts an `error` on a client's socket, unless it is a normal disconnect.
pub fn record_unless_disconnect(operation: &'static str, error: &io::Error) {
    let is_disconnect = match error.kind() {
        ErrorKind::ConnectionReset | ErrorKind::ConnectionAborted | ErrorKind::BrokenPipe => true,
        // An EOF in the middle of a request has a message, which `read_exact` adds.
        ErrorKind::UnexpectedEof => error.get_ref().is_none(),
        _ => false,
    };
    if !is_disconnect {
        record_error(operation, error);
    }
}

/// Wraps `connection` so that its error is counted. An async block would store the future twice,
/// and double the memory per connection.
pub fn with_error_recording<F: Future<Output = io::Result<()>>>(
    connection: F,
) -> impl Future<Output = ()> {
    crate::FutureExt::map(connection, |result| {
        if let Err(error) = result {
            record_unless_disconnect("connection", &error);
        }
    })
}

/// Returns the summary of all errors since the last call, and resets the counts.
pub fn take_summary() -> Option<String> {
    std::mem::replace(&mut *lock_counts(), ErrorCounts::EMPTY).into_summary()
}

#[cfg(test)]
mod tests {
    use futures_lite::future::{block_on, yield_now};

    use super::*;

    #[test]
    fn counts_errors_by_message_and_resets_on_take() {
        let fail_connection =
            |error: io::Error| block_on(with_error_recording(async { Err(error) }));
        fail_connection(ErrorKind::ConnectionReset.into());
        fail_connection(ErrorKind::UnexpectedEof.into());
        assert_eq!(take_summary(), None);

        for _ in 0..3 {
            record_error("accept", &"no descriptor");
        }
        fail_connection(io::Error::new(ErrorKind::UnexpectedEof, "cut\noff"));
        ["a", "b", "c", "a"]
            .map(io::Error::other)
            .into_iter()
            .for_each(fail_connection);
        assert_eq!(
            take_summary().unwrap(),
            "3 accepts failed: no descriptor; 1 connection failed: cut off; \
             2 connections failed: a; 2 more for other reasons"
        );
        assert_eq!(take_summary(), None);
    }

    #[test]
    fn keeps_future_size_when_recording_errors() {
        let connection = || async {
            let state = [0_u64; 40];
            yield_now().await;
            std::hint::black_box(&state);
            Ok(())
        };
        let without_recording = crate::FutureExt::map(connection(), drop);
        assert_eq!(
            size_of_val(&with_error_recording(connection())),
            size_of_val(&without_recording)
        );
    }
}
