//! Local peers that the kernel keeps apart, or lets copy only in part.

use crate::kit::copies::{COPIED, MOST_IN_ALL, MOST_PER_CALL};
use crate::kit::*;
use plait::{Endpoint, ErrorKind, Path};
use rustix::process::{DumpableBehavior, Resource, set_dumpable_behavior};
use std::sync::atomic::Ordering::Relaxed;

/// Makes the kernel refuse this thread, and those that it starts, copies between processes.
fn filter_copies(errno: i32) {
    let step = |code: u32, k, jt| libc::sock_filter { code: code as u16, jt, jf: 0, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, libc::SYS_process_vm_readv as u32, 2),
        step(libc::BPF_JMP | libc::BPF_JEQ, libc::SYS_process_vm_writev as u32, 1),
        step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
        step(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | errno as u32, 0),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true).unwrap();
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: the program outlives the call, which copies it.
    assert_eq!(unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &program) }, 0);
}

/// Applies the parameter `barrier`, if this side is among the `confined`.
fn confine(side: &str) {
    if param::<String>("confined").contains(side) {
        match &*param::<String>("barrier") {
            "not dumpable" => set_dumpable_behavior(DumpableBehavior::NotDumpable).unwrap(),
            "seccomp EPERM" => filter_copies(libc::EPERM),
            "seccomp ENOSYS" => filter_copies(libc::ENOSYS),
            "short copies" => MOST_PER_CALL.store(4099, Relaxed),
            "a bad page" => MOST_IN_ALL.store(COPIED.load(Relaxed) + 1_000_003, Relaxed),
            other => panic!("{other}"),
        }
    }
}

fn with_each_barrier(server: Role, barriers: &[&str]) {
    for barrier in barriers {
        for confined in ["server", "client", "server and client"] {
            server.clone().with("barrier", barrier).with("confined", confined).run();
        }
    }
}

const PROHIBITIONS: [&str; 3] = ["not dumpable", "seccomp EPERM", "seccomp ENOSYS"];

#[track_caller]
fn assert_passed_over(path: &Path, transport: &str, way: &str, reason: &str) {
    assert_eq!((path.transport, path.direct_copy), (transport, false), "{path:?}");
    let says = |(it, why): &(&str, String)| *it == way && why.contains(reason);
    assert!(path.passed_over.iter().any(says), "{path:?}");
}

#[test]
fn processes_that_may_not_read_each_other_use_shared_chunks() {
    let server = role("server", || {
        let client = role("client", || {
            os::drop_capabilities();
            confine("client");
            Party::answerer();
        });
        let client = client.start();
        os::drop_capabilities();
        confine("server");
        let mut party = Party::new();
        let endpoint = party.welcome(&client);
        assert_passed_over(party.path(endpoint).unwrap(), "shm", "direct copy", "cannot read");
        party.converse(endpoint);
        party.see_off(endpoint, client);
    });
    with_each_barrier(server.set("direct_copy", "on"), &PROHIBITIONS);
}

/// Talks by direct copies, then puts up the barrier and talks on. Returns the bytes that this side
/// copied before and after.
fn talk_across_a_new_barrier() -> [usize; 2] {
    fn talk(mut party: Party, with: Endpoint, side: &str, turn: fn(&mut Party, Endpoint)) -> usize {
        turn(&mut party, with);
        let before = COPIED.load(Relaxed);
        assert!(before > 1 << 20, "there were no direct copies to upset");
        confine(side);
        turn(&mut party, with);
        party.succeed(|it| it.close(with));
        before
    }
    let client = role("client", || {
        os::drop_capabilities();
        let (party, endpoint) = Party::join();
        talk(party, endpoint, "client", Party::answer);
    });
    let client = client.start();
    os::drop_capabilities();
    let mut party = Party::new();
    let endpoint = party.welcome(&client);
    let before = talk(party, endpoint, "server", Party::converse);
    client.finish();
    [before, COPIED.load(Relaxed) - before]
}

