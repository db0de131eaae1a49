//! Parses subject specifications of the form `runtime[@build][:function][:setting=value]…`. The text is parsed
//! only here; all other code uses the resulting values.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use itertools::Itertools;
use runoff_results::{Subject, SubjectProperty, SubjectSource, TUNED};

use super::name_lookup::find_by_name;
use crate::Resources;
use crate::description::RuntimeDescription;
use crate::process::allocators::{ALLOCATOR_SETTING, MIMALLOC, format_mimalloc_version};
use crate::redaction::host::redact_host_identifiers;

/// The report compares every pair of subjects, so its size is quadratic in this limit.
const MAX_SUBJECTS: usize = 32;

/// Returns the subjects for `specs`, or every runtime and server if `specs` is empty. A repeated
/// subject gets a suffix such as `#2`.
pub fn resolve_subjects(specs: &[String], resources: &Resources) -> Result<Vec<Subject>> {
    let servers = resources.servers.borrow();
    let default_specs = (resources.registry.runtimes.iter())
        .map(|facts| facts.name.to_owned())
        .filter(|name| !servers.contains_key(name))
        .chain(servers.keys().cloned())
        .collect_vec();
    let is_nonblank = |spec: &&String| !spec.trim().is_empty();
    // Every explicit subject takes part. For the default selection, the planner counts the participants.
    check_subject_count(specs.iter().filter(is_nonblank).count())?;
    let specs = if specs.is_empty() {
        &default_specs
    } else {
        specs
    };
    let mut occurrence_counts = HashMap::new();
    let mut subjects = Vec::new();
    for spec in specs.iter().filter(is_nonblank) {
        let mut subject = parse_subject(spec, resources)?;
        let occurrence_count = occurrence_counts.entry(subject.name.clone()).or_insert(0);
        *occurrence_count += 1;
        if *occurrence_count > 1 {
            subject.name += &format!("#{occurrence_count}");
        }
        subjects.push(subject);
    }
    ensure!(
        !subjects.is_empty(),
        "the list of runtimes is empty. Choose from: {}",
        default_specs.join(", ")
    );
    Ok(subjects)
}

/// Fails if `count` exceeds `MAX_SUBJECTS`.
pub fn check_subject_count(count: usize) -> Result<()> {
    ensure!(
        count <= MAX_SUBJECTS,
        "{count} subjects take part, and a run can have at most {MAX_SUBJECTS}; select fewer with --runtime"
    );
    Ok(())
}

fn parse_subject(spec: &str, resources: &Resources) -> Result<Subject> {
    let mut segments = spec.split(':');
    let runtime_and_build = segments.next().unwrap_or_default();
    let mut subject = Subject::default();
    let servers = resources.servers.borrow();
    let mut valid_names = (resources.registry.runtimes.iter())
        .map(|facts| facts.name)
        .collect_vec();
    let runtime = match runtime_and_build.split_once('@') {
        Some((runtime, build)) => {
            let build = build.trim();
            if resources.is_version(build) {
                resources.declare_version(runtime, build)?;
            }
            subject.source = SubjectSource::OtherBuild(build.into());
            subject.runtime = runtime.trim().to_lowercase();
            if let Some(program) = resources.resolve_program(&subject)? {
                let descriptions = program.description.runtimes.iter();
                valid_names.extend(descriptions.map(|description| &*description.runtime));
            }
            runtime
        }
        None => {
            let external_names = resources.programs.keys().chain(servers.keys());
            valid_names.extend(external_names.map(String::as_str));
            runtime_and_build
        }
    };
    subject.runtime = find_by_name("runtime", runtime, &valid_names, |name| name)?.to_string();
    if subject.source == SubjectSource::OwnBuild && servers.contains_key(&subject.runtime) {
        subject.source =
            SubjectSource::Server(resources.compute_server_fingerprint(&subject.runtime)?);
    } else if subject.source == SubjectSource::OwnBuild && resources.find_facts(&subject).is_none()
    {
        let program = resources.load_program(&subject.runtime)?;
        subject.source =
            SubjectSource::Program(program.compute_fingerprint(&resources.fingerprinter)?);
    }
    apply_settings(subject, segments, resources)
}

