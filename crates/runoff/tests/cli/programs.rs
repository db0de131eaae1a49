//! `--program`: subjects that implement the trial protocol, correctly and incorrectly.

use std::time::Duration;

use libtest_mimic::Trial;
use serde_json::json;

use crate::fixtures::{
    ONE_ROUND, create_fake_sandbox, create_sandbox, create_switchable_sandbox,
    extract_resume_command, use_fake_runner,
};
use crate::support::{
    CommandOutput, assert_contains, assert_omits, assert_snapshot, assert_snapshot_without_numbers,
    assert_verified, collect_tests, measure_with_retries,
};

pub fn list_tests() -> Vec<Trial> {
    collect_tests![
        detects_hang_despite_partial_output,
        budget_ends_running_trial,
        rejects_times_that_contradict_harness_clock,
        lengthens_trials_of_subject_with_slow_start,
        measures_drift_of_subject_that_slows_down,
        redacts_description_and_command,
        prints_program_output_and_stores_only_reported_reason,
        prints_output_of_failed_description,
        resume_requires_same_command_and_code,
        suggests_resume_command_with_gate_after_full_disk,
    ]
}

/// The arguments, without run options, that compare the well-behaved program `old` with the program
/// `new`, which receives `program_args`.
pub fn format_comparison_args(program_args: &str) -> String {
    let programs =
        format!("--program old=test-program --program 'new=test-program {program_args}'");
    format!("run task/spawn --set tasks=1 --workers 1 --runtime old,new {programs}")
}

fn run_comparison(program_args: &str) -> CommandOutput {
    create_sandbox().run_runoff(&format!(
        "{} {ONE_ROUND}",
        format_comparison_args(program_args)
    ))
}

fn detects_hang_despite_partial_output() {
    let args = format!(
        "{} --quick --rounds 2 --trial-time 1ms --budget 1h --out out",
        // A run stops once fewer than two subjects remain.
        format_comparison_args("hang").replace("old,new", "old,new,old")
    );
    let cells = create_sandbox()
        .run_runoff(&args)
        .expect_exit_code(1)
        .read_cells();
    assert_eq!([&cells[0]["rounds"], &cells[1]["status"]], ["2", "failed"]);
    assert_snapshot_without_numbers("program_hang", &cells[1]["reason"]);
}

fn budget_ends_running_trial() {
    let args = format_comparison_args("hang").replace("old,new", "new");
    let output = create_sandbox()
        .run_runoff(&format!("{args} --budget 2s --trial-time 1ms --out out"))
        .expect_exit_code(1);
    assert_contains(&output.stderr, "--budget");
    assert!(!output.read_run().partial);
    assert_eq!(output.read_column("status"), ["invalid"]);
}

fn rejects_times_that_contradict_harness_clock() {
    let faults = [
        ("time-in-microseconds", "failed", "elapsed_ns"),
        ("time-in-picoseconds", "failed", "elapsed_ns"),
        ("impossible-cpu", "failed", "cpu_ns"),
        ("impossible-latency", "failed", "latency"),
        ("cpu-in-microseconds", "invalid", "%"),
    ];
    let programs = faults.map(|(fault, ..)| format!("--program '{fault}=test-program {fault}'"));
    let names = faults.map(|(fault, ..)| fault).join(",");
    let output = create_sandbox().run_runoff(&format!(
        "run task/spawn --set tasks=1 --workers 1 --program correct=test-program {} --runtime correct,{names} --budget 1h {ONE_ROUND}",
        programs.join(" ")
    ));
    let cells = output.read_cells();
    assert_verified(&cells[..1]);
    for (index, (_, status, reason_part)) in faults.into_iter().enumerate() {
        let cell = &cells[index + 1];
        assert_eq!(cell["status"], status, "{cell:?}");
        assert_contains(&cell["reason"], reason_part);
    }
    assert!(output.read_metric("cpu-in-microseconds", "reported_time") < 0.1);
}

/// Without the pilot, which `--quick` omits, the timed slices would include the end of the slow start. The
/// program reports nominal times, but the pilot does not repeat a trial that a busy machine has delayed.
fn lengthens_trials_of_subject_with_slow_start() {
    let args = format!(
        "{} {}",
        format_comparison_args("slow-start"),
        ONE_ROUND.replace("--quick", "--budget 1h")
    );
    measure_with_retries(
        Duration::ZERO,
        |_| {
            create_sandbox()
                .run_runoff(&args)
                .expect_exit_code(0)
                .read_metric("new", "time_per_op")
        },
        |time_ns| (250e3..255e3).contains(time_ns),
    );
}

