//! Executes a plan into a run directory. `run`, its gate, `extend`, `calibrate` and `cargo bench` all
//! measure through this module, so that they are interrupted and resumed in the same way.

use std::env;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use runoff_harness::machine::{Host, detect_cpu_contention};
use runoff_harness::planner::check_resources;
use runoff_harness::{
    ExternalArgs, Fingerprinter, ProcessRunner, Registry, Resources, interrupt, scheduler,
};
use runoff_results::{
    BuildInfo, CellStatus, Run, RunExtension, RunPlan, RunRecord, RunWriter, Summary,
};

use crate::output::print_stderr;
use crate::progress::ProgressReporter;
use crate::run_directory::{
    OutputDirectory, create_writable_directory, format_write_error, read_run, rebuild_report,
};

/// Everything that the commands know about the executable that embeds them.
#[derive(Clone, Copy)]
pub struct CommandContext<'a> {
    /// The executable's jobs and runtimes.
    pub registry: &'a Registry,
    /// Returns the executable's identity. It hashes the executable, so it is called only when needed.
    pub read_build_info: fn() -> Result<BuildInfo>,
}

impl<'a> CommandContext<'a> {
    /// Inspects this machine and opens the resources that `external_args` names. Data files go to
    /// `default_scratch` unless `--scratch` is set.
    pub fn open_resources(
        self,
        external_args: &ExternalArgs,
        default_scratch: &Path,
        fingerprinter: Fingerprinter,
    ) -> Result<Resources<'a>> {
        ensure!(
            env::var_os("LD_PRELOAD").is_none_or(|value| value.is_empty()),
            "LD_PRELOAD is set, and trials would not inherit it; unset it, and compare an allocator with --runtime tokio:allocator=PATH. For a --server, set it in the command"
        );
        let host =
            Host::read_resources(external_args.scratch.as_deref().unwrap_or(default_scratch))?;
        let build = (self.read_build_info)()?;
        Resources::open(external_args, self.registry, host, build, fingerprinter)
    }

    /// The name of the first runtime, which is the default baseline.
    pub fn get_default_runtime(self) -> Option<String> {
        self.registry
            .runtimes
            .first()
            .map(|facts| facts.name.into())
    }
}

/// The fingerprinter of a new run in or below `output_directory`. If the user's key cannot be stored,
/// the run uses a temporary key.
pub fn create_fingerprinter(output_directory: &Path) -> Result<Fingerprinter> {
    Fingerprinter::locate_key_file()
        .and_then(|key_file| Fingerprinter::from_key_file(&key_file, output_directory))
        .or_else(|error| {
            print_stderr(&format!(
                "warning: this run's fingerprint key is not stored ({error:#}), so --resume cannot check its arguments, servers or scratch disk; set XDG_STATE_HOME to a writable directory outside the output directory"
            ));
            Fingerprinter::with_temporary_key()
        })
}

/// Creates the `--scratch` directory, if the option is set, and fails if it is not writable.
pub fn prepare_scratch_directory(external_args: &ExternalArgs) -> Result<()> {
    match &external_args.scratch {
        Some(directory) => create_writable_directory(directory, "--scratch"),
        None => Ok(()),
    }
}

/// A run whose file is open for appending trials.
pub struct ActiveRun {
    run: Run,
    writer: RunWriter,
    pub directory: PathBuf,
}

impl ActiveRun {
    /// Stores `plan` as a new run.
    pub fn from_plan(plan: &RunPlan, output_directory: &OutputDirectory<'_>) -> Result<Self> {
        let directory = output_directory.create_directory()?;
        let writer = RunWriter::create_file(&directory, plan)
            .with_context(|| format_write_error(&directory, "--out"))?;
        // A new run starts from its file, like a resumed run, so the file cannot omit any state.
        let run = read_run(&directory)?;
        log::debug!("created a run in {}", directory.display());
        Ok(Self {
            run,
            writer,
            directory,
        })
    }

