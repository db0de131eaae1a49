//! The codec for protocols whose response is known byte for byte, with one request in flight.

use super::interface::{Codec, CodecState, Exchange};
use super::message::describe_difference;
use super::validator::{Completion, ValidResponse};
use crate::error::{ConnectionError, FailureKind};
use crate::stream::ClientStream;

pub struct ExactCodec {
    transport: ClientStream,
    /// Whether a response ends only when the server closes the connection.
    ends_with_close: bool,
    request_id: Option<u64>,
    sent_length: usize,
    received_length: usize,
}

impl ExactCodec {
    pub fn new(transport: ClientStream, ends_with_close: bool) -> Self {
        Self {
            transport,
            ends_with_close,
            request_id: None,
            sent_length: 0,
            received_length: 0,
        }
    }
}

impl Codec for ExactCodec {
    fn enqueue_request(&mut self, request_id: u64) {
        self.request_id = Some(request_id);
        self.sent_length = 0;
        self.received_length = 0;
    }

    fn drive_io(
        &mut self,
        exchange: &mut Exchange,
        completions: &mut Vec<(u64, Completion)>,
    ) -> Result<CodecState, ConnectionError> {
        let Some(request_id) = self.request_id else {
            return Ok(CodecState::Open);
        };
        let unsent = &exchange.exact_request.render_with_id(request_id)[self.sent_length..];
        self.sent_length += self.transport.write_some(unsent);
        let expected = exchange.expected[0].body.render_with_id(request_id);
        while self.ends_with_close || self.received_length < expected.len() {
            let remaining = &expected[self.received_length..];
            match self.transport.read_some(&mut exchange.buffer)? {
                None => return Ok(CodecState::Open),
                Some([]) if remaining.is_empty() => break,
                Some([]) => return Err(FailureKind::ConnectionClosed.into()),
                Some(bytes) if remaining.starts_with(bytes) => self.received_length += bytes.len(),
                Some(bytes) => {
                    return Err(describe_difference(remaining, bytes, self.received_length).into());
                }
            }
        }
        self.request_id = None;
        let response = ValidResponse::Correct { body_size: 0 };
        completions.push((request_id, Completion::Responded(response)));
        match self.ends_with_close {
            true => Err(FailureKind::ConnectionClosed.into()),
            false => Ok(CodecState::Open),
        }
    }
}
