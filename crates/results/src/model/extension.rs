//! Further rounds for a finished run. They are appended to its file, so every earlier state of the run
//! remains readable.

use serde::{Deserialize, Serialize};

use crate::{AaTest, HumanDuration};

/// The request of one `runoff extend`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunExtension {
    /// The run's elapsed time when the extension started.
    #[serde(rename = "at")]
    pub elapsed_seconds: f64,
    /// The maximum duration of the extension.
    pub budget: HumanDuration,
    /// The names of the cases that get more rounds. Empty for all cases.
    pub cases: Vec<String>,
    /// The names of the subjects whose comparisons with the baseline get more rounds. Empty for all.
    pub subjects: Vec<String>,
    /// Whether rounds are added and delayed until each selected case spans the time that a citable run
    /// requires.
    pub enforces_time_span: bool,
    /// The A/A test, if the run had none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub aa_test: Option<AaTest>,
}

impl RunExtension {
    /// Whether the case named `case_name` gets more rounds.
    pub fn includes_case(&self, case_name: &str) -> bool {
        self.cases.is_empty() || self.cases.iter().any(|name| name == case_name)
    }

    /// Whether the subject named `subject_name` gets more rounds.
    pub fn includes_subject(&self, subject_name: &str) -> bool {
        self.subjects.is_empty() || self.subjects.iter().any(|name| name == subject_name)
    }
}
