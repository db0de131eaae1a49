//! Validates an HTTP response as its body arrives, so that a server cannot gain throughput from
//! incorrect responses. Memory use does not depend on the body's size, and a correct body that
//! arrives in one part is never copied.

use std::time::Instant;

use memchr::memmem::Finder;
use runoff_workload::call::{Call, format_statuses};

use super::message::{
    EXCERPT_LENGTH, MessageTemplate, describe_difference, describe_incorrect_response,
    format_excerpt,
};
use crate::web::{BodyDecoder, ContentEncoding};
use crate::{FailureKind, RequestFailure, SensitiveError};

/// The result of one request on one socket.
pub enum Completion {
    Responded(ValidResponse),
    /// The request received no complete response.
    Failed(RequestFailure),
    /// The protocol guarantees that the server did not process the request, so it can be retried.
    Unprocessed,
}

/// A complete response that passed validation.
#[derive(Debug, PartialEq, Eq)]
pub enum ValidResponse {
    /// `body_size` is the length of an HTTP body, after de-chunking and before decompression.
    Correct { body_size: u64 },
    /// The status code reports overload.
    Unavailable(RequestFailure),
}

/// The status codes that report overload. They count as failed requests, not as incorrect
/// responses.
const OVERLOAD_STATUS_CODES: [u16; 4] = [429, 502, 503, 504];
const DECODE_BUFFER_SIZE: usize = 16 << 10;

/// The response that each request must receive.
#[derive(Clone)]
pub struct ExpectedResponse {
    /// The name of the request in a mix.
    pub request_name: Option<String>,
    /// The correct statuses, in ascending order.
    statuses: Vec<u16>,
    /// The body, or the whole response of a protocol that is not parsed.
    pub body: MessageTemplate,
    /// If present, the body only has to contain this text.
    substring: Option<Finder<'static>>,
    /// The time at which decompression stops and the request counts as timed out. A few received
    /// bytes can take arbitrarily long to decode.
    pub deadline: Option<Instant>,
}

impl ExpectedResponse {
    pub fn from_exact_body(body: MessageTemplate) -> Self {
        Self {
            request_name: None,
            statuses: Vec::new(),
            body,
            substring: None,
            deadline: None,
        }
    }

    pub fn from_call(call: &Call) -> Self {
        let create_finder = || Finder::new(&call.reply.bytes[..]).into_owned();
        Self {
            statuses: call.list_statuses(),
            substring: call.partial_reply.then(create_finder),
            ..Self::from_exact_body(MessageTemplate::from_text(&call.reply))
        }
    }

    /// Adds the name of the request to `error`, in a mix.
    fn name_request(&self, mut error: SensitiveError) -> SensitiveError {
        if let Some(name) = &self.request_name {
            error.summary = format!("for the request `{name}`, {}", error.summary);
        }
        error
    }
}

/// The fields of a response head that validation needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ResponseHead<'a> {
    pub status: u16,
    pub content_encoding: Option<&'a [u8]>,
    pub location: Option<&'a [u8]>,
}

/// How the remainder of a body is processed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum InspectionMode {
    /// Compare the body with the expected body, from this offset.
    Compare(usize),
    /// Search the body for the expected substring.
    Search,
    /// Store the start of the body, for the error message about an unexpected status.
    Excerpt,
    Skip,
    /// Skip the body, because decompression has passed the deadline.
    TimedOut,
}

pub struct ResponseValidator {
    request_id: u64,
    status: u16,
    location: Option<String>,
    inspection: InspectionMode,
    /// The encoding, or the header's value if it is not supported.
    encoding: Result<ContentEncoding, String>,
    decoder: Option<BodyDecoder>,
    body_size: u64,
    /// The first decoded bytes, up to one more than [`EXCERPT_LENGTH`] so that truncation is
    /// detectable.
    excerpt: Vec<u8>,
    /// The last decoded bytes, in which a match across two parts can start.
    overlap: Vec<u8>,
}

