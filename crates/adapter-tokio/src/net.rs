//! tokio's sockets. They borrow their buffers, so they use the shared implementation, and this module
//! only defines the conversion from `std` sockets.

use runoff_workload::send::{Datagram, Listener, Stream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};

runoff_workload::borrowing_sockets! {
    listener: |listener: std::net::TcpListener| {
        listener.set_nonblocking(true)?;
        TcpListener::from_std(listener)
    },
    udp: |socket: std::net::UdpSocket| {
        socket.set_nonblocking(true)?;
        UdpSocket::from_std(socket)
    },
    accepted: |(stream, _peer)| stream,
}
