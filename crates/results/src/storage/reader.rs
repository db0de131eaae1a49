//! Reads a run file. An incomplete last line, as a kill or a power failure leaves it, is ignored. Any
//! other corruption is an error that names its line, because statistics from part of a file would be
//! indistinguishable from correct ones.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::Path;
use std::{fs, io};

use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::{format_1, format_2};
use crate::model::machine::SHORT_HASH_BYTES;
use crate::statistics::MAX_ROUND_COUNT;
use crate::{
    EventCounts, FILE_NAME, FORMAT, MetricName, PlannedCase, RunExtension, RunPlan, RunRecord,
    Timeline, Trial, TrialOutcome,
};

/// The first bytes of every run file.
const FILE_PREFIX: &[u8] = b"{\"format\":";

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Why a run file cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// Reading the file failed.
    #[error("cannot read {FILE_NAME}: {0}; pass the directory that `runoff run` printed")]
    Io(io::Error),
    /// The run ended before its plan was written, so the file contains no data.
    #[error(
        "{FILE_NAME} is empty: its run ended before the plan was stored; repeat the original command, with the same --out"
    )]
    Empty,
    /// The file has this format version, which is greater than [`FORMAT`].
    #[error(
        "{FILE_NAME} line 1: format {0} is newer than this runoff reads ({FORMAT}); upgrade runoff"
    )]
    UnsupportedFormat(u32),
    /// A line is malformed, or inconsistent with earlier lines.
    #[error("{FILE_NAME} line {line} is corrupt: {cause}; restore the file from a copy")]
    Corrupt {
        /// The one-based line number.
        line: usize,
        /// The description of the defect.
        cause: String,
    },
}

/// The contents of a run file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Run {
    /// The plan, with the stored sweeps, tuning results and sensitivity checks applied.
    pub plan: RunPlan,
    /// Every timed trial, in execution order.
    pub trials: Vec<Trial>,
    /// The results of the traced trials.
    pub timelines: Vec<Timeline>,
    /// The results of the counting trials.
    pub counts: Vec<EventCounts>,
    /// The `fingerprints` of each [`RunRecord::ServerCode`], by server name.
    pub server_code: BTreeMap<String, BTreeMap<String, BTreeSet<String>>>,
    /// Whether the file has no [`RunRecord::End`], because the run was interrupted.
    pub partial: bool,
    /// A hash of the file's lines, which reveals edits.
    pub id: String,
    /// The ids that the run had before each of its extensions, oldest first.
    pub earlier_ids: Vec<String>,
    /// The run's elapsed time, excluding pauses.
    pub elapsed_seconds: f64,
    /// The length of the file up to the end of its last complete line.
    pub parsed_byte_count: usize,
}

impl Run {
    /// Reads the run file in `directory`.
    pub fn from_directory(directory: &Path) -> Result<Self, ReadError> {
        Self::from_bytes(&fs::read(directory.join(FILE_NAME)).map_err(ReadError::Io)?)
    }

