//! The run file: one JSON value per line, first the plan and then [`RunRecord`]s. Each record is
//! appended as soon as it is complete, so a killed run loses no completed trial.

pub(crate) mod format_1;
pub(crate) mod format_2;
pub(crate) mod reader;
pub(crate) mod writer;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{
    EventCounts, LoadSweep, RunExtension, SensitivityCheck, Timeline, Trial, TrialDesign,
    TuningResult,
};

/// The name of the run file in a run directory.
pub const FILE_NAME: &str = "run.jsonl";

/// One line of a run file, other than the first.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunRecord {
    /// The rates selected for a load sweep.
    Sweep(LoadSweep),
    /// The settings selected for a tuned subject.
    Tuning(TuningResult),
    /// How the trials of a case are run from here on.
    Design {
        /// The case's name.
        case: String,
        /// The run's elapsed time when the design was chosen.
        #[serde(rename = "at")]
        elapsed_seconds: f64,
        /// The design.
        #[serde(flatten)]
        design: TrialDesign,
    },
    /// The start of further rounds. It is the only record that may follow an [`End`](Self::End).
    Extension(Box<RunExtension>),
    /// The start of a sensitivity check.
    #[serde(rename = "challenge")]
    SensitivityCheck(Box<SensitivityCheck>),
    /// The code of an external server's first process. Every later process must run the same code.
    #[serde(rename = "code")]
    ServerCode {
        /// The server's name.
        server: String,
        /// The fingerprints of the file contents, by the fingerprint of the files' role.
        fingerprints: BTreeMap<String, BTreeSet<String>>,
    },
    /// The result of a counting trial.
    Counts(EventCounts),
    /// The result of a timed trial.
    Trial(Trial),
    /// The result of a traced trial.
    Timeline(Timeline),
    /// The last record of a complete run. An interrupted run has none.
    End {
        /// The number of preceding trial records, to detect a missing line.
        #[serde(rename = "trials")]
        trial_count: usize,
    },
}
