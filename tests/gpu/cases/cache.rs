//! The peers' allocations that a worker keeps mapped.

use crate::flows::Flow;
use plait_gpu_tests::{Buf, Data, KIB, Kind, Link, MIB, Party, Way, sim, until};
use std::time::{Duration, Instant};

const LEN: usize = 20 * KIB;
const BY_IPC: [Flow; 3] = [Flow::Tag, Flow::Put, Flow::Get];

/// Only the simulated driver tells how many mappings there are.
fn mappings(party: &Party) -> Option<i64> {
    sim::is_on().then(|| party.aside(|| sim::count(c"ipc_open")))
}

#[track_caller]
fn assert_opens(party: &Party, ever: u64, now: i64) {
    assert_eq!(party.count("gpu_ipc_opens"), ever);
    mappings(party).inspect(|&open| assert_eq!(open, now));
}

#[test]
fn an_allocation_is_mapped_once_for_all_its_parts_and_operations() {
    let link @ Link { a, b, .. } = &Way::SHM.link();
    let (ours, theirs) = (a.alloc(Kind::Cuda, MIB), b.alloc(Kind::Cuda, LEN));
    for at in [0, 4097, MIB - LEN] {
        BY_IPC.iter().for_each(|flow| flow.check(link, ours.part(at, LEN), theirs));
    }
    assert_opens(b, 1, 1);
    assert_opens(a, 0, 0);
    assert_eq!(b.count("gpu_ipc_bytes"), 9 * LEN as u64);
}

#[test]
fn a_freed_and_reused_address_gives_the_new_bytes() {
    for way in [Way::SHM, Way::SELF] {
        let link @ Link { a, b, .. } = &way.link();
        let (theirs, mut ours) = (b.alloc(Kind::Cuda, LEN), a.alloc(Kind::Cuda, 4 * MIB));
        for (turn, flow) in BY_IPC.into_iter().cycle().take(6).enumerate() {
            flow.check(link, ours.part(0, LEN), theirs);
            let freed = ours;
            ours = a.run(move |_| (freed.free(), Buf::new(Kind::Cuda, (4 + turn / 3) * MIB)).1);
            assert!(!sim::is_on() || ours.addr() == freed.addr());
        }
        assert_opens(b, 6, (way == Way::SHM).into());
        assert_eq!(b.count("gpu_ipc_bytes"), 6 * LEN as u64);
    }
}

#[test]
fn at_most_256_are_kept() {
    let link @ Link { a, b, .. } = &Way::SHM.link();
    let to = b.alloc(Kind::Cuda, LEN);
    let all: Vec<_> = (0..257).map(|_| a.alloc(Kind::Cuda, LEN)).collect();
    all.iter().for_each(|&from| link.carries(from, to));
    assert!(mappings(b) <= Some(256));
    link.carries(all[256], to);
    assert_eq!(b.count("gpu_ipc_opens"), 257);
    link.carries(all[0], to);
    assert_eq!(b.count("gpu_ipc_opens"), 258);
    assert_eq!(b.count("gpu_ipc_bytes"), 259 * LEN as u64);
}

#[test]
fn past_its_bytes_the_one_unused_for_longest_goes() {
    let link @ Link { a, b, .. } = &Way::SHM.link_with(&[("PLAIT_GPU_IPC_CACHE", "9MiB")]);
    let to = b.alloc(Kind::Cuda, LEN);
    let [x, y, z, huge] = [4, 4, 4, 10].map(|it| a.alloc(Kind::Cuda, it * MIB - KIB).part(0, LEN));
    // The latest stays even if it is too large by itself.
    let turns = [(x, 1), (y, 2), (x, 2), (z, 3), (x, 3), (y, 4), (huge, 5), (huge, 5), (y, 6)];
    for (from, opens) in turns {
        link.carries(from, to);
        assert_opens(b, opens, if (2..=4).contains(&opens) { 2 } else { 1 });
    }
    assert_eq!(b.count("gpu_ipc_bytes"), (turns.len() * LEN) as u64);
}

