//! Bindings of the core's `data`: copying tables and factorizing columns.

pub mod factorize;
pub mod table;
