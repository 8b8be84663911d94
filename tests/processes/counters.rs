//! Four processes that work on the same words, each by another path.

use crate::kit::*;
use plait::{Atomic, Context, Endpoint, Region, RemoteKey, Rights, Word};
use seeds::{Rng, for_each_seed};
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, JoinHandle};
use std::time::Duration;

#[path = "../../core/protocol/tests/support/seeds.rs"]
mod seeds;

/// Offsets of the words. Adds of any size go to this one.
const SUM: usize = 0;
/// Counts up by one, through its wrap-around.
const TICKETS: usize = 8;
const FIRST_TICKET: u64 = 500u64.wrapping_neg();
/// Each process owns one byte, and changes that by and, or and xor.
const BITS: usize = 16;
/// All that is swapped in comes out again, or stays.
const SWAPPED: usize = 24;
/// Guards a counter in another region, which is changed by a get and a put.
const LOCK: usize = 32;
/// How many of the two slow peers have finished. The others go on until then.
const FINISHED: usize = 40;

const SLOW_ROUNDS: usize = 150;

fn mask() -> u64 {
    if param("wide") { u64::MAX } else { u32::MAX.into() }
}

/// What a process has done.
#[derive(Default)]
struct Tally {
    sum: u64,
    swapped: u64,
    bits: u64,
    locks: u64,
    tickets: Vec<u64>,
}

struct Player {
    to: Endpoint,
    index: usize,
    rng: Rng,
    counter: RemoteKey,
    tally: Tally,
}

impl Player {
    fn new(to: Endpoint, index: usize, counter: RemoteKey) -> Self {
        let rng = Rng(param::<u64>("start") ^ index as u64);
        Self { to, index, rng, counter, tally: Tally::default() }
    }

    fn round(&mut self, party: &mut Party, key: &RemoteKey) {
        match param("wide") {
            true => self.play(party, key, |word| word),
            false => self.play(party, key, |word| word as u32),
        }
    }

    fn play<T: Word>(&mut self, party: &mut Party, key: &RemoteKey, narrow: fn(u64) -> T) {
        let (to, tally, own) = (self.to, &mut self.tally, 0xff << (8 * self.index));
        let mut started = Vec::new();
        for _ in 0..=self.rng.below(64) {
            let (at, x) = (self.rng.pick(&[SUM, TICKETS, BITS, SWAPPED]), self.rng.word());
            let before = tally.bits;
            let atomic = match at {
                SUM => {
                    tally.sum = tally.sum.wrapping_add(x);
                    Atomic::Add(narrow(x))
                }
                TICKETS => Atomic::Add(narrow(1)),
                SWAPPED => {
                    tally.swapped = tally.swapped.wrapping_add(x);
                    Atomic::Swap(narrow(x))
                }
                _ => {
                    party.fence();
                    let atomic;
                    (atomic, tally.bits) = self.rng.pick(&[
                        (Atomic::And(narrow(x | !own)), before & x),
                        (Atomic::Or(narrow(x & own)), before | x & own),
                        (Atomic::Xor(narrow(x & own)), before ^ x & own),
                    ]);
                    atomic
                }
            };
            if matches!(at, SUM | BITS) && self.rng.one_in(2) {
                started.push((party.atomic(to, key, at, atomic), SUM, before));
            } else {
                started.push((party.fetch_atomic(to, key, at, atomic), at, before));
            }
        }
        for (op, at, bits) in started {
            let old = party.finish(op).ok().unwrap().value();
            match at {
                TICKETS => tally.tickets.push(old),
                SWAPPED => tally.swapped = tally.swapped.wrapping_sub(old),
                BITS => assert_eq!(old & own, bits),
                _ => {}
            }
        }

        let (free, ours) = (narrow(0), narrow(self.index as u64 + 1));
        let exchange = |party: &mut Party, expected, new| {
            party.fence();
            let atomic = Atomic::CompareSwap { expected, new };
            party.complete(|it| it.fetch_atomic(to, key, LOCK, atomic)).ok().unwrap().value()
        };
        if exchange(party, free, ours) == 0 {
            let got = party.complete(|it| it.get(to, &self.counter, 0, vec![0; 8])).ok().unwrap();
            let count = words(got.data().unwrap())[0] + 1;
            party.succeed(|it| it.put(to, &self.counter, 0, count.to_ne_bytes().to_vec()));
            assert_eq!(exchange(party, ours, free), ours.into());
            tally.locks += 1;
        }
    }
}

fn words(bytes: &[u8]) -> Vec<u64> {
    bytes.chunks(8).map(|it| u64::from_ne_bytes(it.try_into().unwrap())).collect()
}

/// Leaves the cores to the slow peers for a moment, and serves them.
fn pause(party: &mut Party) {
    party.expect_nothing(Duration::from_micros(100));
}

