//! The errors of the load generator. A server's output and responses can contain any secret, and no
//! filter detects all of them. So each error separates the text that a run directory may store,
//! which has nothing from the server except a status code, from the text for the terminal.

use std::io::{self, ErrorKind};

use serde::{Deserialize, Serialize};

/// An error with details that must not be stored. `Display` prints only `summary`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{summary}")]
pub struct SensitiveError {
    /// The kind of failure, without any text from another process. It may be stored in a run
    /// directory.
    pub summary: String,
    /// The output or the response of the other process. It is printed only to the terminal.
    pub detail: String,
}

/// The cause of a failed request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    /// The response had a status code that reports overload.
    #[error("status {0}")]
    Status(u16),
    /// No complete response arrived before the deadline.
    #[error("the request timed out")]
    Timeout,
    /// A UDP request got no response.
    #[error("a datagram was lost")]
    DatagramLost,
    /// No process was listening on the port.
    #[error("the server refused the connection")]
    ConnectionRefused,
    /// The server closed the connection without announcing it.
    #[error("the server closed the connection")]
    ConnectionClosed,
    /// The server sent a TCP reset.
    #[error("the server reset the connection")]
    ConnectionReset,
    /// Any other socket error.
    #[error("a socket error occurred")]
    Socket,
    /// The TLS handshake did not complete.
    #[error("the TLS handshake failed")]
    TlsHandshake,
    /// A TLS error after the handshake.
    #[error("a TLS error occurred")]
    Tls,
    /// The server reset the request's HTTP/2 stream.
    #[error("the server reset the stream")]
    StreamReset,
    /// The server sent an HTTP/2 GOAWAY frame with an error code.
    #[error("the server sent GOAWAY with an error")]
    GoAway,
    /// The HTTP/2 library rejected a frame or the request.
    #[error("an HTTP/2 protocol error occurred")]
    Http2Protocol,
    /// The server left the request unprocessed in every retry.
    #[error("the server refused the request in every retry")]
    RetryLimit,
}

/// One failure of a request or of a connection.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RequestFailure {
    /// The cause, which may be stored in a run directory.
    pub kind: FailureKind,
    /// An excerpt of the response, or a library's error message. It is printed only to the
    /// terminal.
    pub detail: Option<String>,
}

impl RequestFailure {
    pub(crate) fn new(kind: FailureKind, detail: impl ToString) -> Self {
        let detail = Some(detail.to_string());
        Self { kind, detail }
    }
}

impl From<FailureKind> for RequestFailure {
    fn from(kind: FailureKind) -> Self {
        Self { kind, detail: None }
    }
}

impl From<&io::Error> for RequestFailure {
    fn from(error: &io::Error) -> Self {
        match error.kind() {
            ErrorKind::ConnectionRefused => FailureKind::ConnectionRefused.into(),
            ErrorKind::ConnectionReset => FailureKind::ConnectionReset.into(),
            ErrorKind::BrokenPipe | ErrorKind::UnexpectedEof => {
                FailureKind::ConnectionClosed.into()
            }
            _ => Self::new(FailureKind::Socket, error),
        }
    }
}

/// An error that makes a socket unusable.
#[derive(Clone, Debug)]
pub enum ConnectionError {
    /// The requests in flight on the socket fail, and the load continues.
    Recoverable(RequestFailure),
    /// The server sent an incorrect response or does not support the protocol, which aborts the
    /// trial.
    Fatal(SensitiveError),
}

impl From<FailureKind> for ConnectionError {
    fn from(kind: FailureKind) -> Self {
        Self::Recoverable(kind.into())
    }
}

impl From<SensitiveError> for ConnectionError {
    fn from(error: SensitiveError) -> Self {
        Self::Fatal(error)
    }
}
