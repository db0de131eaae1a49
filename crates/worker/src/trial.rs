//! The trial process. Its main thread handles requests and reads the counters, and all other threads
//! belong to the runtime, so that the main thread's usage can be excluded from the metrics.

use std::net::SocketAddr;
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, anyhow};
use itertools::Itertools;
use runoff_protocol::os::diagnose_io_uring;
use runoff_protocol::pipe::{read_request, send_response};
use runoff_protocol::{
    BodyVariant, Counter, JobInfo, JobTable, PRELOADED_VARIABLE, ReadyResponse, Sample,
    StartRequest, TaskSpan, TaskState, TaskTrace, TrialRequest,
};
use runoff_workload::body::{BODY_SETTING, IMPLEMENTATION, NATIVE_BODY};
use runoff_workload::{
    Case, EntryPoint, Kind, Method, Params, Plan, Primary, SampleCompletion, TrialState,
    Unsupported, Value, pool, socket, sys, trace,
};

use crate::affinity::{AffinityGuard, ThreadStats};
use crate::usage::ResourceUsage;
use crate::{counting, os};

/// The time that workers need to go to sleep. The kernel updates a running thread's CPU time
/// only at its next tick, which can be a fifth of a trial away.
const SETTLE_TIME: Duration = Duration::from_micros(200);

/// The same after a sample on one CPU, where no worker is still running while the main thread is.
const SINGLE_CPU_SETTLE_TIME: Duration = Duration::from_micros(70);

/// The time that the tasks of a [`TrialRequest::Hold`] get to reach their sleep.
const IDLE_SETTLE_TIME: Duration = Duration::from_millis(2);
/// The time over which their idle CPU usage is then measured.
const IDLE_MEASUREMENT_TIME: Duration = Duration::from_millis(10);

/// A trial whose runtime has not started yet.
struct PreparedTrial<'a> {
    state: &'static TrialState,
    entry_point: EntryPoint,
    /// For a server, the address of each root task.
    addresses: Vec<SocketAddr>,
    job: &'a JobInfo,
    case: Case,
    plan: Plan,
}

/// Starts the runtime, and handles the harness's requests until it closes stdin.
pub fn serve_requests(job_table: JobTable<'_>) -> Result<()> {
    let Some(request) = read_request::<StartRequest>()? else {
        return Ok(());
    };
    let is_counting = request.is_counting;
    let PreparedTrial {
        state,
        entry_point,
        addresses,
        job,
        case,
        plan,
    } = prepare_trial(job_table, request)?;
    if is_counting {
        counting::start_listener();
    }
    let measures_memory = plan.primary == Primary::MemoryPerOp;
    // A job that runs once cannot be timed as two subsamples, so it is split by its operation count.
    let operation_count =
        matches!(plan.method, Method::Once).then(|| (job.compute_expected_proof)(&case).ops);
    let (startup_sample, _) = measure_sample(state, || {
        let create_stop_error = || anyhow!("the runtime stopped");
        let run_runtime = move || {
            is_counting.then(counting::install_filter).transpose()?;
            entry_point(state)
        };
        thread::spawn(move || {
            state.report_failure(run_runtime().err().unwrap_or_else(create_stop_error))
        });
        state.wait_for_roots()
    })?;
    let read_memory_if_measured = || measures_memory.then(read_memory).transpose();
    let mut previous_usage = ResourceUsage::read_current()?;
    let initial_memory = read_memory_if_measured()?;
    let certificate = state.get_certificate();
    send_response(ReadyResponse {
        addresses,
        certificate,
    })?;
    while let Some(request) = read_request()? {
        send_response(match request {
            TrialRequest::Run {
                batch_count,
                records_latency,
            } => run_batches(state, batch_count, records_latency, operation_count)?,
            TrialRequest::Hold => measure_idle_tasks(state)?,
            TrialRequest::Trace => trace_batch(state)?,
            TrialRequest::Startup => startup_sample.clone(),
            TrialRequest::Mark => {
                state.wait_for_roots()?;
                let usage = read_settled_usage(SETTLE_TIME)?;
                let memory = read_memory_if_measured()?;
                let mut sample = usage.compute_delta(&previous_usage);
                previous_usage = usage;
                sample.server_errors = state.take_server_errors();
                if let Some(record_count) = state.verify_stored_requests()? {
                    sample = sample.with_counter(Counter::StoredRecords, Some(record_count));
                    // Reading the records back must not count towards the next period.
                    previous_usage = read_settled_usage(SETTLE_TIME)?;
                }
                let growth = memory
                    .zip(initial_memory)
                    .map(|(current, initial)| current.saturating_sub(initial));
                sample.with_counter(Counter::MemoryGrowth, growth)
            }
        })?;
    }
    os::release_ring_buffers();
    Ok(())
}