/// Applies each `setting=value` in `assignments` to `subject`, and regenerates its name and description.
pub fn apply_settings<'a>(
    mut subject: Subject,
    assignments: impl IntoIterator<Item = &'a str>,
    resources: &Resources,
) -> Result<Subject> {
    let declared_settings = resources.list_declared_settings(&subject)?;
    let mut valid_names = declared_settings
        .iter()
        .map(|param| param.name)
        .collect_vec();
    if subject.is_runtime() {
        valid_names.extend([ALLOCATOR_SETTING, TUNED]);
    }
    let jobs = resources
        .registry
        .jobs
        .iter()
        .filter(|_| subject.is_runtime());
    let implementations = jobs
        .flat_map(|job| job.implementations)
        .copied()
        .unique()
        .collect_vec();
    valid_names.extend(&implementations);
    for assignment in assignments {
        if let Some(&name) = implementations
            .iter()
            .find(|name| name.eq_ignore_ascii_case(assignment.trim()))
        {
            subject.implementation = Some(name.into());
            continue;
        }
        let (name, text) = assignment.split_once('=').unwrap_or((assignment, ""));
        let kind = format!("setting of {}", subject.runtime);
        let name = *find_by_name(&kind, name, &valid_names, |name| name)?;
        let Some(param) = declared_settings.iter().find(|param| param.name == name) else {
            ensure!(
                !implementations.contains(&name),
                "`{name}` is a function, and takes no value; write {}:{name}",
                subject.runtime
            );
            let value = parse_common_setting(&subject, name, text, resources)?;
            subject.settings.insert(name.into(), value);
            continue;
        };
        let value = param.kind.show(&param.parse(text)?);
        ensure!(
            !value.contains(['/', '.']) || redact_host_identifiers(&value) == value,
            "`{value}` would put a path or an address into the run's files; use a plain name for that value of `{name}`"
        );
        subject.settings.insert(param.name.into(), value);
    }
    let program = (resources.resolve_program(&subject)?).map(|program| &program.description);
    let description = match (program, &subject.source) {
        (Some(program), SubjectSource::Program(_)) => program.runtimes.first().cloned(),
        (Some(build), _) => (build.runtimes.iter())
            .find(|description| description.runtime == subject.runtime)
            .cloned(),
        (None, _) => resources.find_facts(&subject).map(RuntimeDescription::from),
    };
    let mut description = description.unwrap_or_default();
    if !subject.is_server() {
        description.facts.push(subject.describe_settings());
    }
    if (subject.settings.get(ALLOCATOR_SETTING)).is_some_and(|allocator| allocator == MIMALLOC) {
        description.crates.push(SubjectProperty {
            label: MIMALLOC.into(),
            text: format_mimalloc_version(),
        });
    }
    Ok(Subject {
        name: subject.format_spec(),
        crates: description.crates,
        properties: description.facts,
        caveats: description.caveats,
        build: program.and_then(|program| program.build.clone()),
        ..subject
    })
}

/// Returns the value to store for `tuned` or `allocator`, the settings that every runtime has.
fn parse_common_setting(
    subject: &Subject,
    name: &str,
    text: &str,
    resources: &Resources,
) -> Result<String> {
    if name == TUNED {
        ensure!(
            text.is_empty(),
            "`{TUNED}` takes no value; write {}:{TUNED}",
            subject.runtime
        );
        return Ok(String::new());
    }
    ensure!(
        can_replace_allocator(subject, resources),
        "the executable of {} defines its own global allocator, which runoff cannot replace; omit `{ALLOCATOR_SETTING}`",
        subject.runtime
    );
    resources.allocators.load_allocator(text)
}

/// Whether `subject` allocates through the C library, where allocations can be counted or redirected.
pub fn can_replace_allocator(subject: &Subject, resources: &Resources) -> bool {
    let program = resources.resolve_program(subject).ok().flatten();
    let build = program
        .and_then(|program| program.description.build.as_ref())
        .unwrap_or(&resources.build);
    subject.is_runtime()
        && (build.compiler_settings.as_ref()).is_none_or(|compiled| !compiled.has_custom_allocator)
}
