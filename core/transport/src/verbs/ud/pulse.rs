//! When to ask a quiet peer, and when to give up on the way to it.
//!
//! Silence alone proves nothing, since the peer may be busy or stopped. So it is also asked over the
//! socket. If its service thread keeps answering there, and no datagram goes round, the way is dead.

use plait_base::clock::Nanos;

/// The first question comes after this long without headway. The pause then doubles.
const FIRST_PAUSE_NS: Nanos = 4_000_000;
const LONGEST_PAUSE_NS: Nanos = 500_000_000;
/// However long they took, fewer answers than this may all have met bad luck.
const FEWEST_PONGS: u32 = 8;

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    Wait,
    Ask,
    /// Over the socket too.
    AskAndPing,
}

#[derive(Default)]
pub struct Pulse {
    headway: u64,
    pub due: Nanos,
    pause: Nanos,
    /// The last echo at the time of the last question.
    echo: Option<u64>,
    pub is_pinging: bool,
    /// Since when, and how often, the peer has answered over the socket alone.
    doubt: Option<(Nanos, u32)>,
}

impl Pulse {
    /// Starts afresh, for a flow that waits for its peer again.
    pub fn restart(&mut self) {
        *self = Self { is_pinging: self.is_pinging, ..Self::default() };
    }

    /// What to do for a flow that waits for its peer.
    pub fn tick(&mut self, now: Nanos, headway: u64, echo: u64) -> Step {
        if headway != self.headway {
            self.restart();
            (self.headway, self.due, self.pause) = (headway, now + FIRST_PAUSE_NS, FIRST_PAUSE_NS);
        }
        if now < self.due {
            return Step::Wait;
        }
        self.pause = LONGEST_PAUSE_NS.min(2 * self.pause);
        self.due = now + self.pause;
        if self.echo.replace(echo) != Some(echo) {
            self.doubt = None;
            return Step::Ask;
        }
        if std::mem::replace(&mut self.is_pinging, true) { Step::Ask } else { Step::AskAndPing }
    }

    /// Notes an answer over the socket, which is `excused` if a side had no buffer. Returns whether
    /// the way is dead.
    pub fn on_pong(&mut self, now: Nanos, echo: u64, excused: bool, patience: Nanos) -> bool {
        self.is_pinging = false;
        if excused || self.echo != Some(echo) {
            self.doubt = None;
            return false;
        }
        let (since, pongs) = self.doubt.get_or_insert((now, 0));
        *pongs += 1;
        *pongs >= FEWEST_PONGS && now - *since >= patience
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Nanos = 1_000_000_000;

    /// When the way is found dead within a minute, given what the peer does at each millisecond.
    fn verdict(pongs: fn(Nanos) -> Option<bool>, echo: fn(Nanos) -> u64) -> Option<Nanos> {
        let mut pulse = Pulse::default();
        (0..60 * SECOND).step_by(1_000_000).find(|&now| {
            pulse.tick(now, 1, echo(now));
            let starved = pongs(now).filter(|_| pulse.is_pinging);
            starved.is_some_and(|starved| pulse.on_pong(now, echo(now), starved, 7 * SECOND))
        })
    }

    #[test]
    fn a_way_is_dead_only_if_a_running_peer_with_room_stays_unheard() {
        assert_eq!(verdict(|_| Some(false), |_| 0).map(|it| it / SECOND), Some(7));
        assert_eq!(verdict(|_| None, |_| 0), None);
        assert_eq!(verdict(|_| Some(true), |_| 0), None);
        assert_eq!(verdict(|_| Some(false), |now| now / (3 * SECOND)), None);
        let resumed = verdict(|now| (now > 30 * SECOND).then_some(false), |_| 0);
        assert_eq!(resumed.map(|it| it / SECOND), Some(37));
    }
}
