//! Classic async examples. Their ideal times can be computed, so they also validate the
//! measurements.

pub mod chess;
pub mod kitchen;
pub mod crawl;
