//! The inputs of a run that its plan cannot store: this machine, this executable's code, and
//! everything that the user specified by path, command or host name. A resumed run needs them again.

use std::cell::{OnceCell, RefCell};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, anyhow, ensure};
use indexmap::IndexMap;
use itertools::Itertools;
use runoff_results::{BuildInfo, RunPlan, Subject, SubjectSource};
use runoff_workload::body::NATIVE_BODY;
use runoff_workload::{Facts, Param};

use crate::external_server::command::ServerDefinition;
use crate::machine::Host;
use crate::process::allocators::AllocatorCache;
use crate::process::program::ExternalProgram;
use crate::process::remote::LoadHost;
use crate::redaction::fingerprinter::Fingerprinter;
use crate::redaction::private_values::PrivateValues;
use crate::{JobScope, Registry};
use runoff_protocol::command::locate_own_executable;

/// The arguments that refer to paths, commands or hosts. The fields' doc comments are the text of `--help`.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct ExternalArgs {
    /// A directory on the disk that file jobs should use [default: the output directory]
    #[arg(long, value_name = "DIR")]
    pub scratch: Option<PathBuf>,

    /// Another build of runoff, whose runtimes --runtime can select as tokio@NAME
    #[arg(long, value_name = "NAME=PATH")]
    pub build: Vec<String>,

    /// Compare each runtime with the same runtime in another build of runoff, which is the baseline
    #[arg(long, value_name = "OTHER_BINARY")]
    pub against: Option<PathBuf>,

    /// The name of the --against build [default: other]
    #[arg(long, value_name = "NAME", requires = "against")]
    pub label: Option<String>,

    /// A program that implements the trial protocol, which --runtime can select as NAME
    #[arg(long, value_name = "NAME=COMMAND")]
    pub program: Vec<String>,

    /// An external HTTP server, as a shell command in which {port}, {upstream} and {workers} are substituted. Repeat it for each server
    #[arg(long, value_name = "NAME=COMMAND")]
    pub server: Vec<String>,

    /// Run the load generator on HOST, through ssh
    #[arg(long, value_name = "HOST")]
    pub load_host: Option<String>,

    /// The runoff executable on the --load-host [default: runoff]
    #[arg(long, value_name = "PATH", requires = "load_host")]
    pub load_binary: Option<String>,
}

/// A program that implements the trial protocol. It is first started when a subject refers to it.
#[derive(Debug)]
pub(crate) struct LazyProgram {
    args: Vec<OsString>,
    program: OnceCell<ExternalProgram>,
}

impl LazyProgram {
    fn new(args: Vec<OsString>) -> Self {
        Self {
            args,
            program: OnceCell::new(),
        }
    }
}

/// External servers by name.
pub(crate) type ServerMap = IndexMap<String, Rc<ServerDefinition>>;

/// A runtime's crate name and a published version of it.
type CrateVersion = (&'static str, String);

/// The machine, executables and servers with which a run is planned and executed.
#[derive(Debug)]
pub struct Resources<'a> {
    /// This executable's jobs and runtimes.
    pub registry: &'a Registry,
    pub(crate) host: Host,
    pub(crate) build: BuildInfo,
    /// Other builds, by their names from `--build` or `--label`.
    pub(crate) builds: IndexMap<String, ExternalProgram>,
    /// The name of the `--against` build.
    pub(crate) against_label: Option<String>,
    /// When compared with other builds, this executable also runs from a copy, so that no build has
    /// warmer or larger pages.
    own_copy: OnceCell<ExternalProgram>,
    /// The published versions that subjects refer to. A value is `None` until that version is built,
    /// and then lives as long as the process.
    versions: RefCell<IndexMap<CrateVersion, Option<&'static ExternalProgram>>>,
    pub(crate) programs: IndexMap<String, LazyProgram>,
    /// The servers from `--server`. If there are none, parsing a suite adds the suite's servers.
    pub(crate) servers: RefCell<ServerMap>,
    pub(crate) private_values: PrivateValues,
    pub(crate) fingerprinter: Fingerprinter,
    pub(crate) allocators: AllocatorCache,
    pub(crate) load_host: Option<LoadHost>,
    /// Whether `--scratch` was passed.
    pub(crate) has_scratch: bool,
}

