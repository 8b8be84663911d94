//! Connections and peers leave nothing on the heap. It counts for the whole process, so this has only
//! one test.

use plait::{Context, Endpoint, Event, Op, Settings, Worker};
use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

static LIVE: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: the system allocator does the work. Growing and zeroing go through `alloc` by default.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LIVE.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, ptr: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size(), Relaxed);
        // SAFETY: as above.
        unsafe { System.dealloc(ptr, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

const LIMIT: Duration = Duration::from_secs(60);
const NAP: Duration = Duration::from_millis(1);
const ROUNDS: usize = 400;
/// Small tables may still grow once when timing makes them longer than ever.
const BYTES_PER_ROUND: usize = 12;

struct Rig {
    context: Context,
    client: Worker,
    server: Worker,
}

fn finish(worker: &mut Worker, op: Op) {
    assert_eq!(worker.wait_timeout(op, LIMIT).error(), None);
}

impl Rig {
    fn connect(&mut self) -> Endpoint {
        self.client.connect_worker(&self.server.address().unwrap()).unwrap()
    }

    /// Makes a connection on which `messages` come before their receives, and ends it.
    fn visit(&mut self, messages: usize) {
        let near = self.connect();
        for _ in 0..messages {
            let send = self.client.tag_send(near, 1, vec![0; 8]);
            finish(&mut self.client, send);
        }
        let Ok(Some(Event::Joined(far))) = self.server.wait_event(Some(LIMIT)) else { panic!() };
        let (last, start) = (self.client.tag_send(near, 2, "last"), Instant::now());
        finish(&mut self.client, last);
        while self.server.try_probe(2).unwrap().is_none() {
            assert!(start.elapsed() < LIMIT);
            self.server.wait_event(Some(Duration::ZERO)).unwrap();
        }
        for tag in [1].repeat(messages).into_iter().chain([2]) {
            let receive = self.server.tag_recv(tag, vec![0; 8]);
            finish(&mut self.server, receive);
        }
        for (worker, end) in [(&mut self.server, far), (&mut self.client, near)] {
            let abort = worker.abort(end);
            finish(worker, abort);
        }
    }

    fn rest(&mut self) -> usize {
        for worker in [&mut self.client, &mut self.server] {
            while worker.wait_event(Some(NAP)).unwrap().is_some() {}
        }
        LIVE.load(Relaxed)
    }
}

fn assert_no_growth(name: &str, transport: &str, rounds: fn(&mut Rig, usize)) {
    let settings = Settings::default().with("transports", transport).unwrap();
    let context = Context::with_settings(settings.with("net_devices", "lo").unwrap()).unwrap();
    let [client, server] = [(); 2].map(|()| context.worker().unwrap());
    let mut rig = Rig { context, client, server };
    rounds(&mut rig, 20);
    let before = (0..20).map(|_| rig.rest()).min().unwrap();
    rounds(&mut rig, ROUNDS);
    // The service thread may still be closing sockets.
    let start = Instant::now();
    while let growth = rig.rest().saturating_sub(before)
        && growth > ROUNDS * BYTES_PER_ROUND
    {
        assert!(start.elapsed() < LIMIT / 4, "{name} over {transport} left {growth} bytes");
    }
}

fn abort_unused(rig: &mut Rig) {
    let unused = rig.connect();
    let abort = rig.client.abort(unused);
    finish(&mut rig.client, abort);
}

#[test]
fn connections_and_peers_leave_nothing_behind() {
    for transport in ["shm", "tcp"] {
        assert_no_growth("connections behind an unused ordinal", transport, |rig, rounds| {
            abort_unused(rig);
            (0..rounds).for_each(|_| rig.visit(1));
        });
        assert_no_growth("unused ordinals between used ones", transport, |rig, rounds| {
            for _ in 0..rounds {
                abort_unused(rig);
                rig.visit(1);
            }
        });
        assert_no_growth("ever new clients", transport, |rig, rounds| {
            for _ in 0..rounds {
                rig.client = rig.context.worker().unwrap();
                rig.visit(1);
            }
        });
        // A worker that has an endpoint frees none of its spare memory.
        assert_no_growth("ever new clients beside an idle endpoint", transport, |rig, rounds| {
            if rounds < ROUNDS {
                let own = rig.server.address().unwrap();
                rig.server.connect_worker(&own).unwrap();
            }
            for _ in 0..rounds {
                rig.client = rig.context.worker().unwrap();
                rig.visit(3);
            }
        });
        assert_no_growth("ever new servers", transport, |rig, rounds| {
            for _ in 0..rounds {
                rig.server = rig.context.worker().unwrap();
                rig.visit(1);
            }
        });
        assert_no_growth("long headers that waited", transport, |rig, rounds| {
            let (near, header) = (rig.connect(), vec![0; 10 * rounds]);
            let sends = [(); 16].map(|()| rig.client.am_send(near, 0, &header, ""));
            let abort = rig.client.abort(near);
            finish(&mut rig.client, abort);
            sends.into_iter().for_each(|send| _ = rig.client.wait(send));
        });
        assert_no_growth("a burst of early messages", transport, |rig, rounds| {
            rig.visit(rounds / 2)
        });
    }
}
