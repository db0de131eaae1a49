//! The machine's resources. They are read once, so that planning makes no system call and can be tested
//! for other machines.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::statvfs::statvfs;
use runoff_protocol::os::{Cpu, diagnose_io_uring, list_cpus, list_isolated_cpus};
use runoff_results::{MachineInfo, RunOptions};
use runoff_workload::sys::pin_current_thread;

use super::{ControlGroups, Topology, os};

/// The resources that the machine provides to a run.
#[derive(Clone, Debug)]
pub struct Host {
    /// The CPUs that the run may use.
    pub topology: Topology,
    /// The description for the run file, without the CPU counts.
    pub machine: MachineInfo,
    /// The available memory.
    pub free_memory_bytes: u64,
    /// The hard limit on a process's file descriptors.
    pub max_descriptors: u64,
    /// The directory for data files.
    pub scratch_directory: PathBuf,
    /// The id of the scratch directory's file system. It identifies the machine, so a plan stores only a
    /// keyed fingerprint of it.
    pub file_system_id: String,
    /// The available space on that file system.
    pub free_disk_bytes: u64,
    /// The reason why io_uring is unavailable, with the fix.
    pub io_uring_error: Option<String>,
    /// Whether a process's CPU time excludes interrupts, which do most of the network processing.
    pub has_irq_time_accounting: bool,
    /// The frequency governor of each CPU that has one, by id.
    pub governors: BTreeMap<usize, String>,
}

impl Host {
    /// Reads this machine's resources. `scratch_directory` is for data files, and need not exist yet.
    pub fn read_resources(scratch_directory: &Path) -> Result<Self> {
        let system = read_system_info()?;
        let cgroup_free_bytes = ControlGroups::from_current_process().read_free_memory();
        let scratch_directory = std::path::absolute(scratch_directory)?;
        let existing_directory = scratch_directory
            .ancestors()
            .find(|directory| directory.is_dir())
            .context("no ancestor of the --scratch directory exists")?;
        let file_system = statvfs(existing_directory)?;
        // The suffix of a kernel's release string can contain the name of the person who built it.
        let kernel_version = system
            .kernel_release
            .split(|character: char| !character.is_ascii_digit() && character != '.')
            .next();
        let cpus = list_cpus()?;
        // `available_parallelism` applies the cgroup's quota as well as the affinity mask.
        let parallelism = std::thread::available_parallelism()?.get();
        let quota = (parallelism < cpus.len()).then_some(parallelism);
        let isolated_cpus = list_permitted_isolated_cpus();
        let read_governor = |cpu: &Cpu| Some((cpu.id, os::read_governor(cpu.id)?));
        Ok(Self {
            governors: cpus
                .iter()
                .chain(&isolated_cpus)
                .filter_map(read_governor)
                .collect(),
            topology: Topology::new(cpus, quota).with_selectable_cpus(isolated_cpus),
            machine: MachineInfo {
                cpu: system.cpu_name.trim().into(),
                memory_bytes: system.total_memory_bytes,
                system: format!("{} {}", std::env::consts::OS, std::env::consts::ARCH),
                kernel: kernel_version.unwrap_or_default().into(),
                pinned: runoff_workload::sys::SUPPORTS_CPU_AFFINITY,
                file_system: os::find_file_system_type(existing_directory),
                platform: os::read_platform(),
                has_turbo: os::read_turbo_state(),
                ..MachineInfo::default()
            },
            file_system_id: file_system.filesystem_id().to_string(),
            io_uring_error: diagnose_io_uring(),
            has_irq_time_accounting: os::has_irq_time_accounting(),
            free_memory_bytes: system
                .available_memory_bytes
                .min(cgroup_free_bytes.unwrap_or(u64::MAX)),
            max_descriptors: getrlimit(Resource::RLIMIT_NOFILE)?.1,
            #[allow(
                clippy::useless_conversion,
                reason = "the type differs between systems"
            )]
            free_disk_bytes: u64::from(file_system.blocks_available())
                * file_system.fragment_size(),
            scratch_directory,
        })
    }

    /// Returns a copy that has only the CPUs that `options` select.
    pub(crate) fn select_cpus(&self, options: &RunOptions, has_load_host: bool) -> Result<Self> {
        Ok(Self {
            topology: self.topology.select_cpus(
                options.cpus.as_deref(),
                options.generator_cpus.as_deref(),
                has_load_host,
            )?,
            ..self.clone()
        })
    }

    /// Returns the description of the machine for the run file.
    pub(crate) fn describe_machine(&self) -> MachineInfo {
        MachineInfo {
            cpu_count: self.topology.count_cpus(),
            core_count: self.topology.count_cores(),
            quota: self.topology.quota.map(|cpu_count| cpu_count as f64),
            core_kind: self.topology.find_core_kind(),
            governor: self.get_governor().cloned(),
            ..self.machine.clone()
        }
    }

    /// Returns the frequency governor of the first worker's CPU, if it is visible.
    pub fn get_governor(&self) -> Option<&String> {
        self.governors.get(&self.topology.get_first_cpu())
    }

    /// Whether the scratch directory is in memory, so that file jobs would not measure a disk's file system.
    pub fn is_scratch_in_memory(&self) -> bool {
        matches!(
            self.machine.file_system.as_deref(),
            Some("tmpfs" | "ramfs" | "devtmpfs" | "rootfs")
        )
    }
}

