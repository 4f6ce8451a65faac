//! Copies a table of any layout to a float array.

use pyo3::prelude::*;

use crate::conversion::arrays::{OutArg, TableArg, write_detached};

#[pyfunction]
pub fn copy_table(py: Python, table: TableArg, out: OutArg) -> PyResult<()> {
    let table = table.view()?;
    write_detached!(py, out => table.map_rows(out, 0, |_, _, _| ()))
}
