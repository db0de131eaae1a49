//! The command that starts a subject's trial process, and the settings of its runtime.

use std::env;
use std::process::Command;

use anyhow::Result;
use itertools::Itertools;
use runoff_protocol::command::create_self_command;
use runoff_protocol::{PRELOADED_VARIABLE, TRIAL_ARGUMENT};
use runoff_results::{PlannedCase, Subject};
use runoff_workload::Params;

use crate::Resources;
use crate::config::subjects::can_replace_allocator;
use crate::process::allocators::{ALLOCATION_COUNTER, ALLOCATOR_SETTING};

/// Creates the command for a trial of `subject`, with the libraries that it must preload.
pub fn create_trial_command(
    subject: &Subject,
    counts_allocations: bool,
    resources: &Resources,
) -> Result<Command> {
    let mut command = match resources.resolve_program(subject)? {
        Some(program) => program.create_command(TRIAL_ARGUMENT),
        None => create_self_command(TRIAL_ARGUMENT)?,
    };
    // The counting library is loaded first, and forwards each call to the allocator.
    let library_paths: Vec<_> = counts_allocations
        .then_some(ALLOCATION_COUNTER)
        .into_iter()
        .chain(subject.settings.get(ALLOCATOR_SETTING).map(String::as_str))
        .filter(|_| can_replace_allocator(subject, resources))
        .map(|name| resources.allocators.resolve_library_path(name))
        .flatten_ok()
        .try_collect()?;
    if !library_paths.is_empty() {
        command
            .env("LD_PRELOAD", env::join_paths(library_paths)?)
            .env(PRELOADED_VARIABLE, "1");
    }
    Ok(command)
}

/// Returns a value for each setting of the runtime of `subject`. A tuned value overrides an explicit one,
/// which overrides the default.
pub fn resolve_settings(
    case: &PlannedCase,
    subject: &Subject,
    resources: &Resources,
) -> Result<Params> {
    let declared = resources.list_declared_settings(subject)?;
    let mut settings = Params::defaults(declared)?;
    let explicit = subject
        .settings
        .iter()
        .map(|(name, value)| (&**name, &**value));
    let tuned = case
        .tuned_settings
        .get(&subject.name)
        .into_iter()
        .flat_map(|assignments| assignments.split(':'))
        .filter_map(|assignment| assignment.split_once('='));
    for (name, value) in explicit.chain(tuned) {
        if let Some(param) = declared.iter().find(|param| param.name == name) {
            settings.0.insert(name.into(), param.parse(value)?);
        }
    }
    Ok(settings)
}
