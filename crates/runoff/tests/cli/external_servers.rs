//! `--server`: requests to external servers, their metrics, their failures and their reuse.

use std::net::TcpListener;
use std::time::Duration;

use itertools::Itertools;
use libtest_mimic::Trial;
use serde_json::json;

use crate::artifacts::{WORKSPACE_ROOT, find_executable};
use crate::fixtures::http_server::{
    HELPER_CPU_PER_REQUEST, HELPER_MEMORY_BYTES, LIGHT_LOAD, SEQUENTIAL_TRIALS, SERVER_COMMAND,
    create_server_sandbox, list_server_pids, read_events,
};
use crate::processes::is_running;
use crate::support::{
    CommandOutput, CsvRow, Sandbox, assert_contains, assert_omits, assert_snapshot,
    assert_verified, collect_tests, measure_with_retries, wait_for_value, wait_until,
};
use crate::usage::collect_rejections;

pub fn list_tests() -> Vec<Trial> {
    let mut tests = collect_tests![
        faulty_server_fails_only_its_own_cell,
        reports_cause_of_startup_timeout,
        sends_configured_request_and_stores_no_secret,
        includes_helper_process_in_metrics,
        never_connects_to_port_of_foreign_process,
        daemon_survives_neither_exit_nor_kill_of_run,
        reuses_slow_server_and_pauses_it_between_rounds,
        restarts_slow_servers_that_cannot_coexist,
        resume_requires_same_suite_servers_and_files,
        rejects_invalid_request_or_server,
        runs_axum_example,
    ];
    tests.extend(external_tools::list_tests());
    tests
}

/// Runs `round_count` rounds of light load with the additional `options`.
pub fn run_servers(sandbox: &Sandbox, round_count: usize, options: &str) -> CommandOutput {
    sandbox.run_runoff(&format!(
        "run --quick --budget 1h --rounds {round_count} {LIGHT_LOAD} {options}"
    ))
}

#[track_caller]
fn assert_servers_exited(sandbox: &Sandbox) {
    let pids = list_server_pids(sandbox.directory());
    assert!(!pids.is_empty() && !pids.into_iter().any(is_running));
}

fn sends_configured_request_and_stores_no_secret() {
    let sandbox = create_server_sandbox();
    sandbox.write_file("order.JSON", "\u{feff}{\"pin\": 424242}");
    let request = "--set method=post --set 'path=/orders?key=hunter2' --set body=@order.JSON \
        --set 'header=X-Key: swordfish, 1' --set 'header=host:shop' --set contains=stock";
    let server =
        format!("--server 'tokio={SERVER_COMMAND} upstream={{upstream}} password=opensesame'");
    let output = run_servers(&sandbox, 1, &format!("{server} {request}")).expect_exit_code(0);
    let case = &output.read_run().plan.cases[0];
    let event = read_events(sandbox.directory()).pop().unwrap();
    let expected = json!({
        "pid": event["pid"],
        "method": "POST",
        "path": "/orders?key=hunter2",
        "headers": {"Host": "shop", "X-Key": "swordfish, 1", "Content-Type": "application/json", "Content-Length": "15"},
        "body": b"{\"pin\": 424242}",
        "cpus": case.cpus.workers,
    });
    assert_eq!(event, expected);
    assert_eq!(
        case.iter_verdict_metrics()
            .map(|name| name.as_str())
            .collect_vec(),
        ["throughput", "cpu_per_op", "peak_memory"]
    );

    let citation = sandbox
        .run_runoff("cite out web/custom")
        .expect_exit_code(0)
        .stdout;
    for expected in [
        "POST /orders",
        "HTTP/1.1",
        "| Server |",
        "X-Key: VALUE",
        "--server tokio=COMMAND",
    ] {
        assert_contains(&citation, expected);
    }
    let shared_text = output.read_all_output_files() + &citation;
    for secret in [
        "hunter2",
        "swordfish",
        "424242}",
        "opensesame",
        "server.script",
    ] {
        assert_omits(&shared_text, secret);
    }
}

fn includes_helper_process_in_metrics() {
    let args = format!("run --rounds 1 {LIGHT_LOAD} --server 'tree={SERVER_COMMAND} helper'");
    let output = create_server_sandbox()
        .run_runoff(&args.replace("20ms", "200ms"))
        .expect_exit_code(0);
    // Only the helper reads a clock in a loop.
    assert!(output.read_run().counts[0].syscalls["clock_gettime"] > 10.0);
    assert!(
        output.read_metric("tree", "cpu_per_op") > 0.9 * HELPER_CPU_PER_REQUEST.as_nanos() as f64
    );
    assert!(output.read_metric("tree", "peak_memory") > HELPER_MEMORY_BYTES as f64);
}

struct ServerFault {
    name: &'static str,
    command: &'static str,
    /// Part of the reason that the run stores.
    stored_text: &'static str,
    /// Output of the server, which only the terminal may show.
    private_text: &'static str,
}

