//! HTTP server behaviour that the load generator has to handle or to report.

use std::time::Duration;

use libtest_mimic::Trial;

use crate::fixtures::create_sandbox;
use crate::fixtures::http_server::{SERVER_COMMAND, create_server_sandbox};
use crate::support::{
    CommandOutput, assert_contains, assert_omits, assert_snapshot, collect_tests,
    measure_with_retries,
};

const RUN_ARGS: &str =
    "run --quick --oversubscribe --out out --rounds 1 --budget 1h --set warm_up=1ms";

pub fn list_tests() -> Vec<Trial> {
    let mut tests = collect_tests![
        counts_rejected_requests_in_closed_loop,
        counts_rejected_requests_at_fixed_rate,
        measures_response_size,
        counts_connections_without_response,
        stores_no_part_of_response,
        rejects_load_host_with_different_version,
    ];
    tests.extend(external_tools::list_tests());
    tests
}

/// Runs one round of the test server for each of `servers`: pairs of a name and the server's options.
fn run_test_servers(servers: &[(&str, &str)], options: &str) -> CommandOutput {
    let mut args = format!("{RUN_ARGS} {options}");
    for (name, server_options) in servers {
        args += &format!(" --server '{name}={SERVER_COMMAND} {server_options}'");
    }
    create_server_sandbox().run_runoff(&args)
}

/// In a closed loop the fraction follows from the server's counter alone.
fn counts_rejected_requests_in_closed_loop() {
    let output = run_test_servers(
        &[("faulty", "reject_every=4")],
        "--set connections=1 --set duration=300ms",
    );
    let failed_fraction = output.read_metric("faulty", "missed");
    assert!((0.2..0.3).contains(&failed_fraction), "{failed_fraction}");
}

/// At a fixed rate, a request that a busy machine delays beyond the trial's end also counts as failed.
fn counts_rejected_requests_at_fixed_rate() {
    measure_with_retries(
        Duration::from_millis(200),
        |duration| {
            let options = format!("--set connections=1 --set rate=500 --set duration={duration:?}");
            run_test_servers(&[("faulty", "reject_every=4")], &options)
                .read_metric("faulty", "missed")
        },
        |failed_fraction| (0.2..0.3).contains(failed_fraction),
    );
}

fn measures_response_size() {
    let output = run_test_servers(
        &[("full", "body=four"), ("empty", "body=")],
        "--set connections=1 --set duration=50ms",
    );
    assert_eq!(
        ["full", "empty"].map(|name| output.read_metric(name, "response_size")),
        [4.0, 0.0]
    );
}

fn counts_connections_without_response() {
    for rate in ["0", "1k"] {
        let options = format!("--set connections=16 --set rate={rate} --set duration=300ms");
        let output =
            run_test_servers(&[("limited", "max_connections=3")], &options).expect_exit_code(0);
        assert_eq!(output.read_metric("limited", "unserved_connections"), 13.0);
        let cell = &output.read_cells()[0];
        assert_eq!(cell["status"], "invalid");
        assert_contains(&cell["reason"], "13 of ");
    }
}

/// runoff retries the status 503 until the `startup` timeout, within which both servers must respond.
fn stores_no_part_of_response() {
    let secrets = "location=/?code=swordfish body=token=hunter2";
    let [redirect, unavailable] = [302, 503].map(|status| format!("status={status} {secrets}"));
    let servers = [("redirect", &*redirect), ("unavailable", &*unavailable)];
    let output = measure_with_retries(
        Duration::from_secs(1),
        |timeout| {
            run_test_servers(
                &servers,
                &format!("--set connections=1 --set startup={timeout:?}"),
            )
        },
        |output| {
            let reasons = output.read_column("reason");
            reasons[0].contains("expected status 200, got 302")
                && reasons[1].contains("no correct response (status 503)")
        },
    );
    let output = output.expect_exit_code(1);
    for secret in ["hunter2", "swordfish"] {
        assert_omits(&output.read_all_output_files(), secret);
    }
}

