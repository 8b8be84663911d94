//! Tasks that can be found again, to be cancelled.

use super::executor::Task;
use super::notify::Notify;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

/// Running tasks by key, each with a note. One that ends leaves; dropping the set cancels all.
pub(crate) struct TaskSet<K, N = ()>(Rc<Members<K, N>>);

struct Members<K, N> {
    tasks: RefCell<BTreeMap<K, (N, Task)>>,
    ended: Notify,
}

impl<K, N> Default for TaskSet<K, N> {
    fn default() -> Self {
        Self(Rc::new(Members { tasks: RefCell::default(), ended: Notify::default() }))
    }
}

impl<K: Ord + Copy + 'static, N: 'static> TaskSet<K, N> {
    /// Starts `work`, and cancels any task that had the same key.
    pub fn start(&self, key: K, note: N, work: impl Future<Output = ()> + 'static) {
        let members = Rc::downgrade(&self.0);
        let task = Task::start(async move {
            work.await;
            if let Some(members) = members.upgrade() {
                Self(members).cancel(key);
            }
        });
        let replaced = self.0.tasks.borrow_mut().insert(key, (note, task));
        drop(replaced);
    }

    pub fn cancel(&self, key: K) {
        let removed = self.0.tasks.borrow_mut().remove(&key);
        drop(removed);
        self.0.ended.wake_all();
    }

    pub fn clear(&self) {
        drop(self.0.tasks.take());
    }

    pub fn contains(&self, key: K) -> bool {
        self.0.tasks.borrow().contains_key(&key)
    }

    pub fn len(&self) -> usize {
        self.0.tasks.borrow().len()
    }

    /// The lowest key whose note passes `test`.
    pub fn find(&self, test: impl Fn(&N) -> bool) -> Option<K> {
        self.0.tasks.borrow().iter().find(|(_, (note, _))| test(note)).map(|(key, _)| *key)
    }

    /// Waits until fewer than `limit` tasks have a note that passes `test`.
    pub async fn fewer_than(&self, limit: usize, test: impl Fn(&N) -> bool) {
        let count = || self.0.tasks.borrow().values().filter(|(note, _)| test(note)).count();
        self.0.ended.until(|| (count() < limit).then_some(())).await;
    }
}
