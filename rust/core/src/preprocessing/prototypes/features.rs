//! The dense or sparse input of the prototype learner.

use super::sparse::CsrMatrix;
use crate::data::table::Table;

/// The feature matrix, in the caller's format.
pub enum Features<'a> {
    Dense(Table<'a>),
    Sparse(CsrMatrix<'a>),
}

impl Features<'_> {
    pub fn width(&self) -> usize {
        match self {
            Self::Dense(table) => table.width,
            Self::Sparse(sparse) => sparse.width(),
        }
    }
}
