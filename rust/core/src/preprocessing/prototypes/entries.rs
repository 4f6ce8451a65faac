//! Products with sparse rows, in time proportional to their number of entries.
//!
//! Here a vector holds one row's values for eight prototypes. It is transposed when read from or
//! written to a panel, so that the rest of the kernel does not depend on the row format.

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::sparse::ShiftedCsrMatrix;
use crate::Result;
use crate::runtime::memory;
use crate::simd::{LANES, Lanes, Vector, flatten, splat, transpose};

/// An expanded square below this fraction of its terms has lost too many digits to cancellation.
pub const CANCELLATION_THRESHOLD: f64 = 1e-4;

/// Sparse rows in lanes of eight, with their entries interleaved. Zeros pad the shorter rows.
pub struct PackedEntries {
    /// Where each lane starts, and where the last ends.
    starts: Vec<usize>,
    /// All below `width`.
    features: Vec<[u32; LANES]>,
    values: Vec<Lanes>,
    width: usize,
}

impl PackedEntries {
    /// `lanes` gives the rows of each lane.
    pub fn new<'a>(
        rows: &ShiftedCsrMatrix,
        lanes: impl Iterator<Item = &'a [usize]> + Clone,
    ) -> Result<Self> {
        let get_max_entries = |lane: &[usize]| {
            lane.iter().map(|&row| rows.get_max_entry_count(row)).max().unwrap_or(0)
        };
        let capacity = lanes.clone().map(get_max_entries).sum();
        let mut features = memory::try_zeros(capacity)?;
        let mut values = memory::try_zeros(capacity)?;
        let mut starts = vec![0];
        let mut end = 0;
        for lane in lanes {
            let start = end;
            for (row_in_lane, &row) in lane.iter().enumerate() {
                let mut entry = start;
                rows.for_each(row, |feature, value| {
                    let (features, values): (&mut [u32; LANES], &mut Lanes) =
                        (&mut features[entry], &mut values[entry]);
                    (features[row_in_lane], values.0[row_in_lane]) = (feature as u32, value);
                    entry += 1;
                });
                end = end.max(entry);
            }
            memory::try_push(&mut starts, end)?;
        }
        Ok(Self { starts, features, values, width: rows.width() })
    }

    pub fn byte_count(&self) -> usize {
        size_of_val(&self.features[..]) + size_of_val(&self.values[..])
    }

    pub fn get_tile(&self, first_lane: usize, len: usize) -> SparseTile<'_> {
        SparseTile { entries: self, first_lane, len }
    }
}

/// Packs a prototypes x features matrix into one vector per feature and eight prototypes.
pub fn pack_by_feature(matrix: &[f64], feature_count: usize) -> Result<Vec<Lanes>> {
    let mut packed =
        memory::try_zeros::<Lanes>((matrix.len() / feature_count).div_ceil(LANES) * feature_count)?;
    for (k, row) in matrix.chunks(feature_count).enumerate() {
        for (vector, &value) in packed[k / LANES * feature_count..].iter_mut().zip(row) {
            vector.0[k % LANES] = value;
        }
    }
    Ok(packed)
}

/// A double-double sum, from which terms can be subtracted again without cancellation.
#[derive(Clone, Copy, Default)]
struct CompensatedSum {
    high: f64,
    low: f64,
}

impl CompensatedSum {
    fn add_term(self, term: f64) -> Self {
        let high = self.high + term;
        let added = high - self.high;
        Self { high, low: self.low + ((self.high - (high - added)) + (term - added)) }
    }
}

/// The squared distance, expanded: `sum(alpha v²) + sum(x (alpha x - 2 alpha v))`.
pub struct SparseMetric<'a> {
    prototypes: Vec<f64>,
    alpha: &'a [f64],
    /// `-2 alpha v`, in the layout of [`pack_by_feature`].
    cross_terms: Vec<Lanes>,
    squared_norms: Vec<CompensatedSum>,
}

