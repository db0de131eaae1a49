//! A child process that responds to requests, and cannot outlive its handle. Every wait has a deadline, so
//! that no child can block a run and its reserved CPUs indefinitely.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};
use std::time::Duration;
use std::{fs, io, thread};

use anyhow::{Context, Error, Result, anyhow, ensure};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use runoff_protocol::command::locate_own_executable;
use runoff_protocol::{OutputTail, Response, ResponseParser, create_sensitive_error, interrupt};
use runoff_workload::Unsupported;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use crate::machine::clock;
use crate::trial::error::{InfrastructureError, expose_detail};

/// Environment variables that stop glibc from returning memory to the kernel. By default it trims the heap
/// whenever the top is free, which after a batch depends on chance. An affected subject would incur page
/// faults in every batch, unlike a long-running program.
pub const MALLOC_TUNABLES: [(&str, &str); 2] = [
    ("MALLOC_TRIM_THRESHOLD_", "68719476736"),
    ("MALLOC_MMAP_THRESHOLD_", "33554432"),
];

const MAX_RESPONSE_BYTES: usize = 64 << 20;

/// How many bytes of a crashed child's stderr are reported.
const STDERR_TAIL_LENGTH: usize = 400;

/// How often a blocked read or write checks its deadline, in milliseconds.
const POLL_INTERVAL_MS: u16 = 250;
/// The timeout of each poll for the end of stdout while a child exits.
const EXIT_POLL_INTERVAL_MS: u16 = 5;
/// How long a child may take to exit. A supervisor needs up to 10 s for a server that is slow to die.
const EXIT_TIMEOUT: Duration = Duration::from_secs(15);
/// The exit timeout after an interrupt or once the budget is spent. It covers a server's usual shutdown.
const SHORT_EXIT_TIMEOUT: Duration = Duration::from_secs(2);
/// How long [`ShutdownMode::Graceful`] waits before the kill.
const CLEANUP_TIMEOUT: Duration = Duration::from_millis(100);

/// Returns the SHA-256 of this executable, in hexadecimal.
pub fn hash_own_executable() -> io::Result<String> {
    let mut reader = BufReader::with_capacity(1 << 18, fs::File::open(locate_own_executable()?)?);
    let mut hasher = Sha256::new();
    while let chunk @ [_, ..] = reader.fill_buf()? {
        hasher.update(chunk);
        let length = chunk.len();
        reader.consume(length);
    }
    Ok(hex::encode(hasher.finalize()))
}

/// How a child process is terminated when its handle is dropped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ShutdownMode {
    /// Sends SIGKILL at once.
    Kill,
    /// Closes stdin, and sends SIGKILL after at most [`CLEANUP_TIMEOUT`].
    Graceful,
    /// Closes stdin and waits, without SIGKILL, because only the child can terminate its descendants.
    Wait,
}

/// The time at which a request times out, measured with [`clock`].
#[derive(Clone, Copy)]
struct Deadline {
    start: Duration,
    timeout: Duration,
}

impl Deadline {
    fn from_timeout(timeout: Duration) -> Self {
        let start = clock::read_clock().active_time;
        Self { start, timeout }
    }

    fn has_passed(self) -> bool {
        clock::read_clock().active_time >= self.start + self.timeout
    }
}

pub struct ChildProcess {
    /// The name of the process in error messages.
    role: &'static str,
    child: Child,
    /// Non-blocking. `None` only while the child exits.
    stdin: Option<ChildStdin>,
    stdout: BufReader<ChildStdout>,
    stderr: OutputTail,
    is_killed: bool,
    /// Whether the child is ssh. Its exit then means a lost connection, and its output may contain a host name.
    pub is_remote: bool,
    pub shutdown_mode: ShutdownMode,
    /// The time at which the run's budget is spent, measured with [`clock`].
    pub budget_deadline: Option<Duration>,
}

impl ChildProcess {
    pub fn spawn_command(role: &'static str, mut command: Command) -> Result<Self> {
        let create_error =
            |action: &str| InfrastructureError::Machine(format!("cannot {action} the {role}"));
        let (stderr, stderr_writer) = OutputTail::start_reader(STDERR_TAIL_LENGTH, Vec::new())
            .with_context(|| create_error("create a pipe for"))?;
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        command.stderr(stderr_writer);
        // The child gets its own process group, so that Ctrl-C does not reach it and look like a crash.
        let spawned = command.process_group(0).spawn();
        let mut child = spawned.with_context(|| create_error("start"))?;
        let stdin = child.stdin.take().expect("stdin is piped");
        fcntl(&stdin, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).expect("the descriptor is open");
        Ok(Self {
            role,
            stdin: Some(stdin),
            stdout: BufReader::new(child.stdout.take().expect("stdout is piped")),
            child,
            stderr,
            is_killed: false,
            is_remote: false,
            shutdown_mode: ShutdownMode::Kill,
            budget_deadline: None,
        })
    }

