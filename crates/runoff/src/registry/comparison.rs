//! Several async functions as the subjects of one job.

use std::sync::Arc;
use std::time::Duration;

use runoff_harness::{BodyVariant, JobScope, Registry};
use runoff_workload::jobs::{CONCURRENCY, Callable, Function, create_function_plan};
use runoff_workload::{Case, Kind, Param, Role};

use super::{JobRegistrar, add_job_info, check_job_name, runtimes};

/// The name of the setting that no function may have, since `tokio:tuned` would be ambiguous.
const RESERVED_NAME: &str = "tuned";

type CreateInput<Input> = Arc<dyn Fn(u64, u64) -> Input + Send + Sync>;
type VisitRuntimes<C> = fn(&mut JobRegistrar<'_, Function<C>>);
/// Registers one function, given the job's name and the name of its parameter.
type RegisterFunction = Box<dyn FnOnce(&mut Registry, &'static str, Option<&'static str>)>;

/// Implementations of one operation, which are ranked by their time per call. Pass it to
/// [`Runoff::compare`](crate::Runoff::compare).
///
/// The first function is the baseline. All run on the first runtime, and `--runtime tokio,smol` runs each on both.
/// `--runtime tokio:actor,smol:actor` selects single pairs.
///
/// ```no_run
#[doc = include_str!("../../examples/mutex_or_actor.rs")]
/// ```
#[must_use]
pub struct Comparison<Input = ()> {
    name: &'static str,
    parameter: Option<Param>,
    concurrency: Param,
    create_input: CreateInput<Input>,
    functions: Vec<(&'static str, RegisterFunction)>,
}

fn leak_text(text: impl ToString) -> &'static str {
    text.to_string().leak()
}

impl Comparison {
    /// Creates the job `name`, without functions.
    ///
    /// # Panics
    /// If `name` is empty or contains whitespace.
    pub fn new(name: &str) -> Self {
        Self {
            name: check_job_name(name),
            parameter: None,
            concurrency: CONCURRENCY,
            create_input: Arc::new(|_, _| ()),
            functions: Vec::new(),
        }
    }

    /// Passes each call the result of `create_input(parameter_value, call_index)`, which runs off the clock and
    /// outside the runtime. Calls are numbered from 0 in each trial.
    ///
    /// # Panics
    /// If a function was added earlier.
    pub fn input<Input>(
        self,
        create_input: impl Fn(u64, u64) -> Input + Send + Sync + 'static,
    ) -> Comparison<Input> {
        assert!(
            self.functions.is_empty(),
            "call `input` before adding a function"
        );
        Comparison {
            name: self.name,
            parameter: self.parameter,
            concurrency: self.concurrency,
            create_input: Arc::new(create_input),
            functions: self.functions,
        }
    }
}

impl<Input: Send + 'static> Comparison<Input> {
    /// Runs a case for each of `values`, and draws them on a chart's axis. Set-up and input receive the value, which
    /// is 0 without a parameter. `--set NAME=VALUE` replaces the list.
    ///
    /// # Panics
    /// If there is a parameter already, `values` is empty, or `name` is not lowercase letters, digits and `_`.
    pub fn parameter(mut self, name: &str, values: impl IntoIterator<Item = u64>) -> Self {
        let values: &[_] = Vec::from_iter(values.into_iter().map(leak_text)).leak();
        let is_allowed =
            |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_';
        assert!(
            !name.is_empty()
                && name.bytes().all(is_allowed)
                && !["job", "workers", CONCURRENCY.name].contains(&name),
            "`{name}` cannot name a parameter; use lowercase letters, digits and '_', and not job, workers or concurrency"
        );
        assert!(
            self.parameter.is_none() && !values.is_empty(),
            "a comparison has one parameter, with at least one value"
        );
        let kind = Kind::Count("0", leak_text(u64::MAX));
        let param = Param::new(
            leak_text(name),
            kind,
            values[0],
            "the value that set-up and input receive",
        );
        self.parameter = Some(param.with_role(Role::Axis(values)));
        self
    }

    /// Sets the default number of concurrent calls on each worker, from 1 to 10,000.
    pub fn concurrency(mut self, task_count: usize) -> Self {
        self.concurrency.default = leak_text(task_count);
        self
    }

    /// Adds an implementation. In each trial, `set_up(parameter_value)` runs once inside the runtime and off the clock.
    /// Every `call(&state, input)` then shares its result. If `call` returns a `Result`, an `Err` fails its cell.
    ///
    /// # Panics
    /// If `name` is in use, or is not letters, digits, `_` and `-`.
    pub fn function<SetUp, Call>(
        self,
        name: &str,
        set_up: impl Fn(u64) -> SetUp + Send + Sync + 'static,
        call: impl Fn(&'static SetUp::Output, Input) -> Call + Send + Sync + 'static,
    ) -> Self
    where
        SetUp: Future<Output: Send + Sync + 'static> + Send,
        Call: Future + Send,
    {
        self.add_function(name, set_up, call, |registrar| {
            runtimes::visit_runtimes(registrar)
        })
    }

    /// Like [`function`](Self::function), for an implementation that needs tokio.
    #[cfg(feature = "tokio")]
    pub fn tokio_function<SetUp, Call>(
        self,
        name: &str,
        set_up: impl Fn(u64) -> SetUp + Send + Sync + 'static,
        call: impl Fn(&'static SetUp::Output, Input) -> Call + Send + Sync + 'static,
    ) -> Self
    where
        SetUp: Future<Output: Send + Sync + 'static> + Send,
        Call: Future + Send,
    {
        self.add_function(name, set_up, call, |registrar| {
            runtimes::visit_tokio_runtimes(registrar)
        })
    }

    fn add_function<S: 'static, C: 'static>(
        mut self,
        name: &str,
        set_up: S,
        call: C,
        visit_runtimes: VisitRuntimes<Implementation<S, C, Input>>,
    ) -> Self
    where
        Implementation<S, C, Input>: Callable,
    {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        let mut used_names = self
            .functions
            .iter()
            .map(|&(name, _)| name)
            .chain([RESERVED_NAME]);
        assert!(
            !name.is_empty()
                && name.bytes().all(is_allowed)
                && !used_names.any(|other| other.eq_ignore_ascii_case(name)),
            "`{name}` cannot name a function; pass an unused name of letters, digits, '_' and '-'"
        );
        let name = leak_text(name);
        let create_input = self.create_input.clone();
        let register_function = move |registry: &mut Registry, job_name, parameter_name| {
            Function::register(
                job_name,
                Some(name),
                Implementation {
                    set_up,
                    call,
                    create_input,
                    parameter_name,
                },
            );
            // The default variant only marks a runtime as one that can run the job.
            for variant in [BodyVariant::Default, BodyVariant::Implementation(name)] {
                visit_runtimes(&mut JobRegistrar {
                    variant,
                    ..JobRegistrar::new(registry, job_name)
                });
            }
        };
        self.functions.push((name, Box::new(register_function)));
        self
    }

    pub(super) fn register_job(self, registry: &mut Registry) {
        assert!(
            !self.functions.is_empty(),
            "the comparison {} has no function; add one",
            self.name
        );
        let job = add_job_info::<Function<fn() -> std::future::Ready<()>>>(registry, self.name);
        job.is_user_defined = true;
        job.scope = JobScope::Restricted("the functions do not run on this runtime");
        job.about.measures = "Your own implementations of one operation. Concurrent tasks each call a function again as soon as it returns.";
        job.about.leaves_out =
            "Set-up, creating the inputs, and any work that a call leaves running.";
        job.about.params =
            Vec::from_iter(self.parameter.into_iter().chain([self.concurrency])).leak();
        job.implementations = Vec::from_iter(self.functions.iter().map(|&(name, _)| name)).leak();
        job.create_plan = |case| Ok(create_function_plan(case, Duration::ZERO));
        for (_, register_function) in self.functions {
            register_function(registry, self.name, self.parameter.map(|param| param.name));
        }
    }
}

struct Implementation<S, C, Input> {
    set_up: S,
    call: C,
    create_input: CreateInput<Input>,
    parameter_name: Option<&'static str>,
}

impl<S, C, Input> Implementation<S, C, Input> {
    fn get_parameter_value(&self, case: &Case) -> u64 {
        self.parameter_name
            .map_or(0, |name| case.params.number(name))
    }
}

impl<S, SetUp, C, Call, Input> Callable for Implementation<S, C, Input>
where
    S: Fn(u64) -> SetUp + Send + Sync + 'static,
    SetUp: Future<Output: Send + Sync + 'static> + Send,
    C: Fn(&'static SetUp::Output, Input) -> Call + Send + Sync + 'static,
    Call: Future + Send,
    Input: Send + 'static,
{
    type State = SetUp::Output;
    type Input = Input;

    fn create_state(&self, case: &Case) -> impl Future<Output = Self::State> + Send {
        (self.set_up)(self.get_parameter_value(case))
    }

    fn create_inputs(
        &self,
        case: &Case,
        indices: impl Iterator<Item = u64>,
    ) -> impl Iterator<Item = Input> {
        let value = self.get_parameter_value(case);
        indices.map(move |index| (self.create_input)(value, index))
    }

    fn call(&self, state: &'static Self::State, input: Input) -> impl Future + Send {
        (self.call)(state, input)
    }
}
