//! Fits a quantile map: its tree, and its tables of ranks.

use super::quantile_map::{ConditionalQuantileMap, MAX_RANK, compute_span};
use super::sample::{EncodedSample, Variable, assign_even_bins, sum_by_key};
use super::tree::{self, HistogramEntry, Split, TreeGrower};
use crate::Result;
use crate::preprocessing::repair::ranks::{SortedLists, lerp};
use crate::runtime::memory;

/// The minimum row counts of a leaf and of a subgroup.
const MIN_LEAF_ROWS: f64 = 100.0;
const MIN_SUBGROUP_ROWS: f64 = 40.0;
/// In a small sample, the minimum leaf is the row count divided by the first, or else the second.
/// A column that has no tree cannot follow the columns it depends on, which reveals the group.
const MIN_LEAF_DIVISOR: f64 = 6.0;
const MIN_SMALL_SAMPLE_LEAF_ROWS: f64 = 20.0;
/// A split must gain this many times the chance gain of a split that is fixed in advance.
const MIN_GAIN_RATIO: f64 = 4.0;
/// A tree's response is its column, reduced to at most this many classes.
const MAX_CLASSES: usize = 16;
/// If the last class would have more than this fraction of the rows, categories count as ordered.
const MAX_RARE_FRACTION: f64 = 0.25;
/// A group with more than this fraction of the rows has a stratum, and can cause a split alone.
const MIN_STRATUM_FRACTION: f64 = 0.08;
/// A rank is smoothed over a multiple of the square root of its leaf's row count. The multiple
/// falls from 6 at 3,000 rows to 2 at 27,000: the noise of a few leaves is easier to learn.
const SMOOTHING_SCALE: f64 = 330.0;
const MIN_SMOOTHING: f64 = 2.0;
const MAX_SMOOTHING: f64 = 6.0;
/// A subgroup of this size adds no noise to a rank.
const EXACT_SUBGROUP_SIZE: f64 = 1e30;
const MAX_VERTICES: usize = 32;
/// The target number of ranks in a whole transport, which bounds the size of a saved model.
const MAX_STORED_RANKS: usize = 560_000;

pub(super) struct Tree {
    pub splits: Vec<Split>,
    /// The columns that it splits on, by decreasing gain.
    pub columns: Vec<usize>,
    /// The gain of each of those, as a multiple of what a split fixed in advance gains by chance.
    pub gains: Vec<f64>,
}

/// The rows of a sample in the leaves of a tree.
pub(super) struct Partition {
    pub leaf_count: usize,
    /// The leaf of each row, and its combination of leaf and group.
    pub leaves: Vec<u16>,
    pub buckets: Vec<usize>,
}