    pub fn get_pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    /// Sends `request` and blocks until its response arrives. `timeout` covers the write and the read.
    pub fn send_request<T: DeserializeOwned>(
        &mut self,
        request: &impl Serialize,
        timeout: Duration,
    ) -> Result<T> {
        self.send_request_with_parser(request, timeout, |line| serde_json::from_slice(line))
    }

    /// Like [`send_request`](Self::send_request), but parses the response with `parser`.
    pub fn send_request_with_parser<T>(
        &mut self,
        request: &impl Serialize,
        timeout: Duration,
        parser: ResponseParser<T>,
    ) -> Result<T> {
        let deadline = Deadline::from_timeout(timeout);
        self.write_request(request, timeout)?;
        self.read_response(deadline, parser)
    }

    /// Sends `request` without waiting for its response.
    pub fn write_request(&self, request: &impl Serialize, timeout: Duration) -> Result<()> {
        let mut line = serde_json::to_vec(request)?;
        line.push(b'\n');
        self.write_line(&line, Deadline::from_timeout(timeout))
    }

    /// Waits for the response to the latest request.
    pub fn receive_response<T: DeserializeOwned>(&mut self, timeout: Duration) -> Result<T> {
        self.read_response(Deadline::from_timeout(timeout), |line| {
            serde_json::from_slice(line)
        })
    }

    /// Starts the shutdown that dropping the child completes.
    pub fn request_exit(&mut self) {
        match self.shutdown_mode {
            ShutdownMode::Kill => self.kill_process_group(),
            ShutdownMode::Graceful => self.stdin = None,
            ShutdownMode::Wait => {
                self.stdin = None;
                // A stopped child would not notice that its stdin has closed.
                if !self.is_killed {
                    killpg(self.get_pid(), Signal::SIGCONT).ok();
                }
            }
        }
    }

    /// Waits for the response of a child that takes no request. Such a child runs before any trial, so its
    /// error is never stored, and includes the child's output.
    pub fn wait_for_response<T: DeserializeOwned>(&mut self, timeout: Duration) -> Result<T> {
        self.receive_response(timeout).map_err(expose_detail)
    }

    fn is_over_budget(&self) -> bool {
        self.budget_deadline
            .is_some_and(|end| clock::read_clock().active_time >= end)
    }

    /// Fails after an interrupt, after `deadline`, or once the budget is spent.
    fn check_deadline(&self, deadline: Deadline) -> Result<()> {
        interrupt::check_signals()?;
        ensure!(
            !deadline.has_passed(),
            "the {} hung: no response in {} s",
            self.role,
            deadline.timeout.as_secs()
        );
        ensure!(!self.is_over_budget(), InfrastructureError::BudgetExhausted);
        Ok(())
    }

