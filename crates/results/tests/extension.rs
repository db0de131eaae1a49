//! The design and extension records of the run file.

mod support;

use std::fs;
use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use runoff_results::statistics::MAX_ROUND_COUNT;
use runoff_results::{
    AaTest, FILE_NAME, Gate, PlannedCase, ReadError, Run, RunExtension, RunPlan, RunRecord,
    RunWriter, Summary, Trial, TrialDesign, Verdict, parse_time,
};
use support::{make_case, make_plan, make_trial};

const MAX_ROUNDS: usize = 4;

fn make_short_plan() -> RunPlan {
    let mut plan = make_plan();
    plan.cases[0].max_rounds = MAX_ROUNDS;
    plan
}

fn make_extension(aa_test: Option<AaTest>) -> RunRecord {
    RunRecord::Extension(Box::new(RunExtension {
        elapsed_seconds: 18.0,
        budget: parse_time("2m").unwrap(),
        cases: Vec::new(),
        subjects: Vec::new(),
        enforces_time_span: false,
        aa_test,
    }))
}

fn make_aa_test(case_name: &str) -> AaTest {
    AaTest {
        case: PlannedCase {
            name: case_name.into(),
            ..make_case()
        },
        subjects: make_plan().subjects,
    }
}

fn make_design(case_name: &str, slice_count: usize) -> RunRecord {
    RunRecord::Design {
        case: case_name.into(),
        elapsed_seconds: slice_count as f64,
        design: TrialDesign {
            slice_seconds: 0.5,
            slice_count,
            ..TrialDesign::default()
        },
    }
}

/// The records of `rounds`, in which `b` takes twice as long as `a`.
fn make_rounds(rounds: impl IntoIterator<Item = usize>) -> Vec<RunRecord> {
    rounds
        .into_iter()
        .flat_map(|round| [make_trial("a", round, 10.0), make_trial("b", round, 20.0)])
        .map(RunRecord::Trial)
        .collect()
}

const EMPTY_END: RunRecord = RunRecord::End { trial_count: 0 };

fn parse_records(plan: &RunPlan, records: &[RunRecord]) -> Result<Run, ReadError> {
    let mut lines = vec![serde_json::to_string(plan).unwrap()];
    lines.extend(
        records
            .iter()
            .map(|record| serde_json::to_string(record).unwrap()),
    );
    Run::from_bytes(lines.join("\n").as_bytes())
}

#[track_caller]
fn assert_last_record_rejected(plan: &RunPlan, records: &[RunRecord]) {
    let result = parse_records(plan, records).map(|run| run.id);
    assert!(
        matches!(result, Err(ReadError::Corrupt { line, .. }) if line == records.len() + 1),
        "{result:?}"
    );
}

/// Writes a complete run of [`MAX_ROUNDS`] rounds.
fn write_run(directory: &Path) -> Run {
    let mut writer = RunWriter::create_file(directory, &make_short_plan()).unwrap();
    writer
        .append_record(&make_design(&make_case().name, 1))
        .unwrap();
    writer.append_records(&make_rounds(0..MAX_ROUNDS)).unwrap();
    writer.finish_run().unwrap();
    Run::from_directory(directory).unwrap()
}

/// Appends `records` and an end record to `run`.
fn complete_run(directory: &Path, run: &Run, records: &[RunRecord]) -> Run {
    let mut writer = RunWriter::reopen_file(directory, run).unwrap();
    writer.append_records(records).unwrap();
    writer.finish_run().unwrap();
    Run::from_directory(directory).unwrap()
}

#[test]
fn applies_latest_design_and_rejects_unknown_case() {
    let name = make_case().name;
    let run = parse_records(
        &make_plan(),
        &[make_design(&name, 2), make_design(&name, 6)],
    )
    .unwrap();
    assert_eq!(
        run.plan.cases[0]
            .design
            .as_ref()
            .unwrap()
            .compute_trial_seconds(),
        3.0
    );
    assert_eq!(run.elapsed_seconds, 6.0);
    assert_last_record_rejected(&make_plan(), &[make_design("unknown", 2)]);
}

#[test]
fn accepts_extension_only_after_end_and_nothing_else_there() {
    let plan = make_short_plan();
    assert_last_record_rejected(&plan, &[make_extension(None)]);
    assert_last_record_rejected(
        &plan,
        &[EMPTY_END, make_extension(None), make_extension(None)],
    );
    for record in [
        EMPTY_END,
        make_design(&make_case().name, 1),
        make_rounds([0]).remove(0),
    ] {
        assert_last_record_rejected(&plan, &[EMPTY_END, record]);
    }
    let run = parse_records(&plan, &[EMPTY_END, make_extension(None)]).unwrap();
    assert!(run.partial);
    assert_eq!(run.plan.compute_end_seconds(), 138.0);
}

#[test]
fn accepts_rounds_beyond_limit_only_after_extension() {
    let trial = make_rounds([MAX_ROUNDS]).remove(0);
    let plan = make_short_plan();
    assert_last_record_rejected(&plan, std::slice::from_ref(&trial));
    let mut records = vec![EMPTY_END, make_extension(None), trial.clone()];
    assert_eq!(parse_records(&plan, &records).unwrap().trials.len(), 1);
    records.push(trial);
    assert_last_record_rejected(&plan, &records);
}

