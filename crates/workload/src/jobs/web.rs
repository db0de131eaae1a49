//! The parameters, request and plan that the `web/` jobs share.

use anyhow::ensure;

use super::server;
use crate::call::{Call, Text, Version};
use crate::{Case, Kind, Param, Params, Plan, Protocol, Result, Value};

/// The approximate memory that hyper, rustls and a bridge allocate per connection.
const CONNECTION_BUFFER_BYTES: usize = 32 << 10;
/// The maximum number of requests in flight over all connections. Each uses memory on both ends.
const MAX_IN_FLIGHT: usize = 200_000;

/// The HTTP version.
pub const PROTOCOL: Param = Param::new(
    "protocol",
    Kind::Choice(&["h1", "h2"]),
    "h1",
    "HTTP/1.1 or HTTP/2",
);

/// Whether connections are encrypted.
pub const TLS: Param = Param::new(
    "tls",
    Kind::FLAG,
    "no",
    "whether to use TLS 1.3, with AES-128-GCM, X25519 and an ECDSA P-256 certificate",
);

/// Whether connections are reused.
pub const KEEP_ALIVE: Param = Param::new(
    "keep_alive",
    Kind::FLAG,
    "yes",
    "whether connections are reused; otherwise each request opens a new one, and the full \
     handshake is timed",
);

/// The number of requests in flight per connection. hyper allows 200 streams.
pub const DEPTH: Param = Param::new(
    "depth",
    Kind::Count("1", "200"),
    "1",
    "requests in flight per connection: pipelined in h1, and as streams in h2, where the default \
     is 8",
)
.depending(|params| {
    let multiplexed = get_http_version(params) == Version::H2 && params.flag(KEEP_ALIVE.name);
    multiplexed.then_some(Value::Number(8))
});

/// Returns the HTTP version that [`PROTOCOL`] selects.
pub fn get_http_version(params: &Params) -> Version {
    match params.word(PROTOCOL.name) {
        "h1" => Version::H1,
        _ => Version::H2,
    }
}

/// Creates a GET of `/` that expects the body `reply`, configured by the common parameters of
/// `case`.
pub fn create_call(case: &Case, reply: Text) -> Call {
    let params = &case.params;
    Call {
        version: get_http_version(params),
        tls: params.flag(TLS.name),
        keep_alive: params.flag(KEEP_ALIVE.name),
        depth: params.size(DEPTH.name),
        ..Call::get("/", reply)
    }
}

/// Creates the plan of a server that responds to the calls of `protocol`.
pub fn create_plan(case: &Case, protocol: Protocol) -> Result<Plan> {
    let depth = protocol.depth();
    let calls = protocol.list_calls();
    ensure!(
        calls.iter().all(|call| call.keep_alive) || depth == 1,
        "with keep_alive=no a connection carries one request; omit depth"
    );
    let in_flight = depth * case.params.size("connections");
    ensure!(
        in_flight <= MAX_IN_FLIGHT,
        "{in_flight} requests would be in flight, and the maximum is {MAX_IN_FLIGHT}; lower \
         connections or depth"
    );
    let max_body_size = calls.iter().map(|call| call.body.bytes.len()).max();
    let bytes_per_connection = CONNECTION_BUFFER_BYTES + depth * max_body_size.unwrap_or(0);
    let traffic = server::traffic(case, protocol);
    Ok(server::plan(case, traffic, bytes_per_connection)?.tasks(in_flight as u64))
}
