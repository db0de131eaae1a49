//! `runoff init`: writes a commented suite file for a user to edit into a model of their gateway, or a
//! GitHub Actions workflow that gates the crate in the working directory.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, anyhow, ensure};
use itertools::Itertools;
use runoff_harness::machine::Host;
use runoff_harness::planner::{describe_core_shortage, format_command_line};
use runoff_harness::{Registry, RerunTarget};
use serde_json::Value;

use crate::cargo::{BinaryTarget, Workspace, capture_stdout};
use crate::output::print_result;

#[derive(clap::Args)]
pub struct InitArgs {
    /// The file to write. An existing file is never overwritten [default: runoff.toml, or with --ci .github/workflows/runoff.yml]
    file: Option<PathBuf>,

    /// Write a GitHub Actions workflow that fails if a pull request makes your own jobs slower
    #[arg(long)]
    ci: bool,

    /// The binary that contains those jobs, if several binaries of the workspace use runoff
    #[arg(long, value_name = "NAME", requires = "ci")]
    bin: Option<String>,
}

/// The last case of the suite. It is commented out on a machine with too few cores.
const SHARDING_CASE: &str = r#"[[case]]
job = "web/gateway"
workers = 2
rate = "10k"
tls = true
"#;

pub fn write_template(args: &InitArgs, registry: &Registry) -> Result<ExitCode> {
    match args.ci {
        true => write_workflow(args, registry),
        false => write_suite(args.file.as_deref().unwrap_or(Path::new("runoff.toml"))),
    }
}

fn write_suite(path: &Path) -> Result<ExitCode> {
    let core_warning = describe_core_shortage(&Host::read_resources(Path::new("."))?);
    let mut suite = include_str!("init.toml").to_owned();
    match &core_warning {
        Some(warning) => {
            for line in warning.lines().chain(SHARDING_CASE.lines()) {
                suite += &format!("# {line}\n");
            }
        }
        None => suite += SHARDING_CASE,
    }
    write_new_file(path, &suite)?;
    let path = path.display();
    print_result(&format!(
        "Wrote {path}. Edit it, then: runoff run --suite {path}\n{}",
        core_warning.unwrap_or_default()
    ))
}

fn write_workflow(args: &InitArgs, registry: &Registry) -> Result<ExitCode> {
    let workspace = Workspace::from_directory(Path::new("."))
        .context("run `init --ci` in your crate's directory")?;
    let repository_root =
        capture_stdout(Command::new("git").args(["rev-parse", "--show-toplevel"]))
            .context("run `init --ci` in a git repository")?;
    let workspace_root = workspace.get_root_directory().canonicalize()?;
    let relative_root = workspace_root
        .strip_prefix(&repository_root)
        .context("the workspace is outside the repository")?;
    let working_directory = Path::new(".").join(relative_root);
    let binary = select_binary(&workspace, args.bin.as_deref(), registry)?;
    let runtime = registry
        .runtimes
        .first()
        .context("this build has no runtime")?;
    let workflow = include_str!("workflow.yml")
        .replace("PACKAGE", &format_command_line([binary.package]))
        .replace("BINARY", &format_command_line([binary.name]))
        .replace("RUNTIME", &format_command_line([runtime.name]))
        // A JSON string is also a quoted YAML scalar.
        .replace(
            "DIRECTORY",
            &Value::from(working_directory.to_string_lossy()).to_string(),
        );

    let default_path = Path::new(&repository_root).join(".github/workflows/runoff.yml");
    let path = args.file.as_ref().unwrap_or(&default_path);
    write_new_file(path, &workflow)?;
    print_result(&format!(
        "Wrote {}. Commit it; it runs on each pull request.",
        path.display()
    ))
}

/// Selects the binary that the workflow runs: `requested_name`, or else this executable if the
/// workspace builds it, or else the only binary that uses runoff.
fn select_binary<'a>(
    workspace: &'a Workspace,
    requested_name: Option<&str>,
    registry: &Registry,
) -> Result<BinaryTarget<'a>> {
    let binaries = workspace.list_runoff_binaries();
    ensure!(
        !binaries.is_empty(),
        "no binary here uses runoff; add one whose main calls Runoff::new().function(…).main(), or gate a server with `runoff run --server … --fail-on worse`"
    );
    let own_name = match &registry.rerun_target {
        RerunTarget::Executable(name) if workspace.find_runoff_binary(name).is_some() => {
            Some(&**name)
        }
        RerunTarget::Executable(_) | RerunTarget::Runoff | RerunTarget::Bench => None,
    };
    let selected_name = requested_name.or(own_name);
    let available_names = binaries.iter().map(|binary| binary.name).join(", ");
    binaries
        .into_iter()
        .filter(|binary| selected_name.is_none_or(|name| binary.name == name))
        .exactly_one()
        .map_err(|_| anyhow!("pass --bin, with one of: {available_names}"))
}

fn write_new_file(path: &Path, contents: &str) -> Result<()> {
    path.parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| File::create_new(path)?.write_all(contents.as_bytes()))
        .with_context(|| format!("cannot write {}; pass another file name", path.display()))
}
