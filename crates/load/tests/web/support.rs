//! Mock servers on loopback, and short periods of load on them.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use runoff_load::{LoadGenerator, LoadPhase, LoadReport, SensitiveError};
use runoff_workload::call::{Call, Text, Version};
use runoff_workload::{Pace, Protocol, Traffic};
use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

pub const DURATION: Duration = Duration::from_millis(100);
/// The body of a correct response.
pub const BODY: &str = "right";

pub fn create_call(version: Version, depth: usize) -> Call {
    Call {
        version,
        depth,
        ..Call::get("/", Text::fixed(BODY))
    }
}

/// Creates a call to an external server, whose response body must contain `text`.
pub fn create_contains_call(version: Version, text: &str) -> Call {
    Call {
        reply: Text::fixed(text),
        partial_reply: true,
        own_server: true,
        ..create_call(version, 1)
    }
}

pub fn connect_generator(
    call: Call,
    server: SocketAddr,
    connection_count: usize,
    certificate: Option<&[u8]>,
) -> Result<LoadGenerator> {
    connect_traffic(
        &create_traffic(Protocol::Web(call.into()), connection_count),
        server,
        certificate,
    )
}

pub fn create_traffic(protocol: Protocol, connection_count: usize) -> Traffic {
    Traffic {
        protocol,
        pace: Pace::FlatOut,
        connections: connection_count,
        hot: 0,
        idle: 0,
        duration: DURATION,
        objective: None,
        deadline: None,
    }
}

pub fn connect_traffic(
    traffic: &Traffic,
    server: SocketAddr,
    certificate: Option<&[u8]>,
) -> Result<LoadGenerator> {
    #[cfg(target_os = "linux")]
    let cpu = nix::sched::sched_getcpu()?;
    #[cfg(not(target_os = "linux"))]
    let cpu = 0;
    LoadGenerator::connect(traffic, &[server], certificate, &[cpu], Vec::new())
}

/// Runs one measured period of closed-loop load.
pub fn measure_period(generator: &mut LoadGenerator) -> Result<LoadReport> {
    generator.run_period(
        LoadPhase::Measurement {
            lead_in: std::time::Duration::ZERO,
        },
        Pace::FlatOut,
        DURATION,
        1,
    )
}

/// Opens one connection to `server`, and runs one measured period of closed-loop load.
pub fn run_load(call: Call, server: SocketAddr) -> Result<LoadReport> {
    measure_period(&mut connect_generator(call, server, 1, None)?)
}

#[track_caller]
pub fn expect_error(call: Call, server: SocketAddr) -> SensitiveError {
    run_load(call, server).unwrap_err().downcast().unwrap()
}

#[track_caller]
pub fn assert_no_failures(report: &LoadReport) {
    assert_eq!(report.failures_by_kind, []);
    assert!(report.success_count > 0 && report.failure_count == 0);
}

/// Calls `test_case` with each of `cases` on its own thread, so that their grace periods overlap.
pub fn run_cases_concurrently<T: Send>(
    cases: impl IntoIterator<Item = T>,
    test_case: impl Fn(T) + Sync,
) {
    thread::scope(|scope| {
        for case in cases {
            scope.spawn(|| test_case(case));
        }
    });
}

/// Calls `serve` on a new thread for each connection.
pub fn start_server(serve: impl Fn(TcpStream) + Send + Sync + 'static) -> SocketAddr {
    serve_on_listener(TcpListener::bind("127.0.0.1:0").unwrap(), serve)
}

pub fn serve_on_listener(
    listener: TcpListener,
    serve: impl Fn(TcpStream) + Send + Sync + 'static,
) -> SocketAddr {
    let address = listener.local_addr().unwrap();
    let serve = Arc::new(serve);
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            stream.set_nodelay(true).ok();
            let serve = serve.clone();
            thread::spawn(move || serve(stream));
        }
    });
    address
}

/// Reads the head of the next HTTP/1.1 request. Returns `None` at EOF, and on an error.
pub fn read_head(reader: &mut impl BufRead) -> Option<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        reader
            .read_line(&mut head)
            .ok()
            .filter(|&length| length > 0)?;
    }
    Some(head)
}

/// Sends `respond(index)` after the head of each request, where `index` counts from 0.
pub fn serve_http1<T: AsRef<[u8]>>(stream: impl Read + Write, respond: impl Fn(usize) -> T) {
    let mut reader = BufReader::new(stream);
    for index in 0.. {
        if read_head(&mut reader).is_none() {
            break;
        }
        reader.get_mut().write_all(respond(index).as_ref()).ok();
    }
}

pub fn start_scripted_server<T: AsRef<[u8]>>(
    respond: impl Fn(usize) -> T + Send + Sync + 'static,
) -> SocketAddr {
    start_server(move |stream| serve_http1(stream, &respond))
}

/// Formats an HTTP/1.1 response. Each line of `headers` must end with CRLF.
pub fn format_response(status: u16, headers: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    let length = body.as_ref().len();
    let head = format!("HTTP/1.1 {status} \r\n{headers}Content-Length: {length}\r\n\r\n");
    [head.as_bytes(), body.as_ref()].concat()
}

