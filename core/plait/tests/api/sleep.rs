//! Sleeping on the descriptor, waking, and threads.

use crate::kit::*;
use plait::{Address, Buffer, Completion, Context, Delivery, Endpoint, Error, Incoming};
use plait::{ErrorKind, Event, Filter, Op, Waker, Worker};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::thread;
use std::time::{Duration, Instant};

fn is_readable(worker: &Worker, within: Duration) -> bool {
    let timeout = Timespec::try_from(within).unwrap();
    poll(&mut [PollFd::new(worker, PollFlags::IN)], Some(&timeout)).unwrap() == 1
}

/// Makes progress, and sleeps whenever it may, until `ready` gives something.
#[track_caller]
fn sleep_until<T>(worker: &mut Worker, mut ready: impl FnMut(&mut Worker) -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        worker.progress();
        if let Some(outcome) = ready(worker) {
            return outcome;
        }
        assert!(start.elapsed() < LIMIT, "the loop spins");
        assert!(!worker.arm().unwrap() || is_readable(worker, LIMIT), "a wake-up was lost");
    }
}

fn sleep_for(worker: &mut Worker, op: Op) -> Completion {
    match op {
        Op::Done(done) => done,
        Op::Pending(request) => sleep_until(worker, |worker| worker.test(request).unwrap()),
    }
}

/// Arms a worker that has nothing to do, past any wake-ups that are left over.
fn arm_idle(worker: &mut Worker) {
    let start = Instant::now();
    while !worker.arm().unwrap() || is_readable(worker, SOON) {
        assert!(start.elapsed() < LIMIT, "an idle worker keeps waking");
        worker.progress();
    }
}

/// Bounces messages of all protocols between two threads, which wait by `wait`.
fn ping_pong(p: &mut Pair, ab: Endpoint, ba: Endpoint, wait: fn(&mut Worker, Op) -> Completion) {
    let data = |n: usize| noise(if n % 50 == 49 { 3 * MIB } else { [8, 2000, 70_000][n % 3] }, n);
    let play = move |worker: &mut Worker, to: Endpoint, turn: usize| {
        for n in 0..fewer(300).max(50) {
            if n % 2 == turn {
                let send = worker.tag_send(to, 1, data(n));
                assert_eq!(wait(worker, send).error(), None);
            } else {
                let receive = worker.tag_recv(1, vec![0; data(n).len()]);
                assert_same(wait(worker, receive).ok().unwrap().data().unwrap(), data(n));
            }
        }
    };
    let [a, b] = &mut p.workers[..] else { panic!("two workers are needed") };
    thread::scope(|scope| {
        scope.spawn(|| play(b, ba, 1));
        play(a, ab, 0);
    });
}

#[test]
fn no_wake_up_is_lost_in_a_poll_loop() {
    between_two(|p, ab, ba| ping_pong(p, ab, ba, sleep_for));
}

#[test]
fn no_wake_up_is_lost_in_waits_that_never_spin() {
    for_pairs(Way::is_remote, &[("spin_time", "0s")], |p, ab, ba| {
        ping_pong(p, ab, ba, |worker, op| worker.wait_timeout(op, LIMIT));
    });
}

#[test]
fn a_sleeping_sender_wakes_for_room_and_credit() {
    for_pairs(Way::is_remote, &[("eager_budget", "0")], |p, ab, ba| {
        let [a, b] = &mut p.workers[..] else { panic!("two workers are needed") };
        thread::scope(|scope| {
            scope.spawn(|| {
                for n in 0..3000 {
                    let write = a.stream_send(ab, &noise(3000 * 500, 0)[n * 500..][..500]);
                    assert_eq!(sleep_for(a, write).error(), None);
                }
            });
            let read = b.stream_recv_all(ba, vec![0; 3000 * 500]);
            assert_same(sleep_for(b, read).data().unwrap(), noise(3000 * 500, 0));
        });
    });
}

