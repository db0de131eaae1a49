//! HTTP/2 on the h2 crate, with a stream for each request in flight. h2's futures are polled directly
//! at each event of the socket, so that the generator needs no subject's scheduler.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use anyhow::Context as _;
use bytes::Bytes;
use h2::client::{Builder, Connection, ResponseFuture, SendRequest};
use h2::{Reason, RecvStream};
use http::Request;
use http::header::{CONTENT_ENCODING, HeaderValue, LOCATION};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::http2_request::Http2Head;
use crate::SensitiveError;
use crate::closing::ServerCloseExpectation;
use crate::codec::{
    Codec, CodecState, Completion, Exchange, ExpectedResponse, ResponseHead, ResponseValidator,
};
use crate::error::{ConnectionError, FailureKind, RequestFailure};
use crate::socket::ClientSocket;
use crate::stream::ClientStream;

/// The flow-control window, which is large enough never to throttle a server. Memory is bounded by
/// the socket's read budget instead, since all data is consumed after each read.
const WINDOW_SIZE: u32 = 1 << 30;
/// The maximum number of streams that are opened before the server has sent its limit. RFC 9113
/// 6.5.2 recommends that servers allow at least this many.
const INITIAL_MAX_STREAMS: usize = 100;

type HandshakeFuture =
    dyn Future<Output = Result<(SendRequest<Bytes>, Connection<ClientStream>), h2::Error>> + Send;

enum Http2State {
    Opening(Pin<Box<HandshakeFuture>>),
    Open(Box<Connection<ClientStream>>),
}

struct Http2Codec {
    state: Http2State,
    /// Present from the handshake until the client shuts the connection down.
    sender: Option<SendRequest<Bytes>>,
    socket: Arc<ClientSocket>,
    /// One for each kind of request.
    heads: Vec<Http2Head>,
    /// The IDs of the requests that have no stream yet.
    queued_ids: VecDeque<u64>,
    streams: Vec<Http2Stream>,
}

struct Http2Stream {
    request_id: u64,
    kind_index: usize,
    head: ResponseFuture,
    /// Present once the head has arrived.
    body: Option<(RecvStream, ResponseValidator)>,
}

impl Http2Stream {
    /// Validates the received data. Returns `Ready` at the end of the body, or with the stream's
    /// error.
    fn poll_response(
        &mut self,
        expected: &mut ExpectedResponse,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Result<Completion, h2::Error>, SensitiveError>> {
        let (body_stream, validator) = match &mut self.body {
            Some(body) => body,
            None => {
                let response = match ready!(Pin::new(&mut self.head).poll(cx)) {
                    Ok(response) => response,
                    Err(error) => return Poll::Ready(Ok(Err(error))),
                };
                let get_header = |name| response.headers().get(name).map(HeaderValue::as_bytes);
                let head = ResponseHead {
                    status: response.status().into(),
                    content_encoding: get_header(CONTENT_ENCODING),
                    location: get_header(LOCATION),
                };
                let validator = ResponseValidator::new(self.request_id, head, expected);
                self.body.insert((response.into_body(), validator))
            }
        };
        while let Some(data) = ready!(body_stream.poll_data(cx)) {
            let released = data.and_then(|data| {
                body_stream.flow_control().release_capacity(data.len())?;
                Ok(data)
            });
            match released {
                Ok(data) => validator.push_body(&data, expected)?,
                Err(error) => return Poll::Ready(Ok(Err(error))),
            }
        }
        let (_, validator) = self.body.take().expect("the head has arrived");
        Poll::Ready(validator.finish_validation(expected).map(Ok))
    }

    /// Whether `error` guarantees that the server did not process the request (RFC 9113 8.7). h2
    /// reports a GOAWAY's error only for the streams above its last stream ID.
    fn is_unprocessed(&self, error: &h2::Error) -> bool {
        let is_refused = error.is_reset() && error.reason() == Some(Reason::REFUSED_STREAM);
        self.body.is_none() && (is_refused || is_graceful_go_away(error))
    }
}

fn is_graceful_go_away(error: &h2::Error) -> bool {
    error.is_go_away() && error.reason() == Some(Reason::NO_ERROR)
}

/// Creates the codec that sends the requests of `exchange` over HTTP/2 on `transport`.
pub fn create_http2_codec(
    transport: ClientStream,
    exchange: &Exchange,
) -> anyhow::Result<Box<dyn Codec>> {
    let codec = Http2Codec::new(transport, exchange).context("the request is not valid HTTP")?;
    Ok(Box::new(codec))
}

impl Http2Codec {
    fn new(transport: ClientStream, exchange: &Exchange) -> Result<Self, http::Error> {
        let heads = (exchange
            .protocol
            .list_calls()
            .into_iter()
            .zip(&*exchange.requests))
        .map(|(call, template)| Http2Head::new(call, template))
        .collect::<Result<_, _>>()?;
        let socket = transport.socket().clone();
        let handshake = Builder::new()
            .initial_window_size(WINDOW_SIZE)
            .initial_connection_window_size(WINDOW_SIZE)
            .initial_max_send_streams(INITIAL_MAX_STREAMS)
            .enable_push(false)
            .handshake(transport);
        Ok(Self {
            state: Http2State::Opening(Box::pin(handshake)),
            sender: None,
            socket,
            heads,
            queued_ids: VecDeque::new(),
            streams: Vec::new(),
        })
    }

