//! `exp` and `ln` on vectors, over the ranges that the prototype learner needs.

use std::f64::consts::{FRAC_1_SQRT_2, LOG2_E};

use fearless_simd::prelude::*;

use super::{Vector, splat};

/// ln 2 in two parts. The first has trailing zeros, so its product with an exponent is exact.
const LN_2: [f64; 2] = [0.693_147_180_369_123_8, 1.908_214_929_270_587_7e-10];
/// Adding this rounds to an integer, which is then in the low bits of the mantissa.
const ROUNDING_OFFSET: f64 = (3u64 << 51) as f64;
/// Below this, `exp` is 0. That keeps slow subnormal numbers out of later products.
const UNDERFLOW: f64 = -300.0;

/// `1/2!, 1/3!, ...`
const EXP_SERIES: [f64; 11] = {
    let mut terms = [0.0; 11];
    let mut index = 0;
    let mut factorial = 1.0;
    while index < terms.len() {
        factorial *= (index + 2) as f64;
        terms[index] = 1.0 / factorial;
        index += 1;
    }
    terms
};

/// `2/3, 2/5, ...`
const LN_SERIES: [f64; 9] = {
    let mut terms = [0.0; 9];
    let mut index = 0;
    while index < terms.len() {
        terms[index] = 2.0 / (2 * index + 3) as f64;
        index += 1;
    }
    terms
};

/// Evaluates a polynomial of 9 to 11 terms by Estrin's scheme, which has short dependency chains.
#[inline(always)]
fn evaluate_polynomial<S: Simd, const N: usize>(x: Vector<S>, terms: &[f64; N]) -> Vector<S> {
    let x2 = x * x;
    let simd = x.simd;
    let x4 = x2 * x2;
    let mut pairs = [splat(simd, terms[N - 1]); 6];
    for pair in 0..N / 2 {
        pairs[pair] = x.mul_add(terms[2 * pair + 1], terms[2 * pair]);
    }
    let high = if N > 10 { pairs[5].mul_add(x2, pairs[4]) } else { pairs[4] };
    let low = pairs[1].mul_add(x2, pairs[0]);
    let middle = pairs[3].mul_add(x2, pairs[2]);
    high.mul_add(x4, middle).mul_add(x4, low)
}

/// `exp(x)` for `x <= 0`.
#[inline(always)]
pub fn exp<S: Simd>(x: Vector<S>) -> Vector<S> {
    // x = n ln 2 + r, so exp(x) is exp(r) with n added to its exponent.
    let rounded = x.mul_add(LOG2_E, ROUNDING_OFFSET);
    let n = rounded - ROUNDING_OFFSET;
    let r = n.mul_add(-LN_2[1], n.mul_add(-LN_2[0], x));
    let series = evaluate_polynomial(r, &EXP_SERIES).mul_add(r * r, r + 1.0);
    let scaled = Vector::from_bits(series.to_bits() + (rounded.to_bits() << 52));
    x.simd_lt(UNDERFLOW).select(splat(x.simd, 0.0), scaled)
}

/// `ln(x)` for normal `0 < x <= 1`.
#[inline(always)]
pub fn ln<S: Simd>(x: Vector<S>) -> Vector<S> {
    // x = 2^n m with m between 1/sqrt(2) and sqrt(2), and ln m = 2 atanh((m - 1) / (m + 1)).
    let biased = (x.to_bits() + (1f64.to_bits() - FRAC_1_SQRT_2.to_bits())) >> 52;
    let m = Vector::<S>::from_bits(x.to_bits() + 1f64.to_bits() - (biased << 52));
    let n = Vector::<S>::from_bits(biased + ROUNDING_OFFSET.to_bits()) - (ROUNDING_OFFSET + 1023.0);
    let s = (m - 1.0) / (m + 1.0);
    let series = evaluate_polynomial(s * s, &LN_SERIES).mul_add(s * s * s, s + s);
    n.mul_add(LN_2[0], n.mul_add(LN_2[1], series))
}

#[cfg(test)]
mod tests {
    use fearless_simd::dispatch;

    use super::*;
    use crate::simd::LEVELS;

    #[test]
    fn exp_and_ln_are_within_three_ulps_at_every_level() {
        for &(name, level) in LEVELS.iter() {
            for step in 0..20_000 {
                let x = -299.0 * (f64::from(step) / 20_000.0).powi(3);
                let (power, logarithm) = dispatch!(level, simd => {
                    (exp(splat(simd, x))[0], ln(splat(simd, x.exp()))[0])
                });
                assert!(power.to_bits().abs_diff(x.exp().to_bits()) <= 3, "{name}: exp({x})");
                let ulps = logarithm.to_bits().abs_diff(x.exp().ln().to_bits());
                assert!(ulps <= 3, "{name}: ln(exp({x}))");
            }
            assert_eq!(dispatch!(level, simd => exp(splat(simd, -1e300))[0]), 0.0);
        }
    }
}
