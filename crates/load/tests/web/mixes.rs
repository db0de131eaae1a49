//! Mixes of requests, their placeholders, and deadlines.

use std::collections::BTreeSet;
use std::io::{BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use runoff_load::{LoadPhase, LoadReport, SensitiveError};
use runoff_workload::call::{Call, Text, Version, WeightedCall};
use runoff_workload::{Latencies, Pace, Protocol, Traffic};

use crate::support::*;

/// The path, the value of `x-id` and the body of each request.
type RequestLog = Arc<Mutex<Vec<[String; 3]>>>;

const PADDING_LENGTH: usize = 70_000;

fn create_mix(version: Version) -> Protocol {
    let base = Call {
        line_files: Some([("f".into(), "a b\nc".into())].into()),
        partial_reply: true,
        reply: Text::default(),
        ..create_call(version, 1)
    };
    let item = Call {
        path: "/items/{random:1..1000}/{line:f}".into(),
        ..base.clone()
    };
    let probe = Call {
        method: "HEAD".into(),
        path: "/probe".into(),
        ..base.clone()
    };
    let order = Call {
        method: "POST".into(),
        path: "/orders".into(),
        headers: vec![("x-id".into(), "{uuid}".into())],
        body: Text::fixed(format!(
            "{{seq}}{}{{random:1..1000}}",
            " ".repeat(PADDING_LENGTH)
        )),
        status: 201,
        ..base
    };
    let requests = [("item", 7, item), ("probe", 1, probe), ("order", 2, order)];
    Protocol::Mix(
        requests
            .map(|(name, weight, call)| WeightedCall {
                name: name.into(),
                weight,
                is_stored: false,
                call,
            })
            .into(),
    )
}

fn get_status(path: &str) -> u16 {
    if path == "/orders" { 201 } else { 200 }
}

fn record_http1(stream: TcpStream, log: &RequestLog) -> Option<()> {
    let mut reader = BufReader::new(stream);
    loop {
        let head = read_head(&mut reader)?;
        let find_header = |prefix: &str| head.lines().find_map(|line| line.strip_prefix(prefix));
        let mut body =
            vec![0; find_header("Content-Length: ").map_or(0, |length| length.parse().unwrap())];
        reader.read_exact(&mut body).ok()?;
        let path = head.split(' ').nth(1)?;
        log.lock().unwrap().push([
            path.into(),
            find_header("x-id: ").unwrap_or("").into(),
            String::from_utf8(body).unwrap(),
        ]);
        let response = format_response(get_status(path), "", BODY);
        let length = response.len()
            - if head.starts_with("HEAD") {
                BODY.len()
            } else {
                0
            };
        reader.get_mut().write_all(&response[..length]).ok()?;
    }
}

/// h2 rejects a body whose length differs from its `Content-Length`.
async fn record_http2(stream: TcpStream, log: RequestLog) -> Option<()> {
    stream.set_nonblocking(true).unwrap();
    let stream = tokio::net::TcpStream::from_std(stream).unwrap();
    let handshake = h2::server::Builder::new()
        .initial_window_size(1 << 30)
        .initial_connection_window_size(1 << 30)
        .handshake(stream);
    let mut connection: h2::server::Connection<_, bytes::Bytes> = handshake.await.ok()?;
    loop {
        let (request, mut responder) = connection.accept().await?.ok()?;
        let log = log.clone();
        tokio::spawn(async move {
            let (head, mut stream) = request.into_parts();
            let mut body = Vec::new();
            while let Some(data) = stream.data().await {
                body.extend(data.unwrap());
            }
            let id = head
                .headers
                .get("x-id")
                .map_or("", |value| value.to_str().unwrap());
            log.lock().unwrap().push([
                head.uri.path().into(),
                id.into(),
                String::from_utf8(body).unwrap(),
            ]);
            let response = http::Response::builder()
                .status(get_status(head.uri.path()))
                .body(());
            responder.send_response(response.unwrap(), true).unwrap();
        });
    }
}

fn run_at_rate(traffic: &Traffic, server: SocketAddr, lead_in: Duration) -> LoadReport {
    let mut generator = connect_traffic(traffic, server, None).unwrap();
    (generator.run_period(
        LoadPhase::Measurement { lead_in },
        traffic.pace,
        lead_in + DURATION,
        1,
    ))
    .unwrap()
}

fn record_mix(version: Version) -> (LoadReport, Vec<[String; 3]>) {
    let log = RequestLog::default();
    let server_log = log.clone();
    let server = start_server(move |stream| {
        match version {
            Version::H1 => record_http1(stream, &server_log),
            Version::H2 => {
                let runtime = tokio::runtime::Builder::new_current_thread()
                    .enable_io()
                    .build();
                runtime
                    .unwrap()
                    .block_on(record_http2(stream, server_log.clone()))
            }
        };
    });
    let traffic = Traffic {
        pace: Pace::Rate(500.0),
        ..create_traffic(create_mix(version), 1)
    };
    let report = run_at_rate(&traffic, server, Duration::ZERO);
    (report, log.lock().unwrap().clone())
}

#[test]
fn sends_same_kinds_and_random_values_but_never_same_ids() {
    let runs = [Version::H1, Version::H2].map(record_mix);
    let list_seeded_parts = |requests: &[[String; 3]]| {
        Vec::from_iter(
            requests
                .iter()
                .map(|[path, _, body]| format!("{path} {}", body.rsplit(' ').next().unwrap())),
        )
    };
    // A busy machine can end either period early.
    let common_count = runs[0].1.len().min(runs[1].1.len());
    assert!(common_count >= 10);
    assert_eq!(
        list_seeded_parts(&runs[0].1[..common_count]),
        list_seeded_parts(&runs[1].1[..common_count])
    );

    let orders = Vec::from_iter(
        runs.iter()
            .flat_map(|(_, requests)| requests)
            .filter(|[path, ..]| path == "/orders"),
    );
    let uuids = BTreeSet::from_iter(orders.iter().map(|[_, id, _]| id));
    let numbers = BTreeSet::from_iter(
        orders
            .iter()
            .map(|[.., body]| body.split(' ').next().unwrap().parse::<u64>().unwrap()),
    );
    assert_eq!([uuids.len(), numbers.len()], [orders.len(); 2]);
    assert!(
        orders
            .iter()
            .all(|[.., body]| body.matches(' ').count() == PADDING_LENGTH)
    );

    for (report, requests) in &runs {
        assert!(requests.iter().any(|[path, ..]| path.ends_with("/a%20b")));
        let counts = Vec::from_iter(report.request_latencies.iter().map(Latencies::count));
        assert_eq!(counts.iter().sum::<u64>(), report.latencies.count());
        assert!(
            counts[0] > counts[1] + counts[2] && counts[1] > 0 && counts[2] > 0,
            "{counts:?}"
        );
    }
}

#[test]
fn names_request_with_wrong_response() {
    let Protocol::Mix(mut requests) = create_mix(Version::H1) else {
        unreachable!()
    };
    requests.truncate(1);
    let server = start_scripted_server(|_| format_response(404, "", ""));
    let result = connect_traffic(&create_traffic(Protocol::Mix(requests), 1), server, None);
    let error: SensitiveError = result.err().unwrap().downcast().unwrap();
    assert!(
        error.summary.starts_with("for the request `item`"),
        "{}",
        error.summary
    );
}

#[test]
fn counts_only_responses_within_deadline() {
    let run_with_deadline = |deadline_ms, rate| {
        let server = start_scripted_server(|_| {
            thread::sleep(Duration::from_millis(5));
            format_response(200, "", BODY)
        });
        let traffic = Traffic {
            pace: Pace::Rate(rate),
            deadline: Some(Duration::from_millis(deadline_ms)),
            ..create_traffic(Protocol::Web(create_call(Version::H1, 1).into()), 1)
        };
        run_at_rate(&traffic, server, DURATION)
    };
    let light = run_with_deadline(5000, 100.0);
    assert_eq!(light.measured_time, DURATION);
    assert_eq!(light.timely_count, light.latencies.count());
    assert!(light.timely_count > 0 && light.timely_count < light.success_count);

    // Requests expire in the generator, so the period does not wait for a backlog.
    let overloaded = run_with_deadline(4, 20_000.0);
    assert_eq!(overloaded.timely_count, 0);
    assert!(overloaded.success_count < 60 && overloaded.failure_count > 3000);
}

#[test]
fn finds_next_pipelined_response_after_unchecked_body() {
    const BODY_SIZE: usize = 200_001;
    let server = start_scripted_server(|_| format_response(200, "", vec![b'x'; BODY_SIZE]));
    let call = Call {
        depth: 3,
        ..create_contains_call(Version::H1, "")
    };
    let report = run_load(call, server).unwrap();
    assert_no_failures(&report);
    assert_eq!(
        report.response_bytes,
        report.success_count * BODY_SIZE as u64
    );
}
