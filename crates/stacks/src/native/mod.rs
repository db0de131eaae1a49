//! The `net/` servers on runtime-specific interfaces, which the shared body cannot use because not
//! every runtime has them. They send the same responses as the shared body, and are compared with
//! it.

pub mod readiness;

use anyhow::bail;
use runoff_workload::body::{self, Body, BodyKind};
use runoff_workload::http::{HttpSession, INPUT_BUFFER_BYTES, OUTPUT_BUFFER_BYTES};
use runoff_workload::jobs::{Echo, Http, IdleConnections};
use runoff_workload::{EntryPoint, Facts, Job, Method, Protocol, Result, TrialState};

/// The settings of a native server for one case.
#[derive(Clone, Copy)]
pub struct NativeServerConfig {
    pub is_http: bool,
    /// The size of a read buffer. As in the shared body, a message does not fill the buffer.
    pub read_buffer_size: usize,
    /// The maximum number of connections of one worker that are active at the same time.
    pub max_active_connections: usize,
    /// Whether most connections are idle.
    pub is_mostly_idle: bool,
}

/// A server on one runtime's own interfaces.
pub trait NativeServer {
    /// Starts the runtime, and serves until the process exits.
    fn run_server(stage: &'static TrialState, config: NativeServerConfig) -> Result<()>;
}

/// Returns the native body of each job on the server `N`. `description` states its technique in
/// reports.
pub fn create_bodies<N: NativeServer>(runtime: Facts, description: &'static str) -> Vec<Body> {
    let entry_points: [(_, EntryPoint); _] = [
        (Echo::ABOUT.name, run_native_job::<Echo, N>),
        (Http::ABOUT.name, run_native_job::<Http, N>),
        (
            IdleConnections::ABOUT.name,
            run_native_job::<IdleConnections, N>,
        ),
    ];
    let create_body = |(job, entry)| Body {
        job,
        runtime,
        entry,
        kind: BodyKind::Native(description),
    };
    entry_points.map(create_body).into()
}

fn run_native_job<J: Job, N: NativeServer>(stage: &'static TrialState) -> Result<()> {
    let Method::Served(traffic) = J::plan(&stage.case)?.method else {
        bail!("{} is not a server", J::ABOUT.name);
    };
    let config = NativeServerConfig {
        is_http: traffic.protocol == Protocol::Http,
        read_buffer_size: match traffic.protocol {
            Protocol::Echo(size) => size + 1,
            _ => INPUT_BUFFER_BYTES,
        },
        is_mostly_idle: traffic.idle > 0,
        max_active_connections: traffic.connections.div_ceil(stage.case.workers),
    };
    body::create_job::<J>(stage)?;
    N::run_server(stage, config)
}

/// The server side of a protocol on one connection. It buffers only an incomplete request, so an
/// idle connection needs no buffer.
pub trait Responder: Default + Send + 'static {
    /// Returns the response to `input`, which is either `input` itself or a slice of `scratch`.
    fn respond_to_input<'a>(&mut self, input: &'a [u8], scratch: &'a mut Vec<u8>) -> &'a [u8];

    /// Whether the last response of the connection has been produced.
    fn is_finished(&self) -> bool {
        false
    }
}

/// The echo protocol, which has no state.
impl Responder for () {
    fn respond_to_input<'a>(&mut self, input: &'a [u8], _: &'a mut Vec<u8>) -> &'a [u8] {
        input
    }
}

/// The pipelined HTTP/1.1 protocol of `net/http`.
#[derive(Default)]
pub struct HttpResponder {
    session: HttpSession,
    /// The start of a request whose head is incomplete.
    partial_request: Vec<u8>,
}

impl Responder for HttpResponder {
    fn respond_to_input<'a>(&mut self, input: &'a [u8], scratch: &'a mut Vec<u8>) -> &'a [u8] {
        let mut combined_input = std::mem::take(&mut self.partial_request);
        let mut remaining = input;
        if !combined_input.is_empty() {
            combined_input.extend_from_slice(input);
            remaining = &combined_input;
        }
        let mut output_length = 0;
        loop {
            scratch.resize(scratch.len().max(output_length + OUTPUT_BUFFER_BYTES), 0);
            // The shared body reads at most this many bytes at once, and so rejects a longer head.
            let part = &remaining[..remaining.len().min(INPUT_BUFFER_BYTES)];
            let (read_length, written_length) = self
                .session
                .process_input(part, &mut scratch[output_length..]);
            (remaining, output_length) =
                (&remaining[read_length..], output_length + written_length);
            if read_length + written_length == 0 || remaining.is_empty() {
                self.partial_request = remaining.into();
                return &scratch[..output_length];
            }
        }
    }

    fn is_finished(&self) -> bool {
        self.session.closed
    }
}
