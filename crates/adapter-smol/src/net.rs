//! smol's sockets. They borrow their buffers, so they use the shared implementation, and this module
//! only defines the conversion from `std` sockets.

use runoff_workload::send::{Datagram, Listener, Stream};
use smol::io::{AsyncReadExt, AsyncWriteExt};
use smol::net::{TcpListener, TcpStream, UdpSocket};

runoff_workload::borrowing_sockets! {
    listener: TcpListener::try_from,
    udp: UdpSocket::try_from,
    accepted: |(stream, _peer)| stream,
}
