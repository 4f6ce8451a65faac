//! The fitted repair of all columns, and its application.

use ndarray::ArrayViewMut2;

use super::levels::{BinEncoder, LevelTable};
use super::quantile_map::ConditionalQuantileMap;
use super::score::LabelScore;
use crate::Result;
use crate::data::table::OutputFloat;
use crate::preprocessing::repair::rows::RepairRows;
use crate::random::UniformSampler;

pub struct SequentialTransport<'a> {
    /// If the fit had labels: a hidden column that is stored last and repaired first.
    pub score: Option<LabelScore<'a>>,
    /// In the order of repair.
    pub quantile_maps: Vec<ConditionalQuantileMap<'a>>,
}

pub fn repair_sequentially<T: OutputFloat>(
    rows: &RepairRows,
    encoders: &[BinEncoder],
    transport: &SequentialTransport,
    sampler: UniformSampler,
    out: ArrayViewMut2<T>,
) -> Result<()> {
    assert_eq!(encoders.len(), rows.table.width);
    rows.map_tiles(out, |tile, panel| {
        let len = tile.groups.len();
        let mut original = LevelTable::from_panel(encoders, panel, len)?;
        if let Some(score) = &transport.score {
            score.write_levels(&mut original, encoders.len())?;
        }
        let mut repaired = LevelTable::new(original.row_count, encoders.len())?;
        for quantile_map in &transport.quantile_maps {
            quantile_map.repair(tile, sampler, &original, &mut repaired)?;
        }
        for (index, (encoder, column)) in
            encoders.iter().zip(panel.chunks_exact_mut(len)).enumerate()
        {
            for (value, &level) in column.iter_mut().zip(repaired.column(index)) {
                *value = encoder.values[usize::from(level)];
            }
        }
        Ok(())
    })
}
