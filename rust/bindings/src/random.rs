//! Bernoulli draws, and the random keys of rows.

use evenhand_core::random::{UniformSampler, hash_text, hash_texts};
use numpy::PyReadwriteArray1;
use pyo3::prelude::*;
use pyo3::types::{PyInt, PyString};

use crate::conversion::arrays::{FloatVector, Vector, as_optional_slice};
use crate::conversion::errors::run_detached;
use crate::conversion::text::{TextArg, with_text};

#[pyfunction]
#[pyo3(name = "flip_coins")]
pub fn draw_bernoulli(
    py: Python,
    probabilities: FloatVector,
    scores: FloatVector,
    seed: u64,
    keys: Option<Vector<u64>>,
    mut out: PyReadwriteArray1<u8>,
) -> PyResult<()> {
    let probabilities = probabilities.as_slice()?;
    let scores = scores.as_slice()?;
    let keys = as_optional_slice(&keys)?;
    let out = out.as_slice_mut()?;
    run_detached(py, || {
        let sampler = match keys {
            Some(_) => UniformSampler::new(seed),
            None => UniformSampler::new(seed).reseed_with(scores).reseed_with(probabilities),
        };
        sampler.draw_bernoulli(probabilities, keys, out)
    })
}

#[pyfunction]
#[pyo3(name = "text_id_keys")]
pub fn hash_text_ids(py: Python, ids: TextArg, mut out: PyReadwriteArray1<u64>) -> PyResult<bool> {
    let out = out.as_slice_mut()?;
    with_text!(ids, text => run_detached(py, || hash_texts(text, out)))
}

#[pyfunction]
#[pyo3(name = "id_keys")]
pub fn hash_ids(
    ids: Vector<Py<PyAny>>,
    as_id: Bound<PyAny>,
    mut out: PyReadwriteArray1<u64>,
) -> PyResult<()> {
    let hash_id = |id: &Bound<PyAny>| match id.cast::<PyString>() {
        Ok(text) => text.to_str().ok().and_then(hash_text),
        Err(_) => id.cast::<PyInt>().ok()?.extract::<i64>().ok().map(i64::cast_unsigned),
    };
    for (id, out) in ids.view().iter().zip(out.as_slice_mut()?) {
        let id = id.bind(as_id.py());
        *out = match hash_id(id) {
            Some(key) => key,
            None => hash_id(&as_id.call1((id,))?).expect("as_id must return str or int"),
        };
    }
    Ok(())
}
