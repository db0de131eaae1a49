//! Tests with an external server that is slow, or never responds to some requests.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use runoff_load::{FailureKind, LoadPhase};
use runoff_workload::call::{Call, Version};
use runoff_workload::{Pace, Traffic};
use socket2::{Domain, Socket, Type};

use crate::support::*;

const WARM_UP_DURATION: Duration = Duration::from_millis(10);

/// Starts a server that responds on its first `max_connections` connections, and only reads from
/// the others.
fn start_limited_server(max_connections: usize) -> SocketAddr {
    let connection_count = AtomicUsize::new(0);
    start_server(move |stream| {
        let is_served = connection_count.fetch_add(1, SeqCst) < max_connections;
        serve_http1(stream, |_| match is_served {
            true => format_response(200, "", BODY),
            false => Vec::new(),
        });
    })
}

#[test]
fn counts_unserved_connections_without_grace_period_in_warm_up() {
    let cases = [
        (Pace::FlatOut, 1),
        (Pace::FlatOut, 3),
        (Pace::Rate(1000.0), 1),
    ];
    run_cases_concurrently(cases, |(pace, depth)| {
        let call = Call {
            depth,
            ..create_contains_call(Version::H1, BODY)
        };
        let mut generator = connect_generator(call, start_limited_server(2), 8, None).unwrap();
        let run_warm_up =
            |seed| generator.run_period(LoadPhase::WarmUp, pace, WARM_UP_DURATION, seed);
        let reports: Vec<_> = (0..10).map(run_warm_up).map(Result::unwrap).collect();
        // A loaded machine can stall any one period.
        let is_short = |report: &&runoff_load::LoadReport| report.elapsed < Traffic::GRACE;
        assert!(reports.iter().filter(is_short).count() > 5, "{pace:?}");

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
        assert_eq!(
            (report.unserved_connections, report.failure_count),
            (6, 6 * depth as u64)
        );
        assert_eq!(
            report.find_most_frequent_failure_kind(),
            Some(FailureKind::Timeout)
        );
        assert!(report.success_count > 0);
    });
}

#[test]
fn warms_up_and_drains_server_slower_than_grace_period() {
    static IS_SLOW: AtomicBool = AtomicBool::new(true);
    static CONNECTION_COUNT: AtomicUsize = AtomicUsize::new(0);
    let address = start_server(|stream| {
        CONNECTION_COUNT.fetch_add(1, SeqCst);
        serve_http1(stream, |_| {
            if IS_SLOW.load(SeqCst) {
                thread::sleep(Traffic::GRACE + 2 * DURATION);
            }
            format_response(200, "", BODY)
        });
    });
    let mut generator =
        connect_generator(create_contains_call(Version::H1, BODY), address, 2, None).unwrap();
    let warm_up_report = generator
        .run_period(LoadPhase::WarmUp, Pace::FlatOut, DURATION, 1)
        .unwrap();
    assert_no_failures(&warm_up_report);
    // These responses arrive after the grace period, and must not be counted in the next period.
    assert_eq!(measure_period(&mut generator).unwrap().failure_count, 2);
    IS_SLOW.store(false, SeqCst);
    let report = measure_period(&mut generator).unwrap();
    assert_no_failures(&report);
    assert_eq!(report.unserved_connections, 0);
    assert_eq!(CONNECTION_COUNT.load(SeqCst), 2);
}

#[test]
fn counts_late_warm_up_response_in_later_period() {
    // Only the second request of the connection gets a correct response, and it is late.
    let address = start_scripted_server(|index| match index {
        1 => {
            thread::sleep(2 * DURATION);
            format_response(200, "", BODY)
        }
        _ => format_response(503, "", ""),
    });
    let mut generator =
        connect_generator(create_contains_call(Version::H1, BODY), address, 1, None).unwrap();
    let run_warm_up =
        |seed| generator.run_period(LoadPhase::WarmUp, Pace::FlatOut, WARM_UP_DURATION, seed);
    let mut reports = (0..500).map(run_warm_up).map(Result::unwrap);
    assert!(reports.any(|report| report.success_count == 1));
}

#[test]
fn reconnects_before_measurement_if_request_gets_no_response() {
    let is_first = AtomicBool::new(true);
    let address = start_scripted_server(move |_| match is_first.swap(false, SeqCst) {
        true => Vec::new(),
        false => format_response(200, "", BODY),
    });
    assert_no_failures(&run_load(create_contains_call(Version::H1, BODY), address).unwrap());
}

#[test]
fn connects_all_clients_despite_small_listen_backlog() {
    let listener = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    listener
        .bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into())
        .unwrap();
    listener.listen(5).unwrap();
    let address = serve_on_listener(listener.into(), |stream| {
        serve_http1(stream, |_| format_response(200, "", BODY));
    });
    let mut generator =
        connect_generator(create_contains_call(Version::H1, BODY), address, 32, None).unwrap();
    assert_eq!(
        measure_period(&mut generator).unwrap().unserved_connections,
        0
    );
}
