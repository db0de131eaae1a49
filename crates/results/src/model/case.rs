//! One case of a plan, with the planner's decisions and the text that describes it. The report uses
//! no other information about a job, so it can show jobs that its own build does not contain.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use strum::Display;

use crate::{Censoring, MetricName, Subject, TrialDesign, ValidityCheck};

/// A job with its parameters and a worker count.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PlannedCase {
    /// The result of [`PlannedCase::format_full_name`]. Unique within the run.
    pub name: String,
    /// The name that its suite gives it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alias: Option<CaseAlias>,
    /// The job's name, such as `task/spawn`.
    pub job: String,
    /// The job's revision, which is incremented when its workload changes.
    pub revision: u32,
    /// The kind of work that the job measures, if it declares one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub category: Option<JobCategory>,
    /// The number of workers of each subject.
    #[serde(rename = "workers")]
    pub worker_count: usize,
    /// Every parameter of the job.
    pub parameters: Vec<CaseParameter>,
    /// The runtime that this case is restricted to, if `--against` split the case by runtime.
    #[serde(rename = "only_for")]
    pub runtime_filter: Option<String>,
    /// What the job measures, in one or two sentences.
    #[serde(rename = "measures")]
    pub description: String,
    /// What the job does not measure.
    #[serde(rename = "leaves_out")]
    pub limitations: String,
    /// The name of one operation, as a singular noun: `task`, `request`.
    pub operation: String,
    /// The item that `memory_per_op` is reported for, if that is not one operation.
    #[serde(rename = "held")]
    pub memory_item: Option<String>,
    /// The name of the metric that ranks the subjects.
    #[serde(rename = "primary")]
    pub primary_metric: MetricName,
    /// The names of the other metrics that get verdicts.
    #[serde(rename = "also_judged")]
    pub secondary_metrics: Vec<MetricName>,
    /// The latency objective that each subject must meet at the fixed rate.
    #[serde(rename = "objective")]
    pub slo: Option<LatencySlo>,
    /// Whether each operation starts only when an earlier one has ended. A stall then delays few
    /// operations, so latencies are lower than those that independent clients would see.
    pub closed_loop: bool,
    /// Warnings about effects that these parameters hide, one sentence each, with the fix.
    #[serde(rename = "cautions")]
    pub warnings: Vec<String>,
    /// Other notes for the report, one sentence each.
    #[serde(rename = "remarks", default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// The names of the subjects. The first is the baseline.
    #[serde(rename = "contestants")]
    pub subjects: Vec<String>,
    /// Whether all subjects are external servers.
    #[serde(rename = "of_servers", default)]
    pub has_external_servers: bool,
    /// The subjects that the planner found unable to run the case, by name.
    #[serde(rename = "obstacles")]
    pub unsupported_reasons: IndexMap<String, UnsupportedReason>,
    /// The CPUs assigned to the case.
    pub cpus: CpuPlacement,
    /// The maximum number of rounds, unless the run is extended. It determines the interim analyses, and so
    /// the intervals.
    pub max_rounds: usize,
    /// The minimum number of rounds before a pair stops early. Short trials need many rounds to
    /// sample a rare stall.
    pub min_rounds: usize,
    /// The minimum duration of one subject's trial.
    #[serde(rename = "least_seconds")]
    pub min_trial_seconds: f64,
    /// Whether `--trial-time` determines the duration of the trials.
    pub uses_trial_time: bool,
    /// Whether this is a placeholder for a load sweep whose rates are not selected yet.
    #[serde(rename = "swept")]
    pub is_sweep_placeholder: bool,
    /// The requests per second offered to a server, if the rate is fixed.
    pub rate: Option<f64>,
    /// Set for a scenario, which is verified in one trial and gets no verdict.
    #[serde(rename = "ideal")]
    pub scenario: Option<ScenarioExpectation>,
    /// The validity checks of each cell. A check for a cause precedes the checks for its effects.
    #[serde(rename = "guards")]
    pub validity_checks: Vec<ValidityCheck>,
    /// The rules that mark a value as censored.
    #[serde(rename = "bounds")]
    pub censoring_rules: Vec<Censoring>,
    /// The factors of the sensitivity checks, in descending order of the likelihood of an effect.
    #[serde(rename = "challenge", default, skip_serializing_if = "Vec::is_empty")]
    pub sensitivity_factors: Vec<SensitivityFactor>,
    /// The settings selected for each tuned subject, in command-line syntax. Empty for the defaults.
    #[serde(rename = "tuned", default, skip_serializing_if = "IndexMap::is_empty")]
    pub tuned_settings: IndexMap<String, String>,
    /// How the trials are run. It is set by the latest [`RunRecord::Design`](crate::RunRecord::Design) of the case.
    #[serde(skip)]
    pub design: Option<TrialDesign>,
    /// The command that reruns this case.
    pub command: String,
}

