//! Instantiates jobs on adapters, as function pointers. This is the only module that knows both, so
//! each pair is compiled with static dispatch and the harness still sees plain data.

mod build_info;
mod comparison;
mod runtimes;

use std::env;
use std::marker::PhantomData;
use std::process::ExitCode;

use runoff_harness::{
    BodyVariant, EntryKey, JobInfo, JobScope, Registry, RerunTarget, introspection,
};
use runoff_workload::body::{BODY_SETTING, Body, BodyKind, NATIVE_FACT};
use runoff_workload::jobs::{Callable, Custom, Function, JobVisitor, Spawn};
use runoff_workload::{EntryPoint, Facts, Job, local, send};

use build_info::read_build_info;
use runoff_cli::CommandContext;
use runtimes::RuntimeVisitor;

pub use comparison::Comparison;
pub use runtimes::AnyRuntime;

/// The jobs and runtimes of an executable.
///
/// The executable is started again for each trial, so end `main` with [`main`](Self::main) or
/// [`bench`](Self::bench) and do nothing slow before that call.
#[derive(Debug)]
#[must_use]
pub struct Runoff {
    registry: Registry,
}

impl Default for Runoff {
    fn default() -> Self {
        Self::new()
    }
}

impl Runoff {
    /// Registers every built-in job and runtime.
    // Never inlined, so that the built-in pairs are compiled once, in this crate, and not by each caller.
    #[inline(never)]
    pub fn new() -> Self {
        let mut registry = Registry {
            aa_test_job: Spawn::ABOUT.name,
            build_version: Some(runoff_cli::build_with_runtime_version),
            ..Registry::default()
        };
        visit_built_in_jobs(&mut BuiltInJobRegistrar(&mut registry));
        #[cfg(feature = "stacks")]
        {
            use runoff_stacks::{Gateway, Hello};
            add_job_info::<Hello>(&mut registry, Hello::ABOUT.name).scope =
                JobScope::BridgedRuntimes;
            add_job_info::<Gateway>(&mut registry, Gateway::ABOUT.name).scope =
                JobScope::BridgedRuntimes;
        }
        add_job_info::<Custom>(&mut registry, Custom::ABOUT.name).scope = JobScope::ExternalServers;
        let bodies: [Vec<Body>; _] = [
            #[cfg(any(feature = "rayon", feature = "threads"))]
            runoff_pools::list_bodies(),
            #[cfg(feature = "stacks")]
            runoff_stacks::list_bodies(),
        ];
        for body in bodies.into_iter().flatten() {
            add_body(&mut registry, body);
        }
        #[cfg(feature = "asyncio")]
        registry.programs.push((
            "asyncio",
            runoff_adapter_asyncio::COMMAND.map(Into::into).into(),
        ));
        Self { registry }
    }

    /// Adds a job, on every built-in runtime. Added jobs replace the default suite.
    ///
    /// # Panics
    /// If a job with the same name exists.
    pub fn job<J: send::Work + local::Work>(mut self) -> Self {
        add_job::<J>(&mut self.registry, J::ABOUT.name).is_user_defined = true;
        self.with_own_rerun_command()
    }

    /// Adds a job that repeatedly calls an async function or closure, on every built-in runtime.
    ///
    /// `--set concurrency=N` sets the number of concurrent calls. If `function` returns a `Result`,
    /// an `Err` fails its cell.
    ///
    /// # Panics
    /// If a job called `name` exists, or `name` is empty or contains whitespace.
    pub fn function<F, Call>(mut self, name: &str, function: F) -> Self
    where
        F: Fn() -> Call + Send + Sync + 'static,
        Call: Future + Send + 'static,
    {
        let name = register_function(name, function);
        add_job::<Function<F>>(&mut self.registry, name).is_user_defined = true;
        self.with_own_rerun_command()
    }

    /// Like [`function`](Self::function), for a function that needs tokio. It runs only on the tokio
    /// runtimes.
    ///
    /// ```no_run
    /// # fn main() -> std::process::ExitCode {
    /// let spawn = || async { tokio::spawn(async {}).await };
    /// runoff::Runoff::new().tokio_function("spawn", spawn).main()
    /// # }
    /// ```
    #[cfg(feature = "tokio")]
    pub fn tokio_function<F, Call>(mut self, name: &str, function: F) -> Self
    where
        F: Fn() -> Call + Send + Sync + 'static,
        Call: Future + Send + 'static,
    {
        let name = register_function(name, function);
        let job = add_job_info::<Function<F>>(&mut self.registry, name);
        job.is_user_defined = true;
        job.scope = JobScope::Restricted("the function needs tokio");
        let mut registrar = JobRegistrar::<Function<F>>::new(&mut self.registry, name);
        runtimes::visit_tokio_runtimes(&mut registrar);
        self.with_own_rerun_command()
    }

