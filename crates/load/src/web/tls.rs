//! The generator's TLS settings and sessions, and the classification of TLS errors.

use std::fmt::Display;
use std::io::{self, ErrorKind, Read, Write};
use std::sync::Arc;

use anyhow::{Context, Result};
use http::uri::Authority;
use runoff_workload::call::{Call, Version};
use rustls::client::Resumption;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::{self, kx_group};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    AlertDescription, ClientConfig, ClientConnection, DigitallySignedStruct, Error, PeerMisbehaved,
    RootCertStore, SignatureScheme,
};

use crate::SensitiveError;
use crate::error::{ConnectionError, FailureKind, RequestFailure};
use crate::socket::{ClientSocket, map_would_block_to_none};

/// Returns the generator's cipher suites and key exchange groups.
#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, and builds far sooner than aws-lc"
)]
pub fn create_crypto_provider() -> CryptoProvider {
    CryptoProvider {
        // A client sends a key share only for its first group. Any other group would cost a second
        // round trip.
        kx_groups: vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1],
        ..ring::default_provider()
    }
}

/// The settings of a client that makes a full handshake on every connection.
pub struct TlsClient {
    config: Arc<ClientConfig>,
    server_name: ServerName<'static>,
    version: Version,
}

impl TlsClient {
    /// Creates the configuration for `call`. For a built-in server the client trusts only
    /// `certificate`, and for an external server it accepts any certificate.
    pub fn new(call: &Call, certificate: Option<&[u8]>) -> Result<Self> {
        let builder = ClientConfig::builder_with_provider(create_crypto_provider().into())
            .with_safe_default_protocol_versions()?;
        let builder = if call.own_server {
            builder
                .dangerous()
                .with_custom_certificate_verifier(Arc::new(NoCertificateVerifier))
        } else {
            let mut roots = RootCertStore::empty();
            roots.add(
                certificate
                    .context("the built-in server uses TLS, but its job provides no certificate")?
                    .into(),
            )?;
            builder.with_root_certificates(roots)
        };
        let mut config = builder.with_no_client_auth();
        config.alpn_protocols = vec![call.version.alpn().into()];
        config.resumption = Resumption::disabled();
        let host = call.get_host();
        let server_name = parse_server_name(host).ok_or_else(|| SensitiveError {
            summary: "the Host header is not a valid TLS server name (expected a DNS name or an IP address, with an optional port)".into(),
            detail: format!("the Host header is `{host}`"),
        })?;
        Ok(Self {
            config: config.into(),
            server_name,
            version: call.version,
        })
    }

    fn create_connection(&self) -> Result<ClientConnection, Error> {
        ClientConnection::new(self.config.clone(), self.server_name.clone())
    }

    /// Checks the ALPN result of a completed handshake. HTTP/2 over TLS has to be negotiated (RFC
    /// 9113 3.2), and a server without ALPN uses HTTP/1.1. rustls itself rejects a protocol that
    /// was not offered.
    fn check_alpn(&self, connection: &ClientConnection) -> Result<(), SensitiveError> {
        match (self.version, connection.alpn_protocol()) {
            (Version::H2, None) => {
                Err(self.describe_alpn_mismatch("the server selected no protocol"))
            }
            _ => Ok(()),
        }
    }

    fn describe_alpn_mismatch(&self, detail: &str) -> SensitiveError {
        let offered = self.version.alpn().escape_ascii();
        let alternative = match self.version {
            Version::H1 => "h2",
            Version::H2 => "h1",
        };
        SensitiveError {
            summary: format!(
                "the server did not accept {offered} in the TLS handshake (ALPN mismatch; enable it on the server, or set protocol={alternative})"
            ),
            detail: detail.into(),
        }
    }

    fn classify_error(&self, error: &Error, connection: &ClientConnection) -> ConnectionError {
        match error {
            Error::AlertReceived(AlertDescription::NoApplicationProtocol) => {
                let detail = "the server sent the alert no_application_protocol";
                self.describe_alpn_mismatch(detail).into()
            }
            Error::PeerMisbehaved(PeerMisbehaved::SelectedUnofferedApplicationProtocol) => {
                let selected = connection.alpn_protocol().unwrap_or_default();
                let detail = format!("the server selected `{}`", selected.escape_ascii());
                self.describe_alpn_mismatch(&detail).into()
            }
            _ if connection.is_handshaking() => self.describe_handshake_failure(error),
            _ => ConnectionError::Recoverable(RequestFailure::new(FailureKind::Tls, error)),
        }
    }

