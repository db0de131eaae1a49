//! Describes a run's machine, build, date and subjects. Every output includes these sentences, so
//! that no value is published without its source.

use itertools::Itertools;
use runoff_results::{
    BuildInfo, CompilerSettings, MachineInfo, MetricUnit, RunPlan, Subject, Summary,
};

use super::conditions::describe_generator_sharing;
use super::formatting::{self, format_count, format_ratio, format_trimmed};

/// One line on `machine`.
fn describe_machine(machine: &MachineInfo) -> String {
    let mut text = machine.cpu.clone();
    if let Some(platform) = &machine.platform {
        text += &format!(" ({})", platform.cpu_model);
        text.extend(
            platform
                .hypervisor
                .as_ref()
                .map(|hypervisor| format!(" under {hypervisor}")),
        );
    }
    text += &format!(
        ", {} on {}, {}, {}, kernel {}",
        format_count(machine.cpu_count, "CPU"),
        format_count(
            machine.core_count,
            &machine
                .core_kind
                .map_or("core".into(), |kind| format!("{kind} core"))
        ),
        formatting::format_value(machine.memory_bytes as f64, MetricUnit::Bytes),
        machine.system,
        machine.kernel
    );
    if let Some(quota) = machine.quota {
        text += &format!(
            ", CPU quota {}",
            formatting::format_value(quota, MetricUnit::Count)
        );
    }
    text.extend(
        machine
            .governor
            .iter()
            .map(|name| format!(", {name} governor")),
    );
    text.extend(
        machine
            .has_turbo
            .map(|is_on| if is_on { ", turbo on" } else { ", turbo off" }),
    );
    if !machine.pinned {
        text += ", unpinned";
    }
    if let Some(platform) = &machine.platform {
        text += &format!(", platform {:.6}", platform.fingerprint);
    }
    text
}

/// One line on the benchmark machine, and on the load generator's machine if that is separate.
pub(crate) fn describe_machines(plan: &RunPlan) -> String {
    let mut text = describe_machine(&plan.machine);
    if let Some(load_machine) = &plan.load_machine {
        text += &format!(
            "; loaded over a network from {}",
            describe_machine(load_machine)
        );
    }
    for clause in plan
        .cases
        .iter()
        .filter_map(describe_generator_sharing)
        .unique()
    {
        let mut cases = plan
            .cases
            .iter()
            .filter(|case| !case.cpus.generator.is_empty());
        let applies_to_all = cases.all(|case| describe_generator_sharing(case) == Some(clause));
        text += &format!(
            "; {}{clause}",
            if applies_to_all { "" } else { "in some cases " }
        );
    }
    text
}

/// One line on the compiler, its flags and the default allocator.
pub(crate) fn describe_build(plan: &RunPlan) -> String {
    let Some(compile_options) = &plan.build.compiler_settings else {
        return plan.build.compiler.clone();
    };
    let c_library = plan
        .machine
        .platform
        .as_ref()
        .map_or("the system", |platform| &platform.c_library);
    let allocator = match compile_options.has_custom_allocator {
        true => "the executable's own allocator".into(),
        false => format!("{c_library}'s allocator"),
    };
    format!(
        "{}, {}; {allocator}",
        plan.build.compiler,
        format_compiler_flags(compile_options)
    )
}

fn format_compiler_flags(compile_options: &CompilerSettings) -> String {
    let flags = [
        Some(format!("opt-level {}", compile_options.opt_level)),
        Some(if compile_options.lto { "LTO" } else { "no LTO" }.into()),
        compile_options
            .codegen_units
            .as_ref()
            .map(|unit_count| format!("codegen-units {unit_count}")),
        compile_options
            .target_cpu
            .as_ref()
            .map(|cpu| format!("target-cpu {cpu}")),
    ];
    flags.into_iter().flatten().join(", ")
}

/// The platform settings of `machine` that [`describe_machines`] omits, as pairs of label and text.
pub(crate) fn list_platform_settings(machine: &MachineInfo) -> Vec<(&'static str, String)> {
    let Some(platform) = &machine.platform else {
        return Vec::new();
    };
    let timer_slack = platform
        .timer_slack_ns
        .map(|slack_ns| format_trimmed(slack_ns as f64, MetricUnit::Nanoseconds));
    let settings = [
        ("Mitigations", platform.mitigations.join(". ")),
        ("Timer slack", timer_slack.unwrap_or_default()),
        (
            "malloc tunables",
            platform.malloc_tunables.join(", ") + ", except where memory is measured",
        ),
    ];
    settings
        .into_iter()
        .filter(|(_, text)| !text.is_empty())
        .collect()
}

