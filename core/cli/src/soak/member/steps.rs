//! One side's part in each step of a script, and the checks of how it went.

use super::atomics::{self, Change};
use super::line::{Line, Part, Task};
use super::payload::{blank, check, contents, filled};
use super::script::{GUARD_BYTES, Script, Side, Step, Verb};
use super::{Arrival, Kit, Payload};
use crate::pattern::Pattern;
use crate::soak::dice::Dice;
use crate::soak::talk::{MemberId, SessionId, count};
use plait::{Completion, ErrorKind, Filter, Op, Region, RemoteKey, Rights};
use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

/// A tag is the session's id, then these bits, then the step's index.
const SESSION_SHIFT: u32 = 16;
const INDEX: u64 = 0xfff;
const ORDERED: u64 = 1 << 12;
const RACED: u64 = 2 << 12;
const NOTICE: u64 = 3 << 12;
const NEVER_RECEIVED: u64 = 4 << 12;
const NEVER_SENT: u64 = 5 << 12;
/// Marks a message that takes the place of a cancelled one.
const RESENT: u64 = 1 << 15;

/// The latest that a cancel comes.
const RACE_MICROS: usize = 20_000;

pub enum Trouble {
    Library(plait::Error),
    Wrong(String),
}

impl From<plait::Error> for Trouble {
    fn from(error: plait::Error) -> Self {
        Self::Library(error)
    }
}

impl From<String> for Trouble {
    fn from(what: String) -> Self {
        Self::Wrong(what)
    }
}

pub type Outcome<T = ()> = Result<T, Trouble>;

/// The peer's memory.
pub struct Keys {
    pub owner: MemberId,
    pub region: RemoteKey,
    pub shelves: [RemoteKey; 2],
}

pub struct Player {
    pub session: SessionId,
    pub side: Side,
    pub script: Script,
    /// Where the peer's puts and atomics go.
    pub region: Region,
    /// The steps whose active messages are awaited.
    pub awaited: BTreeSet<usize>,
    /// Active messages that came before their steps began here.
    pub early: VecDeque<Arrival>,
}

/// Takes every message of a session.
pub fn all_of(session: SessionId) -> Filter {
    Filter::masked(session << SESSION_SHIFT, u64::MAX << SESSION_SHIFT)
}

fn header(step: &Step) -> Vec<u8> {
    let mut bytes = vec![0; Dice(step.seed).magnitude(plait::MAX_HEADER)];
    Pattern(!step.seed).fill(&mut bytes);
    bytes
}

fn is_cancelled(done: &Completion) -> bool {
    done.error().is_some_and(|it| matches!(it.kind(), ErrorKind::Canceled | ErrorKind::TimedOut))
}

impl Player {
    pub fn new(kit: &mut Kit, session: SessionId, side: Side, seed: u64) -> plait::Result<Self> {
        let script = Script::new(seed, kit.brief.max_size);
        let len = script.region_bytes[side as usize];
        let region = match kit.dice.one_in(2) {
            true => kit.context.allocate(len, Rights::ALL)?,
            false => kit.context.register(vec![0; len], Rights::ALL)?,
        };
        for step in script.steps.iter().filter(|it| it.verb == Verb::Atomic && it.origin != side) {
            region.write(step.offset, &atomics::bytes(step, Change::of(step).before))?;
        }
        Ok(Self { session, side, script, region, awaited: BTreeSet::new(), early: VecDeque::new() })
    }

    fn tag(&self, class: u64, step: &Step) -> u64 {
        self.session << SESSION_SHIFT | class | step.index as u64
    }

    pub fn start(&mut self, kit: &mut Kit, line: &mut Line, keys: &Keys, step: Step) -> Outcome {
        if step.origin == self.side {
            return self.lead(kit, line, keys, step);
        }
        match step.verb {
            Verb::Put | Verb::Get | Verb::Atomic | Verb::CancelledSend => {
                let filter = Filter::tag(self.tag(NOTICE, &step)).sent_by(line.endpoint);
                let op = kit.worker.tag_recv(filter, Vec::new());
                Ok(line.track(&mut kit.worker, op, Task::Step(step, Part::ReceiveNotice))?)
            }
            Verb::Active(_) => {
                self.awaited.insert(step.index);
                self.pair_arrivals(kit, line)
            }
            _ => self.receive(kit, line, step, true),
        }
    }