    fn classify_io_error(&self, error: &io::Error, is_handshaking: bool) -> ConnectionError {
        let failure = RequestFailure::from(error);
        if !is_handshaking || failure.kind == FailureKind::ConnectionRefused {
            return ConnectionError::Recoverable(failure);
        }
        self.describe_handshake_failure(failure.detail.unwrap_or_else(|| failure.kind.to_string()))
    }

    fn describe_handshake_failure(&self, cause: impl Display) -> ConnectionError {
        let name = self.server_name.to_str();
        let detail = format!("{cause} (the server name was `{name}`; a Host header sets it)");
        ConnectionError::Recoverable(RequestFailure::new(FailureKind::TlsHandshake, detail))
    }
}

/// The TLS state of one connection.
pub struct TlsSession {
    connection: ClientConnection,
    client: Arc<TlsClient>,
}

impl TlsSession {
    pub fn new(client: &Arc<TlsClient>) -> Result<Self> {
        Ok(Self {
            connection: client.create_connection()?,
            client: client.clone(),
        })
    }

    /// Whether a read can return data without reading from the socket.
    pub fn has_plaintext(&self) -> bool {
        !self.connection.wants_read()
    }

    pub fn queue_close_notify(&mut self) {
        self.connection.send_close_notify();
    }

    pub fn read_plaintext(
        &mut self,
        mut socket: &ClientSocket,
        buffer: &mut [u8],
    ) -> Result<Option<usize>, ConnectionError> {
        loop {
            let is_handshaking = self.connection.is_handshaking();
            let classify_error = |error| self.client.classify_io_error(&error, is_handshaking);
            match self.connection.reader().read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                // HTTP's own framing detects a truncated response.
                Err(error) if error.kind() == ErrorKind::UnexpectedEof && !is_handshaking => {
                    return Ok(Some(0));
                }
                result => return result.map(Some).map_err(classify_error),
            }
            let received = map_would_block_to_none(self.connection.read_tls(&mut socket));
            if received.map_err(classify_error)?.is_none() {
                return Ok(None);
            }
            if let Err(error) = self.connection.process_new_packets() {
                return Err(self.client.classify_error(&error, &self.connection));
            }
            if is_handshaking && !self.connection.is_handshaking() {
                self.client.check_alpn(&self.connection)?;
            }
            self.send_records(socket);
        }
    }

    /// rustls buffers at most 64 KiB, so a large request body is never copied as a whole.
    pub fn write_plaintext(&mut self, socket: &ClientSocket, bytes: &[u8]) -> Option<usize> {
        let buffer_plaintext = |connection: &mut ClientConnection| {
            let length = connection.writer().write(bytes).ok();
            length.filter(|&length| length > 0)
        };
        buffer_plaintext(&mut self.connection).or_else(|| {
            self.send_records(socket);
            buffer_plaintext(&mut self.connection)
        })
    }

    pub fn send_records(&mut self, mut socket: &ClientSocket) -> bool {
        while self.connection.wants_write() {
            if self.connection.write_tls(&mut socket).is_err() {
                return false;
            }
        }
        true
    }
}

/// Parses the server name from `host`, the value of a Host header. For an IP address rustls sends
/// no SNI (RFC 6066 3).
fn parse_server_name(host: &str) -> Option<ServerName<'static>> {
    let authority: Authority = host.parse().ok()?;
    let name = authority.host().trim_matches(['[', ']']);
    name.to_owned().try_into().ok()
}

/// Accepts any certificate. The harness has already verified that the port belongs to a process
/// that it started.
#[derive(Debug)]
struct NoCertificateVerifier;

impl ServerCertVerifier for NoCertificateVerifier {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        create_crypto_provider()
            .signature_verification_algorithms
            .supported_schemes()
    }
}
