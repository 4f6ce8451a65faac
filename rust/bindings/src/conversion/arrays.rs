//! Converts NumPy arrays to the core's views, and the core's results to NumPy arrays.

use evenhand_core::data::codes::{Codes, RawCodes};
use evenhand_core::data::table::{ArrayChunk, Table};
use evenhand_core::runtime::memory;
use ndarray::{ArrayView, ArrayViewMut, Axis, Dimension, Ix1, Ix2};
use numpy::prelude::*;
use numpy::{
    Element, PyArray, PyArray1, PyArray2, PyReadwriteArray, PyReadwriteArray2, PyUntypedArray,
};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyList;

use super::errors::convert_error;

pub type Vector<'py, T> = InputArray<'py, T, Ix1>;
pub type Matrix<'py, T> = InputArray<'py, T, Ix2>;
pub type FloatVector<'py> = Vector<'py, f64>;
pub type FloatVectorOutput<'py> = Bound<'py, PyArray1<f64>>;
pub type MatrixOutput<'py, T = f64> = Bound<'py, PyArray2<T>>;

pub fn create_matrix<T: Element>(
    py: Python,
    values: Vec<T>,
    shape: [usize; 2],
) -> PyResult<MatrixOutput<T>> {
    PyArray1::from_vec(py, values).reshape(shape)
}

pub fn as_optional_slice<'a, T: Element>(
    values: &'a Option<Vector<T>>,
) -> PyResult<Option<&'a [T]>> {
    values.as_ref().map(InputArray::as_slice).transpose()
}

/// rust-numpy divides strides by the size of an element, which is wrong for packed records.
fn has_valid_layout<T>(array: &Bound<PyUntypedArray>) -> bool {
    let mut axes = array.shape().iter().zip(array.strides());
    axes.all(|(&len, stride)| len < 2 || stride.unsigned_abs() % size_of::<T>() == 0)
        && array.is_aligned()
}

fn check_layout<T>(array: &Bound<PyUntypedArray>) -> PyResult<()> {
    if has_valid_layout::<T>(array) {
        Ok(())
    } else {
        Err(PyTypeError::new_err("expected an aligned array"))
    }
}

/// A read-only array whose alignment and strides have been checked.
///
/// Outputs are fresh arrays, so no mutable view of an input exists. rust-numpy's own tracking of
/// borrows would take much of a one-row call.
pub struct InputArray<'py, T, D>(Bound<'py, PyArray<T, D>>);

impl<'a, 'py, T: Element, D: Dimension> FromPyObject<'a, 'py> for InputArray<'py, T, D> {
    type Error = PyErr;

    fn extract(array: Borrowed<'a, 'py, PyAny>) -> PyResult<Self> {
        let array = array.cast::<PyArray<T, D>>()?.to_owned();
        if has_valid_layout::<T>(array.as_untyped()) {
            return Ok(Self(array));
        }
        // An array that was unpickled from a network buffer, as on Dask, may be unaligned.
        Ok(Self(array.call_method0("copy")?.cast_into()?))
    }
}

impl<T: Element, D: Dimension> InputArray<'_, T, D> {
    pub fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    pub fn view(&self) -> ArrayView<'_, T, D> {
        // SAFETY: the layout is sound, and nothing writes to an input.
        unsafe { self.0.as_array() }
    }

    /// Returns the elements in row-major order, or `TypeError` if the array is not C-contiguous.
    pub fn as_slice(&self) -> PyResult<&[T]> {
        if !self.0.is_c_contiguous() {
            return Err(PyTypeError::new_err("expected an array in C order"));
        }
        // SAFETY: as in `view`.
        Ok(unsafe { self.0.as_slice() }?)
    }
}

impl<D: Dimension> InputArray<'_, f64, D> {
    /// Copies the elements in row-major order.
    pub fn try_to_vec(&self) -> PyResult<Vec<f64>> {
        let view = self.view();
        let collect_strided = || memory::try_collect(view.iter().copied());
        view.as_slice().map_or_else(collect_strided, memory::try_copy).map_err(convert_error)
    }
}

#[expect(clippy::disallowed_methods)]
pub fn view_mut<'a, T: Element, D: Dimension>(
    array: &'a mut PyReadwriteArray<T, D>,
) -> PyResult<ArrayViewMut<'a, T, D>> {
    check_layout::<T>(array.as_untyped()).map(|()| array.as_array_mut())
}

#[derive(FromPyObject)]
pub struct TableArg<'py> {
    row_count: usize,
    /// Consecutive blocks of columns. Each is a list of row chunks.
    #[pyo3(from_py_with = extract_column_blocks)]
    column_blocks: Vec<Vec<Bound<'py, PyUntypedArray>>>,
    columns: Vec<usize>,
}

