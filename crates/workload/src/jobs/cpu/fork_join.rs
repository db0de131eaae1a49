//! `cpu/fork-join`: the n-queens puzzle. It is the only CPU job in which tasks spawn and join
//! subtasks.

use crate::jobs::roots::{self, ROOTS, count_active_roots};
use crate::{About, Case, Category, Job, Kind, Param, Plan, Proof, Result, Root, Workers, job};

/// The number of solutions for each board size (OEIS A000170).
const SOLUTION_COUNTS: [u64; 15] = [
    1, 1, 0, 0, 2, 10, 4, 40, 92, 352, 724, 2680, 14_200, 73_712, 365_596,
];

/// A partial solution, stored as bit masks of the attacked squares in the next row.
#[derive(Clone, Copy)]
pub struct Board {
    column_mask: u32,
    columns: u32,
    left_diagonals: u32,
    right_diagonals: u32,
    /// The number of remaining rows in which a task is spawned per queen.
    parallel_rows: u64,
}

impl Board {
    fn from_case(case: &Case) -> Self {
        Self {
            column_mask: (1 << case.params.number("queens")) - 1,
            columns: 0,
            left_diagonals: 0,
            right_diagonals: 0,
            parallel_rows: case.params.number("split"),
        }
    }

    /// Returns whether one task solves this board without spawning subtasks.
    #[inline]
    pub fn is_leaf(self) -> bool {
        self.parallel_rows == 0
    }

    /// Returns the board that results from each safe placement in the next row.
    #[inline]
    pub fn generate_moves(self) -> impl Iterator<Item = Self> {
        let mut safe_squares =
            self.column_mask & !(self.columns | self.left_diagonals | self.right_diagonals);
        std::iter::from_fn(move || {
            let queen = safe_squares.isolate_lowest_one();
            safe_squares ^= queen;
            (queen != 0).then_some(Self {
                column_mask: self.column_mask,
                columns: self.columns | queen,
                left_diagonals: (self.left_diagonals | queen) << 1,
                right_diagonals: (self.right_diagonals | queen) >> 1,
                parallel_rows: self.parallel_rows.saturating_sub(1),
            })
        })
    }

    /// Counts the solutions that complete this board. Never inlined, so that every runtime executes
    /// the same machine code.
    #[inline(never)]
    pub fn count_solutions(self) -> u64 {
        if self.columns == self.column_mask {
            1
        } else {
            self.generate_moves().map(Self::count_solutions).sum()
        }
    }

    fn count_tasks(self) -> u64 {
        1 + if self.is_leaf() {
            0
        } else {
            self.generate_moves().map(Self::count_tasks).sum()
        }
    }
}

/// The job `cpu/fork-join`.
pub struct ForkJoin(Board);

impl ForkJoin {
    /// Returns the empty board, which each active root solves once per batch.
    pub fn get_initial_board(&self) -> Board {
        self.0
    }
}

impl Job for ForkJoin {
    const ABOUT: About = About {
        name: "cpu/fork-join",
        measures: "Nested spawning. Each root counts the solutions of the n-queens puzzle: in the \
                   first rows a task spawns one for each safe square and joins them.",
        leaves_out: "Moving data between tasks: a board is only a few machine words.",
        operation: "task",
        workers: Workers::Scaling,
        params: &[
            Param::new("queens", Kind::Count("6", "14"), "11", "the board size"),
            Param::new(
                "split",
                Kind::Count("1", "5"),
                "3",
                "the number of rows that spawn tasks",
            ),
            ROOTS,
        ],
    };
    const CATEGORY: Option<Category> = Some(Category::Cpu);

    const REVISION: u32 = 2;

    fn new(case: &Case) -> Result<Self> {
        Ok(Self(Board::from_case(case)))
    }

    fn plan(case: &Case) -> Result<Plan> {
        Ok(roots::create_plan(
            case,
            Board::from_case(case).count_tasks(),
        ))
    }

    fn expected(case: &Case) -> Proof {
        let solutions = SOLUTION_COUNTS[case.params.size("queens")];
        roots::scale_proof(
            case,
            Proof::new(Board::from_case(case).count_tasks(), solutions),
        )
    }
}

job!({
    fn spawn_solver<R: Runtime>(board: Board) -> R::Task<Proof> {
        R::spawn(async move {
            if board.is_leaf() {
                return Proof::new(1, board.count_solutions());
            }
            let mut proof = Proof::new(1, 0);
            for task in board
                .generate_moves()
                .map(spawn_solver::<R>)
                .collect::<Vec<_>>()
            {
                proof += R::join(task).await;
            }
            proof
        })
    }

    impl Work for ForkJoin {
        async fn run<R: Runtime>(&'static self, mut root: Root) -> Result<()> {
            if root.index() >= count_active_roots(&root.trial_state().case) {
                return roots::run_inactive_root(root).await;
            }
            while root.next_batch().await.is_some() {
                let proof = R::join(spawn_solver::<R>(self.0)).await;
                root.prove(proof.ops, proof.checksum);
            }
            Ok(())
        }
    }
});
