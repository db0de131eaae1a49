//! The plan of a run: one value with every input that determines the result. It is the first line of
//! the run file, and a resumed run loads it instead of planning again.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::statistics::get_first_analysis_rounds;
use crate::{
    BuildInfo, CaseParameter, MachineInfo, Metric, PlannedCase, RunExtension, RunOptions,
    SensitivityCheck, Subject, TrialDesign,
};

/// The run file format that this version writes.
pub const FORMAT: u32 = 3;

/// The minimum time between each case's first and last trial in a citable run.
pub const MIN_CITABLE_TIME_SPAN: Duration = Duration::from_secs(60);

/// Everything about a run that is known before its first trial.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunPlan {
    /// The version of the file format.
    pub format: u32,
    /// The suite's title.
    pub title: String,
    /// The start time of the run, in RFC 3339 format and UTC.
    #[serde(rename = "started")]
    pub start_time: String,
    /// The options, including those of the gate, with explicit default values.
    pub options: RunOptions,
    /// The random salt of the run's keyed fingerprints, whose key is outside the run directory.
    /// Formats 1 and 2 have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fingerprint_salt: Option<String>,
    /// The keyed fingerprint of a constant, which distinguishes a different key from a changed value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key_check: Option<String>,
    /// The keyed fingerprint of each argument that selected cases or subjects, by argument name.
    pub selection: BTreeMap<String, String>,
    /// The keyed fingerprint of each parameter value that is redacted to a label, by
    /// `job parameter=label`.
    #[serde(
        rename = "hidden_values",
        default,
        skip_serializing_if = "BTreeMap::is_empty"
    )]
    pub redacted_values: BTreeMap<String, String>,
    /// Whether rounds are delayed so that each case spans [`MIN_CITABLE_TIME_SPAN`].
    #[serde(rename = "spread")]
    pub enforces_time_span: bool,
    /// Whether every undecided pair continues until the budget is exhausted. Otherwise only pairs with
    /// the baseline continue, until a verdict is projected to be out of reach.
    #[serde(rename = "thorough")]
    pub continues_undecided_pairs: bool,
    /// Whether early stopping is disabled, so that every subject runs every round.
    pub exhaustive: bool,
    /// If this is a gate's confirmation run, the id of the original run.
    #[serde(rename = "confirms")]
    pub original_run_id: Option<String>,
    /// The build that executed the run.
    pub build: BuildInfo,
    /// The machine that ran the subjects.
    pub machine: MachineInfo,
    /// The machine that ran the load generator, if it is not `machine`.
    pub load_machine: Option<MachineInfo>,
    /// The keyed fingerprint of the disk for data files, if a case uses one.
    pub scratch_disk: Option<String>,
    /// The metrics that a trial may report, in display order.
    pub metrics: Vec<Metric>,
    /// The subjects. The first is the baseline.
    #[serde(rename = "contestants")]
    pub subjects: Vec<Subject>,
    /// The cases to measure.
    pub cases: Vec<PlannedCase>,
    /// The comparison of a runtime with itself that validates the run.
    #[serde(rename = "self_race")]
    pub aa_test: Option<AaTest>,
    /// The sensitivity checks that the run has started.
    #[serde(skip)]
    pub sensitivity_checks: Vec<SensitivityCheck>,
    /// The latest extension of the run.
    #[serde(skip)]
    pub extension: Option<RunExtension>,
}

/// An A/A test: a comparison of two copies of one runtime. The copies are separate from
/// [`RunPlan::subjects`], because they appear in no result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AaTest {
    /// The case that both copies run.
    pub case: PlannedCase,
    /// The two copies.
    #[serde(rename = "contestants")]
    pub subjects: Vec<Subject>,
}

/// The cases that replace the placeholder of a load sweep.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoadSweep {
    /// The name of the placeholder case, or of each of its parts if `--against` split it.
    #[serde(rename = "replaces")]
    pub placeholder_names: Vec<String>,
    /// The run's elapsed time when the rates were selected.
    #[serde(rename = "at")]
    pub elapsed_seconds: f64,
    /// One case for each rate.
    pub cases: Vec<PlannedCase>,
}

/// The best of a subject's candidate settings in one case. The trials that selected it are excluded
/// from the statistics.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TuningResult {
    /// The case's name.
    pub case: String,
    /// The subject's name.
    #[serde(rename = "contestant")]
    pub subject: String,
    /// The run's elapsed time when the settings were selected.
    #[serde(rename = "at")]
    pub elapsed_seconds: f64,
    /// The settings in command-line syntax. Empty if the defaults were best.
    pub settings: String,
}

impl RunPlan {
    /// Each case with its subjects: first `cases`, then the A/A test, then the sensitivity checks.
    pub fn iter_all_cases(&self) -> impl Iterator<Item = (&PlannedCase, Vec<&Subject>)> {
        let cases = self.cases.iter().map(|case| (case, &self.subjects));
        let aa_test = self.aa_test.iter().map(|test| (&test.case, &test.subjects));
        let checks = self.sensitivity_checks.iter();
        cases
            .chain(aa_test)
            .chain(checks.map(|check| (&check.case, &check.subjects)))
            .map(|(case, subjects)| (case, resolve_subjects(case, subjects)))
    }

    /// The subjects of `case`, starting with the baseline. `case` must not be the A/A test.
    pub fn get_subjects(&self, case: &PlannedCase) -> Vec<&Subject> {
        resolve_subjects(case, &self.subjects)
    }

