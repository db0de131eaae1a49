//! A parameter grid: one job with lists of parameter values, which expands to one case for each
//! combination. A suite's `[[case]]` and the command line's `--set` both build a grid, so they accept
//! the same syntax.

use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;

use anyhow::{Result, bail, ensure};
use itertools::Itertools;
use runoff_results::{CaseAlias, CaseParameter, ParameterRole, PlannedCase};
use runoff_workload::{Kind, Param, Params, Role, Value, WORKERS, Workers};

use super::name_lookup::find_by_name;
use crate::JobInfo;
use crate::job_instance::{SWEEP, parse_load_percent, parse_param_value};
use crate::machine::Topology;
use crate::redaction::private_values::{MixMember, PrivateValue, PrivateValues};

/// A worker count, which may depend on the machine's core count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkerCount {
    Fixed(usize),
    /// The core count.
    All,
    /// Each power of two below the core count, and the core count.
    Sweep,
    /// The most that a server can have beside its load generator. A small machine has no such count.
    Several,
}

impl WorkerCount {
    pub fn parse_list(texts: &[String], topology: &Topology) -> Result<Vec<Self>> {
        texts
            .iter()
            .map(|text| Self::parse(text, topology))
            .collect()
    }

    fn parse(text: &str, topology: &Topology) -> Result<Self> {
        let max_workers = topology.count_usable_cpus();
        match (text.trim().to_lowercase().as_str(), text.trim().parse()) {
            ("all", _) => Ok(Self::All),
            ("sweep", _) => Ok(Self::Sweep),
            ("several", _) => Ok(Self::Several),
            (_, Ok(count)) if (1..=max_workers).contains(&count) => Ok(Self::Fixed(count)),
            _ => bail!(
                "`{text}` is not a valid number of workers: this run can use {max_workers} CPU{}. \
                 Choose from 1 to {max_workers}, all, several or sweep",
                if max_workers == 1 { "" } else { "s" }
            ),
        }
    }

    fn expand_counts(self, topology: &Topology) -> Vec<usize> {
        let core_count = topology.count_usable_cores();
        match self {
            Self::Several => Vec::from_iter(topology.count_server_workers()),
            Self::Fixed(count) => vec![count],
            Self::All => vec![core_count],
            Self::Sweep => (0..)
                .map(|exponent| 1 << exponent)
                .take_while(|&count| count < core_count)
                .chain([core_count])
                .collect(),
        }
    }
}

/// One `[[case]]` of a suite, or one job that matches a filter.
#[derive(Clone, Debug)]
pub struct ParameterGrid {
    pub job: JobInfo,
    /// The name that the suite gives its cases.
    pub name: Option<String>,
    /// If empty, the job's default applies.
    pub workers: Vec<WorkerCount>,
    /// Whether `--workers` has replaced `several`. The grid then has no case with one worker.
    pub is_for_several_workers: bool,
    /// The values of each parameter that was set, in canonical form.
    pub values: BTreeMap<&'static str, Vec<String>>,
    /// The private parameters that were set. [`Self::assign_labels`] adds their labels to `values`.
    private_values: BTreeMap<&'static str, Vec<Rc<PrivateValue>>>,
    /// Whether its cases get sensitivity checks without `--challenge`, as far as the budget allows.
    pub checks_sensitivity: bool,
    /// Whether native bodies run only if `--runtime` names them. `None` defers to the suite.
    pub excludes_native_bodies: Option<bool>,
    /// The prefix for error messages, such as `suite.toml:12: `. Empty if no suite lists the grid.
    pub location: String,
}

impl ParameterGrid {
    pub fn new(job: &JobInfo) -> Self {
        Self {
            job: *job,
            name: None,
            workers: Vec::new(),
            is_for_several_workers: false,
            values: (job.about.params.iter())
                .filter_map(|param| match param.role {
                    Role::Axis(values) => Some((
                        param.name,
                        values.iter().map(|&value| value.into()).collect(),
                    )),
                    _ => None,
                })
                .collect(),
            private_values: BTreeMap::new(),
            checks_sensitivity: false,
            excludes_native_bodies: None,
            location: String::new(),
        }
    }

