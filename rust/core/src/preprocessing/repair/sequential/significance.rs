//! Tests which variables differ between the groups by more than sampling error.
//!
//! A repair of sampling error gives each group's new rows a different distribution. That reveals a
//! group which the input did not.

use super::contrast::{ChiSquared, Contrast, ContrastTest};
use super::quantile_map_fit::Partition;
use super::sample::{EncodedSample, Variable, compute_midranks, sum_by_key};
use crate::Result;
use crate::runtime::memory;

/// The expected fraction of the fully repaired variables that do not differ between the groups.
const FALSE_DISCOVERY_RATE: f64 = 0.05;
/// The significance level of every other decision.
const SIGNIFICANCE_LEVEL: f64 = 0.025;
/// The p-values of the tests that rarely find a difference first are multiplied by this.
const SECONDARY_TEST_PENALTY: f64 = 6.0;

/// The evidence that a variable's distribution in the leaves of its tree depends on the group.
pub(super) struct GroupDifference {
    p_value: f64,
    mean_ranks: ChiSquared,
}

impl GroupDifference {
    /// Compares the mean and the spread of the ranks, overall and in each leaf, and the frequency
    /// of each level.
    pub fn from_sample(
        sample: &EncodedSample,
        variable: Variable,
        partition: &Partition,
    ) -> Result<Self> {
        let tables = LeafTables::from_sample(sample, variable, partition)?;
        let (means, leaf_means) = tables.test_rank_moment(1)?;
        let (spreads, leaf_spreads) = tables.test_rank_moment(2)?;
        let frequencies = tables.test_frequencies()?.compute_p_value();
        let secondary = [leaf_means, spreads, leaf_spreads]
            .iter()
            .map(ContrastTest::compute_p_value)
            .fold(frequencies, f64::min);
        let mut p_value = means.compute_p_value().min(SECONDARY_TEST_PENALTY * secondary);
        if variable.is_categorical {
            p_value = p_value.min(frequencies);
        }
        // A few rows are never significant, but groups that hardly overlap must be repaired. The
        // statistic is about the row count times the fraction of the variance between groups.
        if means.sum.statistic > tables.counts.iter().sum::<f64>() / 2.0 {
            p_value = 0.0;
        }
        Ok(Self { p_value, mean_ranks: means.sum })
    }

    /// With Bonferroni's correction for `test_count` tests.
    pub fn is_significant(&self, test_count: usize) -> bool {
        self.p_value * (test_count as f64) < SIGNIFICANCE_LEVEL
    }
}

/// The fraction of each variable's observed difference to remove, which is 0 if chance explains it.
/// If `has_score`, the first variable is the score.
pub(super) fn select_strengths(differences: &[GroupDifference], has_score: bool) -> Vec<f64> {
    // Benjamini and Hochberg's procedure.
    let mut p_values = Vec::from_iter(differences.iter().map(|difference| difference.p_value));
    p_values.sort_by(f64::total_cmp);
    let compute_threshold = |count| FALSE_DISCOVERY_RATE * count as f64 / p_values.len() as f64;
    let count =
        (1..=p_values.len()).rfind(|&count| p_values[count - 1] <= compute_threshold(count));
    let is_significant = |difference: &GroupDifference| {
        count.is_some_and(|count| difference.p_value <= compute_threshold(count))
    };

    // The other differences can be significant together. They then get James and Stein's factor.
    let mut remainder = ChiSquared::default();
    for difference in differences.iter().filter(|difference| !is_significant(difference)) {
        remainder.add(difference.mean_ranks, 1.0);
    }
    let is_jointly_significant = remainder.compute_p_value() < SIGNIFICANCE_LEVEL;
    let factor =
        if is_jointly_significant { 1.0 - remainder.degrees / remainder.statistic } else { 0.0 };
    let mut strengths = Vec::from_iter(
        differences.iter().map(|difference| if is_significant(difference) { 1.0 } else { factor }),
    );

    // The parity of a model's decisions depends on the score, however many columns there are.
    if has_score && differences[0].is_significant(1) {
        strengths[0] = 1.0;
    }
    strengths
}

