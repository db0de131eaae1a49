//! The parent of a server's supervisor. A supervisor that receives SIGKILL cannot terminate its server, and
//! the harness may have been killed too. The kernel then reparents the remaining processes, including
//! daemons, to this process, which terminates them.
//!
//! Until then it sleeps. Neither its name nor its command line contains `runoff`, so `pkill runoff` does
//! not match it.

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};
use std::{env, process, thread};

use anyhow::Result;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use runoff_protocol::command::create_self_command;
use runoff_protocol::{SERVER_ARGUMENT, interrupt, pipe};
use signal_hook::consts::SIGCHLD;
use signal_hook::low_level;

use super::process_tree::{ProcessTree, Termination};

/// How long the supervisor gets to terminate the server, once the harness has closed stdin.
const SUPERVISOR_EXIT_TIMEOUT: Duration = Duration::from_secs(1);

/// Runs the supervisor on this process's stdin and stdout, and exits with its status.
pub fn run_supervisor() -> Result<()> {
    let response_pipe = io::stdout().as_fd().try_clone_to_owned()?;
    pipe::init_child()?;
    // A signal that is sent to every process must not terminate the reaper before the server.
    interrupt::install_handlers()?;
    let (child_signals, signal_writer) = UnixStream::pair()?;
    child_signals.set_nonblocking(true)?;
    low_level::pipe::register(SIGCHLD, signal_writer)?;
    let mut command = create_self_command(SERVER_ARGUMENT)?;
    command.envs(env::vars_os()).stdout(response_pipe);
    let mut tree = ProcessTree::spawn_root(command)?;
    let termination = wait_for_supervisor(&mut tree, &child_signals);
    drop(tree);
    match termination {
        Some(Termination::Exited(code)) => process::exit(code),
        Some(Termination::Signaled(signal)) => {
            Ok(low_level::emulate_default_handler(signal as i32)?)
        }
        None => Ok(()),
    }
}

/// Waits until the supervisor exits. Returns `None` if it is still running [`SUPERVISOR_EXIT_TIMEOUT`]
/// after stdin has closed.
fn wait_for_supervisor(
    tree: &mut ProcessTree,
    mut child_signals: &UnixStream,
) -> Option<Termination> {
    let stdin = io::stdin();
    while tree.poll_termination().is_none() {
        let mut events = [
            PollFd::new(stdin.as_fd(), PollFlags::empty()),
            PollFd::new(child_signals.as_fd(), PollFlags::POLLIN),
        ];
        poll(&mut events, PollTimeout::NONE).ok();
        if events[0].any() == Some(true) {
            break;
        }
        child_signals.read_to_end(&mut Vec::new()).ok();
    }
    // A stopped supervisor would not notice that stdin has closed.
    tree.resume_root();
    let deadline = Instant::now() + SUPERVISOR_EXIT_TIMEOUT;
    while tree.poll_termination().is_none() && Instant::now() < deadline {
        thread::sleep(Duration::from_micros(500));
    }
    tree.poll_termination()
}
