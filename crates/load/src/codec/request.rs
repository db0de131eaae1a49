//! One kind of HTTP request, compiled to templates for both HTTP versions.

use anyhow::Result;
use runoff_workload::call::{Call, Text};
use runoff_workload::http;

use super::template::{LineFiles, Part, RequestSeed, Template, TemplateSite};
use crate::sequence;

#[derive(Clone)]
pub struct RequestTemplate {
    pub method: String,
    pub path: Template,
    /// The headers other than `Host`. They include `Content-Length`, unless it varies.
    pub headers: Vec<(String, Template)>,
    pub body: Template,
    pub has_variable_length: bool,
    /// The request line and the headers of HTTP/1.1, up to the value of a variable `Content-Length`.
    http1_head: Template,
    needs_sequence_number: bool,
}

impl RequestTemplate {
    /// Compiles `call`, whose files are among `line_files`.
    pub fn new(call: &Call, line_files: &LineFiles) -> Result<Self> {
        let line_files = call.line_files.as_ref().map(|_| line_files);
        let mut salt = 0;
        let mut parse_template = |text: &Text, site| {
            salt += 1;
            Template::parse(text, site, line_files, salt)
        };
        let has_header = |expected_name: &str, predicate: fn(&str) -> bool| {
            (call.headers.iter())
                .any(|(name, value)| name.eq_ignore_ascii_case(expected_name) && predicate(value))
        };
        let path = parse_template(&Text::fixed(&*call.path), TemplateSite::Path)?;
        let body = parse_template(
            &call.body,
            match has_header("content-type", |value| value.contains("json")) {
                true => TemplateSite::JsonBody,
                false => TemplateSite::Body,
            },
        )?;
        let constant_length = body.find_constant_length();
        let length_header = constant_length
            .filter(|&length| length > 0 || ["POST", "PUT", "PATCH"].contains(&&*call.method))
            .map(|length| ("Content-Length".to_owned(), length.to_string()));
        let mut headers = Vec::new();
        for (name, value) in call.headers.iter().chain(&length_header) {
            if !name.eq_ignore_ascii_case("host") {
                headers.push((
                    name.clone(),
                    parse_template(&Text::fixed(&**value), TemplateSite::Header)?,
                ));
            }
        }

        let mut http1_head = Template::default();
        http1_head.push_literal(format!("{} ", call.method));
        http1_head.append_template(&path);
        http1_head.push_literal(format!(" HTTP/1.1\r\nHost: {}\r\n", call.get_host()));
        for (name, value) in &headers {
            http1_head.push_literal(format!("{name}: "));
            http1_head.append_template(value);
            http1_head.push_literal("\r\n");
        }
        if !call.keep_alive
            && !has_header("connection", |value| {
                http::has_option(value.as_bytes(), "close")
            })
        {
            http1_head.push_literal("Connection: close\r\n");
        }
        http1_head.push_literal(constant_length.map_or("Content-Length: ", |_| "\r\n"));
        Ok(Self {
            method: call.method.clone(),
            needs_sequence_number: http1_head.needs_sequence_number()
                || body.needs_sequence_number(),
            has_variable_length: constant_length.is_none(),
            path,
            headers,
            body,
            http1_head,
        })
    }

    /// Returns the seed for one attempt to send the request `request_id`.
    pub fn create_seed(&self, request_id: u64) -> RequestSeed {
        let sequence_number = self.needs_sequence_number.then(sequence::take_number);
        RequestSeed {
            request_id,
            sequence_number: sequence_number.unwrap_or(0),
        }
    }

    /// Passes each part of the HTTP/1.1 request `request_id` to `sink`.
    pub fn render_http1(&self, request_id: u64, mut sink: impl FnMut(Part<'_>)) {
        let seed = self.create_seed(request_id);
        self.http1_head.render_parts(seed, &mut sink);
        if self.has_variable_length {
            sink(Part::Temporary(
                itoa::Buffer::new()
                    .format(self.body.compute_length(seed))
                    .as_bytes(),
            ));
            sink(Part::Temporary(b"\r\n\r\n"));
        }
        self.body.render_parts(seed, sink);
    }
}
