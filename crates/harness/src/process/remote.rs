//! A load generator on another machine, which leaves all of this machine's cores to the workers. It is
//! started with the system's `ssh`, so that the user's keys and configuration apply.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use runoff_protocol::DESCRIBE_ARGUMENT;
use runoff_results::MachineInfo;

use super::program::request_description;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Disables prompts, and detects a lost connection within a few seconds.
const SSH_OPTIONS: [&str; 4] = [
    "BatchMode=yes",
    "ConnectTimeout=10",
    "ServerAliveInterval=2",
    "ServerAliveCountMax=2",
];

/// A remote machine on which runoff is installed.
#[derive(Clone, Debug)]
pub struct LoadHost {
    host: String,
    binary: String,
    /// The description for the run file.
    pub machine: MachineInfo,
}

impl LoadHost {
    /// Checks that `binary` on `host` responds, and is this version of runoff.
    pub fn probe_host(host: &str, binary: &str) -> Result<Self> {
        ensure!(
            !host.is_empty() && !host.starts_with('-'),
            "`{host}` is not a host; pass [USER@]HOST"
        );
        let mut remote = Self {
            host: host.into(),
            // ssh passes its command to a shell, which starts in the home directory.
            binary: shlex::try_quote(binary.trim_start_matches("~/"))?.into(),
            machine: MachineInfo::default(),
        };
        if binary.starts_with("~/") {
            remote.binary.insert_str(0, "./");
        }
        let description = request_description(remote.create_command(DESCRIBE_ARGUMENT));
        let identity = description.and_then(|description| {
            let identity = description.build.zip(description.machine);
            identity.context("it is not runoff")
        });
        let (build, machine) = identity.with_context(|| {
            format!("cannot use the load host; `ssh {host} {binary} --version` must work without a prompt (see --load-binary)")
        })?;
        // Another version counts failures differently, and an older one puts responses in its errors.
        ensure!(
            build.version == VERSION,
            "the load host has runoff {}, and this is runoff {VERSION}; install {VERSION} on {host}, or pass its path there as --load-binary",
            build.version
        );
        remote.machine = machine;
        Ok(remote)
    }

    pub(crate) fn create_command(&self, argument: &str) -> Command {
        let mut command = Command::new("ssh");
        command
            .arg("-T")
            .args(SSH_OPTIONS.iter().flat_map(|option| ["-o", option]));
        command.args(["--", &self.host, &self.binary, argument]);
        command
    }
}