    /// Opens streams for queued requests, and lets h2 write and read. Returns the state of the
    /// connection, regardless of the state of its streams.
    fn drive_connection(
        &mut self,
        exchange: &Exchange,
        cx: &mut Context<'_>,
    ) -> Result<CodecState, h2::Error> {
        if let Http2State::Opening(handshake) = &mut self.state
            && let Poll::Ready((sender, connection)) = handshake.as_mut().poll(cx)?
        {
            self.sender = Some(sender);
            self.state = Http2State::Open(connection.into());
        }
        let Http2State::Open(connection) = &mut self.state else {
            return Ok(CodecState::Open);
        };
        loop {
            while let Some(&request_id) = self.queued_ids.front()
                && let Some(sender) = &mut self.sender
                && let Poll::Ready(Ok(())) = sender.poll_ready(cx)
            {
                let kind_index = exchange.select_kind(request_id);
                let (head, body) = self.heads[kind_index]
                    .render_request(&exchange.requests[kind_index], request_id)
                    .expect("the planner validates a request, and its values are escaped");
                let head = send_request(sender, head, body)?;
                self.queued_ids.pop_front();
                self.streams.push(Http2Stream {
                    request_id,
                    kind_index,
                    head,
                    body: None,
                });
            }
            let is_closed = Pin::new(&mut **connection).poll(cx)?.is_ready();
            // Once the server has sent GOAWAY, the sender returns it as its error.
            let readiness = self.sender.as_mut().map(|sender| sender.poll_ready(cx));
            match readiness {
                Some(Poll::Ready(Err(error))) if !is_graceful_go_away(&error) => return Err(error),
                _ if is_closed => return Ok(CodecState::Finished),
                Some(Poll::Ready(Err(_))) | None => return Ok(CodecState::Draining),
                // h2 accepts a request only once it has opened the stream of the previous request.
                Some(Poll::Ready(Ok(()))) if !self.queued_ids.is_empty() => {}
                Some(_) => return Ok(CodecState::Open),
            }
        }
    }

    fn classify_error(&self, error: &h2::Error) -> ConnectionError {
        let kind = match error {
            _ if error.is_io() => {
                let socket_error = self.socket.first_error.get().cloned();
                return socket_error.unwrap_or(FailureKind::ConnectionClosed.into());
            }
            _ if !error.is_remote() => FailureKind::Http2Protocol,
            _ if error.is_reset() => FailureKind::StreamReset,
            _ if is_graceful_go_away(error) => FailureKind::ConnectionClosed,
            _ => FailureKind::GoAway,
        };
        ConnectionError::Recoverable(RequestFailure::new(kind, error))
    }

