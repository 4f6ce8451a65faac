//! Decisions that meet a bound between groups without knowing any row's group.
//!
//! A row is selected if `margin - terms . multipliers - intercept > 0`. There is one constraint
//! term for each bounded rate and group: the modeled probability that the row counts in that
//! group's rate. The objective is the sum of the selected rows' margins. The rates are those of the
//! true groups.
//!
//! `rows` evaluates a rule, `constraints` measures its violation, `newton` solves approximately,
//! and `line_search` restores feasibility.

mod constraints;
mod line_search;
mod newton;
mod rows;
mod search;

pub use constraints::Constraints;
pub use rows::ValidationRows;
pub use search::solve_multipliers;
