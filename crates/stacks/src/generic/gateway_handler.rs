//! The handler of `web/gateway`.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use anyhow::ensure;
use bytes::Bytes;
use futures_util::future::try_join_all;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper::{Request, StatusCode};
use runoff_workload::Result;
use runoff_workload::data_file::Access;
use runoff_workload::log::Log;

use super::api::File;
use super::connection_pool::ConnectionPool;
use super::server::Bridge;
use crate::gateway::{
    DOWNLOAD_PATH, Gateway, ITEM_PATH_PREFIX, ItemResponse, OrderRequest, OrderResponse,
    StockResponse,
};
use crate::http::{HttpError, HttpResponse, create_json_response};

const MAX_BODY_SIZE: usize = 1 << 20;

/// The state that all requests of one root task share.
pub struct GatewayHandler<B: Bridge> {
    pub gateway: &'static Gateway,
    pub pool: &'static ConnectionPool<B>,
    pub log: Option<&'static Log>,
    /// The ID of the next upstream call. IDs make a response to another call detectable.
    pub next_call_id: AtomicU64,
    /// The open handles of the downloaded file that no request is using.
    pub idle_files: Mutex<Vec<B::File>>,
}

impl<B: Bridge> GatewayHandler<B> {
    pub async fn handle_request(
        &'static self,
        request: Request<Incoming>,
    ) -> Result<HttpResponse, HttpError> {
        if request.uri().path() == DOWNLOAD_PATH
            && let Some(access) = &self.gateway.download
        {
            // Its future would enlarge that of every other request.
            let result = Box::pin(self.read_download(access)).await;
            let describe_error = |error| {
                HttpError::new(
                    StatusCode::INTERNAL_SERVER_ERROR,
                    format!("cannot read the file: {error}"),
                )
            };
            return Ok(HttpResponse::new(result.map_err(describe_error)?.into()));
        }
        let order = match request.uri().path().starts_with(ITEM_PATH_PREFIX) {
            true => None,
            false => Some(parse_order(&read_body(request.into_body()).await?)?),
        };
        let call_count = order.as_ref().map_or(1, |_| self.gateway.call_count);
        let timeout = self.gateway.timeout;
        let stock =
            match B::timeout_at(Instant::now() + timeout, self.fetch_total_stock(call_count)).await
            {
                Some(Ok(stock)) => stock,
                Some(Err(error)) => {
                    let message = format!("a call to the upstream failed: {error:#}");
                    return Err(HttpError::new(StatusCode::BAD_GATEWAY, message));
                }
                None => {
                    let message =
                        format!("the upstream took longer than the timeout of {timeout:?}");
                    return Err(HttpError::new(StatusCode::GATEWAY_TIMEOUT, message));
                }
            };
        let Some(order) = order else {
            return Ok(create_json_response(&ItemResponse { stock }));
        };
        let receipt = OrderResponse::new(order, stock);
        if let Some(log) = self.log {
            let append_future = log.append(&receipt.format_log_line());
            append_future.await;
        }
        Ok(create_json_response(&receipt))
    }

    async fn read_download(&self, access: &Access) -> std::io::Result<Bytes> {
        let lock_idle_files = || {
            self.idle_files
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
        };
        let idle_file = lock_idle_files().pop();
        let mut file = match idle_file {
            Some(file) => file,
            None => B::File::open(access).await?,
        };
        let bytes = Bytes::copy_from_slice(file.read_at(0).await?);
        lock_idle_files().push(file);
        Ok(bytes)
    }

    async fn fetch_total_stock(&self, call_count: usize) -> Result<u64> {
        let calls = 0..call_count;
        if self.gateway.fan_out {
            let calls = Vec::from_iter(calls.map(|_| self.fetch_stock()));
            return Ok(try_join_all(calls).await?.iter().sum());
        }
        let mut sum = 0;
        for _ in calls {
            sum += self.fetch_stock().await?;
        }
        Ok(sum)
    }

    async fn fetch_stock(&self) -> Result<u64> {
        let path = format!("/stock/{}", self.next_call_id.fetch_add(1, Relaxed));
        let body = self.pool.fetch_body(path.parse()?).await?;
        let response: StockResponse = serde_json::from_slice(&body)?;
        ensure!(
            response.path == path,
            "the upstream's response belongs to another call"
        );
        Ok(response.stock)
    }
}

async fn read_body(body: Incoming) -> Result<Bytes, HttpError> {
    match Limited::new(body, MAX_BODY_SIZE).collect().await {
        Ok(body) => Ok(body.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => {
            let message = "the body is over 1 MiB; send a smaller one".into();
            Err(HttpError::new(StatusCode::PAYLOAD_TOO_LARGE, message))
        }
        Err(error) => Err(HttpError::new(StatusCode::BAD_REQUEST, error.to_string())),
    }
}

/// Parses a request body. An empty body is an empty order, so that a tool that only sends GET can
/// load the gateway.
fn parse_order(body: &[u8]) -> Result<OrderRequest, HttpError> {
    if body.is_empty() {
        return Ok(OrderRequest::default());
    }
    serde_json::from_slice(body).map_err(|error| {
        let message = format!("the body is not an order in JSON: {error}");
        HttpError::new(StatusCode::BAD_REQUEST, message)
    })
}