impl EncodedSample<'_> {
    /// The class of each level. Rare categories share the last.
    fn assign_classes(&self, variable: Variable) -> Result<Vec<usize>> {
        let weights = variable.sum_weights(self.weights)?;
        let mut classes = Vec::from_iter(0..weights.len());
        if weights.len() > MAX_CLASSES && variable.is_categorical {
            let mut by_frequency = classes.clone();
            by_frequency.sort_by(|&a, &b| weights[b].total_cmp(&weights[a]));
            for (rank, level) in by_frequency.into_iter().enumerate() {
                classes[level] = rank.min(MAX_CLASSES - 1);
            }
        } else if weights.len() > MAX_CLASSES {
            // The square root keeps one very frequent value from leaving the others a single class.
            classes = assign_even_bins(
                &Vec::from_iter(weights.iter().map(|weight| weight.sqrt())),
                MAX_CLASSES,
            )?;
        }
        Ok(classes)
    }

    /// Grows a tree in whose leaves `variable` is nearly independent of the `earlier` columns,
    /// within each group.
    pub fn grow_tree(&self, variable: Variable, earlier: &[usize]) -> Result<Tree> {
        let mut weights = variable.sum_weights(self.weights)?;
        weights.sort_by(|a, b| b.total_cmp(a));
        let rare_weight: f64 = weights.iter().skip(MAX_CLASSES - 1).sum();
        let is_categorical = variable.is_categorical
            && rare_weight <= MAX_RARE_FRACTION * weights.iter().sum::<f64>();
        let variable = Variable { is_categorical, ..variable };
        let classes = self.assign_classes(variable)?;
        let class_count = variable.level_count.min(MAX_CLASSES);
        let group_weights = sum_by_key(self.group_count, self.iter_groups(), self.weights)?;
        let total: f64 = group_weights.iter().sum();
        // The small groups form stratum 0.
        let mut stratum_count = 1;
        let mut group_strata = vec![0; self.group_count];
        for (stratum, weight) in group_strata.iter_mut().zip(group_weights) {
            if weight > MIN_STRATUM_FRACTION * total {
                (*stratum, stratum_count) = (stratum_count, stratum_count + 1);
            }
        }
        let iter_slots = || {
            let rows = self.iter_groups().zip(variable.iter());
            rows.map(|(group, level)| group_strata[group] * class_count + classes[level])
        };
        let mut fractions = sum_by_key(stratum_count * class_count, iter_slots(), self.weights)?;
        let mut variance = 0.0;
        for (stratum, fractions) in fractions.chunks_exact_mut(class_count).enumerate() {
            let weight = fractions.iter().sum::<f64>();
            let mut cumulative_fraction = 0.0;
            for fraction in fractions.iter_mut().filter(|_| weight > 0.0) {
                *fraction /= weight;
                cumulative_fraction =
                    *fraction + if is_categorical { 0.0 } else { cumulative_fraction };
                let multiplicity = if stratum == 0 { 1.0 } else { 2.0 };
                variance += multiplicity * weight / total
                    * cumulative_fraction
                    * (1.0 - cumulative_fraction);
            }
        }
        variance *= self.design_effect;
        // The responses are indicators of a row being in each class (or at most in it, if ordered),
        // minus the stratum's mean. They count once for all rows, and once more for each large
        // group.
        let compute_explained_error = |sums: &[f64]| {
            let mut overall = [0.0; MAX_CLASSES];
            let mut squares = 0.0;
            let strata =
                sums[1..].chunks_exact(class_count).zip(fractions.chunks_exact(class_count));
            for (stratum, (sums, fractions)) in strata.enumerate() {
                let weight = sums.iter().sum::<f64>();
                let mut excess = 0.0;
                for ((sum, fraction), overall) in sums.iter().zip(fractions).zip(&mut overall) {
                    excess = sum - weight * fraction + if is_categorical { 0.0 } else { excess };
                    *overall += excess;
                    squares += if stratum == 0 { 0.0 } else { excess * excess };
                }
            }
            (squares + overall.iter().map(|excess| excess * excess).sum::<f64>()) / sums[0]
        };
        let build_entry = |(slot, &weight): (usize, &f64)| HistogramEntry {
            weight,
            value: weight,
            slot: slot + 1,
        };
        let grower = TreeGrower {
            levels: &self.levels,
            level_counts: &self.level_counts,
            entries: &memory::try_collect(iter_slots().zip(self.weights).map(build_entry))?,
            slot_count: 1 + stratum_count * class_count,
            compute_explained_error,
            min_gain: (MIN_GAIN_RATIO * variance).max(1e-6),
            min_weight: (total / MIN_LEAF_DIVISOR).clamp(MIN_SMALL_SAMPLE_LEAF_ROWS, MIN_LEAF_ROWS),
            max_leaves: self.compute_max_leaves(variable)?,
        };
        let (splits, gains): (Vec<Split>, Vec<f64>) = grower.grow(earlier)?.into_iter().unzip();
        let split_columns = || splits.iter().map(|&[_, column, _]| column as usize);
        let gains = sum_by_key(self.level_counts.len(), split_columns(), &gains)?;
        let mut columns = Vec::from_iter(split_columns());
        columns.sort_by(|&a, &b| gains[b].total_cmp(&gains[a]).then(a.cmp(&b)));
        columns.dedup();
        let gains = columns.iter().map(|&column| gains[column] / variance).collect();
        Ok(Tree { splits, columns, gains })
    }

    pub fn partition_rows(&self, splits: &[Split]) -> Result<Partition> {
        let leaves = tree::assign_leaves(splits, &self.levels)?;
        let buckets = self.compute_buckets(&leaves)?;
        Ok(Partition { leaf_count: splits.len() + 1, leaves, buckets })
    }

    /// Returns the most leaves that fit in the column's part of `MAX_STORED_RANKS`, but at least
    /// 16.
    fn compute_max_leaves(&self, variable: Variable) -> Result<usize> {
        let counts = sum_by_key(self.group_count, self.iter_groups(), self.counts)?;
        let is_within_limit = |&leaf_count: &usize| {
            let subgroup_counts = counts
                .iter()
                .map(|count| ((count / MIN_SUBGROUP_ROWS) as usize).clamp(1, leaf_count));
            let vertex_values = 2 * MAX_VERTICES * subgroup_counts.sum::<usize>();
            vertex_values + leaf_count * (variable.level_count + self.group_count)
                <= MAX_STORED_RANKS / self.level_counts.len()
        };
        Ok((16..=256).take_while(is_within_limit).last().unwrap_or(16))
    }

    /// A quantile map that keeps every level of the target groups, and maps another level to the
    /// next one.
    pub fn build_identity_map(&self, column: usize) -> Result<ConditionalQuantileMap<'static>> {
        let weights = self.get_variable(column).sum_weights(self.target_weights)?;
        Ok(ConditionalQuantileMap {
            column,
            regression: None,
            splits: Vec::new().into(),
            pooled_ranks: compute_cumulative_ranks(&weights).collect(),
            min_spans: vec![0].into(),
            target_ranks: Vec::new().into(),
            subgroups: vec![0; self.group_count].into(),
            pooled_vertices: vec![0, MAX_RANK].into(),
            subgroup_vertices: vec![0, MAX_RANK].into(),
            subgroup_sizes: vec![EXACT_SUBGROUP_SIZE].into(),
        })
    }

    /// Removes the fraction `strength` of the difference between the groups. At 0 they share
    /// subgroups.
    pub fn build_quantile_map(
        &self,
        column: usize,
        variable: Variable,
        tree: &Tree,
        partition: &Partition,
        strength: f64,
    ) -> Result<ConditionalQuantileMap<'static>> {
        let level_count = variable.level_count;
        let leaf_count = partition.leaf_count;
        let rows = || partition.leaves.iter().map(|&leaf| usize::from(leaf)).zip(variable.iter());
        let tabulate_ranks = |weights: &[f64]| -> Result<Vec<u16>> {
            let keys = rows().map(|(leaf, level)| leaf * level_count + level);
            let by_leaf = sum_by_key(leaf_count * level_count, keys, weights)?;
            let overall = variable.sum_weights(weights)?;
            // A leaf can consist of rows that have no target weight.
            let by_leaf = by_leaf.chunks_exact(level_count).map(|weights| {
                if weights.iter().any(|&weight| weight > 0.0) { weights } else { &overall }
            });
            Ok(by_leaf.flat_map(compute_cumulative_ranks).collect())
        };
        let pooled_ranks = tabulate_ranks(self.weights)?;
        let leaf_weights = sum_by_key(leaf_count, rows().map(|(leaf, _)| leaf), self.weights)?;
        let smoothing = SMOOTHING_SCALE / leaf_weights.iter().sum::<f64>().sqrt();
        let smoothing = smoothing.clamp(MIN_SMOOTHING, MAX_SMOOTHING);
        let leaves = pooled_ranks.chunks_exact(level_count + 1).zip(leaf_weights);
        let min_spans = Vec::from_iter(
            leaves.map(|(ranks, weight)| compute_min_span(ranks, weight, smoothing)),
        );
        let has_target = self.target_weights != self.weights;
        let target_ranks =
            if has_target { tabulate_ranks(self.target_weights)? } else { Vec::new() };

        let buckets = || partition.buckets.iter().copied();
        let bucket_count = leaf_count * self.group_count;
        let (subgroups, subgroup_count) = if strength > 0.0 {
            assign_subgroups(
                &tree.splits,
                sum_by_key(bucket_count, buckets(), self.counts)?,
                self.group_count,
            )
        } else {
            let leaves = (0..bucket_count).map(|bucket| (bucket / self.group_count) as u32);
            (leaves.collect(), leaf_count)
        };
        let mut spans = vec![Vec::new(); subgroup_count];
        for ((bucket, (leaf, level)), &count) in buckets().zip(rows()).zip(self.counts) {
            let (low, high) = compute_span(
                SortedLists { items: &pooled_ranks, len: level_count + 1 },
                &min_spans,
                leaf,
                level,
            );
            memory::try_push(&mut spans[subgroups[bucket] as usize], (low, high, count))?;
        }
        let subgroup_sizes =
            Vec::from_iter(spans.iter().map(|spans| spans.iter().map(|span| span.2).sum()));
        if 0.0 < strength && strength < 1.0 {
            // The pooled ranks are uniform, so this shrinks a subgroup towards the pooled
            // distribution.
            for (spans, size) in spans.iter_mut().zip(&subgroup_sizes) {
                memory::try_push(spans, (0, MAX_RANK, size * (1.0 / strength - 1.0)))?;
            }
        }
        let polylines: Vec<_> =
            spans.iter().map(|spans| simplify_polyline(&compute_cdf_vertices(spans))).collect();
        let vertex_count = polylines.iter().map(Vec::len).max().unwrap_or(0);
        let pad_polyline = |polyline: Vec<_>| {
            polyline.into_iter().chain([(MAX_RANK, MAX_RANK); MAX_VERTICES]).take(vertex_count)
        };
        let (pooled_vertices, subgroup_vertices): (Vec<_>, Vec<_>) =
            polylines.into_iter().flat_map(pad_polyline).unzip();
        Ok(ConditionalQuantileMap {
            column,
            regression: None,
            splits: tree.splits.clone().into(),
            pooled_ranks: pooled_ranks.into(),
            min_spans: min_spans.into(),
            target_ranks: target_ranks.into(),
            subgroups: subgroups.into(),
            pooled_vertices: pooled_vertices.into(),
            subgroup_vertices: subgroup_vertices.into(),
            subgroup_sizes: subgroup_sizes.into(),
        })
    }
}

