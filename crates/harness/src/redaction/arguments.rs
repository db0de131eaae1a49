//! Removes private values from the arguments of `runoff run`, so that they can be printed to a log.

use itertools::Itertools;
use runoff_workload::{Private, Role};

use super::private_values;
use crate::Registry;

/// Returns `arguments` with an upper-case placeholder for each private value.
pub fn redact_arguments(arguments: &[String], registry: &Registry) -> Vec<String> {
    let redact_argument = |(index, argument): (usize, &String)| {
        let previous = index.checked_sub(1).map(|index| &arguments[index]);
        let separate = previous.and_then(|option| redact_value(option, argument, registry));
        let attached = || {
            let (option, value) = argument.split_once('=')?;
            let value = redact_value(option, value, registry)?;
            Some(format!("{option}={value}"))
        };
        separate.or_else(attached).unwrap_or(argument.clone())
    };
    arguments.iter().enumerate().map(redact_argument).collect()
}

/// Redacts the `value` of `option`. Returns `None` if the value cannot contain a secret.
fn redact_value(option: &str, value: &str, registry: &Registry) -> Option<String> {
    let (name, text) = value.split_once('=')?;
    let redacted = match option {
        "--server" | "--program" => "COMMAND".into(),
        "--set" => private_values::redact_private_value(find_private_kind(name, registry)?, text)
            .join("\n"),
        _ => return None,
    };
    Some(format!("{name}={redacted}"))
}

/// Returns the kind of the parameter `name`, if it is private in any job. If the jobs disagree on the kind,
/// the whole value is private.
pub fn find_private_kind(name: &str, registry: &Registry) -> Option<Private> {
    let params = registry.jobs.iter().flat_map(|job| job.about.params);
    let kinds = params.filter_map(|param| match param.role {
        Role::Private(kind) if param.name.eq_ignore_ascii_case(name.trim()) => Some(kind),
        _ => None,
    });
    kinds.dedup().reduce(|_, _| Private::Text)
}
