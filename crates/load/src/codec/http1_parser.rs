//! An incremental parser for HTTP/1.1 responses. httparse parses the heads and the chunk sizes, and
//! this module implements the body framing of RFC 9112. Bodies are streamed, never stored.

use std::collections::VecDeque;
use std::fmt::Display;
use std::mem::MaybeUninit;

use httparse::{ParserConfig, Response, Status};
use runoff_workload::http::has_option;

use super::message::{describe_incorrect_response, format_excerpt};
use super::validator::ResponseHead;
use crate::SensitiveError;

const MAX_HEADER_COUNT: usize = 512;
/// The maximum size of a head, of a chunk's size line and of a trailer.
const MAX_HEAD_SIZE: usize = 256 << 10;

pub enum ParserEvent<'a> {
    /// The head of a final response. Interim responses have no events.
    Head(ResponseHead<'a>),
    /// The next part of the body, without chunk framing.
    Body(&'a [u8]),
    End,
}

/// What the parser expects next.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ParserState {
    Head,
    /// The remaining bytes of a body with a `Content-Length`.
    Body(u64),
    ChunkSize,
    /// The remaining bytes of a chunk.
    Chunk(u64),
    ChunkEnd,
    Trailer,
    /// A body that ends with the connection.
    BodyUntilClose,
    /// Nothing, because the last response of the connection has ended.
    Finished,
}

/// The number of input bytes consumed, and the event that they produced.
type ParserStep<'a> = (usize, Option<ParserEvent<'a>>);

pub struct ResponseParser {
    /// For each request without a response, whether it is a HEAD. Such a response describes a body, and has none.
    head_flags: VecDeque<bool>,
    state: ParserState,
    /// Whether the server closes the connection after the current response.
    is_last_response: bool,
    /// The start of a head or of a line whose end has not arrived.
    partial: Vec<u8>,
}

impl ResponseParser {
    pub fn new() -> Self {
        Self {
            head_flags: VecDeque::new(),
            state: ParserState::Head,
            is_last_response: false,
            partial: Vec::new(),
        }
    }

    /// Announces a further response.
    pub fn expect_response(&mut self, is_head_request: bool) {
        self.head_flags.push_back(is_head_request);
    }

    /// The number of bytes that remain of a body whose length is known.
    pub fn count_remaining_body_bytes(&self) -> u64 {
        match self.state {
            ParserState::Body(length) => length,
            _ => 0,
        }
    }

    /// Whether a response has ended after which the server closes the connection.
    pub fn is_finished(&self) -> bool {
        self.state == ParserState::Finished
    }

