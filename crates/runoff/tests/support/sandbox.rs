//! Runs an executable in a temporary directory, isolated from the user's state and from real runs.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::{env, fs};

use itertools::Itertools;
use nix::sys::signal::{SigHandler, Signal, signal};
use tempfile::TempDir;

use super::CommandOutput;

/// The start of each line of a run file that holds a trial.
pub const TRIAL_RECORD_PREFIX: &str = r#"{"trial""#;

/// A command whose runoff processes store their fingerprint key in the target directory and take no
/// CPU lock. Tests therefore disturb each other's timings, and must not require the status `ok`.
fn create_isolated_command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env(
        "XDG_STATE_HOME",
        concat!(env!("CARGO_TARGET_TMPDIR"), "/state"),
    );
    command.env(
        "RUNOFF_LOCK_DIRECTORY",
        concat!(env!("CARGO_TARGET_TMPDIR"), "/no-locks"),
    );
    command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    reset_signal_dispositions(&mut command);
    command
}

/// A test suite that is started under `nohup`, or in the background of a script, ignores SIGHUP or
/// SIGINT. Its children would inherit that.
#[expect(
    unsafe_code,
    reason = "std has no safe way to set a child's signal disposition"
)]
fn reset_signal_dispositions(command: &mut Command) {
    // SAFETY: The closure calls only `signal`, which is async-signal-safe, and installs no handler.
    unsafe {
        command.pre_exec(|| {
            signal(Signal::SIGHUP, SigHandler::SigDfl)?;
            signal(Signal::SIGINT, SigHandler::SigDfl)?;
            Ok(())
        });
    }
}

/// A temporary working directory, with the executable and the environment of the commands that run in
/// it. Clones share the directory.
#[derive(Clone, Debug)]
pub struct Sandbox {
    directory: Arc<TempDir>,
    executable: PathBuf,
    environment: Vec<(&'static str, OsString)>,
}

impl Sandbox {
    /// The directory is on the build's disk, since the system's temporary directory may be in memory.
    pub fn new(executable: impl Into<PathBuf>) -> Self {
        let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        Self::from_directory(directory, executable)
    }

    pub fn from_directory(directory: TempDir, executable: impl Into<PathBuf>) -> Self {
        Self {
            directory: Arc::new(directory),
            executable: executable.into(),
            environment: Vec::new(),
        }
    }

    pub fn with_variable(mut self, name: &'static str, value: impl Into<OsString>) -> Self {
        self.environment.push((name, value.into()));
        self
    }

    /// Puts `directory` at the start of `PATH`.
    pub fn with_search_path(self, directory: &Path) -> Self {
        let mut path = OsString::from(directory);
        path.push(":");
        match self.environment.iter().rfind(|(name, _)| *name == "PATH") {
            Some((_, previous_path)) => path.push(previous_path),
            None => path.push(env::var_os("PATH").unwrap_or_default()),
        }
        self.with_variable("PATH", path)
    }

    pub fn executable(&self) -> &Path {
        &self.executable
    }

    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    pub fn resolve_path(&self, name: &str) -> PathBuf {
        self.directory().join(name)
    }

    pub fn has_file(&self, name: &str) -> bool {
        self.resolve_path(name).exists()
    }

    /// The number of entries of the directory `name`.
    pub fn count_files(&self, name: &str) -> usize {
        fs::read_dir(self.resolve_path(name)).unwrap().count()
    }

    #[track_caller]
    pub fn read_file(&self, name: &str) -> String {
        fs::read_to_string(self.resolve_path(name)).expect(name)
    }

    /// The text of the file `name`, which is empty until another process creates the file.
    pub fn read_file_or_empty(&self, name: &str) -> String {
        fs::read_to_string(self.resolve_path(name)).unwrap_or_default()
    }

    /// Also creates the parent directories.
    pub fn write_file(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = self.resolve_path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    /// Writes an executable shell script. `cp` creates the file, because a descriptor that this process
    /// had open for writing could leak into another thread's fork and cause ETXTBSY.
    pub fn write_script(&self, name: &str, body: &str) {
        self.write_file(&format!("{name}.source"), format!("#!/bin/sh\n{body}\n"));
        self.run_shell(&format!(
            "cp {name}.source {name} && chmod +x {name} && rm {name}.source"
        ))
        .expect_exit_code(0);
    }

    /// A command for `program` with this sandbox's directory and environment.
    pub fn create_command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = create_isolated_command(program);
        command
            .current_dir(self.directory())
            .envs(self.environment.iter().cloned());
        command
    }

    /// A command for the executable. `args` is split as a shell would split it, without expansion.
    pub fn create_runoff_command(&self, args: &str) -> Command {
        let mut command = self.create_command(&self.executable);
        command.args(shlex::split(args).expect("`args` has an unclosed quote"));
        command
    }

    /// A command for a line of shell code, in which `$RUNOFF` is the executable.
    pub fn create_shell_command(&self, line: &str) -> Command {
        let mut command = self.create_command("sh");
        command.args(["-c", line]).env("RUNOFF", &self.executable);
        command
    }

    pub fn spawn_runoff(&self, args: &str) -> Child {
        self.create_runoff_command(args).spawn().unwrap()
    }

    pub fn wait_for_output(&self, child: Child) -> CommandOutput {
        CommandOutput::new(child.wait_with_output().unwrap(), self.clone())
    }

    pub fn run_command(&self, command: &mut Command) -> CommandOutput {
        self.wait_for_output(command.spawn().unwrap())
    }

    pub fn run_runoff(&self, args: &str) -> CommandOutput {
        self.wait_for_output(self.spawn_runoff(args))
    }

    pub fn run_shell(&self, line: &str) -> CommandOutput {
        self.run_command(&mut self.create_shell_command(line))
    }

    /// Runs the executable after the shell code `setup`, such as a `ulimit` command.
    pub fn run_runoff_after(&self, setup: &str, args: &str) -> CommandOutput {
        self.run_shell(&format!("{setup} && exec \"$RUNOFF\" {args}"))
    }

    /// Keeps the first `line_count` lines of `out/run.jsonl`, as a kill at that point would.
    pub fn truncate_run_file(&self, line_count: usize) {
        let text = self.read_file("out/run.jsonl");
        let prefix: String = text.split_inclusive('\n').take(line_count).collect();
        self.write_file("out/run.jsonl", prefix);
    }

    /// Keeps `out/run.jsonl` up to and including its first `trial_count` trials.
    #[track_caller]
    pub fn truncate_after_trials(&self, trial_count: usize) {
        let line_index = self.list_trial_line_indices()[trial_count - 1];
        self.truncate_run_file(line_index + 1);
    }

    /// The index of each complete line of `out/run.jsonl` that holds a trial.
    pub fn list_trial_line_indices(&self) -> Vec<usize> {
        self.read_file_or_empty("out/run.jsonl")
            .split_inclusive('\n')
            .positions(|line| line.starts_with(TRIAL_RECORD_PREFIX) && line.ends_with('\n'))
            .collect()
    }

    /// Asserts that `args` is rejected with exit code 2 and leaves `out/run.jsonl` as it was, present or
    /// absent. Returns a transcript for a snapshot.
    #[track_caller]
    pub fn expect_rejection(&self, args: &str) -> String {
        let read_run_file = || fs::read(self.resolve_path("out/run.jsonl")).ok();
        let run_file = read_run_file();
        let output = self.run_runoff(args).expect_exit_code(2);
        assert!(read_run_file() == run_file, "`{args}` changed the run file");
        output.format_transcript(args)
    }
}
