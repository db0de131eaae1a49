//! Read-only queries about the machine, and the locks that runs take on its CPUs.

pub(crate) mod clock;
mod control_groups;
mod cpu_load;
pub(crate) mod cpu_lock;
mod host;

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "portable.rs")]
pub(crate) mod os;
#[cfg(target_os = "linux")]
mod platform;
mod placement;
pub(crate) mod steal_clock;
mod topology;

pub use control_groups::ControlGroups;
pub use cpu_load::{CpuTicks, detect_cpu_contention, sample_cpu_ticks};
pub use host::Host;
pub use os::{has_custom_allocator, read_memlock_limit};
pub use placement::CpuDemand;
pub use runoff_protocol::os::Cpu;
pub use topology::Topology;

/// The shared libraries that are embedded in the executable, for `LD_PRELOAD`.
#[derive(Clone, Copy)]
pub(crate) struct PreloadLibraries {
    pub mimalloc: &'static [u8],
    /// The version number in mimalloc's header.
    pub mimalloc_version: &'static str,
    pub allocation_counter: &'static [u8],
}