#[test]
fn with_no_cache_no_mapping_outlives_its_transfer() {
    let link @ Link { a, b, .. } = &Way::SHM.link_with(&[("PLAIT_GPU_IPC_CACHE", "0")]);
    let (ours, theirs) = (a.alloc(Kind::Cuda, LEN), b.alloc(Kind::Cuda, LEN));
    for (flow, opens) in BY_IPC.into_iter().zip(1..) {
        flow.check(link, ours, theirs);
        assert_opens(b, opens, 0);
    }
    assert_eq!(b.count("gpu_ipc_bytes"), 3 * LEN as u64);
}

/// One receiver sleeps on its descriptor, and the other in a wait.
#[test]
fn a_sleeping_worker_drops_what_is_idle() {
    let links = [Way::SHM.link(), Way::SHM.link()];
    let bufs = links.each_ref().map(|it| [&it.a, &it.b].map(|it| it.alloc(Kind::Cuda, LEN)));
    let start = Instant::now();
    links.iter().zip(bufs).for_each(|(link, [from, to])| link.carries(from, to));
    let (Link { a, b, .. }, nothing) = (&links[1], Buf::default());
    let receive = b.recv(2, nothing);
    let wait = b.begin(move |side| side.succeeds(receive));
    if !sim::is_on() {
        std::thread::sleep(Duration::from_secs(3));
    }
    for link in &links {
        until(|| mappings(&link.b).unwrap_or(0) == 0);
        assert!(start.elapsed() > Duration::from_millis(1900), "it went too soon");
    }
    a.succeeds(a.send(2, nothing, Data::NONE));
    wait.end();
    for (link, [from, to]) in links.iter().zip(bufs) {
        link.carries(from, to);
        assert_opens(&link.b, 2, 1);
    }
}

#[test]
fn a_mapping_goes_with_the_last_endpoint_that_used_it() {
    let first = Way::SHM.link();
    let (from, to) = (first.a.alloc(Kind::Cuda, LEN), first.b.alloc(Kind::Cuda, LEN));
    let links = [first.again(), first.again()];
    links.iter().for_each(|link| link.carries(from, to));
    for (Link { a, b, .. }, left) in links.iter().zip([1, 0]) {
        let close = |it: &Party| it.start(Buf::default(), Data::NONE, |it, peer, _| it.close(peer));
        let closes = [a, b].map(|party| (party, close(party)));
        closes.into_iter().for_each(|(party, close)| _ = party.succeeds(close));
        // Over shm a close completes before the peer has answered it, and the endpoint ends after.
        until(|| b.count("endpoints_closed") == 2 - left as u64);
        assert_opens(b, 2, left);
    }
    first.carries(from, to);
    assert_opens(&first.b, 3, 1);
}

#[test]
fn pool_and_managed_memory_are_staged() {
    let link @ Link { a, b, .. } = &Way::SHM.link();
    let theirs = b.alloc(Kind::Cuda, MIB);
    for kind in [Kind::Pool, Kind::Managed] {
        let ours = a.alloc(kind, MIB);
        Flow::ALL.iter().for_each(|flow| flow.check(link, ours, theirs));
        a.run(move |_| ours.free());
    }
    assert_eq!(b.count("gpu_ipc_bytes"), 0);
    assert_opens(b, 0, 0);

    // The side that copies exports nothing, so its memory may be a pool's.
    let (ours, theirs) = (a.alloc(Kind::Cuda, MIB), b.alloc(Kind::Pool, MIB));
    BY_IPC.iter().for_each(|flow| flow.check(link, ours, theirs));
    assert_eq!(b.count("gpu_ipc_bytes"), 3 * MIB as u64);
}

#[test]
fn what_cannot_be_exported_or_opened_is_staged() {
    if sim::is_missed() {
        return;
    }
    let link @ Link { a, b, .. } = &Way::SHM.link();
    let (ours, theirs) = (a.alloc(Kind::Cuda, MIB), b.alloc(Kind::Cuda, MIB));
    a.run(|_| sim::fail(c"cuIpcGetMemHandle", 0, 3));
    b.run(|_| sim::fail(c"cuIpcOpenMemHandle", 0, 1));
    // The refusal to open is remembered, and only for that allocation.
    for opens in [0, 1] {
        BY_IPC.iter().for_each(|flow| flow.check(link, ours, theirs));
        assert_opens(b, opens, 0);
    }
    assert_eq!(b.count("gpu_ipc_bytes"), 0);
    link.carries(a.alloc(Kind::Cuda, MIB), theirs);
    assert_eq!(b.count("gpu_ipc_bytes"), MIB as u64);
}
