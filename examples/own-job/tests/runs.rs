use std::process::Command;

#[test]
fn runs_job_on_every_runtime_and_writes_report() {
    let output_directory = format!("{}/run-{}", env!("CARGO_TARGET_TMPDIR"), std::process::id());
    let mut command = Command::new(env!("CARGO_BIN_EXE_own-job"));
    let output = command
        .args(["run", "--quick", "--out", &output_directory])
        .output()
        .unwrap();
    let table = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{table}");
    for name in ["own/scatter", "tokio-local", "async-std", "smol"] {
        assert!(table.contains(name), "{table}");
    }
    assert!(
        std::fs::read_to_string(format!("{output_directory}/index.html"))
            .unwrap()
            .contains("every shard")
    );
    std::fs::remove_dir_all(output_directory).unwrap();
}

/// A file size limit stops the run after a few trials.
#[test]
fn names_own_executable_in_rerun_and_resume_commands() {
    let output_directory = format!(
        "{}/resume-{}",
        env!("CARGO_TARGET_TMPDIR"),
        std::process::id()
    );
    let run_shell = |command_line: &str| {
        Command::new("sh")
            .args(["-c", command_line])
            .output()
            .unwrap()
    };
    let executable = env!("CARGO_BIN_EXE_own-job");
    let run_command =
        format!("'{executable}' run --quick --runtime smol,tokio --out '{output_directory}'");
    let stopped = run_shell(&format!("ulimit -f 20; trap '' XFSZ; {run_command}"));
    let error = String::from_utf8(stopped.stderr).unwrap();
    let resumed = run_shell(error.split('`').nth(1).expect(&error));
    assert!(resumed.status.success(), "{resumed:?}");
    let html = std::fs::read_to_string(format!("{output_directory}/index.html")).unwrap();
    assert!(html.contains("own-job run own/scatter") && !html.contains("partial"));
    std::fs::remove_dir_all(output_directory).unwrap();
}