impl ResponseValidator {
    /// Starts validating the response to the request `request_id`.
    pub fn new(request_id: u64, head: ResponseHead<'_>, expected: &ExpectedResponse) -> Self {
        let inspection = match &expected.substring {
            _ if !expected.statuses.contains(&head.status) => InspectionMode::Excerpt,
            Some(finder) if finder.needle().is_empty() => InspectionMode::Skip,
            Some(_) => InspectionMode::Search,
            None => InspectionMode::Compare(0),
        };
        let encoding = match head.content_encoding {
            Some(value) if inspection != InspectionMode::Skip => {
                ContentEncoding::from_header_value(value).ok_or_else(|| format_excerpt(value, 0))
            }
            _ => Ok(ContentEncoding::Identity),
        };
        let location = head
            .location
            .filter(|_| inspection == InspectionMode::Excerpt);
        Self {
            request_id,
            status: head.status,
            location: location.map(|value| format_excerpt(value, 0)),
            inspection,
            encoding,
            decoder: None,
            body_size: 0,
            excerpt: Vec::new(),
            overlap: Vec::new(),
        }
    }

    /// Whether only the length of the remaining body matters.
    pub fn is_skipping_body(&self) -> bool {
        self.inspection == InspectionMode::Skip && self.decoder.is_none()
    }

    /// Validates the next part of the body. `bytes` are not yet decompressed.
    pub fn push_body(
        &mut self,
        bytes: &[u8],
        expected: &mut ExpectedResponse,
    ) -> Result<(), SensitiveError> {
        (self.validate_part(bytes, expected)).map_err(|error| expected.name_request(error))
    }

    fn validate_part(
        &mut self,
        bytes: &[u8],
        expected: &mut ExpectedResponse,
    ) -> Result<(), SensitiveError> {
        let Some(&first_byte) = bytes.first() else {
            return Ok(());
        };
        if self.body_size == 0 {
            self.decoder = match &self.encoding {
                Ok(encoding) => BodyDecoder::new(*encoding, first_byte),
                Err(_) if self.inspection == InspectionMode::Excerpt => None,
                Err(value) => return Err(describe_unsupported_encoding(value)),
            };
        }
        self.body_size += bytes.len() as u64;
        match self.decoder.take() {
            Some(decoder) => self.decode_and_inspect(decoder, bytes, expected),
            None => self.inspect_body(bytes, expected),
        }
    }

    /// Decodes `bytes` and inspects the result. The decoder is dropped once nothing is left to inspect.
    #[inline(never)]
    fn decode_and_inspect(
        &mut self,
        mut decoder: BodyDecoder,
        bytes: &[u8],
        expected: &mut ExpectedResponse,
    ) -> Result<(), SensitiveError> {
        decoder.push_input(bytes);
        let mut buffer = [0; DECODE_BUFFER_SIZE];
        while !matches!(
            self.inspection,
            InspectionMode::Skip | InspectionMode::TimedOut
        ) {
            match decoder.read_decoded(&mut buffer) {
                Ok(0) => {
                    self.decoder = Some(decoder);
                    break;
                }
                Ok(length) => {
                    self.inspect_body(&buffer[..length], expected)?;
                    let has_passed = |deadline| Instant::now() > deadline;
                    if length == buffer.len()
                        && self.inspection != InspectionMode::Skip
                        && expected.deadline.is_some_and(has_passed)
                    {
                        self.inspection = InspectionMode::TimedOut;
                    }
                }
                // The unexpected status is the more useful error.
                Err(_) if self.inspection == InspectionMode::Excerpt => break,
                Err(error) => {
                    let reason = "the body is not valid in its Content-Encoding";
                    return Err(describe_incorrect_response(reason, error.to_string()));
                }
            }
        }
        Ok(())
    }

    fn inspect_body(
        &mut self,
        bytes: &[u8],
        expected: &mut ExpectedResponse,
    ) -> Result<(), SensitiveError> {
        match self.inspection {
            InspectionMode::Skip | InspectionMode::TimedOut => {}
            InspectionMode::Compare(offset) => {
                let remaining = &expected.body.render_with_id(self.request_id)[offset..];
                if !remaining.starts_with(bytes) {
                    return Err(describe_difference(remaining, bytes, offset));
                }
                self.inspection = InspectionMode::Compare(offset + bytes.len());
            }
            InspectionMode::Search => match &expected.substring {
                Some(finder) if !self.search_substring(finder, bytes) => self.extend_excerpt(bytes),
                _ => self.inspection = InspectionMode::Skip,
            },
            InspectionMode::Excerpt => {
                self.extend_excerpt(bytes);
                if self.excerpt.len() > EXCERPT_LENGTH {
                    // An unexpected status is reported without waiting for the end of a large body.
                    self.check_status(expected)?;
                    self.inspection = InspectionMode::Skip;
                }
            }
        }
        Ok(())
    }

