//! `runoff calibrate`: comparisons whose true outcome is known, which measure the false verdict rate
//! and the detection rate on this machine.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use runoff_harness::config::{RunRequest, Selection};
use runoff_harness::{ExternalArgs, STALL_DURATION, STALL_INTERVAL, planner};
use runoff_results::metric::P99;
use runoff_results::{
    CaseResults, Cell, CellStatus, Comparison, HumanDuration, Metric, RunOptions, Subject, Verdict,
};

use crate::measurement::{self, ActiveRun, CommandContext};
use crate::output::print_result;
use crate::progress::LoggingArgs;
use crate::run_directory::{OutputDirectory, load_summary};

/// The extra work of the slowed copies, in ascending order.
const EXTRA_WORK_PERCENTS: [u32; 4] = [7, 10, 25, 50];
const COPIES_PER_SLOWDOWN: usize = 2;
/// The job on which `--latency` calibrates p99.
const LATENCY_JOB: &str = "net/echo";
const LATENCY_JOB_PARAMETER: &str = "rate=20k";
/// A slowdown is reliably detected if at least this fraction of its comparisons is `worse`.
const MIN_DETECTION_RATE: f64 = 0.9;
/// Every copy runs every round, so these counts determine the duration of a calibration.
const ROUND_COUNT: u16 = 96;
const LATENCY_ROUND_COUNT: u16 = 48;
const QUICK_ROUND_COUNT: u16 = 12;
const CALIBRATION_BUDGET: Duration = Duration::from_secs(3600);

#[derive(clap::Args)]
pub struct CalibrateArgs {
    /// The runtime to compare with itself [default: tokio]
    #[arg(long, value_name = "R")]
    runtime: Option<String>,

    /// Worker counts
    #[arg(
        long,
        value_name = "1,2,…",
        value_delimiter = ',',
        default_value = "1,all"
    )]
    workers: Vec<String>,

    /// The number of identical copies of the runtime. Each pair of copies is one comparison
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = clap::value_parser!(u8).range(2..=64))]
    copies: u8,

    /// Calibrate p99 instead, on a one-worker server at a fixed rate, with stalls injected into some copies
    #[arg(long, conflicts_with = "workers")]
    latency: bool,

    /// Run 12 rounds of short trials, instead of 96 rounds, or 48 with --latency
    #[arg(long)]
    quick: bool,

    /// The random seed for the order of trials
    #[arg(long, value_name = "N")]
    seed: Option<u64>,

    /// The directory for the run file [default: a new one under reports/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,

    #[command(flatten)]
    logging: LoggingArgs,
}

pub fn run_calibration(args: &CalibrateArgs, context: CommandContext<'_>) -> Result<ExitCode> {
    args.logging.configure_logging();
    let request = build_request(args, context);
    let output_directory = OutputDirectory::from_out_option(args.out.as_deref());
    let base_path = output_directory.get_base_path();
    let fingerprinter = measurement::create_fingerprinter(base_path)?;
    let resources = context.open_resources(&request.external_args, base_path, fingerprinter)?;

    let mut plan = planner::create_plan(&request, &resources)?;
    let original = plan.subjects[0].clone();
    plan.subjects = create_copies(&original, args);
    for case in &mut plan.cases {
        if let Some(unsupported) = case.unsupported_reasons.get(&original.name) {
            bail!("{} is unsupported: {}", original.name, unsupported.reason);
        }
        case.subjects = plan
            .subjects
            .iter()
            .map(|subject| subject.name.clone())
            .collect();
    }
    plan.title = "Calibration".into();
    plan.options.budget = Some(HumanDuration(CALIBRATION_BUDGET));
    plan.exhaustive = true;

    let active_run = ActiveRun::from_plan(&plan, &output_directory)?;
    let directory = active_run.directory.clone();
    active_run.run_rounds(&resources)?;
    let summary = load_summary(&directory)?;
    if let Some(reason) = measurement::find_failure_reason(&summary) {
        bail!("a copy failed: {reason}");
    }
    let sections: Vec<_> = summary
        .cases
        .iter()
        .map(|results| format_calibration(results, args))
        .try_collect()?;
    print_result(&format!(
        "{}\nEach pair is evaluated as a run of those two alone would be. Pairs share trials, so they are not\nindependent. The trials are in {}.",
        sections.join("\n"),
        directory.display()
    ))
}

fn build_request(args: &CalibrateArgs, context: CommandContext<'_>) -> RunRequest {
    let runtime = args.runtime.clone().or(context.get_default_runtime());
    let mut selection = Selection {
        runtime: runtime.into_iter().collect(),
        ..Selection::default()
    };
    if args.latency {
        selection.filters = vec![LATENCY_JOB.into()];
        selection.set = vec![LATENCY_JOB_PARAMETER.into()];
    } else {
        selection.filters = vec![context.registry.aa_test_job.into()];
        selection.workers = args.workers.clone();
    }
    let round_count = match (args.quick, args.latency) {
        (true, _) => QUICK_ROUND_COUNT,
        (false, true) => LATENCY_ROUND_COUNT,
        (false, false) => ROUND_COUNT,
    };
    RunRequest {
        selection,
        options: RunOptions {
            quick: args.quick,
            rounds: Some(round_count),
            seed: args.seed,
            ..RunOptions::default()
        },
        external_args: ExternalArgs::default(),
    }
}

