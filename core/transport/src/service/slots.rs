//! A bound on how many tasks do something at once.

use super::notify::Notify;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};

/// A semaphore that serves its waiters in order.
pub(crate) struct Slots {
    free: Cell<usize>,
    line: RefCell<VecDeque<Weak<Turn>>>,
}

/// A waiter's place in line. If the waiter is cancelled, a slot left here passes on.
#[derive(Default)]
struct Turn {
    slot: Cell<Option<Slot>>,
    filled: Notify,
}

/// One of the [`Slots`], until dropped.
pub(crate) struct Slot(Rc<Slots>);

impl Slots {
    pub fn new(count: usize) -> Rc<Self> {
        Rc::new(Self { free: Cell::new(count), line: RefCell::default() })
    }

    pub async fn take(self: Rc<Self>) -> Slot {
        if let Some(left) = self.free.get().checked_sub(1) {
            self.free.set(left);
            return Slot(self);
        }
        let turn = Rc::<Turn>::default();
        self.line.borrow_mut().push_back(Rc::downgrade(&turn));
        turn.filled.until(|| turn.slot.take()).await
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let next = std::iter::from_fn(|| self.0.line.borrow_mut().pop_front());
        match next.filter_map(|turn| turn.upgrade()).next() {
            Some(turn) => {
                turn.slot.set(Some(Slot(self.0.clone())));
                turn.filled.wake_all();
            }
            None => self.0.free.set(self.0.free.get() + 1),
        }
    }
}
