//! The machine and the executable of a run. No field identifies a person or a host, because run
//! directories are shared.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use strum::Display;

/// The number of SHA-256 bytes in a fingerprint or a run id.
pub(crate) const SHORT_HASH_BYTES: usize = 6;

/// A build of runoff.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BuildInfo {
    /// The version of runoff.
    pub version: String,
    /// The commit of runoff, if it was built from a checkout. Ends in `-dirty` with uncommitted edits.
    pub commit: Option<String>,
    /// The SHA-256 of the executable, in hexadecimal.
    pub binary_hash: String,
    /// The output of `rustc --version`.
    pub compiler: String,
    /// Whether the executable is optimised for speed, without debug assertions.
    pub optimised: bool,
    /// `None` for older builds, which do not record their settings.
    #[serde(rename = "compiled", default, skip_serializing_if = "Option::is_none")]
    pub compiler_settings: Option<CompilerSettings>,
}

/// The build settings that affect the speed of an executable.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CompilerSettings {
    /// The optimisation level, such as `3`.
    pub opt_level: String,
    /// Whether link-time optimisation was enabled.
    pub lto: bool,
    /// `None` for the compiler's default.
    pub codegen_units: Option<String>,
    /// `None` for the compiler's default.
    pub target_cpu: Option<String>,
    /// Whether the executable replaces the C library's allocator with a custom global allocator.
    #[serde(rename = "own_allocator")]
    pub has_custom_allocator: bool,
}

/// The properties that distinguish machines with the same CPU name, CPU count and memory size.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PlatformInfo {
    /// The processor's family and model numbers, such as `family 25, model 1`.
    pub cpu_model: String,
    /// `None` if no hypervisor was detected.
    pub hypervisor: Option<String>,
    /// The kernel's mitigation for each vulnerability of the processor.
    pub mitigations: Vec<String>,
    /// The kernel's timer slack: the maximum delay that it may add to a sleep.
    #[serde(rename = "timer_slack")]
    pub timer_slack_ns: Option<u64>,
    /// The C library and its version, such as `glibc 2.36`.
    pub c_library: String,
    /// The C library's allocator tunables, which are set in all trials that do not measure memory.
    pub malloc_tunables: Vec<String>,
    /// A hash of the other fields, and of the processor's features, cache and microcode.
    pub fingerprint: String,
}

/// The machine of a run, without identifying data.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MachineInfo {
    /// The processor's model name.
    pub cpu: String,
    /// The number of logical CPUs available to the run.
    #[serde(rename = "cpus")]
    pub cpu_count: usize,
    /// The number of physical cores of those CPUs.
    #[serde(rename = "cores")]
    pub core_count: usize,
    /// The total memory.
    #[serde(rename = "memory")]
    pub memory_bytes: u64,
    /// The operating system and processor architecture.
    pub system: String,
    /// The kernel's version number.
    pub kernel: String,
    /// The CPU quota of the control group, in CPUs.
    pub quota: Option<f64>,
    /// Whether trials were pinned to their CPUs.
    pub pinned: bool,
    /// The file system that file jobs used.
    pub file_system: Option<String>,
    /// `None` for older runs, which do not record it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub platform: Option<PlatformInfo>,
    /// The kind of core that the CPU and core counts are of. `None` unless the processor is hybrid.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub core_kind: Option<CoreKind>,
    /// The frequency governor of the first worker's CPU, if it is visible.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub governor: Option<String>,
    /// Whether cores may exceed their base frequency, if that is visible.
    #[serde(rename = "turbo", default, skip_serializing_if = "Option::is_none")]
    pub has_turbo: Option<bool>,
}

/// A kind of core in a hybrid processor.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum CoreKind {
    /// The fastest kind.
    Performance,
    /// Any other kind.
    Efficiency,
}

impl MachineInfo {
    /// Whether trials on this machine can be paired with trials on `other`.
    ///
    /// `file_system` is ignored, because it affects only some cases. `memory_bytes` may differ by 1%,
    /// because the memory that the kernel reserves varies between boots.
    pub fn is_equivalent_to(&self, other: &Self) -> bool {
        let normalized = Self {
            memory_bytes: other.memory_bytes,
            file_system: other.file_system.clone(),
            ..self.clone()
        };
        let memory_difference = self.memory_bytes.abs_diff(other.memory_bytes);
        normalized == *other && memory_difference <= other.memory_bytes / 100
    }
}

/// A short, unkeyed, order-dependent hash of `parts`, comparable between runs.
///
/// Anyone can test a guessed input against it, so a run directory may contain it only for public
/// data, such as the CPU's features.
pub fn compute_fingerprint(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> String {
    let part_hashes = parts.into_iter().map(Sha256::digest);
    let hasher = part_hashes.fold(Sha256::new(), Digest::chain_update);
    hex::encode(&hasher.finalize()[..SHORT_HASH_BYTES])
}
