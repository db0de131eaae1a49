//! Data that is embedded in the page. The report must work as a single e-mail attachment, so it cannot
//! refer to another file.

use std::cell::RefCell;
use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::GzEncoder;
use maud::{Html, html};
use serde_json::json;

/// A larger CSV file is embedded with gzip, to keep the page small enough to mail.
const MAX_UNCOMPRESSED_CSV_BYTES: usize = 600_000;
/// A page with more cases compresses its charts and tables.
const MAX_UNCOMPRESSED_CASES: usize = 60;

pub(super) fn encode_gzip_base64(text: &str) -> String {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::new(7));
    let bytes = encoder
        .write_all(text.as_bytes())
        .and_then(|()| encoder.finish());
    BASE64_STANDARD.encode(bytes.expect("writing to memory cannot fail"))
}

/// A link that downloads `csv`. It works without the script.
pub(super) fn render_download_link(csv: &str, baseline_name: &str) -> Html {
    let (file_name, media_type, data) = if csv.len() <= MAX_UNCOMPRESSED_CSV_BYTES {
        ("summary.csv", "text/csv", BASE64_STANDARD.encode(csv))
    } else {
        (
            "summary.csv.gz",
            "application/gzip",
            encode_gzip_base64(csv),
        )
    };
    html! {
        a.download download=(file_name) href={ "data:" (media_type) ";base64," (data) } {
            (file_name) ", with ratios to " (baseline_name)
        }
    }
}

/// The charts and tables of a large page. They are stored compressed and inserted by the script, which
/// keeps the page small and quick to open.
pub(super) struct DeferredFragments {
    /// `None` on a small page, which includes its fragments directly.
    fragments: Option<RefCell<Vec<String>>>,
}

impl DeferredFragments {
    pub fn new(case_count: usize) -> Self {
        Self {
            fragments: (case_count > MAX_UNCOMPRESSED_CASES).then(RefCell::default),
        }
    }

    pub fn is_enabled(&self) -> bool {
        self.fragments.is_some()
    }

    /// Stores `fragment` and returns a placeholder for it. On a small page, returns `fragment` itself.
    pub fn defer_fragment(&self, fragment: Html) -> Html {
        let fragment = fragment.into_string();
        let Some(fragments) = self.fragments.as_ref().filter(|_| !fragment.is_empty()) else {
            return Html::from_already_escaped(fragment);
        };
        let index = fragments.borrow().len();
        fragments.borrow_mut().push(fragment);
        html! { p.muted data-fragment=(index) { "In a run of this size, this part needs scripts." } }
    }

    /// The `script` element that contains all stored fragments.
    pub fn render_data_element(&self) -> Html {
        html! {
            @if let Some(fragments) = &self.fragments {
                script #fragments type="application/gzip" { (encode_gzip_base64(&json!(fragments).to_string())) }
            }
        }
    }
}