/// This `ssh` connects to nothing. It prints the description of the local build, with an older version.
fn rejects_load_host_with_different_version() {
    let sandbox = create_sandbox();
    let version = env!("CARGO_PKG_VERSION");
    let substitution = format!(r#"s/"version":"{version}"/"version":"0.0.9"/"#);
    sandbox.write_script(
        "bin/ssh",
        &format!(
            "'{}' __describe | sed '{substitution}'",
            sandbox.executable().display()
        ),
    );
    let sandbox = sandbox
        .clone()
        .with_search_path(&sandbox.resolve_path("bin"));
    let transcript = sandbox.expect_rejection("run net/echo --load-host box --out out");
    assert_contains(&transcript, "0.0.9");
    assert_snapshot("load_host_version", &transcript);
}

mod external_tools {
    use runoff_results::TrialOutcome;
    use runoff_results::metric::MISSED;

    use super::*;

    pub fn list_tests() -> Vec<Trial> {
        collect_tests![
            nginx_default_limits_cause_no_failed_request_over_http2,
            graceful_connection_close_causes_no_failed_request,
            matches_decompressed_body_and_measures_transferred_size,
        ]
    }

    /// Runs a Node.js server in this `mode` for each of `server_arguments`, which is also its name.
    fn run_node_servers(mode: &str, server_arguments: &[&str], options: &str) -> CommandOutput {
        let sandbox = create_sandbox();
        sandbox.write_file("server.cjs", include_str!("fixtures/node_server.js"));
        let mut args = format!("{RUN_ARGS} {options}");
        for argument in server_arguments {
            args += &format!(" --server '{argument}=node server.cjs {mode} {{port}} {argument}'");
        }
        sandbox.run_runoff(&args).expect_exit_code(0)
    }

    /// Asserts that no trial had a failed request, and that each had at least `min_response_count` responses.
    #[track_caller]
    fn assert_no_failed_requests(output: &CommandOutput, min_response_count: u64) {
        for trial in output.read_run().trials {
            let TrialOutcome::Ok {
                operation_count,
                metrics,
                ..
            } = &trial.outcome
            else {
                panic!("{trial:?}\n{}", output.stderr);
            };
            assert!(
                metrics[&MISSED] == 0.0 && *operation_count >= min_response_count,
                "{trial:?}"
            );
        }
    }

    fn nginx_default_limits_cause_no_failed_request_over_http2() {
        for (listen_options, tls) in [("http2", "no"), ("ssl http2", "yes")] {
            let sandbox = create_sandbox();
            sandbox.write_file("template.conf", include_str!("fixtures/nginx.conf"));
            let openssl = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \
                -subj /CN=localhost -keyout key.pem -out certificate.pem";
            sandbox.run_shell(openssl).expect_exit_code(0);
            let server = format!(
                "nginx=sed 's/LISTEN/{{port}} {listen_options}/' template.conf > nginx.conf && \
                 exec /usr/sbin/nginx -p \"$PWD\" -c nginx.conf -e stderr"
            );
            let mut command = sandbox.create_runoff_command(&format!(
                "{RUN_ARGS} --set protocol=h2 --set tls={tls} --set connections=4 --set duration=1s \
                 --set contains=ok --set depth=1 --set depth=8 --server"
            ));
            assert_no_failed_requests(
                &sandbox.run_command(command.arg(server)).expect_exit_code(0),
                1,
            );
        }
    }

    /// The server closes a connection after 10 responses, so over 20 responses span several connections.
    fn graceful_connection_close_causes_no_failed_request() {
        for (mode, protocol) in [("close", "h1"), ("goaway", "h2")] {
            let options = format!(
                "--set protocol={protocol} --set depth=4 --set connections=1 --set rate=100 --set duration=1s"
            );
            assert_no_failed_requests(&run_node_servers(mode, &["node"], &options), 21);
        }
    }

    fn matches_decompressed_body_and_measures_transferred_size() {
        let encodings = ["gzip", "deflate", "br", "zstd"];
        let options = "--set contains=last --set connections=1 --set duration=100ms";
        let output = run_node_servers("compress", &encodings, options);
        assert_no_failed_requests(&output, 1);
        for encoding in encodings {
            assert_eq!(
                output.read_metric(encoding, "response_size").to_string(),
                output.sandbox.read_file(encoding)
            );
            assert_eq!(output.read_metric(encoding, "unserved_connections"), 0.0);
        }
    }
}
