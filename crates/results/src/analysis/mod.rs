//! The analysis of a run's trials: pure functions from stored records to statuses and verdicts.
//!
//! `cell` holds one subject's trials of one case, `case_results` all cells of a case, and `summary` all
//! cases of a run. The other files each add one kind of conclusion.

pub(crate) mod case_results;
pub(crate) mod cell;
pub(crate) mod check_futility;
pub(crate) mod gate;
mod pairwise;
pub(crate) mod sensitivity;
pub(crate) mod slo;
pub(crate) mod stopping_rule;
pub(crate) mod summary;
pub(crate) mod unequal_work;
pub(crate) mod validity;
mod values;
pub(crate) mod verdict;
