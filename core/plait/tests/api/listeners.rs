//! Connecting by socket address.

use crate::kit::*;
use plait::ErrorKind::{
    AddressInUse, InvalidInput, Limit, PeerLost, Rejected, TimedOut, Unreachable,
};
use plait::{ConnectOptions, Endpoint, Listener};
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};

/// Runs a test with a client at [`A`] and a listener at [`B`].
fn with_listener(test: fn(&mut Net, Listener)) {
    for_ways(
        |way| way.by_listener && way.direct_copy == "auto",
        move |way| {
            let mut net = way.net(2, &[]);
            let listener = net.b().listen("127.0.0.1:0").unwrap();
            test(&mut net, listener);
        },
    );
}

/// A loopback address whose ports no other test takes while they are free.
fn own_address(host: u8) -> SocketAddr {
    let [_, _, high, low] = std::process::id().to_be_bytes();
    (Ipv4Addr::new(127, high | 0x80, low, host), 0).into()
}

fn connect(net: &mut Net, addr: impl ToSocketAddrs) -> (Endpoint, Endpoint) {
    let ab = net.a().connect(addr).unwrap();
    let request = net.incoming(B);
    let ba = net.b().accept(request).unwrap();
    net.carries((A, ab), (B, ba));
    net.carries((B, ba), (A, ab));
    (ab, ba)
}

#[test]
fn operations_wait_until_the_client_is_accepted() {
    with_listener(|net, listener| {
        assert_ne!(listener.local_addr().port(), 0);
        let ab = net.a().connect(listener.local_addr()).unwrap();
        let send = pending(net.a().tag_send(ab, 1, "early"));
        let (flush, close) = (pending(net.a().flush(ab)), pending(net.a().close(ab)));
        let request = net.incoming(B);
        assert_eq!((request.listener(), request.client_id()), (listener, 0));
        [send, flush, close].into_iter().for_each(|op| net.stays_pending(op));
        assert_eq!(net.b().try_probe(1), Ok(None));
        let ba = net.b().accept(request).unwrap();
        assert_eq!([send, flush, close].map(|op| net.succeeds(op)), [5, 0, 0]);
        assert_eq!(net.closed(B), ba);
        let receive = net.b().tag_recv(1, vec![0; 9]);
        net.gives(receive, b"early");
    });
}

#[test]
fn the_listener_sees_the_client_id_and_the_chosen_address() {
    with_listener(|net, listener| {
        let options = ConnectOptions::default().client_id(u64::MAX).local_addr(own_address(1));
        let ab = net.a().connect_with(listener.local_addr(), options).unwrap();
        let request = net.incoming(B);
        let seen = request.path().clone();
        assert_eq!(request.client_id(), u64::MAX);
        assert_eq!(seen.peer_addr.unwrap().ip(), own_address(1).ip());
        assert_eq!(seen.local_addr, Some(listener.local_addr()));
        let ba = net.b().accept(request).unwrap();
        net.carries((A, ab), (B, ba));
        let path = net.a().path(ab).unwrap();
        assert_eq!((path.local_addr, path.peer_addr), (seen.peer_addr, seen.local_addr));
        assert_eq!(path.transport, seen.transport);
    });
}

#[test]
fn a_client_learns_that_it_was_rejected_or_dropped() {
    with_listener(|net, listener| {
        for why in [Rejected, PeerLost] {
            let ab = net.a().connect(listener.local_addr()).unwrap();
            let send = net.a().tag_send(ab, 1, "unwanted");
            let request = net.incoming(B);
            if why == Rejected {
                net.b().reject(request).unwrap()
            } else {
                drop(request)
            }
            net.fails(send, why);
            assert_eq!(net.failed(A), (ab, why));
        }
        connect(net, listener.local_addr());
        assert_eq!(net.b().try_probe(1), Ok(None));
        net.no_event(B);
    });
}

#[test]
fn accepting_a_client_that_gave_up_reports_its_loss() {
    with_listener(|net, listener| {
        let ab = net.a().connect(listener.local_addr()).unwrap();
        let request = net.incoming(B);
        let flush = net.a().flush(ab);
        assert_eq!(kind(net.a().wait_timeout(flush, SOON).ok()), TimedOut);
        let abort = net.a().abort(ab);
        net.succeeds(abort);
        let ba = net.b().accept(request).unwrap();
        assert_eq!(net.failed(B), (ba, PeerLost));
    });
}

