//! A minimal sans-I/O HTTP/1.1 server. It maps input bytes to output bytes, so every runtime runs
//! the same parser and tests need no socket.

use httparse::{EMPTY_HEADER, Error, Request, Status};

/// The request that the load generator sends.
pub const REQUEST: &[u8] = b"GET / HTTP/1.1\r\nHost: runoff\r\n\r\n";
/// The response to a valid request.
pub const RESPONSE: &[u8] =
    b"HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: 13\r\n\r\nHello, World!";

/// The size of the input buffer, which is also the maximum length of a request head.
pub const INPUT_BUFFER_BYTES: usize = 8192;
/// The size of the output buffer.
pub const OUTPUT_BUFFER_BYTES: usize = 2048;

const RESPONSE_BODY_BYTES: usize = 13;
const CLOSE_RESPONSE: &[u8] = b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Type: text/plain\r\nContent-Length: 13\r\n\r\nHello, World!";
/// An HTTP/1.0 client closes the connection unless the response has `Connection: keep-alive`. This
/// is the longest response.
const KEEP_ALIVE_RESPONSE: &[u8] = b"HTTP/1.1 200 OK\r\nConnection: keep-alive\r\nContent-Type: text/plain\r\nContent-Length: 13\r\n\r\nHello, World!";
const MAX_BODY_BYTES: usize = 1 << 20;

macro_rules! error_response {
    ($status:literal) => {
        concat!(
            "HTTP/1.1 ",
            $status,
            "\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"
        )
        .as_bytes()
    };
}

const BAD_REQUEST: &[u8] = error_response!("400 Bad Request");
const LENGTH_REQUIRED: &[u8] = error_response!("411 Length Required");
const CONTENT_TOO_LARGE: &[u8] = error_response!("413 Content Too Large");
const HEADERS_TOO_LARGE: &[u8] = error_response!("431 Request Header Fields Too Large");

/// The protocol state of one connection.
#[derive(Debug, Default)]
pub struct HttpSession {
    /// The bytes of the current request's body that remain to be skipped.
    unread_body_bytes: usize,
    /// Set once the final response has been written.
    pub closed: bool,
}

struct ParsedRequest {
    head_length: usize,
    body_length: usize,
    response: &'static [u8],
    closes_connection: bool,
}

impl HttpSession {
    /// Responds to each complete request in `input` while `output` has space. Returns `(bytes read,
    /// bytes written)`. If it wrote nothing, it needs more input.
    pub fn process_input(&mut self, input: &[u8], output: &mut [u8]) -> (usize, usize) {
        let (mut read, mut written) = (0, 0);
        while !self.closed && output.len() - written >= KEEP_ALIVE_RESPONSE.len() {
            let skipped = self.unread_body_bytes.min(input.len() - read);
            (self.unread_body_bytes, read) = (self.unread_body_bytes - skipped, read + skipped);
            let request = match parse_request(&input[read..]) {
                Ok(Some(request)) => request,
                Ok(None) => break,
                Err(response) => ParsedRequest {
                    head_length: 0,
                    body_length: 0,
                    response,
                    closes_connection: true,
                },
            };
            output[written..][..request.response.len()].copy_from_slice(request.response);
            (read, written) = (read + request.head_length, written + request.response.len());
            (self.unread_body_bytes, self.closed) =
                (request.body_length, request.closes_connection);
        }
        (read, written)
    }
}

/// Returns whether the comma-separated header `value` contains `option`, ignoring case.
pub fn has_option(value: &[u8], option: &str) -> bool {
    let mut options = value.split(|&byte| byte == b',');
    options.any(|candidate| {
        candidate
            .trim_ascii()
            .eq_ignore_ascii_case(option.as_bytes())
    })
}

/// Parses the request at the start of `input`. Returns `None` if its head is incomplete, and the
/// error response if it is invalid.
fn parse_request(input: &[u8]) -> Result<Option<ParsedRequest>, &'static [u8]> {
    if input.is_empty() {
        return Ok(None);
    }
    let mut headers = [EMPTY_HEADER; 64];
    let mut request = Request::new(&mut headers);
    let head_length = match request.parse(input) {
        Ok(Status::Complete(length)) => length,
        Ok(Status::Partial) if input.len() < INPUT_BUFFER_BYTES => return Ok(None),
        Ok(Status::Partial) | Err(Error::TooManyHeaders) => return Err(HEADERS_TOO_LARGE),
        Err(_) => return Err(BAD_REQUEST),
    };
    let (mut body_length, mut closes_connection, mut keep_alive) = (None, false, false);
    for header in request.headers.iter() {
        let has_name = |name: &str| header.name.eq_ignore_ascii_case(name);
        if has_name("content-length") {
            let digits = str::from_utf8(header.value)
                .ok()
                .filter(|text| !text.starts_with('+'));
            let length: usize = digits
                .and_then(|text| text.parse().ok())
                .ok_or(BAD_REQUEST)?;
            if body_length
                .replace(length)
                .is_some_and(|earlier| earlier != length)
            {
                return Err(BAD_REQUEST);
            }
        } else if has_name("transfer-encoding") {
            return Err(LENGTH_REQUIRED);
        } else if has_name("connection") {
            closes_connection |= has_option(header.value, "close");
            keep_alive |= has_option(header.value, "keep-alive");
        } else if has_name("expect") {
            // After the response, the client may or may not send its body, so framing is ambiguous.
            closes_connection = true;
        }
    }
    let body_length = Some(body_length.unwrap_or(0))
        .filter(|&body_length| body_length <= MAX_BODY_BYTES)
        .ok_or(CONTENT_TOO_LARGE)?;
    let is_http_1_0 = request.version == Some(0);
    closes_connection |= is_http_1_0 && !keep_alive;
    let response = match (closes_connection, is_http_1_0) {
        (true, _) => CLOSE_RESPONSE,
        (false, true) => KEEP_ALIVE_RESPONSE,
        (false, false) => RESPONSE,
    };
    let response = &response[..response.len()
        - if request.method == Some("HEAD") {
            RESPONSE_BODY_BYTES
        } else {
            0
        }];
    Ok(Some(ParsedRequest {
        head_length,
        body_length,
        response,
        closes_connection,
    }))
}
