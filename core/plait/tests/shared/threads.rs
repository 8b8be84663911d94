//! Many threads on one worker, and the hand-over of driving between them.

use crate::kit::*;
use plait::ErrorKind;
use plait::shared::{Connection, Driver, Listener, Operation, Request, Stream, Transfer};
use rustix::event::{PollFd, PollFlags, poll};
use std::cell::RefCell;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Wake, Waker};
use std::thread;
use std::time::Duration;

const _: () = {
    const fn is_shared<T: Send + Sync + 'static>() {}
    const fn is_sent<T: Send + Unpin + 'static>() {}
    is_shared::<(plait::SharedWorker, Connection, Listener, Request)>();
    is_sent::<(Transfer, Operation<Connection>, Stream, Driver, plait::shared::Failure)>();
};

/// Pairs of threads play ping-pong on one connection, each pair with its own tag and its own pauses.
fn rally(a: &Connection, b: &Connection, pairs: u64, trips: usize, wait: fn(Transfer) -> Vec<u8>) {
    thread::scope(|scope| {
        for (tag, side) in (0..pairs).flat_map(|tag| [(tag, 0), (tag, 1)]) {
            scope.spawn(move || {
                let (end, mut dice) = ([a, b][side], Dice(2 * tag + side as u64));
                for turn in 0..2 * trips {
                    let len = if turn % 97 == 96 { LARGE } else { turn % 300 };
                    let sent_tag = 2 * tag + turn as u64 % 2;
                    if turn % 2 == side {
                        wait(end.tag_send(sent_tag, noise(len, turn)));
                    } else {
                        assert!(wait(end.tag_recv(sent_tag, vec![0; len])) == noise(len, turn));
                    }
                    if dice.below(20) == 0 {
                        thread::sleep(Duration::from_micros(dice.below(300) as u64));
                    }
                }
            });
        }
    });
}

fn blocking(transfer: Transfer) -> Vec<u8> {
    transfer.wait().unwrap().data().unwrap().to_vec()
}

fn awaiting(transfer: Transfer) -> Vec<u8> {
    block_on(transfer).unwrap().data().unwrap().to_vec()
}

fn either(transfer: Transfer) -> Vec<u8> {
    thread_local!(static DICE: RefCell<Dice> = const { RefCell::new(Dice(3)) });
    let ways = [blocking, awaiting];
    DICE.with_borrow_mut(|dice| dice.pick(&ways))(transfer)
}

const SPINS: [Overrides; 2] = [&[], &[("spin_time", "0")]];

#[test]
fn waiting_threads_drive_for_each_other_and_lose_no_wake_up() {
    over(ALL, |transport| {
        for (overrides, pairs) in SPINS.into_iter().flat_map(|it| [(it, 1), (it, 2), (it, 12)]) {
            let (a, b) = pair(transport, overrides);
            rally(&a, &b, pairs, 3000 / pairs as usize, blocking);
        }
    });
}

#[test]
fn a_background_thread_drives_futures_on_any_executor_beside_waiting_threads() {
    for overrides in SPINS {
        for_pairs(ALL, overrides, |a, b| {
            rally(&a, &b, 1, 1500, awaiting);
            rally(&a, &b, 4, 300, either);
        });
    }
}

fn run_loop(mut driver: Driver) -> ErrorKind {
    loop {
        match driver.turn() {
            Ok(true) => _ = poll(&mut [PollFd::new(&driver, PollFlags::IN)], None),
            Ok(false) => {}
            Err(error) => return error.kind(),
        }
    }
}

#[test]
fn a_foreign_loop_drives_futures_and_ends_with_the_worker() {
    over(REMOTE, |transport| {
        for overrides in SPINS {
            let (a, b) = pair(transport, overrides);
            let drivers = [&a, &b].map(|it| it.worker().driver().unwrap());
            let loops = drivers.map(|driver| thread::spawn(|| run_loop(driver)));
            rally(&a, &b, 1, 1500, awaiting);
            rally(&a, &b, 4, 300, either);
            drop((a, b));
            assert_eq!(loops.map(|it| it.join().unwrap()), [ErrorKind::Closed; 2]);
        }
    });
}

#[test]
fn a_thread_does_not_rely_on_a_loop_that_has_stopped_turning() {
    over(REMOTE, |transport| {
        let (a, b) = pair(transport, &[("spin_time", "0")]);
        let mut driver = b.worker().driver().unwrap();
        until(|| driver.turn().unwrap());
        rally(&a, &b, 2, 200, blocking);
    });
}

