//! A client's non-blocking socket. It skips reads that are known to block, since system calls are
//! most of the generator's cost per request.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::os::fd::AsRawFd;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, ensure};
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use nix::sys::socket::{MsgFlags, recv};
use runoff_workload::Protocol;
use socket2::{Domain, Socket, Type};

use crate::error::ConnectionError;
use crate::polling::SocketEvent;

/// The maximum number of bytes read for one event. Without a limit, one fast response would starve
/// the other sockets and delay the deadline check.
const READ_BUDGET: usize = 256 << 10;
const INTEREST: Interest = Interest::READABLE.add(Interest::WRITABLE);

/// A non-blocking socket with its readiness. The state has interior mutability, because h2 takes
/// ownership of one reference to the socket.
pub struct ClientSocket {
    socket: Socket,
    token: Token,
    is_readable: AtomicBool,
    is_peer_closed: AtomicBool,
    read_budget: AtomicUsize,
    /// The error of a failed write. Reads return it once they have returned all received bytes,
    /// which can include responses and the announcement of the close.
    write_error: OnceLock<ErrorKind>,
    /// The first error of the socket or of its TLS session. h2 would propagate only the error's
    /// message.
    pub first_error: OnceLock<ConnectionError>,
}

impl ClientSocket {
    /// Starts connecting to `server`. Dropping the socket resets the connection, which leaves no port
    /// in TIME_WAIT on either end.
    pub fn connect(
        server: SocketAddr,
        protocol: &Protocol,
        registry: &Registry,
        token: Token,
    ) -> Result<Self> {
        let is_tcp = !matches!(protocol, Protocol::Datagram(_));
        let kind = if is_tcp { Type::STREAM } else { Type::DGRAM };
        let socket = Socket::new(Domain::for_address(server), kind, None)?;
        socket.set_nonblocking(true)?;
        if is_tcp {
            socket.set_linger(Some(Duration::ZERO))?;
        }
        // Nagle's algorithm never delays the only segment of a `Protocol::Connect` request.
        if is_tcp && *protocol != Protocol::Connect {
            socket.set_tcp_nodelay(true)?;
            ensure!(
                socket.tcp_nodelay()?,
                "TCP_NODELAY is not set on the client socket"
            );
        }
        match socket.connect(&server.into()) {
            Err(error) if error.raw_os_error() != Some(nix::libc::EINPROGRESS) => {
                return Err(error.into());
            }
            _ => {}
        }
        registry.register(&mut SourceFd(&socket.as_raw_fd()), token, INTEREST)?;
        Ok(Self {
            socket,
            token,
            is_readable: false.into(),
            is_peer_closed: false.into(),
            read_budget: READ_BUDGET.into(),
            write_error: OnceLock::new(),
            first_error: OnceLock::new(),
        })
    }

    /// Records `event` if it is for this socket, and renews the read budget.
    pub fn record_event(&self, event: SocketEvent) {
        if event.token != self.token.0 {
            return;
        }
        self.read_budget.store(READ_BUDGET, Relaxed);
        if event.is_readable {
            self.is_readable.store(true, Relaxed);
        }
        if event.is_closed {
            self.is_peer_closed.store(true, Relaxed);
        }
    }

    /// Makes the next poll report this socket if it is readable or writable. Events are
    /// edge-triggered, so deferred work would otherwise get no event.
    pub fn request_event(&self, registry: &Registry) -> io::Result<()> {
        let source = &mut SourceFd(&self.socket.as_raw_fd());
        registry.reregister(source, self.token, INTEREST)
    }

    pub fn is_read_budget_exhausted(&self) -> bool {
        self.read_budget.load(Relaxed) == 0
    }

    /// Whether a read may return data, the end of the stream or an error.
    pub fn is_readable(&self) -> bool {
        self.is_readable.load(Relaxed) || self.is_peer_closed()
    }

    pub fn is_peer_closed(&self) -> bool {
        self.is_peer_closed.load(Relaxed)
    }

    /// Whether the TCP handshake has completed.
    pub fn is_established(&self) -> bool {
        self.socket.peer_addr().is_ok()
    }

    /// Sends the acknowledgement that the kernel is delaying, and keeps delaying later ones. It fails
    /// harmlessly on a UDP socket.
    pub fn flush_delayed_ack(&self) {
        #[cfg(target_os = "linux")]
        for is_enabled in [true, false] {
            self.socket.set_tcp_quickack(is_enabled).ok();
        }
    }

    /// Sends FIN. This fails only if the connection has already been reset.
    pub fn shut_down_write(&self) {
        self.socket.shutdown(Shutdown::Write).ok();
    }

    /// Makes dropping the socket a graceful close instead of a reset.
    pub fn disable_reset_on_drop(&self) {
        self.socket.set_linger(None).ok();
    }

    /// Reports a failed write as `length` bytes written, and stores its error for the next read.
    fn defer_error(&self, result: io::Result<usize>, length: usize) -> io::Result<usize> {
        result.or_else(|error| match error.kind() {
            // Some systems report NotConnected for a socket that is still connecting.
            ErrorKind::WouldBlock | ErrorKind::NotConnected => Err(ErrorKind::WouldBlock.into()),
            kind => {
                self.write_error.get_or_init(|| kind);
                self.is_peer_closed.store(true, Relaxed);
                Ok(length)
            }
        })
    }
}

impl Read for &ClientSocket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.receive(buffer, MsgFlags::empty())
    }
}

impl ClientSocket {
    /// Like a read, but on Linux the bytes of a TCP stream are not copied to `buffer`.
    pub fn discard_bytes(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.receive(
            buffer,
            cfg_select! {
                target_os = "linux" => MsgFlags::MSG_TRUNC,
                _ => MsgFlags::empty(),
            },
        )
    }

    fn receive(&self, buffer: &mut [u8], flags: MsgFlags) -> io::Result<usize> {
        let budget = self.read_budget.load(Relaxed);
        if !self.is_readable() || budget == 0 {
            return Err(ErrorKind::WouldBlock.into());
        }
        let result = recv(self.socket.as_raw_fd(), buffer, flags).map_err(io::Error::from);
        let length = *result.as_ref().unwrap_or(&0);
        // After a read that did not fill its buffer, further data causes a new event.
        self.is_readable.store(length == buffer.len(), Relaxed);
        self.read_budget
            .store(budget.saturating_sub(length), Relaxed);
        match self.write_error.get() {
            // The peer sent FIN before its reset, so the stream ends with EOF.
            Some(ErrorKind::BrokenPipe) if length == 0 => Ok(0),
            Some(&kind) if length == 0 => Err(kind.into()),
            _ => result,
        }
    }
}

impl Write for &ClientSocket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.defer_error(self.socket.send(bytes), bytes.len())
    }

    fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        match parts {
            [single_part] => self.write(single_part),
            _ => {
                let length = parts.iter().map(|part| part.len()).sum();
                self.defer_error(self.socket.send_vectored(parts), length)
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Returns `None` if the operation would block.
pub fn map_would_block_to_none<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        result => result.map(Some),
    }
}
