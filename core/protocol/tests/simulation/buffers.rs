//! Buffers of every shape, and the bytes that each message holds.

use crate::coverage;
use crate::seeds::Rng;
use plait_protocol::{Buffer, Pack, Unpack};
use std::ops::Range;
use std::sync::{Arc, LazyLock};

type Failure = Box<dyn std::error::Error + Send + Sync>;

pub const LONGEST: usize = 3 << 20;
const SHIFTS: usize = 65_521;
const BLANK: u8 = 0xee;
const GUARD_BYTES: usize = 32;

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut rng = Rng(0);
    (0..LONGEST + SHIFTS).map(|_| rng.word() as u8).collect()
});

/// The bytes of the message with this number.
pub fn content(number: usize, len: usize) -> &'static [u8] {
    &NOISE[number * 131 % SHIFTS..][..len]
}

/// What the simulation keeps of a buffer while an operation has it.
#[derive(Default)]
pub struct Memory {
    pub ranges: Vec<Range<usize>>,
    /// The bytes of a raw buffer, and a guard after them.
    raw: Option<Vec<u8>>,
    /// Its callback may fail.
    pub fails: bool,
}

impl Memory {
    fn track(&mut self, bytes: &[u8]) {
        self.ranges.push(bytes.as_ptr().addr()..bytes.as_ptr().addr() + bytes.len());
    }

    fn vector(&mut self, bytes: &[u8]) -> Buffer {
        let bytes = bytes.to_vec();
        self.track(&bytes);
        bytes.into()
    }

    fn raw(&mut self, bytes: &[u8]) -> Buffer {
        let mut raw = [bytes, &[BLANK; GUARD_BYTES]].concat();
        self.track(&raw);
        // SAFETY: the vector is kept, and left alone, until the operation has completed.
        let buffer = unsafe { Buffer::from_raw_mut(raw.as_mut_ptr(), bytes.len()) };
        self.raw = Some(raw);
        buffer
    }

    fn parts(&mut self, rng: &mut Rng, mut bytes: &[u8]) -> Buffer {
        let mut parts = Vec::new();
        for _ in 0..rng.below(6) {
            let most = rng.pick(&[0, 100, bytes.len()]).min(bytes.len());
            let (part, rest) = bytes.split_at(rng.below(most + 1));
            parts.push(self.vector(part));
            bytes = rest;
        }
        parts.push(self.vector(bytes));
        Buffer::from_parts(parts)
    }

    /// The offset from which a callback fails, if it does.
    fn fault(&mut self, rng: &mut Rng, len: usize) -> usize {
        self.fails = rng.one_in(5);
        if self.fails { rng.below(len + 1) } else { usize::MAX }
    }

    pub fn source(&mut self, rng: &mut Rng, bytes: &'static [u8]) -> Buffer {
        match rng.below(8) {
            0 => bytes.into(),
            1 => {
                let shared = Arc::<[u8]>::from(bytes);
                self.track(&shared);
                shared.into()
            }
            2 => self.raw(bytes),
            3 => self.parts(rng, bytes),
            4 => {
                let piece = rng.pick(&[1, 7, 50]).max(bytes.len() / rng.pick(&[1, 3, 40]));
                Buffer::packing(Packer { bytes, piece, fault: self.fault(rng, bytes.len()) })
            }
            _ => self.vector(bytes),
        }
    }

    pub fn sink(&mut self, rng: &mut Rng, len: usize) -> Buffer {
        match rng.below(6) {
            0 => self.raw(&vec![BLANK; len]),
            1 => self.parts(rng, &vec![BLANK; len]),
            2 | 3 => {
                Buffer::unpacking(Unpacker { bytes: Vec::new(), len, fault: self.fault(rng, len) })
            }
            _ => self.vector(&vec![BLANK; len]),
        }
    }

    /// What a receive's buffer holds.
    pub fn read(self, buffer: Buffer) -> Vec<u8> {
        if let Some(raw) = self.raw {
            assert_eq!(raw[buffer.len()..], [BLANK; GUARD_BYTES], "a buffer is overrun");
            return raw;
        }
        match buffer.into_inner::<Unpacker>() {
            Ok(unpacker) => unpacker.bytes,
            Err(buffer) => {
                let parts = buffer.into_parts();
                parts.iter().filter_map(Buffer::as_slice).collect::<Vec<_>>().concat()
            }
        }
    }
}

struct Packer {
    bytes: &'static [u8],
    piece: usize,
    fault: usize,
}

impl Pack for Packer {
    fn packed_len(&self) -> usize {
        self.bytes.len()
    }

    fn pack(&mut self, offset: usize, out: &mut [u8]) -> Result<usize, Failure> {
        let len = out.len().min(self.piece);
        if offset + len > self.fault {
            return Err("it was told to fail".into());
        }
        out[..len].copy_from_slice(&self.bytes[offset..][..len]);
        Ok(len)
    }
}

struct Unpacker {
    bytes: Vec<u8>,
    len: usize,
    fault: usize,
}

impl Unpack for Unpacker {
    fn capacity(&self) -> usize {
        self.len
    }

    fn unpack(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Failure> {
        if offset == 0 && !self.bytes.is_empty() {
            coverage::hit("receive reposted");
            self.bytes.clear();
        }
        // The engine turns a panic into an error that nobody expects.
        assert!(offset == self.bytes.len() && offset + bytes.len() <= self.len);
        if offset + bytes.len() > self.fault {
            return Err("it was told to fail".into());
        }
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }
}
