//! Process resources: `memory` allocates fallibly, and `parallel` runs ordered, interruptible
//! folds.

pub mod memory;
pub mod parallel;
