//! The lifetime, the output and the memory accounting of an external server.

use std::process::Child;

use libtest_mimic::Trial;
use nix::sys::signal::Signal;

use crate::external_servers::{format_slow_servers, run_servers};
use crate::fixtures::http_server::{
    LIGHT_LOAD, MEMORY_MODE_BYTES, SEQUENTIAL_TRIALS, SERVER_COMMAND, create_server_sandbox,
    list_server_pids, read_events,
};
use crate::processes::{find_descendants, is_running, read_process_state, send_signal};
use crate::support::{
    Sandbox, assert_contains, assert_omits, assert_snapshot, collect_tests, wait_until,
};

pub fn list_tests() -> Vec<Trial> {
    collect_tests![
        servers_exit_after_sigkill_of_supervisor_or_harness,
        sigint_ends_run_with_stopped_supervisors,
        prints_failed_server_output_without_storing_it,
        failed_counting_trial_loses_only_counts,
        prints_wrong_response_without_storing_it,
        disk_error_in_server_output_fails_only_its_cell,
        keeps_tail_of_server_output_without_using_disk,
        accepts_suite_with_crlf_line_endings,
        peak_memory_excludes_mapped_files_and_includes_freed_memory,
    ]
}

/// Starts a run with two daemons that block SIGTERM. Returns when the first is paused and the second is
/// under load.
fn start_daemon_run(sandbox: &Sandbox) -> Child {
    let servers = format_slow_servers("daemon hang_if_second");
    let child = sandbox.spawn_runoff(&format!(
        "run --quick --rounds 2 {LIGHT_LOAD} {SEQUENTIAL_TRIALS} {servers}"
    ));
    wait_until("a request to the second server", || {
        sandbox.has_file("hanging")
    });
    let server_pids = list_server_pids(sandbox.directory());
    // The first two processes served the pilot.
    assert_eq!(server_pids.len(), 4);
    assert_eq!(read_process_state(server_pids[2]), Some('T'));
    child
}

#[track_caller]
fn wait_for_servers_to_exit(sandbox: &Sandbox) {
    let server_pids = list_server_pids(sandbox.directory());
    wait_until("the servers to exit", || {
        !server_pids.iter().copied().any(is_running)
    });
}

fn servers_exit_after_sigkill_of_supervisor_or_harness() {
    for (pattern, kills_harness) in [
        (Some("__server"), false),
        (None, true),
        (Some("runoff"), true),
        (Some("__reaper"), true),
    ] {
        let sandbox = create_server_sandbox();
        let mut child = start_daemon_run(&sandbox);
        let mut target_pids =
            pattern.map_or(Vec::new(), |pattern| find_descendants(child.id(), pattern));
        assert!(pattern.is_none() || target_pids.len() >= 2, "{pattern:?}");
        target_pids.extend(kills_harness.then_some(child.id()));
        // A stopped target cannot react to the death of another, and a stopped harness cannot clean up.
        send_signal(&[child.id()], Signal::SIGSTOP);
        send_signal(&target_pids, Signal::SIGSTOP);
        send_signal(&target_pids, Signal::SIGKILL);
        wait_for_servers_to_exit(&sandbox);
        child.kill().unwrap();
        child.wait().unwrap();
    }
}

fn sigint_ends_run_with_stopped_supervisors() {
    let sandbox = create_server_sandbox();
    let mut child = start_daemon_run(&sandbox);
    for pattern in ["__server", "__reaper"] {
        send_signal(&find_descendants(child.id(), pattern), Signal::SIGSTOP);
    }
    send_signal(&[child.id()], Signal::SIGINT);
    wait_until("the run to exit", || child.try_wait().unwrap().is_some());
    sandbox.wait_for_output(child).expect_exit_code(130);
    wait_for_servers_to_exit(&sandbox);
}

fn prints_failed_server_output_without_storing_it() {
    let server = r#"--server 'a=printf "%s\033[2J\n" positional-secret -poption-secret "$DATABASE_URL" | cut -d/ -f3 | cut -d@ -f1; exit 1'"#;
    // The server fails in a trial, in a pilot, and in the trial that chooses the rates of a sweep.
    for options in ["--set warm_up=1ms", "", "--set rate=sweep"] {
        let sandbox = create_server_sandbox()
            .with_variable("DATABASE_URL", "postgres://app:url-password@db/shop");
        let args = format!(
            "run --quick --rounds 1 --oversubscribe --out out --set connections=1 {options} {server}"
        );
        let output = sandbox.run_runoff(&args).expect_exit_code(1);
        let shared_text = output.read_all_output_files() + &output.stdout;
        for secret in ["positional-secret", "option-secret", "url-password"] {
            assert_contains(&output.stderr, secret);
            assert_omits(&shared_text, secret);
        }
        assert_omits(&output.stderr, "\x1b");
    }
}

