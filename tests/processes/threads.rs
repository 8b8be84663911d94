//! Shared workers between processes: busy and dying peers, idleness, forks, and what is left over.

use crate::kit::*;
use plait::shared::Connection;
use plait::{Context, ErrorKind, RemoteKey, Rights, SharedWorker};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{fs, io, thread};
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;

const LARGE: usize = 1 << 20;

fn worker() -> SharedWorker {
    Context::new().unwrap().shared_worker().unwrap()
}

fn runtime() -> Runtime {
    let mut builder = match &*param::<String>("driver") {
        "multi_thread" => Builder::new_multi_thread(),
        _ => Builder::new_current_thread(),
    };
    builder.worker_threads(2).enable_all().build().unwrap()
}

/// Starts a role that calls [`join`].
fn invite(worker: &SharedWorker, peer: &Role) -> (Connection, Process) {
    let (listener, process) = (worker.listen("127.0.0.1:0").unwrap(), peer.start());
    process.say(listener.local_addr());
    (listener.accept().wait_timeout(PATIENCE).unwrap(), process)
}

fn join(worker: &SharedWorker) -> Connection {
    worker.connect(hear()).wait_timeout(PATIENCE).unwrap()
}

fn echo(end: &Connection) {
    while let Ok((bytes, envelope)) = end.tag_recv_vec(plait::Filter::ANY).wait() {
        end.tag_send(envelope.tag, bytes).wait().unwrap();
    }
}

fn ping(end: &Connection, trips: u64) {
    for trip in 0..trips {
        end.tag_send(1, sample(trip, 8)).wait_timeout(PATIENCE).unwrap();
        assert_eq!(end.tag_recv_vec(1).wait_timeout(PATIENCE).unwrap().0, sample(trip, 8));
    }
}

async fn ping_async(end: &Connection, trips: u64) {
    for trip in 0..trips {
        end.tag_send(1, sample(trip, 8)).await.unwrap();
        assert_eq!(end.tag_recv_vec(1).await.unwrap().0, sample(trip, 8));
    }
}

fn echoer() -> Role {
    role("echoer", || echo(&join(&worker())))
}

/// Offers a region of its own memory, and computes until its cue. It never waits for the worker.
fn busy_target() -> Role {
    role("target", || {
        let context = Context::new().unwrap();
        let region =
            context.register(sample(param("index"), LARGE).to_vec(), Rights::READ).unwrap();
        let end = join(&context.shared_worker().unwrap());
        end.tag_send(0, region.key().as_bytes().to_vec()).wait().unwrap();
        end.worker().start_progress_thread().unwrap();
        while !os::any_readable(&[io::stdin().as_fd()], Duration::ZERO) {
            std::hint::black_box((0..100_000u64).map(std::hint::black_box).sum::<u64>());
        }
    })
}

fn meet_target(worker: &SharedWorker, index: u64) -> (Connection, RemoteKey, Process) {
    let (end, process) = invite(worker, &busy_target().with("index", index));
    let key = RemoteKey::from_bytes(&end.tag_recv_vec(0).wait().unwrap().0).unwrap();
    (end, key, process)
}

fn read(end: &Connection, key: &RemoteKey, index: u64) -> plait::Result<()> {
    let got = end.get(key, 0, vec![0; LARGE]).wait_timeout(PATIENCE)?;
    assert!(got.data() == Some(sample(index, LARGE)));
    Ok(())
}

#[test]
fn a_busy_target_serves_gets_in_the_background() {
    let reader = role("reader", || {
        let (end, key, target) = meet_target(&worker(), 1);
        for pause in [0, 0, 20].repeat(5) {
            thread::sleep(Duration::from_millis(pause));
            read(&end, &key, 1).unwrap();
        }
        target.say("stop");
        target.finish();
    });
    reader.run_over(WAYS);
}

