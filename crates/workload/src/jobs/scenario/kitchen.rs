//! `scenario/kitchen`: three restaurant orders with different durations. Its modes demonstrate
//! concurrency and common mistakes with it. The proof is the sequence in which the orders complete.

use std::sync::{Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use crate::{
    About, Case, Feature, Job, Kind, Latch, Param, Plan, Proof, Result, Role, Root, Workers, job,
    trace,
};

/// The duration of each order, in multiples of `unit`.
const ORDER_DURATION_UNITS: [u32; 3] = [8, 3, 16];
const CANCEL_AFTER_UNITS: u32 = 10;
/// An event that is later than this indicates a machine stall. A correct runtime can produce the
/// wrong sequence only if an event is at least 3 units late.
const STALL_THRESHOLD_UNITS: u32 = 2;
/// How long the scenario is retried while stalls cause a wrong sequence.
const RETRY_TIMEOUT: Duration = Duration::from_secs(5);

/// The correct result of one mode.
struct ExpectedOutcome {
    /// The ideal duration, in multiples of `unit`.
    ideal_units: u32,
    /// The numbers of the completed orders, in sequence, as decimal digits.
    digits: u64,
    description: &'static str,
}

fn get_expected_outcome(mode: &str) -> ExpectedOutcome {
    let (ideal_units, digits, description) = match mode {
        "sequential" => (27, 123, "The orders were served first, second, third."),
        "concurrent" => (16, 213, "The orders were served second, first, third."),
        "blocking" => (27, 123, "All three orders were served."),
        "forgotten" => (
            24,
            13,
            "Two orders were served; the second was never cooked.",
        ),
        "abandoned" => (0, 0, "No order was served."),
        _ => (
            CANCEL_AFTER_UNITS,
            21,
            "Two orders were served, second then first; the third was dropped.",
        ),
    };
    ExpectedOutcome {
        ideal_units,
        digits,
        description,
    }
}

pub struct Kitchen {
    mode: String,
    unit: Duration,
    /// The number and completion time of each completed order, in sequence.
    completions: Mutex<Vec<(usize, Instant)>>,
}

impl Kitchen {
    fn lock_completions(&self) -> MutexGuard<'_, Vec<(usize, Instant)>> {
        self.completions
            .lock()
            .expect("no thread panics while holding the lock")
    }

    fn encode_completion_order(&self) -> u64 {
        let mut completions = self.lock_completions().clone();
        if self.mode == "blocking" {
            // The runtime may run three ready tasks in any order.
            completions.sort();
        }
        completions
            .iter()
            .fold(0, |digits, &(order, _)| digits * 10 + order as u64)
    }

    /// Returns whether an event scheduled `units` after `start` was late enough to indicate a
    /// stall.
    fn is_late(&self, start: Instant, units: u32, actual_time: Instant) -> bool {
        actual_time > start + self.unit * (units + STALL_THRESHOLD_UNITS)
    }

    fn has_late_completion(&self, start: Instant) -> bool {
        let late = |&(order, time): &(usize, Instant)| {
            self.is_late(start, ORDER_DURATION_UNITS[order - 1], time)
        };
        self.lock_completions().iter().any(late)
    }
}

impl Job for Kitchen {
    const ABOUT: About = About {
        name: "scenario/kitchen",
        measures: "Three orders of 8, 3 and 16 units, and the classic mistakes: a blocking sleep in \
                   each task, a future that is never awaited, a root that does not wait for its \
                   tasks. Or the third order is cancelled at 10.",
        leaves_out: "Ranking: it is one trial, compared with its ideal time. The ideal for \
                     mode=blocking assumes an event loop, so threads are faster. If a machine \
                     stall changes the sequence, the scenario is repeated, on the clock.",
        operation: "service",
        workers: Workers::One,
        params: &[
            Param::new(
                "mode",
                Kind::Choice(&[
                    "sequential",
                    "concurrent",
                    "blocking",
                    "forgotten",
                    "abandoned",
                    "cancelled",
                ]),
                "concurrent",
                "how the orders are cooked",
            )
            .with_role(Role::Mode),
            Param::new(
                "unit",
                Kind::Time("1ms", "10s"),
                "10ms",
                "the duration of a unit",
            ),
        ],
    };

