//! The parts of an HTTP request, with the values that change from one request to the next.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_encode};
use runoff_workload::call::{SharedBytes, Text};
use runoff_workload::mix;
use runoff_workload::placeholder::{Placeholder, find_placeholders};

use super::message::write_hex_id;

/// The bytes that are encoded in a value within a path: all but the unreserved ones of RFC 3986.
const PATH_VALUE_SET: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');
/// The bytes that are encoded in a line that is a whole path.
const WHOLE_PATH_SET: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'#')
    .add(b'<')
    .add(b'>')
    .add(b'`')
    .add(b'{')
    .add(b'}');

/// Where a template is in its request, which determines how a line of a file is escaped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TemplateSite {
    Path,
    Header,
    Body,
    JsonBody,
}

/// What one request's values are derived from.
#[derive(Clone, Copy, Default)]
pub struct RequestSeed {
    /// The same for every subject.
    pub request_id: u64,
    /// Never repeated.
    pub sequence_number: u64,
}

/// A piece of a rendered template.
pub enum Part<'a> {
    /// Bytes that can be kept without a copy.
    Shared(&'a Bytes),
    Temporary(&'a [u8]),
}

impl Part<'_> {
    pub fn as_slice(&self) -> &[u8] {
        match self {
            Self::Shared(bytes) => bytes,
            Self::Temporary(bytes) => bytes,
        }
    }
}

#[derive(Clone, Copy)]
enum Escaping {
    None,
    Percent(&'static AsciiSet),
    JsonString,
}

/// The lines of one file, which all threads and templates share.
pub struct LineFile {
    text: SharedBytes,
    /// The offset of each line, and the offset at which a further one would start.
    offsets: Vec<u32>,
}

pub type LineFiles = BTreeMap<String, Arc<LineFile>>;

impl LineFile {
    pub fn new(text: SharedBytes) -> Self {
        let line_ends = memchr::memchr_iter(b'\n', &text).chain([text.len()]);
        let offsets = [0]
            .into_iter()
            .chain(line_ends.map(|end| end as u32 + 1))
            .collect();
        Self { text, offsets }
    }

    fn select_line(&self, random: u64) -> &[u8] {
        let index = scale_random(random, self.offsets.len() as u64 - 2) as usize;
        &self.text[self.offsets[index] as usize..self.offsets[index + 1] as usize - 1]
    }
}

/// Maps a uniformly distributed `random` to the range from 0 to `max`.
pub fn scale_random(random: u64, max: u64) -> u64 {
    ((u128::from(random) * (u128::from(max) + 1)) >> 64) as u64
}

#[derive(Clone)]
enum Segment {
    Literal(Bytes),
    /// The request's ID in hexadecimal, which a built-in server echoes.
    RequestId,
    Sequence,
    Uuid,
    /// Each `salt` gives a placeholder its own random values.
    Random {
        min: u64,
        max: u64,
        salt: u64,
    },
    Line {
        file: Arc<LineFile>,
        escaping: Escaping,
        salt: u64,
    },
}

/// A path, a header, a body or a sequence of those.
#[derive(Clone, Default)]
pub struct Template(Vec<Segment>);

impl Template {
    /// Parses `text`. Without `line_files` it has no placeholders. `salt` must differ between the templates of a request.
    pub fn parse(
        text: &Text,
        site: TemplateSite,
        line_files: Option<&LineFiles>,
        salt: u64,
    ) -> Result<Self> {
        let bytes = Bytes::from_owner(text.bytes.clone());
        let mut variables = Vec::from_iter(
            (text.number_at).map(|offset| (offset..offset + Text::DIGITS, Segment::RequestId)),
        );
        if let Some(line_files) = line_files.filter(|_| variables.is_empty()) {
            let (mut is_in_string, mut scanned_length) = (false, 0);
            for (range, placeholder) in find_placeholders(&bytes)? {
                is_in_string ^= has_odd_quote_count(&bytes[scanned_length..range.start]);
                scanned_length = range.end;
                let salt = mix(mix(salt) ^ variables.len() as u64);
                let segment = match placeholder {
                    Placeholder::Sequence => Segment::Sequence,
                    Placeholder::Uuid => Segment::Uuid,
                    Placeholder::Random(limits) => Segment::Random {
                        min: *limits.start(),
                        max: *limits.end(),
                        salt,
                    },
                    Placeholder::Line(name) => Segment::Line {
                        file: line_files
                            .get(name)
                            .context("a file of {line} was not read")?
                            .clone(),
                        escaping: match site {
                            TemplateSite::Path if range.len() == bytes.len() => {
                                Escaping::Percent(WHOLE_PATH_SET)
                            }
                            TemplateSite::Path => Escaping::Percent(PATH_VALUE_SET),
                            TemplateSite::JsonBody if is_in_string => Escaping::JsonString,
                            _ => Escaping::None,
                        },
                        salt,
                    },
                };
                variables.push((range, segment));
            }
        }
        let mut template = Self::default();
        let mut literal_start = 0;
        for (range, segment) in variables {
            template.push_literal(bytes.slice(literal_start..range.start));
            template.0.push(segment);
            literal_start = range.end;
        }
        template.push_literal(bytes.slice(literal_start..));
        Ok(template)
    }

    /// Appends `bytes`, as part of the last segment if that is a literal too.
    pub fn push_literal(&mut self, bytes: impl Into<Bytes>) {
        let bytes = bytes.into();
        match self.0.last_mut() {
            _ if bytes.is_empty() => {}
            Some(Segment::Literal(last)) => *last = [&last[..], &bytes].concat().into(),
            _ => self.0.push(Segment::Literal(bytes)),
        }
    }

