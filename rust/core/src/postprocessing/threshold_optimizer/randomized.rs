//! The best mixtures of thresholds.
//!
//! All groups' rates must lie in one window. For a fixed window, each group takes its best point
//! inside. The total is concave in the window's position, so a line search finds the optimum.

use super::group::{GainMatrix, SortedGroup};
use super::hull::{Hull, NEGLIGIBLE_PROBABILITY, Vertex};
use super::rule::ThresholdMixture;
use crate::constraints::Tolerance;
use crate::statistics::confusion::UNLABELED;
use crate::statistics::rates::Rate;

/// Constrains one rate. The hulls are of the objective against that rate.
pub fn solve_single_rate(
    groups: &[SortedGroup],
    hulls: &[Hull],
    tolerance: Tolerance,
) -> Vec<ThresholdMixture> {
    let peaks: Vec<f64> = hulls.iter().map(|hull| hull.find_peak(|vertex| vertex.y)).collect();
    let find_best_in_window =
        |group: usize, top: f64| peaks[group].max(tolerance.min_allowed_rate(top)).min(top);
    let top = maximize_concave(0.0, 1.0, |top| {
        (0..hulls.len())
            .map(|group| hulls[group].interpolate(find_best_in_window(group, top)))
            .sum()
    });
    let build_rule =
        |(index, (group, hull))| build_rule_on_hull(group, hull, find_best_in_window(index, top));
    groups.iter().zip(hulls).enumerate().map(build_rule).collect()
}

/// Constrains the selection rates, and selects exactly `selected_fraction` of all rows.
pub fn solve_at_selected_fraction(
    groups: &[SortedGroup],
    hulls: &[Hull],
    tolerance: Tolerance,
    selected_fraction: f64,
) -> Vec<ThresholdMixture> {
    let weights: Vec<f64> =
        groups.iter().map(|group| group.build_rate_metric(Rate::SelectionRate).divisor).collect();
    let total_weight: f64 = weights.iter().sum();
    let mut edges = Vec::new();
    for (group, hull) in hulls.iter().enumerate() {
        let compute_slope = |a: Vertex, b: Vertex| (b.y - a.y) / (b.x - a.x) / weights[group];
        edges.extend(
            hull.0.windows(2).map(|edge| (compute_slope(edge[0], edge[1]), group, edge[1].x)),
        );
    }
    edges.sort_by(|a, b| b.0.total_cmp(&a.0));
    // Every group starts at the bottom of the window. The remaining weight goes to the steepest
    // edges.
    let allocate_rates = |top: f64| {
        let bottom = tolerance.min_allowed_rate(top).max(0.0);
        let mut rates = vec![bottom; groups.len()];
        let mut remaining_weight = (selected_fraction - bottom) * total_weight;
        for &(_, group, end) in &edges {
            let increase =
                (end.min(top) - rates[group]).min(remaining_weight / weights[group]).max(0.0);
            rates[group] += increase;
            remaining_weight -= increase * weights[group];
        }
        rates
    };
    let max_top = if tolerance.is_relative {
        selected_fraction / (1.0 - tolerance.amount)
    } else {
        selected_fraction + tolerance.amount
    };
    let compute_total = |top| {
        hulls.iter().zip(allocate_rates(top)).map(|(hull, rate)| hull.interpolate(rate)).sum()
    };
    let best = allocate_rates(maximize_concave(selected_fraction, max_top.min(1.0), compute_total));
    groups
        .iter()
        .zip(hulls)
        .zip(best)
        .map(|((group, hull), rate)| build_rule_on_hull(group, hull, rate))
        .collect()
}

