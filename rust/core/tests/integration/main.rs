//! Tests of the core's public interface, at every SIMD level. The modules follow the crate's.

mod data;
mod postprocessing;
mod preprocessing;
mod statistics;
mod support;
