//! One client's connection and its requests in flight. The connection opens a new socket whenever
//! it needs one, and retries the requests that the server has declared unprocessed.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use mio::{Registry, Token};

use crate::closing::{ClosingSocket, ServerCloseExpectation, TimeWaitBudget};
use crate::codec::{self, Codec, CodecState, Completion, Exchange, ValidResponse};
use crate::error::{ConnectionError, FailureKind, RequestFailure};
use crate::polling::SocketEvent;
use crate::socket::ClientSocket;
use crate::stream::ClientStream;
use crate::web::TlsClient;

/// The maximum number of consecutive retries of a request while its client receives no response.
/// Retries between responses are not limited: a server that closes after each response needs one
/// for each pipelined request.
const MAX_RETRIES_WITHOUT_RESPONSE: u8 = 3;
/// The number of low bits of a token that identify a client's session. The other bits are the
/// client's index.
const SESSION_BITS: u32 = u8::BITS;

pub struct InFlightRequest {
    pub id: u64,
    /// The start of the request's latency, also after a retry.
    pub scheduled_time: Instant,
    /// The time of the first send attempt.
    pub send_time: Instant,
    /// The session on which the request is queued or was sent.
    session_id: usize,
    retry_count: u8,
}

impl InFlightRequest {
    pub fn new(id: u64, scheduled_time: Instant, send_time: Instant) -> Self {
        Self {
            id,
            scheduled_time,
            send_time,
            session_id: 0,
            retry_count: 0,
        }
    }
}

/// A completed request, with its response or its failure.
pub type RequestOutcome = (InFlightRequest, Result<ValidResponse, RequestFailure>);

/// The configuration and the buffers that all clients of one thread share.
pub struct ThreadContext {
    pub exchange: Exchange,
    tls: Option<Arc<TlsClient>>,
    keep_alive: bool,
    /// Whether the server is an external server rather than a built-in one.
    pub is_external_server: bool,
    time_wait_budget: TimeWaitBudget,
    completions: Vec<(u64, Completion)>,
    /// The outcomes of the client that was last driven.
    pub outcomes: Vec<RequestOutcome>,
}

impl ThreadContext {
    pub fn new(exchange: Exchange, tls: Option<Arc<TlsClient>>, thread_count: usize) -> Self {
        let call = exchange.protocol.get_first_call();
        Self {
            tls,
            keep_alive: call.is_none_or(|call| call.keep_alive),
            is_external_server: call.is_some_and(|call| call.own_server),
            exchange,
            time_wait_budget: TimeWaitBudget::new(thread_count),
            completions: Vec::new(),
            outcomes: Vec::new(),
        }
    }
}

/// One socket, with the state of its protocol.
struct SocketSession {
    id: usize,
    codec: Box<dyn Codec>,
    socket: Arc<ClientSocket>,
    /// Whether the session only completes the requests that the server accepted before its GOAWAY.
    is_draining: bool,
}

pub struct LogicalConnection {
    server: SocketAddr,
    index: usize,
    /// Only the last session accepts new requests. The others are draining.
    sessions: Vec<SocketSession>,
    last_session_id: usize,
    closing_socket: Option<ClosingSocket>,
    /// Oldest first.
    pub requests: VecDeque<InFlightRequest>,
}

impl LogicalConnection {
    pub fn new(server: SocketAddr, index: usize) -> Self {
        Self {
            server,
            index,
            sessions: Vec::with_capacity(1),
            last_session_id: 0,
            closing_socket: None,
            requests: VecDeque::new(),
        }
    }

    /// Returns the index of the client that `event` belongs to.
    pub fn get_client_index(event: SocketEvent) -> usize {
        event.token >> SESSION_BITS
    }

    /// Queues `request`, which the next [`drive_io`](Self::drive_io) sends. Returns only errors of
    /// the generator itself, such as port exhaustion.
    pub fn enqueue_request(
        &mut self,
        request: InFlightRequest,
        context: &ThreadContext,
        registry: &Registry,
    ) -> Result<()> {
        self.requests.push_back(request);
        self.assign_session(self.requests.len() - 1, context, registry)
            .map(drop)
    }

