//! Factorization: assigns a category code to each distinct value of a column.

use std::hash::Hash;
use std::sync::Mutex;

use fearless_simd::dispatch;
use foldhash::HashMap;
use num_traits::AsPrimitive;

use crate::runtime::{memory, parallel};
use crate::simd::get_level;
use crate::{Error, Result};

const BLOCK_ROWS: usize = 1 << 15;

/// A value that is compared bit for bit.
pub trait Key: Copy + Eq + Hash + Send {
    /// A cheap hash. Keys that collide are only slower.
    fn compute_digest(self) -> u64;

    /// Returns the key's index in a cache of 256 entries.
    #[inline(always)]
    fn compute_cache_index(self) -> usize {
        (self.compute_digest().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as usize
    }
}

impl Key for u64 {
    fn compute_digest(self) -> u64 {
        self
    }
}

impl Key for &[u8] {
    #[inline(always)]
    fn compute_digest(self) -> u64 {
        match (self.first_chunk(), self.last_chunk()) {
            (Some(&first), Some(&last)) => {
                let middle = self[(self.len() - 8) / 2..].first_chunk().copied().unwrap_or(first);
                let [first, middle, last] = [first, middle, last].map(u64::from_le_bytes);
                first ^ middle.rotate_left(13) ^ last.rotate_left(23)
            }
            _ => self.iter().fold(0, |digest, &byte| digest << 8 | u64::from(byte)),
        }
    }
}

/// Returns the code of `key` from `cache`, or calls `look_up` on a cache miss.
#[inline(always)]
pub fn look_up_cached<K: Key, E>(
    cache: &mut [Option<(K, u32)>; 256],
    key: K,
    look_up: impl FnOnce() -> std::result::Result<u32, E>,
) -> std::result::Result<u32, E> {
    match &mut cache[key.compute_cache_index()] {
        Some((recent, code)) if *recent == key => Ok(*code),
        slot => Ok(slot.insert((key, look_up()?)).1),
    }
}

/// One thread's copy of the entries that it has read from the shared dictionary.
struct LocalDictionary<K> {
    recent: [Option<(K, u32)>; 256],
    codes: HashMap<K, u32>,
}

impl<K: Copy> Default for LocalDictionary<K> {
    fn default() -> Self {
        Self { recent: [None; 256], codes: HashMap::default() }
    }
}

/// Writes equal `codes` for equal keys, and returns one row index for each code. Returns `None` if
/// there are more than `max_codes` distinct keys.
///
/// Which key gets which code depends on the timing of threads, so callers sort the values.
pub fn factorize<K: Key, Code: Copy + Send + 'static>(
    get_key: impl Fn(usize) -> K + Sync,
    codes: &mut [Code],
    max_codes: usize,
) -> Result<Option<Vec<usize>>>
where
    u32: AsPrimitive<Code>,
{
    let shared = Mutex::new((HashMap::<K, u32>::default(), Vec::new()));
    let insert_shared = |key: K, row: usize| {
        let (dictionary, rows) = &mut *parallel::lock(&shared);
        if let Some(&code) = dictionary.get(&key) {
            return Ok(code);
        }
        if rows.len() >= max_codes {
            return Err(Error::TooManyValues);
        }
        let code = rows.len() as u32;
        memory::try_push(rows, row)?;
        memory::try_insert(dictionary, key, code).map(|()| code)
    };
    let blocks = codes.chunks_mut(BLOCK_ROWS).enumerate();
    let result = parallel::for_each(blocks, |local: &mut LocalDictionary<K>, (block, codes)| {
        for (row, code) in (block * BLOCK_ROWS..).zip(codes) {
            let key = get_key(row);
            let look_up = || match local.codes.get(&key) {
                Some(&code) => Ok(code),
                None => {
                    let code = insert_shared(key, row)?;
                    memory::try_insert(&mut local.codes, key, code).map(|()| code)
                }
            };
            *code = look_up_cached::<K, Error>(&mut local.recent, key, look_up)?.as_();
        }
        Ok(())
    });
    catch_too_many_values(result, || std::mem::take(&mut parallel::lock(&shared).1))
}

/// Like [`factorize`] for records of `N` bytes that are all integers below 256, and so serve as
/// codes directly. An unused code gets row 0.
pub fn factorize_small_integers<const N: usize>(
    records: &[[u8; N]],
    codes: &mut [u8],
) -> Result<Option<Vec<usize>>> {
    let convert_block =
        |(): &mut (), (block, (records, codes)): (usize, (&[[u8; N]], &mut [u8]))| {
            let max_code = dispatch!(get_level(), _ => {
                let mut bit_union = 0;
                for (code, &record) in codes.iter_mut().zip(records) {
                    *code = widen_to_u64(record) as u8;
                    bit_union |= widen_to_u64(record);
                }
                if bit_union < 256 { codes.iter().copied().max() } else { None }
            });
            let mut rows = vec![None; usize::from(max_code.ok_or(Error::TooManyValues)?) + 1];
            let mut unseen_count = rows.len();
            for (row, &code) in (block * BLOCK_ROWS..).zip(&*codes) {
                if rows[usize::from(code)].is_none() {
                    rows[usize::from(code)] = Some(row);
                    unseen_count -= 1;
                    if unseen_count == 0 {
                        break;
                    }
                }
            }
            Ok(rows)
        };
    let mut rows: Vec<Option<usize>> = Vec::new();
    let blocks = records.chunks(BLOCK_ROWS).zip(codes.chunks_mut(BLOCK_ROWS)).enumerate();
    let result = parallel::fold(blocks, convert_block, |block_rows| {
        rows.resize(rows.len().max(block_rows.len()), None);
        rows.iter_mut().zip(block_rows).for_each(|(row, block_row)| *row = row.or(block_row));
        Ok(())
    });
    catch_too_many_values(result, || rows.iter().map(|row| row.unwrap_or(0)).collect())
}

/// A record of up to eight bytes as a key.
#[inline(always)]
pub fn widen_to_u64<const N: usize>(record: [u8; N]) -> u64 {
    let mut bytes = [0; 8];
    bytes[..N].copy_from_slice(&record);
    u64::from_le_bytes(bytes)
}

fn catch_too_many_values<T>(
    result: Result<()>,
    build_value: impl FnOnce() -> T,
) -> Result<Option<T>> {
    match result {
        Err(Error::TooManyValues) => Ok(None),
        result => result.map(|()| Some(build_value())),
    }
}
