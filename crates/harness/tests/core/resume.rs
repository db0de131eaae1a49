//! A run that is killed at any point and resumed has the same results as an uninterrupted run. A
//! resume that cannot guarantee this is rejected.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Barrier;
use std::{fs, thread};

use anyhow::anyhow;
use itertools::Itertools;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use runoff_harness::machine::Host;
use runoff_harness::{Fingerprinter, planner};
use runoff_results::{Gate, Run, RunPlan, Summary};
use tempfile::TempDir;

use crate::fake_runner::{FakeResult, FakeRunner, TrialInput, parse_run};
use crate::support::{
    call_with_resources, create_default_host, create_server_registry, create_topology,
    format_messages, plan_run, write_quick_suite,
};

/// Returns a runner on which `two` and `rigid` differ from the baseline by `ratios`. Each subject has
/// its own noise level, so that pairs are decided at different interim analyses, or never.
fn create_noisy_runner(seed: u64, ratios: [f64; 2]) -> FakeRunner<'static> {
    FakeRunner::new(move |trial: &TrialInput| {
        let (ratio, noise_amplitude) = match trial.subject_name {
            "two" => (ratios[0], 0.12),
            "rigid" => (ratios[1], 0.04),
            _ => (1.0, 0.01),
        };
        let value = 5e4 * ratio * (1.0 + noise_amplitude * trial.compute_noise(seed));
        match (&*trial.case.job, trial.subject_name, trial.round) {
            ("task/await", "rigid", 7) => FakeResult::Error(anyhow!("wrong checksum")),
            (_, "two", 13) => FakeResult::Throttled(value),
            _ => FakeResult::Value(value),
        }
    })
}

/// Returns everything that a report derives from `run`, except timestamps.
fn extract_results(run: &Run) -> impl PartialEq + std::fmt::Debug + use<> {
    let summary = Summary::from_run(run);
    let cell_values = summary.cases.iter().flat_map(|results| {
        let cells = results.cells.iter();
        cells.map(|cell| {
            (
                results.get_status(cell),
                cell.list_round_values(results.case.primary_metric),
            )
        })
    });
    let traced_cells =
        (run.timelines.iter()).map(|timeline| (timeline.case.clone(), timeline.subject.clone()));
    let gate = Gate::from_summary(&summary);
    let confirmation_cases = gate.plan_confirmation(&summary).map(|plan| plan.cases);
    (
        (
            run.plan.clone(),
            gate,
            confirmation_cases,
            summary.list_warnings(),
        ),
        (
            cell_values.collect_vec(),
            traced_cells.sorted().collect_vec(),
            summary.aa_comparison,
        ),
    )
}

/// Asserts that resuming the first `byte_count` bytes of `complete_text` reproduces its results.
fn assert_resumes(complete_text: &str, byte_count: usize, mut runner: FakeRunner) {
    let truncated_text = &complete_text[..byte_count];
    let (resumed_text, has_timed_out) = runner.resume_run(truncated_text);
    assert!(!has_timed_out.unwrap());
    let resumed_run = parse_run(&resumed_text);
    assert!(
        resumed_run
            .trials
            .starts_with(&parse_run(truncated_text).trials)
    );
    assert_eq!(resumed_text.lines().next(), complete_text.lines().next());
    assert_eq!(
        extract_results(&resumed_run),
        extract_results(&parse_run(complete_text)),
        "truncated to {byte_count} bytes"
    );
}

/// Lists the byte offset of each line of `text` except the first.
fn list_line_offsets(text: &str) -> Vec<usize> {
    let offsets = text.match_indices('\n').map(|(offset, _)| offset + 1);
    offsets.filter(|&offset| offset < text.len()).collect()
}

#[test]
fn resumes_from_every_line_across_all_interim_analyses() {
    let plan =
        plan_run("task/yield scenario/kitchen --runtime one,two,rigid --fail-on worse --rounds 48");
    let create_runner = || create_noisy_runner(1, [1.04, 1.0]);
    let text = create_runner().record_run(&plan);
    assert!(
        parse_run(&text)
            .trials
            .iter()
            .any(|trial| trial.round + 1 == 48)
    );
    for offset in list_line_offsets(&text) {
        assert_resumes(&text, offset, create_runner());
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(48) })]

    #[test]
    fn reproduces_plan_and_gate_after_truncation_at_any_offset(
        seed in 0..1000_u64,
        ratios in prop::array::uniform2(0.9..1.2),
        options in prop::sample::select(&["", "--quick", "--budget 4m", "--set rate=sweep --rounds 12"][..]),
        line_index in any::<prop::sample::Index>(),
        extra_byte_count in 0..12_usize,
    ) {
        let jobs = "task/await task/yield net/echo scenario/kitchen";
        let plan = plan_run(&format!("{jobs} --runtime one,two,rigid --fail-on worse --seed {seed} {options}"));
        let text = create_noisy_runner(seed, ratios).record_run(&plan);
        let byte_count = line_index.get(&list_line_offsets(&text)) + extra_byte_count;
        assert_resumes(&text, byte_count, create_noisy_runner(seed, ratios));
    }
}

