//! `mixed/service`: a server that computes and calls a database. Users set its parameters to match
//! their own service, to see whether the runtime affects it.

use std::hint::black_box;
use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};

use crate::jobs::server::{
    self, BALANCE, DEADLINE, OBJECTIVE, PERCENTILE, connections, duration, rate,
};
use crate::{
    About, BackEnd, Case, Category, Job, Kind, Pace, Param, Plan, Protocol, Result, Root, Traffic,
    Workers, job, mix,
};

/// The approximate duration of one step of the CPU work.
const NANOSECONDS_PER_STEP: f64 = 3.5;
/// A lower bound on the round-trip time to another process.
const MIN_ROUND_TRIP: Duration = Duration::from_micros(10);

pub struct Service {
    back_end: SocketAddr,
    /// The mean number of CPU steps per request.
    mean_steps: f64,
    distribution: String,
    calls: usize,
    fan_out: bool,
    timeout: Duration,
}

impl Service {
    /// Runs the CPU work of `request`. Its sequence number determines the amount, so every subject
    /// does the same work.
    #[inline(never)]
    fn simulate_cpu_work(&self, request: &[u8]) {
        let number = request
            .iter()
            .fold(0, |number, &byte| number << 8 | u64::from(byte));
        let uniform = (mix(number) >> 11) as f64 / (1_u64 << 53) as f64;
        let factor = match &*self.distribution {
            "fixed" => 1.0,
            "exponential" => -(1.0 - uniform).ln(),
            _ if uniform < 0.01 => 50.5,
            _ => 0.5,
        };
        black_box((0..(self.mean_steps * factor) as u64).fold(number, |state, _| mix(state)));
    }
}

impl Job for Service {
    const REVISION: u32 = 2;
    const ABOUT: About = About {
        name: "mixed/service",
        measures: "A model of your service. For each request it computes, calls a mock database \
                   over TCP with a timeout, and responds. A request that times out counts as \
                   failed.",
        leaves_out: "Parsing, allocation and a shared connection pool: each client has its own \
                     database connections, and a fan-out sends all calls before it reads any \
                     response.",
        operation: "request",
        workers: Workers::Any,
        params: &[
            Param::new(
                "cpu",
                Kind::Time("0s", "100ms"),
                "20us",
                "the approximate mean CPU time per request",
            ),
            Param::new(
                "distribution",
                Kind::Choice(&["fixed", "exponential", "bimodal"]),
                "exponential",
                "the distribution of that CPU time; in bimodal, 1% of requests use half of it",
            ),
            Param::new(
                "calls",
                Kind::Count("0", "32"),
                "2",
                "database calls per request",
            ),
            Param::new(
                "fan_out",
                Kind::FLAG,
                "no",
                "whether the calls are concurrent",
            ),
            Param::new(
                "delay",
                Kind::Time("0s", "400ms"),
                "500us",
                "the database's response delay",
            ),
            Param::new(
                "timeout",
                Kind::Time("100us", "10s"),
                "1s",
                "the timeout for all calls of a request",
            ),
            Param::new(
                "hot",
                Kind::Count("0", "25k"),
                "0",
                "clients that send 80% of the load; 0 distributes it evenly",
            ),
            connections("64"),
            BALANCE,
            rate("5000"),
            duration("240ms"),
            OBJECTIVE,
            PERCENTILE,
            DEADLINE,
        ],
    };
    const CATEGORY: Option<Category> = Some(Category::HttpServer);

    fn new(case: &Case) -> Result<Self> {
        Ok(Self {
            back_end: case
                .back_end
                .context("the case has no mock backend address")?,
            mean_steps: case.params.number("cpu") as f64 / NANOSECONDS_PER_STEP,
            distribution: case.params.word("distribution").into(),
            calls: case.params.size("calls"),
            fan_out: case.params.flag("fan_out"),
            timeout: case.params.time("timeout"),
        })
    }

