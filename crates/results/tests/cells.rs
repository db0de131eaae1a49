//! Cell statuses, interval corrections, and the warnings that make a run not citable.

mod support;

use runoff_results::metric::{REUSED, TIME_PER_OP};
use runoff_results::statistics::Interval;
use runoff_results::statistics::get_process_index;
use runoff_results::{
    AaTest, CaseResults, CellStatus, Comparison, FORMAT, InvalidState, Metric, MetricDirection,
    MetricUnit, PlannedCase, Run, RunPlan, RunWarning, Summary, Trial, TrialOutcome, ValidRange,
    ValidityCheck, Verdict, compute_fingerprint,
};
use support::{make_case, make_plan, make_trial};

/// The trials of `round_count` rounds in which `b` takes twice as long as `a`.
fn make_rounds(round_count: usize) -> Vec<Trial> {
    (0..round_count)
        .flat_map(|round| [make_trial("a", round, 10.0), make_trial("b", round, 20.0)])
        .collect()
}

/// The results of the subject `b` against the baseline `a`.
struct SubjectAnalysis {
    status: CellStatus,
    verdict: Option<Verdict>,
    round_values: Vec<(usize, f64)>,
}

fn analyze_subject(mut results: CaseResults, trials: &[Trial]) -> SubjectAnalysis {
    trials.iter().for_each(|trial| results.add_trial(trial));
    let subject = &results.cells[1];
    let comparison =
        results.compare_cells(subject, &results.cells[0], results.get_primary_metric());
    SubjectAnalysis {
        status: results.get_status(subject),
        verdict: comparison.and_then(|comparison| comparison.verdict),
        round_values: subject.list_round_values(TIME_PER_OP),
    }
}

fn analyze_case(case: &PlannedCase, trials: &[Trial]) -> SubjectAnalysis {
    analyze_subject(CaseResults::new(case, &make_plan()), trials)
}

#[test]
fn discards_all_values_of_cell_with_failed_trial() {
    let mut trials = make_rounds(24);
    trials[31].outcome = TrialOutcome::Failed("crashed".into());
    let analysis = analyze_case(&make_case(), &trials);
    assert_eq!(analysis.status, CellStatus::Failed("crashed".into()));
    assert_eq!(analysis.verdict, None);
    assert_eq!(analysis.round_values, []);
}

#[test]
fn replaces_repeated_round_and_pairs_only_equal_attempts() {
    let mut trials = make_rounds(10);
    trials.push(Trial {
        attempt: 1,
        ..make_trial("b", 3, 99.0)
    });
    let analysis = analyze_case(&make_case(), &trials);
    assert_eq!(analysis.verdict, Some(Verdict::Inconclusive));
    assert_eq!(analysis.round_values.len(), 10);
    assert_eq!(analysis.round_values[3], (3, 99.0));
}

#[test]
fn reports_first_failed_validity_check_and_suppresses_verdict() {
    let make_check = |max_value, reason| {
        ValidityCheck::new(
            TIME_PER_OP,
            ValidRange::from_max(max_value),
            InvalidState::Other,
            reason,
        )
    };
    let mut case = make_case();
    case.validity_checks = vec![make_check(15.0, "late by {}"), make_check(19.0, "too slow")];
    let analysis = analyze_case(&case, &make_rounds(12));
    assert_eq!(
        analysis.status,
        CellStatus::Invalid(InvalidState::Other, "late by 20.0ns".into())
    );
    assert_eq!(analysis.verdict, None);
    assert_eq!(analysis.round_values.len(), 12);
    assert_eq!(
        analyze_case(&make_case(), &make_rounds(12)).verdict,
        Some(Verdict::Worse)
    );
}

#[test]
fn fails_interval_check_only_if_whole_interval_is_out_of_range() {
    let mut case = make_case();
    case.validity_checks.push(ValidityCheck {
        uses_interval: true,
        ..ValidityCheck::new(
            TIME_PER_OP,
            ValidRange::from_max(15.0),
            InvalidState::NotSteady,
            "slow",
        )
    });
    let get_status = |trials: &[Trial]| analyze_case(&case, trials).status;
    let mut trials = make_rounds(12);
    assert_eq!(
        get_status(&trials),
        CellStatus::Invalid(InvalidState::NotSteady, "not steady: slow".into())
    );
    assert_eq!(get_status(&trials[..8]), CellStatus::Ok);
    for round in 0..4 {
        trials[2 * round + 1] = make_trial("b", round, 10.0);
    }
    assert_eq!(get_status(&trials), CellStatus::Ok);
}

