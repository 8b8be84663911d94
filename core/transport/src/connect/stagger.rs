//! Trying several ways at once, each with a head start on the next.

use crate::service::timeout;
use plait_base::clock::Nanos;
use std::future::poll_fn;
use std::task::Poll;

/// Longer than a handshake's first round trips in a data centre, and too short for people to mind.
const HEAD_START: Nanos = 50_000_000;

/// The first output that is `Some`. Each attempt starts when an earlier one has failed or has had
/// its head start, so one that hangs costs little.
pub async fn first_of<T, F: Future<Output = Option<T>>>(
    attempts: impl IntoIterator<Item = F>,
) -> Option<T> {
    let (mut attempts, mut running) = (attempts.into_iter().fuse(), Vec::new());
    loop {
        let next = attempts.next().map(Box::pin);
        let patience = if next.is_some() { HEAD_START } else { Nanos::MAX };
        running.extend(next);
        if running.is_empty() {
            return None;
        }
        let one_ends = poll_fn(|cx| {
            for index in 0..running.len() {
                if let Poll::Ready(output) = running[index].as_mut().poll(cx) {
                    running.remove(index);
                    return Poll::Ready(output);
                }
            }
            Poll::Pending
        });
        if let Some(Some(winner)) = timeout(patience, one_ends).await {
            return Some(winner);
        }
    }
}
