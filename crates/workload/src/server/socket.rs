//! Creates the sockets of every server. Default socket options differ between runtimes, so adapters
//! adopt these sockets instead of binding their own.

use std::io;
use std::net::SocketAddr;

use anyhow::{Context, Result};
use socket2::{Domain, Socket, Type};

use crate::Protocol;

/// The listen backlog. The kernel caps it at `somaxconn`.
const BACKLOG: i32 = 65_535;

/// Creates a listening TCP socket whose connections inherit `TCP_NODELAY`. With `reuse_port`,
/// several sockets can listen on one port.
pub fn bind_listener(address: SocketAddr, reuse_port: bool) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_reuse_port(reuse_port)?;
    socket.set_tcp_nodelay(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket)
}

/// Creates a bound UDP socket. With `reuse_port`, several sockets can bind one port.
fn bind_udp(address: SocketAddr, reuse_port: bool) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
    socket.set_reuse_port(reuse_port)?;
    socket.bind(&address.into())?;
    Ok(socket)
}

/// Binds `root_count` sockets, and returns them with their addresses. With `share_port` they all
/// use `bind_address`; otherwise its port should be 0, so that each gets a separate port.
pub fn bind_root_sockets(
    protocol: &Protocol,
    root_count: usize,
    mut bind_address: SocketAddr,
    share_port: bool,
) -> Result<(Vec<Socket>, Vec<SocketAddr>)> {
    let open_socket = match protocol {
        Protocol::Datagram(_) => bind_udp,
        _ => bind_listener,
    };
    let reuse_port = share_port && root_count > 1;
    let mut open_next_socket = || {
        let socket = open_socket(bind_address, reuse_port)
            .with_context(|| format!("cannot listen on {bind_address}; choose another address"))?;
        let address = socket.local_addr()?.as_socket();
        let address = address.context("the bound socket has no IP address")?;
        if reuse_port {
            bind_address = address;
        }
        Ok((socket, address))
    };
    (0..root_count).map(|_| open_next_socket()).collect()
}
