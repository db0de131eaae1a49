//! Operating system queries that both the harness and its child processes make.

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "portable.rs")]
mod imp;

use std::collections::HashSet;
use std::ops::RangeInclusive;

pub use imp::*;

/// A logical CPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cpu {
    /// The kernel's CPU number.
    pub id: usize,
    /// An identifier that all hardware threads of one physical core share.
    pub core: usize,
    /// The NUMA node.
    pub node: usize,
    /// A measure of the core's speed, which can only be compared with that of another CPU of the machine.
    pub speed: u64,
    /// Whether the kernel's load balancer ignores it, as under `isolcpus`.
    pub is_isolated: bool,
}

/// Parses a list such as `0,2-5`.
pub fn parse_cpu_ranges(text: &str) -> Option<Vec<RangeInclusive<usize>>> {
    let parse_range = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.trim().parse().ok()?..=last.trim().parse().ok()?)
            .filter(|range| !range.is_empty())
    };
    text.split(',').map(parse_range).collect()
}

/// Sorts `cpus` into the order in which they are assigned: one hardware thread of each core, node by
/// node, and then their siblings.
pub fn sort_cpus(mut cpus: Vec<Cpu>) -> Vec<Cpu> {
    cpus.sort_by_key(|cpu| (cpu.node, cpu.id));
    let mut seen_cores = HashSet::new();
    let (mut sorted, siblings): (Vec<_>, Vec<_>) = cpus
        .into_iter()
        .partition(|cpu| seen_cores.insert(cpu.core));
    sorted.extend(siblings);
    sorted
}
