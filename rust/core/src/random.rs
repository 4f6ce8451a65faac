//! Stateless random numbers: each is a hash of a seed and a row's key.
//!
//! Seeded results must be identical in every release, so these hashes must not change.

use unicode_normalization::{UnicodeNormalization, is_nfc};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::Result;
use crate::runtime::parallel;

const BLOCK_ROWS: usize = 1 << 15;

/// Maps each random key to a uniform variate.
#[derive(Clone, Copy)]
pub struct UniformSampler(u64);

impl UniformSampler {
    pub fn new(seed: u64) -> Self {
        // Without this hash, adjacent seeds would give the same variates to adjacent keys.
        Self(xxh3_64(&seed.to_le_bytes()))
    }

    /// Returns a sampler whose seed also depends on `content`.
    pub fn reseed_with(self, content: &[f64]) -> Self {
        Self(xxh3_64_with_seed(bytemuck::cast_slice(content), self.0))
    }

    /// Returns the variate of `key`, in `[0, 1)`.
    #[inline(always)]
    pub fn draw_uniform(self, key: u64) -> f64 {
        let bits = xxh3_64_with_seed(&key.to_le_bytes(), self.0) >> 11;
        bits as i64 as f64 / (1u64 << 53) as f64
    }

    /// Writes 1 with each row's probability, else 0. Without `keys`, a row's key is its index.
    pub fn draw_bernoulli(
        self,
        probabilities: &[f64],
        keys: Option<&[u64]>,
        out: &mut [u8],
    ) -> Result<()> {
        let blocks = parallel::split_range(0..probabilities.len(), BLOCK_ROWS)
            .zip(out.chunks_mut(BLOCK_ROWS));
        parallel::for_each(blocks, |(): &mut (), (rows, out)| {
            for (row, out) in rows.zip(out) {
                let key = keys.map_or(row as u64, |keys| keys[row]);
                *out = u8::from(self.draw_uniform(key) < probabilities[row]);
            }
            Ok(())
        })
    }
}

/// Hashes a row's next `value` into the `key` of its previous values.
#[inline(always)]
pub fn extend_key(key: u64, value: f64) -> u64 {
    // The key must not depend on the sign of a zero or the payload of a NaN.
    let bits = if value.is_nan() { u64::MAX } else { (value + 0.0).to_bits() };
    xxh3_64_with_seed(&bits.to_le_bytes(), key)
}

/// Hashes a string id, trimmed and normalized to NFC. Returns `None` if it is blank.
pub fn hash_text(text: &str) -> Option<u64> {
    let text = text.trim();
    if text.is_empty() {
        None
    } else if text.is_ascii() || is_nfc(text) {
        Some(xxh3_64(text.as_bytes()))
    } else {
        Some(xxh3_64(text.nfc().collect::<String>().as_bytes()))
    }
}

/// Fills `keys` with the hash of each row's string. Returns false if any string is blank.
pub fn hash_texts<'a>(
    get_text: impl Fn(usize) -> &'a str + Sync,
    keys: &mut [u64],
) -> Result<bool> {
    let row_count = keys.len();
    let blocks = parallel::split_range(0..row_count, BLOCK_ROWS).zip(keys.chunks_mut(BLOCK_ROWS));
    let is_block_complete = parallel::map(blocks, row_count, |(rows, keys)| {
        Ok(rows
            .zip(keys)
            .all(|(row, key)| hash_text(get_text(row)).map(|hash| *key = hash).is_some()))
    })?;
    Ok(!is_block_complete.contains(&false))
}
