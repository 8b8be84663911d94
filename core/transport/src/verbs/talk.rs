//! What the two sides of an RDMA connection say over its socket, and the bytes of that.

use super::post::Far;
use crate::codec::{Reader, Writer};
use plait_base::settings::MAX_RAILS;
use std::net::{IpAddr, Ipv6Addr};

/// The most ports, counting each of their addresses, that one side offers.
pub const MAX_PLACES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Rc,
    Ud,
}

impl Kind {
    pub fn name(self) -> &'static str {
        if self == Self::Rc { "rc" } else { "ud" }
    }
}

/// A port, as a peer addresses it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Place {
    /// The device's GUID.
    pub device: u64,
    pub port: u8,
    pub network: u8,
    pub needs_grh: bool,
    pub lid: u16,
    pub gid: [u8; 16],
    pub pkey: u16,
    pub mtu: u32,
    pub speed_mbps: u32,
    /// How far it is from its owner's processors.
    pub distance: u32,
}

/// One end of a connection, as the other needs to know it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Card {
    /// The queue pair.
    pub number: u32,
    pub psn: u32,
    /// How many reads and atomics it answers at a time.
    pub reads: u8,
    /// How many frames may be on their way to it.
    pub window: u16,
    /// What names the connection in datagrams to it.
    pub flow: u64,
    /// The id of its context, which the keys of its regions name.
    pub context: u64,
    /// A page of no value, on which a queue pair can be tried.
    pub trial: Far,
}

/// What the accepting side can do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offer {
    pub rc: bool,
    pub ud: bool,
    /// It has as many `rc` peers as it wants.
    pub crowded: bool,
    pub max_rails: u8,
    pub places: Vec<Place>,
}

/// A connection that the dialler wants to try.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Proposal {
    pub kind: Kind,
    pub card: Card,
    /// For each rail, which of the offered places, and the dialler's. The first carries frames.
    pub rails: Vec<(u8, Place)>,
}

/// The messages within a handshake.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Setup {
    Ask,
    Offer(Result<Offer, String>),
    Propose(Proposal),
    Answer(Result<Card, String>),
}

/// The messages after it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Talk {
    /// Make a queue pair on this rail that serves this one of mine, in place of any earlier one.
    Open(u8, Card),
    Opened(u8, Result<Card, String>),
    /// Another worker has accepted you, with this end.
    Move(Card),
    Moved,
    /// Your datagrams have stopped coming.
    Ping,
    /// I run, and have just sent one. If `starved`, I have no buffer for yours.
    Pong {
        starved: bool,
    },
    /// A later release's.
    Unknown,
}

impl Place {
    pub const INFINIBAND: u8 = 0;
    pub const ROCE_V1: u8 = 1;
    pub const ROCE_V2: u8 = 2;

    /// The address by which IP routes lead to it.
    pub fn ip(&self) -> Option<IpAddr> {
        let ip = Ipv6Addr::from(self.gid);
        (self.network == Self::ROCE_V2 && !ip.is_unicast_link_local()).then(|| ip.to_canonical())
    }

    pub fn is_same_port(&self, other: &Self) -> bool {
        (self.device, self.port) == (other.device, other.port)
    }

    fn read(it: &mut Reader) -> Option<Self> {
        Some(Self {
            device: it.u64()?,
            port: it.u8()?,
            network: it.u8()?,
            needs_grh: it.flag()?,
            lid: it.u16()?,
            gid: it.array()?,
            pkey: it.u16()?,
            mtu: it.u32().filter(|mtu| mtu.is_power_of_two() && (256..=4096).contains(mtu))?,
            speed_mbps: it.u32()?,
            distance: it.u32()?,
        })
    }

    fn write<'w>(&self, out: &'w mut Writer) -> &'w mut Writer {
        out.u64(self.device).u8(self.port).u8(self.network).flag(self.needs_grh).u16(self.lid);
        out.bytes(&self.gid).u16(self.pkey).u32(self.mtu).u32(self.speed_mbps).u32(self.distance)
    }
}

impl Card {
    fn read(it: &mut Reader) -> Option<Self> {
        let mut short = || it.u32().filter(|&number| number < 1 << 24);
        let (number, psn) = (short()?, short()?);
        let (reads, window, flow, context) = (it.u8()?, it.u16()?, it.u64()?, it.u64()?);
        let trial = Far { addr: it.u64()?, key: it.u32()? };
        Some(Self { number, psn, reads, window, flow, context, trial })
    }

    fn write<'w>(&self, out: &'w mut Writer) -> &'w mut Writer {
        out.u32(self.number).u32(self.psn).u8(self.reads).u16(self.window);
        out.u64(self.flow).u64(self.context).u64(self.trial.addr).u32(self.trial.key)
    }
}

/// From 1 to `most` items after their count.
fn list<T>(it: &mut Reader, most: usize, item: fn(&mut Reader) -> Option<T>) -> Option<Vec<T>> {
    let count = it.u8().filter(|&count| (1..=most).contains(&count.into()))?;
    (0..count).map(|_| item(it)).collect()
}