/// A plan, with the state directory that contains its fingerprint key.
struct StoredPlan {
    plan: RunPlan,
    key_file: PathBuf,
    state_directory: TempDir,
}

fn store_plan(args: &str) -> StoredPlan {
    let state_directory = tempfile::tempdir().unwrap();
    let key_file = state_directory.path().join("runoff/key");
    let output_directory = state_directory.path().join("out");
    let fingerprinter = Fingerprinter::from_key_file(&key_file, &output_directory).unwrap();
    StoredPlan {
        plan: plan_with_fingerprinter(fingerprinter, args),
        key_file,
        state_directory,
    }
}

fn plan_with_fingerprinter(fingerprinter: Fingerprinter, args: &str) -> RunPlan {
    let registry = create_server_registry();
    call_with_resources(
        &registry,
        fingerprinter,
        create_default_host(),
        args,
        planner::create_plan,
    )
    .unwrap()
}

impl StoredPlan {
    /// Returns the error of a resume with `args` on `host`, or `None` if it is accepted.
    fn find_error_on_host(&self, host: Host, args: &str) -> Option<String> {
        let fingerprinter = Fingerprinter::from_stored_plan(Ok(self.key_file.clone()), &self.plan);
        let registry = create_server_registry();
        let result = call_with_resources(
            &registry,
            fingerprinter,
            host,
            args,
            |request, resources| {
                planner::check_request(&self.plan, request, resources)?;
                planner::check_resources(&self.plan, resources)
            },
        );
        let state_path = self.state_directory.path().to_str().unwrap();
        result
            .err()
            .map(|error| format!("{error:#}").replace(state_path, "STATE"))
    }

    fn find_error(&self, args: &str) -> Option<String> {
        self.find_error_on_host(create_default_host(), args)
    }

    #[track_caller]
    fn expect_error(&self, args: &str) -> String {
        self.find_error(args).expect(args)
    }
}

#[test]
fn requires_unchanged_private_values() {
    let directory = tempfile::tempdir().unwrap();
    let [first_path, second_path] = ["first", "second"].map(|name| directory.path().join(name));
    fs::write(&first_path, "1").unwrap();
    fs::write(&second_path, "2").unwrap();
    let args = format!(
        "--server a=./server --set header=A:1 --set body=@{} --set body=@{}",
        first_path.display(),
        second_path.display()
    );
    let stored = store_plan(&args);
    assert_eq!(stored.find_error(&args), None);
    let mut errors = vec![
        (
            "changed header",
            stored.expect_error(&args.replace("A:1", "A:2")),
        ),
        (
            "changed command",
            stored.expect_error(&args.replace("./server", "./other")),
        ),
        ("omitted --set", stored.expect_error("--server a=./server")),
    ];
    // The labels are unchanged, but each now refers to the other's value.
    fs::write(&first_path, "2").unwrap();
    fs::write(&second_path, "1").unwrap();
    errors.push(("swapped body files", stored.expect_error(&args)));
    insta::assert_snapshot!(format_messages(errors));
}

#[test]
fn resumes_quick_run_with_quick_suite_values() {
    let directory = tempfile::tempdir().unwrap();
    let suite_path = write_quick_suite(directory.path());
    let args = format!("--server a=./server --suite {}", suite_path.display());
    let stored = store_plan(&format!("{args} --quick"));
    assert_eq!(stored.find_error(&args), None);
}

#[test]
fn distinguishes_missing_or_different_key_from_changed_value() {
    let mut errors = Vec::new();
    for (args, resume_args) in [
        ("--server a=./server", "--server a=./server"),
        ("task/chain", "task/chain"),
        ("fs/read-random", ""),
    ] {
        let stored = store_plan(args);
        fs::write(&stored.key_file, "ab".repeat(32)).unwrap();
        errors.push((
            format!("{args} (different key)"),
            stored.expect_error(resume_args),
        ));
        fs::remove_file(&stored.key_file).unwrap();
        errors.push((
            format!("{args} (missing key)"),
            stored.expect_error(resume_args),
        ));
    }
    insta::assert_snapshot!(format_messages(errors));
    let stored = store_plan("task/chain");
    fs::remove_file(&stored.key_file).unwrap();
    assert_eq!(stored.find_error(""), None);
}

