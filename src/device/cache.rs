//! Device memory that is kept for later queries, and given up when a running one needs the room.

use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::Mutex;

/// All that is kept on one GPU.
#[derive(Default)]
pub struct Cache {
    entries: Mutex<Vec<Weak<dyn Entry>>>,
}

trait Entry: Send + Sync {
    /// `None` if it is empty, or in use.
    fn idle_since(&self) -> Option<Instant>;

    /// If the value is in use after all, it is freed when that ends.
    fn evict(&self);
}

/// A place for one value that owns device memory. The value is in use for as long as anyone else holds it.
pub struct Cached<T> {
    value: Mutex<Option<(Arc<T>, Instant)>>,
}

impl Cache {
    /// Dropping the place takes it out of the cache.
    pub fn add<T: Send + Sync + 'static>(&self) -> Arc<Cached<T>> {
        let (cached, mut entries) = (Arc::new(Cached { value: Mutex::new(None) }), self.entries.lock());
        entries.retain(|entry| entry.strong_count() > 0);
        entries.push(Arc::downgrade(&cached) as _);
        cached
    }

    /// Frees the value that has been idle for longest. Returns false if none is idle.
    pub(super) fn evict_one(&self) -> bool {
        let entries = self.live_entries();
        let idle = entries.iter().filter_map(|entry| Some((entry.idle_since()?, entry)));
        idle.min_by_key(|(since, _)| *since).inspect(|(_, entry)| entry.evict()).is_some()
    }

    pub(super) fn evict_all(&self) {
        self.live_entries().iter().for_each(|entry| entry.evict());
    }

    fn live_entries(&self) -> Vec<Arc<dyn Entry>> {
        self.entries.lock().iter().filter_map(Weak::upgrade).collect()
    }
}

impl<T> Cached<T> {
    pub fn get(&self) -> Option<Arc<T>> {
        let mut entry = self.value.lock();
        let (value, last_use) = entry.as_mut()?;
        *last_use = Instant::now();
        Some(Arc::clone(value))
    }

    /// Looks at the value, which does not count as a use.
    pub fn inspect<U>(&self, look: impl FnOnce(&T) -> U) -> Option<U> {
        self.value.lock().as_ref().map(|(value, _)| look(value))
    }

    /// If another thread has come first, this returns that thread's value.
    pub fn put(&self, value: Arc<T>) -> Arc<T> {
        Arc::clone(&self.value.lock().get_or_insert((value, Instant::now())).0)
    }
}

impl<T: Send + Sync> Entry for Cached<T> {
    fn idle_since(&self) -> Option<Instant> {
        self.value.lock().as_ref().filter(|(value, _)| Arc::strong_count(value) == 1).map(|(_, last_use)| *last_use)
    }

    fn evict(&self) {
        // Freeing takes other locks, so it comes after this one is released.
        let evicted = self.value.lock().take();
        drop(evicted);
    }
}
