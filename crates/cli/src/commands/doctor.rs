//! `runoff doctor`: checks the properties of this machine and this build that affect results, and
//! prints a fix for each problem. It changes nothing.

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;
use runoff_harness::machine::{CpuTicks, Host, read_memlock_limit, sample_cpu_ticks};

use crate::measurement::CommandContext;
use crate::output::{print_result, wrap_paragraph};

const MAX_BUSY_FRACTION: f64 = 0.05;
const MAX_STEAL_FRACTION: f64 = 0.01;
const MIN_LOCKABLE_BYTES: u64 = 8 << 20;
const MIN_DESCRIPTOR_LIMIT: u64 = 10_100;
/// File systems whose performance is not that of a local disk.
const UNSUITABLE_FILE_SYSTEMS: [&str; 5] = ["tmpfs", "ramfs", "overlay", "nfs", "nfs4"];

/// The result of one check.
struct Diagnostic {
    /// The property that was checked.
    name: &'static str,
    /// The observed value.
    value: String,
    /// The problem and its fix. `None` if the value does not harm results.
    warning: Option<String>,
}

impl Diagnostic {
    fn new(name: &'static str, value: impl ToString) -> Self {
        Self {
            name,
            value: value.to_string(),
            warning: None,
        }
    }

    fn with_warning_if(self, is_problem: bool, warning: &str) -> Self {
        Self {
            warning: is_problem.then(|| warning.into()),
            ..self
        }
    }
}

pub fn print_diagnostics(context: CommandContext<'_>) -> Result<ExitCode> {
    let host = Host::read_resources(Path::new("."))?;
    let mut diagnostics = check_cpus(&host);
    diagnostics.push(check_governor(&host));
    diagnostics.extend(check_cpu_load().into_iter().flatten());
    diagnostics.extend(check_io(&host));
    let is_optimised = (context.read_build_info)()?.optimised;
    diagnostics.push(
        Diagnostic::new(
            "Build",
            if is_optimised {
                "optimised"
            } else {
                "not optimised"
            },
        )
        .with_warning_if(
            !is_optimised,
            "its runs are not citable; build with --release",
        ),
    );
    let lines: String = diagnostics.iter().map(format_diagnostic).collect();
    print_result(&format!(
        "{lines}\n`runoff calibrate` measures how reliable verdicts are on this machine."
    ))
}

fn format_diagnostic(diagnostic: &Diagnostic) -> String {
    let Diagnostic {
        name,
        value,
        warning,
    } = diagnostic;
    match warning {
        None => format!("ok    {name}: {value}\n"),
        Some(warning) => format!(
            "warn  {name}: {value}\n{}",
            wrap_paragraph(warning, "      ", "      ")
        ),
    }
}

fn check_cpus(host: &Host) -> Vec<Diagnostic> {
    let topology = &host.topology;
    let cpu_count = topology.count_cpus();
    let core_count = topology.count_cores();
    let has_smt = cpu_count > core_count;
    let core_kind = topology
        .find_core_kind()
        .map(|kind| format!("{kind} "))
        .unwrap_or_default();
    let can_pin = host.machine.pinned;
    let quota = match topology.quota {
        Some(quota_cpus) => format!("{quota_cpus} CPUs"),
        None => "none below the CPU count".into(),
    };
    vec![
        Diagnostic::new("CPUs", format!("{cpu_count} on {core_count} {core_kind}cores, {}", host.machine.cpu))
            .with_warning_if(
                topology.count_usable_cores() < 2,
                "the load generator has no core of its own; use a larger machine, or --load-host",
            ),
        Diagnostic::new("SMT", if has_smt { "on" } else { "not detected" }).with_warning_if(
            has_smt,
            "other work on a worker's sibling CPU slows the worker; keep the machine idle, or `echo off > /sys/devices/system/cpu/smt/control`",
        ),
        Diagnostic::new("Quota", quota).with_warning_if(
            topology.quota.is_some(),
            "throttling disturbs rounds; assign the container whole CPUs with --cpuset-cpus instead of --cpus",
        ),
        Diagnostic::new("Pinning", if can_pin { "available" } else { "not available" })
            .with_warning_if(!can_pin, "trials can use any CPU; run on Linux for citable results"),
    ]
}

fn check_governor(host: &Host) -> Diagnostic {
    match host.get_governor() {
        Some(governor) => Diagnostic::new("Governor", governor).with_warning_if(
            governor != "performance",
            "the clock frequency varies with the load; run `cpupower frequency-set -g performance`",
        ),
        None => Diagnostic::new("Governor", "not visible"),
    }
}

/// Samples busy time and steal time for one second. `None` if the kernel does not report them.
fn check_cpu_load() -> Option<[Diagnostic; 2]> {
    let ticks: CpuTicks = sample_cpu_ticks(Duration::from_secs(1))?
        .into_values()
        .sum();
    let busy_fraction = ticks.compute_fraction(ticks.busy)?;
    let steal_fraction = ticks.compute_fraction(ticks.steal)?;
    let format_percent = |fraction: f64| format!("{:.0}% of the last second", fraction * 100.0);
    Some([
        Diagnostic::new("Load", format_percent(busy_fraction)).with_warning_if(
            busy_fraction > MAX_BUSY_FRACTION,
            "stop other programs, or isolate runoff from them with --cpus",
        ),
        Diagnostic::new("Steal time", format_percent(steal_fraction)).with_warning_if(
            steal_fraction > MAX_STEAL_FRACTION,
            "the hypervisor shares these CPUs; use dedicated CPUs, or a larger --budget",
        ),
    ])
}

fn check_io(host: &Host) -> Vec<Diagnostic> {
    let mut diagnostics = vec![match &host.io_uring_error {
        Some(reason) => Diagnostic::new("io_uring", "not usable").with_warning_if(true, reason),
        None => Diagnostic::new("io_uring", "allowed"),
    }];
    if let Some(lockable_bytes) = read_memlock_limit() {
        let limit = match lockable_bytes {
            u64::MAX => "unlimited".into(),
            bytes => ByteSize(bytes).to_string(),
        };
        diagnostics.push(Diagnostic::new("Locked memory", limit).with_warning_if(
            lockable_bytes < MIN_LOCKABLE_BYTES,
            "io_uring's rings and buffers may exceed the limit; raise it with `ulimit -l`",
        ));
    }
    diagnostics.push(
        Diagnostic::new("Descriptors", host.max_descriptors).with_warning_if(
            host.max_descriptors < MIN_DESCRIPTOR_LIMIT,
            "10,000 connections exceed the limit; raise the hard limit with `ulimit -n`",
        ),
    );
    let file_system = host.machine.file_system.as_deref().unwrap_or("unknown");
    diagnostics.push(Diagnostic::new("File system", file_system).with_warning_if(
        UNSUITABLE_FILE_SYSTEMS.contains(&file_system),
        "file jobs need a local disk, and the working directory is not on one; pass --scratch",
    ));
    diagnostics
}
