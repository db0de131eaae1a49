//! Builds seeded, synthetic runs whose true ratios are known.

use std::collections::BTreeMap;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use runoff_results::{
    AaTest, BuildInfo, CaseParameter, Censoring, FORMAT, MachineInfo, MetricName, ParameterRole,
    PlannedCase, Run, RunOptions, RunPlan, Subject, SubjectProperty, Summary, Trial, TrialOutcome,
    metric,
};

/// A stored run. Synthetic runs copy its metric definitions.
pub const FORMAT_1_RUN: &[u8] = include_bytes!("../../../../results/tests/data/format-1.jsonl");

const SEED: u64 = 7;
const AA_TEST_CASE: &str = "self-race workers=1";
const AA_TEST_SUBJECTS: [&str; 2] = ["tokio", "tokio#2"];

/// A builder of a [`Run`].
pub struct SyntheticRun {
    pub run: Run,
    rng: Xoshiro256PlusPlus,
}

impl SyntheticRun {
    /// A citable run of the subjects in `subject_names`, with no cases yet.
    pub fn new(subject_names: &[&str]) -> Self {
        let plan = RunPlan {
            format: FORMAT,
            title: "Synthetic data".into(),
            start_time: "2027-01-02T03:04:05Z".into(),
            options: RunOptions {
                seed: Some(SEED),
                ..RunOptions::default()
            },
            metrics: Run::from_bytes(FORMAT_1_RUN).unwrap().plan.metrics,
            build: BuildInfo {
                version: "0.1.0".into(),
                commit: Some("0123abc".into()),
                binary_hash: "5e".repeat(32),
                compiler: "rustc 1.95.0".into(),
                optimised: true,
                compiler_settings: None,
            },
            machine: MachineInfo {
                cpu: "Example CPU @ 3.00GHz".into(),
                cpu_count: 8,
                core_count: 4,
                memory_bytes: 16 << 30,
                system: "linux x86_64".into(),
                kernel: "6.12.0".into(),
                quota: None,
                pinned: true,
                file_system: Some("ext4".into()),
                ..MachineInfo::default()
            },
            subjects: subject_names.iter().copied().map(build_subject).collect(),
            aa_test: Some(AaTest {
                case: plan_case(
                    AA_TEST_CASE,
                    metric::TIME_PER_OP,
                    AA_TEST_SUBJECTS.map(String::from).into(),
                ),
                subjects: AA_TEST_SUBJECTS.map(build_subject).into(),
            }),
            ..RunPlan::default()
        };
        let run = Run {
            plan,
            trials: (0..24).map(build_aa_test_trial).collect(),
            id: "a1b2c3d4e5f6".into(),
            ..Run::default()
        };
        Self {
            run,
            rng: Xoshiro256PlusPlus::seed_from_u64(SEED),
        }
    }

    /// Adds a case of 24 rounds. Each subject's primary metric is within 2% of its entry in `true_values`.
    pub fn add_case(
        &mut self,
        name: &str,
        primary_metric: MetricName,
        true_values: &[f64],
    ) -> &mut Self {
        self.add_case_with_noise(name, primary_metric, true_values, 24, 0.02)
    }

    /// Adds a case of `round_count` rounds, with uniform relative noise of up to `noise_fraction`.
    pub fn add_case_with_noise(
        &mut self,
        name: &str,
        primary_metric: MetricName,
        true_values: &[f64],
        round_count: usize,
        noise_fraction: f64,
    ) -> &mut Self {
        let subjects = self.run.plan.subjects.iter().take(true_values.len());
        let case = plan_case(
            name,
            primary_metric,
            subjects.map(|subject| subject.name.clone()).collect(),
        );
        for round in 0..round_count {
            for (subject_name, true_value) in case.subjects.iter().zip(true_values) {
                let mut metrics = BTreeMap::new();
                for (metric_name, value) in derive_metrics(&case, *true_value) {
                    let noise = noise_fraction * self.rng.random_range(-1.0..1.0);
                    metrics.insert(metric_name.to_owned(), value * (1.0 + noise));
                }
                metrics.insert(metric::THREADS, case.worker_count as f64 + 1.0);
                self.run.trials.push(Trial {
                    case: name.into(),
                    subject: subject_name.clone(),
                    round,
                    attempt: 0,
                    retry: 0,
                    elapsed_seconds: 10.0 * round as f64,
                    duration_seconds: 0.0,
                    outcome: build_outcome(1000, metrics),
                });
            }
        }
        self.run.plan.cases.push(case);
        self
    }