fn peer() {
    let (mut party, to) = Party::join();
    let (key, counter) = (party.take_key(to), party.take_key(to));
    let (is_mapped, mut player) =
        (party.pointer(to, &key).is_ok(), Player::new(to, param("index"), counter));
    let transport = party.path(to).unwrap().transport;
    assert_eq!(
        (transport, is_mapped),
        [("shm", true), ("shm", false), ("tcp", false)][player.index - 1]
    );
    let finish = |party: &mut Party, count: u64| {
        let done = party.complete(|it| it.fetch_atomic(to, &key, FINISHED, Atomic::Add(count)));
        done.ok().unwrap().value()
    };
    if is_mapped {
        while {
            player.round(&mut party, &key);
            finish(&mut party, 0) < 2
        } {
            pause(&mut party);
        }
    } else {
        (0..SLOW_ROUNDS).for_each(|_| player.round(&mut party, &key));
        finish(&mut party, 1);
    }
    party.succeed(|it| it.flush(to));
    let Tally { sum, swapped, bits, locks, tickets } = player.tally;
    let report = [sum, swapped, bits, locks].into_iter().chain(tickets).flat_map(u64::to_ne_bytes);
    party.succeed(|it| it.tag_send(to, 0, report.collect::<Vec<_>>()));
    expect("bye");
}

/// Adds with the processor's own instruction, and returns the earlier value.
fn add(region: &Region, wide: bool, at: usize, x: u64) -> u64 {
    match wide {
        true => region.atomic_u64(at).unwrap().fetch_add(x, SeqCst),
        false => region.atomic_u32(at).unwrap().fetch_add(x as u32, SeqCst).into(),
    }
}

/// Keeps adding to the sum from another thread, so that an add that is not atomic is sure to lose
/// some. Gives how many it made.
fn contend(context: &Context, words: &Region) -> JoinHandle<u64> {
    let (words, wide) =
        (context.register(words.buffer(..).unwrap(), Rights::NONE).unwrap(), param("wide"));
    thread::spawn(move || {
        let finished = words.atomic_u64(FINISHED).unwrap();
        let turns = (0..).take_while(|_| finished.load(SeqCst) < 2);
        turns.map(|_: u64| add(&words, wide, SUM, 1)).fold(0, |count, _| count + 1)
    })
}

fn owner() {
    let (mut party, wide) = (Party::new(), param("wide"));
    let [mapped, counter] = party.regions(48);
    let served = party.context.register(mapped.buffer(..).unwrap(), Rights::ALL).unwrap();
    add(&mapped, wide, TICKETS, FIRST_TICKET);
    let peers = [(1, SHM), (2, SHM), (3, TCP)]
        .map(|(index, way)| party.invite(&role("peer", peer).with("index", index).over(way)));
    for ((to, _), region) in peers.iter().zip([&mapped, &served, &mapped]) {
        [region, &counter].into_iter().for_each(|it| party.offer(*to, it));
    }
    let address = party.address().unwrap();
    let mut player = Player::new(party.connect_worker(&address).unwrap(), 0, counter.key().clone());
    let contender = contend(&party.context, &mapped);
    while mapped.atomic_u64(FINISHED).unwrap().load(SeqCst) < 2 {
        assert!(!peers.iter().any(|(_, it)| it.has_ended()), "a peer has failed");
        let region = player.rng.pick(&[&mapped, &served]);
        player.round(&mut party, region.key());
        player.tally.tickets.extend((0..16).map(|_| add(&mapped, wide, TICKETS, 1)));
        pause(&mut party);
    }
    party.succeed(|it| it.flush_all());

    let mut all = player.tally;
    all.sum = all.sum.wrapping_add(contender.join().unwrap());
    for _ in &peers {
        let len = party.wait_probe(0, Some(PATIENCE)).unwrap().unwrap().len;
        let got = party.complete(|it| it.tag_recv(0, vec![0; len])).ok().unwrap();
        let [sum, swapped, bits, locks, ref tickets @ ..] = words(got.data().unwrap())[..] else {
            panic!("the report is short")
        };
        (all.sum, all.swapped) = (all.sum.wrapping_add(sum), all.swapped.wrapping_add(swapped));
        (all.bits, all.locks) = (all.bits | bits, all.locks + locks);
        all.tickets.extend(tickets);
    }
    let (mask, count) = (mask(), all.tickets.len() as u64);
    let wanted = [all.sum, FIRST_TICKET.wrapping_add(count), all.bits, all.swapped, 0];
    let found =
        [SUM, TICKETS, BITS, SWAPPED, LOCK].map(|at| mapped.atomic_u64(at).unwrap().load(SeqCst));
    assert_eq!(found, wanted.map(|it| it & mask));
    assert_eq!(counter.atomic_u64(0).unwrap().load(SeqCst), all.locks);
    all.tickets.iter_mut().for_each(|it| *it = it.wrapping_sub(FIRST_TICKET) & mask);
    all.tickets.sort_unstable();
    assert!(all.tickets.into_iter().eq(0..count), "a ticket was given twice");
    for (_, peer) in peers {
        peer.say("bye");
        peer.finish();
    }
}

#[test]
fn atomics_by_mixed_transports_are_exact() {
    for_each_seed(2, |mut rng| {
        for (wide, contact) in [true, false].into_iter().zip(CONTACTS) {
            let owner = role("owner", owner).with("start", rng.word());
            owner.with("wide", wide).with("contact", contact).run();
        }
    });
}
