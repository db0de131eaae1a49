//! Checks a case's requirements against the machine before anything runs. A trial that ran out of
//! memory, file descriptors or disk space would be misreported as the subject's failure.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use runoff_load::check_protocol_support;
use runoff_results::{CpuPlacement, Subject};
use runoff_workload::data_file::{Cache, DataFile};
use runoff_workload::{Method, Needs, PoolCpus, sys};

use crate::machine::Host;
use crate::{JobInstance, Resources};

/// An upper bound on the size of a task and its handle in any async runtime.
const BYTES_PER_TASK: u64 = 1536;
/// The allowance for the runtime's own rings, pollers and pipes.
const SPARE_DESCRIPTORS_PER_WORKER: u64 = 32;

/// Returns why no subject can run `instance` on `host`, even though the request is valid.
pub fn find_unmet_requirement(
    instance: &JobInstance,
    cpus: &CpuPlacement,
    host: &Host,
    has_load_host: bool,
) -> Option<String> {
    let needs = &instance.plan.needs;
    let worker_count = instance.case.workers;
    let core_count = host.topology.count_usable_cores();
    if worker_count < needs.workers {
        Some(format!("the job needs at least {} workers", needs.workers))
    } else if let Method::Served(traffic) = &instance.plan.method
        // A remote generator is another executable, which may have other cargo features.
        && !has_load_host
        && let Err(unsupported) = check_protocol_support(&traffic.protocol)
    {
        Some(unsupported.0)
    } else if instance.needs_generator() && cpus.generator.is_empty() && !has_load_host {
        Some(format!(
            "the case needs {} cores, including 1 for the load generator, and the machine has {core_count}; see --load-host, or share CPUs with --generator-cpus",
            worker_count + 1
        ))
    } else if worker_count > 1 && cpus.workers.iter().any(|&id| host.topology.is_isolated(id)) {
        Some("the kernel does not balance threads among isolated CPUs, so workers that are not pinned would share one; pass other --cpus".into())
    } else if needs.pool == PoolCpus::Spare && cpus.pool.as_ref().is_none_or(Vec::is_empty) {
        Some(format!(
            "the case needs {} cores, including 1 for the blocking pool, and the machine has {core_count}",
            worker_count + 1
        ))
    } else if needs.file.is_some() && host.is_scratch_in_memory() {
        Some("the scratch directory is in memory; pass --scratch on a disk".into())
    } else if needs.file.is_some_and(|file| file.cache != Cache::Warm)
        && !sys::SUPPORTS_CPU_AFFINITY
    {
        Some("control of the page cache needs Linux".into())
    } else {
        None
    }
}

/// Returns why io_uring is unavailable on `host`, if `subject` needs it.
pub fn find_io_uring_denial(
    subject: &Subject,
    resources: &Resources,
    host: &Host,
) -> Option<String> {
    let needs_io_uring = resources
        .find_facts(subject)?
        .needs_io_uring(|name| subject.settings.get(name).cloned());
    host.io_uring_error.clone().filter(|_| needs_io_uring)
}

/// The memory that one process with these `needs` uses.
pub fn estimate_memory_bytes(needs: &Needs) -> u64 {
    needs.memory + needs.tasks * BYTES_PER_TASK
}

/// Fails if `instance` needs more memory, file descriptors or disk space than `host` has.
/// `data_files` holds the files of earlier cases, and receives the file of `instance`.
pub fn check_resources(
    instance: &JobInstance,
    host: &Host,
    data_files: &mut HashSet<DataFile>,
) -> Result<()> {
    let needs = &instance.plan.needs;
    let memory_bytes = estimate_memory_bytes(needs);
    ensure!(
        memory_bytes <= host.free_memory_bytes,
        "the case needs about {} of memory, and {} is free; free some memory, or make the case smaller",
        ByteSize(memory_bytes),
        ByteSize(host.free_memory_bytes)
    );
    let descriptor_count =
        needs.descriptors + SPARE_DESCRIPTORS_PER_WORKER * instance.case.workers as u64;
    ensure!(
        descriptor_count <= host.max_descriptors,
        "the case needs {descriptor_count} file descriptors, and the hard limit is {}; raise it with `ulimit -n`, or make the case smaller",
        host.max_descriptors
    );
    if let Some(file) = needs.file.filter(|file| !data_files.contains(file)) {
        let disk_bytes = file.space() + data_files.iter().map(DataFile::space).sum::<u64>();
        ensure!(
            disk_bytes <= host.free_disk_bytes,
            "the case needs {} of disk, and {} is free; free some space, make the file smaller, or pass another --scratch",
            ByteSize(disk_bytes),
            ByteSize(host.free_disk_bytes)
        );
        data_files.insert(file);
    }
    Ok(())
}