    /// Replaces the values of the parameter `name`. File paths in private values are relative to
    /// `base_directory`.
    pub fn set_parameter(
        &mut self,
        name: &str,
        texts: &[impl AsRef<str>],
        private_values: &PrivateValues,
        base_directory: &Path,
    ) -> Result<()> {
        let kind = format!("parameter of {}", self.job.about.name);
        let param = find_by_name(&kind, name, self.job.about.params, |param| param.name)?;
        // A limit such as `p90<=2ms` sets two parameters.
        if let (Role::Limit { of: metric_param }, [text]) = (param.role, texts)
            && let Some((metric, limit)) = text.as_ref().split_once(['<', '≤'])
        {
            self.set_parameter(metric_param, &[metric], private_values, base_directory)?;
            let limit = limit.trim_start_matches('=');
            return self.set_parameter(name, &[limit], private_values, base_directory);
        }
        ensure!(
            !matches!(param.role, Role::Mix(_)),
            "`{name}` is a list of tables; write each as [[case.{name}]] in a suite"
        );
        if let Kind::Statuses = param.kind {
            let text = texts.iter().map(AsRef::as_ref).join(",");
            self.values
                .insert(param.name, vec![canonicalize_value(param, &text)?]);
        } else if let Role::Private(kind) = param.role {
            let values = private_values.parse_values(kind, texts, base_directory)?;
            self.private_values.insert(param.name, values);
        } else {
            let values = texts
                .iter()
                .map(|text| canonicalize_value(param, text.as_ref()));
            self.values.insert(param.name, values.try_collect()?);
        }
        Ok(())
    }

    /// Converts a grid that holds the parameters of one table of a mix.
    pub fn into_mix_member(self, name: String, weight: u64) -> Result<MixMember> {
        let value_counts = (self
            .values
            .iter()
            .map(|(name, values)| (name, values.len())))
        .chain(
            self.private_values
                .iter()
                .map(|(name, values)| (name, values.len())),
        );
        for (key, count) in value_counts {
            ensure!(
                count == 1,
                "`{key}` has one value here, not a list; write a table for each value"
            );
        }
        let parse_value = |param: &Param| {
            Some(
                param
                    .parse(&self.values.get(param.name)?[0])
                    .map(|value| (param.name, value)),
            )
        };
        Ok(MixMember {
            name,
            weight,
            public_values: self
                .job
                .about
                .params
                .iter()
                .filter_map(parse_value)
                .try_collect()?,
            private_values: (self.private_values.iter())
                .map(|(&name, values)| (name, values[0].clone()))
                .collect(),
        })
    }

    /// Replaces the value of the [`Role::Mix`] parameter `param`.
    pub fn set_mix(&mut self, param: &Param, members: &[MixMember]) {
        (self.private_values).insert(param.name, vec![PrivateValue::from_mix(members).into()]);
    }

    /// Adds a label for each private value to `values`. Call it after all overrides, so that a
    /// replaced value takes no ordinal.
    pub fn assign_labels(&mut self, private_values: &PrivateValues) {
        for (&name, values) in &self.private_values {
            let assign_label =
                |value| private_values.assign_label(self.job.about.name, name, value);
            self.values
                .insert(name, values.iter().map(assign_label).collect());
        }
    }

    /// Lists the distinct worker counts on `topology` that the job supports.
    pub fn list_worker_counts(&self, topology: &Topology) -> Vec<usize> {
        let requested_counts = match (self.workers.as_slice(), self.job.about.workers) {
            ([], Workers::Scaling) => &[WorkerCount::Fixed(1), WorkerCount::All],
            ([], _) => &[WorkerCount::Fixed(1)][..],
            (counts, _) => counts,
        };
        (requested_counts.iter())
            .flat_map(|count| count.expand_counts(topology))
            .filter(|&count| count > 1 || !self.is_for_several_workers)
            .filter(|&count| count == 1 || self.job.about.workers != Workers::One)
            .unique()
            .collect()
    }

    /// Counts the cases without creating them.
    pub fn count_cases(&self, topology: &Topology) -> u128 {
        let value_counts = self.values.values().map(|values| values.len() as u128);
        value_counts.fold(
            self.list_worker_counts(topology).len() as u128,
            u128::saturating_mul,
        )
    }

