//! Splits a shell example into commands, and dispatches each to the executable that it names.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::example_runner::ExampleRunner;
use super::pages::CodeKind;
use crate::artifacts::{WORKSPACE_ROOT, find_executable};
use crate::bench::run_bench;

/// A command with one of these prefixes runs only other tools, and is skipped.
const SKIPPED_COMMAND_PREFIXES: &[&str] = &[
    "cargo build",
    "cargo install",
    "cargo test",
    "cargo update",
    "INSTA_UPDATE=always cargo test",
    "RUNOFF_UPDATE_DOCS=1 cargo test",
    // This has no small size, and its result is meaningless in a debug build.
    "cargo run --release -p runoff-overhead",
    "cp",
    "curl",
    "docker",
    "export",
    "git",
    "while :; do timeout",
];

pub fn execute_script(script: &str, kind: &CodeKind) -> Result<()> {
    for line in script.replace("\\\n", " ").lines() {
        let tokens = shlex::split(line).with_context(|| format!("cannot split `{line}`"))?;
        let tokens: Vec<_> = tokens
            .iter()
            .filter_map(|token| substitute_placeholder(token))
            .collect();
        for command in tokens.split(|token| ["&&", "||", "|"].contains(token)) {
            let redirection_index = command.iter().position(|token| token.starts_with('>'));
            let command = &command[..redirection_index.unwrap_or(command.len())];
            execute_command(command, kind).with_context(|| format!("`{}`", command.join(" ")))?;
        }
    }
    Ok(())
}

/// Converts a token of a synopsis, such as `report A B … [--out DIR]`, into an argument. Placeholders for
/// directories and executables are kept, since [`ExampleRunner`] recognizes them by their position.
fn substitute_placeholder(token: &str) -> Option<&str> {
    match token.trim_matches(['[', ']']) {
        "…" => None,
        "FORMAT" => Some("markdown"),
        "I/N" => Some("1/2"),
        "JOB" => Some("task/spawn"),
        "R" => Some("tokio"),
        argument => Some(argument),
    }
}

fn execute_command(command: &[&str], kind: &CodeKind) -> Result<()> {
    let has_prefix = |prefix: &&str| command.starts_with(&prefix.split(' ').collect::<Vec<_>>());
    if command.is_empty() || SKIPPED_COMMAND_PREFIXES.iter().any(has_prefix) {
        return Ok(());
    }
    match command {
        ["runoff" | "target/release/runoff", args @ ..] => {
            ExampleRunner::new().run_example(args, kind)
        }
        ["cargo", "run", args @ ..] => execute_cargo_run(args, kind),
        ["cargo", "bench", args @ ..] => list_benchmarks(args),
        ["perf", "record", ..] | ["ssh", ..] => {
            execute_command(find_wrapped_command(command)?, kind)
        }
        ["parallel", ..] => execute_parallel(find_wrapped_command(command)?, kind),
        [script, ..] if script.starts_with("scripts/") => {
            ensure!(
                Path::new(WORKSPACE_ROOT).join(script).exists(),
                "the script does not exist"
            );
            Ok(())
        }
        _ => bail!("no test can execute this command"),
    }
}

/// The part of `command` from the `runoff` executable on.
fn find_wrapped_command<'a>(command: &'a [&'a str]) -> Result<&'a [&'a str]> {
    let index = command.iter().position(|token| token.ends_with("runoff"));
    Ok(&command[index.context("the command does not run runoff")?..])
}

/// Executes the template of a GNU parallel `command` once for each of its inputs.
fn execute_parallel(command: &[&str], kind: &CodeKind) -> Result<()> {
    let (template, inputs) = split_at_separator(command, ":::");
    ensure!(!inputs.is_empty(), "the command has no inputs after `:::`");
    for input in inputs {
        let tokens: Vec<_> = template
            .iter()
            .map(|token| token.replace("{}", input))
            .collect();
        execute_command(&tokens.iter().map(String::as_str).collect::<Vec<_>>(), kind)?;
    }
    Ok(())
}

fn execute_cargo_run(args: &[&str], kind: &CodeKind) -> Result<()> {
    let (cargo_args, program_args) = split_at_separator(args, "--");
    let find_value = |flag| split_at_separator(cargo_args, flag).1.first().copied();
    match (find_value("--example"), find_value("-p")) {
        (Some(example), _) => ExampleRunner::from_executable(find_executable("example", example))
            .run_executable(program_args),
        (None, None | Some("runoff")) => ExampleRunner::new().run_example(program_args, kind),
        (None, Some(package)) => ExampleRunner::from_executable(find_executable("bin", package))
            .run_example(program_args, kind),
    }
}

/// `--list` is the dry run of a bench target: it validates the options and applies the filter.
fn list_benchmarks(args: &[&str]) -> Result<()> {
    let (target, args) = match args {
        ["-p", "own-job", remaining_args @ ..] => ("scatter", remaining_args),
        _ => ("runtimes", args),
    };
    let (filter, options) = split_at_separator(args, "--");
    let output = run_bench(
        target,
        &shlex::try_join([filter, options, &["--list"]].concat())?,
    );
    let has_benchmark = output.exit_code == Some(0) && output.stdout.contains(": benchmark");
    ensure!(
        has_benchmark,
        "the command selects no benchmark\n{}",
        output.stdout
    );
    Ok(())
}

/// The `tokens` before and after the first `separator`.
fn split_at_separator<'a>(
    tokens: &'a [&'a str],
    separator: &str,
) -> (&'a [&'a str], &'a [&'a str]) {
    match tokens.iter().position(|token| *token == separator) {
        Some(index) => (&tokens[..index], &tokens[index + 1..]),
        None => (tokens, &[]),
    }
}