pub(crate) fn get_start_date(summary: &Summary) -> &str {
    summary
        .plan
        .start_time
        .split('T')
        .next()
        .unwrap_or_default()
}

/// One line with the run's id, its date and runoff's version.
pub(crate) fn describe_run(summary: &Summary) -> String {
    let build = &summary.plan.build;
    let commit = build.commit.as_ref().map(|commit| format!(" ({commit})"));
    format!(
        "run {} of {}, runoff {}{}",
        summary.id,
        get_start_date(summary),
        build.version,
        commit.unwrap_or_default()
    )
}

/// Whether the run has format 1 or 2. Their trials ran one after another, their sensitivity checks had
/// separate rounds, and their values are each cell's own median.
pub(crate) fn has_earlier_format(summary: &Summary) -> bool {
    matches!(summary.plan.format, 1 | 2)
}

/// The ids that an extended run had before, and how to check a citation of one. `None` for any other run.
///
/// `format_command` adds the output's markup to a command.
pub(crate) fn describe_extension(
    summary: &Summary,
    format_command: impl Fn(&str) -> String,
) -> Option<String> {
    let noun = match summary.earlier_ids.len() {
        0 => return None,
        1 => "run",
        _ => "runs",
    };
    Some(format!(
        "This run extends {noun} {}. {} shows the run as it was cited under an earlier id.",
        formatting::format_list(summary.earlier_ids.iter().cloned()),
        format_command("runoff report DIR --run ID")
    ))
}

/// Why the run is not citable, and how to fix that. `None` for a citable run.
pub(crate) fn format_warning(summary: &Summary) -> Option<String> {
    let warnings = summary.list_warnings();
    (!warnings.is_empty())
        .then(|| format!("This run is not citable. {}", warnings.iter().join(" ")))
}

/// States that the run is citable, or why it is not.
pub(crate) fn describe_citability(summary: &Summary) -> String {
    format_warning(summary).unwrap_or_else(|| "This run is citable.".into())
}

/// The result of the run's A/A test, if it has one.
pub(crate) fn describe_noise_floor(summary: &Summary) -> Option<String> {
    let comparison = summary.aa_comparison?;
    let case = &summary.plan.aa_test.as_ref()?.case;
    Some(format!(
        "Noise floor: an A/A test of {} on {} gave {} in {}.",
        case.subjects[0],
        case.job,
        format_ratio(comparison.ratio),
        format_count(comparison.round_count, "round")
    ))
}

/// The name of `subject` with its version and any separate build: `tokio 1.55.0`, `tokio-local (tokio 1.55.0)`.
pub(crate) fn format_subject_version(subject: &Subject) -> String {
    let name = &subject.name;
    let mut text = match subject.crates.first() {
        Some(main_crate) if main_crate.label == *name => format!("{name} {}", main_crate.text),
        Some(main_crate) => format!("{name} ({} {})", main_crate.label, main_crate.text),
        None => name.clone(),
    };
    if let Some(build) = &subject.build {
        text += &format!(" [{}]", describe_subject_build(build));
    }
    text
}

fn describe_subject_build(build: &BuildInfo) -> String {
    let commit = build.commit.as_deref().unwrap_or("unknown");
    let mut text = format!("commit {commit}, binary {:.12}", build.binary_hash);
    if let Some(compile_options) = &build.compiler_settings {
        text += &format!(", {}", format_compiler_flags(compile_options));
        if compile_options.has_custom_allocator {
            text += ", own allocator";
        }
    }
    text
}

/// The distinct caveats of `subjects`. One that does not name its runtime is prefixed with the subject's name.
pub(crate) fn list_caveats<'a>(subjects: impl IntoIterator<Item = &'a Subject>) -> Vec<String> {
    let format_caveats = |subject: &'a Subject| {
        subject.caveats.iter().map(|caveat| {
            if caveat.contains(&subject.runtime) {
                caveat.clone()
            } else {
                format!("{}: {caveat}", subject.name)
            }
        })
    };
    subjects
        .into_iter()
        .flat_map(format_caveats)
        .unique()
        .collect()
}
