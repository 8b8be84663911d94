//! The matcher against two plain lists.

use crate::script::{self, Script};
use crate::seeds::{Rng, for_each_seed};
use plait_base::ErrorKind;
use plait_base::settings::Values;
use plait_protocol::wire::Packet;
use plait_protocol::{Completion, Endpoint, Filter, Op, RequestId, Role};

#[derive(Clone, Copy, Debug, PartialEq)]
struct Letter {
    tag: u64,
    sender: Endpoint,
    /// Its payload, which tells it from the others with its tag.
    serial: u16,
}

impl Letter {
    fn of(done: Completion) -> Self {
        let serial = u16::from_le_bytes(done.data().unwrap().try_into().unwrap());
        Self { tag: done.tag(), sender: done.endpoint().unwrap(), serial }
    }
}

#[derive(Clone, Copy)]
struct Wish {
    tag: u64,
    mask: u64,
    sender: Option<Endpoint>,
}

impl Wish {
    fn takes(self, letter: &Letter) -> bool {
        (self.tag ^ letter.tag) & self.mask == 0 && self.sender.is_none_or(|it| it == letter.sender)
    }

    fn filter(self) -> Filter {
        let filter = Filter::masked(self.tag, self.mask);
        self.sender.map_or(filter, |sender| filter.sent_by(sender))
    }
}

#[test]
fn the_matcher_agrees_with_a_linear_search() {
    for_each_seed(300, compare);
}

fn compare(mut rng: Rng) {
    let (mut engine, _) = script::engine(Values::default(), 0);
    let peers = [(); 3].map(|()| Script::connect(&mut engine, Role::Server));
    let (mut posted, mut waiting) = (Vec::<(RequestId, Wish)>::new(), Vec::<Letter>::new());
    // With up to 20 masks, some get no index.
    let masks: Vec<_> = (0..rng.pick(&[1, 3, 20]))
        .map(|_| rng.pick(&[0, !0, !0, !0]) & (rng.word() | rng.pick(&[0, !0])))
        .collect();
    let tag_bits = rng.pick(&[1, 0xf, 0x8000_0001_0000_003f]);
    let mut sends_in_eight = 0;
    for serial in 0..1500 {
        // Runs of sends and of receives make the queues deep, and then empty them.
        if serial % 150 == 0 {
            sends_in_eight = rng.pick(&[0, 1, 4, 7]);
        }
        let (sender, script) = &peers[rng.below(peers.len())];
        let (sender, tag) = (*sender, rng.word() & tag_bits);
        // A script ignores credit, so it must stay within the smallest window.
        let has_credit = waiting.iter().filter(|it| it.sender == sender).count() < 150;
        if has_credit && rng.below(8) < sends_in_eight {
            let letter = Letter { tag, sender, serial };
            script.frame(Packet::Tag { len: 2, tag }, serial.to_le_bytes().into());
            script::deliver(&mut engine, sender);
            let got = engine.next_completion().map(|(request, done)| (request, Letter::of(done)));
            let first = posted.iter().position(|(_, wish)| wish.takes(&letter));
            assert_eq!(got, first.map(|first| (posted.remove(first).0, letter)));
            waiting.extend(got.is_none().then_some(letter));
            continue;
        }
        if !posted.is_empty() && rng.one_in(4) {
            let (request, _) = posted.remove(rng.below(posted.len()));
            engine.cancel(request).unwrap();
            let error = engine.take(request).unwrap().unwrap().ok().unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Canceled);
            continue;
        }
        let wish = Wish { tag, mask: rng.pick(&masks), sender: rng.one_in(3).then_some(sender) };
        let expected = waiting.iter().position(|it| wish.takes(it)).map(|it| waiting.remove(it));
        let probed = engine.probe(wish.filter()).unwrap();
        assert_eq!(probed.map(|it| (it.tag, it.sender)), expected.map(|it| (it.tag, it.sender)));
        let op = match rng.one_in(4).then(|| engine.claim(wish.filter()).unwrap()).flatten() {
            Some((message, _)) => engine.fetch(message, vec![0; 2].into()),
            None => engine.tag_recv(wish.filter(), vec![0; 2].into()),
        };
        match op {
            Op::Done(done) => assert_eq!(Some(Letter::of(done)), expected),
            Op::Pending(request) => {
                assert_eq!(expected, None);
                posted.push((request, wish));
            }
        }
    }
    assert!(engine.next_notice().is_none() && engine.shut_all());
}
