//! Bindings of the core's `postprocessing`: a module per method, and the decision boundary.

pub mod boundary;
pub mod group_blind;
pub mod reject_option;
pub mod threshold_optimizer;
