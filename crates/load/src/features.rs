//! Detects the requests that need the cargo feature `web`, so that a build without it can reject
//! them before it sends any load.

use runoff_workload::call::{Call, Version};
use runoff_workload::{Protocol, Unsupported};

/// Whether this build has TLS, HTTP/2 and the response decompressors.
pub const HAS_WEB_FEATURE: bool = cfg!(feature = "web");

/// The values of `Accept-Encoding` that allow a coding which only the feature `web` can decode.
const COMPRESSED_CODINGS: [&str; 6] = ["gzip", "x-gzip", "deflate", "br", "zstd", "*"];

/// A part of the cargo feature `web`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WebCapability {
    Tls,
    Http2,
    Decompression,
}

impl WebCapability {
    /// Creates the error for a build without this capability.
    pub fn to_unsupported(self) -> Unsupported {
        let name = match self {
            Self::Tls => "TLS",
            Self::Http2 => "HTTP/2",
            Self::Decompression => "the decompressors that the Accept-Encoding header requires",
        };
        Unsupported(format!(
            "the load generator was built without {name}; enable runoff's cargo feature `stacks`"
        ))
    }
}

/// Returns an error if this build cannot generate load for `protocol`.
pub fn check_protocol_support(protocol: &Protocol) -> Result<(), Unsupported> {
    if !HAS_WEB_FEATURE
        && let Some(capability) = protocol
            .list_calls()
            .into_iter()
            .find_map(find_required_capability)
    {
        return Err(capability.to_unsupported());
    }
    Ok(())
}

fn find_required_capability(call: &Call) -> Option<WebCapability> {
    // A body that only has to contain the empty string is never decoded.
    let is_body_skipped = call.partial_reply && call.reply.bytes.is_empty();
    if call.tls {
        Some(WebCapability::Tls)
    } else if call.version == Version::H2 {
        Some(WebCapability::Http2)
    } else if !is_body_skipped && is_compression_accepted(call) {
        Some(WebCapability::Decompression)
    } else {
        None
    }
}

/// Whether an `Accept-Encoding` header of `call` lists one of [`COMPRESSED_CODINGS`] with a weight
/// above 0 (RFC 9110 12.5.3).
fn is_compression_accepted(call: &Call) -> bool {
    for (name, value) in &call.headers {
        if !name.eq_ignore_ascii_case("accept-encoding") {
            continue;
        }
        for element in value
            .to_ascii_lowercase()
            .replace([' ', '\t'], "")
            .split(',')
        {
            let (coding, weight) = element.split_once(";q=").unwrap_or((element, "1"));
            if COMPRESSED_CODINGS.contains(&coding) && weight.parse() != Ok(0.0) {
                return true;
            }
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use runoff_workload::call::Text;

    use super::*;

    #[test]
    fn requires_decompression_only_for_inspected_body_that_may_be_compressed() {
        for (accept_encoding, substring, is_required) in [
            ("gzip", "text", true),
            ("identity, BR ; q=0.5", "text", true),
            ("*", "text", true),
            ("gzip", "", false),
            ("identity", "text", false),
            ("identity, gzip;q=0.0", "text", false),
        ] {
            let call = Call {
                headers: vec![("Accept-Encoding".into(), accept_encoding.into())],
                partial_reply: true,
                ..Call::get("/", Text::fixed(substring))
            };
            let expected = is_required.then_some(WebCapability::Decompression);
            assert_eq!(
                find_required_capability(&call),
                expected,
                "{accept_encoding}"
            );
        }
    }

    #[test]
    fn rejects_tls_and_http2_only_without_web_feature() {
        for (tls, version) in [
            (false, Version::H1),
            (true, Version::H1),
            (false, Version::H2),
        ] {
            let call = Call {
                tls,
                version,
                ..Call::get("/", Text::default())
            };
            let is_supported = HAS_WEB_FEATURE || (!tls && version == Version::H1);
            let result = check_protocol_support(&Protocol::Web(call.into()));
            assert_eq!(result.is_ok(), is_supported, "tls={tls}, {version:?}");
        }
    }
}
