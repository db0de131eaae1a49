//! An HTTP request and its expected response. It is plain data, from which a job configures its
//! server and the load generator its client.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use crate::job::shared_bytes::SharedBytes;
use crate::job::shared_bytes::deserialize_hex;

/// The request that the load generator sends repeatedly.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Call {
    /// The HTTP version.
    pub version: Version,
    /// Whether connections use TLS.
    pub tls: bool,
    /// Whether a connection serves more than one request.
    pub keep_alive: bool,
    /// Requests in flight on a connection: pipelined in HTTP/1.1, and as streams in HTTP/2.
    pub depth: usize,
    /// The HTTP method, such as `GET`.
    pub method: String,
    /// The request path, which starts with a slash.
    pub path: String,
    /// The headers as `(name, value)`, excluding `Content-Length`.
    pub headers: Vec<(String, String)>,
    /// The request's body.
    pub body: Text,
    /// The expected response status.
    pub status: u16,
    /// Further statuses that are correct.
    pub other_statuses: Vec<u16>,
    /// If present, the [placeholders](crate::placeholder) of the path, the headers and the body are substituted. It
    /// holds the text of each `{line:FILE}` by the name of the file, without empty lines.
    pub line_files: Option<BTreeMap<String, SharedBytes>>,
    /// The expected response body.
    pub reply: Text,
    /// Whether `reply` is a substring that the response body must contain, instead of the whole
    /// body.
    pub partial_reply: bool,
    /// Whether the server is external. If so, its certificate is not verified, and the load stops
    /// at the first refused connection, because another process could bind the port next.
    pub own_server: bool,
}

impl Call {
    /// The host name in the client's requests and in the server's certificate.
    pub const HOST: &str = "localhost";

    /// Creates a plain HTTP/1.1 GET of `path` that expects status 200 and the body `reply`.
    pub fn get(path: &str, reply: Text) -> Self {
        Self {
            version: Version::H1,
            tls: false,
            keep_alive: true,
            depth: 1,
            method: "GET".into(),
            path: path.into(),
            headers: Vec::new(),
            body: Text::default(),
            status: 200,
            other_statuses: Vec::new(),
            line_files: None,
            reply,
            partial_reply: false,
            own_server: false,
        }
    }

    /// Returns the value of the `Host` header.
    pub fn get_host(&self) -> &str {
        let mut headers = self.headers.iter();
        (headers.rfind(|(name, _)| name.eq_ignore_ascii_case("host")))
            .map_or(Self::HOST, |(_, value)| value)
    }

    /// Lists the correct statuses.
    pub fn list_statuses(&self) -> Vec<u16> {
        [&[self.status], &self.other_statuses[..]].concat()
    }

    /// Returns the URL scheme: `http` or `https`.
    pub fn scheme(&self) -> &'static str {
        if self.tls { "https" } else { "http" }
    }
}

/// One request of a [`Protocol::Mix`](crate::Protocol::Mix).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WeightedCall {
    /// The name under which its latencies are reported.
    pub name: String,
    /// Its frequency, relative to the other requests of the mix.
    pub weight: u64,
    /// Whether a server that stores records stores one for it. See [`Job::after_load`](crate::Job::after_load).
    pub is_stored: bool,
    /// The request. The options of the connections are those of the mix's first request.
    pub call: Call,
}

/// An HTTP version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Version {
    /// HTTP/1.1.
    H1,
    /// HTTP/2. Without TLS, it is used with prior knowledge.
    H2,
}

impl Version {
    /// Returns the ALPN protocol id for a TLS handshake.
    pub fn alpn(self) -> &'static [u8] {
        match self {
            Self::H1 => b"http/1.1",
            Self::H2 => b"h2",
        }
    }
}

/// An HTTP body. It can embed the request's sequence number, so that a response cannot be matched
/// to the wrong request.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Text {
    /// The complete body.
    #[serde(
        serialize_with = "hex::serialize",
        deserialize_with = "deserialize_hex"
    )]
    pub bytes: SharedBytes,
    /// The offset at which the sequence number is written, as [`Text::DIGITS`] hexadecimal digits.
    pub number_at: Option<usize>,
}

impl Text {
    /// The number of hexadecimal digits in a sequence number.
    pub const DIGITS: usize = 16;

    /// Creates a body that is identical for every request.
    pub fn fixed(bytes: impl Into<Vec<u8>>) -> Self {
        Self::from_shared(SharedBytes::from(bytes))
    }

    /// Like [`fixed`](Self::fixed), without copying `bytes`.
    pub fn from_shared(bytes: SharedBytes) -> Self {
        Self {
            bytes,
            number_at: None,
        }
    }

    /// Creates a body with the request's sequence number between `before` and `after`.
    pub fn numbered(before: &str, after: &str) -> Self {
        Self {
            bytes: [before, &"0".repeat(Self::DIGITS), after].concat().into(),
            number_at: Some(before.len()),
        }
    }
}

/// Formats `statuses` for a message: `200`, `200 or 304`, `2xx`.
pub fn format_statuses(statuses: &[u16]) -> String {
    let format_class = |class: &[u16]| match class.len() {
        100 => vec![format!("{}xx", class[0] / 100)],
        _ => class.iter().map(u16::to_string).collect(),
    };
    let classes = statuses.chunk_by(|left, right| left / 100 == right / 100);
    Vec::from_iter(classes.flat_map(format_class)).join(" or ")
}
