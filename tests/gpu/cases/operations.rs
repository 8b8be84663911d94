//! Each operation, done once between two buffers and checked, along with the way that it took.

use plait::{Buffer, Delivery, ErrorKind};
use plait_gpu_tests::{Buf, Data, Link};

const TAG: u64 = 7;
const HEADER: &[u8] = b"a header";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Expected,
    Unexpected,
    Synchronous,
    /// The buffer of the receive must be the shorter.
    Truncated,
    Claimed,
    ActiveEager,
    ActiveFetched,
    StreamAny,
    StreamAll,
    Put,
    Get,
    Fence,
}

use Operation::*;

impl Operation {
    pub const TAGGED: [Self; 5] = [Expected, Unexpected, Synchronous, Truncated, Claimed];
    pub const UNTAGGED: [Self; 4] = [ActiveEager, ActiveFetched, StreamAny, StreamAll];
    pub const ONE_SIDED: [Self; 3] = [Put, Get, Fence];

    /// How many times its bytes cross by IPC, where they can.
    pub fn ipc_copies(self) -> usize {
        match self {
            ActiveEager | StreamAny | StreamAll => 0,
            Fence => 3,
            _ => 1,
        }
    }

    /// Whether it announces a message, given whether its size calls for that.
    pub fn announces(self, is_long: bool) -> bool {
        match self {
            Synchronous | ActiveFetched => true,
            Expected | Unexpected | Truncated | Claimed => is_long,
            _ => false,
        }
    }

    /// `ours` is at `a`, which sends or is the origin, and `theirs` at `b`. A fence needs `spare` too,
    /// which is like `ours`.
    pub fn check(self, link: &Link, [ours, spare]: [Buf; 2], theirs: Buf) {
        let data = Data::new(ours.size());
        match self {
            Expected => link.carries(ours, theirs),
            Unexpected | Synchronous | Truncated | Claimed => self.tagged(link, ours, theirs, data),
            ActiveEager => active(link, Delivery::Eager, ours, theirs, data),
            ActiveFetched => active(link, Delivery::Rendezvous, ours, theirs, data),
            StreamAny => stream_any(link, ours, theirs, data),
            StreamAll => {
                let (read, write) = (link.b.read_all(theirs), link.a.write(ours, data));
                link.b.gives(read, data);
                assert_eq!(link.a.succeeds(write).transferred, data.len);
            }
            Put => put(link, ours, theirs, data),
            Get => {
                let key = link.b.register(theirs, data);
                link.a.gives(link.a.get(key, 0, ours), data);
                link.b.release(key);
            }
            Fence => fence(link, [ours, spare], theirs, data),
        }
    }

    fn tagged(self, Link { a, b, .. }: &Link, from: Buf, to: Buf, data: Data) {
        let send = match self {
            Synchronous => a.start(from, data, |it, to, buffer| it.tag_send_sync(to, TAG, buffer)),
            _ => a.send(TAG, from, data),
        };
        b.arrived(TAG);
        assert!(self != Synchronous || !a.is_done(send), "it completed before its match");
        let receive = match self {
            Claimed => b.start(to, Data::NONE, move |worker, _, buffer| {
                let (message, envelope) = worker.try_claim(TAG).unwrap().unwrap();
                assert_eq!(envelope.len, data.len);
                worker.fetch(message, buffer)
            }),
            _ => b.recv(TAG, to),
        };
        if self == Truncated {
            let outcome = b.fails(receive, ErrorKind::Truncated);
            assert_eq!((outcome.transferred, outcome.message_len), (to.size(), data.len));
            b.held(receive, data.take(to.size()));
        } else {
            b.gives(receive, data);
        }
        a.succeeds(send);
    }
}

fn active(Link { a, b, .. }: &Link, delivery: Delivery, from: Buf, to: Buf, data: Data) {
    let send =
        a.start(from, data, move |it, to, buffer| it.am_send_with(to, 3, HEADER, buffer, delivery));
    let fetch = b.run(move |side| {
        let (header, payload, message) = side.wait_for(|side| side.actives.pop_front());
        assert_eq!(header, HEADER);
        assert!(payload == (delivery == Delivery::Eager).then(|| data.bytes()));
        let fetch = side.worker().fetch(message, to.blank().buffer());
        side.watch(fetch, to)
    });
    b.gives(fetch, data);
    a.succeeds(send);
}

/// The first receive waits for its bytes, and those after it mostly find theirs waiting.
fn stream_any(Link { a, b, .. }: &Link, from: Buf, to: Buf, mut data: Data) {
    let start = || b.start(to, Data::NONE, |worker, from, buffer| worker.stream_recv(from, buffer));
    let mut read = start();
    a.succeeds(a.write(from, data));
    loop {
        let len = b.wait(read).transferred;
        assert!(len > 0 || to.size() == 0);
        b.gives(read, data.take(len));
        data = data.skip(len);
        if data.len == 0 {
            return;
        }
        read = start();
    }
}

fn put(Link { a, b, .. }: &Link, from: Buf, region: Buf, data: Data) {
    let key = b.register(region, Data::NONE);
    let (put, flush) = (a.put(key, 0, from, data), a.flush());
    a.succeeds(flush);
    b.holds(region, data);
    assert_eq!(a.succeeds(put).transferred, data.len);
    b.release(key);
}

/// A get reads the first of two puts, and a message behind the second finds that one in place.
fn fence(Link { a, b, .. }: &Link, [ours, spare]: [Buf; 2], region: Buf, first: Data) {
    let (key, to, second) = (b.register(region, Data::NONE), a.endpoint, Data::new(first.len));
    let notice = b.start(region, Data::NONE, |worker, _, _| worker.tag_recv(TAG, Buffer::EMPTY));
    a.run(move |side| {
        let (worker, key) = (side.worker(), key.unpack());
        let buffers = [ours.fill(first), spare.blank()].map(Buf::buffer);
        let [written, read] = buffers;
        let put = worker.put(to, &key, 0, written);
        worker.fence();
        let get = worker.get(to, &key, 0, read);
        worker.wait(put).ok().unwrap();
        worker.fence();
        let put = worker.put(to, &key, 0, ours.fill(second).buffer());
        worker.fence();
        let send = worker.tag_send(to, TAG, Buffer::EMPTY);
        [get, put, send].into_iter().for_each(|op| _ = worker.wait(op).ok().unwrap());
        spare.holds(first);
    });
    assert_eq!(b.wait(notice).error, None);
    b.held(notice, second);
    b.release(key);
}
