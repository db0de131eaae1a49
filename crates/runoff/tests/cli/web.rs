//! The `web/` jobs and the native bodies: their responses to external clients, and their failures.

use std::io::{self, Read, Write};
use std::thread;
use std::time::Duration;

use libtest_mimic::Trial;

use crate::fixtures::{ONE_ROUND, run_fake_runoff, run_one_round, run_runoff};
use crate::processes::{count_epoll_registrations, list_descriptor_targets};
use crate::serve::ServeProcess;
use crate::support::{
    IO_URING_RUNTIMES, assert_contains, assert_omits, collect_tests, has_io_uring,
    list_available_runtimes,
};

pub fn list_tests() -> Vec<Trial> {
    let mut tests = collect_tests![
        gateway_responds_with_cause_of_error,
        upstream_timeout_fails_cell,
        report_names_bridges_and_stores_no_key,
        io_uring_runtimes_register_no_socket_with_epoll if has_io_uring,
        selects_native_body_by_default_or_by_name,
        native_echo_handles_more_than_socket_buffer,
    ];
    tests.extend(external_tools::list_tests());
    tests
}

fn list_bridged_runtimes() -> Vec<&'static str> {
    let mut runtimes = list_available_runtimes();
    runtimes.retain(|&runtime| runtime != "threads");
    runtimes
}

fn gateway_responds_with_cause_of_error() {
    let server = ServeProcess::start_server("web/gateway --set delay=5s --set timeout=20ms");
    let send_post = |body: &str| {
        let mut client = server.connect_client();
        let head = format!(
            "POST / HTTP/1.1\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
            body.len()
        );
        client.write_all((head + body).as_bytes()).unwrap();
        client
    };
    for (body, status, cause) in [
        ("[1,", "HTTP/1.1 400", "JSON"),
        ("{}", "HTTP/1.1 504", "20ms"),
    ] {
        let response = io::read_to_string(send_post(body)).unwrap();
        assert!(
            response.starts_with(status) && response.contains(cause),
            "{response}"
        );
    }
    let mut status_line = [0; 12];
    send_post(&" ".repeat((1 << 20) + 1))
        .read_exact(&mut status_line)
        .unwrap();
    assert_eq!(&status_line, b"HTTP/1.1 413");
}

fn upstream_timeout_fails_cell() {
    let case = "web/gateway --set delay=2s --set timeout=5ms --set connections=4 --set rate=0 --set duration=20ms";
    let runtimes = list_bridged_runtimes().join(",");
    let output = run_runoff(&format!(
        "run {case} --workers 1 --runtime {runtimes} {ONE_ROUND}"
    ));
    for cell in output.expect_exit_code(1).read_cells() {
        assert_eq!(cell["status"], "failed", "{cell:?}");
        assert_contains(&cell["reason"], "504");
        assert_contains(&cell["reason"], "timeout");
    }
}

fn report_names_bridges_and_stores_no_key() {
    let case = "web/hello --set tls=yes --set duration=20ms --set connections=2 --workers 1";
    let output = run_one_round(&format!("{case} --runtime tokio,smol,threads"));
    let page = output.read_output_file("index.html");
    for expected in [
        "of tokio: hyper-util 0.1",
        "of smol: smol-hyper 0.1",
        "rustls 0.23",
        "no copy",
    ] {
        assert_contains(&page, expected);
    }
    assert_contains(&output.read_cells()[2]["reason"], "bridge");
    assert_eq!(output.sandbox.count_files("out"), 3);
    assert_omits(&output.read_output_file("run.jsonl"), "\"certificate\"");
}

/// A feature of monoio-compat would make every ring poll an epoll instance.
/// monoio's `poll-io` feature gives every ring an epoll instance, which only `bridge=poll` may use.
fn io_uring_runtimes_register_no_socket_with_epoll() {
    let control = ServeProcess::start_server("net/echo --runtime tokio");
    assert!(count_epoll_registrations(control.find_trial_pid()) > 0);
    for runtime in IO_URING_RUNTIMES {
        let server = ServeProcess::start_server(&format!("net/echo --runtime {runtime}"));
        let pid = server.find_trial_pid();
        assert_contains(&list_descriptor_targets(pid).join("\n"), "io_uring");
        assert_eq!(count_epoll_registrations(pid), 0, "{runtime}");
    }
}

