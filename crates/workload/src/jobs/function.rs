//! A user's async function as a job. It needs no proof of its own: runoff makes and counts the
//! calls, and prevents the compiler from optimising away their results.

use std::any::{Any, type_name};
use std::collections::VecDeque;
use std::hash::{Hash, Hasher};
use std::hint::black_box;
use std::mem;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, ensure};
use async_lock::OnceCell;

use crate::body::IMPLEMENTATION;
use crate::{
    About, Case, Job, Kind, Param, Plan, Primary, Proof, Result, Root, Value, Workers, job,
};

/// The number of tasks that call the function on each worker.
pub const CONCURRENCY: Param = Param::new(
    "concurrency",
    Kind::Count("1", "10k"),
    "1",
    "concurrent calls per worker",
);

/// A function with its state and its inputs.
pub trait Callable: Send + Sync + 'static {
    /// What all calls of a trial share.
    type State: Send + Sync + 'static;
    /// The argument of one call.
    type Input: Send + 'static;

    /// Creates the state for `case`, off the clock.
    fn create_state(&self, case: &Case) -> impl Future<Output = Self::State> + Send;
    /// Creates the input of each call with one of these `indices`, off the clock.
    fn create_inputs(
        &self,
        case: &Case,
        indices: impl Iterator<Item = u64>,
    ) -> impl Iterator<Item = Self::Input>;
    /// Makes one call.
    fn call(&self, state: &'static Self::State, input: Self::Input) -> impl Future + Send;
}

impl<F: Fn() -> Call + Send + Sync + 'static, Call: Future + Send> Callable for F {
    type State = ();
    type Input = ();

    async fn create_state(&self, _: &Case) {}

    fn create_inputs(
        &self,
        _: &Case,
        indices: impl Iterator<Item = u64>,
    ) -> impl Iterator<Item = ()> {
        indices.map(drop)
    }

    fn call(&self, (): &(), (): ()) -> impl Future + Send {
        self()
    }
}

struct RegisteredFunction {
    job_name: &'static str,
    implementation: Option<Value>,
    callable: &'static (dyn Any + Send + Sync),
}

/// The registered functions. A job is constructed from its type alone, which does not include a
/// closure's captured values.
static FUNCTIONS: Mutex<Vec<RegisteredFunction>> = Mutex::new(Vec::new());

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The job that calls a function of type `C`.
pub struct Function<C: Callable> {
    callable: &'static C,
    case: Case,
    state: OnceCell<C::State>,
    /// The inputs of the next sample, for each task of each root.
    inputs: Vec<Mutex<VecDeque<C::Input>>>,
}

impl<C: Callable> Function<C> {
    /// Registers `callable` as the function of the job `job_name`, or as one `implementation` of it.
    pub fn register(job_name: &'static str, implementation: Option<&str>, callable: C) {
        lock(&FUNCTIONS).push(RegisteredFunction {
            job_name,
            implementation: implementation.map(|name| Value::Word(name.into())),
            callable: Box::leak(Box::new(callable)),
        });
    }
}

impl<C: Callable> Job for Function<C> {
    const ABOUT: About = About {
        name: "function",
        measures: "Your own async function. Concurrent tasks each call it again as soon as it \
                   returns.",
        leaves_out: "Spawning those tasks, and any work that the function leaves running.",
        operation: "call",
        workers: Workers::Any,
        params: &[CONCURRENCY],
    };

    fn new(case: &Case) -> Result<Self> {
        let callable = lock(&FUNCTIONS)
            .iter()
            .find(|entry| {
                entry.job_name == case.job
                    && entry.implementation.as_ref() == case.params.0.get(IMPLEMENTATION)
            })
            .and_then(|entry| entry.callable.downcast_ref());
        Ok(Self {
            callable: callable.context("the function was not registered")?,
            case: case.clone(),
            state: OnceCell::new(),
            inputs: (0..Self::expected(case).ops)
                .map(|_| Mutex::default())
                .collect(),
        })
    }

    fn plan(case: &Case) -> Result<Plan> {
        Ok(Plan {
            primary: Primary::Throughput,
            also_judged: &[Primary::P50, Primary::P99],
            ..create_function_plan(case, Duration::from_millis(4))
        })
    }

    fn expected(case: &Case) -> Proof {
        Proof::new(case.params.number(CONCURRENCY.name), 0).per_root(case)
    }

