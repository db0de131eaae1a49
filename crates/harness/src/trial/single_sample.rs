//! A trial that is one sample, which cannot be divided into slices.

use anyhow::{Context, Result};
use runoff_load::GeneratorRequest;
use runoff_protocol::TrialRequest;
use runoff_workload::Method;

use super::TrialProcess;
use super::batch_trial::run_until_settled;
use super::trial_metrics::TrialMetrics;
use super::turns::{Phase, TurnTaker};

#[derive(Default)]
pub struct SingleSampleTrial {
    metrics: Option<TrialMetrics>,
}

impl TurnTaker for SingleSampleTrial {
    fn count_turns(&self, phase: Phase) -> usize {
        usize::from(phase == Phase::Timed)
    }

    fn run_turn(&mut self, process: &mut TrialProcess, _: Phase, _: usize) -> Result<()> {
        let instance = process.instance.clone();
        let sample = match instance.plan.method {
            Method::Held => process.run_verified(&TrialRequest::Hold, 1)?,
            Method::Startup => process.run_verified(&TrialRequest::Startup, 1)?,
            _ => {
                if instance.plan.warms_up {
                    run_until_settled(process, 1, true, None)?;
                }
                process.run_batches(1, true)?
            }
        };
        let metrics = self
            .metrics
            .insert(TrialMetrics::from_sample(&sample, &instance));
        if instance.plan.back_end.is_some() {
            let load_process = process.get_load_process()?;
            metrics.set_backend_delay(&load_process.send_request(GeneratorRequest::StopBackend)?);
        }
        Ok(())
    }

    fn into_metrics(self: Box<Self>, _: &mut TrialProcess) -> Result<TrialMetrics> {
        self.metrics.context("the trial has not had its turn")
    }
}
