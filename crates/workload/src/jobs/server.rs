//! The parameters and plan that all server jobs share, so that `rate` and `objective` mean the same
//! in each.

use std::time::Duration;

use anyhow::ensure;

use crate::{
    Case, Distribution, Kind, Method, Objective, Pace, Param, Params, Plan, Primary, Protocol,
    Result, Role, Traffic, Value, WORKERS,
};

/// Declares the `connections` parameter, the number of clients.
pub const fn connections(default: &'static str) -> Param {
    Param::new(
        "connections",
        Kind::Count("1", "25k"),
        default,
        "the total number of connections; the default is for each worker",
    )
    .depending(|params| {
        // Requests that wait for a connection would hide an overload from a server that can shed it.
        let in_flight = find_deadline(params).map_or(0.0, |deadline| {
            deadline.as_secs_f64() * params.number("rate") as f64
        });
        let count = scale_by_workers(params, "connections")
            .max((in_flight as u64).min(MAX_DEADLINE_CONNECTIONS));
        Some(Value::Number(count.min(MAX_CONNECTIONS)))
    })
}

/// The upper limit of the default `connections` that a deadline requires.
const MAX_DEADLINE_CONNECTIONS: u64 = 1000;
/// The upper limit of `connections`.
const MAX_CONNECTIONS: u64 = 25_000;

fn scale_by_workers(params: &Params, name: &str) -> u64 {
    params.number(name) * params.number(WORKERS)
}

/// The `balance` parameter, which selects a [`Distribution`].
pub const BALANCE: Param = Param::new(
    "balance",
    Kind::Choice(&["even", "skewed", "reuseport"]),
    "even",
    "how connections reach the workers: in turn, with three times as many for the first, or by the kernel's hash",
);

/// Declares the `rate` parameter, the offered load.
pub const fn rate(default: &'static str) -> Param {
    let about = "total requests per second; 0 is a closed loop, 50% is half of the baseline's \
                 maximum, and sweep is a range of rates chosen by a pilot; the default is for each worker";
    // A sweep uses longer trials, to sample the far tail.
    let in_sweep = &[("duration", "300ms")];
    Param::new("rate", Kind::Count("0", "100M"), default, about)
        .with_role(Role::Load { in_sweep })
        // An objective without a rate selects a capacity search.
        .depending(|params| {
            Some(Value::Number(
                parse_objective(params).map_or(scale_by_workers(params, "rate"), |_| 0),
            ))
        })
}

/// The minimum duration of a fixed-rate trial. The pilot lengthens it for a stall with a longer period.
const MIN_FIXED_RATE_DURATION: Duration = Duration::from_millis(100);

/// The minimum duration of a closed-loop trial per request in flight on one worker. Ramp-up takes about 30 µs per
/// connection, which would otherwise bias the result against fast servers.
const MIN_DURATION_PER_CONNECTION: Duration = Duration::from_millis(1);
/// The upper limit on the duration that `MIN_DURATION_PER_CONNECTION` can require.
const MAX_CONNECTION_BASED_DURATION: Duration = Duration::from_secs(4);

/// Declares the `duration` parameter, the length of a trial.
pub const fn duration(default: &'static str) -> Param {
    let about =
        "the trial duration; the default can be longer, depending on the rate and the connections";
    Param::new("duration", Kind::Time("10ms", "10min"), default, about)
        .depending(|params| usual_duration(params, 1))
}

/// Computes the default of [`duration`] for a server with `requests_per_connection` requests in
/// flight on each connection.
pub fn usual_duration(params: &Params, requests_per_connection: u64) -> Option<Value> {
    let time = params
        .time("duration")
        .max(compute_min_duration(params, requests_per_connection));
    let nanoseconds = time.min(Duration::from_secs(600)).as_nanos();
    Some(Value::Number(nanoseconds as u64))
}

/// Lengthens the default `duration` of a mix with these `weights`, so that at a fixed rate its rarest request has a p99.
pub fn lengthen_for_mix(duration: Value, params: &Params, weights: &[u64]) -> Value {
    /// Gives the 1,000 latencies that a p99 needs in 20 rounds.
    const MIN_REQUEST_COUNT: u64 = 50;
    /// A longer trial would be one continuous window.
    const MAX_MILLISECONDS: u64 = 900;
    let (rate, weight_sum) = (params.number("rate"), weights.iter().sum::<u64>());
    match (duration, weights.iter().filter(|&&weight| weight > 0).min()) {
        (Value::Number(nanoseconds), Some(min_weight)) if rate > 0 => {
            let milliseconds = (1000 * MIN_REQUEST_COUNT * weight_sum).div_ceil(rate * min_weight);
            Value::Number(
                nanoseconds
                    .max(milliseconds.next_multiple_of(10).min(MAX_MILLISECONDS) * 1_000_000),
            )
        }
        (duration, _) => duration,
    }
}

fn compute_min_duration(params: &Params, requests_per_connection: u64) -> Duration {
    let rate = params.number("rate");
    if rate == 0 {
        let in_flight = (params.number("connections") * requests_per_connection)
            .div_ceil(params.number(WORKERS));
        return (MIN_DURATION_PER_CONNECTION * in_flight as u32).min(MAX_CONNECTION_BASED_DURATION);
    }
    let quantile = parse_objective(params).map_or(0.99, |objective| objective.share.max(0.99));
    // Two requests above the percentile per trial give enough data by the first verdict.
    let requests = (2.0 / (1.0 - quantile)).round() as u64;
    MIN_FIXED_RATE_DURATION.max(Duration::from_millis((1000 * requests).div_ceil(rate)))
}