#[test]
fn a_worker_does_not_sleep_on_its_own_messages() {
    for_pairs(
        |way| !way.is_remote(),
        &[],
        |p, _, _| {
            for data in [noise(8, 0), noise(LARGE, 0)] {
                let (receive, send) = (p.recv(1, data.len()), p.send(1, data));
                assert!(!p.a().arm().unwrap());
                assert_same(sleep_for(p.a(), receive).data().unwrap(), data);
                p.succeeds(send);
            }
        },
    );
}

#[test]
fn an_idle_worker_sleeps_until_a_message_or_a_failure() {
    between_two(|p, ab, ba| {
        p.works();
        arm_idle(p.b());
        let send = p.a().am_send(ab, 1, &[], Buffer::EMPTY);
        assert_eq!(p.a().wait(send).error(), None);
        assert!(is_readable(p.b(), LIMIT));
        sleep_until(p.b(), |b| b.next_event().map(|it| assert!(matches!(it, Event::Active(_)))));

        arm_idle(p.b());
        drop(p.workers.remove(A));
        assert!(is_readable(p.b(), LIMIT));
        assert_eq!(p.failed(B), (ba, ErrorKind::PeerLost));
        arm_idle(p.b());
    });
}

#[test]
fn a_client_wakes_its_listener() {
    let (mut client, mut server) = (worker(&[]), worker(&[]));
    let addr = server.listen("127.0.0.1:0").unwrap().local_addr();
    arm_idle(&mut server);
    client.connect(addr).unwrap();
    assert!(is_readable(&server, LIMIT));
    sleep_until(&mut server, |it| {
        it.next_event().map(|it| assert!(matches!(it, Event::Incoming(_))))
    });
}

#[test]
fn a_deadline_wakes_the_descriptor() {
    let mut worker = worker(&[]);
    for _ in 0..3 {
        let (start, receive) = (Instant::now(), pending(worker.tag_recv(1, vec![0])));
        worker.set_timeout(receive, SOON).unwrap();
        assert_eq!(kind(sleep_for(&mut worker, receive.into()).ok()), ErrorKind::TimedOut);
        assert!(start.elapsed() >= SOON);
    }
    arm_idle(&mut worker);
}

#[test]
fn an_untaken_event_forbids_sleep() {
    let mut worker = worker(&[]);
    let receive = pending(worker.tag_recv(1, vec![0]));
    worker.cancel(receive).unwrap();
    assert!(!worker.arm().unwrap());
    assert!(worker.next_event().is_some());
    assert!(worker.arm().unwrap());
}

#[test]
fn a_wait_for_events_times_out() {
    limited(|| {
        let mut worker = worker(&[]);
        for timeout in [Duration::ZERO, Duration::from_nanos(1), SOON] {
            let start = Instant::now();
            assert!(worker.wait_event(Some(timeout)).unwrap().is_none());
            assert!(start.elapsed() >= timeout);
        }
        arm_idle(&mut worker);
    });
}

#[test]
fn a_waker_ends_the_present_or_the_next_wait() {
    limited(|| {
        let mut worker = worker(&[]);
        let waker = worker.waker();
        waker.wake();
        assert!(worker.wait_event(None).unwrap().is_none());
        for n in 0..200 {
            thread::scope(|scope| {
                scope.spawn(|| {
                    thread::sleep(Duration::from_micros(n));
                    waker.wake();
                });
                assert!(worker.wait_event(Some(Duration::MAX)).unwrap().is_none());
            });
        }
        let start = Instant::now();
        assert!(worker.wait_event(Some(SOON)).unwrap().is_none());
        assert!(start.elapsed() >= SOON, "a wake-up was counted twice");
        drop(worker);
        waker.wake();
    });
}

#[test]
fn a_waker_ends_the_present_or_the_next_sleep() {
    let mut worker = worker(&[]);
    let waker = worker.waker();
    waker.wake();
    worker.progress();
    assert!(!worker.arm().unwrap());
    arm_idle(&mut worker);
    waker.wake();
    assert!(is_readable(&worker, LIMIT));
    arm_idle(&mut worker);
}

