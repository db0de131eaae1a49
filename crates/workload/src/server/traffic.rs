//! A job's configuration of the load generator and the mock backend. It is plain data, because they
//! run in another process, possibly on another machine.

use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::call::{Call, WeightedCall};
use crate::mix;

/// The load on a server.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Traffic {
    /// The request and response format.
    pub protocol: Protocol,
    /// When requests are sent.
    pub pace: Pace,
    /// The number of active connections, distributed evenly over the roots.
    pub connections: usize,
    /// The number of hot connections, which carry 80% of a fixed rate. With 0, the load is uniform.
    pub hot: usize,
    /// The number of additional connections that send one request and then stay idle.
    pub idle: usize,
    /// How long the load is measured.
    pub duration: Duration,
    /// The latency objective. Without a fixed rate, the trial searches for the highest rate that
    /// meets it.
    pub objective: Option<Objective>,
    /// The latency within which a correct response counts as goodput.
    pub deadline: Option<Duration>,
}

impl Traffic {
    /// The grace period after the load ends, during which responses are still accepted.
    pub const GRACE: Duration = Duration::from_millis(500);

    /// Returns the objective, if the trial is a capacity search.
    pub fn search(&self) -> Option<Objective> {
        self.objective.filter(|_| self.pace == Pace::FlatOut)
    }

    /// Whether a queue that overload builds is part of the result. The trial is then one continuous window, after
    /// a lead-in of the same duration.
    pub fn measures_backlog(&self) -> bool {
        self.deadline.is_some() && self.pace != Pace::FlatOut
    }

    /// Returns the fraction of the load that the hot connections send.
    pub fn hot_share(&self) -> f64 {
        if self.hot > 0 { 0.8 } else { 0.0 }
    }
}

/// An upper limit on a latency percentile.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Objective {
    /// The fraction of requests that must meet `latency`: 0.99 for p99.
    pub share: f64,
    /// The latency limit.
    pub latency: Duration,
}

/// The request and response format. Except in HTTP, both start with the request's sequence number.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Protocol {
    /// A TCP request of this many bytes, which the server echoes.
    Echo(usize),
    /// A UDP request of this many bytes, which the server echoes.
    Datagram(usize),
    /// An 8-byte request, and a response of this many bytes.
    Download(usize),
    /// A request of this many bytes, and an 8-byte response.
    Upload(usize),
    /// One 8-byte echo per connection, after which the server closes the connection.
    Connect,
    /// The fixed [`http::REQUEST`](crate::http::REQUEST) and
    /// [`http::RESPONSE`](crate::http::RESPONSE).
    Http,
    /// An arbitrary HTTP request, whose response is parsed.
    Web(Box<Call>),
    /// Several HTTP requests in a seeded random order, each with latencies of its own.
    Mix(Vec<WeightedCall>),
}

impl Protocol {
    /// Lists the HTTP requests whose responses are parsed. The first has the options of the connections.
    pub fn list_calls(&self) -> Vec<&Call> {
        match self {
            Self::Web(call) => vec![call],
            _ => self.get_mix().iter().map(|request| &request.call).collect(),
        }
    }

    /// Returns the first of [`list_calls`](Self::list_calls).
    pub fn get_first_call(&self) -> Option<&Call> {
        self.list_calls().first().copied()
    }

    /// Returns the requests of a mix. Any other protocol has none.
    pub fn get_mix(&self) -> &[WeightedCall] {
        match self {
            Self::Mix(requests) => requests,
            _ => &[],
        }
    }

    /// Marks the server as external. See [`Call::own_server`].
    pub fn mark_external(&mut self) {
        match self {
            Self::Web(call) => call.own_server = true,
            Self::Mix(requests) => {
                (requests.iter_mut()).for_each(|request| request.call.own_server = true)
            }
            _ => {}
        }
    }

    /// Returns the maximum number of requests in flight per connection.
    pub fn depth(&self) -> usize {
        self.get_first_call().map_or(1, |call| call.depth)
    }

    /// Returns the URL of a server at `address`, if the protocol is HTTP.
    pub fn url(&self, address: SocketAddr) -> Option<String> {
        match self.get_first_call() {
            Some(call) => Some(format!("{}://{address}{}", call.scheme(), call.path)),
            None => (*self == Self::Http).then(|| format!("http://{address}/")),
        }
    }
}

/// Generates `length` deterministic bytes of request or response payload.
pub fn payload(length: usize) -> Box<[u8]> {
    (0..length).map(|index| mix(index as u64) as u8).collect()
}

/// When requests are sent.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pace {
    /// Closed loop: each connection sends its next request as soon as it receives a response.
    FlatOut,
    /// Open loop: requests are scheduled at random times at this mean rate per second,
    /// independently of the responses.
    Rate(f64),
}

/// A mock TCP backend that a job calls. It runs beside the load generator, so its delays do not
/// depend on any subject's timer.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BackEnd {
    /// Echoes each 8-byte message after this delay.
    Database(Duration),
    /// Responds to each HTTP/1.1 request after this delay, with `{"path":PATH,"stock":7}`.
    Upstream(Duration),
    /// Serves the home page of site N at `/N`, and closes the connection.
    Origin(SiteGenerator),
}

impl BackEnd {
    /// The `stock` value in each response of an [`Upstream`](Self::Upstream).
    pub const STOCK: u64 = 7;

    /// Returns the mean response delay.
    pub fn delay(self) -> Duration {
        match self {
            Self::Database(delay)
            | Self::Upstream(delay)
            | Self::Origin(SiteGenerator { delay, .. }) => delay,
        }
    }
}

/// Generates the sites of a crawl deterministically from a seed.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SiteGenerator {
    /// Determines each site's page and delay.
    pub seed: u64,
    /// The mean delay. Delays are uniformly distributed from zero to twice this value.
    pub delay: Duration,
}

/// The response of a site to a request for its home page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SiteResponse {
    /// A page with real content.
    Content,
    /// A page that contains [`SiteResponse::PLACEHOLDER`].
    Placeholder,
    /// An HTTP error status.
    HttpError,
    /// No response, so the request times out.
    Timeout,
}

impl SiteResponse {
    /// The text that identifies a placeholder page.
    pub const PLACEHOLDER: &str = "This site is under construction";
}

impl SiteGenerator {
    /// Returns the response and the delay of the site with this `number`.
    pub fn generate_site(self, number: u64) -> (SiteResponse, Duration) {
        let random = mix(mix(self.seed) ^ number);
        let page = match random % 100 {
            0 => SiteResponse::Timeout,
            1..=3 => SiteResponse::HttpError,
            4..=23 => SiteResponse::Placeholder,
            _ => SiteResponse::Content,
        };
        (page, self.delay * (mix(random) % 2001) as u32 / 1000)
    }
}
