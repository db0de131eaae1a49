//! The requests of the harness, and the responses of its child processes.

use std::fs::File;
use std::io::Read;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Error;
use runoff_load::{LoadReport, SensitiveError};
use runoff_workload::{Case, Setup};
use serde::{Deserialize, Serialize};

use crate::sample::Sample;

/// The envelope of every response.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Response<T> {
    /// The request succeeded.
    Ok(T),
    /// The subject cannot run the case, for this reason.
    Unsupported(String),
    /// The request failed, with this message.
    Failed(String),
    /// The request failed, and only the error's summary may be stored.
    FailedWithDetail(SensitiveError),
}

/// Parses one line of a child's stdout.
pub type ResponseParser<T> = fn(&[u8]) -> serde_json::Result<Response<T>>;

/// Parses a response that holds a [`Sample`].
///
/// The subject is idle while the harness parses its histogram. This function is not generic, so that the
/// parser is compiled in this crate, with optimisation, and not in the harness.
#[inline(never)]
pub fn parse_sample_response(line: &[u8]) -> serde_json::Result<Response<Sample>> {
    serde_json::from_slice(line)
}

/// Parses a response that holds a load generator's [`LoadReport`]. It exists for the same reason as
/// [`parse_sample_response`].
#[inline(never)]
pub fn parse_report_response(line: &[u8]) -> serde_json::Result<Response<LoadReport>> {
    serde_json::from_slice(line)
}

/// Creates an error that displays as `summary`. `detail` is text from another process, and may be empty.
pub fn create_sensitive_error(summary: String, detail: String) -> Error {
    SensitiveError { summary, detail }.into()
}

/// Returns the terminal-only text of the [`SensitiveError`] in `error`, unless it is absent or empty.
pub fn find_detail(error: &Error) -> Option<&str> {
    let sensitive: &SensitiveError = error
        .downcast_ref()
        .or_else(|| error.chain().find_map(|cause| cause.downcast_ref()))?;
    Some(sensitive.detail.trim()).filter(|detail| !detail.is_empty())
}

/// The first request to a trial process. The response is a [`ReadyResponse`].
#[derive(Debug, Serialize, Deserialize)]
pub struct StartRequest {
    /// The job's name.
    pub job: String,
    /// The runtime's name.
    pub runtime: String,
    /// The job's parameters, worker count and seed.
    pub case: Case,
    /// The runtime's CPUs and settings.
    pub setup: Setup,
    /// The CPUs for the threads of the blocking pool, in a job that measures such pools.
    #[serde(rename = "pool", default, skip_serializing_if = "Option::is_none")]
    pub pool_cpus: Option<Vec<usize>>,
    /// The address on which a server listens.
    #[serde(rename = "listen")]
    pub listen_address: SocketAddr,
    /// Whether the root tasks share one port, as for external clients. Otherwise each has its own port, so
    /// that the load generator can distribute its connections evenly.
    #[serde(rename = "one_port")]
    pub shares_port: bool,
    /// Whether the process counts its system calls and allocations, which slows it down.
    #[serde(rename = "counts", default, skip_serializing_if = "std::ops::Not::not")]
    pub is_counting: bool,
}

/// The first request to the supervisor of an external server. The response is a [`ReadyResponse`].
#[derive(Debug, Serialize, Deserialize)]
pub struct LaunchRequest {
    /// The shell command that starts the server.
    pub command: String,
    /// Additional environment variables, as names and values.
    pub environment: Vec<(String, String)>,
    /// The CPUs that the server may use.
    pub cpus: Vec<usize>,
    /// The address to which the load generator will connect.
    #[serde(rename = "listen")]
    pub listen_address: SocketAddr,
    /// Whether the load generator runs on this machine, and so can reach any of its addresses.
    #[serde(rename = "local")]
    pub is_generator_local: bool,
    /// The maximum time until the server listens.
    #[serde(rename = "limit")]
    pub startup_timeout: Duration,
    /// Whether the server's system calls are counted, which slows it down.
    #[serde(rename = "counts")]
    pub is_counting: bool,
}

/// The response to a [`StartRequest`] or a [`LaunchRequest`].
#[derive(Debug, Serialize, Deserialize)]
pub struct ReadyResponse {
    /// For a server, the address of each root task.
    pub addresses: Vec<SocketAddr>,
    /// For a TLS server, its certificate in DER.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub certificate: Option<Vec<u8>>,
}

/// Every request to a trial process after the [`StartRequest`]. The response is a [`Sample`].
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TrialRequest {
    /// Runs batches.
    Run {
        /// The number of batches.
        #[serde(rename = "batches")]
        batch_count: u64,
        /// Whether each operation is timed.
        #[serde(rename = "latency")]
        records_latency: bool,
    },
    /// Runs one batch, then measures the memory and CPU time that its sleeping tasks use.
    Hold,
    /// Runs one batch, and records its timeline.
    Trace,
    /// Returns the sample that covers the runtime's start and the set-up of the root tasks.
    Startup,
    /// Returns a server's resource usage since the previous `Mark`.
    Mark,
}

/// Every request to a supervisor after the [`LaunchRequest`]. The response is a [`Sample`], unless the
/// variant names another type.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ServerRequest {
    /// The same as [`TrialRequest::Mark`].
    Mark,
    /// Stops the server's processes, so that they use no CPU time.
    Pause,
    /// Continues the server's processes.
    Resume,
    /// The response is a [`Duration`]: the CPU time of the processes that the latest `Mark` found.
    ReadCpuTime,
    /// The response is a list of [`CodeFile`].
    ListCode,
}

/// An executable, a script or an archive that one of a server's processes runs.
#[derive(Debug, Serialize, Deserialize)]
pub struct CodeFile {
    /// Keys that identify the corresponding file in another start of the same server.
    pub roles: Vec<String>,
    /// A path at which the harness can read the file until it sends the next request.
    pub path: PathBuf,
}

const SCRIPT_EXTENSIONS: [&str; 24] = [
    "js", "mjs", "cjs", "jsx", "ts", "mts", "cts", "tsx", "py", "pyz", "rb", "ru", "php", "phar",
    "pl", "lua", "exs", "sh", "java", "jar", "war", "dll", "wasm", "tcl",
];

/// Whether `path` is a script or an archive of code. Any other file in a command may be a log.
pub fn is_script(path: &Path) -> bool {
    let has_extension = path
        .extension()
        .is_some_and(|extension| SCRIPT_EXTENSIONS.iter().any(|known| extension == *known));
    path.is_file() && (has_extension || has_shebang(path))
}

fn has_shebang(path: &Path) -> bool {
    let mut prefix = [0; 2];
    let result = File::open(path).and_then(|mut file| file.read_exact(&mut prefix));
    result.is_ok() && prefix == *b"#!"
}
