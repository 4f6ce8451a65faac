//! Borrows a column of Arrow strings through the Arrow PyCapsule interface.

use arrow_array::RecordBatch;
use arrow_array::ffi_stream::RecordBatchStreamReader;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

/// A table that exports itself as one chunk of one column.
pub struct TextArg(pub RecordBatch);

impl<'a, 'py> FromPyObject<'a, 'py> for TextArg {
    type Error = PyErr;

    fn extract(table: Borrowed<'a, 'py, PyAny>) -> PyResult<Self> {
        let capsule = table.call_method0("__arrow_c_stream__")?.cast_into::<PyCapsule>()?;
        let stream = capsule.pointer_checked(Some(c"arrow_array_stream"))?;
        // SAFETY: by the Arrow PyCapsule interface, a capsule of this name holds an
        // ArrowArrayStream.
        let reader = unsafe { RecordBatchStreamReader::from_raw(stream.as_ptr().cast()) };
        let batches: Result<Vec<RecordBatch>, _> = reader.and_then(Iterator::collect);
        let batches = batches.map_err(|error| PyValueError::new_err(error.to_string()))?;
        let single_batch = <[_; 1]>::try_from(batches).map(|[batch]| Self(batch));
        single_batch.map_err(|_| PyValueError::new_err("expected a single chunk"))
    }
}

/// Evaluates `$work` with `$text` bound to a function from a row index to its string. A null maps
/// to the empty string.
macro_rules! with_text {
    ($table:expr, $text:ident => $work:expr) => {{
        use arrow_array::{Array, cast::AsArray};
        macro_rules! run_with {
            ($strings:ident) => {{
                let $text = |row| if $strings.is_null(row) { "" } else { $strings.value(row) };
                $work
            }};
        }
        let column = $table.0.column(0);
        if let Some(strings) = column.as_string_view_opt() {
            run_with!(strings)
        } else if let Some(strings) = column.as_string_opt::<i64>() {
            run_with!(strings)
        } else if let Some(strings) = column.as_string_opt::<i32>() {
            run_with!(strings)
        } else {
            Err(pyo3::exceptions::PyTypeError::new_err("expected a column of strings"))
        }
    }};
}
pub(crate) use with_text;
