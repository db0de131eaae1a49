//! An immutable, reference-counted buffer, so that all cases of a run share one request body.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};
use std::{fmt, str};

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Immutable bytes, which dereference to `[u8]`. A clone shares the buffer.
#[derive(Clone, Default)]
pub struct SharedBytes(Arc<SharedBuffer>);

#[derive(Default)]
struct SharedBuffer {
    bytes: Vec<u8>,
    is_json: OnceLock<bool>,
}

impl SharedBytes {
    /// Whether the bytes are a JSON document. They are parsed once for all clones.
    pub fn is_json(&self) -> bool {
        let parse = || serde_json::from_slice::<IgnoredAny>(self).is_ok();
        *self.0.is_json.get_or_init(parse)
    }
}

impl<T: Into<Vec<u8>>> From<T> for SharedBytes {
    fn from(bytes: T) -> Self {
        Self(Arc::new(SharedBuffer {
            bytes: bytes.into(),
            is_json: OnceLock::new(),
        }))
    }
}

impl Deref for SharedBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0.bytes
    }
}

impl AsRef<[u8]> for SharedBytes {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl<T: AsRef<[u8]> + ?Sized> PartialEq<T> for SharedBytes {
    fn eq(&self, other: &T) -> bool {
        **self == *other.as_ref()
    }
}

impl Eq for SharedBytes {}

impl PartialEq<SharedBytes> for Vec<u8> {
    fn eq(&self, other: &SharedBytes) -> bool {
        other == self
    }
}

impl fmt::Debug for SharedBytes {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(formatter)
    }
}

/// UTF-8 is serialized as a string, and anything else as a sequence of numbers.
impl Serialize for SharedBytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(self) {
            Ok(text) => serializer.serialize_str(text),
            Err(_) => serializer.collect_seq(self.iter()),
        }
    }
}

impl<'de> Deserialize<'de> for SharedBytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum EncodedBytes {
            Text(String),
            Binary(Vec<u8>),
        }
        Ok(match EncodedBytes::deserialize(deserializer)? {
            EncodedBytes::Text(text) => text.into(),
            EncodedBytes::Binary(bytes) => bytes.into(),
        })
    }
}

/// Deserializes what [`hex::serialize`] wrote.
pub(crate) fn deserialize_hex<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<SharedBytes, D::Error> {
    hex::deserialize::<D, Vec<u8>>(deserializer).map(SharedBytes::from)
}