#[test]
fn clients_past_the_backlog_are_refused() {
    with_listener(|net, _| {
        let addr = net.b().listen_with_backlog("127.0.0.1:0", 2).unwrap().local_addr();
        let clients = [(); 3].map(|()| net.a().connect(addr).unwrap());
        let (refused, why) = net.failed(A);
        assert!(clients.contains(&refused));
        assert_eq!(why, Limit);
        for _ in 0..2 {
            let request = net.incoming(B);
            net.b().accept(request).unwrap();
        }
        for client in clients.into_iter().filter(|&it| it != refused) {
            let flush = net.a().flush(client);
            net.succeeds(flush);
        }
        connect(net, addr);
    });
}

/// Listening on `::1` works, and binds no wildcard address.
#[test]
fn ipv6_loopback_stays_loopback() {
    with_listener(|net, _| {
        let Ok(listener) = net.b().listen("[::1]:0") else {
            return assert!(TcpListener::bind("[::1]:0").is_err(), "this host has IPv6");
        };
        let (ab, _) = connect(net, listener.local_addr());
        assert_eq!(net.a().path(ab).unwrap().peer_addr, Some(listener.local_addr()));
        let port = format!(":{:04X}", listener.local_addr().port());
        let sockets = std::fs::read_to_string("/proc/net/tcp6").unwrap();
        let bound: Vec<_> = (sockets.lines())
            .filter_map(|line| line.split_whitespace().nth(1)?.strip_suffix(&port))
            .collect();
        assert!(!bound.is_empty() && bound.iter().all(|host| host.contains('1')), "{bound:?}");
    });
}

#[test]
fn host_names_are_resolved() {
    with_listener(|net, _| {
        let addr = net.b().listen("localhost:0").unwrap().local_addr();
        assert!(addr.ip().is_loopback());
        connect(net, ("localhost", addr.port()));
    });
}

#[test]
fn a_malformed_address_is_refused_at_once() {
    let mut worker = worker(&[]);
    for text in ["", "127.0.0.1", "127.0.0.1:65536", "localhost:port"] {
        assert_eq!(kind(worker.listen(text)), InvalidInput, "{text:?}");
        assert_eq!(kind(worker.connect(text)), InvalidInput, "{text:?}");
    }
    assert_eq!(kind(worker.connect(&[][..] as &[SocketAddr])), InvalidInput);
}

/// A port can be listened on again right after a teardown, but never by two at once.
#[test]
fn a_port_is_free_once_its_listener_is_closed() {
    with_listener(|net, _| {
        let mut addr = own_address(2);
        for round in 0..10 {
            let listener = net.b().listen(addr).unwrap();
            addr = listener.local_addr();
            assert_eq!(kind(net.a().listen(addr)), AddressInUse);
            assert_eq!(kind(net.b().listen(addr)), AddressInUse);
            let (ab, ba) = connect(net, addr);
            net.b().unlisten(listener).unwrap();
            net.carries((A, ab), (B, ba));
            if round % 2 == 0 {
                let closes = [net.b().close(ba), net.a().close(ab)];
                assert_eq!(closes.map(|op| net.succeeds(op)), [0, 0]);
            }
        }
        for _ in 0..10 {
            worker(&[]).listen(addr).unwrap();
        }
    });
}

#[test]
fn a_closed_listener_reaches_nobody() {
    with_listener(|net, _| {
        let listener = net.b().listen(own_address(3)).unwrap();
        let waiting = net.a().connect(listener.local_addr()).unwrap();
        net.settle();
        net.b().unlisten(listener).unwrap();
        assert_eq!(net.failed(A).0, waiting);
        let late = net.a().connect(listener.local_addr()).unwrap();
        let send = net.a().tag_send(late, 1, "late");
        net.fails(send, Unreachable);
        assert_eq!(net.failed(A), (late, Unreachable));
        net.no_event(B);
    });
}

#[test]
fn a_server_that_never_answers_times_out() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut net = Net::of([worker(&[("handshake_timeout", "30ms")])]);
    let endpoint = net.a().connect(silent.local_addr().unwrap()).unwrap();
    assert_eq!(net.failed(A), (endpoint, TimedOut));
}

/// Health checks and stray bytes are dropped, and real clients notice nothing.
#[test]
fn strangers_cause_no_event() {
    with_listener(|net, listener| {
        let addr = listener.local_addr();
        let (ab, ba) = connect(net, addr);
        drop(TcpStream::connect(addr).unwrap());
        let _strangers =
            [&[], &[0][..], b"GET /health HTTP/1.1\r\n\r\n", noise(4 * KIB, 0)].map(|bytes| {
                let mut stranger = TcpStream::connect(addr).unwrap();
                stranger.write_all(bytes).unwrap();
                stranger
            });
        connect(net, addr);
        net.carries((A, ab), (B, ba));
        net.no_event(B);
    });
}