    /// Adds a job whose subjects are the functions of `comparison`.
    ///
    /// # Panics
    /// If a job with the same name exists, or `comparison` has no function.
    pub fn compare<Input: Send + 'static>(mut self, comparison: Comparison<Input>) -> Self {
        comparison.register_job(&mut self.registry);
        self.with_own_rerun_command()
    }

    /// Adds a runtime, with every built-in job.
    ///
    /// # Panics
    /// If a runtime with the same name exists.
    pub fn runtime<R: AnyRuntime<Flavour>, Flavour>(mut self) -> Self {
        let name = R::FACTS.name;
        assert!(
            !has_runtime(&self.registry, name),
            "there is already a runtime called {name}; rename yours"
        );
        visit_built_in_jobs(&mut RuntimeRegistrar::<R, Flavour> {
            registry: &mut self.registry,
            runtime: PhantomData,
        });
        self.with_own_rerun_command()
    }

    /// Makes rerun commands name this executable, because the stock `runoff` cannot run its cases.
    fn with_own_rerun_command(mut self) -> Self {
        let path = env::current_exe().unwrap_or_default();
        let name = path.file_name().unwrap_or_default().display().to_string();
        self.registry.rerun_target = RerunTarget::Executable(name);
        self
    }

    /// Instantiates an added job on an added runtime.
    pub fn job_on<J: send::Work + local::Work, R: AnyRuntime<Flavour>, Flavour>(mut self) -> Self {
        JobRegistrar::<J>::new(&mut self.registry, J::ABOUT.name).visit_runtime::<R, Flavour>();
        self
    }

    /// Replaces the trials of `run` and `calibrate` with a fake. It exists for runoff's own tests.
    #[doc(hidden)]
    pub fn with_fake_runner(mut self, create_runner: runoff_harness::CreateRunner) -> Self {
        self.registry.create_fake_runner = Some(create_runner);
        self
    }

    /// Runs the `runoff` command line.
    pub fn main(self) -> ExitCode {
        self.run_child_role_if_requested();
        runoff_cli::main(self.as_context())
    }

    /// Runs as a `cargo bench` target with `harness = false`: criterion, then the paired rounds.
    #[cfg(feature = "bench")]
    pub fn bench(mut self) -> ExitCode {
        // Only the executable that started a run can resume it.
        if env::args_os().any(|argument| argument == "--resume") {
            return self.main();
        }
        self.run_child_role_if_requested();
        if let RerunTarget::Executable(_) = self.registry.rerun_target {
            self.registry.rerun_target = RerunTarget::Bench;
        }
        runoff_cli::bench::main(self.as_context())
    }

    /// If the harness started this process as a child, runs the requested role and exits.
    fn run_child_role_if_requested(&self) {
        runoff_worker::run_worker_if_requested(self.registry.as_job_table());
        introspection::describe_if_requested(&self.registry, read_build_info);
    }

    fn as_context(&self) -> CommandContext<'_> {
        CommandContext {
            registry: &self.registry,
            read_build_info,
        }
    }
}

/// Without the feature `jobs`, only the job of the A/A test is compiled.
fn visit_built_in_jobs(visitor: &mut impl JobVisitor) {
    cfg_select! {
        feature = "jobs" => runoff_workload::jobs::visit_jobs(visitor),
        _ => visitor.visit::<Spawn>(),
    }
}

/// Registers each visited job on every built-in runtime.
struct BuiltInJobRegistrar<'a>(&'a mut Registry);

impl JobVisitor for BuiltInJobRegistrar<'_> {
    fn visit<J: send::Work + local::Work>(&mut self) {
        add_job::<J>(self.0, J::ABOUT.name);
    }
}

/// Registers the job `J`, as `job_name`, on each visited runtime.
struct JobRegistrar<'a, J> {
    registry: &'a mut Registry,
    job_name: &'static str,
    variant: BodyVariant,
    job: PhantomData<J>,
}

impl<'a, J> JobRegistrar<'a, J> {
    fn new(registry: &'a mut Registry, job_name: &'static str) -> Self {
        Self {
            registry,
            job_name,
            variant: BodyVariant::Default,
            job: PhantomData,
        }
    }
}

