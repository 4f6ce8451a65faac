//! The joint repair of all columns: one at a time, each conditional on the earlier ones.
//!
//! Values are binned into *levels* (`levels`). For each column, a `tree` on the earlier columns
//! finds similar rows. A row's rank within its leaf and group is uniform in every group. Its new
//! level is the quantile at that rank, in the leaf of its *repaired* earlier columns
//! (`quantile_map`). `fit` fits all columns to a `sample`, and `transport` applies the result.
//!
//! A column that is nearly a function of earlier ones is repaired as a residual (`regression`), and
//! a rank that still depends on them is replaced by a random one (`redundancy`).
//! A difference between the groups that sampling error explains is not repaired (`significance`).

mod contrast;
mod fit;
mod levels;
mod linear;
mod model;
mod quantile_map;
mod quantile_map_fit;
mod redundancy;
mod regression;
mod regression_fit;
mod sample;
mod score;
mod significance;
mod transport;
mod tree;

pub use fit::fit_transport;
pub use levels::{BinEncoder, StoredArray};
pub use quantile_map::ConditionalQuantileMap;
pub use regression::{Predictor, Regression};
pub use sample::Sample;
pub use score::LabelScore;
pub use transport::{SequentialTransport, repair_sequentially};
