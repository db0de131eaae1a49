//! The `cpu/` jobs on rayon, with the default splitting of parallel iterators.

use std::hint::black_box;

use rayon::prelude::*;
use runoff_adapter_rayon::Rayon;
use runoff_workload::jobs::{Board, ForkJoin, Kernel, count_active_roots, run_inactive_root};
use runoff_workload::{Job, Proof, Result, Root, TrialState, body};

use crate::CpuJobRunner;

impl CpuJobRunner for Rayon {
    fn run_kernel<K: Kernel + Job>(stage: &'static TrialState) -> Result<()> {
        let kernel: &'static dyn Kernel = black_box(body::create_job::<K>(stage)?);
        run_batches(stage, move |index| {
            let pieces = kernel.list_chunks(index);
            let compute_piece = move |&piece: &usize| Proof::new(1, kernel.compute_chunk(piece));
            move || pieces.par_iter().map(compute_piece).sum()
        })
    }

    fn run_fork_join(stage: &'static TrialState) -> Result<()> {
        let board = body::create_job::<ForkJoin>(stage)?.get_initial_board();
        run_batches(stage, move |_| move || solve_board(board))
    }
}

/// Runs the trial. `create_batch_runner` takes the index of a working root task, and returns the
/// closure that runs one of its batches.
fn run_batches<B: Fn() -> Proof + Send + 'static>(
    stage: &'static TrialState,
    create_batch_runner: impl Fn(usize) -> B + Copy + Send + 'static,
) -> Result<()> {
    let root_task = move |mut root: Root| async move {
        if root.index() >= count_active_roots(&stage.case) {
            return run_inactive_root(root).await;
        }
        let run_batch = create_batch_runner(root.index());
        while root.next_batch().await.is_some() {
            let proof = run_batch();
            root.prove(proof.ops, proof.checksum);
        }
        Ok(())
    };
    Rayon::run_root_tasks(&stage.setup, |index| {
        body::run_root(stage, index, root_task)
    })
}

fn solve_board(board: Board) -> Proof {
    if board.is_leaf() {
        return Proof::new(1, board.count_solutions());
    }
    let moves: Vec<_> = board.generate_moves().collect();
    let subtree_proof: Proof = moves.into_par_iter().map(solve_board).sum();
    Proof::new(subtree_proof.ops + 1, subtree_proof.checksum)
}
