//! Each limit of the wire, just inside and just outside, on sending and on receiving.

use crate::script::{self, Script};
use plait_base::ErrorKind::{self, Limit, Protocol};
use plait_base::settings::Values;
use plait_protocol::wire::*;
use plait_protocol::{
    Buffer, Delivery, Endpoint, Engine, Notice, Op, Pack, Registry, Rights, Role,
};
use std::error::Error;

/// A payload that takes no memory, and is never asked for.
struct Vast(usize);

impl Pack for Vast {
    fn packed_len(&self) -> usize {
        self.0
    }

    fn pack(&mut self, _: usize, _: &mut [u8]) -> Result<usize, Box<dyn Error + Send + Sync>> {
        Err("no credit was given".into())
    }
}

fn connected(eager_budget: u64) -> (Engine, Endpoint, Script) {
    let mut values = Values::default();
    (values.eager_budget, values.rndv_threshold) = (eager_budget, Some(u64::MAX));
    let (mut engine, _) = script::engine(values, 0);
    let (endpoint, script) = Script::connect(&mut engine, Role::Paired);
    (engine, endpoint, script)
}

/// The first frame that a send causes, or why it is refused at once.
fn sending(send: impl FnOnce(&mut Engine, Endpoint) -> Op) -> Result<Packet, ErrorKind> {
    let (mut engine, endpoint, script) = connected(0);
    if let Op::Done(done) = send(&mut engine, endpoint) {
        _ = done.ok().map_err(|error| error.kind())?;
    }
    assert!(engine.shut_all());
    Ok(script.0.borrow().sent[0])
}

/// Why an engine fails an endpoint that sends it these frames, if it does.
fn receiving(eager_budget: u64, frames: impl FnOnce(&Script)) -> Option<ErrorKind> {
    let (mut engine, endpoint, script) = connected(eager_budget);
    frames(&script);
    script::deliver(&mut engine, endpoint);
    loop {
        if let Notice::Failed(_, error) = engine.next_notice()? {
            return Some(error.kind());
        }
    }
}

fn assert_receiver_allows(limit: usize, eager_budget: u64, frames: impl Fn(&Script, usize)) {
    let outcome = |size| receiving(eager_budget, |script| frames(script, size));
    assert_eq!([limit, limit + 1].map(outcome), [None, Some(Protocol)]);
}

fn active(len: usize, header_len: usize) -> Packet {
    Packet::Active { len, id: 0, header_len, announces: false }
}

#[test]
fn the_length_of_a_message() {
    let send = |len| sending(|it, to| it.tag_send(to, 0, Buffer::packing(Vast(len)), true));
    let announcement = Control::Announce { id: 0, len: MAX_MESSAGE, tag: 0 };
    assert_eq!(send(MAX_MESSAGE), Ok(Packet::Control(announcement)));
    assert_eq!(send(MAX_MESSAGE + 1), Err(Limit));

    assert_receiver_allows(MAX_MESSAGE, 0, |script, len| {
        let packet = Packet::Active { len: ANNOUNCEMENT, id: 0, header_len: 0, announces: true };
        script.frame(packet, Words::new(&[0, len as u64]).as_bytes().into());
    });
}

#[test]
fn the_length_of_a_header() {
    let send =
        |len| sending(|it, to| it.am_send(to, 0, &vec![0; len], Buffer::EMPTY, Delivery::Auto));
    assert_eq!(send(MAX_HEADER), Ok(active(MAX_HEADER, MAX_HEADER)));
    assert_eq!(send(MAX_HEADER + 1), Err(Limit));

    assert_receiver_allows(MAX_HEADER, 0, |it, len| it.frame(active(len, len), vec![0; len]));
}

