//! Tests the load generator against mock servers with known correct and faulty behaviour.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use runoff_load::{LoadGenerator, LoadPhase, SensitiveError};
use runoff_workload::call::{Call, Text, Version};
use runoff_workload::{Pace, Protocol, Traffic, Unsupported};

const DURATION: Duration = Duration::from_millis(200);
const MESSAGE_SIZE: usize = 16;

#[derive(Clone, Copy)]
struct EchoServer {
    address: SocketAddr,
    request_count: &'static AtomicU64,
}

/// Starts an echo server. `filter_request` receives the index and the bytes of each request, may
/// modify the bytes, and returns whether to respond. If it returns `false`, the connection is
/// closed.
fn start_echo_server(filter_request: fn(u64, &mut [u8]) -> bool) -> EchoServer {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let request_count = &*Box::leak(Box::new(AtomicU64::new(0)));
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            thread::spawn(move || {
                let mut bytes = [0; MESSAGE_SIZE];
                while stream.read_exact(&mut bytes).is_ok()
                    && filter_request(request_count.fetch_add(1, SeqCst), &mut bytes)
                {
                    stream.write_all(&bytes).ok();
                }
            });
        }
    });
    EchoServer {
        address,
        request_count,
    }
}

fn create_traffic(protocol: Protocol) -> Traffic {
    Traffic {
        deadline: None,
        protocol,
        pace: Pace::FlatOut,
        connections: 4,
        hot: 0,
        idle: 0,
        duration: DURATION,
        objective: None,
    }
}

fn connect_generator(
    traffic: &Traffic,
    servers: &[SocketAddr],
    thread_count: usize,
) -> LoadGenerator {
    #[cfg(target_os = "linux")]
    let cpu = nix::sched::sched_getcpu().unwrap();
    #[cfg(not(target_os = "linux"))]
    let cpu = 0;
    LoadGenerator::connect(traffic, servers, None, &vec![cpu; thread_count], Vec::new()).unwrap()
}

#[test]
fn request_count_depends_on_seed_and_rate_for_any_thread_count() {
    for thread_count in [1, 2] {
        let mut generator = connect_generator(
            &create_traffic(Protocol::Echo(MESSAGE_SIZE)),
            &[start_echo_server(|_, _| true).address],
            thread_count,
        );
        let request_counts = [1, 1, 2].map(|seed| {
            let report = generator
                .run_period(
                    LoadPhase::Measurement {
                        lead_in: std::time::Duration::ZERO,
                    },
                    Pace::Rate(2000.0),
                    DURATION,
                    seed,
                )
                .unwrap();
            report.success_count + report.failure_count
        });
        assert!(
            request_counts[0] == request_counts[1] && request_counts[1] != request_counts[2],
            "{request_counts:?}"
        );
        assert!(
            request_counts
                .iter()
                .all(|request_count| (340..460).contains(request_count)),
            "{request_counts:?}"
        );
    }
}

#[test]
fn rejects_response_with_incorrect_byte() {
    let EchoServer { address, .. } = start_echo_server(|request_index, bytes| {
        bytes[15] ^= u8::from(request_index == 6);
        true
    });
    let error = connect_generator(&create_traffic(Protocol::Echo(MESSAGE_SIZE)), &[address], 1)
        .run_period(
            LoadPhase::Measurement {
                lead_in: std::time::Duration::ZERO,
            },
            Pace::Rate(500.0),
            DURATION,
            1,
        )
        .unwrap_err();
    let SensitiveError { summary, detail } = error.downcast().unwrap();
    assert_eq!(
        summary,
        "the server sent a wrong response (first difference at byte 15)"
    );
    assert!(detail.starts_with("expected `"), "{detail}");
}

#[test]
fn counts_closed_connection_as_failure_with_max_latency_and_reconnects() {
    let EchoServer { address, .. } =
        start_echo_server(|request_index, _| request_index < 4 || request_index % 2 == 1);
    let report = connect_generator(&create_traffic(Protocol::Echo(MESSAGE_SIZE)), &[address], 1)
        .run_period(
            LoadPhase::Measurement {
                lead_in: std::time::Duration::ZERO,
            },
            Pace::Rate(500.0),
            DURATION,
            1,
        )
        .unwrap();
    assert!(
        report.success_count > 4 && report.failure_count >= report.success_count - 1,
        "{report:?}"
    );
    assert!(report.latencies.compute_quantile(0.6) >= Duration::from_millis(500));
}

#[test]
fn sends_most_requests_from_hot_clients() {
    let servers = [
        start_echo_server(|_, _| true),
        start_echo_server(|_, _| true),
    ];
    let skewed_traffic = Traffic {
        connections: 2,
        hot: 1,
        ..create_traffic(Protocol::Echo(MESSAGE_SIZE))
    };
    connect_generator(&skewed_traffic, &servers.map(|server| server.address), 1)
        .run_period(
            LoadPhase::Measurement {
                lead_in: std::time::Duration::ZERO,
            },
            Pace::Rate(1000.0),
            DURATION,
            1,
        )
        .unwrap();
    let [hot_count, other_count] = servers.map(|server| server.request_count.load(SeqCst));
    assert!(
        (2 * other_count..8 * other_count).contains(&hot_count),
        "hot client: {hot_count} requests, other client: {other_count}"
    );
}

