//! Tests with large, infinite and compressed bodies.

use std::io::{self, BufReader, Read, Write};
use std::net::SocketAddr;
use std::time::Duration;

use flate2::Compression;
use flate2::read::GzEncoder;
use runoff_load::{FailureKind, LoadPhase};
use runoff_workload::call::{Call, Text, Version};
use runoff_workload::{Pace, payload};

use crate::support::*;

const BODY_PART: [u8; 16 << 10] = [b'x'; 16 << 10];

/// Starts a server that responds with `get_part_count(request_index)` copies of [`BODY_PART`],
/// followed by [`BODY`].
fn start_download_server(version: Version, get_part_count: fn(usize) -> usize) -> SocketAddr {
    if version == Version::H2 {
        return start_http2_server(move |peer, stream_id| {
            peer.send_head(stream_id, &[(":status", "200")]);
            let mut parts = 0..get_part_count(stream_id as usize / 2);
            if parts.all(|_| peer.send_frame(DATA, 0, stream_id, &BODY_PART)) {
                peer.send_last_data(stream_id, BODY.as_bytes());
            }
        });
    }
    start_server(move |stream| {
        let chunk = [b"4000\r\n", &BODY_PART[..], b"\r\n"].concat();
        let mut reader = BufReader::new(&stream);
        let _ = (0..).try_for_each(|index| {
            read_head(&mut reader).ok_or(io::ErrorKind::UnexpectedEof)?;
            (&stream).write_all(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")?;
            (0..get_part_count(index)).try_for_each(|_| (&stream).write_all(&chunk))?;
            (&stream).write_all(format!("5\r\n{BODY}\r\n0\r\n\r\n").as_bytes())
        });
    })
}

#[test]
fn validates_70_mib_body_without_buffering_it() {
    const PART_COUNT: usize = (70 << 20) / BODY_PART.len();
    for version in [Version::H1, Version::H2] {
        let address =
            start_download_server(version, |index| if index == 0 { PART_COUNT } else { 0 });
        // The generator waits for a built-in server's first response without the short timeout of
        // an external server.
        let create_built_in_call = |text| Call {
            own_server: false,
            ..create_contains_call(version, text)
        };
        assert_no_failures(&run_load(create_built_in_call(BODY), address).unwrap());
        let error = expect_error(create_built_in_call("absent"), address);
        assert!(
            error.summary.contains("does not include the text"),
            "{error:?}"
        );
    }
    #[cfg(target_os = "linux")]
    {
        // `getrusage` would include the peak of the process that started this one.
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let peak = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        let peak_kib: u64 = peak.unwrap().trim().parse().unwrap();
        assert!(peak_kib < 70 << 10, "{peak_kib} KiB");
    }
}

#[test]
fn excludes_framing_from_response_size() {
    for version in [Version::H1, Version::H2] {
        let address = start_download_server(version, |_| 20);
        let body = [&BODY_PART.repeat(20), BODY.as_bytes()].concat();
        let size = body.len() as u64;
        let call = Call {
            reply: Text::fixed(body),
            ..create_call(version, 2)
        };
        let report = run_load(call, address).unwrap();
        assert_no_failures(&report);
        assert_eq!(report.response_bytes, size * report.success_count);
    }
}

#[test]
fn times_out_infinite_body_at_deadline() {
    run_cases_concurrently([Version::H1, Version::H2], |version| {
        let address =
            start_download_server(version, |index| if index == 0 { 0 } else { usize::MAX });
        let report = run_load(create_contains_call(version, BODY), address).unwrap();
        assert_eq!((report.success_count, report.failure_count), (0, 1));
        assert_eq!(
            report.find_most_frequent_failure_kind(),
            Some(FailureKind::Timeout)
        );
    });
}

#[test]
fn decodes_compressed_body_and_reports_compressed_size() {
    let mut compressed = Vec::new();
    let mut encoder = GzEncoder::new(BODY.as_bytes(), Compression::best());
    let size = encoder.read_to_end(&mut compressed).unwrap() as u64;
    let response = format_response(200, "Content-Encoding: gzip\r\n", &compressed);
    let http1 = start_scripted_server(move |_| response.clone());
    let http2 = start_http2_server(move |peer, stream_id| {
        peer.send_head(
            stream_id,
            &[(":status", "200"), ("content-encoding", "gzip")],
        );
        peer.send_last_data(stream_id, &compressed);
    });
    for (version, address) in [(Version::H1, http1), (Version::H2, http2)] {
        let report = run_load(create_call(version, 1), address).unwrap();
        assert_no_failures(&report);
        assert_eq!(report.response_bytes, size * report.success_count);
    }
}

#[test]
fn rejects_unsupported_encoding_only_if_body_is_inspected() {
    let address =
        start_scripted_server(|_| format_response(200, "Content-Encoding: lz4\r\n", BODY));
    assert_no_failures(&run_load(create_contains_call(Version::H1, ""), address).unwrap());
    let error = expect_error(create_contains_call(Version::H1, BODY), address);
    assert!(
        error.summary.contains("Content-Encoding is not supported"),
        "{error:?}"
    );
    assert!(
        !error.summary.contains("lz4") && error.detail.contains("lz4"),
        "{error:?}"
    );
}

#[test]
fn sends_large_pipelined_request_bodies_intact() {
    const BODY_SIZE: usize = 300_000;
    fn serve_uploads(stream: impl Read + Write) {
        let expected = payload(BODY_SIZE);
        let mut reader = BufReader::new(stream);
        let mut body = vec![0; BODY_SIZE];
        while read_head(&mut reader).is_some() && reader.read_exact(&mut body).is_ok() {
            let status = if *body == *expected { 200 } else { 400 };
            reader
                .get_mut()
                .write_all(&format_response(status, "", BODY))
                .ok();
        }
    }
    for (tls, address) in [
        (false, start_server(serve_uploads)),
        (true, start_tls_server(&[], serve_uploads)),
    ] {
        let call = Call {
            tls,
            depth: 3,
            method: "POST".into(),
            body: Text::fixed(payload(BODY_SIZE).into_vec()),
            ..create_contains_call(Version::H1, BODY)
        };
        let mut generator = connect_generator(call, address, 1, None).unwrap();
        let duration = Duration::from_millis(20);
        assert_no_failures(
            &generator
                .run_period(
                    LoadPhase::Measurement {
                        lead_in: std::time::Duration::ZERO,
                    },
                    Pace::FlatOut,
                    duration,
                    1,
                )
                .unwrap(),
        );
    }
}
