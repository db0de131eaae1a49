//! The placeholders of a request's path, headers and body, which get another value in each request. The planner
//! validates them with this parser, and the load generator substitutes them.

use std::ops::{Range, RangeInclusive};

use anyhow::{Context, Result, ensure};

/// The syntax of every placeholder, for error messages.
pub const KNOWN_PLACEHOLDERS: &str = "{seq}, {uuid}, {random:1..1000} and {line:FILE}";
/// The most placeholders in one path, header or body.
const MAX_PLACEHOLDER_COUNT: usize = 1000;

/// A value that changes with each request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Placeholder<'a> {
    /// `{seq}`: a number that no other request has.
    Sequence,
    /// `{uuid}`: a version 4 UUID that no other request has.
    Uuid,
    /// `{random:MIN..MAX}`: a uniformly distributed number, both limits included.
    Random(RangeInclusive<u64>),
    /// `{line:FILE}`: a random line of that file.
    Line(&'a str),
}

impl<'a> Placeholder<'a> {
    /// Parses the `text` between two braces. `None` if it names no placeholder.
    fn parse(text: &'a str) -> Result<Option<Self>> {
        Ok(Some(
            match text
                .trim_matches(' ')
                .split_once(':')
                .unwrap_or((text.trim_matches(' '), ""))
            {
                ("seq", "") => Self::Sequence,
                ("uuid", "") => Self::Uuid,
                ("random", limits) if !text.starts_with(' ') => {
                    let parse_limit = |limit: &str| limit.trim().replace('_', "").parse().ok();
                    let range = (limits.split_once(".."))
                        .and_then(|(min, max)| {
                            Some(parse_limit(min)?..=parse_limit(max.trim_start_matches('='))?)
                        })
                        .filter(|range| !range.is_empty());
                    Self::Random(range.context("{random} needs two whole numbers in ascending order; write {random:1..1000}")?)
                }
                ("line", name) if !text.starts_with(' ') => {
                    ensure!(
                        !name.trim().is_empty(),
                        "{{line}} needs a file; write {{line:ids.txt}}"
                    );
                    Self::Line(name.trim())
                }
                _ => return Ok(None),
            },
        ))
    }
}

/// Lists each placeholder of `bytes` with its position, braces included. Other braces are literal, as those of JSON
/// are. Bytes that are not UTF-8 have no placeholders.
pub fn find_placeholders(bytes: &[u8]) -> Result<Vec<(Range<usize>, Placeholder<'_>)>> {
    let text = str::from_utf8(bytes).unwrap_or_default();
    let mut placeholders = Vec::new();
    let mut open_offset = None;
    for offset in memchr::memchr2_iter(b'{', b'}', text.as_bytes()) {
        if bytes[offset] == b'{' {
            open_offset = Some(offset);
        } else if let Some(start) = open_offset.take()
            && let Some(placeholder) = Placeholder::parse(&text[start + 1..offset])?
        {
            ensure!(
                placeholders.len() < MAX_PLACEHOLDER_COUNT,
                "a request has over {MAX_PLACEHOLDER_COUNT} placeholders; use fewer"
            );
            placeholders.push((start..offset + 1, placeholder));
        }
    }
    Ok(placeholders)
}

/// Returns `bytes` with each placeholder for which `get_replacement` returns a text replaced by that text.
pub fn replace_placeholders(
    bytes: &[u8],
    mut get_replacement: impl FnMut(&Placeholder<'_>) -> Result<Option<String>>,
) -> Result<Vec<u8>> {
    let mut output = Vec::with_capacity(bytes.len());
    let mut copied_length = 0;
    for (range, placeholder) in find_placeholders(bytes)? {
        if let Some(replacement) = get_replacement(&placeholder)? {
            output.extend_from_slice(&bytes[copied_length..range.start]);
            output.extend_from_slice(replacement.as_bytes());
            copied_length = range.end;
        }
    }
    output.extend_from_slice(&bytes[copied_length..]);
    Ok(output)
}

/// Returns `text` with `FILE` in place of each file's name, which may identify the machine or the file's contents.
pub fn mask_line_files(text: &str) -> String {
    let mut parts = text.split("{line:");
    let start = parts.next().unwrap_or_default().to_owned();
    parts.fold(start, |masked, part| {
        masked + "{line:FILE}" + part.split_once('}').map_or("", |(_, rest)| rest)
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn list_placeholders(text: &str) -> Vec<Placeholder<'_>> {
        let placeholders = find_placeholders(text.as_bytes()).unwrap();
        placeholders
            .into_iter()
            .map(|(_, placeholder)| placeholder)
            .collect()
    }

    #[test]
    fn finds_placeholders_among_literal_braces() {
        use Placeholder::*;
        assert_eq!(
            list_placeholders(
                r#"{"id":{seq},"a":{"b":"{uuid}"},"n":{random:1..1_000}} {line: a b.txt} {id} { line: 1 }"#
            ),
            [Sequence, Uuid, Random(1..=1000), Line("a b.txt")]
        );
    }

    #[test]
    fn rejects_malformed_arguments() {
        for text in [
            "{random}",
            "{random:5}",
            "{random:9..1}",
            "{random:-1..1}",
            "{line:}",
        ] {
            assert!(find_placeholders(text.as_bytes()).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn replaces_exactly_the_placeholders(text in r"(\{|\}|seq|\{seq\}|é|x)*") {
            let replaced = replace_placeholders(text.as_bytes(), |_| Ok(Some("7".into()))).unwrap();
            prop_assert_eq!(replaced, text.replace("{seq}", "7").into_bytes());
        }
    }
}
