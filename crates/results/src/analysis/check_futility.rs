//! Stops a sensitivity check early. Most factors change no verdict, and a few rounds already show that.
//!
//! The rule only ever ends a check without a dependency, so it cannot cause a false one. It is runoff's own
//! heuristic, in the manner of a sequential probability ratio test.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::sensitivity::is_effect_size_changed;
use crate::{CaseResults, Cell, Metric, SensitivityFactor};

/// A change is ruled out once the rounds without it outnumber those with it by this many. A change that
/// shows in nine rounds of ten is then missed in 0.14% of the checks.
const DECISIVE_LEAD: i32 = 3;

/// The sign test that confirms a change admits this many rounds in the other direction, so one more rules it out.
const MAX_CONTRARY_ROUNDS: usize = 1;

/// The cells of one comparison in a sensitivity check, each as `[subject, baseline]`.
#[derive(Clone, Copy)]
pub struct CheckedPair<'a> {
    /// The factor that the variants change.
    pub factor: SensitivityFactor,
    /// The unchanged cells.
    pub controls: [&'a Cell; 2],
    /// The changed cells. A subject that the check does not change has its control here.
    pub variants: [&'a Cell; 2],
}

/// One round's ratios of subject to baseline.
struct RoundRatios {
    control: f64,
    /// With both sides changed, and in a check of tuning also with only the worse side changed.
    changed: Vec<f64>,
}

impl CaseResults {
    /// Whether the rounds so far rule out that the factor of `pair` changes its verdict in `metric`. Further
    /// rounds never reverse that.
    pub fn is_change_ruled_out(&self, pair: CheckedPair<'_>, metric: &Metric) -> bool {
        let rounds = list_round_ratios(pair, metric);
        let Some(first_round) = rounds
            .first()
            .filter(|_| rounds.len() >= DECISIVE_LEAD as usize)
        else {
            return false;
        };
        if pair.controls[0].is_pooled(metric.name) {
            return have_overlapping_ranges(&rounds);
        }
        let margin = self.get_margin(metric);
        let is_ruled_out = |(index, is_increase): (usize, bool)| {
            let mut lead = 0;
            let mut contrary_count = 0;
            rounds.iter().any(|RoundRatios { control, changed }| {
                let is_contrary = (changed[index] > *control) != is_increase;
                let has_changed =
                    !is_contrary && is_effect_size_changed(*control, changed[index], margin);
                lead += if has_changed { -1 } else { 1 };
                contrary_count += usize::from(is_contrary);
                lead == DECISIVE_LEAD || contrary_count > MAX_CONTRARY_ROUNDS
            })
        };
        (0..first_round.changed.len())
            .cartesian_product([true, false])
            .all(is_ruled_out)
    }
}

/// The ratios of each round in which all cells of `pair` have a value.
fn list_round_ratios(pair: CheckedPair<'_>, metric: &Metric) -> Vec<RoundRatios> {
    let cells = [pair.controls, pair.variants].concat();
    let values_by_cell: Vec<BTreeMap<usize, f64>> = (cells.iter())
        .map(|cell| BTreeMap::from_iter(cell.list_trial_values(metric.name)))
        .collect();
    let compute_ratios = |round: &usize| {
        let values = values_by_cell.iter().filter_map(|values| values.get(round));
        let [subject, baseline, changed_subject, changed_baseline] = values.collect_array()?;
        let control = subject / baseline;
        let mut changed = vec![changed_subject / changed_baseline];
        if pair.factor == SensitivityFactor::Tuning {
            changed.push(match (control > 1.0) == metric.is_higher_better() {
                true => subject / changed_baseline,
                false => changed_subject / baseline,
            });
        }
        Some(RoundRatios { control, changed })
    };
    (values_by_cell[0].keys())
        .filter(|&&round| {
            cells
                .iter()
                .all(|cell| cell.is_paired_with(cells[0], round))
        })
        .filter_map(compute_ratios)
        .collect()
}

/// A pooled percentile depends on a factor only if its intervals with and without the factor are disjoint. At
/// a check's round count, each interval includes the ratio of every single round.
fn have_overlapping_ranges(rounds: &[RoundRatios]) -> bool {
    let controls = || rounds.iter().map(|round| round.control);
    (0..rounds[0].changed.len()).all(|index| {
        let changed = rounds.iter().map(|round| round.changed[index]);
        let mut pairs = changed.cartesian_product(controls());
        pairs.clone().any(|(ratio, control)| ratio <= control)
            && pairs.any(|(ratio, control)| ratio >= control)
    })
}
