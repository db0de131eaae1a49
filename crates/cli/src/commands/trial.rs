//! `runoff trial`: one long trial with no rounds and no output files, so that the trial dominates a profile.

use std::process::ExitCode;

use anyhow::Result;
use itertools::Itertools;
use runoff_harness::scheduler::Participant;
use runoff_harness::{ProcessRunner, convert_to_outcome, expose_detail};
use runoff_results::{HumanDuration, RunOptions, TrialOutcome, parse_time};

use super::single_case::SingleCaseArgs;
use crate::measurement::CommandContext;
use crate::output::print_result;
use crate::progress::{LoggingArgs, reserve_cpus};

#[derive(clap::Args)]
pub struct TrialArgs {
    #[command(flatten)]
    case: SingleCaseArgs,

    /// How long to repeat the batch. For a server, use --set duration instead
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = parse_time)]
    trial_time: HumanDuration,

    #[command(flatten)]
    logging: LoggingArgs,
}

pub fn run_single_trial(args: &TrialArgs, context: CommandContext<'_>) -> Result<ExitCode> {
    args.logging.configure_logging();
    let options = RunOptions {
        trial_time: Some(args.trial_time),
        ..RunOptions::default()
    };
    let (plan, resources) = args.case.plan_case(context, options)?;
    let case = &plan.cases[0];
    let subject = &plan.subjects[0];
    let mut runner = ProcessRunner::new(&resources, &plan.options);
    let _reservation = reserve_cpus(case)?;
    let outcome = runner.run_single_trial(Participant::new(case, subject));
    // The error is not stored, so its private detail needs no redaction.
    match outcome.map_err(expose_detail).or_else(convert_to_outcome)? {
        TrialOutcome::Ok {
            operation_count,
            metrics,
            ..
        } => {
            let mut lines = plan.metrics.iter().filter_map(|metric| {
                let value = runoff_report::format_value(*metrics.get(&metric.name)?, metric.unit);
                Some(format!("  {:<20} {value}", metric.name))
            });
            print_result(&format!(
                "{} on {}: {operation_count} operations in one trial, which is not citable\n{}",
                case.name,
                subject.name,
                lines.join("\n")
            ))
        }
        TrialOutcome::Unsupported(reason) => {
            print_result(&format!("unsupported: {reason}")).map(|_| ExitCode::FAILURE)
        }
        TrialOutcome::Failed(reason) => {
            print_result(&format!("failed: {reason}")).map(|_| ExitCode::FAILURE)
        }
    }
}
