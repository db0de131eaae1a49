//! Typed parameters with limits, and their text syntax. Jobs and adapters only declare their
//! parameters, so that all are parsed, validated and formatted in the same way.

use std::fmt;

use anyhow::{Result, bail};
use bytesize::ByteSize;

use crate::{Params, Value};

/// The value of a [`Kind::Roots`] parameter that means one root per worker.
const ALL_ROOTS: &str = "all";

/// The name under which [`Param::depending`] finds the worker count.
pub const WORKERS: &str = "workers";

/// The most members of a [`Role::Mix`]. Each has a histogram in every trial.
pub const MAX_MIX_SIZE: usize = 32;

/// A parameter of a job, or a setting of a runtime.
#[derive(Clone, Copy, Debug)]
pub struct Param {
    /// The name on the command line and in suites.
    pub name: &'static str,
    /// The type and limits.
    pub kind: Kind,
    /// The default value, in command-line syntax.
    pub default: &'static str,
    /// A short description.
    pub about: &'static str,
    /// How the planner and the report treat the parameter.
    pub role: Role,
    /// Computes a default from the other parameters. If it returns `None`, `default` applies.
    pub depends: Option<fn(&Params) -> Option<Value>>,
}

/// The purpose of a job parameter, so that neither the planner nor the report depends on its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// No special treatment.
    Plain,
    /// Selects one of several implementations of the same work. Their timelines are drawn side by
    /// side.
    Mode,
    /// The offered load in requests per second, where 0 means closed loop. It also accepts `sweep`.
    Load {
        /// The defaults of other parameters during a sweep, as `(name, value)`.
        in_sweep: &'static [(&'static str, &'static str)],
    },
    /// A latency limit: it is checked at a fixed rate, and otherwise starts a capacity search. A
    /// suite may set it once for all of its cases.
    Limit {
        /// The name of the parameter that selects the limited metric. Both can be written together
        /// as `METRIC<=LIMIT`.
        of: &'static str,
    },
    /// The latency within which a response counts as goodput.
    Deadline,
    /// A quantity that the report draws on a chart's axis. By default there is a case for each of these values.
    Axis(&'static [&'static str]),
    /// A weighted mix, which a suite writes as an array of tables. Each table has a `name`, a `weight`, and any of
    /// these other parameters of the job. Read it with [`Params::list_mix`] and [`Params::select_member`].
    Mix(&'static [&'static str]),
    /// A [`Kind::Text`] that may contain a secret. The run's files show only its public part.
    Private(Private),
}

/// The content type of a private parameter, which determines the part that is redacted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Private {
    /// Any text.
    Text,
    /// Text, or `@` followed by a file name. Read it with [`Params::bytes`].
    Data,
    /// A URL path with an optional query. Only the path is shown.
    Path,
    /// `Name: value` headers, one per line. Only the names are shown.
    Headers,
}

/// The type of a [`Param`], with its minimum and maximum in command-line syntax.
#[derive(Clone, Copy, Debug)]
pub enum Kind {
    /// A whole number: `500`, `10_000`, `20k`, `1M`.
    Count(&'static str, &'static str),
    /// A size: `128`, `4KiB`.
    Bytes(&'static str, &'static str),
    /// One of these sizes, in any notation: `1KiB`, `1024`.
    Sizes(&'static [&'static str]),
    /// A number of roots, or `all`. Read it with [`Case::roots`](crate::Case::roots).
    Roots,
    /// A duration: `250us`, `1.5s`.
    Time(&'static str, &'static str),
    /// One of these keywords, case-insensitive. `yes`, `true` and `on` are synonyms, as are `no`,
    /// `false` and `off`. The parsed value has the declared spelling.
    Choice(&'static [&'static str]),
    /// HTTP status codes and classes, separated by commas: `200`, `2xx,304`. A list in a suite is one value. Read it
    /// with [`Params::list_statuses`].
    Statuses,
    /// Any text, which the job validates in its plan. The string describes the valid values.
    Text(&'static str),
}

impl Params {
    /// Returns the default values of the `declared` parameters.
    pub fn defaults(declared: &[Param]) -> Result<Self> {
        let parse_default = |param: &Param| Ok((param.name.into(), param.parse(param.default)?));
        let values = declared.iter().map(parse_default);
        values.collect::<Result<_>>().map(Self)
    }
}

impl Param {
    /// Declares a parameter.
    pub const fn new(
        name: &'static str,
        kind: Kind,
        default: &'static str,
        about: &'static str,
    ) -> Self {
        Self {
            name,
            kind,
            default,
            about,
            role: Role::Plain,
            depends: None,
        }
    }

    /// Returns this parameter with the given `role`.
    pub const fn with_role(self, role: Role) -> Self {
        Self { role, ..self }
    }

    /// Returns this parameter with a computed default. `default` receives the final values of
    /// earlier parameters, this parameter's static default, the user's values for the rest, and
    /// the worker count as [`WORKERS`].
    pub const fn depending(self, default: fn(&Params) -> Option<Value>) -> Self {
        Self {
            depends: Some(default),
            ..self
        }
    }

    /// Parses `text` as a value of this parameter. The error describes the valid values.
    pub fn parse(&self, text: &str) -> Result<Value> {
        match self.kind.parse_value(text.trim()) {
            Some(value) => Ok(value),
            None => bail!(
                "`{text}` is not valid for `{}`; expected {}",
                self.name,
                self.kind
            ),
        }
    }
}

impl Kind {
    /// `yes` or `no`.
    pub const FLAG: Self = Self::Choice(&["no", "yes"]);

