//! A near role, and a far one on the other ends of the cables that does as it is told.

use crate::guest;
use crate::kit::*;
use plait::{Endpoint, Event, Op, Path, Region, RemoteKey, Rights};
use rustix::process::Resource;
use std::io::stdin;
use std::os::fd::AsFd;

/// A message of this size is written by its sender, and one of `READ` is read by its receiver.
pub const WRITTEN: usize = 400_003;
pub const READ: usize = (1 << 20) + 11;
/// Far more than is ever in flight.
pub const LONG: usize = 8 << 20;

/// A transport, and how its requests are posted.
pub type Mode = (&'static str, &'static str);
pub const CLASSIC: Mode = ("rc", "classic");
pub const EXTENDED: Mode = ("rc", "extended");
pub const UD: Mode = ("ud", "auto");

/// A first role with one device. Its peers inherit the rest of its settings.
pub fn near((transport, posting): Mode, body: fn()) -> Role {
    let near = role("near", body).set("transports", transport).set("rdma_posting", posting);
    let near = near.set("net_devices", "rxe0").with("far_devices", "rxe1");
    near.set("rdma_timeout", "250ms").with("transport", transport).with("far_memlock", 0)
}

pub fn with_two_rails(near: Role) -> Role {
    near.set("net_devices", "rxe0,rxe2").with("far_devices", "rxe1,rxe3")
}

/// As [`near`], with every transport that could join two hosts.
pub fn near_with_tcp(body: fn()) -> Role {
    near(("rc,ud,tcp", "auto"), body).set("net_devices", "rxe0,lo").with("far_devices", "rxe1,lo")
}

pub fn is_rc() -> bool {
    param::<String>("transport") == "rc"
}

/// Gives `body` the far side's devices.
pub fn on_far_side(body: fn()) -> Role {
    role("far", body).set("net_devices", param::<String>("far_devices"))
}

pub fn far() -> Role {
    on_far_side(|| {
        limit_locked_memory(param("far_memlock"));
        let (mut party, near) = Party::join();
        obey(&mut party, near);
    })
}

/// Zero leaves it unlimited.
pub fn limit_locked_memory(bytes: u64) {
    if bytes > 0 {
        os::limit(Resource::Memlock, bytes);
        os::drop_capabilities();
    }
}

/// Makes progress, sleeping whenever it may, until a cue waits.
pub fn serve(party: &mut Party, cues: impl AsFd) {
    while !os::any_readable(&[cues.as_fd()], std::time::Duration::ZERO) {
        if !party.progress() && party.arm().unwrap() {
            assert!(os::any_readable(&[party.as_fd(), cues.as_fd()], PATIENCE), "no cue came");
        }
    }
}

/// Carries out orders, and answers each with `ok` or the kind of its error.
pub fn obey(party: &mut Party, near: Endpoint) {
    let (mut region, mut begun, mut is_resting) = (None::<Region>, None, false);
    loop {
        if !is_resting {
            serve(party, stdin());
        }
        let order = hear();
        let words: Vec<_> = order.split(' ').collect();
        let number = |at: usize| words[at].parse::<usize>().unwrap();
        let mut outcome = Ok(());
        match words[0] {
            "send" | "receive" => {
                let (kind, first, len) = (words[1].parse().unwrap(), number(2) as u64, number(4));
                let indices = first..first + number(3) as u64;
                let work = if words[0] == "send" { send_all } else { check_all };
                outcome = work(party, near, kind, indices, len);
            }
            "begin" => begun = Some(receive_part(party, near, 1)),
            "finish" => outcome = finish_long(party, begun.take().unwrap()),
            "offer" => {
                let memory = sample(number(1) as u64, number(2)).to_vec();
                party.offer(
                    near,
                    region.insert(party.context.register(memory, Rights::ALL).unwrap()),
                );
            }
            "holds" => {
                let mut bytes = vec![0; number(2)];
                region.as_ref().unwrap().read(0, &mut bytes).unwrap();
                assert!(bytes == sample(number(1) as u64, number(2)), "the region is damaged");
            }
            "release" => region = None,
            "path" => {
                let path = party.path(near).unwrap();
                assert_eq!([path.transport, &path.devices.join(",")], words[1..], "{path:?}");
            }
            "lost" => _ = party.expect_lost(near),
            "rest" => {}
            "close" => return party.succeed(|it| it.close(near)),
            _ => panic!("{order} is no order"),
        }
        is_resting = matches!(words[0], "rest" | "begin") || is_resting && words[0] == "holds";
        say(outcome.map_or_else(|why| format!("{:?}", why.kind()), |()| "ok".into()));
    }
}

type Indices = std::ops::Range<u64>;

fn send_all(
    party: &mut Party,
    to: Endpoint,
    kind: Kind,
    all: Indices,
    len: usize,
) -> plait::Result<()> {
    let sends: Vec<_> = all.map(|index| party.send(kind, to, index, sample(index, len))).collect();
    let outcomes: Vec<_> = sends.into_iter().map(|op| party.finish(op).ok().map(drop)).collect();
    outcomes.into_iter().collect()
}

fn check_all(
    party: &mut Party,
    from: Endpoint,
    kind: Kind,
    mut all: Indices,
    len: usize,
) -> plait::Result<()> {
    all.try_for_each(|index| party.check(kind, from, index, len))
}

