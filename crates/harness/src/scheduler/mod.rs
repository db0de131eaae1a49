//! Runs a plan as rounds, and stores each round's trials when it ends.
//!
//! What runs next depends only on the plan and the stored trials. A resumed or extended run therefore
//! needs no other state: it loads its trials, and enters the same loop. Each decision is logged at the
//! debug level.

mod budget;
mod case_state;
mod context;
mod restore;
mod rounds;
mod runner;
pub(crate) mod sensitivity;
mod stopping;
mod sweep;
mod tuning;

use anyhow::Result;
pub use context::Progress;
use context::RunContext;
use restore::restore_case_states;
pub use runner::{Participant, PilotResult, Runner, TrialResult};
use runoff_results::{Run, RunWriter};

use crate::{InfrastructureError, Resources, expose_detail};

/// Runs the trials that `run.plan` needs in addition to `run.trials`. Returns whether the budget
/// expired during a trial.
///
/// After an error or an interrupt the run is partial, and can be resumed. An error message may
/// contain private detail, so it is for the terminal only.
pub fn run_plan(
    run: Run,
    writer: RunWriter,
    resources: &Resources,
    runner: &mut dyn Runner,
    on_progress: &mut dyn FnMut(Progress<'_>),
) -> Result<bool> {
    let mut context = RunContext::new(&run, writer, resources, runner, on_progress);
    let has_timed_out = match run_cases(&mut context, run) {
        Ok(()) => false,
        Err(error)
            if matches!(
                error.downcast_ref(),
                Some(InfrastructureError::BudgetExhausted)
            ) =>
        {
            true
        }
        Err(error) => return Err(expose_detail(error)),
    };
    context.finish_run_file()?;
    Ok(has_timed_out)
}

fn run_cases(context: &mut RunContext, mut run: Run) -> Result<()> {
    sweep::resolve_sweeps(context, &mut run.plan)?;
    sensitivity::add_checks(context, &mut run.plan)?;
    rounds::run_rounds(context, &mut restore_case_states(&run), &run.plan)
}