#[test]
fn a_waker_does_not_end_the_wait_for_an_operation() {
    limited(|| {
        let mut worker = worker(&[]);
        let receive = worker.tag_recv(1, vec![0]);
        worker.waker().wake();
        assert_eq!(kind(worker.wait_timeout(receive, SOON).ok()), ErrorKind::TimedOut);
        assert!(worker.wait_event(None).unwrap().is_none());
    });
}

#[test]
fn workers_move_between_threads_in_mid_transfer() {
    fn sendable<T: Send + 'static>() {}
    fn shareable<T: Send + Sync + 'static>() {}
    sendable::<(Worker, Incoming)>();
    shareable::<(Context, Waker, Address, Endpoint, Error, Buffer, Op)>();
    // Or `?` could not make a `Box<dyn Error + Send + Sync>` of it.
    shareable::<plait::shared::Failure>();

    everywhere(|p, _, _| {
        let (receive, send) = (p.recv(1, 4 * MIB), p.send(1, noise(4 * MIB, 0)));
        for _ in 0..8 {
            let mut net = Net::of(p.workers.drain(..));
            let hop = thread::spawn(move || {
                net.step();
                net
            });
            p.workers = hop.join().unwrap().workers;
        }
        p.gives(receive, noise(4 * MIB, 0));
        p.succeeds(send);
    });
}

#[test]
fn going_to_sleep_declines_an_ignored_payload() {
    between_two(|p, ab, _| {
        let send = p.a().am_send_with(ab, 1, &[], "ignored", Delivery::Rendezvous);
        crate::active::next(p, B, |_| ());
        while !p.b().arm().unwrap() {
            p.b().progress();
        }
        assert_eq!(kind(p.a().wait_timeout(send, LIMIT).ok()), ErrorKind::Rejected);
    });
}

#[test]
fn a_probe_sleeps_until_its_message_comes_or_its_sender_ends() {
    between_two(|p, ab, ba| {
        let from_a = Filter::tag(2).sent_by(ba);
        assert_eq!(p.b().wait_probe(from_a, Some(SOON)).unwrap(), None);
        let [a, b] = &mut p.workers[..] else { unreachable!() };
        thread::scope(|scope| {
            scope.spawn(|| {
                for tag in [1, 2] {
                    thread::sleep(SOON);
                    let send = a.tag_send(ab, tag, noise(tag as usize, 0));
                    a.wait(send).ok().unwrap();
                }
                let shutdown = a.shutdown(ab);
                a.wait(shutdown).ok().unwrap();
            });
            let found = b.wait_probe(from_a, None).unwrap().unwrap();
            assert_eq!((found.tag, found.len, found.sender), (2, 2, ba));
            assert_eq!(kind(b.wait_probe(Filter::tag(3).sent_by(ba), None)), ErrorKind::Closed);
        });
    });
}

#[test]
fn a_tracked_operation_is_an_event_whether_or_not_it_was_done() {
    everywhere(|p, ab, _| {
        let refused = p.a().tag_recv(1, "only for sending");
        let waiting = p.a().tag_recv(Filter::tag(1).sent_by(ab), vec![0; 3]);
        assert!(refused.pending().is_none() && waiting.pending().is_some());
        let ids = [(refused, 7), (waiting, 8)].map(|(op, data)| p.a().track(op, data).unwrap());
        p.a().cancel(ids[1]).unwrap();
        let wanted = [(7, ErrorKind::InvalidInput, 16), (8, ErrorKind::Canceled, 3)];
        for (id, wanted) in ids.into_iter().zip(wanted) {
            let Some(Event::Completed(request, done)) = p.a().next_event() else { panic!() };
            let (data, kind) = (done.user_data(), done.error().unwrap().kind());
            assert_eq!((request, (data, kind, done.into_buffer().len())), (id, wanted));
        }
    });
}
