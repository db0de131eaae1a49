//! Assigns CPUs to a case's workers, load generator and blocking pools. All subjects of a case get the same CPUs,
//! on separate physical cores as long as there are enough.

use itertools::Itertools;
use runoff_protocol::os::Cpu;
use runoff_results::{CpuPlacement, CpuSharing};

use super::topology::{GeneratorSite, Topology};

/// The load generator, and the blocking pools, each get up to this many cores for each worker.
const SPARE_CORES_PER_WORKER: usize = 2;
/// The limits of the worker count `several`. More workers would need more connections than a short trial can open.
const MIN_SERVER_WORKERS: usize = 2;
const MAX_SERVER_WORKERS: usize = 8;

/// What a case needs CPUs for.
#[derive(Clone, Copy, Debug, Default)]
pub struct CpuDemand {
    /// The number of workers.
    pub worker_count: usize,
    /// Whether it has a load generator or a mock backend.
    pub has_generator: bool,
    /// Whether its job measures blocking pools.
    pub has_pool: bool,
}

impl Topology {
    /// Assigns the CPUs of one case. The generator's list is empty if it is remote, or if no CPU is left for it.
    pub fn assign_cpus(&self, demand: CpuDemand) -> CpuPlacement {
        let CpuDemand {
            worker_count,
            has_generator,
            has_pool,
        } = demand;
        let mut generator = match &self.generator_site {
            GeneratorSite::Explicit(cpus) if has_generator => cpus.clone(),
            _ => Vec::new(),
        };
        let mut workers = self.fast_cpus.clone();
        workers.sort_by_key(|cpu| find_sharing(&[*cpu], &generator));
        let unused_cpus = workers.split_off(worker_count.min(workers.len()));

        let max_count = SPARE_CORES_PER_WORKER * worker_count;
        let spare_quota =
            (self.quota.unwrap_or(usize::MAX)).saturating_sub(worker_count + generator.len());
        let mut spare_cores = list_free_cores(&unused_cpus, &[&workers[..], &generator].concat());
        spare_cores.truncate(spare_quota);
        if has_generator && matches!(self.generator_site, GeneratorSite::Automatic) {
            let pool_count = usize::from(has_pool && spare_cores.len() > 1);
            let count = max_count.min(spare_cores.len() - pool_count);
            let slow_cores = list_free_cores(&self.slow_cpus, &[]);
            generator = if count < worker_count && slow_cores.len() > count {
                slow_cores
            } else if count > 0 {
                spare_cores.drain(..count).collect()
            } else {
                unused_cpus
            };
            generator.truncate(max_count.min(spare_quota));
            spare_cores.truncate(spare_quota - generator.len());
        }
        spare_cores.truncate(max_count);
        let list_ids = |cpus: &[Cpu]| cpus.iter().map(|cpu| cpu.id).collect();
        CpuPlacement {
            workers: list_ids(&workers),
            generator: list_ids(&generator),
            pool: has_pool.then(|| list_ids(&spare_cores)),
            generator_sharing: find_sharing(&workers, &generator),
        }
    }

    /// Returns the value of the worker count `several`: the most that a server can have beside a load generator
    /// that can saturate it. `None` if that is fewer than two.
    pub fn count_server_workers(&self) -> Option<usize> {
        let core_count = self.count_usable_cores();
        let worker_count = match &self.generator_site {
            GeneratorSite::Automatic => core_count / 2,
            GeneratorSite::Explicit(cpus) => {
                list_free_cores(&self.fast_cpus, cpus).len().min(core_count)
            }
            GeneratorSite::Remote => core_count,
        }
        .clamp(MIN_SERVER_WORKERS, MAX_SERVER_WORKERS);
        let placement = self.assign_cpus(CpuDemand {
            worker_count,
            has_generator: true,
            has_pool: false,
        });
        let has_enough_generators = !matches!(self.generator_site, GeneratorSite::Automatic)
            || placement.generator.len() >= worker_count;
        (worker_count <= core_count && has_enough_generators).then_some(worker_count)
    }
}

/// One CPU of each core among `cpus` that none of `used_cpus` is on.
fn list_free_cores(cpus: &[Cpu], used_cpus: &[Cpu]) -> Vec<Cpu> {
    (cpus.iter().copied())
        .filter(|&cpu| find_sharing(&[cpu], used_cpus).is_none())
        .unique_by(|cpu| cpu.core)
        .collect()
}

/// The most that a CPU of `cpus` has in common with one of `other_cpus`.
fn find_sharing(cpus: &[Cpu], other_cpus: &[Cpu]) -> Option<CpuSharing> {
    (cpus.iter().cartesian_product(other_cpus))
        .filter(|(cpu, other)| cpu.core == other.core)
        .map(|(cpu, other)| {
            if cpu.id == other.id {
                CpuSharing::Cpu
            } else {
                CpuSharing::Core
            }
        })
        .max()
}
