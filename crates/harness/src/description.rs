//! The messages in which a program or another build describes itself. `docs/protocol.md` specifies them.

use std::collections::BTreeMap;

use runoff_results::{BuildInfo, MachineInfo, SubjectProperty};
use runoff_workload::Facts;
use serde::{Deserialize, Serialize};

/// The response to [`runoff_protocol::DESCRIBE_ARGUMENT`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ProgramDescription {
    #[serde(rename = "protocol")]
    pub protocol_version: u32,
    pub jobs: Vec<String>,
    pub runtimes: Vec<RuntimeDescription>,
    /// The allowed values of each setting, with the default first.
    pub settings: BTreeMap<String, Vec<String>>,
    /// For some jobs, additional settings to compare, as `name=value`.
    pub variants: BTreeMap<String, Vec<String>>,
    /// Only a build of runoff reports this field and the following ones.
    pub build: Option<BuildInfo>,
    pub machine: Option<MachineInfo>,
    /// Whether the build accepts [`runoff_protocol::TERMS_ARGUMENT`]. A build that does not is rejected.
    #[serde(rename = "states_terms")]
    pub reports_terms: bool,
    /// The parameter names of each job. runoff 0.2 omits them, and rejects an unknown parameter in its [`JobTerms`].
    #[serde(rename = "runoff_parameters")]
    pub parameters: BTreeMap<String, Vec<String>>,
}

impl ProgramDescription {
    /// Whether the program lists the parameters of `job`, and `parameter` is not among them.
    pub fn is_parameter_unknown(&self, job: &str, parameter: &str) -> bool {
        self.parameters
            .get(job)
            .is_some_and(|names| names.iter().all(|name| name != parameter))
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RuntimeDescription {
    pub runtime: String,
    pub crates: Vec<SubjectProperty>,
    pub facts: Vec<SubjectProperty>,
    pub caveats: Vec<String>,
    /// The names of the runtime's settings. Only a build of runoff reports them, under a key that no other
    /// program uses.
    #[serde(rename = "runoff_settings")]
    pub settings: Option<Vec<String>>,
}

impl From<&Facts> for RuntimeDescription {
    fn from(facts: &Facts) -> Self {
        let to_fact = |&(label, text): &(&str, &str)| SubjectProperty {
            label: label.into(),
            text: text.into(),
        };
        Self {
            runtime: facts.name.into(),
            crates: facts.crates.iter().map(to_fact).collect(),
            facts: facts.notes.iter().map(to_fact).collect(),
            caveats: facts.caveats.iter().map(|&text| text.into()).collect(),
            settings: Some(
                facts
                    .settings
                    .iter()
                    .map(|setting| setting.name.into())
                    .collect(),
            ),
        }
    }
}

/// The properties that define a job's work in one case, by name. Two builds are compared on the
/// properties that both report.
pub type JobTerms = BTreeMap<String, String>;
