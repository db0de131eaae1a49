//! An ordinary axum service, which prices and signs orders, and serves items and a catalogue.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use axum::body::Bytes;
use axum::extract::{Path, Request, State};
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use axum::{Json, Router};
use clap::Parser;
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

const CATALOGUE_SIZE: usize = 256 << 10;
/// The number of connections to a simulated database, and the time for which a query holds one.
const DATABASE_CONNECTION_COUNT: usize = 8;
const QUERY_TIME: Duration = Duration::from_millis(3);

#[derive(Clone, Copy, Parser)]
struct ServerOptions {
    #[arg(long, default_value_t = 3000)]
    port: u16,
    /// How many times an order is hashed for its signature
    #[arg(long, default_value_t = 500)]
    hashes: u32,
    /// The time in milliseconds for which housekeeping blocks a worker, five times per second
    #[arg(long, default_value_t = 0)]
    housekeeping: u64,
    /// How many requests for /stock may be in progress. Further ones get status 503
    #[arg(long, default_value_t = Semaphore::MAX_PERMITS)]
    max_queue: usize,
}

#[derive(Deserialize, Hash)]
struct Order {
    id: String,
    items: Vec<OrderItem>,
}

#[derive(Deserialize, Hash)]
struct OrderItem {
    sku: String,
    count: u16,
    cents: u32,
}

#[derive(Serialize)]
struct Receipt {
    id: String,
    cents: u64,
    signature: u64,
}

#[derive(Serialize)]
struct Item {
    id: u64,
    name: String,
    cents: u64,
}

async fn get_item(Path(id): Path<u64>) -> Json<Item> {
    Json(Item {
        id,
        name: format!("Item {id}"),
        cents: 100 + id % 900,
    })
}

async fn query_stock(State(database): State<Arc<Semaphore>>) -> &'static str {
    let _connection = database.acquire().await;
    tokio::time::sleep(QUERY_TIME).await;
    "7"
}

async fn shed_load(
    State(queue): State<Arc<Semaphore>>,
    request: Request,
    next: Next,
) -> Result<Response, StatusCode> {
    let _permit = queue
        .try_acquire()
        .map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
    Ok(next.run(request).await)
}

async fn price_order(
    State(options): State<ServerOptions>,
    Json(order): Json<Order>,
) -> Json<Receipt> {
    let mut hasher = DefaultHasher::new();
    (0..options.hashes).for_each(|_| order.hash(&mut hasher));
    let prices = order
        .items
        .iter()
        .map(|item| u64::from(item.count) * u64::from(item.cents));
    Json(Receipt {
        cents: prices.sum(),
        id: order.id,
        signature: hasher.finish(),
    })
}

async fn run_housekeeping(blocking_time: Duration) {
    let mut ticker = tokio::time::interval(Duration::from_millis(200));
    loop {
        ticker.tick().await;
        thread::sleep(blocking_time);
    }
}

fn main() -> io::Result<()> {
    let options = ServerOptions::parse();
    let catalogue = Bytes::from(vec![b'x'; CATALOGUE_SIZE]);
    let stock_handler = get(query_stock)
        .with_state(Arc::new(Semaphore::new(DATABASE_CONNECTION_COUNT)))
        .layer(middleware::from_fn_with_state(
            Arc::new(Semaphore::new(options.max_queue)),
            shed_load,
        ));
    let app = Router::new()
        .route("/", get(async || "ok"))
        .route("/items/{id}", get(get_item))
        .route("/orders", post(price_order))
        .route("/catalogue", get(async move || catalogue))
        .route("/stock", stock_handler)
        .with_state(options);
    tokio::runtime::Runtime::new()?.block_on(async {
        tokio::spawn(run_housekeeping(Duration::from_millis(
            options.housekeeping,
        )));
        let listener = TcpListener::bind(("127.0.0.1", options.port)).await?;
        // Nagle's algorithm would delay the end of some downloads by 40 ms.
        axum::serve(
            listener.tap_io(|stream| drop(stream.set_nodelay(true))),
            app,
        )
        .await
    })
}
