//! Validates one request of `web/custom`. No error repeats a value, which may be secret.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use http::uri::PathAndQuery;
use http::{HeaderName, HeaderValue};

use crate::call::{Call, Text};
use crate::jobs::web;
use crate::placeholder::{
    KNOWN_PLACEHOLDERS, Placeholder, find_placeholders, replace_placeholders,
};
use crate::{Case, Params, Result, SharedBytes};

/// Creates the request that `overrides` describes. It inherits the headers of `case`, and each parameter that it
/// does not set.
pub fn create_call(case: &Case, overrides: &Params) -> Result<Call> {
    let mut params = case.params.clone();
    params.0.extend(overrides.0.clone());
    let path = params.word("path");
    let body = params.shared_bytes("body");

    let own_headers = parse_headers(params.word("header"))?;
    let mut headers = parse_headers(case.params.word("header"))?;
    headers.retain(|(name, _)| !has_header(&own_headers, name));
    headers.extend(own_headers);
    let texts = (headers.iter().map(|(_, value)| value.as_bytes())).chain([path.as_bytes(), &body]);
    let mut line_files = BTreeMap::new();
    for text in texts {
        for (_, placeholder) in find_placeholders(text)? {
            if let Placeholder::Line(key) = placeholder {
                line_files.insert(key.to_owned(), params.shared_bytes(key));
            }
        }
    }
    check_path(path, &line_files)?;
    if !has_header(&headers, "content-type") && !body.is_empty() {
        headers.push((
            "Content-Type".into(),
            infer_content_type(&body, &line_files)?.into(),
        ));
    }

    let mut statuses = params.list_statuses("status");
    let call = Call {
        method: params.word("method").into(),
        path: path.into(),
        headers,
        body: Text::from_shared(body),
        status: statuses.remove(0),
        other_statuses: statuses,
        line_files: Some(line_files),
        partial_reply: true,
        ..web::create_call(case, Text::fixed(params.word("contains")))
    };
    ensure!(
        call.method != "HEAD" || call.reply.bytes.is_empty(),
        "a response to HEAD has no body; omit contains"
    );
    ensure!(
        find_placeholders(call.get_host().as_bytes())?.is_empty(),
        "all requests of a connection have one Host; remove its placeholder"
    );
    Ok(call)
}

/// The lines of the file if `text` is a single `{line:FILE}`.
fn find_whole_lines<'a>(
    text: &[u8],
    line_files: &'a BTreeMap<String, SharedBytes>,
) -> Result<Option<&'a [u8]>> {
    Ok(match &*find_placeholders(text)? {
        [(range, Placeholder::Line(key))] if range.len() == text.len() => Some(&line_files[*key]),
        _ => None,
    })
}

fn check_path(path: &str, line_files: &BTreeMap<String, SharedBytes>) -> Result<()> {
    if let Some(lines) = find_whole_lines(path.as_bytes(), line_files)? {
        ensure!(
            lines
                .split(|&byte| byte == b'\n')
                .all(|line| line.starts_with(b"/")),
            "a line of the path's file does not begin with a slash; add one, or write /{{line:FILE}}"
        );
        return Ok(());
    }
    let example = replace_placeholders(path.as_bytes(), |_| Ok(Some("0".into())))?;
    let before_query = example
        .split(|&byte| byte == b'?')
        .next()
        .unwrap_or_default();
    // A query may hold JSON, so only a name between braces is a placeholder there.
    let has_braced_name = example.split(|&byte| byte == b'{').skip(1).any(|text| {
        let name_length = text
            .iter()
            .take_while(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(byte))
            .count();
        name_length > 0 && matches!(text.get(name_length), Some(b'}' | b':'))
    });
    ensure!(
        !has_braced_name && !before_query.iter().any(|byte| b"{}".contains(byte)),
        "the path has an unknown placeholder; choose from {KNOWN_PLACEHOLDERS}, or write a literal brace as %7B or %7D"
    );
    let is_normalized =
        PathAndQuery::try_from(&*example).is_ok_and(|parsed| parsed.as_str().as_bytes() == example);
    ensure!(
        example.starts_with(b"/") && example.is_ascii() && is_normalized,
        "the path is not valid; begin it with a slash, omit the host, and percent-encode \
         special characters, such as a space as %20"
    );
    Ok(())
}

fn has_header(headers: &[(String, String)], expected_name: &str) -> bool {
    (headers.iter()).any(|(name, _)| name.eq_ignore_ascii_case(expected_name))
}

/// Parses one header per line of `lines`.
fn parse_headers(lines: &str) -> Result<Vec<(String, String)>> {
    let parse_header = |line: &str| {
        let (name, value) = line
            .split_once(':')
            .context("write a header as 'Name: value'")?;
        let (name, value) = (name.trim(), value.trim());
        let parsed_name = HeaderName::try_from(name).ok();
        // Text that is not a valid name may contain the value, so the error omits it.
        let parsed_name = parsed_name.context(
            "a header's name is empty or has an invalid character; write a header as 'Name: value'",
        )?;
        ensure!(
            HeaderValue::try_from(value).is_ok(),
            "the value of {name} has a control character; remove it"
        );
        ensure!(
            parsed_name != "content-length" && parsed_name != "transfer-encoding",
            "runoff sets the body's length itself; omit the {name} header"
        );
        Ok((name.to_owned(), value.to_owned()))
    };
    lines.lines().map(parse_header).collect()
}

/// The media type of `body` once its placeholders are substituted.
fn infer_content_type(
    body: &SharedBytes,
    line_files: &BTreeMap<String, SharedBytes>,
) -> Result<&'static str> {
    let example = match find_whole_lines(body, line_files)? {
        Some(lines) => lines
            .split(|&byte| byte == b'\n')
            .next()
            .unwrap_or_default()
            .into(),
        None if find_placeholders(body)?.is_empty() => body.clone(),
        None => replace_placeholders(body, |_| Ok(Some("1".into())))?.into(),
    };
    Ok(match example.is_json() {
        true => "application/json",
        false => "application/octet-stream",
    })
}
