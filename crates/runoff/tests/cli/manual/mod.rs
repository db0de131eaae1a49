//! Executes every example in README.md and docs/, at a minimal size or as a dry run. The pages are read
//! when the tests run, and an example of an unknown kind fails.

mod example_runner;
mod pages;
mod protocol;
mod shell;

use std::collections::HashSet;

use anyhow::{Result, bail, ensure};
use itertools::Itertools;
use libtest_mimic::Trial;

use self::example_runner::ExampleRunner;
use self::pages::{CodeExample, CodeKind};
use crate::support::{collect_tests, create_test};

/// Inline code with one of these prefixes is a command.
const COMMAND_PREFIXES: [&str; 7] = [
    "runoff ",
    "target/release/runoff ",
    "cargo run ",
    "cargo bench",
    "perf record ",
    "ssh ",
    "scripts/",
];

/// One test for each page, and another for those of its examples that need Python.
pub fn list_tests() -> Vec<Trial> {
    let mut tests = collect_tests![finds_commands_in_pages];
    let groups = list_distinct_examples()
        .into_iter()
        .into_group_map_by(|example| {
            let tier = if example.text.contains("asyncio") {
                "external_tools::"
            } else {
                ""
            };
            format!("{tier}executes_examples::{}", example.page_name)
        });
    for (name, examples) in groups.into_iter().sorted_by_key(|(name, _)| name.clone()) {
        tests.push(create_test(module_path!(), &name, move || {
            assert_examples_succeed(&examples)
        }));
    }
    tests.extend(protocol::list_tests());
    tests
}

/// The code blocks and the inline commands of all pages, without duplicates.
fn list_distinct_examples() -> Vec<CodeExample> {
    let mut examples: Vec<_> = pages::read_all_pages()
        .iter()
        .flat_map(|page| page.list_examples())
        .collect();
    examples.retain(|example| example.kind != CodeKind::Inline || is_command(&example.text));
    let mut seen_examples = HashSet::new();
    examples.retain(|example| seen_examples.insert((example.kind.clone(), example.text.clone())));
    examples
}

fn is_command(text: &str) -> bool {
    COMMAND_PREFIXES
        .iter()
        .any(|prefix| text.starts_with(prefix))
}

/// Guards against a parser that finds nothing, with which every other test here would pass.
fn finds_commands_in_pages() {
    let examples = list_distinct_examples();
    let lines = examples.iter().flat_map(|example| example.text.lines());
    let command_count = lines.filter(|line| is_command(line)).count();
    assert!(command_count >= 40, "found only {command_count} commands");
}

fn assert_examples_succeed(examples: &[CodeExample]) {
    let mut failures = Vec::new();
    for example in examples {
        if let Err(error) = execute_example(example) {
            failures.push(format!(
                "{}:{}: {error:#}",
                example.page_name, example.line_number
            ));
        }
    }
    assert!(failures.is_empty(), "\n{}", failures.join("\n\n"));
}

fn execute_example(example: &CodeExample) -> Result<()> {
    let CodeKind::Block(language) = &example.kind else {
        return shell::execute_script(&example.text, &example.kind);
    };
    match language.as_str() {
        "" | "sh" | "bash" => shell::execute_script(&example.text, &example.kind)?,
        "rust" => ensure!(
            [
                include_str!("../../../examples/function.rs"),
                include_str!("../../../examples/mutex_or_actor.rs")
            ]
            .iter()
            .any(|source| source.contains(example.text.trim())),
            "the block is not part of an example that the tests run"
        ),
        "toml" if example.text.starts_with("[dependencies]") => check_manifest(&example.text)?,
        "toml" => ExampleRunner::new().plan_suite(&example.text)?,
        "json" if protocol::is_tested_example(example) => {}
        _ => bail!("no test can execute a `{language}` block"),
    }
    Ok(())
}

/// Checks that the workspace also lowers the optimisation of each package for which a sample manifest does.
fn check_manifest(manifest: &str) -> Result<()> {
    const PROFILE_HEADER: &str = "[profile.release.package]";
    let (_, overrides) = manifest.split_once(PROFILE_HEADER).unwrap();
    let (_, workspace_overrides) = include_str!("../../../../../Cargo.toml")
        .split_once(PROFILE_HEADER)
        .unwrap();
    for line in overrides.lines().filter(|line| line.contains("opt-level")) {
        let package = line.split(['.', ' ']).next().unwrap();
        ensure!(
            workspace_overrides.contains(&format!("\n{package} = {{ opt-level")),
            "the workspace's Cargo.toml fully optimises {package}"
        );
    }
    Ok(())
}
