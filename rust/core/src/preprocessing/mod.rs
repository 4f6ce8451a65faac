//! Transforms of the features, with a directory per method: `correlation` for `CorrelationRemover`,
//! `prototypes` for `PrototypeRepresentationLearner`, and `repair` for `DisparateImpactRemover` and
//! `DependenceRemover`.

pub mod correlation;
pub mod prototypes;
pub mod repair;
