//! The statements that the results support, independent of any output format. All outputs share
//! them, so that they cannot contradict each other.

pub(crate) mod attribution;
pub(crate) mod cell_view;
pub(crate) mod claim;
pub(crate) mod conditions;
pub(crate) mod cross_run;
pub(crate) mod design;
pub(crate) mod effect_size;
pub(crate) mod formatting;
pub(crate) mod key_findings;
pub(crate) mod latency_validity;
pub(crate) mod migration;
pub(crate) mod notes;
pub(crate) mod provenance;
pub(crate) mod ratio_range;
pub(crate) mod sensitivity;
pub(crate) mod topics;
pub(crate) mod unequal_work;
pub(crate) mod verdict_text;