    /// Reopens the partial `run` in `directory`. Fails if `resources` differ from those in its plan.
    pub fn from_partial_run(run: Run, directory: &Path, resources: &Resources) -> Result<Self> {
        check_resources(&run.plan, resources).context("cannot resume, and nothing was changed")?;
        let writer =
            RunWriter::reopen_file(directory, &run).context("cannot append to the run file")?;
        log::debug!("resuming the run in {}", directory.display());
        Ok(Self {
            run,
            writer,
            directory: directory.into(),
        })
    }

    /// Reopens `run` in `directory`, and appends `extension`. It is `None` if the run's file already has
    /// the record of an interrupted extension.
    pub fn from_extension(
        run: &Run,
        extension: Option<Box<RunExtension>>,
        directory: &Path,
    ) -> Result<Self> {
        let open_writer = || {
            let mut writer = RunWriter::reopen_file(directory, run)?;
            if let Some(extension) = extension {
                writer.append_record(&RunRecord::Extension(extension))?;
            }
            anyhow::Ok(writer)
        };
        let writer = open_writer().context("cannot append to the run file")?;
        log::debug!("extending the run in {}", directory.display());
        Ok(Self {
            run: read_run(directory)?,
            writer,
            directory: directory.into(),
        })
    }

    /// Runs the rounds, with a progress bar.
    pub fn run_rounds(self, resources: &Resources) -> Result<()> {
        interrupt::install_handlers()?;
        for case in &self.run.plan.cases {
            for warning in &case.warnings {
                print_stderr(&format!("{}: {warning}", case.name));
            }
        }
        warn_about_cpu_contention(&self.run.plan, resources.registry);
        let mut runner = match resources.registry.create_fake_runner {
            Some(create_runner) => create_runner(&self.run.plan),
            None => Box::new(ProcessRunner::new(resources, &self.run.plan.options)),
        };
        let mut reporter = ProgressReporter::new();
        let on_progress =
            &mut |progress: scheduler::Progress<'_>| reporter.report_progress(progress);
        let is_trial_aborted =
            scheduler::run_plan(self.run, self.writer, resources, &mut *runner, on_progress)?;
        drop(reporter);
        if is_trial_aborted {
            print_stderr(
                "The budget ran out during a trial; pass a larger --budget, or make the case smaller.",
            );
        }
        Ok(())
    }

    /// Runs the rounds, then writes the report, even of a partial run. The error for a partial run
    /// quotes `resume_command`.
    pub fn complete_run(self, resources: &Resources, resume_command: &str) -> Result<Summary> {
        let directory = self.directory.clone();
        let rounds_result = self.run_rounds(resources);
        let summary = rebuild_report(&directory);
        rounds_result
            .with_context(|| format!("the run is partial; `{resume_command}` completes it"))?;
        summary
    }
}

/// Prints a warning if other processes are using the CPUs of `plan`. A gate's confirmation run follows a
/// run that has already checked them.
fn warn_about_cpu_contention(plan: &RunPlan, registry: &Registry) {
    if registry.create_fake_runner.is_some()
        || plan.options.oversubscribe
        || plan.original_run_id.is_some()
    {
        return;
    }
    let cpus = plan.cases.iter().flat_map(|case| case.cpus.iter_cpus());
    if let Some(warning) = detect_cpu_contention(&cpus.copied().collect()) {
        print_stderr(&format!("warning: {warning}"));
    }
}

/// The reason of the first cell whose trial crashed, timed out or failed verification.
pub fn find_failure_reason(summary: &Summary) -> Option<String> {
    summary.iter_statuses().find_map(|status| match status {
        CellStatus::Failed(reason) => Some(reason.to_string()),
        _ => None,
    })
}

/// The exit code of a run without a gate.
pub fn compute_exit_code(summary: &Summary) -> ExitCode {
    let mut cells = summary.cases.iter().flat_map(|results| &results.cells);
    if find_failure_reason(summary).is_some() || cells.all(|cell| cell.count_rounds() == 0) {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    }
}