    fn new(case: &Case) -> Result<Self> {
        Ok(Self {
            mode: case.params.word("mode").into(),
            unit: case.params.time("unit"),
            completions: Mutex::default(),
        })
    }

    fn plan(case: &Case) -> Result<Plan> {
        let mode = case.params.word("mode");
        let outcome = get_expected_outcome(mode);
        let ideal_duration = case.params.time("unit") * outcome.ideal_units;
        let plan = Plan::check(ideal_duration, 1, outcome.description.into());
        let plan = plan.telling(match mode {
            "sequential" => "Each order is awaited before the next one starts.",
            "concurrent" => "Each order is a task, and all three wait at the same time.",
            "blocking" => "Each order is a task that sleeps with a blocking call, which keeps the others off its thread.",
            "forgotten" => "The second order's future is made and never awaited, so it never starts.",
            "abandoned" => "Each order is a task, and the program ends without waiting for any.",
            _ => "Each order is a task, and the third is cancelled after 10 units.",
        });
        Ok(plan.using((mode == "cancelled").then_some(Feature::Cancel)))
    }

    fn expected(case: &Case) -> Proof {
        Proof::new(1, get_expected_outcome(case.params.word("mode")).digits)
    }
}

job!({
    /// Runs one `order`. The caller creates `_guard`, so that it is dropped even if the future is
    /// never polled.
    async fn run_order<R: Runtime>(kitchen: &Kitchen, order: usize, _guard: impl Send) {
        let time = kitchen.unit * ORDER_DURATION_UNITS[order - 1];
        if kitchen.mode == "blocking" {
            thread::sleep(time);
        } else {
            let deadline = Instant::now() + time;
            trace::until(deadline, R::sleep_until(deadline)).await;
        }
        kitchen.lock_completions().push((order, Instant::now()));
    }

    /// Runs the scenario once. Returns the completion sequence as digits, and whether any event was
    /// late.
    async fn run_scenario<R: Runtime>(
        kitchen: &'static Kitchen,
        pending_orders: &'static Latch,
    ) -> (u64, bool) {
        let create_order = |order| {
            let future = run_order::<R>(kitchen, order, pending_orders.on_drop());
            trace::task(move || format!("order {order}"), future)
        };
        kitchen.lock_completions().clear();
        pending_orders.set(3);
        let start = Instant::now();
        if let "sequential" | "forgotten" = &*kitchen.mode {
            create_order(1).await;
            let second = create_order(2);
            if kitchen.mode == "sequential" {
                second.await;
            }
            create_order(3).await;
            return (kitchen.encode_completion_order(), false);
        }
        let [first, second, third] = [1, 2, 3].map(create_order).map(R::spawn);
        [first, second].into_iter().for_each(R::detach);
        let mut late = false;
        if kitchen.mode == "cancelled" {
            R::sleep_until(start + kitchen.unit * CANCEL_AFTER_UNITS).await;
            R::cancel(third).await;
            late = kitchen.is_late(start, CANCEL_AFTER_UNITS, Instant::now());
        } else {
            R::detach(third);
        }
        if kitchen.mode == "abandoned" {
            let digits = kitchen.encode_completion_order();
            return (digits, kitchen.is_late(start, 0, Instant::now()));
        }
        pending_orders.wait().await;
        (
            kitchen.encode_completion_order(),
            late || kitchen.has_late_completion(start),
        )
    }

    impl Work for Kitchen {
        async fn run<R: Runtime>(&'static self, mut root: Root) -> Result<()> {
            let pending_orders = Latch::leak();
            let expected_digits = get_expected_outcome(&self.mode).digits;
            while root.next_batch().await.is_some() {
                // A single attempt cannot distinguish a machine stall from a faulty runtime. Only a
                // faulty runtime fails every time, so retry until the expected outcome is observed.
                let (mut digits, mut late) = run_scenario::<R>(self, pending_orders).await;
                let deadline = Instant::now() + RETRY_TIMEOUT;
                while digits != expected_digits && late && Instant::now() < deadline {
                    pending_orders.wait().await;
                    (digits, late) = run_scenario::<R>(self, pending_orders).await;
                }
                root.prove(1, digits);
            }
            Ok(())
        }
    }
});
