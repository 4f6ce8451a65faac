//! Repairs that give features the same distribution in every group.
//!
//! Both map a value to its rank within the row's group, with ties broken at random, and the rank to
//! a quantile of a common distribution. [`marginal`] does so for each column separately, and
//! [`sequential`] for each column conditional on the earlier ones. [`rows`] reads the input and
//! draws its variates, and `ranks` has the table searches.

pub mod marginal;
mod ranks;
pub mod rows;
pub mod sequential;
