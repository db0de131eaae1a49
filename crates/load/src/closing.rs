//! The graceful shutdown of a TCP connection, after its codec has sent any GOAWAY and close_notify.
//!
//! The endpoint that sends FIN first keeps its port in TIME_WAIT for a minute. The server's port is
//! shared by all its connections, but a client has only about 28,000 ephemeral ports. So the client
//! sends FIN first only within a budget, and never if the server has announced that it will close.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::socket::ClientSocket;

/// The maximum number of ports in TIME_WAIT, over all threads. Linux's `connect` slows down once it
/// has used the 14,000 even ports of its default range.
const MAX_TIME_WAIT_PORTS: usize = 8192;
const TIME_WAIT_DURATION: Duration = Duration::from_secs(60);
/// How long the client waits for the server to send FIN first.
const SERVER_CLOSE_TIMEOUT: Duration = Duration::from_millis(25);

/// Whether the server is expected to close the connection before it receives the client's FIN.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ServerCloseExpectation {
    /// The server sent `Connection: close`, or completed a GOAWAY.
    Announced,
    /// The client sent GOAWAY, on which most servers close the connection.
    Likely,
    /// The server ignored `Connection: close`, and may block other clients until this client
    /// closes.
    Unlikely,
}

/// One thread's part of [`MAX_TIME_WAIT_PORTS`].
pub struct TimeWaitBudget {
    max_ports: usize,
    /// The time of each active close (the client sent FIN first), oldest first.
    close_times: VecDeque<Instant>,
}

impl TimeWaitBudget {
    pub fn new(thread_count: usize) -> Self {
        Self {
            max_ports: MAX_TIME_WAIT_PORTS / thread_count,
            close_times: VecDeque::new(),
        }
    }

    fn try_reserve_port(&mut self, now: Instant) -> bool {
        let has_expired = |time: &mut Instant| now - *time > TIME_WAIT_DURATION;
        self.close_times.pop_front_if(has_expired);
        let is_available = self.close_times.len() < self.max_ports;
        if is_available {
            self.close_times.push_back(now);
        }
        is_available
    }
}

/// A socket that stays open until the server's FIN. If it were closed earlier, the server's own
/// GOAWAY or close_notify would cause a TCP reset.
pub struct ClosingSocket {
    pub socket: Arc<ClientSocket>,
    /// The deadline for the server's FIN, after which the client sends FIN. `None` once the client
    /// has sent FIN.
    fin_deadline: Option<Instant>,
}

impl ClosingSocket {
    /// Starts the shutdown of `socket`. Returns `None` if `budget` is exhausted and the socket had
    /// to be closed immediately.
    pub fn start_shutdown(
        socket: Arc<ClientSocket>,
        server_close: ServerCloseExpectation,
        budget: &mut TimeWaitBudget,
    ) -> Option<Self> {
        let fin_deadline = Some(Instant::now() + SERVER_CLOSE_TIMEOUT);
        let mut closing = Self {
            socket,
            fin_deadline,
        };
        match server_close {
            _ if closing.socket.is_peer_closed() => {}
            ServerCloseExpectation::Announced => {}
            ServerCloseExpectation::Likely => drop(closing.try_send_fin(budget)),
            ServerCloseExpectation::Unlikely if closing.try_send_fin(budget) => {}
            ServerCloseExpectation::Unlikely => {
                closing.close_socket(budget);
                return None;
            }
        }
        Some(closing)
    }

    fn try_send_fin(&mut self, budget: &mut TimeWaitBudget) -> bool {
        let is_allowed = budget.try_reserve_port(Instant::now());
        if is_allowed {
            self.socket.shut_down_write();
            self.fin_deadline = None;
        }
        is_allowed
    }

    /// Discards received bytes, and returns whether the server has closed the connection.
    pub fn poll_closed(&self, buffer: &mut [u8]) -> bool {
        loop {
            match (&*self.socket).read(buffer) {
                Ok(1..) => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => return false,
                Ok(0) | Err(_) => return true,
            }
        }
    }

    pub fn is_timed_out(&self, now: Instant) -> bool {
        self.fin_deadline.is_some_and(|deadline| now > deadline)
    }

    /// Closes the socket without waiting any longer.
    pub fn close_socket(mut self, budget: &mut TimeWaitBudget) {
        if self.fin_deadline.is_none() || self.socket.is_peer_closed() || self.try_send_fin(budget)
        {
            self.socket.disable_reset_on_drop();
        } else {
            // The server still reads EOF, and the reset that follows frees the port.
            self.socket.shut_down_write();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn divides_budget_among_threads_and_renews_it_after_time_wait() {
        let mut budget = TimeWaitBudget::new(4);
        let mut count_reservations = |now| {
            let attempts = 0..MAX_TIME_WAIT_PORTS;
            attempts.filter(|_| budget.try_reserve_port(now)).count()
        };
        let start = Instant::now();
        assert_eq!(count_reservations(start), 2048);
        assert_eq!(count_reservations(start + TIME_WAIT_DURATION / 2), 0);
        assert_eq!(count_reservations(start + 2 * TIME_WAIT_DURATION), 2048);
    }
}