/// Lists the isolated CPUs that this process's cpuset lets it move to.
fn list_permitted_isolated_cpus() -> Vec<Cpu> {
    let is_permitted = |cpu: &Cpu| {
        let id = cpu.id;
        std::thread::spawn(move || pin_current_thread(&[id]).is_ok())
            .join()
            .unwrap_or(false)
    };
    list_isolated_cpus()
        .into_iter()
        .filter(is_permitted)
        .collect()
}

struct SystemInfo {
    cpu_name: String,
    kernel_release: String,
    total_memory_bytes: u64,
    available_memory_bytes: u64,
}

/// Reads `/proc` directly, which saves the build of `sysinfo`.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn read_system_info() -> Result<SystemInfo> {
    fn find_field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
        let mut fields = text.lines().filter_map(|line| line.split_once(':'));
        fields.find_map(|(name, value)| (name.trim() == key).then_some(value))
    }

    let cpu_info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let memory_info =
        std::fs::read_to_string("/proc/meminfo").context("cannot read /proc/meminfo")?;
    let parse_bytes = |key| {
        let kibibytes = find_field(&memory_info, key)?.split_whitespace().next()?;
        Some(kibibytes.parse::<u64>().ok()? * 1024)
    };
    Ok(SystemInfo {
        cpu_name: find_field(&cpu_info, "model name")
            .unwrap_or_default()
            .into(),
        kernel_release: nix::sys::utsname::uname()?
            .release()
            .to_string_lossy()
            .into(),
        total_memory_bytes: parse_bytes("MemTotal").unwrap_or(0),
        available_memory_bytes: parse_bytes("MemAvailable")
            .or_else(|| parse_bytes("MemFree"))
            .unwrap_or(0),
    })
}

/// Uses `sysinfo`, which has the names of the CPUs whose `/proc/cpuinfo` holds only part numbers.
#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
fn read_system_info() -> Result<SystemInfo> {
    use sysinfo::{CpuRefreshKind, MemoryRefreshKind, RefreshKind, System};

    let refresh_kind = RefreshKind::nothing()
        .with_cpu(CpuRefreshKind::nothing())
        .with_memory(MemoryRefreshKind::nothing().with_ram());
    let system = System::new_with_specifics(refresh_kind)?;
    Ok(SystemInfo {
        cpu_name: system.cpus().first().map_or("", |cpu| cpu.brand()).into(),
        kernel_release: System::kernel_version().unwrap_or_default(),
        total_memory_bytes: system.total_memory(),
        available_memory_bytes: system.available_memory(),
    })
}
