//! Random puts, gets, atomics and fences, against plain arrays of bytes.

use super::seeds::{Rng, for_each_seed};
use super::*;
use crate::buffers::{ROOMS, contents, sources};
use std::ops::Range;

const LEN: usize = 3 * MIB / 2;

/// What an operation must bring back.
enum Due {
    Sent(usize),
    /// With the region that its buffer was cut from, if any.
    Bytes(Vec<u8>, Option<Region>),
    Value(u64),
}

struct Run {
    net: Net,
    to: Endpoint,
    rng: Rng,
    /// The first two are the same bytes, mapped and served, so a fence across paths shows too.
    regions: [(Region, RemoteKey); 3],
    models: [Vec<u8>; 2],
    /// Since the last fence or flush: which model, which bytes, and whether they are changed.
    unordered: Vec<(usize, Range<usize>, bool)>,
    started: Vec<(Op, Due)>,
    may_wait: bool,
}

impl Run {
    /// Often short, and often near the last, so that operations collide.
    fn range(&mut self) -> Range<usize> {
        let most = self.rng.pick(&[0, 9, 70, 300, 9000, 70_000, 300_000, LEN]);
        let len = self.rng.below(most + 1);
        let near = self.unordered.last().map_or(0, |it| it.1.end.saturating_sub(len / 2 + 1));
        let starts = [0, near, near, self.rng.below(LEN), LEN];
        let start = self.rng.pick(&starts).min(LEN - len);
        start..start + len
    }

    fn operate(&mut self) {
        let (which, verb, mut range) = (self.rng.below(3), self.rng.below(5), self.range());
        let (is_get, is_atomic) = (verb < 2, verb == 4);
        if is_atomic {
            range.start = range.start.min(LEN - 8) & !7;
            range.end = range.start + 8;
        }
        let collides = |(model, other, changes): &(usize, Range<usize>, bool)| {
            let overlaps = other.start < range.end && range.start < other.end;
            *model == which / 2 && overlaps && (*changes || !is_get)
        };
        if self.unordered.iter().any(collides) {
            if self.may_wait && self.rng.one_in(12) {
                self.flush()
            } else {
                self.net.a().fence()
            }
            self.unordered.clear();
        }
        self.unordered.push((which / 2, range.clone(), !is_get));

        let (to, key, at, len) = (self.to, &self.regions[which].1, range.start, range.len());
        let model = &mut self.models[which / 2][range];
        let local = |rng: &mut Rng, data| rng.pick(&MEMORIES).holding(&self.net, data).0;
        let started = if is_atomic {
            let (old, operand) =
                (u64::from_ne_bytes((*model).try_into().unwrap()), self.rng.word());
            model.copy_from_slice(&old.wrapping_add(operand).to_ne_bytes());
            match self.rng.one_in(2) {
                true => (self.net.a().atomic(to, key, at, Atomic::Add(operand)), Due::Value(0)),
                _ => {
                    (self.net.a().fetch_atomic(to, key, at, Atomic::Add(operand)), Due::Value(old))
                }
            }
        } else if is_get {
            let region = self.rng.one_in(4).then(|| local(&mut self.rng, noise(len, 0)));
            let cut = region.as_ref().map(|it| it.buffer(..).unwrap());
            let room = cut.unwrap_or_else(|| self.rng.pick(&ROOMS)(len));
            (self.net.a().get(to, key, at, room), Due::Bytes(model.to_vec(), region))
        } else {
            let data = noise(len, self.rng.below(MIB));
            model.copy_from_slice(data);
            let source = sources(data).into_iter().nth(self.rng.below(7));
            let source = source.unwrap_or_else(|| local(&mut self.rng, data).buffer(..).unwrap());
            (self.net.a().put(to, key, at, source), Due::Sent(len))
        };
        self.started.push(started);
    }

    /// Checks that everything is complete and right once a flush is.
    fn flush(&mut self) {
        let (to, whole) = (self.to, self.rng.one_in(2));
        self.net.does(|it| if whole { it.flush_all() } else { it.flush(to) });
        for ((region, _), model) in self.regions[1..].iter().zip(&self.models) {
            assert_same(&bytes(region), model);
        }
        for (op, due) in self.started.drain(..) {
            let done = match op {
                Op::Done(done) => done,
                Op::Pending(request) => self.net.take(request).expect("the flush overtook it"),
            };
            let done = done.ok().unwrap();
            match due {
                Due::Sent(len) => assert_eq!(done.transferred(), len),
                Due::Value(old) => assert_eq!(done.value(), old),
                Due::Bytes(wanted, region) => {
                    assert_eq!(done.transferred(), wanted.len());
                    let got = region.map_or_else(|| contents(done.into_buffer()), |it| bytes(&it));
                    assert_same(&got, &wanted);
                }
            }
        }
    }

