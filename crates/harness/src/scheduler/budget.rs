//! Divides the budget among the cases, and decides which of them runs the next round. All times are in
//! seconds of run time.

use itertools::Itertools;
use runoff_results::RunPlan;

use super::case_state::CaseState;
use super::stopping::{
    MIN_ROUNDS_FOR_EARLY_STOP, Stage, compute_missing_span_seconds, get_round_limit,
    is_likely_to_stop_early,
};

/// The fraction of the remaining budget that is allocated. The rest absorbs variation in round duration.
const ALLOCATED_FRACTION: f64 = 0.97;

/// A stage starts only if its cost per comparison is within this factor of the lowest. Cases of similar
/// cost then alternate, which spreads their rounds over time.
const MAX_COST_RATIO: f64 = 3.0;

/// The interval between a case's rounds in a citable run, after its first interim analysis. Without it,
/// the last undecided comparisons would get most of their rounds in one burst.
const ROUND_INTERVAL_SECONDS: f64 = 0.5;

/// The case that runs the next round.
pub struct Selection {
    /// The index of the case's state.
    pub index: usize,
    /// The earliest time at which the round may start.
    pub start_seconds: f64,
}

/// One case's claim on the budget.
struct Claim<'a> {
    index: usize,
    state: &'a CaseState,
    stage: &'a Stage,
    round_seconds: f64,
    /// The duration of the whole stage.
    stage_seconds: f64,
}

impl Claim<'_> {
    fn compute_cost_per_comparison(&self) -> f64 {
        self.stage_seconds / self.stage.weight
    }

    /// In a citable run, rounds are delayed so that they cover the required time span.
    fn schedule_start(&self, plan: &RunPlan, remaining_seconds: f64) -> f64 {
        let state = self.state;
        let missing_seconds = compute_missing_span_seconds(state, plan);
        let delay_seconds = if missing_seconds > 0.0 {
            missing_seconds / self.stage.remaining_rounds as f64
        } else if plan.is_paced() && !self.stage.is_required {
            let remaining_rounds = get_round_limit(state, plan) - state.next_round;
            ROUND_INTERVAL_SECONDS.min(remaining_seconds / remaining_rounds as f64)
                - self.round_seconds
        } else {
            0.0
        };
        state.last_round_end_seconds + delay_seconds
    }
}

fn list_claims<'a>(states: &'a [CaseState], stages: &'a [Option<Stage>]) -> Vec<Claim<'a>> {
    let mut claims = Vec::new();
    for (index, (state, stage)) in states.iter().zip(stages).enumerate() {
        let Some(stage) = stage else { continue };
        let subject_seconds = state.estimate_seconds(&state.list_subjects(&stage.indices));
        let variant_seconds =
            state.estimate_seconds(&state.list_variants(&stage.indices, state.next_round));
        // The most expensive subjects often stop early, and so do most variants.
        let early_rounds = match MIN_ROUNDS_FOR_EARLY_STOP.saturating_sub(state.next_round) {
            0 => stage.remaining_rounds,
            round_count => round_count.min(stage.remaining_rounds),
        };
        let mut lasting_indices = stage.indices.clone();
        lasting_indices.retain(|&index| !is_likely_to_stop_early(&state.results, index));
        let lasting_seconds = state.estimate_seconds(&state.list_subjects(&lasting_indices));
        let round_seconds = subject_seconds + variant_seconds;
        claims.push(Claim {
            index,
            state,
            stage,
            round_seconds,
            stage_seconds: round_seconds * early_rounds as f64
                + lasting_seconds * (stage.remaining_rounds - early_rounds) as f64,
        });
    }
    claims
}

/// If the required stages do not fit in `remaining_seconds`, returns the index of the case whose
/// sensitivity checks cost the most. Verdicts take precedence over their checks.
pub fn find_unaffordable_checks(
    states: &[CaseState],
    stages: &[Option<Stage>],
    remaining_seconds: f64,
) -> Option<usize> {
    let mut claims = list_claims(states, stages);
    claims.retain(|claim| claim.stage.is_required);
    let required_seconds: f64 = claims.iter().map(|claim| claim.stage_seconds).sum();
    if required_seconds <= remaining_seconds * ALLOCATED_FRACTION {
        return None;
    }
    let estimate_variant_seconds = |claim: &Claim| {
        let state = claim.state;
        state.estimate_seconds(&state.list_variants(&claim.stage.indices, state.next_round))
    };
    (claims.iter())
        .map(|claim| (claim.index, estimate_variant_seconds(claim)))
        .filter(|&(_, seconds)| seconds > 0.0)
        .max_by(|(_, left), (_, right)| left.total_cmp(right))
        .map(|(index, _)| index)
}

