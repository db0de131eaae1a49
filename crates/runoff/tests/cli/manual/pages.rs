//! Finds the code and the tables in the manual's pages.

use std::fs;
use std::path::Path;

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

use crate::artifacts::WORKSPACE_ROOT;

pub struct ManualPage {
    name: String,
    text: String,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum CodeKind {
    Inline,
    /// A code block with its language, which is empty for an indented block.
    Block(String),
}

pub struct CodeExample {
    pub page_name: String,
    pub line_number: usize,
    pub kind: CodeKind,
    pub text: String,
}

pub fn read_all_pages() -> Vec<ManualPage> {
    let entries = fs::read_dir(Path::new(WORKSPACE_ROOT).join("docs")).unwrap();
    let mut names: Vec<_> = entries
        .map(|entry| format!("docs/{}", entry.unwrap().file_name().display()))
        .filter(|name| name.ends_with(".md"))
        .chain(["README.md".into()])
        .collect();
    names.sort();
    names
        .iter()
        .map(|name| ManualPage::from_name(name))
        .collect()
}

impl ManualPage {
    pub fn from_name(name: &str) -> Self {
        Self {
            name: name.into(),
            text: fs::read_to_string(Path::new(WORKSPACE_ROOT).join(name)).unwrap(),
        }
    }

    fn create_parser(&self) -> Parser<'_> {
        Parser::new_ext(&self.text, Options::ENABLE_TABLES)
    }

    pub fn list_examples(&self) -> Vec<CodeExample> {
        let mut events = self.create_parser().into_offset_iter();
        let mut examples = Vec::new();
        while let Some((event, range)) = events.next() {
            let (kind, text) = match event {
                Event::Code(text) => (CodeKind::Inline, text.to_string()),
                Event::Start(Tag::CodeBlock(block_kind)) => {
                    let language = match block_kind {
                        CodeBlockKind::Fenced(language) => language.to_string(),
                        CodeBlockKind::Indented => String::new(),
                    };
                    let lines = events.by_ref().map_while(|(event, _)| match event {
                        Event::Text(line) => Some(line.to_string()),
                        _ => None,
                    });
                    (CodeKind::Block(language), lines.collect())
                }
                _ => continue,
            };
            examples.push(CodeExample {
                page_name: self.name.clone(),
                line_number: self.text[..range.start].matches('\n').count() + 1,
                kind,
                text,
            });
        }
        examples
    }

    /// The rows of the table whose first column has the title `heading`, as plain text.
    pub fn parse_table(&self, heading: &str) -> Vec<Vec<String>> {
        let mut rows: Vec<Vec<String>> = Vec::new();
        let mut cell = String::new();
        for event in self.create_parser() {
            match event {
                Event::Start(Tag::TableHead) => rows = vec![Vec::new()],
                Event::Start(Tag::TableRow) => rows.push(Vec::new()),
                Event::Start(Tag::TableCell) => cell.clear(),
                Event::Text(text) | Event::Code(text) => cell += &text,
                Event::End(TagEnd::TableCell) => rows.last_mut().unwrap().push(cell.clone()),
                Event::End(TagEnd::Table) if rows[0][0] == heading && rows.len() > 1 => {
                    return rows.split_off(1);
                }
                _ => {}
            }
        }
        panic!(
            "{} has no table whose first column is `{heading}`",
            self.name
        )
    }
}