/// The faults that runoff detects only when the `startup` timeout expires.
const TIMEOUT_FAULTS: [ServerFault; 2] = [
    ServerFault {
        name: "silent",
        command: "echo initializing; sleep 60",
        stored_text: "the server did not listen within",
        private_text: "initializing",
    },
    ServerFault {
        name: "wrong-port",
        command: "echo starting elsewhere; test-server port=0",
        stored_text: "the server listens on port",
        private_text: "starting elsewhere",
    },
];

const IMMEDIATE_FAULTS: [ServerFault; 5] = [
    ServerFault {
        name: "exits",
        command: "echo no config >&2; exit 3",
        stored_text: "exit status 3",
        private_text: "no config",
    },
    ServerFault {
        name: "typo",
        command: "./gatewya {port}",
        stored_text: "exit status 127",
        private_text: "gatewya",
    },
    ServerFault {
        name: "wrong-status",
        command: "test-server port={port} status=404 body=no-such-item",
        stored_text: "expected status 200, got 404",
        private_text: "no-such-item",
    },
    ServerFault {
        name: "crashes",
        command: "test-server port={port} exit_at_request=3",
        stored_text: "exit status 7",
        private_text: "fatal storage error",
    },
    ServerFault {
        name: "echo",
        command: "test-server port={port} status=400 echo",
        stored_text: "expected status 200, got 400",
        private_text: "rejected: swordfishletmein",
    },
];

fn format_server_options(faults: &[ServerFault]) -> String {
    faults
        .iter()
        .map(|fault| format!("--server '{}={}'", fault.name, fault.command))
        .join(" ")
}

/// Asserts that each of `cells` failed with the corresponding entry of `faults`, and that no server remains.
#[track_caller]
fn assert_faults_reported(output: &CommandOutput, cells: &[CsvRow], faults: &[ServerFault]) {
    let stored_text = output.read_all_output_files();
    for (cell, fault) in cells.iter().zip_eq(faults) {
        assert_eq!(cell["status"], "failed", "{cell:?}");
        assert_contains(&cell["reason"], fault.stored_text);
        let label = format!("{}: ", fault.name);
        let is_printed = output
            .stderr
            .lines()
            .any(|line| line.contains(&label) && line.contains(fault.private_text));
        assert!(is_printed, "{}: {}", fault.name, output.stderr);
        assert_omits(&stored_text, fault.private_text);
    }
    assert_servers_exited(&output.sandbox);
}

fn faulty_server_fails_only_its_own_cell() {
    let servers = format_server_options(&IMMEDIATE_FAULTS);
    let parameters = "--set 'header=X-Key: swordfish' --set body=letmein";
    let output = run_servers(
        &create_server_sandbox(),
        1,
        &format!("{parameters} --server 'healthy={SERVER_COMMAND}' {servers}"),
    );
    let output = output.expect_exit_code(1);
    let cells = output.read_cells();
    assert_verified(&cells[..1]);
    assert_faults_reported(&output, &cells[1..], &IMMEDIATE_FAULTS);
    assert_omits(&output.read_all_output_files(), "swordfish");
}

/// On a busy machine, a short timeout can expire before a server has printed or bound its port.
fn reports_cause_of_startup_timeout() {
    let servers = format_server_options(&TIMEOUT_FAULTS);
    let (timeout, output) = measure_with_retries(
        Duration::from_secs(1),
        |timeout| {
            let options = format!("--set startup={timeout:?} {servers}");
            (timeout, run_servers(&create_server_sandbox(), 1, &options))
        },
        |(_, output)| {
            TIMEOUT_FAULTS.iter().all(|fault| {
                output.stderr.contains(fault.stored_text)
                    && output.stderr.contains(fault.private_text)
            })
        },
    );
    let output = output.expect_exit_code(1);
    let cells = output.read_cells();
    assert_faults_reported(&output, &cells, &TIMEOUT_FAULTS);
    assert_contains(
        &cells[0]["reason"],
        &format!("did not listen within {timeout:?}"),
    );
    assert_contains(&cells[1]["reason"], "have it listen on {port}");
}

fn never_connects_to_port_of_foreign_process() {
    let sandbox = create_server_sandbox();
    let child = sandbox.spawn_runoff(&format!(
        "run --quick {LIGHT_LOAD} --server 'late=echo {{port}} > port; sleep 60'"
    ));
    let port: u16 = wait_for_value("the port", || {
        sandbox.read_file_or_empty("port").trim().parse().ok()
    });
    let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
    let output = sandbox.wait_for_output(child).expect_exit_code(1);
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
    assert_snapshot(
        "foreign_listener",
        &output.read_cells()[0]["reason"].replace(&port.to_string(), "[PORT]"),
    );
}

