//! async-std's sockets. They borrow their buffers, so they use the shared implementation, and this module
//! only defines the conversion from `std` sockets.

use async_std::io::{ReadExt, WriteExt};
use async_std::net::{TcpListener, TcpStream, UdpSocket};
use runoff_workload::send::{Datagram, Listener, Stream};

runoff_workload::borrowing_sockets! {
    listener: |listener| Ok(TcpListener::from(listener)),
    udp: |socket| Ok(UdpSocket::from(socket)),
    accepted: |(stream, _peer)| stream,
}
