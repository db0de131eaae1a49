//! Writing and reading the run file: round trips, truncation, corruption and migration.

mod support;

use std::fs;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use runoff_results::{
    EncodedHistogram, FILE_NAME, FORMAT, ParameterRole, ReadError, Run, RunRecord, RunWriter,
    SubjectSource, Trial,
};
use support::{make_plan, make_trial};

/// Appends `trials` and the end record.
fn complete_run(mut writer: RunWriter, trials: &[Trial]) {
    for trial in trials {
        writer
            .append_record(&RunRecord::Trial(trial.clone()))
            .unwrap();
    }
    writer.finish_run().unwrap();
}

/// The text of a complete run file with `trials`.
fn write_run_file(trials: &[Trial]) -> String {
    let directory = tempfile::tempdir().unwrap();
    complete_run(
        RunWriter::create_file(directory.path(), &make_plan()).unwrap(),
        trials,
    );
    assert!(
        RunWriter::create_file(directory.path(), &make_plan()).is_err(),
        "an existing run file was overwritten"
    );
    fs::read_to_string(directory.path().join(FILE_NAME)).unwrap()
}

fn write_two_trial_file() -> String {
    write_run_file(&[make_trial("a", 0, 1.5), make_trial("b", 0, 2.5)])
}

#[track_caller]
fn assert_parse_error(text: &str, expected: &str) {
    let message = Run::from_bytes(text.as_bytes()).unwrap_err().to_string();
    assert!(
        message.contains(expected),
        "expected {expected:?} in {message:?}"
    );
}

fn parse_run_id(text: &str) -> String {
    Run::from_bytes(text.as_bytes()).unwrap().id
}

/// The individual samples of `(latency, count)` buckets, in ascending order.
fn expand_buckets(buckets: &[(u64, u64)]) -> Vec<u64> {
    let mut samples: Vec<_> = buckets
        .iter()
        .flat_map(|&(latency, count)| vec![latency; count as usize])
        .collect();
    samples.sort();
    samples
}

#[test]
fn reports_line_number_of_corruption() {
    let text = write_two_trial_file();
    let lines: Vec<_> = text.lines().collect();
    assert_parse_error(&text.replace("1.5", "1.5x"), "line 2 is corrupt");
    assert_parse_error(
        &[lines[0], lines[1], lines[1]].join("\n"),
        "line 3 is corrupt",
    );
    assert_parse_error(
        &[lines[0], lines[2], lines[3]].join("\n"),
        "counts 2 trials",
    );
    assert_parse_error(&text.repeat(2), "line 5 is corrupt");
    assert_parse_error(
        &text.replace(&format!("\"format\":{FORMAT}"), "\"format\":7"),
        "format 7 is newer",
    );
    assert_parse_error(
        &text.replace("{\"time_per_op\":1.5", "{\"x\":1.5"),
        "line 2 is corrupt",
    );
    assert_parse_error(
        &[lines[0], "\0\0", lines[1]].join("\n"),
        "line 2 is corrupt",
    );
}

#[test]
fn overwrites_only_files_with_truncated_plan() {
    let text = write_two_trial_file();
    let plan_line = text.lines().next().unwrap();
    let truncated_texts =
        ["", "\0\0\0\0", &text[..4], &format!("{}\0\0", &text[..60])].map(String::from);
    let other_texts = [plan_line, "{\"other\":", "notes"].map(String::from);
    for (texts, expects_overwrite) in [(&truncated_texts[..], true), (&other_texts[..], false)] {
        for text in texts {
            let directory = tempfile::tempdir().unwrap();
            let path = directory.path().join(FILE_NAME);
            fs::write(&path, text).unwrap();
            let is_empty = matches!(Run::from_directory(directory.path()), Err(ReadError::Empty));
            let is_created = RunWriter::create_file(directory.path(), &make_plan()).is_ok();
            assert_eq!([is_empty, is_created], [expects_overwrite; 2], "{text:?}");
            let expected = if expects_overwrite { plan_line } else { text };
            assert_eq!(fs::read_to_string(path).unwrap().trim_end(), expected);
        }
    }
}

