//! Tests of the harness that start no process: plans for simulated hosts, and complete runs on a
//! simulated clock.

mod budget;
mod default_budget;
mod extension;
mod fake_runner;
mod gate;
mod judged_metrics;
mod limits;
mod load_rates;
mod logging;
mod planning;
mod recovery;
mod redaction;
mod resume;
mod rounds;
#[cfg(target_os = "linux")]
mod sensitivity;
mod stopping;
mod suite_files;
mod support;
mod topologies;
mod truncation;
