//! A setting that a reload may replace while connections use it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::RwLock;

/// Clones share the value, so whoever holds one gets the newest when it next connects.
#[derive(Clone, Debug)]
pub struct Rotating<T>(Arc<State<T>>);

#[derive(Debug)]
struct State<T> {
    value: RwLock<T>,
    generation: AtomicU64,
}

impl<T: Clone + PartialEq> Rotating<T> {
    pub fn new(value: T) -> Self {
        Self(Arc::new(State { value: RwLock::new(value), generation: AtomicU64::new(0) }))
    }

    pub fn get(&self) -> T {
        self.0.value.read().clone()
    }

    /// Rises with each change. Read it before the value, or a change in between would go unnoticed.
    pub fn generation(&self) -> u64 {
        self.0.generation.load(Ordering::Acquire)
    }

    pub(super) fn set(&self, value: T) {
        let mut own = self.0.value.write();
        if *own != value {
            *own = value;
            self.0.generation.fetch_add(1, Ordering::Release);
        }
    }
}

impl<T: Clone + PartialEq> PartialEq for Rotating<T> {
    fn eq(&self, other: &Self) -> bool {
        self.get() == other.get()
    }
}
