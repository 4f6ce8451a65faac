//! Bindings of the core's `statistics`: confusion counts and rates, and `MetricFrame`'s kernels.

pub mod by_group;
pub mod confusion;
