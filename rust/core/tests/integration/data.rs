//! Reading and writing tables, and factorizing columns.

use evenhand_core::Error;
use evenhand_core::data::factorize::{factorize, factorize_small_integers};
use evenhand_core::data::table::{ArrayChunk, OutputFloat, Table};
use ndarray::{Array2, ArrayView2, Axis, ShapeBuilder, s};

use crate::support::{LENGTHS, generate_integers, generate_matrix, make_table, run_at_every_level};

fn copy_table<T: OutputFloat>(table: &Table, fortran: bool) -> Result<Array2<T>, Error> {
    let mut out = Array2::from_elem((table.row_count, table.width).set_f(fortran), T::nan());
    table.map_rows(out.view_mut(), 0, |_, _, _| ()).map(|()| out)
}

#[track_caller]
fn assert_table_equals(table: &Table, expected: ArrayView2<f64>) {
    for fortran in [false, true] {
        assert_eq!(copy_table::<f64>(table, fortran).unwrap(), expected);
        assert_eq!(copy_table::<f32>(table, fortran).unwrap(), expected.mapv(|value| value as f32));
    }
}

#[test]
fn table_reads_and_writes_any_layout() {
    run_at_every_level(|| {
        for (row_count, width) in [(1, 1), (7, 3), (8, 4), (9, 5), (31, 8), (531, 13), (8400, 4)] {
            let c_order = generate_matrix(0, row_count, width);
            let transposed = generate_matrix(1, width, row_count);
            let (reversed, strided) = (c_order.slice(s![..;-1, ..]), c_order.slice(s![..;2, ..;2]));
            for view in [c_order.view(), transposed.t(), reversed, strided] {
                assert_table_equals(&make_table(view), view);
            }
        }
    });
}

#[test]
fn table_converts_other_dtypes() {
    run_at_every_level(|| {
        let c_order = generate_matrix(0, 77, 6);
        let transposed = generate_matrix(1, 6, 77);
        for view in [c_order.view(), transposed.t()] {
            let floats = view.mapv(|value| value as f32);
            let longs = view.mapv(|value| (value * 1e18) as i64);
            let bytes = view.mapv(|value| (value.abs() * 256.0) as u8);
            assert_table_equals(&make_table(floats.view()), floats.mapv(f64::from).view());
            assert_table_equals(&make_table(longs.view()), longs.mapv(|value| value as f64).view());
            assert_table_equals(&make_table(bytes.view()), bytes.mapv(f64::from).view());
        }
    });
}

#[test]
fn table_joins_chunks_and_selects_columns() {
    run_at_every_level(|| {
        let values = generate_matrix(0, 600, 11);
        let columns = [9, 0, 4, 5, 2, 10];
        let column_blocks = [(0..6, 203), (6..11, 16)].map(|(columns, cut)| {
            let (top, bottom) = values.slice(s![.., columns]).split_at(Axis(0), cut);
            vec![Box::new(top) as Box<dyn ArrayChunk>, Box::new(bottom)]
        });
        let joined = Table::new(600, column_blocks.into(), &columns).unwrap();
        assert_table_equals(&joined, values.select(Axis(1), &columns).view());
    });
}

#[test]
fn map_rows_rejects_an_unrepresentable_value_in_any_lane() {
    run_at_every_level(|| {
        for invalid in [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 1e39] {
            for position in ndarray::indices((19, 5)) {
                let mut values = generate_matrix(0, 19, 5);
                values[position] = invalid;
                assert_eq!(
                    copy_table::<f32>(&make_table(values.view()), false),
                    Err(Error::NonFinite)
                );
                assert_eq!(
                    copy_table::<f64>(&make_table(values.view()), false).is_ok(),
                    invalid.is_finite()
                );
            }
        }
    });
}

#[test]
fn factorize_gives_one_code_per_distinct_key() {
    run_at_every_level(|| {
        for row_count in LENGTHS {
            let keys = generate_integers(0, row_count, 200);
            let mut codes = vec![0_u32; row_count];
            let representatives = factorize(|row| u64::from(keys[row]) << 20, &mut codes, 200);
            let representatives = representatives.unwrap().unwrap();
            let decoded =
                Vec::from_iter(codes.iter().map(|&index| keys[representatives[index as usize]]));
            assert_eq!(decoded, keys);
            assert_eq!(representatives.len(), (0..200).filter(|key| keys.contains(key)).count());
        }
    });
}

fn check_small_integers<const N: usize>() {
    for row_count in LENGTHS {
        let keys = generate_integers(0, row_count, 255);
        let mut records = vec![[0; N]; row_count];
        records.iter_mut().zip(&keys).for_each(|(record, &key)| record[0] = key);
        let mut codes = vec![0; row_count];
        let representatives = factorize_small_integers(&records, &mut codes).unwrap().unwrap();
        assert_eq!(codes, keys);
        assert!(keys.iter().all(|&key| keys[representatives[usize::from(key)]] == key));
        if N > 1 {
            records[row_count / 2][N - 1] = 1;
            assert_eq!(factorize_small_integers(&records, &mut codes), Ok(None));
        }
    }
}

#[test]
fn factorize_small_integers_uses_values_as_codes() {
    run_at_every_level(|| {
        check_small_integers::<1>();
        check_small_integers::<2>();
        check_small_integers::<4>();
        check_small_integers::<8>();
    });
}
