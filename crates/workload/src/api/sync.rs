//! Channel and lock traits. Each adapter selects the implementations that its runtime's users would
//! choose, because their cost is part of the comparison.

use super::{MaybeSend, MaybeSync};
use crate::FutureExt;

/// A bounded multi-producer, single-consumer channel implementation.
pub trait Channel: 'static {
    /// The sending half.
    type Sender<T: MaybeSend + 'static>: Sender<T> + Clone;
    /// The receiving half.
    type Receiver<T: MaybeSend + 'static>: Receiver<T>;

    /// Creates a channel that buffers `capacity` messages. `capacity` is at least 1.
    fn bounded<T: MaybeSend + 'static>(capacity: usize) -> (Self::Sender<T>, Self::Receiver<T>);
}

/// The sending end of a channel.
pub trait Sender<T>: MaybeSend + 'static {
    /// Waits for capacity and sends `message`. Fails if the receiver has been dropped. The error
    /// type is the channel's own, so that an adapter does not have to wrap the future, which costs
    /// up to 10% of a round trip.
    fn put(&mut self, message: T) -> impl Future<Output = Result<(), impl MaybeSend>> + MaybeSend;
}

/// The receiving end of a channel.
pub trait Receiver<T>: MaybeSend + 'static {
    /// Receives the next message, or `None` once every sender has been dropped.
    fn take(&mut self) -> impl Future<Output = Option<T>> + MaybeSend;
}

/// One endpoint of a bidirectional channel of capacity 1, which can be sent to another root.
pub trait Link: Sized + Send + 'static {
    /// The sending half.
    type Sender: Sender<u64>;
    /// The receiving half.
    type Receiver: Receiver<u64>;

    /// Creates two connected endpoints.
    fn pair() -> (Self, Self);

    /// Binds this endpoint to the calling task's thread. It may wait until the peer is opened.
    fn open(self) -> impl Future<Output = (Self::Sender, Self::Receiver)> + MaybeSend;
}

/// A [`Link`] made of two channels whose halves are `Send`.
pub struct Duplex<C: Channel>(C::Sender<u64>, C::Receiver<u64>);

impl<C: Channel<Sender<u64>: Send, Receiver<u64>: Send>> Link for Duplex<C> {
    type Sender = C::Sender<u64>;
    type Receiver = C::Receiver<u64>;

    fn pair() -> (Self, Self) {
        let (forward, backward) = (C::bounded(1), C::bounded(1));
        (Self(forward.0, backward.1), Self(backward.0, forward.1))
    }

    async fn open(self) -> (Self::Sender, Self::Receiver) {
        (self.0, self.1)
    }
}

/// A lock that may be held across an await point.
pub trait Lock: MaybeSend + MaybeSync + 'static {
    /// Creates an unlocked lock.
    fn unlocked() -> Self;

    /// Acquires the lock, awaits `critical_section`, and releases the lock.
    fn hold<T>(
        &self,
        critical_section: impl Future<Output = T> + MaybeSend,
    ) -> impl Future<Output = T> + MaybeSend;
}

/// The `async-channel` crate, which works on any runtime.
pub struct AsyncChannel;

impl Channel for AsyncChannel {
    type Sender<T: MaybeSend + 'static> = async_channel::Sender<T>;
    type Receiver<T: MaybeSend + 'static> = async_channel::Receiver<T>;

    fn bounded<T: MaybeSend + 'static>(capacity: usize) -> (Self::Sender<T>, Self::Receiver<T>) {
        async_channel::bounded(capacity)
    }
}

impl<T: MaybeSend + 'static> Sender<T> for async_channel::Sender<T> {
    fn put(&mut self, message: T) -> impl Future<Output = Result<(), impl MaybeSend>> + MaybeSend {
        self.send(message)
    }
}

impl<T: MaybeSend + 'static> Receiver<T> for async_channel::Receiver<T> {
    fn take(&mut self) -> impl Future<Output = Option<T>> + MaybeSend {
        self.recv().map(Result::ok)
    }
}

impl Lock for async_lock::Mutex<()> {
    fn unlocked() -> Self {
        Self::new(())
    }

    async fn hold<T>(&self, critical_section: impl Future<Output = T> + MaybeSend) -> T {
        let _guard = self.lock().await;
        critical_section.await
    }
}
