//! glommio's sockets. They borrow their buffers, so they use the shared implementation, and this module
//! only defines the conversion from `std` sockets.

use std::os::fd::{FromRawFd, IntoRawFd};

use futures_lite::{AsyncReadExt, AsyncWriteExt};
use glommio::net::{TcpListener, TcpStream, UdpSocket};
use runoff_workload::local::{Datagram, Listener, Stream};

#[allow(unsafe_code, reason = "glommio adopts sockets only as raw descriptors")]
fn convert_socket<S: FromRawFd>(socket: impl IntoRawFd) -> std::io::Result<S> {
    // SAFETY: `into_raw_fd` transfers sole ownership of an open descriptor.
    Ok(unsafe { S::from_raw_fd(socket.into_raw_fd()) })
}

runoff_workload::borrowing_sockets! {
    listener: convert_socket,
    udp: convert_socket,
    accepted: std::convert::identity,
}
