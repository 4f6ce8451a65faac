//! Tests of the feature transforms, with a module per method.

mod correlation;
mod prototypes;
mod repair;
