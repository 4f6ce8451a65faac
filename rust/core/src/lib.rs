//! The numerics of evenhand. This crate does not depend on Python.
//!
//! Every fit summarizes blocks of rows, merges the summaries in index order, and solves.
//!
//! Each module imports only those above it:
//!
//! | Module | Contents |
//! |---|---|
//! | [`error`] | The error type |
//! | [`runtime`] | Fallible allocation, and ordered parallel folds |
//! | [`random`] | Uniform variates from a hash of a seed and a row's key |
//! | [`simd`] | Vector arithmetic on panels, for every instruction set |
//! | [`data`] | Tables and category codes, as the kernels read them |
//! | [`statistics`] | Confusion counts, rates, intervals, sorted scores and sums by group |
//! | [`constraints`] | The tolerance between groups |
//! | [`postprocessing`] | The searches for decision rules |
//! | [`preprocessing`] | The fits and transforms of features |

pub mod constraints;
pub mod data;
pub mod error;
pub mod postprocessing;
pub mod preprocessing;
pub mod random;
pub mod runtime;
pub mod simd;
pub mod statistics;

pub use error::{Error, Result};
