//! The header of a datagram.

pub const HEADER_BYTES: usize = 36;

/// Its counters are the low halves of 64-bit ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    /// The receiver's random name for the connection.
    pub flow: u64,
    /// Bit n: frame `expected + 1 + n` has arrived.
    pub ahead: u64,
    /// The number of the frame that follows, if one does.
    pub frame: u32,
    /// The first frame that the sender lacks.
    pub expected: u32,
    /// Counts the sender's datagrams.
    pub stamp: u32,
    /// The highest stamp that it has seen.
    pub echo: u32,
    /// How many frames from `expected` on it has room for.
    pub room: u16,
    /// It wants an answer at once.
    pub asks: bool,
    /// What follows is no frame, and only makes the datagram long.
    pub is_padded: bool,
}

impl Header {
    #[inline]
    pub fn encode(&self) -> [u8; HEADER_BYTES] {
        let mut bytes = [0; HEADER_BYTES];
        bytes[..16].copy_from_slice([self.flow, self.ahead].map(u64::to_le_bytes).as_flattened());
        let last =
            u32::from(self.room) | u32::from(self.asks) << 16 | u32::from(self.is_padded) << 17;
        let halves = [self.frame, self.expected, self.stamp, self.echo, last];
        bytes[16..].copy_from_slice(halves.map(u32::to_le_bytes).as_flattened());
        bytes
    }

    #[inline]
    pub fn decode(bytes: &[u8; HEADER_BYTES]) -> Self {
        let half = |at: usize| u32::from_le_bytes([0, 1, 2, 3].map(|byte| bytes[at + byte]));
        let word = |at: usize| u64::from(half(at)) | u64::from(half(at + 4)) << 32;
        Self {
            flow: word(0),
            ahead: word(8),
            frame: half(16),
            expected: half(20),
            stamp: half(24),
            echo: half(28),
            room: half(32) as u16,
            asks: half(32) >> 16 & 1 != 0,
            is_padded: half(32) >> 17 & 1 != 0,
        }
    }
}
