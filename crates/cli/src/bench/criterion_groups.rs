//! One criterion benchmark for each subject of each case whose metric is time per operation. They
//! provide criterion's baselines and filters to users who are editing one runtime. No other module
//! depends on criterion.

use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use criterion::{BenchmarkId, Criterion, SamplingMode, Throughput};
use runoff_harness::{ProcessRunner, TrialProcess};
use runoff_results::metric::{THROUGHPUT, TIME_PER_OP};
use runoff_results::{PlannedCase, RunPlan, TUNED};
use runoff_workload::Unsupported;

use super::arguments::{BenchmarkFilter, CriterionArgs, format_benchmark_id, format_id_parameters};
use crate::cargo::Workspace;
use crate::progress::reserve_cpus;

/// With any of these options criterion calls no benchmark, so no trial process is needed.
const NON_EXECUTING_OPTIONS: [&str; 3] = ["--list", "--ignored", "--load-baseline"];

/// Whether criterion can time `case`.
pub fn can_time_case(case: &PlannedCase) -> bool {
    case.uses_trial_time && [TIME_PER_OP, THROUGHPUT].contains(&case.primary_metric)
}

pub struct CriterionRunner(Criterion);

impl CriterionRunner {
    /// Parses criterion's command line. The defaults take about half a second per benchmark. They are
    /// set here and not on the groups, so that the user's flags override them.
    pub fn new(workspace_root: &Path) -> Self {
        let mut criterion = Criterion::default();
        if let Some(directory) = find_criterion_directory(workspace_root) {
            criterion = criterion.output_directory(&directory);
        }
        let criterion = criterion
            .warm_up_time(Duration::from_millis(80))
            .measurement_time(Duration::from_millis(400))
            .sample_size(10)
            .nresamples(10_000)
            .without_plots()
            .configure_from_args();
        Self(criterion)
    }

    /// Runs the benchmarks that `filter` selects. Returns `false` if any failed.
    pub fn run_benchmarks(
        &mut self,
        plan: &RunPlan,
        filter: &BenchmarkFilter,
        mut runner: ProcessRunner<'_>,
        args: &CriterionArgs,
    ) -> Result<bool> {
        let is_executing = !args.has_any_option(&NON_EXECUTING_OPTIONS);
        let mut is_success = true;
        for (case, subjects) in plan.iter_all_cases().take(plan.cases.len()) {
            if !can_time_case(case) {
                continue;
            }
            for subject in subjects {
                // Only the rounds can tune a subject.
                if subject.settings.contains_key(TUNED) || !filter.is_selected(case, &subject.name)
                {
                    continue;
                }
                let _reservation = is_executing.then(|| reserve_cpus(case));
                // Criterion cannot skip a benchmark after it starts, so one sample is taken first.
                let start_result = is_executing.then(|| {
                    let mut process = runner.start_process(case, subject, None)?;
                    process.time_batches(1).map(|_| process)
                });
                match start_result.transpose() {
                    Ok(process) => {
                        let ops_per_batch = runner.get_job_instance(case)?.get_expected_proof().ops;
                        self.run_benchmark(case, &subject.name, ops_per_batch, process);
                    }
                    Err(error) => {
                        let is_unsupported = error.is::<Unsupported>();
                        is_success &= is_unsupported;
                        let status = if is_unsupported {
                            "unsupported"
                        } else {
                            "failed"
                        };
                        let id = format_benchmark_id(case, &subject.name);
                        eprintln!("{id}: {status}: {error:#}\n");
                    }
                }
            }
        }
        self.0.final_summary();
        Ok(is_success)
    }

    /// One iteration is one batch, timed inside `process`, which lives for the whole benchmark.
    fn run_benchmark(
        &mut self,
        case: &PlannedCase,
        subject_name: &str,
        ops_per_batch: u64,
        mut process: Option<TrialProcess>,
    ) {
        let mut group = self.0.benchmark_group(&case.job);
        group
            .sampling_mode(SamplingMode::Flat)
            .throughput(Throughput::Elements(ops_per_batch));
        let id = BenchmarkId::new(subject_name, format_id_parameters(case));
        group.bench_function(id, |bencher| {
            let process = process
                .as_mut()
                .expect("criterion runs nothing in this mode");
            bencher.iter_custom(|batch_count| {
                process
                    .time_batches(batch_count)
                    .unwrap_or_else(|error| panic!("{error:#}"))
            });
        });
    }
}

/// `criterion` in cargo's target directory. `None` if `CRITERION_HOME` is set, or cargo did not start
/// this process.
///
/// Cargo resolves a relative `CARGO_TARGET_DIR` against the directory in which it was started, and
/// criterion would resolve it against the package's. The executable's path does not identify it either,
/// because the executable is under `build.build-dir`.
fn find_criterion_directory(workspace_root: &Path) -> Option<PathBuf> {
    if env::var_os("CRITERION_HOME").is_some() || env::var_os("CARGO").is_none() {
        return None;
    }
    let manifest = std::path::absolute("Cargo.toml").ok()?;
    let find_target_directory = |start_directory: &Path| {
        let workspace = Workspace::from_manifest(&manifest, start_directory).ok()?;
        Some(workspace.get_target_directory().to_owned()).filter(|target| target.is_dir())
    };
    // PWD is stale or unset if no shell started cargo.
    let target_directory = env::var_os("PWD")
        .and_then(|directory| find_target_directory(directory.as_ref()))
        .or_else(|| find_target_directory(workspace_root))?;
    Some(target_directory.join("criterion"))
}