fn selects_native_body_by_default_or_by_name() {
    let run_dry_run = |selection: &str| {
        run_runoff(&format!("run {selection} --dry-run"))
            .expect_exit_code(0)
            .stdout
    };
    assert_contains(&run_dry_run("net/idle"), "compio:body=native");
    assert_omits(&run_dry_run("net/idle --runtime compio,smol"), "native");
    let cells = run_fake_runoff(&format!(
        "run task/chain --runtime tokio:body=native {ONE_ROUND}"
    ))
    .read_cells();
    assert_eq!(cells[0]["status"], "unsupported");
    assert_contains(&cells[0]["reason"], "native body");
}

fn native_echo_handles_more_than_socket_buffer() {
    let payload = runoff_workload::payload(8 << 20);
    for runtime in list_bridged_runtimes()
        .into_iter()
        .filter(|&runtime| runtime != "monoio")
    {
        let args =
            format!("net/echo --set size=4KiB --set connections=1 --runtime {runtime}:body=native");
        let server = ServeProcess::start_server(&args);
        let client = server.connect_client();
        let mut response = vec![0; payload.len()];
        thread::scope(|scope| {
            scope.spawn(|| (&client).write_all(&payload).unwrap());
            // The delay lets the server fill its send buffer.
            thread::sleep(Duration::from_millis(100));
            (&client).read_exact(&mut response).unwrap();
        });
        assert!(response == *payload, "{runtime}");
    }
}

mod external_tools {
    use itertools::iproduct;

    use super::*;
    use crate::fixtures::create_sandbox;
    use crate::processes::{count_sockets, list_children};

    pub fn list_tests() -> Vec<Trial> {
        collect_tests![
            curl_and_h2load_get_correct_responses_from_every_stack,
            tls_uses_documented_parameters,
            timed_out_upstream_calls_leak_no_connections,
        ]
    }

    /// Runs the shell command `client` with the URL of `server` as its last argument. Returns its stdout.
    #[track_caller]
    fn run_client(client: &str, server: &ServeProcess) -> String {
        create_sandbox()
            .run_shell(&format!("{client} {}", server.endpoint))
            .expect_exit_code(0)
            .stdout
    }

    fn curl_and_h2load_get_correct_responses_from_every_stack() {
        let jobs = [
            ("web/hello", "", r#"{"message":"Hello, World!"}"#),
            (
                "web/gateway",
                r#"-d '{"id":"a","items":[{"sku":"b","quantity":3}]}'"#,
                r#"{"id":"a","items":1,"quantity":3,"stock":14}"#,
            ),
        ];
        for (runtime, (job, body_option, expected_body), protocol, tls) in
            iproduct!(list_bridged_runtimes(), jobs, ["h1", "h2"], ["no", "yes"])
        {
            let server = ServeProcess::start_server(&format!(
                "{job} --runtime {runtime} --set protocol={protocol} --set tls={tls}"
            ));
            assert_eq!(server.endpoint.starts_with("https://"), tls == "yes");
            let (curl_option, h2load_option, http_version) = match protocol {
                "h1" => ("--http1.1", "--h1", "1.1"),
                _ => ("--http2-prior-knowledge", "", "2"),
            };
            let curl = format!(
                "curl -sk --noproxy '*' -w '%{{http_version}}' {curl_option} {body_option}"
            );
            assert_contains(
                &run_client(&curl, &server),
                &format!("{expected_body}{http_version}"),
            );
            assert_contains(
                &run_client(&format!("h2load -n 24 -c 2 -m 3 {h2load_option}"), &server),
                "24 2xx",
            );
        }
    }

    fn tls_uses_documented_parameters() {
        let server = ServeProcess::start_server("web/hello --set tls=yes --set protocol=h2");
        let h2load_output = run_client("h2load -n 1", &server);
        for parameter in ["TLSv1.3", "TLS_AES_128_GCM_SHA256", "X25519"] {
            assert_contains(&h2load_output, parameter);
        }
        assert_contains(
            &run_client("curl -skv --stderr - --noproxy '*' -w '%{certs}'", &server),
            "ecdsa-with-SHA256",
        );
    }

    fn timed_out_upstream_calls_leak_no_connections() {
        let case = "web/gateway --set delay=10s --set timeout=2ms --set pool=4 --set protocol=h2";
        for runtime in list_bridged_runtimes() {
            let server = ServeProcess::start_server(&format!("{case} --runtime {runtime}"));
            assert_contains(&run_client("h2load -n 600 -c 2 -m 10", &server), "600 5xx");
            for pid in list_children(server.child.id()) {
                let socket_count = count_sockets(pid);
                assert!(socket_count < 40, "{runtime}: {socket_count}");
            }
        }
    }
}
