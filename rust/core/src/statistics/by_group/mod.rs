//! The kernels of `MetricFrame`: sums of losses, areas under curves, grouping of rows, and
//! aggregation across groups.

pub mod aggregate;
pub mod gather;
pub mod losses;
pub mod ranking;
