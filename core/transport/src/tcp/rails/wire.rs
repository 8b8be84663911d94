//! The frames that two lanes with rails exchange, and that the engine never sees.

use super::super::frame::MAX_BODY;
use crate::Head;
use crate::codec::{Reader, Writer};
use plait_base::{Error, Result, error};
use std::net::{IpAddr, Ipv6Addr, SocketAddr};

/// The first words of the heads. The engine's kinds, in the lowest byte, stay below 0xF0.
pub const HELLO: u64 = u64::from_le_bytes(*b"\xf0rails\0\0");
const OFFER: u64 = HELLO + 1;
const LOST: u64 = HELLO + 2;
const ASK: u64 = HELLO + 3;
pub const PIECE: u64 = HELLO + 4;

/// The most addresses in a [`Note::Hello`].
pub const MAX_ADDRESSES: usize = 32;
/// The most ways in a [`Note::Offer`].
pub const MAX_WAYS: usize = 8;

#[inline]
pub fn is_ours(head: Head) -> bool {
    head.0 & !0xf == HELLO
}

#[cold]
pub fn violation(what: &str) -> Error {
    error!(Protocol, "the peer broke the protocol of rails: {what}")
}

/// Any frame but a piece. Speeds are in megabits a second, and 0 if unknown.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Note {
    /// I want up to `wanted` further rails. If two of these cross, the higher `lot` answers.
    Hello { lot: u64, wanted: u8, speed: u32, addresses: Vec<Spare> },
    /// Dial these, the best first. I take the first `wanted` that arrive.
    Offer { wanted: u8, speed: u32, ways: Vec<Way> },
    /// I have closed this rail.
    Lost { rail: u64 },
    /// Send this piece, on the rail that carries this frame.
    Ask(Ask),
}

/// An address on an interface that the header lane does not use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spare {
    /// The same for all addresses of one interface.
    pub interface: u8,
    pub speed: u32,
    pub ip: IpAddr,
}

/// A rail that is awaited.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Way {
    pub from: IpAddr,
    pub to: SocketAddr,
    pub speed: u32,
    /// What the dialler shows, and what the listener answers.
    pub ticket: [u8; 16],
    pub receipt: [u8; 16],
}

/// A part of an exposed span.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ask {
    pub key: u64,
    pub offset: u64,
    pub len: u32,
}

impl Note {
    pub fn encode(&self) -> (Head, Vec<u8>) {
        let mut body = Writer::default();
        let head = match self {
            Self::Hello { lot, wanted, speed, addresses } => {
                body.u8(*wanted).bytes(&speed.to_le_bytes());
                for Spare { interface, speed, ip } in addresses {
                    body.u8(*interface).bytes(&speed.to_le_bytes()).bytes(&octets(*ip));
                }
                Head(HELLO, *lot)
            }
            Self::Offer { wanted, speed, ways } => {
                body.u8(*wanted).bytes(&speed.to_le_bytes());
                for Way { from, to, speed, ticket, receipt } in ways {
                    body.bytes(&octets(*from)).bytes(&octets(to.ip())).u16(to.port());
                    body.bytes(&speed.to_le_bytes()).bytes(ticket).bytes(receipt);
                }
                Head(OFFER, 0)
            }
            Self::Lost { rail } => Head(LOST, *rail),
            Self::Ask(Ask { key, offset, len }) => {
                body.u64(*offset).bytes(&len.to_le_bytes());
                Head(ASK, *key)
            }
        };
        (head, body.0)
    }

    pub fn decode(head: Head, body: &[u8]) -> Result<Self> {
        let mut body = Reader(body);
        let note = Self::read(head, &mut body).filter(|_| body.0.is_empty());
        note.ok_or_else(|| violation("it sent a malformed frame"))
    }

    fn read(Head(kind, word): Head, body: &mut Reader<'_>) -> Option<Self> {
        Some(match kind {
            HELLO => Self::Hello {
                lot: word,
                wanted: body.u8()?,
                speed: body.u32()?,
                addresses: list(body, MAX_ADDRESSES, |body| {
                    Some(Spare { interface: body.u8()?, speed: body.u32()?, ip: ip(body)? })
                })?,
            },
            OFFER => Self::Offer {
                wanted: body.u8()?,
                speed: body.u32()?,
                ways: list(body, MAX_WAYS, |body| {
                    Some(Way {
                        from: ip(body)?,
                        to: SocketAddr::new(ip(body)?, body.u16()?),
                        speed: body.u32()?,
                        ticket: body.array()?,
                        receipt: body.array()?,
                    })
                })?,
            },
            LOST => Self::Lost { rail: word },
            ASK => Self::Ask(Ask {
                key: word,
                offset: body.u64()?,
                len: body.u32().filter(|&len| (1..=MAX_BODY).contains(&(len as usize)))?,
            }),
            _ => return None,
        })
    }
}

/// Reads items to the end of the body, or up to the `most` that there may be.
fn list<T>(
    body: &mut Reader<'_>,
    most: usize,
    item: impl Fn(&mut Reader<'_>) -> Option<T>,
) -> Option<Vec<T>> {
    std::iter::from_fn(|| (!body.0.is_empty()).then(|| item(body))).take(most).collect()
}

fn octets(ip: IpAddr) -> [u8; 16] {
    match ip {
        IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
        IpAddr::V6(ip) => ip.octets(),
    }
}

fn ip(body: &mut Reader<'_>) -> Option<IpAddr> {
    body.array().map(|octets: [u8; 16]| Ipv6Addr::from(octets).to_canonical())
}

/// Decodes a frame about rails: a byte that chooses its kind, the head's second word, and the
/// body. Returns whether it was well formed.
///
/// # Panics
/// If what was decoded does not encode to the same body.
#[doc(hidden)]
pub fn fuzz_rail_notes(bytes: &[u8]) -> bool {
    let mut bytes = Reader(bytes);
    let Some((kind, word)) = bytes.u8().zip(bytes.u64()) else { return false };
    let note = Note::decode(Head(HELLO + u64::from(kind & 0xf), word), bytes.0);
    note.inspect(|note| assert_eq!(note.encode().1, bytes.0)).is_ok()
}
