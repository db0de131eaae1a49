//! A run directory, a resume command and an error message reveal no private value.

use std::fs;

use itertools::Itertools;
use libtest_mimic::Trial;
use runoff_results::{RunPlan, SubjectSource, compute_fingerprint};

use crate::fixtures::{ONE_ROUND, create_fake_sandbox, create_sandbox, extract_resume_command};
use crate::support::{Sandbox, assert_contains, assert_omits, assert_snapshot, collect_tests};

const PRIVATE_RUN_ARGS: &str = "run --quick --oversubscribe --rounds 2 --out out --set connections=1 \
    --set method=POST --server 'a=./server {port} opensesame' \
    --set 'header=Authorization: Basic dTpw' --set 'path=/orders?key=hunter2' --set body=letmein \
    --set contains=fine";
const KEY_FILE: &str = "state/runoff/fingerprint.key";

pub fn list_tests() -> Vec<Trial> {
    collect_tests![
        fingerprints_are_keyed_and_unique_to_run,
        resume_requires_key_and_same_values,
        runs_without_stored_key,
        stores_key_under_home_except_in_dry_run,
        resume_command_redacts_private_values,
        planning_errors_omit_private_values,
    ]
}

/// A sandbox on the fake runner with its own key file, at [`KEY_FILE`].
fn create_keyed_sandbox() -> Sandbox {
    let sandbox = create_fake_sandbox();
    let state_directory = sandbox.resolve_path("state");
    sandbox.with_variable("XDG_STATE_HOME", state_directory)
}

fn list_fingerprints(plan: &RunPlan) -> Vec<&String> {
    let sources = plan
        .subjects
        .iter()
        .filter_map(|subject| match &subject.source {
            SubjectSource::Server(fingerprint) | SubjectSource::Program(fingerprint) => {
                Some(fingerprint)
            }
            SubjectSource::OwnBuild | SubjectSource::OtherBuild(_) => None,
        });
    let values = plan.selection.values().chain(plan.redacted_values.values());
    values
        .chain(sources)
        .chain(&plan.scratch_disk)
        .chain(&plan.key_check)
        .collect()
}

fn fingerprints_are_keyed_and_unique_to_run() {
    let sandbox = create_keyed_sandbox();
    let first_output = sandbox.run_runoff(PRIVATE_RUN_ARGS).expect_exit_code(0);
    let first_plan = first_output.read_run().plan;
    assert_eq!(
        first_plan.cases[0]
            .format_title(None, false)
            .split(' ')
            .take(6)
            .join(" "),
        "web/custom method=POST path=/orders?hidden header=Authorization body=hidden contains=hidden"
    );
    let run_file = first_output.read_output_file("run.jsonl");
    assert_omits(&run_file, sandbox.read_file(KEY_FILE).trim());
    for guess in [
        "Authorization: Basic dTpw",
        "/orders?key=hunter2",
        "letmein",
        "fine",
    ] {
        assert_omits(&run_file, &compute_fingerprint([guess]));
    }

    let citation = sandbox
        .run_runoff("cite out web/custom")
        .expect_exit_code(0)
        .stdout;
    let reports =
        sandbox.read_file("out/summary.csv") + &sandbox.read_file("out/index.html") + &citation;
    fs::remove_dir_all(sandbox.resolve_path("out")).unwrap();
    let second_output = sandbox.run_runoff(PRIVATE_RUN_ARGS).expect_exit_code(0);
    assert_eq!(
        second_output.read_run().plan.cases[0].name,
        first_plan.cases[0].name
    );
    let fingerprints = list_fingerprints(&first_plan);
    // `--set`, four parameters, the server and the key check.
    assert_eq!(fingerprints.len(), 7);
    for fingerprint in fingerprints {
        assert_omits(&reports, fingerprint);
        assert_omits(&second_output.read_output_file("run.jsonl"), fingerprint);
    }
}

fn resume_requires_key_and_same_values() {
    let sandbox = create_keyed_sandbox();
    sandbox.run_runoff(PRIVATE_RUN_ARGS).expect_exit_code(0);
    sandbox.truncate_run_file(2);
    let resume_args = format!("{PRIVATE_RUN_ARGS} --resume");
    let mut transcript = sandbox.expect_rejection(&resume_args.replace("dTpw", "dTpx"));

    let [key_path, backup_path] = [KEY_FILE, "backup"].map(|name| sandbox.resolve_path(name));
    fs::rename(&key_path, &backup_path).unwrap();
    transcript += &sandbox.expect_rejection(&resume_args);
    assert_contains(&transcript, KEY_FILE);
    assert!(!key_path.exists());

    fs::rename(backup_path, key_path).unwrap();
    assert!(
        !sandbox
            .run_runoff(&resume_args)
            .expect_exit_code(0)
            .read_run()
            .partial
    );
    assert_snapshot("resume_with_wrong_key_or_value", &transcript);
}

