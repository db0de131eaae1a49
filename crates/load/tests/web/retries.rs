//! Requests that a server declares unprocessed are retried, and all other requests that it drops
//! fail.

use std::io::{BufReader, Write};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use h2::Reason;
use runoff_load::{FailureKind, LoadPhase};
use runoff_workload::Pace;
use runoff_workload::call::Version;

use crate::support::*;

#[test]
fn retries_pipelined_requests_after_connection_close() {
    // With one response for each connection, the last of 20 requests needs 19 retries.
    for (response_count, depth) in [(3, 4), (1, 20)] {
        let address = start_server(move |stream| {
            let mut reader = BufReader::new(&stream);
            for index in 1..=response_count {
                let is_last = index == response_count;
                let header = if is_last { "Connection: close\r\n" } else { "" };
                if read_head(&mut reader).is_some() {
                    (&stream)
                        .write_all(&format_response(200, header, BODY))
                        .ok();
                }
            }
        });
        assert_no_failures(&run_load(create_call(Version::H1, depth), address).unwrap());
    }
}

#[test]
fn fails_request_on_unannounced_close() {
    let http1 = start_server(|stream| drop(read_head(&mut BufReader::new(stream))));
    // The GOAWAY's last stream ID indicates that the stream may have been processed.
    let http2 = start_server(|stream| {
        let mut peer = Http2Peer::new(stream);
        if let Some(stream_id) = peer.read_request() {
            peer.send_go_away(stream_id, Reason::NO_ERROR, "");
        }
    });
    for (version, address) in [(Version::H1, http1), (Version::H2, http2)] {
        let report = run_load(create_call(version, 1), address).unwrap();
        assert_eq!(report.success_count, 0);
        assert!(
            matches!(
                report.find_most_frequent_failure_kind(),
                Some(FailureKind::ConnectionClosed | FailureKind::ConnectionReset)
            ),
            "{:?}",
            report.failures_by_kind
        );
    }
}

#[test]
fn retries_streams_after_graceful_goaway_without_duplicates() {
    static PROCESSED_COUNT: AtomicU64 = AtomicU64::new(0);
    let address = start_http2_server(|peer, stream_id| {
        if stream_id == 9 {
            peer.send_go_away(9, Reason::NO_ERROR, "");
        }
        if stream_id <= 9 {
            PROCESSED_COUNT.fetch_add(1, SeqCst);
            peer.send_correct_response(stream_id);
        }
    });
    for depth in [1, 8] {
        for pace in [Pace::FlatOut, Pace::Rate(500.0)] {
            let mut generator =
                connect_generator(create_call(Version::H2, depth), address, 2, None).unwrap();
            PROCESSED_COUNT.store(0, SeqCst);
            let report = generator
                .run_period(
                    LoadPhase::Measurement {
                        lead_in: std::time::Duration::ZERO,
                    },
                    pace,
                    DURATION,
                    1,
                )
                .unwrap();
            assert_no_failures(&report);
            assert_eq!(report.success_count, PROCESSED_COUNT.load(SeqCst));
        }
    }
}

#[test]
fn retries_requests_without_waiting_for_draining_connection() {
    static CONNECTION_COUNT: AtomicU64 = AtomicU64::new(0);
    // The first connection completes stream 3 only once the second has been opened.
    let address = start_http2_server(|peer, stream_id| {
        if stream_id == 1 {
            CONNECTION_COUNT.fetch_add(1, SeqCst);
        }
        if stream_id == 3 && CONNECTION_COUNT.load(SeqCst) == 1 {
            peer.send_go_away(3, Reason::NO_ERROR, "");
            while CONNECTION_COUNT.load(SeqCst) == 1 {
                thread::sleep(Duration::from_millis(1));
            }
        }
        peer.send_correct_response(stream_id);
    });
    assert_no_failures(&run_load(create_call(Version::H2, 2), address).unwrap());
}

#[test]
fn retries_refused_stream_with_original_scheduled_time() {
    const DELAY: Duration = Duration::from_millis(20);
    let address = start_http2_server(|peer, stream_id| {
        if stream_id % 4 == 1 {
            thread::sleep(DELAY);
            peer.send_reset(stream_id, Reason::REFUSED_STREAM);
        } else {
            peer.send_correct_response(stream_id);
        }
    });
    let report = run_load(create_call(Version::H2, 1), address).unwrap();
    assert_no_failures(&report);
    assert!(report.latencies.compute_quantile(0.01) >= DELAY);
}

#[test]
fn fails_unprocessed_request_after_three_retries() {
    static ATTEMPT_COUNT: AtomicU64 = AtomicU64::new(0);
    for sends_go_away in [false, true] {
        let address = start_http2_server(move |peer, stream_id| {
            ATTEMPT_COUNT.fetch_add(1, SeqCst);
            match sends_go_away {
                true => peer.send_go_away(0, Reason::NO_ERROR, ""),
                false => peer.send_reset(stream_id, Reason::REFUSED_STREAM),
            }
        });
        let mut generator =
            connect_generator(create_call(Version::H2, 1), address, 1, None).unwrap();
        ATTEMPT_COUNT.store(0, SeqCst);
        let report = measure_period(&mut generator).unwrap();
        assert_eq!(
            report.find_most_frequent_failure_kind(),
            Some(FailureKind::RetryLimit)
        );
        assert_eq!((report.success_count, report.unserved_connections), (0, 1));
        assert_eq!(ATTEMPT_COUNT.load(SeqCst), 4 * report.failure_count);
    }
}
