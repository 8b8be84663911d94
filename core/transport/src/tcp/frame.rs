//! The header in front of each body on the stream.

use crate::Head;
use plait_base::{Result, error};

/// The body's length in four bytes, and then the head, all little-endian.
pub const HEADER_BYTES: usize = 20;
/// The longest body. It bounds what either end copies for a frame that did not go straight through.
pub const MAX_BODY: usize = 256 << 10;

pub type Header = [u8; HEADER_BYTES];

#[inline]
pub fn encode(head: Head, len: usize) -> Header {
    let mut header = [0; HEADER_BYTES];
    header[..4].copy_from_slice(&(len as u32).to_le_bytes());
    header[4..12].copy_from_slice(&head.0.to_le_bytes());
    header[12..].copy_from_slice(&head.1.to_le_bytes());
    header
}

#[inline]
pub fn decode(header: &Header) -> Result<(Head, usize)> {
    let word = |at: usize| u64::from_le_bytes(std::array::from_fn(|byte| header[at + byte]));
    let len = word(0) as u32 as usize;
    if len > MAX_BODY {
        return Err(error!(
            Protocol,
            "the peer announced a TCP frame of {len} bytes, and the limit is {MAX_BODY}"
        ));
    }
    Ok((Head(word(4), word(12)), len))
}
