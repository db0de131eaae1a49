//! The parameters, the messages and the plan of `web/gateway`. Users set the parameters to match
//! their own gateway, to see whether the runtime affects its performance. The request handler is in
//! `generic/gateway_handler.rs`.

use std::io::Write;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, ensure};
use runoff_workload::call::{Call, Text, WeightedCall};
use runoff_workload::data_file::{Access, Cache, DataFile, Use};
use runoff_workload::jobs::server::{
    BALANCE, DEADLINE, OBJECTIVE, PERCENTILE, connections, duration, lengthen_for_mix, rate,
    usual_duration,
};
use runoff_workload::jobs::web::{self, DEPTH, KEEP_ALIVE, PROTOCOL, TLS};
use runoff_workload::log::{self, Durability, Log};
use runoff_workload::{
    About, BackEnd, Case, Category, Job, Kind, Param, Params, Plan, PoolCpus, Protocol, Result,
    Workers, payload,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::http::HttpServerSettings;

/// The length of a line of the audit log, in bytes.
const LOG_LINE_LENGTH: usize = 128;

/// The start of the path of an item read, which its id follows.
pub const ITEM_PATH_PREFIX: &str = "/items/";
pub const DOWNLOAD_PATH: &str = "/download";

/// The job `web/gateway`.
pub struct Gateway {
    pub(crate) settings: HttpServerSettings,
    pub(crate) upstream_address: SocketAddr,
    pub(crate) call_count: usize,
    pub(crate) fan_out: bool,
    pub(crate) timeout: Duration,
    /// The maximum number of connections to the upstream, per worker.
    pub(crate) max_connections_per_worker: usize,
    /// One audit log per worker. Empty if logging is disabled.
    pub(crate) logs: Vec<Log>,
    /// The file that downloads read, as one block. `None` if there are no downloads.
    pub(crate) download: Option<Access>,
}

/// The request body. Any JSON object is accepted, so that external load tools need no special body.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct OrderRequest {
    pub id: Value,
    pub items: Vec<OrderItem>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct OrderItem {
    sku: String,
    quantity: u32,
}

/// The body of the upstream's response.
#[derive(Deserialize)]
pub struct StockResponse<'a> {
    pub path: &'a str,
    pub stock: u64,
}

/// The body of the response to an item read.
#[derive(Serialize)]
pub struct ItemResponse {
    pub stock: u64,
}

/// The response body. It is correct only if the whole request was parsed and every upstream call
/// returned.
#[derive(Serialize)]
pub struct OrderResponse {
    id: Value,
    items: usize,
    quantity: u64,
    stock: u64,
}

impl OrderResponse {
    pub fn new(OrderRequest { id, items }: OrderRequest, stock: u64) -> Self {
        let items_with_sku = items.iter().filter(|item| !item.sku.is_empty());
        Self {
            id,
            items: items.len(),
            quantity: items_with_sku.map(|item| u64::from(item.quantity)).sum(),
            stock,
        }
    }

    /// Formats the audit log line, truncated or padded to [`LOG_LINE_LENGTH`].
    pub fn format_log_line(&self) -> [u8; LOG_LINE_LENGTH] {
        let mut line = [b' '; LOG_LINE_LENGTH];
        let Self {
            id,
            items,
            quantity,
            stock,
        } = self;
        write!(&mut line[..], "{items} {quantity} {stock} {id}").ok();
        line[LOG_LINE_LENGTH - 1] = b'\n';
        line
    }
}