#[test]
fn copies_that_are_forbidden_or_fail_after_connecting_give_way_to_chunks() {
    let server = role("server", || {
        let [before, after] = talk_across_a_new_barrier();
        let is_barred = param::<String>("confined") == "server and client";
        assert!(!is_barred || after < before / 2, "{before} bytes before, {after} after");
    });
    let server = server.over(SHM_DIRECT);
    with_each_barrier(server.clone(), &PROHIBITIONS);
    with_each_barrier(server, &["a bad page"]);
}

#[test]
fn short_kernel_copies_are_resumed() {
    let server = role("server", || {
        let [before, after] = talk_across_a_new_barrier();
        assert!(after > before / 2, "{before} bytes before, {after} after");
    });
    with_each_barrier(server.over(SHM_DIRECT), &["short copies"]);
}

#[test]
fn peers_in_other_pid_and_ipc_namespaces_share_memory_and_say_what_they_lack() {
    const CONTAINER: &[&str] = &["--pid", "--ipc", "--kill-child"];
    fn client() {
        let (mut party, endpoint) = Party::join();
        assert_passed_over(party.path(endpoint).unwrap(), "shm", "direct copy", "");
        party.answer(endpoint);
        assert_eq!(party.trade(endpoint), Some(ErrorKind::Unsupported));
        party.succeed(|it| it.close(endpoint));
    }
    // The client's namespace lies within the server's, or beside it.
    let host = role("host", || {
        let server = role("server", || {
            let mut party = Party::new();
            say(party.contact());
            let endpoint = party.admit();
            let path = party.path(endpoint).unwrap();
            assert_passed_over(path, "shm", "direct copy", "PID namespace");
            party.converse(endpoint);
            let unmapped = party.trade(endpoint);
            assert!(unmapped == Some(ErrorKind::Unsupported) || !param::<bool>("both"));
            party.succeed(|it| it.close(endpoint));
        });
        let server = server.unshare(if param("both") { CONTAINER } else { &[] }).start();
        let client = role("client", client).unshare(CONTAINER).start();
        client.say(server.hear());
        [client, server].into_iter().for_each(Process::finish);
    });
    for (contact, both) in CONTACTS.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        // With one user namespace around all, only the PID namespaces keep them apart.
        host.clone().unshare(&["--ipc"]).with("contact", contact).with("both", both).run();
    }
}

#[test]
fn a_region_that_may_not_be_opened_is_served_by_its_owner() {
    let server = role("server", || {
        let client = role("client", || {
            os::drop_capabilities();
            set_dumpable_behavior(DumpableBehavior::NotDumpable).unwrap();
            let (mut party, endpoint) = Party::join();
            assert_eq!(party.trade(endpoint), None);
            party.succeed(|it| it.close(endpoint));
        });
        let client = client.start();
        os::drop_capabilities();
        let mut party = Party::new();
        let endpoint = party.welcome(&client);
        assert_eq!(party.trade(endpoint), Some(ErrorKind::Unsupported));
        party.see_off(endpoint, client);
    });
    server.run();
}

#[test]
fn a_peer_in_another_user_namespace_shares_memory() {
    let server = role("server", || {
        let client = role("client", Party::answerer).unshare(&["--map-root-user"]);
        let (mut party, endpoint, client) = Party::meet(&client);
        assert_passed_over(party.path(endpoint).unwrap(), "shm", "direct copy", "cannot read");
        party.converse(endpoint);
        party.see_off(endpoint, client);
    });
    CONTACTS.into_iter().for_each(|contact| server.clone().with("contact", contact).run());
}

#[test]
fn a_small_limit_on_locked_memory_is_no_obstacle() {
    let server = role("server", || {
        os::limit(Resource::Memlock, 64 << 10);
        let client = role("client", || {
            os::drop_capabilities();
            let (mut party, endpoint) = Party::join();
            party.answer(endpoint);
            party.trade(endpoint);
            party.succeed(|it| it.close(endpoint));
        });
        let client = client.start();
        os::drop_capabilities();
        let mut party = Party::new();
        let endpoint = party.welcome(&client);
        party.converse(endpoint);
        let is_mapped = party.trade(endpoint).is_none();
        assert_eq!(is_mapped, party.path(endpoint).unwrap().transport == "shm");
        assert_eq!([os::memory("VmLck"), os::memory("VmPin")], [0, 0]);
        party.see_off(endpoint, client);
    });
    server.run_over(WAYS);
}
