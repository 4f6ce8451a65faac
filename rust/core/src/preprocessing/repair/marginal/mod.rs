//! Feldman et al.'s repair, of each column separately.
//!
//! `fit` builds a numeric column's tables from each group's `distribution`, its `knots` and the
//! common `target`. `derivation` finds columns that are functions of another. `transform` applies
//! the tables.

pub mod derivation;
mod distribution;
pub mod fit;
mod knots;
mod target;
mod transform;

pub use transform::{Categorical, Marginal, Numeric, repair_marginals};
