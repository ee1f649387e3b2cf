//! How one thread wakes another.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use parking_lot::{Condvar, Mutex};

/// Wakes a sleeping thread. A ring is kept until it is heard, so one that comes just before a wait is not lost. If
/// several threads wait, one hears it.
#[derive(Default)]
pub struct Bell {
    /// Atomic, so that a reader can look between records without taking a lock.
    has_rung: AtomicBool,
    lock: Mutex<()>,
    rung: Condvar,
}

impl Bell {
    pub fn ring(&self) {
        if !self.has_rung.swap(true, Ordering::AcqRel) {
            let _guard = self.lock.lock();
            self.rung.notify_one();
        }
    }

    /// Whether it has rung since it was last heard.
    #[inline]
    pub fn hear(&self) -> bool {
        self.has_rung.load(Ordering::Relaxed) && self.has_rung.swap(false, Ordering::AcqRel)
    }

    /// Returns true when it rings, or false at the deadline.
    pub fn wait_until(&self, deadline: Instant) -> bool {
        let mut guard = self.lock.lock();
        while !self.hear() {
            if self.rung.wait_until(&mut guard, deadline).timed_out() {
                return self.hear();
            }
        }
        true
    }
}
