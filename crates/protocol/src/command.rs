//! Commands that start child processes with a controlled environment.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::{env, io};

/// The only environment variables that a child inherits. Runtimes and allocators read settings from the
/// environment.
const ALLOWED_VARIABLES: [&str; 3] = ["PATH", "LD_LIBRARY_PATH", "DYLD_FALLBACK_LIBRARY_PATH"];

/// Returns a path to this executable. On Linux it refers to the running build even after a rebuild.
pub fn locate_own_executable() -> io::Result<PathBuf> {
    match cfg!(target_os = "linux") {
        true => Ok(format!("/proc/{}/exe", std::process::id()).into()),
        false => env::current_exe(),
    }
}

/// Creates a command for `program` that inherits only the variables needed to find executables and libraries.
pub fn create_clean_command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    let allowed = ALLOWED_VARIABLES
        .iter()
        .filter_map(|name| Some((name, env::var_os(name)?)));
    command.env_clear().envs(allowed);
    command
}

/// Creates a command that starts this executable again, with `argument`.
pub fn create_self_command(argument: &str) -> io::Result<Command> {
    let mut command = create_clean_command(locate_own_executable()?);
    command.arg0("runoff").arg(argument);
    Ok(command)
}
