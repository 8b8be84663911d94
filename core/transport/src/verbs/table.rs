//! A hash table for keys that no peer chooses.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

pub type Table<T> = HashMap<u64, T, BuildHasherDefault<Spread>>;

#[derive(Default)]
pub struct Spread(u64);

impl Hasher for Spread {
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u64(self.0 ^ u64::from(byte)));
    }

    #[inline(always)]
    fn write_u64(&mut self, key: u64) {
        self.0 = key.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }
}
