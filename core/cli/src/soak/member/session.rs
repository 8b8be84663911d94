//! One connection, from the greetings through the script to its end.

use super::line::{Line, Part, Task};
use super::script::Side;
use super::steps::{self, Keys, Outcome, Player, Trouble};
use super::{Arrival, Kit, tell};
use crate::soak::talk::{
    self, Failure, FailureKind, Loss, MemberId, News, SessionId, Stall, count,
};
use plait::{Completion, Endpoint, Error, ErrorKind, Filter, RemoteKey, RequestId};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// No session has the id 0, so no step has this tag.
const GREETING_TAG: u64 = 0;
const GREETING_BYTES: usize = 4096;

/// The first message of each side. The client's comes first.
#[derive(Serialize, Deserialize)]
struct Greeting {
    member: MemberId,
    session: SessionId,
    seed: u64,
    keys: [Vec<u8>; 3],
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Playing,
    /// It has shut down, and waits for the peer's end.
    Lingering,
    Closing,
    Aborting,
}

pub struct Session {
    /// A server learns this from the greeting.
    pub peer: Option<MemberId>,
    /// The member's count of events when this last had one.
    pub moved_at: u64,
    line: Line,
    player: Option<Player>,
    keys: Option<Keys>,
    /// Active messages that overtook the greeting.
    early: Vec<Arrival>,
    transport: &'static str,
    next_step: usize,
    stage: Stage,
    peer_has_closed: bool,
}

impl Session {
    /// A server's side, which waits to be greeted.
    pub fn await_client(kit: &mut Kit, endpoint: Endpoint) -> Result<Self, Failure> {
        let mut line = Line { endpoint, pending: BTreeMap::new() };
        let filter = Filter::tag(GREETING_TAG).sent_by(endpoint);
        let op = kit.worker.tag_recv(filter, vec![0; GREETING_BYTES]);
        line.track(&mut kit.worker, op, Task::ReceiveGreeting)?;
        Ok(Self {
            peer: None,
            moved_at: kit.events,
            line,
            player: None,
            keys: None,
            early: Vec::new(),
            transport: "no transport yet",
            next_step: 0,
            stage: Stage::Playing,
            peer_has_closed: false,
        })
    }

    /// A client's side.
    pub fn greet_server(
        kit: &mut Kit,
        endpoint: Endpoint,
        server: MemberId,
        id: SessionId,
    ) -> Result<Self, Failure> {
        let mut session = Self { peer: Some(server), ..Self::await_client(kit, endpoint)? };
        let seed = kit.dice.roll();
        session.greet(kit, id, Side::Client, seed)?;
        // Some give up in the middle of the handshake.
        if kit.dice.one_in(50) {
            session.abort_on_purpose(kit)?;
        }
        Ok(session)
    }

    fn greet(&mut self, kit: &mut Kit, id: SessionId, side: Side, seed: u64) -> plait::Result<()> {
        let player = self.player.insert(Player::new(kit, id, side, seed)?);
        let regions = [&player.region, &kit.shelves[0], &kit.shelves[1]];
        let keys = regions.map(|region| region.key().as_bytes().to_vec());
        let text = talk::line(&Greeting { member: kit.brief.id, session: id, seed, keys });
        let op = kit.worker.tag_send(self.line.endpoint, GREETING_TAG, text);
        self.line.track(&mut kit.worker, op, Task::SendGreeting)
    }

    fn greeted(&mut self, kit: &mut Kit, done: Completion) -> Outcome {
        let greeting = serde_json::from_slice(done.ok()?.data().unwrap_or_default());
        let Greeting { member, session, seed, keys } = greeting.map_err(|it| it.to_string())?;
        let [region, allocated, registered] = keys.map(|key| RemoteKey::from_bytes(&key));
        self.peer = Some(member);
        self.keys =
            Some(Keys { owner: member, region: region?, shelves: [allocated?, registered?] });
        if let Some(path) = kit.worker.path(self.line.endpoint) {
            self.transport = path.transport;
        }
        if self.player.is_none() {
            return Ok(self.greet(kit, session, Side::Server, seed)?);
        }
        count(&mut kit.tally.transports, self.transport);
        Ok(())
    }

    pub fn completed(
        &mut self,
        kit: &mut Kit,
        request: RequestId,
        done: Completion,
    ) -> Result<(), Failure> {
        let Some(task) = self.line.pending.remove(&request) else {
            return Err(FailureKind::Error.of(format!("{request:?} completed twice")));
        };
        let outcome = match (task, &self.player, &self.keys) {
            _ if self.stage == Stage::Aborting => Ok(()),
            (Task::ReceiveGreeting, ..) => self.greeted(kit, done),
            (Task::Step(step, part), Some(player), Some(keys)) => {
                player.finish(kit, &mut self.line, keys, (step, part), done)
            }
            // A peer that closes too need not confirm our puts. It has checked them.
            (Task::Shutdown | Task::Close, ..) if is_closed(&done) => Ok(()),
            _ => done.ok().map(drop).map_err(Trouble::from),
        };
        self.go_on(kit, outcome.map_err(|trouble| trouble.during(task)))
    }

    pub fn arrived(&mut self, kit: &mut Kit, arrival: Arrival) -> Result<(), Failure> {
        self.early.push(arrival);
        self.go_on(kit, Ok(()))
    }

    pub fn closed(&mut self, kit: &mut Kit) -> Result<(), Failure> {
        self.peer_has_closed = true;
        self.go_on(kit, Ok(()))
    }

    pub fn failed(&mut self, kit: &mut Kit, error: Error) -> Result<(), Failure> {
        self.go_on(kit, Err(error.into()))
    }

