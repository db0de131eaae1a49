//! `runoff extend` adds rounds to a finished run, and `--run` shows the run as it was before.

use libtest_mimic::Trial;
use runoff_results::{Run, RunWarning, Summary};

use crate::fixtures::{ONE_ROUND, create_fake_sandbox, create_sandbox, run_fake_runoff};
use crate::support::{
    CommandOutput, Sandbox, assert_contains, assert_omits, assert_snapshot, collect_tests,
};

const RUN_ARGS: &str = "run task/chain task/await --runtime tokio,smol,threads --out out";
/// The margin is below the fake runner's noise, so ten rounds cannot prove a tie.
const UNDECIDED_OPTIONS: &str = "--quick --rounds 10 --margin 0.5";

pub fn list_tests() -> Vec<Trial> {
    collect_tests![
        prints_command_that_extends_undecided_comparisons,
        extends_only_selected_cases_and_subjects,
        makes_short_run_citable,
        leaves_decided_run_unchanged,
        completes_interrupted_extension,
        rejects_invalid_extensions,
        requires_private_values_again,
        shows_run_at_earlier_id,
        extends_run_with_real_trials,
        repeats_slice_time_and_rejects_relative_rate,
    ]
}

fn create_undecided_run() -> CommandOutput {
    run_fake_runoff(&format!("{RUN_ARGS} {UNDECIDED_OPTIONS}")).expect_exit_code(0)
}

#[track_caller]
fn run_extend(sandbox: &Sandbox, options: &str) -> CommandOutput {
    let output = sandbox.run_runoff(&format!("extend out {options}"));
    output.expect_exit_code(0)
}

fn get_last_line(output: &CommandOutput) -> &str {
    output.stdout.lines().last().unwrap()
}

fn count_trials(run: &Run, job: &str, subject: &str) -> usize {
    (run.trials.iter())
        .filter(|trial| trial.case.starts_with(job) && trial.subject == subject)
        .count()
}

fn prints_command_that_extends_undecided_comparisons() {
    let output = create_undecided_run();
    let original = output.read_run();
    assert_eq!(
        get_last_line(&output),
        "4 comparisons are undecided. To add rounds: runoff extend out"
    );
    let output = run_extend(&output.sandbox, "--budget 2s");
    let extended = output.read_run();
    assert!(!extended.partial && extended.trials.len() > original.trials.len());
    assert!(extended.trials.starts_with(&original.trials));
    assert_eq!(extended.earlier_ids, [original.id]);
    assert!(!extended.plan.is_paced() && extended.plan.aa_test.is_none());
    assert_contains(&output.read_output_file("index.html"), &extended.id);
    assert_contains(get_last_line(&output), "To add rounds: runoff extend out");
}

fn extends_only_selected_cases_and_subjects() {
    let output = create_undecided_run();
    let case_name = &output.read_run().plan.cases[0].name;
    for filter in ["chain".into(), format!("'{case_name}'")] {
        let sandbox = create_undecided_run().sandbox;
        let run = run_extend(&sandbox, &format!("{filter} --runtime smol --budget 5s")).read_run();
        assert!(count_trials(&run, "task/chain", "smol") > 10);
        assert_eq!(count_trials(&run, "task/chain", "threads"), 10);
        assert_eq!(count_trials(&run, "task/await", "smol"), 10);
    }
}

fn makes_short_run_citable() {
    for options in ["", "--rounds 2"] {
        let sandbox = create_fake_sandbox();
        let list_warnings = |output: CommandOutput| {
            let mut warnings = Summary::from_run(&output.read_run()).list_warnings();
            warnings.retain(|warning| *warning != RunWarning::DebugBuild);
            warnings
        };
        let output = sandbox.run_runoff(&format!("{RUN_ARGS} {options}"));
        assert_ne!(list_warnings(output), []);
        assert_eq!(list_warnings(run_extend(&sandbox, "")), []);
        assert_contains(&run_extend(&sandbox, "").stdout, "Nothing to extend");
    }
}

fn leaves_decided_run_unchanged() {
    for (run_options, extend_options) in [("--quick", ""), ("", "--budget 1m")] {
        let sandbox = create_fake_sandbox();
        let output = sandbox.run_runoff(&format!("{RUN_ARGS} {run_options}"));
        assert_omits(&output.stdout, "To add rounds");
        let run_file = sandbox.read_file("out/run.jsonl");
        let output = run_extend(&sandbox, extend_options);
        assert_contains(&output.stdout, "Nothing to extend");
        assert_eq!(sandbox.read_file("out/run.jsonl"), run_file);
    }
}

