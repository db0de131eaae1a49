//! The process of the load generator and the mock backend. It is separate from the trial process, so that
//! its CPU time and memory are not attributed to the subject.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::mpsc;
use std::{env, process, thread};

use anyhow::{Context, Result};
use itertools::Itertools;
use runoff_load::{
    GeneratorInitRequest, GeneratorInitResponse, GeneratorLocation, GeneratorService, MockBackend,
};
use runoff_protocol::os::{list_cpus, sort_cpus};
use runoff_protocol::pipe::{read_request, send_response};
use runoff_workload::sys;

/// The addresses at which the harness and the load generator reach each other.
struct Endpoints {
    harness: IpAddr,
    generator: IpAddr,
}

impl Endpoints {
    const LOOPBACK: Self = Self {
        harness: IpAddr::V4(Ipv4Addr::LOCALHOST),
        generator: IpAddr::V4(Ipv4Addr::LOCALHOST),
    };

    /// Parses `SSH_CONNECTION`, which holds the client's address and port, then the server's.
    fn from_ssh_connection() -> Option<Self> {
        let connection = env::var("SSH_CONNECTION").ok()?;
        let mut addresses = connection.split(' ').step_by(2);
        Some(Self {
            harness: addresses.next()?.parse().ok()?,
            generator: addresses.next()?.parse().ok()?,
        })
    }
}

/// Selects one logical CPU on each of up to `core_count` physical cores.
fn select_cpus(core_count: usize) -> Result<Vec<usize>> {
    let cpus = sort_cpus(list_cpus()?)
        .into_iter()
        .unique_by(|cpu| cpu.core);
    Ok(cpus.take(core_count).map(|cpu| cpu.id).collect())
}

/// Handles the harness's requests until it closes stdin.
pub fn serve_requests() -> Result<()> {
    let Some(GeneratorInitRequest {
        location,
        backend: backend_kind,
        shares_cpus,
    }) = read_request()?
    else {
        return Ok(());
    };
    let (heartbeat_sender, heartbeat_receiver) = mpsc::channel();
    let (cpus, endpoints) = match location {
        GeneratorLocation::Local(cpus) => (cpus, Endpoints::LOOPBACK),
        GeneratorLocation::Remote {
            max_cores: core_count,
            idle_timeout,
        } => {
            // A lost ssh connection may leave stdin open, so a watchdog terminates the process.
            thread::spawn(move || {
                while heartbeat_receiver.recv_timeout(idle_timeout).is_ok() {}
                process::exit(1)
            });
            let cpus = select_cpus(core_count)?;
            let endpoints = Endpoints::from_ssh_connection()
                .context("SSH_CONNECTION does not hold the client's and the server's address")?;
            (cpus, endpoints)
        }
    };
    sys::pin_current_thread(&cpus)?;
    let backends = backend_kind
        .map(|kind| MockBackend::bind_shards(kind, endpoints.generator, cpus.len()))
        .transpose()?
        .unwrap_or_default();
    send_response(GeneratorInitResponse {
        backend_address: backends.first().map(MockBackend::get_address).transpose()?,
        harness_address: endpoints.harness,
    })?;
    let mut service = GeneratorService::new(cpus, shares_cpus, backends);
    while let Some(request) = read_request()? {
        heartbeat_sender.send(()).ok();
        send_response(service.handle_request(request)?)?;
    }
    Ok(())
}
