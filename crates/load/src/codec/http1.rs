//! HTTP/1.1 with keep-alive and pipelining. Responses arrive in the order of their requests.

use std::collections::VecDeque;

use bytes::{Buf, Bytes};

use super::http1_parser::{ParserEvent, ResponseParser};
use super::interface::{Codec, CodecState, Exchange};
use super::message::describe_incorrect_response;
use super::template::Part;
use super::validator::{Completion, ResponseValidator};
use crate::closing::ServerCloseExpectation;
use crate::error::{ConnectionError, FailureKind};
use crate::stream::ClientStream;

/// The maximum number of request bytes that a connection buffers.
const MAX_OUTPUT_SIZE: usize = 64 << 10;

pub struct Http1Codec {
    transport: ClientStream,
    /// The IDs of the requests that are not rendered yet.
    queued_ids: VecDeque<u64>,
    /// The ID and the kind of each rendered request that awaits a response, oldest first.
    in_flight: VecDeque<(u64, usize)>,
    /// The parts of the last rendered request that did not fit in `output`.
    unbuffered_parts: VecDeque<Bytes>,
    output: Vec<u8>,
    /// The number of bytes of `output` that have been sent.
    sent_length: usize,
    parser: ResponseParser,
    /// Present from a response's head to its end.
    validator: Option<ResponseValidator>,
}

impl Http1Codec {
    pub fn new(transport: ClientStream) -> Self {
        Self {
            transport,
            in_flight: VecDeque::new(),
            queued_ids: VecDeque::new(),
            unbuffered_parts: VecDeque::new(),
            output: Vec::new(),
            sent_length: 0,
            parser: ResponseParser::new(),
            validator: None,
        }
    }

    fn render_request(&mut self, request_id: u64, exchange: &Exchange) {
        let kind_index = exchange.select_kind(request_id);
        let request = &exchange.requests[kind_index];
        self.in_flight.push_back((request_id, kind_index));
        self.parser.expect_response(request.method == "HEAD");
        request.render_http1(request_id, |part| {
            let is_fitting = self.output.len() + part.as_slice().len() <= MAX_OUTPUT_SIZE;
            match part {
                _ if is_fitting && self.unbuffered_parts.is_empty() => {
                    self.output.extend_from_slice(part.as_slice())
                }
                Part::Shared(bytes) => self.unbuffered_parts.push_back(bytes.clone()),
                Part::Temporary(bytes) => self
                    .unbuffered_parts
                    .push_back(Bytes::copy_from_slice(bytes)),
            }
        });
    }

    fn read_response_part<'a>(
        &mut self,
        buffer: &'a mut [u8],
    ) -> Result<Option<&'a [u8]>, ConnectionError> {
        let is_skipping = self
            .validator
            .as_ref()
            .is_some_and(ResponseValidator::is_skipping_body);
        let ignored_length = if is_skipping {
            self.parser.count_remaining_body_bytes()
        } else {
            0
        };
        self.transport.read_or_discard(buffer, ignored_length)
    }

    /// Writes until the socket would block, and returns whether all requests were sent.
    fn send_requests(&mut self, exchange: &Exchange) -> bool {
        loop {
            while self.output.len() < MAX_OUTPUT_SIZE {
                if let Some(part) = self.unbuffered_parts.front_mut() {
                    let length = part.len().min(MAX_OUTPUT_SIZE - self.output.len());
                    self.output.extend_from_slice(&part[..length]);
                    part.advance(length);
                    self.unbuffered_parts.pop_front_if(|part| part.is_empty());
                } else if let Some(request_id) = self.queued_ids.pop_front() {
                    self.render_request(request_id, exchange);
                } else {
                    break;
                }
            }
            self.sent_length += self.transport.write_some(&self.output[self.sent_length..]);
            if self.sent_length < self.output.len() {
                return false;
            }
            self.output.clear();
            self.sent_length = 0;
            if self.unbuffered_parts.is_empty() && self.queued_ids.is_empty() {
                return true;
            }
        }
    }
}

impl Codec for Http1Codec {
    fn enqueue_request(&mut self, request_id: u64) {
        self.queued_ids.push_back(request_id);
    }

    fn drive_io(
        &mut self,
        exchange: &mut Exchange,
        completions: &mut Vec<(u64, Completion)>,
    ) -> Result<CodecState, ConnectionError> {
        let is_sent = self.send_requests(exchange);
        let expected = &mut exchange.expected;
        while let Some(bytes) = self.read_response_part(&mut exchange.buffer)? {
            self.parser.parse_bytes(bytes, |event| {
                match (event, self.in_flight.front()) {
                    (ParserEvent::Head(head), None) => {
                        let detail = format!("the response's status was {}", head.status);
                        return Err(describe_incorrect_response(
                            "no request was in flight",
                            detail,
                        ));
                    }
                    (ParserEvent::Head(head), Some(&(request_id, kind_index))) => {
                        self.validator = Some(ResponseValidator::new(
                            request_id,
                            head,
                            &expected[kind_index],
                        ));
                    }
                    (ParserEvent::Body(bytes), request) => {
                        let response = request.zip(self.validator.as_mut());
                        let (&(_, kind_index), validator) =
                            response.expect("a head precedes the body");
                        validator.push_body(bytes, &mut expected[kind_index])?;
                    }
                    (ParserEvent::End, _) => {
                        let response = self.in_flight.pop_front().zip(self.validator.take());
                        let ((request_id, kind_index), validator) =
                            response.expect("a head precedes the end");
                        completions.push((
                            request_id,
                            validator.finish_validation(&mut expected[kind_index])?,
                        ));
                    }
                }
                Ok(())
            })?;
            if self.parser.is_finished() {
                // A server processes no request after a response that closes the connection (RFC 9112 9.6).
                let sent_ids = self.in_flight.drain(..).map(|(request_id, _)| request_id);
                let request_ids = sent_ids.chain(self.queued_ids.drain(..));
                completions
                    .extend(request_ids.map(|request_id| (request_id, Completion::Unprocessed)));
                return Ok(CodecState::Finished);
            }
            if bytes.is_empty() {
                return Err(FailureKind::ConnectionClosed.into());
            }
        }
        // Reading may have completed the TLS handshake that the requests were waiting for.
        if !is_sent {
            self.send_requests(exchange);
        }
        Ok(CodecState::Open)
    }

    fn send_shutdown(&mut self) -> ServerCloseExpectation {
        self.transport.send_close_notify();
        ServerCloseExpectation::Unlikely
    }
}