    fn go_on(&mut self, kit: &mut Kit, outcome: Outcome) -> Result<(), Failure> {
        self.moved_at = kit.events;
        if self.stage == Stage::Aborting {
            return Ok(());
        }
        match outcome.and_then(|()| self.advance(kit)) {
            Ok(()) => Ok(()),
            Err(Trouble::Wrong(what)) => Err(FailureKind::WrongData.of(self.locate(&what))),
            Err(Trouble::Library(error)) => self.lose(kit, &error),
        }
    }

    /// Starts what the window has room for, and after the last step the close.
    fn advance(&mut self, kit: &mut Kit) -> Outcome {
        let (Some(player), Some(keys)) = (&mut self.player, &self.keys) else { return Ok(()) };
        let line = &mut self.line;
        player.early.extend(self.early.drain(..));
        player.pair_arrivals(kit, line)?;
        while self.stage == Stage::Playing
            && line.pending.len() + player.awaited.len() < kit.brief.window
        {
            if player.script.abort == Some((player.side, self.next_step)) {
                return Ok(self.abort_on_purpose(kit)?);
            }
            let Some(&step) = player.script.steps.get(self.next_step) else { break };
            self.next_step += 1;
            player.start(kit, line, keys, step)?;
        }
        if !line.pending.is_empty() || !player.awaited.is_empty() || self.stage == Stage::Closing {
            return Ok(());
        }
        if let Some(extra) = kit.worker.try_probe(steps::all_of(player.session))? {
            let what = format!("a cancelled or repeated message came, with tag {:#x}", extra.tag);
            return Err(what.into());
        }
        if let Some(extra) = player.early.front() {
            return Err(format!("the active message of step {} came again", extra.id).into());
        }
        let (stage, op, task) = match self.stage {
            Stage::Lingering if !self.peer_has_closed => return Ok(()),
            Stage::Playing if kit.dice.one_in(2) => {
                (Stage::Lingering, kit.worker.shutdown(line.endpoint), Task::Shutdown)
            }
            _ => (Stage::Closing, kit.worker.close(line.endpoint), Task::Close),
        };
        self.stage = stage;
        Ok(line.track(&mut kit.worker, op, task)?)
    }

    /// The supervisor judges whether the peer gave cause for this.
    fn lose(&mut self, kit: &mut Kit, error: &Error) -> Result<(), Failure> {
        use ErrorKind::{AccessDenied, PeerLost, Unreachable};
        let text = self.locate(&format!("{error:?}"));
        // A peer releases its region when it closes by force.
        if !matches!(error.kind(), PeerLost | Unreachable | AccessDenied) {
            return Err(FailureKind::Error.of(text));
        }
        // A client that has not said who it is reports the loss itself, if it lives.
        if let (Some(player), Some(peer)) = (&self.player, self.peer) {
            tell(&News::Lost(Loss { session: player.session, peer, error: text }));
            count(&mut kit.tally.endings, "lost");
        }
        Ok(self.abort(kit)?)
    }

    fn abort_on_purpose(&mut self, kit: &mut Kit) -> plait::Result<()> {
        if let Some(player) = &self.player {
            tell(&News::Aborting(player.session));
        }
        count(&mut kit.tally.endings, "forced");
        self.abort(kit)
    }

    fn abort(&mut self, kit: &mut Kit) -> plait::Result<()> {
        let was_open = std::mem::replace(&mut self.stage, Stage::Aborting) != Stage::Closing;
        if was_open {
            let op = kit.worker.abort(self.line.endpoint);
            self.line.track(&mut kit.worker, op, Task::Abort)?;
        }
        // A receive from any peer does not end with the endpoint.
        for (&request, task) in &self.line.pending {
            if matches!(task, Task::Step(_, Part::Receive)) {
                kit.worker.cancel(request)?;
            }
        }
        Ok(())
    }

    pub fn is_over(&self) -> bool {
        matches!(self.stage, Stage::Closing | Stage::Aborting) && self.line.pending.is_empty()
    }

    /// Drops the messages that outlived the endpoint.
    pub fn clean_up(self, kit: &mut Kit) -> plait::Result<()> {
        if self.stage == Stage::Closing {
            count(&mut kit.tally.endings, "graceful");
        }
        self.early.into_iter().for_each(|arrival| arrival.discard(&mut kit.worker));
        let Some(player) = self.player else { return Ok(()) };
        player.early.into_iter().for_each(|arrival| arrival.discard(&mut kit.worker));
        while let Some((message, _)) = kit.worker.try_claim(steps::all_of(player.session))? {
            kit.worker.decline(message)?;
        }
        Ok(())
    }

    pub fn stall(&self) -> Stall {
        let mut tasks = Vec::from_iter(self.line.pending.values().map(Task::to_string));
        if let Some(player) = self.player.as_ref().filter(|_| self.stage == Stage::Playing) {
            let task = |&index: &usize| Task::Step(player.script.steps[index], Part::Receive);
            tasks.extend(player.awaited.iter().map(|index| task(index).to_string()));
        }
        if tasks.is_empty() {
            tasks.push("the peer's close".into());
        }
        Stall { since: self.moved_at, peer: self.peer, waits_for: self.locate(&tasks.join(", ")) }
    }

    fn locate(&self, what: &str) -> String {
        match &self.player {
            Some(player) => {
                format!("{what}, in session {:#x} on {}", player.session, self.transport)
            }
            None => format!("{what}, from a new client"),
        }
    }
}

fn is_closed(done: &Completion) -> bool {
    done.error().is_some_and(|error| error.kind() == ErrorKind::Closed)
}

impl Trouble {
    fn during(self, task: Task) -> Self {
        match self {
            Self::Wrong(what) => Self::Wrong(format!("{task}: {what}")),
            Self::Library(error) => Error::new(error.kind(), format!("{task}: {error}")).into(),
        }
    }
}