    /// Parses a run file of the current format or an earlier one.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, ReadError> {
        Self::parse_until(bytes, None)
    }

    /// Reads the run in `directory` as it was when it had the id `run_id`, before later extensions. If it
    /// never had that id, reads the whole run.
    pub fn from_earlier_id(directory: &Path, run_id: &str) -> Result<Self, ReadError> {
        let bytes = fs::read(directory.join(FILE_NAME)).map_err(ReadError::Io)?;
        Self::parse_until(&bytes, Some(run_id))
    }

    /// Parses up to the end record at which the run has the id `last_id`, or else the whole file.
    fn parse_until(bytes: &[u8], last_id: Option<&str>) -> Result<Self, ReadError> {
        let format_id = |hasher: Sha256| hex::encode(&hasher.finalize()[..SHORT_HASH_BYTES]);
        let mut lines = split_lines(bytes).peekable();
        let first_line = lines.next().ok_or(ReadError::Empty)?;
        let mut run = Self {
            plan: parse_plan(first_line.text, lines.peek().is_none())?,
            partial: true,
            parsed_byte_count: first_line.end_offset,
            ..Self::default()
        };
        let mut hasher = Sha256::new_with_prefix(first_line.text);
        let mut validator = TrialValidator::default();
        validator.load_plan(&run.plan);
        while let Some(line) = lines.next() {
            let finished_id = (!run.partial).then(|| format_id(hasher.clone()));
            if finished_id.is_some() && finished_id.as_deref() == last_id {
                break;
            }
            let result = match serde_json::from_slice(line.text) {
                Ok(RunRecord::Extension(extension)) if let Some(id) = finished_id => {
                    run.earlier_ids.push(id);
                    run.apply_extension(*extension, &mut validator)
                }
                Err(error) if error.is_eof() && lines.peek().is_none() => break,
                _ if !run.partial => Err("it follows the end record".into()),
                Ok(record) => run.apply_record(record, &mut validator),
                Err(error) => Err(format_json_error(&error)),
            };
            result.map_err(|cause| ReadError::Corrupt {
                line: line.number,
                cause,
            })?;
            hasher.update(line.text);
            run.parsed_byte_count = line.end_offset;
        }
        run.id = format_id(hasher);
        if run.plan.format <= 2 {
            for case in &mut run.plan.cases {
                case.category = format_2::infer_category(&case.job);
            }
        }
        Ok(run)
    }

    fn apply_extension(
        &mut self,
        extension: RunExtension,
        validator: &mut TrialValidator,
    ) -> Result<(), String> {
        if self.plan.format <= 2 {
            return Err(format!(
                "it extends a run of format {}, which has no error rate left for further rounds",
                self.plan.format
            ));
        }
        self.partial = true;
        self.plan.apply_extension(extension);
        validator.load_plan(&self.plan);
        match self.plan.find_inconsistent_case() {
            Some(_) => Err("its A/A test is not consistent with the plan".into()),
            None => Ok(()),
        }
    }

    /// Adds `record` to the run. The error describes a conflict with the plan or an earlier record.
    fn apply_record(
        &mut self,
        record: RunRecord,
        validator: &mut TrialValidator,
    ) -> Result<(), String> {
        let reject_record =
            |kind: &str| Err(format!("its {kind} is a duplicate or not in the plan"));
        match record {
            RunRecord::Sweep(sweep) => {
                if !self.plan.apply_sweep(&sweep) || self.plan.find_inconsistent_case().is_some() {
                    return reject_record("sweep");
                }
                validator.load_plan(&self.plan);
                self.elapsed_seconds = sweep.elapsed_seconds;
            }
            RunRecord::Tuning(tuning) => {
                if !self.plan.apply_tuning(&tuning) {
                    return reject_record("tuning result");
                }
                self.elapsed_seconds = tuning.elapsed_seconds;
            }
            RunRecord::Design {
                case,
                elapsed_seconds,
                design,
            } => {
                if !self.plan.apply_design(&case, design) {
                    return reject_record("design");
                }
                self.elapsed_seconds = elapsed_seconds;
            }
            RunRecord::Extension(_) => return Err("it extends a run that has not ended".into()),
            RunRecord::SensitivityCheck(check) => {
                let is_duplicate = self
                    .plan
                    .iter_all_cases()
                    .any(|(case, _)| case.name == check.case.name);
                self.plan.sensitivity_checks.push(*check);
                if is_duplicate || self.plan.find_inconsistent_case().is_some() {
                    return reject_record("sensitivity check");
                }
                validator.load_plan(&self.plan);
            }
            RunRecord::ServerCode {
                server,
                fingerprints,
            } => {
                let mut subjects = self.plan.subjects.iter();
                let is_planned =
                    subjects.any(|subject| subject.is_server() && subject.runtime == server);
                if !is_planned || self.server_code.insert(server, fingerprints).is_some() {
                    return reject_record("server");
                }
            }
            RunRecord::Counts(counts) => self.counts.push(counts),
            RunRecord::Trial(trial) => {
                if !validator.accept_trial(&trial) {
                    return reject_record("trial");
                }
                self.elapsed_seconds = trial.elapsed_seconds;
                self.trials.push(trial);
            }
            RunRecord::Timeline(timeline) => self.timelines.push(timeline),
            RunRecord::End { trial_count } => {
                let actual_count = self.trials.len();
                if trial_count != actual_count {
                    return Err(format!(
                        "the end record counts {trial_count} trials, but the file has {actual_count}"
                    ));
                }
                self.partial = false;
            }
        }
        Ok(())
    }
}

/// One line of a run file.
struct RunFileLine<'a> {
    /// The one-based line number.
    number: usize,
    /// The contents, without a byte order mark or surrounding whitespace.
    text: &'a [u8],
    /// The file offset after the last byte, excluding the line feed.
    end_offset: usize,
}

