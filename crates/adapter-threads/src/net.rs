//! The standard library's sockets. Their calls block, so a deadline is a timeout on the socket.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::time::{Duration, Instant};

use runoff_workload::send::{Datagram, Listener, Stream};

pub struct TcpListenerAdapter(TcpListener);
pub struct Connection(TcpStream);
pub struct UdpSocketAdapter(UdpSocket);

pub fn connect_tcp(address: SocketAddr) -> io::Result<Connection> {
    let stream = TcpStream::connect(address)?;
    stream.set_nodelay(true)?;
    Ok(Connection(stream))
}

impl Connection {
    /// The socket keeps its timeout, so later reads must have deadlines too.
    pub async fn read_with_deadline(
        &mut self,
        deadline: Instant,
        buffer: Box<[u8]>,
        offset: usize,
    ) -> io::Result<(Box<[u8]>, usize)> {
        let timeout = deadline.saturating_duration_since(Instant::now());
        self.0
            .set_read_timeout(Some(timeout.max(Duration::from_micros(1))))?;
        self.read(buffer, offset)
            .await
            .map_err(|error| match error.kind() {
                io::ErrorKind::WouldBlock => io::ErrorKind::TimedOut.into(),
                _ => error,
            })
    }
}

impl Listener for TcpListenerAdapter {
    type Stream = Connection;

    fn adopt(listener: TcpListener) -> io::Result<Self> {
        Ok(Self(listener))
    }

    async fn accept(&mut self) -> io::Result<Connection> {
        Ok(Connection(self.0.accept()?.0))
    }
}

impl Stream for Connection {
    async fn read(
        &mut self,
        mut buffer: Box<[u8]>,
        offset: usize,
    ) -> io::Result<(Box<[u8]>, usize)> {
        self.0
            .read(&mut buffer[offset..])
            .map(|length| (buffer, length))
    }

    async fn write(&mut self, buffer: Box<[u8]>, length: usize) -> io::Result<Box<[u8]>> {
        self.0.write_all(&buffer[..length]).map(|()| buffer)
    }

    fn nodelay(&self) -> io::Result<bool> {
        self.0.nodelay()
    }
}

impl Datagram for UdpSocketAdapter {
    fn adopt(socket: UdpSocket) -> io::Result<Self> {
        Ok(Self(socket))
    }

    async fn receive(
        &mut self,
        mut buffer: Box<[u8]>,
    ) -> io::Result<(Box<[u8]>, usize, SocketAddr)> {
        self.0
            .recv_from(&mut buffer)
            .map(|(length, peer)| (buffer, length, peer))
    }

    async fn send(
        &mut self,
        buffer: Box<[u8]>,
        length: usize,
        address: SocketAddr,
    ) -> io::Result<Box<[u8]>> {
        self.0.send_to(&buffer[..length], address).map(|_| buffer)
    }
}