/// Compares 96 rounds of `b` with a baseline that always takes 100 ns, in a run of `format`.
fn compare_with_constant_baseline(format: u32, get_time_ns: impl Fn(usize) -> f64) -> Comparison {
    let mut results = CaseResults::new(
        &make_case(),
        &RunPlan {
            format,
            ..make_plan()
        },
    );
    for round in 0..96 {
        results.add_trial(&make_trial("a", round, 100.0));
        results.add_trial(&make_trial("b", round, get_time_ns(round)));
    }
    results
        .compare_cells(
            &results.cells[1],
            &results.cells[0],
            results.get_primary_metric(),
        )
        .unwrap()
}

#[test]
fn marks_bimodal_ratios_inconclusive_and_ignores_symmetric_outliers() {
    let classify_times = |format, times: &[f64]| {
        let comparison = compare_with_constant_baseline(format, |round| times[round % times.len()]);
        (comparison.verdict.unwrap(), comparison.bimodal_worse_count)
    };
    let mostly_better = [50.0, 50.0, 50.0, 300.0];
    let mostly_equal = [100.0, 100.0, 100.0, 300.0];
    assert_eq!(
        classify_times(FORMAT, &mostly_better),
        (Verdict::Inconclusive, Some(24))
    );
    assert_eq!(
        classify_times(FORMAT, &mostly_equal),
        (Verdict::Inconclusive, Some(24))
    );
    let symmetric_outliers = [100.0, 100.0, 33.0, 100.0, 300.0];
    assert_eq!(
        classify_times(FORMAT, &symmetric_outliers),
        (Verdict::Tie, None)
    );
    let always_better = [20.0, 20.0, 20.0, 80.0];
    assert_eq!(
        classify_times(FORMAT, &always_better),
        (Verdict::Better, None)
    );
    // A format 1 run keeps its original verdicts, which may have been cited.
    assert_eq!(classify_times(1, &mostly_better), (Verdict::Better, None));
}

#[test]
fn widens_interval_of_autocorrelated_rounds() {
    let estimate_ratio = |permute_round: fn(usize) -> usize| {
        let get_time_ns = |round| 120.0 + permute_round(round) as f64 / 4.0;
        let ratio = compare_with_constant_baseline(FORMAT, get_time_ns).ratio;
        let Interval { low, high } = ratio.interval.unwrap();
        (ratio.value, (high / low).ln())
    };
    let (shuffled_ratio, shuffled_width) = estimate_ratio(|round| round * 37 % 96);
    let (sorted_ratio, sorted_width) = estimate_ratio(|round| round);
    assert_eq!(shuffled_ratio, sorted_ratio);
    assert!((sorted_width / shuffled_width - 3.0).abs() < 1e-9);
}

/// Applies `modify_run` to a citable run whose A/A test is a tie, and summarizes the result.
fn summarize_modified_run(modify_run: fn(&mut Run)) -> Summary {
    let make_aa_trial = |trial: Trial| Trial {
        case: "aa".into(),
        ..make_trial(&trial.subject, trial.round, 5.0)
    };
    let mut run = Run {
        plan: make_plan(),
        trials: make_rounds(12)
            .into_iter()
            .map(make_aa_trial)
            .chain(make_rounds(12))
            .collect(),
        ..Run::default()
    };
    run.plan.aa_test = Some(AaTest {
        case: PlannedCase {
            name: "aa".into(),
            ..make_case()
        },
        subjects: make_plan().subjects,
    });
    modify_run(&mut run);
    Summary::from_run(&run)
}

#[test]
fn suppresses_verdicts_if_aa_test_finds_difference() {
    let get_verdict = |summary: &Summary| analyze_subject(summary.cases[0].clone(), &[]).verdict;
    assert_eq!(
        get_verdict(&summarize_modified_run(|_| ())),
        Some(Verdict::Worse)
    );
    let summary = summarize_modified_run(|run| {
        for (aa_trial, unequal_trial) in run.trials.iter_mut().zip(make_rounds(12)) {
            aa_trial.outcome = unequal_trial.outcome;
        }
    });
    assert_eq!(get_verdict(&summary), None);
    assert_eq!(summary.list_warnings(), [RunWarning::FailedAaTest]);
}

#[test]
fn reports_each_run_warning() {
    let list_warnings = |modify_run| summarize_modified_run(modify_run).list_warnings();
    assert_eq!(
        list_warnings(|run| run.plan.aa_test = None),
        [RunWarning::MissingAaTest]
    );
    assert_eq!(list_warnings(|_| ()), []);
    assert_eq!(
        list_warnings(|run| run.plan.options.quick = true),
        [RunWarning::Quick]
    );
    assert_eq!(
        list_warnings(|run| run.plan.build.optimised = false),
        [RunWarning::DebugBuild]
    );
    assert_eq!(
        list_warnings(|run| run.partial = true),
        [RunWarning::Partial]
    );
    assert_eq!(
        list_warnings(|run| run.trials = make_rounds(9)),
        [RunWarning::TooFewRounds]
    );
    assert_eq!(
        list_warnings(|run| {
            run.plan.format = 2;
            run.trials = make_rounds(11);
        }),
        [RunWarning::TooFewRoundsInEarlierFormat]
    );
    assert_eq!(
        list_warnings(|run| run
            .trials
            .iter_mut()
            .for_each(|trial| trial.elapsed_seconds /= 2.0)),
        [RunWarning::ShortTimeSpan]
    );
}

