//! Each export, checked against the rules of its format.

use std::collections::HashSet;

use insta::assert_snapshot;
use itertools::Itertools;
use pulldown_cmark::{Event, Options, Parser, Tag};
use runoff_report::{ExportFormat, cite_cases, compare_runs, export_summary, render_tables};
use runoff_results::{Summary, TrialOutcome, metric};
use serde_json::{Value, json};

use crate::support::{
    RUNTIMES, SPAWN_CASE, SUITE_SUMMARY, SyntheticRun, collapse_whitespace, parse_csv,
    render_files, round_numbers,
};

fn parse_export(summary: &Summary, format: ExportFormat) -> Value {
    serde_json::from_str(&export_summary(summary, format)).unwrap()
}

/// Two cases without noise. The second subject fails the second case.
fn summarize_two_cases() -> Summary {
    let mut run = SyntheticRun::new(&["tokio", "my runtime-2"]);
    run.add_case_with_noise(SPAWN_CASE, metric::TIME_PER_OP, &[200.0, 100.0], 12, 0.0);
    run.add_case_with_noise(
        "net/echo workers=1",
        metric::THROUGHPUT,
        &[1e5, 2e5],
        12,
        0.0,
    );
    run.set_outcome("my runtime-2", TrialOutcome::Failed("timed out".into()))
        .summarize()
}

#[test]
fn parses_format_names() {
    let names = [
        "markdown",
        "rounds-csv",
        "json",
        "bencher",
        "bencher-v0",
        "github-action",
        "go",
        "trace",
    ];
    assert_eq!(ExportFormat::ALL.map(|format| format.to_string()), names);
    assert_eq!(
        names.map(|name| name.parse::<ExportFormat>().unwrap()),
        ExportFormat::ALL
    );
}

#[test]
fn warns_in_every_output_when_run_is_not_citable() {
    let citable = summarize_two_cases();
    let mut quick = citable.clone();
    quick.plan.options.quick = true;
    for (summary, expects_warning) in [(&citable, false), (&quick, true)] {
        let files = render_files(summary);
        let reports = [
            files.html,
            files.csv,
            render_tables(summary),
            compare_runs(&citable, summary),
            cite_cases(summary, "task/", None).unwrap(),
        ];
        let exports = ExportFormat::ALL.map(|format| export_summary(summary, format));
        for text in exports.into_iter().chain(reports) {
            let text = collapse_whitespace(&text);
            assert_eq!(
                text.contains("Run without --quick."),
                expects_warning,
                "{text}"
            );
        }
    }
}

#[test]
fn json_conforms_to_schema() {
    let mut schemas = boon::Schemas::new();
    let schema_path = concat!(env!("CARGO_MANIFEST_DIR"), "/schema.json");
    let schema = boon::Compiler::new()
        .compile(schema_path, &mut schemas)
        .unwrap();
    let mut document = parse_export(&SUITE_SUMMARY, ExportFormat::Json);
    schemas
        .validate(&document, schema)
        .unwrap_or_else(|error| panic!("{error:#}"));
    document["cases"][0]["cells"][0]["status"] = "fine".into();
    assert!(schemas.validate(&document, schema).is_err());
}

#[test]
fn json_compares_each_pair_in_both_directions() {
    let comparisons =
        &parse_export(&summarize_two_cases(), ExportFormat::Json)["cases"][0]["comparisons"];
    let select_fields = |comparison: &Value| json!([comparison["baseline"], comparison["verdict"]]);
    assert_eq!(select_fields(&comparisons[0]), json!(["tokio", "better"]));
    assert_eq!(
        select_fields(&comparisons[1]),
        json!(["my runtime-2", "worse"])
    );
}

#[test]
fn bencher_includes_intervals_and_omits_failed_cells() {
    let summary = summarize_two_cases();
    assert_snapshot!(
        "bencher_v0",
        round_numbers(&export_summary(&summary, ExportFormat::BencherV0))
    );
    assert_snapshot!(
        "bencher_v1",
        round_numbers(&export_summary(&summary, ExportFormat::Bencher))
    );
}

#[test]
fn github_action_converts_rates_to_times() {
    assert_snapshot!(round_numbers(&export_summary(
        &summarize_two_cases(),
        ExportFormat::GithubAction
    )));
    for entry in parse_export(&SUITE_SUMMARY, ExportFormat::GithubAction)
        .as_array()
        .unwrap()
    {
        assert!(
            entry["value"].is_f64() && entry["extra"].is_string(),
            "{entry}"
        );
    }
}

