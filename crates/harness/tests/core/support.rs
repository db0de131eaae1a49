//! A registry of the real jobs and of fake runtimes, simulated hosts, and shortcuts for planning.

use std::fmt::{Display, Write};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use runoff_harness::config::RunRequest;
use runoff_harness::machine::{Cpu, Host, Topology};
use runoff_harness::{Fingerprinter, JobInfo, JobScope, Registry, Resources, planner};
use runoff_results::{BuildInfo, MachineInfo, RunPlan};
use runoff_workload::jobs::{self, Custom, JobVisitor};
use runoff_workload::{Facts, Feature, Kind, Param, local, send};

/// The only setting of the tunable fake runtimes.
const LEVEL_SETTING: Param = Param::new("level", Kind::Count("1", "3"), "1", "");

/// Returns a registry with the built-in jobs and these runtimes: `one` and `two` are tunable, `few`
/// has a task limit, `rigid` cannot yield, and `ring` needs io_uring.
pub fn create_registry() -> Registry {
    struct JobCollector(Registry);
    impl JobVisitor for JobCollector {
        fn visit<J: send::Work + local::Work>(&mut self) {
            self.0.jobs.push(JobInfo::from_job::<J>());
        }
    }
    let mut collector = JobCollector(Registry::default());
    jobs::visit_jobs(&mut collector);
    let with_task_limit = Facts {
        most_tasks: Some((5000, "it holds")),
        ..Facts::named("few")
    };
    let without_yield = Facts {
        lacks: &[(Feature::Yield, "it cannot yield")],
        ..Facts::named("rigid")
    };
    let with_io_uring = Facts {
        io_uring: true,
        ..Facts::named("ring")
    };
    let create_tunable = |name| Facts {
        settings: &[LEVEL_SETTING],
        candidates: &["level=2", "level=3"],
        ..Facts::named(name)
    };
    let mut registry = collector.0;
    registry
        .jobs
        .push(JobInfo::from_job::<runoff_stacks::Hello>());
    registry.runtimes = vec![
        create_tunable("one"),
        with_task_limit,
        create_tunable("two"),
        without_yield,
        with_io_uring,
    ];
    registry.aa_test_job = "task/spawn";
    registry
}

/// Returns the same as [`create_registry`], plus the job for external servers.
pub fn create_server_registry() -> Registry {
    let mut registry = create_registry();
    let mut job = JobInfo::from_job::<Custom>();
    job.scope = JobScope::ExternalServers;
    registry.jobs.push(job);
    registry
}

/// Returns a topology with the worst-case CPU numbering: consecutive cores alternate between NUMA
/// nodes, and SMT siblings have consecutive ids.
pub fn create_topology(
    core_count: usize,
    threads_per_core: usize,
    node_count: usize,
    cpu_quota: Option<usize>,
) -> Topology {
    let cpus = (0..core_count * threads_per_core).map(|id| Cpu {
        id,
        core: id / threads_per_core,
        node: id / threads_per_core % node_count,
        ..Cpu::default()
    });
    Topology::new(cpus.collect(), cpu_quota)
}

pub fn create_host(topology: Topology) -> Host {
    Host {
        topology,
        machine: MachineInfo::default(),
        free_memory_bytes: 8 << 30,
        max_descriptors: 100_000,
        free_disk_bytes: 8 << 30,
        scratch_directory: ".".into(),
        file_system_id: "first".into(),
        io_uring_error: None,
        has_irq_time_accounting: false,
        governors: Default::default(),
    }
}

/// Returns a host with four cores.
pub fn create_default_host() -> Host {
    create_host(create_topology(4, 1, 1, None))
}

/// Parses `args` as `runoff run` does, and calls `callback` with the request and its resources.
pub fn call_with_resources<T>(
    registry: &Registry,
    fingerprinter: Fingerprinter,
    host: Host,
    args: &str,
    callback: impl FnOnce(&RunRequest, &Resources) -> Result<T>,
) -> Result<T> {
    #[derive(clap::Parser)]
    struct CommandLine {
        #[command(flatten)]
        request: RunRequest,
    }
    let args = ["run"].into_iter().chain(args.split_whitespace());
    let CommandLine { request } = clap::Parser::try_parse_from(args)?;
    let build = BuildInfo {
        optimised: true,
        ..BuildInfo::default()
    };
    let resources = Resources::open(&request.external_args, registry, host, build, fingerprinter)?;
    callback(&request, &resources)
}

/// Calls [`call_with_resources`] with [`create_registry`] and a temporary key.
pub fn call_with_request<T>(
    host: Host,
    args: &str,
    callback: impl FnOnce(&RunRequest, &Resources) -> Result<T>,
) -> Result<T> {
    let fingerprinter = Fingerprinter::with_temporary_key()?;
    call_with_resources(&create_registry(), fingerprinter, host, args, callback)
}

/// Calls [`call_with_resources`] with [`create_server_registry`], a temporary key and the default host.
pub fn call_with_server_request<T>(
    args: &str,
    callback: impl FnOnce(&RunRequest, &Resources) -> Result<T>,
) -> Result<T> {
    let fingerprinter = Fingerprinter::with_temporary_key()?;
    let registry = create_server_registry();
    call_with_resources(
        &registry,
        fingerprinter,
        create_default_host(),
        args,
        callback,
    )
}

pub fn plan_on_host(host: Host, args: &str) -> Result<RunPlan> {
    call_with_request(host, args, planner::create_plan)
}

/// Plans `args` on the default host, and panics on an error.
pub fn plan_run(args: &str) -> RunPlan {
    plan_on_host(create_default_host(), args).unwrap()
}

/// Writes a suite whose private `body` parameter has another value with `--quick`, and returns its path.
pub fn write_quick_suite(directory: &Path) -> PathBuf {
    let path = directory.join("suite.toml");
    let text = "[[case]]\njob = 'web/custom'\nbody = 'a'\nquick = { body = 'b' }";
    fs::write(&path, text).unwrap();
    path
}

/// Formats pairs of an input and its message for a snapshot.
pub fn format_messages(rows: impl IntoIterator<Item = (impl Display, impl Display)>) -> String {
    let mut text = String::new();
    for (input, message) in rows {
        writeln!(text, "> {input}\n{message}\n").unwrap();
    }
    text
}
