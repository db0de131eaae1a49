//! A work queue on an atomic counter, from which threads take pieces of work.
//!
//! On every other runtime, a root task joins one batch before it starts the next, and waits for no
//! other root task. This queue enforces the same ordering. A barrier for all threads would be more
//! synchronisation than the other runtimes have, and no waiting would be less.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Condvar, Mutex, PoisonError};

/// An atomic counter on its own cache line, because all threads write to it.
#[derive(Default)]
#[repr(align(128))]
struct PaddedCounter(AtomicUsize);

/// Assigns sequence numbers to the pieces of all batches, ordered by batch and then by root task.
pub struct WorkQueue {
    /// For each piece of a batch, the index of its root task and its index among that task's
    /// pieces.
    pieces: Vec<(usize, usize)>,
    /// For each root task, the number of pieces per batch and the number completed in all batches.
    root_progress: Vec<(usize, PaddedCounter)>,
    next_sequence_number: PaddedCounter,
    lock: Mutex<()>,
    batch_completed: Condvar,
}

impl WorkQueue {
    /// Creates a queue for root tasks with `piece_counts` pieces per batch. The queue is leaked,
    /// because it lives as long as the trial.
    pub fn new_leaked(piece_counts: impl Iterator<Item = usize> + Clone) -> &'static Self {
        let list_root_pieces = |(root_index, piece_count)| {
            (0..piece_count).map(move |piece_index| (root_index, piece_index))
        };
        Box::leak(Box::new(Self {
            pieces: piece_counts
                .clone()
                .enumerate()
                .flat_map(list_root_pieces)
                .collect(),
            root_progress: piece_counts
                .map(|piece_count| (piece_count, PaddedCounter::default()))
                .collect(),
            next_sequence_number: PaddedCounter::default(),
            lock: Mutex::new(()),
            batch_completed: Condvar::new(),
        }))
    }

    /// Creates the consumer for one thread. Every consumer must process every batch.
    pub fn create_consumer(&self) -> WorkConsumer<'_> {
        WorkConsumer {
            queue: self,
            batch_index: 0,
            sequence_number: self.take_sequence_number(),
        }
    }

    fn take_sequence_number(&self) -> usize {
        self.next_sequence_number.0.fetch_add(1, Ordering::Relaxed)
    }

    /// Calls `compute` once all batches of `root_index` before `batch_index` are complete.
    fn run_after_earlier_batches(
        &self,
        root_index: usize,
        batch_index: usize,
        compute: impl FnOnce(),
    ) {
        let (piece_count, PaddedCounter(completed_count)) = &self.root_progress[root_index];
        let must_wait = || completed_count.load(Ordering::Acquire) < batch_index * piece_count;
        let acquire_lock = || self.lock.lock().unwrap_or_else(PoisonError::into_inner);
        if must_wait() {
            drop(
                self.batch_completed
                    .wait_while(acquire_lock(), |()| must_wait()),
            );
        }
        compute();
        if completed_count.fetch_add(1, Ordering::AcqRel) + 1 == (batch_index + 1) * piece_count {
            // Once the lock is free, any thread that saw an incomplete batch is already waiting on
            // the condition variable.
            drop(acquire_lock());
            self.batch_completed.notify_all();
        }
    }
}

/// One thread's position in a [`WorkQueue`].
pub struct WorkConsumer<'a> {
    queue: &'a WorkQueue,
    batch_index: usize,
    /// The piece that the thread has taken and not yet computed. It may belong to a later batch.
    sequence_number: usize,
}

impl WorkConsumer<'_> {
    /// Calls `compute(root_index, piece_index)` for each piece of the next batch that this thread
    /// takes.
    pub fn process_batch(&mut self, mut compute: impl FnMut(usize, usize)) {
        let queue = self.queue;
        let first_sequence_number = self.batch_index * queue.pieces.len();
        while let Some(&(root_index, piece_index)) = queue
            .pieces
            .get(self.sequence_number - first_sequence_number)
        {
            queue.run_after_earlier_batches(root_index, self.batch_index, || {
                compute(root_index, piece_index)
            });
            self.sequence_number = queue.take_sequence_number();
        }
        self.batch_index += 1;
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn computes_each_piece_once_and_in_batch_order_per_root() {
        const BATCH_COUNT: usize = 200;
        for piece_counts in [&[1][..], &[5], &[3, 0, 2]] {
            let queue = WorkQueue::new_leaked(piece_counts.iter().copied());
            let log = Mutex::new(Vec::new());
            let consume_batches = || {
                let mut consumer = queue.create_consumer();
                for batch_index in 0..BATCH_COUNT {
                    consumer.process_batch(|root_index, piece_index| {
                        thread::yield_now();
                        log.lock()
                            .unwrap()
                            .push((root_index, batch_index, piece_index));
                    });
                }
            };
            thread::scope(|scope| {
                for _ in 0..4 {
                    scope.spawn(consume_batches);
                }
            });
            let log = log.into_inner().unwrap();
            for (root_index, &piece_count) in piece_counts.iter().enumerate() {
                let mut actual = Vec::from_iter(
                    log.iter()
                        .copied()
                        .filter(|&(logged_root_index, _, _)| logged_root_index == root_index),
                );
                assert!(actual.is_sorted_by_key(|&(_, batch_index, _)| batch_index));
                actual.sort_unstable();
                let expected = (0..BATCH_COUNT * piece_count)
                    .map(|index| (root_index, index / piece_count, index % piece_count));
                assert_eq!(actual, Vec::from_iter(expected));
            }
        }
    }
}