fn completes_interrupted_extension() {
    let sandbox = create_undecided_run().sandbox;
    let line_count = sandbox.read_file("out/run.jsonl").lines().count();
    run_extend(&sandbox, "chain --budget 5s");
    for args in [
        "extend out chain --budget 5s",
        "extend out",
        "run --resume --out out",
    ] {
        sandbox.truncate_run_file(line_count + 4);
        let transcript = sandbox.expect_rejection("extend out await");
        assert_contains(&transcript, "an interrupted extension");
        let run = sandbox.run_runoff(args).expect_exit_code(0).read_run();
        assert!(!run.partial);
        assert_eq!(run.earlier_ids.len(), 1);
        assert_eq!(count_trials(&run, "task/await", "smol"), 10);
    }
}

fn rejects_invalid_extensions() {
    let output = create_undecided_run();
    let binary_hash = output.read_run().plan.build.binary_hash;
    let sandbox = output.sandbox;
    let mut transcript = String::new();
    for options in [
        "net/",
        "--runtime smoll",
        "--runtime tokio",
        "--set depth=3",
    ] {
        transcript += &sandbox.expect_rejection(&format!("extend out {options}"));
    }
    let run_file = sandbox.read_file("out/run.jsonl");
    for (original, replacement) in [
        (&*binary_hash, "0000"),
        (r#""format":3"#, r#""format":2"#),
        (r#""fail_on":null"#, r#""fail_on":"worse""#),
        (r#""confirms":null"#, r#""confirms":"0000""#),
    ] {
        sandbox.write_file("out/run.jsonl", run_file.replace(original, replacement));
        transcript += &sandbox.expect_rejection("extend out");
    }
    sandbox.write_file("out/run.jsonl", run_file);
    sandbox.truncate_run_file(5);
    transcript += &sandbox.expect_rejection("extend out");
    assert_snapshot("extend_rejections", &transcript);
}

fn requires_private_values_again() {
    let sandbox = create_fake_sandbox();
    let private_options = "--set 'header=Token: secret' --server 'a=test-server {port}' --server 'b=test-server {port}'";
    let args = format!("run {private_options} {UNDECIDED_OPTIONS} --oversubscribe --out 'my run'");
    let output = sandbox.run_runoff(&args).expect_exit_code(0);
    assert_omits(&output.stdout, "secret");
    let mut transcript = format!("{}\n\n", get_last_line(&output));
    for options in ["", &private_options.replace("secret", "other")] {
        let output = sandbox.run_runoff(&format!("extend 'my run' {options}"));
        transcript += &output.expect_exit_code(2).stderr;
    }
    assert_snapshot("extend_private_values", &transcript);
    let output = sandbox.run_runoff(&format!("extend 'my run' {private_options} --budget 20s"));
    assert_contains(&output.expect_exit_code(0).stdout, "Report: ");
}

fn shows_run_at_earlier_id() {
    let output = create_undecided_run();
    let original_id = output.read_run().id;
    let original_csv = output.read_output_file("summary.csv");
    let sandbox = &output.sandbox;
    let read_stdout = |args: &str| sandbox.run_runoff(args).expect_exit_code(0).stdout;
    let commands = [
        "cite out",
        "report out --tables",
        "report out --export json",
    ];
    let original_outputs = commands.map(read_stdout);
    let extended_id = run_extend(sandbox, "--budget 5s").read_run().id;
    let extended_files = output.read_all_output_files();

    assert_eq!(
        commands.map(|command| read_stdout(&format!("{command} --run {original_id}"))),
        original_outputs
    );
    read_stdout(&format!("report out --run {original_id}"));
    read_stdout(&format!("report out --run {original_id} --out earlier"));
    assert_eq!(sandbox.read_file("earlier/summary.csv"), original_csv);
    sandbox.expect_rejection(&format!("report out --run {original_id} --out out"));
    assert_contains(
        &sandbox.expect_rejection("report out --run 0000"),
        &format!("Choose from: {original_id}, {extended_id}"),
    );
    assert_eq!(output.read_all_output_files(), extended_files);
}

fn extends_run_with_real_trials() {
    let sandbox = create_sandbox();
    let args = format!("run task/chain --runtime tokio,smol {ONE_ROUND}");
    sandbox.run_runoff(&args).expect_exit_code(0);
    let run = run_extend(&sandbox, "--budget 3s").read_run();
    assert!(!run.partial && count_trials(&run, "task/chain", "smol") > 1);
}

fn repeats_slice_time_and_rejects_relative_rate() {
    let sandbox = create_fake_sandbox();
    for command in ["serve", "trial"] {
        let transcript = sandbox.expect_rejection(&format!("{command} net/echo --set rate=50%"));
        assert_contains(&transcript, "pass an absolute rate");
    }
    let output = sandbox.run_runoff(&format!("{RUN_ARGS} --quick --slice-time 2ms"));
    assert_contains(&output.read_run().plan.cases[0].command, "--slice-time 2ms");
}
