//! `runoff serve`, from the point of view of an external client.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Child;
use std::time::Duration;

use libtest_mimic::Trial;
use runoff_workload::http::{REQUEST, RESPONSE};

use crate::fixtures::{create_sandbox, run_runoff};
use crate::support::{
    Sandbox, assert_contains, can_run_runtime, collect_tests, count_cpus, list_available_runtimes,
};

const READ_TIMEOUT: Duration = Duration::from_secs(30);

pub fn list_tests() -> Vec<Trial> {
    collect_tests![
        http_servers_handle_split_pipelined_and_malformed_requests,
        service_starts_its_mock_backend,
        rejects_address_in_use,
    ]
}

/// Parses the address in the first line that a server prints, which may be a URL.
pub fn parse_listen_address(line: &str) -> Option<SocketAddr> {
    line.split('/').find_map(|part| part.parse().ok())
}

/// A `runoff serve` process, which is killed on drop.
pub struct ServeProcess {
    pub child: Child,
    pub address: SocketAddr,
    /// The first line of stdout: the address, or a URL.
    pub endpoint: String,
    _sandbox: Sandbox,
}

impl ServeProcess {
    /// Starts `runoff serve` with `args`, and waits until it listens.
    #[track_caller]
    pub fn start_server(args: &str) -> Self {
        let sandbox = create_sandbox();
        let mut child = sandbox.spawn_runoff(&format!("serve {args}"));
        let Some(Ok(endpoint)) = BufReader::new(child.stdout.take().unwrap()).lines().next() else {
            panic!(
                "`serve {args}` printed no address: {}",
                sandbox.wait_for_output(child).stderr
            );
        };
        let address = parse_listen_address(&endpoint).unwrap();
        Self {
            child,
            address,
            endpoint,
            _sandbox: sandbox,
        }
    }

    pub fn connect_client(&self) -> TcpStream {
        let stream = TcpStream::connect(self.address).unwrap();
        stream.set_read_timeout(Some(READ_TIMEOUT)).unwrap();
        stream.set_nodelay(true).unwrap();
        stream
    }

    /// The id of the process that runs the runtime.
    #[cfg(target_os = "linux")]
    pub fn find_trial_pid(&self) -> u32 {
        crate::processes::find_descendants(self.child.id(), "__trial")[0]
    }
}

impl Drop for ServeProcess {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

/// Sends `request`, and asserts that the next bytes from the server are `expected`.
#[track_caller]
pub fn assert_response(client: &mut TcpStream, request: &[u8], expected: &[u8]) {
    client.write_all(request).unwrap();
    let mut response = vec![0; expected.len()];
    client.read_exact(&mut response).unwrap();
    assert_eq!(
        String::from_utf8_lossy(&response),
        String::from_utf8_lossy(expected)
    );
}

fn http_servers_handle_split_pipelined_and_malformed_requests() {
    let native_bodies = [
        "tokio:body=native",
        "smol:body=native",
        "compio:body=native",
    ];
    let mut runtimes = list_available_runtimes();
    runtimes.extend(
        native_bodies
            .into_iter()
            .filter(|runtime| can_run_runtime(runtime)),
    );
    let (request_start, request_end) = REQUEST.split_at(9);
    for runtime in runtimes {
        let server = ServeProcess::start_server(&format!(
            "net/http --runtime {runtime} --workers {}",
            count_cpus().min(2)
        ));
        assert!(server.address.ip().is_loopback());
        assert_eq!(server.endpoint, server.address.to_string());
        let mut slow_client = server.connect_client();
        slow_client.write_all(request_start).unwrap();
        assert_response(&mut server.connect_client(), b"\0\0\0", b"HTTP/1.1 400");
        assert_response(&mut server.connect_client(), &[b'G'; 8192], b"HTTP/1.1 431");
        assert_response(
            &mut slow_client,
            &[request_end, &REQUEST.repeat(99)].concat(),
            &RESPONSE.repeat(100),
        );
    }
}

fn service_starts_its_mock_backend() {
    let server = ServeProcess::start_server("mixed/service --runtime smol");
    let mut client = server.connect_client();
    assert_response(&mut client, b"12345678", b"12345678");
    // The server reads ahead, and must keep the partial next request.
    assert_response(&mut client, b"abcdefghABCDEFGH012", b"abcdefghABCDEFGH");
    assert_response(&mut client, b"34567", b"01234567");
}

fn rejects_address_in_use() {
    let server = ServeProcess::start_server("net/echo");
    let output = run_runoff(&format!("serve net/echo --listen {}", server.address));
    assert_contains(&output.expect_exit_code(2).stderr, "Address already in use");
}
