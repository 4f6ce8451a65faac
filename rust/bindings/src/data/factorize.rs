//! Factorizes NumPy, Arrow and object columns into category codes.

use evenhand_core::data::factorize::{
    Key, factorize, factorize_small_integers, look_up_cached, widen_to_u64,
};
use numpy::PyReadwriteArray1;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyFloat, PyString};

use crate::conversion::arrays::{RawCodesOutArg, Vector};
use crate::conversion::errors::run_detached;
use crate::conversion::text::{TextArg, with_text};

/// The index of one row for each code, or `None` if there are more than `limit` codes.
type RepresentativeRows = PyResult<Option<Vec<usize>>>;

fn factorize_keys<K: Key>(
    py: Python,
    get_key: impl Fn(usize) -> K + Send + Sync,
    out: RawCodesOutArg,
    limit: usize,
) -> RepresentativeRows {
    match out {
        RawCodesOutArg::U8(mut out) => {
            let out = out.as_slice_mut()?;
            run_detached(py, || factorize(get_key, out, limit.min(256)))
        }
        RawCodesOutArg::U32(mut out) => {
            let out = out.as_slice_mut()?;
            run_detached(py, || factorize(get_key, out, limit))
        }
    }
}

#[pyfunction]
pub fn factorize_records(
    py: Python,
    bytes: Vector<u8>,
    size: usize,
    out: RawCodesOutArg,
    limit: usize,
) -> RepresentativeRows {
    fn factorize_words<const N: usize>(
        py: Python,
        bytes: &[u8],
        mut out: RawCodesOutArg,
        limit: usize,
    ) -> RepresentativeRows {
        let records = bytes.as_chunks::<N>().0;
        if let RawCodesOutArg::U8(codes) = &mut out {
            let codes = codes.as_slice_mut()?;
            if let Some(rows) = run_detached(py, || factorize_small_integers(records, codes))? {
                return Ok(Some(rows));
            }
        }
        factorize_keys(py, |row| widen_to_u64(records[row]), out, limit)
    }
    let bytes = bytes.as_slice()?;
    match size {
        1 => factorize_words::<1>(py, bytes, out, limit),
        2 => factorize_words::<2>(py, bytes, out, limit),
        4 => factorize_words::<4>(py, bytes, out, limit),
        8 => factorize_words::<8>(py, bytes, out, limit),
        _ => factorize_keys(py, |row| &bytes[row * size..][..size], out, limit),
    }
}

#[pyfunction]
pub fn factorize_arrow_strings(
    py: Python,
    table: TextArg,
    out: RawCodesOutArg,
    limit: usize,
) -> RepresentativeRows {
    with_text!(table, text => factorize_keys(py, |row| text(row).as_bytes(), out, limit))
}

#[pyfunction]
pub fn factorize_objects(
    py: Python,
    objects: Vector<Py<PyAny>>,
    convert_value: Bound<PyAny>,
    mut out: PyReadwriteArray1<u32>,
    limit: usize,
) -> RepresentativeRows {
    let codes = PyDict::new(py);
    let mut rows = Vec::new();
    let none_object = py.None().into_bound(py);
    let mut look_up_code = |object: &Bound<PyAny>, row| {
        // NaN is unequal to itself, so each NaN would get a separate code.
        let is_nan = object.cast::<PyFloat>().is_ok_and(|number| number.value().is_nan());
        let key = if is_nan { &none_object } else { object };
        if let Ok(Some(code)) = codes.get_item(key) {
            return code.extract();
        }
        // The key is new, or must be normalized first, like a tensor or a tuple that contains NaN.
        let key = if key.is_exact_instance_of::<PyString>() {
            key
        } else {
            &convert_value.call1((key,))?
        };
        if let Some(code) = codes.get_item(key)? {
            return code.extract();
        }
        codes.set_item(key, rows.len())?;
        rows.push(row);
        Ok(rows.len() as u32 - 1)
    };
    // Dict lookups are slow, so recent codes are cached by object address and by string value.
    let mut text_cache = [None; 256];
    let mut address_cache = [None; 256];
    let objects = objects.view();
    for (row, (object, code)) in objects.iter().zip(out.as_slice_mut()?).enumerate() {
        let object = object.bind(py);
        let address = object.as_ptr().addr() as u64;
        *code = look_up_cached(&mut address_cache, address, || {
            match object.cast_exact::<PyString>().ok().and_then(|text| text.to_str().ok()) {
                Some(text) => {
                    look_up_cached(&mut text_cache, text.as_bytes(), || look_up_code(object, row))
                }
                None => look_up_code(object, row),
            }
        })?;
        if *code as usize >= limit {
            return Ok(None);
        }
        if row % (1 << 20) == 0 {
            py.check_signals()?;
        }
    }
    Ok(Some(rows))
}