    fn parse_value(self, text: &str) -> Option<Value> {
        let (parse_number, min, max): (fn(&str) -> Option<u64>, _, _) = match self {
            Self::Count(min, max) => (parse_count, min, max),
            Self::Bytes(min, max) => (parse_bytes, min, max),
            Self::Sizes(sizes) => {
                let parse_exact_size = |&size| Self::Bytes(size, size).parse_value(text);
                return sizes.iter().find_map(parse_exact_size);
            }
            Self::Roots if text.eq_ignore_ascii_case(ALL_ROOTS) => {
                return Some(Value::Word(ALL_ROOTS.into()));
            }
            Self::Roots => (parse_count, "1", "1M"),
            Self::Time(min, max) => (parse_nanoseconds, min, max),
            Self::Choice(words) => {
                return match_choice(words, text).map(|word| Value::Word(word.into()));
            }
            Self::Statuses => {
                let text = text.to_lowercase().replace(' ', "");
                return parse_statuses(&text).map(|_| Value::Word(text));
            }
            Self::Text(_) => return Some(Value::Word(text.into())),
        };
        let number = parse_number(&text.replace(['_', ' ', '\u{a0}'], ""))?;
        let valid_range = parse_number(min)?..=parse_number(max)?;
        valid_range
            .contains(&number)
            .then_some(Value::Number(number))
    }

    /// Formats `value` without loss, in a form that [`Param::parse`] accepts.
    pub fn show(self, value: &Value) -> String {
        let units: &[(u64, &str)] = match self {
            Self::Bytes(..) | Self::Sizes(_) => &[
                (1 << 30, "GiB"),
                (1 << 20, "MiB"),
                (1 << 10, "KiB"),
                (1, "B"),
            ],
            Self::Time(..) => &[
                (1_000_000_000, "s"),
                (1_000_000, "ms"),
                (1_000, "us"),
                (1, "ns"),
            ],
            Self::Count(..) | Self::Roots | Self::Choice(_) | Self::Statuses | Self::Text(_) => &[],
        };
        match value {
            Value::Word(word) => word.clone(),
            Value::Bytes(bytes) => String::from_utf8_lossy(bytes).into(),
            Value::Number(number) => {
                let unit = units.iter().find(|(size, _)| number % size == 0);
                let (size, name) = unit.filter(|_| *number > 0).unwrap_or(&(1, ""));
                format!("{}{name}", number / size)
            }
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(min, max) => write!(formatter, "a whole number from {min} to {max}"),
            Self::Bytes(min, max) => write!(formatter, "a size from {min} to {max}"),
            Self::Time(min, max) => write!(formatter, "a time with its unit, from {min} to {max}"),
            Self::Roots => write!(
                formatter,
                "a whole number from 1 to the workers, or {ALL_ROOTS}"
            ),
            Self::Sizes(words) | Self::Choice(words) => {
                write!(formatter, "one of {}", words.join(", "))
            }
            Self::Statuses => formatter
                .write_str("statuses from 200 to 599, or classes such as 2xx, with commas between"),
            Self::Text(description) => formatter.write_str(description),
        }
    }
}

/// Returns the keyword in `words` that matches `text`: exactly, else case-insensitively, else as a
/// synonym of yes or no.
fn match_choice(words: &[&'static str], text: &str) -> Option<&'static str> {
    const SYNONYMS: [[&str; 3]; 2] = [["yes", "true", "on"], ["no", "false", "off"]];
    let lowercase = text.to_lowercase();
    let find = |matches: &dyn Fn(&str) -> bool| words.iter().copied().find(|word| matches(word));
    find(&|word| word == text)
        .or_else(|| find(&|word| word.to_lowercase() == lowercase))
        .or_else(|| {
            let synonyms = SYNONYMS.iter().find(|group| group.contains(&&*lowercase))?;
            find(&|word| synonyms.contains(&&*word.to_lowercase()))
        })
}

/// Expands a value of [`Kind::Statuses`].
pub(crate) fn parse_statuses(text: &str) -> Option<Vec<u16>> {
    let mut statuses = Vec::new();
    for item in text.split(',') {
        let [min, max] = ["00", "99"].map(|digits| {
            let text = item
                .strip_suffix("xx")
                .map_or(item.into(), |class| [class, digits].concat());
            text.parse::<u16>()
                .ok()
                .filter(|status| (200..600).contains(status))
        });
        statuses.extend(min?..=max?);
    }
    statuses.sort_unstable();
    statuses.dedup();
    Some(statuses)
}

fn parse_count(text: &str) -> Option<u64> {
    // A decimal point is accepted only with a suffix: `1.000` means one thousand in many locales.
    let parse_scaled = |suffixes: &[char], exponent| {
        let number: f64 = format!("{}e{exponent}", text.strip_suffix(suffixes)?)
            .parse()
            .ok()?;
        (number >= 0.0 && number.fract() == 0.0).then_some(number as u64)
    };
    let unscaled = text.parse().ok();
    unscaled.or_else(|| parse_scaled(&['k', 'K'], 3).or_else(|| parse_scaled(&['M', 'm'], 6)))
}

fn parse_bytes(text: &str) -> Option<u64> {
    // Reject ambiguous sizes: `4k` is 4,096 in fio and 4,000 elsewhere, and `4.096` is fractional.
    let is_unambiguous = text.ends_with(['B', 'b']) || text.parse::<u64>().is_ok();
    Some(
        text.parse::<ByteSize>()
            .ok()
            .filter(|_| is_unambiguous)?
            .as_u64(),
    )
}

fn parse_nanoseconds(text: &str) -> Option<u64> {
    let time = humantime::parse_duration(&text.replace(['µ', 'μ'], "u")).ok()?;
    time.as_nanos().try_into().ok()
}
