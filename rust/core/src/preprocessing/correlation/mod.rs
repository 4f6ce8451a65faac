//! Removing the linear effect of sensitive columns, by least squares on mergeable summaries.
//!
//! Tables here have their numeric sensitive columns first. Categorical ones are passed as groups,
//! whose means replace an explicit one-hot encoding.
//!
//! `summary` reduces the rows with `triangularize`, `solve` regresses with `least_squares`, and
//! `transform` subtracts the fitted effects.

mod least_squares;
mod solve;
mod summary;
mod transform;
mod triangularize;

pub use solve::{Solution, solve_regression};
pub use summary::QrSummary;
pub use transform::{Effects, remove_effects};