/// The `objective` parameter, a latency limit.
pub const OBJECTIVE: Param = Param::new(
    "objective",
    Kind::Time("0s", "10s"),
    "0s",
    "a latency limit, or 0s for none: it is checked at a fixed rate; without a rate, runoff \
     searches for the highest rate that meets it",
)
.with_role(Role::Limit {
    of: PERCENTILE.name,
});

/// The `deadline` parameter, which makes goodput the primary metric.
pub const DEADLINE: Param = Param::new(
    "deadline",
    Kind::Time("0s", "10s"),
    "0s",
    "a latency limit, or 0s for none: the case then ranks the correct responses per second that meet it, even under overload",
)
.with_role(Role::Deadline);

/// The minimum duration of a fixed-rate trial and of its lead-in, as a multiple of the deadline. An overload of
/// 20% then builds a queue as long as the deadline before the measurement starts.
const DEADLINE_MULTIPLIER: u32 = 5;

fn find_deadline(params: &Params) -> Option<Duration> {
    let deadline = (params.0.contains_key(DEADLINE.name)).then(|| params.time(DEADLINE.name));
    deadline.filter(|deadline| !deadline.is_zero())
}

/// The `percentile` parameter, which selects the percentile that [`OBJECTIVE`] limits.
pub const PERCENTILE: Param = Param::new(
    "percentile",
    Kind::Choice(&["p50", "p90", "p99", "p99.9"]),
    "p99",
    "the percentile that the objective limits",
);

/// The duration of a capacity search step, as a multiple of the objective. An overload of 2.5% then
/// builds a queue long enough to violate the objective.
const SEARCH_STEP_MULTIPLIER: u32 = 40;
/// The approximate number of steps in a capacity search.
const SEARCH_STEP_COUNT: u32 = 9;

fn parse_objective(params: &Params) -> Option<Objective> {
    let is_set = params.0.contains_key(OBJECTIVE.name) && !params.time(OBJECTIVE.name).is_zero();
    is_set.then(|| Objective {
        share: match params.word(PERCENTILE.name) {
            "p50" => 0.5,
            "p90" => 0.9,
            "p99" => 0.99,
            _ => 0.999,
        },
        latency: params.time(OBJECTIVE.name),
    })
}

/// Returns the load that the common server parameters of `case` specify.
pub fn traffic(case: &Case, protocol: Protocol) -> Traffic {
    let params = &case.params;
    let objective = parse_objective(params);

    let deadline = find_deadline(params);
    let min_duration = match params.number("rate") {
        0 => objective.map(|objective| objective.latency * SEARCH_STEP_MULTIPLIER),
        _ => deadline.map(|deadline| deadline * DEADLINE_MULTIPLIER),
    };
    Traffic {
        protocol,
        pace: match params.number("rate") {
            0 => Pace::FlatOut,
            rate => Pace::Rate(rate as f64),
        },
        connections: params.size("connections"),
        hot: 0,
        idle: 0,
        duration: params
            .time("duration")
            .max(min_duration.unwrap_or_default()),
        objective,
        deadline,
    }
}

/// Creates the plan of a server that allocates `buffer_bytes` per connection.
pub fn plan(case: &Case, traffic: Traffic, buffer_bytes: usize) -> Result<Plan> {
    ensure!(
        traffic.connections >= case.workers,
        "connections must be at least the number of workers; raise connections"
    );
    ensure!(
        traffic.search().is_none() || traffic.deadline.is_none(),
        "an objective without a rate searches for capacity, which has no deadline; set a rate, or omit one of them"
    );
    let (primary, estimated_duration) = match traffic.pace {
        _ if traffic.search().is_some() => {
            (Primary::Capacity, traffic.duration * SEARCH_STEP_COUNT)
        }
        Pace::FlatOut => (Primary::Throughput, traffic.duration),
        Pace::Rate(rate) => {
            let requests = rate * traffic.duration.as_secs_f64();
            ensure!(
                (20.0..=2e8).contains(&requests),
                "a trial must have 20 to 200M requests; change rate or duration"
            );
            (
                Primary::CpuPerOp,
                traffic.duration * (1 + u32::from(traffic.measures_backlog())),
            )
        }
    };
    let primary = traffic.deadline.map_or(primary, |_| Primary::Goodput);
    let connections = (traffic.connections + traffic.idle) as u64;
    let mut plan = Plan::new(Method::Served(traffic), primary);
    if case.params.0.contains_key(BALANCE.name) {
        plan.distribution = match case.params.word(BALANCE.name) {
            "skewed" => Distribution::Skewed,
            "reuseport" => Distribution::Reuseport,
            _ => Distribution::Even,
        };
    }
    // The server's buffer, and the kernel's socket buffers on both ends.
    plan.needs.memory = connections * (3 * buffer_bytes as u64 + 8192);
    plan.needs.descriptors = connections;
    Ok(plan.tasks(connections).lasting(estimated_duration))
}
