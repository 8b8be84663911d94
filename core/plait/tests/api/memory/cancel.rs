//! Cancels and deadlines, while the target stands still.

use super::*;
use plait::ErrorKind::{self, Canceled, TimedOut};
use plait::{Buffer, RequestId};

/// The two ways to end an operation early.
const EARLY_ENDS: [ErrorKind; 2] = [Canceled, TimedOut];

fn interrupt(net: &mut Net, request: RequestId, how: ErrorKind) {
    match how {
        Canceled => net.a().cancel(request).unwrap(),
        _ => net.a().set_timeout(request, SOON).unwrap(),
    }
}

/// Ends an operation early, with no help from its target.
#[track_caller]
fn end(net: &mut Net, op: Op, how: ErrorKind) -> (usize, Buffer) {
    let request = pending(op);
    interrupt(net, request, how);
    let done = net.alone(request);
    assert_eq!(done.error().map(|it| it.kind()), Some(how), "{done:?}");
    (done.transferred(), done.into_buffer())
}

#[test]
fn an_operation_that_is_still_queued_never_happens() {
    on_served_ways(|p, ab, _| {
        for (memory, how) in MEMORIES.into_iter().flat_map(|it| EARLY_ENDS.map(|how| (it, how))) {
            let (region, key) = memory.holding(p, noise(8, 1));
            let (_other, other) = Registered.holding(p, noise(8, 2));
            let addr = p.b().listen("127.0.0.1:0").unwrap().local_addr();
            let unaccepted = p.a().connect(addr).unwrap();
            let ahead = Verb::Get(8).start(p.a(), ab, &other, 0);
            p.a().fence();
            for (to, verb) in VERBS.into_iter().flat_map(|it| [(ab, it), (unaccepted, it)]) {
                let op = verb.start(p.a(), to, &key, 0);
                assert_eq!(end(p, op, how).0, 0);
            }
            p.gives(ahead, noise(8, 2));
            let request = p.incoming(B);
            p.b().accept(request).unwrap();
            [ab, unaccepted].into_iter().for_each(|it| p.flushes(it));
            assert_eq!(bytes(&region), noise(8, 1));
        }
    });
}

#[test]
fn the_answer_to_a_get_that_has_ended_touches_nothing() {
    on_served_ways(|p, ab, _| {
        let (_region, key) = Registered.holding(p, noise(LARGE, 1));
        for (how, len) in EARLY_ENDS.into_iter().flat_map(|it| [(it, 8), (it, LARGE)]) {
            let [before, get, after] = [0; 3].map(|at| Verb::Get(len).start(p.a(), ab, &key, at));
            p.a().progress();
            let (_, room) = end(p, get, how);
            [before, after].into_iter().for_each(|get| p.gives(get, noise(len, 1)));
            assert_same(room.as_slice().unwrap(), &vec![0; len]);
        }
    });
}

#[test]
fn a_get_ends_in_the_middle_of_its_answer() {
    on_served_ways(|p, ab, _| {
        let (_region, key) = Registered.holding(p, noise(huge(), 1));
        for how in EARLY_ENDS {
            let (room, _) = Registered.holding(p, &vec![0; huge()]);
            let get = p.a().get(ab, &key, 0, room.buffer(..).unwrap());
            p.until(|_| has_begun(&room).then_some(()));
            end(p, get, how);
            let before = bytes(&room);
            p.reads(ab, &key, noise(LARGE, 1));
            assert_same(&bytes(&room), &before);
        }
    });
}

#[test]
fn a_put_that_ends_early_tells_how_much_of_it_lands() {
    on_served_ways(|p, ab, _| {
        for how in EARLY_ENDS {
            let (region, key) = Registered.holding(p, &vec![0; huge()]);
            let put = p.a().put(ab, &key, 0, noise(huge(), 1).to_vec());
            while p.a().progress() {}
            let (sent, data) = end(p, put, how);
            assert!(0 < sent && sent < huge(), "{sent}");
            let mut data = data.into_vec().unwrap();
            data.fill(0);
            p.flushes(ab);
            data[..sent].copy_from_slice(noise(sent, 1));
            assert_same(&bytes(&region), &data);
        }
    });
}

#[test]
fn a_fetching_atomic_that_was_sent_keeps_its_value() {
    on_served_ways(|p, ab, _| {
        let (_region, key) = Registered.holding(p, &[0; 8]);
        for (count, how) in (0..).zip(EARLY_ENDS) {
            let add = pending(Verb::FetchAdd.start(p.a(), ab, &key, 0));
            interrupt(p, add, how);
            assert!(p.a().wait_event(Some(2 * SOON)).unwrap().is_none());
            assert_eq!(p.wait(add).ok().unwrap().value(), count);
        }
    });
}

#[test]
fn a_flush_that_ends_early_leaves_its_news_to_the_next() {
    on_served_ways(|p, ab, _| {
        let (_, gone) = Registered.holding(p, &[0; 8]);
        let (_region, key) = Registered.holding(p, noise(huge(), 0));
        for (how, whole) in EARLY_ENDS.into_iter().flat_map(|it| [(it, false), (it, true)]) {
            // Behind the longer put, the flush has yet to leave.
            for len in [8, huge()] {
                p.does(|it| it.put(ab, &gone, 0, "refused"));
                let put = Verb::Put(len).start(p.a(), ab, &key, 0);
                let flush = if whole { p.a().flush_all() } else { p.a().flush(ab) };
                end(p, flush, how);
                p.refuses(ab, |_| put);
            }
        }
        p.no_event(A);
    });
}

#[test]
fn what_a_device_has_begun_completes_whole_while_the_target_stands_still() {
    for_pairs(Way::offloads, &[], |p, ab, _| {
        let (region, key) = Registered.holding(p, noise(LARGE, 1));
        p.reads(ab, &key, noise(8, 1));
        for (how, len) in EARLY_ENDS.into_iter().flat_map(|it| [(it, 8), (it, 999), (it, LARGE)]) {
            region.write(0, noise(LARGE, 1)).unwrap();
            let [get, put] = [Verb::Get(len), Verb::Put(len)].map(|verb| {
                let request = pending(verb.start(p.a(), ab, &key, 0));
                interrupt(p, request, how);
                p.alone(request).ok().unwrap()
            });
            assert_same(get.data().unwrap(), noise(len, 1));
            assert_same(&bytes(&region)[..put.transferred()], noise(len, 99));
        }
    });
}
