//! Determines which process listens on a server's port. It reads the kernel's socket tables and does not
//! connect, because the port may belong to an unrelated process.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, Ipv6Addr, SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result};
use itertools::Itertools;
use procfs::net::{TcpNetEntries, TcpNetEntry};
use procfs::process::{FDInfo, FDTarget, Process, Stat};
use procfs::{FromBufReadSI, current_system_info};
use runoff_protocol::LaunchRequest;

/// The timeout of the connection that tests whether the server's IPv6 socket accepts IPv4.
const DUAL_STACK_PROBE_TIMEOUT: Duration = Duration::from_secs(1);

/// The owner of the sockets that listen on a port.
pub enum PortOwner {
    /// The server owns all of the sockets.
    Server(ListeningSockets),
    /// At least one socket belongs to a process outside the server.
    OtherProcess,
    /// No socket listens on the port.
    Unbound {
        /// The other ports on which the server listens.
        server_ports: Vec<u16>,
    },
}

/// The server's sockets that listen on its port.
pub struct ListeningSockets(Vec<ListeningSocket>);

struct ListeningSocket {
    address: SocketAddr,
    inode: u64,
    descriptor: ProcessDescriptor,
}

/// A file descriptor of another process.
#[derive(Clone, Copy)]
struct ProcessDescriptor {
    pid: i32,
    fd: i32,
}

/// Finds the owner of `port`. `processes` are the server's, each listed after its parent.
pub fn find_port_owner(port: u16, processes: &[Stat]) -> Result<PortOwner> {
    let mut listeners = read_listeners("/proc/net/tcp")?;
    // A kernel without IPv6 has no `tcp6` table.
    listeners.extend(read_listeners("/proc/net/tcp6").unwrap_or_default());
    let (port_listeners, other_listeners): (Vec<_>, Vec<_>) = listeners
        .into_iter()
        .partition(|listener| listener.local_address.port() == port);
    let mut descriptors_by_inode = HashMap::new();
    // A parent's entry replaces those of its children, which inherit its sockets and may be short-lived.
    for process in processes.iter().rev() {
        let files = Process::new(process.pid).and_then(|process| process.fd());
        for file in files.into_iter().flatten().flatten() {
            if let Some(inode) = get_socket_inode(&file) {
                descriptors_by_inode.insert(
                    inode,
                    ProcessDescriptor {
                        pid: process.pid,
                        fd: file.fd,
                    },
                );
            }
        }
    }
    if port_listeners.is_empty() {
        let server_ports = other_listeners
            .iter()
            .filter(|listener| descriptors_by_inode.contains_key(&listener.inode))
            .map(|listener| listener.local_address.port())
            .sorted()
            .dedup()
            .collect();
        return Ok(PortOwner::Unbound { server_ports });
    }
    let mut sockets = Vec::new();
    for listener in port_listeners {
        let Some(&descriptor) = descriptors_by_inode.get(&listener.inode) else {
            return Ok(PortOwner::OtherProcess);
        };
        sockets.push(ListeningSocket {
            address: listener.local_address,
            inode: listener.inode,
            descriptor,
        });
    }
    Ok(PortOwner::Server(ListeningSockets(sockets)))
}

/// Reads the listening sockets in the table at `path`. The kernel lists them first. The remainder is
/// skipped, because load without keep-alive leaves over 100,000 rows in TIME_WAIT.
fn read_listeners(path: &str) -> Result<Vec<TcpNetEntry>> {
    const LISTEN_STATE: &str = "0A";
    let mut lines = BufReader::new(File::open(path)?).lines();
    let mut table = lines.next().transpose()?.unwrap_or_default();
    for line in lines {
        let line = line?;
        if line.split_whitespace().nth(3) != Some(LISTEN_STATE) {
            break;
        }
        table.extend(["\n", &line]);
    }
    Ok(TcpNetEntries::from_buf_read(table.as_bytes(), current_system_info())?.0)
}

fn get_socket_inode(file: &FDInfo) -> Option<u64> {
    match file.target {
        FDTarget::Socket(inode) => Some(inode),
        _ => None,
    }
}

impl ListeningSockets {
    /// Returns the id of the first of `processes` that owns one of the sockets.
    pub fn find_owner_pid(&self, processes: &[Stat]) -> Option<i32> {
        let mut pids = processes.iter().map(|process| process.pid);
        pids.find(|&pid| self.0.iter().any(|socket| socket.descriptor.pid == pid))
    }

    /// Whether each recorded descriptor still refers to its socket. This is cheaper than [`find_port_owner`].
    pub fn is_still_owned(&self) -> bool {
        self.0.iter().all(|socket| {
            let ProcessDescriptor { pid, fd } = socket.descriptor;
            let file = Process::new(pid).and_then(|process| process.fd_from_fd(fd));
            file.is_ok_and(|file| get_socket_inode(&file) == Some(socket.inode))
        })
    }

    /// Returns an address at which the load generator can reach the server.
    pub fn find_reachable_address(&self, launch: &LaunchRequest) -> Result<SocketAddr> {
        let expected = launch.listen_address;
        let bound_ips = self
            .0
            .iter()
            .map(|socket| socket.address.ip().to_canonical())
            .collect_vec();
        let accepts_expected = |ip: &IpAddr| match ip {
            _ if !ip.is_unspecified() => *ip == expected.ip(),
            _ if ip.is_ipv4() == expected.is_ipv4() => true,
            // The table does not show whether a wildcard IPv6 socket also accepts IPv4.
            _ => {
                ip.is_ipv6()
                    && TcpStream::connect_timeout(&expected, DUAL_STACK_PROBE_TIMEOUT).is_ok()
            }
        };
        if bound_ips.iter().any(accepts_expected) {
            return Ok(expected);
        }
        let bound_ip = bound_ips.first().filter(|_| launch.is_generator_local);
        let bound_ip = bound_ip.context("the server listens where the load host cannot reach it; have it listen on every address")?;
        let ip = if bound_ip.is_unspecified() {
            Ipv6Addr::LOCALHOST.into()
        } else {
            *bound_ip
        };
        Ok((ip, expected.port()).into())
    }
}
