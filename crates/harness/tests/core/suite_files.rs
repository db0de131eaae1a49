//! Parsing of suite files, including the encodings and typos that editors and users produce.

use std::fs;

use itertools::Itertools;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::{create_host, create_topology, format_messages, plan_on_host};

const SUITE: &str = "title = \"Café\"\nmargin = 10\n\n[[case]]\njob = \"task/spawn\"\nworkers = 1\n\
                     tasks = [10_000, \"20k\"]\nsuspend = true\nquick = { tasks = 5 }\n";

#[derive(Debug, PartialEq)]
struct PlannedSuite {
    title: String,
    case_names: Vec<String>,
}

/// Plans a file `s.toml` that contains `bytes`. The temporary directory is removed from any error.
fn plan_suite(bytes: &[u8], options: &str) -> Result<PlannedSuite, String> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("s.toml");
    fs::write(&path, bytes).unwrap();
    let host = create_host(create_topology(2, 1, 1, None));
    let plan =
        plan_on_host(host, &format!("--suite {} {options}", path.display())).map_err(|error| {
            format!("{error:#}").replace(&format!("{}/", directory.path().display()), "")
        })?;
    Ok(PlannedSuite {
        title: plan.title,
        case_names: plan.cases.into_iter().map(|case| case.name).collect(),
    })
}

#[test]
fn applies_top_level_limit_to_server_cases_without_load() {
    let suite = "objective = 'p90 <= 2ms'
        [[case]]
        job = 'net/echo'
        [[case]]
        job = 'net/echo'
        rate = 1000
        [[case]]
        job = 'net/echo'
        rate = 'sweep'
        [[case]]
        job = 'task/chain'";
    assert_eq!(
        plan_suite(suite.as_bytes(), "").unwrap().case_names,
        [
            "net/echo objective=2ms percentile=p90 workers=1",
            "net/echo rate=1000 workers=1",
            "net/echo rate=sweep duration=300ms workers=1",
            "task/chain workers=1"
        ]
    );
}

#[test]
fn plans_same_cases_for_every_unicode_encoding() {
    let expected = plan_suite(SUITE.as_bytes(), "").unwrap();
    let format_case_name =
        |task_count| format!("task/spawn tasks={task_count} suspend=yes workers=1");
    assert_eq!(expected.title, "Café");
    assert_eq!(expected.case_names, [10_000, 20_000].map(format_case_name));
    assert_eq!(
        plan_suite(SUITE.as_bytes(), "--quick").unwrap().case_names,
        [format_case_name(5)]
    );

    let windows_text = format!("\u{feff}{}", SUITE.trim_end().replace('\n', "\r\n"));
    let encode_utf16 =
        |to_bytes: fn(u16) -> [u8; 2]| windows_text.encode_utf16().flat_map(to_bytes).collect_vec();
    for bytes in [
        windows_text.clone().into_bytes(),
        encode_utf16(u16::to_le_bytes),
        encode_utf16(u16::to_be_bytes),
    ] {
        assert_eq!(plan_suite(&bytes, "").unwrap(), expected);
    }
}

#[test]
fn reports_line_and_nearest_name_for_typos() {
    let errors = [
        ("margin", "margn"),
        ("task/spawn", "task/spwn"),
        ("workers = 1", "worker = 1"),
        ("workers = 1", "workers =\u{a0}1"),
        ("\"20k\"", "20k"),
        ("true", "\"maybe\""),
        ("tasks = 5", "task = 5"),
        ("suspend = true", "budget = \"1m\""),
    ]
    .map(|(original, typo)| {
        let error = plan_suite(SUITE.replace(original, typo).as_bytes(), "").unwrap_err();
        (format!("{original:?} -> {typo:?}"), error)
    });
    insta::assert_snapshot!(format_messages(errors));
}

#[test]
fn rejects_unusable_suites() {
    let latin1_suite = SUITE.chars().map(|character| character as u8).collect_vec();
    let values = format!("{:?}", (1..=1000).collect_vec());
    let oversized_suite =
        format!("[[case]]\njob = 'sync/fan-in'\nsenders = {values}\ncapacity = {values}");
    let errors = [
        ("Latin-1 encoding", &latin1_suite[..]),
        ("1000 by 1000 values", oversized_suite.as_bytes()),
        (
            "unused top-level limit",
            b"objective = '2ms'\n[[case]]\njob = 'task/chain'",
        ),
    ]
    .map(|(label, bytes)| (label, plan_suite(bytes, "").unwrap_err()));
    insta::assert_snapshot!(format_messages(errors));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn plans_mutated_suite_or_reports_file_name(
        mutated_index in 0..SUITE.chars().count(),
        replacement in "[\\[\\]{}=\"'#,.\n a-z0-9é-]{0,3}",
    ) {
        let text: String = (SUITE.chars().enumerate())
            .map(|(index, character)| if index == mutated_index { replacement.clone() } else { character.into() })
            .collect();
        match plan_suite(text.as_bytes(), "") {
            Ok(suite) => prop_assert!(suite.case_names[0].starts_with("task/spawn")),
            Err(error) => prop_assert!(error.starts_with("s.toml"), "{error}"),
        }
    }
}