/// The first process also calibrates the batch, so its slices start later and differ less.
fn measures_drift_of_subject_that_slows_down() {
    let options = ONE_ROUND.replace("--rounds 1", "--rounds 3");
    let output = create_sandbox().run_runoff(&format!(
        "{} {options}",
        format_comparison_args("slow-down")
    ));
    assert!(output.read_metric("new", "drift") > 1.5);
}

fn redacts_description_and_command() {
    let args =
        format_comparison_args("/home/someone/flag").replace("old,new", "old,new:heap=large");
    let output = create_sandbox()
        .run_runoff(&format!("{args} {ONE_ROUND}"))
        .expect_exit_code(0);
    assert_eq!(output.read_cells()[1]["runtime"], "new:Heap=Large");
    for private_text in ["someone", "10.1.2.3", "test-program"] {
        assert_omits(&output.read_all_output_files(), private_text);
    }
    assert_contains(
        &output.read_output_file("index.html"),
        "built in trial at &lt;address&gt;",
    );
    assert_contains(
        &output.read_run().plan.cases[0].command,
        "--program old=COMMAND --program new=COMMAND",
    );
    let rejection = create_sandbox().expect_rejection(&args.replace("large", "/home/someone/heap"));
    assert_snapshot("program_setting_with_path", &rejection);
}

fn prints_program_output_and_stores_only_reported_reason() {
    let run_with_secret = |fault: &str| {
        let output = run_comparison(&format!("{fault} hunter2"));
        assert_omits(&output.read_all_output_files(), "hunter2");
        output
    };
    let mut reasons = String::new();
    for fault in ["crash", "malformed-response"] {
        let output = run_with_secret(fault).expect_exit_code(1);
        assert_contains(&output.stderr, "hunter2");
        reasons += &format!("{fault}: {}\n", output.read_cells()[1]["reason"]);
    }
    assert_eq!(
        run_with_secret("report-failure").read_cells()[1]["reason"],
        "no licence"
    );
    let output = run_with_secret("crash-on-full-disk").expect_exit_code(2);
    assert_contains(
        &output.stderr,
        "No space left on device: crash-on-full-disk",
    );
    assert_snapshot("program_failures", &reasons);
}

fn prints_output_of_failed_description() {
    assert_contains(
        &run_comparison("describe-error").expect_exit_code(2).stderr,
        "no such module",
    );
}

/// runoff takes the first argument that names a file as the program's code.
fn resume_requires_same_command_and_code() {
    let sandbox = create_fake_sandbox();
    let format_args =
        |program_args| format!("{} {ONE_ROUND}", format_comparison_args(program_args));
    sandbox.write_file("script", "original");
    sandbox
        .run_runoff(&format_args("script"))
        .expect_exit_code(0);
    sandbox.truncate_run_file(2);
    let resume_args = format_args("script") + " --resume";
    let mut transcript = sandbox.expect_rejection("run --resume --out out");
    transcript += &sandbox.expect_rejection(&(format_args("script extra") + " --resume"));
    sandbox.write_file("script", "edited");
    transcript += &sandbox.expect_rejection(&resume_args);
    sandbox.write_file("script", "original");
    assert!(
        !sandbox
            .run_runoff(&resume_args)
            .expect_exit_code(0)
            .read_run()
            .partial
    );
    assert_snapshot("resume_with_wrong_program", &transcript);
}

/// The error comes from a real trial. The resumed run uses the fake runner, so that its verdict is certain.
fn suggests_resume_command_with_gate_after_full_disk() {
    let sandbox = create_switchable_sandbox();
    sandbox.write_file("disk-is-full", "");
    let cpu = crate::processes::list_allowed_cpus()[0];
    let args = format!(
        "{} --quick --fail-on worse --cpus {cpu} --out out",
        format_comparison_args("extra")
    );
    let output = sandbox.run_runoff(&args).expect_exit_code(2);
    assert_contains(&output.stderr, "No space left");
    assert!(output.read_run().partial);
    assert!(!output.read_column("status").contains(&"failed".into()));

    let resume_command = extract_resume_command(&output.stderr)
        .replace("old=COMMAND", "old=test-program")
        .replace("new=COMMAND", "new='test-program extra'");
    let resumed =
        use_fake_runner(&sandbox, json!({"new": {"primary": 3000}})).run_shell(&resume_command);
    assert_contains(&resumed.expect_exit_code(1).stdout, "Gate tripped");
}
