//! Decision rules on a model's scores, with a module per method: `threshold_optimizer` for
//! `ThresholdOptimizer`, `reject_option` for `FairnessThresholder`, and `group_blind` for
//! `GroupBlindOptimizer`.
//!
//! They share `boundary` (the baseline decisions), `apply` and `sampling`.

mod apply;
pub mod boundary;
pub mod group_blind;
pub mod reject_option;
mod sampling;
pub mod threshold_optimizer;
