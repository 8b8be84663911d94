use super::*;
use plait_base::clock;
use plait_base::os::Bell;
use std::future::{pending, poll_fn};
use std::os::fd::AsFd;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::task::Poll;
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(20);

fn start() -> Arc<Service> {
    Service::start(&Values::default()).unwrap()
}

fn run<T: Send + 'static, F: Future<Output = T> + 'static>(
    service: &Service,
    make: impl FnOnce() -> F + Send + 'static,
) -> T {
    let (done, outcome) = channel();
    service.spawner.spawn(move || async move { done.send(make().await).unwrap() });
    outcome.recv_timeout(PATIENCE).unwrap()
}

#[test]
fn a_timeout_lasts_its_span_and_yields_to_work() {
    let (service, began) = (start(), clock::now());
    assert_eq!(run(&service, || timeout(5_000_000, pending::<()>())), None);
    assert!(clock::now() - began >= 5_000_000);
    assert_eq!(run(&service, || timeout(u64::MAX, sleep(1))), Some(()));
    assert_eq!(run(&service, || async { executor::current().timers.until_next() }), None);
}

#[test]
fn a_panic_ends_only_its_task() {
    let service = start();
    service.spawner.spawn(|| async { panic!("on purpose") });
    assert_eq!(run(&service, || async { 7 }), 7);
}

#[test]
fn wakers_and_descriptors_wake_from_other_threads() {
    let (service, bell) = (start(), Arc::new(Bell::new().unwrap()));
    let ((give, wakers), (done, finished)) = (channel(), channel());
    let theirs = bell.clone();
    service.spawner.spawn(move || async move {
        let mut give = Some(give);
        poll_fn(|cx| {
            let Some(give) = give.take() else { return Poll::Ready(()) };
            give.send(cx.waker().clone()).unwrap();
            Poll::Pending
        })
        .await;
        let watched = Watched::new(theirs.as_fd()).unwrap();
        watched.writable().await;
        while rustix::io::read(&*theirs, &mut [0; 8]).is_err() {
            watched.readable().await;
        }
        done.send(()).unwrap();
    });
    wakers.recv_timeout(PATIENCE).unwrap().wake();
    bell.ring();
    finished.recv_timeout(PATIENCE).unwrap();
}

#[test]
fn dropping_a_task_or_the_service_drops_the_future() {
    let (service, (held, released)) = (start(), channel::<()>());
    let holder = async |_held| pending::<()>().await;
    let first = held.clone();
    run(&service, move || async move { drop(Task::start(holder(first))) });
    let spawner = service.spawner.clone();
    let second = held.clone();
    spawner.spawn(move || holder(second));
    drop(service);
    spawner.spawn(move || holder(held));
    assert_eq!(released.recv_timeout(PATIENCE), Err(RecvTimeoutError::Disconnected));
}

#[test]
fn the_thread_blocks_signals() {
    let status =
        run(&start(), || async { std::fs::read_to_string("/proc/thread-self/status").unwrap() });
    let mask = status.lines().find_map(|line| line.strip_prefix("SigBlk:")).unwrap();
    let mask = u64::from_str_radix(mask.trim(), 16).unwrap();
    for signal in [libc::SIGINT, libc::SIGPIPE, libc::SIGCHLD, libc::SIGPROF] {
        assert_ne!(mask & 1 << (signal - 1), 0);
    }
}
