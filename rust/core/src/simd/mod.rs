//! Vector arithmetic, written once and compiled for every instruction set.
//!
//! Kernels work on *panels*: column-major blocks of `f64`, with eight rows per [`Lanes`]. A *tile*
//! is the range of rows in one panel, and `len` is the length of each column, in `Lanes`.
//!
//! `panel` has the matrix products, `math` has `exp` and `ln`, and `sort` sorts integers.

pub mod math;
pub mod panel;
pub mod sort;

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytemuck::{Pod, Zeroable};
use fearless_simd::{Level, f64x8, prelude::*};

pub const LANES: usize = 8;

/// One column's values in eight consecutive rows: a cache line.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct Lanes(pub [f64; LANES]);

pub type Vector<S> = f64x8<S>;

impl Lanes {
    #[inline(always)]
    pub fn load<S: Simd>(&self, simd: S) -> Vector<S> {
        Vector::load_array_ref(simd, &self.0)
    }

    #[inline(always)]
    pub fn store<S: Simd>(&mut self, vector: Vector<S>) {
        vector.store_array(&mut self.0);
    }
}

#[inline(always)]
pub fn splat<S: Simd>(simd: S, value: f64) -> Vector<S> {
    Vector::splat(simd, value)
}

/// Sums the lanes pairwise.
#[inline(always)]
pub fn sum_lanes<S: Simd>(vector: Vector<S>) -> f64 {
    let (low, high) = vector.split();
    let (low, high) = (low + high).split();
    let pair = low + high;
    pair[0] + pair[1]
}

/// Returns the first lane of every vector, then the second, and so on. `N` is a power of two.
#[inline(always)]
pub fn transpose<S: Simd, V: SimdBase<S>, const N: usize>(mut vectors: [V; N]) -> [V; N] {
    for _ in 0..N.ilog2() {
        let previous = vectors;
        for pair in 0..N / 2 {
            (vectors[2 * pair], vectors[2 * pair + 1]) =
                previous[pair].interleave(previous[pair + N / 2]);
        }
    }
    vectors
}

/// Prefetches the cache line `bytes` past `start`. The address need not be valid.
#[inline(always)]
pub fn prefetch<T>(start: *const T, bytes: usize) {
    let _address = start.wrapping_byte_add(bytes);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has this instruction, and it never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch(_address.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
}

pub fn flatten(lanes: &[Lanes]) -> &[f64] {
    bytemuck::cast_slice(lanes)
}

pub fn flatten_mut(lanes: &mut [Lanes]) -> &mut [f64] {
    bytemuck::cast_slice_mut(lanes)
}

/// The instruction sets that this processor has, best first.
static LEVELS: LazyLock<Vec<(&str, Level)>> = LazyLock::new(|| {
    let best = Level::new();
    let levels: &[(_, Option<Level>)] = &[
        #[cfg(target_arch = "x86_64")]
        ("avx512", best.as_avx512().map(Level::Avx512)),
        #[cfg(target_arch = "x86_64")]
        ("avx2", best.as_avx2().map(Level::Avx2)),
        #[cfg(target_arch = "x86_64")]
        ("sse4.2", best.as_sse4_2().map(Level::Sse4_2)),
        #[cfg(target_arch = "aarch64")]
        ("neon", best.as_neon().map(Level::Neon)),
        ("baseline", Some(Level::baseline())),
    ];
    levels.iter().filter_map(|&(name, level)| Some((name, level?))).collect()
});
static LEVEL_INDEX: AtomicUsize = AtomicUsize::new(0);

pub fn get_level() -> Level {
    LEVELS[LEVEL_INDEX.load(Relaxed)].1
}

pub fn get_level_names() -> Vec<&'static str> {
    LEVELS.iter().map(|&(name, _)| name).collect()
}

/// Makes every kernel use one of [`get_level_names`], for tests and benchmarks.
pub fn set_level(name: &str) -> Option<()> {
    let index = LEVELS.iter().position(|&(level_name, _)| level_name == name)?;
    LEVEL_INDEX.store(index, Relaxed);
    Some(())
}
