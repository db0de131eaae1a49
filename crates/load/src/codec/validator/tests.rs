use std::io::{self, Read};

use flate2::Compression;
use flate2::read::{DeflateEncoder, GzEncoder, ZlibEncoder};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use runoff_workload::call::Text;
use ruzstd::encoding::{CompressionLevel, compress_to_vec};

use super::*;

const FORMATS: [&str; 6] = ["identity", "gzip", "deflate", "raw deflate", "br", "zstd"];

/// Encodes `body` in `format`, which is a `Content-Encoding` with an optional `raw ` prefix.
fn encode_body(format: &str, body: &[u8]) -> Vec<u8> {
    let mut reader: Box<dyn Read> = match format {
        "gzip" => Box::new(GzEncoder::new(body, Compression::fast())),
        "deflate" => Box::new(ZlibEncoder::new(body, Compression::fast())),
        "raw deflate" => Box::new(DeflateEncoder::new(body, Compression::fast())),
        // An uncompressed meta-block and an empty last one (RFC 7932 9.2).
        "br" => {
            let header = (1 << 20 | (body.len() - 1) << 4).to_le_bytes();
            return [&header[..3], body, &[3]].concat();
        }
        "zstd" => return compress_to_vec(body, CompressionLevel::Fastest),
        _ => Box::new(body),
    };
    let mut encoded = Vec::new();
    io::copy(&mut reader, &mut encoded).unwrap();
    encoded
}

fn create_expected_response(text: &str, is_substring: bool) -> ExpectedResponse {
    ExpectedResponse::from_call(&Call {
        partial_reply: is_substring,
        ..Call::get("/", Text::fixed(text))
    })
}

fn validate_in_parts(
    expected: &mut ExpectedResponse,
    format: &str,
    encoded: &[u8],
    part_size: usize,
) -> Result<Completion, SensitiveError> {
    let head = ResponseHead {
        status: 200,
        content_encoding: Some(format.trim_start_matches("raw ").as_bytes()),
        location: None,
    };
    let mut validator = ResponseValidator::new(1, head, expected);
    (encoded.chunks(part_size)).try_for_each(|part| validator.push_body(part, expected))?;
    validator.finish_validation(expected)
}

#[test]
fn stops_decompression_at_deadline() {
    let encoded = encode_body("gzip", &[0; 1 << 20]);
    let mut expected = create_expected_response("absent", true);
    expected.deadline = Some(Instant::now());
    let completion = validate_in_parts(&mut expected, "gzip", &encoded, encoded.len());
    assert!(
        matches!(completion, Ok(Completion::Failed(failure)) if failure.kind == FailureKind::Timeout)
    );
}

#[test]
fn decodes_multi_block_body_completely() {
    let body = format!("{}{}end", "a".repeat(300_000), "bc".repeat(100_000));
    for format in ["gzip", "deflate", "zstd"] {
        let encoded = encode_body(format, body.as_bytes());
        let completion = validate_in_parts(
            &mut create_expected_response(&body, false),
            format,
            &encoded,
            7,
        );
        assert!(completion.is_ok(), "{format}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(256) })]

    #[test]
    fn substring_match_agrees_with_str_contains(body in "[ab]{1,120}", text in "[ab]{1,9}", part_size in 1..24_usize, format in prop::sample::select(&FORMATS[..])) {
        let encoded = encode_body(format, body.as_bytes());
        match validate_in_parts(&mut create_expected_response(&text, true), format, &encoded, part_size) {
            Ok(Completion::Responded(response)) => {
                prop_assert!(body.contains(&text));
                prop_assert_eq!(response, ValidResponse::Correct { body_size: encoded.len() as u64 });
            }
            Ok(_) => prop_assert!(false, "the request failed although no deadline was set"),
            Err(error) => prop_assert!(!body.contains(&text) && error.detail.contains(&body), "{error:?}"),
        }
    }

    #[test]
    fn exact_match_agrees_with_equality(prefix in "[a-z]{1,80}", suffixes in ["[ab]{0,2}", "[ab]{0,2}"], part_size in 1..24_usize, format in prop::sample::select(&FORMATS[..])) {
        let [body, text] = suffixes.map(|suffix| format!("{prefix}{suffix}"));
        let encoded = encode_body(format, body.as_bytes());
        let completion = validate_in_parts(&mut create_expected_response(&text, false), format, &encoded, part_size);
        prop_assert_eq!(completion.is_ok(), body == text);
    }

    #[test]
    fn rejects_corrupt_body_without_expected_substring(body in "[ab]{1,120}", index: prop::sample::Index, byte: u8, part_size in 1..24_usize, format in prop::sample::select(&FORMATS[..])) {
        let mut encoded = encode_body(format, body.as_bytes());
        *index.get_mut(&mut encoded) = byte;
        prop_assert!(validate_in_parts(&mut create_expected_response("no such text", true), format, &encoded, part_size).is_err());
    }
}