/// The `name` of a suite's `[[case]]`. It replaces the job and the parameters in the names of its cases.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CaseAlias {
    /// The name.
    pub name: String,
    /// The parameters that follow it, because they distinguish its cases.
    pub varying_parameters: Vec<String>,
    /// Whether the worker count follows it.
    pub has_varying_workers: bool,
}

/// The `items` whose case has `filter` as its name, alias or job, or else those whose alias or job contains it.
pub fn filter_cases<'a, T>(
    items: &'a [T],
    get_case: impl Fn(&T) -> &PlannedCase,
    filter: &str,
) -> Vec<&'a T> {
    let filter = filter.trim().to_lowercase();
    let select_items = |is_match: &dyn Fn(&PlannedCase) -> bool| {
        Vec::from_iter(items.iter().filter(|item| is_match(get_case(item))))
    };
    let exact_matches = select_items(&|case| {
        [&case.name, &case.job, case.get_stem()]
            .iter()
            .any(|name| name.to_lowercase() == filter)
    });
    if !exact_matches.is_empty() {
        return exact_matches;
    }
    select_items(&|case| {
        [&case.job, case.get_stem()]
            .iter()
            .any(|name| name.to_lowercase().contains(filter.trim_end_matches('*')))
    })
}

impl PlannedCase {
    /// The start of the case's name: its alias, or else its job's name.
    pub fn get_stem(&self) -> &String {
        self.alias.as_ref().map_or(&self.job, |alias| &alias.name)
    }

    /// Whether tuning selected non-default settings for the subject named `subject_name`.
    pub fn is_tuned(&self, subject_name: &str) -> bool {
        let settings = self.tuned_settings.get(subject_name);
        settings.is_some_and(|settings| !settings.is_empty())
    }

    /// The part of the job's name before the slash.
    pub fn get_family(&self) -> &str {
        self.job.split('/').next().unwrap_or_default()
    }

