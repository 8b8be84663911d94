//! Numbered messages whose every byte the receiver checks.

use super::Party;
use plait::{Buffer, Endpoint, Event, Filter, Op, Result};
use std::collections::VecDeque;
use std::fmt;
use std::str::FromStr;
use std::sync::OnceLock;

/// The content of message number `index`. It differs from that of the next million.
pub fn sample(index: u64, len: usize) -> &'static [u8] {
    const STARTS: usize = 1 << 20;
    static NOISE: [OnceLock<Vec<u8>>; 32] = [const { OnceLock::new() }; 32];
    let room = len.max(STARTS).next_power_of_two();
    let noise = NOISE[room.ilog2() as usize].get_or_init(|| {
        let (mut bytes, mut state) = (vec![0; STARTS + room], 1u64);
        for word in bytes.chunks_exact_mut(8) {
            state = state.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(23).wrapping_add(1);
            word.copy_from_slice(&state.to_le_bytes());
        }
        bytes
    });
    &noise[index as usize % STARTS..][..len]
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Tagged,
    Active,
    Stream,
}

pub const KINDS: [Kind; 3] = [Kind::Tagged, Kind::Active, Kind::Stream];

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:?}")
    }
}

impl FromStr for Kind {
    type Err = ();

    fn from_str(name: &str) -> Result<Self, ()> {
        KINDS.into_iter().find(|kind| kind.to_string() == name).ok_or(())
    }
}

/// Sizes for each protocol, none of them round.
const SIZES: [usize; 5] = [9, 1001, 20_003, 300_007, (5 << 20) + 11];

impl Party {
    pub fn send(&mut self, kind: Kind, to: Endpoint, index: u64, data: impl Into<Buffer>) -> Op {
        match kind {
            Kind::Tagged => self.tag_send(to, index, data),
            Kind::Active => self.am_send(to, index as u32, b"", data),
            Kind::Stream => self.stream_send(to, data),
        }
    }

    /// Sends `count` samples, `window` at a time. After a failure it waits for the rest, and
    /// returns the first error. `each` is called before each send.
    #[track_caller]
    pub fn pour(
        &mut self,
        (kind, len): (Kind, usize),
        to: Endpoint,
        (count, window): (u64, usize),
        mut each: impl FnMut(u64),
    ) -> Result<()> {
        let (mut ops, mut outcome, mut index) = (VecDeque::new(), Ok(()), 0);
        loop {
            while outcome.is_ok() && index < count && ops.len() < window {
                each(index);
                ops.push_back(self.send(kind, to, index, sample(index, len)));
                index += 1;
            }
            let Some(op) = ops.pop_front() else { return outcome };
            outcome = outcome.and(self.finish(op).ok().map(drop));
        }
    }

    /// Receives the next message, which must be that sample if it comes at all.
    #[track_caller]
    pub fn check(&mut self, kind: Kind, from: Endpoint, index: u64, len: usize) -> Result<()> {
        let op = match kind {
            Kind::Tagged => self.tag_recv(Filter::ANY.sent_by(from), vec![0; len]),
            Kind::Stream => self.stream_recv_all(from, vec![0; len]),
            Kind::Active => match self.event() {
                Event::Active(message) => {
                    assert_eq!((message.sender(), message.id()), (from, index as u32));
                    let message = message.keep();
                    self.fetch(message, vec![0; len])
                }
                Event::Failed(endpoint, why) if endpoint == from => return Err(why),
                other => panic!("{other:?} came in place of active message {index}"),
            },
        };
        let done = self.finish(op);
        let data = done.data().unwrap();
        assert!(data == &sample(index, len)[..data.len()], "{kind} {index} is damaged: {done:?}");
        let done = done.ok()?;
        assert_eq!(done.message_len(), len);
        assert!(kind != Kind::Tagged || done.tag() == index, "{done:?} is not {index}");
        Ok(())
    }

    /// Sends every kind in every size to a peer that calls [`answer`](Self::answer), and checks the
    /// same coming back.
    #[track_caller]
    pub fn converse(&mut self, with: Endpoint) {
        for (kind, index, len) in conversation() {
            let send = self.send(kind, with, index, sample(index, len));
            self.settle(send);
            self.check(kind, with, index + 1, len).unwrap();
        }
    }

    #[track_caller]
    pub fn answer(&mut self, to: Endpoint) {
        for (kind, index, len) in conversation() {
            self.check(kind, to, index, len).unwrap();
            let send = self.send(kind, to, index + 1, sample(index + 1, len));
            self.settle(send);
        }
    }

    /// The whole of a role that joins its starter, answers it once, and closes.
    pub fn answerer() {
        let (mut party, endpoint) = Self::join();
        party.answer(endpoint);
        party.succeed(|it| it.close(endpoint));
    }
}

fn conversation() -> impl Iterator<Item = (Kind, u64, usize)> {
    let messages = KINDS.into_iter().flat_map(|kind| SIZES.map(|len| (kind, len)));
    messages.zip((0..).step_by(2)).map(|((kind, len), index)| (kind, index, len))
}
