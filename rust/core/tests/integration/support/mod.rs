//! Test support: runs a check at every SIMD level, and generates its data.

pub mod dataset;

use std::sync::{Mutex, PoisonError};

use evenhand_core::data::codes::{Codes, RawCodes};
use evenhand_core::data::table::Table;
use evenhand_core::postprocessing::boundary::DecisionBoundary;
use evenhand_core::runtime::parallel::set_thread_count;
use evenhand_core::simd::{get_level_names, set_level};
use ndarray::{Array2, ArrayView2};
use num_traits::AsPrimitive;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Lengths within a vector, around its end, and beyond one parallel block.
pub const LENGTHS: [usize; 6] = [1, 7, 8, 9, 301, 33_003];

pub const BOUNDARY: DecisionBoundary =
    DecisionBoundary { is_probability: true, cutoff: 0.5, tie_is_positive: false };

/// Runs `check` at each level that the processor has, on one thread and on three.
pub fn run_at_every_level(check: impl Fn()) {
    // The level is global, and tests run concurrently.
    static LEVEL_LOCK: Mutex<()> = Mutex::new(());
    let _turn = LEVEL_LOCK.lock().unwrap_or_else(PoisonError::into_inner);
    let levels = get_level_names();
    assert_eq!(
        levels.contains(&"neon"),
        cfg!(target_arch = "aarch64"),
        "available levels: {levels:?}"
    );
    for level in levels {
        set_level(level).unwrap();
        for thread_count in [1, 3] {
            println!("level {level}, threads {thread_count}");
            set_thread_count(thread_count);
            check();
        }
    }
}

fn generate_bits(seed: u64, count: usize) -> impl Iterator<Item = u64> {
    (0..count as u64).map(move |index| xxh3_64_with_seed(&index.to_le_bytes(), seed))
}

/// Numbers in [0, 1).
pub fn generate_uniform(seed: u64, count: usize) -> Vec<f64> {
    generate_bits(seed, count).map(|bits| (bits >> 11) as f64 / (1_u64 << 53) as f64).collect()
}

pub fn generate_integers(seed: u64, count: usize, upper_bound: u8) -> Vec<u8> {
    generate_bits(seed, count).map(|bits| (bits % u64::from(upper_bound)) as u8).collect()
}

/// Numbers in [-1, 1), in C order.
pub fn generate_matrix(seed: u64, row_count: usize, width: usize) -> Array2<f64> {
    Array2::from_shape_vec((row_count, width), generate_uniform(seed, row_count * width)).unwrap()
        * 2.0
        - 1.0
}

pub fn make_table<T: AsPrimitive<f64> + Sync>(view: ArrayView2<'_, T>) -> Table<'_> {
    let columns = Vec::from_iter(0..view.ncols());
    Table::new(view.nrows(), vec![vec![Box::new(view)]], &columns).unwrap()
}

/// Returns codes with the identity map.
pub fn make_codes(raw: &[u8], count: usize) -> Codes<'_> {
    Codes::new(RawCodes::U8(raw), &[], count)
}

#[track_caller]
pub fn assert_close<'a>(
    actual: impl IntoIterator<Item = &'a f64>,
    expected: impl IntoIterator<Item = &'a f64>,
    tolerance: f64,
) {
    let actual = Vec::from_iter(actual);
    let expected = Vec::from_iter(expected);
    assert_eq!(actual.len(), expected.len());
    for (index, (actual, expected)) in actual.into_iter().zip(expected).enumerate() {
        let max_error = tolerance * expected.abs().max(1.0);
        assert!((actual - expected).abs() <= max_error, "item {index} is {actual}, not {expected}");
    }
}
