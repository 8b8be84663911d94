//! Spreads the reads of large messages over a connection's rails, by their bandwidth.
//!
//! Only reads are striped. A read can be made again, and once its rail is closed on this side no
//! late packet can touch the buffer. So a lost rail's pieces simply go to the others.

use crate::{Remote, Span, Ticket};
use std::collections::VecDeque;

/// A part of a copy.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    pub ticket: Ticket,
    pub local: Span,
    pub remote: Remote,
}

impl Piece {
    /// Cuts off the first `len` bytes, or all if there are fewer.
    pub fn take_front(&mut self, len: usize) -> Self {
        let front = Self { local: self.local.part(0, len), ..*self };
        self.local = self.local.part(front.local.len, usize::MAX);
        self.remote.addr = self.remote.addr.wrapping_add(front.local.len as u64);
        front
    }
}

#[derive(Default)]
struct Rail {
    /// In any unit. Zero while the rail is not open.
    speed: u64,
    /// Pieces that have been started, oldest first.
    flying: VecDeque<Piece>,
    bytes: usize,
}

/// The copies of one connection. It makes none itself.
pub struct Stripes {
    piece_bytes: usize,
    depth: usize,
    rails: Vec<Rail>,
    waiting: VecDeque<Piece>,
    /// The bytes that each ticket after the last finished one still lacks.
    lacking: VecDeque<usize>,
    finished: Ticket,
}

impl Stripes {
    /// A rail gets up to `depth` pieces at a time, each of at most `piece_bytes`.
    pub fn new(piece_bytes: usize, depth: usize) -> Self {
        let (rails, waiting, lacking) = Default::default();
        Self { piece_bytes, depth, rails, waiting, lacking, finished: 0 }
    }

    /// Lets `rail` take pieces.
    pub fn open(&mut self, rail: usize, speed: u64) {
        self.rails.resize_with(self.rails.len().max(rail + 1), Rail::default);
        self.rails[rail].speed = speed.max(1);
    }

    /// Gives the pieces of a rail, which can no longer touch their memory, to the others.
    pub fn lose(&mut self, rail: usize) {
        let Some(rail) = self.rails.get_mut(rail).map(std::mem::take) else { return };
        rail.flying.into_iter().rev().for_each(|piece| self.waiting.push_front(piece));
    }

    /// Gives a ticket to a copy that is made outside the rails, and is [settled](Self::settle).
    pub fn issue(&mut self, len: usize) -> Ticket {
        self.lacking.push_back(len);
        let ticket = self.finished + self.lacking.len() as Ticket;
        self.settle(ticket, 0);
        ticket
    }

    /// Notes that `len` bytes of a ticket have been copied.
    pub fn settle(&mut self, ticket: Ticket, len: usize) {
        self.lacking[(ticket - self.finished - 1) as usize] -= len;
        while self.lacking.front() == Some(&0) {
            self.lacking.pop_front();
            self.finished += 1;
        }
    }

    /// Queues a read.
    pub fn read(&mut self, local: Span, remote: Remote) -> Ticket {
        let ticket = self.issue(local.len);
        self.waiting.extend((local.len > 0).then_some(Piece { ticket, local, remote }));
        ticket
    }

    /// The next piece to start, and the rail that would finish it first, unless that one is full.
    pub fn next(&mut self) -> Option<(usize, Piece)> {
        let len = self.waiting.front()?.local.len.min(self.piece_bytes);
        let time = |rail: &Rail| (rail.bytes + len) as f64 / rail.speed as f64;
        let open = self.rails.iter_mut().enumerate().filter(|(_, rail)| rail.speed > 0);
        let (index, rail) = open.min_by(|a, b| time(a.1).total_cmp(&time(b.1)))?;
        if rail.flying.len() >= self.depth {
            return None;
        }
        let piece = self.waiting[0].take_front(len);
        if self.waiting[0].local.len == 0 {
            self.waiting.pop_front();
        }
        rail.flying.push_back(piece);
        rail.bytes += len;
        Some((index, piece))
    }

    /// The piece that a rail will finish next.
    pub fn oldest(&self, rail: usize) -> Option<Piece> {
        self.rails.get(rail)?.flying.front().copied()
    }

    /// Notes that the [oldest](Self::oldest) piece of a rail is whole.
    pub fn done(&mut self, rail: usize) {
        let Some(piece) = self.oldest(rail) else { return };
        self.rails[rail].flying.pop_front();
        self.rails[rail].bytes -= piece.local.len;
        self.settle(piece.ticket, piece.local.len);
    }

    /// The last ticket that is finished.
    #[inline]
    pub fn finished(&self) -> Ticket {
        self.finished
    }

    /// Whether every ticket is finished.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.lacking.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::conformance_kit::config;
    use proptest::prelude::*;

    fn read(stripes: &mut Stripes, start: usize, len: usize) -> Ticket {
        let local = Span::host(std::ptr::without_provenance_mut(start), len);
        stripes.read(local, Remote { addr: start as u64, key: 0 })
    }

    #[test]
    fn rails_share_by_their_bandwidth() {
        let mut stripes = Stripes::new(10, 100);
        stripes.open(0, 100_000);
        stripes.open(1, 25_000);
        read(&mut stripes, 0, 1000);
        let mut shares = [0; 2];
        while let Some((rail, piece)) = stripes.next() {
            shares[rail] += piece.local.len;
        }
        assert_eq!(shares, [800, 200]);
    }

    proptest! {
        #![proptest_config(config(200))]

        #[test]
        fn each_byte_is_done_once_whichever_rails_are_lost(
            lens in prop::collection::vec(0..200usize, 1..10),
            steps in prop::collection::vec((0..8u8, 0..3usize), 0..200),
        ) {
            let mut stripes = Stripes::new(16, 3);
            (0..3).for_each(|rail| stripes.open(rail, 1 + rail as u64));
            let mut ends = vec![0];
            for len in lens {
                let start = ends[ends.len() - 1];
                prop_assert_eq!(read(&mut stripes, start, len), ends.len() as Ticket);
                ends.push(start + len);
            }
            let mut done = vec![0; ends[ends.len() - 1]];
            let calm = (0..3).cycle().take(1000).map(|rail| (7, rail));
            for (step, rail) in steps.into_iter().chain(calm) {
                while stripes.next().is_some() {}
                match (step, stripes.oldest(rail)) {
                    (0, _) if rail > 0 => stripes.lose(rail),
                    (1, _) => stripes.open(rail, 5),
                    (_, None) => {}
                    (_, Some(Piece { local, remote, .. })) => {
                        prop_assert_eq!(local.addr.addr() as u64, remote.addr);
                        done[local.addr.addr()..][..local.len].iter_mut().for_each(|it| *it += 1);
                        stripes.done(rail);
                    }
                }
                prop_assert!(done[..ends[stripes.finished() as usize]].iter().all(|&it| it == 1));
            }
            prop_assert!(stripes.is_idle() && done.iter().all(|&it| it == 1));
        }
    }
}