#[test]
fn warns_if_nothing_was_compared() {
    let all_invalid = summarize_modified_run(|run| {
        let check = ValidityCheck::new(
            TIME_PER_OP,
            ValidRange::from_min(1e9),
            InvalidState::Other,
            "too fast",
        );
        run.plan.cases[0].validity_checks.push(check);
    });
    let one_unsupported = summarize_modified_run(|run| {
        run.trials[25].outcome = TrialOutcome::Unsupported("no".into())
    });
    let single_subject = summarize_modified_run(|run| run.plan.cases[0].subjects.truncate(1));
    let no_cases = summarize_modified_run(|run| run.plan.cases.clear());
    for summary in [all_invalid, one_unsupported, single_subject, no_cases] {
        assert_eq!(summary.list_warnings(), [RunWarning::NothingCompared]);
    }
}

/// A deterministic pseudo-random number in `0..1`, from the 48-bit fingerprint of `key`.
fn hash_to_unit_interval(key: [usize; 3]) -> f64 {
    let fingerprint = compute_fingerprint(key.map(usize::to_le_bytes));
    u64::from_str_radix(&fingerprint, 16).unwrap() as f64 / (1_u64 << 48) as f64
}

/// The number of `better` or `worse` verdicts in 1,000 simulated comparisons with `true_ratio`, in which
/// each process has a random effect of ±10%. `reports_reuse` enables the `reused` metric.
fn count_differences_with_process_effects(
    true_ratio: f64,
    reports_reuse: bool,
    round_count: usize,
) -> usize {
    let mut plan = make_plan();
    plan.metrics.push(Metric::new(
        REUSED,
        MetricUnit::Fraction,
        MetricDirection::Averaged,
        "",
    ));
    let finds_difference = |&seed: &usize| {
        let mut trials = Vec::new();
        for round in 0..round_count {
            for (index, (name, ratio)) in [("a", 1.0), ("b", true_ratio)].into_iter().enumerate() {
                let process_effect =
                    1.0 + 0.2 * hash_to_unit_interval([seed, index, get_process_index(round)]);
                let noise = 1.0 + 0.01 * hash_to_unit_interval([seed, index + 2, round]);
                let mut trial = make_trial(name, round, process_effect * noise * ratio);
                if let TrialOutcome::Ok { metrics, .. } = &mut trial.outcome {
                    metrics.insert(REUSED, f64::from(reports_reuse && round % 3 > 0));
                }
                trials.push(trial);
            }
        }
        let verdict = analyze_subject(CaseResults::new(&make_case(), &plan), &trials).verdict;
        matches!(verdict, Some(Verdict::Better | Verdict::Worse))
    };
    (0..1000).filter(finds_difference).count()
}

#[test]
fn limits_false_positives_of_reused_processes() {
    assert!(count_differences_with_process_effects(1.0, false, 12) > 20);
    assert!(count_differences_with_process_effects(1.0, true, 12) <= 10);
    assert!(count_differences_with_process_effects(1.0, true, 20) <= 10);
    assert!(count_differences_with_process_effects(1.5, true, 20) > 950);
}

#[test]
fn rounds_reported_value_away_from_valid_range() {
    for (unit, range, value, expected) in [
        (
            MetricUnit::Fraction,
            ValidRange::from_min(0.9),
            0.8996,
            "89.9%",
        ),
        (
            MetricUnit::Fraction,
            ValidRange::from_min(0.95),
            0.61,
            "61.0%",
        ),
        (
            MetricUnit::Fraction,
            ValidRange::from_max(0.01),
            0.010_04,
            "1.1%",
        ),
        (
            MetricUnit::Nanoseconds,
            ValidRange::from_max(250e3),
            250_040.0,
            "250.1µs",
        ),
        (MetricUnit::Bytes, ValidRange::from_max(64.0), 64.3, "65"),
        (MetricUnit::Count, ValidRange::from_max(0.0), 56.0, "56"),
    ] {
        let mut plan = make_plan();
        plan.metrics[0].unit = unit;
        let mut case = make_case();
        case.validity_checks = vec![ValidityCheck::new(
            TIME_PER_OP,
            range,
            InvalidState::Other,
            "{}",
        )];
        let mut results = CaseResults::new(&case, &plan);
        results.add_trial(&make_trial("a", 0, value));
        assert_eq!(
            results.get_status(&results.cells[0]).get_reason(),
            Some(expected)
        );
    }
}