#[test]
fn derives_fingerprint_from_key_run_and_each_part() {
    let stored = store_plan("task/chain");
    let compute_fingerprint = |plan: &RunPlan, parts: [&str; 2]| {
        let fingerprinter = Fingerprinter::from_stored_plan(Ok(stored.key_file.clone()), plan);
        fingerprinter.compute_fingerprint(parts)
    };
    let expected = compute_fingerprint(&stored.plan, ["ab", "c"]).unwrap();
    assert_eq!(
        compute_fingerprint(&stored.plan, ["ab", "c"]).unwrap(),
        expected
    );
    assert_ne!(
        compute_fingerprint(&stored.plan, ["a", "bc"]).unwrap(),
        expected
    );
    let next_run = Fingerprinter::from_key_file(&stored.key_file, "out".as_ref()).unwrap();
    assert_ne!(next_run.compute_fingerprint(["ab", "c"]).unwrap(), expected);
    // The key check is the only fingerprint whose input is known, and another key does not match it.
    assert!(compute_fingerprint(&store_plan("task/chain").plan, ["ab", "c"]).is_err());
}

#[test]
fn creates_one_owner_only_key_for_concurrent_first_runs() {
    const THREAD_COUNT: usize = 8;
    let directory = tempfile::tempdir().unwrap();
    let key_file = directory.path().join("state/runoff/key");
    let barrier = Barrier::new(THREAD_COUNT);
    let start_run = || {
        barrier.wait();
        let fingerprinter = Fingerprinter::from_key_file(&key_file, "out".as_ref()).unwrap();
        plan_with_fingerprinter(fingerprinter, "task/chain")
    };
    let plans = thread::scope(|scope| {
        let threads = [(); THREAD_COUNT].map(|()| scope.spawn(start_run));
        threads.map(|thread| thread.join().unwrap())
    });
    for plan in &plans {
        let fingerprinter = Fingerprinter::from_stored_plan(Ok(key_file.clone()), plan);
        fingerprinter.compute_fingerprint(["value"]).unwrap();
    }
    assert_eq!(
        key_file.metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );
    assert_eq!(key_file.parent().unwrap().read_dir().unwrap().count(), 1);
}

#[test]
fn accepts_repeated_options_and_rejects_changed_options() {
    let args = "task/chain --runtime one,two --margin 7 --seed 3 --fail-on worse";
    let stored = store_plan(args);
    for equivalent_args in ["", args, "--trial-time 10000us --budget 292s"] {
        assert_eq!(stored.find_error(equivalent_args), None);
    }
    let changed_args = [
        "--margin 5",
        "--seed 1",
        "--rounds 12",
        "--trial-time 5ms",
        "--budget 1m",
        "--quick",
        "--cpus 0",
        "task/await",
        "--runtime two,one",
        "--workers 1",
        "--shard 1/2",
        "--suite full",
    ];
    let errors = changed_args.map(|args| (args, stored.expect_error(args)));
    insta::assert_snapshot!(format_messages(errors));
}

#[test]
fn rejects_changed_or_insufficient_host() {
    type HostChange = fn(&mut Host);
    let changes: [(&str, HostChange); _] = [
        ("less disk space", |host| host.free_disk_bytes = 1 << 20),
        ("fewer descriptors", |host| host.max_descriptors = 1024),
        ("less memory", |host| host.free_memory_bytes = 1 << 20),
        ("no io_uring", |host| {
            host.io_uring_error = Some("denied".into())
        }),
        ("another disk", |host| host.file_system_id = "second".into()),
        ("another kernel", |host| host.machine.kernel = "9".into()),
        ("fewer cores", |host| {
            host.topology = create_topology(2, 1, 1, None)
        }),
    ];
    let find_error = |stored: &StoredPlan, change_host: HostChange| {
        let mut host = create_default_host();
        change_host(&mut host);
        stored.find_error_on_host(host, "")
    };
    let with_files = store_plan("fs/read-random net/idle task/idle --runtime one,ring");
    let errors =
        changes.map(|(label, change)| (label, find_error(&with_files, change).expect(label)));
    insta::assert_snapshot!(format_messages(errors));
    let without_files = store_plan("task/chain --runtime one");
    assert_eq!(
        find_error(&without_files, |host| host.file_system_id = "second".into()),
        None
    );
}