#[test]
fn a_peer_is_killed_and_restarted_while_another_thread_reads_from_it() {
    let reader = role("reader", || {
        let (worker, mut readers) = (worker(), Vec::new());
        for index in 0..4 {
            let (end, key, target) = meet_target(&worker, index);
            let (started, has_started) = mpsc::channel();
            readers.push(thread::spawn(move || {
                let error = loop {
                    match read(&end, &key, index) {
                        Ok(()) => _ = started.send(()),
                        Err(error) => break error,
                    }
                };
                assert_eq!(error.kind(), ErrorKind::PeerLost, "{error}");
                assert_eq!(read(&end, &key, index).unwrap_err().kind(), ErrorKind::PeerLost);
            }));
            has_started.recv_timeout(PATIENCE).unwrap();
            target.kill();
        }
        readers.into_iter().for_each(|reader| reader.join().unwrap());
    });
    reader.run_over(WAYS);
}

#[test]
fn awaiting_a_peer_that_closes_or_dies_without_sending_ends_with_the_reason() {
    let waiter = role("waiter", || {
        for wanted in [ErrorKind::Closed, ErrorKind::PeerLost] {
            let silent = role("silent", || {
                let end = join(&worker());
                let _held = end.recv_request().wait().unwrap();
                say("waiting");
                expect("close");
                end.close().wait().unwrap();
            });
            let (end, peer) = invite(&worker(), &silent);
            let call = end.call(0, ["question"]);
            peer.expect("waiting");
            let finish = async {
                tokio::time::sleep(Duration::from_millis(30)).await;
                if wanted == ErrorKind::Closed { peer.say("close") } else { peer.kill() }
            };
            let all = async {
                tokio::join!(
                    end.tag_recv_vec(1),
                    end.recv_frames(),
                    end.stream_recv(vec![0]),
                    call,
                    finish
                )
            };
            let (tagged, frames, read, call, ()) =
                runtime().block_on(async { timeout(PATIENCE, all).await }).unwrap();
            let errors = [tagged.err(), frames.err(), read.err().map(Into::into), call.err()];
            assert_eq!(errors.map(|it| it.unwrap().kind()), [wanted; 4]);
        }
    });
    for driver in ["current_thread", "multi_thread"] {
        waiter.clone().with("driver", driver).run_over(TRANSPORTS);
    }
}

#[test]
fn drivers_and_waiting_threads_are_idle_when_nothing_comes() {
    let watcher = role("watcher", || {
        let sleeper = role("sleeper", || {
            let end = join(&worker());
            let driver: String = param("driver");
            if driver != "thread" {
                return runtime().block_on(async {
                    ping_async(&end, 2000).await;
                    end.am_recv().await.unwrap();
                });
            }
            end.worker().start_progress_thread().unwrap();
            thread::scope(|scope| {
                (0..2).for_each(|_| _ = scope.spawn(|| end.recv_frames().wait().unwrap_err()));
                ping(&end, 2000);
                end.am_recv().wait().unwrap();
                end.abort();
            });
        });
        let (end, sleeper) = invite(&worker(), &sleeper);
        for _ in 0..2000 {
            let (bytes, _) = end.tag_recv_vec(1).wait_timeout(PATIENCE).unwrap();
            end.tag_send(1, bytes).wait().unwrap();
        }
        thread::sleep(Duration::from_millis(200));
        let before = sleeper.usage();
        thread::sleep(Duration::from_secs(1));
        sleeper.usage().assert_idle_since(&before);
        end.am_send(0, &[], "").wait().unwrap();
        sleeper.finish();
    });
    let drivers = ["thread", "current_thread", "multi_thread"];
    let runs = drivers.map(|driver| watcher.clone().with("driver", driver));
    thread::scope(|scope| runs.iter().for_each(|run| _ = scope.spawn(|| run.run_over(TRANSPORTS))));
}

/// The sleeps, and the nanoseconds of processor time, of the thread with this directory in /proc.
fn usage_of(task: &str) -> (u64, u64) {
    let times = fs::read_to_string(format!("{task}/schedstat")).unwrap();
    let sleeps = os::status(task, "voluntary_ctxt_switches");
    (sleeps.parse().unwrap(), times.split(' ').next().unwrap().parse().unwrap())
}

