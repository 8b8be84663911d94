//! Operations that follow a stream of the program's, which the test holds.
//!
//! Behind the hold the stream writes a send's buffer, or reads a receive's, as a kernel would. A call
//! that waited for the stream would hang the test.

use crate::flows::Flow;
use plait::{Buffer, Delivery, Endpoint, ErrorKind, Op, RequestId, Worker};
use plait_gpu_tests::{Buf, Case, Data, Gate, KIB, Kind, Link, MIB, Party, Way};
use std::time::Duration;

const KINDS: [Kind; 3] = [Kind::Cuda, Kind::Pinned, Kind::Managed];
/// Eager, and announced with a pipeline.
const SIZES: [usize; 2] = [KIB + 1, MIB + 7];

/// `a`'s memory, `b`'s, and a scratch buffer on the GPU of each.
#[derive(Clone, Copy)]
struct Bufs {
    ours: Buf,
    theirs: Buf,
    scratch: [Buf; 2],
}

/// Runs `test` for each type, size and way. It gets a check that another endpoint goes on.
fn in_each_case(test: impl Fn(&Link, Bufs, &dyn Fn())) {
    for way in Way::APART {
        let link @ Link { a, b, .. } = &way.link();
        let (other, [from, to]) = (link.again(), [a, b].map(|it| it.alloc(Kind::Cuda, 200 * KIB)));
        for (kind, len) in KINDS.into_iter().flat_map(|kind| SIZES.map(|len| (kind, len))) {
            let _case = Case(format!("{way:?} {kind:?} {len}"));
            let scratch = [a, b].map(|it| it.alloc(Kind::Cuda, len));
            let bufs = Bufs { ours: a.alloc(kind, len), theirs: b.alloc(kind, len), scratch };
            test(link, bufs, &|| other.carries(from, to));
        }
    }
}

/// Starts an operation whose buffer gets `data` only when the gate opens.
fn after_write(
    party: &Party,
    [buf, scratch]: [Buf; 2],
    data: Data,
    op: impl FnOnce(&mut Worker, Endpoint, Buffer) -> Op + Copy + 'static,
) -> (Gate, RequestId) {
    let endpoint = party.endpoint;
    party.run(move |side| {
        let gate = Gate::before_copy(buf.blank(), scratch.fill(data));
        let op = op(side.worker(), endpoint, buf.after(gate.stream).buffer());
        (gate, side.watch(op, buf))
    })
}

/// Starts an operation whose buffer, with `old`, is read into `scratch` when the gate opens.
fn after_read(
    party: &Party,
    [buf, scratch]: [Buf; 2],
    old: Data,
    op: impl FnOnce(&mut Worker, Endpoint, Buffer) -> Op + Copy + 'static,
) -> (Gate, RequestId) {
    let endpoint = party.endpoint;
    party.run(move |side| {
        let gate = Gate::before_copy(scratch.blank(), buf.fill(old));
        let op = op(side.worker(), endpoint, buf.after(gate.stream).buffer());
        (gate, side.watch(op, buf))
    })
}

/// The worker is not told: it has to notice by itself.
fn open(party: &Party, gate: Gate) {
    party.aside(move || gate.open());
}

#[test]
fn sends_take_what_the_stream_wrote() {
    in_each_case(|Link { a, b, .. }, Bufs { ours, theirs, scratch }, others_go_on| {
        for is_stream in [false, true] {
            let data = Data::new(ours.size());
            let receive = if is_stream { b.read_all(theirs) } else { b.recv(1, theirs) };
            let (gate, send) = after_write(a, [ours, scratch[0]], data, move |it, to, buffer| {
                if is_stream { it.stream_send(to, buffer) } else { it.tag_send(to, 1, buffer) }
            });
            others_go_on();
            a.stays_pending(send);
            open(a, gate);
            b.gives(receive, data);
            a.succeeds(send);
        }
        let data = Data::new(ours.size());
        let (gate, send) = after_write(a, [ours, scratch[0]], data, |it, to, buffer| {
            it.am_send_with(to, 1, b"head", buffer, Delivery::Eager)
        });
        others_go_on();
        open(a, gate);
        b.run(move |side| {
            let (_, payload, message) = side.wait_for(|side| side.actives.pop_front());
            data.check(&payload.unwrap(), 0);
            side.worker().decline(message).unwrap();
        });
        a.succeeds(send);
    });
}

/// 0 and 1 are the legacy stream, and 2 is the thread's own.
#[test]
fn a_default_stream_is_followed_too() {
    let Link { a, b, .. } = &Way::SHM.link();
    let [from, scratch, to] = [a, a, b].map(|it| it.alloc(Kind::Cuda, KIB));
    for stream in 0..3 {
        let (data, peer, receive) = (Data::new(KIB), a.endpoint, b.recv(1, to));
        let (gate, send) = a.run(move |side| {
            let gate = Gate::on_stream(stream, from.blank(), scratch.fill(data));
            let send = side.worker().tag_send(peer, 1, from.after(stream).buffer());
            (gate, side.watch(send, from))
        });
        b.stays_pending(receive);
        open(a, gate);
        b.gives(receive, data);
        a.succeeds(send);
    }
}

