//! Private values appear only as labels in case names, and as placeholders in printed arguments.

use runoff_harness::{planner, redact_arguments};
use runoff_results::RunPlan;

use crate::support::{call_with_server_request, create_server_registry, write_quick_suite};

fn list_server_cases(args: &str) -> Vec<String> {
    let plan =
        call_with_server_request(&format!("--server a=./server {args}"), planner::create_plan)
            .unwrap();
    plan.cases.into_iter().map(|case| case.name).collect()
}

#[test]
fn names_cases_with_public_part_and_same_ordinal_in_all_shards() {
    assert_eq!(
        list_server_cases(
            "--set path=/a?k=1 --set header=X-Key:1 --set header=Host:b --set body=x --set contains=x"
        ),
        ["web/custom path=/a?hidden header=X-Key,Host body=hidden contains=hidden workers=1"]
    );
    let paths = "--set path=/a?z --set path=/b?z --set path=/a?y --set path=/a --set path=/a?z --set path=/a?x";
    let expected = ["/a?hidden", "/b?hidden", "/a?hidden#2", "/a", "/a?hidden#3"]
        .map(|label| format!("web/custom path={label} workers=1"));
    assert_eq!(list_server_cases(paths), expected);
    for (name, shard) in expected.into_iter().zip(1..) {
        assert_eq!(
            list_server_cases(&format!("{paths} --shard {shard}/5")),
            [name]
        );
    }
}

#[test]
fn assigns_no_ordinal_to_replaced_value() {
    let directory = tempfile::tempdir().unwrap();
    let suite_path = write_quick_suite(directory.path());
    for options in ["", "--quick", "--set body=c"] {
        assert_eq!(
            list_server_cases(&format!("--suite {} {options}", suite_path.display())),
            ["web/custom body=hidden workers=1"]
        );
    }
}

#[test]
fn records_which_cases_have_hidden_values() {
    let args = "--server a=./server --set path=/a --set path=/a?key --set path=/hidden";
    let plan = call_with_server_request(args, planner::create_plan).unwrap();
    let stored: RunPlan = serde_json::from_str(&serde_json::to_string(&plan).unwrap()).unwrap();
    let has_hidden_values = stored
        .cases
        .iter()
        .map(|case| stored.has_redacted_values(case));
    assert_eq!(Vec::from_iter(has_hidden_values), [false, true, false]);
}

#[test]
fn redacts_private_parts_of_printed_arguments() {
    for (option, value, expected) in [
        ("--set", "header=X-Key: a=b", "header=X-Key: VALUE"),
        (
            "--set",
            " Header =A: 1\nB: 2",
            " Header =A: VALUE\nB: VALUE",
        ),
        ("--set", "header=Basic user:password", "header=TEXT"),
        ("--set", "path=/a?key=1", "path=/a?QUERY"),
        ("--set", "path=/a", "path=/a"),
        ("--set", "path=http://user:password@host/", "path=TEXT"),
        ("--set", "body={}", "body=TEXT"),
        ("--set", "body=@order.json", "body=@order.json"),
        ("--set", "contains=@token", "contains=TEXT"),
        ("--set", "rate=5k", "rate=5k"),
        ("--server", "a=KEY=1 ./server", "a=COMMAND"),
        ("--program", "b=./program --key 1", "b=COMMAND"),
        ("--build", "old=./old", "old=./old"),
    ] {
        let to_both_forms =
            |value: &str| [option.into(), value.into(), format!("{option}={value}")];
        assert_eq!(
            redact_arguments(&to_both_forms(value), &create_server_registry()),
            to_both_forms(expected)
        );
    }
}