    /// The case that was added last.
    pub fn get_last_case(&mut self) -> &mut PlannedCase {
        self.run.plan.cases.last_mut().unwrap()
    }

    pub fn summarize(&self) -> Summary {
        Summary::from_run(&self.run)
    }

    /// Applies `edit` to the outcome of each trial of `subject_name` in the last case.
    pub fn edit_outcomes(
        &mut self,
        subject_name: &str,
        mut edit: impl FnMut(&mut TrialOutcome),
    ) -> &mut Self {
        let case_name = self.get_last_case().name.clone();
        let trials = self
            .run
            .trials
            .iter_mut()
            .rev()
            .take_while(|trial| trial.case == case_name);
        for trial in trials.filter(|trial| trial.subject == subject_name) {
            edit(&mut trial.outcome);
        }
        self
    }

    /// Sets `metric_name` to `value` in each trial of `subject_name` in the last case.
    pub fn set_metric(
        &mut self,
        subject_name: &str,
        metric_name: MetricName,
        value: f64,
    ) -> &mut Self {
        self.cycle_metric(subject_name, metric_name, &[value])
    }

    /// Sets `metric_name` to each of `values` in turn, in the trials of `subject_name` in the last case.
    pub fn cycle_metric(
        &mut self,
        subject_name: &str,
        metric_name: MetricName,
        values: &[f64],
    ) -> &mut Self {
        let mut values = values.iter().copied().cycle();
        self.edit_outcomes(subject_name, |outcome| {
            if let TrialOutcome::Ok { metrics, .. } = outcome {
                metrics.insert(metric_name, values.next().unwrap());
            }
        })
    }

    /// Replaces the outcome of each trial of `subject_name` in the last case.
    pub fn set_outcome(&mut self, subject_name: &str, replacement: TrialOutcome) -> &mut Self {
        self.edit_outcomes(subject_name, |outcome| *outcome = replacement.clone())
    }
}

fn build_outcome(operation_count: u64, metrics: BTreeMap<MetricName, f64>) -> TrialOutcome {
    TrialOutcome::Ok {
        request_latencies: Default::default(),
        repetition_count: 1,
        operation_count,
        metrics,
        latencies: None,
        disturbance: None,
        failure_cause: None,
    }
}

fn build_aa_test_trial(index: usize) -> Trial {
    let time_per_op = 100.0 + (index % 3) as f64;
    Trial {
        case: AA_TEST_CASE.into(),
        subject: AA_TEST_SUBJECTS[index % 2].into(),
        round: index / 2,
        attempt: 0,
        retry: 0,
        elapsed_seconds: 0.0,
        duration_seconds: 0.0,
        outcome: build_outcome(1, [(metric::TIME_PER_OP, time_per_op)].into()),
    }
}

fn build_subject(name: &str) -> Subject {
    let build_fact = |label: &str, text: &str| SubjectProperty {
        label: label.into(),
        text: text.into(),
    };
    let labels = [
        "Scheduler",
        "I/O driver",
        "Channel",
        "Status",
        "Tasks must be Send",
        "Dropping a handle",
    ];
    let caveat = (name == "async-std")
        .then(|| "async-std is discontinued, and built on smol's executor.".into());
    Subject {
        name: name.into(),
        runtime: name.into(),
        build: None,
        crates: vec![build_fact(name.trim_end_matches("-local"), "1.2.3")],
        properties: labels
            .map(|label| build_fact(label, "A few words that describe it"))
            .into(),
        caveats: caveat.into_iter().collect(),
        ..Subject::default()
    }
}