/// The hulls are ROC curves, so this returns `None` unless correct decisions gain more than
/// incorrect ones.
pub fn solve_equalized_odds(
    groups: &[SortedGroup],
    hulls: &[Hull],
    gain: &GainMatrix,
    tol: f64,
) -> Option<Vec<ThresholdMixture>> {
    let label_gains = gain.map(|[rejected, selected]| selected - rejected);
    if label_gains[0] >= 0.0 || label_gains[1] <= 0.0 || label_gains[UNLABELED] != 0.0 {
        return None;
    }
    // What each group's false and true positive rates add to the objective.
    let compute_slopes = |group: &SortedGroup| {
        [0, 1].map(|label| group.runs[label].sum_all().weight * label_gains[label])
    };
    let slopes: Vec<[f64; 2]> = groups.iter().map(compute_slopes).collect();
    let value =
        |group: usize, (fpr, tpr): (f64, f64)| slopes[group][0] * fpr + slopes[group][1] * tpr;
    let find_peak =
        |group: usize| hulls[group].find_peak(|vertex| value(group, (vertex.x, vertex.y)));
    let peaks: Vec<f64> = (0..hulls.len()).map(find_peak).collect();

    // The window is a square whose best corner is (left, top). A group that cannot reach the
    // corner takes the best point of its ROC curve inside the square.
    let find_best_in_window = |group: usize, left: f64, top: f64| {
        let hull = &hulls[group];
        let fpr = peaks[group]
            .max(hull.find_first_reaching(top - tol))
            .min(hull.find_first_reaching(top))
            .min(left + tol)
            .max(left);
        (fpr, hull.interpolate(fpr).min(top))
    };
    let compute_total = |left, top| {
        (0..hulls.len()).map(|group| value(group, find_best_in_window(group, left, top))).sum()
    };
    let find_best_top = |left: f64| {
        let max_top =
            hulls.iter().map(|hull| hull.interpolate(left + tol) + tol).fold(1.0, f64::min);
        // Up to the lowest curve, raising the square can only help.
        let min_top = hulls.iter().map(|hull| hull.interpolate(left)).fold(max_top, f64::min);
        maximize_concave(min_top, max_top, |top| compute_total(left, top))
    };
    let left = maximize_concave(0.0, 1.0, |left| compute_total(left, find_best_top(left)));
    let top = find_best_top(left);

    let build_rule = |(index, (group, hull)): (usize, (&SortedGroup, &Hull))| {
        let (fpr, tpr) = find_best_in_window(index, left, top);
        let mut rule = build_rule_on_hull(group, hull, fpr);
        // A point below the curve mixes in a Bernoulli draw that ignores the score.
        let height = hull.interpolate(fpr);
        if height - tpr > NEGLIGIBLE_PROBABILITY {
            (rule.p_ignore, rule.constant) =
                (((height - tpr) / (height - fpr)).clamp(0.0, 1.0), fpr);
        }
        rule
    };
    Some(groups.iter().zip(hulls).enumerate().map(build_rule).collect())
}

fn build_rule_on_hull(group: &SortedGroup, hull: &Hull, x: f64) -> ThresholdMixture {
    let (cuts, p_second) = hull.find_mixture(x);
    ThresholdMixture::from_cuts(group, cuts, p_second)
}

/// Golden-section search for the maximum of a concave function, to the precision of floats.
fn maximize_concave(mut low: f64, mut high: f64, value: impl Fn(f64) -> f64) -> f64 {
    const INVERSE_GOLDEN_RATIO: f64 = 0.618_033_988_749_894_9;
    let probe = |x: f64| (x, value(x));
    let mut left = probe(high - INVERSE_GOLDEN_RATIO * (high - low));
    let mut right = probe(low + INVERSE_GOLDEN_RATIO * (high - low));
    while high - low > 4.0 * f64::EPSILON {
        if left.1 < right.1 {
            low = left.0;
            (left, right) =
                (right, probe(right.0 + (1.0 - INVERSE_GOLDEN_RATIO) * (high - right.0)));
        } else {
            high = right.0;
            (left, right) = (probe(left.0 - (1.0 - INVERSE_GOLDEN_RATIO) * (left.0 - low)), left);
        }
    }
    low.midpoint(high)
}