/// Performs every step that precedes the start of the runtime.
fn prepare_trial(job_table: JobTable<'_>, mut request: StartRequest) -> Result<PreparedTrial<'_>> {
    let job = find_by_name("job", &request.job, job_table.jobs, |job| job.about.name)?;
    let facts = find_by_name("runtime", &request.runtime, job_table.runtimes, |facts| {
        facts.name
    })?;
    let is_native =
        request.setup.settings.0.get(BODY_SETTING.name) == Some(&Value::Word(NATIVE_BODY.into()));
    let variant = match request.case.params.0.get(IMPLEMENTATION) {
        Some(Value::Word(name)) => job.find_implementation(name).map_err(Unsupported)?,
        _ if is_native => BodyVariant::Native,
        _ => BodyVariant::Default,
    };
    let entry_point = job_table
        .find_entry_point(job, facts, variant)
        .map_err(|reason| Unsupported(reason.into()))?;
    // The harness of another build may know neither this runtime's limits nor all of its settings.
    job.add_default_params(&mut request.case)?;
    request.case.job = request.job;
    let case = request.case.clone();
    let plan = (job.create_plan)(&case)?;
    if env::var_os(PRELOADED_VARIABLE).is_some() && !os::is_malloc_replaced() {
        let reason = "the library did not replace malloc; pass one that is built for LD_PRELOAD on this machine";
        return Err(Unsupported(reason.into()).into());
    }
    let get_setting = |name: &str| Some(Kind::FLAG.show(request.setup.settings.0.get(name)?));
    let find_io_uring_error = || {
        facts
            .needs_io_uring(get_setting)
            .then(diagnose_io_uring)
            .flatten()
    };
    if let Some(reason) = plan.needs.beyond(facts).or_else(find_io_uring_error) {
        return Err(Unsupported(reason).into());
    }
    for (name, default) in Params::defaults(facts.settings)?.0 {
        request.setup.settings.0.entry(name).or_insert(default);
    }
    // No thread has started yet, so the runtime's helper threads inherit the affinity mask too.
    sys::pin_process(&request.setup.cpus)?;
    request.pool_cpus.into_iter().for_each(pool::give);
    if plan.primary == Primary::MemoryPerOp {
        os::disable_huge_pages()?;
    }
    if matches!(plan.method, Method::Startup) {
        os::prefault_executable()?;
    } else {
        os::register_memory_barriers();
    }
    let (sockets, addresses) = match &plan.method {
        Method::Served(traffic) => socket::bind_root_sockets(
            &traffic.protocol,
            request.case.workers,
            request.listen_address,
            request.shares_port,
        )?,
        _ => Default::default(),
    };
    let state = TrialState::new_leaked(request.case, request.setup, sockets);
    if request.shares_port {
        state.allow_external_clients();
    }
    Ok(PreparedTrial {
        state,
        entry_point,
        addresses,
        job,
        case,
        plan,
    })
}

/// Finds the item called `name`, preferring an exact match to one in another letter case. `kind` names
/// the type of the items in the error.
fn find_by_name<'a, T>(
    kind: &str,
    name: &str,
    items: &'a [T],
    get_name: fn(&T) -> &str,
) -> Result<&'a T> {
    let name = name.trim();
    let exact_match = items.iter().find(|item| get_name(item) == name);
    exact_match
        .or_else(|| {
            items
                .iter()
                .find(|item| get_name(item).eq_ignore_ascii_case(name))
        })
        .with_context(|| {
            let names = items.iter().map(get_name).join(", ");
            format!("unknown {kind} `{name}`. Choose from: {names}")
        })
}

/// Returns this process's anonymous memory, in bytes.
fn read_memory() -> Result<u64> {
    Ok(os::read_anonymous_memory().ok_or(Unsupported("measuring memory needs Linux".into()))?)
}

fn read_settled_usage(settle_time: Duration) -> Result<ResourceUsage> {
    thread::sleep(settle_time);
    ResourceUsage::read_current()
}

/// Calls `run_sample`, and reads the resource usage before and after it.
fn measure_sample(
    state: &TrialState,
    run_sample: impl FnOnce() -> Result<SampleCompletion>,
) -> Result<(Sample, SampleCompletion)> {
    // The previous sample ended with the same wait, so the workers are already asleep.
    let usage_before = ResourceUsage::read_current()?;
    let outcome = run_sample()?;
    let settle_time = match state.setup.cpus.len() == 1 && !pool::is_apart() {
        true => SINGLE_CPU_SETTLE_TIME,
        false => SETTLE_TIME,
    };
    let sample = Sample {
        elapsed_ns: outcome.elapsed.as_nanos() as u64,
        ops: outcome.proof.ops,
        checksum: outcome.proof.checksum,
        failed_ops: state.take_failure_count(),
        ..read_settled_usage(settle_time)?.compute_delta(&usage_before)
    };
    Ok((sample, outcome))
}