    pub fn append_template(&mut self, other: &Self) {
        for segment in &other.0 {
            match segment {
                Segment::Literal(bytes) => self.push_literal(bytes.clone()),
                variable => self.0.push(variable.clone()),
            }
        }
    }

    pub fn is_constant(&self) -> bool {
        (self.0.iter()).all(|segment| matches!(segment, Segment::Literal(_)))
    }

    pub fn needs_sequence_number(&self) -> bool {
        (self.0.iter()).any(|segment| matches!(segment, Segment::Sequence | Segment::Uuid))
    }

    /// Returns the rendered length, if it is the same for every request.
    pub fn find_constant_length(&self) -> Option<usize> {
        let get_length = |segment: &Segment| match segment {
            Segment::Literal(bytes) => Some(bytes.len()),
            Segment::RequestId => Some(Text::DIGITS),
            Segment::Uuid => Some(uuid::fmt::Hyphenated::LENGTH),
            Segment::Sequence | Segment::Random { .. } | Segment::Line { .. } => None,
        };
        self.0.iter().map(get_length).sum()
    }

    pub fn compute_length(&self, seed: RequestSeed) -> usize {
        let mut length = 0;
        self.render_parts(seed, |part| length += part.as_slice().len());
        length
    }

    pub fn render_to_vec(&self, seed: RequestSeed) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(64);
        self.render_parts(seed, |part| bytes.extend_from_slice(part.as_slice()));
        bytes
    }

    /// Passes each part of the request with `seed` to `sink`.
    pub fn render_parts(&self, seed: RequestSeed, mut sink: impl FnMut(Part<'_>)) {
        let RequestSeed {
            request_id,
            sequence_number,
        } = seed;
        for segment in &self.0 {
            let mut emit = |bytes: &[u8]| sink(Part::Temporary(bytes));
            match segment {
                Segment::Literal(bytes) => sink(Part::Shared(bytes)),
                Segment::RequestId => {
                    let mut digits = [0; Text::DIGITS];
                    write_hex_id(&mut digits, request_id);
                    emit(&digits);
                }
                Segment::Sequence => emit(itoa::Buffer::new().format(sequence_number).as_bytes()),
                Segment::Uuid => {
                    let bits =
                        u128::from(mix(sequence_number)) << 64 | u128::from(mix(!sequence_number));
                    let uuid = uuid::Builder::from_random_bytes(bits.to_be_bytes()).into_uuid();
                    emit(
                        uuid.hyphenated()
                            .encode_lower(&mut uuid::Uuid::encode_buffer())
                            .as_bytes(),
                    );
                }
                Segment::Random { min, max, salt } => {
                    let number = min + scale_random(mix(request_id ^ salt), max - min);
                    emit(itoa::Buffer::new().format(number).as_bytes());
                }
                Segment::Line {
                    file,
                    escaping,
                    salt,
                } => {
                    let line = file.select_line(mix(request_id ^ salt));
                    match escaping {
                        Escaping::None => emit(line),
                        Escaping::Percent(set) => {
                            percent_encode(line, set).for_each(|text| emit(text.as_bytes()))
                        }
                        Escaping::JsonString => {
                            let quoted =
                                serde_json::Value::from(String::from_utf8_lossy(line)).to_string();
                            emit(&quoted.as_bytes()[1..quoted.len() - 1]);
                        }
                    }
                }
            }
        }
    }
}

/// Whether `json` has an odd number of quotes that are not escaped.
fn has_odd_quote_count(json: &[u8]) -> bool {
    let (mut is_odd, mut is_escaped) = (false, false);
    for &byte in json {
        is_odd ^= byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
    }
    is_odd
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn render_text(text: &str, site: TemplateSite, lines: &str, request_id: u64) -> String {
        let line_files = LineFiles::from([("f".into(), LineFile::new(lines.into()).into())]);
        let template = Template::parse(&Text::fixed(text), site, Some(&line_files), 0).unwrap();
        let seed = RequestSeed {
            request_id,
            sequence_number: 42,
        };
        let bytes = template.render_to_vec(seed);
        assert_eq!(template.compute_length(seed), bytes.len());
        assert!(
            template
                .find_constant_length()
                .is_none_or(|length| length == bytes.len())
        );
        String::from_utf8(bytes).unwrap()
    }

    #[test]
    fn escapes_line_for_its_site() {
        let line = r#"/a b?"é"#;
        for (text, site, expected) in [
            ("/x/{line:f}", TemplateSite::Path, "/x/%2Fa%20b%3F%22%C3%A9"),
            ("{line:f}", TemplateSite::Path, "/a%20b?%22%C3%A9"),
            ("{line:f}", TemplateSite::Header, line),
            (
                r#"["\"{line:f}",{line:f}]"#,
                TemplateSite::JsonBody,
                r#"["\"/a b?\"é",/a b?"é]"#,
            ),
        ] {
            assert_eq!(render_text(text, site, line, 1), expected);
        }
    }

    #[test]
    fn draws_every_value_independently() {
        let texts = (0..500).map(|id| {
            render_text(
                "{random:1..2} {random:1..2} {line:f} {seq}",
                TemplateSite::Body,
                "a\nbc",
                id,
            )
        });
        let texts = BTreeSet::from_iter(texts);
        assert_eq!(texts.len(), 8);
        assert!(texts.contains("2 1 bc 42"));
    }

    #[test]
    fn formats_uuid_of_version_4() {
        let text = render_text("{uuid}", TemplateSite::Body, "", 1);
        assert_eq!(uuid::Uuid::try_parse(&text).unwrap().get_version_num(), 4);
    }
}
