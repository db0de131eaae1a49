//! Extracts fragments and visible text from the HTML report.

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::read::GzDecoder;
use itertools::Itertools;
use serde_json::Value;

use super::collapse_whitespace;

/// Each substring of `text` between `start` and the next `end`.
pub fn find_all_between<'a>(
    text: &'a str,
    start: &'a str,
    end: &'a str,
) -> impl Iterator<Item = &'a str> {
    text.split(start)
        .skip(1)
        .map(move |rest| rest.split(end).next().unwrap())
}

/// The first substring of `text` between `start` and the next `end`.
pub fn find_between<'a>(text: &'a str, start: &'a str, end: &'a str) -> &'a str {
    find_all_between(text, start, end)
        .next()
        .unwrap_or_else(|| panic!("{start:?} was not found"))
}

/// The content that the page's script inserts for each baseline, in the order of the subjects.
pub fn decode_baseline_views(html: &str) -> Vec<Value> {
    let decode_view = |element: &str| {
        let bytes = BASE64_STANDARD
            .decode(element.split_once('>').unwrap().1)
            .unwrap();
        serde_json::from_reader(GzDecoder::new(&bytes[..])).unwrap()
    };
    find_all_between(html, "<script class=\"baseline-view\"", "</script>")
        .map(decode_view)
        .collect()
}

/// The labels of every chart. Panics unless each chart is well-formed XML.
pub fn extract_chart_labels(html: &str) -> Vec<String> {
    let mut labels = Vec::new();
    for body in find_all_between(html, "<svg ", "</svg>") {
        let svg = format!("<svg {body}</svg>");
        let document = roxmltree::Document::parse(&svg).unwrap();
        let text_nodes = document.descendants().filter(|node| node.is_text());
        labels.extend(text_nodes.filter_map(|node| node.text().map(String::from)));
    }
    labels
}

/// The text of the section `id`, or of the page's header if `id` is `header`.
///
/// Each block element is a line, `|` separates table cells, and `[chart]` replaces each chart.
pub fn extract_section_text(html: &str, id: &str) -> String {
    let start_tag = format!("<section id=\"{id}\">");
    let fragment = match id {
        "header" => find_between(html, "<header>", "</header>"),
        _ => find_between(html, &start_tag, "</section>"),
    };
    let mut text = String::new();
    let mut is_in_chart = false;
    for (tag, content) in fragment
        .split('<')
        .filter_map(|token| token.split_once('>'))
    {
        match tag.split(' ').next().unwrap() {
            "svg" => is_in_chart = true,
            "/svg" => {
                is_in_chart = false;
                text += " [chart]";
            }
            _ if is_in_chart => {}
            "h2" | "h3" | "p" | "/p" | "div" | "/div" | "li" | "tr" | "dt" | "summary"
            | "figure" => text += "\n",
            "td" | "th" | "dd" => text += " | ",
            "small" | "span" | "i" | "mark" | "option" | "button" | "a" => text += " ",
            _ => {}
        }
        if !is_in_chart {
            text += content;
        }
    }
    text.lines()
        .map(collapse_whitespace)
        .filter(|line| !line.is_empty())
        .join("\n")
}
