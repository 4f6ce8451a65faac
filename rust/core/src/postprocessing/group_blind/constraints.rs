//! The constraints of a group-blind rule: the tolerance between groups, and the budget.

use crate::constraints::Tolerance;
use crate::statistics::interval::Interval;

/// Violations up to this size are rounding. Running totals accumulate more of it than the confusion
/// counts that finally evaluate a rule.
const ACCUMULATION_TOLERANCE: f64 = 1e-11;

/// There is one constraint term for each rate and group, with the group varying fastest.
#[derive(Clone, Copy)]
pub struct Constraints {
    pub rate_count: usize,
    pub group_count: usize,
    pub tolerance: Tolerance,
    pub budget: Interval,
}

/// The sum of `factor * totals[index]` over two `(index, factor)` pairs is at most `upper_bound`.
#[derive(Clone, Copy)]
pub struct Inequality {
    pub coefficients: [(usize, f64); 2],
    pub upper_bound: f64,
}

impl Inequality {
    pub fn evaluate(&self, totals: &[f64]) -> f64 {
        self.coefficients.iter().map(|&(index, factor)| factor * totals[index]).sum()
    }
}

#[derive(Clone, Copy)]
pub enum Penalty {
    Soft(f64),
    /// Any violation outweighs any objective.
    Hard,
}

impl Penalty {
    pub fn evaluate(self, violation: f64) -> f64 {
        match self {
            Self::Soft(factor) => factor * violation,
            Self::Hard if violation > 0.0 => 1e4 * (1.0 + violation),
            Self::Hard => 0.0,
        }
    }
}

impl Constraints {
    fn term_count(&self) -> usize {
        self.rate_count * self.group_count
    }

    /// Returns a lower bound on the violation of any totals between `low` and `high`.
    pub(super) fn compute_violation(&self, low: &[f64], high: &[f64]) -> f64 {
        let excess = |amount: f64| if amount > ACCUMULATION_TOLERANCE { amount } else { 0.0 };
        let term_count = self.term_count();
        let mut sum =
            excess(low[term_count] - self.budget.high) + excess(self.budget.low - high[term_count]);
        for (low, high) in
            low[..term_count].chunks(self.group_count).zip(high.chunks(self.group_count))
        {
            let min_allowed_rate =
                self.tolerance.min_allowed_rate(low.iter().copied().fold(f64::MIN, f64::max));
            let min_rate = high.iter().copied().fold(f64::MAX, f64::min);
            for (&low, &high) in low.iter().zip(high) {
                sum += (excess(min_allowed_rate - high)
                    + excess(self.tolerance.min_allowed_rate(low) - min_rate))
                    / 2.0;
            }
        }
        sum
    }

    /// Returns two inequalities for the budget, then one for each ordered pair of groups, with the
    /// tolerance scaled by `tolerance_fraction`.
    pub(super) fn build_inequalities(&self, tolerance_fraction: f64) -> Vec<Inequality> {
        let tolerance =
            Tolerance { amount: tolerance_fraction * self.tolerance.amount, ..self.tolerance };
        let upper_bound = -tolerance.min_allowed_rate(0.0);
        let factor = tolerance.min_allowed_rate(1.0) - tolerance.min_allowed_rate(0.0);
        let build_budget_inequality = |sign: f64, upper_bound| Inequality {
            coefficients: [(self.term_count(), sign), (0, 0.0)],
            upper_bound,
        };
        let mut inequalities = vec![
            build_budget_inequality(1.0, self.budget.high),
            build_budget_inequality(-1.0, -self.budget.low),
        ];
        for higher_term in 0..self.term_count() {
            let first_term = higher_term / self.group_count * self.group_count;
            let other_terms = (first_term..first_term + self.group_count)
                .filter(|&lower_term| lower_term != higher_term);
            inequalities.extend(other_terms.map(|lower_term| Inequality {
                coefficients: [(higher_term, factor), (lower_term, -1.0)],
                upper_bound,
            }));
        }
        inequalities
    }

    /// Returns the direction in multiplier space that penalizes the most violated inequality.
    pub(super) fn find_most_violated_direction(&self, totals: &[f64]) -> Vec<f64> {
        let excess = |inequality: &Inequality| inequality.evaluate(totals) - inequality.upper_bound;
        let most_violated =
            self.build_inequalities(1.0).into_iter().max_by(|a, b| excess(a).total_cmp(&excess(b)));
        let mut direction = vec![0.0; self.term_count() + 1];
        for (index, factor) in
            most_violated.expect("the budget always gives two inequalities").coefficients
        {
            direction[index] += factor;
        }
        direction
    }
}
