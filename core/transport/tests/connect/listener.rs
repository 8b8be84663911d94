//! Connecting by socket address.

use crate::support::*;
use plait_base::{ErrorKind, clock};
use plait_transport::{News, Path, Port};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::io::Read;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::Instant;

/// The path on which a client and a server with these settings agree.
fn path_between(client: &[(&str, &str)], server_settings: &[(&str, &str)]) -> Path {
    let (mut client, (mut server, addr)) = (port(client), server(server_settings));
    let (near, far) = (dial(&mut client, addr).unwrap(), requested(&mut server));
    let path = near.path.clone();
    assert_eq!((path.peer_addr, far.path.local_addr), (Some(addr), Some(addr)));
    assert_eq!(path.local_addr, far.path.peer_addr);
    assert_joined((&mut client, near), (&mut server, far));
    path
}

#[test]
fn local_peers_move_to_shared_memory() {
    for settings in [&[], SHM_ONLY] {
        let path = path_between(settings, settings);
        assert_eq!(path.transport, "shm");
        // A sandbox may forbid direct copies; then that is the one reason.
        assert_eq!(path.passed_over.len(), usize::from(!path.direct_copy));
    }
}

#[test]
fn either_side_can_rule_out_a_way_and_both_learn_why() {
    let no_direct: &[_] = &[("direct_copy", "off")];
    for (settings, transport, way) in [(TCP_ONLY, "tcp", "shm"), (no_direct, "shm", "direct copy")]
    {
        for (path, side) in
            [(path_between(settings, &[]), "dialling"), (path_between(&[], settings), "accepting")]
        {
            assert_eq!((path.transport, path.direct_copy), (transport, false));
            let [(passed, why)] = &path.passed_over[..] else { panic!("{path:?}") };
            assert!(*passed == way && why.contains(settings[0].0) && why.contains(side), "{why}");
        }
    }
}

#[test]
fn with_no_common_transport_the_error_gives_both_reasons() {
    for (ours, theirs) in [(TCP_ONLY, SHM_ONLY), (SHM_ONLY, TCP_ONLY)] {
        let (mut server, addr) = server(theirs);
        let error = dial(&mut port(ours), addr).unwrap_err();
        assert_error(error, ErrorKind::Unreachable, &["excludes shm", "excludes tcp"]);
        assert_quiet(&mut [&mut server]);
    }
}

#[test]
fn the_client_id_and_chosen_source_reach_the_listener() {
    let (mut client, (mut server, addr)) = (port(&[]), server(&[]));
    let source: SocketAddr = ([127, 0, 0, 9], 0).into();
    client.dial(5, vec![addr], Some(source), u64::MAX - 1);
    assert!(matches!(news(&mut client), News::Dialled { token: 5, result: Ok(_) }));
    let News::Requested { client_id, link, .. } = news(&mut server) else { panic!() };
    assert_eq!((client_id, link.path.peer_addr.unwrap().ip()), (u64::MAX - 1, source.ip()));
}

#[test]
fn ipv6_loopback_works_and_binds_nothing_else() {
    if let Err(why) = TcpListener::bind("[::1]:0") {
        return eprintln!("skipped: this host has no ::1 ({why})");
    }
    let (mut client, mut server) = (port(TCP_ONLY), port(&[]));
    let addr = server.listen(LISTENER, "[::1]:0".parse().unwrap(), 1).unwrap();
    assert_eq!(addr.ip().to_string(), "::1");
    let (near, far) = (dial(&mut client, addr).unwrap(), requested(&mut server));
    assert_joined((&mut client, near), (&mut server, far));
    TcpListener::bind(("127.0.0.77", addr.port())).unwrap();
}

#[test]
fn a_full_backlog_refuses_until_a_client_is_decided() {
    for settings in [&[], TCP_ONLY] {
        let (mut client, mut server) = (port(settings), port(&[]));
        let addr = server.listen(LISTENER, loopback(), 3).unwrap();
        (0..20).for_each(|token| client.dial(token, vec![addr], None, 0));
        let errors: Vec<_> = (0..20).filter_map(|_| dialled(&mut client).err()).collect();
        assert_eq!(errors.len(), 17);
        errors.into_iter().for_each(|one| assert_error(one, ErrorKind::Limit, &["backlog of 3"]));
        server.decided(LISTENER);
        dial(&mut client, addr).unwrap();
        assert_error(dial(&mut client, addr).unwrap_err(), ErrorKind::Limit, &["backlog"]);
    }
}

#[test]
fn an_address_is_free_once_its_listener_is_gone() {
    let (mut client, mut server) = (port(TCP_ONLY), port(&[]));
    // An address of its own, so that no other test takes the port in between.
    let addr = server.listen(LISTENER, ([127, 0, 0, 31], 0).into(), 1).unwrap();
    for round in 0..20 {
        let _links = (dial(&mut client, addr).unwrap(), requested(&mut server));
        assert_eq!(client.listen(1, addr, 1).unwrap_err().kind(), ErrorKind::AddressInUse);
        if round % 2 == 0 {
            server.unlisten(LISTENER);
        } else {
            server = port(&[]);
        }
        assert_eq!(server.listen(LISTENER, addr, 1), Ok(addr));
    }
    drop(server);
    let error = dial(&mut client, addr).unwrap_err();
    assert_error(error, ErrorKind::Unreachable, &[&addr.to_string(), "refused"]);
}

