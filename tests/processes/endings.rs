//! Processes that close and exit at once.

use crate::kit::*;
use plait::{ErrorKind, Event, Filter};
use std::thread;
use std::time::Duration;

#[test]
fn what_was_sent_before_a_close_and_exit_reaches_a_late_reader() {
    const COUNT: u64 = 1000;
    let reader = role("reader", || {
        let (mut party, kind) = (Party::new(), param("kind"));
        let sender = role("sender", || {
            let (mut party, kind) = (Party::new(), param("kind"));
            let to = party.dial(&hear());
            (0..COUNT).for_each(|index| _ = party.send(kind, to, index, sample(index, 24)));
            party.succeed(|it| it.close(to));
            std::process::exit(0);
        });
        let sender = sender.start();
        sender.say(party.contact());
        let early = param::<bool>("admits_early").then(|| party.admit());
        thread::sleep(Duration::from_secs(1));
        let from = early.unwrap_or_else(|| party.admit());
        // Tagged messages wait for their receives without holding up the sender; the others may.
        if kind == Kind::Tagged {
            party.progress_until(|_| sender.has_ended());
        }
        (0..COUNT).for_each(|index| party.check(kind, from, index, 24).unwrap());
        party.see_off(from, sender);
        party.expect_nothing(Duration::from_millis(20));
        let more = party.complete(|it| it.tag_recv(Filter::ANY.sent_by(from), vec![]));
        assert_fails(more, ErrorKind::Closed);
        assert_fails(party.complete(|it| it.stream_recv(from, vec![0])), ErrorKind::Closed);
        party.succeed(|it| it.close(from));
    });
    thread::scope(|scope| {
        for (kind, contact) in KINDS.into_iter().flat_map(|kind| CONTACTS.map(|it| (kind, it))) {
            for admits_early in [false, true] {
                let reader = reader.clone().with("kind", kind).with("contact", contact);
                scope.spawn(move || reader.with("admits_early", admits_early).run_over(TRANSPORTS));
            }
        }
    });
}

const RANKS: u64 = 10;

fn rank() {
    let (mut party, me) = (Party::new(), param::<u64>("rank"));
    say(party.contact());
    let peers: Vec<_> = (0..RANKS).map(|_| party.dial(&hear())).collect();
    let (mut sends, mut receives) = (Vec::new(), Vec::new());
    for (rank, &peer) in (0..).zip(&peers) {
        for len in [8, 500_000] {
            let index = rank * RANKS + me;
            receives.push((
                index,
                len,
                party.tag_recv(Filter::tag(rank).sent_by(peer), vec![0; len]),
            ));
            sends.push(party.tag_send(peer, me, sample(me * RANKS + rank, len)));
        }
    }
    for (index, len, receive) in receives {
        assert!(party.finish(receive).ok().unwrap().data() == Some(sample(index, len)));
    }
    let closes: Vec<_> = peers.into_iter().map(|peer| party.close(peer)).collect();
    sends.into_iter().chain(closes).for_each(|op| party.settle(op));
    while let Some(event) = party.next_event() {
        assert!(matches!(event, Event::Closed(_)), "{event:?}");
    }
}

#[test]
fn ten_processes_finish_an_all_to_all_and_close_at_once() {
    let launcher = role("launcher", || {
        let ranks: Vec<_> =
            (0..RANKS).map(|it| role("rank", rank).with("rank", it).start()).collect();
        let contacts: Vec<_> = ranks.iter().map(Process::hear).collect();
        ranks.iter().for_each(|rank| rank.say(contacts.join("\n")));
        ranks.into_iter().for_each(Process::finish);
    });
    for _ in 0..3 {
        launcher.clone().with("contact", "address").run_over(WAYS_AND_TLS);
    }
}

#[test]
fn a_send_succeeds_if_its_receiver_takes_it_and_at_once_closes_and_exits() {
    const LEN: usize = 500_000;
    let sender = role("sender", || {
        let (mut party, to, receiver) = Party::meet(&role("receiver", || {
            let (mut party, from) = Party::join();
            party.progress_until(|it| it.try_probe(0).unwrap().is_some());
            let receive = party.tag_recv(0, vec![0; LEN]);
            party.progress();
            say("matched");
            expect("written");
            party.settle(receive);
            party.succeed(|it| it.close(from));
        }));
        let send = party.tag_send(to, 0, sample(0, LEN));
        receiver.expect("matched");
        party.expect_nothing(Duration::from_millis(50));
        receiver.say("written");
        // The answer, the end and the hang-up are now all there at the next look.
        receiver.finish();
        party.settle(send);
    });
    sender.over(SHM_DIRECT).run();
}
