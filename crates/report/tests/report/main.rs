//! Tests of every output. They form one executable, which is linked once and shares its fixtures.
//!
//! After an intended change of wording, run with `INSTA_UPDATE=always` and review the snapshots.

mod support;
mod censoring;
mod citation;
mod compare;
mod conditions;
mod design;
mod exports;
mod html_charts;
mod html_load;
mod html_robustness;
mod html_sections;
mod key_findings;
mod latency_validity;
mod provenance;
mod sensitivity;
mod stored_runs;
mod summary_csv;
mod terminal;
mod undecided;
mod unequal_work;
mod value_agreement;