    /// Queues the request at `request_index` in the current session, which is opened if there is none.
    fn assign_session(
        &mut self,
        request_index: usize,
        context: &ThreadContext,
        registry: &Registry,
    ) -> Result<&SocketSession> {
        if (self.sessions.last()).is_none_or(|session| session.is_draining) {
            self.open_session(context, registry)?;
        }
        let session = self.sessions.last_mut().expect("a session is open");
        let request = &mut self.requests[request_index];
        request.session_id = session.id;
        session.codec.enqueue_request(request.id);
        Ok(session)
    }

    fn open_session(&mut self, context: &ThreadContext, registry: &Registry) -> Result<()> {
        self.last_session_id += 1;
        let id = self.last_session_id;
        let token = Token(self.index << SESSION_BITS | usize::from(id as u8));
        let socket =
            ClientSocket::connect(self.server, &context.exchange.protocol, registry, token);
        let socket = Arc::new(socket.context("the load generator cannot open a connection")?);
        let transport = ClientStream::new(socket.clone(), context.tls.as_ref())?;
        self.sessions.push(SocketSession {
            id,
            codec: codec::create_codec(transport, &context.exchange)?,
            socket,
            is_draining: false,
        });
        Ok(())
    }

    /// Moves the requests to a new socket if the TCP handshake is still pending, and returns whether it was.
    pub fn reconnect_if_pending(
        &mut self,
        context: &ThreadContext,
        registry: &Registry,
    ) -> Result<bool> {
        let is_pending = matches!(&*self.sessions, [session] if !session.socket.is_established());
        if is_pending {
            self.sessions.clear();
            for request_index in 0..self.requests.len() {
                self.assign_session(request_index, context, registry)?;
            }
        }
        Ok(is_pending)
    }

    pub fn record_event(&self, event: SocketEvent) {
        let sockets = self.sessions.iter().map(|session| &session.socket);
        let closing_socket = self.closing_socket.iter().map(|closing| &closing.socket);
        (sockets.chain(closing_socket)).for_each(|socket| socket.record_event(event));
    }

    /// Writes and reads until the sockets would block. Returns an error for an incorrect response,
    /// and if an external server has exited.
    pub fn drive_io(&mut self, context: &mut ThreadContext, registry: &Registry) -> Result<()> {
        // In reverse, because a session can be removed, and a new one appended.
        for session_index in (0..self.sessions.len()).rev() {
            self.drive_session(session_index, context, registry)?;
        }
        let buffer = &mut context.exchange.buffer;
        if let Some(closing_socket) = self
            .closing_socket
            .take_if(|socket| socket.poll_closed(buffer))
        {
            closing_socket.close_socket(&mut context.time_wait_budget);
        }
        Ok(())
    }

    fn drive_session(
        &mut self,
        session_index: usize,
        context: &mut ThreadContext,
        registry: &Registry,
    ) -> Result<()> {
        let session = &mut self.sessions[session_index];
        let state = (session.codec).drive_io(&mut context.exchange, &mut context.completions);
        let id = session.id;
        session.is_draining = !matches!(state, Ok(CodecState::Open));
        if session.socket.is_read_budget_exhausted() {
            session.socket.request_event(registry)?;
        }
        let unprocessed_ids = self.record_completions(context);
        match state {
            Err(ConnectionError::Fatal(error)) => return Err(error.into()),
            // Another process could bind the port next, and must not receive the load.
            Err(ConnectionError::Recoverable(failure))
                if context.is_external_server && failure.kind == FailureKind::ConnectionRefused =>
            {
                bail!("the server no longer listens")
            }
            Err(ConnectionError::Recoverable(failure)) => {
                self.sessions.remove(session_index);
                self.fail_requests(&failure, context, |request| {
                    request.session_id == id && !unprocessed_ids.contains(&request.id)
                });
            }
            Ok(CodecState::Finished) => self.close_session(session_index, true, context),
            Ok(_) if !context.keep_alive && self.requests.is_empty() => {
                self.close_session(session_index, false, context);
            }
            Ok(_) => {}
        }
        self.retry_requests(&unprocessed_ids, context, registry)
    }

