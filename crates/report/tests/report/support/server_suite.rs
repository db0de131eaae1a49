//! A synthetic suite with one HTTP stack at three rates and in a closed loop, and a socket case.

use runoff_results::{
    InvalidState, StallObservation, TrialDesign, ValidRange, ValidityCheck, metric,
};

use super::suite::RUNTIMES;
use super::synthetic_run::SyntheticRun;

const CPU_PER_REQUEST_NS: [f64; 7] = [20e3, 19e3, 26e3, 24e3, 22e3, 17e3, 20.4e3];

/// The generator is late for monoio at the highest rate, which invalidates only its latencies.
pub fn build_server_suite() -> SyntheticRun {
    let mut run = SyntheticRun::new(&RUNTIMES[..CPU_PER_REQUEST_NS.len()]);
    for rate in [5_000, 15_000, 30_000] {
        let name = format!("web/hello rate={rate} workers=1");
        run.add_case(&name, metric::CPU_PER_OP, &CPU_PER_REQUEST_NS)
            .configure_server_case();
    }
    run.set_metric("monoio", metric::SEND_DELAY, 9e5);
    let throughputs = CPU_PER_REQUEST_NS.map(|cpu_ns| 1e9 / cpu_ns);
    run.add_case("web/hello workers=1", metric::THROUGHPUT, &throughputs)
        .configure_server_case();
    run.add_case_with_noise(
        "net/echo rate=10000 workers=1",
        metric::CPU_PER_OP,
        &[8e3; 7],
        10,
        0.2,
    )
    .configure_server_case();
    run
}

impl SyntheticRun {
    /// Makes the last case an interleaved server case. At a fixed rate its latencies are judged too, and
    /// a `send_delay` above 100 µs invalidates them.
    pub fn configure_server_case(&mut self) -> &mut Self {
        let case = self.get_last_case();
        case.operation = "request".into();
        case.memory_item = Some("connection".into());
        case.closed_loop = case.rate.is_none();
        if !case.closed_loop {
            case.secondary_metrics = vec![metric::P50, metric::P99];
            let check = ValidityCheck::new(
                metric::SEND_DELAY,
                ValidRange::from_max(1e5),
                InvalidState::GeneratorLimited,
                "it was late",
            );
            case.validity_checks = vec![check.with_latency_scope()];
        }
        case.design = Some(TrialDesign {
            slice_seconds: 0.01,
            slice_count: 20,
            observation: Some(StallObservation {
                age_seconds: 2.0,
                load_seconds: 1.9,
            }),
            ..TrialDesign::default()
        });
        self
    }
}
