//! Comparisons between builds of runoff.

use std::fs::{self, File};

use libtest_mimic::Trial;

use crate::fixtures::{
    ONE_ROUND, create_fake_sandbox, create_sandbox, write_filtered_build, write_other_build,
};
use crate::support::{
    assert_contains, assert_snapshot, assert_verified, collect_tests, wait_until,
};

pub fn list_tests() -> Vec<Trial> {
    collect_tests![
        pairs_runtimes_with_other_build_that_is_replaced_during_run,
        compares_named_builds_and_checks_them_on_resume,
        rejects_unnamed_duplicate_or_unused_build,
        rejects_build_that_reports_no_job_terms,
        skips_job_that_differs_in_other_build,
        compares_unknown_parameter_only_at_default,
    ]
}

fn pairs_runtimes_with_other_build_that_is_replaced_during_run() {
    let sandbox = create_sandbox().with_variable("RUNOFF_LOCK_DIRECTORY", "locks");
    // A run locks this directory before its CPUs, so no trial starts until `other` is overwritten.
    fs::create_dir(sandbox.resolve_path("locks")).unwrap();
    let lock_directory = File::open(sandbox.resolve_path("locks")).unwrap();
    lock_directory.lock().unwrap();
    // The appended byte changes the hash.
    sandbox
        .run_shell("cp \"$RUNOFF\" other && echo >> other")
        .expect_exit_code(0);
    let options = "--workers 1 --runtime smol,tokio --against other --label old";
    let child = sandbox.spawn_runoff(&format!("run task/spawn {options} {ONE_ROUND}"));
    wait_until("the plan in the run file", || {
        sandbox.read_file_or_empty("out/run.jsonl").ends_with('\n')
    });
    sandbox.write_file("other", "rebuilt");
    assert_eq!(sandbox.read_file("out/run.jsonl").lines().count(), 1);
    lock_directory.unlock().unwrap();
    let output = sandbox.wait_for_output(child).expect_exit_code(0);
    assert_verified(&output.read_cells());
    assert_eq!(
        output.read_column("runtime"),
        ["smol@old", "smol", "tokio@old", "tokio"]
    );
    assert_eq!(
        output.read_column("baseline"),
        ["smol@old", "smol@old", "tokio@old", "tokio@old"]
    );
    let subjects = output.read_run().plan.subjects;
    let get_hash = |index: usize| &subjects[index].build.as_ref().unwrap().binary_hash;
    assert_ne!(get_hash(0), get_hash(1));
}

fn compares_named_builds_and_checks_them_on_resume() {
    let sandbox = create_fake_sandbox();
    write_other_build(&sandbox, "a", 1);
    write_other_build(&sandbox, "b", 2);
    let subjects = [
        "tokio@old",
        "tokio@new:event_interval=31",
        "smol@old",
        "tokio",
    ];
    let runtime_option = format!("--runtime {}", subjects.join(","));
    let options = "--build old=a --build new=b --out out";
    let output = sandbox
        .run_runoff(&format!(
            "run task/chain {runtime_option} --quick {options}"
        ))
        .expect_exit_code(0);
    assert_eq!(output.read_column("runtime"), subjects);
    assert_eq!(output.read_column("baseline"), ["tokio@old"; 4]);
    assert_eq!(output.read_column("verdict"), ["", "tie", "tie", "tie"]);
    let plan = output.read_run().plan;
    let get_hash = |index: usize| &plan.subjects[index].build.as_ref().unwrap().binary_hash;
    assert_eq!(get_hash(0), get_hash(2));
    assert_ne!(get_hash(0), get_hash(1));
    assert_eq!(*get_hash(3), plan.build.binary_hash);
    assert_contains(
        &plan.cases[0].command,
        &format!("{runtime_option} --build old=PATH --build new=PATH"),
    );

    sandbox.truncate_run_file(10);
    let rejections = ["", "--build new=a", "--build new=b --against a"].map(|builds| {
        sandbox.expect_rejection(&format!("run --resume --out out --build old=a {builds}"))
    });
    assert!(
        !sandbox
            .run_runoff(&format!("run --resume {options}"))
            .expect_exit_code(0)
            .read_run()
            .partial
    );
    assert_snapshot("resume_with_wrong_builds", &rejections.concat());
}

fn rejects_unnamed_duplicate_or_unused_build() {
    let sandbox = create_sandbox();
    write_other_build(&sandbox, "other", 1);
    let rejections = [
        "--build other",
        "--build a=other --build a=other",
        "--build mine=other",
        "--build mine=other --runtime tokoi@mine",
    ]
    .map(|options| sandbox.expect_rejection(&format!("run task/chain --dry-run {options}")));
    assert_snapshot("bad_builds", &rejections.concat());
}

fn rejects_build_that_reports_no_job_terms() {
    let sandbox = create_sandbox();
    let pipeline = r#"forward | sed 's|"states_terms":true|"states_terms":false|'"#;
    write_filtered_build(&sandbox, "other", "__describe", pipeline);
    assert_contains(
        &sandbox.expect_rejection(&format!("run task/chain --against other {ONE_ROUND}")),
        "it is older than runoff 0.2, and cannot show that its jobs do the same work",
    );
}

/// Each pipeline makes the other build differ in one property of `task/chain`.
fn skips_job_that_differs_in_other_build() {
    let mut transcript = String::new();
    for (subcommand, pipeline) in [
        ("__describe", r#"forward | sed 's|"task/chain",||'"#),
        (
            "__terms",
            r#"forward | sed 's|"revision":"[0-9]*"|"revision":"99"|'"#,
        ),
        (
            "__terms",
            r#"head -n1 | sed 's|"depth":50|"depth":51|' | forward"#,
        ),
        (
            "__terms",
            r#"head -n1 | sed 's|"depth":50|"deep":50|' | forward"#,
        ),
    ] {
        let sandbox = create_fake_sandbox();
        write_filtered_build(&sandbox, "other", subcommand, pipeline);
        let cases = "task/chain task/await --set depth=50 --runtime smol";
        let output = sandbox.run_runoff(&format!(
            "run {cases} --against other --fail-on worse {ONE_ROUND}"
        ));
        let output = output.expect_exit_code(3);
        assert_eq!(
            output.read_column("status"),
            ["unsupported", "ok", "ok", "ok"],
            "{pipeline}"
        );
        let (_, gate_report) = output.stdout.rsplit_once("index.html\n").unwrap();
        transcript += &format!(
            "{pipeline}\n{}\n{gate_report}\n",
            output.read_cells()[0]["reason"]
        );
    }
    assert_snapshot("job_differs_in_other_build", &transcript);
}

fn compares_unknown_parameter_only_at_default() {
    let sandbox = create_fake_sandbox();
    write_filtered_build(
        &sandbox,
        "other",
        "__describe",
        r#"forward | sed 's|"spawner"|"other"|'"#,
    );
    let cases = "task/spawn --set tasks=5 --set spawner=task --set spawner=main --workers 1";
    let output = sandbox
        .run_runoff(&format!(
            "run {cases} --runtime smol --against other {ONE_ROUND}"
        ))
        .expect_exit_code(0);
    assert_eq!(
        output.read_column("status"),
        ["ok", "ok", "unsupported", "ok"]
    );
    assert_contains(&output.read_cells()[2]["reason"], "spawner");
}
