//! Named cases, mixes of requests and their placeholders, in real processes.

use itertools::Itertools;
use libtest_mimic::Trial;

use crate::fixtures::http_server::{SERVER_COMMAND, create_server_sandbox, read_events};
use crate::fixtures::run_one_round;
use crate::support::{
    Sandbox, assert_contains, assert_omits, assert_snapshot, assert_verified, collect_tests,
    wait_until,
};

const RUN_ARGS: &str =
    "run --suite suite.toml --quick --rounds 2 --budget 1h --oversubscribe --out out";
const CASE_START: &str = "[[case]]\nname = 'The <shop>'\njob = 'web/custom'\nconnections = 1\nrate = 500\nduration = '60ms'\nwarm_up = '1ms'\n";
const REQUESTS: &str = r#"header = ["X-Key: shared", "X-Kind: default"]
[[case.request]]
name = "item"
weight = 3
path = "/items/{line:private-ids.txt}"
status = [200, 404]
[[case.request]]
name = "order"
method = "POST"
header = "x-kind: {uuid}"
body = '{"id": {seq}}'
status = "2xx"
"#;

pub fn list_tests() -> Vec<Trial> {
    collect_tests![
        reports_each_request_and_stores_no_line,
        resumes_only_with_same_lines_and_repeats_no_id,
        selects_case_by_name,
        compares_baseline_server_with_itself,
        rejects_invalid_mixes,
        gateway_serves_reads_and_downloads,
    ]
}

fn create_suite_sandbox(case_text: &str) -> Sandbox {
    let sandbox = create_server_sandbox();
    let servers = ["old", "new"]
        .map(|name| format!("[[server]]\nname = '{name}'\ncommand = '{SERVER_COMMAND}'\n"));
    sandbox.write_file(
        "suite.toml",
        [&servers.concat(), CASE_START, case_text].concat(),
    );
    sandbox.write_file("private-ids.txt", "\u{feff}secret 1\r\nsecret/2\r\n\r\n");
    sandbox
}

fn reports_each_request_and_stores_no_line() {
    let sandbox = create_suite_sandbox(REQUESTS);
    let output = sandbox.run_runoff(RUN_ARGS).expect_exit_code(0);
    assert_eq!(output.read_column("case"), ["The <shop>"; 2]);
    let rows = output.read_summary();
    let request_rows = (rows.iter().filter(|row| !row["request"].is_empty()))
        .map(|row| format!("{} {} {}", row["runtime"], row["request"], row["metric"]));
    assert_eq!(
        request_rows.collect_vec(),
        [
            "old item p50",
            "old order p50",
            "new item p50",
            "new order p50"
        ]
    );

    let events = read_events(sandbox.directory());
    let paths = events
        .iter()
        .filter_map(|event| event["path"].as_str())
        .unique()
        .sorted();
    assert_eq!(
        paths.collect_vec(),
        ["/", "/items/secret%201", "/items/secret%2F2"]
    );
    let order = events
        .iter()
        .find(|event| event["method"] == "POST")
        .unwrap();
    let header_names = order["headers"]
        .as_object()
        .unwrap()
        .keys()
        .sorted()
        .join(" ");
    assert_eq!(
        header_names,
        "Content-Length Content-Type Host X-Key x-kind"
    );
    assert_eq!(order["headers"]["Content-Type"], "application/json");

    let files = output.read_all_output_files();
    assert_contains(
        &files,
        "The request item, 75% of the mix, was GET /items/{line:FILE}",
    );
    assert_omits(&output.read_output_file("index.html"), "<shop>");
    for secret in ["secret", "private-ids"] {
        assert_omits(&files, secret);
    }
}

