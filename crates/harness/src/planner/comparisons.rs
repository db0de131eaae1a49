//! Decides which subjects are compared in a case, and which of them cannot run it.

use anyhow::{Result, ensure};
use itertools::Itertools;
use runoff_results::{Subject, SubjectSource, UnsupportedKind, UnsupportedReason};
use runoff_workload::Distribution;
use runoff_workload::body::{BODY_SETTING, NATIVE_BODY, NATIVE_FACT};

use crate::config::subjects::{apply_settings, check_subject_count};
use crate::description::{JobTerms, ProgramDescription};
use crate::{BodyVariant, JobInstance, JobScope, Resources};
use runoff_protocol::UPSTREAM_PLACEHOLDER;

/// How the subjects of a case are selected.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SubjectPolicy {
    /// The user listed them.
    Explicit,
    /// Every runtime. A specialist runtime is omitted from the jobs that have no body for it.
    AllRuntimes,
    /// The same as `AllRuntimes`, plus each native body of the job.
    AllRuntimesWithNativeBodies,
}

/// Returns the subjects of each comparison for `instance`.
///
/// Without `--against` there is a single comparison. With it, each runtime has its own comparison, in
/// which the same runtime from the other build is the baseline.
pub fn list_comparisons(
    candidates: &[Subject],
    policy: SubjectPolicy,
    instance: &JobInstance,
    resources: &Resources,
) -> Result<Vec<Vec<Subject>>> {
    let mut subjects = candidates.to_vec();
    let is_in_scope =
        |subject: &Subject| find_scope_mismatch(subject, instance, resources).is_none();
    if policy != SubjectPolicy::Explicit && subjects.iter().any(is_in_scope) {
        subjects.retain(is_in_scope);
    }
    for candidate in candidates {
        if candidate.settings.is_empty() && !candidate.is_server() {
            subjects.extend(list_variants(candidate, policy, instance, resources)?);
        }
    }
    let subjects = expand_implementations(subjects, policy, instance, resources)?
        .into_iter()
        .unique_by(|subject| subject.name.clone());
    let Some(label) = &resources.against_label else {
        return Ok(vec![subjects.collect()]);
    };
    let mut pairs = Vec::new();
    for subject in subjects {
        ensure!(
            subject.source == SubjectSource::OwnBuild,
            "{} is not part of this build, so --against cannot compare it",
            subject.name
        );
        let mut baseline = subject.clone();
        baseline.source = SubjectSource::OtherBuild(label.clone());
        pairs.push(vec![apply_settings(baseline, [], resources)?, subject]);
    }
    Ok(pairs)
}

/// If the job compares several functions, replaces each runtime that names none with a subject for each function.
/// Unless the user listed `subjects`, only the first is used.
fn expand_implementations(
    mut subjects: Vec<Subject>,
    policy: SubjectPolicy,
    instance: &JobInstance,
    resources: &Resources,
) -> Result<Vec<Subject>> {
    let implementations = instance.job.implementations;
    if implementations.is_empty() {
        return Ok(subjects);
    }
    if policy != SubjectPolicy::Explicit {
        subjects.truncate(1);
    }
    let mut expanded = Vec::new();
    for subject in subjects {
        if subject.implementation.is_some() || !subject.is_runtime() {
            expanded.push(subject);
            continue;
        }
        let repeat_suffix = subject
            .name
            .strip_prefix(&subject.format_spec())
            .unwrap_or_default();
        for &name in implementations {
            let variant = expanded.push_mut(apply_settings(subject.clone(), [name], resources)?);
            variant.name += repeat_suffix;
        }
    }
    check_subject_count(expanded.len())?;
    Ok(expanded)
}

/// Returns the additional configurations of `subject` for `instance`: the variants that its program
/// declares, its setting for urgent tasks, and its native body.
fn list_variants(
    subject: &Subject,
    policy: SubjectPolicy,
    instance: &JobInstance,
    resources: &Resources,
) -> Result<Vec<Subject>> {
    let registry = resources.registry;
    let urgent_setting = (resources.find_facts(subject))
        .and_then(|facts| facts.urgent_setting)
        .filter(|_| instance.plan.needs.urgent);
    let declared_variants = (resources.resolve_program(subject)?)
        .and_then(|program| program.description.variants.get(instance.job.about.name));
    let declared_variants = declared_variants.into_iter().flatten().map(String::as_str);
    let mut variants = Vec::new();
    for settings in declared_variants.chain(urgent_setting) {
        variants.push(apply_settings(
            subject.clone(),
            settings.split(':'),
            resources,
        )?);
    }
    let has_native_body = (registry.find_runtime(&subject.runtime))
        .is_ok_and(|facts| registry.has_entry_point(&instance.job, facts, BodyVariant::Native));
    if policy == SubjectPolicy::AllRuntimesWithNativeBodies && has_native_body {
        let assignment = format!("{}={NATIVE_BODY}", BODY_SETTING.name);
        variants.push(apply_settings(subject.clone(), [&*assignment], resources)?);
    }
    Ok(variants)
}

/// Whether `subject` has the setting `body=native`.
pub fn has_native_setting(subject: &Subject) -> bool {
    (subject.settings.get(BODY_SETTING.name)).is_some_and(|body| body == NATIVE_BODY)
}