pub type TlsStream = StreamOwned<ServerConnection, TcpStream>;

/// Starts a TLS server with a self-signed certificate, which accepts the ALPN `protocols`.
pub fn start_tls_server(
    protocols: &[&str],
    serve: impl Fn(TlsStream) + Send + Sync + 'static,
) -> SocketAddr {
    let identity = rcgen::generate_simple_self_signed([Call::HOST.into()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
    let mut config =
        ServerConfig::builder_with_provider(runoff_load::create_crypto_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![identity.cert.der().clone()], key)
            .unwrap();
    config.alpn_protocols = protocols.iter().map(|&name| name.into()).collect();
    let config = Arc::new(config);
    start_server(move |mut stream| {
        let mut connection = ServerConnection::new(config.clone()).unwrap();
        if connection.complete_io(&mut stream).is_ok() {
            serve(StreamOwned::new(connection, stream));
        }
    })
}

/// The server side of an HTTP/2 connection at the frame level. It ignores flow control and write
/// errors.
pub struct Http2Peer<S> {
    stream: S,
}

pub struct Http2Frame {
    pub kind: u8,
    pub stream_id: u32,
    pub payload: Vec<u8>,
}

const CLIENT_PREFACE_SIZE: usize = 24;
const FRAME_HEADER_SIZE: usize = 9;
pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const RST_STREAM: u8 = 3;
pub const SETTINGS: u8 = 4;
pub const GOAWAY: u8 = 7;
const ACK: u8 = 1;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;

impl<S: Read + Write> Http2Peer<S> {
    pub fn new(mut stream: S) -> Self {
        stream.read_exact(&mut [0; CLIENT_PREFACE_SIZE]).ok();
        let mut peer = Self { stream };
        peer.send_frame(SETTINGS, 0, 0, &[]);
        peer
    }

    /// Reads the next frame, and acknowledges it if it is SETTINGS. Returns `None` at EOF.
    pub fn read_frame(&mut self) -> io::Result<Option<Http2Frame>> {
        let mut header = [0; FRAME_HEADER_SIZE];
        if self.stream.read(&mut header[..1])? == 0 {
            return Ok(None);
        }
        self.stream.read_exact(&mut header[1..])?;
        let mut payload = vec![0; usize::from(u16::from_be_bytes([header[1], header[2]]))];
        self.stream.read_exact(&mut payload)?;
        if header[3..5] == [SETTINGS, 0] {
            self.send_frame(SETTINGS, ACK, 0, &[]);
        }
        Ok(Some(Http2Frame {
            kind: header[3],
            stream_id: u32::from_be_bytes(*header.last_chunk().unwrap()),
            payload,
        }))
    }

    /// Reads frames up to the next request, and returns its stream ID.
    pub fn read_request(&mut self) -> Option<u32> {
        let mut frames = std::iter::from_fn(|| self.read_frame().ok()?);
        Some(frames.find(|frame| frame.kind == HEADERS)?.stream_id)
    }

    /// Returns whether the frame was written.
    pub fn send_frame(&mut self, kind: u8, flags: u8, stream_id: u32, payload: &[u8]) -> bool {
        let length = (payload.len() as u32).to_be_bytes();
        let frame = [
            &length[1..],
            &[kind, flags],
            &stream_id.to_be_bytes(),
            payload,
        ]
        .concat();
        self.stream.write_all(&frame).is_ok()
    }

    /// Sends `headers` as HPACK literals, of which each name and value must be under 127 bytes.
    pub fn send_head(&mut self, stream_id: u32, headers: &[(&str, &str)]) {
        let mut block = Vec::new();
        for (name, value) in headers {
            block.push(0);
            for text in [name, value] {
                block.push(text.len() as u8);
                block.extend(text.as_bytes());
            }
        }
        self.send_frame(HEADERS, END_HEADERS, stream_id, &block);
    }

    pub fn send_last_data(&mut self, stream_id: u32, data: &[u8]) {
        self.send_frame(DATA, END_STREAM, stream_id, data);
    }

    pub fn send_correct_response(&mut self, stream_id: u32) {
        self.send_head(stream_id, &[(":status", "200")]);
        self.send_last_data(stream_id, BODY.as_bytes());
    }

    pub fn send_reset(&mut self, stream_id: u32, reason: h2::Reason) {
        self.send_frame(RST_STREAM, 0, stream_id, &u32::from(reason).to_be_bytes());
    }

    pub fn send_go_away(&mut self, last_stream_id: u32, reason: h2::Reason, debug_data: &str) {
        let fields = [last_stream_id, reason.into()].map(u32::to_be_bytes);
        let payload = [fields.as_flattened(), debug_data.as_bytes()].concat();
        self.send_frame(GOAWAY, 0, 0, &payload);
    }
}

/// Starts an HTTP/2 server that calls `handle_request` with the stream ID of each request.
pub fn start_http2_server(
    handle_request: impl Fn(&mut Http2Peer<TcpStream>, u32) + Send + Sync + 'static,
) -> SocketAddr {
    start_server(move |stream| {
        let mut peer = Http2Peer::new(stream);
        while let Some(stream_id) = peer.read_request() {
            handle_request(&mut peer, stream_id);
        }
    })
}
