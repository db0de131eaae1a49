//! Runs one `runoff` command of the manual in a sandbox, with mocks for the files and hosts that it names.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result, bail, ensure};

use super::pages::CodeKind;
use crate::artifacts::WORKSPACE_ROOT;
use crate::fixtures::{create_fake_sandbox, write_other_build};
use crate::serve::parse_listen_address;
use crate::support::{Sandbox, has_io_uring};

/// Runs the remote command locally, whichever host is named.
const MOCK_SSH: &str = r#"
while [ "$1" != -- ]; do shift || exit 255; done
shift 2
SSH_CONNECTION='127.0.0.1 1 127.0.0.1 22' exec sh -c "$*"
"#;

/// Implements as much of the trial protocol as a dry run needs.
const MOCK_PROGRAM: &str =
    r#"echo '{"ok": {"protocol": 1, "jobs": ["task/spawn"], "runtimes": [{"runtime": "any"}]}}'"#;

/// The reference run up to its second round. A debug build takes seconds to summarize all of it.
static SHORTENED_REFERENCE_RUN: LazyLock<String> = LazyLock::new(|| {
    let text = fs::read_to_string(format!("{WORKSPACE_ROOT}/reports/reference/run.jsonl")).unwrap();
    let lines = text.split_inclusive('\n');
    lines
        .take_while(|line| !line.contains(r#""round":2,"#))
        .collect()
});

pub struct ExampleRunner {
    sandbox: Sandbox,
}

impl ExampleRunner {
    /// A runner for the `runoff` command, whose `run` and `calibrate` use the fake runner.
    pub fn new() -> Self {
        Self::from_sandbox(create_fake_sandbox())
    }

    pub fn from_executable(executable: PathBuf) -> Self {
        let directory = executable.parent().unwrap().to_owned();
        Self::from_sandbox(Sandbox::new(executable).with_search_path(&directory))
    }

    fn from_sandbox(sandbox: Sandbox) -> Self {
        sandbox.write_script("bin/ssh", MOCK_SSH);
        let mock_directory = sandbox.resolve_path("bin");
        Self {
            sandbox: sandbox.with_search_path(&mock_directory),
        }
    }

    /// Runs the executable with exactly `args`, and fails unless its exit code is 0.
    pub fn run_executable(&self, args: &[impl AsRef<str>]) -> Result<()> {
        let mut command = self.sandbox.create_runoff_command("");
        let output = self
            .sandbox
            .run_command(command.args(args.iter().map(AsRef::as_ref)));
        ensure!(
            output.exit_code == Some(0),
            "exit code {:?}\n{}{}",
            output.exit_code,
            output.stdout,
            output.stderr
        );
        Ok(())
    }

    pub fn plan_suite(&self, text: &str) -> Result<()> {
        self.sandbox.write_file("suite.toml", text);
        self.run_executable(&["run", "--suite", "suite.toml", "--dry-run"])
    }

    /// Executes a cheap form of the command whose arguments after `runoff` are `args`.
    pub fn run_example(&self, args: &[&str], kind: &CodeKind) -> Result<()> {
        // Prose may name a subcommand without its required operands.
        if let (CodeKind::Inline, [] | ["report" | "cite" | "compare" | "serve" | "trial"]) =
            (kind, args)
        {
            return self.run_executable(&[args, &["--help"]].concat());
        }
        let mut args = self.substitute_mocks(args)?;
        // This parses the values as the manual has them, before smaller ones replace them.
        self.run_executable(&[&args[..], &["--help".into()]].concat())?;
        let has_flag = |flag: &str| args.iter().any(|arg| arg == flag);
        match args
            .first()
            .context("the command has no subcommand")?
            .as_str()
        {
            "run" if has_flag("--resume") => self.create_resumable_run(&args)?,
            "run" => set_option(&mut args, &["--dry-run"]),
            "trial" => set_option(&mut args, &["--trial-time", "5ms"]),
            "report" | "compare" | "cite" => self.create_stored_runs(&mut args, kind)?,
            "serve" => return self.check_server_listens(args),
            // Each form has its own test, and `--latency` needs two CPUs.
            "calibrate" => return Ok(()),
            // This needs a user's crate, and has its own test.
            "init" if has_flag("--ci") => return Ok(()),
            "list" | "doctor" | "init" | "completions" | "--version" | "--help" => {}
            subcommand => bail!("no test can run `{subcommand}` at a small size"),
        }
        self.run_executable(&args)
    }

    /// Replaces each argument that names a build, a program or a file with one that exists in the sandbox.
    fn substitute_mocks(&self, args: &[&str]) -> Result<Vec<String>> {
        let mut substituted: Vec<String> = Vec::new();
        let split_args = args
            .iter()
            .flat_map(|arg| arg.splitn(if arg.starts_with("--") { 2 } else { 1 }, '='));
        for (index, arg) in split_args.enumerate() {
            let parse_name = || {
                arg.split_once('=')
                    .map(|(name, _)| name)
                    .context("the value has no NAME=")
            };
            let checkout_path = Path::new(WORKSPACE_ROOT).join(arg);
            substituted.push(match substituted.last().map_or("", String::as_str) {
                "--against" => self.create_other_build(index),
                "--build" => format!("{}={}", parse_name()?, self.create_other_build(index)),
                "--program" => {
                    self.sandbox.write_script("program", MOCK_PROGRAM);
                    format!("{}=./program", parse_name()?)
                }
                "--set" if arg.starts_with("body=@") => {
                    self.sandbox.write_file("body", "{}");
                    "body=@body".into()
                }
                "--runtime" if arg.contains("allocator=/") => "tokio,smol".into(),
                "--load-binary" => "runoff".into(),
                "--suite" if checkout_path.is_file() => checkout_path.display().to_string(),
                "--suite" if arg == "runoff.toml" => {
                    self.run_executable(&["init"])?;
                    arg.into()
                }
                // A path outside the sandbox becomes a path inside it.
                _ => arg.trim_start_matches(['/', '~']).replace("../", ""),
            });
        }
        Ok(substituted)
    }

    /// Returns the path of a build whose hash is unique to `index`.
    fn create_other_build(&self, index: usize) -> String {
        let path = format!("./build-{index}");
        write_other_build(&self.sandbox, &path, index);
        path
    }

    /// Creates a run in the `--out` directory of `args`.
    fn create_resumable_run(&self, args: &[String]) -> Result<()> {
        let directory = args.iter().skip_while(|arg| *arg != "--out").nth(1);
        let mut run_args: Vec<_> =
            "run task/chain --runtime smol,tokio --rounds 1 --trial-time 1ms --out"
                .split(' ')
                .collect();
        run_args.push(directory.context("the command has no --out")?);
        self.run_executable(&run_args)
    }

    /// Copies the shortened reference run into each directory that `args` reads.
    fn create_stored_runs(&self, args: &mut Vec<String>, kind: &CodeKind) -> Result<()> {
        if *kind == CodeKind::Inline && args[1].starts_with('-') {
            args.insert(1, "DIR".into());
        }
        let max_directory_count = if args[0] == "cite" { 1 } else { args.len() };
        let operands = args[1..].iter().take_while(|arg| !arg.starts_with('-'));
        for directory in operands.take(max_directory_count) {
            self.sandbox
                .write_file(&format!("{directory}/run.jsonl"), &*SHORTENED_REFERENCE_RUN);
        }
        Ok(())
    }

    fn check_server_listens(&self, mut args: Vec<String>) -> Result<()> {
        set_option(&mut args, &["--listen", "127.0.0.1:0"]);
        let mut server = self.sandbox.create_runoff_command("").args(&args).spawn()?;
        let first_line = BufReader::new(server.stdout.take().unwrap()).lines().next();
        let address = first_line.and_then(|line| parse_listen_address(&line.ok()?));
        let is_udp = args.iter().any(|arg| arg == "net/udp");
        let is_listening = address.is_some_and(|address| {
            address.ip().is_loopback() && (is_udp || TcpStream::connect(address).is_ok())
        });
        server.kill()?;
        let stderr = self.sandbox.wait_for_output(server).stderr;
        let is_blocked_by_io_uring = stderr.contains("io_uring") && !has_io_uring();
        ensure!(
            is_listening || is_blocked_by_io_uring,
            "the server did not listen\n{stderr}"
        );
        Ok(())
    }
}

/// Appends `option`, a flag with its value if it has one, and removes the example's own use of that flag.
fn set_option(args: &mut Vec<String>, option: &[&str]) {
    if let Some(index) = args.iter().position(|arg| arg == option[0]) {
        args.drain(index..index + option.len());
    }
    args.extend(option.iter().map(|arg| arg.to_string()));
}
