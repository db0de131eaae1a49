//! The runtime-independent parts of the `web/` servers: their settings, their responses, and the
//! stream that hyper reads and writes.

use std::error::Error;
use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper::{Response, StatusCode};
use rcgen::{CertificateParams, KeyPair, PKCS_ECDSA_P256_SHA256};
use runoff_workload::body::{BRIDGE_SETTING, POLL_BRIDGE};
use runoff_workload::call::{Call, Version};
use runoff_workload::jobs::web::{TLS, get_http_version};
use runoff_workload::{Case, Params, Result};
use rustls::ServerConfig;
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::PrivateKeyDer;
use serde::Serialize;

/// The HTTP version and the TLS settings of a server. They are the same for all runtimes.
pub struct HttpServerSettings {
    pub version: Version,
    pub tls: Option<Arc<ServerConfig>>,
    pub certificate: Option<Vec<u8>>,
}

impl HttpServerSettings {
    /// Creates the settings for `case`. The TLS private key is generated here, and never leaves
    /// this process's memory.
    pub fn new(case: &Case) -> Result<Self> {
        let version = get_http_version(&case.params);
        let tls_setup = case
            .params
            .flag(TLS.name)
            .then(|| create_tls_config(version));
        let (tls, certificate) = tls_setup.transpose()?.unzip();
        Ok(Self {
            version,
            tls,
            certificate,
        })
    }
}

/// Returns the TLS configuration, and its self-signed certificate in DER format.
fn create_tls_config(version: Version) -> Result<(Arc<ServerConfig>, Vec<u8>)> {
    let key_pair = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
    let certificate = CertificateParams::new([Call::HOST.into()])?.self_signed(&key_pair)?;
    let key = PrivateKeyDer::Pkcs8(key_pair.serialize_der().into());
    #[allow(
        deprecated,
        reason = "ring has no post-quantum key exchange, and builds far sooner than aws-lc"
    )]
    let provider = CryptoProvider {
        cipher_suites: vec![ring::cipher_suite::TLS13_AES_128_GCM_SHA256],
        kx_groups: vec![ring::kx_group::X25519],
        ..ring::default_provider()
    };
    let mut config = ServerConfig::builder_with_provider(provider.into())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_no_client_auth()
        .with_single_cert(vec![certificate.der().clone()], key)?;
    config.alpn_protocols = vec![version.alpn().into()];
    // No session is resumed, so that every handshake is the same work.
    config.send_tls13_tickets = 0;
    Ok((config.into(), certificate.der().to_vec()))
}

pub type HttpResponse = Response<Full<Bytes>>;

/// Creates a response with `value` as its JSON body.
pub fn create_json_response(value: &impl Serialize) -> HttpResponse {
    let body = serde_json::to_vec(value).expect("all map keys are strings");
    let mut response = Response::new(Full::from(body));
    let content_type = HeaderValue::from_static("application/json");
    response.headers_mut().insert(CONTENT_TYPE, content_type);
    response
}

/// An error that is sent to the client as a status code and a JSON message.
pub struct HttpError {
    status: StatusCode,
    message: String,
}

impl HttpError {
    pub fn new(status: StatusCode, message: String) -> Self {
        Self { status, message }
    }
}

impl From<HttpError> for HttpResponse {
    fn from(HttpError { status, message }: HttpError) -> Self {
        let mut response = create_json_response(&serde_json::json!({ "error": message }));
        *response.status_mut() = status;
        response
    }
}

/// Whether the `settings` of a runtime that has two bridges select the one that waits for readiness.
pub fn has_poll_bridge(settings: &Params) -> bool {
    settings.word(BRIDGE_SETTING.name) == POLL_BRIDGE
}

/// A connection with or without TLS, or through either of two bridges. With one type for all, hyper is compiled
/// once per runtime.
pub enum EitherStream<P, S> {
    First(P),
    Second(S),
}

macro_rules! delegate_to_stream {
    ($self:expr, $stream:ident => $call:expr) => {
        match $self {
            EitherStream::First($stream) => $call,
            EitherStream::Second($stream) => $call,
        }
    };
}

impl<P: Read + Unpin, S: Read + Unpin> Read for EitherStream<P, S> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        delegate_to_stream!(self.get_mut(), stream => Pin::new(stream).poll_read(cx, buffer))
    }
}

impl<P: Write + Unpin, S: Write + Unpin> Write for EitherStream<P, S> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        delegate_to_stream!(self.get_mut(), stream => Pin::new(stream).poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        delegate_to_stream!(self.get_mut(), stream => Pin::new(stream).poll_write_vectored(cx, parts))
    }

    fn is_write_vectored(&self) -> bool {
        delegate_to_stream!(self, stream => stream.is_write_vectored())
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        delegate_to_stream!(self.get_mut(), stream => Pin::new(stream).poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        delegate_to_stream!(self.get_mut(), stream => Pin::new(stream).poll_shutdown(cx))
    }
}

/// Formats `error` and all its causes on one line.
#[cold]
pub fn format_error_chain(error: impl Error + Send + Sync + 'static) -> String {
    format!("{:#}", anyhow::Error::new(error))
}

/// Converts the error that ended a connection. The accept loop uses the `ErrorKind` to distinguish
/// a client's disconnect from a server failure.
#[cold]
pub fn convert_connection_error(error: hyper::Error) -> io::Error {
    let cause = error
        .source()
        .and_then(|source| source.downcast_ref::<io::Error>());
    match cause.map(io::Error::kind) {
        // Few clients send close_notify before they close a TLS connection.
        Some(ErrorKind::UnexpectedEof | ErrorKind::NotConnected) => ErrorKind::UnexpectedEof.into(),
        _ if error.is_incomplete_message() => ErrorKind::UnexpectedEof.into(),
        kind => io::Error::new(kind.unwrap_or(ErrorKind::Other), format_error_chain(error)),
    }
}