/// The width over which to smooth the `ranks` of a leaf that has `row_count` rows.
///
/// The frequencies of rare levels are mostly sampling noise, which makes the density of new rows'
/// ranks uneven. The repair shifts that pattern differently for each group, revealing the group.
/// The width is of the order of a rank's standard error among the rows that have rare levels.
fn compute_min_span(ranks: &[u16], row_count: f64, smoothing: f64) -> u16 {
    let ranks_per_row = f64::from(MAX_RANK) / row_count;
    let counts = ranks.array_windows().map(|[low, high]| f64::from(high - low) / ranks_per_row);
    let rare_count: f64 = counts.filter(|&count| count < smoothing * row_count.sqrt()).sum();
    ((smoothing * rare_count.sqrt()).min(rare_count / 2.0) * ranks_per_row) as u16
}

/// The rank at which each weight starts, and then `MAX_RANK`.
fn compute_cumulative_ranks(weights: &[f64]) -> impl Iterator<Item = u16> {
    let total = weights.iter().sum::<f64>();
    let mut cumulative = 0.0;
    std::iter::once(0).chain(weights.iter().map(move |weight| {
        cumulative += weight;
        (cumulative / total * f64::from(MAX_RANK)).round() as u16
    }))
}

/// The subgroup of each leaf and group, given their `counts`, and the number of subgroups.
///
/// A group is divided at a split if both sides have enough of its rows. If one side has very few,
/// the other can still be divided later.
fn assign_subgroups(
    splits: &[Split],
    mut counts: Vec<f64>,
    group_count: usize,
) -> (Vec<u32>, usize) {
    let mut sides = vec![[0.0; 2]; splits.len() * group_count];
    for (index, &[leaf, ..]) in splits.iter().enumerate().rev() {
        for group in 0..group_count {
            let low = leaf as usize * group_count + group;
            let high = (index + 1) * group_count + group;
            sides[index * group_count + group] = [counts[low], counts[high]];
            counts[low] += counts[high];
        }
    }
    // Each leaf's subgroup, and whether that may still be divided.
    let mut assignments = Vec::from_iter((0..group_count as u32).map(|group| (group, true)));
    let mut subgroup_count = group_count;
    for (&[leaf, ..], sides) in splits.iter().zip(sides.chunks_exact(group_count)) {
        for (group, &[low, high]) in sides.iter().enumerate() {
            let bucket = leaf as usize * group_count + group;
            let (subgroup, is_splittable) = assignments[bucket];
            if is_splittable && low.min(high) >= MIN_SUBGROUP_ROWS {
                assignments.push((subgroup_count as u32, true));
                subgroup_count += 1;
            } else {
                // A much smaller side joins the larger one's subgroup, which stays divisible.
                let is_unbalanced = is_splittable && low.min(high) < 0.1 * low.max(high);
                assignments[bucket].1 = is_unbalanced && low > high;
                assignments.push((subgroup, is_unbalanced && high > low));
            }
        }
    }
    (assignments.into_iter().map(|(subgroup, _)| subgroup).collect(), subgroup_count)
}

