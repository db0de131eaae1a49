//! `RUNTIME@VERSION` subjects. A script replaces cargo, since a real build takes minutes.

use libtest_mimic::Trial;

use crate::fixtures::{ONE_ROUND, create_sandbox};
use crate::support::{Sandbox, assert_contains, assert_snapshot, assert_verified, collect_tests};

pub fn list_tests() -> Vec<Trial> {
    collect_tests![
        builds_version_with_separate_lock_file_and_verifies_it,
        dry_run_lists_build_without_starting_it,
        rejects_bad_input_before_building,
        finds_executable_under_target_triple,
    ]
}

fn get_linked_tokio_version() -> &'static str {
    let (_crate_name, version) = runoff_version::linked!(tokio)[0];
    version
}

/// A sandbox in which `CARGO` is a shell script with this `body`.
fn create_cargo_sandbox(body: &str) -> Sandbox {
    let sandbox = create_sandbox();
    sandbox.write_script("cargo", body);
    let cargo_path = sandbox.resolve_path("cargo");
    sandbox.with_variable("CARGO", cargo_path)
}

/// A package named `runoff` whose executable only starts the executable under test.
fn write_forwarding_package(sandbox: &Sandbox) {
    let source = format!(
        "use std::os::unix::process::CommandExt;
        fn main() {{ panic!(\"{{}}\", std::process::Command::new({:?}).args(std::env::args_os().skip(1)).exec()) }}",
        sandbox.executable()
    );
    sandbox.write_file("src/main.rs", source);
    sandbox.write_file(
        "Cargo.toml",
        "[workspace]\n[package]\nname = 'runoff'\nedition = '2024'\n[features]\njobs = []\ntokio = []",
    );
    sandbox.write_file("Cargo.lock", "version = 4");
}

/// The real cargo builds the package. Only `cargo update` is replaced, as it would need the registry.
fn builds_version_with_separate_lock_file_and_verifies_it() {
    let linked_version = get_linked_tokio_version();
    let sandbox = create_cargo_sandbox(&format!(
        r#"case "$*" in
        "update --quiet tokio@{linked_version} --precise 9.9.9") echo no such version >&2; exit 101 ;;
        update*) echo '# updated' >> "$CARGO_RESOLVER_LOCKFILE_PATH" ;;
        metadata* | *"--no-default-features --features=jobs --features tokio --message-format"*) exec '{}' "$@" ;;
        *) exit 1 ;;
        esac"#,
        env!("CARGO")
    ));
    write_forwarding_package(&sandbox);
    let format_args = |version| {
        format!("run task/chain --runtime tokio@{version},tokio-local@{version} {ONE_ROUND}")
    };
    assert_contains(
        &sandbox.expect_rejection(&format_args("9.9.9")),
        "no such version",
    );
    // The forwarding package has the linked version, whichever version is requested.
    let output = sandbox
        .run_runoff(&format_args("1.0.0"))
        .expect_exit_code(2);
    assert_contains(
        &output.stderr,
        "cargo built another version than tokio 1.0.0",
    );
    assert!(!sandbox.has_file("out/run.jsonl"));

    let output = sandbox
        .run_runoff(&format_args(linked_version))
        .expect_exit_code(0);
    assert_eq!(
        output.read_cells()[1]["runtime"],
        format!("tokio-local@{linked_version}")
    );
    assert_eq!(sandbox.read_file("Cargo.lock"), "version = 4");
}

fn dry_run_lists_build_without_starting_it() {
    let sandbox = create_cargo_sandbox("touch cargo-was-called");
    let suite =
        "runtimes = ['tokio@1.50.0', 'tokio-local@1.50.0', 'tokio']\n[[case]]\njob = 'task/chain'";
    sandbox.write_file("suite.toml", suite);
    let output = sandbox
        .run_runoff("run --suite suite.toml --dry-run")
        .expect_exit_code(0);
    assert!(!sandbox.has_file("cargo-was-called"));
    assert_eq!(output.stdout.matches("tokio 1.50.0").count(), 1);
    assert_snapshot("dry_run_with_version", &output.stdout);
}

fn rejects_bad_input_before_building() {
    let sandbox = create_cargo_sandbox("touch cargo-was-called");
    let rejections = [
        "--runtime smoll",
        "--runtime tokio@1.50.0:events=1",
        "--fail-on worse --metric p42",
        "--trial-time 1min --budget 1s",
        "--out /dev/null/x",
        "--scratch /dev/null/x",
    ]
    .map(|options| {
        sandbox.expect_rejection(&format!("run task/chain --runtime tokio@1.50.0 {options}"))
    });
    assert!(!sandbox.has_file("cargo-was-called"));
    assert_snapshot("bad_input_with_version", &rejections.concat());
}

fn finds_executable_under_target_triple() {
    let sandbox = create_cargo_sandbox(&format!(
        r#"[ "$1" = update ] || exec '{}' "$@""#,
        env!("CARGO")
    ));
    write_forwarding_package(&sandbox);
    sandbox.write_file(".cargo/config.toml", "build.target = 'host-tuple'");
    let args = format!(
        "run task/chain --runtime tokio@{} {ONE_ROUND}",
        get_linked_tokio_version()
    );
    let output = sandbox.run_runoff(&args).expect_exit_code(0);
    assert_verified(&output.read_cells());
    assert!(output.read_run().plan.subjects[0].build.is_some());
}
