//! Servers on real sockets. The load generator runs in another process and verifies every response,
//! so these jobs produce no proof.

pub mod echo;
pub mod http;
pub mod download;
pub mod connect;
pub mod udp;
pub mod idle_connections;
