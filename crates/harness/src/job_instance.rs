//! Binds a planned case to its job's code. A run's plan holds only data; a trial also needs the job's
//! measurement method and its expected proof.

use std::cell::OnceCell;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use runoff_results::PlannedCase;
use runoff_workload::call::{Call, WeightedCall};
use runoff_workload::data_file::Use;
use runoff_workload::{Method, Param, Params, Plan, Proof, Role, Traffic, Value};

use crate::description::JobTerms;
use crate::redaction::private_values::is_public;
use crate::{JobInfo, Resources};

/// The value of a load parameter that makes the run choose the request rates.
pub const SWEEP: &str = "sweep";

/// The part of a request's timeout that is independent of the job.
const BASE_TIMEOUT: Duration = Duration::from_secs(10);
/// The timeout that is added for each task of the job.
const TIMEOUT_PER_TASK_US: u64 = 200;
/// The multiple of a request's expected duration that is added to its timeout.
pub(crate) const TIMEOUT_FACTOR: u32 = 4;

/// The range of a load that is a percentage of the baseline's maximum throughput.
const LOAD_PERCENTS: RangeInclusive<f64> = 1.0..=1000.0;

/// Parses a load such as `50%`. Returns `None` if `text` is not a percentage.
pub fn parse_load_percent(text: &str) -> Option<Result<f64>> {
    let number = text.trim().strip_suffix('%')?.trim().parse().ok();
    Some(number.filter(|percent| LOAD_PERCENTS.contains(percent)).with_context(|| {
        format!("`{text}` is not a percentage from 1% to 1000% of the baseline's maximum throughput")
    }))
}

/// Parses `text` as a value of `param`. A sweep or a percentage runs closed loop until its rates are chosen.
pub fn parse_param_value(param: &Param, text: &str) -> Result<Value> {
    match param.role {
        Role::Load { .. } if text == SWEEP => Ok(Value::Number(0)),
        Role::Load { .. } if let Some(percent) = parse_load_percent(text) => {
            percent.map(|_| Value::Number(0))
        }
        _ => param.parse(text),
    }
}

/// A job with values for its parameters.
#[derive(Debug)]
pub struct JobInstance {
    /// The job.
    pub job: JobInfo,
    /// The parameters, worker count and seed.
    pub case: runoff_workload::Case,
    /// The measurement method and the required resources.
    pub plan: Plan,
    expected_proof: OnceCell<Proof>,
}

impl JobInstance {
    /// Instantiates the job of `case`. Fails with the job's reason if it rejects the parameters.
    pub fn from_case(case: &PlannedCase, resources: &Resources, seed: u64) -> Result<Self> {
        let job = resources.registry.find_job(&case.job)?;
        let mut params = Params::default();
        for param in job.about.params {
            let planned = (case.parameters.iter())
                .find(|parameter| parameter.name == param.name)
                .with_context(|| {
                    format!("the plan has no value for the parameter `{}`", param.name)
                })?;
            let is_redacted = match param.role {
                Role::Private(kind) => !is_public(kind, planned.value.as_bytes()),
                Role::Mix(_) => true,
                _ => false,
            };
            match resources.private_values.find_value(case, planned) {
                Some(value) => params.0.extend(value.list_entries(param.name)),
                None if is_redacted && !planned.is_default => {
                    bail!("the value of `{}` was not passed", param.name)
                }
                None => params
                    .0
                    .extend([(param.name.into(), parse_param_value(param, &planned.value)?)]),
            }
        }
        let case = runoff_workload::Case {
            job: case.job.clone(),
            params,
            workers: case.worker_count,
            seed,
            file: PathBuf::new(),
            further_files: Vec::new(),
            back_end: None,
        };
        Self::new(job, case)
    }

    pub(crate) fn new(job: &JobInfo, case: runoff_workload::Case) -> Result<Self> {
        Ok(Self {
            job: *job,
            plan: (job.create_plan)(&case)?,
            case,
            expected_proof: OnceCell::new(),
        })
    }

    /// Returns the operation count and checksum that each batch must report.
    pub fn get_expected_proof(&self) -> Proof {
        *self
            .expected_proof
            .get_or_init(|| (self.job.compute_expected_proof)(&self.case))
    }

    /// Returns the time after which a child that has not responded to a request is considered hung.
    pub(crate) fn compute_timeout(&self) -> Duration {
        let task_timeout = Duration::from_micros(TIMEOUT_PER_TASK_US * self.plan.needs.tasks);
        BASE_TIMEOUT + TIMEOUT_FACTOR * self.plan.lasts + task_timeout
    }

    /// Returns the load, if the job is a server.
    pub(crate) fn get_traffic(&self) -> Option<&Traffic> {
        match &self.plan.method {
            Method::Served(traffic) => Some(traffic),
            _ => None,
        }
    }

    /// Returns the job's first request, if it can be sent to any HTTP server.
    pub(crate) fn get_http_call(&self) -> Option<&Call> {
        self.get_traffic()?.protocol.get_first_call()
    }

    /// Returns the requests of the job's mix, if it has one.
    pub(crate) fn get_mix(&self) -> &[WeightedCall] {
        self.get_traffic()
            .map_or(&[], |traffic| traffic.protocol.get_mix())
    }

    pub(crate) fn needs_generator(&self) -> bool {
        matches!(self.plan.method, Method::Served(_)) || self.plan.back_end.is_some()
    }

    pub(crate) fn writes_data_file(&self) -> bool {
        let file = self.plan.needs.file;
        file.is_some_and(|file| file.used != Use::Read)
    }

    /// Returns the properties that must be equal in two builds for their metrics to be comparable.
    pub(crate) fn compute_terms(&self) -> JobTerms {
        let Proof { ops, checksum } = self.get_expected_proof();
        let varying_checksum = (self.job.compute_varying_checksum)(&self.case, 0..2);
        let terms = [
            ("revision", self.job.revision.to_string()),
            ("parameters", "accepted".into()),
            ("operation", self.job.about.operation.into()),
            ("primary metric", format!("{:?}", self.plan.primary)),
            ("proof", format!("{ops} {checksum} {varying_checksum}")),
        ];
        terms.map(|(name, value)| (name.into(), value)).into()
    }
}