    fn lead(&mut self, kit: &mut Kit, line: &mut Line, keys: &Keys, step: Step) -> Outcome {
        let Kit { worker, dice, .. } = kit;
        let (to, is_fenced) = (line.endpoint, step.verb != Verb::Get && dice.one_in(2));
        let mut data = || filled(Pattern(step.seed), step.len, dice);
        let op = match step.verb {
            Verb::CancelledReceive => return Ok(()),
            Verb::Tag => worker.tag_send(to, self.tag(ORDERED, &step), data()),
            Verb::SyncTag => worker.tag_send_sync(to, self.tag(ORDERED, &step), data()),
            Verb::RacedSend | Verb::RacedReceive => {
                worker.tag_send(to, self.tag(RACED, &step), data())
            }
            Verb::CancelledSend => {
                worker.tag_send_sync(to, self.tag(NEVER_RECEIVED, &step), data())
            }
            Verb::Active(how) => {
                worker.am_send_with(to, step.index as u32, &header(&step), data(), how)
            }
            Verb::Stream => worker.stream_send(to, data()),
            Verb::Put => worker.put(to, &keys.region, step.offset, data()),
            Verb::Get => {
                let shelf = &keys.shelves[dice.up_to(1)];
                worker.get(to, shelf, step.offset, blank(step.len, dice))
            }
            Verb::Atomic => Change::of(&step).start(worker, to, &keys.region, &step),
        };
        if matches!(step.verb, Verb::RacedSend | Verb::CancelledSend) {
            cancel_soon(kit, &op)?;
        }
        if !matches!(step.verb, Verb::Put | Verb::Get | Verb::Atomic) {
            return Ok(line.track(&mut kit.worker, op, Task::Step(step, Part::Send))?);
        }
        // Once it has the notice the peer may close, which fails an answer that is still awaited.
        let is_fenced = is_fenced && (step.verb == Verb::Put || !Change::of(&step).fetches);
        line.track(&mut kit.worker, op, Task::Step(step, Part::Access { is_fenced }))?;
        if is_fenced {
            kit.worker.fence();
            self.notify(kit, line, step)?;
        }
        Ok(())
    }

    fn receive(&self, kit: &mut Kit, line: &mut Line, step: Step, is_first: bool) -> Outcome {
        let Kit { worker, dice, .. } = kit;
        let op = if step.verb == Verb::Stream {
            worker.stream_recv_all(line.endpoint, blank(step.len, dice))
        } else {
            let filter = match step.verb {
                Verb::CancelledReceive => Filter::tag(self.tag(NEVER_SENT, &step)),
                Verb::Tag | Verb::SyncTag => Filter::masked(self.tag(ORDERED, &step), !INDEX),
                _ => Filter::masked(self.tag(RACED, &step), !RESENT),
            };
            let is_open = step.verb == Verb::CancelledReceive || dice.one_in(2);
            let filter = if is_open { filter } else { filter.sent_by(line.endpoint) };
            worker.tag_recv(filter, blank(step.len + dice.magnitude(64), dice))
        };
        if is_first && matches!(step.verb, Verb::CancelledReceive | Verb::RacedReceive) {
            cancel_soon(kit, &op)?;
        }
        Ok(line.track(&mut kit.worker, op, Task::Step(step, Part::Receive))?)
    }

    fn notify(&self, kit: &mut Kit, line: &mut Line, step: Step) -> Outcome {
        let op = kit.worker.tag_send(line.endpoint, self.tag(NOTICE, &step), Vec::new());
        Ok(line.track(&mut kit.worker, op, Task::Step(step, Part::SendNotice))?)
    }

    /// Gives the oldest active message to the oldest step that awaits one.
    pub fn pair_arrivals(&mut self, kit: &mut Kit, line: &mut Line) -> Outcome {
        let Some(&index) = self.awaited.first() else { return Ok(()) };
        let Some(arrival) = self.early.pop_front() else { return Ok(()) };
        let step = self.script.steps[index];
        self.awaited.remove(&index);
        let wrong = |what: &str| format!("{}: {what}", Task::Step(step, Part::Receive));
        if let Err(trouble) = self.check_order(kit, line, &step, arrival.id as usize) {
            arrival.discard(&mut kit.worker);
            return Err(trouble);
        }
        if arrival.header != header(&step) {
            return Err(wrong("the header is not the one sent").into());
        }
        match arrival.payload {
            Payload::Kept(message) => {
                let op = kit.worker.fetch(message, blank(step.len + GUARD_BYTES, &mut kit.dice));
                Ok(line.track(&mut kit.worker, op, Task::Step(step, Part::Receive))?)
            }
            Payload::Copied(bytes) => {
                let checked = expect("the length", bytes.len() as u64, step.len as u64)
                    .and_then(|()| check(&bytes, Pattern(step.seed), 0, step.len));
                checked.map_err(|what| wrong(&what))?;
                passed(kit, &step);
                Ok(())
            }
        }
    }

