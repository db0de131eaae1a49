//! The command-line arguments of a run. The planner converts them to a plan. After that, only a
//! resumed run reads them, to check that they match its stored plan.
//!
//! The doc comments on argument fields are the text of `--help`.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::{Result, ensure};
use itertools::Itertools;
use runoff_results::{ParameterRole, PlannedCase, RunOptions};
use serde::Serialize;

use super::suite::read_suite_text;
use crate::ExternalArgs;
use crate::redaction::fingerprinter::Fingerprinter;

/// All arguments of a run.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct RunRequest {
    /// The arguments that select cases and subjects.
    #[command(flatten)]
    pub selection: Selection,
    /// The options that the plan stores verbatim.
    #[command(flatten)]
    pub options: RunOptions,
    /// The paths, commands and host names, which the plan must not store.
    #[command(flatten)]
    pub external_args: ExternalArgs,
}

/// The arguments that select cases and subjects.
#[derive(Clone, Debug, Default, Serialize, clap::Args)]
pub struct Selection {
    /// Jobs to run, by name or substring: task/spawn, net/. Without a filter, the default suite runs
    #[arg(value_name = "FILTER")]
    pub filters: Vec<String>,

    /// Subjects, each with an optional build and settings: tokio,smol,tokio@old:event_interval=31. The first is the baseline
    #[arg(long, alias = "runtimes", value_name = "A,B,…", value_delimiter = ',')]
    pub runtime: Vec<String>,

    /// Worker counts: numbers, `all` for every core, `several` for half of them but at most 8, or `sweep` for 1, 2, 4 and so on up to all
    #[arg(long, value_name = "1,2,…", value_delimiter = ',')]
    pub workers: Vec<String>,

    /// Set a job parameter. Repeat a key to get one case for each value
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,

    /// The suite of cases to run; a FILTER selects among them
    #[arg(long, value_name = "default|full|FILE")]
    pub suite: Option<String>,

    /// Split the cases into N shards and run only shard I, counting from 1
    #[arg(long, value_name = "I/N")]
    pub shard: Option<Shard>,

    /// Adds each job that is not in the suite, with its defaults, so that `cargo bench` can select it.
    #[arg(skip)]
    #[serde(skip)]
    pub includes_all_jobs: bool,

    /// If not empty, only the cases with these names run.
    #[arg(skip)]
    #[serde(skip)]
    pub case_names: Vec<String>,
}

impl Selection {
    /// Whether no argument was passed.
    pub fn is_empty(&self) -> bool {
        self.serialize_arguments().next().is_none()
    }

    /// Returns a fingerprint of each argument that was passed, keyed by the argument's name.
    pub(crate) fn compute_fingerprints(
        &self,
        fingerprinter: &Fingerprinter,
    ) -> Result<BTreeMap<String, String>> {
        let fingerprint_argument = |(name, value): (String, String)| {
            let fingerprint = fingerprinter.compute_fingerprint(["selection", &name, &value])?;
            Ok((name, fingerprint))
        };
        self.serialize_arguments()
            .map(fingerprint_argument)
            .collect()
    }

    /// Returns the name and JSON value of each argument that was passed. The value of `suite` is the
    /// suite's text.
    fn serialize_arguments(&self) -> impl Iterator<Item = (String, String)> {
        let mut fields = serde_json::json!(self);
        let suite_text = self.suite.as_deref().map(read_suite_text);
        fields["suite"] = suite_text.map(Result::unwrap_or_default).into();
        let fields = fields.as_object().cloned().into_iter().flatten();
        fields
            .filter(|(_, value)| !value.is_null() && !value.as_array().is_some_and(Vec::is_empty))
            .map(|(name, value)| (name, value.to_string()))
    }
}

/// The part of a suite that one machine runs. A case is never split, because only trials from the
/// same machine can be paired.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Shard {
    /// One-based.
    index: usize,
    count: usize,
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let numbers = text
            .split_once('/')
            .and_then(|(index, count)| index.trim().parse().ok().zip(count.trim().parse().ok()));
        let (index, count) = numbers
            .filter(|&(index, count)| (1..=count).contains(&index))
            .ok_or("pass I/N with I from 1 to N, such as 2/4")?;
        Ok(Self { index, count })
    }
}

impl Shard {
    /// Returns, for each of `cases`, whether it belongs to this shard.
    ///
    /// The cases of a worker sweep or a load sweep are compared with each other, so they stay in one
    /// shard if there are enough sweeps. That also makes the split independent of the core count.
    pub(crate) fn compute_membership(self, cases: &[&PlannedCase]) -> Result<Vec<bool>> {
        let sweep_titles = (cases.iter())
            .map(|case| case.format_title(Some(ParameterRole::Load), false))
            .collect_vec();
        let keys = if sweep_titles.iter().unique().count() >= self.count {
            sweep_titles
        } else {
            cases.iter().map(|case| case.name.clone()).collect()
        };
        let selected_keys = keys
            .iter()
            .unique()
            .skip(self.index - 1)
            .step_by(self.count)
            .collect_vec();
        ensure!(
            !selected_keys.is_empty(),
            "--shard {}/{} is empty, because the case count is only {}; use fewer shards",
            self.index,
            self.count,
            cases.len()
        );
        Ok(keys
            .iter()
            .map(|key| selected_keys.contains(&key))
            .collect())
    }
}
