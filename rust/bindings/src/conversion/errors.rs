//! Converts errors between the core and Python, and releases and acquires the GIL.

use evenhand_core::{Error, Result};
use pyo3::exceptions::{PyMemoryError, PyValueError};
use pyo3::prelude::*;

pyo3::create_exception!(evenhand._evenhand, NonFiniteError, PyValueError);

/// Runs `work` without the GIL.
pub fn run_detached<T: Send>(py: Python, work: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    py.detach(work).map_err(convert_error)
}

pub fn convert_error(error: Error) -> PyErr {
    match error {
        Error::Interrupted => Python::attach(PyErr::fetch),
        Error::NonFinite => NonFiniteError::new_err(error.to_string()),
        Error::OutOfMemory { .. } => PyMemoryError::new_err(error.to_string()),
        _ => PyValueError::new_err(error.to_string()),
    }
}

/// Calls Python from inside [`run_detached`]. An exception stays set on this thread while the core
/// returns `Error::Interrupted`, and [`convert_error`] then fetches it.
pub fn run_attached<T>(call: impl FnOnce(Python) -> PyResult<T>) -> Result<T> {
    Python::attach(|py| {
        call(py).map_err(|error| {
            error.restore(py);
            Error::Interrupted
        })
    })
}

pub fn is_signal_pending() -> bool {
    run_attached(|py| py.check_signals()).is_err()
}

pub fn parse_name<T: std::str::FromStr>(name: &str) -> PyResult<T> {
    name.parse().map_err(|_| PyValueError::new_err(format!("unknown metric name {name:?}")))
}
