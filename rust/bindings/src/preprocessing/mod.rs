//! Bindings of the core's `preprocessing`, with a module per method.

pub mod correlation;
pub mod marginal_fit;
pub mod prototypes;
pub mod repair;
