//! Connects a job's body to its trial. Both the shared bodies and the runtime-specific ones, which
//! are in crates that depend on the adapters, use these functions.

use crate::{EntryPoint, Facts, Job, Kind, Param, Result, Root, TrialState};

/// The setting that selects the body, on a runtime that has a native body for at least one job.
pub const BODY_SETTING: Param = Param::new(
    "body",
    Kind::Choice(&["shared", NATIVE_BODY]),
    "shared",
    "whether a job runs the body that all runtimes share, or the one written for this runtime's \
     native API",
);
/// The value of [`BODY_SETTING`] that selects the native body.
pub const NATIVE_BODY: &str = "native";
/// The key under which a trial's parameters name the implementation to run, in a job that compares several.
pub const IMPLEMENTATION: &str = "runoff/implementation";
/// The label of the fact that describes a runtime's native bodies.
pub const NATIVE_FACT: &str = "Native body";
/// The label of the fact that describes how a runtime is bridged to the libraries of a job without
/// a shared body.
pub const BRIDGE_FACT: &str = "Bridge";

/// The setting that selects the bridge of a runtime that waits for completions.
pub const BRIDGE_SETTING: Param = Param::new(
    "bridge",
    Kind::Choice(&[BUFFERED_BRIDGE, POLL_BRIDGE]),
    BUFFERED_BRIDGE,
    "how hyper is joined to sockets: through buffers on completion I/O, or by waiting for readiness",
);
/// The value of [`BRIDGE_SETTING`] that keeps completion I/O.
pub const BUFFERED_BRIDGE: &str = "buffered";
/// The value of [`BRIDGE_SETTING`] that waits for readiness.
pub const POLL_BRIDGE: &str = "poll";

/// Returns the label of the fact that describes the bridge `value` of [`BRIDGE_SETTING`], unless it is the default.
pub fn format_bridge_label(value: &str) -> String {
    format!("{BRIDGE_FACT} with {}={value}", BRIDGE_SETTING.name)
}

/// The implementation of one job for one runtime.
#[derive(Clone, Debug)]
pub struct Body {
    /// The job's name.
    pub job: &'static str,
    /// The runtime.
    pub runtime: Facts,
    /// The function that runs it.
    pub entry: EntryPoint,
    /// Its relation to the job's shared body.
    pub kind: BodyKind,
}

/// The relation of a [`Body`] to its job's shared body.
#[derive(Clone, Debug)]
pub enum BodyKind {
    /// Replaces the shared body, which would be unidiomatic on this runtime.
    Replacement,
    /// Runs in addition to the shared body, as `body=native`. The text describes the differences.
    Native(&'static str),
    /// The job has no shared body. Each pair is the label and the text of a fact that names the crates
    /// which bridge this runtime to the job's libraries.
    Bridged(Vec<(String, String)>),
}

/// Creates the job state that the roots share. Call it once, immediately before the runtime starts.
pub fn create_job<J: Job>(trial: &'static TrialState) -> Result<&'static J> {
    trial.create_job()
}

/// Runs `body` as the root with this `index`. A trial needs one root per worker.
pub async fn run_root<F: Future<Output = Result<()>>>(
    trial: &'static TrialState,
    index: usize,
    body: impl FnOnce(Root) -> F,
) {
    let result = body(Root::new(trial, index)).await;
    trial.report_root_exit(result);
}
