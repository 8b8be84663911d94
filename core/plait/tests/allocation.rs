//! Small messages, puts, gets, atomics and collectives allocate nothing once a worker is warm, and
//! a large message that finds no memory is an error.

use plait::group::{Collective, Group, Reduction};
use plait::{Atomic, Buffer, Completion, Context, Delivery, Endpoint, Event, Filter, Op};
use plait::{Region, RemoteKey, Rights, Settings, Worker};
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

thread_local! {
    /// Counted per thread, so that service threads and other tests do not show.
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
    /// A longer allocation fails.
    static LONGEST: Cell<usize> = const { Cell::new(usize::MAX) };
}

struct Counting;

// SAFETY: the system allocator does the work. Growing and zeroing go through `alloc` by default.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        if layout.size() > LONGEST.get() {
            return std::ptr::null_mut();
        }
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, ptr: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(ptr, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Messages in flight at a time.
const WINDOW: usize = 16;
/// Enough for credit to be returned many times.
const ROUNDS: usize = 500;

/// A sender and a receiver, which may be one worker, and the buffers that they reuse.
struct Rig {
    workers: Vec<Worker>,
    to: Endpoint,
    from: Endpoint,
    len: usize,
    /// An allocated one and a registered one.
    regions: [Region; 2],
    buffers: Vec<Buffer>,
    pending: usize,
    active_messages: usize,
    give_up: Instant,
}

impl Rig {
    fn new(transport: &str, len: usize) -> Self {
        let allowed = if transport == "tcp" { "tcp" } else { "all" };
        let settings = Settings::default().with("net_devices", "lo").unwrap();
        let context =
            Context::with_settings(settings.with("transports", allowed).unwrap()).unwrap();
        let mut workers = vec![context.worker().unwrap()];
        let first = workers[0].address().unwrap();
        if transport != "self" {
            workers.push(context.worker().unwrap());
        }
        let last = workers.last_mut().unwrap();
        let (second, from) = (last.address().unwrap(), last.connect_worker(&first).unwrap());
        let to =
            if transport == "self" { from } else { workers[0].connect_worker(&second).unwrap() };
        let buffers = (0..2 * WINDOW).map(|_| vec![0; len].into()).collect();
        let give_up = Instant::now() + Duration::from_secs(60);
        let regions =
            [context.allocate(len, Rights::ALL), context.register(vec![0; len], Rights::ALL)]
                .map(Result::unwrap);
        let mut rig = Self {
            workers,
            to,
            from,
            len,
            regions,
            buffers,
            pending: 0,
            active_messages: 0,
            give_up,
        };
        tagged_expected(&mut rig);
        assert_eq!(rig.workers[0].path(to).unwrap().transport, transport);
        rig
    }

    fn receiver(&mut self) -> &mut Worker {
        self.workers.last_mut().unwrap()
    }

    fn send(&mut self, start: impl Fn(&mut Worker, Endpoint, Buffer) -> Op) {
        for _ in 0..WINDOW {
            let op = start(&mut self.workers[0], self.to, self.buffers.pop().unwrap());
            self.track(op);
        }
    }

    fn receive(&mut self, start: impl Fn(&mut Worker, Endpoint, Buffer) -> Op) {
        for _ in 0..WINDOW {
            let (from, buffer) = (self.from, self.buffers.pop().unwrap());
            let op = start(self.receiver(), from, buffer);
            self.track(op);
        }
    }

    /// Starts operations on both regions with a fence between them, and flushes.
    fn access(&mut self, start: impl Fn(&mut Self, &RemoteKey) -> Op) {
        for index in 0..2 {
            let key = self.regions[index].key().clone();
            for _ in 0..WINDOW {
                let op = start(self, &key);
                self.track(op);
            }
            self.workers[0].fence();
        }
        for flush in [self.workers[0].flush(self.to), self.workers[0].flush_all()] {
            self.track(flush);
        }
        self.finish(0);
    }

    fn track(&mut self, op: Op) {
        match op {
            Op::Done(done) => self.recycle(done),
            Op::Pending(_) => self.pending += 1,
        }
    }

    fn recycle(&mut self, done: Completion) {
        assert_eq!(done.error(), None);
        let (len, buffer) = (done.transferred(), done.into_buffer());
        // Atomics and flushes have none.
        if !buffer.is_empty() {
            assert_eq!(len, self.len);
            self.buffers.push(buffer);
        }
    }

    fn progress(&mut self) {
        assert!(Instant::now() < self.give_up, "the test hangs");
        self.workers.iter_mut().for_each(|worker| _ = worker.progress());
    }

    /// Takes events until nothing is pending and `active_messages` have come. Those with the id 1
    /// are kept and fetched.
    fn finish(&mut self, active_messages: usize) {
        self.active_messages = 0;
        while self.pending > 0 || self.active_messages < active_messages {
            self.progress();
            (0..self.workers.len()).for_each(|index| while self.take_event(index) {});
        }
    }

    fn take_event(&mut self, index: usize) -> bool {
        match self.workers[index].next_event() {
            None => return false,
            Some(Event::Completed(_, done)) => {
                self.pending -= 1;
                self.recycle(done);
            }
            Some(Event::Active(message)) => {
                self.active_messages += 1;
                assert_eq!(message.payload().unwrap().copy_to(&mut [0; 1024]), self.len);
                if message.id() == 1 {
                    let kept = message.keep();
                    let fetch = self.workers[index].fetch(kept, self.buffers.pop().unwrap());
                    self.track(fetch);
                }
            }
            Some(other) => panic!("unexpected {other:?}"),
        }
        true
    }

    /// Makes progress until all that was sent is at the receiver, unseen.
    fn let_arrive(&mut self) {
        let marker = self.workers[0].tag_send(self.to, 99, self.buffers.pop().unwrap());
        self.track(marker);
        while self.receiver().try_probe(99).unwrap().is_none() {
            self.progress();
        }
        let buffer = self.buffers.pop().unwrap();
        let marker = self.receiver().tag_recv(99, buffer);
        self.track(marker);
    }
}

fn assert_no_allocation(round: fn(&mut Rig)) {
    let mut found = Vec::new();
    for transport in ["self", "shm", "tcp"] {
        for len in [8, 1000] {
            let mut rig = Rig::new(transport, len);
            rig.buffers.extend([vec![0; len].into(), vec![0; len].into()]);
            (0..ROUNDS).for_each(|_| round(&mut rig));
            // A queue may still grow once when timing makes it longer than ever, but no cost per
            // message or per grant of credit can leave a whole stretch clean.
            let mut stretch = || {
                let before = ALLOCATIONS.get();
                (0..ROUNDS).for_each(|_| round(&mut rig));
                ALLOCATIONS.get() - before
            };
            let counts: Vec<_> = (0..4).map(|_| stretch()).take_while(|&it| it > 0).collect();
            if counts.len() == 4 {
                found.push((transport, len, counts));
            }
        }
    }
    assert_eq!(found, [], "allocations per {} messages", ROUNDS * WINDOW);
}

fn tagged_expected(rig: &mut Rig) {
    rig.receive(|worker, _, buffer| worker.tag_recv(1, buffer));
    rig.send(|worker, to, data| worker.tag_send(to, 1, data));
    rig.finish(0);
}

#[test]
fn the_allocator_counts() {
    let before = ALLOCATIONS.get();
    std::hint::black_box(vec![0u8; 8]);
    assert_eq!(ALLOCATIONS.get(), before + 1);
}

#[test]
fn expected_tagged_messages() {
    assert_no_allocation(tagged_expected);
}

#[test]
fn unexpected_tagged_messages() {
    assert_no_allocation(|rig| {
        rig.send(|worker, to, data| worker.tag_send(to, 1, data));
        rig.let_arrive();
        rig.receive(|worker, _, buffer| worker.tag_recv(1, buffer));
        rig.finish(0);
    });
}

#[test]
fn ever_new_tags_and_masked_receives() {
    thread_local!(static TAG: Cell<u64> = const { Cell::new(0) });
    assert_no_allocation(|rig| {
        let next_tag = || TAG.replace(TAG.get() + 256);
        let first = TAG.get();
        rig.send(|worker, to, data| worker.tag_send(to, next_tag() | 1, data));
        TAG.set(first);
        rig.let_arrive();
        rig.receive(|worker, from, buffer| {
            worker.tag_recv(Filter::masked(next_tag(), !0xFF).sent_by(from), buffer)
        });
        rig.finish(0);
    });
}

#[test]
fn lent_active_messages() {
    assert_no_allocation(|rig| {
        rig.send(|worker, to, data| worker.am_send(to, 0, b"header", data));
        rig.finish(WINDOW);
    });
}

#[test]
fn unseen_and_kept_active_messages() {
    assert_no_allocation(|rig| {
        rig.send(|worker, to, data| worker.am_send(to, 1, b"header", data));
        rig.let_arrive();
        rig.finish(WINDOW);
    });
}

#[test]
fn awaited_stream_bytes() {
    assert_no_allocation(|rig| {
        rig.receive(|worker, from, buffer| worker.stream_recv_all(from, buffer));
        rig.send(|worker, to, data| worker.stream_send(to, data));
        rig.finish(0);
    });
}

#[test]
fn unread_stream_bytes() {
    assert_no_allocation(|rig| {
        rig.send(|worker, to, data| worker.stream_send(to, data));
        rig.let_arrive();
        rig.receive(|worker, from, buffer| worker.stream_recv_all(from, buffer));
        rig.finish(0);
    });
}

#[test]
fn puts_and_gets() {
    assert_no_allocation(|rig| {
        rig.access(|it, key| it.workers[0].put(it.to, key, 0, it.buffers.pop().unwrap()));
        rig.access(|it, key| it.workers[0].get(it.to, key, 0, it.buffers.pop().unwrap()));
    });
}

#[test]
fn atomics() {
    assert_no_allocation(|rig| {
        rig.access(|it, key| it.workers[0].atomic(it.to, key, 0, Atomic::Add(1u32)));
        rig.access(|it, key| it.workers[0].fetch_atomic(it.to, key, 0, Atomic::Xor(1u64)));
    });
}

#[test]
fn a_shared_workers_small_messages_allocate_nothing() {
    for transport in ["shm", "tcp"] {
        let settings = Settings::default().with("transports", transport).unwrap();
        let context = Context::with_settings(settings).unwrap();
        let [client, server] = [(); 2].map(|()| context.shared_worker().unwrap());
        let listener = server.listen("127.0.0.1:0").unwrap();
        let connecting = client.connect(listener.local_addr());
        let (from, to) = (listener.accept().wait().unwrap(), connecting.wait().unwrap());

        let mut buffer = Buffer::from(vec![0; 8]);
        // A path that only a late message takes allocates at its first use, in whichever pass that is.
        // What allocates again and again does so in every pass.
        let mut passes = (0..6).map(|_| {
            let before = ALLOCATIONS.get();
            for round in 0..10 * ROUNDS {
                let room = std::mem::take(&mut buffer);
                let (send, mut receive) = match round % 2 {
                    0 => (to.tag_send(1, "8 bytes!"), from.tag_recv(1, room)),
                    _ => (to.stream_send("8 bytes!"), from.stream_recv_all(room)),
                };
                buffer = loop {
                    client.progress();
                    if let Some(received) = receive.try_wait(Duration::ZERO) {
                        break received.unwrap().into_buffer();
                    }
                };
                send.wait().unwrap();
            }
            ALLOCATIONS.get() - before
        });
        assert!(passes.any(|allocations| allocations == 0), "over {transport}");
    }
}

#[test]
fn a_repeated_small_all_reduce_allocates_nothing() {
    const PASSES: usize = 8;
    for transport in ["shm", "tcp"] {
        let settings = Settings::default().with("net_devices", "lo").unwrap();
        let settings = settings.with("group_timeout", "60s").unwrap();
        let context = Context::with_settings(settings.with("transports", transport).unwrap());
        let (context, cards) = (context.unwrap(), [const { OnceLock::<Vec<u8>>::new() }; 2]);
        let member = |rank: usize| {
            let group = Group::with_all_gather(&context, rank, 2, |own, all| {
                cards[rank].set(own.into()).unwrap();
                all.copy_from_slice(&[&cards[0].wait()[..], cards[1].wait()].concat());
                Ok(())
            });
            let (group, sum) = (group.unwrap(), Collective::all_reduce(Reduction::Sum));
            let mut request = group.prepare(sum.clone(), vec![0.0f32; 4]).unwrap();
            // As above, a path that only a late message takes may allocate in any one pass.
            let passes = [(); PASSES].map(|()| {
                let before = ALLOCATIONS.get();
                for _ in 0..ROUNDS / 2 {
                    group.run(sum.clone(), &mut [0u64; 4]).unwrap();
                    request.start().and_then(|()| request.wait()).unwrap();
                }
                ALLOCATIONS.get() - before
            });
            assert!(passes.contains(&0), "{passes:?} over {transport}");
        };
        std::thread::scope(|scope| {
            scope.spawn(|| member(1));
            member(0);
        });
    }
}

#[test]
fn a_message_that_finds_no_memory_fails_its_endpoint() {
    for transport in ["shm", "tcp"] {
        let mut rig = Rig::new(transport, 8);
        _ = rig.workers[0].am_send_with(rig.to, 1, b"", vec![0; 32 << 20], Delivery::Eager);
        LONGEST.set(16 << 20);
        let why = loop {
            assert!(Instant::now() < rig.give_up, "nothing failed");
            rig.workers.iter_mut().for_each(|worker| _ = worker.progress());
            if let Some(Event::Failed(_, why)) = rig.receiver().next_event() {
                break why;
            }
        };
        LONGEST.set(usize::MAX);
        assert_eq!(why.kind(), plait::ErrorKind::Limit, "{why}");
    }
}