#[test]
fn go_writes_four_fields_for_each_round() {
    let text = export_summary(&summarize_two_cases(), ExportFormat::Go);
    let mut result_lines = text.lines().filter(|line| line.starts_with("Benchmark"));
    assert!(result_lines.all(|line| line.split_whitespace().count() == 4));
    let mut configuration_lines = text
        .lines()
        .filter(|line| line.starts_with(char::is_lowercase));
    assert!(configuration_lines.all(|line| line.starts_with("machine: ")));
    let counted_lines = text.lines().dedup_with_count();
    assert_snapshot!(
        counted_lines
            .map(|(count, line)| format!("{count:>2} × {line}"))
            .join("\n")
    );
}

#[test]
fn rounds_csv_contains_every_round() {
    let summary = SyntheticRun::new(&["a"])
        .add_case(SPAWN_CASE, metric::TIME_PER_OP, &[9.0])
        .summarize();
    let csv = export_summary(&summary, ExportFormat::RoundsCsv);
    let times: Vec<(usize, f64)> = parse_csv(&csv)
        .iter()
        .filter(|row| row["metric"] == "time_per_op")
        .map(|row| (row["round"].parse().unwrap(), row["value"].parse().unwrap()))
        .collect();
    assert_eq!(times.len(), 24);
    assert_eq!(
        times,
        summary.cases[0].cells[0].list_round_values(metric::TIME_PER_OP)
    );
    assert_snapshot!(csv.lines().take(3).join("\n"));
}

#[test]
fn trace_names_one_thread_per_task_and_uses_microseconds() {
    let mut run = SyntheticRun::new(&["a", "b"]);
    run.add_chess_scenario("sequential", 2, 1);
    let document = parse_export(&run.summarize(), ExportFormat::Trace);
    let events = document["traceEvents"].as_array().unwrap();
    let thread_events = events.iter().filter(|event| event["name"] == "thread_name");
    let thread_ids: HashSet<_> = thread_events.map(|event| event["tid"].as_u64()).collect();
    assert_eq!(thread_ids.len(), 4);
    assert_snapshot!(events.iter().join("\n"));
}

#[test]
fn markdown_tabulates_cases_by_subject() {
    assert_snapshot!(export_summary(
        &summarize_two_cases(),
        ExportFormat::Markdown
    ));
}

#[test]
fn markdown_fits_comment_limit_and_counts_omitted_cases() {
    let case_count = 250;
    let mut run = SyntheticRun::new(&RUNTIMES);
    for task_count in 0..case_count {
        run.add_case_with_noise(
            &format!("task/spawn tasks={task_count} workers=1"),
            metric::TIME_PER_OP,
            &[9.0; 8],
            1,
            0.0,
        );
    }
    let text = export_summary(&run.summarize(), ExportFormat::Markdown);
    assert!(text.chars().count() <= 65_536);
    let omitted_count = case_count - text.matches("| task/spawn").count();
    assert!(text.ends_with(&format!(
        "has {omitted_count} more cases than fit in a comment.\n"
    )));
}

#[test]
fn escapes_user_text_in_markdown_and_csv() {
    let user_text = "=1+1 | *a* _b_ [c](d) <img src=e> `f` ~~g~~ &amp; @h";
    let mut run = SyntheticRun::new(&["tokio", user_text]);
    run.run.plan.title = user_text.into();
    let summary = run
        .add_case("my/job workers=1", metric::TIME_PER_OP, &[1.0, 2.0])
        .summarize();
    for csv in [
        render_files(&summary).csv,
        export_summary(&summary, ExportFormat::RoundsCsv),
    ] {
        assert_eq!(
            parse_csv(&csv).last().unwrap()["runtime"],
            format!("'{user_text}")
        );
    }

    let summary = run
        .set_outcome(
            user_text,
            TrialOutcome::Failed(format!("{user_text}\n# heading")),
        )
        .summarize();
    for markdown in [
        export_summary(&summary, ExportFormat::Markdown),
        cite_cases(&summary, "my/", None).unwrap(),
    ] {
        let mut rendered_text = String::new();
        for event in Parser::new_ext(
            &markdown,
            Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH,
        ) {
            match event {
                Event::Text(text) if !text.contains("@h") => rendered_text += &text,
                Event::Code(text) => rendered_text += &text,
                Event::Text(_)
                | Event::Html(_)
                | Event::InlineHtml(_)
                | Event::Start(Tag::Emphasis | Tag::Link { .. } | Tag::Strikethrough) => {
                    panic!("unescaped markup in {markdown}")
                }
                _ => {}
            }
        }
        assert!(
            rendered_text.contains(&format!("failed: {user_text} # heading")),
            "{rendered_text}"
        );
    }
}