/// Selects the case for the next round, or returns `None` if the budget covers none.
///
/// Stages are funded in this order: required ones, started ones, and then by ascending cost per
/// comparison, so a cheap case gets many more rounds than an expensive one.
pub fn select_next_case(
    states: &[CaseState],
    stages: &[Option<Stage>],
    plan: &RunPlan,
    now_seconds: f64,
) -> Option<Selection> {
    let remaining_seconds = plan.compute_end_seconds() - now_seconds;
    let mut claims = list_claims(states, stages);
    claims.retain(|claim| claim.round_seconds < remaining_seconds);
    claims.sort_by(|left, right| {
        let get_class = |claim: &Claim| (!claim.stage.is_required, !claim.stage.has_started);
        (get_class(left).cmp(&get_class(right))).then(
            (left.compute_cost_per_comparison()).total_cmp(&right.compute_cost_per_comparison()),
        )
    });
    let mut available_seconds = remaining_seconds * ALLOCATED_FRACTION;
    let (mut funded, unfunded): (Vec<_>, Vec<_>) = claims.iter().partition(|claim| {
        let is_funded = claim.stage_seconds <= available_seconds;
        available_seconds -= if is_funded { claim.stage_seconds } else { 0.0 };
        is_funded
    });
    // A case that cannot reach a verdict still gets a few rounds for its values, and any time left over.
    let is_idle = funded.is_empty();
    funded.extend(unfunded.into_iter().filter(|claim| {
        claim.stage.is_required && (is_idle || claim.state.next_round < MIN_ROUNDS_FOR_EARLY_STOP)
    }));

    let schedule_start = |claim: &Claim| {
        let latest_seconds =
            now_seconds + (remaining_seconds - claim.stage_seconds) * ALLOCATED_FRACTION;
        claim
            .schedule_start(plan, remaining_seconds)
            .min(latest_seconds)
            .max(now_seconds)
    };
    let start_seconds = funded
        .iter()
        .map(|claim| schedule_start(claim))
        .reduce(f64::min)?;
    funded.retain(|claim| schedule_start(claim) <= start_seconds);
    let has_required = funded.iter().any(|claim| claim.stage.is_required);
    let min_cost = (funded
        .iter()
        .map(|claim| claim.compute_cost_per_comparison()))
    .reduce(f64::min)?;
    let is_eligible = |claim: &&Claim| match has_required {
        true => claim.stage.is_required,
        false => {
            claim.stage.has_started
                || claim.compute_cost_per_comparison() <= MAX_COST_RATIO * min_cost
        }
    };
    // The cases take turns, in the plan's order.
    let next = (funded.into_iter().filter(is_eligible))
        .sorted_by_key(|claim| claim.index)
        .min_by(|left, right| {
            (left.state.last_round_end_seconds).total_cmp(&right.state.last_round_end_seconds)
        })?;
    Some(Selection {
        index: next.index,
        start_seconds,
    })
}

/// The time that the remaining rounds take if no further comparison is decided, ignoring the budget.
/// `None` while a case has had no round.
pub fn estimate_remaining_seconds(
    states: &[CaseState],
    stages: &[Option<Stage>],
    plan: &RunPlan,
) -> Option<f64> {
    let mut busy_seconds = 0.0;
    let mut paced_seconds: f64 = 0.0;
    for Claim {
        state,
        round_seconds,
        ..
    } in list_claims(states, stages)
    {
        if state.next_round == 0 {
            return None;
        }
        let round_count = (get_round_limit(state, plan) - state.next_round) as f64;
        busy_seconds += round_seconds * round_count;
        if plan.is_paced() {
            let seconds =
                compute_missing_span_seconds(state, plan) + ROUND_INTERVAL_SECONDS * round_count;
            paced_seconds = paced_seconds.max(seconds);
        }
    }
    Some(paced_seconds.max(busy_seconds))
}