#[test]
fn rejects_round_beyond_last_analysis_in_extension() {
    let trial = make_rounds([MAX_ROUND_COUNT]).remove(0);
    assert_last_record_rejected(&make_plan(), &[EMPTY_END, make_extension(None), trial]);
}

#[test]
fn reads_each_earlier_state_by_its_id() {
    let directory = tempfile::tempdir().unwrap();
    let directory = directory.path();
    let mut states = vec![write_run(directory)];
    for rounds in [4..7, 7..10] {
        let mut records = vec![
            make_extension(Some(make_aa_test("aa"))),
            make_design(&make_case().name, rounds.end),
        ];
        records.extend(make_rounds(rounds));
        states.push(complete_run(directory, &states[states.len() - 1], &records));
    }
    assert_eq!(
        states[2].earlier_ids,
        [states[0].id.clone(), states[1].id.clone()]
    );
    assert_eq!(
        Summary::from_run(&states[2]).earlier_ids,
        states[2].earlier_ids
    );
    for state in &states {
        assert!(!state.partial);
        assert_eq!(&Run::from_earlier_id(directory, &state.id).unwrap(), state);
    }
    assert_eq!(
        Run::from_earlier_id(directory, "unknown").unwrap(),
        states[2]
    );
    let verdicts = states.iter().map(|run| {
        let results = &Summary::from_run(run).cases[0];
        results
            .compare_cells(
                &results.cells[1],
                &results.cells[0],
                results.get_primary_metric(),
            )
            .unwrap()
            .verdict
    });
    assert_eq!(
        verdicts.collect::<Vec<_>>(),
        [None, None, Some(Verdict::Worse)]
    );
}

#[test]
fn adopts_aa_test_of_extension_only_if_run_has_none() {
    let mut records = vec![
        EMPTY_END,
        make_extension(Some(make_aa_test("aa"))),
        make_design("aa", 1),
    ];
    for round in 0..10 {
        records.extend(["a", "b"].map(|name| {
            RunRecord::Trial(Trial {
                case: "aa".into(),
                ..make_trial(name, round, 5.0)
            })
        }));
    }
    records.extend([
        RunRecord::End { trial_count: 20 },
        make_extension(Some(make_aa_test("other"))),
    ]);
    let summary = Summary::from_run(&parse_records(&make_plan(), &records).unwrap());
    assert_eq!(summary.aa_comparison.unwrap().verdict, Some(Verdict::Tie));
    assert_eq!(summary.plan.aa_test.unwrap().case.name, "aa");

    let inconsistent_test = AaTest {
        subjects: Vec::new(),
        ..make_aa_test("aa")
    };
    assert_last_record_rejected(
        &make_plan(),
        &[EMPTY_END, make_extension(Some(inconsistent_test))],
    );
}

#[test]
fn plans_confirmation_that_equals_its_stored_plan() {
    let mut records = vec![
        EMPTY_END,
        make_extension(None),
        make_design(&make_case().name, 1),
    ];
    records.extend(make_rounds(0..10));
    let summary = Summary::from_run(&parse_records(&make_plan(), &records).unwrap());
    let plan = Gate::from_summary(&summary)
        .plan_confirmation(&summary)
        .unwrap();
    assert_eq!(parse_records(&plan, &[]).unwrap().plan, plan);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(64) })]

    #[test]
    fn resumes_extension_after_truncation(retained_fraction in 0.0..1.0, padding_length in 0..3_usize) {
        let directory = tempfile::tempdir().unwrap();
        let directory = directory.path();
        let path = directory.join(FILE_NAME);
        let original = write_run(directory);
        let records = [vec![make_extension(None)], make_rounds([MAX_ROUNDS])].concat();
        let extended = complete_run(directory, &original, &records);
        let text = fs::read_to_string(&path).unwrap();

        let start = original.parsed_byte_count;
        let length = start + ((text.len() - 2 - start) as f64 * retained_fraction) as usize;
        fs::write(&path, [&text.as_bytes()[..length], &vec![0; padding_length]].concat()).unwrap();
        let retained_count = text[start..=length].matches('\n').count() - 1;
        let run = Run::from_directory(directory).unwrap();
        if retained_count == 0 {
            prop_assert_eq!(&run, &original);
        } else {
            prop_assert!(run.partial);
            prop_assert_eq!(&run.earlier_ids, &extended.earlier_ids);
        }
        prop_assert_eq!(Run::from_earlier_id(directory, &original.id).unwrap(), original);
        prop_assert_eq!(complete_run(directory, &run, &records[retained_count..]), extended);
    }
}

#[test]
fn rejects_extension_of_earlier_format() {
    let mut plan = make_plan();
    plan.format = 2;
    assert!(parse_records(&plan, &[EMPTY_END]).is_ok());
    assert_last_record_rejected(&plan, &[EMPTY_END, make_extension(None)]);
}
