//! The native server for readiness-based runtimes. A read needs its buffer only while it is polled,
//! so all connections of a thread share one buffer.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll, ready};

use super::Responder;

pub const DESCRIPTION: &str =
    "connections are polled, and borrow their thread's one buffer for that time";

thread_local! {
    /// The read buffer and the response buffer.
    static BUFFERS: RefCell<(Vec<u8>, Vec<u8>)> = RefCell::default();
}

/// A socket with poll-based reads and writes.
pub trait PollStream {
    fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>>;
    fn poll_write(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>>;
}

/// Serves one connection, with reads of up to `read_buffer_size` bytes.
pub fn serve_connection<S: PollStream, P: Responder>(
    mut stream: S,
    read_buffer_size: usize,
) -> impl Future<Output = io::Result<()>> {
    let mut responder = P::default();
    let mut unsent = Vec::new();
    poll_fn(move |cx| {
        BUFFERS.with_borrow_mut(|(input, scratch)| {
            input.resize(read_buffer_size, 0);
            if !unsent.is_empty() {
                unsent = write_some(&mut stream, cx, &unsent)?.into();
            }
            while unsent.is_empty() {
                if responder.is_finished() {
                    return Poll::Ready(Ok(()));
                }
                let length = ready!(stream.poll_read(cx, input))?;
                if length == 0 {
                    return Poll::Ready(Ok(()));
                }
                let response = responder.respond_to_input(&input[..length], scratch);
                unsent = write_some(&mut stream, cx, response)?.into();
            }
            Poll::Pending
        })
    })
}

/// Writes as much of `bytes` as the socket accepts, and returns the remainder. If the remainder is
/// not empty, the task is woken when the socket is writable.
fn write_some<'a>(
    stream: &mut impl PollStream,
    cx: &mut Context<'_>,
    mut bytes: &'a [u8],
) -> io::Result<&'a [u8]> {
    while !bytes.is_empty()
        && let Poll::Ready(length) = stream.poll_write(cx, bytes)?
    {
        bytes = &bytes[length..];
    }
    Ok(bytes)
}