impl<'a> SparseMetric<'a> {
    pub fn new(prototypes: Vec<f64>, alpha: &'a [f64]) -> Result<Self> {
        let cross_terms =
            prototypes.iter().zip(alpha.iter().cycle()).map(|(v, alpha)| -2.0 * alpha * v);
        let cross_terms = pack_by_feature(&memory::try_collect(cross_terms)?, alpha.len())?;
        let compute_squared_norm = |prototype: &[f64]| {
            let terms = prototype.iter().zip(alpha).map(|(v, alpha)| alpha * v * v);
            terms.fold(CompensatedSum::default(), CompensatedSum::add_term)
        };
        let squared_norms =
            memory::try_collect(prototypes.chunks(alpha.len()).map(compute_squared_norm))?;
        Ok(Self { prototypes, alpha, cross_terms, squared_norms })
    }

    /// Computes the squared distance to prototype `k` without cancellation.
    #[cold]
    fn compute_accurate_squared_distance(
        &self,
        k: usize,
        row: impl Iterator<Item = (usize, f64)>,
    ) -> f64 {
        let mut zero_feature_sum = self.squared_norms[k];
        let mut nonzero_feature_sum = 0.0;
        for (feature, x) in row {
            let alpha = self.alpha[feature];
            let v = self.prototypes[k * self.alpha.len() + feature];
            zero_feature_sum = zero_feature_sum.add_term(-(alpha * v * v));
            nonzero_feature_sum += alpha * (x - v) * (x - v);
        }
        nonzero_feature_sum + (zero_feature_sum.high + zero_feature_sum.low).max(0.0)
    }
}

/// A range of lanes of [`PackedEntries`].
#[derive(Clone, Copy)]
pub struct SparseTile<'a> {
    entries: &'a PackedEntries,
    first_lane: usize,
    len: usize,
}

impl<'a> SparseTile<'a> {
    #[inline(always)]
    fn iter_lane(self, lane: usize) -> impl Iterator<Item = (&'a [u32; LANES], &'a Lanes)> {
        let PackedEntries { starts, features, values, .. } = self.entries;
        let span = starts[self.first_lane + lane]..starts[self.first_lane + lane + 1];
        features[span.clone()].iter().zip(&values[span])
    }

    /// The features and values of one row, without its zeros.
    fn iter_row(self, lane: usize, row_in_lane: usize) -> impl Iterator<Item = (usize, f64)> {
        let entries = self
            .iter_lane(lane)
            .map(move |(features, x)| (features[row_in_lane] as usize, x.0[row_in_lane]));
        entries.filter(|&(_, value)| value != 0.0)
    }

    /// Calls `visit(feature, lane, row_in_lane, value)` on each entry, padding included.
    #[inline(always)]
    pub fn for_each(self, mut visit: impl FnMut(usize, usize, usize, f64)) {
        for lane in 0..self.len {
            for (features, values) in self.iter_lane(lane) {
                for (row_in_lane, (&feature, value)) in features.iter().zip(values.0).enumerate() {
                    visit(feature as usize, lane, row_in_lane, value);
                }
            }
        }
    }

    /// Fills each column of `out` with the rows' sums of `x * factor(x, weight, coefficient)`, in
    /// which each feature has one of the `weights`, and `coefficients` laid out by
    /// [`pack_by_feature`].
    #[inline(always)]
    fn sum_entries<S: Simd>(
        self,
        simd: S,
        (weights, coefficients): (&[f64], &[Lanes]),
        factor: impl Fn(Vector<S>, f64, Vector<S>) -> Vector<S>,
        out: &mut [Lanes],
    ) {
        let width = self.entries.width;
        let weights = &weights[..width];
        let parts = coefficients.chunks_exact(width);
        for (coefficients, out) in parts.zip(out.chunks_mut(LANES * self.len)) {
            for lane in 0..self.len {
                let mut sums = [splat(simd, 0.0); LANES];
                for (features, values) in self.iter_lane(lane) {
                    for (row_in_lane, sum) in sums.iter_mut().enumerate() {
                        let feature = features[row_in_lane] as usize;
                        let x = splat(simd, values.0[row_in_lane]);
                        // SAFETY: both have `width` items, and every feature is below that.
                        let (weight, coefficient) = unsafe {
                            (weights.get_unchecked(feature), coefficients.get_unchecked(feature))
                        };
                        *sum = factor(x, *weight, coefficient.load(simd)).mul_add(x, *sum);
                    }
                }
                for (k, sums) in transpose(sums).into_iter().enumerate() {
                    if let Some(out) = out.get_mut(k * self.len + lane) {
                        out.store(sums);
                    }
                }
            }
        }
    }
}