    fn play(&mut self, operations: usize) {
        for _ in 0..operations {
            self.operate();
            while self.rng.one_in(3) {
                self.net.at(self.rng.below(2)).progress();
            }
        }
    }
}

fn run(way: Way, mut rng: Rng) {
    let mut net = way.net(1 + usize::from(way.is_remote()), &[]);
    let models = [1, 2].map(|seed| noise(LEN, seed).to_vec());
    let mapped = Allocated.holding(&net, &models[0]);
    let served = net.context().register(mapped.0.buffer(..).unwrap(), Rights::ALL).unwrap();
    let key = unpacked(served.key());
    let regions = [mapped, (served, key), Registered.holding(&net, &models[1])];
    let to = if way.by_listener {
        let addr = net.b().listen("127.0.0.1:0").unwrap().local_addr();
        net.a().connect(addr).unwrap()
    } else {
        let address = net.b().address().unwrap();
        net.a().connect_worker(&address).unwrap()
    };
    let before_connecting = rng.pick(&[0, 3, 40]);
    let (unordered, started) = Default::default();
    let mut run = Run { net, to, rng, regions, models, unordered, started, may_wait: false };
    (0..before_connecting).for_each(|_| run.operate());
    if way.by_listener {
        let request = run.net.incoming(B);
        run.net.b().accept(request).unwrap();
    }
    run.may_wait = true;
    run.play(200);
    run.flush();
    assert_eq!(run.net.a().path(to).unwrap().transport, way.transport);
}

#[test]
fn regions_behave_as_arrays_of_bytes() {
    for_ways(is_plain, |way| _ = for_each_seed(fewer(12) as _, |rng| run(way, rng)));
}

#[test]
fn a_flag_behind_a_fence_is_never_seen_before_its_data() {
    on_each_way(|p, ab, _| {
        for_each_seed(fewer(4) as _, |mut rng| {
            for (of_data, of_flag) in [(Registered, Allocated), (Allocated, Registered)] {
                let (data, data_key) = of_data.holding(p, noise(2 * MIB, 0));
                let (flag, flag_key) = of_flag.holding(p, &[0; 8]);
                for round in 1..=8u64 {
                    let wanted = noise(rng.pick(&[1, 8, 5000, 2 * MIB]), round as usize);
                    let put = p.a().put(ab, &data_key, 0, wanted);
                    p.a().fence();
                    let raise = match rng.one_in(2) {
                        true => p.a().put(ab, &flag_key, 0, round.to_ne_bytes().to_vec()),
                        false => p.a().atomic(ab, &flag_key, 0, Atomic::Swap(round)),
                    };
                    let start = std::time::Instant::now();
                    while bytes(&flag) != round.to_ne_bytes() {
                        assert!(start.elapsed() < LIMIT, "the flag never comes");
                        p.at(rng.below(2)).progress();
                    }
                    assert_same(&bytes(&data)[..wanted.len()], wanted);
                    [put, raise].into_iter().for_each(|op| _ = p.succeeds(op));
                }
            }
        });
    });
}

#[test]
fn a_message_behind_a_fence_never_overtakes_a_put_or_a_get() {
    on_each_way(|p, ab, ba| {
        for (kind, pieces) in (0..3).flat_map(|kind| [(kind, 1), (kind, 2048)]) {
            let (written, written_key) = Registered.holding(p, &vec![0; capped(4 * MIB)]);
            let (read, read_key) = Registered.holding(p, noise(capped(16 * MIB), 2));
            let (data, piece) = (noise(capped(4 * MIB), 1), capped(4 * MIB) / pieces);
            for (number, part) in data.chunks(piece).enumerate() {
                _ = p.a().put(ab, &written_key, number * piece, part);
            }
            let get = p.a().get(ab, &read_key, 0, vec![0; capped(16 * MIB)]);
            p.a().fence();
            let (send, receive) = match kind {
                0 => (p.send(1, "x"), Some(p.recv(1, 1))),
                1 => (p.a().stream_send(ab, "x"), Some(p.b().stream_recv(ba, vec![0]))),
                _ => (p.a().am_send(ab, 1, b"", "x"), None),
            };
            let got = pending(get);
            match receive {
                Some(receive) => p.gives(receive, b"x"),
                None => p.event(B, |it| assert!(matches!(it, plait::Event::Active(_)))),
            }
            assert_same(&bytes(&written), data);
            read.write(0, &vec![0; capped(16 * MIB)]).unwrap();
            p.gives(got, noise(capped(16 * MIB), 2));
            p.succeeds(send);
        }
    });
}
