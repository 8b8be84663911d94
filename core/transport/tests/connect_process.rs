//! Connection set-up against what a whole process shares: descriptors, limits and fork. There is
//! one test, because its steps would disturb any other.

#[path = "connect/support.rs"]
mod support;

use plait_base::ErrorKind;
use plait_transport::Port;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::fs::{self, File};
use std::time::{Duration, Instant};
use support::*;

#[test]
fn a_port_is_a_polite_guest() {
    let before = open_files();
    an_end_costs_one_descriptor_even_in_a_burst();
    running_out_of_descriptors_is_an_error_that_passes();
    a_shared_memory_failure_falls_back_to_tcp();
    a_forked_child_touches_nothing();
    assert_eq!(open_files(), before);
}

fn open_files() -> u64 {
    fs::read_dir("/proc/self/fd").unwrap().count() as u64
}

fn with_limit(resource: Resource, limit: u64, step: impl FnOnce()) {
    let before = getrlimit(resource);
    setrlimit(resource, Rlimit { current: Some(limit), ..before }).unwrap();
    step();
    setrlimit(resource, before).unwrap();
}

/// Waits until the service threads have gone a while without running.
fn await_idle() {
    let activity = || -> Vec<String> {
        let threads = fs::read_dir("/proc/self/task").unwrap().map(|thread| thread.unwrap().path());
        let status = threads.filter_map(|thread| fs::read_to_string(thread.join("status")).ok());
        let ours = status.filter(|status| status.contains("plait-service")).collect::<String>();
        let telling = |line: &&str| line.contains("ctxt_switches") || line.starts_with("State");
        ours.lines().filter(telling).map(String::from).collect()
    };
    let began = Instant::now();
    loop {
        let before = activity();
        std::thread::sleep(Duration::from_millis(300));
        if activity() == before && !before.concat().contains("running") {
            return;
        }
        assert!(began.elapsed() < PATIENCE, "a service thread keeps waking");
    }
}

fn an_end_costs_one_descriptor_even_in_a_burst() {
    let (mut client, (mut server, addr)) = (port(&[]), server(&[]));
    let (before, pools) = (open_files(), 2);
    with_limit(Resource::Nofile, 1024, || {
        (0..450).for_each(|token| client.dial(token, vec![addr], None, 0));
        let ends = (0..450).flat_map(|_| [dialled(&mut client).unwrap(), requested(&mut server)]);
        let ends: Vec<_> = ends.collect();
        assert!(ends.iter().all(|end| end.path.transport == "shm"));
        await_idle();
        assert_eq!(open_files(), before + 900 + pools);
    });
}

fn running_out_of_descriptors_is_an_error_that_passes() {
    let (mut client, (mut server, addr)) = (port(&[]), server(&[]));
    with_limit(Resource::Nofile, 64, || {
        let mut hoard: Vec<_> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();
        let words = &["64 open files", "ulimit -n"];
        assert_error(dial(&mut client, addr).unwrap_err(), ErrorKind::Limit, words);
        assert_error(server.address().unwrap_err(), ErrorKind::Limit, words);

        // The client gets the last descriptor, so it is the listener that has none.
        hoard.pop();
        let error = dial(&mut client, addr).unwrap_err();
        assert_error(error, ErrorKind::Limit, &["accepting side", "ulimit -n"]);

        // With a little more room each time, every step of the upgrade runs short in turn.
        let mut transport = "";
        while transport != "shm" {
            hoard.pop().expect("shared memory never came back");
            match dial(&mut client, addr) {
                Ok(near) => {
                    transport = near.path.transport;
                    let why = format!("{:?}", near.path.passed_over);
                    assert!(transport == "shm" || why.contains("ulimit -n"), "{why}");
                    let far = requested(&mut server);
                    assert_joined((&mut client, near), (&mut server, far));
                }
                Err(error) => assert_error(error, ErrorKind::Limit, words),
            }
        }
    });
    server.address().unwrap();
    await_idle();
}

fn a_shared_memory_failure_falls_back_to_tcp() {
    let (mut client, (mut server, addr)) = (port(&[]), server(&[]));
    let mut links = Vec::new();
    with_limit(Resource::Fsize, 1 << 20, || {
        client.pair(&server.address().unwrap(), 0);
        links.push((paired(&mut client).2.unwrap(), paired(&mut server).2.unwrap()));
        links.push((dial(&mut client, addr).unwrap(), requested(&mut server)));
    });
    for (near, far) in links {
        assert!(near.path.transport == "tcp" && near.path.passed_over[0].1.contains("ulimit -f"));
        assert_joined((&mut client, near), (&mut server, far));
    }
}

fn a_forked_child_touches_nothing() {
    let service = service(&[]);
    let mut server = Port::new(service.clone()).unwrap();
    let addr = server.listen(LISTENER, loopback(), 8).unwrap();
    await_idle();
    // SAFETY: the other threads are idle, and the child leaves by `_exit`.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let forked = |error: Option<plait_base::Error>| {
            error.is_some_and(|error| error.kind() == ErrorKind::Forked)
        };
        let refused = forked(server.address().err())
            && forked(server.listen(1, loopback(), 1).err())
            && forked(Port::new(service).err());
        server.wakeup().ring();
        server.wait(None, |_| {});
        server.unlisten(LISTENER);
        drop(server);
        let reaches_parent = dial(&mut port(&[]), addr).is_ok();
        // SAFETY: this only ends the process.
        unsafe { libc::_exit(i32::from(!(refused && reaches_parent))) };
    }
    assert_eq!(requested(&mut server).path.transport, "shm");
    let mut status = -1;
    // SAFETY: `status` is a place for the result.
    assert_eq!((unsafe { libc::waitpid(child, &mut status, 0) }, status), (child, 0));
}
