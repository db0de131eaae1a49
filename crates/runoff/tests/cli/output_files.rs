//! The summary that a run prints, and the files that it writes.

use std::fs;

use itertools::Itertools;
use libtest_mimic::Trial;
use runoff_results::TrialOutcome;
use runoff_results::metric::MAX;
use serde_json::json;

use crate::artifacts::WORKSPACE_ROOT;
use crate::fixtures::{ONE_ROUND, create_scripted_sandbox, run_fake_runoff, run_one_round};
use crate::support::{assert_contains, assert_omits, assert_snapshot, collect_tests};

pub fn list_tests() -> Vec<Trial> {
    collect_tests![
        summary_shows_verdicts_and_statuses,
        compares_duplicate_runtime_in_paired_rounds,
        rebuilds_outputs_from_run_file_without_host_details,
        records_crate_versions_from_lock_file,
        stores_latency_histogram_of_trial,
        rerun_command_of_file_job_includes_scratch,
    ]
}

fn summary_shows_verdicts_and_statuses() {
    let sandbox = create_scripted_sandbox(json!({
        "smol": {"primary": 500},
        "async-std": {"primary": 2000},
        "threads": {"error": "scripted failure"},
        "tokio-local": {"drift": 2},
    }));
    let runtimes = "tokio,tokio,smol,async-std,threads,tokio-local,rayon";
    let output = sandbox.run_runoff(&format!(
        "run task/chain --runtime {runtimes} --quick --out out"
    ));
    let output = output.expect_exit_code(1);
    assert_eq!(
        output.read_column("status"),
        ["ok", "ok", "ok", "ok", "failed", "invalid", "unsupported"]
    );
    assert_eq!(
        output.read_column("verdict"),
        ["", "tie", "better", "worse", "", "", ""]
    );
    assert!(output.read_cells()[5]["reason"].starts_with("not steady"));
    assert_contains(&output.stderr, "tokio-local: not steady");
    // The lines from the compiler's version on describe the build and the machine.
    let mut portable_lines = output
        .stdout
        .lines()
        .take_while(|line| !line.contains("rustc"));
    assert_snapshot("summary", &portable_lines.join("\n"));
    assert_contains(&output.stdout, "not citable");
}

fn compares_duplicate_runtime_in_paired_rounds() {
    let output =
        run_fake_runoff("run task/spawn --runtime tokio,tokio --workers 1 --quick --out out");
    let output = output.expect_exit_code(0);
    assert_eq!(output.read_column("runtime"), ["tokio", "tokio#2"]);
    let cell = &output.read_cells()[1];
    let values = ["baseline", "rounds", "metric", "unit"].map(|column| &cell[column]);
    assert_eq!(values, ["tokio", "8", "time_per_op", "ns"]);
    let ratios =
        ["ratio_low", "ratio", "ratio_high"].map(|column| cell[column].parse::<f64>().unwrap());
    assert!(ratios.is_sorted());

    let trials = output.read_run().trials;
    assert!(trials.chunks(2).all(|pair| pair[0].round == pair[1].round));
    assert!(
        output.stdout.ends_with("out/index.html\n"),
        "{}",
        output.stdout
    );
    assert!(output.stderr.starts_with("round 1"), "{}", output.stderr);
}

fn rebuilds_outputs_from_run_file_without_host_details() {
    let output = run_one_round("fs/read-random --set file_size=1MiB --runtime smol,threads");
    assert_eq!(output.sandbox.count_files("out"), 3);
    let text = output.read_all_output_files();
    for name in ["out/summary.csv", "out/index.html"] {
        fs::remove_file(output.sandbox.resolve_path(name)).unwrap();
    }
    let rebuilt = output.sandbox.run_runoff("report out").expect_exit_code(0);
    assert!(rebuilt.read_all_output_files() == text);
    for private_text in [
        env!("CARGO_TARGET_TMPDIR"),
        "/proc/",
        "/.cargo/",
        "127.0.0.1",
    ] {
        assert_omits(&text, private_text);
    }
}

fn records_crate_versions_from_lock_file() {
    let lock_file = fs::read_to_string(format!("{WORKSPACE_ROOT}/Cargo.lock")).unwrap();
    let plan = run_fake_runoff(&format!("run task/spawn --workers 1 {ONE_ROUND}"))
        .read_run()
        .plan;
    let crates: Vec<_> = plan
        .subjects
        .iter()
        .flat_map(|subject| &subject.crates)
        .collect();
    assert!(crates.len() >= 5);
    for linked_crate in crates {
        let entry = format!(
            "name = \"{}\"\nversion = \"{}\"",
            linked_crate.label, linked_crate.text
        );
        assert!(lock_file.contains(&entry), "{entry}");
    }
}

fn stores_latency_histogram_of_trial() {
    let trial = run_one_round("time/lateness --set sleeps=40 --runtime smol")
        .read_run()
        .trials
        .remove(0);
    let TrialOutcome::Ok {
        operation_count,
        metrics,
        latencies,
        ..
    } = trial.outcome
    else {
        panic!("the trial failed");
    };
    let buckets = latencies.unwrap().decode_buckets().unwrap();
    assert_eq!(
        buckets.iter().map(|(_, count)| count).sum::<u64>(),
        operation_count
    );
    let (max_latency_ns, _) = *buckets.last().unwrap();
    assert!((0.999..1.01).contains(&(max_latency_ns as f64 / metrics[&MAX])));
}

fn rerun_command_of_file_job_includes_scratch() {
    let args = "run fs/read-random task/await --set file_size=1MiB --runtime threads";
    for (option, expected) in [("", [false, false]), ("--scratch disk", [true, false])] {
        let cases = run_fake_runoff(&format!("{args} {option} {ONE_ROUND}"))
            .read_run()
            .plan
            .cases;
        let includes_scratch = ["fs/", "task/"].map(|prefix| {
            let case = cases.iter().find(|case| case.job.starts_with(prefix));
            case.unwrap().command.contains("--scratch DIR")
        });
        assert_eq!(includes_scratch, expected);
    }
}
