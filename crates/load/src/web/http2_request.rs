//! Renders a request as the head and the body parts that h2 sends.

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, HeaderName, HeaderValue};
use http::uri::{self, PathAndQuery};
use http::{Request, Uri};
use runoff_workload::call::Call;

use crate::codec::{Part, RequestSeed, RequestTemplate, Template};

/// The default maximum size of a frame.
const FRAME_SIZE: usize = 16 << 10;

/// The head of one kind of request, parsed once as far as it is constant.
pub struct Http2Head {
    constant_head: Request<()>,
    /// The name of each header with a placeholder, and its index in the template.
    variable_headers: Vec<(HeaderName, usize)>,
}

impl Http2Head {
    pub fn new(call: &Call, template: &RequestTemplate) -> Result<Self, http::Error> {
        let path = if template.path.is_constant() {
            &call.path
        } else {
            "/"
        };
        let url = format!("{}://{}{path}", call.scheme(), call.get_host());
        let mut head = Request::builder().method(&*template.method).uri(url);
        let mut variable_headers = Vec::new();
        for (index, (name, value)) in template.headers.iter().enumerate() {
            match value.is_constant() {
                true => head = head.header(name, value.render_to_vec(RequestSeed::default())),
                false => variable_headers.push((name.try_into()?, index)),
            }
        }
        Ok(Self {
            constant_head: head.body(())?,
            variable_headers,
        })
    }

    /// Returns the head and the body of the request `request_id`.
    pub fn render_request(
        &self,
        template: &RequestTemplate,
        request_id: u64,
    ) -> Result<(Request<()>, Vec<Bytes>), http::Error> {
        let seed = template.create_seed(request_id);
        let mut head = self.constant_head.clone();
        if !template.path.is_constant() {
            let mut parts = uri::Parts::from(std::mem::take(head.uri_mut()));
            parts.path_and_query = Some(PathAndQuery::from_maybe_shared(Bytes::from(
                template.path.render_to_vec(seed),
            ))?);
            *head.uri_mut() = Uri::from_parts(parts)?;
        }
        for (name, index) in &self.variable_headers {
            let (_, value) = &template.headers[*index];
            (head.headers_mut()).append(
                name,
                HeaderValue::from_maybe_shared(Bytes::from(value.render_to_vec(seed)))?,
            );
        }
        let body = render_body(&template.body, seed);
        if template.has_variable_length {
            let length: usize = body.iter().map(Bytes::len).sum();
            head.headers_mut().insert(CONTENT_LENGTH, length.into());
        }
        Ok((head, body))
    }
}

/// Renders `body` as non-empty parts. Each starts a frame, so bytes are copied only to fill the frame of a value.
fn render_body(body: &Template, seed: RequestSeed) -> Vec<Bytes> {
    let (mut parts, mut buffer) = (Vec::new(), Vec::new());
    body.render_parts(seed, |part| {
        let gap = buffer.len().next_multiple_of(FRAME_SIZE) - buffer.len();
        match part {
            Part::Shared(bytes) if body.is_constant() => parts.push(bytes.clone()),
            Part::Shared(bytes) if bytes.len() > gap + FRAME_SIZE => {
                buffer.extend_from_slice(&bytes[..gap]);
                parts.extend([std::mem::take(&mut buffer).into(), bytes.slice(gap..)]);
            }
            _ => buffer.extend_from_slice(part.as_slice()),
        }
    });
    if !buffer.is_empty() {
        parts.push(buffer.into());
    }
    parts.retain(|part| !part.is_empty());
    parts
}