fn failed_counting_trial_loses_only_counts() {
    // Only in a counting trial does the shell have more seccomp filters than its parent.
    let distinct_filter_counts =
        "grep -h Seccomp_filters /proc/$$/status /proc/$PPID/status | uniq | wc -l";
    let command = format!(
        "[ $({distinct_filter_counts}) = 2 ] && echo count-secret && exit 1; {SERVER_COMMAND}"
    );
    let output = create_server_sandbox().run_runoff(&format!(
        "run --rounds 1 {LIGHT_LOAD} --server 'a={command}'"
    ));
    let output = output.expect_exit_code(0);
    assert_contains(&output.stderr, "count-secret");
    assert_omits(&output.read_all_output_files(), "count-secret");
    assert!(output.read_run().counts.is_empty());
}

fn prints_wrong_response_without_storing_it() {
    let server = format!("--server 'a={SERVER_COMMAND} status=201 body=token-4711'");
    let output = run_servers(&create_server_sandbox(), 1, &server).expect_exit_code(1);
    assert_contains(&output.read_cells()[0]["reason"], "201");
    assert_contains(&output.stderr, "token-4711");
    assert_omits(&output.read_all_output_files(), "token-4711");
}

fn disk_error_in_server_output_fails_only_its_cell() {
    let servers =
        format!("--server 'a={SERVER_COMMAND}' --server 'b=echo No space left on device; exit 1'");
    let output = run_servers(&create_server_sandbox(), 1, &servers).expect_exit_code(1);
    assert!(!output.read_run().partial);
    assert_snapshot("server_exit", &output.read_cells()[1]["reason"]);
}

fn keeps_tail_of_server_output_without_using_disk() {
    // If runoff sent the output to a file, the write would exceed this limit and raise SIGXFSZ.
    let command = "ulimit -f 2048; head -c 64000000 /dev/zero && echo \" last line\"; exit 3";
    let output = run_servers(
        &create_server_sandbox(),
        1,
        &format!("--server 'a={command}'"),
    );
    assert_contains(&output.expect_exit_code(1).stderr, "`last line`");
}

fn accepts_suite_with_crlf_line_endings() {
    let sandbox = create_server_sandbox();
    let suite = format!(
        "[[server]]\nname = 'a'\ncommand = '''\ncd .\nexec \\\n{SERVER_COMMAND}\n'''\n\
         env = {{ TOKEN = '''one\ntwo''' }}\n[[case]]\njob = 'web/custom'\n"
    );
    sandbox.write_file("crlf.toml", suite.replace('\n', "\r\n"));
    run_servers(&sandbox, 1, "--suite crlf.toml").expect_exit_code(0);
    assert_eq!(read_events(sandbox.directory())[0]["token"], "one\ntwo");
}

fn peak_memory_excludes_mapped_files_and_includes_freed_memory() {
    const TOLERANCE_BYTES: f64 = (2 << 20) as f64;
    let sandbox = create_server_sandbox();
    sandbox.write_file("data", vec![1; MEMORY_MODE_BYTES]);
    let expected_bytes_by_mode = [
        ("none", 0),
        ("file_held", 0),
        ("file_at_startup", 0),
        ("file_per_request", 0),
        ("freed_at_startup", MEMORY_MODE_BYTES),
        ("shared_held", MEMORY_MODE_BYTES),
    ];
    let servers = expected_bytes_by_mode
        .map(|(mode, _)| format!("--server '{mode}={SERVER_COMMAND} memory={mode}'"));
    let output = run_servers(&sandbox, 1, &servers.join(" ")).expect_exit_code(0);
    for (mode, expected_bytes) in expected_bytes_by_mode {
        let extra_bytes =
            output.read_metric(mode, "peak_memory") - output.read_metric("none", "peak_memory");
        assert!(
            (extra_bytes - expected_bytes as f64).abs() < TOLERANCE_BYTES,
            "{mode}: {extra_bytes} bytes"
        );
    }
}
