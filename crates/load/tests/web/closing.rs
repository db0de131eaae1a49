//! Tests how the client closes a connection without keep-alive.

use std::io::{self, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use runoff_workload::call::{Call, Version};

use crate::support::*;

/// Responds to one request, and reads to EOF. Over TLS, EOF without close_notify is an error.
/// Returns whether the client announced the close with `Connection: close` or GOAWAY.
fn serve_one_request(version: Version, stream: impl Read + Write) -> io::Result<bool> {
    if version == Version::H1 {
        let mut reader = BufReader::new(stream);
        let head = read_head(&mut reader).unwrap_or_default();
        reader
            .get_mut()
            .write_all(&format_response(200, "", BODY))?;
        let remaining_input = io::read_to_string(reader)?;
        return Ok(head.contains("\r\nConnection: close\r\n") && remaining_input.is_empty());
    }
    let mut peer = Http2Peer::new(stream);
    let mut has_go_away = false;
    while let Some(frame) = peer.read_frame()? {
        match frame.kind {
            HEADERS if frame.stream_id == 1 => peer.send_correct_response(1),
            HEADERS | RST_STREAM => return Ok(false),
            GOAWAY => has_go_away = frame.payload[4..] == [0; 4],
            _ => {}
        }
    }
    Ok(has_go_away)
}

/// Asserts that the server reported a graceful close for the connection of each request.
fn assert_graceful_closes(call: Call, address: SocketAddr, results: &Receiver<io::Result<bool>>) {
    let call = Call {
        keep_alive: false,
        ..call
    };
    let mut generator = connect_generator(call, address, 1, None).unwrap();
    let report = measure_period(&mut generator).unwrap();
    assert_no_failures(&report);
    // One more for the request that opened the first connection.
    for _ in 0..=report.success_count {
        let result = results.recv_timeout(Duration::from_secs(60)).unwrap();
        assert!(result.unwrap());
    }
}

#[test]
fn announces_close_in_http_before_fin() {
    for version in [Version::H1, Version::H2] {
        let (sender, results) = mpsc::channel();
        let address =
            start_server(move |stream| drop(sender.send(serve_one_request(version, stream))));
        assert_graceful_closes(create_contains_call(version, BODY), address, &results);
    }
}

#[test]
fn sends_close_notify_before_closing_tls_connection() {
    for version in [Version::H1, Version::H2] {
        let (sender, results) = mpsc::channel();
        let serve = move |stream| drop(sender.send(serve_one_request(version, stream)));
        let call = Call {
            tls: true,
            ..create_contains_call(version, BODY)
        };
        assert_graceful_closes(call, start_tls_server(&["h2", "http/1.1"], serve), &results);
    }
}

/// Counts the client sockets in TIME_WAIT whose peer was `server`.
#[cfg(target_os = "linux")]
fn count_time_wait_ports(server: SocketAddr) -> usize {
    let pattern = format!(":{:04X} 06 ", server.port());
    let table = std::fs::read_to_string("/proc/net/tcp").unwrap();
    let rows = table.lines().filter(|row| row.contains(&pattern));
    let local_addresses = rows.filter_map(|row| row.split_whitespace().nth(1));
    local_addresses
        .collect::<std::collections::HashSet<_>>()
        .len()
}

#[test]
#[cfg(target_os = "linux")]
fn bounds_client_ports_in_time_wait_for_active_and_passive_close() {
    for (header, request_count, max_ports) in
        [("Connection: close\r\n", 1000, 100), ("", 10_000, 8192)]
    {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        // The server handles one connection at a time, until the client has closed it.
        std::thread::spawn(move || {
            // Past its budget, the client sends FIN and then a reset. A server's FIN between the two would
            // still put the port in TIME_WAIT, so each socket stays open for a few more connections.
            let mut recent_streams = std::collections::VecDeque::new();
            for stream in listener.incoming().flatten() {
                let mut reader = BufReader::new(&stream);
                read_head(&mut reader);
                (&stream)
                    .write_all(&format_response(200, header, BODY))
                    .ok();
                if !header.is_empty() {
                    stream.shutdown(Shutdown::Write).ok();
                }
                io::read_to_string(reader).ok();
                recent_streams.push_front(stream);
                recent_streams.truncate(64);
            }
        });
        let call = Call {
            keep_alive: false,
            ..create_call(Version::H1, 1)
        };
        let mut generator = connect_generator(call, address, 32, None).unwrap();
        let mut response_count = 0;
        while response_count < request_count {
            let report = measure_period(&mut generator).unwrap();
            assert!(report.success_count > 0, "{:?}", report.failures_by_kind);
            response_count += report.success_count;
        }
        let port_count = count_time_wait_ports(address);
        assert!(port_count <= max_ports, "{port_count} with {header:?}");
    }
}
