//! TLS, HTTP/2 and the response decompressors, which need the cargo feature `web`. Without that
//! feature, `disabled.rs` replaces this module.

mod decoder;
mod http2;
mod http2_request;
mod tls;

pub use decoder::{BodyDecoder, ContentEncoding};
pub use http2::create_http2_codec;
pub use tls::{TlsClient, TlsSession, create_crypto_provider};
