//! The processes of an external server. This process is a subreaper and adopts orphans, so a daemon
//! remains its descendant however it detaches.

use std::fmt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use procfs::process::{Process, Stat};
use runoff_workload::Unsupported;

/// The time between SIGTERM and SIGKILL.
const GRACE_PERIOD: Duration = Duration::from_millis(500);
/// The maximum time from SIGTERM until every process has exited.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);
const EXIT_POLL_INTERVAL: Duration = Duration::from_micros(500);
/// How often `/proc` is scanned for children that exist but were not found.
const MAX_SCAN_ATTEMPTS: usize = 100;

/// How the root process terminated.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Termination {
    Exited(i32),
    Signaled(Signal),
}

impl fmt::Display for Termination {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(code) => write!(formatter, "exit status {code}"),
            Self::Signaled(signal) => write!(formatter, "{signal}"),
        }
    }
}

/// The descendants of this process. Dropping the tree terminates all of them.
pub struct ProcessTree {
    /// The process that the command started.
    root: Pid,
    termination: Option<Termination>,
}

impl ProcessTree {
    pub fn spawn_root(mut command: Command) -> Result<Self> {
        let children = Process::myself().and_then(|process| process.task_main_thread()?.children());
        let reason =
            "this kernel does not list a process's children; use one with CONFIG_PROC_CHILDREN";
        ensure!(children.is_ok(), Unsupported(reason.into()));
        prctl::set_child_subreaper(true)?;
        // The root gets its own process group, so that a script's `kill 0` does not reach this process.
        let root = command.process_group(0).spawn();
        let root = root.context("cannot start a process for the server")?;
        Ok(Self {
            root: Pid::from_raw(root.id() as i32),
            termination: None,
        })
    }

    /// Returns `None` while the root process is running.
    pub fn poll_termination(&mut self) -> Option<Termination> {
        self.reap_children();
        self.termination
    }

    /// Continues the root process alone, if it is stopped.
    pub fn resume_root(&mut self) {
        if self.poll_termination().is_none() {
            kill(self.root, Signal::SIGCONT).ok();
        }
    }

    /// Lists the current processes, each after its parent.
    pub fn list_processes(&mut self) -> Result<Vec<Stat>> {
        // A scan can miss a process that forks and exits meanwhile. Only `waitpid` proves that none is left.
        for _ in 0..MAX_SCAN_ATTEMPTS {
            if !self.reap_children() {
                return Ok(Vec::new());
            }
            let descendants = list_descendants();
            if !descendants.is_empty() {
                return Ok(descendants);
            }
        }
        bail!("the system hides the server's processes; run it as the same user as runoff")
    }

    /// Reaps the children that have exited, and returns whether any remain.
    fn reap_children(&mut self) -> bool {
        loop {
            let termination = match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
                Err(Errno::ECHILD) => return false,
                Ok(WaitStatus::StillAlive) => return true,
                Ok(WaitStatus::Exited(pid, code)) if pid == self.root => Termination::Exited(code),
                Ok(WaitStatus::Signaled(pid, signal, _)) if pid == self.root => {
                    Termination::Signaled(signal)
                }
                _ => continue,
            };
            self.termination = Some(termination);
        }
    }

    /// Sends SIGSTOP to every process, including any that is forked meanwhile.
    pub fn pause_processes(&mut self) -> Result<()> {
        let mut stopped_pids = Vec::new();
        loop {
            let mut running = self.list_processes()?;
            running.retain(|process| !stopped_pids.contains(&process.pid));
            if running.is_empty() {
                return Ok(());
            }
            send_signal(running.iter(), Signal::SIGSTOP);
            stopped_pids.extend(running.iter().map(|process| process.pid));
        }
    }

    /// Sends SIGCONT to children before their parents, so that no parent observes a stopped child.
    pub fn resume_processes(&mut self) -> Result<()> {
        send_signal(self.list_processes()?.iter().rev(), Signal::SIGCONT);
        Ok(())
    }
}

/// Lists the descendants of this process, each after its parent.
pub fn list_descendants() -> Vec<Stat> {
    let mut descendants = list_children(Pid::this().as_raw());
    let mut index = 0;
    while let Some(parent) = descendants.get(index) {
        descendants.extend(list_children(parent.pid));
        index += 1;
    }
    descendants
}

fn list_children(parent_pid: i32) -> Vec<Stat> {
    let threads = Process::new(parent_pid).and_then(|process| process.tasks());
    let threads = threads.into_iter().flatten().flatten();
    let ids = threads.flat_map(|thread| thread.children().unwrap_or_default());
    ids.filter_map(|id| {
        Process::new(id as i32)
            .and_then(|process| process.stat())
            .ok()
    })
    .collect()
}

fn send_signal<'a>(processes: impl Iterator<Item = &'a Stat>, signal: Signal) {
    for process in processes {
        kill(Pid::from_raw(process.pid), signal).ok();
    }
}

impl Drop for ProcessTree {
    fn drop(&mut self) {
        // SIGTERM lets a server remove its lock files, which would otherwise block its next start.
        let processes = self.list_processes().unwrap_or_default();
        send_signal(processes.iter(), Signal::SIGTERM);
        send_signal(processes.iter(), Signal::SIGCONT);
        let shutdown_start = Instant::now();
        while self.reap_children() && shutdown_start.elapsed() < SHUTDOWN_TIMEOUT {
            if shutdown_start.elapsed() > GRACE_PERIOD {
                send_signal(
                    self.list_processes().unwrap_or_default().iter(),
                    Signal::SIGKILL,
                );
            }
            thread::sleep(EXIT_POLL_INTERVAL);
        }
    }
}