/// Returns why `subject` cannot run `instance`, regardless of the machine. If `subject` is from another
/// build, `other_terms` is that build's definition of the work.
pub fn find_unsupported_reason(
    subject: &Subject,
    instance: &JobInstance,
    other_terms: Option<&JobTerms>,
    resources: &Resources,
) -> Result<Option<UnsupportedReason>> {
    let inherent_reason = find_scope_mismatch(subject, instance, resources)
        .or_else(|| find_missing_body(subject, instance, resources))
        .or_else(|| instance.plan.needs.beyond(resources.find_facts(subject)?));
    if let Some(reason) = inherent_reason {
        let kind = UnsupportedKind::Inherent;
        return Ok(Some(UnsupportedReason { reason, kind }));
    }
    let Some(program) = resources.resolve_program(subject)? else {
        return Ok(None);
    };
    let description = &program.description;
    let has_runtime = (description.runtimes.iter()).any(|other| other.runtime == subject.runtime);
    let has_job = (description.jobs.iter()).any(|name| name == instance.job.about.name);
    let is_other_build = matches!(subject.source, SubjectSource::OtherBuild(_));

    let reason = if is_other_build && !has_runtime {
        Some(format!("that build has no {}", subject.runtime))
    } else if !has_job {
        let kind = if is_other_build {
            UnsupportedKind::MissingJob
        } else {
            UnsupportedKind::Environment
        };
        let reason = format!("the job is not written for {}", subject.name);
        return Ok(Some(UnsupportedReason { reason, kind }));
    } else if let Some(name) = find_unknown_setting(subject, description, resources) {
        Some(format!(
            "that build has no setting `{name}`, and would ignore it"
        ))
    } else if has_native_setting(subject)
        && subject
            .properties
            .iter()
            .all(|fact| fact.label != NATIVE_FACT)
    {
        Some("that build has no native bodies".into())
    } else if let Some(name) = find_unknown_parameter(instance, description) {
        Some(format!(
            "that build has no parameter `{name}`, so it is compared at the default only"
        ))
    } else {
        other_terms
            .and_then(|other_terms| describe_term_mismatch(&instance.compute_terms(), other_terms))
    };
    Ok(reason.map(UnsupportedReason::from))
}

/// Names the terms that both builds report and on which they disagree, if there are any.
fn describe_term_mismatch(own_terms: &JobTerms, other_terms: &JobTerms) -> Option<String> {
    let differing_names = (own_terms.iter())
        .filter(|&(name, value)| other_terms.get(name).is_some_and(|other| other != value))
        .map(|(name, _)| name)
        .join(" and ");
    (!differing_names.is_empty()).then(|| {
        format!("the job does other work in that build, with a difference in its {differing_names}")
    })
}

/// Returns why the function, or the native or bridged body, that `subject` needs does not exist.
fn find_missing_body(
    subject: &Subject,
    instance: &JobInstance,
    resources: &Resources,
) -> Option<String> {
    let variant = if let Some(name) = &subject.implementation {
        match instance.job.find_implementation(name) {
            Ok(variant) => variant,
            Err(reason) => return Some(reason),
        }
    } else if has_native_setting(subject) {
        BodyVariant::Native
    } else if instance.job.scope == JobScope::BridgedRuntimes {
        BodyVariant::Default
    } else {
        return None;
    };
    let facts = resources.find_facts(subject)?;
    let entry_point = (resources.registry).find_entry_point(&instance.job, facts, variant);
    entry_point.err().map(Into::into)
}

/// Returns a setting of `subject` that `build` would ignore.
fn find_unknown_setting(
    subject: &Subject,
    build: &ProgramDescription,
    resources: &Resources,
) -> Option<&'static str> {
    let runtime = (build.runtimes.iter()).find(|other| other.runtime == subject.runtime)?;
    let supported_names = runtime.settings.as_ref()?;
    (resources.find_facts(subject)?.settings.iter())
        .map(|param| param.name)
        .filter(|&name| subject.settings.contains_key(name))
        .find(|name| supported_names.iter().all(|supported| supported != name))
}

/// Returns why the job of `instance` does not apply to this kind of subject.
fn find_scope_mismatch(
    subject: &Subject,
    instance: &JobInstance,
    resources: &Resources,
) -> Option<String> {
    if subject.is_server()
        && let Ok(server) = resources.find_server(&subject.runtime)
    {
        let reason = if instance.get_http_call().is_none() || instance.plan.needs.file.is_some() {
            "an external server runs only web/ jobs that write no log file"
        } else if server.has_placeholder(UPSTREAM_PLACEHOLDER) && instance.plan.back_end.is_none() {
            "the server calls an upstream, and the job has no mock backend"
        } else if instance.plan.distribution != Distribution::Even {
            "an external server has one port, and distributes its connections itself"
        } else {
            return None;
        };
        return Some(reason.into());
    }
    let facts = resources.find_facts(subject)?;
    (resources.registry)
        .find_scope_mismatch(&instance.job, facts)
        .map(Into::into)
}

/// Returns a parameter that `build` does not have, and that `instance` sets to a non-default value.
fn find_unknown_parameter(
    instance: &JobInstance,
    build: &ProgramDescription,
) -> Option<&'static str> {
    let about = &instance.job.about;
    let values = &instance.case.params.0;
    (about.params.iter())
        .filter(|param| build.is_parameter_unknown(about.name, param.name))
        .find(|param| param.parse(param.default).ok().as_ref() != values.get(param.name))
        .map(|param| param.name)
}
