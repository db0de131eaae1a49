//! Socket traits. Buffers are passed by ownership: that costs a readiness-based runtime a move,
//! whereas a borrowed buffer would cost a completion-based runtime a copy.

use std::io;
use std::net::{SocketAddr, TcpListener, UdpSocket};

use super::MaybeSend;

/// A listening TCP socket.
pub trait Listener: Sized + MaybeSend + 'static {
    /// The type of an accepted connection.
    type Stream: Stream;

    /// Wraps a blocking `listener` from [`crate::socket`], so that all runtimes use the same socket
    /// options.
    fn adopt(listener: TcpListener) -> io::Result<Self>;

    /// Accepts the next connection.
    fn accept(&mut self) -> impl Future<Output = io::Result<Self::Stream>> + MaybeSend;
}

/// A TCP connection.
pub trait Stream: MaybeSend + 'static {
    /// Reads once into `buffer[from..]`. Returns the buffer and the byte count, which is 0 at EOF.
    fn read(
        &mut self,
        buffer: Box<[u8]>,
        from: usize,
    ) -> impl Future<Output = io::Result<(Box<[u8]>, usize)>> + MaybeSend;

    /// Writes all of `buffer[..length]`.
    fn write(
        &mut self,
        buffer: Box<[u8]>,
        length: usize,
    ) -> impl Future<Output = io::Result<Box<[u8]>>> + MaybeSend;

    /// Reads `TCP_NODELAY` back from the kernel.
    fn nodelay(&self) -> io::Result<bool>;
}

/// A UDP socket.
pub trait Datagram: Sized + MaybeSend + 'static {
    /// Wraps a blocking `socket` from [`crate::socket`].
    fn adopt(socket: UdpSocket) -> io::Result<Self>;

    /// Receives one datagram. Returns the buffer, the datagram's length and the sender's address.
    fn receive(
        &mut self,
        buffer: Box<[u8]>,
    ) -> impl Future<Output = io::Result<(Box<[u8]>, usize, SocketAddr)>> + MaybeSend;

    /// Sends `buffer[..length]` as one datagram.
    fn send(
        &mut self,
        buffer: Box<[u8]>,
        length: usize,
        to: SocketAddr,
    ) -> impl Future<Output = io::Result<Box<[u8]>>> + MaybeSend;
}
