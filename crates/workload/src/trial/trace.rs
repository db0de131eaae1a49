//! Task timelines: when each task was running, ready or waiting. Tracing wraps polls and wakers, so
//! it works on any runtime. It is enabled only in an extra trial that is excluded from the
//! statistics.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Wake, Waker};
use std::time::{Duration, Instant};

const MAX_TRACKS: usize = 32;
const MAX_SPANS: usize = 2000;
/// A wait that completes in a single poll of at least this length is assumed to have blocked its
/// thread.
const MIN_BLOCKING_POLL: Duration = Duration::from_micros(50);

/// The scheduling state of a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Being polled, on the thread with this index.
    Running(usize),
    /// Woken, or past its timer's deadline, but not yet polled.
    Ready,
    /// Waiting for an event.
    Waiting,
}

/// A task's name and its spans, each as `(state, start, end)`.
pub type Track = (String, Vec<(State, Instant, Instant)>);

struct TaskHistory {
    track: Track,
    /// The start of the current span, which is the end of the previous one.
    span_start: Instant,
    /// When the task was woken or its timer expired, whichever came first.
    ready_at: Option<Instant>,
    /// The runtime's own waker, from the first poll until the task ends.
    waker: Option<Waker>,
}

struct TracedTask(Mutex<TaskHistory>);

// Each trial runs in its own process, so the trace can be global.
static ENABLED: AtomicBool = AtomicBool::new(false);
static TRUNCATED: AtomicBool = AtomicBool::new(false);
static SPAN_COUNT: AtomicUsize = AtomicUsize::new(0);
static THREAD_COUNT: AtomicUsize = AtomicUsize::new(0);
static TASKS: Mutex<Vec<Arc<TracedTask>>> = Mutex::new(Vec::new());

thread_local! {
    static THREAD_INDEX: usize = THREAD_COUNT.fetch_add(1, Relaxed);
    static CURRENT_TASK: RefCell<Option<Arc<TracedTask>>> = const { RefCell::new(None) };
}

fn lock_ignoring_poison<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl TaskHistory {
    fn add_span(&mut self, state: State, until: Instant) {
        let span_start = self.span_start;
        self.span_start = span_start.max(until);
        match self.track.1.last_mut() {
            _ if until <= span_start => {}
            Some(last) if last.0 == state && last.2 == span_start => last.2 = until,
            _ if SPAN_COUNT.fetch_add(1, Relaxed) < MAX_SPANS => {
                self.track.1.push((state, span_start, until))
            }
            _ => TRUNCATED.store(true, Relaxed),
        }
    }

    fn mark_ready_at(&mut self, time: Instant) {
        self.ready_at = Some(self.ready_at.map_or(time, |earlier| earlier.min(time)));
    }

    fn record_resume(&mut self, now: Instant) {
        let ready_at = self
            .ready_at
            .take()
            .map_or(now, |ready_at| ready_at.min(now));
        self.add_span(State::Waiting, ready_at);
        self.add_span(State::Ready, now);
    }

    fn record_suspend(&mut self, now: Instant) {
        self.add_span(State::Running(THREAD_INDEX.with(|index| *index)), now);
    }
}

impl Wake for TracedTask {
    fn wake(self: Arc<Self>) {
        let mut history = lock_ignoring_poison(&self.0);
        history.mark_ready_at(Instant::now());
        let waker = history.waker.clone();
        drop(history);
        waker.into_iter().for_each(Waker::wake);
    }
}

/// Enables tracing.
pub fn start() {
    ENABLED.store(true, Relaxed);
}

/// Returns every track up to `end`, and whether the trace was truncated.
pub fn finish(end: Instant) -> (Vec<Track>, bool) {
    let close_track = |task: &Arc<TracedTask>| {
        let mut history = lock_ignoring_poison(&task.0);
        // A cancelled or abandoned task is waiting or ready until `end`.
        if history.waker.is_some() {
            history.record_resume(end);
        }
        history.track.clone()
    };
    (
        lock_ignoring_poison(&TASKS)
            .iter()
            .map(close_track)
            .collect(),
        TRUNCATED.load(Relaxed),
    )
}

fn register_task(name: impl FnOnce() -> String) -> Option<Arc<TracedTask>> {
    let mut tasks = ENABLED
        .load(Relaxed)
        .then(|| lock_ignoring_poison(&TASKS))?;
    if tasks.len() == MAX_TRACKS {
        TRUNCATED.store(true, Relaxed);
        return None;
    }
    let span_start = Instant::now();
    tasks.push(Arc::new(TracedTask(Mutex::new(TaskHistory {
        track: (name(), Vec::new()),
        span_start,
        ready_at: Some(span_start),
        waker: None,
    }))));
    tasks.last().cloned()
}

/// Traces `future` on its own track, labelled `name()`. The track starts now, in the ready state.
pub fn task<F: Future, N: FnOnce() -> String>(
    name: N,
    future: F,
) -> impl Future<Output = F::Output> + use<F, N> {
    let task = register_task(name);
    async move {
        let mut future = pin!(future);
        let Some(task) = task else {
            return future.await;
        };
        let waker = Waker::from(task.clone());
        poll_fn(|cx| {
            lock_ignoring_poison(&task.0).waker = Some(cx.waker().clone());
            lock_ignoring_poison(&task.0).record_resume(Instant::now());
            let outer_task = CURRENT_TASK.replace(Some(task.clone()));
            let poll = future.as_mut().poll(&mut Context::from_waker(&waker));
            CURRENT_TASK.set(outer_task);
            let mut history = lock_ignoring_poison(&task.0);
            history.record_suspend(Instant::now());
            history.waker.take_if(|_| poll.is_ready());
            poll
        })
        .await
    }
}

/// Awaits `wait`, and traces the task as waiting until `deadline` and as ready afterwards. This
/// applies even if the runtime's timer has not fired yet, or if `wait` blocks its thread.
pub fn until<F: Future>(deadline: Instant, wait: F) -> impl Future<Output = F::Output> {
    trace_wait(Some(deadline), wait)
}

/// Awaits `wait`, and traces the task as waiting even if `wait` blocks its thread.
pub fn blocked<F: Future>(wait: F) -> impl Future<Output = F::Output> {
    trace_wait(None, wait)
}

async fn trace_wait<F: Future>(deadline: Option<Instant>, wait: F) -> F::Output {
    let mut wait = pin!(wait);
    let Some(task) = CURRENT_TASK.with_borrow(Clone::clone) else {
        return wait.await;
    };
    poll_fn(|cx| {
        let poll_start = Instant::now();
        let poll = wait.as_mut().poll(cx);
        let (mut history, now) = (lock_ignoring_poison(&task.0), Instant::now());
        let blocked_thread = poll.is_ready() && now - poll_start >= MIN_BLOCKING_POLL;
        if let Some(deadline) = deadline.filter(|_| blocked_thread || poll.is_pending()) {
            history.mark_ready_at(deadline);
        }
        if blocked_thread {
            history.record_suspend(poll_start);
            history.record_resume(now);
        }
        poll
    })
    .await
}
