//! `scenario/chess`: a simultaneous exhibition, in which one master plays many boards. It shows
//! that waits overlap while CPU work does not.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::jobs::timing::{TIMER_TICK, spin_until};
use crate::{About, Case, Job, Kind, Param, Plan, Proof, Result, Role, Root, Workers, job, trace};

/// The time that the master computes per move, in multiples of `unit`.
const MASTER_MOVE_UNITS: u32 = 5;
/// The time that an opponent takes per move, in multiples of `unit`.
const OPPONENT_MOVE_UNITS: u32 = 55;

pub struct Chess {
    boards: u32,
    moves: u32,
    unit: Duration,
    concurrent: bool,
    /// Serialises the master's moves, even if each board has its own thread.
    master: Mutex<()>,
}

impl Job for Chess {
    const ABOUT: About = About {
        name: "scenario/chess",
        measures: "Overlapping waits. One master plays many boards: each of the master's moves \
                   takes 5 units of CPU time, and each opponent's move is a wait of 55 units, \
                   during which the master is idle or plays other boards.",
        leaves_out: "Ranking: it is one trial, compared with its ideal time. A 1 ms timer needs a \
                     unit of 400 µs or more to come within 5%.",
        operation: "exhibition",
        workers: Workers::One,
        params: &[
            Param::new(
                "mode",
                Kind::Choice(&["sequential", "concurrent"]),
                "concurrent",
                "one game after another, or all at once",
            )
            .with_role(Role::Mode),
            Param::new(
                "boards",
                Kind::Count("1", "1000"),
                "24",
                "the number of games",
            ),
            Param::new(
                "moves",
                Kind::Count("1", "1000"),
                "30",
                "moves per side in a game",
            ),
            Param::new(
                "unit",
                Kind::Time("1us", "1s"),
                "500us",
                "the duration of a unit",
            ),
        ],
    };

    fn new(case: &Case) -> Result<Self> {
        Ok(Self {
            boards: case.params.number("boards") as u32,
            moves: case.params.number("moves") as u32,
            unit: case.params.time("unit"),
            concurrent: case.params.word("mode") == "concurrent",
            master: Mutex::new(()),
        })
    }

    fn plan(case: &Case) -> Result<Plan> {
        let Self {
            boards,
            moves,
            unit,
            concurrent,
            ..
        } = Self::new(case)?;
        let game_units = moves * (MASTER_MOVE_UNITS + OPPONENT_MOVE_UNITS);
        let units = match concurrent {
            // Either the master is never idle, or the last board waits only for its first move.
            true => (boards * moves * MASTER_MOVE_UNITS + OPPONENT_MOVE_UNITS)
                .max((boards - 1) * MASTER_MOVE_UNITS + game_units),
            false => boards * game_units,
        };
        let outcome = format!("All {} moves were played and answered.", boards * moves);
        let sequential_sleeps = if concurrent { moves } else { boards * moves };
        let plan = Plan::check(unit * units, 1, outcome).tasks(boards.into());
        let plan = plan.telling(match concurrent {
            true => "The master moves on to the next board while an opponent thinks.",
            false => "The master waits at one board until its game is over.",
        });
        Ok(plan.lasting(unit * units + TIMER_TICK * sequential_sleeps))
    }

    fn expected(case: &Case) -> Proof {
        Proof::new(
            1,
            case.params.number("boards") * case.params.number("moves"),
        )
    }
}

job!({
    async fn play_game<R: Runtime>(chess: &Chess) -> u64 {
        let mut completed_moves = 0;
        for _ in 0..chess.moves {
            {
                let _master = trace::until(Instant::now(), async { chess.master.lock() }).await;
                spin_until(Instant::now() + chess.unit * MASTER_MOVE_UNITS);
            }
            let opponent_deadline = Instant::now() + chess.unit * OPPONENT_MOVE_UNITS;
            trace::until(opponent_deadline, R::sleep_until(opponent_deadline)).await;
            completed_moves += u64::from(Instant::now() >= opponent_deadline);
        }
        completed_moves
    }

    impl Work for Chess {
        async fn run<R: Runtime>(&'static self, mut root: Root) -> Result<()> {
            let game =
                |board: u32| trace::task(move || format!("board {board}"), play_game::<R>(self));
            while root.next_batch().await.is_some() {
                let mut completed_moves = 0;
                if self.concurrent {
                    let games: Vec<_> = (1..=self.boards).map(game).collect();
                    for game in games.into_iter().map(R::spawn).collect::<Vec<_>>() {
                        completed_moves += R::join(game).await;
                    }
                } else {
                    for board in 1..=self.boards {
                        completed_moves += game(board).await;
                    }
                }
                root.prove(1, completed_moves);
            }
            Ok(())
        }
    }
});