impl Setup {
    pub fn read(it: &mut Reader) -> Option<Self> {
        Some(match it.u8()? {
            1 => Self::Ask,
            2 => Self::Offer(it.or_reason(|it| {
                let (rc, ud, crowded, max_rails) = (it.flag()?, it.flag()?, it.flag()?, it.u8()?);
                Some(Offer {
                    rc,
                    ud,
                    crowded,
                    max_rails,
                    places: list(it, MAX_PLACES, Place::read)?,
                })
            })?),
            3 => Self::Propose(Proposal {
                kind: if it.flag()? { Kind::Ud } else { Kind::Rc },
                card: Card::read(it)?,
                rails: list(it, MAX_RAILS, |it| Some((it.u8()?, Place::read(it)?)))?,
            }),
            4 => Self::Answer(it.or_reason(Card::read)?),
            _ => return None,
        })
    }

    pub fn write<'w>(&self, out: &'w mut Writer) -> &'w mut Writer {
        match self {
            Self::Ask => out.u8(1),
            Self::Offer(offer) => out.u8(2).or_reason(offer, |out, it| {
                out.flag(it.rc).flag(it.ud).flag(it.crowded).u8(it.max_rails);
                it.places.iter().fold(out.u8(it.places.len() as u8), |out, it| it.write(out))
            }),
            Self::Propose(Proposal { kind, card, rails }) => {
                let out = card.write(out.u8(3).flag(*kind == Kind::Ud)).u8(rails.len() as u8);
                rails.iter().fold(out, |out, (index, place)| place.write(out.u8(*index)))
            }
            Self::Answer(card) => out.u8(4).or_reason(card, |out, card| card.write(out)),
        }
    }
}

impl Talk {
    /// The first message of `bytes` and its length, once all of it is there. The message is `None`
    /// if it is malformed.
    pub fn decode(bytes: &[u8]) -> Option<(Option<Self>, usize)> {
        let len = 2 + usize::from(Reader(bytes).u16()?);
        Some((Self::read(&mut Reader(bytes.get(2..len)?)), len))
    }

    fn read(it: &mut Reader) -> Option<Self> {
        Some(match it.u8()? {
            1 => Self::Open(it.u8()?, Card::read(it)?),
            2 => Self::Opened(it.u8()?, it.or_reason(Card::read)?),
            3 => Self::Move(Card::read(it)?),
            4 => Self::Moved,
            5 => Self::Ping,
            6 => Self::Pong { starved: it.flag()? },
            _ => Self::Unknown,
        })
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = Writer(vec![0; 2]);
        match self {
            Self::Open(rail, card) => card.write(out.u8(1).u8(*rail)),
            Self::Opened(rail, card) => {
                out.u8(2).u8(*rail).or_reason(card, |out, it| it.write(out))
            }
            Self::Move(card) => card.write(out.u8(3)),
            Self::Moved => out.u8(4),
            Self::Ping => out.u8(5),
            Self::Pong { starved } => out.u8(6).flag(*starved),
            Self::Unknown => out.u8(0),
        };
        let len = out.0.len() as u16 - 2;
        out.0[..2].copy_from_slice(&len.to_le_bytes());
        out.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CARD: Card = Card {
        number: 1,
        psn: 2,
        reads: 3,
        window: 4,
        flow: 5,
        context: 6,
        trial: Far { addr: 7, key: 8 },
    };

    /// Programs that are already built read these bytes.
    #[test]
    fn the_format_has_not_changed() {
        let card = b"\x01\0\0\0\x02\0\0\0\x03\x04\0\x05\0\0\0\0\0\0\0\x06\0\0\0\0\0\0\0";
        assert_eq!(
            Talk::Open(7, CARD).encode(),
            [&b"\x29\0\x01\x07"[..], card, b"\x07\0\0\0\0\0\0\0\x08\0\0\0"].concat()
        );
        assert_eq!(Talk::Pong { starved: true }.encode(), b"\x02\0\x06\x01");
    }

    #[test]
    fn each_message_is_read_back_and_none_that_is_cut_short() {
        let place = Place { device: 9, lid: 8, gid: [7; 16], mtu: 1024, ..Place::default() };
        let offer =
            Offer { rc: true, ud: false, crowded: true, max_rails: 2, places: vec![place; 3] };
        let proposal = Proposal { kind: Kind::Ud, card: CARD, rails: vec![(2, place)] };
        let setups = [Setup::Offer(Ok(offer)), Setup::Propose(proposal), Setup::Answer(Ok(CARD))];
        for setup in setups.into_iter().chain([Setup::Ask, Setup::Answer(Err("no".into()))]) {
            let bytes = setup.write(&mut Writer::default()).0.clone();
            assert!((0..bytes.len()).all(|len| Setup::read(&mut Reader(&bytes[..len])).is_none()));
            assert_eq!(Setup::read(&mut Reader(&bytes)), Some(setup));
        }
        let opened = Talk::Opened(1, Ok(CARD));
        for talk in [opened, Talk::Open(0, CARD), Talk::Move(CARD), Talk::Moved, Talk::Ping] {
            let bytes = talk.encode();
            assert!((0..bytes.len()).all(|len| Talk::decode(&bytes[..len]).is_none()));
            assert_eq!(Talk::decode(&bytes), Some((Some(talk), bytes.len())));
        }
    }

    #[test]
    fn what_no_device_has_is_refused() {
        for mtu in [0, 128, 1500, 8192] {
            let rails = vec![(0, Place { mtu, ..Place::default() })];
            let setup = Setup::Propose(Proposal { kind: Kind::Rc, card: CARD, rails });
            assert_eq!(Setup::read(&mut Reader(&setup.write(&mut Writer::default()).0)), None);
        }
        let bytes = Talk::Move(Card { number: 1 << 24, ..CARD }).encode();
        assert_eq!(Talk::decode(&bytes), Some((None, bytes.len())));
    }
}
