//! The optimal single thresholds of two groups within a budget, by branch and bound.
//!
//! Each group's options are the leaves of a tree of bounds. The search runs first over batches, and
//! then over the candidates of each pair of batches that may beat the incumbent.

use std::collections::BinaryHeap;

use super::candidates::{CandidateBatch, ThresholdCandidate, ThresholdEnumerator};
use super::group::Cut;
use crate::Result;
use crate::constraints::{ROUNDING_TOLERANCE, Tolerance};
use crate::statistics::interval::Interval;

#[derive(Clone, Copy)]
struct NodeBounds {
    rates: Interval,
    selected_fraction: Interval,
    value: i64,
}

impl NodeBounds {
    const EMPTY_INTERVAL: Interval = Interval { low: f64::MAX, high: f64::MIN };
    const EMPTY: Self = Self {
        rates: Self::EMPTY_INTERVAL,
        selected_fraction: Self::EMPTY_INTERVAL,
        value: i64::MIN / 2,
    };

    fn from_batch(batch: &CandidateBatch) -> Self {
        Self {
            rates: batch.rates,
            selected_fraction: batch.selected_fraction,
            value: batch.best.value,
        }
    }

    fn from_candidate(
        &ThresholdCandidate { rate, selected_fraction, value, .. }: &ThresholdCandidate,
    ) -> Self {
        let to_interval = |coordinate| Interval { low: coordinate, high: coordinate };
        Self { rates: to_interval(rate), selected_fraction: to_interval(selected_fraction), value }
    }

    fn union(self, other: Self) -> Self {
        let enclose =
            |a: Interval, b: Interval| Interval { low: a.low.min(b.low), high: a.high.max(b.high) };
        Self {
            rates: enclose(self.rates, other.rates),
            selected_fraction: enclose(self.selected_fraction, other.selected_fraction),
            value: self.value.max(other.value),
        }
    }
}

/// Node 1 is the root, node `n` has the children `2n` and `2n + 1`, and the second half are leaves.
fn build_tree(leaves: impl ExactSizeIterator<Item = NodeBounds>) -> Vec<NodeBounds> {
    let leaf_count = leaves.len().next_power_of_two();
    let mut nodes = vec![NodeBounds::EMPTY; 2 * leaf_count];
    nodes[leaf_count..].iter_mut().zip(leaves).for_each(|(node, leaf)| *node = leaf);
    for node in (1..leaf_count).rev() {
        nodes[node] = nodes[2 * node].union(nodes[2 * node + 1]);
    }
    nodes
}

/// Enumerates the pairs of leaves that may be feasible, in descending order of value.
struct PairSearch {
    trees: [Vec<NodeBounds>; 2],
    tolerance: Tolerance,
    budget: Interval,
    queue: BinaryHeap<(i64, [usize; 2])>,
}

impl PairSearch {
    fn new(trees: [Vec<NodeBounds>; 2], tolerance: Tolerance, budget: Interval) -> Self {
        let mut pairs = Self { trees, tolerance, budget, queue: BinaryHeap::new() };
        pairs.push_if_feasible([1, 1]);
        pairs
    }

    fn push_if_feasible(&mut self, nodes: [usize; 2]) {
        let a = self.trees[0][nodes[0]];
        let b = self.trees[1][nodes[1]];
        let may_meet_tolerance = |a: Interval, b: Interval| {
            self.tolerance.min_allowed_rate(a.low) < b.high + ROUNDING_TOLERANCE
        };
        if may_meet_tolerance(a.rates, b.rates)
            && may_meet_tolerance(b.rates, a.rates)
            && a.selected_fraction.low + b.selected_fraction.low
                <= self.budget.high + ROUNDING_TOLERANCE
            && a.selected_fraction.high + b.selected_fraction.high
                >= self.budget.low - ROUNDING_TOLERANCE
        {
            self.queue.push((a.value + b.value, nodes));
        }
    }

    /// The next pair and its value, if that is above `incumbent`.
    fn find_next_above(&mut self, incumbent: i64) -> Option<(i64, [usize; 2])> {
        loop {
            let (value, nodes) = self.queue.pop().filter(|&(value, _)| value > incumbent)?;
            let leaf_counts = [0, 1].map(|side| self.trees[side].len() / 2);
            let heights = [0, 1].map(|side| leaf_counts[side].ilog2() - nodes[side].ilog2());
            if heights == [0, 0] {
                return Some((value, [nodes[0] - leaf_counts[0], nodes[1] - leaf_counts[1]]));
            }
            let taller = usize::from(heights[1] > heights[0]);
            for child in [0, 1] {
                let mut split = nodes;
                split[taller] = 2 * nodes[taller] + child;
                self.push_if_feasible(split);
            }
        }
    }
}

pub fn solve(
    enumerators: &[ThresholdEnumerator],
    batches: &[Vec<CandidateBatch>],
    tolerance: Tolerance,
    budget: Interval,
) -> Result<Option<Vec<Cut>>> {
    let trees = [0, 1].map(|group| build_tree(batches[group].iter().map(NodeBounds::from_batch)));
    let mut batch_search = PairSearch::new(trees, tolerance, budget);
    let mut incumbent = i64::MIN;
    let mut best = None;
    while let Some((_, [first, second])) = batch_search.find_next_above(incumbent) {
        let candidates = [
            enumerators[0].list_candidates(&[batches[0][first]])?,
            enumerators[1].list_candidates(&[batches[1][second]])?,
        ];
        let trees = candidates
            .each_ref()
            .map(|candidates| build_tree(candidates.iter().map(NodeBounds::from_candidate)));
        if let Some((value, indices)) =
            PairSearch::new(trees, tolerance, budget).find_next_above(incumbent)
        {
            (incumbent, best) =
                (value, Some(vec![candidates[0][indices[0]].cut, candidates[1][indices[1]].cut]));
        }
    }
    Ok(best)
}