impl<'a> Resources<'a> {
    /// Validates and opens everything that `args` refers to. `build` describes this executable.
    pub fn open(
        args: &ExternalArgs,
        registry: &'a Registry,
        host: Host,
        build: BuildInfo,
        fingerprinter: Fingerprinter,
    ) -> Result<Self> {
        let against_label = args.label.as_deref().unwrap_or("other");
        let builds = open_builds(args, against_label)?;
        let servers = parse_servers(args)?;
        let programs = parse_programs(args, registry)?;
        let load_binary = args.load_binary.as_deref().unwrap_or("runoff");
        let load_host = (args.load_host.as_ref())
            .map(|host_name| LoadHost::probe_host(host_name, load_binary))
            .transpose()?;
        Ok(Self {
            registry,
            host,
            build,
            builds,
            against_label: args.against.is_some().then(|| against_label.into()),
            own_copy: OnceCell::new(),
            versions: RefCell::default(),
            programs,
            servers: servers.into(),
            private_values: PrivateValues::default(),
            fingerprinter,
            allocators: AllocatorCache::default(),
            load_host,
            has_scratch: args.scratch.is_some(),
        })
    }

    /// Returns the program called `name`. The first call starts it to request its description.
    pub(crate) fn load_program(&self, name: &str) -> Result<&ExternalProgram> {
        let entry =
            (self.programs.get(name)).with_context(|| format!("pass --program {name}=COMMAND"))?;
        if let Some(program) = entry.program.get() {
            return Ok(program);
        }
        let program = ExternalProgram::from_command(entry.args.clone()).with_context(|| {
            let executable = entry.args[0].to_string_lossy();
            if executable.contains('=') {
                format!("cannot use {name}; no shell runs its command, so set variables with `env`")
            } else {
                format!("cannot use {name}; check that `{executable}` is installed and runs")
            }
        })?;
        Ok(entry.program.get_or_init(|| program))
    }

    /// Whether `build_name` is a full version such as `1.50.0`, and not the name of a user's build.
    pub(crate) fn is_version(&self, build_name: &str) -> bool {
        let version_core = build_name.split(['-', '+']).next().unwrap_or_default();
        let mut components = version_core.split('.');
        components.clone().count() == 3
            && components.all(|component| component.parse::<u32>().is_ok())
            && is_valid_name(build_name, ".-+")
            && !self.builds.contains_key(build_name)
    }

