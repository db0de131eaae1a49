//! The standard library's channel and lock. They block the calling thread, which here runs only one
//! task.

use std::sync::mpsc;

use futures_lite::future::block_on;
use runoff_workload::send::{Channel, Lock, Receiver, Sender};

pub struct MpscChannel;
pub struct MpscSender<T>(mpsc::SyncSender<T>);
pub struct MpscReceiver<T>(mpsc::Receiver<T>);
pub struct Mutex(std::sync::Mutex<()>);

impl Channel for MpscChannel {
    type Sender<T: Send + 'static> = MpscSender<T>;
    type Receiver<T: Send + 'static> = MpscReceiver<T>;

    fn bounded<T: Send + 'static>(capacity: usize) -> (MpscSender<T>, MpscReceiver<T>) {
        let (sender, receiver) = mpsc::sync_channel(capacity);
        (MpscSender(sender), MpscReceiver(receiver))
    }
}

impl<T> Clone for MpscSender<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Send + 'static> Sender<T> for MpscSender<T> {
    async fn put(&mut self, message: T) -> Result<(), impl Send> {
        self.0.send(message)
    }
}

impl<T: Send + 'static> Receiver<T> for MpscReceiver<T> {
    async fn take(&mut self) -> Option<T> {
        self.0.recv().ok()
    }
}

impl Lock for Mutex {
    fn unlocked() -> Self {
        Self(std::sync::Mutex::new(()))
    }

    async fn hold<T>(&self, critical_section: impl Future<Output = T> + Send) -> T {
        let _guard = self.0.lock();
        block_on(critical_section)
    }
}
