//! Queues threaded through the slots of a table: no allocation, and removal from the middle.

/// A slot's neighbours in a list.
#[derive(Clone, Copy, Debug)]
pub struct Links<S> {
    prev: Option<S>,
    next: Option<S>,
}

impl<S> Links<S> {
    pub const NONE: Self = Self { prev: None, next: None };
}

/// A table whose slots can each stand in one list of every `THREAD`.
pub trait Table<S, const THREAD: usize> {
    fn links(&mut self, slot: S) -> &mut Links<S>;
}

/// A first-in, first-out list of slots.
#[derive(Clone, Copy, Debug)]
pub struct List<S, const THREAD: usize = 0> {
    first: Option<S>,
    last: Option<S>,
}

impl<S, const THREAD: usize> Default for List<S, THREAD> {
    fn default() -> Self {
        Self { first: None, last: None }
    }
}

impl<S: Copy, const THREAD: usize> List<S, THREAD> {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.first.is_none()
    }

    #[inline(always)]
    pub fn first(&self) -> Option<S> {
        self.first
    }

    /// The slot that follows `slot`.
    #[inline]
    pub fn after(&self, table: &mut impl Table<S, THREAD>, slot: S) -> Option<S> {
        table.links(slot).next
    }

    #[inline(always)]
    pub fn push(&mut self, table: &mut impl Table<S, THREAD>, slot: S) {
        let prev = self.last.replace(slot);
        *table.links(slot) = Links { prev, next: None };
        match prev {
            None => self.first = Some(slot),
            Some(prev) => table.links(prev).next = Some(slot),
        }
    }

    /// Takes out a slot that is in this list.
    #[inline(always)]
    pub fn remove(&mut self, table: &mut impl Table<S, THREAD>, slot: S) {
        let Links { prev, next } = *table.links(slot);
        self.join(table, prev, next);
    }

    #[inline(always)]
    pub fn pop(&mut self, table: &mut impl Table<S, THREAD>) -> Option<S> {
        let first = self.first?;
        let next = table.links(first).next;
        self.join(table, None, next);
        Some(first)
    }

    #[inline(always)]
    fn join(&mut self, table: &mut impl Table<S, THREAD>, prev: Option<S>, next: Option<S>) {
        match prev {
            None => self.first = next,
            Some(prev) => table.links(prev).next = next,
        }
        match next {
            None => self.last = prev,
            Some(next) => table.links(next).prev = prev,
        }
    }
}

/// A last-in, first-out list of slots.
pub struct Stack<S>(Option<S>);

impl<S> Default for Stack<S> {
    fn default() -> Self {
        Self(None)
    }
}

impl<S: Copy> Stack<S> {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    #[inline(always)]
    pub fn push(&mut self, table: &mut impl Table<S, 0>, slot: S) {
        table.links(slot).next = self.0.replace(slot);
    }

    #[inline(always)]
    pub fn pop(&mut self, table: &mut impl Table<S, 0>) -> Option<S> {
        let top = self.0?;
        self.0 = table.links(top).next;
        Some(top)
    }
}
