//! The messages between the harness and a load generator process. The generator may be another
//! build on another machine, so the serialized names must not change.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use runoff_workload::{BackEnd, Latencies, Pace, Traffic};
use serde::{Deserialize, Serialize};

use crate::LoadReport;

/// The first request to a generator process. The response is a [`GeneratorInitResponse`].
#[derive(Debug, Serialize, Deserialize)]
pub struct GeneratorInitRequest {
    /// Where the process runs.
    #[serde(rename = "place")]
    pub location: GeneratorLocation,
    /// The mock backend to start, if any.
    #[serde(rename = "back_end")]
    pub backend: Option<BackEnd>,
    /// Whether a worker runs on one of the generator's CPUs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shares_cpus: bool,
}

/// Where a generator process runs.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GeneratorLocation {
    /// On the harness's machine, on these CPUs.
    #[serde(rename = "beside")]
    Local(Vec<usize>),
    /// On another machine, through SSH.
    Remote {
        /// The maximum number of cores to use.
        #[serde(rename = "cores")]
        max_cores: usize,
        /// The process exits after this long without a request, because it may not detect that the
        /// SSH connection was lost.
        #[serde(rename = "patience")]
        idle_timeout: Duration,
    },
}

/// The response to a [`GeneratorInitRequest`].
#[derive(Debug, Serialize, Deserialize)]
pub struct GeneratorInitResponse {
    /// The address of the mock backend.
    #[serde(rename = "back_end")]
    pub backend_address: Option<SocketAddr>,
    /// The address at which the generator process reaches the harness's machine.
    #[serde(rename = "harness")]
    pub harness_address: IpAddr,
}

/// A request to a generator process after the [`GeneratorInitRequest`].
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GeneratorRequest {
    /// Open the connections.
    Connect {
        /// The number of connections, and their protocol.
        traffic: Traffic,
        /// The listening address of each root task.
        servers: Vec<SocketAddr>,
        /// The only certificate to trust, in DER format.
        certificate: Option<Vec<u8>>,
    },
    /// Wait for the responses to earlier periods, so that their work is not measured in the next.
    Drain,
    /// Run one period of load.
    #[serde(rename = "offer")]
    RunPeriod {
        /// Whether the period is measured.
        phase: LoadPhase,
        /// Closed loop, or a fixed request rate.
        pace: Pace,
        /// The time during which requests are sent.
        duration: Duration,
        /// The seed of the send times and of the request IDs.
        seed: u64,
    },
    /// Stop a mock backend that ran without a generator.
    #[serde(rename = "close")]
    StopBackend,
}

/// The purpose of a period of load, which determines how long the period waits for responses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LoadPhase {
    /// Not measured. With an external server, the period waits for about the recent response time,
    /// and leaves the remaining requests in flight.
    WarmUp,
    /// Starts with no request in flight, and ends at most [`Traffic::GRACE`] after its duration.
    Measurement {
        /// The first part of the period, which only brings the server into a steady state. The latencies of its
        /// correct responses are not recorded.
        lead_in: Duration,
    },
}

/// The response to a [`GeneratorRequest`], with one variant for each of its variants.
#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum GeneratorResponse {
    /// The connections are open.
    Connected,
    /// No request is in flight.
    Drained,
    /// The measurements of the period.
    PeriodReport(Box<LoadReport>),
    /// The send delays of the mock backend's responses.
    BackendDelays(Latencies),
}

#[cfg(test)]
mod tests {
    use serde::de::DeserializeOwned;

    use super::*;

    #[track_caller]
    fn assert_round_trip<T: Serialize + DeserializeOwned>(json: &str) {
        let message: T = serde_json::from_str(json).unwrap();
        assert_eq!(serde_json::to_string(&message).unwrap(), json);
    }

    #[test]
    fn keeps_serialized_names_of_requests() {
        assert_round_trip::<GeneratorInitRequest>(r#"{"place":{"beside":[0]},"back_end":null}"#);
        assert_round_trip::<GeneratorLocation>(
            r#"{"remote":{"cores":2,"patience":{"secs":1,"nanos":0}}}"#,
        );
        assert_round_trip::<GeneratorRequest>(r#""drain""#);
        assert_round_trip::<GeneratorRequest>(r#""close""#);
        assert_round_trip::<GeneratorRequest>(
            r#"{"offer":{"phase":"warm_up","pace":"flat_out","duration":{"secs":1,"nanos":0},"seed":1}}"#,
        );
    }

    #[test]
    fn keeps_serialized_names_of_responses() {
        assert_round_trip::<GeneratorInitResponse>(
            r#"{"back_end":"127.0.0.1:1","harness":"127.0.0.1"}"#,
        );
        let response = GeneratorResponse::PeriodReport(Box::default());
        let json = serde_json::to_value(response).unwrap();
        let mut field_names = Vec::from_iter(json.as_object().unwrap().keys().map(String::as_str));
        field_names.sort_unstable();
        assert_eq!(
            field_names.join(" "),
            "answered back_end_delays busy causes elapsed halves latencies longest_latency measured_time missed \
             request_latencies response_bytes send_delays timely_count unserved_connections"
        );
    }
}