fn run_batches(
    state: &TrialState,
    batch_count: u64,
    records_latency: bool,
    operation_count: Option<u64>,
) -> Result<Sample> {
    let preparation_start = Instant::now();
    state.prepare_sample(batch_count);
    let preparation_ns = preparation_start.elapsed().as_nanos() as u64;
    let cpus = &state.setup.cpus;
    // A single worker cannot share its CPU with another worker.
    let list_threads = || (cpus.len() > 1).then(os::list_other_threads).flatten();
    let threads_before = list_threads();
    // The gate's own system calls would be counted.
    let is_gated = cpus.len() > 1 && !counting::is_active();
    // The workers cannot be identified before the first sample. That sample may also start long-lived
    // threads, which would inherit an affinity mask of one CPU.
    let known_threads = threads_before
        .as_ref()
        .filter(|_| state.has_started_sampling());
    let affinity_guard = known_threads.map(|threads| AffinityGuard::pin_workers(threads, cpus));
    let (sample, _) = measure_sample(state, || {
        if is_gated {
            state.start_gate.close();
        }
        state.start_sample(batch_count, records_latency, operation_count);
        if is_gated {
            state.start_gate.wait_for_arrivals(cpus.len());
        }
        drop(affinity_guard);
        state.start_gate.open();
        state.wait_for_roots()
    })?;
    let sum_wait_times = |threads: Vec<ThreadStats>| {
        threads
            .iter()
            .map(|thread| thread.wait_time_ns)
            .sum::<u64>()
    };
    let wait_time_ns = list_threads()
        .map(sum_wait_times)
        .zip(threads_before.map(sum_wait_times))
        .map(|(after, before)| after.saturating_sub(before));
    let gate_cpu_ns = state.start_gate.take_waiting_cpu_time().as_nanos() as u64;
    let cpu_ns = (sample.get_counter(Counter::CpuNs))
        .map(|cpu_ns| (cpu_ns as u64).saturating_sub(gate_cpu_ns));
    let sample = sample
        .with_counter(Counter::PreparationNs, Some(preparation_ns))
        .with_counter(Counter::RunQueueWaitNs, wait_time_ns)
        .with_counter(Counter::CpuNs, cpu_ns);
    let [first_half, second_half] = state.verify_and_take_latencies()?;
    let sample = sample.with_counter(
        Counter::Drift,
        second_half.compute_median_ratio(&first_half),
    );
    let latencies = [first_half, second_half].into_iter().sum();
    Ok(Sample {
        latencies,
        ..sample
    })
}

fn trace_batch(state: &TrialState) -> Result<Sample> {
    state.prepare_sample(1);
    trace::start();
    let (mut sample, outcome) = measure_sample(state, || {
        state.start_sample(1, false, None);
        state.wait_for_roots()
    })?;
    let start_time = outcome.started.context("no root started")?;
    let (tracks, is_truncated) = trace::finish(start_time + outcome.elapsed);
    let convert_span = |(state, start, end): (trace::State, Instant, Instant)| {
        let state = match state {
            trace::State::Running(thread) => TaskState::Running(thread),
            trace::State::Ready => TaskState::Ready,
            trace::State::Waiting => TaskState::Waiting,
        };
        let [start_ns, end_ns] = [start, end].map(|time| (time - start_time).as_nanos() as u64);
        TaskSpan(state, start_ns, end_ns)
    };
    let convert_track = |(name, spans): trace::Track| TaskTrace {
        name,
        spans: spans.into_iter().map(convert_span).collect(),
    };
    sample.task_traces = tracks.into_iter().map(convert_track).collect();
    sample.is_trace_truncated = is_truncated;
    Ok(sample)
}

/// Runs one batch, and measures the memory and CPU time that its sleeping tasks use.
fn measure_idle_tasks(state: &TrialState) -> Result<Sample> {
    state.prepare_sample(1);
    let memory_before = read_memory()?;
    let sample = run_batches(state, 1, false, None)?;
    thread::sleep(IDLE_SETTLE_TIME);
    let usage_before = ResourceUsage::read_current()?;
    let idle_start = Instant::now();
    thread::sleep(IDLE_MEASUREMENT_TIME);
    let cpu_ns = ResourceUsage::read_current()?
        .compute_delta(&usage_before)
        .get_counter(Counter::CpuNs);
    let idle_cpu = cpu_ns.map(|cpu_ns| cpu_ns / idle_start.elapsed().as_nanos() as f64);
    state.verify_and_take_latencies()?;
    let growth = read_memory()?.saturating_sub(memory_before);
    Ok(sample
        .with_counter(Counter::MemoryGrowth, Some(growth))
        .with_counter(Counter::IdleCpu, idle_cpu))
}