#[test]
fn counts_lost_datagrams_as_failures() {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let address = socket.local_addr().unwrap();
    thread::spawn(move || {
        for request_index in 0..u64::MAX {
            let mut bytes = [0; MESSAGE_SIZE];
            let (_, sender) = socket.recv_from(&mut bytes).unwrap();
            if ![6, 9].contains(&request_index) {
                socket.send_to(&bytes, sender).unwrap();
            }
        }
    });
    let report = connect_generator(
        &create_traffic(Protocol::Datagram(MESSAGE_SIZE)),
        &[address],
        1,
    )
    .run_period(
        LoadPhase::Measurement {
            lead_in: std::time::Duration::ZERO,
        },
        Pace::Rate(500.0),
        DURATION,
        1,
    )
    .unwrap();
    assert!(
        report.failure_count >= 2 && report.success_count > report.failure_count,
        "{report:?}"
    );
}

/// The test's socket is bound but not listening, so every request fails immediately and the
/// generator is never idle.
#[test]
fn reports_high_busy_fraction_when_saturated() {
    let bound_socket =
        socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    bound_socket
        .bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into())
        .unwrap();
    let address = bound_socket.local_addr().unwrap().as_socket().unwrap();
    let report = connect_generator(&create_traffic(Protocol::Connect), &[address], 1)
        .run_period(
            LoadPhase::Measurement {
                lead_in: std::time::Duration::ZERO,
            },
            Pace::Rate(1e6),
            DURATION,
            1,
        )
        .unwrap();
    assert!(
        report.busy_fraction > 0.95 && report.success_count == 0,
        "{}",
        report.busy_fraction
    );
}

/// Starts an HTTP/1.1 server that sends `response` after the head of each request.
fn start_http_server(response: &'static str) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            thread::spawn(move || {
                for line in BufReader::new(&stream).lines().map_while(Result::ok) {
                    if line.is_empty() {
                        (&stream).write_all(response.as_bytes()).ok();
                    }
                }
            });
        }
    });
    address
}

#[test]
fn sends_plain_http1_with_any_features() {
    let address = start_http_server("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok");
    let traffic = create_traffic(Protocol::Web(Call::get("/", Text::fixed("ok")).into()));
    let report = connect_generator(&traffic, &[address], 1)
        .run_period(LoadPhase::WarmUp, Pace::Rate(500.0), DURATION, 1)
        .unwrap();
    assert!(
        report.success_count > 0 && report.failure_count == 0,
        "{report:?}"
    );
}

#[test]
#[cfg_attr(feature = "web", ignore = "needs --no-default-features")]
fn names_cargo_feature_if_request_or_response_needs_it() {
    const ADVICE: &str = "enable runoff's cargo feature `stacks`";
    let address = start_http_server(
        "HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: 2\r\n\r\nok",
    );
    let plain_call = Call::get("/", Text::fixed("ok"));
    let expect_error = |call: Call| {
        let traffic = create_traffic(Protocol::Web(call.into()));
        LoadGenerator::connect(&traffic, &[address], None, &[0], Vec::new())
            .err()
            .unwrap()
    };
    for call in [
        Call {
            tls: true,
            ..plain_call.clone()
        },
        Call {
            version: Version::H2,
            ..plain_call.clone()
        },
        Call {
            headers: vec![("Accept-Encoding".into(), "gzip".into())],
            ..plain_call.clone()
        },
    ] {
        let Unsupported(reason) = expect_error(call).downcast().unwrap();
        assert!(reason.contains(ADVICE), "{reason}");
    }
    // The server compresses its response although the request did not ask for that.
    let SensitiveError { summary, .. } = expect_error(plain_call).downcast().unwrap();
    assert!(summary.contains(ADVICE), "{summary}");
}

#[test]
fn counts_lead_in_requests_without_recording_their_latencies() {
    let traffic = create_traffic(Protocol::Echo(MESSAGE_SIZE));
    let mut generator = connect_generator(&traffic, &[start_echo_server(|_, _| true).address], 1);
    let [none, half, all] = [Duration::ZERO, DURATION / 2, DURATION].map(|lead_in| {
        let report = generator
            .run_period(
                LoadPhase::Measurement { lead_in },
                Pace::Rate(1000.0),
                DURATION,
                1,
            )
            .unwrap();
        assert!(report.longest_latency > Duration::ZERO);
        let buckets = report.latencies.to_buckets();
        let latency_count: u64 = buckets.iter().map(|(_, count)| count).sum();
        // The latency of a failed request is always recorded.
        (report.success_count, latency_count - report.failure_count)
    });
    assert_eq!(none.1, none.0);
    assert!((half.0 / 4..half.0 * 3 / 4).contains(&half.1), "{half:?}");
    assert!(all.0 > 0 && all.1 == 0, "{all:?}");
}
