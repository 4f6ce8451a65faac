//! A decision rule for each group (Hardt, Price and Srebro, 2016): sort once, solve many times.
//!
//! `search` is the entry point. `randomized` solves on each group's `hull`. `deterministic`,
//! `budget_pair` and `budget_many` solve over each group's `candidates`. `group` evaluates one
//! threshold, and `rule` applies the result.

mod budget_many;
mod budget_pair;
mod candidates;
mod deterministic;
mod group;
mod hull;
mod randomized;
mod rule;
mod search;

pub use group::Threshold;
pub use rule::{MAX_THRESHOLDS, ThresholdMixture, compute_probabilities};
pub use search::{Column, Objective, ThresholdSearch, ThresholdSearchOptions};
