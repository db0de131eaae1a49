//! Sensitivity checks: comparisons that test a case's verdicts by changing one factor for every subject.
//!
//! The planner stores the applicable factors in each case. The changed subjects are further participants
//! in the case's first rounds, so the unchanged subjects are their controls.

use anyhow::Result;
use itertools::Itertools;
use runoff_results::statistics::get_first_analysis_rounds;
use runoff_results::{
    PlannedCase, RunPlan, RunRecord, SensitivityCheck, SensitivityFactor, Subject, TUNED,
};
use runoff_workload::Method;

use super::context::RunContext;
use super::tuning::list_candidates;
use crate::config::subjects::{apply_settings, can_replace_allocator};
use crate::machine::os;
use crate::process::allocators::{ALLOCATOR_SETTING, MIMALLOC};
use crate::{JobInstance, Resources};

/// The minimum factor by which a check of the sample length lengthens a slice.
const DURATION_MULTIPLIER: u32 = 10;

/// Lists the factors that can be changed for `subjects`.
pub fn list_factors(
    instance: &JobInstance,
    subjects: &[Subject],
    resources: &Resources,
) -> Vec<SensitivityFactor> {
    let has_setting = |name| (subjects.iter()).any(|subject| subject.settings.contains_key(name));
    let is_applicable = |factor: &SensitivityFactor| match factor {
        // A comparison of allocators would be meaningless with one allocator for all subjects.
        SensitivityFactor::Allocator => {
            os::PRELOAD_LIBRARIES.is_some()
                && !has_setting(ALLOCATOR_SETTING)
                && (subjects.iter()).any(|subject| can_replace_allocator(subject, resources))
        }
        SensitivityFactor::Tuning => {
            !has_setting(TUNED)
                && (subjects.iter())
                    .any(|subject| !list_candidates(subject, &instance.plan, resources).is_empty())
        }
        SensitivityFactor::Length => matches!(
            instance.plan.method,
            Method::Repeated { .. } | Method::Served(_)
        ),
    };
    if let Method::Check { .. } = instance.plan.method {
        return Vec::new();
    }
    let factors = [
        SensitivityFactor::Allocator,
        SensitivityFactor::Tuning,
        SensitivityFactor::Length,
    ];
    factors.into_iter().filter(is_applicable).collect()
}

/// Adds to `plan`, and stores, each check that a case needs and does not have yet.
pub fn add_checks(context: &mut RunContext, plan: &mut RunPlan) -> Result<()> {
    for case in &plan.cases {
        for &factor in &case.sensitivity_factors {
            let mut checks = plan.sensitivity_checks.iter();
            if !checks.any(|check| check.original_case == case.name && check.factor == factor) {
                let check = create_check(case, factor, plan, context.resources)?;
                context.store_records(&[RunRecord::SensitivityCheck(check.clone().into())])?;
                plan.sensitivity_checks.push(check);
            }
        }
    }
    Ok(())
}

/// Plans the comparison of the subjects of `original_case` with `factor` changed.
fn create_check(
    original_case: &PlannedCase,
    factor: SensitivityFactor,
    plan: &RunPlan,
    resources: &Resources,
) -> Result<SensitivityCheck> {
    let subjects = (plan.get_subjects(original_case).into_iter())
        .map(|subject| apply_factor(subject, factor, resources))
        .try_collect()?;
    Ok(SensitivityCheck {
        original_case: original_case.name.clone(),
        factor,
        is_confirmation: false,
        case: PlannedCase {
            name: format!("{}, checked for {factor}", original_case.name),
            sensitivity_factors: Vec::new(),
            max_rounds: get_first_analysis_rounds(plan.options.quick).min(original_case.max_rounds),
            min_rounds: 0,
            ..original_case.clone()
        },
        subjects,
    })
}

/// Returns `subject` under the same name, with `factor` changed if the subject supports that.
fn apply_factor(
    subject: &Subject,
    factor: SensitivityFactor,
    resources: &Resources,
) -> Result<Subject> {
    let assignment = match factor {
        SensitivityFactor::Allocator => can_replace_allocator(subject, resources)
            .then(|| format!("{ALLOCATOR_SETTING}={MIMALLOC}")),
        SensitivityFactor::Tuning => subject.is_runtime().then(|| TUNED.into()),
        SensitivityFactor::Length => None,
    };
    Ok(Subject {
        settings: apply_settings(subject.clone(), assignment.as_deref(), resources)?.settings,
        duration_multiplier: (factor == SensitivityFactor::Length).then_some(DURATION_MULTIPLIER),
        // The plan already stores the descriptive texts.
        crates: Vec::new(),
        properties: Vec::new(),
        caveats: Vec::new(),
        ..subject.clone()
    })
}
