//! The HTML report with markup in its input, extreme values, and empty or very large runs.

use runoff_report::{ExportFormat, export_summary, render_side_by_side, render_tables};
use runoff_results::{TrialOutcome, metric};

use crate::support::{
    RUNTIMES, SyntheticRun, build_suite, extract_chart_labels, find_between, render_files,
};

/// A page with more cases compresses its charts, which hides them from these tests.
const MAX_UNCOMPRESSED_CASES: usize = 60;

#[test]
fn escapes_user_text() {
    let user_text = "</script><b x=\"1\">&'";
    let mut run = SyntheticRun::new(&[user_text, "other"]);
    run.run.plan.title = user_text.into();
    run.run.plan.machine.cpu = user_text.into();
    run.add_chess_scenario("sequential", 1, 1);
    run.run.timelines[0].tracks[0].name = format!("{user_text}\0");
    run.add_case(&format!("my/{user_text}"), metric::P99, &[1.0, 2.0])
        .set_outcome("other", TrialOutcome::Failed(user_text.into()));
    let html = render_files(&run.summarize()).html;
    assert!(!html.contains("<b x"));
    assert!(extract_chart_labels(&html).contains(&user_text.into()));
}

fn has_non_finite_number(text: &str) -> bool {
    let has_word = |word: &str| {
        text.match_indices(word).any(|(index, _)| {
            !text[..index].ends_with(char::is_alphabetic)
                && !text[index + word.len()..].starts_with(char::is_alphabetic)
        })
    };
    has_word("NaN") || has_word("inf")
}

#[test]
fn renders_extreme_values_without_nan_or_infinity() {
    let extreme_values = [
        0.0,
        -5.0,
        1.0,
        1e-300,
        1e300,
        f64::MAX,
        f64::INFINITY,
        f64::NAN,
    ];
    let mut run = SyntheticRun::new(&["a", "b"]);
    for (index, value) in extreme_values.into_iter().enumerate() {
        for (round_count, other_value) in [(1, value), (12, value), (12, 7.0)] {
            for (settings, primary) in [
                ("rate=0 workers=1", metric::P99),
                ("rate=5 workers=1", metric::MEMORY_PER_OP),
                ("workers=1", metric::TIME_PER_OP),
                ("workers=2", metric::TIME_PER_OP),
            ] {
                let name = format!(
                    "net/j{index}-{round_count}-{} {settings}",
                    other_value == 7.0
                );
                run.add_case_with_noise(&name, primary, &[value, other_value], round_count, 0.0);
            }
        }
    }
    let summary = run.summarize();
    let mut outputs = vec![render_tables(&summary)];
    outputs.extend(ExportFormat::ALL.map(|format| export_summary(&summary, format)));
    let mut label_count = 0;
    for cases in summary.cases.chunks(MAX_UNCOMPRESSED_CASES) {
        let mut subset = summary.clone();
        subset.cases = cases.into();
        let files = render_files(&subset);
        label_count += extract_chart_labels(&files.html).len();
        outputs.push(find_between(&files.html, "<main>", "</main>").into());
        outputs.push(files.csv);
    }
    assert!(label_count > summary.cases.len());
    for text in outputs {
        assert!(
            !has_non_finite_number(&text),
            "{:?}",
            text.split(['\n', '<'])
                .find(|line| has_non_finite_number(line))
        );
    }
}

#[test]
fn marks_run_without_trials_as_partial() {
    let mut run = build_suite();
    run.run.trials.clear();
    run.run.partial = true;
    let html = render_files(&run.summarize()).html;
    assert!(
        html.contains("It is partial") && html.contains("the run ended before it was measured")
    );
}

#[test]
fn renders_page_without_subjects_or_runs() {
    assert!(
        render_files(&SyntheticRun::new(&[]).summarize())
            .html
            .contains("Synthetic data")
    );
    assert!(render_side_by_side(&[]).contains("0 runs"));
}

#[test]
fn keeps_full_suite_page_under_5_mb() {
    let mut run = SyntheticRun::new(&RUNTIMES);
    for index in 0..110 {
        let family = ["net", "task"][index / 55];
        let name = format!("{family}/job size={} workers={}", index / 2, index % 2 + 1);
        let true_values =
            [1.0, 0.8, 1.1, 1.3, 0.5, 0.4, 0.6, 9.0].map(|factor| factor * (300 + index) as f64);
        run.add_case_with_noise(
            &name,
            metric::TIME_PER_OP,
            &true_values,
            [24, 48, 96][index % 3],
            0.2,
        );
    }
    for mode in 0..10 {
        run.add_chess_scenario(&mode.to_string(), 32, 31);
    }
    let html = render_files(&run.summarize()).html;
    assert!(html.len() <= 5_000_000, "the page has {} bytes", html.len());
}