/// `args.copies` identical copies of `original`, followed by the slowed copies.
fn create_copies(original: &Subject, args: &CalibrateArgs) -> Vec<Subject> {
    let create_copy = |extra_percent: u32, number: usize| Subject {
        name: format!("{}+{extra_percent}%#{number}", original.name),
        extra_work: f64::from(extra_percent) / 100.0,
        ..original.clone()
    };
    let mut copies = (1..=args.copies.into())
        .map(|number| create_copy(0, number))
        .collect_vec();
    if args.latency {
        copies.extend((1..=COPIES_PER_SLOWDOWN).map(|number| Subject {
            name: format!("{}+stalls#{number}", original.name),
            has_injected_stalls: true,
            ..original.clone()
        }));
    } else {
        for extra_percent in EXTRA_WORK_PERCENTS {
            copies
                .extend((1..=COPIES_PER_SLOWDOWN).map(|number| create_copy(extra_percent, number)));
        }
    }
    copies
}

fn format_calibration(results: &CaseResults, args: &CalibrateArgs) -> Result<String> {
    let (identical_cells, slowed_cells) = results.cells.split_at(args.copies.into());
    let mut text = format!("{}\n", results.case.name);
    let mut statuses = results.cells.iter().map(|cell| results.get_status(cell));
    if let Some(status) = statuses.find(|status| *status != CellStatus::Ok) {
        let reason = status.get_reason().unwrap_or_default();
        return Ok(format!(
            "{text}  No verdicts, as a copy is {status}: {reason}\n"
        ));
    }
    for metric in results.iter_verdict_metrics() {
        let pairs = identical_cells
            .iter()
            .array_combinations()
            .map(<(_, _)>::from);
        let comparisons = replay_comparisons(results, metric, pairs)?;
        let false_count = count_verdicts(&comparisons, Verdict::Better)
            + count_verdicts(&comparisons, Verdict::Worse);
        text += &format!(
            "  False verdicts on identical code, in {}: {}\n",
            metric.name,
            format_fraction(false_count, comparisons.len())
        );
    }
    let compare_slowed = |metric, cells: &[Cell]| {
        replay_comparisons(
            results,
            metric,
            cells.iter().cartesian_product(identical_cells),
        )
    };
    if let Some(p99) = results.find_metric(P99).filter(|_| args.latency) {
        let detection_rate = format_detection_rate(&compare_slowed(p99, slowed_cells)?);
        return Ok(format!(
            "{text}  A stall of {STALL_DURATION:?} in every {STALL_INTERVAL:?} found on p99: {detection_rate}\n"
        ));
    }
    // The smallest slowdown that is reliably detected, together with all larger ones.
    let mut min_detected_percent = None;
    for (extra_percent, cells) in EXTRA_WORK_PERCENTS
        .iter()
        .zip(slowed_cells.chunks(COPIES_PER_SLOWDOWN))
    {
        let comparisons = compare_slowed(results.get_primary_metric(), cells)?;
        let detection_rate = format_detection_rate(&comparisons);
        text += &format!("  {extra_percent:>2}% more work found: {detection_rate}\n");
        let detected_count = count_verdicts(&comparisons, Verdict::Worse);
        let is_reliable = detected_count as f64 >= MIN_DETECTION_RATE * comparisons.len() as f64;
        min_detected_percent = min_detected_percent
            .or(Some(extra_percent))
            .filter(|_| is_reliable);
    }
    let [.., max_percent] = EXTRA_WORK_PERCENTS;
    let min_difference = match min_detected_percent {
        Some(percent) => format!("{percent}%"),
        None => format!("over {max_percent}%"),
    };
    Ok(format!(
        "{text}  Smallest difference found nine times in ten: {min_difference}\n"
    ))
}

/// For each `(cell, baseline)` in `pairs`, the comparison that a run of only those two would produce.
fn replay_comparisons<'a>(
    results: &CaseResults,
    metric: &Metric,
    pairs: impl Iterator<Item = (&'a Cell, &'a Cell)>,
) -> Result<Vec<Comparison>> {
    pairs
        .map(|(cell, baseline)| {
            results
                .replay_comparison(cell, baseline, metric)
                .context("too few rounds")
        })
        .collect()
}

fn count_verdicts(comparisons: &[Comparison], verdict: Verdict) -> usize {
    comparisons
        .iter()
        .filter(|comparison| comparison.verdict == Some(verdict))
        .count()
}

/// The fraction of `comparisons` that is `worse`, and their mean round count.
fn format_detection_rate(comparisons: &[Comparison]) -> String {
    let total_rounds: usize = comparisons
        .iter()
        .map(|comparison| comparison.round_count)
        .sum();
    format!(
        "{}, in {} rounds on average",
        format_fraction(
            count_verdicts(comparisons, Verdict::Worse),
            comparisons.len()
        ),
        total_rounds / comparisons.len()
    )
}

fn format_fraction(count: usize, total: usize) -> String {
    format!(
        "{count} of {total} ({:.1}%)",
        100.0 * count as f64 / total as f64
    )
}
