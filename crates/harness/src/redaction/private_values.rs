//! Parameters that may hold a secret. A case has only a label made from a value's public part. The
//! value stays in this process, so a resumed run must be passed the value again.

use std::cell::RefCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::Result;
use itertools::Itertools;
use memchr::memmem;
use runoff_results::{CaseParameter, PlannedCase};
use runoff_workload::placeholder::{Placeholder, mask_line_files, replace_placeholders};
use runoff_workload::{Params, Private, SharedBytes, Value};
use sha2::{Digest, Sha256};

use super::fingerprinter::Fingerprinter;
use super::input_files::{read_body_file, read_line_file};

/// The text that replaces a value, or its private part, in a label.
const REDACTED_LABEL: &str = "hidden";
const LINE_PLACEHOLDER_START: &[u8] = b"{line:";

/// One value of a private parameter, or of a mix.
#[derive(Debug)]
pub struct PrivateValue {
    /// `None` for a mix, whose `bytes` are public and whose `attachments` are not.
    kind: Option<Private>,
    bytes: SharedBytes,
    /// Further parameters that the job reads: the members of a mix, and each file of a `{line:FILE}`.
    attachments: Vec<(String, Value)>,
    /// The unkeyed SHA-256 of all that. It must not be stored.
    digest: [u8; 32],
}

