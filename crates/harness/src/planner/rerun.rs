//! Formats the command that reruns one case, which every citation includes. Values that the plan
//! stores only as fingerprints appear as upper-case placeholders.

use itertools::Itertools;
use runoff_results::{PlannedCase, RunOptions, RunPlan, Subject, SubjectSource};

use crate::process::allocators::{self, ALLOCATOR_SETTING};
use crate::redaction::host::redact_host_identifiers;
use crate::{JobInstance, RerunTarget, Resources};

/// Returns the command that reruns `case`, whose job instance is `instance`.
pub fn format_rerun_command(
    case: &PlannedCase,
    instance: &JobInstance,
    plan: &RunPlan,
    resources: &Resources,
) -> String {
    let find_private_value = |parameter| resources.private_values.find_value(case, parameter);
    let needs_suite = (case.parameters.iter().filter_map(find_private_value))
        .any(|value| value.to_placeholders().is_none());
    let filter = if needs_suite {
        case.get_stem()
    } else {
        &case.job
    };
    let mut args: Vec<String> = match &resources.registry.rerun_target {
        RerunTarget::Runoff => vec!["runoff".into(), "run".into(), filter.clone()],
        RerunTarget::Executable(name) => {
            vec![redact_host_identifiers(name), "run".into(), filter.clone()]
        }
        RerunTarget::Bench => ["cargo", "bench", &case.job, "--"].map(Into::into).into(),
    };
    let mut add_option = |flag: &str, value: String| args.extend([flag.into(), value]);
    if needs_suite {
        add_option("--suite", "SUITE".into());
    }
    for parameter in &case.parameters {
        let values = match find_private_value(parameter) {
            Some(_) if needs_suite => continue,
            Some(value) => value.to_placeholders().unwrap_or_default(),
            None if parameter.is_default => continue,
            None => vec![parameter.value.clone()],
        };
        for value in values {
            add_option("--set", format!("{}={value}", parameter.name));
        }
    }
    add_option("--workers", case.worker_count.to_string());
    let subjects = plan.get_subjects(case);
    add_option(
        "--runtime",
        subjects.iter().copied().map(format_subject_spec).join(","),
    );
    let source_options =
        (subjects.iter()).filter_map(|subject| format_source_option(subject, resources));
    for (flag, value) in source_options.unique() {
        add_option(flag, value);
    }
    if instance.needs_generator() && plan.load_machine.is_some() {
        add_option("--load-host", "HOST".into());
    }
    if instance.plan.needs.file.is_some() && resources.has_scratch {
        add_option("--scratch", "DIR".into());
    }
    let default_options = RunOptions {
        quick: plan.options.quick,
        challenge: plan.options.challenge,
        ..RunOptions::default()
    };
    args.extend(
        plan.options
            .format_differing_args(&default_options.with_defaults())
            .concat(),
    );
    let has_sensitivity_checks = !case.sensitivity_factors.is_empty();
    if has_sensitivity_checks {
        args.push("--challenge".into());
    }
    if plan.options.quick {
        args.push("--quick".into());
    } else if plan.options.get_budget() == default_options.get_budget() {
        // A run of a single case is paced, and thus citable, only with an explicit `--budget`.
        let budget = if has_sensitivity_checks { "15m" } else { "5m" };
        args.extend(["--budget", budget].map(String::from));
    }
    format_command_line(args)
}

/// Formats `subject` for `--runtime`, with a placeholder for the path of an allocator library.
fn format_subject_spec(subject: &Subject) -> String {
    let mut subject = subject.clone();
    if let Some(allocator) = subject.settings.get_mut(ALLOCATOR_SETTING) {
        *allocator = allocators::to_placeholder(allocator).into();
    }
    subject.format_spec()
}

/// Returns the flag and value that define the build, program or server of `subject`, if it needs any.
fn format_source_option(
    subject: &Subject,
    resources: &Resources,
) -> Option<(&'static str, String)> {
    let runtime = &subject.runtime;
    let is_built_in_program = (resources.registry.programs.iter()).any(|(name, _)| name == runtime);
    match &subject.source {
        SubjectSource::OtherBuild(name) if !resources.is_version(name) => {
            Some(("--build", format!("{name}=PATH")))
        }
        SubjectSource::Program(_) if !is_built_in_program => {
            Some(("--program", format!("{runtime}=COMMAND")))
        }
        SubjectSource::Server(_) => Some(("--server", format!("{runtime}=COMMAND"))),
        _ => None,
    }
}

/// Joins `args` into a shell command line, quoting them where necessary.
pub fn format_command_line(args: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut quoted_args = args.into_iter().map(|arg| {
        let arg = arg.as_ref();
        // `shlex` would quote `=` and `,`, although no shell needs that in an argument.
        let stripped = arg.replace(['=', ','], "");
        match shlex::try_quote(&stripped) {
            Ok(quoted) if quoted == stripped => arg.into(),
            _ => shlex::try_quote(arg).unwrap_or_default().into_owned(),
        }
    });
    quoted_args.join(" ")
}