    /// The noun for a subject of this case in messages: `server` or `runtime`.
    pub fn get_subject_noun(&self) -> &'static str {
        match self.has_external_servers {
            true => "server",
            false => "runtime",
        }
    }

    /// `name=value` for each non-default parameter, except one whose role is `excluded_role`.
    pub fn format_settings(
        &self,
        excluded_role: Option<ParameterRole>,
    ) -> impl Iterator<Item = String> {
        self.parameters
            .iter()
            .filter(|parameter| !parameter.is_default)
            .filter(move |parameter| excluded_role.is_none() || parameter.role != excluded_role)
            .map(|parameter| format!("{}={}", parameter.name, parameter.value))
    }

    /// The job name and [`format_settings`](Self::format_settings), followed by the worker count if
    /// `include_workers` is set. With an alias, only what distinguishes its cases follows that alias.
    pub fn format_title(
        &self,
        excluded_role: Option<ParameterRole>,
        include_workers: bool,
    ) -> String {
        let mut parts = vec![self.get_stem().clone()];
        match &self.alias {
            None => parts.extend(self.format_settings(excluded_role)),
            Some(alias) => parts.extend(
                (self.parameters.iter())
                    .filter(|parameter| alias.varying_parameters.contains(&parameter.name))
                    .filter(|parameter| excluded_role.is_none() || parameter.role != excluded_role)
                    .map(|parameter| format!("{}={}", parameter.name, parameter.value)),
            ),
        }
        let has_workers = include_workers
            && self
                .alias
                .as_ref()
                .is_none_or(|alias| alias.has_varying_workers);
        parts.extend(has_workers.then(|| format!("workers={}", self.worker_count)));
        parts.extend(self.runtime_filter.iter().map(|name| format!("on {name}")));
        parts.join(" ")
    }

    /// The job name, the non-default parameters and the worker count.
    pub fn format_full_name(&self) -> String {
        self.format_title(None, true)
    }

    /// The job name, worker count and settings. The parts of a case that `--against` split by
    /// runtime have equal keys.
    pub fn get_workload_key(&self) -> (&str, usize, Vec<String>) {
        let settings = self.format_settings(None).collect();
        (self.get_stem(), self.worker_count, settings)
    }

    /// The names of the metrics that get verdicts, starting with the primary metric.
    pub fn iter_verdict_metrics(&self) -> impl Iterator<Item = MetricName> {
        [self.primary_metric]
            .into_iter()
            .chain(self.secondary_metrics.iter().copied())
    }

    /// Whether the subjects are servers under the load generator. Only such cases report memory per
    /// connection, and so set `memory_item`.
    pub fn is_server_case(&self) -> bool {
        self.memory_item.is_some()
    }

    /// Whether the subject named `subject_name` has no [`UnsupportedReason`] for this case.
    pub fn can_run(&self, subject_name: &str) -> bool {
        !self.unsupported_reasons.contains_key(subject_name)
    }

    /// The minimum duration of one round over all supported subjects.
    pub fn estimate_min_round_seconds(&self) -> f64 {
        self.min_trial_seconds * (self.subjects.len() - self.unsupported_reasons.len()) as f64
    }

    /// The parameter that has `role`, if any.
    pub fn find_parameter(&self, role: ParameterRole) -> Option<&CaseParameter> {
        let mut parameters = self.parameters.iter();
        parameters.find(|parameter| parameter.role == Some(role))
    }
}

/// A repetition of a case with one factor changed for all subjects, to test whether the case's
/// verdicts depend on that factor. The changed subjects run in the first rounds of the original case. A
/// check is a record of the run file, because the cases of a load sweep are not in the stored plan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SensitivityCheck {
    /// The name of the case whose verdicts are tested.
    #[serde(rename = "of")]
    pub original_case: String,
    /// The factor that is changed.
    #[serde(rename = "cause")]
    pub factor: SensitivityFactor,
    /// Whether this check confirms a change that an earlier check showed. The unchanged subjects then
    /// also run, as controls. Only formats 1 and 2 have such checks.
    #[serde(rename = "confirms")]
    pub is_confirmation: bool,
    /// A copy of the original case, with a unique name.
    pub case: PlannedCase,
    /// The changed subjects, under their original names, and any controls.
    #[serde(rename = "contestants")]
    pub subjects: Vec<Subject>,
}

impl SensitivityCheck {
    /// Whether the subject named `subject_name` has trials of its own in this check. One for which tuning
    /// kept the defaults does not.
    pub fn changes_subject(&self, subject_name: &str) -> bool {
        let settings = self.case.tuned_settings.get(subject_name);
        self.factor != SensitivityFactor::Tuning
            || settings.is_none_or(|settings| !settings.is_empty())
    }

    /// The name of the control for the subject named `subject_name`. Run files store this name.
    pub fn format_control_name(subject_name: &str) -> String {
        format!("{subject_name} as before")
    }
}

