//! tokio: its flavours, its other tasks, its shutdown, and its streams.

use crate::kit::*;
use plait::ErrorKind;
use plait::shared::Connection;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::{Builder, Runtime};
use tokio::time::{sleep, timeout};

pub fn current_thread() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

pub fn flavours() -> [Runtime; 2] {
    [current_thread(), Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap()]
}

async fn echo(end: Connection) {
    while let Ok((bytes, envelope)) = end.tag_recv_vec(plait::Filter::ANY).await {
        end.tag_send(envelope.tag, bytes).await.unwrap();
    }
}

async fn ping(end: Connection, tag: u64, trips: usize) {
    for trip in 0..trips {
        let sent = noise(if trip % 100 == 9 { LARGE } else { 8 }, trip);
        let receive = end.tag_recv_vec(tag);
        end.tag_send(tag, sent).await.unwrap();
        assert!(receive.await.unwrap().0 == sent);
    }
}

#[test]
fn awaiting_needs_no_setting_up_in_tasks_or_in_block_on() {
    over(REMOTE, |transport| {
        for overrides in [&[][..], &[("spin_time", "0")]] {
            for runtime in flavours() {
                let (client, server) = (worker(transport, overrides), worker(transport, overrides));
                let listener = server.listen("127.0.0.1:0").unwrap();
                let addr = format!("localhost:{}", listener.local_addr().port());
                let server =
                    runtime.spawn(async move { echo(listener.accept().await.unwrap()).await });
                runtime.block_on(async {
                    let end = client.connect(addr).await.unwrap();
                    ping(end.clone(), 0, fewer(1000) as usize).await;
                    let tasks: Vec<_> = (0..fewer(50))
                        .map(|tag| tokio::spawn(ping(end.clone(), tag, 20)))
                        .collect();
                    for task in tasks {
                        task.await.unwrap();
                    }
                    drop(end);
                    server.await.unwrap();
                });
            }
        }
    });
}

#[test]
fn a_worker_outlives_a_runtime_and_ignores_one_that_stands_still() {
    over(REMOTE, |transport| {
        let (a, b) = pair(transport, &[]);
        let server = thread::spawn(|| current_thread().block_on(echo(b)));
        let mut pending = a.tag_recv_vec(7);
        let standing = current_thread();
        standing.block_on(ping(a.clone(), 0, 20));
        for runtime in flavours() {
            assert!(runtime.block_on(async { timeout(SOON, &mut pending).await }).is_err());
            runtime.block_on(ping(a.clone(), 0, 20));
        }
        a.tag_send(7, "blocking").wait().unwrap();
        assert_eq!(standing.block_on(pending).unwrap().0, b"blocking");
        a.close().wait().unwrap();
        server.join().unwrap();
    });
}

#[test]
fn a_runtime_drives_a_worker_that_never_had_to_wait() {
    over(REMOTE, |transport| {
        let (a, b) = pair(transport, &[]);
        let (done, is_done) = tokio::sync::oneshot::channel();
        thread::spawn(move || done.send(b.tag_recv_vec(1).wait().unwrap().0));
        current_thread().block_on(async {
            a.tag_send(1, noise(8 * MIB, 0)).detach();
            assert!(is_done.await.unwrap() == noise(8 * MIB, 0));
        });
    });
}

#[test]
fn a_runtime_that_cannot_drive_gives_an_error() {
    over(REMOTE, |transport| {
        let (_a, b) = pair(transport, &[]);
        let error =
            Builder::new_current_thread().build().unwrap().block_on(b.am_recv()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(error.to_string().contains("enable_io"), "{error}");

        let [_, runtime] = flavours();
        let (handle, receive) = (runtime.handle().clone(), b.am_recv());
        let waiter = thread::spawn(move || handle.block_on(receive).is_err());
        thread::sleep(SOON);
        drop(runtime);
        assert!(waiter.join().unwrap());
    });
}

#[test]
fn timers_and_sockets_run_beside_operations_that_never_have_to_wait_long() {
    over(ALL, |transport| {
        let (a, b) = pair(transport, &[]);
        let stop = Arc::new(AtomicBool::new(false));
        let peer =
            (transport != "self").then(|| thread::spawn(|| current_thread().block_on(echo(b))));
        current_thread().block_on(async {
            let stopper = stop.clone();
            tokio::spawn(async move {
                let (mut near, mut far) = tokio::net::UnixStream::pair().unwrap();
                for _ in 0..10 {
                    let (read, ()) = tokio::join!(far.read_u8(), async {
                        sleep(SOON / 10).await;
                        near.write_u8(1).await.unwrap();
                    });
                    read.unwrap();
                }
                stopper.store(true, Relaxed);
            });
            while !stop.load(Relaxed) {
                a.tag_send(1, "x").await.unwrap();
                a.tag_recv(1, vec![0]).await.unwrap();
            }
            a.close().await.unwrap();
        });
        peer.into_iter().for_each(|it| it.join().unwrap());
    });
}

#[test]
fn a_stream_is_split_copied_and_half_closed() {
    over(REMOTE, |transport| {
        for runtime in flavours() {
            let (a, b) = pair(transport, &[]);
            let copier = runtime.spawn(async move {
                let (mut from, mut to) = tokio::io::split(b.stream());
                let len = tokio::io::copy(&mut from, &mut to).await.unwrap();
                to.shutdown().await.unwrap();
                len
            });
            runtime.block_on(async {
                let ((mut from, mut to), mut back) = (tokio::io::split(a.stream()), Vec::new());
                let write = async {
                    to.write_all(noise(8 * MIB, 0)).await?;
                    to.shutdown().await
                };
                tokio::try_join!(write, from.read_to_end(&mut back)).unwrap();
                assert!(back == noise(8 * MIB, 0));
                assert_eq!(copier.await.unwrap(), 8 * MIB as u64);
            });
        }
    });
}

#[test]
fn a_dropped_stream_loses_no_bytes_and_a_failure_is_no_end() {
    over(REMOTE, |transport| {
        let (a, b) = pair(transport, &[]);
        a.worker().start_progress_thread().unwrap();
        current_thread().block_on(async {
            let mut stream = b.stream();
            assert!(timeout(SOON, stream.read(&mut [0; 100])).await.is_err());
            a.stream().write_all(noise(200_000, 0)).await.unwrap();
            assert_eq!(stream.read_u8().await.unwrap(), noise(1, 0)[0]);
            drop(stream);
            let mut rest = vec![0; 199_999];
            b.stream().read_exact(&mut rest).await.unwrap();
            assert!(rest == noise(199_999, 1));
            a.abort();
            assert_eq!(
                b.stream().read_u8().await.unwrap_err().kind(),
                io::ErrorKind::ConnectionReset
            );
        });
    });
}
