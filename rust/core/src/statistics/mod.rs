//! Statistics by group.
//!
//! `confusion` counts rows, `rates` defines each rate and bias metric on those counts, and
//! `interval` has their confidence intervals. `sorted` sorts scores once for any number of sweeps.
//! `by_group` has the kernels of `MetricFrame`.

pub mod by_group;
pub mod confusion;
pub mod interval;
pub mod rates;
pub mod sorted;
