//! Records the git commit and the compiler version for the run file, and sets how the executable is linked.

use std::env;
use std::process::Command;

/// The trimmed stdout of `program`, or `None` if it fails.
fn capture_stdout(program: &str, arguments: &[&str]) -> Option<String> {
    let output = Command::new(program).args(arguments).output().ok()?;
    let stdout = String::from_utf8(output.stdout).ok()?;
    output.status.success().then(|| stdout.trim().into())
}

fn describe_commit() -> Option<String> {
    // An unpacked package may be inside an unrelated repository, which does not track this file.
    capture_stdout("git", &["ls-files", "--error-unmatch", "build.rs"])?;
    let reflog_path = capture_stdout("git", &["rev-parse", "--git-path", "logs/HEAD"])?;
    if std::path::Path::new(&reflog_path).exists() {
        println!("cargo::rerun-if-changed={reflog_path}");
    }
    println!("cargo::rerun-if-changed=..");
    capture_stdout(
        "git",
        &[
            "describe",
            "--always",
            "--dirty",
            "--abbrev=12",
            "--exclude=*",
        ],
    )
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let rustc = env::var("RUSTC").unwrap_or_default();
    let compiler_version = capture_stdout(&rustc, &["--version"]).unwrap_or_default();
    println!("cargo::rustc-env=RUNOFF_COMPILER={compiler_version}");
    // Each trial starts this executable, and relocating it would take a sixth of a short trial.
    let is_dynamic_glibc = env::var("TARGET").is_ok_and(|target| target.ends_with("linux-gnu"))
        && !env::var("CARGO_CFG_TARGET_FEATURE")
            .is_ok_and(|features| features.contains("crt-static"));
    if is_dynamic_glibc {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
    let commit = describe_commit().unwrap_or_default();
    println!("cargo::rustc-env=RUNOFF_COMMIT={commit}");
}
