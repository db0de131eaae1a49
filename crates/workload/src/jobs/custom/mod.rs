//! `web/custom`: user-defined requests to external servers. It has no body for any runtime.

mod request;

use anyhow::Context;

use super::server::{
    DEADLINE, OBJECTIVE, PERCENTILE, connections, duration, lengthen_for_mix, rate, usual_duration,
};
use super::web::{self, DEPTH, KEEP_ALIVE, PROTOCOL, TLS};
use crate::call::WeightedCall;
use crate::{
    About, BackEnd, Case, Category, Job, Kind, Param, Params, Plan, Primary, Private, Protocol,
    Result, Role, StartUp, Value, Workers,
};
use request::create_call;

const REQUEST_MIX: Param = Param::new(
    "request",
    Kind::Text("[[case.request]] tables in a suite"),
    "",
    "a weighted mix of requests, each with a name, a weight and any of the parameters above",
)
.with_role(Role::Mix(&[
    "method", "path", "header", "body", "status", "contains",
]));

/// The job `web/custom`.
pub struct Custom;

const fn declare_private_param(
    name: &'static str,
    content: Private,
    valid_values: &'static str,
    about: &'static str,
) -> Param {
    let default = if matches!(content, Private::Path) {
        "/"
    } else {
        ""
    };
    Param::new(name, Kind::Text(valid_values), default, about).with_role(Role::Private(content))
}

impl Job for Custom {
    const ABOUT: About = About {
        name: "web/custom",
        measures: "Your own unmodified HTTP servers, loaded with requests that you define. CPU \
                   time and memory cover each server's whole process tree.",
        leaves_out: "Server start-up, and the work of the services that a server \
                     calls. Memory excludes mapped files, such as the server's code.",
        operation: "request",
        workers: Workers::Any,
        params: &[
            Param::new(
                "method",
                Kind::Choice(&[
                    "GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "QUERY",
                ]),
                "GET",
                "the request method",
            ),
            declare_private_param(
                "path",
                Private::Path,
                "text that begins with a slash",
                "the request path, with an optional query",
            ),
            declare_private_param(
                "header",
                Private::Headers,
                "NAME: VALUE",
                "a request header; repeat the parameter for each header",
            ),
            declare_private_param(
                "body",
                Private::Data,
                "text, or @FILE of up to 16 MiB",
                "the request body, sent as application/json if it is JSON and no Content-Type \
                 header is set",
            ),
            Param::new(
                "status",
                Kind::Statuses,
                "200",
                "the correct response statuses",
            ),
            declare_private_param(
                "contains",
                Private::Text,
                "text",
                "text that each response body must contain",
            ),
            REQUEST_MIX,
            Param::new(
                "delay",
                Kind::Time("0s", "10s"),
                "500us",
                "the response delay of the mock upstream",
            ),
            Param::new(
                "startup",
                Kind::Time("100ms", "10min"),
                "30s",
                "the timeout for a server to listen and respond",
            ),
            Param::new(
                "warm_up",
                Kind::Time("0s", "10min"),
                "0s",
                "the duration of the warm-up load on a new server; 0s waits for a steady state",
            ),
            PROTOCOL,
            Param {
                about: "whether to use TLS; the server's certificate is not verified",
                ..TLS
            },
            KEEP_ALIVE,
            DEPTH,
            connections("64"),
            rate("0"),
            duration("100ms").depending(compute_default_duration),
            OBJECTIVE,
            PERCENTILE,
            DEADLINE,
        ],
    };
    const CATEGORY: Option<Category> = Some(Category::HttpStack);

    fn new(_case: &Case) -> Result<Self> {
        Ok(Self)
    }

    fn plan(case: &Case) -> Result<Plan> {
        let params = &case.params;
        let create_member = |(name, weight): (&str, u64)| {
            let call = create_call(case, &params.select_member(name));
            Ok(WeightedCall {
                name: name.into(),
                weight,
                is_stored: false,
                call: call.with_context(|| format!("in the request `{name}`"))?,
            })
        };
        let protocol = match &*params.list_mix(REQUEST_MIX.name) {
            [] => Protocol::Web(create_call(case, &Params::default())?.into()),
            members => Protocol::Mix(
                members
                    .iter()
                    .copied()
                    .map(create_member)
                    .collect::<Result<_>>()?,
            ),
        };
        Ok(Plan {
            also_judged: &[Primary::CpuPerOp, Primary::PeakMemory],
            back_end: Some(BackEnd::Upstream(params.time("delay"))),
            start_up: StartUp {
                limit: params.time("startup"),
                warm_up: Some(params.time("warm_up")).filter(|time| !time.is_zero()),
            },
            ..web::create_plan(case, protocol)?
        })
    }
}

/// In a closed loop a slow endpoint completes few requests, so its trial is longer than the declared default.
fn compute_default_duration(params: &Params) -> Option<Value> {
    const MIN_CLOSED_LOOP_NS: u64 = 200_000_000;
    match usual_duration(params, params.number(DEPTH.name))? {
        Value::Number(nanoseconds) if params.number("rate") == 0 => {
            Some(Value::Number(nanoseconds.max(MIN_CLOSED_LOOP_NS)))
        }
        duration => {
            let members = params.list_mix(REQUEST_MIX.name);
            let weights = Vec::from_iter(members.iter().map(|&(_, weight)| weight));
            Some(lengthen_for_mix(duration, params, &weights))
        }
    }
}