/// Casts to lists, which are several times faster to iterate than generic sequences.
fn extract_column_blocks<'py>(
    column_blocks: &Bound<'py, PyAny>,
) -> PyResult<Vec<Vec<Bound<'py, PyUntypedArray>>>> {
    let extract_chunks = |column_block: Bound<'py, PyAny>| {
        column_block.cast::<PyList>()?.iter().map(|chunk| Ok(chunk.cast_into()?)).collect()
    };
    column_blocks.cast::<PyList>()?.iter().map(extract_chunks).collect()
}

impl TableArg<'_> {
    pub fn view(&self) -> PyResult<Table<'_>> {
        let column_blocks =
            self.column_blocks.iter().map(|chunks| chunks.iter().map(borrow_chunk).collect());
        Table::new(self.row_count, column_blocks.collect::<PyResult<_>>()?, &self.columns)
            .map_err(convert_error)
    }
}

fn borrow_chunk<'a>(array: &'a Bound<PyUntypedArray>) -> PyResult<Box<dyn ArrayChunk + 'a>> {
    let dtype = array.dtype();
    macro_rules! return_if_dtype {
        ($($kind:literal $number:ty),*) => {$(
            // Compare kind and item size first: NumPy's own dtype comparison is slow on a mismatch.
            if (dtype.kind(), dtype.itemsize()) == ($kind, size_of::<$number>()) {
                check_layout::<$number>(array)?;
                // SAFETY: the layout was checked, and nothing writes to an input.
                return Ok(Box::new(unsafe {
                    match array.cast::<PyArray1<$number>>() {
                        Ok(vector) => vector.as_array().insert_axis(Axis(1)),
                        Err(_) => array.cast::<PyArray2<$number>>()?.as_array(),
                    }
                }));
            }
        )*};
    }
    return_if_dtype!(b'f' f64, b'f' f32, b'i' i64, b'i' i32, b'i' i16, b'i' i8);
    return_if_dtype!(b'u' u64, b'u' u32, b'u' u16, b'u' u8);
    Err(PyTypeError::new_err("expected a vector or matrix of real numbers"))
}

/// An array of either of two types. Unlike a derived enum, a mismatch builds no exception.
macro_rules! either_array {
    ($name:ident: $first:ident($first_type:ty), $second:ident($second_type:ty)) => {
        pub enum $name<'py> {
            $first($first_type),
            $second($second_type),
        }

        impl<'a, 'py> FromPyObject<'a, 'py> for $name<'py> {
            type Error = PyErr;

            fn extract(array: Borrowed<'a, 'py, PyAny>) -> PyResult<Self> {
                match array.extract() {
                    Ok(first) => Ok(Self::$first(first)),
                    Err(_) => Ok(Self::$second(array.extract()?)),
                }
            }
        }
    };
}

either_array!(OutArg: F64(PyReadwriteArray2<'py, f64>), F32(PyReadwriteArray2<'py, f32>));
either_array!(BinaryLabelsArg: I64(Vector<'py, i64>), U8(Vector<'py, u8>));
either_array!(RawCodesArg: U8(Vector<'py, u8>), U32(Vector<'py, u32>));
either_array!(RawCodesOutArg: U8(numpy::PyReadwriteArray1<'py, u8>), U32(numpy::PyReadwriteArray1<'py, u32>));

/// Runs `$work` without the GIL, with `$out` as a mutable view of whichever type it has.
macro_rules! write_detached {
    ($py:expr, $out:ident => $work:expr) => {
        match $out {
            $crate::conversion::arrays::OutArg::F64(mut array) => {
                let $out = $crate::conversion::arrays::view_mut(&mut array)?;
                $crate::conversion::errors::run_detached($py, || $work)
            }
            $crate::conversion::arrays::OutArg::F32(mut array) => {
                let $out = $crate::conversion::arrays::view_mut(&mut array)?;
                $crate::conversion::errors::run_detached($py, || $work)
            }
        }
    };
}
pub(crate) use write_detached;

#[derive(FromPyObject)]
pub struct CodesArg<'py> {
    raw: RawCodesArg<'py>,
    map: Vec<u32>,
    category_count: usize,
}

impl CodesArg<'_> {
    pub fn view(&self) -> PyResult<Codes<'_>> {
        let raw = match &self.raw {
            RawCodesArg::U8(raw) => RawCodes::U8(raw.as_slice()?),
            RawCodesArg::U32(raw) => RawCodes::U32(raw.as_slice()?),
        };
        Ok(Codes::new(raw, &self.map, self.category_count))
    }
}
