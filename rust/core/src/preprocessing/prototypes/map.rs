//! Mapping rows onto fitted prototypes.

use fearless_simd::dispatch;
use ndarray::ArrayViewMut2;

use super::entries::{self, PackedEntries, SparseMetric};
use super::features::Features;
use super::parameters::Parameters;
use super::softmax::{self, DenseMetric};
use super::sparse::CsrMatrix;
use crate::data::table::{OutputFloat, Table};
use crate::runtime::memory;
use crate::simd::panel::{are_all_within, multiply};
use crate::simd::{LANES, Lanes, flatten_mut, get_level};
use crate::{Error, Result};

#[derive(Clone, Copy, PartialEq, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum OutputKind {
    /// A column for each prototype.
    Memberships,
    /// A column for each class.
    Probabilities,
    /// One column, with 1 where the second class is the more probable.
    Decisions,
}

pub fn map_rows<T: OutputFloat>(
    features: &Features,
    parameters: Parameters,
    output_kind: OutputKind,
    out: ArrayViewMut2<T>,
) -> Result<()> {
    let prototype_count = parameters.coef.len();
    let scratch_columns =
        2 * prototype_count + if output_kind == OutputKind::Memberships { 0 } else { 2 };
    let finish_tile = |scratch: &mut [Lanes], len: usize| {
        let (distances, rest) = scratch.split_at_mut(prototype_count * len);
        let (memberships, classes) = rest.split_at_mut(prototype_count * len);
        dispatch!(get_level(), simd => {
            softmax::compute_memberships(simd, distances, len, memberships);
            if output_kind != OutputKind::Memberships {
                softmax::compute_class_probabilities(simd, memberships, parameters.coef, classes);
            }
            if output_kind == OutputKind::Decisions {
                for second_class in flatten_mut(&mut classes[len..]) {
                    *second_class = if *second_class > 0.5 { 1.0 } else { 0.0 };
                }
            }
        });
        let is_finite =
            dispatch!(get_level(), simd => are_all_within(simd, scratch, T::max_value().into()));
        is_finite.then_some(()).ok_or(Error::NonFinite)
    };
    match features {
        Features::Dense(table) => {
            let metric = DenseMetric::new(parameters.prototypes, parameters.alpha)?;
            table.try_map_rows(
                out,
                scratch_columns,
                table.choose_short_tile_rows(),
                |_, panel, len| {
                    let (rows, scratch) = panel.split_at_mut(table.width * len);
                    let distances = &mut scratch[..prototype_count * len];
                    dispatch!(get_level(), simd => {
                        softmax::compute_distances(simd, &metric, (rows, len), false, distances)
                    });
                    finish_tile(scratch, len)
                },
            )
        }
        Features::Sparse(sparse) => {
            map_sparse(sparse, parameters, scratch_columns, finish_tile, out)
        }
    }
}

/// Writes each row's combination of the prototypes, weighted by its `memberships`. `by_feature` is
/// features x prototypes.
pub fn reconstruct(memberships: &Table, by_feature: &[f64], out: ArrayViewMut2<f64>) -> Result<()> {
    let feature_count = out.ncols();
    memberships.map_rows(out, feature_count, |_, panel, len| {
        let (membership_panel, reconstructed) = panel.split_at_mut(memberships.width * len);
        dispatch!(get_level(), simd => multiply(simd, by_feature, (membership_panel, len), reconstructed));
    })
}

fn map_sparse<T: OutputFloat>(
    sparse: &CsrMatrix,
    parameters: Parameters,
    scratch_columns: usize,
    finish_tile: impl Fn(&mut [Lanes], usize) -> Result<()> + Sync,
    out: ArrayViewMut2<T>,
) -> Result<()> {
    let origin = choose_sparse_origin(parameters)?;
    let shifted_prototypes =
        parameters.prototypes.iter().zip(origin.iter().cycle()).map(|(v, offset)| v - offset);
    let metric = SparseMetric::new(memory::try_collect(shifted_prototypes)?, parameters.alpha)?;
    let shifted = sparse.shift_origin(&origin)?;
    // A table without columns reads nothing, but still provides the tiling and writes the output.
    let table = Table::new(sparse.row_count(), Vec::new(), &[])?;
    table.try_map_rows(out, scratch_columns, 21 * LANES, |rows, scratch, len| {
        let entries = PackedEntries::new(&shifted, memory::try_collect(rows)?.chunks(LANES))?;
        let tile = entries.get_tile(0, len);
        let distances = &mut scratch[..parameters.coef.len() * len];
        dispatch!(get_level(), simd => entries::compute_distances(simd, tile, &metric, distances));
        finish_tile(scratch, len)
    })
}

/// Returns an origin that is zero except in the features where every prototype is far from zero,
/// which would make the expanded square cancel in every row.
fn choose_sparse_origin(Parameters { prototypes, alpha, .. }: Parameters) -> Result<Vec<f64>> {
    memory::try_collect(alpha.iter().enumerate().map(|(feature, weight)| {
        let mut values = prototypes[feature..].iter().step_by(alpha.len());
        if values.all(|v| weight * v * v > 1e3) { prototypes[feature] } else { 0.0 }
    }))
}