/// Plans a case, with the job, worker count and parameters parsed from `name`.
fn plan_case(name: &str, primary_metric: MetricName, subject_names: Vec<String>) -> PlannedCase {
    let job = name.split(' ').next().unwrap();
    let is_network_job = job.starts_with("net/");
    let settings = name.split(' ').filter_map(|word| word.split_once('='));
    let find_setting = |setting_name| {
        settings
            .clone()
            .find(|(key, _)| *key == setting_name)
            .map(|(_, value)| value)
    };
    let build_parameter = |(name, value): (&str, &str)| CaseParameter {
        name: name.into(),
        value: value.into(),
        is_default: false,
        description: "What this parameter sets".into(),
        role: match name {
            "rate" => Some(ParameterRole::Load),
            "mode" => Some(ParameterRole::Mode),
            _ => None,
        },
    };
    PlannedCase {
        memory_item: None,
        name: name.into(),
        job: job.into(),
        category: runoff_results::infer_category(job),
        worker_count: find_setting("workers").map_or(1, |value| value.parse().unwrap()),
        parameters: settings
            .clone()
            .filter(|(key, _)| *key != "workers")
            .map(build_parameter)
            .collect(),
        description: "A sentence or two on the work that this job gives each runtime to do.".into(),
        limitations: "Everything that a real program does besides.".into(),
        operation: if is_network_job { "request" } else { "task" }.into(),
        primary_metric,
        uses_trial_time: !is_network_job,
        subjects: subject_names,
        max_rounds: 96,
        censoring_rules: Censoring::create_capacity_rules(),
        rate: find_setting("rate").map(|value| value.parse().unwrap()),
        scenario: None,
        validity_checks: Vec::new(),
        command: format!("runoff run {job}"),
        ..PlannedCase::default()
    }
}

/// The metrics of a trial before noise, derived from the value of its primary metric.
fn derive_metrics(case: &PlannedCase, primary_value: f64) -> BTreeMap<MetricName, f64> {
    let time_ns = if matches!(case.primary_metric, metric::THROUGHPUT | metric::CAPACITY) {
        1e9 / primary_value.max(1.0)
    } else {
        primary_value
    };
    let mut metrics = BTreeMap::from([
        (metric::TIME_PER_OP, time_ns),
        (
            metric::THROUGHPUT,
            case.rate.unwrap_or(1e9 / time_ns.max(1.0)),
        ),
        (metric::CPU_PER_OP, time_ns),
        (metric::KERNEL_SHARE, 0.25),
        (metric::SWITCHES_PER_OP, 0.004),
        (metric::PEAK_MEMORY, 5e6),
    ]);
    if !matches!(case.get_family(), "cpu" | "task" | "scenario") {
        let queueing_factor = case
            .rate
            .map_or(1.0, |rate| 4.0 / (1.0 - rate * time_ns / 1e9).max(0.005));
        let latency_factors = [
            (metric::P50, 1.0),
            (metric::P90, 1.5),
            (metric::P99, 3.0),
            (metric::P999, 9.0),
            (metric::P9999, 15.0),
            (metric::MAX, 20.0),
        ];
        // The other percentiles must be in order with a primary metric that is one of them.
        let mut factors = latency_factors.iter();
        let primary_factor = factors
            .find(|(name, _)| *name == case.primary_metric)
            .map_or(1.0, |&(_, factor)| factor);
        let base_ns = time_ns * queueing_factor / primary_factor;
        metrics.extend(latency_factors.map(|(name, factor)| (name, base_ns * factor)));
    }
    metrics.insert(case.primary_metric, primary_value);
    metrics
}
