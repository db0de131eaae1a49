//! Distinguishes a subject's errors from infrastructure errors, and selects the text that may be stored.
//!
//! A subject's error is a result, and is stored permanently. Any other error must not be stored, or a
//! transient fault of the machine would invalidate all trials of a cell.

use anyhow::{Error, Result, anyhow};
use itertools::Itertools;
use runoff_protocol::find_detail;
use runoff_protocol::interrupt::Interrupted;
use runoff_results::TrialOutcome;
use runoff_workload::Unsupported;

use crate::redaction::host::redact_host_identifiers;

/// An error that ends a trial and is not caused by its subject.
#[derive(Debug, thiserror::Error)]
pub enum InfrastructureError {
    /// A fault of the machine, with its description.
    #[error("{0}")]
    Machine(String),
    /// runoff was paused during the round.
    #[error("runoff was paused in every attempt at a round; let it run without being stopped")]
    Paused,
    /// The time budget ran out while the trial was running.
    #[error("the budget ran out")]
    BudgetExhausted,
}

/// Converts a subject's `error` into the outcome of its trial. An interrupt or an [`InfrastructureError`]
/// is returned as an error.
pub fn convert_to_outcome(error: Error) -> Result<TrialOutcome> {
    let mut reason = redact_host_identifiers(&format!("{error:#}"));
    if find_detail(&error).is_some() {
        reason.push_str("; details were printed on the terminal only");
    }
    match error {
        _ if !is_subject_error(&error) => Err(error),
        _ if error.is::<Unsupported>() => Ok(TrialOutcome::Unsupported(reason)),
        _ => Ok(TrialOutcome::Failed(reason)),
    }
}

/// Whether `error` is attributed to the subject, which an [`InfrastructureError`] or an interrupt is not.
pub fn is_subject_error(error: &Error) -> bool {
    !error.is::<InfrastructureError>() && !error.is::<Interrupted>()
}

/// Formats `error` followed by its detail, on one line and with control characters escaped.
pub fn format_with_detail(error: &Error) -> String {
    let text = match find_detail(error) {
        Some(detail) => format!("{error:#}: {detail}"),
        None => format!("{error:#}"),
    };
    let escape_control = |character: char| match character.is_control() {
        true => character.escape_default().to_string(),
        false => character.to_string(),
    };
    text.split_whitespace()
        .join(" ")
        .chars()
        .map(escape_control)
        .collect()
}

/// Makes the terminal-only detail of `error` part of its text. The result may be stored only if the
/// process that wrote the detail received no secret.
pub fn expose_detail(error: Error) -> Error {
    if find_detail(&error).is_none() {
        return error;
    }
    let text = format_with_detail(&error);
    match error.downcast_ref() {
        Some(InfrastructureError::Machine(_)) => InfrastructureError::Machine(text).into(),
        _ => anyhow!(text),
    }
}