    /// Allows subjects to refer to `version` of `runtime`, and returns the runtime's crate name. Until
    /// that version is built, planning uses this executable's runtime instead.
    pub(crate) fn declare_version(&self, runtime: &str, version: &str) -> Result<&'static str> {
        let facts = self.registry.find_runtime(runtime)?;
        let &(crate_name, _) = facts
            .crates
            .first()
            .with_context(|| format!("{runtime} has no versions"))?;
        let mut versions = self.versions.borrow_mut();
        versions.entry((crate_name, version.into())).or_default();
        Ok(crate_name)
    }

    /// Declares and lists the published versions that the subjects of `plan` refer to.
    pub(crate) fn list_versions(&self, plan: &RunPlan) -> Result<Vec<CrateVersion>> {
        let mut versions = Vec::new();
        for subject in &plan.subjects {
            if let SubjectSource::OtherBuild(version) = &subject.source
                && self.is_version(version)
            {
                let crate_name = self.declare_version(&subject.runtime, version)?;
                versions.push((crate_name, version.clone()));
            }
        }
        Ok(versions.into_iter().unique().collect())
    }

    /// Builds each version that `plan` needs and that is not built yet.
    pub(crate) fn build_versions(&self, plan: &RunPlan) -> Result<()> {
        let has_bridged_job = plan.cases.iter().any(|case| {
            let job = self.registry.find_job(&case.job);
            job.is_ok_and(|job| job.scope == JobScope::BridgedRuntimes)
        });
        let has_native_body =
            (plan.subjects.iter()).any(|subject| subject.format_spec().contains(NATIVE_BODY));
        for (crate_name, version) in self.list_versions(plan)? {
            self.build_version(crate_name, &version, has_bridged_job || has_native_body)?;
        }
        Ok(())
    }

    /// Builds this executable with `version` of `crate_name`.
    fn build_version(
        &self,
        crate_name: &'static str,
        version: &str,
        includes_bridged_jobs: bool,
    ) -> Result<()> {
        let key = (crate_name, version.to_owned());
        if let Some(Some(_)) = self.versions.borrow().get(&key) {
            return Ok(());
        }
        let build_executable =
            (self.registry.build_version).context("this executable cannot build versions")?;
        let path = build_executable(self.registry, crate_name, version, includes_bridged_jobs)
            .with_context(|| format!("cannot build {crate_name} {version}"))?;
        let program = ExternalProgram::from_build(&path)?;
        let has_version = (program.description.runtimes.iter())
            .filter_map(|runtime| runtime.crates.first())
            .any(|fact| fact.label == crate_name && fact.text == version);
        ensure!(
            has_version,
            "cargo built another version than {crate_name} {version}; remove any [patch] entry for {crate_name}"
        );
        self.versions
            .borrow_mut()
            .insert(key, Some(Box::leak(program.into())));
        Ok(())
    }

    /// Returns the external server called `name`.
    pub(crate) fn find_server(&self, name: &str) -> Result<Rc<ServerDefinition>> {
        let server = self.servers.borrow().get(name).cloned();
        server.with_context(|| format!("pass --server {name}=COMMAND, or the suite that lists it"))
    }

    /// Returns the fingerprint that a plan stores for the command, environment and code of a server.
    pub(crate) fn compute_server_fingerprint(&self, name: &str) -> Result<String> {
        // `name` is included so that two servers with the same command have different fingerprints.
        let server = self.find_server(name)?;
        self.fingerprinter
            .compute_fingerprint(["server", name, &server.fingerprint])
    }

    /// Returns the fingerprint that a plan stores for the disk of the data files.
    pub(crate) fn compute_disk_fingerprint(&self) -> Result<String> {
        self.fingerprinter
            .compute_fingerprint(["disk", &self.host.file_system_id])
    }

    /// Returns the executable that runs the trials of `subject`. `None` means this executable itself,
    /// an external server, or a version that is not built yet.
    pub(crate) fn resolve_program(&self, subject: &Subject) -> Result<Option<&ExternalProgram>> {
        let has_built_version = self.versions.borrow().values().any(Option::is_some);
        match &subject.source {
            SubjectSource::OwnBuild if self.builds.is_empty() && !has_built_version => Ok(None),
            SubjectSource::OwnBuild => {
                if self.own_copy.get().is_none() {
                    self.own_copy
                        .set(ExternalProgram::from_build(&locate_own_executable()?)?)
                        .ok();
                }
                Ok(self.own_copy.get())
            }
            SubjectSource::Program(_) => self.load_program(&subject.runtime).map(Some),
            SubjectSource::Server(_) => Ok(None),
            SubjectSource::OtherBuild(name) => {
                let version = (self.find_facts(subject))
                    .and_then(|facts| facts.crates.first())
                    .map(|&(crate_name, _)| (crate_name, name.clone()))
                    .and_then(|key| self.versions.borrow().get(&key).copied());
                let build = self.builds.get(name).map(Some);
                build.or(version).with_context(|| {
                    format!(
                        "there is no build called {name}; pass --build {name}=PATH, or use a full version such as 1.50.0"
                    )
                })
            }
        }
    }

    /// Returns this executable's description of the runtime of `subject`.
    pub(crate) fn find_facts(&self, subject: &Subject) -> Option<&'a Facts> {
        let mut runtimes = self.registry.runtimes.iter();
        runtimes.find(|facts| facts.name == subject.runtime && !subject.is_server())
    }

    /// Returns the settings that the adapter or program of `subject` declares.
    pub(crate) fn list_declared_settings(&self, subject: &Subject) -> Result<&[Param]> {
        Ok(match subject.source {
            SubjectSource::Program(_) => &self.load_program(&subject.runtime)?.settings,
            _ => self.find_facts(subject).map_or(&[], |facts| facts.settings),
        })
    }
}

