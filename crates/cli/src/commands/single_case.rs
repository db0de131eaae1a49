//! The options of the commands that run one case on one subject. They use the same planner as
//! `runoff run`, so that they accept and reject the same input.

use std::path::Path;

use anyhow::{Result, ensure};
use runoff_harness::config::{RunRequest, Selection};
use runoff_harness::planner::{Planner, find_load_fraction};
use runoff_harness::{ExternalArgs, Fingerprinter, Resources};
use runoff_results::{HumanDuration, RunOptions, RunPlan, TUNED};

use crate::measurement::CommandContext;

#[derive(clap::Args)]
pub struct SingleCaseArgs {
    /// The job's name
    job: String,

    /// The runtime, with any settings [default: tokio]
    #[arg(long, value_name = "R")]
    runtime: Option<String>,

    /// The number of workers
    #[arg(long, value_name = "N", default_value = "1")]
    workers: String,

    /// A parameter of the job
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,

    /// The CPUs to use, such as 0,2-5
    #[arg(long, value_name = "LIST")]
    cpus: Option<String>,
}

impl SingleCaseArgs {
    /// Returns a plan with exactly one case, and its resources. The plan's first subject is the one to run.
    pub fn plan_case<'a>(
        &self,
        context: CommandContext<'a>,
        options: RunOptions,
    ) -> Result<(RunPlan, Resources<'a>)> {
        let runtime = self.runtime.clone().or(context.get_default_runtime());
        let request = RunRequest {
            selection: Selection {
                filters: vec![context.registry.find_job(&self.job)?.about.name.into()],
                runtime: runtime.into_iter().collect(),
                workers: vec![self.workers.clone()],
                set: self.set.clone(),
                ..Selection::default()
            },
            options: RunOptions {
                cpus: self.cpus.clone(),
                // The user requested exactly this trial, so no budget limits its duration.
                budget: Some(HumanDuration::UNLIMITED),
                ..options
            },
            external_args: ExternalArgs::default(),
        };
        let fingerprinter = Fingerprinter::with_temporary_key()?;
        let resources =
            context.open_resources(&request.external_args, Path::new("."), fingerprinter)?;
        let planner = Planner::new(&request, &resources)?;
        let plan = planner.preview();
        ensure!(
            plan.cases
                .iter()
                .all(|case| find_load_fraction(case).is_none()),
            "a percentage is relative to the throughput that only a run measures; pass an absolute rate, such as --set rate=10k"
        );
        ensure!(
            plan.cases.len() == 1 && !plan.cases[0].is_sweep_placeholder,
            "the options select more than one case; pass one count to --workers, and one value to each --set"
        );
        ensure!(
            !plan.subjects[0].settings.contains_key(TUNED),
            "only a run can tune; replace :tuned with the settings that its report names"
        );
        Ok((planner.finalize_plan()?, resources))
    }
}
