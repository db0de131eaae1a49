//! The CPUs that a run may use, after its options have selected among those of the machine.

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use runoff_protocol::os::{Cpu, parse_cpu_ranges, sort_cpus};
use runoff_results::CoreKind;

/// CPUs are of one kind if they have this fraction of the highest speed. A processor's favoured cores are a few
/// percent faster than the others of their kind.
const MIN_SPEED_FRACTION: f64 = 0.85;

/// The CPUs that a run may use.
#[derive(Clone, Debug)]
pub struct Topology {
    /// Every CPU that an option may name.
    selectable_cpus: Vec<Cpu>,
    /// The selected CPUs of the fastest kind, in the order of [`sort_cpus`]. Pinned workers finish at the pace
    /// of the slowest core, so they use only these.
    pub(super) fast_cpus: Vec<Cpu>,
    /// The other selected CPUs of a hybrid processor, in the same order.
    pub(super) slow_cpus: Vec<Cpu>,
    pub(super) generator_site: GeneratorSite,
    /// The number of CPUs that the cgroup's quota allows to be busy at once.
    pub quota: Option<usize>,
}

/// Where the load generator and the mock backend run.
#[derive(Clone, Debug)]
pub(super) enum GeneratorSite {
    /// On CPUs that each case leaves free.
    Automatic,
    /// On the CPUs of `--generator-cpus`.
    Explicit(Vec<Cpu>),
    /// On another machine.
    Remote,
}

impl Topology {
    /// Creates the topology of `cpus`, of which at most `quota` may be busy at once.
    pub fn new(cpus: Vec<Cpu>, quota: Option<usize>) -> Self {
        let (fast_cpus, slow_cpus) = partition_by_speed(&cpus);
        Self {
            selectable_cpus: cpus,
            fast_cpus,
            slow_cpus,
            generator_site: GeneratorSite::Automatic,
            quota,
        }
    }

    /// Adds `cpus`, which are used only if an option names them.
    pub fn with_selectable_cpus(mut self, cpus: Vec<Cpu>) -> Self {
        let all_cpus = self.selectable_cpus.into_iter().chain(cpus);
        self.selectable_cpus = all_cpus.unique_by(|cpu| cpu.id).collect();
        self
    }

    /// Applies the values of `--cpus` and `--generator-cpus`, which are lists such as `0,2-5`.
    pub fn select_cpus(
        &self,
        cpu_list: Option<&str>,
        generator_cpu_list: Option<&str>,
        has_load_host: bool,
    ) -> Result<Self> {
        let mut topology = self.clone();
        if let Some(cpu_list) = cpu_list {
            (topology.fast_cpus, topology.slow_cpus) =
                partition_by_speed(&self.resolve_cpu_list(cpu_list)?);
        }
        topology.generator_site = match (generator_cpu_list, has_load_host) {
            (Some(_), true) => bail!(
                "--generator-cpus names CPUs of this machine, and --load-host runs the generator on another; pass one of them"
            ),
            (Some(cpu_list), false) => GeneratorSite::Explicit(
                self.resolve_cpu_list(cpu_list)
                    .context("--generator-cpus is not valid")?,
            ),
            (None, true) => GeneratorSite::Remote,
            (None, false) => GeneratorSite::Automatic,
        };
        Ok(topology)
    }

    fn resolve_cpu_list(&self, cpu_list: &str) -> Result<Vec<Cpu>> {
        let ranges = parse_cpu_ranges(cpu_list)
            .with_context(|| format!("`{cpu_list}` is not a list of CPUs such as 0,2-5"))?;
        let mut selected = Vec::new();
        for range in ranges {
            let matching = (self.selectable_cpus.iter()).filter(|cpu| range.contains(&cpu.id));
            ensure!(
                matching.clone().count() > range.end() - range.start(),
                "`{}` is outside the CPUs that this process may use; widen its affinity with taskset, or its container's cpuset. Choose from: {}",
                [range.start(), range.end()].into_iter().dedup().join("-"),
                self.selectable_cpus
                    .iter()
                    .map(|cpu| cpu.id)
                    .sorted()
                    .join(",")
            );
            selected.extend(matching);
        }
        Ok(selected.into_iter().unique_by(|cpu: &Cpu| cpu.id).collect())
    }

    /// Returns the number of logical CPUs that workers may use.
    pub fn count_cpus(&self) -> usize {
        self.fast_cpus.len()
    }

    /// Returns the number of physical cores of those CPUs.
    pub fn count_cores(&self) -> usize {
        self.fast_cpus.iter().unique_by(|cpu| cpu.core).count()
    }

    /// Returns the maximum worker count of a case.
    pub fn count_usable_cpus(&self) -> usize {
        self.count_cpus().min(self.quota.unwrap_or(usize::MAX))
    }

    /// Returns the number of physical cores within the quota, which is the value of the worker count `all`.
    pub fn count_usable_cores(&self) -> usize {
        self.count_cores().min(self.count_usable_cpus())
    }

    /// Returns the id of the CPU of a case's first worker.
    pub fn get_first_cpu(&self) -> usize {
        self.fast_cpus[0].id
    }

    /// Returns the kind of the workers' cores, if the machine has several kinds.
    pub fn find_core_kind(&self) -> Option<CoreKind> {
        let (fastest_cpus, other_cpus) = partition_by_speed(&self.selectable_cpus);
        (!other_cpus.is_empty()).then(|| match fastest_cpus.contains(&self.fast_cpus[0]) {
            true => CoreKind::Performance,
            false => CoreKind::Efficiency,
        })
    }

    /// Whether the kernel's load balancer ignores the CPU `id`.
    pub fn is_isolated(&self, id: usize) -> bool {
        (self.selectable_cpus.iter()).any(|cpu| cpu.id == id && cpu.is_isolated)
    }
}

/// Splits `cpus` into those of the fastest kind and the others, and sorts both.
fn partition_by_speed(cpus: &[Cpu]) -> (Vec<Cpu>, Vec<Cpu>) {
    let max_speed = cpus.iter().map(|cpu| cpu.speed).max().unwrap_or(0);
    let is_fast = |cpu: &Cpu| cpu.speed as f64 >= MIN_SPEED_FRACTION * max_speed as f64;
    sort_cpus(cpus.to_vec()).into_iter().partition(is_fast)
}
