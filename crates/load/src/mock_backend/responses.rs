//! The responses of each kind of mock backend, and their delays.

use std::time::Duration;

use anyhow::{Context, Result};
use httparse::{EMPTY_HEADER, Request, Status, parse_chunk_size};
use memchr::memmem;
use runoff_workload::http::has_option;
use runoff_workload::{BackEnd, SiteResponse};

/// The size of a query to the mock database, which echoes it.
const QUERY_SIZE: usize = 8;
const MAX_HEADER_COUNT: usize = 100;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct MockResponse {
    pub delay: Duration,
    pub bytes: Vec<u8>,
    /// Whether the connection is closed after this response.
    pub is_last: bool,
}

/// If `input` begins with a complete request, returns the request's length and the response, if
/// there is one. Returns an error if the request is malformed.
pub fn parse_and_respond(
    kind: BackEnd,
    input: &[u8],
) -> Result<Option<(usize, Option<MockResponse>)>> {
    let create_response = |delay, bytes, is_last| MockResponse {
        delay,
        bytes,
        is_last,
    };
    Ok(match kind {
        BackEnd::Database(delay) => input.get(..QUERY_SIZE).map(|query| {
            (
                QUERY_SIZE,
                Some(create_response(delay, query.into(), false)),
            )
        }),
        BackEnd::Upstream(delay) => parse_request(input)?.map(|(length, path, is_last)| {
            let path = serde_json::Value::from(path);
            let stock = BackEnd::STOCK;
            let body = format!(r#"{{"path":{path},"stock":{stock}}}"#);
            let mut bytes = format_response("200 OK", "application/json", &body, is_last);
            if input.starts_with(b"HEAD ") {
                bytes.truncate(bytes.len() - body.len());
            }
            (length, Some(create_response(delay, bytes, is_last)))
        }),
        BackEnd::Origin(web) => match parse_request(input)? {
            Some((length, path, _)) => {
                let (page, delay) = web.generate_site(path.trim_start_matches('/').parse()?);
                Some((
                    length,
                    format_home_page(page).map(|bytes| create_response(delay, bytes, true)),
                ))
            }
            None => None,
        },
    })
}

/// If `input` begins with a complete HTTP request, returns its length, its path, and whether it is
/// the last request of its connection.
fn parse_request(input: &[u8]) -> Result<Option<(usize, &str, bool)>> {
    let mut headers = [EMPTY_HEADER; MAX_HEADER_COUNT];
    let mut request = Request::new(&mut headers);
    let Status::Complete(mut length) = request.parse(input)? else {
        return Ok(None);
    };
    let mut is_last = request.version == Some(0);
    for header in request.headers.iter() {
        let has_name = |name: &str| header.name.eq_ignore_ascii_case(name);
        if has_name("transfer-encoding") {
            length = find_chunked_body_end(input, length)?.unwrap_or(usize::MAX);
        } else if has_name("content-length") {
            length = length.saturating_add(str::from_utf8(header.value)?.parse()?);
        }
        is_last |= has_name("connection") && has_option(header.value, "close");
    }
    let path = request.path.context("the request has no path")?;
    Ok((length <= input.len()).then_some((length, path, is_last)))
}

/// Returns the end offset of the chunked body that starts at `offset`, or `None` if the body is
/// incomplete.
fn find_chunked_body_end(input: &[u8], mut offset: usize) -> Result<Option<usize>> {
    while let Some(rest) = input.get(offset..) {
        match parse_chunk_size(rest)
            .ok()
            .context("a chunk size in the request is invalid")?
        {
            Status::Partial => break,
            // An empty line follows any trailers.
            Status::Complete((_, 0)) => {
                return Ok(memmem::find(rest, b"\r\n\r\n").map(|end| offset + end + 4));
            }
            Status::Complete((size_line_length, size)) => {
                offset = (offset + size_line_length + 2).saturating_add(size as usize)
            }
        }
    }
    Ok(None)
}

fn format_response(status: &str, content_type: &str, body: &str, is_last: bool) -> Vec<u8> {
    let close_header = if is_last { "Connection: close\r\n" } else { "" };
    let length = body.len();
    format!(
        "HTTP/1.1 {status}\r\n{close_header}Content-Type: {content_type}\r\nContent-Length: {length}\r\n\r\n{body}"
    )
    .into()
}

fn format_home_page(page: SiteResponse) -> Option<Vec<u8>> {
    let (status, text) = match page {
        SiteResponse::Content => ("200 OK", "Welcome"),
        SiteResponse::Placeholder => ("200 OK", SiteResponse::PLACEHOLDER),
        SiteResponse::HttpError => ("503 Service Unavailable", "Try again later"),
        SiteResponse::Timeout => return None,
    };
    let body = format!(
        "<!doctype html><title>Home</title>{}<h1>{text}</h1>",
        "<p>Some text.".repeat(60)
    );
    Some(format_response(status, "text/html", &body, true))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn upstream_waits_for_complete_chunked_request_and_omits_body_for_head() {
        let respond =
            |input: &[u8]| parse_and_respond(BackEnd::Upstream(Duration::ZERO), input).unwrap();
        for last_chunk in ["0\r\n\r\n", "0\r\nSum: 1\r\n\r\n"] {
            let request = format!(
                "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n4\r\n\r\n\r\n\r\n{last_chunk}"
            );
            assert!(
                (0..request.len()).all(|length| respond(&request.as_bytes()[..length]).is_none())
            );
            assert_eq!(
                respond(request.repeat(2).as_bytes()).unwrap().0,
                request.len()
            );
        }
        let (_, response) = respond(b"HEAD / HTTP/1.1\r\n\r\n").unwrap();
        assert!(
            response
                .unwrap()
                .bytes
                .ends_with(b"Content-Length: 22\r\n\r\n")
        );
    }
}
