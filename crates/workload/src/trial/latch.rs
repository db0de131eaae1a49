//! A countdown latch. It uses no runtime's primitives, so waiting costs the same on every runtime.

use std::future::poll_fn;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};
use std::task::{Poll, Waker};

/// A counter that one task can await until it reaches zero.
#[derive(Debug, Default)]
pub struct Latch {
    remaining: AtomicU64,
    waiter: Mutex<Option<Waker>>,
}

impl Latch {
    /// Creates a latch at zero and leaks it, so that tasks share it without reference counting.
    pub fn leak() -> &'static Self {
        Box::leak(Box::default())
    }

    /// Sets the count.
    pub fn set(&self, count: u64) {
        self.remaining.store(count, Ordering::Release);
    }

    /// Decrements the count, and wakes the waiter when it reaches zero.
    #[inline]
    pub fn count_down(&self) {
        if self.remaining.fetch_sub(1, Ordering::AcqRel) == 1 {
            self.swap_waiter(None).into_iter().for_each(Waker::wake);
        }
    }

    /// Returns a guard that decrements the count when it is dropped.
    pub fn on_drop(&'static self) -> impl Send {
        struct CountDownGuard(&'static Latch);
        impl Drop for CountDownGuard {
            fn drop(&mut self) {
                self.0.count_down();
            }
        }
        CountDownGuard(self)
    }

    /// Returns whether the count is zero.
    pub fn is_open(&self) -> bool {
        self.remaining.load(Ordering::Acquire) == 0
    }

    /// Waits until the count is zero.
    pub async fn wait(&self) {
        poll_fn(|cx| {
            self.swap_waiter(Some(cx.waker().clone()));
            if !self.is_open() {
                return Poll::Pending;
            }
            self.swap_waiter(None);
            Poll::Ready(())
        })
        .await;
    }

    fn swap_waiter(&self, waiter: Option<Waker>) -> Option<Waker> {
        let mut slot = self.waiter.lock().unwrap_or_else(PoisonError::into_inner);
        std::mem::replace(&mut slot, waiter)
    }
}
