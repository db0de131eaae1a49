//! The jobs and runtimes of an executable, with their types erased. The harness plans from this table,
//! and a trial process looks up its entry point in it.

use std::collections::HashMap;
use std::ops::Range;

use anyhow::Result;
use runoff_workload::{About, Case, Category, EntryPoint, Facts, Job, Plan, Proof};

/// The type-erased data and functions of a [`Job`].
#[derive(Clone, Copy, Debug)]
pub struct JobInfo {
    /// The job's name, description and parameters.
    pub about: About,
    /// The runtimes that the job is written for.
    pub scope: JobScope,
    /// Whether a user's crate added the job. If any job is user-defined, those jobs are the default selection.
    pub is_user_defined: bool,
    /// The names of the functions that the job compares, if it has several.
    pub implementations: &'static [&'static str],
    /// See [`Job::CATEGORY`].
    pub category: Option<Category>,
    /// See [`Job::REVISION`].
    pub revision: u32,
    /// See [`Job::plan`].
    pub create_plan: fn(&Case) -> Result<Plan>,
    /// See [`Job::expected`].
    pub compute_expected_proof: fn(&Case) -> Proof,
    /// See [`Job::varying_checksum`].
    pub compute_varying_checksum: fn(&Case, Range<u64>) -> u64,
}

impl JobInfo {
    /// Erases the type of `J`.
    pub fn from_job<J: Job>() -> Self {
        Self {
            about: J::ABOUT,
            scope: JobScope::AllRuntimes,
            is_user_defined: false,
            implementations: &[],
            category: J::CATEGORY,
            revision: J::REVISION,
            create_plan: J::plan,
            compute_expected_proof: J::expected,
            compute_varying_checksum: J::varying_checksum,
        }
    }

    /// Returns the variant of the implementation called `name`, or the reason why there is none.
    pub fn find_implementation(&self, name: &str) -> Result<BodyVariant, String> {
        (self.implementations.iter().copied())
            .find(|&other| other == name)
            .map(BodyVariant::Implementation)
            .ok_or_else(|| format!("the job has no function called {name}"))
    }

    /// Adds the default of each parameter that is missing from `case`, which another build may have planned.
    pub fn add_default_params(&self, case: &mut Case) -> Result<()> {
        for param in self.about.params {
            if !case.params.0.contains_key(param.name) {
                let default = param.parse(param.default)?;
                case.params.0.insert(param.name.into(), default);
            }
        }
        Ok(())
    }
}

/// The runtimes that a job is written for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobScope {
    /// Every runtime, through the shared body.
    AllRuntimes,
    /// The runtimes that have a bridge to the job's libraries. The job has no shared body.
    BridgedRuntimes,
    /// Only the runtimes that have an entry point for it. The others are included only if they are named, and are
    /// then unsupported for this reason.
    Restricted(&'static str),
    /// No runtime: its subjects are the servers passed with `--server`.
    ExternalServers,
}

/// Which implementation of a job a runtime executes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BodyVariant {
    /// The shared body, or the runtime-specific body that replaces it.
    Default,
    /// The body selected by `body=native`.
    Native,
    /// One of [`JobInfo::implementations`].
    Implementation(&'static str),
}

/// The key of [`JobTable::entry_points`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct EntryKey {
    /// The job's name.
    pub job: &'static str,
    /// The runtime's name.
    pub runtime: &'static str,
    /// The implementation.
    pub variant: BodyVariant,
}

/// A borrowed view of the jobs, runtimes and entry points of an executable.
#[derive(Clone, Copy, Debug)]
pub struct JobTable<'a> {
    /// The jobs.
    pub jobs: &'a [JobInfo],
    /// The runtimes.
    pub runtimes: &'a [Facts],
    /// The compiled code of each combination of job, runtime and variant.
    pub entry_points: &'a HashMap<EntryKey, EntryPoint>,
}

impl JobTable<'_> {
    /// Returns the entry point of `job` for this runtime and `variant`, if there is one.
    pub fn get_entry_point(
        &self,
        job: &JobInfo,
        facts: &Facts,
        variant: BodyVariant,
    ) -> Option<EntryPoint> {
        let key = EntryKey {
            job: job.about.name,
            runtime: facts.name,
            variant,
        };
        self.entry_points.get(&key).copied()
    }

    /// Returns the reason why `job` is outside the scope of this runtime, or the runtime outside that of `job`.
    pub fn find_scope_mismatch(&self, job: &JobInfo, facts: &Facts) -> Option<&'static str> {
        let reason = match job.scope {
            JobScope::Restricted(reason) => Some(reason),
            JobScope::ExternalServers => Some("the job is for servers of your own; see --server"),
            JobScope::AllRuntimes | JobScope::BridgedRuntimes => facts.specialist,
        };
        reason.filter(|_| {
            self.get_entry_point(job, facts, BodyVariant::Default)
                .is_none()
        })
    }

    /// Returns the entry point of `job` for this runtime and `variant`, or the reason why there is none.
    pub fn find_entry_point(
        &self,
        job: &JobInfo,
        facts: &Facts,
        variant: BodyVariant,
    ) -> Result<EntryPoint, &'static str> {
        self.get_entry_point(job, facts, variant).ok_or_else(|| {
            match (variant, self.find_scope_mismatch(job, facts), job.scope) {
                (BodyVariant::Native, ..) => "the job has no native body for this runtime; leave out body=native",
                (_, Some(reason), _) => reason,
(BodyVariant::Implementation(_), ..) => "the function needs tokio",
                (_, None, JobScope::BridgedRuntimes) => "the job runs on libraries that need a bridge to each runtime, and this one has none",
                (_, None, _) => "join the added job to the added runtime with `job_on`",
            }
        })
    }
}
