//! Builds and locates the workspace's artifacts whose paths cargo does not pass to this test.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

pub const WORKSPACE_ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// Prefixes of the variables that cargo sets for a test. ring's build script watches them, and would
/// run again if the nested build inherited them.
const TEST_VARIABLE_PREFIXES: [&str; 3] = ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"];

static BUILD_MESSAGES: LazyLock<Vec<Value>> = LazyLock::new(build_workspace);

/// The debug build of the target `name`, whose `kind` is `bench`, `bin` or `example`.
pub fn find_executable(kind: &str, name: &str) -> PathBuf {
    let executable = list_target_messages(name)
        .filter(|message| message["target"]["kind"][0] == kind)
        .find_map(|message| message["executable"].as_str());
    executable
        .unwrap_or_else(|| panic!("cargo built no {kind} target named {name}"))
        .into()
}

/// The file with this `extension` that was built for the library `name`.
pub fn find_library_file(name: &str, extension: &str) -> PathBuf {
    let files = list_target_messages(name).filter_map(|message| message["filenames"].as_array());
    let mut paths = files.flatten().filter_map(Value::as_str);
    paths.find(|path| path.ends_with(extension)).unwrap().into()
}

fn list_target_messages(name: &str) -> impl Iterator<Item = &'static Value> {
    BUILD_MESSAGES
        .iter()
        .filter(move |message| message["target"]["name"] == name)
}

/// Returns cargo's JSON messages. Selecting the whole workspace and a bench target resolves the same
/// features as `cargo test --workspace`, so little is left to compile.
fn build_workspace() -> Vec<Value> {
    let target_directory = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
    let environment = env::vars_os().filter(|(name, _)| {
        let name = name.to_string_lossy();
        !TEST_VARIABLE_PREFIXES
            .iter()
            .any(|prefix| name.starts_with(prefix))
    });
    let output = Command::new(env!("CARGO"))
        .env_clear()
        .envs(environment)
        .args(["build", "--workspace", "--locked", "--message-format=json"])
        .args([
            "--bins",
            "--examples",
            "--bench",
            "runtimes",
            "--bench",
            "scatter",
        ])
        .arg("--target-dir")
        .arg(target_directory)
        .current_dir(WORKSPACE_ROOT)
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
    messages.map(Result::unwrap).collect()
}