    /// Creates one case for each combination. Only the job, parameters and worker count are set.
    pub fn expand_cases(&self, topology: &Topology) -> Result<Vec<PlannedCase>> {
        let worker_counts = self.list_worker_counts(topology);
        let is_varying = |values: &Vec<String>| values.len() > 1 || is_relative_load(&values[0]);
        let alias = self.name.clone().map(|name| CaseAlias {
            name,
            varying_parameters: (self.values.iter().filter(|(_, values)| is_varying(values)))
                .map(|(&name, _)| name.into())
                .collect(),
            has_varying_workers: worker_counts.len() > 1,
        });
        let create_case = |(assignments, worker_count)| {
            let mut case = PlannedCase {
                alias: alias.clone(),
                job: self.job.about.name.into(),
                parameters: resolve_parameters(self.job.about.params, assignments, worker_count)?,
                worker_count,
                ..PlannedCase::default()
            };
            case.name = case.format_full_name();
            case.is_sweep_placeholder = (case.find_parameter(ParameterRole::Load))
                .is_some_and(|load| is_relative_load(&load.value));
            Ok(case)
        };
        (self.values.iter())
            .map(|(&name, values)| values.iter().map(move |value| (name, &**value)))
            .multi_cartesian_product()
            .cartesian_product(worker_counts)
            .map(create_case)
            .collect()
    }
}

/// Whether the rates of the load `text` are chosen during the run.
fn is_relative_load(text: &str) -> bool {
    text == SWEEP || parse_load_percent(text).is_some()
}

/// Returns each of `params` with its value in `assignments`, or else its default on `worker_count` workers.
pub fn resolve_parameters(
    params: &[Param],
    mut assignments: Vec<(&str, &str)>,
    worker_count: usize,
) -> Result<Vec<CaseParameter>> {
    let mut has_relative_load = false;
    for param in params {
        if let Role::Load { in_sweep } = param.role {
            has_relative_load = (assignments.iter())
                .any(|&(name, text)| name == param.name && is_relative_load(text));
            if assignments.contains(&(param.name, SWEEP)) {
                assignments.extend(in_sweep);
            }
        }
    }
    let find_text = |param: &Param| {
        let assignment = assignments.iter().find(|(name, _)| *name == param.name);
        assignment.map(|&(_, text)| text)
    };
    let mut values = Params::default();
    values
        .0
        .insert(WORKERS.into(), Value::Number(worker_count as u64));
    for param in params {
        let value = parse_param_value(param, find_text(param).unwrap_or(param.default))?;
        values.0.insert(param.name.into(), value);
    }
    let mut parameters = Vec::new();
    for param in params {
        // A default may be computed from the other parameters' values.
        let static_default = param.parse(param.default)?;
        values.0.insert(param.name.into(), static_default.clone());
        let computed_default = param
            .depends
            .and_then(|compute_default| compute_default(&values));
        let default_text = param.kind.show(&computed_default.unwrap_or(static_default));
        let value = canonicalize_value(param, find_text(param).unwrap_or(&default_text))?;
        values
            .0
            .insert(param.name.into(), parse_param_value(param, &value)?);
        // A computed default is computed again once the rate is chosen, and must not replace a value that was set.
        let is_pinned = has_relative_load && param.depends.is_some() && find_text(param).is_some();
        parameters.push(CaseParameter {
            name: param.name.into(),
            is_default: value == default_text && !is_pinned && !matches!(param.role, Role::Axis(_)),
            value,
            description: param.about.into(),
            role: match param.role {
                Role::Load { .. } => Some(ParameterRole::Load),
                Role::Mode => Some(ParameterRole::Mode),
                Role::Axis(_) => Some(ParameterRole::Axis),
                Role::Plain
                | Role::Limit { .. }
                | Role::Deadline
                | Role::Mix(_)
                | Role::Private(_) => None,
            },
        });
    }
    Ok(parameters)
}

/// Converts `text` to the single form in which that value of `param` is stored.
fn canonicalize_value(param: &Param, text: &str) -> Result<String> {
    match param.role {
        Role::Load { .. } if text.trim().eq_ignore_ascii_case(SWEEP) => Ok(SWEEP.into()),
        Role::Load { .. } if let Some(percent) = parse_load_percent(text) => {
            Ok(format!("{}%", percent?))
        }
        _ => Ok(param.kind.show(&param.parse(text)?)),
    }
}