#[test]
fn the_background_thread_keeps_out_of_a_foreground_ping_pong() {
    let player = role("player", || {
        // Over `self` the pace depends on no other process.
        let worker = worker();
        let own = worker.connect_worker(&worker.address().unwrap()).unwrap();
        worker.start_progress_thread().unwrap();
        let mut background = None;
        until(|| {
            let tasks = os::list("/proc/self/task").into_iter();
            let mut tasks = tasks.map(|id| format!("/proc/self/task/{id}"));
            background = tasks.find(|task| os::status(task, "Name") == "plait-progress");
            background.is_some()
        });
        let started = Instant::now();
        ping(&own, 300_000);
        let (sleeps, time) = usage_of(&background.unwrap());
        // It looks in every millisecond, and may wait for the lock when it does.
        assert!(sleeps < 100 + 10 * started.elapsed().as_millis() as u64, "{sleeps} sleeps");
        assert!(time <= usage_of("/proc/thread-self").1 / 2, "{time} ns");
    });
    player.run();
}

#[test]
fn dropping_the_last_handle_leaves_no_thread_task_or_descriptor() {
    let host = role("host", || {
        let runtime = runtime();
        let footprint = || {
            let tasks = runtime.metrics().num_alive_tasks();
            (os::list("/proc/self/fd"), os::list("/proc/self/task"), tasks)
        };
        let before = footprint();
        for has_thread in [false, true] {
            let (end, peer) = invite(&worker(), &echoer());
            runtime.block_on(ping_async(&end, 100));
            if has_thread {
                end.worker().start_progress_thread().unwrap();
                let tasks = os::list("/proc/self/task");
                let newest = tasks.iter().filter(|it| !before.1.contains(it));
                let blocked = |id| os::status(&format!("/proc/self/task/{id}"), "SigBlk");
                assert!(newest.map(blocked).all(|mask| mask.starts_with("fffffff")));
            }
            drop((end.tag_recv(2, vec![0; LARGE]), end.call(0, [sample(0, LARGE)]), end));
            peer.finish();
            until(|| {
                runtime.block_on(tokio::task::yield_now());
                footprint() == before
            });
        }
    });
    for driver in ["current_thread", "multi_thread"] {
        host.clone().with("driver", driver).run_over(TRANSPORTS);
    }
}

#[test]
fn a_forked_child_gets_errors_though_another_thread_held_the_lock() {
    let parent = role("parent", || {
        let (end, peer) = invite(&worker(), &echoer());
        let (worker, stop) = (end.worker().clone(), AtomicBool::new(false));
        worker.start_progress_thread().unwrap();
        thread::scope(|scope| {
            scope.spawn(|| {
                while !stop.load(Relaxed) {
                    worker.progress();
                }
            });
            for _ in 0..10 {
                let listener = worker.listen("127.0.0.1:0").unwrap();
                let mut held =
                    Some((end.am_recv(), end.am_recv(), listener, worker.driver().unwrap()));
                os::join(os::fork(|| {
                    let (waited, dropped, listener, mut driver) = held.take().unwrap();
                    let errors = [
                        waited.wait().err(),
                        end.tag_send(1, "").wait().err().map(Into::into),
                        end.call(1, [""]).wait().err(),
                        end.close().wait().err(),
                        end.try_probe(1).err(),
                        listener.accept().wait().err(),
                        worker.connect("localhost:1").wait().err(),
                        worker.start_progress_thread().err(),
                        driver.turn().err(),
                    ];
                    assert!(errors.into_iter().all(|it| it.unwrap().kind() == ErrorKind::Forked));
                    assert!(!worker.progress());
                    end.abort();
                    drop((dropped, listener, driver));
                }));
                drop(held);
                ping(&end, 10);
            }
            stop.store(true, Relaxed);
        });
        end.close().wait().unwrap();
        peer.finish();
    });
    parent.run_over(TRANSPORTS);
}