    /// Moves completed requests to `context.outcomes`, and returns the IDs of the unprocessed
    /// requests.
    fn record_completions(&mut self, context: &mut ThreadContext) -> Vec<u64> {
        let mut unprocessed_ids = Vec::new();
        let mut has_response = false;
        for (request_id, completion) in context.completions.drain(..) {
            let result = match completion {
                Completion::Responded(response) => Ok(response),
                Completion::Failed(failure) => Err(failure),
                Completion::Unprocessed => {
                    unprocessed_ids.push(request_id);
                    continue;
                }
            };
            has_response |= result.is_ok();
            let request_index = (self.requests.iter()).position(|request| request.id == request_id);
            let request = request_index.and_then(|index| self.requests.remove(index));
            let request = request.expect("only a request in flight can complete");
            context.outcomes.push((request, result));
        }
        if has_response {
            (self.requests.iter_mut()).for_each(|request| request.retry_count = 0);
        }
        unprocessed_ids
    }

    fn retry_requests(
        &mut self,
        request_ids: &[u64],
        context: &mut ThreadContext,
        registry: &Registry,
    ) -> Result<()> {
        if request_ids.is_empty() {
            return Ok(());
        }
        self.fail_requests(&FailureKind::RetryLimit.into(), context, |request| {
            request.retry_count == MAX_RETRIES_WITHOUT_RESPONSE && request_ids.contains(&request.id)
        });
        let mut socket = None;
        for request_index in 0..self.requests.len() {
            if request_ids.contains(&self.requests[request_index].id) {
                self.requests[request_index].retry_count += 1;
                socket = Some(
                    self.assign_session(request_index, context, registry)?
                        .socket
                        .clone(),
                );
            }
        }
        Ok(socket.map_or(Ok(()), |socket| socket.request_event(registry))?)
    }

    fn fail_requests(
        &mut self,
        failure: &RequestFailure,
        context: &mut ThreadContext,
        predicate: impl Fn(&InFlightRequest) -> bool,
    ) {
        for _ in 0..self.requests.len() {
            let request = self
                .requests
                .pop_front()
                .expect("the loop is bounded by the queue's length");
            match predicate(&request) {
                true => context.outcomes.push((request, Err(failure.clone()))),
                false => self.requests.push_back(request),
            }
        }
    }

    /// Gracefully closes the session at `session_index`, which has no request in flight.
    fn close_session(
        &mut self,
        session_index: usize,
        is_announced: bool,
        context: &mut ThreadContext,
    ) {
        let mut session = self.sessions.remove(session_index);
        let expectation = session.codec.send_shutdown();
        let server_close = match is_announced {
            true => ServerCloseExpectation::Announced,
            false => expectation,
        };
        let budget = &mut context.time_wait_budget;
        if let Some(previous) = self.closing_socket.take() {
            previous.close_socket(budget);
        }
        self.closing_socket = ClosingSocket::start_shutdown(session.socket, server_close, budget);
    }

    /// Stops waiting for a server that was expected to close a socket first.
    pub fn close_timed_out_socket(&mut self, now: Instant, context: &mut ThreadContext) {
        if let Some(closing_socket) = self
            .closing_socket
            .take_if(|socket| socket.is_timed_out(now))
        {
            closing_socket.close_socket(&mut context.time_wait_budget);
        }
    }

    /// See [`ClientSocket::flush_delayed_ack`].
    pub fn flush_delayed_acks(&self) {
        for session in &self.sessions {
            session.socket.flush_delayed_ack();
        }
    }

    pub fn is_closing(&self) -> bool {
        self.closing_socket.is_some()
    }

    /// Fails every request in flight, and resets their sockets so that no late response can arrive.
    pub fn abort_requests(&mut self, kind: FailureKind, context: &mut ThreadContext) {
        self.sessions.clear();
        self.fail_requests(&kind.into(), context, |_| true);
    }
}
