//! Awkward networks, with the default settings.

use crate::kit::net::{FAR, NEAR};
use crate::kit::*;
use std::io;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

/// An interface that leads nowhere, with the address that every host with Docker has.
fn add_docker_bridge() {
    net::ip("link add name docker0 type veth peer name container0");
    net::ip("address add 172.17.0.1/16 dev docker0");
    net::ip("link set dev container0 up");
    net::ip("link set dev docker0 up");
}

#[test]
fn hosts_with_the_same_private_address_use_the_link_between_them() {
    let near = role("near side", || {
        add_docker_bridge();
        let far = net::cable(role("far side", || {
            add_docker_bridge();
            net::plug_in();
            Party::answerer();
        }));
        let (mut party, start) = (Party::new(), Instant::now());
        let endpoint = party.welcome(&far);
        // Waiting out a wrong address would take the handshake's ten seconds.
        assert!(start.elapsed() < Duration::from_secs(5));
        let path = party.path(endpoint).unwrap();
        assert_eq!(path.peer_addr.unwrap().ip().to_string(), FAR, "{path:?}");
        assert!(path.passed_over[0].1.contains("network namespaces"), "{path:?}");
        party.converse(endpoint);
        party.see_off(endpoint, far);
    });
    near.on_own_host().with("contact", "address").run();
}

/// Carries one connection to `target`, and refuses any other.
fn relay(door: TcpListener, target: SocketAddr) {
    let (outer, _) = door.accept().unwrap();
    drop(door);
    let inner = TcpStream::connect(target).unwrap();
    thread::scope(|scope| {
        for (mut from, mut to) in [(&outer, &inner), (&inner, &outer)] {
            to.set_nodelay(true).unwrap();
            scope.spawn(move || {
                _ = io::copy(&mut from, &mut to);
                _ = to.shutdown(Shutdown::Write);
            });
        }
    });
}

#[test]
fn everything_works_both_ways_through_a_relay_with_one_port() {
    let near = role("server", || {
        let far = net::cable(role("client", || {
            net::plug_in();
            let (mut party, endpoint) = Party::join();
            party.answer(endpoint);
            party.trade(endpoint);
            party.succeed(|it| it.close(endpoint));
        }));
        let mut party = Party::new();
        let target = party.listen("127.0.0.1:0").unwrap().local_addr();
        let door = TcpListener::bind((NEAR, 0)).unwrap();
        far.say(door.local_addr().unwrap());
        thread::spawn(move || relay(door, target));
        let endpoint = party.admit();
        assert_eq!(party.path(endpoint).unwrap().transport, "tcp");
        party.converse(endpoint);
        party.trade(endpoint);
        party.see_off(endpoint, far);
    });
    near.on_own_host().run();
}

#[test]
fn a_listener_on_every_ipv6_address_takes_ipv4_whatever_the_hosts_default() {
    let server = role("server", || {
        net::ip("link set dev lo up");
        std::fs::write("/proc/sys/net/ipv6/bindv6only", "1").unwrap();
        let mut party = Party::new();
        let port = party.listen("[::]:0").unwrap().local_addr().port();
        party.dial(&format!("127.0.0.1:{port}"));
        party.admit();
    });
    server.on_own_host().run();
}

#[test]
fn nothing_is_bound_to_a_wildcard_address() {
    let server = role("server", || {
        net::ip("link set dev lo up");
        add_docker_bridge();
        let (mut party, endpoint, client) = Party::meet(&role("client", Party::answerer));
        let sockets = net::sockets();
        assert!(!sockets.iter().any(|it| it.is_wildcard), "{sockets:?}");
        if param::<String>("contact") != "address" {
            assert_eq!(sockets.iter().filter(|it| it.listens).count(), 1, "{sockets:?}");
            assert_eq!(party.path(endpoint).unwrap().peer_addr.unwrap().ip().to_string(), "::1");
        }
        party.converse(endpoint);
        party.see_off(endpoint, client);
    });
    for contact in ["[::1]:0", "address"] {
        let server = server.clone().on_own_host().with("contact", contact);
        server.run();
        server.run_over(TRANSPORTS);
    }
}
