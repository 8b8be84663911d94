//! A lane whose other end is the test itself. The fuzzer uses it too.

use plait_base::settings::Values;
use plait_base::{Result, error};
use plait_protocol::wire::{Control, Packet};
use plait_protocol::{Config, Endpoint, Engine, Registry, RemoteKey, Role};
use plait_transport::{Attributes, Body, Bytes, Direct, Direction, Frame, Head, Lane};
use plait_transport::{Loans, Neighbour, Remote, Sent, Span, transports};
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::mem;
use std::rc::Rc;
use std::sync::Arc;

/// Every byte that a script sends, or lets the engine copy.
pub const FILLER: u8 = 0x5a;

#[derive(Default)]
pub struct Wire {
    /// Frames for the engine, and whether each is offered first.
    pub incoming: VecDeque<(Head, Vec<u8>, bool)>,
    /// What the engine has sent.
    pub sent: Vec<Packet>,
    pub full: bool,
    pub hung_up: bool,
    pub copies: usize,
    pub placements: usize,
    pub loans: usize,
}

/// The test's end of a lane.
#[derive(Clone, Default)]
pub struct Script(pub Rc<RefCell<Wire>>);

impl Script {
    /// Gives `engine` a new endpoint, and returns its other end.
    pub fn connect(engine: &mut Engine, role: Role) -> (Endpoint, Self) {
        let (endpoint, script) = (engine.add_endpoint(role), Self::default());
        engine.attach(endpoint, script.lane());
        (endpoint, script)
    }

    pub fn lane(&self) -> Box<dyn Lane> {
        Box::new(ScriptLane { wire: self.0.clone(), lent: Vec::new(), placed: false, exposed: 0 })
    }

    pub fn frame(&self, packet: Packet, body: Vec<u8>) {
        self.0.borrow_mut().incoming.push_back((packet.head(), body, false));
    }

    pub fn control(&self, control: Control) {
        self.frame(Packet::Control(control), control.encode().1.as_bytes().into());
    }
}

/// An engine, and the clock that it reads.
pub fn engine(values: Values, tail_bytes: u16) -> (Engine, Rc<Cell<u64>>) {
    serving(values, tail_bytes, Registry::new(1, None))
}

/// The token by which frames name a key's region.
pub fn token(key: &RemoteKey) -> u64 {
    u64::from_le_bytes(key.as_bytes()[16..24].try_into().expect("eight bytes"))
}

/// As [`engine`], with regions.
pub fn serving(values: Values, tail_bytes: u16, regions: Arc<Registry>) -> (Engine, Rc<Cell<u64>>) {
    let time = Rc::new(Cell::new(1));
    let clock = Rc::clone(&time);
    let clock = Box::new(move || clock.get());
    (Engine::new(Config { values, seed: 0x0123_4567_89ab_cdef, tail_bytes, regions, clock }), time)
}

/// Makes progress until the engine would sleep.
pub fn run(engine: &mut Engine) {
    let rests = (0..100_000).any(|_| !engine.progress() && engine.park());
    assert!(rests, "the engine never comes to rest");
}

/// Wakes an endpoint, and then [`run`]s.
pub fn deliver(engine: &mut Engine, endpoint: Endpoint) {
    engine.wake(endpoint);
    run(engine);
}

struct ScriptLane {
    wire: Rc<RefCell<Wire>>,
    lent: Vec<Vec<u8>>,
    placed: bool,
    exposed: usize,
}

impl Lane for ScriptLane {
    fn attributes(&self) -> &Attributes {
        transports()[0]
    }

    unsafe fn send(&mut self, head: Head, body: &Body) -> Option<Sent> {
        let mut wire = self.wire.borrow_mut();
        if wire.full {
            return None;
        }
        let (len, mut bytes) = (body.size().min(4096), Vec::new());
        // SAFETY: the caller vouches for the body.
        let packet = unsafe {
            body.runs(len).into_iter().for_each(|run| run.append_to(&mut bytes));
            Packet::decode(head, Bytes::of(&bytes))
        };
        wire.sent.push(packet.expect("an engine sends sound frames"));
        Some(Sent { len, ticket: 0 })
    }

    fn recv(&mut self) -> Result<Option<Frame>> {
        let mut wire = self.wire.borrow_mut();
        let Some((head, body, offer)) = wire.incoming.pop_front() else {
            return if wire.hung_up { Err(error!(PeerLost, "the script ended")) } else { Ok(None) };
        };
        let bytes = Bytes::of(&body);
        Ok(Some(if offer {
            wire.incoming.push_front((head, body, false));
            Frame::offer(head, bytes.len)
        } else if mem::take(&mut self.placed) {
            Frame::placed(head, bytes.len)
        } else {
            self.lent.push(body);
            Frame::whole(head, bytes)
        }))
    }

    unsafe fn place(&mut self, to: Span) {
        let mut wire = self.wire.borrow_mut();
        let body = &wire.incoming[0].1;
        assert_eq!(to.len, body.len(), "a frame is placed in room of another size");
        // SAFETY: the caller vouches for the span.
        unsafe { Bytes::of(body).copy_to(to.addr) };
        wire.placements += 1;
        self.placed = true;
    }

    fn can_unplace(&self) -> bool {
        true
    }

    fn release(&mut self) {
        self.lent.clear();
    }

    fn park(&mut self, blocked: bool) -> bool {
        let wire = self.wire.borrow();
        wire.incoming.is_empty() && !wire.hung_up && (wire.full || !blocked)
    }

    fn shut(&mut self) -> bool {
        true
    }

    fn direct(&mut self) -> Option<&mut dyn Direct> {
        Some(self)
    }

    fn loans(&mut self) -> Option<&mut dyn Loans> {
        Some(self)
    }

    fn neighbour(&self) -> Option<Neighbour> {
        Some(Neighbour { context: u64::MAX, pid: 1 })
    }
}

impl Loans for ScriptLane {
    fn pledge(&mut self) -> u64 {
        self.wire.borrow().sent.len() as u64
    }

    fn recall(&mut self, pledge: u64) -> bool {
        pledge.is_multiple_of(2)
    }

    fn claim(&mut self, pledge: u64) -> bool {
        pledge < 2
    }

    fn touch(&mut self, copy: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        self.wire.borrow_mut().loans += 1;
        copy()
    }

    fn check_peer(&self) -> Result<()> {
        Ok(())
    }
}

impl Direct for ScriptLane {
    unsafe fn expose(
        &mut self,
        _span: &mut Span,
        _role: plait_transport::Exposure,
    ) -> Result<Remote> {
        self.exposed += 1;
        Ok(Remote { addr: 0, key: 0 })
    }

    fn conceal(&mut self, _span: Span) {
        self.exposed = self.exposed.checked_sub(1).expect("only exposed memory is concealed");
    }

    unsafe fn copy(&mut self, way: Direction, local: Span, remote: Remote) -> Result<Sent> {
        if remote.key % 4 == 3 {
            return Err(error!(System, "the peer has no such memory"));
        }
        // SAFETY: the caller vouches for the span.
        unsafe {
            match way {
                Direction::Read => local.addr.write_bytes(FILLER, local.len),
                Direction::Write => local.bytes().append_to(&mut Vec::new()),
            }
        }
        self.wire.borrow_mut().copies += 1;
        Ok(Sent { len: local.len, ticket: 0 })
    }
}
