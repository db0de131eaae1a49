//! Templates for requests and expected responses, and the errors that describe an incorrect
//! response.

use std::fmt::Display;

use runoff_workload::call::Text;
use runoff_workload::payload;

use crate::SensitiveError;

/// The maximum number of response bytes in an error message.
pub const EXCERPT_LENGTH: usize = 160;
/// The size of the request ID in a binary message.
pub const BINARY_ID_SIZE: usize = size_of::<u64>();

/// The template of a request or of a response. A response that contains the request ID cannot be
/// confused with a stale one.
#[derive(Clone)]
pub struct MessageTemplate {
    bytes: Box<[u8]>,
    id_field: RequestIdField,
}

#[derive(Clone, Copy)]
enum RequestIdField {
    Absent,
    /// The first [`BINARY_ID_SIZE`] bytes, in little-endian order.
    Binary,
    /// Hexadecimal digits at this offset.
    Hexadecimal(usize),
}

impl MessageTemplate {
    pub fn new_binary(length: usize) -> Self {
        Self {
            bytes: payload(length),
            id_field: RequestIdField::Binary,
        }
    }

    pub fn from_text(text: &Text) -> Self {
        Self {
            bytes: text.bytes[..].into(),
            id_field: (text.number_at).map_or(RequestIdField::Absent, RequestIdField::Hexadecimal),
        }
    }

    /// Writes `request_id` into the template, and returns the message's bytes.
    pub fn render_with_id(&mut self, request_id: u64) -> &[u8] {
        match self.id_field {
            RequestIdField::Absent => {}
            RequestIdField::Binary => {
                self.bytes[..BINARY_ID_SIZE].copy_from_slice(&request_id.to_le_bytes())
            }
            RequestIdField::Hexadecimal(offset) => {
                write_hex_id(&mut self.bytes[offset..], request_id)
            }
        }
        &self.bytes
    }
}

/// Overwrites the first [`Text::DIGITS`] of `bytes` with `request_id` in hexadecimal.
pub fn write_hex_id(bytes: &mut [u8], request_id: u64) {
    hex::encode_to_slice(request_id.to_be_bytes(), &mut bytes[..Text::DIGITS])
        .expect("a u64 has `Text::DIGITS` hexadecimal digits");
}

/// Creates the error for an incorrect response. `reason` is stored, so it must contain no text from
/// the server or the user.
pub fn describe_incorrect_response(reason: impl Display, detail: String) -> SensitiveError {
    let summary = format!("the server sent a wrong response ({reason})");
    SensitiveError { summary, detail }
}

/// Creates an error with excerpts of `expected` and `actual` around their first difference. Both
/// start at `offset` of the response.
pub fn describe_difference(expected: &[u8], actual: &[u8], offset: usize) -> SensitiveError {
    let pairs = expected.iter().zip(actual);
    let common_length = pairs.take_while(|(left, right)| left == right).count();
    let start = common_length.saturating_sub(EXCERPT_LENGTH / 2);
    let [expected, actual] = [expected, actual].map(|bytes| format_excerpt(bytes, start));
    describe_incorrect_response(
        format_args!("first difference at byte {}", offset + common_length),
        format!("expected {expected}, got {actual}"),
    )
}

/// Formats up to [`EXCERPT_LENGTH`] of `bytes` from `start`, escaped for a terminal.
pub fn format_excerpt(bytes: &[u8], start: usize) -> String {
    let end = bytes.len().min(start + EXCERPT_LENGTH);
    let [prefix, suffix] =
        [start > 0, end < bytes.len()].map(|is_truncated| if is_truncated { "…" } else { "" });
    let text = bytes[start..end].escape_ascii().to_string();
    format!("`{prefix}{}{suffix}`", text.replace("\\\"", "\""))
}
