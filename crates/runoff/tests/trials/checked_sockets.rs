//! Wrappers of smol's sockets, which panic if a server's read fills its buffer exactly. Such a read would
//! cost tokio and glommio a system call that no real server makes. With `fault=write_error` every write fails.

use std::io;
use std::net::{SocketAddr, TcpListener};

use libtest_mimic::Trial;
use runoff::send::{Listener, Runtime, Stream};
use runoff_adapter_smol::Smol;

use crate::faulty_adapter::has_fault;
use crate::run_one_round;
use crate::support::{assert_contains, assert_verified, collect_tests};

pub struct CheckedSocket<T>(T);

pub type CheckedListener = CheckedSocket<<Smol as Runtime>::Listener>;
pub type CheckedStream = CheckedSocket<<Smol as Runtime>::Stream>;

pub async fn connect_stream(address: SocketAddr) -> io::Result<CheckedStream> {
    Smol::connect(address).await.map(CheckedSocket)
}

impl Listener for CheckedListener {
    type Stream = CheckedStream;

    fn adopt(listener: TcpListener) -> io::Result<Self> {
        Listener::adopt(listener).map(Self)
    }

    async fn accept(&mut self) -> io::Result<CheckedStream> {
        self.0.accept().await.map(CheckedSocket)
    }
}

impl Stream for CheckedStream {
    async fn read(&mut self, buffer: Box<[u8]>, offset: usize) -> io::Result<(Box<[u8]>, usize)> {
        let (buffer, length) = self.0.read(buffer, offset).await?;
        assert!(offset + length < buffer.len(), "a read filled its buffer");
        Ok((buffer, length))
    }

    async fn write(&mut self, buffer: Box<[u8]>, length: usize) -> io::Result<Box<[u8]>> {
        if has_fault("write_error") {
            return Err(io::Error::other("injected write error"));
        }
        self.0.write(buffer, length).await
    }

    fn nodelay(&self) -> io::Result<bool> {
        self.0.nodelay()
    }
}

const LOAD_OPTIONS: &str = "--set rate=1000 --set duration=40ms --workers 1";

pub fn list_tests() -> Vec<Trial> {
    collect_tests![
        no_server_read_fills_its_buffer,
        reports_write_error_of_server
    ]
}

fn no_server_read_fills_its_buffer() {
    let output = run_one_round(&format!(
        "net/ mixed/service --set connections=100 --runtime faulty {LOAD_OPTIONS}"
    ));
    let cells = output.expect_exit_code(0).read_cells();
    assert!(cells.len() >= 7);
    assert_verified(&cells);
}

fn reports_write_error_of_server() {
    let output = run_one_round(&format!(
        "net/echo --runtime faulty:fault=write_error {LOAD_OPTIONS}"
    ));
    let cell = &output.expect_exit_code(1).read_cells()[0];
    assert_eq!(cell["status"], "failed");
    assert_contains(&cell["reason"], "injected write error");
}
