//! Conformance checks for tasks, timers and channels.

use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use runoff::{About, Case, Job, Plan, Proof, Result, Root, job};
use runoff_workload::Latch;

use super::{
    complete_root, create_check_param, create_check_plan, describe_job, get_required_feature,
};

pub const CHECKS: &[&str] = &[
    "workers", "results", "panic", "yield", "timers", "timeout", "cancel", "blocking", "channels",
];

pub struct TaskChecks {
    case: Case,
    /// The thread that starts the runtime, where `block_on` would poll.
    launcher_thread: ThreadId,
    task_threads: Mutex<HashSet<ThreadId>>,
}

impl Job for TaskChecks {
    const ABOUT: About = describe_job("test/tasks", &[create_check_param(CHECKS)]);

    fn new(case: &Case) -> Result<Self> {
        Ok(Self {
            case: case.clone(),
            launcher_thread: thread::current().id(),
            task_threads: Mutex::default(),
        })
    }

    fn plan(case: &Case) -> Result<Plan> {
        Ok(create_check_plan().using(get_required_feature(case.params.word("check"))))
    }

    fn expected(case: &Case) -> Proof {
        Proof::new(1, 0).per_root(case)
    }
}

impl TaskChecks {
    /// Records that the current thread ran a task, and returns the number of such threads.
    fn record_thread(&self) -> usize {
        let mut task_threads = self.task_threads.lock().unwrap();
        task_threads.insert(thread::current().id());
        task_threads.len()
    }
}

fn compute_deadline(delay_ms: u64) -> Instant {
    Instant::now() + Duration::from_millis(delay_ms)
}

fn create_counter() -> &'static AtomicUsize {
    Box::leak(Box::default())
}

/// A latch that opens after one `count_down`.
fn create_latch() -> &'static Latch {
    let latch = Latch::leak();
    latch.set(1);
    latch
}

