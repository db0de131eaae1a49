//! The mock backend that a job calls: a database, an HTTP upstream, or the origin server of a
//! crawl. It is a real TCP server, so that a job waits on a socket and not on its own runtime's
//! timer.

mod responses;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::io::{ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr};
use std::time::Instant;

use anyhow::{Context, Result};
use mio::net::{TcpListener, TcpStream};
use mio::{Interest, Token};
use runoff_workload::{BackEnd, Latencies, socket};

use self::responses::MockResponse;
use crate::polling::{Poller, SocketEvent};

const LISTENER_TOKEN: usize = 0;
const READ_BUFFER_SIZE: usize = 64 << 10;
/// The connection is closed if this many bytes arrive without a complete request.
const MAX_REQUEST_SIZE: usize = 32 << 20;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ScheduledResponse {
    send_time: Instant,
    /// Keeps responses with equal send times in the order of their requests.
    sequence_number: u64,
    token: usize,
    response: MockResponse,
}

/// A TCP server that responds after configured delays. It makes progress only in
/// [`process_events`](Self::process_events).
pub struct MockBackend {
    kind: BackEnd,
    poller: Poller,
    listener: TcpListener,
    /// The stream and the unparsed input of each connection, by token. Tokens are never reused.
    connections: HashMap<usize, (TcpStream, Vec<u8>)>,
    last_token: usize,
    pending_responses: BinaryHeap<Reverse<ScheduledResponse>>,
    request_count: u64,
    buffer: Box<[u8]>,
    send_delays: Latencies,
}

impl MockBackend {
    /// Listens on an ephemeral port of `ip`.
    pub fn bind(kind: BackEnd, ip: IpAddr) -> Result<Self> {
        Self::bind_address(kind, (ip, 0).into(), false)
    }

    /// Creates `count` backends that share one ephemeral port of `ip`. The kernel divides the connections among them.
    pub fn bind_shards(kind: BackEnd, ip: IpAddr, count: usize) -> Result<Vec<Self>> {
        let first = Self::bind_address(kind, (ip, 0).into(), count > 1)?;
        let address = first.get_address()?;
        let others = (1..count).map(|_| Self::bind_address(kind, address, true));
        std::iter::once(Ok(first)).chain(others).collect()
    }

    fn bind_address(kind: BackEnd, address: SocketAddr, shares_port: bool) -> Result<Self> {
        let listener = socket::bind_listener(address, shares_port)?;
        listener.set_nonblocking(true)?;
        let mut listener = TcpListener::from_std(listener.into());
        let poller = Poller::new()?;
        poller
            .get_registry()
            .register(&mut listener, Token(LISTENER_TOKEN), Interest::READABLE)?;
        Ok(Self {
            kind,
            poller,
            listener,
            connections: HashMap::new(),
            last_token: LISTENER_TOKEN,
            pending_responses: BinaryHeap::new(),
            request_count: 0,
            buffer: vec![0; READ_BUFFER_SIZE].into(),
            send_delays: Latencies::with_preallocation(),
        })
    }

    /// Returns the address of the listener.
    pub fn get_address(&self) -> Result<SocketAddr> {
        Ok(self.listener.local_addr()?)
    }

    /// Returns the delay between the scheduled and the actual send time of each response since the
    /// previous call.
    pub fn take_delays(&mut self) -> Latencies {
        std::mem::replace(&mut self.send_delays, Latencies::with_preallocation())
    }

    /// Sends the responses whose send time has passed, and handles the ready sockets, without
    /// blocking. Returns whether there was any work.
    pub fn process_events(&mut self) -> Result<bool> {
        let mut has_progressed = self.send_scheduled_responses();
        self.poller.poll_events()?;
        while let Some(SocketEvent {
            token, is_closed, ..
        }) = self.poller.pop_event()
        {
            has_progressed = true;
            if token == LISTENER_TOKEN {
                self.accept_connections()?;
            } else if is_closed || self.receive_requests(token).is_none() {
                self.connections.remove(&token);
            }
            self.send_scheduled_responses();
        }
        Ok(has_progressed)
    }

    fn accept_connections(&mut self) -> Result<()> {
        loop {
            let mut stream = match self.listener.accept() {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => continue,
                accepted => {
                    accepted
                        .context("the mock backend cannot accept a connection")?
                        .0
                }
            };
            self.last_token += 1;
            self.poller.get_registry().register(
                &mut stream,
                Token(self.last_token),
                Interest::READABLE,
            )?;
            self.connections
                .insert(self.last_token, (stream, Vec::new()));
            self.send_scheduled_responses();
        }
    }

    /// Reads the available input of the connection `token`, and schedules the responses. Returns
    /// `None` if the read fails, or if a request is malformed or too large.
    fn receive_requests(&mut self, token: usize) -> Option<()> {
        let (stream, input) = self.connections.get_mut(&token)?;
        loop {
            let length = match stream.read(&mut self.buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                result => result.ok().filter(|_| input.len() < MAX_REQUEST_SIZE)?,
            };
            input.extend_from_slice(&self.buffer[..length]);
            if length < self.buffer.len() {
                break;
            }
        }
        let now = Instant::now();
        let mut parsed_length = 0;
        while let Some((length, response)) =
            responses::parse_and_respond(self.kind, &input[parsed_length..]).ok()?
        {
            parsed_length += length;
            self.request_count += 1;
            self.pending_responses.extend(response.map(|response| {
                Reverse(ScheduledResponse {
                    send_time: now + response.delay,
                    sequence_number: self.request_count,
                    token,
                    response,
                })
            }));
        }
        input.drain(..parsed_length);
        Some(())
    }

    fn send_scheduled_responses(&mut self) -> bool {
        let mut has_sent = false;
        while (self.pending_responses.peek())
            .is_some_and(|Reverse(scheduled)| scheduled.send_time <= Instant::now())
        {
            let Reverse(scheduled) = self
                .pending_responses
                .pop()
                .expect("`peek` returned an element");
            self.send_delays.record(scheduled.send_time.elapsed());
            // A response is far smaller than a socket's send buffer, so the write fails only if the
            // client has disconnected.
            let connection = self.connections.get_mut(&scheduled.token);
            let is_written = connection
                .is_some_and(|(stream, _)| stream.write_all(&scheduled.response.bytes).is_ok());
            if !is_written || scheduled.response.is_last {
                self.connections.remove(&scheduled.token);
            }
            has_sent = true;
        }
        has_sent
    }
}
