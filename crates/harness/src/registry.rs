//! The jobs and runtimes of one executable, with their types erased. The harness has no other knowledge
//! of them, so a new job or runtime needs no change in this crate.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result};
use runoff_protocol::{BodyVariant, EntryKey, JobInfo, JobScope, JobTable};
use runoff_results::RunPlan;
use runoff_workload::{EntryPoint, Facts};

use crate::config::name_lookup::find_by_name;
use crate::scheduler::Runner;

/// Builds an executable with another version of a runtime, and returns its path.
pub type BuildVersion = fn(
    registry: &Registry,
    crate_name: &str,
    version: &str,
    includes_bridged_jobs: bool,
) -> Result<PathBuf>;

/// Creates the [`Runner`] for a plan.
pub type CreateRunner = fn(&RunPlan) -> Box<dyn Runner>;

/// The jobs, runtimes and programs that an executable can run.
#[derive(Clone, Debug, Default)]
pub struct Registry {
    /// The jobs, in the order in which they are listed.
    pub jobs: Vec<JobInfo>,
    /// The runtimes. The first is the default baseline.
    pub runtimes: Vec<Facts>,
    /// The name and command of each subject in another language. They are included only if named.
    pub programs: Vec<(&'static str, Vec<OsString>)>,
    /// The compiled code of each combination of job, runtime and variant.
    pub entry_points: HashMap<EntryKey, EntryPoint>,
    /// The job of the A/A test. It should be sensitive to every kind of noise.
    pub aa_test_job: &'static str,
    /// Rebuilds the executable with another version of a runtime.
    pub build_version: Option<BuildVersion>,
    /// Replaces the real trials and the real clock. Tests of the command line set it.
    pub create_fake_runner: Option<CreateRunner>,
    /// The executable that the rerun commands in a report invoke.
    pub rerun_target: RerunTarget,
}

/// An executable that has the jobs and runtimes of a [`Registry`], and so can rerun its cases.
#[derive(Clone, Debug, Default)]
pub enum RerunTarget {
    /// Any `runoff`.
    #[default]
    Runoff,
    /// A user's executable, with this file name.
    Executable(String),
    /// A user's `cargo bench` target.
    Bench,
}

impl Registry {
    /// Borrows the part of the registry that a trial process needs.
    pub fn as_job_table(&self) -> JobTable<'_> {
        JobTable {
            jobs: &self.jobs,
            runtimes: &self.runtimes,
            entry_points: &self.entry_points,
        }
    }

    /// Finds the job called `name`.
    pub fn find_job(&self, name: &str) -> Result<&JobInfo> {
        find_by_name("job", name, &self.jobs, |job| job.about.name)
    }

    /// Finds the runtime called `name`.
    pub fn find_runtime(&self, name: &str) -> Result<&Facts> {
        find_by_name("runtime", name, &self.runtimes, |facts| facts.name)
    }

    /// Finds the job whose subjects are the servers passed with `--server`.
    pub(crate) fn find_server_job(&self) -> Result<&JobInfo> {
        let mut jobs = self.jobs.iter();
        jobs.find(|job| job.scope == JobScope::ExternalServers)
            .context("this executable has no job for --server")
    }

    /// Whether `job` has an entry point for this runtime and `variant`.
    pub(crate) fn has_entry_point(
        &self,
        job: &JobInfo,
        facts: &Facts,
        variant: BodyVariant,
    ) -> bool {
        self.as_job_table()
            .get_entry_point(job, facts, variant)
            .is_some()
    }

    /// See [`JobTable::find_scope_mismatch`].
    pub(crate) fn find_scope_mismatch(&self, job: &JobInfo, facts: &Facts) -> Option<&'static str> {
        self.as_job_table().find_scope_mismatch(job, facts)
    }

    /// See [`JobTable::find_entry_point`].
    pub(crate) fn find_entry_point(
        &self,
        job: &JobInfo,
        facts: &Facts,
        variant: BodyVariant,
    ) -> Result<EntryPoint, &'static str> {
        self.as_job_table().find_entry_point(job, facts, variant)
    }

    /// Returns the job called `filter`, or else every job whose name contains `filter`.
    pub fn select_jobs(&self, filter: &str) -> Result<Vec<&JobInfo>> {
        let exact_match = self.find_job(filter);
        let substring = filter.trim().trim_end_matches('*').to_lowercase();
        let partial_matches: Vec<_> = self
            .jobs
            .iter()
            .filter(|job| job.about.name.to_lowercase().contains(&substring))
            .collect();
        if exact_match.is_ok() || partial_matches.is_empty() {
            return Ok(vec![exact_match?]);
        }
        Ok(partial_matches)
    }
}