    /// Checks one operation of a step, and starts the next if there is one.
    pub fn finish(
        &self,
        kit: &mut Kit,
        line: &mut Line,
        keys: &Keys,
        (step, part): (Step, Part),
        done: Completion,
    ) -> Outcome {
        match (part, step.verb) {
            (Part::Send, Verb::CancelledSend) if is_cancelled(&done) => {
                self.notify(kit, line, step)
            }
            (Part::Send, Verb::RacedSend) if is_cancelled(&done) => {
                let data = filled(Pattern(!step.seed), step.len, &mut kit.dice);
                let op = kit.worker.tag_send(line.endpoint, self.tag(RACED | RESENT, &step), data);
                Ok(line.track(&mut kit.worker, op, Task::Step(step, Part::Resend))?)
            }
            // A receive may fail so when its sender withdraws the message that it had matched.
            (Part::Receive, Verb::RacedSend) if is_cancelled(&done) => {
                self.receive(kit, line, step, false)
            }
            (Part::Receive, Verb::CancelledReceive | Verb::RacedReceive) if is_cancelled(&done) => {
                check(&contents(done.into_buffer()), Pattern(0), 0, 0)?;
                if step.verb == Verb::RacedReceive {
                    return self.receive(kit, line, step, false);
                }
                count(&mut kit.tally.operations, step.verb.name());
                Ok(())
            }
            (Part::Send, Verb::CancelledSend) | (Part::Receive, Verb::CancelledReceive) => {
                done.ok()?;
                Err(Trouble::Wrong("it succeeded, though nothing matches it".into()))
            }
            // The receiver does not wait for no bytes, so it may have finished and closed.
            (Part::Send, Verb::Stream)
                if step.len == 0
                    && done.error().is_some_and(|it| it.kind() == ErrorKind::Closed) =>
            {
                Ok(())
            }
            (Part::Send | Part::Resend | Part::SendNotice, _) => Ok(done.ok().map(drop)?),
            (Part::Receive, verb) => {
                let is_matched = done.error().is_none_or(|it| it.kind() == ErrorKind::Truncated);
                if is_matched && matches!(verb, Verb::Tag | Verb::SyncTag) {
                    self.check_order(kit, line, &step, (done.tag() & INDEX) as usize)?;
                }
                self.check_message(kit, step, done.ok()?)
            }
            (Part::Access { .. }, Verb::Get) => {
                let bytes = contents(done.ok()?.into_buffer());
                check(&bytes, Pattern(keys.owner), step.offset, step.len)?;
                passed(kit, &step);
                self.notify(kit, line, step)
            }
            (Part::Access { is_fenced }, verb) => {
                let value = done.ok()?.value();
                if verb == Verb::Atomic && Change::of(&step).fetches {
                    expect("the fetched value", value, Change::of(&step).before)?;
                }
                if !is_fenced {
                    let op = kit.worker.flush(line.endpoint);
                    line.track(&mut kit.worker, op, Task::Step(step, Part::Flush))?;
                }
                Ok(())
            }
            (Part::Flush, _) => {
                done.ok()?;
                self.notify(kit, line, step)
            }
            (Part::ReceiveNotice, _) => {
                done.ok()?;
                self.check_region(kit, step)
            }
        }
    }

    /// An endpoint that fails loses the messages that had not come whole, but not those behind them.
    fn check_order(&self, kit: &mut Kit, line: &Line, step: &Step, found: usize) -> Outcome {
        if found == step.index {
            return Ok(());
        }
        match kit.worker.try_probe(Filter::tag(self.tag(NEVER_SENT, step)).sent_by(line.endpoint)) {
            Err(error) if found > step.index => Err(error.into()),
            _ => Err(format!("step {} got the message of step {found}", step.index).into()),
        }
    }

    fn check_message(&self, kit: &mut Kit, step: Step, done: Completion) -> Outcome {
        expect("the length", done.transferred() as u64, step.len as u64)?;
        let is_resent = step.verb == Verb::RacedSend && done.tag() & RESENT != 0;
        let pattern = Pattern(if is_resent { !step.seed } else { step.seed });
        check(&contents(done.into_buffer()), pattern, 0, step.len)?;
        passed(kit, &step);
        Ok(())
    }

    fn check_region(&self, kit: &mut Kit, step: Step) -> Outcome {
        if step.verb == Verb::CancelledSend {
            count(&mut kit.tally.operations, step.verb.name());
        }
        if !matches!(step.verb, Verb::Put | Verb::Atomic) {
            return Ok(());
        }
        let mut bytes = vec![0; step.len + GUARD_BYTES];
        self.region.read(step.offset, &mut bytes)?;
        if step.verb == Verb::Put {
            check(&bytes, Pattern(step.seed), 0, step.len)?;
        } else {
            let mut right = atomics::bytes(&step, Change::of(&step).after);
            right.resize(bytes.len(), 0);
            if bytes != right {
                return Err(format!("the region holds {bytes:02x?}, not {right:02x?}").into());
            }
        }
        passed(kit, &step);
        Ok(())
    }
}

fn cancel_soon(kit: &mut Kit, op: &Op) -> plait::Result<()> {
    match (op.pending(), kit.dice.magnitude(RACE_MICROS)) {
        (None, _) => Ok(()),
        (Some(request), ..10) => kit.worker.cancel(request),
        (Some(request), micros) => {
            kit.worker.set_timeout(request, Duration::from_micros(micros as u64))
        }
    }
}

fn expect(what: &str, found: u64, right: u64) -> Result<(), String> {
    if found == right { Ok(()) } else { Err(format!("{what} is {found:#x}, not {right:#x}")) }
}

fn passed(kit: &mut Kit, step: &Step) {
    count(&mut kit.tally.operations, step.verb.name());
    kit.tally.bytes_checked += step.len as u64;
}