/// Returns the vertices of the CDF of `spans`, each a weight that is uniform over a range of ranks.
fn compute_cdf_vertices(spans: &[(u16, u16, f64)]) -> Vec<(u16, u16)> {
    let mut slope_changes = vec![(0, 0.0), (MAX_RANK, 0.0)];
    for &(low, high, weight) in spans {
        let low = low.min(MAX_RANK - 1);
        let high = high.max(low + 1);
        let slope = weight / f64::from(high - low);
        slope_changes.extend([(low, slope), (high, -slope)]);
    }
    slope_changes.sort_by_key(|change| change.0);
    let mut ranks = vec![0];
    let mut weights = Vec::new();
    let mut slope = 0.0_f64;
    for pair in slope_changes.windows(2) {
        slope += pair[0].1;
        if pair[0].0 < pair[1].0 {
            ranks.push(pair[1].0);
            weights.push(slope.max(0.0) * f64::from(pair[1].0 - pair[0].0));
        }
    }
    ranks.into_iter().zip(compute_cumulative_ranks(&weights)).collect()
}

/// Selects at most `MAX_VERTICES` vertices: the endpoints, and then greedily the one with the
/// largest error.
fn simplify_polyline(polyline: &[(u16, u16)]) -> Vec<(u16, u16)> {
    let mut kept = vec![0, polyline.len() - 1];
    while kept.len() < MAX_VERTICES.min(polyline.len()) {
        let errors = kept.windows(2).enumerate().flat_map(|(segment, ends)| {
            let (start, low) = polyline[ends[0]];
            let (end, high) = polyline[ends[1]];
            (ends[0] + 1..ends[1]).map(move |vertex| {
                let fraction = f64::from(polyline[vertex].0 - start) / f64::from(end - start);
                let error = lerp(low.into(), high.into(), fraction) - f64::from(polyline[vertex].1);
                (error.abs(), segment, vertex)
            })
        });
        let (_, segment, vertex) = errors
            .max_by(|a, b| a.0.total_cmp(&b.0))
            .expect("kept has fewer vertices than polyline");
        kept.insert(segment + 1, vertex);
    }
    kept.into_iter().map(|vertex| polyline[vertex]).collect()
}
