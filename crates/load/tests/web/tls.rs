//! Tests of the server name (SNI), ALPN, and failed handshakes.

use std::io::Read;
use std::sync::mpsc;

use runoff_load::{FailureKind, RequestFailure};
use runoff_workload::call::{Call, Version};

use crate::support::*;

fn create_tls_call(version: Version, host: Option<&str>) -> Call {
    Call {
        tls: true,
        headers: Vec::from_iter(host.map(|host| ("host".into(), host.into()))),
        ..create_contains_call(version, BODY)
    }
}

#[test]
fn takes_server_name_from_host_header() {
    let (sender, server_names) = mpsc::channel();
    // The server has no ALPN protocols, which is valid for HTTP/1.1.
    let address = start_tls_server(&[], move |stream| {
        sender
            .send(stream.conn.server_name().map(String::from))
            .ok();
        serve_http1(stream, |_| format_response(200, "", BODY));
    });
    for (host, expected) in [
        (None, Some("localhost")),
        (Some("api.test"), Some("api.test")),
        (Some("api.test:8443"), Some("api.test")),
        (Some("192.0.2.1:8443"), None),
        (Some("[2001:db8::1]"), None),
        (Some("[2001:db8::1]:8443"), None),
    ] {
        assert_no_failures(&run_load(create_tls_call(Version::H1, host), address).unwrap());
        assert_eq!(
            server_names.recv().unwrap().as_deref(),
            expected,
            "{host:?}"
        );
    }
    let error = expect_error(create_tls_call(Version::H1, Some("no name")), address);
    assert!(error.summary.contains("Host header") && !error.summary.contains("no name"));
    assert_eq!(error.detail, "the Host header is `no name`");
}

#[test]
fn reports_alpn_mismatch() {
    for (version, protocols, offered, detail) in [
        (
            Version::H2,
            &[][..],
            "h2",
            "the server selected no protocol",
        ),
        (Version::H2, &["http/1.1"], "h2", "no_application_protocol"),
        (Version::H1, &["h2"], "http/1.1", "no_application_protocol"),
    ] {
        let address = start_tls_server(protocols, |stream| serve_http1(stream, |_| ""));
        let error = expect_error(create_tls_call(version, None), address);
        let expected = format!("did not accept {offered} in the TLS handshake (ALPN mismatch");
        assert!(error.summary.contains(&expected), "{error:?}");
        assert!(error.detail.contains(detail), "{error:?}");
    }
}

#[test]
fn counts_failed_handshake_as_failed_request_with_cause() {
    let trusted_identity = rcgen::generate_simple_self_signed([Call::HOST.into()]).unwrap();
    let untrusted_server = start_tls_server(&[], drop);
    let closing_server = start_server(|mut stream| drop(stream.read(&mut [0; 4096])));
    for version in [Version::H1, Version::H2] {
        for (address, cause) in [
            (untrusted_server, "invalid peer certificate"),
            (closing_server, "the server closed"),
        ] {
            let call = Call {
                tls: true,
                ..create_call(version, 1)
            };
            let mut generator =
                connect_generator(call, address, 1, Some(trusted_identity.cert.der())).unwrap();
            let report = measure_period(&mut generator).unwrap();
            let RequestFailure { kind, detail } = report.find_most_frequent_failure().unwrap();
            assert_eq!(
                (*kind, report.success_count),
                (FailureKind::TlsHandshake, 0)
            );
            assert!(detail.as_ref().unwrap().starts_with(cause), "{detail:?}");
        }
    }
}
