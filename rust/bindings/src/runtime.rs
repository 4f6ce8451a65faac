//! Threads and instruction sets.

use evenhand_core::runtime::parallel;
use evenhand_core::simd;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

#[pyfunction]
pub fn get_threads() -> usize {
    parallel::get_thread_count()
}

#[pyfunction]
pub fn set_threads(count: usize) {
    parallel::set_thread_count(count);
}

#[pyfunction]
#[pyo3(name = "simd_levels")]
pub fn get_simd_levels() -> Vec<&'static str> {
    simd::get_level_names()
}

#[pyfunction]
pub fn set_simd_level(name: &str) -> PyResult<()> {
    simd::set_level(name)
        .ok_or_else(|| PyValueError::new_err(format!("this processor has no SIMD level {name:?}")))
}
