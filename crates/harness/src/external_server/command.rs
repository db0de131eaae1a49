//! The definition of an external server: a shell command and its environment. A plan stores only the
//! server's name and fingerprint.

use std::cell::{Cell, RefCell};
use std::env;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use runoff_protocol::is_script;
use runoff_results::compute_fingerprint;

use super::code_tracker::CodeTracker;

#[derive(Debug)]
pub struct ServerDefinition {
    pub command: String,
    /// Variables that are added to runoff's own environment.
    pub environment: Vec<(String, String)>,
    pub working_directory: PathBuf,
    pub fingerprint: String,
    pub code: RefCell<CodeTracker>,
    /// Whether this process has run `command`.
    pub has_started: Cell<bool>,
}

impl ServerDefinition {
    pub fn new(
        command: &str,
        mut environment: Vec<(String, String)>,
        working_directory: &Path,
    ) -> Result<Self> {
        let command = normalize_line_endings(command);
        for (_, value) in &mut environment {
            *value = normalize_line_endings(value);
        }
        ensure!(!command.trim().is_empty(), "its command is empty");
        let args = shlex::split(&command).context("its command has an open quote")?;
        let working_directory = std::path::absolute(working_directory.join("."))?;
        let code = CodeTracker::new(find_named_code(&args, &working_directory));
        let definition = serde_json::to_vec(&(&command, &environment))?;
        let digests = code.iter_named_digests().map(Vec::from);
        Ok(Self {
            fingerprint: compute_fingerprint([definition].into_iter().chain(digests)),
            code: code.into(),
            has_started: false.into(),
            command,
            environment,
            working_directory,
        })
    }

    /// Whether the command or an environment value contains `placeholder`.
    pub fn has_placeholder(&self, placeholder: &str) -> bool {
        let values = self.environment.iter().map(|(_, value)| value);
        values
            .chain([&self.command])
            .any(|text| text.contains(placeholder))
    }
}

/// Converts CRLF to LF. A final CR is what `$(cat FILE)` leaves of a CRLF.
fn normalize_line_endings(text: &str) -> String {
    text.trim_end_matches('\r').replace("\r\n", "\n")
}

/// Finds the executables and scripts among `args`, in `directory` or on the `PATH`, without the targets of
/// output redirections.
fn find_named_code(args: &[String], directory: &Path) -> Vec<PathBuf> {
    let search_path = env::var_os("PATH").unwrap_or_default();
    let mut directories = vec![directory.to_owned()];
    directories.extend(env::split_paths(&search_path));
    let find_code = |arg: &str| {
        let mut paths = directories.iter().map(|directory| directory.join(arg));
        paths.find(|path| is_script(path) || is_executable(path))
    };
    let text = args.join(" ");
    let output_paths = (text.split('>').skip(1))
        .filter_map(|rest| find_code(rest.trim_start().split([' ', ';', '&']).next()?))
        .collect_vec();
    let paths = args.iter().filter_map(|arg| find_code(arg));
    paths
        .filter(|path| !output_paths.contains(path))
        .unique()
        .collect()
}

fn is_executable(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|metadata| metadata.is_file() && metadata.permissions().mode() & 0o111 != 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn treats_crlf_and_lf_as_equal() {
        let [lf, crlf] = ["\n", "\r\n"].map(|newline| {
            let command = format!("cd . \\{newline} && true{newline}");
            let environment = vec![("KEY".into(), format!("first{newline}second"))];
            let server = ServerDefinition::new(&command, environment, Path::new("")).unwrap();
            (server.command, server.environment, server.fingerprint)
        });
        assert_eq!(crlf, lf);
    }
}
