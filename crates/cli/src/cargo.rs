//! Runs cargo, and finds the binaries of a workspace that embed runoff.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use cargo_metadata::{DependencyKind, Message, Metadata, MetadataCommand, Package};

/// A command for the cargo that started this process, or else the one in `PATH`.
pub fn create_cargo_command() -> Command {
    Command::new(env::var_os("CARGO").unwrap_or("cargo".into()))
}

/// Runs `command` and returns its stdout. If it fails, the error is its stderr.
pub fn capture_stdout(command: &mut Command) -> Result<String> {
    let output = command.output();
    let output =
        output.with_context(|| format!("cannot start {}", command.get_program().display()))?;
    ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8(output.stdout)?.trim_end().into())
}

/// Runs `command`, a `cargo build`, and returns the path at which cargo reports the binary `name`. That
/// path depends on the target triple, which a variable or a configuration file can set.
pub fn build_executable(command: &mut Command, name: &str) -> Result<PathBuf> {
    let output = command
        .arg("--message-format=json-render-diagnostics")
        .stderr(Stdio::inherit())
        .output()
        .context("cannot start cargo")?;
    ensure!(
        output.status.success(),
        "{name} does not compile; see cargo's errors above"
    );
    let mut executables = Vec::new();
    // A procedural macro may print arbitrary bytes, which become `Message::TextLine`.
    for message in Message::parse_stream(String::from_utf8_lossy(&output.stdout).as_bytes()) {
        if let Message::CompilerArtifact(artifact) = message?
            && artifact.target.name == name
        {
            executables.extend(artifact.executable);
        }
    }
    match &executables[..] {
        [path] => Ok(path.into()),
        [] => bail!("cargo reported no executable called {name}"),
        _ => bail!("cargo built {name} for several targets; set build.target to one"),
    }
}

/// A binary target of a workspace member.
pub struct BinaryTarget<'a> {
    pub package: &'a str,
    pub name: &'a str,
}

/// The members and directories of a cargo workspace.
pub struct Workspace(Metadata);

impl Workspace {
    /// The workspace that contains `directory`.
    pub fn from_directory(directory: &Path) -> Result<Self> {
        Self::from_command(MetadataCommand::new().current_dir(directory))
    }

    /// The workspace of `manifest`, as seen by a cargo that starts in `start_directory`.
    #[cfg(feature = "bench")]
    pub fn from_manifest(manifest: &Path, start_directory: &Path) -> Result<Self> {
        let mut command = MetadataCommand::new();
        Self::from_command(command.manifest_path(manifest).current_dir(start_directory))
    }

    fn from_command(command: &mut MetadataCommand) -> Result<Self> {
        let json = capture_stdout(&mut command.no_deps().cargo_command())?;
        Ok(Self(MetadataCommand::parse(json)?))
    }

    pub fn get_root_directory(&self) -> &Path {
        self.0.workspace_root.as_std_path()
    }

    /// The directory of final artifacts, such as executables.
    pub fn get_target_directory(&self) -> &Path {
        self.0.target_directory.as_std_path()
    }

    /// The directory of intermediate artifacts, such as compiled dependencies.
    pub fn get_build_directory(&self) -> &Path {
        match &self.0.build_directory {
            Some(directory) => directory.as_std_path(),
            None => self.get_target_directory(),
        }
    }

    /// The binaries of runoff itself and of the members that depend on it.
    pub fn list_runoff_binaries(&self) -> Vec<BinaryTarget<'_>> {
        let mut binaries = Vec::new();
        for package in self.0.packages.iter().filter(|package| has_runoff(package)) {
            for target in package.targets.iter().filter(|target| target.is_bin()) {
                binaries.push(BinaryTarget {
                    package: package.name.as_str(),
                    name: &target.name,
                });
            }
        }
        binaries
    }

    pub fn find_runoff_binary(&self, name: &str) -> Option<BinaryTarget<'_>> {
        let mut binaries = self.list_runoff_binaries().into_iter();
        binaries.find(|binary| binary.name == name)
    }
}

/// Whether `package` is runoff, or has it as a normal dependency.
fn has_runoff(package: &Package) -> bool {
    package.name.as_str() == "runoff"
        || package.dependencies.iter().any(|dependency| {
            dependency.name == "runoff" && dependency.kind == DependencyKind::Normal
        })
}
