//! The harness's side of a round: the processes that it starts, the slices that it requests, and the
//! metrics that are derived from them.
//!
//! `design` owns every length of a warm-up or a sample, and `pilot` makes the measurements that it needs.
//! `round` decides whether the trials run together, `group` lets them take turns, and
//! `batch_trial`, `server_trial` and `single_sample` define a turn.

mod batch_trial;
mod classification;
mod clock_validator;
mod command;
mod data_files;
mod design;
pub(crate) mod error;
mod group;
mod interference;
pub(crate) mod launcher;
pub(crate) mod load_process;
pub(crate) mod metric_table;
pub(crate) mod period;
mod pilot;
mod process;
mod round;
mod runner;
mod server_pilot;
pub(crate) mod server_trial;
mod single_sample;
mod stall_detection;
mod stall_injector;
mod steady_state;
mod timeline;
pub(crate) mod trial_metrics;
mod turns;
mod waiting_usage;
mod warm_up_observation;
pub(crate) mod watched_server;

pub(crate) use process::PendingProcess;
pub use process::TrialProcess;
pub use runner::ProcessRunner;
pub use stall_injector::{STALL_DURATION, STALL_INTERVAL};