    /// Returns whether a match ends in `bytes`.
    fn search_substring(&mut self, finder: &Finder<'_>, bytes: &[u8]) -> bool {
        if finder.find(bytes).is_some() {
            return true;
        }
        let max_overlap = finder.needle().len() - 1;
        let (start, remaining) = bytes.split_at(max_overlap.min(bytes.len()));
        self.overlap.extend_from_slice(start);
        if finder.find(&self.overlap).is_some() {
            return true;
        }
        let end = &remaining[remaining.len().saturating_sub(max_overlap)..];
        self.overlap.extend_from_slice(end);
        let excess = self.overlap.len().saturating_sub(max_overlap);
        self.overlap.drain(..excess);
        false
    }

    fn extend_excerpt(&mut self, bytes: &[u8]) {
        let length = bytes.len().min(EXCERPT_LENGTH + 1 - self.excerpt.len());
        self.excerpt.extend_from_slice(&bytes[..length]);
    }

    /// Completes the validation at the end of the body.
    pub fn finish_validation(
        self,
        expected: &mut ExpectedResponse,
    ) -> Result<Completion, SensitiveError> {
        (self.validate_end(expected)).map_err(|error| expected.name_request(error))
    }

    fn validate_end(
        mut self,
        expected: &mut ExpectedResponse,
    ) -> Result<Completion, SensitiveError> {
        if let Some(decoder) = self.decoder.take() {
            self.decode_and_inspect(decoder, &[], expected)?;
        }
        if !expected.statuses.contains(&self.status) {
            self.check_status(expected)?;
            let failure =
                RequestFailure::new(FailureKind::Status(self.status), self.describe_response());
            return Ok(Completion::Responded(ValidResponse::Unavailable(failure)));
        }
        let expected_body = expected.body.render_with_id(self.request_id);
        match self.inspection {
            InspectionMode::TimedOut => Ok(Completion::Failed(FailureKind::Timeout.into())),
            InspectionMode::Compare(offset) if offset < expected_body.len() => Err(
                describe_difference(expected_body, &expected_body[..offset], 0),
            ),
            InspectionMode::Search => Err(describe_incorrect_response(
                "the body does not include the text of `contains`",
                format!(
                    "expected {}, and {}",
                    format_excerpt(expected_body, 0),
                    self.describe_response()
                ),
            )),
            _ => Ok(Completion::Responded(ValidResponse::Correct {
                body_size: self.body_size,
            })),
        }
    }

    /// Returns an error for an unexpected status, unless it reports overload.
    fn check_status(&self, expected: &ExpectedResponse) -> Result<(), SensitiveError> {
        if OVERLOAD_STATUS_CODES.contains(&self.status) {
            return Ok(());
        }
        let reason = format!(
            "expected status {}, got {}",
            format_statuses(&expected.statuses),
            self.status
        );
        Err(describe_incorrect_response(
            reason,
            self.describe_response(),
        ))
    }

    fn describe_response(&self) -> String {
        let body = match self.body_size {
            0 => "the body was empty".into(),
            _ => format!("the body was {}", format_excerpt(&self.excerpt, 0)),
        };
        match &self.location {
            Some(location) => format!("Location was {location}, and {body}"),
            None => body,
        }
    }
}

fn describe_unsupported_encoding(value: &str) -> SensitiveError {
    SensitiveError {
        summary: format!(
            "the response's Content-Encoding is not supported ({})",
            ContentEncoding::UNSUPPORTED_HINT
        ),
        detail: format!("Content-Encoding was {value}"),
    }
}

#[cfg(all(test, feature = "web"))]
mod tests;
