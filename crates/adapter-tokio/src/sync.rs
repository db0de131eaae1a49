//! tokio's channel and lock. The wrappers exist only because of the orphan rule: both the traits and
//! the types belong to other crates.

use runoff_workload::send::{Channel, Lock, Receiver, Sender};
use tokio::sync::mpsc;

pub struct MpscChannel;
pub struct MpscSender<T>(mpsc::Sender<T>);
pub struct MpscReceiver<T>(mpsc::Receiver<T>);
pub struct Mutex(tokio::sync::Mutex<()>);

impl Channel for MpscChannel {
    type Sender<T: Send + 'static> = MpscSender<T>;
    type Receiver<T: Send + 'static> = MpscReceiver<T>;

    fn bounded<T: Send + 'static>(capacity: usize) -> (MpscSender<T>, MpscReceiver<T>) {
        let (sender, receiver) = mpsc::channel(capacity);
        (MpscSender(sender), MpscReceiver(receiver))
    }
}

impl<T> Clone for MpscSender<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Send + 'static> Sender<T> for MpscSender<T> {
    fn put(&mut self, message: T) -> impl Future<Output = Result<(), impl Send>> + Send {
        self.0.send(message)
    }
}

impl<T: Send + 'static> Receiver<T> for MpscReceiver<T> {
    fn take(&mut self) -> impl Future<Output = Option<T>> + Send {
        self.0.recv()
    }
}

impl Lock for Mutex {
    fn unlocked() -> Self {
        Self(tokio::sync::Mutex::new(()))
    }

    async fn hold<T>(&self, critical_section: impl Future<Output = T> + Send) -> T {
        let _guard = self.0.lock().await;
        critical_section.await
    }
}
