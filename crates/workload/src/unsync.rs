//! A channel and a lock from the `local-sync` crate. They work on any runtime whose tasks stay on
//! one thread, so all such runtimes without their own primitives use the same ones.

use local_sync::mpsc::bounded::{self, Rx, Tx};
use local_sync::semaphore::Semaphore;

use crate::local::{Channel, Lock, MaybeSend, Receiver, Sender};

/// The bounded channel of `local-sync`.
pub struct LocalSync;

/// A lock implemented as a `local-sync` semaphore with one permit.
pub struct LocalLock(Semaphore);

impl Channel for LocalSync {
    type Sender<T: MaybeSend + 'static> = Tx<T>;
    type Receiver<T: MaybeSend + 'static> = Rx<T>;

    fn bounded<T: MaybeSend + 'static>(capacity: usize) -> (Tx<T>, Rx<T>) {
        bounded::channel(capacity)
    }
}

impl<T: 'static> Sender<T> for Tx<T> {
    fn put(&mut self, message: T) -> impl Future<Output = Result<(), impl MaybeSend>> {
        self.send(message)
    }
}

impl<T: 'static> Receiver<T> for Rx<T> {
    fn take(&mut self) -> impl Future<Output = Option<T>> {
        self.recv()
    }
}

impl Lock for LocalLock {
    fn unlocked() -> Self {
        Self(Semaphore::new(1))
    }

    async fn hold<T>(&self, critical_section: impl Future<Output = T>) -> T {
        let _permit = self
            .0
            .acquire()
            .await
            .expect("the semaphore is never closed");
        critical_section.await
    }
}
