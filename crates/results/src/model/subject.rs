//! The subjects that a run compares. A subject's name is derived from its fields, for display and as
//! the key in trials. It is never parsed, except to migrate format 1.

use indexmap::IndexMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::BuildInfo;

/// The valueless setting that makes a subject run with the best of its candidate settings.
pub const TUNED: &str = "tuned";

/// A runtime, program or external server, with its settings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Subject {
    /// Unique within the run: `tokio`, `tokio#2`, `tokio@old`, `glommio:spin=50us`.
    pub name: String,
    /// The runtime's name, or the user-defined name of a program or an external server.
    pub runtime: String,
    /// The function that it runs, in a job that compares several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub implementation: Option<String>,
    /// The explicit settings, with their values in command-line syntax.
    pub settings: IndexMap<String, String>,
    /// The executable that runs the subject.
    pub source: SubjectSource,
    /// For calibration: the fraction of additional batches that are timed but not counted as operations.
    pub extra_work: f64,
    /// For calibration: whether the server is paused intermittently under load.
    #[serde(rename = "stalls")]
    pub has_injected_stalls: bool,
    /// In a sensitivity check, the factor by which the trial duration is multiplied.
    #[serde(rename = "stretch", skip_serializing_if = "Option::is_none")]
    pub duration_multiplier: Option<u32>,
    /// The linked crates with their versions, starting with the runtime's crate.
    pub crates: Vec<SubjectProperty>,
    /// Descriptions of the scheduler, I/O driver, channel, lock and other components.
    #[serde(rename = "facts")]
    pub properties: Vec<SubjectProperty>,
    /// The caveats that apply to any citation of the subject's results, one sentence each.
    pub caveats: Vec<String>,
    /// The build that contains the subject, if the run has more than one build.
    pub build: Option<BuildInfo>,
}

/// The executable that runs a subject. A path or a command would identify the machine, so the plan
/// stores only a name or a fingerprint, and a resumed run requires the original arguments again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SubjectSource {
    /// The executable that runs the harness.
    #[default]
    #[serde(rename = "own")]
    OwnBuild,
    /// Another build of runoff, with its user-defined name. The hash in [`Subject::build`] is its
    /// fingerprint.
    #[serde(rename = "build")]
    OtherBuild(String),
    /// A program that implements the trial protocol, with its keyed fingerprint.
    Program(String),
    /// An external HTTP server, with the keyed fingerprint of its command, environment and code.
    Server(String),
}

impl Subject {
    /// Whether the subject is an external server.
    pub fn is_server(&self) -> bool {
        matches!(self.source, SubjectSource::Server(_))
    }

    /// Whether the subject is a runtime in a build of runoff.
    pub fn is_runtime(&self) -> bool {
        matches!(
            self.source,
            SubjectSource::OwnBuild | SubjectSource::OtherBuild(_)
        )
    }

    /// Each setting in command-line syntax: `name=value`, or `name` if it has no value.
    pub fn format_settings(&self) -> impl Iterator<Item = String> {
        self.settings
            .iter()
            .map(|(name, value)| match value.is_empty() {
                true => name.clone(),
                false => format!("{name}={value}"),
            })
    }

    /// The subject in command-line syntax: `runtime@build:implementation:setting=value`.
    pub fn format_spec(&self) -> String {
        let build_suffix = match &self.source {
            SubjectSource::OtherBuild(name) => format!("@{name}"),
            SubjectSource::OwnBuild | SubjectSource::Program(_) | SubjectSource::Server(_) => {
                String::new()
            }
        };
        let suffixes = self
            .implementation
            .clone()
            .into_iter()
            .chain(self.format_settings());
        let mut settings = suffixes.map(|suffix| format!(":{suffix}"));
        format!("{}{build_suffix}{}", self.runtime, settings.join(""))
    }

    /// The property that describes the subject's settings in a report.
    pub fn describe_settings(&self) -> SubjectProperty {
        let mut settings = self.format_settings();
        SubjectProperty {
            label: "Settings".into(),
            text: match self.settings.is_empty() {
                true => "its defaults".into(),
                false => format!("{}; otherwise its defaults", settings.join(", ")),
            },
        }
    }
}

/// A labelled text that describes one aspect of a subject.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SubjectProperty {
    /// The property's name.
    pub label: String,
    /// The property's value.
    pub text: String,
}
