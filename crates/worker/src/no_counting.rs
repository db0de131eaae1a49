//! The fallback for `counting.rs` on systems other than Linux.

use anyhow::{Result, bail};
use runoff_protocol::Sample;

pub fn start_listener() {}

pub fn is_active() -> bool {
    false
}

pub fn install_filter() -> Result<()> {
    bail!("counting needs Linux")
}

#[derive(Clone)]
pub struct CountSnapshot;

impl CountSnapshot {
    pub fn read_current() -> Option<Self> {
        None
    }

    pub fn compute_delta(&self, _before: &Self) -> Sample {
        Sample::default()
    }
}