/// The non-blank lines of `bytes`. Trailing NUL bytes are ignored, because a file system may pad a
/// file with them after a power failure.
fn split_lines(bytes: &[u8]) -> impl Iterator<Item = RunFileLine<'_>> {
    let is_data = |byte: &u8| *byte != 0 && !byte.is_ascii_whitespace();
    let data_length = bytes.iter().rposition(is_data).map_or(0, |index| index + 1);
    let mut start_offset = 0;
    bytes[..data_length]
        .split(|&byte| byte == b'\n')
        .zip(1..)
        .map(move |(text, number)| {
            let end_offset = start_offset + text.len();
            start_offset = end_offset + 1;
            let text = text
                .strip_prefix(BYTE_ORDER_MARK)
                .unwrap_or(text)
                .trim_ascii();
            RunFileLine {
                number,
                text,
                end_offset,
            }
        })
        .filter(|line| !line.text.is_empty())
}

/// The fields that identify a trial within a run.
#[derive(PartialEq, Eq, Hash)]
struct TrialKey {
    case: String,
    subject: String,
    round: usize,
    attempt: usize,
    retry: usize,
}

/// Rejects duplicate trials, and trials that the plan does not define.
#[derive(Default)]
struct TrialValidator {
    cases_by_name: HashMap<String, PlannedCase>,
    metric_names: HashSet<MetricName>,
    accepted_keys: HashSet<TrialKey>,
    /// Whether a case may exceed its planned round limit.
    is_extended: bool,
}

impl TrialValidator {
    /// Replaces the valid cases and metrics with those of `plan`.
    fn load_plan(&mut self, plan: &RunPlan) {
        self.cases_by_name = plan
            .iter_all_cases()
            .filter(|(case, _)| !case.is_sweep_placeholder)
            .map(|(case, _)| (case.name.clone(), case.clone()))
            .collect();
        self.is_extended = plan.extension.is_some();
        self.metric_names = plan.metrics.iter().map(|metric| metric.name).collect();
    }

    /// Records the key of `trial`. Returns `false` if the trial is a duplicate or not in the plan.
    fn accept_trial(&mut self, trial: &Trial) -> bool {
        let is_planned = self.cases_by_name.get(&trial.case).is_some_and(|case| {
            case.subjects.contains(&trial.subject)
                && (trial.round < case.max_rounds
                    || self.is_extended && trial.round < MAX_ROUND_COUNT)
        });
        let has_known_metrics = match &trial.outcome {
            TrialOutcome::Ok { metrics, .. } => {
                metrics.keys().all(|name| self.metric_names.contains(name))
            }
            TrialOutcome::Unsupported(_) | TrialOutcome::Failed(_) => true,
        };
        let key = TrialKey {
            case: trial.case.clone(),
            subject: trial.subject.clone(),
            round: trial.round,
            attempt: trial.attempt,
            retry: trial.retry,
        };
        is_planned && has_known_metrics && self.accepted_keys.insert(key)
    }
}

/// Parses the first line of a run file. A truncated plan in the last line is [`ReadError::Empty`].
fn parse_plan(text: &[u8], is_last_line: bool) -> Result<RunPlan, ReadError> {
    #[derive(Deserialize)]
    struct FormatVersion {
        format: u32,
    }
    let is_run_file = text.starts_with(FILE_PREFIX) || FILE_PREFIX.starts_with(text);
    let result = match serde_json::from_slice(text) {
        Ok(FormatVersion { format: 1 }) => format_1::migrate_plan(text),
        Ok(FormatVersion { format }) if format > FORMAT => {
            return Err(ReadError::UnsupportedFormat(format));
        }
        Ok(_) => serde_json::from_slice(text),
        Err(error) if error.is_eof() && is_last_line && is_run_file => {
            return Err(ReadError::Empty);
        }
        Err(error) => Err(error),
    };
    let create_error = |cause| ReadError::Corrupt { line: 1, cause };
    let plan: RunPlan = result.map_err(|error| create_error(format_json_error(&error)))?;
    match plan.find_inconsistent_case().map(|case| &case.name) {
        Some(name) => Err(create_error(format!(
            "the plan does not define the subjects or metrics of the case {name}"
        ))),
        None => Ok(plan),
    }
}

/// The message of `error` without its line number, which is always 1 because lines are parsed singly.
fn format_json_error(error: &serde_json::Error) -> String {
    error.to_string().replace(" at line 1 ", " at ")
}
