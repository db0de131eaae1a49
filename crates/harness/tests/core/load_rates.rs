//! Rates that are a percentage of the baseline's throughput, and overload.

use anyhow::anyhow;
use itertools::Itertools;
use runoff_results::metric::{ACHIEVED, GOODPUT, MISSED, NO_GOODPUT, P50, THROUGHPUT};
use runoff_results::{CellStatus, Gate, GateOutcome, Run, Verdict};

use crate::fake_runner::FakeResult::{Error, Metrics, Value};
use crate::fake_runner::{FakeRunner, TrialInput, find_last_verdict};
use crate::support::plan_run;

const ECHO_ARGS: &str = "net/echo --runtime one,two --rounds 1";

fn list_rates(run: &Run) -> Vec<f64> {
    run.plan
        .cases
        .iter()
        .map(|case| case.rate.unwrap())
        .collect()
}

#[test]
fn shares_one_measurement_of_baseline_among_percentages() {
    let mut measured_names = Vec::new();
    let script = |trial: &TrialInput| {
        if trial.case.is_sweep_placeholder {
            measured_names.push(trial.subject_name.to_owned());
        }
        Value(1e4 * (1 + trial.index) as f64)
    };
    let plan = plan_run(&format!(
        "{ECHO_ARGS} --set rate=10% --set rate=50% --set rate=150%"
    ));
    let run = FakeRunner::new(script).execute_plan(&plan);
    assert_eq!(measured_names, ["one"; 3]);
    assert_eq!(list_rates(&run), [2e3, 1e4, 3e4]);
}

#[test]
fn runs_one_case_for_percentages_with_equal_rounded_rates() {
    let mut runner = FakeRunner::new(|_| Value(2e4));
    let run = runner.execute_plan(&plan_run(&format!(
        "{ECHO_ARGS} --set rate=50% --set rate=51%"
    )));
    assert_eq!(list_rates(&run), [1e4]);
    assert_eq!(run.trials.len(), 2);
    assert!(runner.notices[0].contains("rate=51%"));
}

#[test]
fn runs_no_subject_in_closed_loop_if_baseline_fails() {
    let script = |trial: &TrialInput| match trial.subject_name {
        "one" => Error(anyhow!("crashed")),
        _ => Value(2e4),
    };
    let summary =
        FakeRunner::new(script).summarize_plan(&plan_run(&format!("{ECHO_ARGS} --set rate=50%")));
    let statuses = summary.iter_statuses().collect_vec();
    assert!(
        matches!(
            statuses[..],
            [CellStatus::Failed(_), CellStatus::Unsupported(_)]
        ),
        "{statuses:?}"
    );
}

#[test]
fn measures_next_subject_if_baseline_is_unsupported() {
    let mut plan = plan_run(&format!("{ECHO_ARGS} --set rate=50%"));
    plan.cases[0]
        .unsupported_reasons
        .insert("one".into(), String::from("no sockets").into());
    let run = FakeRunner::new(|_| Value(2e4)).execute_plan(&plan);
    assert_eq!(list_rates(&run), [1e4]);
}

#[test]
fn sweeps_to_twice_maximum_with_deadline_and_opens_connections_for_it() {
    let run_sweep = |options: &str| {
        let plan = plan_run(&format!(
            "{ECHO_ARGS} --set rate=sweep --set deadline=50ms {options}"
        ));
        let script = |_: &TrialInput| Metrics(vec![(THROUGHPUT, 1e4), (GOODPUT, 1e4)]);
        let run = FakeRunner::new(script).execute_plan(&plan);
        assert_eq!(list_rates(&run)[5..], [1.2e4, 1.5e4, 2e4]);
        assert!(
            run.plan
                .cases
                .iter()
                .all(|case| case.primary_metric == GOODPUT)
        );
        (run.plan.cases.iter().flat_map(|case| &case.parameters))
            .filter(|parameter| parameter.name == "connections")
            .map(|parameter| &parameter.value)
            .dedup()
            .join(" ")
    };
    assert_eq!(run_sweep(""), "100 200 300 400 475 600 750 1000");
    assert_eq!(run_sweep("--set connections=64"), "64");
}

#[test]
fn ranks_goodput_of_overloaded_servers() {
    let script = |trial: &TrialInput| {
        let is_shedding = trial.subject_name == "two";
        Metrics(vec![
            (GOODPUT, if is_shedding { 9000.0 } else { 2.0 }),
            (NO_GOODPUT, f64::from(!is_shedding)),
            (MISSED, if is_shedding { 0.5 } else { 0.3 }),
            (ACHIEVED, 0.5),
        ])
    };
    let summarize_run = |options: &str| {
        FakeRunner::new(script).summarize_plan(&plan_run(&format!(
            "net/echo --runtime one,two --set rate=20k {options}"
        )))
    };
    let summary = summarize_run("--set deadline=10ms");
    assert_eq!(find_last_verdict(&summary), Some(Verdict::Better));
    assert_eq!(
        Gate::from_summary(&summary).get_outcome(),
        GateOutcome::Passed
    );
    let results = &summary.cases[0];
    assert!(results.find_censoring(&results.cells[0], GOODPUT).is_some());
    assert_ne!(
        results.get_metric_status(&results.cells[1], P50),
        CellStatus::Ok
    );

    let status = summarize_run("").iter_statuses().next().unwrap();
    assert!(
        status.get_reason().unwrap().contains("set deadline"),
        "{status:?}"
    );
}
