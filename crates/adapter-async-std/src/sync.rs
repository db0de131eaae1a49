//! async-std's channel, which is an older `async-channel` than smol's.

use async_std::channel;
use runoff_workload::FutureExt;
use runoff_workload::send::{Channel, Receiver, Sender};

pub struct BoundedChannel;
pub struct BoundedSender<T>(channel::Sender<T>);
pub struct BoundedReceiver<T>(channel::Receiver<T>);

impl Channel for BoundedChannel {
    type Sender<T: Send + 'static> = BoundedSender<T>;
    type Receiver<T: Send + 'static> = BoundedReceiver<T>;

    fn bounded<T: Send + 'static>(capacity: usize) -> (BoundedSender<T>, BoundedReceiver<T>) {
        let (sender, receiver) = channel::bounded(capacity);
        (BoundedSender(sender), BoundedReceiver(receiver))
    }
}

impl<T> Clone for BoundedSender<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Send + 'static> Sender<T> for BoundedSender<T> {
    fn put(&mut self, message: T) -> impl Future<Output = Result<(), impl Send>> + Send {
        self.0.send(message)
    }
}

impl<T: Send + 'static> Receiver<T> for BoundedReceiver<T> {
    fn take(&mut self) -> impl Future<Output = Option<T>> + Send {
        self.0.recv().map(Result::ok)
    }
}
