//! Busy-polling primitives: a poller with a zero timeout, and a spin barrier. The generator and the
//! mock backend never block, because their own wake-up latency would be added to each measured
//! latency.

use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use mio::{Events, Poll, Registry};

const MAX_EVENTS_PER_POLL: usize = 256;

/// The readiness of one socket.
#[derive(Clone, Copy)]
pub struct SocketEvent {
    pub token: usize,
    pub is_readable: bool,
    /// Whether the peer has closed the socket, or the socket has an error.
    pub is_closed: bool,
}

pub struct Poller {
    poll: Poll,
    events: Events,
    /// The unhandled events in reverse order, so that `pop` returns the oldest.
    pending_events: Vec<SocketEvent>,
}

impl Poller {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            poll: Poll::new()?,
            events: Events::with_capacity(MAX_EVENTS_PER_POLL),
            pending_events: Vec::new(),
        })
    }

    pub fn get_registry(&self) -> &Registry {
        self.poll.registry()
    }

    pub fn poll_events(&mut self) -> io::Result<()> {
        match self.poll.poll(&mut self.events, Some(Duration::ZERO)) {
            Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
            _ => self
                .pending_events
                .extend(self.events.iter().map(|event| SocketEvent {
                    token: event.token().0,
                    is_readable: event.is_readable(),
                    is_closed: event.is_read_closed() || event.is_error(),
                })),
        }
        self.pending_events.reverse();
        Ok(())
    }

    /// Removes and returns the next event of the last poll.
    pub fn pop_event(&mut self) -> Option<SocketEvent> {
        self.pending_events.pop()
    }
}

/// A reusable barrier that its threads poll. `std::sync::Barrier` would block them, but one thread
/// has to poll the mock backend for as long as another waits for a response.
pub struct SpinBarrier {
    thread_count: usize,
    /// The number of arrivals, over all uses of the barrier.
    arrival_count: AtomicUsize,
    is_released: AtomicBool,
}

impl SpinBarrier {
    pub fn new(thread_count: usize) -> Self {
        Self {
            thread_count,
            arrival_count: AtomicUsize::new(0),
            is_released: AtomicBool::new(false),
        }
    }

    /// Records the arrival of the calling thread. The returned closure checks whether all threads
    /// have arrived.
    pub fn record_arrival(&self) -> impl Fn() -> bool {
        let required_count =
            (self.arrival_count.fetch_add(1, SeqCst) / self.thread_count + 1) * self.thread_count;
        move || self.arrival_count.load(SeqCst) >= required_count || self.is_released.load(SeqCst)
    }

    /// Releases all current and future waiters, so that no thread waits for one that has exited.
    pub fn release_permanently(&self) {
        self.is_released.store(true, SeqCst);
    }
}
