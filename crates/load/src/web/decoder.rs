//! Streaming decompression of a response body. Input is pushed as it arrives, and memory is bounded by
//! the window of the compression format.

use std::collections::VecDeque;
use std::io::{self, BufRead, ErrorKind, Read};

use brotli_decompressor::Decompressor;
use flate2::bufread::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

/// A value of `Content-Encoding` that can be decoded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ContentEncoding {
    #[default]
    Identity,
    Gzip,
    Deflate,
    Brotli,
    Zstd,
}

impl ContentEncoding {
    /// The advice in the error for any other `Content-Encoding`.
    pub const UNSUPPORTED_HINT: &str = "the body can be checked in gzip, deflate, br and zstd; change the Accept-Encoding header, or omit `contains`";

    /// Returns `None` for an unknown coding, and for a list of several.
    pub fn from_header_value(value: &[u8]) -> Option<Self> {
        let names = [
            ("", Self::Identity),
            ("identity", Self::Identity),
            ("gzip", Self::Gzip),
            ("x-gzip", Self::Gzip),
            ("deflate", Self::Deflate),
            ("br", Self::Brotli),
            ("zstd", Self::Zstd),
        ];
        let value = value.trim_ascii();
        let is_match = |(name, _): &(&str, _)| value.eq_ignore_ascii_case(name.as_bytes());
        names
            .into_iter()
            .find(is_match)
            .map(|(_, encoding)| encoding)
    }
}

/// The received bytes that have not been decoded. Reading past them returns `WouldBlock` until the
/// body is complete.
#[derive(Default)]
pub struct DecoderInput {
    bytes: VecDeque<u8>,
    is_complete: bool,
}

impl DecoderInput {
    fn require_length(&self, length: usize) -> io::Result<()> {
        match self.is_complete || self.bytes.len() >= length {
            true => Ok(()),
            false => Err(ErrorKind::WouldBlock.into()),
        }
    }
}

impl Read for DecoderInput {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.require_length(1)?;
        self.bytes.read(buffer)
    }
}

impl BufRead for DecoderInput {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.require_length(1)?;
        self.bytes.fill_buf()
    }

    fn consume(&mut self, length: usize) {
        self.bytes.consume(length);
    }
}

pub enum BodyDecoder {
    Gzip(Box<MultiGzDecoder<DecoderInput>>),
    Zlib(Box<ZlibDecoder<DecoderInput>>),
    RawDeflate(Box<DeflateDecoder<DecoderInput>>),
    Brotli(Box<Decompressor<DecoderInput>>),
    Zstd(Box<FrameDecoder>, DecoderInput),
}

impl BodyDecoder {
    /// Creates the decoder for a body that starts with `first_byte`. Returns `None` for
    /// [`ContentEncoding::Identity`].
    pub fn new(encoding: ContentEncoding, first_byte: u8) -> Option<Self> {
        let input = DecoderInput::default();
        Some(match encoding {
            ContentEncoding::Identity => return None,
            ContentEncoding::Gzip => Self::Gzip(MultiGzDecoder::new(input).into()),
            // `deflate` means the zlib format, but some servers omit its header (RFC 9110 8.4.1.2).
            ContentEncoding::Deflate if first_byte & 0xf == 8 => {
                Self::Zlib(ZlibDecoder::new(input).into())
            }
            ContentEncoding::Deflate => Self::RawDeflate(DeflateDecoder::new(input).into()),
            ContentEncoding::Brotli => Self::Brotli(Decompressor::new(input, 4096).into()),
            ContentEncoding::Zstd => Self::Zstd(FrameDecoder::new().into(), input),
        })
    }

    fn get_input(&mut self) -> &mut DecoderInput {
        match self {
            Self::Gzip(decoder) => decoder.get_mut(),
            Self::Zlib(decoder) => decoder.get_mut(),
            Self::RawDeflate(decoder) => decoder.get_mut(),
            Self::Brotli(decoder) => decoder.get_mut(),
            Self::Zstd(_, input) => input,
        }
    }

    /// Appends the next part of the body. An empty slice marks the end of the body.
    pub fn push_input(&mut self, bytes: &[u8]) {
        let input = self.get_input();
        input.bytes.extend(bytes);
        input.is_complete = bytes.is_empty();
    }

    /// Decodes into `buffer`, and returns the decoded length. Returns 0 if more input is needed,
    /// and at the end of the data.
    pub fn read_decoded(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let result = match self {
            Self::Gzip(decoder) => decoder.read(buffer),
            Self::Zlib(decoder) => decoder.read(buffer),
            Self::RawDeflate(decoder) => decoder.read(buffer),
            Self::Brotli(decoder) => decoder.read(buffer),
            Self::Zstd(decoder, input) => decode_zstd(decoder, input, buffer),
        };
        match result {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(0),
            // Trailing bytes after the compressed data must not accumulate.
            Ok(0) => {
                self.get_input().bytes.clear();
                Ok(0)
            }
            result => result,
        }
    }
}

/// ruzstd cannot resume within a frame header or a block (RFC 8878 3.1.1), so it is called only
/// once one is complete.
fn decode_zstd(
    decoder: &mut FrameDecoder,
    input: &mut DecoderInput,
    buffer: &mut [u8],
) -> io::Result<usize> {
    const MAX_FRAME_HEADER_SIZE: usize = 18;
    const BLOCK_HEADER_SIZE: usize = 3;
    const CHECKSUM_SIZE: usize = 4;
    const RLE_BLOCK_TYPE: usize = 1;
    while decoder.can_collect() == 0 {
        if decoder.is_finished() {
            input.require_length(MAX_FRAME_HEADER_SIZE)?;
            if input.bytes.is_empty() {
                return Ok(0);
            }
            decoder.reset(&mut *input).map_err(io::Error::other)?;
        }
        input.require_length(BLOCK_HEADER_SIZE)?;
        let header_bytes = input.bytes.iter().take(BLOCK_HEADER_SIZE).rev();
        let header = header_bytes.fold(0, |header, &byte| header << 8 | usize::from(byte));
        let content_size = match header >> 1 & 0b11 {
            RLE_BLOCK_TYPE => 1,
            _ => header >> 3,
        };
        input.require_length(BLOCK_HEADER_SIZE + content_size + CHECKSUM_SIZE)?;
        let decoded = decoder.decode_blocks(&mut *input, BlockDecodingStrategy::UptoBlocks(1));
        decoded.map_err(io::Error::other)?;
    }
    decoder.read(buffer)
}