/// Receives the start of long message 0 on the side of this device. The rest waits for progress.
pub fn receive_part(party: &mut Party, from: Endpoint, device: usize) -> Op {
    let arrived = || guest::arrived().into_iter().skip(device).step_by(2).sum::<usize>();
    let goal = arrived() + LONG / 16;
    let receive = party.tag_recv(plait::Filter::tag(0).sent_by(from), vec![0; LONG]);
    until(|| {
        arrived() >= goal || {
            party.progress();
            false
        }
    });
    receive
}

#[track_caller]
pub fn finish_long(party: &mut Party, receive: Op) -> plait::Result<()> {
    let done = party.finish(receive).ok()?;
    assert!(done.data() == Some(sample(0, LONG)), "the long message is damaged");
    Ok(())
}

/// The near side's hold on a far role.
pub struct Peer {
    pub endpoint: Endpoint,
    pub process: Process,
    /// The index of the next sample.
    next: u64,
}

/// Connects to a [`far`] role by the transport that the test is about.
#[track_caller]
pub fn pair() -> (Party, Peer) {
    let process = far().start();
    let mut party = Party::new();
    let peer = Peer::welcome(&mut party, process);
    assert_eq!(peer.path(&party).transport, param::<String>("transport"));
    (party, peer)
}

impl Peer {
    #[track_caller]
    pub fn welcome(party: &mut Party, process: Process) -> Self {
        process.say(party.contact());
        let endpoint = loop {
            match party.wait_event(Some(std::time::Duration::from_millis(100))).unwrap() {
                Some(Event::Incoming(request)) => break party.accept(request).unwrap(),
                Some(Event::Joined(endpoint)) => break endpoint,
                Some(other) => panic!("{other:?} came in place of a peer"),
                // A role's waits are limited, so this one is too.
                None => assert!(!process.has_ended(), "the peer did not get through"),
            }
        };
        party.succeed(|it| it.flush(endpoint));
        process.expect("joined");
        Self { endpoint, process, next: 1 }
    }

    pub fn path(&self, party: &Party) -> Path {
        party.path(self.endpoint).unwrap().clone()
    }

    /// Gives an order, and makes progress until it has been carried out.
    #[track_caller]
    pub fn order(&self, party: &mut Party, order: impl std::fmt::Display) {
        self.process.say(order);
        self.expect(party, "ok");
    }

    #[track_caller]
    pub fn expect(&self, party: &mut Party, answer: &str) {
        serve(party, &self.process);
        self.process.expect(answer);
    }

    pub fn fresh(&mut self, count: u64) -> Indices {
        self.next += count;
        self.next - count..self.next
    }

    #[track_caller]
    pub fn send(&mut self, party: &mut Party, kind: Kind, count: u64, len: usize) {
        let all = self.fresh(count);
        self.process.say(format!("receive {kind} {} {count} {len}", all.start));
        send_all(party, self.endpoint, kind, all, len).unwrap();
        self.expect(party, "ok");
    }

    #[track_caller]
    pub fn receive(&mut self, party: &mut Party, kind: Kind, count: u64, len: usize) {
        let all = self.fresh(count);
        self.process.say(format!("send {kind} {} {count} {len}", all.start));
        check_all(party, self.endpoint, kind, all, len).unwrap();
        self.expect(party, "ok");
    }

    /// A message of each protocol goes each way.
    #[track_caller]
    pub fn chat(&mut self, party: &mut Party) {
        for len in [9, 20_003, WRITTEN, READ] {
            self.send(party, Kind::Tagged, 1, len);
            self.receive(party, Kind::Tagged, 1, len);
        }
    }

    /// Has it register a region that holds sample 0, in place of the last.
    #[track_caller]
    pub fn region(&self, party: &mut Party, len: usize) -> RemoteKey {
        self.order(party, format!("offer 0 {len}"));
        party.take_key(self.endpoint)
    }

    /// Puts new content at the start of the last region, and has both sides read it.
    #[track_caller]
    pub fn put_and_get(&mut self, party: &mut Party, key: &RemoteKey, len: usize) {
        let index = self.fresh(1).start;
        party.succeed(|it| it.put(self.endpoint, key, 0, sample(index, len)));
        party.succeed(|it| it.flush(self.endpoint));
        self.order(party, format!("holds {index} {len}"));
        party.read_back(self.endpoint, key, 0, sample(index, len));
    }

    /// Sends a long message, of which it takes only the start until it is told to `finish`.
    #[track_caller]
    pub fn send_part(&self, party: &mut Party) -> Op {
        let send = party.tag_send(self.endpoint, 0, sample(0, LONG));
        self.order(party, "begin");
        send
    }

    /// Has it send a long message, and takes only the start. It answers when its send has ended.
    #[track_caller]
    pub fn receive_part(&self, party: &mut Party) -> Op {
        self.process.say(format!("send Tagged 0 1 {LONG}"));
        receive_part(party, self.endpoint, 0)
    }

    #[track_caller]
    pub fn part(self, party: &mut Party) {
        self.process.say("close");
        party.see_off(self.endpoint, self.process);
    }
}
