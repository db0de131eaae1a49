//! Text from a server appears only in the detail of an error, never in the summary that is stored.

use h2::Reason;
use runoff_load::FailureKind;
use runoff_workload::call::{Call, Version};

use crate::support::*;

#[test]
fn omits_response_text_from_error_summary() {
    let exact_call = create_call(Version::H1, 1);
    let contains_call = create_contains_call(Version::H1, "token");
    let cases: [(&Call, Vec<u8>, &str, &str); 7] = [
        (
            &exact_call,
            format_response(200, "", "ri\x1bht"),
            "first difference at byte 2",
            "expected `right`, got `ri\\x1bht`",
        ),
        (
            &exact_call,
            format_response(200, "", "rig"),
            "first difference at byte 3",
            "expected `right`, got `rig`",
        ),
        (
            &exact_call,
            format_response(201, "", "secret"),
            "expected status 200, got 201",
            "the body was `secret`",
        ),
        (
            &exact_call,
            format_response(301, "Location: /docs/\r\n", ""),
            "expected status 200, got 301",
            "Location was `/docs/`, and the body was empty",
        ),
        (
            &exact_call,
            "secret\r\n".into(),
            "not valid HTTP/1.1: invalid HTTP version",
            "got `secret\\r\\n`",
        ),
        (
            &contains_call,
            format_response(200, "", "secret"),
            "the body does not include the text of `contains`",
            "expected `token`, and the body was `secret`",
        ),
        (
            &contains_call,
            format_response(200, "Content-Encoding: gzip\r\n", "token and more"),
            "the body is not valid in its Content-Encoding",
            "invalid gzip header",
        ),
    ];
    for (call, response, reason, detail) in cases {
        let error = expect_error(
            call.clone(),
            start_scripted_server(move |_| response.clone()),
        );
        let summary = format!("the server sent a wrong response ({reason})");
        assert_eq!((&*error.summary, &*error.detail), (&*summary, detail));
    }
}

#[test]
fn reports_location_of_http2_redirect() {
    let address = start_http2_server(|peer, stream_id| {
        peer.send_head(stream_id, &[(":status", "308"), ("location", "/docs/")]);
        peer.send_last_data(stream_id, b"moved");
    });
    let error = expect_error(create_call(Version::H2, 1), address);
    assert!(error.summary.ends_with("(expected status 200, got 308)"));
    assert_eq!(
        error.detail,
        "Location was `/docs/`, and the body was `moved`"
    );
}

#[test]
fn counts_failures_by_kind_with_one_example() {
    let unavailable_server =
        start_scripted_server(|index| format_response(503, "", format!("secret {index}")));
    let go_away_server =
        start_http2_server(|peer, _| peer.send_go_away(0, Reason::ENHANCE_YOUR_CALM, "secret"));
    for (version, address, kind, unserved_count) in [
        (Version::H1, unavailable_server, FailureKind::Status(503), 0),
        (Version::H2, go_away_server, FailureKind::GoAway, 1),
    ] {
        let report = run_load(create_call(version, 1), address).unwrap();
        let [(example, count)] = &report.failures_by_kind[..] else {
            panic!("{:?}", report.failures_by_kind)
        };
        assert_eq!((example.kind, *count), (kind, report.failure_count));
        assert!(example.detail.as_ref().unwrap().contains("secret"));
        assert_eq!(
            (report.success_count, report.unserved_connections),
            (0, unserved_count)
        );
    }
}
