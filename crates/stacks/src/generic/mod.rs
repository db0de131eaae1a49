//! The servers, generic over a runtime. Like the workload's traits, this module is compiled twice:
//! once with `Send` bounds and once without.

mod bodies;
mod connection_pool;
mod gateway_handler;
mod server;

pub use bodies::{create_bridged_bodies, create_readiness_bodies};
pub use server::{Bridge, BridgeDescription};

use super::api;