#[test]
fn a_future_that_nothing_drives_fails_and_loses_no_message() {
    over(REMOTE, |transport| {
        let (a, b) = pair(transport, &[]);
        let error = block_on(b.tag_recv_vec(1)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(error.to_string().contains("start_progress_thread"), "{error}");

        let driver = b.worker().driver().unwrap();
        let receive = b.tag_recv_vec(1);
        let waiter = thread::spawn(|| kind(block_on(receive)));
        thread::sleep(SOON);
        drop(driver);
        assert_eq!(waiter.join().unwrap(), ErrorKind::Unsupported);
        a.tag_send(1, "kept").wait().unwrap();
        assert_eq!(b.tag_recv_vec(1).wait().unwrap().0, b"kept");
    });
}

#[test]
fn a_sleeper_wakes_for_the_deadline_of_another_threads_cancel() {
    over(REMOTE, |transport| {
        // The peer is never driven, so only the grace time can end the send.
        let (a, _b) = pair(transport, &[("cancel_grace", "30ms")]);
        let sleeper = a.clone();
        let sleeper = thread::spawn(move || kind(sleeper.am_recv().wait()));
        thread::sleep(SOON);
        assert_eq!(kind(a.tag_send(1, noise(LARGE, 0)).wait_timeout(SOON)), ErrorKind::TimedOut);
        a.abort();
        assert_eq!(sleeper.join().unwrap(), ErrorKind::Canceled);
    });
}

#[test]
fn senders_are_not_starved_by_threads_that_poll_flat_out() {
    for_pairs(REMOTE, &[], |a, b| {
        let stop = AtomicBool::new(false);
        thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| {
                    while !stop.load(Relaxed) {
                        a.worker().progress();
                    }
                });
            }
            for tag in 0..3 {
                let a = &a;
                scope.spawn(move || {
                    (0..20_000).for_each(|it| a.tag_send(tag, noise(8, it)).detach())
                });
            }
            for (it, tag) in (0..20_000).flat_map(|it| (0..3).map(move |tag| (it, tag))) {
                assert_eq!(b.tag_recv_vec(tag).wait().unwrap().0, noise(8, it));
            }
            stop.store(true, Relaxed);
        });
    });
}

/// A waker and a buffer that use the worker, and then panic.
struct Unruly(Connection);

impl Unruly {
    fn misbehave(&self) {
        self.0.tag_send(9, "from inside").detach();
        std::panic::resume_unwind(Box::new(()));
    }
}

impl Wake for Unruly {
    fn wake(self: Arc<Self>) {
        self.misbehave();
    }
}

struct Source(Unruly);

impl plait::Pack for Source {
    fn packed_len(&self) -> usize {
        LARGE
    }

    fn pack(
        &mut self,
        _: usize,
        out: &mut [u8],
    ) -> Result<usize, Box<dyn std::error::Error + Send + Sync>> {
        Ok(out.len())
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        self.0.misbehave();
    }
}

#[test]
fn wakers_and_destructors_may_use_the_worker_and_may_panic() {
    // A future that polls in slices wakes itself, and that panic would be its own caller's.
    for_pairs(REMOTE, &[("spin_time", "0")], |a, b| {
        let (mut receive, waker) = (b.tag_recv_vec(1), Waker::from(Arc::new(Unruly(b.clone()))));
        assert!(Pin::new(&mut receive).poll(&mut Context::from_waker(&waker)).is_pending());
        a.tag_send(1, "wake").wait().unwrap();
        a.tag_recv_vec(9).wait().unwrap();
        assert_eq!(receive.wait().unwrap().0, b"wake");

        drop(b.tag_send(2, plait::Buffer::packing(Source(Unruly(b.clone())))));
        a.tag_recv_vec(9).wait().unwrap();
        rally(&a, &b, 1, 100, awaiting);
    });
}

#[test]
fn the_backstop_serves_a_worker_that_its_program_has_left_alone() {
    over(REMOTE, |transport| {
        let (a, b) = pair(transport, &[]);
        b.worker().start_backstop().unwrap();
        for round in 0..3 {
            let receive = b.tag_recv_vec(1);
            a.tag_send(1, noise(LARGE, round)).wait().unwrap();
            assert!(receive.wait().unwrap().0 == noise(LARGE, round));
        }
        a.close().wait().unwrap();
    });
}