    fn plan(case: &Case) -> Result<Plan> {
        let params = &case.params;
        let traffic = Traffic {
            hot: params.size("hot"),
            ..server::traffic(case, Protocol::Echo(8))
        };
        let is_open_loop = traffic.pace != Pace::FlatOut || traffic.objective.is_some();
        ensure!(
            traffic.hot < traffic.connections,
            "hot must be less than connections"
        );
        ensure!(
            traffic.hot == 0 || is_open_loop,
            "in a closed loop every client sends at its maximum rate; set rate together with hot"
        );
        let calls = params.number("calls");
        let (sequential_calls, concurrent_calls) = if params.flag("fan_out") {
            (calls.min(1), calls)
        } else {
            (calls, calls.min(1))
        };
        let total_delay = params.time("delay") * sequential_calls as u32;
        let min_latency = total_delay + MIN_ROUND_TRIP * calls as u32;
        ensure!(
            min_latency < params.time("timeout"),
            "the calls take {min_latency:?}, so every request would time out; raise timeout"
        );
        ensure!(
            total_delay.as_millis() <= 400,
            "the calls take {total_delay:?}, and the limit per request is 400ms; lower delay"
        );
        if let Pace::Rate(rate) = traffic.pace {
            let hot_fraction = traffic.hot_share();
            for (name, fraction, clients) in [
                ("hot", hot_fraction, traffic.hot),
                (
                    "connections",
                    1.0 - hot_fraction,
                    traffic.connections - traffic.hot,
                ),
            ] {
                let waiting = rate * fraction * total_delay.as_secs_f64();
                ensure!(
                    fraction == 0.0 || waiting < clients as f64,
                    "at this rate {waiting:.0} requests wait for the database at once, and {clients} \
                     clients with one request each cannot keep up on any runtime; \
                     raise {name} or lower rate"
                );
            }
        }
        // An overloaded worker computes for all of its clients before it reads any database
        // response.
        let cpu = params.time("cpu");
        let clients = traffic.connections / case.workers;
        let cpu_for_all_clients = cpu * clients as u32;
        let overloaded = match traffic.pace {
            Pace::Rate(rate) => rate * cpu.as_secs_f64() > case.workers as f64,
            Pace::FlatOut => true,
        };
        ensure!(
            calls == 0 || !overloaded || cpu_for_all_clients < traffic.duration + Traffic::GRACE,
            "a worker computes for {cpu_for_all_clients:?} to serve each of its {clients} clients once, so a \
             trial would end before any reply; lower cpu or connections, or raise duration"
        );
        let mut plan = server::plan(case, traffic, 8)?;
        plan.lasts = plan.lasts.max(cpu_for_all_clients);
        plan.needs.descriptors *= 1 + concurrent_calls;
        plan.back_end = Some(BackEnd::Database(params.time("delay")));
        Ok(plan)
    }
}

/// Wraps a database `error`, so that its EOF or reset is not mistaken for a client disconnect.
#[cold]
fn wrap_database_error(error: io::Error) -> io::Error {
    io::Error::other(format!("in a call to the database: {error}"))
}

job!({
    /// Serves one `client`. A timeout closes its connection and abandons the outstanding calls.
    async fn serve_client<R: Runtime>(service: &Service, mut client: R::Stream) -> io::Result<()> {
        let connection_count = if service.fan_out {
            service.calls
        } else {
            service.calls.min(1)
        };
        let mut database = Vec::new();
        for _ in 0..connection_count {
            let connection = R::connect(service.back_end)
                .await
                .map_err(wrap_database_error)?;
            database.push((connection, Inbox::default()));
        }
        let mut message: Box<[u8]> = Box::new([0; 8]);
        let mut requests = Inbox::default();
        loop {
            message.copy_from_slice(&requests.next::<R>(&mut client, None).await?);
            service.simulate_cpu_work(&message);
            let deadline = Instant::now() + service.timeout;
            for _ in 0..service.calls / connection_count.max(1) {
                for (connection, _) in &mut database {
                    message = connection
                        .write(message, 8)
                        .await
                        .map_err(wrap_database_error)?;
                }
                for (connection, responses) in &mut database {
                    // The client's response is correct only if the database's response was
                    // received.
                    let response = responses.next::<R>(connection, Some(deadline)).await;
                    message.copy_from_slice(&response.map_err(wrap_database_error)?);
                }
            }
            message = client.write(message, 8).await?;
        }
    }

    impl Work for Service {
        async fn run<R: Runtime>(&'static self, root: Root) -> Result<()> {
            accept_each::<R, _>(root, |client| serve_client::<R>(self, client)).await
        }
    }
});