    /// Validates the data of every stream, and completes the streams that have ended.
    fn poll_streams(
        &mut self,
        expected: &mut [ExpectedResponse],
        completions: &mut Vec<(u64, Completion)>,
        cx: &mut Context<'_>,
    ) -> Result<(), ConnectionError> {
        let mut index = 0;
        while index < self.streams.len() {
            let stream = &mut self.streams[index];
            let Poll::Ready(result) = stream.poll_response(&mut expected[stream.kind_index], cx)?
            else {
                index += 1;
                continue;
            };
            let stream = self.streams.remove(index);
            let completion = match result {
                Ok(completion) => completion,
                Err(error) if stream.is_unprocessed(&error) => Completion::Unprocessed,
                Err(error) => match self.classify_error(&error) {
                    ConnectionError::Recoverable(failure) => Completion::Failed(failure),
                    fatal @ ConnectionError::Fatal(_) => return Err(fatal),
                },
            };
            completions.push((stream.request_id, completion));
        }
        Ok(())
    }
}

fn send_request(
    sender: &mut SendRequest<Bytes>,
    head: Request<()>,
    body: Vec<Bytes>,
) -> Result<ResponseFuture, h2::Error> {
    let mut remaining_count = body.len();
    let (response, mut body_sender) = sender.send_request(head, remaining_count == 0)?;
    for part in body {
        remaining_count -= 1;
        body_sender.send_data(part, remaining_count == 0)?;
    }
    Ok(response)
}

impl Codec for Http2Codec {
    fn enqueue_request(&mut self, request_id: u64) {
        self.queued_ids.push_back(request_id);
    }

    fn drive_io(
        &mut self,
        exchange: &mut Exchange,
        completions: &mut Vec<(u64, Completion)>,
    ) -> Result<CodecState, ConnectionError> {
        let cx = &mut Context::from_waker(Waker::noop());
        let was_readable = self.socket.is_readable();
        let state = match self.drive_connection(exchange, cx) {
            Err(error) if is_graceful_go_away(&error) => Ok(CodecState::Finished),
            state => state.map_err(|error| self.classify_error(&error)),
        };
        if was_readable || !matches!(state, Ok(CodecState::Open)) {
            self.poll_streams(&mut exchange.expected, completions, cx)?;
        }
        let state = state?;
        if state == CodecState::Open {
            return Ok(state);
        }
        let unsent_ids = self.queued_ids.drain(..);
        completions.extend(unsent_ids.map(|request_id| (request_id, Completion::Unprocessed)));
        match state {
            _ if self.streams.is_empty() => Ok(CodecState::Finished),
            CodecState::Draining => Ok(state),
            _ => Err(FailureKind::ConnectionClosed.into()),
        }
    }

    fn send_shutdown(&mut self) -> ServerCloseExpectation {
        // Without a sender and streams, h2 sends GOAWAY and shuts the transport down.
        self.sender = None;
        if let Http2State::Open(connection) = &mut self.state {
            let cx = &mut Context::from_waker(Waker::noop());
            // Every request has completed, so an error affects none.
            drop(Pin::new(&mut **connection).poll(cx));
        }
        ServerCloseExpectation::Likely
    }
}

/// No waker is registered: the connection is polled again at each event of its socket.
impl AsyncRead for ClientStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        // The buffer has to be zeroed for a read, which is skipped if the read would block.
        let has_plaintext = self.has_plaintext();
        if !self.socket().is_readable() && !has_plaintext {
            return Poll::Pending;
        }
        match self.read_some(buffer.initialize_unfilled()) {
            Ok(None) => Poll::Pending,
            Ok(Some(bytes)) => {
                let length = bytes.len();
                buffer.advance(length);
                Poll::Ready(Ok(()))
            }
            Err(error) => {
                self.socket().first_error.get_or_init(|| error);
                Poll::Ready(Err(ErrorKind::Other.into()))
            }
        }
    }
}

impl AsyncWrite for ClientStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        (self.try_write(bytes)).map_or(Poll::Pending, |length| Poll::Ready(Ok(length)))
    }

    fn poll_flush(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self.flush_records() {
            true => Poll::Ready(Ok(())),
            false => Poll::Pending,
        }
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.send_close_notify();
        Poll::Ready(Ok(()))
    }
}
