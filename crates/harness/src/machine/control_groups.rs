//! The limits that control groups impose on this process. systemd and Slurm set them on a nested group,
//! and containers on the root group, so the process's own group and all of its ancestors are read.

use std::fs;
use std::path::{Path, PathBuf};

use super::os;

/// The directories of a process's control groups and of their ancestors, for cgroup v1 and v2.
#[derive(Debug)]
pub struct ControlGroups(Vec<PathBuf>);

impl ControlGroups {
    /// Finds the control groups of this process.
    pub fn from_current_process() -> Self {
        Self::from_paths(Path::new("/sys/fs/cgroup"), &os::list_control_groups())
    }

    /// Creates the set of `groups`, which are paths relative to `mount_point`.
    pub fn from_paths(mount_point: &Path, groups: &[PathBuf]) -> Self {
        let ancestors = groups.iter().flat_map(|group| group.ancestors());
        Self(ancestors.map(|group| mount_point.join(group)).collect())
    }

    /// Returns how often a CPU quota has throttled any of the groups.
    pub fn count_throttles(&self) -> u64 {
        let read_count = |group: &PathBuf| read_number(group, "cpu.stat", "nr_throttled ");
        self.0.iter().filter_map(read_count).sum()
    }

    /// Returns the bytes that remain under the tightest memory limit. The page cache counts as free.
    pub fn read_free_memory(&self) -> Option<u64> {
        let read_free_bytes = |group: &PathBuf| {
            let limit_files = ["memory.max", "memory.high", "memory.limit_in_bytes"];
            let limits = limit_files
                .iter()
                .filter_map(|file| read_number(group, file, ""));
            let used_bytes =
                ["anon ", "total_rss "].map(|key| read_number(group, "memory.stat", key));
            Some(
                limits
                    .min()?
                    .saturating_sub(used_bytes.iter().flatten().sum()),
            )
        };
        self.0.iter().filter_map(read_free_bytes).min()
    }
}

/// Reads the number after `key` at the start of a line of `file`. Returns `None` for an unset limit, whose
/// value is `max`.
fn read_number(group: &Path, file: &str, key: &str) -> Option<u64> {
    let text = fs::read_to_string(group.join(file)).ok()?;
    let value = text.lines().find_map(|line| line.strip_prefix(key))?;
    value.trim().parse().ok()
}
