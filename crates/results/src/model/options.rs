//! The options that affect a run's result. Each is declared once, here: the command line parses it,
//! the plan stores it, a resumed run validates it and the rerun command repeats it.
//!
//! A field's name is also its flag and its JSON key, and its doc comment is the `--help` text.

use std::ops::RangeInclusive;
use std::time::Duration;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::statistics::MAX_ROUND_COUNT;

const DEFAULT_BUDGET: Duration = Duration::from_secs(292);
const QUICK_BUDGET: Duration = Duration::from_secs(28);
/// The factor by which `--challenge` multiplies the default budget.
const SENSITIVITY_BUDGET_MULTIPLIER: u32 = 3;
const DEFAULT_TRIAL_TIME: Duration = Duration::from_millis(10);
const QUICK_TRIAL_TIME: Duration = Duration::from_millis(4);
const DEFAULT_MARGIN_PERCENT: f64 = 5.0;
const DEFAULT_SEED: u64 = 1;

const VALID_DURATIONS: RangeInclusive<Duration> =
    Duration::from_millis(1)..=Duration::from_hours(7 * 24);
/// The lower limit rejects a value such as 0.05, which is probably meant as a fraction.
const VALID_MARGIN_PERCENTS: RangeInclusive<f64> = 0.5..=100.0;

/// The options of a run that are stored in its plan.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, clap::Args)]
#[serde(default)]
#[group(id = "Options")]
pub struct RunOptions {
    /// Run a few rounds of short trials, within 30 s or the budget. The result is not citable
    #[arg(long)]
    pub quick: bool,

    /// The maximum duration of the run. With 2m or more, each case's rounds span enough time for a citable run
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub budget: Option<HumanDuration>,

    /// The smallest relevant difference; doubled for tail latency [default: 5]
    #[arg(long, value_name = "PERCENT", value_parser = parse_margin)]
    pub margin: Option<f64>,

    /// The CPUs to use, such as 0,2-5
    #[arg(long, value_name = "LIST")]
    pub cpus: Option<String>,

    /// The CPUs of the load generator and the mock backend. Workers avoid them if they can [default: up to two spare cores for each worker]
    #[arg(long, value_name = "LIST")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generator_cpus: Option<String>,
    /// The random seed for job data and trial order [default: 1]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,

    /// How long a trial repeats its batch, unless it needs longer to reach steady state [default: 10ms]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub trial_time: Option<HumanDuration>,

    /// How long a subject runs before the next one's turn. At the trial's length or more, trials are not interleaved [default: chosen by a pilot]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slice_time: Option<HumanDuration>,

    /// The maximum number of rounds per case. A verdict needs 10
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=MAX_ROUND_COUNT as i64))]
    pub rounds: Option<u16>,

    /// Exit with 1 if a subject is confirmed to be worse than its baseline, or with 3 if that is undecided
    #[arg(long, value_name = "VERDICT", value_parser = ["worse"])]
    pub fail_on: Option<String>,

    /// A metric that --fail-on evaluates and must decide, such as p99. Repeatable [default: every metric that has a verdict]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub metric: Vec<String>,

    /// Check each verdict's sensitivity to another allocator, tuning and longer samples. Triples the default budget
    #[arg(long)]
    pub challenge: bool,

    /// Let the load generator share the workers' CPUs, for correctness tests
    #[arg(long, hide = true)]
    pub oversubscribe: bool,
}

impl RunOptions {
    /// The maximum duration of the run: `budget`, or its default.
    pub fn get_budget(&self) -> Duration {
        let mut default = if self.quick {
            QUICK_BUDGET
        } else {
            DEFAULT_BUDGET
        };
        if self.challenge {
            default *= SENSITIVITY_BUDGET_MULTIPLIER;
        }
        self.budget.map_or(default, |budget| budget.0)
    }

    /// How long a trial repeats its batch: `trial_time`, or its default.
    pub fn get_trial_time(&self) -> Duration {
        let default = if self.quick {
            QUICK_TRIAL_TIME
        } else {
            DEFAULT_TRIAL_TIME
        };
        self.trial_time.map_or(default, |trial_time| trial_time.0)
    }

    /// The smallest relevant difference, as a fraction.
    pub fn get_margin_fraction(&self) -> f64 {
        self.margin.unwrap_or(DEFAULT_MARGIN_PERCENT) / 100.0
    }

    /// The random seed for job data and trial order: `seed`, or its default.
    pub fn get_seed(&self) -> u64 {
        self.seed.unwrap_or(DEFAULT_SEED)
    }

    /// A copy with explicit default values, so that a later change of a default does not affect it.
    pub fn with_defaults(&self) -> Self {
        Self {
            budget: Some(HumanDuration(self.get_budget())),
            trial_time: Some(HumanDuration(self.get_trial_time())),
            margin: self.margin.or(Some(DEFAULT_MARGIN_PERCENT)),
            seed: Some(self.get_seed()),
            ..self.clone()
        }
    }

    /// The command-line arguments of each option that is set in `self` and differs from `other`.
    pub fn format_differing_args(&self, other: &Self) -> Vec<Vec<String>> {
        let values = serde_json::json!(self);
        let other_values = serde_json::json!(other);
        let fields = values.as_object().into_iter().flatten();
        fields
            .filter(|(name, value)| other_values[name] != **value)
            .filter_map(|(name, value)| format_option_args(name, value))
            .collect()
    }
}

/// The arguments that set the option `field_name` to `value`. `None` if `value` means unset.
fn format_option_args(field_name: &str, value: &Value) -> Option<Vec<String>> {
    let flag = format!("--{}", field_name.replace('_', "-"));
    match value {
        Value::Null | Value::Bool(false) => None,
        Value::Bool(true) => Some(vec![flag]),
        Value::String(text) => Some(vec![flag, text.clone()]),
        Value::Array(items) => {
            let names = items.iter().filter_map(Value::as_str).join(",");
            (!names.is_empty()).then(|| vec![flag, names])
        }
        number => Some(vec![flag, number.to_string().trim_end_matches(".0").into()]),
    }
}

/// A duration that is serialized in command-line syntax, such as `4m52s`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct HumanDuration(pub Duration);

impl HumanDuration {
    /// A budget that no run exceeds.
    pub const UNLIMITED: Self = Self(Duration::from_secs(u32::MAX as u64));
}

impl TryFrom<String> for HumanDuration {
    type Error = humantime::DurationError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        humantime::parse_duration(&text).map(Self)
    }
}

impl From<HumanDuration> for String {
    fn from(duration: HumanDuration) -> Self {
        humantime::format_duration(duration.0)
            .to_string()
            .replace(' ', "")
    }
}

/// Parses a duration from 1 ms to 7 days.
pub fn parse_time(text: &str) -> Result<HumanDuration, String> {
    HumanDuration::try_from(text.to_owned())
        .ok()
        .filter(|duration| VALID_DURATIONS.contains(&duration.0))
        .ok_or("expected a time with its unit, such as 90s or 5m, from 1ms to 7days".into())
}

/// Parses a percentage from 0.5 to 100, with an optional `%` sign.
pub fn parse_margin(text: &str) -> Result<f64, String> {
    let percent = text.trim().trim_end_matches('%').trim().parse::<f64>().ok();
    percent
        .filter(|percent| VALID_MARGIN_PERCENTS.contains(percent))
        .ok_or("expected a percentage from 0.5 to 100, such as 5".into())
}