/// One table of a mix.
pub struct MixMember {
    pub name: String,
    pub weight: u64,
    /// The values of its parameters, by name.
    pub public_values: Vec<(&'static str, Value)>,
    pub private_values: Vec<(&'static str, Rc<PrivateValue>)>,
}

impl PrivateValue {
    fn new(kind: Private, bytes: impl Into<Vec<u8>>) -> Self {
        let bytes = SharedBytes::from(bytes);
        Self {
            digest: Sha256::digest(&bytes).into(),
            kind: Some(kind),
            bytes,
            attachments: Vec::new(),
        }
    }

    /// Creates the value that [`Params::list_mix`] and [`Params::select_member`] read.
    pub fn from_mix(members: &[MixMember]) -> Self {
        let text = (members.iter())
            .map(|member| format!("{}:{}", member.name, member.weight))
            .join(",");
        let mut hasher = Sha256::new_with_prefix(&text);
        let mut attachments = Vec::new();
        for member in members {
            for (name, value) in &member.public_values {
                let key = Params::format_member_key(&member.name, name);
                hasher.update(format!("{key}={value:?}"));
                attachments.push((key, value.clone()));
            }
            for (name, value) in &member.private_values {
                let key = Params::format_member_key(&member.name, name);
                hasher.update(&key);
                hasher.update(value.digest);
                attachments.extend(value.list_entries(&key));
            }
        }
        Self {
            kind: None,
            bytes: text.into(),
            attachments,
            digest: hasher.finalize().into(),
        }
    }

    fn to_text(&self) -> String {
        String::from_utf8_lossy(&self.bytes).into()
    }

    /// Lists the parameters that a job reads, if this is the value of its parameter `name`.
    pub fn list_entries(&self, name: &str) -> Vec<(String, Value)> {
        let value = match self.kind {
            Some(Private::Data) => Value::Bytes(self.bytes.clone()),
            _ => Value::Word(self.to_text()),
        };
        [&[(name.into(), value)], &self.attachments[..]].concat()
    }

    /// The `--set` values of a rerun command, with a placeholder for each private part. `None` for a mix, which only
    /// a suite can set.
    pub fn to_placeholders(&self) -> Option<Vec<String>> {
        Some(match self.kind? {
            Private::Data => vec!["@FILE".into()],
            kind => redact_private_value(kind, &self.to_text()),
        })
    }

    /// Returns the public part of the value.
    fn to_label(&self) -> String {
        let label = match self.kind {
            None => Some(self.to_text()),
            Some(Private::Text | Private::Data) => None,
            Some(Private::Path) => redact_path(&self.to_text(), REDACTED_LABEL),
            Some(Private::Headers) => {
                let text = self.to_text();
                let names: Option<Vec<_>> = text.lines().map(parse_header_name).collect();
                names.map(|names| names.join(","))
            }
        };
        label.unwrap_or(REDACTED_LABEL.into())
    }
}

/// Identifies one parameter of one job.
#[derive(Debug, PartialEq, Eq, Hash)]
struct ParameterId {
    job: String,
    parameter: String,
}

/// The labelled values of one parameter.
#[derive(Debug, Default)]
struct ParameterLabels {
    by_digest: HashMap<[u8; 32], String>,
    values: HashMap<String, Rc<PrivateValue>>,
}

/// The private values that were passed to this process.
#[derive(Debug, Default)]
pub struct PrivateValues {
    /// Each file is read and hashed once, however many cases name it. A body is stored by its path and by the
    /// directory of its own line files.
    body_files: RefCell<HashMap<[PathBuf; 2], Rc<PrivateValue>>>,
    line_files: RefCell<HashMap<PathBuf, (String, Value)>>,
    labels: RefCell<HashMap<ParameterId, ParameterLabels>>,
}

impl PrivateValues {
    /// Parses the `texts` passed for a parameter. A file name is relative to `directory`.
    pub fn parse_values(
        &self,
        kind: Private,
        texts: &[impl AsRef<str>],
        directory: &Path,
    ) -> Result<Vec<Rc<PrivateValue>>> {
        let texts = texts.iter().map(AsRef::as_ref);
        if kind == Private::Headers {
            let lines = texts.flat_map(str::lines).map(str::trim);
            let text = lines.filter(|line| !line.is_empty()).join("\n");
            return Ok(vec![self.create_value(kind, text.into(), directory)?]);
        }
        let parse_text = |text: &str| match (kind, text.strip_prefix('@')) {
            (Private::Data, Some(name)) => self.load_body_file(&directory.join(name), directory),
            (Private::Path, _) => self.create_value(kind, text.trim().into(), directory),
            _ => self.create_value(kind, text.into(), directory),
        };
        texts.map(parse_text).collect()
    }

    /// Creates a value in which each `{line:FILE}` names its file's digest, under which the lines are attached. The
    /// value's own digest then covers the contents of those files, and not their paths.
    fn create_value(
        &self,
        kind: Private,
        mut bytes: Vec<u8>,
        directory: &Path,
    ) -> Result<Rc<PrivateValue>> {
        let mut attachments = Vec::new();
        if kind != Private::Text && memmem::find(&bytes, LINE_PLACEHOLDER_START).is_some() {
            bytes = replace_placeholders(&bytes, |placeholder| {
                let Placeholder::Line(name) = placeholder else {
                    return Ok(None);
                };
                let (key, _) = attachments.push_mut(self.load_line_file(&directory.join(name))?);
                Ok(Some(format!("{{line:{key}}}")))
            })?;
        }
        Ok(Rc::new(PrivateValue {
            attachments,
            ..PrivateValue::new(kind, bytes)
        }))
    }

    fn load_body_file(&self, path: &Path, directory: &Path) -> Result<Rc<PrivateValue>> {
        let key = [path.canonicalize().unwrap_or(path.into()), directory.into()];
        Ok(match self.body_files.borrow_mut().entry(key) {
            Entry::Occupied(entry) => entry.get().clone(),
            Entry::Vacant(entry) => entry
                .insert(self.create_value(Private::Data, read_body_file(path)?, directory)?)
                .clone(),
        })
    }

    fn load_line_file(&self, path: &Path) -> Result<(String, Value)> {
        Ok(
            match self
                .line_files
                .borrow_mut()
                .entry(path.canonicalize().unwrap_or(path.into()))
            {
                Entry::Occupied(entry) => entry.get().clone(),
                Entry::Vacant(entry) => {
                    let lines = read_line_file(path)?;
                    entry
                        .insert((
                            hex::encode(Sha256::digest(&lines)),
                            Value::Bytes(lines.into()),
                        ))
                        .clone()
                }
            },
        )
    }

    /// Discards all labels, so that the ordinals of a plan do not depend on an earlier plan.
    pub fn clear_labels(&self) {
        self.labels.borrow_mut().clear();
    }

    /// Returns the text that a case stores for `value`: the value itself if all of it is public, and
    /// otherwise its label. A label that another value of the parameter already has gets an ordinal, from `#2`.
    pub fn assign_label(&self, job: &str, parameter: &str, value: &Rc<PrivateValue>) -> String {
        if value.kind.is_some_and(|kind| is_public(kind, &value.bytes)) {
            return value.to_text().replace('#', "%23");
        }
        let mut all_labels = self.labels.borrow_mut();
        let ParameterLabels { by_digest, values } = all_labels
            .entry(ParameterId {
                job: job.into(),
                parameter: parameter.into(),
            })
            .or_default();
        let label = by_digest.entry(value.digest).or_insert_with(|| {
            let public_part = value.to_label();
            let mut label = public_part.clone();
            let mut ordinal = 1;
            while values.contains_key(&label) {
                ordinal += 1;
                label = format!("{public_part}#{ordinal}");
            }
            values.insert(label.clone(), value.clone());
            label
        });
        label.clone()
    }

    /// Finds the value whose label is stored in `parameter` of `case`. `None` if it is public, or was not passed.
    pub fn find_value(
        &self,
        case: &PlannedCase,
        parameter: &CaseParameter,
    ) -> Option<Rc<PrivateValue>> {
        let all_labels = self.labels.borrow();
        let labels = all_labels.get(&ParameterId {
            job: case.job.clone(),
            parameter: parameter.name.clone(),
        })?;
        labels.values.get(&parameter.value).cloned()
    }

    /// Computes the fingerprint of the value that [`find_value`](Self::find_value) returns.
    pub fn compute_fingerprint(
        &self,
        case: &PlannedCase,
        parameter: &CaseParameter,
        fingerprinter: &Fingerprinter,
    ) -> Result<Option<String>> {
        // The names are included, so that equal values of two parameters have different fingerprints.
        let job = case.job.as_bytes();
        let name = parameter.name.as_bytes();
        self.find_value(case, parameter)
            .map(|value| fingerprinter.compute_fingerprint([job, name, &value.digest]))
            .transpose()
    }
}

/// Whether a value has no private part: it is empty, or a path without a query or a file.
pub fn is_public(kind: Private, value: &[u8]) -> bool {
    value.is_empty()
        || kind == Private::Path
            && value.starts_with(b"/")
            && !value.contains(&b'?')
            && memmem::find(value, LINE_PLACEHOLDER_START).is_none()
}

/// Returns `text` with an upper-case placeholder for each private part, and one item for each header.
pub fn redact_private_value(kind: Private, text: &str) -> Vec<String> {
    let redact_header = |line| match parse_header_name(line) {
        Some(name) => format!("{name}: VALUE"),
        None => "TEXT".into(),
    };
    match kind {
        _ if is_public(kind, text.trim().as_bytes()) => vec![text.into()],
        Private::Data if text.starts_with('@') => vec![text.into()],
        Private::Path if let Some(path) = redact_path(text, "QUERY") => vec![path],
        Private::Headers => text.trim().lines().map(redact_header).collect(),
        Private::Text | Private::Data | Private::Path => vec!["TEXT".into()],
    }
}

/// `text` with `query_label` in place of its query, and without the names of files. `None` without a leading slash,
/// since it may then be a URL with a password.
pub fn redact_path(text: &str, query_label: &str) -> Option<String> {
    let text = mask_line_files(text.trim());
    text.starts_with('/').then(|| match text.split_once('?') {
        Some((path, _)) => format!("{path}?{query_label}"),
        None => text.clone(),
    })
}

/// The name of a header, if it is a token (RFC 9110 5.6.2). Other text may contain the value.
fn parse_header_name(line: &str) -> Option<&str> {
    let name = line.split_once(':')?.0.trim();
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
    (!name.is_empty() && name.bytes().all(is_allowed)).then_some(name)
}
