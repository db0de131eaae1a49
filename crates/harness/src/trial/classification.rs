//! Detects that a trial failed because of a fault of the machine. The subject may be written in any
//! language, so the evidence is the text of an OS error in its message, and the machine's free resources.

use std::collections::HashSet;
use std::io;

use anyhow::Error;
use nix::libc::{EDQUOT, EIO, ENFILE, ENOSPC, EROFS};
use runoff_results::{Subject, SubjectSource};
use runoff_workload::Unsupported;

use super::error::{expose_detail, format_with_detail};
use crate::machine::Host;
use crate::planner::requirements;
use crate::{InfrastructureError, JobInstance};

/// The OS errors that no subject can cause or avoid.
const MACHINE_ERRNOS: [i32; 5] = [ENOSPC, EDQUOT, EROFS, EIO, ENFILE];

/// Wraps `error` in an [`InfrastructureError`] if the machine caused it. The error's detail may be stored
/// only if `subject` is a runtime in a build of runoff, which receives no secret.
pub fn classify_error(
    error: Error,
    subject: &Subject,
    instance: &JobInstance,
    host: &Host,
) -> Error {
    if error.is::<InfrastructureError>() || error.is::<Unsupported>() {
        return error;
    }
    let text = match subject.source {
        // A server's output and responses can mention any error, and are no evidence about this machine.
        SubjectSource::Server(_) => format!("{error:#}"),
        _ => format_with_detail(&error),
    };
    let error = match subject.source {
        SubjectSource::OwnBuild | SubjectSource::OtherBuild(_) => expose_detail(error),
        SubjectSource::Program(_) | SubjectSource::Server(_) => error,
    };
    let mentions_machine_error = MACHINE_ERRNOS.iter().any(|&errno| {
        let message = io::Error::from_raw_os_error(errno).to_string();
        text.contains(message.split(" (").next().unwrap_or(&message))
    });
    // The job's data file already exists, and needs no further disk space.
    let mut existing_files = HashSet::from_iter(instance.plan.needs.file);
    let shortage = Host::read_resources(&host.scratch_directory)
        .ok()
        .and_then(|current_host| {
            requirements::check_resources(instance, &current_host, &mut existing_files).err()
        });
    let job_name = instance.job.about.name;
    match shortage {
        Some(reason) => error.context(InfrastructureError::Machine(format!("{job_name} no longer fits: {reason}"))),
        None if mentions_machine_error => error.context(InfrastructureError::Machine(format!(
            "the machine failed during {job_name}; fix the cause, or free space on the --scratch disk"
        ))),
        None => match instance.plan.advice {
            Some((pattern, advice)) if text.contains(pattern) => error.context(advice),
            _ => error,
        },
    }
}