/// The row counts in each leaf, divided by the design effect.
struct LeafTables<'a> {
    sample: &'a EncodedSample<'a>,
    variable: Variable<'a>,
    partition: &'a Partition,
    /// For each row, its count and the index of its combination of leaf and level.
    counts: Vec<f64>,
    keys: Vec<usize>,
    by_level: Vec<f64>,
    by_group: Vec<f64>,
}

impl<'a> LeafTables<'a> {
    fn from_sample(
        sample: &'a EncodedSample,
        variable: Variable<'a>,
        partition: &'a Partition,
    ) -> Result<Self> {
        let Partition { leaf_count, leaves, buckets } = partition;
        let counts =
            memory::try_collect(sample.counts.iter().map(|count| count / sample.design_effect))?;
        let rows = leaves.iter().zip(variable.iter());
        let keys = memory::try_collect(
            rows.map(|(&leaf, level)| usize::from(leaf) * variable.level_count + level),
        )?;
        let by_level =
            sum_by_key(leaf_count * variable.level_count, keys.iter().copied(), &counts)?;
        let by_group =
            sum_by_key(leaf_count * sample.group_count, buckets.iter().copied(), &counts)?;
        Ok(Self { sample, variable, partition, counts, keys, by_level, by_group })
    }

    /// For each leaf, the counts of its levels, those of its groups, and their total.
    fn iter_leaves(&self) -> impl Iterator<Item = (&[f64], &[f64], f64)> {
        let by_level = self.by_level.chunks_exact(self.variable.level_count);
        let leaves = by_level.zip(self.by_group.chunks_exact(self.sample.group_count));
        leaves.map(|(levels, groups)| (levels, groups, groups.iter().sum()))
    }

    /// Tests the groups' means of the centered rank to this `power`: overall, and in each leaf.
    fn test_rank_moment(&self, power: i32) -> Result<(ContrastTest, ContrastTest)> {
        let ranks =
            self.iter_leaves().flat_map(|(level_counts, ..)| compute_midranks(level_counts));
        let values = Vec::from_iter(ranks.map(|rank| (2.0 * rank - 1.0).powi(power)));
        let mut sums = memory::try_zeros::<f64>(self.by_group.len())?;
        for ((&key, &bucket), count) in
            self.keys.iter().zip(&self.partition.buckets).zip(&self.counts)
        {
            sums[bucket] += count * values[key];
        }
        let mut overall = vec![Contrast::default(); self.sample.group_count];
        let mut in_leaves = ContrastTest::default();
        let tables =
            values.chunks_exact(self.variable.level_count).zip(sums.chunks_exact(overall.len()));
        for ((level_counts, group_counts, total), (values, sums)) in self.iter_leaves().zip(tables)
        {
            let mean = sums.iter().sum::<f64>() / total;
            let squares = values
                .iter()
                .zip(level_counts)
                .map(|(value, count)| count * (value - mean).powi(2));
            let variance = squares.sum::<f64>() / total;
            for ((sum, &count), overall) in sums.iter().zip(group_counts).zip(&mut overall) {
                let contrast = Contrast::new(sum - count * mean, variance, count, total);
                in_leaves.add(contrast);
                overall.add(contrast);
            }
        }
        Ok((overall.into_iter().collect(), in_leaves))
    }

    /// Tests each group's count of each level against what its leaves predict.
    fn test_frequencies(&self) -> Result<ContrastTest> {
        let level_count = self.variable.level_count;
        let mut contrasts = memory::try_zeros::<Contrast>(self.sample.group_count * level_count)?;
        for ((group, level), count) in
            self.sample.iter_groups().zip(self.variable.iter()).zip(&self.counts)
        {
            contrasts[group * level_count + level].deviation += count;
        }
        for (level_counts, group_counts, total) in self.iter_leaves() {
            for (contrasts, &count) in contrasts
                .chunks_exact_mut(level_count)
                .zip(group_counts)
                .filter(|&(_, &count)| count > 0.0)
            {
                for (contrast, level_count) in contrasts.iter_mut().zip(level_counts) {
                    let fraction = level_count / total;
                    let mut term =
                        Contrast::new(-count * fraction, fraction * (1.0 - fraction), count, total);
                    // The counts of the levels have a fixed sum too.
                    term.weighted_variance *= 1.0 - fraction;
                    contrast.add(term);
                }
            }
        }
        Ok(contrasts.into_iter().collect())
    }
}
