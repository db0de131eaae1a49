//! glommio's channels and semaphore. It has one channel for tasks on the same executor and another
//! between executors, and no mutex.

use std::rc::Rc;

use glommio::channels::local_channel::{self, LocalReceiver, LocalSender};
use glommio::channels::shared_channel::{
    self, ConnectedReceiver, ConnectedSender, SharedReceiver, SharedSender,
};
use glommio::sync::Semaphore;
use runoff_workload::local::{Channel, Link, Lock, MaybeSend, Receiver, Sender};

pub struct LocalChannel;
/// glommio's sender cannot be cloned, but it sends through a shared reference.
pub struct LocalChannelSender<T>(Rc<LocalSender<T>>);
pub struct LocalChannelReceiver<T>(LocalReceiver<T>);

pub struct SharedLink(SharedSender<u64>, SharedReceiver<u64>);
pub struct LinkSender(ConnectedSender<u64>);
pub struct LinkReceiver(ConnectedReceiver<u64>);

pub struct SemaphoreLock(Semaphore);

impl Channel for LocalChannel {
    type Sender<T: MaybeSend + 'static> = LocalChannelSender<T>;
    type Receiver<T: MaybeSend + 'static> = LocalChannelReceiver<T>;

    fn bounded<T: MaybeSend + 'static>(
        capacity: usize,
    ) -> (LocalChannelSender<T>, LocalChannelReceiver<T>) {
        let (sender, receiver) = local_channel::new_bounded(capacity);
        (
            LocalChannelSender(Rc::new(sender)),
            LocalChannelReceiver(receiver),
        )
    }
}

impl<T> Clone for LocalChannelSender<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: 'static> Sender<T> for LocalChannelSender<T> {
    fn put(&mut self, message: T) -> impl Future<Output = Result<(), impl MaybeSend>> {
        self.0.send(message)
    }
}

impl<T: 'static> Receiver<T> for LocalChannelReceiver<T> {
    fn take(&mut self) -> impl Future<Output = Option<T>> {
        self.0.recv()
    }
}

impl Link for SharedLink {
    type Sender = LinkSender;
    type Receiver = LinkReceiver;

    fn pair() -> (Self, Self) {
        let forward = shared_channel::new_bounded(1);
        let backward = shared_channel::new_bounded(1);
        (Self(forward.0, backward.1), Self(backward.0, forward.1))
    }

    async fn open(self) -> (LinkSender, LinkReceiver) {
        // Each half waits for its peer, so connecting them sequentially would deadlock.
        let (sender, receiver) =
            futures_lite::future::zip(self.0.connect(), self.1.connect()).await;
        (LinkSender(sender), LinkReceiver(receiver))
    }
}

impl Sender<u64> for LinkSender {
    fn put(&mut self, message: u64) -> impl Future<Output = Result<(), impl MaybeSend>> {
        self.0.send(message)
    }
}

impl Receiver<u64> for LinkReceiver {
    fn take(&mut self) -> impl Future<Output = Option<u64>> {
        self.0.recv()
    }
}

impl Lock for SemaphoreLock {
    fn unlocked() -> Self {
        Self(Semaphore::new(1))
    }

    async fn hold<T>(&self, critical_section: impl Future<Output = T>) -> T {
        let _permit = self
            .0
            .acquire_permit(1)
            .await
            .expect("the semaphore is never closed");
        critical_section.await
    }
}