    fn write_line(&self, mut line: &[u8], deadline: Deadline) -> Result<()> {
        let mut pipe = self.stdin.as_ref().expect("only the shutdown closes stdin");
        while !line.is_empty() {
            match pipe.write(line) {
                Ok(length) => line = &line[length..],
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.check_deadline(deadline)?;
                    let writable = PollFd::new(pipe.as_fd(), PollFlags::POLLOUT);
                    poll(&mut [writable], POLL_INTERVAL_MS).ok();
                }
                // A child that has exited may have written an error, which the next read returns.
                Err(_) => break,
            }
        }
        Ok(())
    }

    fn read_response<T>(&mut self, deadline: Deadline, parser: ResponseParser<T>) -> Result<T> {
        // A parse error quotes its input.
        let response = parser(&self.read_line(deadline)?).map_err(|error| {
            let summary = format!("the {} broke the protocol", self.role);
            create_sensitive_error(summary, error.to_string())
        });
        match response? {
            Response::Ok(value) => Ok(value),
            Response::Unsupported(reason) => Err(Unsupported(reason).into()),
            Response::Failed(reason) => Err(anyhow!(reason)),
            Response::FailedWithDetail(error) => Err(error.into()),
        }
    }

    fn read_line(&mut self, deadline: Deadline) -> Result<Vec<u8>> {
        let mut line = Vec::new();
        while line.last() != Some(&b'\n') {
            self.check_deadline(deadline)?;
            ensure!(
                line.len() < MAX_RESPONSE_BYTES,
                "the {} broke the protocol: its response has no end",
                self.role
            );
            if !self.poll_stdout(POLL_INTERVAL_MS) {
                continue;
            }
            let mut buffered = self.stdout.fill_buf()?;
            match buffered.read_until(b'\n', &mut line)? {
                0 => return Err(self.create_crash_error()),
                length => self.stdout.consume(length),
            }
        }
        Ok(line)
    }

    /// Waits up to `timeout_ms` until a read of stdout would not block, and returns whether that is so.
    fn poll_stdout(&self, timeout_ms: u16) -> bool {
        let readable = PollFd::new(self.stdout.get_ref().as_fd(), PollFlags::POLLIN);
        !self.stdout.buffer().is_empty() || poll(&mut [readable], timeout_ms) == Ok(1)
    }

    /// Discards pending responses or waits briefly for some, and returns whether stdout is at its end.
    fn poll_end_of_stdout(&mut self) -> bool {
        if !self.poll_stdout(EXIT_POLL_INTERVAL_MS) {
            return false;
        }
        let length = self.stdout.fill_buf().map_or(0, <[u8]>::len);
        self.stdout.consume(length);
        length == 0
    }

    /// Sends SIGKILL to the child's process group, at most once, because the id may be reused afterwards.
    fn kill_process_group(&mut self) {
        if !std::mem::replace(&mut self.is_killed, true) {
            killpg(self.get_pid(), Signal::SIGKILL).ok();
        }
    }

    /// Reaps the child. `None` after a timeout, as when it is frozen or in uninterruptible sleep.
    fn wait_for_exit(&mut self) -> Option<ExitStatus> {
        let deadline = Deadline::from_timeout(EXIT_TIMEOUT);
        let short_deadline = Deadline::from_timeout(SHORT_EXIT_TIMEOUT);
        loop {
            let is_closed = self.poll_end_of_stdout();
            // A supervisor shares stdout with the child, and may be the last of the two to exit.
            if (is_closed || self.is_killed)
                && let Some(status) = self.child.try_wait().ok()?
            {
                return Some(status);
            }
            let is_urgent = interrupt::check_signals().is_err() || self.is_over_budget();
            if deadline.has_passed() || is_urgent && short_deadline.has_passed() {
                return None;
            }
            if is_closed {
                thread::sleep(Duration::from_micros(100));
            }
        }
    }

    fn create_crash_error(&mut self) -> Error {
        // A program may close stdout just before it exits, and its own exit status is more informative than SIGKILL.
        thread::sleep(Duration::from_millis(20));
        self.kill_process_group();
        let status = self.wait_for_exit();
        let status = status.map_or("no exit status".into(), |status| status.to_string());
        if self.is_remote {
            let message = format!("the connection to the {} was lost ({status})", self.role);
            return InfrastructureError::Machine(message).into();
        }
        let summary = format!("the {} crashed ({status})", self.role);
        create_sensitive_error(summary, self.stderr.read_text())
    }
}

impl Drop for ChildProcess {
    fn drop(&mut self) {
        self.request_exit();
        if self.shutdown_mode == ShutdownMode::Graceful {
            let deadline = Deadline::from_timeout(CLEANUP_TIMEOUT);
            while !self.poll_end_of_stdout() && !deadline.has_passed() {}
            self.kill_process_group();
        }
        self.wait_for_exit();
    }
}

#[cfg(test)]
mod tests {
    use runoff_protocol::command::create_clean_command;

    use super::*;

    fn start_shell(script: &str) -> ChildProcess {
        let mut command = create_clean_command("sh");
        command.args(["-c", script]);
        ChildProcess::spawn_command("child", command).unwrap()
    }

    #[test]
    fn aborts_blocked_write_at_timeout_or_budget_deadline() {
        let mut process = start_shell("kill -STOP $$");
        let request = "x".repeat(2 << 20);
        let error = process.send_request::<()>(&request, Duration::from_millis(100));
        assert_eq!(
            error.unwrap_err().to_string(),
            "the child hung: no response in 0 s"
        );
        process.budget_deadline =
            Some(clock::read_clock().active_time + Duration::from_millis(100));
        let error = process.send_request::<()>(&request, Duration::from_secs(3600));
        assert!(matches!(
            error.unwrap_err().downcast_ref(),
            Some(InfrastructureError::BudgetExhausted)
        ));
    }

    #[test]
    fn delivers_request_larger_than_pipe_capacity() {
        let mut process = start_shell(r#"echo "{\"ok\": $(head -n 1 | wc -c)}""#);
        let byte_count =
            process.send_request::<usize>(&"x".repeat(2 << 20), Duration::from_secs(60));
        assert_eq!(byte_count.unwrap(), (2 << 20) + "\"\"\n".len());
    }

    #[test]
    fn stops_waiting_for_child_after_budget_deadline() {
        let mut process = start_shell("exec sleep 600");
        process.shutdown_mode = ShutdownMode::Wait;
        process.budget_deadline = Some(Duration::ZERO);
        let pid = process.get_pid();
        drop(process);
        assert_eq!(killpg(pid, Signal::SIGKILL), Ok(()));
    }
}
