//! Sends the JSON examples of docs/protocol.md to a real harness and to a real trial process.

use std::io::Write;
use std::process::Stdio;

use libtest_mimic::Trial;
use serde_json::{Value, json};

use super::pages::{CodeExample, ManualPage};
use crate::fixtures::create_sandbox;
use crate::support::{CommandOutput, assert_contains, assert_omits, collect_tests};

const PAGE_NAME: &str = "docs/protocol.md";
/// A JSON pointer that resolves only in a description.
const DESCRIPTION_POINTER: &str = "/ok/protocol";
/// A JSON pointer that resolves only in a start request.
const START_POINTER: &str = "/job";
/// The titles of the first columns of the page's tables.
const REQUEST_TABLE: &str = "Request";
const RESPONSE_TABLE: &str = "Response";
const FIELD_TABLE: &str = "Field";

pub fn list_tests() -> Vec<Trial> {
    collect_tests![
        accepts_description_with_settings_and_variants,
        error_response_sets_status_and_reason,
        trial_process_responds_to_every_request,
        harness_sends_every_documented_start_field,
    ]
}

/// Whether the tests of this module execute `example`.
pub fn is_tested_example(example: &CodeExample) -> bool {
    let is_known = |json: Value| {
        [DESCRIPTION_POINTER, START_POINTER]
            .iter()
            .any(|pointer| json.pointer(pointer).is_some())
    };
    example.page_name == PAGE_NAME && serde_json::from_str(&example.text).is_ok_and(is_known)
}

/// The page's JSON examples that have a value at `pointer`.
fn find_examples(pointer: &str) -> Vec<Value> {
    let examples: Vec<Value> = ManualPage::from_name(PAGE_NAME)
        .list_examples()
        .into_iter()
        .filter_map(|example| serde_json::from_str::<Value>(&example.text).ok())
        .filter(|json| json.pointer(pointer).is_some())
        .collect();
    assert!(
        !examples.is_empty(),
        "{PAGE_NAME} has no example with {pointer}"
    );
    examples
}

/// Runs with a program `go` that prints `description`, and sends `response` to any start request. The
/// program saves that request in the file `start`.
fn run_with_program(description: &Value, response: &str, args: &str) -> CommandOutput {
    let sandbox = create_sandbox();
    sandbox.write_file("description", format!("{description}\n"));
    sandbox.write_file("response", format!("{response}\n"));
    sandbox.write_script(
        "go",
        "[ \"$1\" = __describe ] && exec cat description\nhead -n 1 > start\ncat response",
    );
    sandbox.run_runoff(&format!("run --program go=./go {args}"))
}

fn run_one_trial(job: &str, response: &str) -> CommandOutput {
    let description =
        json!({"ok": {"protocol": 1, "jobs": [job], "runtimes": [{"runtime": "go"}]}});
    let args = format!("{job} --runtime go --workers 1 --rounds 1 --oversubscribe --out out");
    run_with_program(&description, response, &args)
}