#[test]
fn migrates_format_1_and_parses_its_names() {
    let text = include_str!("data/format-1.jsonl");
    let run = Run::from_bytes(text.as_bytes()).unwrap();
    assert_eq!(run.id, "3a2b176d70fc");
    // The other two lines are the plan and the end record.
    assert_eq!(
        run.trials.len() + run.timelines.len() + 2,
        text.lines().count()
    );
    assert!(!run.partial);

    let subject = &run.plan.subjects[2];
    assert_eq!(subject.name, "monoio:pin=no@old");
    assert_eq!(subject.format_spec(), "monoio@old:pin=no");
    assert_eq!(subject.source, SubjectSource::OtherBuild("old".into()));

    let case = &run.plan.cases[1];
    assert_eq!(
        case.find_parameter(ParameterRole::Load).unwrap().value,
        "2000"
    );
    assert_eq!(case.runtime_filter.as_deref(), Some("monoio:pin=no"));
    for case in &run.plan.cases {
        assert_eq!(case.format_full_name(), case.name);
    }
    assert_eq!(run.plan.options.get_margin_fraction(), 0.05);
    assert!(run.plan.options.quick);
}

#[test]
fn derives_run_id_from_data_and_ignores_line_endings() {
    let text = write_two_trial_file();
    let windows_text = format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"));
    assert_eq!(
        parse_run_id(&windows_text),
        parse_run_id(&write_two_trial_file())
    );
    assert_ne!(
        parse_run_id(&text.replace("1.5", "1.4")),
        parse_run_id(&text)
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(64) })]

    #[test]
    fn recovers_every_complete_trial_after_truncation(
        times in prop::collection::vec(0.0..1e12, 1..6),
        retained_fraction in 0.0..1.0,
        padding_block_count in 0..3_usize,
    ) {
        let trials: Vec<_> = times.iter().enumerate().map(|(round, &time)| make_trial("a", round, time)).collect();
        let text = write_run_file(&trials);
        let original = Run::from_bytes(text.as_bytes()).unwrap();
        prop_assert_eq!((&original.plan, &original.trials, original.partial), (&make_plan(), &trials, false));

        let plan_length = text.find('\n').unwrap();
        let truncated_length = plan_length + ((text.len() - 2 - plan_length) as f64 * retained_fraction) as usize;
        // After a power failure, NUL bytes may replace the unwritten data.
        let truncated = [&text.as_bytes()[..truncated_length], &vec![0; padding_block_count * 2000]].concat();
        let run = Run::from_bytes(&truncated).unwrap();
        let retained_count = text[..=truncated_length].matches('\n').count() - 1;
        prop_assert_eq!((&run.trials[..], run.partial), (&trials[..retained_count], true));

        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join(FILE_NAME);
        fs::write(&path, truncated).unwrap();
        complete_run(RunWriter::reopen_file(directory.path(), &run).unwrap(), &trials[retained_count..]);
        prop_assert_eq!(fs::read_to_string(path).unwrap(), text);
    }

    #[test]
    fn encodes_every_latency_within_one_percent(
        buckets in prop::collection::vec((0..60_000_000_000_u64, 1..50_u64), 0..200),
    ) {
        let json = serde_json::to_string(&EncodedHistogram::from_buckets(&buckets)).unwrap();
        let histogram: Option<EncodedHistogram> = serde_json::from_str(&json).unwrap();
        let decoded_buckets = histogram.map_or(Vec::new(), |histogram| histogram.decode_buckets().unwrap());
        let original_samples = expand_buckets(&buckets);
        let decoded_samples = expand_buckets(&decoded_buckets);
        prop_assert_eq!(original_samples.len(), decoded_samples.len());
        for (original, decoded) in original_samples.into_iter().zip(decoded_samples) {
            prop_assert!(original <= decoded && decoded <= original + original / 100);
        }
    }

    #[test]
    fn detects_any_changed_byte(offset_fraction in 0.0..1.0, byte in 33..=255_u8) {
        let text = write_two_trial_file();
        let mut bytes = text.clone().into_bytes();
        bytes[(text.len() as f64 * offset_fraction) as usize] = byte;
        let has_same_id = Run::from_bytes(&bytes).is_ok_and(|run| run.id == parse_run_id(&text));
        prop_assert_eq!(has_same_id, bytes == text.as_bytes());
    }
}
