//! Learning fair representations with prototypes (Zemel et al., 2013).
//!
//! `packed` lays out the `features`, `pass` sums over them with `kernel`, `objective` converts the
//! sums to a loss, and `fit` minimizes that with `optimize`. `map` applies the fitted `parameters`.
//! `softmax` computes dense distances and the memberships; `sparse` and `entries` handle CSR input.

mod entries;
mod features;
mod fit;
mod kernel;
mod map;
mod objective;
pub mod optimize;
mod packed;
mod parameters;
mod pass;
mod softmax;
mod sparse;

pub use features::Features;
pub use fit::{FitResult, FitSettings, fit_prototypes};
pub use map::{OutputKind, map_rows, reconstruct};
pub use objective::{DatasetTotals, Evaluation, PrototypeLoss, SumRequest, SumSource};
pub use packed::PackedDataset;
pub use parameters::Parameters;
pub use sparse::CsrMatrix;