job!({
    /// Spawns tasks that block their threads, until every worker has run one.
    async fn check_workers<R: Runtime>(job: &'static TaskChecks) {
        let worker_count = job.case.workers;
        for round in 0.. {
            if job.record_thread() >= worker_count && round >= 3 {
                break;
            }
            let block_thread = move || async move {
                thread::sleep(Duration::from_millis(1));
                job.record_thread()
            };
            for task in (0..16)
                .map(|_| R::spawn(block_thread()))
                .collect::<Vec<_>>()
            {
                R::join(task).await;
            }
        }
        assert!(
            !job.task_threads
                .lock()
                .unwrap()
                .contains(&job.launcher_thread),
            "a task ran on the thread that started the runtime"
        );
        if R::FACTS.most_tasks.is_none() {
            assert_eq!(
                job.record_thread(),
                worker_count,
                "the number of threads that ran tasks"
            );
        }
        assert!(
            thread::available_parallelism().unwrap().get() <= worker_count,
            "the CPU affinity allows more CPUs than there are workers"
        );
    }

    async fn check_results<R: Runtime>() {
        let nested =
            R::spawn(async { R::join(R::spawn_urgent(async { String::from("inner") })).await });
        assert_eq!(R::join(nested).await, "inner");
        let completion = create_latch();
        R::detach(R::spawn(async move {
            R::sleep_until(compute_deadline(1)).await;
            completion.count_down();
        }));
        completion.wait().await;
    }

    /// Two tasks increment a counter alternately, so each progresses only if it yields to the other.
    async fn check_yield<R: Runtime>() {
        let counter = create_counter();
        let increment_alternately = move |parity: usize| async move {
            for step in 0..20 {
                while counter.load(SeqCst) != 2 * step + parity {
                    R::yield_now().await;
                }
                counter.fetch_add(1, SeqCst);
            }
        };
        for task in [
            R::spawn(increment_alternately(1)),
            R::spawn(increment_alternately(0)),
        ] {
            R::join(task).await;
        }
    }

    async fn check_timers<R: Runtime>() {
        for microseconds in [0, 1, 30, 100, 999, 1000, 1001, 2500].repeat(4) {
            let deadline = Instant::now() + Duration::from_micros(microseconds);
            R::sleep_until(deadline).await;
            assert!(
                Instant::now() >= deadline,
                "a sleep of {microseconds} µs was early"
            );
        }
        R::sleep_until(Instant::now() - Duration::from_millis(5)).await;
    }

    async fn check_timeout<R: Runtime>() {
        let deadline = compute_deadline(2);
        assert_eq!(
            R::timeout_at(deadline, std::future::pending::<()>()).await,
            None
        );
        assert!(Instant::now() >= deadline);
        assert_eq!(
            R::timeout_at(
                compute_deadline(60_000),
                R::sleep_until(compute_deadline(1))
            )
            .await,
            Some(())
        );
    }

    async fn check_cancel<R: Runtime>() {
        let started = create_latch();
        let dropped = create_latch();
        let task = R::spawn(async move {
            let _guard = dropped.on_drop();
            started.count_down();
            R::sleep_until(compute_deadline(60_000)).await;
        });
        started.wait().await;
        R::cancel(task).await;
        dropped.wait().await;
    }

    /// The blocking call can return only if the worker is free to run a task meanwhile.
    async fn check_blocking<R: Runtime>() {
        let (sender, receiver) = std::sync::mpsc::channel();
        R::detach(R::spawn(async move {
            R::sleep_until(compute_deadline(5)).await;
            sender.send(7).unwrap();
        }));
        assert_eq!(R::blocking(move || receiver.recv()).await, Ok(7));
    }

    async fn check_channels<R: Runtime>(root: &mut Root) -> Result<()> {
        let (client_end, server_end) = R::Link::pair();
        let server_end = root.pass_on(server_end).await?;
        let echo = R::spawn(async move {
            let (mut responses, mut requests) = server_end.open().await;
            let request = requests.take().await.unwrap();
            assert!(responses.put(request + 1).await.is_ok());
            // Both ends must stay open until the peer has received the response.
            (responses, requests)
        });
        let (mut requests, mut responses) = client_end.open().await;
        assert!(requests.put(1).await.is_ok());
        assert_eq!(responses.take().await, Some(2));
        std::mem::forget((R::join(echo).await, requests, responses));

        let (mut sender, mut receiver) = R::Channel::bounded(2);
        let sent_count = create_counter();
        R::detach(R::spawn(async move {
            for number in 0..10 {
                assert!(sender.put(number).await.is_ok());
                sent_count.fetch_add(1, SeqCst);
            }
        }));
        R::sleep_until(compute_deadline(5)).await;
        assert!(sent_count.load(SeqCst) <= 2, "the channel is not bounded");
        for number in 0..10 {
            assert_eq!(receiver.take().await, Some(number));
        }
        assert_eq!(receiver.take().await, None);

        let lock: &'static R::Lock = Box::leak(Box::new(Lock::unlocked()));
        let holder_count = create_counter();
        let hold_lock = move || {
            lock.hold(async move {
                assert_eq!(
                    holder_count.fetch_add(1, SeqCst),
                    0,
                    "two tasks held the lock"
                );
                R::sleep_until(compute_deadline(1)).await;
                holder_count.fetch_sub(1, SeqCst);
            })
        };
        for task in [
            R::spawn(hold_lock()),
            R::spawn(hold_lock()),
            R::spawn(hold_lock()),
        ] {
            R::join(task).await;
        }
        Ok(())
    }

    impl Work for TaskChecks {
        async fn run<R: Runtime>(&'static self, mut root: Root) -> Result<()> {
            match self.case.params.word("check") {
                "workers" => check_workers::<R>(self).await,
                "results" => check_results::<R>().await,
                "panic" => R::join(R::spawn(async { panic!("boom") })).await,
                "yield" => check_yield::<R>().await,
                "timers" => check_timers::<R>().await,
                "timeout" => check_timeout::<R>().await,
                "cancel" => check_cancel::<R>().await,
                "blocking" => check_blocking::<R>().await,
                _ => check_channels::<R>(&mut root).await?,
            }
            complete_root(root).await
        }
    }
});