    /// Parses the `bytes` of one read, and passes each event to `handle_event`. An empty slice
    /// means EOF.
    pub fn parse_bytes(
        &mut self,
        bytes: &[u8],
        mut handle_event: impl FnMut(ParserEvent<'_>) -> Result<(), SensitiveError>,
    ) -> Result<(), SensitiveError> {
        if bytes.is_empty() && self.state == ParserState::BodyUntilClose {
            self.state = ParserState::Body(0);
        }
        let mut partial = std::mem::take(&mut self.partial);
        let is_continued = !partial.is_empty();
        if is_continued {
            partial.extend_from_slice(bytes);
        }
        let mut input = if is_continued { &partial } else { bytes };
        while let Some((length, event)) = self.parse_step(input)? {
            input = &input[length..];
            event.map(&mut handle_event).transpose()?;
        }
        if input.len() > MAX_HEAD_SIZE {
            return Err(describe_invalid_response(
                "the head is longer than 256 KiB",
                input,
            ));
        }
        let remaining_length = input.len();
        if is_continued {
            partial.drain(..partial.len() - remaining_length);
        } else {
            partial.extend_from_slice(&bytes[bytes.len() - remaining_length..]);
        }
        self.partial = partial;
        Ok(())
    }

    /// Parses one element, or part of a body. Returns `None` if it needs more input.
    fn parse_step<'a>(
        &mut self,
        input: &'a [u8],
    ) -> Result<Option<ParserStep<'a>>, SensitiveError> {
        let take_body = |remaining: u64, next_state: fn(u64) -> ParserState| {
            let length = remaining.min(input.len() as u64);
            let event = ParserEvent::Body(&input[..length as usize]);
            (length as usize, Some(event), next_state(remaining - length))
        };
        let (length, event, next_state) = match self.state {
            ParserState::Body(0) if self.is_last_response => {
                (0, Some(ParserEvent::End), ParserState::Finished)
            }
            ParserState::Body(0) => (0, Some(ParserEvent::End), ParserState::Head),
            _ if input.is_empty() => return Ok(None),
            ParserState::Finished => (input.len(), None, ParserState::Finished),
            ParserState::Head => return self.parse_head(input),
            ParserState::Body(remaining) => take_body(remaining, ParserState::Body),
            ParserState::BodyUntilClose => take_body(u64::MAX, |_| ParserState::BodyUntilClose),
            ParserState::ChunkSize => match httparse::parse_chunk_size(input) {
                Ok(Status::Complete((length, 0))) => (length, None, ParserState::Trailer),
                Ok(Status::Complete((length, size))) => (length, None, ParserState::Chunk(size)),
                Ok(Status::Partial) => return Ok(None),
                Err(error) => return Err(describe_invalid_response(error, input)),
            },
            ParserState::Chunk(0) => (0, None, ParserState::ChunkEnd),
            ParserState::Chunk(remaining) => take_body(remaining, ParserState::Chunk),
            ParserState::ChunkEnd => match input {
                [b'\r'] => return Ok(None),
                [b'\r', b'\n', ..] => (2, None, ParserState::ChunkSize),
                _ => {
                    return Err(describe_invalid_response(
                        "a chunk is longer than its size",
                        input,
                    ));
                }
            },
            ParserState::Trailer => match memchr::memchr(b'\n', input) {
                Some(end @ (0 | 1)) => (end + 1, None, ParserState::Body(0)),
                Some(end) => (end + 1, None, ParserState::Trailer),
                None => return Ok(None),
            },
        };
        self.state = next_state;
        Ok(Some((length, event)))
    }

    fn parse_head<'a>(
        &mut self,
        input: &'a [u8],
    ) -> Result<Option<ParserStep<'a>>, SensitiveError> {
        let mut headers = [const { MaybeUninit::uninit() }; MAX_HEADER_COUNT];
        let mut response = Response::new(&mut []);
        let parsed = ParserConfig::default()
            .parse_response_with_uninit_headers(&mut response, input, &mut headers)
            .map_err(|error| describe_invalid_response(error, input))?;
        let Status::Complete(length) = parsed else {
            return Ok(None);
        };
        let mut head = ResponseHead {
            status: response.code.unwrap_or_default(),
            ..ResponseHead::default()
        };
        let mut body_state = ParserState::BodyUntilClose;
        let mut has_close = false;
        let mut is_persistent = response.version == Some(1);
        for header in response.headers.iter() {
            let has_name = |name: &str| header.name.eq_ignore_ascii_case(name);
            if has_name("content-length") && body_state != ParserState::ChunkSize {
                let text = str::from_utf8(header.value).ok();
                let size = text.and_then(|text| text.parse().ok());
                let describe_error =
                    || describe_invalid_response("Content-Length is not a number", header.value);
                body_state = ParserState::Body(size.ok_or_else(describe_error)?);
            } else if has_name("transfer-encoding") && has_option(header.value, "chunked") {
                body_state = ParserState::ChunkSize;
            } else if has_name("connection") {
                has_close |= has_option(header.value, "close");
                is_persistent |= has_option(header.value, "keep-alive");
            } else if has_name("content-encoding") {
                head.content_encoding = Some(header.value);
            } else if has_name("location") {
                head.location = Some(header.value);
            }
        }
        if (100..200).contains(&head.status) {
            return Ok(Some((length, None)));
        }
        let is_head_request = self.head_flags.pop_front() == Some(true);
        self.state = match head.status {
            204 | 304 => ParserState::Body(0),
            _ if is_head_request => ParserState::Body(0),
            _ => body_state,
        };
        self.is_last_response =
            has_close || !is_persistent || self.state == ParserState::BodyUntilClose;
        Ok(Some((length, Some(ParserEvent::Head(head)))))
    }
}

