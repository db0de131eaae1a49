//! The type that identifies a metric. It does not convert from a string or compare with one, so a
//! misspelt name is a compile error instead of a lookup that finds nothing.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Mutex, PoisonError};

use serde::{Deserialize, Deserializer, Serialize};

/// The name of a metric. It is serialized, displayed and ordered like its string.
///
/// Code uses the constants in [`metric`](crate::metric). Other names are deserialized from a run that
/// another build stored. The default is the empty name, which identifies no metric.
///
/// ```
/// use runoff_results::{Cell, metric};
///
/// fn get_utilization(cell: &Cell) -> Option<f64> {
///     cell.get_value(metric::SERVER_BUSY)
/// }
/// ```
///
/// A string does not convert to a name:
///
/// ```compile_fail,E0277
/// fn get_utilization(cell: &runoff_results::Cell) -> Option<f64> {
///     cell.get_value("server_busy".into())
/// }
/// ```
///
/// A name does not compare with a string:
///
/// ```compile_fail,E0308
/// fn is_drift(name: runoff_results::MetricName) -> bool {
///     name == "drift"
/// }
/// ```
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(transparent)]
pub struct MetricName(&'static str);

impl MetricName {
    pub(super) const fn from_static(name: &'static str) -> Self {
        Self(name)
    }

    /// Returns the element of `candidates` that the user's `input` names, as in `--metric`.
    pub fn resolve_input(input: &str, candidates: impl IntoIterator<Item = Self>) -> Option<Self> {
        candidates.into_iter().find(|name| name.0 == input)
    }

    /// The name of this metric for one `request` of a mix, such as `p99:orders`. Without `request`, it is unchanged.
    pub fn for_request(self, request: Option<&str>) -> Self {
        request.map_or(self, |request| {
            Self::intern_text(format!("{self}:{request}"))
        })
    }

    /// The inverse of [`for_request`](Self::for_request).
    pub fn split_request(self) -> (Self, Option<&'static str>) {
        (self.0.split_once(':')).map_or((self, None), |(name, request)| (Self(name), Some(request)))
    }

    /// The name as text, for output.
    pub const fn as_str(self) -> &'static str {
        self.0
    }

    /// Each distinct `text` is allocated once per process and never freed, which lets the type be
    /// `Copy` and its constants be patterns.
    fn intern_text(text: String) -> Self {
        static INTERNED_NAMES: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
        let mut interned_names = INTERNED_NAMES
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if let Some(&name) = interned_names.get(text.as_str()) {
            return Self(name);
        }
        let name = &*text.leak();
        interned_names.insert(name);
        Self(name)
    }
}

impl<'de> Deserialize<'de> for MetricName {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(Self::intern_text)
    }
}

impl fmt::Display for MetricName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.0)
    }
}

impl fmt::Debug for MetricName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.0, formatter)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::MetricName;
    use crate::metric::{DRIFT, P50, P99};

    #[test]
    fn round_trips_known_and_interned_names_in_string_order() {
        let json = r#"{"p99":1,"energy_per_op":2,"drift":3}"#;
        let values: BTreeMap<MetricName, u8> = serde_json::from_str(json).unwrap();
        assert_eq!(values[&P99], 1);
        assert_eq!(values[&DRIFT], 3);
        assert_eq!(
            serde_json::to_string(&values).unwrap(),
            r#"{"drift":3,"energy_per_op":2,"p99":1}"#
        );
    }

    #[test]
    fn allocates_unknown_name_once() {
        let [first, second]: [MetricName; 2] =
            serde_json::from_str(r#"["watts","watts"]"#).unwrap();
        assert!(std::ptr::eq(first.as_str(), second.as_str()));
    }

    #[test]
    fn resolves_input_only_to_candidates() {
        assert_eq!(MetricName::resolve_input("p99", [P50, P99]), Some(P99));
        assert_eq!(MetricName::resolve_input("drift", [P50, P99]), None);
    }
}
