//! A counter behind a mutex, against one that an actor owns.

use runoff::{Comparison, Runoff};
use tokio::sync::{Mutex, mpsc, oneshot};

fn main() -> std::process::ExitCode {
    let counters = Comparison::new("counters")
        .parameter("keys", [16, 4096, 1_000_000])
        .concurrency(8)
        .input(|key_count, index| (index * 7919 % key_count) as usize)
        .function("mutex", Locked::create, Locked::increment)
        .tokio_function("actor", Actor::spawn, Actor::increment);
    Runoff::new().compare(counters).main()
}

struct Locked(Mutex<Vec<u64>>);

impl Locked {
    async fn create(key_count: u64) -> Self {
        Self(Mutex::new(vec![1; key_count as usize]))
    }

    async fn increment(&self, key: usize) -> u64 {
        let mut counts = self.0.lock().await;
        counts[key] += 1;
        counts[key]
    }
}

struct Actor(mpsc::Sender<(usize, oneshot::Sender<u64>)>);

impl Actor {
    async fn spawn(key_count: u64) -> Self {
        let (sender, mut receiver) = mpsc::channel::<(usize, oneshot::Sender<u64>)>(64);
        let mut counts = vec![1; key_count as usize];
        tokio::spawn(async move {
            while let Some((key, response_sender)) = receiver.recv().await {
                counts[key] += 1;
                response_sender.send(counts[key]).ok();
            }
        });
        Self(sender)
    }

    async fn increment(&self, key: usize) -> runoff::Result<u64> {
        let (response_sender, response_receiver) = oneshot::channel();
        self.0.send((key, response_sender)).await?;
        Ok(response_receiver.await?)
    }
}
