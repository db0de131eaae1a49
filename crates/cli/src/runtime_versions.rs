//! Rebuilds this executable with another published version of a runtime. The workspace's files are
//! not modified: the build has its own lock file, in the target directory.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use itertools::Itertools;
use runoff_harness::{Registry, RerunTarget};

use crate::cargo::{self, Workspace};
use crate::output::print_stderr;

/// Builds this executable with `version` of the crate `crate_name`, and returns its path. The stock
/// `runoff` is built with only that runtime, and includes the `web/` jobs only if `needs_stacks`.
pub fn build_with_runtime_version(
    registry: &Registry,
    crate_name: &str,
    version: &str,
    needs_stacks: bool,
) -> Result<PathBuf> {
    let binary_name = match &registry.rerun_target {
        RerunTarget::Executable(name) => name,
        RerunTarget::Runoff | RerunTarget::Bench => "runoff",
    };
    let workspace = find_source_workspace(binary_name)?;
    let binary = workspace
        .find_runoff_binary(binary_name)
        .expect("the workspace was selected for having this binary");

    let target_directory = workspace
        .get_target_directory()
        .join(format!("runoff-versions/{crate_name}-{version}"));
    let lock_path = target_directory.join("Cargo.lock");
    fs::create_dir_all(&target_directory)?;
    fs::copy(
        workspace.get_root_directory().join("Cargo.lock"),
        &lock_path,
    )
    .context("the workspace has no Cargo.lock; build it first")?;
    let create_command = |arguments: &[&str]| {
        let mut command = cargo::create_cargo_command();
        command
            .args(arguments)
            .current_dir(workspace.get_root_directory())
            .env("CARGO_RESOLVER_LOCKFILE_PATH", &lock_path)
            .env("CARGO_TARGET_DIR", &target_directory)
            // With a shared build directory, only the crates that depend on the runtime are recompiled.
            .env("CARGO_BUILD_BUILD_DIR", workspace.get_build_directory());
        command
    };

    print_stderr(&format!("Building {crate_name} {version}"));
    let mut linked_crates = registry.runtimes.iter().flat_map(|facts| facts.crates);
    let linked_version = linked_crates
        .find(|(name, _)| *name == crate_name)
        .map_or("", |(_, version)| version);
    let package_spec = format!("{crate_name}@{linked_version}");
    let pin_version = || {
        let arguments = ["update", "--quiet", &package_spec, "--precise", version];
        cargo::capture_stdout(&mut create_command(&arguments))
    };
    if let Err(error) = pin_version() {
        // A locked crate may require a newer version, and `--precise` never downgrades other crates.
        log::debug!(
            "unlocking the dependents of {crate_name}, because cargo update failed: {error}"
        );
        let lock_file = fs::read_to_string(&lock_path)?;
        fs::write(&lock_path, remove_dependents(&lock_file, crate_name))?;
        pin_version()?;
    }

    let mut build_command = create_command(&[
        "build",
        "--release",
        "--package",
        binary.package,
        "--bin",
        binary.name,
    ]);
    if binary.package == "runoff" {
        build_command.args([
            "--no-default-features",
            "--features=jobs",
            "--features",
            crate_name,
        ]);
        build_command.args(needs_stacks.then_some("--features=stacks"));
    }
    cargo::build_executable(&mut build_command, binary.name)
}

/// Searches the working directory, then the executable's, for the workspace that builds `binary_name`.
fn find_source_workspace(binary_name: &str) -> Result<Workspace> {
    let executable = env::current_exe()?;
    let working_directory = Path::new(".");
    [working_directory, executable.parent().unwrap_or(working_directory)]
        .into_iter()
        .filter_map(|directory| Workspace::from_directory(directory).ok())
        .find(|workspace| workspace.find_runoff_binary(binary_name).is_some())
        .with_context(|| format!("building another version needs the source of `{binary_name}`; run it inside its cargo workspace, or pass --build"))
}

/// Removes from `lock_file` the published packages that depend on `crate_name`, so that cargo resolves
/// them again.
fn remove_dependents(lock_file: &str, crate_name: &str) -> String {
    // A dependency is listed as `"name",` or, if several versions are locked, as `"name version",`.
    let is_dependent = |entry: &str| {
        ["\",", " "]
            .iter()
            .any(|suffix| entry.contains(&format!("\n \"{crate_name}{suffix}")))
    };
    lock_file
        .split("[[package]]")
        .filter(|entry| !(entry.contains("\nsource = ") && is_dependent(entry)))
        .join("[[package]]")
}
