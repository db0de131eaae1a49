//! Subjects outside this executable: another build of runoff, or a program in another language. Both
//! implement the trial protocol, and the harness knows them only through their own descriptions.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use runoff_protocol::command::create_clean_command;
use runoff_protocol::{DESCRIBE_ARGUMENT, PROTOCOL_VERSION, TERMS_ARGUMENT};
use runoff_workload::{Case, Kind, Param, Value};

use super::child::ChildProcess;
use crate::description::{JobTerms, ProgramDescription};
use crate::machine::os;
use crate::redaction::fingerprinter::Fingerprinter;
use crate::redaction::host::redact_host_identifiers;
use crate::trial::error::expose_detail;

const DESCRIBE_TIMEOUT: Duration = Duration::from_secs(30);
const TERMS_TIMEOUT: Duration = Duration::from_secs(300);

/// Runs `command`, whose last argument is [`DESCRIBE_ARGUMENT`]. The description is stored in the run's
/// files, so host identifiers are redacted from it.
pub fn request_description(command: Command) -> Result<ProgramDescription> {
    let mut description: ProgramDescription =
        ChildProcess::spawn_command("program", command)?.wait_for_response(DESCRIBE_TIMEOUT)?;
    let program_version = description.protocol_version;
    ensure!(
        program_version == PROTOCOL_VERSION,
        "it uses protocol {program_version}, and this runoff uses {PROTOCOL_VERSION}; use matching versions"
    );
    for runtime in &mut description.runtimes {
        let facts = runtime.crates.iter_mut().chain(&mut runtime.facts);
        let texts = facts.flat_map(|fact| [&mut fact.label, &mut fact.text]);
        for text in texts.chain(&mut runtime.caveats) {
            *text = redact_host_identifiers(text);
        }
    }
    Ok(description)
}

/// An external program that implements the trial protocol.
#[derive(Debug)]
pub struct ExternalProgram {
    /// The executable and its arguments.
    args: Vec<OsString>,
    /// The program's response to `__describe`.
    pub description: ProgramDescription,
    /// The settings in `description`, as parameters.
    pub settings: Vec<Param>,
    /// Keeps the in-memory copy of the executable open.
    _snapshot: Option<File>,
}

impl ExternalProgram {
    /// Runs the command `args`, and reads its description.
    pub fn from_command(args: Vec<OsString>) -> Result<Self> {
        let description = request_description(create_program_command(&args, DESCRIBE_ARGUMENT))?;
        ensure!(!description.runtimes.is_empty(), "it describes no runtime");
        // A `Param` needs `'static` strings. Leaking them is acceptable, because a run has few programs.
        let leak_string = |text: &String| &*text.clone().leak();
        let to_param = |(name, choices): (&String, &Vec<String>)| {
            let choices = choices.iter().map(leak_string).collect_vec().leak();
            Some(Param::new(
                leak_string(name),
                Kind::Choice(choices),
                choices.first()?,
                "",
            ))
        };
        Ok(Self {
            settings: description.settings.iter().filter_map(to_param).collect(),
            args,
            description,
            _snapshot: None,
        })
    }

    /// Takes a snapshot of the runoff build at `path`, which a later rebuild does not affect.
    pub fn from_build(path: &Path) -> Result<Self> {
        let (path, _snapshot) = os::snapshot_executable(path)?;
        let program = Self::from_command(vec![path.into()])?;
        let build = program.description.build.as_ref();
        build.context("it is not a build of runoff")?;
        ensure!(
            program.description.reports_terms,
            "it is older than runoff 0.2, and cannot show that its jobs do the same work; rebuild it on runoff 0.2 or later"
        );
        Ok(Self {
            _snapshot,
            ..program
        })
    }

    pub fn create_command(&self, argument: &str) -> Command {
        create_program_command(&self.args, argument)
    }

    /// Computes a fingerprint of the command, the code and the description. The code is the first argument
    /// that names a file, which for an interpreter is the script. A later one may be a log.
    pub fn compute_fingerprint(&self, fingerprinter: &Fingerprinter) -> Result<String> {
        let mut files = self.args.iter().filter(|arg| Path::new(arg).is_file());
        let code = files.next().and_then(|file| fs::read(file).ok());
        let description_json = serde_json::to_vec(&self.description).ok();
        let args = self.args.iter().map(|arg| arg.as_encoded_bytes());
        fingerprinter.compute_fingerprint(
            args.chain(code.as_deref())
                .chain(description_json.as_deref()),
        )
    }

    /// Returns the terms that this build reports for each of `cases`.
    pub fn request_terms(&self, cases: &[&Case]) -> Result<Vec<JobTerms>> {
        // Serialization copies a shared buffer for each case, so such a case is sent alone.
        let has_buffer = |case: &Case| {
            let mut values = case.params.0.values();
            values.any(|value| matches!(value, Value::Bytes(_)))
        };
        let mut terms = Vec::new();
        for batch in cases.chunk_by(|first, second| !has_buffer(first) && !has_buffer(second)) {
            let batch = batch
                .iter()
                .map(|&case| {
                    let mut case = case.clone();
                    case.params
                        .0
                        .retain(|name, _| !self.description.is_parameter_unknown(&case.job, name));
                    (case.job.clone(), case)
                })
                .collect_vec();
            let mut process =
                ChildProcess::spawn_command("build", self.create_command(TERMS_ARGUMENT))?;
            let response = process.send_request::<Vec<JobTerms>>(&batch, TERMS_TIMEOUT);
            terms.extend(response.map_err(expose_detail)?);
        }
        Ok(terms)
    }
}

fn create_program_command(args: &[OsString], argument: &str) -> Command {
    let mut command = create_clean_command(&args[0]);
    command.args(&args[1..]).arg(argument);
    command
}