#[test]
fn unlisten_and_abandon_take_back_unread_news() {
    let (mut client, (mut server, addr)) = (port(&[]), server(&[]));
    client.dial(1, vec![addr], None, 0);
    while !(client.has_news() && server.has_news()) {
        client.wait(Some(1_000_000), |_| {});
    }
    client.abandon(1);
    server.unlisten(LISTENER);
    assert_quiet(&mut [&mut client, &mut server]);
}

#[test]
fn a_silent_server_is_timed_out_abandoned_or_overtaken() {
    let silent = TcpListener::bind(loopback()).unwrap();
    let (hole, (_server, addr)) = (silent.local_addr().unwrap(), server(&[]));
    let mut client = port(&[]);
    client.dial(1, vec![hole], None, 0);
    let (mut held, _) = silent.accept().unwrap();
    client.abandon(1);
    held.set_read_timeout(Some(PATIENCE)).unwrap();
    held.read_to_end(&mut Vec::new()).unwrap();

    client.dial(2, vec![hole, hole, addr, addr], None, 0);
    assert_eq!(dialled(&mut client).unwrap().path.peer_addr, Some(addr));
    assert_quiet(&mut [&mut client]);
    let error = dial(&mut port(HASTY), hole).unwrap_err();
    assert_error(error, ErrorKind::TimedOut, &["handshake_timeout", &hole.to_string()]);
}

#[test]
fn a_burst_of_dials_is_let_through_in_turn() {
    let silent = TcpListener::bind(loopback()).unwrap();
    let (mut client, (_server, addr)) = (port(&[]), server(&[]));
    (0..32).for_each(|token| client.dial(token, vec![silent.local_addr().unwrap()], None, 0));
    (32..72).for_each(|token| client.dial(token, vec![addr], None, 0));
    assert_quiet(&mut [&mut client]);
    client.abandon(32);
    client.abandon(0);
    for expected in 33..72 {
        let News::Dialled { token, result } = news(&mut client) else { panic!() };
        assert_eq!((token, result.unwrap().path.transport), (expected, "shm"));
    }
}

#[test]
fn one_relayed_connection_is_enough() {
    let relay = TcpListener::bind(loopback()).unwrap();
    let (front, (mut server, back)) = (relay.local_addr().unwrap(), server(&[]));
    let mut client = port(TCP_ONLY);
    client.dial(1, vec![front], None, 0);
    let (near, far) = (relay.accept().unwrap().0, TcpStream::connect(back).unwrap());
    for (from, to) in [(&near, &far), (&far, &near)] {
        let (from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
        to.set_nodelay(true).unwrap();
        // A few bytes at a time, so that every message arrives in pieces.
        thread::spawn(move || while let Ok(1..) = std::io::copy(&mut (&from).take(5), &mut to) {});
    }
    let (near, far) = (dialled(&mut client).unwrap(), requested(&mut server));
    assert_eq!(near.path.peer_addr, Some(front));
    assert_joined((&mut client, near), (&mut server, far));
}

#[test]
fn bad_arguments_are_errors() {
    let (mut client, (mut server, addr)) = (port(&[]), server(&[]));
    let invalid = |error| assert_error(error, ErrorKind::InvalidInput, &[]);
    invalid(server.listen(LISTENER, loopback(), 1).unwrap_err());
    invalid(server.listen(1, loopback(), 0).unwrap_err());
    client.dial(1, Vec::new(), None, 0);
    invalid(dialled(&mut client).unwrap_err());
    let near = dial(&mut client, addr).unwrap();
    invalid(client.attach(near, 5).err().unwrap());
}

fn is_readable(port: &Port, seconds: i64) -> bool {
    let limit = Timespec { tv_sec: seconds, tv_nsec: 0 };
    poll(&mut [PollFd::new(port, PollFlags::IN)], Some(&limit)).unwrap() == 1
}

#[test]
fn the_descriptor_and_wait_tell_of_news_alarms_wakeups_and_hang_ups() {
    let (mut client, (mut server, addr)) = (port(&[]), server(&[]));
    let take_wake_up = |port: &mut Port| {
        assert!(is_readable(port, 30));
        let mut tokens = Vec::new();
        port.wait(None, |token| tokens.push(token));
        assert!(!is_readable(port, 0));
        tokens
    };
    let near = dial(&mut client, addr).unwrap();
    assert_eq!(take_wake_up(&mut server), []);
    let far = requested(&mut server);
    let _lane = server.attach(far, LANE + 3).unwrap();

    let (began, when) = (Instant::now(), clock::now() + 20_000_000);
    for _ in 0..2 {
        server.set_alarm(Some(when));
        assert_eq!(take_wake_up(&mut server), []);
        assert!(began.elapsed().as_millis() >= 20);
    }
    let wakeup = server.wakeup();
    thread::spawn(move || wakeup.ring());
    assert_eq!(take_wake_up(&mut server), []);
    drop(near);
    assert_eq!(take_wake_up(&mut server), [LANE + 3]);
}
