//! Many endpoints under a limit on open files.

use crate::kit::*;
use plait::{Endpoint, ErrorKind, Event, Filter};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use rustix::process::{Resource, getpid};
use std::io::{IoSlice, stdout};
use std::mem::MaybeUninit;
use std::os::{fd::AsFd, unix::net::UnixStream};
use std::thread;
use std::time::Duration;

/// Echoes active messages, and closes each endpoint that its peer has closed.
fn server() {
    os::limit(Resource::Nofile, param("server_limit"));
    let mut party = Party::new();
    say(party.contact());
    loop {
        match party.event() {
            Event::Incoming(request) => _ = party.accept(request).unwrap(),
            Event::Active(message) => {
                let (to, id) = (message.sender(), message.id().into());
                _ = party.tag_send(to, id, sample(id, 8));
            }
            Event::Closed(endpoint) => _ = party.close(endpoint),
            Event::Completed(_, done) => _ = done.ok().unwrap(),
            Event::Joined(_) => {}
            other => panic!("{other:?}"),
        }
    }
}

/// Has each endpoint's number echoed, all at once.
fn call(party: &mut Party, endpoints: &[Endpoint]) -> plait::Result<()> {
    let numbered = || endpoints.iter().copied().zip(0..);
    let calls: Vec<_> = numbered().map(|(to, id)| party.send(Kind::Active, to, id, "")).collect();
    calls.into_iter().try_for_each(|call| party.finish(call).ok().map(drop))?;
    numbered().try_for_each(|(from, id)| party.check(Kind::Tagged, from, id, 8))
}

#[test]
fn nine_hundred_endpoints_fit_in_1024_descriptors() {
    let client = role("client", || {
        let server = role("server", server).start();
        os::limit(Resource::Nofile, 1024);
        let (mut party, contact) = (Party::new(), server.hear());
        let endpoints: Vec<_> = (0..900).map(|_| party.dial(&contact)).collect();
        call(&mut party, &endpoints).unwrap();
        for &endpoint in &endpoints {
            assert_eq!(party.path(endpoint).unwrap().transport, param::<String>("transport"));
        }
        let closes: Vec<_> = endpoints.into_iter().map(|it| party.close(it)).collect();
        closes.into_iter().for_each(|close| party.settle(close));
        drop(server);
    });
    let client = client.with("server_limit", 1024);
    for contact in CONTACTS {
        let client = client.clone().with("contact", contact);
        client.clone().with("transport", "shm").run();
        client.with("transport", "tcp").over(TCP).run();
    }
}

fn connect_until_refused(party: &mut Party, contact: &str) -> Vec<Endpoint> {
    let mut endpoints = Vec::new();
    loop {
        let endpoint = party.dial(contact);
        if let Err(why) = call(party, &[endpoint]) {
            assert_eq!(why.kind(), ErrorKind::Limit, "{why}");
            assert!(why.to_string().contains("64 open files is reached (ulimit -n)"), "{why}");
            assert!(party.try_probe(Filter::ANY.sent_by(endpoint)).is_err());
            party.succeed(|it| it.abort(endpoint));
            return endpoints;
        }
        endpoints.push(endpoint);
    }
}

#[test]
fn running_out_of_descriptors_is_named_costs_no_cpu_and_passes() {
    let client = role("client", || {
        let server = role("server", server).start();
        os::limit(Resource::Nofile, param("client_limit"));
        // Reading /proc takes descriptors too.
        let reserve = || [(); 2].map(|()| std::fs::File::open("/dev/null").unwrap());
        let reserved = reserve();
        let (mut party, contact) = (Party::new(), server.hear());
        let mut endpoints = connect_until_refused(&mut party, &contact);
        assert!(endpoints.len() >= 32, "only {} connected", endpoints.len());
        call(&mut party, &endpoints).unwrap();

        while party.next_event().is_some() {}
        drop(reserved);
        party.expect_nothing(Duration::from_millis(100));
        let before = [os::Usage::of(getpid()), server.usage()];
        let reserved = reserve();
        party.expect_nothing(Duration::from_millis(300));
        drop(reserved);
        os::Usage::of(getpid()).assert_idle_since(&before[0]);
        server.usage().assert_idle_since(&before[1]);

        let open = || os::list(&format!("/proc/{}/fd", server.pid().as_raw_pid())).len();
        let at_limit = open();
        for endpoint in endpoints.split_off(endpoints.len() - 16) {
            party.succeed(|it| it.close(endpoint));
        }
        party.progress_until(|_| open() <= at_limit - 16);
        let more = connect_until_refused(&mut party, &contact);
        assert!(more.len() >= 12, "only {} connected again", more.len());
        call(&mut party, &[endpoints, more].concat()).unwrap();
        drop(server);
    });
    thread::scope(|scope| {
        for (client_limit, server_limit) in [(64, 1024), (1024, 64)] {
            let client = client.clone().with("client_limit", client_limit);
            let client = client.with("server_limit", server_limit);
            let either = Way { transport: "all", direct_copy: "auto", ..TCP };
            for client in CONTACTS.map(|contact| client.clone().with("contact", contact)) {
                scope.spawn(move || client.run_over(&[either, SHM, TCP]));
            }
        }
    });
}

/// Sends more descriptors than this process may open. They are in transit until the result is
/// dropped, and count against every process of this user: few enough to leave other tests room.
fn crowd_out_descriptors() -> UnixStream {
    let ((from, to), stdout) = (UnixStream::pair().unwrap(), stdout());
    let fds = [stdout.as_fd(); 33];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(33))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    assert!(control.push(SendAncillaryMessage::ScmRights(&fds)));
    sendmsg(from, &[IoSlice::new(&[0])], &mut control, SendFlags::empty()).unwrap();
    os::limit(Resource::Nofile, 32);
    to
}

#[test]
fn too_many_descriptors_in_transit_delay_shared_memory_or_are_named() {
    let client = role("client", || {
        let server = role("server", server).with("server_limit", 1024).start();
        os::drop_capabilities();
        let crowd = crowd_out_descriptors();
        let (mut party, contact) = (Party::new(), server.hear());
        let refused = party.dial(&contact);
        let why = call(&mut party, &[refused]).unwrap_err();
        assert!(why.kind() == ErrorKind::Limit && why.to_string().contains("ulimit -n"), "{why}");
        party.succeed(|it| it.abort(refused));
        while party.next_event().is_some() {}

        let delayed = party.dial(&contact);
        party.expect_nothing(Duration::from_millis(100));
        drop(crowd);
        call(&mut party, &[delayed]).unwrap();
        drop(server);
    });
    client.over(SHM).run();
}