fn runs_without_stored_key() {
    let mut transcript = String::new();
    for setup in [
        "unset XDG_STATE_HOME; export HOME=relative",
        "export XDG_STATE_HOME=/dev/null/state",
        "export XDG_STATE_HOME=$PWD/out/state",
        "export XDG_STATE_HOME=$PWD; mkdir -p runoff; : > runoff/fingerprint.key",
    ] {
        let sandbox = create_fake_sandbox();
        let output =
            sandbox.run_runoff_after(setup, &format!("run task/chain --runtime smol {ONE_ROUND}"));
        let output = output.expect_exit_code(0);
        transcript += &format!("$ {setup}\n{}\n\n", output.stderr.lines().next().unwrap());
        assert!(!sandbox.has_file("out/state"));
        sandbox.truncate_run_file(1);
        assert!(
            !sandbox
                .run_runoff_after(setup, "run --resume --out out")
                .expect_exit_code(0)
                .read_run()
                .partial
        );
    }
    assert_snapshot("key_not_stored", &transcript);
}

fn stores_key_under_home_except_in_dry_run() {
    let sandbox = create_fake_sandbox();
    let setup = "unset XDG_STATE_HOME; export HOME=$PWD";
    let args = format!("run task/chain --runtime smol {ONE_ROUND}");
    sandbox
        .run_runoff_after(setup, &format!("{args} --dry-run"))
        .expect_exit_code(0);
    assert_eq!(sandbox.count_files("."), 0);
    sandbox.run_runoff_after(setup, &args).expect_exit_code(0);
    assert!(sandbox.has_file(&format!(".local/{KEY_FILE}")));
}

fn resume_command_redacts_private_values() {
    // The server interrupts the run that started it.
    let args = "run --quick --oversubscribe --out out --set connections=1 \
        --server 'a=KEY=SECRET; kill -INT $(cat pid); sleep 60' --program='b=./program SECRET' \
        --set 'header=X-Key: SECRET' --set='path=/a?SECRET' --set body=SECRET --set=contains=SECRET";
    let output = create_sandbox()
        .run_runoff_after("echo $$ > pid", args)
        .expect_exit_code(130);
    let expected = "--set connections=1 --server a=COMMAND --program=b=COMMAND --set 'header=X-Key: VALUE' \
        '--set=path=/a?QUERY' --set body=TEXT --set=contains=TEXT --resume # ";
    assert_contains(extract_resume_command(&output.stderr), expected);
    assert_omits(&(output.stderr + &output.stdout), "SECRET");
}

fn planning_errors_omit_private_values() {
    let sandbox = create_sandbox();
    sandbox.write_file(
        "syntax.toml",
        "[[case]]\njob = 'web/custom'\nheader = X-Key: hunter2",
    );
    sandbox.write_file(
        "header.toml",
        "[[case]]\njob = 'web/custom'\nheader = 'Basic hunter2:'",
    );
    sandbox.write_file(
        "server.toml",
        "[[server]]\nname = 'a'\ncommand = './server \"hunter2'",
    );
    let mut transcript = String::new();
    for options in [
        "--set 'X-Key: hunter2'",
        "--set rate=1 --set 'Authorization: Basic hunter2=='",
        "--set header=X-Key: hunter2",
        "--set 'header=Basic hunter2:'",
        "--set header=hunter2",
        "--set path=http://user:hunter2@host/",
        "--set 'path=/a?hunter2 b'",
        "--server './server -phunter2 --port={port}'",
        "--program 'b=./program \"hunter2'",
        "--program 'b=KEY=hunter2 ./program' --runtime a,b",
        "--suite syntax.toml",
        "--suite header.toml",
        "--suite server.toml",
    ] {
        let args = format!("run --dry-run --server a=./server {options}");
        let output = sandbox.run_runoff(&args).expect_exit_code(2);
        assert_omits(&output.stderr, "hunter2");
        transcript += &output.format_transcript(&args);
    }
    assert_snapshot("errors_with_private_values", &transcript);
}