/// Inserts `server`. Fails if `name` is invalid or already in use.
pub(crate) fn add_server(
    servers: &mut ServerMap,
    name: &str,
    server: ServerDefinition,
) -> Result<()> {
    ensure!(
        is_valid_name(name, "._-") && !servers.contains_key(name),
        "each server needs a unique name, made of letters, digits, '.', '_' and '-'"
    );
    servers.insert(name.into(), server.into());
    Ok(())
}

/// Whether `name` is not empty, and has only ASCII letters, digits and `allowed_punctuation`.
pub(crate) fn is_valid_name(name: &str, allowed_punctuation: &str) -> bool {
    let is_allowed = |character: char| {
        character.is_ascii_alphanumeric() || allowed_punctuation.contains(character)
    };
    !name.is_empty() && name.chars().all(is_allowed)
}

/// Opens the executables of `--against` and `--build`.
fn open_builds(
    args: &ExternalArgs,
    against_label: &str,
) -> Result<IndexMap<String, ExternalProgram>> {
    let against_build = args.against.as_deref().map(|path| (against_label, path));
    let named_builds = args.build.iter().map(|argument| {
        let (name, path) = argument.split_once('=').unwrap_or(("", argument));
        (name, Path::new(path))
    });
    let mut builds = IndexMap::new();
    for (name, path) in against_build.into_iter().chain(named_builds) {
        ensure!(
            is_valid_name(name, "._-") && !builds.contains_key(name),
            "`{name}` cannot name a build; each build needs a unique name of letters, digits, '.', '_' and '-', as in --build old=PATH or --label old"
        );
        let program = ExternalProgram::from_build(path).with_context(|| {
            format!(
                "cannot compare with {}; pass the executable of another build of runoff",
                path.display()
            )
        })?;
        builds.insert(name.into(), program);
    }
    Ok(builds)
}

fn parse_servers(args: &ExternalArgs) -> Result<ServerMap> {
    let hint = "write a server as --server old='./gateway --port {port}'";
    let mut servers = ServerMap::new();
    for (argument, ordinal) in args.server.iter().zip(1..) {
        let (name, command) = argument.split_once('=').context(hint)?;
        // If the name is missing, `name` is part of the private command, so the error omits it.
        ServerDefinition::new(command, Vec::new(), Path::new(""))
            .and_then(|server| add_server(&mut servers, name.trim(), server))
            .map_err(|error| anyhow!("--server number {ordinal}: {error}; {hint}"))?;
    }
    Ok(servers)
}

/// Returns the built-in programs and those of `--program`, whose commands are split by shell rules.
fn parse_programs(
    args: &ExternalArgs,
    registry: &Registry,
) -> Result<IndexMap<String, LazyProgram>> {
    let mut programs = IndexMap::new();
    for (name, command_args) in &registry.programs {
        programs.insert((*name).into(), LazyProgram::new(command_args.clone()));
    }
    for (argument, ordinal) in args.program.iter().zip(1..) {
        let (name, command) = argument.split_once('=').unwrap_or_default();
        let command_args = shlex::split(command).unwrap_or_default();
        ensure!(
            is_valid_name(name, "-") && !command_args.is_empty(),
            "--program number {ordinal} is not valid; write it as go='./server --flag'"
        );
        ensure!(
            registry.find_runtime(name).is_err(),
            "there is already a runtime called {name}; choose another name"
        );
        let command_args = command_args.into_iter().map(Into::into).collect();
        programs.insert(name.into(), LazyProgram::new(command_args));
    }
    Ok(programs)
}
