//! What the service thread tells a port, and how.

use super::Link;
use plait_base::os::{Bell, Lineage};
use plait_base::{Result, lock};
use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

/// The end of a handshake.
#[derive(Debug)]
pub enum News {
    /// A [dial](crate::Port::dial) has ended.
    Dialled {
        /// The dial's token.
        token: u64,
        /// The connection, or why there is none.
        result: Result<Link>,
    },
    /// A client has reached a listener, and counts against its backlog until
    /// [decided](crate::Port::decided).
    Requested {
        /// The listener's token.
        listener: u64,
        /// The number that the client gave.
        client_id: u64,
        /// The connection.
        link: Link,
    },
    /// A [pairing](crate::Port::pair) that either side began has succeeded, or one of ours has
    /// failed. After a failure the peer's own attempt may still succeed.
    Paired {
        /// The peer's worker id.
        peer: u64,
        /// Which of the connections between the two workers this is.
        ordinal: u64,
        /// The connection, or why there is none.
        result: Result<Link>,
    },
}

/// A port's unread news. In a forked child it looks empty, since the lock may be held for ever.
pub struct Mailbox {
    pub bell: Bell,
    /// Written only under the queue's lock, which also orders the news itself.
    has_news: AtomicBool,
    queue: Mutex<VecDeque<News>>,
    lineage: Lineage,
}

impl Mailbox {
    pub fn new() -> Result<Arc<Self>> {
        let (bell, lineage) = (Bell::new()?, Lineage::current());
        Ok(Arc::new(Self { bell, has_news: false.into(), queue: Mutex::default(), lineage }))
    }

    #[inline]
    pub fn has_news(&self) -> bool {
        self.has_news.load(Relaxed)
    }

    pub fn post(&self, news: News) {
        self.edit(|queue| queue.push_back(news));
        self.bell.ring();
    }

    pub fn next(&self) -> Option<News> {
        self.edit(VecDeque::pop_front)?
    }

    /// Drops the unread news that `stale` picks.
    pub fn discard(&self, stale: impl Fn(&News) -> bool) {
        self.edit(|queue| queue.retain(|news| !stale(news)));
    }

    fn edit<T>(&self, change: impl FnOnce(&mut VecDeque<News>) -> T) -> Option<T> {
        if self.lineage.is_inherited() {
            self.has_news.store(false, Relaxed);
            return None;
        }
        let mut queue = lock(&self.queue);
        let outcome = change(&mut queue);
        self.has_news.store(!queue.is_empty(), Relaxed);
        Some(outcome)
    }
}

/// Wakes a port from any thread.
#[derive(Clone)]
pub struct Wakeup(pub(crate) Arc<Mailbox>);

impl Wakeup {
    /// Ends the port's current or next [wait](crate::Port::wait). Does nothing in a forked child.
    pub fn ring(&self) {
        if !self.0.lineage.is_inherited() {
            self.0.bell.ring();
        }
    }
}
