//! Agreeing on rails: a `Hello`, an `Offer`, and then a [`Meeting`].

use super::Site;
use super::interfaces::{Host, Pair};
use super::meeting::{Arrival, Attempt, Meeting};
use super::wire::{Note, Spare, Way, violation};
use crate::connect::listen_tcp;
use plait_base::clock::{self, Nanos};
use plait_base::{Result, log, os};
use std::net::IpAddr;

/// A lane that is left with no further rail tries again at its first large message after a pause.
/// Each pause is twice as long as the last.
const FIRST_PAUSE_NS: Nanos = 5_000_000_000;
const LONGEST_PAUSE_NS: Nanos = 600_000_000_000;

pub struct Talks {
    pub site: Site,
    /// The header lane's address.
    local: IpAddr,
    state: State,
    pause: Nanos,
}

enum State {
    Resting {
        until: Nanos,
    },
    /// A peer that can have no rails never answers, and sends its messages as frames.
    Asking {
        lot: u64,
    },
    Meeting(Meeting),
}

impl Talks {
    pub fn new(site: Site, local: IpAddr) -> Self {
        Self { site, local, state: State::Resting { until: 0 }, pause: FIRST_PAUSE_NS }
    }

    /// Whether rails are on their way, or it is time to ask for them.
    pub fn has_hope(&self) -> bool {
        !matches!(self.state, State::Resting { until } if clock::now() < until)
    }

    /// Begins talks, unless they are under way.
    pub fn ask(&mut self) -> Result<Option<Note>> {
        let State::Resting { .. } = self.state else { return Ok(None) };
        let (lot, host) = (u64::from_ne_bytes(os::random()?), self.survey());
        self.state = State::Asking { lot };
        let addresses = host.spares.iter().map(|&(_, spare)| spare).collect();
        Ok(Some(Note::Hello { lot, wanted: self.wanted(u8::MAX), speed: host.speed, addresses }))
    }

    /// Whether a `Hello` crossed ours, and the peer is the one to answer.
    pub fn yields_to(&self, their_lot: u64) -> bool {
        matches!(self.state, State::Asking { lot } if lot <= their_lot)
    }

    /// Answers a `Hello`. Returns the header lane's speed, and the offer.
    pub fn offer(&mut self, wanted: u8, speed: u32, theirs: &[Spare]) -> (u32, Note) {
        let host = self.survey();
        let (speed, pairs) = host.pair(speed, theirs);
        let mut attempts = Vec::new();
        for pair in pairs {
            match listen(attempts.len() + 1, &pair) {
                Ok(attempt) => attempts.push(attempt),
                Err(why) => log!(INFO, "doing without a rail on {}: {why}", pair.ours.device),
            }
        }
        let mut ways: Vec<_> = attempts.iter().map(|attempt| attempt.way).collect();
        let wanted = self.wanted(wanted);
        if !self.meet(wanted, attempts) {
            ways.clear();
        }
        (speed, Note::Offer { wanted, speed, ways })
    }

    /// Dials what an `Offer` names, where our own settings and subnets allow it.
    pub fn accept(&mut self, wanted: u8, ways: &[Way]) -> Result<()> {
        let State::Asking { .. } = self.state else {
            return Err(violation("it offered rails unasked"));
        };
        let host = self.survey();
        let attempts = (1..).zip(ways).filter_map(|(rail, &way)| {
            Some(Attempt { rail, way, device: host.start_of(&way)?.device.clone(), listener: None })
        });
        self.meet(self.wanted(wanted), attempts.collect());
        Ok(())
    }

    /// Returns whether any rail may come of it.
    fn meet(&mut self, wanted: u8, attempts: Vec<Attempt>) -> bool {
        if wanted == 0 || attempts.is_empty() {
            log!(DEBUG, "no further interface leads from {} to the peer", self.local);
        } else {
            match Meeting::start(&self.site, wanted.into(), attempts) {
                Ok(meeting) => {
                    self.state = State::Meeting(meeting);
                    return true;
                }
                Err(why) => log!(INFO, "doing without rails: {why}"),
            }
        }
        self.rest();
        false
    }

    /// The rails that were made since the last call.
    pub fn collect(&mut self) -> Vec<Arrival> {
        let State::Meeting(meeting) = &self.state else { return Vec::new() };
        let (arrivals, is_over) = meeting.collect();
        if is_over {
            self.rest();
        }
        arrivals
    }

    /// Starts the pause again, so that a link which has just failed is not tried at once.
    pub fn note_loss(&mut self) {
        if let State::Resting { until } = &mut self.state {
            *until = clock::now() + self.pause / 2;
        }
    }

    /// Ends any meeting, for good.
    pub fn end(&mut self) {
        self.state = State::Resting { until: Nanos::MAX };
    }

    fn rest(&mut self) {
        self.state = State::Resting { until: clock::now() + self.pause };
        self.pause = LONGEST_PAUSE_NS.min(self.pause * 2);
    }

    fn wanted(&self, by_peer: u8) -> u8 {
        by_peer.min(self.site.values.max_rails as u8 - 1)
    }

    fn survey(&self) -> Host {
        Host::survey(self.local, &self.site.values.net_devices)
    }
}

fn listen(rail: usize, &Pair { ours, theirs, speed }: &Pair<'_>) -> Result<Attempt> {
    let (listener, to) = listen_tcp((ours.ip, 0).into())?;
    // Where two interfaces share a subnet, the routing table would send all through the first.
    _ = socket2::SockRef::from(&listener).bind_device(Some(ours.device.as_bytes()));
    let way = Way { from: theirs, to, speed, ticket: os::random()?, receipt: os::random()? };
    Ok(Attempt { rail, way, device: ours.device.clone(), listener: Some(listener) })
}
