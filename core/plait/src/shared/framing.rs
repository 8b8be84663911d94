//! Lists of frames, calls and replies as active messages. `docs/wire-calls.md` is the specification.

use crate::{Buffer, Error, ErrorKind, Result};
use plait_base::error;
use plait_protocol::keeper::{allocate, past_limit};

/// The first of the ids of active messages that plait keeps for itself.
pub const RESERVED_IDS: u32 = 0xffff_ff00;
pub const FRAMES: u32 = RESERVED_IDS;
pub const REQUEST: u32 = RESERVED_IDS + 1;
pub const REPLY: u32 = RESERVED_IDS + 2;
pub const REFUSAL: u32 = RESERVED_IDS + 3;

/// The call's number, the method or cause, and the count of frames.
const FIXED: usize = 16;
/// The lengths of more frames than this open the payload, instead of ending the header.
pub const MAX_LISTED: usize = 2048;
/// What a frame costs its receiver beyond its bytes.
const FRAME_COST: usize = 32;
const MAX_REASON: usize = 4096;

fn violation(what: &str) -> Error {
    error!(Protocol, "the peer broke the format of frames and calls: {what}")
}

fn fixed(call: u64, code: u32, count: u32) -> [u8; FIXED] {
    (u128::from(call) | u128::from(code) << 64 | u128::from(count) << 96).to_le_bytes()
}

fn split_fixed(header: &[u8]) -> Result<(u64, u32, usize, &[u8])> {
    let (fixed, rest) = header.split_first_chunk().ok_or_else(|| violation("a short header"))?;
    let words = u128::from_le_bytes(*fixed);
    Ok((words as u64, (words >> 64) as u32, (words >> 96) as usize, rest))
}

/// The header and the payload of a list of frames.
pub struct Encoded {
    pub header: Vec<u8>,
    pub payload: Buffer,
}

impl Encoded {
    pub fn new(method: u32, mut frames: Vec<Buffer>) -> Result<Self, (Error, Buffer)> {
        let Ok(count) = u32::try_from(frames.len()) else {
            let why = error!(Limit, "a message has at most {} frames", u32::MAX);
            return Err((why, Buffer::from_parts(frames)));
        };
        let lengths = frames.iter().flat_map(|frame| (frame.len() as u64).to_le_bytes());
        let mut header = Vec::with_capacity(FIXED + 8 * frames.len().min(MAX_LISTED));
        header.extend(fixed(0, method, count));
        if frames.len() <= MAX_LISTED {
            header.extend(lengths);
        } else {
            frames.insert(0, lengths.collect::<Vec<u8>>().into());
        }
        let payload = match frames.len() {
            0 | 1 => frames.pop().unwrap_or_default(),
            _ => Buffer::from_parts(frames),
        };
        Ok(Self { header, payload })
    }

    /// Whether the payload's first part is the frames' lengths.
    pub fn has_table(&self) -> bool {
        self.header.len() == FIXED && !self.payload.is_empty()
    }

    pub fn set_call(&mut self, call: u64) {
        self.header[..8].copy_from_slice(&call.to_le_bytes());
    }
}

/// A header that agrees with the length of its payload.
pub struct Head<'a> {
    pub call: u64,
    pub method: u32,
    count: usize,
    /// The lengths, if they are in the header.
    listed: Option<&'a [u8]>,
    payload_len: usize,
}

fn lengths(table: &[u8]) -> impl Iterator<Item = usize> {
    table.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word) as usize)
}

fn check_sum(table: &[u8], total: usize) -> Result<()> {
    match lengths(table).try_fold(0, usize::checked_add) {
        Some(sum) if sum == total => Ok(()),
        _ => Err(violation("the frames do not add up to the payload")),
    }
}

impl<'a> Head<'a> {
    pub fn parse(header: &'a [u8], payload_len: usize) -> Result<Self> {
        let (call, method, count, rest) = split_fixed(header)?;
        let listed = (count <= MAX_LISTED).then_some(rest);
        match listed {
            Some(table) if table.len() == 8 * count => check_sum(table, payload_len)?,
            None if rest.is_empty() && 8 * count <= payload_len => {}
            _ => return Err(violation("the lengths are not as many as the frames")),
        }
        Ok(Self { call, method, count, listed, payload_len })
    }

    pub fn check_size(&self, limit: usize) -> Result<()> {
        let needed = self.payload_len.saturating_add(FRAME_COST * self.count.saturating_sub(1));
        if needed <= limit { Ok(()) } else { Err(past_limit(needed, limit)) }
    }

    /// Room to fetch the payload into: the frames themselves, if their lengths are known.
    pub fn room(&self) -> Result<Buffer> {
        match self.listed.filter(|_| self.count > 1) {
            Some(table) => {
                let frames = lengths(table).map(|len| allocate(len, len));
                Ok(Buffer::from_parts(frames.collect::<Result<Vec<_>>>()?))
            }
            None => allocate(self.payload_len, self.payload_len).map(Buffer::from),
        }
    }

    /// The frames of a payload that came in one vector, or was fetched into [`room`](Self::room).
    pub fn frames(&self, payload: Buffer) -> Result<Vec<Vec<u8>>> {
        let flat = match payload.into_vec() {
            Ok(flat) if self.count == 1 => return Ok(vec![flat]),
            Ok(flat) => flat,
            Err(parts) => {
                return Ok(parts.into_parts().into_iter().flat_map(Buffer::into_vec).collect());
            }
        };
        let (table, mut rest) = match self.listed {
            Some(table) => (table, &flat[..]),
            None => flat.split_at_checked(8 * self.count).ok_or_else(|| violation("no lengths"))?,
        };
        check_sum(table, rest.len())?;
        let no_memory = |_| error!(Limit, "there is no memory for {} frames", self.count);
        let mut frames = Vec::new();
        frames.try_reserve_exact(self.count).map_err(no_memory)?;
        for len in lengths(table) {
            let mut frame = Vec::new();
            frame.try_reserve_exact(len).map_err(no_memory)?;
            frame.extend_from_slice(&rest[..len]);
            rest = &rest[len..];
            frames.push(frame);
        }
        Ok(frames)
    }
}

/// Why a call gets no reply.
#[derive(Clone, Copy)]
pub enum Cause {
    /// The program said so.
    Failed = 0,
    Unanswered = 1,
    TooLarge = 2,
}

pub fn encode_refusal(call: u64, cause: Cause, reason: &str) -> Vec<u8> {
    let end = (0..=MAX_REASON.min(reason.len())).rfind(|&end| reason.is_char_boundary(end));
    [&fixed(call, cause as u32, 0), &reason.as_bytes()[..end.unwrap_or(0)]].concat()
}

/// The call that a refusal ends, and its error.
pub fn parse_refusal(header: &[u8], payload_len: usize) -> Result<(u64, Error)> {
    let (call, cause, count, reason) = split_fixed(header)?;
    if count != 0 || payload_len != 0 || reason.len() > MAX_REASON {
        return Err(violation("a refusal carries more than its reason"));
    }
    let kind = if cause == Cause::TooLarge as u32 { ErrorKind::Limit } else { ErrorKind::Rejected };
    Ok((call, Error::new(kind, String::from_utf8_lossy(reason))))
}

#[cfg(test)]
mod tests;