#[test]
fn the_length_of_an_eager_payload() {
    let send = |len, delivery| {
        sending(|it, to| it.am_send(to, 0, &[], Buffer::packing(Vast(len)), delivery))
    };
    let want = |bytes| Control::Want { flow: Flow::Active, bytes, whole: true };
    let asks = Ok(Packet::Control(want(MAX_EAGER + MESSAGE_COST)));
    assert_eq!(send(MAX_EAGER, Delivery::Eager), asks);
    let asks = Control::Want { flow: Flow::Active, bytes: MAX_EAGER + MESSAGE_COST, whole: false };
    assert_eq!(send(MAX_EAGER, Delivery::Auto), Ok(Packet::Control(asks)));
    assert_eq!(send(MAX_EAGER + 1, Delivery::Eager), Err(Limit));
    let announces = Packet::Active { len: ANNOUNCEMENT, id: 0, header_len: 0, announces: true };
    assert_eq!(send(MAX_EAGER + 1, Delivery::Auto), Ok(announces));

    let most_credit = MAX_EAGER + MAX_HEADER + MESSAGE_COST;
    assert_receiver_allows(most_credit, 0, |script, bytes| script.control(want(bytes)));
    assert_receiver_allows(MAX_EAGER, 0, |script, len| {
        script.control(want(most_credit));
        script.frame(active(len, 0), Vec::new());
    });
}

#[test]
fn the_first_window() {
    let len = MIN_WINDOW - MESSAGE_COST;
    let send = |len| sending(|it, to| it.tag_send(to, 0, vec![0; len].into(), false));
    assert_eq!(send(len), Ok(Packet::Tag { len, tag: 0 }));
    let want = Control::Want { flow: Flow::Tag, bytes: MIN_WINDOW + 1, whole: false };
    assert_eq!(send(len + 1), Ok(Packet::Control(want)));

    let tag = |len| Packet::Tag { len, tag: 0 };
    assert_receiver_allows(len, 1 << 20, |script, len| script.frame(tag(len), vec![0; len]));
    assert_receiver_allows(len, 1 << 20, |script, len| script.frame(active(len, 0), vec![0; len]));
    assert_receiver_allows(MIN_WINDOW, 1 << 20, |it, len| it.frame(Packet::Stream, vec![0; len]));
    assert_receiver_allows(MIN_WINDOW / MESSAGE_COST, 1 << 20, |script, count| {
        (0..count).for_each(|_| script.frame(tag(0), Vec::new()));
    });
    assert_receiver_allows(MIN_WINDOW, 0, |script, bytes| {
        script.control(Control::Want { flow: Flow::Stream, bytes, whole: false });
    });
    assert_receiver_allows(MIN_WINDOW, 0, |script, bytes| {
        script.control(Control::Refund { flow: Flow::Active, bytes });
    });
}

#[test]
fn the_number_of_announcements() {
    assert_receiver_allows(MAX_ANNOUNCED, 0, |script, count| {
        (0..count as u64).for_each(|id| script.control(Control::Announce { id, len: 0, tag: 0 }));
    });

    let (mut engine, endpoint, script) = connected(0);
    for _ in 0..=MAX_ANNOUNCED {
        assert!(engine.tag_send(endpoint, 0, Buffer::EMPTY, true).pending().is_some());
    }
    script::run(&mut engine);
    assert_eq!(script.0.borrow().sent.len(), MAX_ANNOUNCED);
    script.control(Control::Decline { id: 0 });
    script::deliver(&mut engine, endpoint);
    assert_eq!(script.0.borrow().sent.len(), MAX_ANNOUNCED + 1);
    assert!(engine.shut_all());
}

#[test]
fn the_number_of_unanswered_questions() {
    assert_receiver_allows(MAX_QUESTIONS, 0, |script, count| {
        script.0.borrow_mut().full = true;
        (0..count).for_each(|_| script.control(Control::Sync));
    });

    let region = Registry::new(2, None).register(vec![0].into(), Rights::READ).unwrap();
    let (mut engine, endpoint, script) = connected(0);
    for _ in 0..=MAX_QUESTIONS {
        assert!(engine.get(endpoint, region.key(), 0, vec![0].into()).pending().is_some());
    }
    script::run(&mut engine);
    assert_eq!(script.0.borrow().sent.len(), MAX_QUESTIONS);
    script.frame(Packet::Reply { offset: 0 }, vec![0]);
    script::deliver(&mut engine, endpoint);
    assert_eq!(script.0.borrow().sent.len(), MAX_QUESTIONS + 1);
    assert!(engine.shut_all());
}
