//! monoio's sockets. They take owned buffers, so they cannot use the code that the other adapters
//! share.

use std::io;
use std::net::SocketAddr;

use monoio::buf::{IoBuf, IoBufMut};
use monoio::io::{AsyncReadRent, AsyncWriteRentExt};
use monoio::net::udp::UdpSocket;
use monoio::net::{TcpListener, TcpStream};
use runoff_workload::local::{Datagram, Listener, Stream};

pub struct TcpListenerAdapter(TcpListener);
/// A wrapper around the runtime's TCP stream.
pub struct Connection(pub TcpStream);
pub struct UdpSocketAdapter(UdpSocket);

pub async fn connect_tcp(address: SocketAddr) -> io::Result<Connection> {
    let stream = TcpStream::connect_addr(address).await?;
    stream.set_nodelay(true)?;
    Ok(Connection(stream))
}

impl Listener for TcpListenerAdapter {
    type Stream = Connection;

    fn adopt(listener: std::net::TcpListener) -> io::Result<Self> {
        TcpListener::from_std(listener).map(Self)
    }

    async fn accept(&mut self) -> io::Result<Connection> {
        Ok(Connection(self.0.accept().await?.0))
    }
}

impl Stream for Connection {
    async fn read(&mut self, buffer: Box<[u8]>, offset: usize) -> io::Result<(Box<[u8]>, usize)> {
        let (length, slice) = self.0.read(buffer.slice_mut(offset..)).await;
        Ok((slice.into_inner(), length?))
    }

    async fn write(&mut self, buffer: Box<[u8]>, length: usize) -> io::Result<Box<[u8]>> {
        let (write_result, slice) = self.0.write_all(buffer.slice(..length)).await;
        write_result.map(|_| slice.into_inner())
    }

    fn nodelay(&self) -> io::Result<bool> {
        self.0.nodelay()
    }
}

impl Datagram for UdpSocketAdapter {
    fn adopt(socket: std::net::UdpSocket) -> io::Result<Self> {
        UdpSocket::from_std(socket).map(Self)
    }

    async fn receive(&mut self, buffer: Box<[u8]>) -> io::Result<(Box<[u8]>, usize, SocketAddr)> {
        let (receive_result, buffer) = self.0.recv_from(buffer).await;
        receive_result.map(|(length, peer)| (buffer, length, peer))
    }

    async fn send(
        &mut self,
        buffer: Box<[u8]>,
        length: usize,
        address: SocketAddr,
    ) -> io::Result<Box<[u8]>> {
        let (send_result, slice) = self.0.send_to(buffer.slice(..length), address).await;
        send_result.map(|_| slice.into_inner())
    }
}
