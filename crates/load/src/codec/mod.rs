//! Encodes requests, and parses and validates responses. Every protocol implements [`Codec`], so
//! that one event loop paces, times and counts all of them.

mod exact;
mod http1;
mod http1_parser;
mod interface;
mod message;
mod request;
mod template;
mod validator;

use anyhow::Result;
use runoff_workload::Protocol;
use runoff_workload::call::Version;

pub use interface::{Codec, CodecState, Exchange};
#[cfg(feature = "web")]
pub use request::RequestTemplate;
#[cfg(feature = "web")]
pub use template::{Part, RequestSeed, Template};
pub use validator::{Completion, ExpectedResponse, ResponseHead, ResponseValidator, ValidResponse};

use crate::stream::ClientStream;
use crate::web::create_http2_codec;

/// Creates the codec for a new connection on `transport`.
pub fn create_codec(transport: ClientStream, exchange: &Exchange) -> Result<Box<dyn Codec>> {
    Ok(match exchange.protocol.get_first_call() {
        Some(call) if call.version == Version::H2 => create_http2_codec(transport, exchange)?,
        Some(_) => Box::new(http1::Http1Codec::new(transport)),
        None => Box::new(exact::ExactCodec::new(
            transport,
            exchange.protocol == Protocol::Connect,
        )),
    })
}
