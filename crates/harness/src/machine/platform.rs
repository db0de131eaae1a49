//! The properties that distinguish this machine from another with the same CPU name and size, and the
//! detection of a custom global allocator.

use std::fs;

use itertools::Itertools;
use procfs::{CpuInfo, Current};
use runoff_results::{PlatformInfo, compute_fingerprint};

use crate::process::child::MALLOC_TUNABLES;

pub fn read_platform() -> Option<PlatformInfo> {
    let cpu_info = CpuInfo::current().ok()?;
    let format_fields = |names: &[&str]| {
        let format_field = |name: &&str| {
            Some(format!(
                "{} {}",
                name.trim_start_matches("cpu "),
                cpu_info.get_field(0, name)?
            ))
        };
        names.iter().filter_map(format_field).join(", ")
    };
    let vulnerabilities = fs::read_dir("/sys/devices/system/cpu/vulnerabilities")
        .into_iter()
        .flatten()
        .flatten();
    let mitigations = vulnerabilities.filter_map(|vulnerability| {
        let state = fs::read_to_string(vulnerability.path())
            .ok()
            .filter(|state| !state.starts_with("Not affected"))?;
        Some(format!(
            "{}: {}",
            vulnerability.file_name().display(),
            state.trim()
        ))
    });
    let mut platform = PlatformInfo {
        cpu_model: format_fields(&["cpu family", "model", "CPU implementer", "CPU part"]),
        hypervisor: detect_hypervisor(),
        mitigations: mitigations.sorted().collect(),
        timer_slack_ns: nix::sys::prctl::get_timerslack()
            .ok()
            .map(|slack_ns| slack_ns as u64),
        c_library: describe_c_library(),
        malloc_tunables: MALLOC_TUNABLES
            .map(|(name, value)| format!("{name}={value}"))
            .into(),
        fingerprint: String::new(),
    };
    let cpu_details = format_fields(&["stepping", "microcode", "cache size", "flags", "Features"]);
    platform.fingerprint =
        compute_fingerprint([serde_json::to_string(&platform).ok()?, cpu_details]);
    Some(platform)
}

#[cfg(target_arch = "x86_64")]
fn detect_hypervisor() -> Option<String> {
    use std::arch::x86_64::__cpuid;
    // Bit 31 of ECX in leaf 1 indicates a hypervisor, and leaf 0x4000_0000 holds its vendor string.
    let vendor = (__cpuid(1).ecx >> 31 == 1).then(|| __cpuid(0x4000_0000))?;
    let bytes = [vendor.ebx, vendor.ecx, vendor.edx]
        .map(u32::to_le_bytes)
        .concat();
    let name = String::from_utf8_lossy(&bytes).replace('\0', "");
    Some(
        name.replace("KVMKVMKVM", "KVM")
            .replace("VMwareVMware", "VMware"),
    )
}

#[cfg(not(target_arch = "x86_64"))]
fn detect_hypervisor() -> Option<String> {
    Some(
        fs::read_to_string("/sys/hypervisor/type")
            .ok()?
            .trim()
            .into(),
    )
}

#[cfg(target_env = "gnu")]
#[allow(unsafe_code, reason = "no library wraps the call")]
fn describe_c_library() -> String {
    // SAFETY: the function returns a static NUL-terminated string.
    let version = unsafe { std::ffi::CStr::from_ptr(nix::libc::gnu_get_libc_version()) };
    format!("glibc {}", version.to_string_lossy())
}

#[cfg(not(target_env = "gnu"))]
fn describe_c_library() -> String {
    "musl".into()
}

/// Whether Rust's global allocator bypasses the C library's `malloc`.
#[cfg(target_env = "gnu")]
#[allow(unsafe_code, reason = "no library wraps the call")]
pub fn has_custom_allocator() -> bool {
    let read_allocated_bytes = || {
        // SAFETY: `mallinfo` takes no argument, and returns only integers.
        let counts = unsafe { nix::libc::mallinfo() };
        (counts.uordblks, counts.hblkhd)
    };
    let before = read_allocated_bytes();
    let _allocation = std::hint::black_box(Vec::<u8>::with_capacity(1 << 16));
    read_allocated_bytes() == before
}

/// Returns `false`, because only glibc reports its allocated bytes.
#[cfg(not(target_env = "gnu"))]
pub fn has_custom_allocator() -> bool {
    false
}