impl<J: send::Work + local::Work> RuntimeVisitor for JobRegistrar<'_, J> {
    fn visit_runtime<R: AnyRuntime<Flavour>, Flavour>(&mut self) {
        add_entry_point(
            self.registry,
            self.job_name,
            self.variant,
            R::FACTS,
            R::get_entry_point::<J>(),
        );
    }
}

/// Registers each visited job on the runtime `R`.
struct RuntimeRegistrar<'a, R, Flavour> {
    registry: &'a mut Registry,
    runtime: PhantomData<(R, Flavour)>,
}

impl<R: AnyRuntime<Flavour>, Flavour> JobVisitor for RuntimeRegistrar<'_, R, Flavour> {
    fn visit<J: send::Work + local::Work>(&mut self) {
        add_entry_point(
            self.registry,
            J::ABOUT.name,
            BodyVariant::Default,
            R::FACTS,
            R::get_entry_point::<J>(),
        );
    }
}

/// Registers `J` as `name`, with an entry point for every built-in runtime.
fn add_job<'a, J: send::Work + local::Work>(
    registry: &'a mut Registry,
    name: &'static str,
) -> &'a mut JobInfo {
    runtimes::visit_runtimes(&mut JobRegistrar::<J>::new(registry, name));
    add_job_info::<J>(registry, name)
}

/// Registers the metadata of `J` as `name`, without any entry point.
fn add_job_info<'a, J: Job>(registry: &'a mut Registry, name: &'static str) -> &'a mut JobInfo {
    assert!(
        registry.jobs.iter().all(|job| job.about.name != name),
        "there is already a job called {name}; rename yours"
    );
    let job = registry.jobs.push_mut(JobInfo::from_job::<J>());
    job.about.name = name;
    job
}

/// Registers a runtime-specific body. A bridged or native body is also noted in the runtime's facts.
fn add_body(registry: &mut Registry, body: Body) {
    let Body {
        job,
        runtime,
        entry,
        kind,
    } = body;
    let (notes, settings): (Vec<(&str, &str)>, &[_]) = match kind {
        BodyKind::Replacement => {
            return add_entry_point(registry, job, BodyVariant::Default, runtime, entry);
        }
        BodyKind::Bridged(notes) => {
            add_entry_point(registry, job, BodyVariant::Default, runtime, entry);
            let leak_note = |(label, text): (String, String)| (&*label.leak(), &*text.leak());
            (notes.into_iter().map(leak_note).collect(), &[])
        }
        BodyKind::Native(text) => {
            let key = EntryKey {
                job,
                runtime: runtime.name,
                variant: BodyVariant::Native,
            };
            registry.entry_points.insert(key, entry);
            (vec![(NATIVE_FACT, text)], &[BODY_SETTING])
        }
    };
    for facts in &mut registry.runtimes {
        let has_note = facts
            .notes
            .iter()
            .any(|&(note_label, _)| note_label == notes[0].0);
        if facts.name == runtime.name && !has_note {
            facts.notes = [facts.notes, &notes].concat().leak();
            facts.settings = [facts.settings, settings].concat().leak();
        }
    }
}

fn has_runtime(registry: &Registry, name: &str) -> bool {
    registry.runtimes.iter().any(|facts| facts.name == name)
}

/// Registers that `variant` of `job` on the runtime `facts`, and that runtime if it is new.
fn add_entry_point(
    registry: &mut Registry,
    job: &'static str,
    variant: BodyVariant,
    facts: Facts,
    entry_point: EntryPoint,
) {
    if !has_runtime(registry, facts.name) {
        registry.runtimes.push(facts);
        // The first runtime is the baseline and runs the A/A test, so it must support every job.
        registry
            .runtimes
            .sort_by_key(|facts| facts.specialist.is_some());
    }
    let key = EntryKey {
        job,
        runtime: facts.name,
        variant,
    };
    registry.entry_points.insert(key, entry_point);
}

/// Stores `function` for its trials, and returns `name` with a static lifetime.
fn register_function(name: &str, function: impl Callable) -> &'static str {
    let name = check_job_name(name);
    Function::register(name, None, function);
    name
}

/// Returns `name` with a static lifetime. Panics if it cannot name a job.
fn check_job_name(name: &str) -> &'static str {
    let is_valid_name = !name.is_empty() && !name.contains(char::is_whitespace);
    assert!(
        is_valid_name,
        "`{name}` cannot name a function; pass a non-empty name without whitespace"
    );
    name.to_owned().leak()
}
