//! An external server whose code changes during a run, or only appears to.

use libtest_mimic::Trial;

use crate::external_servers::run_servers;
use crate::fixtures::http_server::{SERVER_COMMAND, SERVER_SCRIPT, create_server_sandbox};
use crate::support::{CommandOutput, Sandbox, assert_omits, assert_snapshot, collect_tests};

/// Even a server that is reused, for three rounds, starts twice in this many rounds.
const ROUND_COUNT: usize = 4;
const EDIT_SCRIPT: &str = "echo >> sub/app.script";

pub fn list_tests() -> Vec<Trial> {
    collect_tests![
        detects_edited_script_after_directory_change,
        detects_edited_script_named_by_variable,
        detects_edited_template_of_generated_script,
        detects_replaced_executable_of_helper,
        ignores_identical_rebuild,
        ignores_temporary_copy_and_log_argument,
        ignores_port_in_generated_script,
        ignores_script_that_differs_in_every_start,
        ignores_different_helper_process,
        resume_compares_code_with_first_start,
    ]
}

/// A sandbox with a script in `sub`, whose path no argument of a command contains.
fn create_script_sandbox() -> Sandbox {
    let sandbox = create_server_sandbox();
    sandbox.write_file("sub/app.script", SERVER_SCRIPT);
    sandbox
}

/// Runs the server `command`. The shell runs `edit` once, before the second start.
fn run_with_edit(edit: &str, command: &str) -> CommandOutput {
    let command =
        format!("echo >> starts; if [ $(wc -l < starts) = 2 ]; then {edit}; fi; {command}");
    run_servers(
        &create_script_sandbox(),
        ROUND_COUNT,
        &format!("--server 'a={command}'"),
    )
}

#[track_caller]
fn assert_stopped_by_code_change(output: &CommandOutput) {
    assert_eq!(output.exit_code, Some(2), "{}", output.stderr);
    assert!(output.read_run().partial);
    let error_line = output.stderr.lines().last().unwrap();
    assert!(
        error_line.contains("code") && error_line.contains("changed"),
        "{}",
        output.stderr
    );
}

#[track_caller]
fn assert_all_rounds_completed(output: CommandOutput) {
    assert_eq!(
        output.expect_exit_code(0).read_column("rounds"),
        [ROUND_COUNT.to_string()]
    );
}

fn detects_edited_script_after_directory_change() {
    assert_stopped_by_code_change(&run_with_edit(
        EDIT_SCRIPT,
        "cd sub && test-server app.script port={port}",
    ));
}

fn detects_edited_script_named_by_variable() {
    assert_stopped_by_code_change(&run_with_edit(
        EDIT_SCRIPT,
        "APP=sub/app; exec test-server $APP.script port={port}",
    ));
}

fn detects_edited_template_of_generated_script() {
    let command = "cd sub; (cat app.script; echo port={port}) > $$.script; test-server $$.script";
    assert_stopped_by_code_change(&run_with_edit(EDIT_SCRIPT, command));
}

fn detects_replaced_executable_of_helper() {
    let edit = "rm sub/sleep; cp /bin/sleep sub/sleep; echo >> sub/sleep";
    // The server starts only after the helper has called `exec`.
    let command = format!(
        "cp -n /bin/sleep sub/sleep; (cd sub && exec ./sleep 600) & \
         until [ /proc/$!/exe -ef sub/sleep ]; do sleep 0.01; done; exec {SERVER_COMMAND}"
    );
    assert_stopped_by_code_change(&run_with_edit(edit, &command));
}

fn ignores_identical_rebuild() {
    assert_all_rounds_completed(run_with_edit(
        "cp server.script copy; mv copy server.script",
        SERVER_COMMAND,
    ));
}

fn ignores_temporary_copy_and_log_argument() {
    let command = "echo $$ >> app.log; cp sub/app.script $$.script; test-server $$.script port={port} app.log";
    assert_all_rounds_completed(run_with_edit("true", command));
}

fn ignores_port_in_generated_script() {
    let command = "(cat sub/app.script; echo port={port}) > run.script; test-server run.script";
    assert_all_rounds_completed(run_with_edit("true", command));
}

fn ignores_script_that_differs_in_every_start() {
    let command =
        "(cat sub/app.script; echo pid=$$) > run.script; test-server run.script port={port}";
    assert_all_rounds_completed(run_with_edit("true", command));
}

fn ignores_different_helper_process() {
    let command = "${HELPER:-sleep 600} & test-server sub/app.script port={port}";
    assert_all_rounds_completed(run_with_edit("HELPER=\"tail -f starts\"", command));
}

fn resume_compares_code_with_first_start() {
    let sandbox = create_script_sandbox();
    let server = "--server 'a=cd sub && test-server app.script port={port}'";
    run_servers(&sandbox, 2, server).expect_exit_code(0);
    // The plan, the fingerprints of the server's code, the design and one trial remain.
    sandbox.truncate_after_trials(1);
    assert_omits(&sandbox.read_file("out/run.jsonl"), "app.script");
    let resume_options = format!("{server} --resume");

    sandbox.write_file("sub/app.script", format!("{SERVER_SCRIPT}edited\n"));
    let output = run_servers(&sandbox, 2, &resume_options);
    assert_stopped_by_code_change(&output);
    assert_eq!(output.read_run().trials.len(), 1);

    sandbox.write_file("sub/app.script", SERVER_SCRIPT);
    assert_eq!(
        run_servers(&sandbox, 2, &resume_options)
            .expect_exit_code(0)
            .read_column("rounds"),
        ["2"]
    );
    let error_line = output.stderr.lines().last().unwrap();
    assert_snapshot(
        "code_change",
        &error_line.replace(env!("CARGO_BIN_EXE_runoff"), "runoff"),
    );
}
