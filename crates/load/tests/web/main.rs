//! Tests the generator's HTTP and TLS codecs against mock servers with known faults.

mod bodies;
mod closing;
mod errors;
mod mixes;
mod retries;
mod support;
mod timeouts;
mod tls;

use std::io::Write;
use std::net::{Ipv4Addr, TcpStream};
use std::thread;
use std::time::Duration;

use runoff_load::{FailureKind, MockBackend};
use runoff_workload::BackEnd;
use runoff_workload::call::Version;

use support::{create_call, run_load, start_scripted_server, start_server};

#[test]
fn pipelines_requests_to_configured_depth() {
    let chunked_response =
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nri\r\n3\r\nght\r\n0\r\n\r\n";
    // After the first request, the server responds only once it has received four requests.
    let address = start_scripted_server(move |index| match index {
        0 => chunked_response.into(),
        _ => chunked_response.repeat(4 * usize::from(index % 4 == 0)),
    });
    assert!(
        run_load(create_call(Version::H1, 4), address)
            .unwrap()
            .success_count
            >= 4
    );
    let shallow_report = run_load(create_call(Version::H1, 3), address).unwrap();
    assert_eq!(
        (shallow_report.success_count, shallow_report.failure_count),
        (0, 3)
    );
    assert_eq!(
        shallow_report.find_most_frequent_failure_kind(),
        Some(FailureKind::Timeout)
    );
}

#[test]
fn fails_only_request_of_reset_stream() {
    let address = start_server(|stream| {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_io()
            .build();
        runtime.unwrap().block_on(async {
            stream.set_nonblocking(true).unwrap();
            let stream = tokio::net::TcpStream::from_std(stream).unwrap();
            let mut connection = h2::server::handshake(stream).await.unwrap();
            let mut request_count = 0;
            while let Some(Ok((_, mut respond))) = connection.accept().await {
                request_count += 1;
                if request_count % 2 == 0 {
                    respond.send_reset(h2::Reason::INTERNAL_ERROR);
                } else if let Ok(mut body) = respond.send_response(Default::default(), false) {
                    body.send_data("right".into(), true).ok();
                }
            }
        });
    });
    let report = run_load(create_call(Version::H2, 8), address).unwrap();
    assert!(
        report.success_count >= 4 && report.failure_count >= 4,
        "{report:?}"
    );
    assert_eq!(
        report.find_most_frequent_failure_kind(),
        Some(FailureKind::StreamReset)
    );
}

#[test]
fn offers_x25519_first_to_avoid_hello_retry_request() {
    let first_group = runoff_load::create_crypto_provider().kx_groups[0];
    assert_eq!(first_group.name(), rustls::NamedGroup::X25519);
}

#[test]
fn mock_upstream_responds_in_order_to_split_and_pipelined_requests() {
    let kind = BackEnd::Upstream(Duration::from_millis(1));
    let mut upstream = MockBackend::bind(kind, Ipv4Addr::LOCALHOST.into()).unwrap();
    let mut client = TcpStream::connect(upstream.get_address().unwrap()).unwrap();
    let client_thread = thread::spawn(move || {
        let requests = "POST /z HTTP/1.1\r\nContent-Length: 4\r\n\r\n\r\n\r\nGET /a HTTP/1.1\r\nConnection: close\r\n\r\n";
        for part in [&requests[..9], &requests[9..]] {
            client.write_all(part.as_bytes()).unwrap();
            thread::sleep(Duration::from_millis(5));
        }
        std::io::read_to_string(client).unwrap()
    });
    while !client_thread.is_finished() {
        upstream.process_events().unwrap();
    }
    let responses = client_thread.join().unwrap();
    assert!(
        responses.contains(r#"{"path":"/z","stock":7}HTTP/1.1 200"#),
        "{responses}"
    );
    assert!(
        responses.ends_with(r#"{"path":"/a","stock":7}"#),
        "{responses}"
    );
}
