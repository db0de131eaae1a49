//! compio's sockets. They take owned buffers, so they cannot use the code that the other adapters
//! share.

use std::io;
use std::net::SocketAddr;

use compio::BufResult;
use compio::buf::{IntoInner, IoBuf};
use compio::io::{AsyncRead, AsyncWriteExt};
use compio::net::{TcpIncoming, TcpListener, TcpStream, UdpSocket};
use futures_lite::StreamExt;
use runoff_workload::local::{Datagram, Listener, Stream};

pub struct TcpListenerAdapter(TcpListener);
/// A wrapper around the runtime's TCP stream.
pub struct Connection(pub TcpStream);
pub struct UdpSocketAdapter(UdpSocket);

pub async fn connect_tcp(address: SocketAddr) -> io::Result<Connection> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true).map(|()| Connection(stream))
}

impl Listener for TcpListenerAdapter {
    type Stream = Connection;

    fn adopt(listener: std::net::TcpListener) -> io::Result<Self> {
        TcpListener::from_std(listener).map(Self)
    }

    async fn accept(&mut self) -> io::Result<Connection> {
        self.0
            .accept()
            .await
            .map(|(stream, _peer)| Connection(stream))
    }
}

/// A listener that uses one multishot accept. Its socket is never closed.
pub struct MultishotListener(TcpIncoming<'static>);

impl Listener for MultishotListener {
    type Stream = Connection;

    fn adopt(listener: std::net::TcpListener) -> io::Result<Self> {
        let listener = Box::leak(Box::new(TcpListener::from_std(listener)?));
        Ok(Self(listener.incoming()))
    }

    async fn accept(&mut self) -> io::Result<Connection> {
        let accept_result = self
            .0
            .next()
            .await
            .expect("the stream of connections is infinite");
        accept_result.map(Connection)
    }
}

impl Stream for Connection {
    async fn read(&mut self, buffer: Box<[u8]>, offset: usize) -> io::Result<(Box<[u8]>, usize)> {
        let BufResult(length, buffer) = self.0.read(buffer.slice(offset..)).await.into_inner();
        Ok((buffer, length?))
    }

    async fn write(&mut self, buffer: Box<[u8]>, length: usize) -> io::Result<Box<[u8]>> {
        let BufResult(write_result, buffer) =
            self.0.write_all(buffer.slice(..length)).await.into_inner();
        write_result.map(|()| buffer)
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
        let BufResult(receive_result, buffer) = self.0.recv_from(buffer).await;
        receive_result.map(|(length, peer)| (buffer, length, peer))
    }

    async fn send(
        &mut self,
        buffer: Box<[u8]>,
        length: usize,
        address: SocketAddr,
    ) -> io::Result<Box<[u8]>> {
        let BufResult(send_result, buffer) = self
            .0
            .send_to(buffer.slice(..length), address)
            .await
            .into_inner();
        send_result.map(|_| buffer)
    }
}
