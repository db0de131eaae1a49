//! The parameter values of a case, with typed accessors.

use std::collections::BTreeMap;
use std::panic::panic_any;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::job::param::parse_statuses;
use crate::job::shared_bytes::SharedBytes;

/// The value of a [`Param`](crate::Param). Sizes are in bytes and durations in nanoseconds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Value {
    /// A count, a size or a duration.
    Number(u64),
    /// A choice or a text.
    Word(String),
    /// The text or the file contents of a [`Private::Data`](crate::Private::Data) parameter.
    Bytes(SharedBytes),
}

/// The panic payload for reading a parameter that is undeclared or has another type. runoff reports
/// it as an error.
#[derive(Clone, Debug, thiserror::Error)]
#[error(
    "the job reads `{name}` as {expected_type}, and declares no such parameter; it has: {declared}"
)]
pub struct UndeclaredParam {
    name: String,
    expected_type: &'static str,
    declared: String,
}

/// Parameter values by name. Reading an undeclared parameter ends the run with an error that names
/// it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Params(pub BTreeMap<String, Value>);

impl Params {
    /// Returns the parameter `name` as a count, or as a size in bytes.
    pub fn number(&self, name: &str) -> u64 {
        match self.0.get(name) {
            Some(Value::Number(number)) => *number,
            _ => self.panic_undeclared(name, "a number"),
        }
    }

    /// Returns the count or size `name` as a `usize`.
    pub fn size(&self, name: &str) -> usize {
        self.number(name) as usize
    }

    /// Returns the parameter `name` as a duration.
    pub fn time(&self, name: &str) -> Duration {
        Duration::from_nanos(self.number(name))
    }

    /// Returns the choice or text parameter `name`.
    pub fn word(&self, name: &str) -> &str {
        match self.0.get(name) {
            Some(Value::Word(word)) => word,
            Some(Value::Bytes(bytes)) if let Ok(text) = str::from_utf8(bytes) => text,
            _ => self.panic_undeclared(name, "a word"),
        }
    }

    /// Returns the text parameter `name` as bytes, or the contents of the file that it refers to.
    pub fn bytes(&self, name: &str) -> &[u8] {
        match self.0.get(name) {
            Some(Value::Bytes(bytes)) => bytes,
            _ => self.word(name).as_bytes(),
        }
    }

    /// Like [`bytes`](Self::bytes), but returns a buffer that all cases with this value share.
    pub fn shared_bytes(&self, name: &str) -> SharedBytes {
        match self.0.get(name) {
            Some(Value::Bytes(bytes)) => bytes.clone(),
            _ => self.word(name).into(),
        }
    }

    /// Returns the [`Kind::FLAG`](crate::Kind::FLAG) parameter `name`.
    pub fn flag(&self, name: &str) -> bool {
        self.word(name) == "yes"
    }

    /// Returns the statuses of the [`Kind::Statuses`](crate::Kind::Statuses) parameter `name`, in ascending order.
    pub fn list_statuses(&self, name: &str) -> Vec<u16> {
        parse_statuses(self.word(name)).unwrap_or_else(|| self.panic_undeclared(name, "statuses"))
    }

    /// Returns the name and the weight of each member of the [`Role::Mix`](crate::Role::Mix) parameter `name`. Its
    /// text is `MEMBER:WEIGHT` with commas between, and may end in an ordinal such as `#2`.
    pub fn list_mix(&self, name: &str) -> Vec<(&str, u64)> {
        let members = self.word(name).split([',', '#']);
        (members.filter_map(|member| member.split_once(':')))
            .filter_map(|(member, weight)| Some((member, weight.parse().ok()?)))
            .collect()
    }

    /// Returns only the parameters that the table of `member` of a mix sets.
    pub fn select_member(&self, member: &str) -> Self {
        let prefix = Self::format_member_key(member, "");
        let select_entry = |(key, value): (&String, &Value)| {
            Some((key.strip_prefix(&prefix)?.into(), value.clone()))
        };
        Self(self.0.iter().filter_map(select_entry).collect())
    }

    /// Returns the key of the parameter `name` in the table of `member` of a mix.
    pub fn format_member_key(member: &str, name: &str) -> String {
        format!("{member}/{name}")
    }

    #[cold]
    fn panic_undeclared(&self, name: &str, expected_type: &'static str) -> ! {
        let declared = Vec::from_iter(self.0.keys().map(String::as_str)).join(", ");
        let name = name.into();
        panic_any(UndeclaredParam {
            name,
            expected_type,
            declared,
        })
    }
}
