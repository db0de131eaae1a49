//! Shared buffers in parameters and in request bodies.

use runoff_workload::call::Text;
use runoff_workload::{Params, SharedBytes, Value};

fn create_params(bytes: &[u8]) -> Params {
    Params([("body".into(), Value::Bytes(bytes.into()))].into())
}

#[test]
fn shares_parameter_buffer_with_request_body() {
    let params = create_params(b"{}");
    let body = Text::from_shared(params.clone().shared_bytes("body"));
    assert_eq!(body.bytes.as_ptr(), params.bytes("body").as_ptr());
    assert_eq!(params.word("body"), "{}");
    assert!(body.bytes.is_json() && !SharedBytes::from("{").is_json());
}

#[test]
fn serializes_compatibly_with_older_builds() {
    for (bytes, expected) in [
        (&b"hi"[..], r#"{"body":"hi"}"#),
        (b"\xff\0", r#"{"body":[255,0]}"#),
    ] {
        let serialized = serde_json::to_string(&create_params(bytes)).unwrap();
        assert_eq!(serialized, expected);
        let params: Params = serde_json::from_str(expected).unwrap();
        assert_eq!(params.bytes("body"), bytes);
    }
    let expected = r#"{"bytes":"6869","number_at":null}"#;
    assert_eq!(serde_json::to_string(&Text::fixed("hi")).unwrap(), expected);
    let text: Text = serde_json::from_str(expected).unwrap();
    assert_eq!(text, Text::fixed("hi"));
}
