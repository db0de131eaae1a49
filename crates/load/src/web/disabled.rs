//! The replacement for the `web` module in a build without the cargo feature `web`. It has the same
//! interface, but its constructors fail, so its TLS and decoder types have no values.

use std::io;
use std::sync::Arc;

use anyhow::Result;
use runoff_workload::call::Call;

use crate::error::ConnectionError;
use crate::features::WebCapability;
use crate::socket::ClientSocket;

pub fn create_http2_codec<Stream, Exchange, Codec>(_: Stream, _: &Exchange) -> Result<Codec> {
    Err(WebCapability::Http2.to_unsupported().into())
}

pub enum TlsClient {}

impl TlsClient {
    pub fn new(_: &Call, _: Option<&[u8]>) -> Result<Self> {
        Err(WebCapability::Tls.to_unsupported().into())
    }
}

pub enum TlsSession {}

impl TlsSession {
    pub fn new(client: &Arc<TlsClient>) -> Result<Self> {
        match **client {}
    }

    pub fn has_plaintext(&self) -> bool {
        match *self {}
    }

    pub fn queue_close_notify(&mut self) {
        match *self {}
    }

    pub fn read_plaintext(
        &mut self,
        _: &ClientSocket,
        _: &mut [u8],
    ) -> Result<Option<usize>, ConnectionError> {
        match *self {}
    }

    pub fn write_plaintext(&mut self, _: &ClientSocket, _: &[u8]) -> Option<usize> {
        match *self {}
    }

    pub fn send_records(&mut self, _: &ClientSocket) -> bool {
        match *self {}
    }
}

/// The only value of `Content-Encoding` that needs no decompressor.
#[derive(Clone, Copy)]
pub enum ContentEncoding {
    Identity,
}

impl ContentEncoding {
    /// The advice in the error for any other `Content-Encoding`.
    pub const UNSUPPORTED_HINT: &str = "this build has no decompressors; enable runoff's cargo feature `stacks`, or omit `contains`";

    pub fn from_header_value(value: &[u8]) -> Option<Self> {
        let value = value.trim_ascii();
        (value.is_empty() || value.eq_ignore_ascii_case(b"identity")).then_some(Self::Identity)
    }
}

pub enum BodyDecoder {}

impl BodyDecoder {
    pub fn new(_: ContentEncoding, _: u8) -> Option<Self> {
        None
    }

    pub fn push_input(&mut self, _: &[u8]) {
        match *self {}
    }

    pub fn read_decoded(&mut self, _: &mut [u8]) -> io::Result<usize> {
        match *self {}
    }
}