    /// Whether a parameter of `case` is redacted to a label. Cases with the same name in two runs may
    /// then have had different values, which the run files do not reveal.
    pub fn has_redacted_values(&self, case: &PlannedCase) -> bool {
        let mut parameters = case.parameters.iter();
        parameters.any(|parameter| self.find_fingerprint(case, parameter).is_some())
    }

    /// The fingerprint of the redacted value of `parameter` in `case`. `None` if the value is public.
    pub fn find_fingerprint(&self, case: &PlannedCase, parameter: &CaseParameter) -> Option<&str> {
        let fingerprint = self.redacted_values.get(&format_label_id(case, parameter));
        fingerprint.map(String::as_str)
    }

    /// Records that `parameter` of `case` is a label for the value with this `fingerprint`.
    pub fn add_redacted_value(
        &mut self,
        case: &PlannedCase,
        parameter: &CaseParameter,
        fingerprint: String,
    ) {
        let id = format_label_id(case, parameter);
        self.redacted_values.insert(id, fingerprint);
    }

    /// Replaces the placeholders of `sweep` with its cases. Returns whether a placeholder existed.
    pub fn apply_sweep(&mut self, sweep: &LoadSweep) -> bool {
        let is_replaced = |case: &PlannedCase| {
            case.is_sweep_placeholder && sweep.placeholder_names.contains(&case.name)
        };
        let Some(index) = self.cases.iter().position(is_replaced) else {
            return false;
        };
        self.cases.retain(|case| !is_replaced(case));
        self.cases.splice(index..index, sweep.cases.iter().cloned());
        true
    }

    /// Stores the settings of `tuning` in its case. Returns `false` if the case does not exist, or
    /// already had settings for that subject.
    pub fn apply_tuning(&mut self, tuning: &TuningResult) -> bool {
        let check_cases = self
            .sensitivity_checks
            .iter_mut()
            .map(|check| &mut check.case);
        let mut cases = self.cases.iter_mut().chain(check_cases);
        let Some(case) = cases.find(|case| case.name == tuning.case) else {
            return false;
        };
        case.tuned_settings
            .insert(tuning.subject.clone(), tuning.settings.clone())
            .is_none()
    }

    /// Sets the design of the case named `case_name`. Returns `false` if the case does not exist.
    pub fn apply_design(&mut self, case_name: &str, design: TrialDesign) -> bool {
        let aa_case = self.aa_test.iter_mut().map(|test| &mut test.case);
        let mut cases = self.cases.iter_mut().chain(aa_case);
        let case = cases.find(|case| case.name == case_name);
        case.map(|case| case.design = Some(design)).is_some()
    }

    /// Makes `extension` the current one, and adopts its A/A test if the run has none.
    pub fn apply_extension(&mut self, extension: RunExtension) {
        self.aa_test = self.aa_test.take().or(extension.aa_test.clone());
        self.extension = Some(extension);
    }

    /// Whether rounds are delayed so that each case spans [`MIN_CITABLE_TIME_SPAN`], in the run or in its
    /// latest extension.
    pub fn is_paced(&self) -> bool {
        (self.extension.as_ref()).map_or(self.enforces_time_span, |extension| {
            extension.enforces_time_span
        })
    }

    /// The run time at which the budget of the run, or of its latest extension, is spent.
    pub fn compute_end_seconds(&self) -> f64 {
        match &self.extension {
            Some(extension) => extension.elapsed_seconds + extension.budget.0.as_secs_f64(),
            None => self.options.get_budget().as_secs_f64(),
        }
    }

    /// The minimum duration of the run if every case reaches its first interim analysis.
    pub fn estimate_min_duration(&self) -> Duration {
        let case_seconds = self.cases.iter().map(|case| {
            case.estimate_min_round_seconds()
                * case
                    .max_rounds
                    .min(get_first_analysis_rounds(self.options.quick)) as f64
        });
        let min_time_span = MIN_CITABLE_TIME_SPAN * self.enforces_time_span.into();
        Duration::from_secs_f64(case_seconds.sum())
            .max(min_time_span)
            .min(self.options.get_budget())
    }

    /// Retains the cases that satisfy `predicate`, and the subjects of those cases.
    pub fn retain_cases(&mut self, predicate: impl FnMut(&PlannedCase) -> bool) {
        self.cases.retain(predicate);
        let cases = &self.cases;
        self.subjects.retain(|subject| {
            cases
                .iter()
                .any(|case| case.subjects.contains(&subject.name))
        });
    }

    /// The first case that has no subjects, or names a subject or metric that the plan does not define.
    pub(crate) fn find_inconsistent_case(&self) -> Option<&PlannedCase> {
        let is_defined = |name| self.metrics.iter().any(|metric| metric.name == name);
        self.iter_all_cases().find_map(|(case, subjects)| {
            let is_consistent = !subjects.is_empty()
                && subjects.len() == case.subjects.len()
                && case.iter_verdict_metrics().all(is_defined);
            (!is_consistent).then_some(case)
        })
    }
}

fn format_label_id(case: &PlannedCase, parameter: &CaseParameter) -> String {
    format!("{} {}={}", case.job, parameter.name, parameter.value)
}

/// Looks up the subject names of `case` in `subjects`, and skips undefined names.
fn resolve_subjects<'a>(case: &PlannedCase, subjects: &'a [Subject]) -> Vec<&'a Subject> {
    let find_subject = |name: &String| subjects.iter().find(|subject| subject.name == *name);
    case.subjects.iter().filter_map(find_subject).collect()
}