/// Creates a request body of exactly `size` bytes, and the expected response body after
/// `call_count` upstream calls.
fn create_bodies(size: usize, call_count: u64) -> (Text, Text) {
    let start = r#"{"id":""#;
    let middle = r#"","items":["#;
    let end = "]}";
    let items_size = size - start.len() - Text::DIGITS - middle.len() - end.len();
    let format_item =
        |index: usize| format!(r#"{{"sku":"A{index:07}","quantity":{}}}"#, index % 9 + 1);
    let item_count = (items_size + 1) / (format_item(0).len() + 1);
    let items = Vec::from_iter((0..item_count).map(format_item)).join(",");
    let quantity: usize = (0..item_count).map(|index| index % 9 + 1).sum();
    let stock = call_count * BackEnd::STOCK;
    let receipt = format!(r#"","items":{item_count},"quantity":{quantity},"stock":{stock}}}"#);
    let order = format!(
        "{middle}{items}{}{end}",
        " ".repeat(items_size - items.len())
    );
    (
        Text::numbered(start, &order),
        Text::numbered(start, &receipt),
    )
}

/// The percentages of orders, item reads and downloads.
fn list_weights(params: &Params) -> [u64; 3] {
    let [reads, downloads] = ["reads", "downloads"].map(|name| params.number(name));
    [100_u64.saturating_sub(reads + downloads), reads, downloads]
}

fn create_protocol(case: &Case) -> Result<Protocol> {
    let params = &case.params;
    let [order_weight, read_weight, download_weight] = list_weights(params);
    ensure!(
        read_weight + download_weight <= 100,
        "reads and downloads are percentages, and their sum is over 100; lower one of them"
    );
    let (body, receipt) = create_bodies(params.size("size"), params.number("calls"));
    let order = Call {
        method: "POST".into(),
        headers: vec![("content-type".into(), "application/json".into())],
        body,
        ..web::create_call(case, receipt)
    };
    if order_weight == 100 {
        return Ok(Protocol::Web(order.into()));
    }
    let item = serde_json::to_vec(&ItemResponse {
        stock: BackEnd::STOCK,
    })?;
    let read = Call {
        path: format!("{ITEM_PATH_PREFIX}{{random:1..1000000}}"),
        line_files: Some(Default::default()),
        ..web::create_call(case, Text::fixed(item))
    };
    let download = Call {
        path: DOWNLOAD_PATH.into(),
        ..web::create_call(case, Text::fixed(payload(params.size("download_size"))))
    };
    let requests = [
        ("order", order_weight, order),
        ("read", read_weight, read),
        ("download", download_weight, download),
    ];
    Ok(Protocol::Mix(
        (requests.into_iter().filter(|&(_, weight, _)| weight > 0))
            .map(|(name, weight, call)| WeightedCall {
                name: name.into(),
                weight,
                is_stored: call.method == "POST",
                call,
            })
            .collect(),
    ))
}

/// Fills the last data file of `case` with the download, and removes that file from `case`.
fn create_download(case: &mut Case) -> Result<Access> {
    let access = Access {
        path: case.further_files.pop().unwrap_or(case.file.clone()),
        direct: false,
        block: case.params.size("download_size"),
    };
    let mut file = access.open()?;
    file.write_all(&payload(access.block))?;
    file.sync_all()?;
    Ok(access)
}

fn parse_durability(case: &Case) -> Option<Durability> {
    match case.params.word("log") {
        "none" => None,
        "write" => Some(Durability::NoSync),
        _ => Some(Durability::GroupCommit),
    }
}

impl Job for Gateway {
    const ABOUT: About = About {
        name: "web/gateway",
        measures: "A model of your API gateway, on hyper. It parses a JSON order, calls a mock \
                   HTTP/1.1 upstream through a pool of connections under a timeout, appends to an \
                   audit log, and responds with JSON. A request that times out counts as failed. An \
                   item read makes one such call, and a download reads a cached file.",
        leaves_out: "Authentication, retries, TLS to the upstream, and opening the downloaded file. Workers that share \
                     their tasks share one pool, and otherwise each has its own.",
        operation: "request",
        workers: Workers::Any,
        params: &[
            PROTOCOL,
            TLS,
            KEEP_ALIVE,
            DEPTH,
            Param::new(
                "size",
                Kind::Bytes("40B", "1MiB"),
                "1KiB",
                "the length of a request's body",
            ),
            Param::new(
                "calls",
                Kind::Count("0", "32"),
                "2",
                "calls to the upstream for a request",
            ),
            Param::new("fan_out", Kind::FLAG, "no", "whether the calls overlap"),
            Param::new(
                "delay",
                Kind::Time("0s", "10s"),
                "500us",
                "the response time of the upstream",
            ),
            Param::new(
                "timeout",
                Kind::Time("100us", "5s"),
                "1s",
                "the timeout for all calls of a request, including any wait for a connection",
            ),
            Param::new(
                "pool",
                Kind::Count("1", "10k"),
                "256",
                "the maximum number of connections to the upstream, per worker",
            ),
            Param::new(
                "log",
                Kind::Choice(&["none", "write", "group"]),
                "write",
                "what a response waits for: nothing, the write of its audit line, or also one fdatasync for all waiting requests",
            ),
            Param::new(
                "reads",
                Kind::Count("0", "100"),
                "0",
                "the percentage of requests that read an item from the upstream",
            ),
            Param::new(
                "downloads",
                Kind::Count("0", "100"),
                "0",
                "the percentage of requests that download a file",
            ),
            Param::new(
                "download_size",
                Kind::Bytes("1B", "16MiB"),
                "256KiB",
                "the length of that file",
            ),
            connections("64"),
            BALANCE,
            rate("4000"),
            duration("100ms").depending(|params| {
                let depth = params.number(DEPTH.name) * (1 + params.number("calls"));
                Some(lengthen_for_mix(
                    usual_duration(params, depth)?,
                    params,
                    &list_weights(params),
                ))
            }),
            OBJECTIVE,
            PERCENTILE,
            DEADLINE,
        ],
    };
    const CATEGORY: Option<Category> = Some(Category::HttpStack);

    fn new(case: &Case) -> Result<Self> {
        let mut log_case = case.clone();
        let download =
            (case.params.number("downloads") > 0).then(|| create_download(&mut log_case));
        let logs = parse_durability(case)
            .map(|durability| Log::create_logs(&log_case, LOG_LINE_LENGTH, durability));
        Ok(Self {
            settings: HttpServerSettings::new(case)?,
            upstream_address: case
                .back_end
                .context("web/gateway needs the address of a mock backend")?,
            call_count: case.params.size("calls"),
            fan_out: case.params.flag("fan_out"),
            timeout: case.params.time("timeout"),
            max_connections_per_worker: case.params.size("pool"),
            logs: logs.transpose()?.unwrap_or_default(),
            download: download.transpose()?,
        })
    }

    fn plan(case: &Case) -> Result<Plan> {
        let params = &case.params;
        let call_count = params.number("calls");
        let mut plan = web::create_plan(case, create_protocol(case)?)?;
        let total_delay = params.time("delay") * call_count as u32;
        plan.lasts = plan.lasts.max(total_delay.min(params.time("timeout")));
        let max_connections = params.number("pool") * case.workers as u64;
        plan.needs.descriptors += max_connections.min(plan.needs.tasks * call_count);
        plan.back_end = Some(BackEnd::Upstream(params.time("delay")));
        if parse_durability(case).is_some() {
            plan = log::add_logs_to_plan(plan, case, 1, LOG_LINE_LENGTH);
        }
        if params.number("downloads") > 0 {
            let size = params.number("download_size");
            let files = plan.needs.file.get_or_insert(DataFile {
                size,
                cache: Cache::Warm,
                used: Use::Append,
                count: 0,
            });
            files.count += 1;
            files.size = files.size.max(size);
            // Each download in flight has a descriptor, its buffer and the response's body.
            plan.needs.descriptors += plan.needs.tasks;
            plan.needs.memory += 2 * size * plan.needs.tasks;
            plan = plan.pool(PoolCpus::SpareIfAny);
        }
        Ok(plan)
    }

    fn after_load(&self) -> Result<Option<u64>> {
        let record_count = log::verify_logs(&self.logs)?;
        Ok((!self.logs.is_empty()).then_some(record_count))
    }

    fn certificate(&self) -> Option<Vec<u8>> {
        self.settings.certificate.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn creates_request_of_exact_size_with_matching_response() {
        for size in (40..200).chain([1 << 10, 1 << 20]) {
            let (order, receipt) = create_bodies(size, 3);
            assert_eq!(order.bytes.len(), size);
            let actual = OrderResponse::new(serde_json::from_slice(&order.bytes).unwrap(), 21);
            assert_eq!(serde_json::to_vec(&actual).unwrap(), receipt.bytes);
        }
    }
}
