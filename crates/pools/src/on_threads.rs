//! The `cpu/` jobs on one long-lived thread per worker. Every thread takes the pieces of all
//! working root tasks from one queue, and adds the pieces that it computed to its own proof.

use std::hint::black_box;

use runoff_adapter_threads::Threads;
use runoff_workload::jobs::{Board, ForkJoin, Kernel, count_active_roots};
use runoff_workload::send::Runtime;
use runoff_workload::{Job, Result, Root, TrialState, body};

use crate::CpuJobRunner;
use crate::work_queue::WorkQueue;

impl CpuJobRunner for Threads {
    fn run_kernel<K: Kernel + Job>(stage: &'static TrialState) -> Result<()> {
        let kernel: &'static dyn Kernel = black_box(body::create_job::<K>(stage)?);
        let pieces_by_root =
            (0..count_active_roots(&stage.case)).map(|root_index| kernel.list_chunks(root_index));
        let pieces_by_root: &'static [Vec<usize>] = Vec::from_iter(pieces_by_root).leak();
        let queue = WorkQueue::new_leaked(pieces_by_root.iter().map(Vec::len));
        let root_task = move |mut root: Root| async move {
            let mut consumer = queue.create_consumer();
            while root.next_batch().await.is_some() {
                consumer.process_batch(|root_index, piece_index| {
                    root.prove(
                        1,
                        kernel.compute_chunk(pieces_by_root[root_index][piece_index]),
                    )
                });
            }
            Ok(())
        };
        Self::run(&stage.setup, move |index| {
            body::run_root(stage, index, root_task)
        })
    }

    /// Splitting the board is part of the work, so it is timed. Each thread splits the board
    /// itself, which takes no longer than waiting for another thread. Only the working root tasks
    /// add the splits to their proofs.
    fn run_fork_join(stage: &'static TrialState) -> Result<()> {
        let board = body::create_job::<ForkJoin>(stage)?.get_initial_board();
        let working_root_count = count_active_roots(&stage.case);
        let mut leaves = Vec::new();
        split_board(board, &mut leaves);
        let queue = WorkQueue::new_leaked(std::iter::repeat_n(leaves.len(), working_root_count));
        let root_task = move |mut root: Root| async move {
            let mut consumer = queue.create_consumer();
            let mut leaves = Vec::new();
            while root.next_batch().await.is_some() {
                leaves.clear();
                let fork_count = split_board(black_box(board), &mut leaves);
                if root.index() < working_root_count {
                    root.prove(fork_count, 0);
                }
                consumer.process_batch(|_, leaf_index| {
                    root.prove(1, leaves[leaf_index].count_solutions())
                });
            }
            Ok(())
        };
        Self::run(&stage.setup, move |index| {
            body::run_root(stage, index, root_task)
        })
    }
}

/// Appends the leaves under `board` to `leaves`, and returns the number of boards that were split.
fn split_board(board: Board, leaves: &mut Vec<Board>) -> u64 {
    if board.is_leaf() {
        leaves.push(board);
        return 0;
    }
    1 + board
        .generate_moves()
        .map(|next_board| split_board(next_board, leaves))
        .sum::<u64>()
}