/// With the default settings local peers use shared memory, and still hear of failures.
#[test]
fn failure_reports_do_not_cost_shared_memory() {
    let mut net = Net::of([worker(&[]), worker(&[])]);
    let addr = net.b().listen("127.0.0.1:0").unwrap().local_addr();
    let (ab, ba) = connect(&mut net, addr);
    assert_eq!(net.a().path(ab).unwrap().transport, "shm");
    assert_eq!(net.b().path(ba).unwrap().transport, "shm");
    net.workers.pop();
    assert_eq!(net.failed(A), (ab, PeerLost));
}

/// An endpoint says which transport it took, and why faster ways were passed over.
#[test]
fn a_path_explains_itself() {
    for (setting, value, transport, passed_over) in
        [("transports", "tcp", "tcp", "shm"), ("direct_copy", "off", "shm", "direct copy")]
    {
        for limited_side in [A, B] {
            let mut net = Net::of([worker(&[]), worker(&[])]);
            *net.at(limited_side) = worker(&[(setting, value)]);
            let addr = net.b().listen("127.0.0.1:0").unwrap().local_addr();
            let (ab, ba) = connect(&mut net, addr);
            for (side, end) in [(A, ab), (B, ba)] {
                let path = net.at(side).path(end).unwrap();
                assert_eq!((path.transport, path.direct_copy), (transport, false));
                let explains =
                    |(way, why): &(&str, String)| *way == passed_over && why.contains(setting);
                assert!(path.passed_over.iter().any(explains), "{path:?}");
            }
        }
    }
}

#[test]
fn a_request_outlives_its_listener_and_any_worker_can_decide_on_it() {
    with_listener(|net, listener| {
        let [(ab, own), (asleep, second), (awake, third), (refused, fourth)] =
            [(); 4].map(|()| (net.a().connect(listener.local_addr()).unwrap(), net.incoming(B)));
        net.b().unlisten(listener).unwrap();
        let ba = net.b().accept(own).unwrap();
        net.carries((A, ab), (B, ba));
        net.workers.push(worker(&[]));
        for (near, request) in [(asleep, second), (awake, third)] {
            // The client may learn of the other worker's pool by a wake-up, or by its first chunk.
            let receive = net.a().tag_recv(plait::Filter::ANY.sent_by(near), vec![0; 9 * KIB]);
            while near == asleep && !net.a().arm().unwrap() {
                net.a().progress();
            }
            let far = net.at(2).accept(request).unwrap();
            let send = net.at(2).tag_send(far, 1, noise(9 * KIB, 1));
            net.gives(receive, noise(9 * KIB, 1));
            net.succeeds(send);
            let transport = net.b().path(ba).unwrap().transport;
            assert_eq!(net.at(2).path(far).unwrap().transport, transport);
            net.carries((A, near), (2, far));
        }
        net.at(2).reject(fourth).unwrap();
        assert_eq!(net.failed(A), (refused, Rejected));
    });
}

#[test]
fn a_worker_connects_to_its_own_listener() {
    with_listener(|net, listener| {
        net.workers.remove(A);
        let (near, far) = connect(net, listener.local_addr());
        assert_ne!(near, far);
    });
}

#[test]
fn a_local_address_that_is_taken_fails_the_endpoint() {
    with_listener(|net, listener| {
        let options = ConnectOptions::default().local_addr(listener.local_addr());
        let ab = net.a().connect_with(listener.local_addr(), options).unwrap();
        assert_eq!(net.failed(A), (ab, AddressInUse));
    });
}

#[test]
fn dials_to_a_mute_listener_hold_up_no_other() {
    limited(|| {
        let mut net = Net::of([worker(&[("handshake_timeout", "1h")]), worker(&[])]);
        let mute = TcpListener::bind("127.0.0.1:0").unwrap();
        (0..40).for_each(|_| _ = net.a().connect(mute.local_addr().unwrap()).unwrap());
        let listener = net.b().listen("127.0.0.1:0").unwrap();
        let (ab, _) = connect(&mut net, listener.local_addr());
        assert_eq!(net.a().path(ab).unwrap().peer_addr, Some(listener.local_addr()));
    });
}

#[test]
fn a_worker_with_a_secret_takes_no_client_that_another_context_admitted() {
    let mut net = Net::of([worker(&[]), worker(&[]), worker(&[("secret", "sesame")])]);
    let addr = net.b().listen("127.0.0.1:0").unwrap().local_addr();
    let client = net.a().connect(addr).unwrap();
    let request = net.incoming(B);
    assert_eq!(kind(net.at(2).accept(request)), plait::ErrorKind::AccessDenied);
    assert_eq!(net.failed(A), (client, plait::ErrorKind::Rejected));
}
