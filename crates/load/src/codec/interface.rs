//! The interface between the event loop and a protocol: the [`Codec`] trait, and the requests and
//! the expected responses that all codecs of one thread share.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use runoff_workload::call::Text;
use runoff_workload::{Protocol, http, mix};

use super::message::{BINARY_ID_SIZE, MessageTemplate};
use super::request::RequestTemplate;
use super::template::{LineFile, LineFiles, scale_random};
use super::validator::{Completion, ExpectedResponse};
use crate::closing::ServerCloseExpectation;
use crate::error::ConnectionError;

/// The client side of a protocol on one socket. No method blocks.
pub trait Codec: Send {
    /// Queues the request `request_id`, which the next [`drive_io`](Self::drive_io) sends.
    fn enqueue_request(&mut self, request_id: u64);

    /// Writes and reads until the socket would block, and appends the ID and the result of each
    /// completed request to `completions`.
    fn drive_io(
        &mut self,
        exchange: &mut Exchange,
        completions: &mut Vec<(u64, Completion)>,
    ) -> Result<CodecState, ConnectionError>;

    /// Sends what the protocol requires before the client closes the socket.
    fn send_shutdown(&mut self) -> ServerCloseExpectation {
        ServerCloseExpectation::Unlikely
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CodecState {
    Open,
    /// The server accepts no new requests, and still has to respond to some.
    Draining,
    /// The server has announced the end of the connection, and every request has a [`Completion`].
    Finished,
}

const READ_BUFFER_SIZE: usize = 64 << 10;

/// The kinds of requests, and the expected response of each.
#[derive(Clone)]
pub struct Exchange {
    pub protocol: Protocol,
    /// The request of a protocol that is not parsed.
    pub exact_request: MessageTemplate,
    /// The request of each kind, in HTTP.
    pub requests: Arc<[RequestTemplate]>,
    /// The response of each kind.
    pub expected: Vec<ExpectedResponse>,
    /// For each kind of a mix, the sum of the weights up to its own.
    cumulative_weights: Vec<u64>,
    /// The read buffer of all connections. It is larger than any datagram.
    pub buffer: Box<[u8]>,
}

impl Exchange {
    pub fn new(protocol: &Protocol) -> Result<Self> {
        let create_binary_pair = |request_size, response_size| {
            (
                MessageTemplate::new_binary(request_size),
                Some(MessageTemplate::new_binary(response_size)),
            )
        };
        let create_constant_message =
            |bytes: &[u8]| MessageTemplate::from_text(&Text::fixed(bytes));
        let (exact_request, exact_response) = match protocol {
            &(Protocol::Echo(size) | Protocol::Datagram(size)) => create_binary_pair(size, size),
            &Protocol::Download(size) => create_binary_pair(BINARY_ID_SIZE, size),
            &Protocol::Upload(size) => create_binary_pair(size, BINARY_ID_SIZE),
            Protocol::Connect => create_binary_pair(BINARY_ID_SIZE, BINARY_ID_SIZE),
            Protocol::Http => (
                create_constant_message(http::REQUEST),
                Some(create_constant_message(http::RESPONSE)),
            ),
            Protocol::Web(_) | Protocol::Mix(_) => (create_constant_message(b""), None),
        };
        let calls = protocol.list_calls();
        let mut line_files = LineFiles::new();
        for (name, text) in calls.iter().flat_map(|call| &call.line_files).flatten() {
            (line_files.entry(name.clone())).or_insert_with(|| LineFile::new(text.clone()).into());
        }
        let mut expected = Vec::from_iter(exact_response.map(ExpectedResponse::from_exact_body));
        expected.extend(calls.iter().copied().map(ExpectedResponse::from_call));
        let mut cumulative_weights = Vec::new();
        for (request, expected) in protocol.get_mix().iter().zip(&mut expected) {
            expected.request_name = Some(request.name.clone());
            cumulative_weights.push(cumulative_weights.last().unwrap_or(&0) + request.weight);
        }
        Ok(Self {
            protocol: protocol.clone(),
            exact_request,
            requests: (calls
                .iter()
                .map(|call| RequestTemplate::new(call, &line_files)))
            .collect::<Result<_>>()?,
            expected,
            cumulative_weights,
            buffer: vec![0; READ_BUFFER_SIZE].into(),
        })
    }

    /// Returns the index of the kind of the request `request_id`. Every subject gets the same IDs, and so the same kinds.
    pub fn select_kind(&self, request_id: u64) -> usize {
        self.cumulative_weights.last().map_or(0, |weight_sum| {
            let ticket = scale_random(mix(request_id), weight_sum - 1);
            self.cumulative_weights
                .partition_point(|&weight| weight <= ticket)
        })
    }

    /// See [`ExpectedResponse::deadline`].
    pub fn set_deadline(&mut self, deadline: Instant) {
        for expected in &mut self.expected {
            expected.deadline = Some(deadline);
        }
    }
}
