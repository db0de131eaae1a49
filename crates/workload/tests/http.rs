//! Tests that the HTTP server's responses are independent of how its input is fragmented.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use runoff_workload::http::{
    HttpSession, INPUT_BUFFER_BYTES, OUTPUT_BUFFER_BYTES, REQUEST, RESPONSE,
};

/// Feeds `bytes` to a session in chunks of `chunk_size`. Returns the output, and whether the
/// session closed the connection.
fn simulate_connection(mut bytes: &[u8], chunk_size: usize) -> (String, bool) {
    let mut session = HttpSession::default();
    let mut input = Vec::new();
    let mut sent = Vec::new();
    loop {
        let mut output = [0; OUTPUT_BUFFER_BYTES];
        let (read, written) = session.process_input(&input, &mut output);
        input.drain(..read);
        sent.extend(&output[..written]);
        if session.closed || (written == 0 && bytes.is_empty()) {
            return (String::from_utf8(sent).unwrap(), session.closed);
        }
        if written == 0 {
            assert!(
                input.len() < INPUT_BUFFER_BYTES,
                "the session needs more input, but its input buffer is full"
            );
            input.extend(
                bytes
                    .split_off(
                        ..chunk_size
                            .min(INPUT_BUFFER_BYTES - input.len())
                            .min(bytes.len()),
                    )
                    .unwrap(),
            );
        }
    }
}

#[test]
fn returns_expected_status_per_request_kind() {
    let oversized_request = format!(
        "GET / HTTP/1.1\r\nX: {}\r\n\r\n",
        "a".repeat(INPUT_BUFFER_BYTES)
    );
    for (request, status, closes) in [
        ("GET / HTTP/1.0\r\n\r\n", "200", true),
        (
            "GET / HTTP/1.1\r\nconnection: TE, Close\r\n\r\n",
            "200",
            true,
        ),
        (
            "POST / HTTP/1.1\r\nContent-Length: 4\r\n\r\n\r\n\r\n",
            "200",
            false,
        ),
        ("POST / HTTP/1.1\r\nContent-Length: -1\r\n\r\n", "400", true),
        (
            "POST / HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n",
            "400",
            true,
        ),
        (
            "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n",
            "411",
            true,
        ),
        (
            "POST / HTTP/1.1\r\nContent-Length: 99999999\r\n\r\n",
            "413",
            true,
        ),
        ("\x16\x03\x01 hello", "400", true),
        (&oversized_request, "431", true),
    ] {
        let (response, closed) = simulate_connection(request.as_bytes(), 1000);
        assert_eq!(
            (&response[9..12], closed, response.matches("HTTP/").count()),
            (status, closes, 1),
            "{request}"
        );
    }
    assert!(
        simulate_connection(b"HEAD / HTTP/1.1\r\n\r\n", 99)
            .0
            .ends_with("13\r\n\r\n")
    );
}

#[test]
fn confirms_keep_alive_to_http_1_0_client() {
    let request = b"GET / HTTP/1.0\r\nConnection: Keep-Alive\r\n\r\n";
    let (responses, closed) = simulate_connection(&request.repeat(40), 1000);
    let keep_alive_count = responses.matches("Connection: keep-alive").count();
    assert_eq!((keep_alive_count, closed), (40, false));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(64) })]

    #[test]
    fn responds_once_per_pipelined_request(bodies in prop::collection::vec(prop::option::of(0..20_000_usize), 1..60), chunk_size in 1..9000_usize) {
        let request = |body: &Option<usize>| match body {
            Some(length) => format!("PUT / HTTP/1.1\r\nContent-Length: {length}\r\n\r\n{}", "G".repeat(*length)).into(),
            None => REQUEST.to_vec(),
        };
        let (responses, closed) = simulate_connection(&bodies.iter().flat_map(request).collect::<Vec<_>>(), chunk_size);
        prop_assert_eq!((responses.into_bytes(), closed), (RESPONSE.repeat(bodies.len()), false));
    }

    #[test]
    fn handles_corrupt_request_independently_of_fragmentation(index in 0..REQUEST.len(), byte: u8, chunk_size in 1..9_usize) {
        let mut bytes = REQUEST.repeat(2);
        bytes[index] = byte;
        prop_assert_eq!(simulate_connection(&bytes, chunk_size), simulate_connection(&bytes, INPUT_BUFFER_BYTES));
    }
}
