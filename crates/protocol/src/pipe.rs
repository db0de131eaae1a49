//! A child's end of the pipes to the harness. The harness always receives a response or an error, even
//! if the child panics.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::panic::{self, PanicHookInfo};
use std::path::Path;
use std::process;
use std::sync::{Mutex, OnceLock, PoisonError};

use anyhow::{Error, Result};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use runoff_load::SensitiveError;
use runoff_workload::{UndeclaredParam, Unsupported};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::message::{Response, create_sensitive_error, find_detail};
use crate::os;

/// The highest soft limit on file descriptors that a child requests. macOS reports an infinite hard
/// limit, and may reject a value above `OPEN_MAX`.
const MAX_DESCRIPTORS: u64 = if cfg!(target_os = "macos") {
    10_240
} else {
    1 << 20
};

/// The original stdout of this process.
static RESPONSE_PIPE: OnceLock<Mutex<File>> = OnceLock::new();

/// Calls [`init_child`], and makes the kernel kill this process when the harness exits.
pub fn init_attached_child() -> Result<()> {
    init_child()?;
    os::set_parent_death_signal()
}

/// Reserves stdout for responses, installs the panic hook and raises the limit on file descriptors. The
/// process outlives the harness, so that it can clean up.
pub fn init_child() -> Result<()> {
    // A job's own output goes to stderr, where it cannot be parsed as a response.
    let response_pipe = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    RESPONSE_PIPE.get_or_init(|| Mutex::new(response_pipe));
    nix::unistd::dup2_stdout(io::stderr())?;
    // Some runtimes catch a task's panic, so the hook terminates the trial at the first one.
    panic::set_hook(Box::new(|panic| exit_with_error(&convert_panic(panic))));
    let (_, hard_limit) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(
        Resource::RLIMIT_NOFILE,
        hard_limit.min(MAX_DESCRIPTORS),
        hard_limit,
    )?;
    Ok(())
}

fn convert_panic(panic: &PanicHookInfo<'_>) -> Error {
    if let Some(Unsupported(reason)) = panic.payload().downcast_ref() {
        return Unsupported(reason.clone()).into();
    }
    if let Some(error) = panic.payload().downcast_ref::<UndeclaredParam>() {
        return error.clone().into();
    }
    let location = panic.location().map(|location| {
        let file = Path::new(location.file()).file_name().unwrap_or_default();
        format!(" at {}:{}", file.display(), location.line())
    });
    // The message may quote a request, a response or a server's command.
    let message = panic.payload_as_str().unwrap_or("no message");
    let summary = format!("panicked{}", location.unwrap_or_default());
    create_sensitive_error(summary, message.into())
}

/// Sends `error` to the harness, and exits with status 1.
pub fn exit_with_error(error: &Error) -> ! {
    let is_unsupported_io = |error: &io::Error| error.kind() == io::ErrorKind::Unsupported;
    let is_unsupported =
        error.is::<Unsupported>() || error.downcast_ref().is_some_and(is_unsupported_io);
    let summary = format!("{error:#}");
    let response: Response<()> = match find_detail(error) {
        _ if is_unsupported => Response::Unsupported(summary),
        Some(detail) => Response::FailedWithDetail(SensitiveError {
            summary,
            detail: detail.into(),
        }),
        None => Response::Failed(summary),
    };
    write_response(&response).ok();
    process::exit(1)
}

fn write_response<T: Serialize>(response: &Response<T>) -> Result<()> {
    let mut line = serde_json::to_vec(response)?;
    line.push(b'\n');
    if let Some(pipe) = RESPONSE_PIPE.get() {
        pipe.lock()
            .unwrap_or_else(PoisonError::into_inner)
            .write_all(&line)?;
    }
    Ok(())
}

/// Sends `value` to the harness as a successful response.
pub fn send_response(value: impl Serialize) -> Result<()> {
    write_response(&Response::Ok(value))
}

/// Reads the next request. Returns `None` once the harness has closed the pipe.
pub fn read_request<T: DeserializeOwned>() -> Result<Option<T>> {
    let line = io::stdin().lines().next().transpose()?;
    let request = line.map(|line| serde_json::from_str(&line)).transpose();
    // A parse error quotes its input, which may be a header or a command.
    request
        .map_err(|error| create_sensitive_error("cannot parse a request".into(), error.to_string()))
}
