//! The non-blocking byte stream under a codec: a socket, with or without TLS.

use std::io::{Read, Write};
use std::sync::Arc;

use anyhow::Result;

use crate::error::ConnectionError;
use crate::socket::{ClientSocket, map_would_block_to_none};
use crate::web::{TlsClient, TlsSession};

/// Fewer bytes are cheaper to copy than to discard with a separate system call.
const MIN_DISCARDED_LENGTH: u64 = 16 << 10;

pub struct ClientStream {
    socket: Arc<ClientSocket>,
    tls: Option<Box<TlsSession>>,
}

impl ClientStream {
    pub fn new(socket: Arc<ClientSocket>, tls: Option<&Arc<TlsClient>>) -> Result<Self> {
        let start_session = |client| TlsSession::new(client).map(Box::new);
        let tls = tls.map(start_session).transpose()?;
        Ok(Self { socket, tls })
    }

    pub fn socket(&self) -> &Arc<ClientSocket> {
        &self.socket
    }

    /// Writes as much of `bytes` as the socket accepts, and returns that length.
    pub fn write_some(&mut self, bytes: &[u8]) -> usize {
        let mut sent_length = 0;
        while sent_length < bytes.len()
            && let Some(length) = self.try_write(&bytes[sent_length..])
        {
            sent_length += length;
        }
        self.flush_records();
        sent_length
    }

    /// Reads once into `buffer`. Returns `None` if the read would block, and an empty slice at EOF.
    pub fn read_some<'a>(
        &mut self,
        buffer: &'a mut [u8],
    ) -> Result<Option<&'a [u8]>, ConnectionError> {
        self.read_or_discard(buffer, 0)
    }

    /// Like [`read_some`](Self::read_some), where the next `ignored_length` bytes may have any value in the result.
    /// Copying a large body that is not checked would take a tenth of the generator's time.
    pub fn read_or_discard<'a>(
        &mut self,
        buffer: &'a mut [u8],
        ignored_length: u64,
    ) -> Result<Option<&'a [u8]>, ConnectionError> {
        let result = match &mut self.tls {
            Some(tls) => {
                return Ok(tls
                    .read_plaintext(&self.socket, buffer)?
                    .map(|length| &buffer[..length]));
            }
            None if ignored_length >= MIN_DISCARDED_LENGTH => {
                let length = ignored_length.min(buffer.len() as u64) as usize;
                self.socket.discard_bytes(&mut buffer[..length])
            }
            None => (&*self.socket).read(buffer),
        };
        let length = map_would_block_to_none(result)
            .map_err(|error| ConnectionError::Recoverable((&error).into()))?;
        Ok(length.map(|length| &buffer[..length]))
    }

    /// Whether the TLS session, if there is one, has decrypted data that has not been read.
    pub fn has_plaintext(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.has_plaintext())
    }

    /// Sends the TLS closure alert, if there is a TLS session.
    pub fn send_close_notify(&mut self) {
        if let Some(tls) = &mut self.tls {
            tls.queue_close_notify();
        }
        self.flush_records();
    }

    /// Returns the number of bytes written, or `None` if the write would block. The socket defers
    /// every other write error to the next read.
    pub fn try_write(&mut self, bytes: &[u8]) -> Option<usize> {
        match &mut self.tls {
            Some(tls) => tls.write_plaintext(&self.socket, bytes),
            None => (&*self.socket).write(bytes).ok(),
        }
    }

    /// Returns whether all buffered TLS records were sent.
    pub fn flush_records(&mut self) -> bool {
        (self.tls.as_mut()).is_none_or(|tls| tls.send_records(&self.socket))
    }
}
