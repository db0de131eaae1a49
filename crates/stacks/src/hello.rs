//! `web/hello`: a minimal service on hyper. It measures the overhead that a runtime and its bridge
//! add to the HTTP and TLS libraries.

use runoff_workload::call::Text;
use runoff_workload::jobs::server::{
    BALANCE, DEADLINE, OBJECTIVE, PERCENTILE, connections, duration, rate, usual_duration,
};
use runoff_workload::jobs::web::{self, DEPTH, KEEP_ALIVE, PROTOCOL, TLS};
use runoff_workload::{About, Case, Category, Job, Plan, Protocol, Result, Workers};
use serde::Serialize;

use crate::http::{HttpResponse, HttpServerSettings, create_json_response};

/// The job `web/hello`.
pub struct Hello {
    pub(crate) settings: HttpServerSettings,
}

#[derive(Serialize)]
struct HelloResponseBody {
    message: &'static str,
}

pub fn create_hello_response() -> HttpResponse {
    let message = "Hello, World!";
    create_json_response(&HelloResponseBody { message })
}

impl Job for Hello {
    const ABOUT: About = About {
        name: "web/hello",
        measures: "hyper responds to a GET with a small JSON object, which is serialised for each \
                   request. Each runtime is connected to hyper and rustls by a bridge, which each \
                   case names, and all have hyper's default settings.",
        leaves_out: "Routing, a real network and any work for a request. Handshakes are off the \
                     clock, unless keep_alive is no.",
        operation: "request",
        workers: Workers::Any,
        params: &[
            PROTOCOL,
            TLS,
            KEEP_ALIVE,
            DEPTH,
            connections("64"),
            BALANCE,
            rate("0"),
            duration("100ms").depending(|params| usual_duration(params, params.number(DEPTH.name))),
            OBJECTIVE,
            PERCENTILE,
            DEADLINE,
        ],
    };
    const CATEGORY: Option<Category> = Some(Category::HttpStack);

    fn new(case: &Case) -> Result<Self> {
        HttpServerSettings::new(case).map(|settings| Self { settings })
    }

    fn plan(case: &Case) -> Result<Plan> {
        let expected_response = Text::fixed(r#"{"message":"Hello, World!"}"#);
        let call = web::create_call(case, expected_response);
        web::create_plan(case, Protocol::Web(call.into()))
    }

    fn certificate(&self) -> Option<Vec<u8>> {
        self.settings.certificate.clone()
    }
}