/// Fills `out` with the rows' products with a matrix that is laid out by [`pack_by_feature`].
#[simd]
pub fn project<S: Simd>(simd: S, tile: SparseTile, matrix: &[Lanes], out: &mut [Lanes]) {
    tile.sum_entries(
        simd,
        (flatten(matrix), matrix), // The weights are unused.
        #[inline(always)]
        |_, _, coefficient| coefficient,
        out,
    );
}

/// Fills one column per prototype with the rows' distances.
#[simd]
pub fn compute_distances<S: Simd>(
    simd: S,
    tile: SparseTile,
    metric: &SparseMetric,
    out: &mut [Lanes],
) {
    tile.sum_entries(
        simd,
        (metric.alpha, &metric.cross_terms),
        #[inline(always)]
        |x, alpha, cross_terms| x.mul_add(alpha, cross_terms),
        out,
    );
    for (k, column) in out.chunks_exact_mut(tile.len).enumerate() {
        let squared_norm = metric.squared_norms[k].high + metric.squared_norms[k].low;
        for (lane, squares) in column.iter_mut().enumerate() {
            let sum = squares.load(simd) + squared_norm;
            squares.store(sum);
            if sum.simd_lt(CANCELLATION_THRESHOLD * squared_norm).any_true() {
                for (row_in_lane, square) in squares.0.iter_mut().enumerate() {
                    if *square < CANCELLATION_THRESHOLD * squared_norm {
                        *square = metric
                            .compute_accurate_squared_distance(k, tile.iter_row(lane, row_in_lane));
                    }
                }
            }
            squares.store(squares.load(simd).sqrt());
        }
    }
}

/// Adds the features' sums with each column of `factors` to `moments`, which is laid out by
/// [`pack_by_feature`], and their squares' sums with `row_factors` to `second_moments`.
#[simd]
pub fn add_moments<S: Simd>(
    simd: S,
    tile: SparseTile,
    (moments, factors): (&mut [Lanes], &[Lanes]),
    (second_moments, row_factors): (&mut [f64], &[Lanes]),
) {
    let width = tile.entries.width;
    let columns = LANES * tile.len;
    let mut second_order = Some((&mut second_moments[..width], row_factors));
    // An update waits for the previous store, which may be to the same address. Updating two
    // vectors at once hides that latency.
    for (moments, factors) in moments.chunks_mut(2 * width).zip(factors.chunks(2 * columns)) {
        match factors.len() > columns {
            true => scatter_moments::<S, 2>(simd, tile, (moments, factors), second_order.take()),
            false => scatter_moments::<S, 1>(simd, tile, (moments, factors), second_order.take()),
        }
    }
}

/// [`add_moments`] for `N` vectors of factors.
#[inline(always)]
fn scatter_moments<S: Simd, const N: usize>(
    simd: S,
    tile: SparseTile,
    (moments, factors): (&mut [Lanes], &[Lanes]),
    mut second_order: Option<(&mut [f64], &[Lanes])>,
) {
    let width = tile.entries.width;
    let moments = &mut moments[..N * width];
    for lane in 0..tile.len {
        let mut rows = [[splat(simd, 0.0); LANES]; N];
        for (part, rows) in rows.iter_mut().enumerate() {
            for (k, column) in rows.iter_mut().enumerate() {
                if let Some(lanes) = factors.get((part * LANES + k) * tile.len + lane) {
                    *column = lanes.load(simd);
                }
            }
            *rows = transpose(*rows);
        }
        for (features, values) in tile.iter_lane(lane) {
            for row_in_lane in 0..LANES {
                let feature = features[row_in_lane] as usize;
                let x = values.0[row_in_lane];
                for (part, rows) in rows.iter().enumerate() {
                    // SAFETY: each part has `width` items, and every feature is below that.
                    let sums = unsafe { moments.get_unchecked_mut(part * width + feature) };
                    sums.store(rows[row_in_lane].mul_add(x, sums.load(simd)));
                }
                if let Some((sums, factors)) = &mut second_order {
                    sums[feature] += x * x * factors[lane].0[row_in_lane];
                }
            }
        }
    }
}