#[test]
fn receives_leave_their_buffer_to_the_stream() {
    in_each_case(|Link { a, b, .. }, Bufs { ours, theirs, scratch }, others_go_on| {
        for (is_stream, is_expected) in [(false, true), (false, false), (true, true), (true, false)]
        {
            let (old, data) = (Data::new(ours.size()), Data::new(ours.size()));
            let send = || if is_stream { a.write(ours, data) } else { a.send(1, ours, data) };
            let early = (!is_expected).then(send);
            match early {
                Some(write) if is_stream => _ = a.wait(write),
                Some(_) => b.arrived(1),
                None => {}
            }
            let (gate, receive) =
                after_read(b, [theirs, scratch[1]], old, move |it, from, buffer| {
                    if is_stream {
                        it.stream_recv_all(from, buffer)
                    } else {
                        it.tag_recv(1, buffer)
                    }
                });
            let send = early.unwrap_or_else(send);
            others_go_on();
            b.stays_pending(receive);
            assert!(
                is_stream || data.len < MIB || !a.is_done(send),
                "it should stay with its sender"
            );
            open(b, gate);
            b.gives(receive, data);
            b.holds(scratch[1], old);
            a.succeeds(send);
        }
    });
}

#[test]
fn puts_and_gets_follow_the_stream() {
    in_each_case(|Link { a, b, .. }, Bufs { ours, theirs, scratch }, others_go_on| {
        let (key, [data, old]) =
            (b.register(theirs, Data::NONE), [(); 2].map(|()| Data::new(ours.size())));
        let (gate, put) = after_write(a, [ours, scratch[0]], data, move |it, to, buffer| {
            it.put(to, &key.unpack(), 0, buffer)
        });
        let flush = a.flush();
        others_go_on();
        a.stays_pending(flush);
        b.holds(theirs, Data::NONE);
        open(a, gate);
        a.succeeds(flush);
        b.holds(theirs, data);
        a.succeeds(put);

        let (gate, get) = after_read(a, [ours, scratch[0]], old, move |it, from, buffer| {
            it.get(from, &key.unpack(), 0, buffer)
        });
        others_go_on();
        a.stays_pending(get);
        open(a, gate);
        a.gives(get, data);
        a.holds(scratch[0], old);
        b.release(key);
    });
}

#[test]
fn what_waits_for_a_stream_can_be_cancelled() {
    in_each_case(|link @ Link { a, b, .. }, Bufs { ours, theirs, scratch }, _| {
        let key = b.register(theirs, Data::NONE);
        for kind in 0..6 {
            let old = Data::new(ours.size());
            let (gate, request) =
                after_read(a, [ours, scratch[0]], old, move |it, peer, buffer| match kind {
                    0 => it.tag_send(peer, 1, buffer),
                    1 => it.stream_send(peer, buffer),
                    2 => it.put(peer, &key.unpack(), 0, buffer),
                    3 => it.get(peer, &key.unpack(), 0, buffer),
                    4 => it.tag_recv(1, buffer),
                    _ => it.stream_recv(peer, buffer),
                });
            let why = if (kind + old.len / MIB).is_multiple_of(2) {
                a.cancel(request);
                ErrorKind::Canceled
            } else {
                a.run(move |it| {
                    it.worker().set_timeout(request, Duration::from_millis(1)).unwrap()
                });
                ErrorKind::TimedOut
            };
            assert_eq!(a.fails(request, why).transferred, 0);
            a.held(request, old);
            open(a, gate);
        }
        a.succeeds(a.flush());
        b.holds(theirs, Data::NONE);
        b.release(key);
        Flow::ALL.iter().for_each(|flow| flow.check(link, ours, theirs));
    });
}

#[test]
fn a_later_send_does_not_pass_one_that_waits() {
    in_each_case(|Link { a, b, .. }, Bufs { ours, theirs, scratch }, _| {
        let (first, second) = (Data::new(ours.size()), Data::new(8));
        let (behind, receives) =
            (a.alloc(Kind::Host, 8), [b.recv(1, theirs), b.recv(1, scratch[1])]);
        let (gate, send) =
            after_write(a, [ours, scratch[0]], first, |it, to, buffer| it.tag_send(to, 1, buffer));
        let sends = [send, a.send(1, behind, second)];
        b.stays_pending(receives[0]);
        open(a, gate);
        b.gives(receives[0], first);
        b.gives(receives[1], second);
        sends.into_iter().for_each(|send| _ = a.succeeds(send));
    });
}

/// Neither waits for the program's stream, which might never end.
#[test]
fn an_abort_or_a_drop_ends_a_matched_receive_that_waits() {
    for way in [Way::SHM, Way::TCP] {
        let first = way.link();
        for (len, drops) in [(MIB, false), (MIB, true), (KIB, true)] {
            let Link { a, b, .. } = &first.again();
            let [from, to, scratch] = [a, b, b].map(|it| it.alloc(Kind::Cuda, len));
            let send = a.send(1, from, Data::new(len));
            b.arrived(1);
            let (gate, receive) =
                after_read(b, [to, scratch], Data::NONE, |it, _, buffer| it.tag_recv(1, buffer));
            if drops {
                b.run(|side| side.drop_worker());
            } else {
                b.succeeds(b.abort());
                b.fails(receive, ErrorKind::Canceled);
            }
            assert_eq!(a.wait(send).error, (len == MIB).then_some(ErrorKind::PeerLost));
            open(b, gate);
            b.run(move |_| to.is_untouched());
        }
    }
}