fn resumes_only_with_same_lines_and_repeats_no_id() {
    let sandbox = create_suite_sandbox(REQUESTS);
    sandbox.run_runoff(RUN_ARGS).expect_exit_code(0);
    sandbox.truncate_after_trials(2);
    let resume_args = format!("{RUN_ARGS} --resume");
    sandbox.write_file("private-ids.txt", "secret 1\nother\n");
    assert_contains(&sandbox.expect_rejection(&resume_args), "cannot resume");
    sandbox.write_file("private-ids.txt", "secret 1\nsecret/2");
    sandbox.run_runoff(&resume_args).expect_exit_code(0);
    let events = read_events(sandbox.directory());
    let orders = events
        .iter()
        .filter(|event| event["method"] == "POST")
        .collect_vec();
    assert!(
        orders.len() > 10
            && orders
                .iter()
                .map(|event| event["body"].to_string())
                .all_unique()
    );
}

fn selects_case_by_name() {
    let sandbox = create_suite_sandbox(
        "[[case]]\nname = 'search'\njob = 'web/custom'\nrate = ['1k', '2k']\n",
    );
    let list_cases = |filter: &str| {
        sandbox
            .run_runoff(&format!(
                "run --suite suite.toml --oversubscribe --dry-run {filter}"
            ))
            .expect_exit_code(0)
            .stdout
    };
    assert_contains(&list_cases("SHOP"), "The <shop>");
    assert_omits(&list_cases("shop"), "search");
    assert_contains(&list_cases("search"), "search rate=2000");
    assert_contains(&list_cases("web/custom"), "The <shop>");
    assert_contains(
        &sandbox.expect_rejection("run --suite suite.toml serch"),
        "did you mean `search`",
    );
    sandbox
        .run_runoff(&format!("{RUN_ARGS} shop"))
        .expect_exit_code(0);
    assert_contains(
        &sandbox
            .run_runoff("cite out shop")
            .expect_exit_code(0)
            .stdout,
        "shop",
    );
}

fn compares_baseline_server_with_itself() {
    let sandbox = create_suite_sandbox(REQUESTS);
    let mut child = sandbox.spawn_runoff("run --suite suite.toml --oversubscribe --out out");
    wait_until("the plan", || {
        sandbox.read_file_or_empty("out/run.jsonl").contains('\n')
    });
    child.kill().unwrap();
    let aa_test = sandbox
        .wait_for_output(child)
        .read_run()
        .plan
        .aa_test
        .unwrap();
    assert_eq!(aa_test.case.subjects, ["old", "old#2"]);
    assert_eq!(aa_test.case.rate, Some(500.0));
}

fn rejects_invalid_mixes() {
    let request = |line: &str| format!("[[case.request]]\nname = 'a'\n{line}\n");
    let transcripts = [
        "path = '/items/{id}'".into(),
        "request = 'a'".into(),
        "[[case]]\nname = 'The <shop>'\njob = 'web/custom'".into(),
        request("path = '/items?id={id}'"),
        request("path = ['/a', '/b']"),
        request("body = '{random:9..1}'"),
        request("header = 'Host: {seq}'"),
        request("path = '{line:private-ids.txt}'"),
        request("path = '/{line:missing.txt}'"),
        request("header = 'X: {line:control.txt}'"),
        request("weight = 0"),
        request("status = '6xx'"),
        request("wieght = 1"),
        request("").repeat(2),
    ]
    .map(|case_text: String| {
        let sandbox = create_suite_sandbox(&case_text);
        sandbox.write_file("control.txt", "a\r\nb\0\r\n");
        format!(
            "{}\n{}\n",
            case_text.trim(),
            sandbox.run_runoff(RUN_ARGS).expect_exit_code(2).stderr
        )
    });
    assert_snapshot("bad_mixes", &transcripts.concat());
}

fn gateway_serves_reads_and_downloads() {
    let output = run_one_round(
        "web/gateway --workers 1 --set reads=40 --set downloads=30 --set download_size=100001B --set log=none --set log=write \
         --set connections=4 --set rate=1000 --set duration=60ms",
    );
    let mut cells = output.read_cells();
    cells.retain(|cell| cell["runtime"] != "threads");
    assert_verified(&cells);
    let requests = output
        .read_summary()
        .into_iter()
        .map(|row| row["request"].clone())
        .unique();
    assert_eq!(requests.collect_vec(), ["", "order", "read", "download"]);
}
