//! `runoff serve` with an exhausted resource, or with clients that disconnect.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;
use std::{fs, ptr, thread};

use libtest_mimic::Trial;
use nix::libc;
use nix::sys::resource::Resource;

use crate::serve::{ServeProcess, assert_response};
use crate::support::{assert_contains, assert_snapshot, collect_tests, list_available_runtimes};

const ERROR_TIMEOUT: Duration = Duration::from_secs(60);

pub fn list_tests() -> Vec<Trial> {
    collect_tests![
        thread_spawn_failure_drops_only_its_connection,
        reports_descriptor_exhaustion_and_recovers,
        reports_disconnect_only_within_request,
    ]
}

/// Sends each line of the server's stderr that reports a failure to the returned channel.
fn watch_errors(server: &mut ServeProcess) -> Receiver<String> {
    let stderr = BufReader::new(server.child.stderr.take().unwrap());
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let mut errors = stderr
            .lines()
            .map_while(Result::ok)
            .filter(|line| line.contains("failed"));
        errors.try_for_each(|line| sender.send(line))
    });
    receiver
}

#[track_caller]
fn receive_error(errors: &Receiver<String>) -> String {
    errors
        .recv_timeout(ERROR_TIMEOUT)
        .expect("the server printed no error")
}

/// Sets the soft limit of process `pid` on `resource`, and returns the previous one.
#[expect(unsafe_code, reason = "neither std nor nix wraps prlimit")]
fn replace_soft_limit(pid: u32, resource: Resource, soft_limit: u64) -> u64 {
    let mut limits = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: `limits` is valid for writes, and the new limit may be null.
    let result = unsafe { libc::prlimit(pid as i32, resource as _, ptr::null(), &mut limits) };
    assert_eq!(result, 0, "{}", io::Error::last_os_error());
    let previous_limit = std::mem::replace(&mut limits.rlim_cur, soft_limit);
    // SAFETY: `limits` is valid for reads, and the old limit may be null.
    let result = unsafe { libc::prlimit(pid as i32, resource as _, &limits, ptr::null_mut()) };
    assert_eq!(result, 0, "{}", io::Error::last_os_error());
    previous_limit
}

#[track_caller]
fn assert_echo(client: &mut TcpStream) {
    assert_response(client, b"12345678", b"12345678");
}

fn thread_spawn_failure_drops_only_its_connection() {
    let mut server = ServeProcess::start_server("net/echo --runtime threads");
    let errors = watch_errors(&mut server);
    let mut existing_client = server.connect_client();
    assert_echo(&mut existing_client);

    // Root is exempt from the limit on processes, so the test leaves no address space for a stack instead.
    let pid = server.find_trial_pid();
    let statm = fs::read_to_string(format!("/proc/{pid}/statm")).unwrap();
    let page_count: u64 = statm.split(' ').next().unwrap().parse().unwrap();
    let previous_limit =
        replace_soft_limit(pid, Resource::RLIMIT_AS, page_count * 4096 + (1 << 20));
    assert_eq!(server.connect_client().read(&mut [0]).unwrap(), 0);
    let error = receive_error(&errors);
    assert_contains(&error, "1 connection failed");
    assert_contains(&error, "thread");
    assert_echo(&mut existing_client);

    replace_soft_limit(pid, Resource::RLIMIT_AS, previous_limit);
    assert_echo(&mut server.connect_client());
}

fn find_lowest_free_descriptor(pid: u32) -> u64 {
    (0..)
        .find(|descriptor| fs::read_link(format!("/proc/{pid}/fd/{descriptor}")).is_err())
        .unwrap()
}

fn reports_descriptor_exhaustion_and_recovers() {
    for runtime in list_available_runtimes() {
        let mut server = ServeProcess::start_server(&format!("net/echo --runtime {runtime}"));
        let errors = watch_errors(&mut server);
        // Some runtimes open their own descriptors only at their first connection.
        let mut existing_client = server.connect_client();
        assert_echo(&mut existing_client);

        let pid = server.find_trial_pid();
        let previous_limit = replace_soft_limit(
            pid,
            Resource::RLIMIT_NOFILE,
            find_lowest_free_descriptor(pid),
        );
        // A pending accept may already have its descriptor, or may use the previous limit.
        let clients = [(); 3].map(|()| server.connect_client());
        let error = receive_error(&errors);
        assert!(
            error.contains("accept") && error.contains("Too many open files"),
            "{runtime}: {error}"
        );

        replace_soft_limit(pid, Resource::RLIMIT_NOFILE, previous_limit);
        for mut client in clients {
            assert_echo(&mut client);
        }
    }
}

fn reports_disconnect_only_within_request() {
    let mut first_errors = Vec::new();
    for runtime in list_available_runtimes() {
        let mut server =
            ServeProcess::start_server(&format!("net/stream --set size=1KiB --runtime {runtime}"));
        let errors = watch_errors(&mut server);
        // Closing a socket with unread data resets the connection.
        for read_length in [1024, 1] {
            let mut client = server.connect_client();
            client.write_all(b"12345678").unwrap();
            client.read_exact(&mut vec![0; read_length]).unwrap();
        }
        server.connect_client().write_all(b"1234").unwrap();
        first_errors.push(receive_error(&errors));
    }
    first_errors.dedup();
    assert_eq!(first_errors.len(), 1, "{first_errors:?}");
    assert_snapshot("client_disconnect", &first_errors[0]);
}