/// Creates the error for malformed `input`. `cause` is safe to store: httparse's errors do not
/// quote their input.
fn describe_invalid_response(cause: impl Display, input: &[u8]) -> SensitiveError {
    let detail = format!("got {}", format_excerpt(input, 0));
    describe_incorrect_response(format_args!("not valid HTTP/1.1: {cause}"), detail)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[derive(Debug, Default, PartialEq)]
    struct ParsedResponse {
        status: u16,
        body: String,
        /// Whether the connection ends after this response.
        is_last: bool,
    }

    /// Parses `bytes` in parts of `part_size`, followed by EOF. Returns the responses, and whether
    /// the input was valid.
    fn parse_responses(
        bytes: &[u8],
        part_size: usize,
        is_head_request: bool,
    ) -> (Vec<ParsedResponse>, bool) {
        let mut parser = ResponseParser::new();
        (0..10).for_each(|_| parser.expect_response(is_head_request));
        let mut responses: Vec<ParsedResponse> = Vec::new();
        let mut current = ParsedResponse::default();
        let is_valid = bytes.chunks(part_size).chain([&[][..]]).all(|part| {
            let result = parser.parse_bytes(part, |event| {
                match event {
                    ParserEvent::Head(head) => current.status = head.status,
                    ParserEvent::Body(bytes) => current.body += &bytes.escape_ascii().to_string(),
                    ParserEvent::End => responses.push(std::mem::take(&mut current)),
                }
                Ok(())
            });
            result.is_ok()
        });
        if let Some(last) = responses.last_mut() {
            last.is_last = parser.is_finished();
        }
        (responses, is_valid)
    }

    const CHUNKED_RESPONSE: &str = "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: Chunked\r\n\r\n\
                           2;x=y\r\nab\r\n1\r\nc\r\n0\r\nSum: 1\r\n\r\n";

    #[test]
    fn finds_end_of_each_body_framing() {
        let many_headers = format!("HTTP/1.1 204 \r\n{}\r\n", "X: y\r\n".repeat(300));
        for (text, status, body, is_last) in [
            (CHUNKED_RESPONSE, 200, "abc", false),
            (&many_headers, 204, "", false),
            (
                "HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n",
                200,
                "",
                false,
            ),
            (
                "HTTP/1.1 103 Hints\r\n\r\nHTTP/1.1 304 Same\r\nContent-Length: 9\r\n\r\n",
                304,
                "",
                false,
            ),
            (
                "HTTP/1.1 200 OK\r\n\r\nuntil the end",
                200,
                "until the end",
                true,
            ),
            (
                "HTTP/1.0 200 OK\r\nContent-Length: 1\r\n\r\na",
                200,
                "a",
                true,
            ),
            (
                "HTTP/1.0 200 OK\r\nConnection: Keep-Alive\r\nContent-Length: 1\r\n\r\na",
                200,
                "a",
                false,
            ),
            (
                "HTTP/1.1 503 Busy\r\nConnection: close\r\nContent-Length: 1\r\n\r\na",
                503,
                "a",
                true,
            ),
        ] {
            for part_size in [1, 7, 1 << 16] {
                let expected = (
                    vec![ParsedResponse {
                        status,
                        body: body.into(),
                        is_last,
                    }],
                    true,
                );
                assert_eq!(
                    parse_responses(text.as_bytes(), part_size, false),
                    expected,
                    "{text}"
                );
            }
        }
        let head_responses = b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n".repeat(2);
        assert_eq!(parse_responses(&head_responses, 9, true).0.len(), 2);
    }

    #[test]
    fn ignores_truncated_response_and_rejects_malformed_or_oversized_one() {
        let truncated = b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nabc";
        assert_eq!(parse_responses(truncated, 9, false), (vec![], true));
        for text in [
            "SSH-2.0-OpenSSH\r\n".into(),
            "HTTP/1.1 200 OK\r\nContent-Length: -1\r\n\r\n".into(),
            CHUNKED_RESPONSE.replace("ab", "abc"),
            format!("HTTP/1.1 200 OK\r\nX: {}", "y".repeat(MAX_HEAD_SIZE)),
        ] {
            assert_eq!(
                parse_responses(text.as_bytes(), 1 << 16, false),
                (vec![], false)
            );
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(128) })]

        #[test]
        fn parses_bodies_of_pipelined_responses(bodies in prop::collection::vec(("[a-z0-9]{0,200}", 0..40_usize), 1..12), part_size in 1..500_usize) {
            let encode_response = |(body, chunk_size): &(String, usize)| match *chunk_size {
                0 => format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len()),
                _ => {
                    let chunks = body.as_bytes().chunks(*chunk_size).map(|part| format!("{:x}\r\n{}\r\n", part.len(), part.escape_ascii()));
                    format!("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n{}0\r\n\r\n", chunks.collect::<String>())
                }
            };
            let stream: String = bodies.iter().map(encode_response).collect();
            let expected = bodies.into_iter().map(|(body, _)| ParsedResponse { status: 200, body, is_last: false }).collect();
            prop_assert_eq!(parse_responses(stream.as_bytes(), part_size, false), (expected, true));
        }

        #[test]
        fn parses_corrupt_response_independently_of_read_boundaries(index in 0..CHUNKED_RESPONSE.len(), byte: u8, part_size in 1..9_usize) {
            let mut bytes = CHUNKED_RESPONSE.repeat(2).into_bytes();
            bytes[index] = byte;
            prop_assert_eq!(parse_responses(&bytes, part_size, false), parse_responses(&bytes, 1 << 16, false));
        }
    }
}