/// The daemon blocks SIGTERM.
fn daemon_survives_neither_exit_nor_kill_of_run() {
    let server = format!("--server 'daemon={SERVER_COMMAND} daemon'");
    let sandbox = create_server_sandbox();
    run_servers(&sandbox, 1, &server).expect_exit_code(0);
    assert_servers_exited(&sandbox);

    let sandbox = create_server_sandbox();
    let mut child = sandbox.spawn_runoff(&format!(
        "run --quick --budget 1h {} {server}",
        LIGHT_LOAD.replace("=1ms", "=30s")
    ));
    wait_until("a request", || read_events(sandbox.directory()).len() >= 2);
    child.kill().unwrap();
    child.wait().unwrap();
    let daemon_pid = list_server_pids(sandbox.directory())[0];
    wait_until("the daemon to exit", || !is_running(daemon_pid));
}

/// The options for the servers `a` and `b`, which start slowly enough to be reused.
pub fn format_slow_servers(server_options: &str) -> String {
    ["a", "b"]
        .map(|name| format!("--server '{name}={SERVER_COMMAND} startup_ms=500 {server_options}'"))
        .join(" ")
}

/// One start serves three rounds, so each server starts once for the pilot and twice in four rounds.
fn reuses_slow_server_and_pauses_it_between_rounds() {
    let sandbox = create_server_sandbox();
    let options = format!("{SEQUENTIAL_TRIALS} {}", format_slow_servers("log_peers"));
    let output = run_servers(&sandbox, 4, &options).expect_exit_code(0);
    assert_eq!(list_server_pids(sandbox.directory()).len(), 6);
    let events = read_events(sandbox.directory());
    let peer_states = events
        .iter()
        .filter_map(|event| event["peers"].as_array())
        .flatten();
    assert_eq!(peer_states.dedup().collect_vec(), ["T"]);
    assert!((output.read_metric("b", "reused") - 0.5).abs() < 0.01);
    assert_servers_exited(&sandbox);
}

fn restarts_slow_servers_that_cannot_coexist() {
    run_servers(
        &create_server_sandbox(),
        2,
        &format!("{SEQUENTIAL_TRIALS} {}", format_slow_servers("exclusive")),
    )
    .expect_exit_code(0);
}

fn resume_requires_same_suite_servers_and_files() {
    let sandbox = create_server_sandbox();
    let suite = format!(
        "[[server]]\nname = 'a'\ncommand = '{SERVER_COMMAND}'\nenv = {{ TOKEN = 'correct-horse' }}\n\
         [[case]]\njob = 'web/custom'\nbody = '@body'\n"
    );
    sandbox.write_file("suite.toml", suite);
    sandbox.write_file("body", b"\xff\0");
    let output = run_servers(&sandbox, 2, "--suite suite.toml").expect_exit_code(0);
    let events = read_events(sandbox.directory());
    assert_eq!(events[0]["token"], "correct-horse");
    assert_eq!(events[1]["body"], json!([0xff, 0]));
    assert_omits(&output.read_all_output_files(), "horse");

    sandbox.truncate_after_trials(1);
    let resume_args = "run --resume --out out --suite suite.toml";
    let mut transcript = sandbox.expect_rejection("run --resume --out out");
    for name in ["body", "server.script"] {
        let original = std::fs::read(sandbox.resolve_path(name)).unwrap();
        sandbox.write_file(name, "#!edited");
        transcript += &format!(
            "After an edit of {name}:\n{}",
            sandbox.expect_rejection(resume_args)
        );
        sandbox.write_file(name, original);
    }
    assert_eq!(
        sandbox
            .run_runoff(resume_args)
            .expect_exit_code(0)
            .read_cells()[0]["rounds"],
        "2"
    );
    assert_snapshot("resume_with_wrong_server", &transcript);
}

fn rejects_invalid_request_or_server() {
    let arg_lists = [
        "--set path=orders",
        "--set 'path=/a b'",
        "--set header=token",
        "--set header=Content-Length:3",
        "--set body=@nothing.json",
        "--set body=@/dev/zero",
        "--server a=true",
        "--server ./gateway",
        "net/echo",
    ]
    .map(|options| format!("run --oversubscribe --server a=./server {options}"));
    let transcript = collect_rejections(&arg_lists) + &collect_rejections(&["run web/custom"]);
    assert_snapshot("bad_requests", &transcript);
}

fn runs_axum_example() {
    let executable = find_executable("bin", "axum-server");
    let server = format!("--server 'axum={} --port {{port}}'", executable.display());
    let body = format!("--set 'body=@{WORKSPACE_ROOT}/examples/axum-server/order.json'");
    let options =
        format!("{server} --set method=POST --set path=/orders {body} --set contains=680");
    assert_verified(
        &run_servers(&create_server_sandbox(), 1, &options)
            .expect_exit_code(0)
            .read_cells(),
    );
}

mod external_tools {
    use super::*;

    pub fn list_tests() -> Vec<Trial> {
        collect_tests![runs_nginx_and_node_examples]
    }

    fn runs_nginx_and_node_examples() {
        let options =
            format!("--suite '{WORKSPACE_ROOT}/examples/servers/suite.toml' --set rate=0");
        let output = run_servers(&create_server_sandbox(), 1, &options).expect_exit_code(0);
        for server in ["nginx", "node"] {
            assert!(output.read_metric(server, "throughput") > 0.0);
        }
    }
}
