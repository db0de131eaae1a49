//! A bounded pool of hyper's HTTP/1.1 connections to one upstream. hyper-util's client is unbounded
//! and requires `Send`, so every runtime uses this pool instead.

use std::marker::PhantomData;
use std::net::SocketAddr;
use std::sync::{Mutex, MutexGuard, PoisonError};

use async_lock::Semaphore;
use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{HOST, HeaderValue};
use hyper::{Request, Uri};
use runoff_workload::{FutureExt, Params, Result};

use super::server::Bridge;

type RequestSender = SendRequest<Empty<Bytes>>;

pub struct ConnectionPool<B> {
    address: SocketAddr,
    runtime_settings: &'static Params,
    /// One permit per allowed connection. Each call waits for a permit, so a slow upstream cannot
    /// make the pool grow.
    permits: Semaphore,
    /// The idle connections, which are reused in LIFO order.
    idle_senders: Mutex<Vec<RequestSender>>,
    bridge: PhantomData<fn(B)>,
}

impl<B: Bridge> ConnectionPool<B> {
    pub fn new(
        address: SocketAddr,
        max_connections: usize,
        runtime_settings: &'static Params,
    ) -> Self {
        Self {
            address,
            runtime_settings,
            permits: Semaphore::new(max_connections),
            idle_senders: Mutex::default(),
            bridge: PhantomData,
        }
    }

    /// Sends a GET request for `path`, and returns the response body. If the future is dropped,
    /// hyper closes the connection that it was using.
    pub async fn fetch_body(&self, path: Uri) -> Result<Bytes> {
        let _permit = self.permits.acquire().await;
        let mut sender = self.acquire_sender().await?;
        let mut request = Request::new(Empty::new());
        *request.uri_mut() = path;
        (request.headers_mut()).insert(HOST, HeaderValue::from_static("upstream"));
        let response = sender.send_request(request).await?;
        let status = response.status();
        let body = response.into_body().collect().await?.to_bytes();
        self.lock_idle_senders().push(sender);
        anyhow::ensure!(
            status.is_success(),
            "the upstream responded with status {status}"
        );
        Ok(body)
    }

    async fn acquire_sender(&self) -> Result<RequestSender> {
        let pop_idle_sender = || self.lock_idle_senders().pop();
        while let Some(mut sender) = pop_idle_sender() {
            if sender.ready().await.is_ok() {
                return Ok(sender);
            }
        }
        // Connecting is rare, and its future would enlarge every request's future if it were not
        // boxed.
        Box::pin(self.open_connection()).await
    }

    async fn open_connection(&self) -> Result<RequestSender> {
        let stream = B::wrap_plain_stream(B::connect(self.address).await?, self.runtime_settings)?;
        let (sender, connection) = http1::handshake(stream).await?;
        // A connection error is also returned to the call that it aborts.
        B::detach(B::spawn(connection.map(drop)));
        Ok(sender)
    }

    fn lock_idle_senders(&self) -> MutexGuard<'_, Vec<RequestSender>> {
        self.idle_senders
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}