/// A factor that a verdict may depend on. It displays as the `depends_on` column of `summary.csv`.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum SensitivityFactor {
    /// Both subjects use another allocator.
    Allocator,
    /// Both subjects are tuned.
    Tuning,
    /// The samples are at least ten times as long.
    Length,
}

/// The CPUs of one case, the same for every subject.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CpuPlacement {
    /// One CPU for each worker.
    pub workers: Vec<usize>,
    /// The CPUs of the load generator and the mock backend. Empty if there are none.
    pub generator: Vec<usize>,
    /// The CPUs of blocking-pool threads, in a job that measures such pools. Empty if no CPU is free,
    /// and `None` in any other job. In both cases the pool threads share the workers' CPUs.
    pub pool: Option<Vec<usize>>,
    /// What the generator has in common with a worker, if anything.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub generator_sharing: Option<CpuSharing>,
}

/// What two threads have in common, in ascending order of their effect on each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CpuSharing {
    /// They are on two hardware threads of one core.
    Core,
    /// They take turns on one logical CPU.
    Cpu,
}

impl CpuPlacement {
    /// Every CPU that the case uses.
    pub fn iter_cpus(&self) -> impl Iterator<Item = &usize> {
        let pool_cpus = self.pool.iter().flatten();
        self.workers.iter().chain(&self.generator).chain(pool_cpus)
    }
}

/// Why a subject cannot run a case.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "crate::storage::format_2::StoredUnsupportedReason")]
pub struct UnsupportedReason {
    /// The cause, with the fix if there is one.
    pub reason: String,
    /// The origin of the limitation.
    pub kind: UnsupportedKind,
}

/// The origin of an [`UnsupportedReason`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UnsupportedKind {
    /// A limitation of the runtime, on any machine and in any build.
    Inherent,
    /// The subject's build of runoff does not contain the job.
    MissingJob,
    /// Any other limitation of this machine or of the subject's build.
    Environment,
}

impl From<String> for UnsupportedReason {
    /// Creates a reason of kind [`UnsupportedKind::Environment`].
    fn from(reason: String) -> Self {
        let kind = UnsupportedKind::Environment;
        Self { reason, kind }
    }
}

/// One parameter of a [`PlannedCase`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CaseParameter {
    /// The parameter's name.
    pub name: String,
    /// The value, in command-line syntax.
    pub value: String,
    /// Whether `value` is the job's default.
    #[serde(rename = "default")]
    pub is_default: bool,
    /// The parameter's help text.
    #[serde(rename = "about")]
    pub description: String,
    /// How the report groups cases that differ only in this parameter.
    pub role: Option<ParameterRole>,
}

/// How the report groups cases that differ only in one parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ParameterRole {
    /// The cases are points on one curve of latency against load.
    Load,
    /// The cases are implementations of the same work, whose timelines are shown side by side.
    Mode,
    /// The cases are points on one curve of the primary metric against this parameter.
    Axis,
}

/// The analytically computed result of a scenario.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScenarioExpectation {
    /// The ideal time per operation.
    #[serde(rename = "time_per_op")]
    pub time_per_op_ns: f64,
    /// The outcome that was verified in every `ok` trial, in one sentence.
    pub outcome: String,
}

/// A service level objective: an upper limit on a latency percentile.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LatencySlo {
    /// The name of the percentile's metric.
    pub metric: MetricName,
    /// The highest value that meets the objective.
    #[serde(rename = "at_most")]
    pub max_latency_ns: f64,
}

/// The kind of work that a job measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobCategory {
    /// An HTTP server with a minimal parser.
    HttpServer,
    /// An HTTP server on production libraries.
    HttpStack,
    /// The latency of one task beside others.
    TailLatency,
    /// CPU-bound computation.
    Cpu,
    /// File operations.
    Files,
    /// A network server that writes its requests to a disk.
    StorageServer,
    /// Spawning and scheduling tasks.
    Tasks,
    /// Timers and timeouts.
    Timers,
    /// Channels and locks.
    Messaging,
    /// TCP and UDP without an application protocol.
    Sockets,
}
