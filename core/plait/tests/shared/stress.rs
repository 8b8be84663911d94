//! Receives that lose races in `select!` and `timeout`, again and again.

use crate::kit::*;
use crate::runtimes::flavours;
use plait::Filter;
use plait::shared::{Connection, Operation};
use std::fmt::Debug;
use std::time::Duration;
use tokio::task::yield_now;

const COUNT: usize = 300;

fn message(seed: u64, number: usize) -> &'static [u8] {
    let len = Dice(seed << 32 | number as u64).pick(&[0, 8, 8, 500, 500, 20_000, 200_000, LARGE]);
    noise(len, number)
}

/// Awaits an operation, unless a rival wins. Half of the time the rival wins even if both are ready.
async fn race<T, E: Debug>(operation: Operation<T, E>, dice: &mut Dice) -> Option<T> {
    let turns = dice.below(6);
    let rival = async {
        for _ in 0..turns {
            yield_now().await;
        }
    };
    let outcome = match dice.below(8) {
        0 => tokio::time::timeout(Duration::from_millis(1), operation).await.ok(),
        1..5 => tokio::select! { biased; () = rival => None, it = operation => Some(it) },
        _ => tokio::select! { biased; it = operation => Some(it), () = rival => None },
    };
    outcome.map(Result::unwrap)
}

async fn send_all(a: Connection, seed: u64) {
    let mut dice = Dice(!seed);
    for number in 0..COUNT {
        let data = message(seed, number);
        a.tag_send(number as u64, data).detach();
        a.am_send(number as u32, &[], data).detach();
        a.send_frames([data, noise(3, number)]).detach();
        a.call(number as u32, [data]).detach();
        let bytes = a.stream_send(data);
        if dice.below(4) == 0 { _ = bytes.await.unwrap() } else { bytes.detach() }
    }
}

async fn receive_tagged(b: Connection, seed: u64) {
    let (mut dice, mut next) = (Dice(seed), 0);
    while next < COUNT {
        let wanted = message(seed, next);
        let got = match dice.below(4) {
            0 => race(b.tag_recv(Filter::ANY, vec![0; LARGE]), &mut dice)
                .await
                .map(|it| (it.tag(), it.data().unwrap().to_vec())),
            1 => race(b.tag_recv_vec(Filter::ANY), &mut dice).await.map(|(it, of)| (of.tag, it)),
            2 => {
                let seen = race(b.probe(Filter::ANY), &mut dice).await;
                assert!(seen.is_none_or(|it| (it.tag, it.len) == (next as u64, wanted.len())));
                None
            }
            // Too short for most, and never polled.
            _ => {
                let _held = [(); 2].map(|()| b.tag_recv(Filter::ANY, vec![0; 4]));
                yield_now().await;
                None
            }
        };
        if let Some((tag, bytes)) = got {
            assert!(tag == next as u64 && bytes == wanted, "seed {seed}: {tag} came for {next}");
            next += 1;
        }
    }
}

async fn receive_stream(b: Connection, seed: u64) {
    let all = (0..COUNT).map(|number| message(seed, number)).collect::<Vec<_>>().concat();
    let (mut dice, mut rest) = (Dice(seed), &all[..]);
    while !rest.is_empty() {
        let room = vec![0; dice.pick(&[1, 777, 100_000, 600_000]).min(rest.len())];
        let read = if dice.below(2) == 0 { b.stream_recv(room) } else { b.stream_recv_all(room) };
        if let Some(read) = race(read, &mut dice).await {
            rest = rest.strip_prefix(read.data().unwrap()).expect("the stream's next bytes");
        }
    }
}

async fn receive_each<T>(
    seed: u64,
    start: impl Fn() -> Operation<T>,
    check: fn(T, usize, &[u8]) -> bool,
) {
    let (mut dice, mut next) = (Dice(seed), 0);
    while next < COUNT {
        if let Some(got) = race(start(), &mut dice).await {
            assert!(check(got, next, message(seed, next)), "seed {seed}: message {next} is wrong");
            next += 1;
        }
    }
}

#[test]
fn nothing_is_lost_repeated_or_reordered() {
    over(ALL, |transport| {
        let first = std::env::var("PLAIT_TEST_SEED").map_or(1, |it| it.parse().unwrap());
        for (runtime, seed) in flavours().into_iter().zip(first..) {
            let (a, b) = pair(transport, &[]);
            // Detached sends need driving when no task of the sender's waits.
            a.worker().start_progress_thread().unwrap();
            let (actives, frames, requests) = (b.clone(), b.clone(), b.clone());
            let tasks = [
                runtime.spawn(send_all(a.clone(), seed)),
                runtime.spawn(receive_tagged(b.clone(), seed)),
                runtime.spawn(receive_stream(b.clone(), seed)),
                runtime.spawn(receive_each(
                    seed,
                    move || actives.am_recv(),
                    |it, number, data| it.id == number as u32 && it.payload == data,
                )),
                runtime.spawn(receive_each(
                    seed,
                    move || frames.recv_frames(),
                    |it, number, data| it == [data, noise(3, number)],
                )),
                runtime.spawn(receive_each(
                    seed,
                    move || requests.recv_request(),
                    |it, number, data| it.method() == number as u32 && it.frames() == [data],
                )),
            ];
            tasks.into_iter().for_each(|task| runtime.block_on(task).unwrap());
            assert_eq!(b.try_probe(Filter::ANY), Ok(None));
        }
    });
}