    fn prepare_sample(&self, batches: Range<u64>) {
        let task_count = self.inputs.len() as u64;
        for (inputs, task_index) in self.inputs.iter().zip(0..) {
            let indices = batches.clone().map(|batch| batch * task_count + task_index);
            lock(inputs).extend(self.callable.create_inputs(&self.case, indices));
        }
    }
}

/// Creates the plan of a job that ranks functions by their time per call, in trials of at least `min_duration`.
pub fn create_function_plan(case: &Case, min_duration: Duration) -> Plan {
    let concurrency = case.params.number(CONCURRENCY.name);
    // Every task is notified of each sample, which must take a small fraction of the sample.
    let notification_time = Duration::from_micros(50 * concurrency);
    Plan {
        advice: Some((
            "must be called from the context of a Tokio",
            "the function needs tokio, so add it with `tokio_function`",
        )),
        ..Plan::repeated_for(min_duration + notification_time, true)
    }
    .tasks(concurrency * case.workers as u64)
}

/// Returns whether `T` is a `Result`. A trait bound could not detect that and still accept every
/// other type.
fn is_result<T>(_: &T) -> bool {
    let name = type_name::<Result<(), ()>>();
    type_name::<T>().split('<').next() == name.split('<').next()
}

/// Returns whether `value` is the first variant of an enum, as `Ok` is.
fn is_first_variant<T>(value: &T) -> bool {
    struct AllZeroHasher(bool);
    impl Hasher for AllZeroHasher {
        fn write(&mut self, bytes: &[u8]) {
            self.0 &= bytes.iter().all(|&byte| byte == 0);
        }
        fn finish(&self) -> u64 {
            self.0.into()
        }
    }
    let mut hasher = AllZeroHasher(true);
    mem::discriminant(value).hash(&mut hasher);
    hasher.0
}

fn is_failure<T>(output: &T, may_fail: bool) -> bool {
    !is_first_variant(black_box(output)) && may_fail
}

job!({
    impl<C: Callable> Work for Function<C> {
        async fn run<R: Runtime>(&'static self, root: Root) -> Result<()> {
            let state = (self
                .state
                .get_or_init(|| self.callable.create_state(&self.case)))
            .await;
            let (mut crew, stopwatch) = (Crew::<R>::new(&root), root.stopwatch());
            let concurrency = self.inputs.len() / self.case.workers;
            for prepared_inputs in &self.inputs[root.index() * concurrency..][..concurrency] {
                crew.hire(move |mut member| async move {
                    let mut inputs = VecDeque::new();
                    let mut may_fail = None;
                    while member.next_batch().await.is_some() {
                        if inputs.is_empty() {
                            mem::swap(&mut inputs, &mut lock(prepared_inputs));
                        }
                        let input = inputs.pop_front().context("a sample was not prepared")?;
                        let started = stopwatch.start();
                        let output = black_box(self.callable).call(state, black_box(input)).await;
                        let may_fail = *may_fail.get_or_insert_with(|| is_result(&output));
                        // A function that fails early would otherwise appear faster.
                        ensure!(
                            !is_failure(&output, may_fail),
                            "the function returned an error; unwrap its result to see the cause"
                        );
                        drop(output);
                        stopwatch.stop(started);
                        member.prove(1, 0);
                    }
                    Ok(())
                });
            }
            crew.work(root).await
        }
    }
});

#[cfg(test)]
mod tests {
    use super::*;

    fn is_failure<T>(value: T) -> bool {
        super::is_failure(&value, is_result(&value))
    }

    #[test]
    fn detects_only_err_as_failure_in_any_layout() {
        assert!(
            is_failure(Err::<(), _>(anyhow::anyhow!("no"))) && is_failure(Err::<String, ()>(()))
        );
        assert!(
            is_failure(Err::<u64, u8>(0))
                && is_failure(std::io::Result::<usize>::Err(
                    std::io::ErrorKind::Other.into()
                ))
        );
        assert!(!is_failure(Ok::<_, anyhow::Error>(())) && !is_failure(Ok::<_, ()>(String::new())));
        assert!(
            !is_failure(Some(Err::<(), ()>(())))
                && !is_failure(7)
                && !is_failure(vec![Err::<(), ()>(())])
        );
    }
}