/// The start request that the harness sends for `job`.
fn capture_start_request(job: &str) -> Value {
    let output = run_one_trial(job, r#"{"unsupported": "captured"}"#);
    serde_json::from_str(&output.sandbox.read_file("start")).unwrap()
}

fn accepts_description_with_settings_and_variants() {
    for description in find_examples(DESCRIPTION_POINTER) {
        let run_dry_run = |job: &str, runtime: &str| {
            run_with_program(
                &description,
                "",
                &format!("{job} --runtime {runtime} --dry-run"),
            )
        };
        let list_entries = |key: &str| description["ok"][key].as_object().into_iter().flatten();
        let parse_strings =
            |array: &Value| serde_json::from_value::<Vec<String>>(array.clone()).unwrap();
        let job = &parse_strings(&description["ok"]["jobs"])[0];
        assert_omits(
            &run_dry_run(job, "go").expect_exit_code(0).stdout,
            "unsupported",
        );
        for (job, variants) in list_entries("variants") {
            let output = run_dry_run(job, "go").expect_exit_code(0);
            for variant in parse_strings(variants) {
                assert_contains(&output.stdout, &format!("go:{variant}"));
            }
        }
        for (setting, choices) in list_entries("settings") {
            for choice in parse_strings(choices) {
                run_dry_run(job, &format!("go:{setting}={choice}")).expect_exit_code(0);
            }
            run_dry_run(job, &format!("go:{setting}=unlisted")).expect_exit_code(2);
        }
    }
}

fn error_response_sets_status_and_reason() {
    let mut rows = ManualPage::from_name(PAGE_NAME).parse_table(RESPONSE_TABLE);
    rows.retain(|row| !row[0].starts_with(r#"{"ok""#));
    assert!(!rows.is_empty());
    for row in rows {
        let response: Value = serde_json::from_str(&row[0]).unwrap();
        let cell = &run_one_trial("task/spawn", &row[0])
            .expect_exit_code(1)
            .read_cells()[0];
        let reason = response[&cell["status"]].as_str();
        assert!(
            reason.is_some_and(|reason| cell["reason"].contains(reason)),
            "{response}: {cell:?}"
        );
    }
}

/// Returns the responses of a real trial process, which must exit when its stdin closes.
fn send_requests(start_request: &Value, request: &str) -> [Value; 2] {
    let sandbox = create_sandbox();
    let mut child = sandbox
        .create_runoff_command("__trial")
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    writeln!(child.stdin.take().unwrap(), "{start_request}\n{request}").unwrap();
    let output = sandbox.wait_for_output(child).expect_exit_code(0);
    let responses = output
        .stdout
        .lines()
        .map(|line| serde_json::from_str(line).unwrap());
    responses.collect::<Vec<_>>().try_into().unwrap()
}

/// The start request `example`, changed to run `job` on smol on this machine.
fn adapt_start_request(example: &Value, job: &str) -> Value {
    let real_request = capture_start_request(job);
    let mut request = example.clone();
    request["runtime"] = "smol".into();
    request["setup"]["settings"] = json!({});
    // This process may be unable to use the example's CPU.
    request["setup"]["cpus"] = real_request["setup"]["cpus"].clone();
    if example["job"] != job {
        request["job"] = job.into();
        request["case"]["params"] = real_request["case"]["params"].clone();
    }
    request
}

fn trial_process_responds_to_every_request() {
    let page = ManualPage::from_name(PAGE_NAME);
    let mut samples = Vec::new();
    for example in find_examples(START_POINTER) {
        for row in page.parse_table(REQUEST_TABLE) {
            let request = &row[0];
            let recipients = row[2].as_str();
            let job = match recipients {
                "Most jobs" => example["job"].as_str().unwrap(),
                "Servers" => "net/echo",
                "Builds of runoff only" => "scenario/kitchen",
                job => job,
            };
            let [start_response, sample] =
                send_requests(&adapt_start_request(&example, job), request);
            if recipients == "Servers" {
                assert_eq!(
                    start_response["ok"]["addresses"].as_array().unwrap().len(),
                    1
                );
            } else {
                assert_eq!(start_response, find_examples("/ok/addresses")[0]);
                let is_positive = |field: &str| sample["ok"][field].as_u64() > Some(0);
                assert!(
                    is_positive("ops") && is_positive("elapsed_ns"),
                    "{request}: {sample}"
                );
            }
            samples.push(sample);
        }
    }
    for field in page
        .parse_table(FIELD_TABLE)
        .iter()
        .flat_map(|row| row[0].split(", "))
    {
        let is_present = samples
            .iter()
            .any(|sample| sample["ok"].get(field).is_some());
        assert!(is_present, "{field} is missing from {samples:?}");
    }
}

/// Asserts recursively that `actual` has every key of `expected`.
fn assert_has_same_keys(expected: &Value, actual: &Value) {
    for (key, expected_value) in expected.as_object().into_iter().flatten() {
        let actual_value = actual
            .get(key)
            .unwrap_or_else(|| panic!("{key} is missing from {actual}"));
        // Each program defines its own settings.
        if key != "settings" {
            assert_has_same_keys(expected_value, actual_value);
        }
    }
}

fn harness_sends_every_documented_start_field() {
    for example in find_examples(START_POINTER) {
        assert_has_same_keys(
            &example,
            &capture_start_request(example["job"].as_str().unwrap()),
        );
    }
}
