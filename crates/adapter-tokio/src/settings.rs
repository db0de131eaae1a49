//! tokio's tunable settings, and the functions that build a runtime with them.

use std::io;
use std::panic::panic_any;
use std::sync::atomic::Ordering::Relaxed;

use runoff_workload::{Kind, PIN, Param, Setup, Unsupported};
use tokio::runtime::Builder;

use crate::file::READS_ON_RING;

/// The settings and the tuning candidates of the work-stealing runtime.
pub use unstable::{CANDIDATES, SETTINGS};

pub const LOCAL_SETTINGS: &[Param] = &[
    EVENT_INTERVAL,
    GLOBAL_QUEUE_INTERVAL,
    BLOCKING_THREADS,
    IO_EVENTS,
    BUSY_IO_EVENTS,
    FILES,
    PIN,
];
pub const LOCAL_CANDIDATES: &[&str] = &[
    SHORT_EVENT_INTERVAL,
    LONG_EVENT_INTERVAL,
    SHORT_GLOBAL_QUEUE_INTERVAL,
];

/// A numeric setting for which 0 selects tokio's default.
const fn define_count_setting(name: &'static str, description: &'static str) -> Param {
    Param::new(name, Kind::Count("0", "1M"), "0", description)
}

const EVENT_INTERVAL: Param = define_count_setting(
    "event_interval",
    "polls between checks for I/O; 0 is tokio's default",
);
const GLOBAL_QUEUE_INTERVAL: Param = define_count_setting(
    "global_queue_interval",
    "polls between checks of the global queue; 0 is tokio's default",
);
const BLOCKING_THREADS: Param = define_count_setting(
    "blocking_threads",
    "the maximum number of blocking threads; 0 is tokio's default",
);

const IO_EVENTS: Param = define_count_setting(
    "io_events",
    "the maximum number of I/O events per check; 0 is tokio's default",
);

const BUSY_IO_EVENTS: Param = define_count_setting(
    "busy_io_events",
    "the same for a check while tasks are ready; 0 is tokio's default",
);
const FILES: Param = Param::new(
    "files",
    Kind::Choice(&["pool", "io_uring"]),
    "pool",
    "whether files are read on the blocking pool, or on io_uring, which needs a build with tokio_unstable",
);

/// The methods that only some versions or builds of tokio have. Where `Builder` has one, its own method is called.
#[allow(
    dead_code,
    reason = "which are used depends on the version and the features of tokio"
)]
trait MissingMethods {
    fn max_io_events_per_busy_tick(&mut self, _: usize) -> &mut Self {
        panic_any(Unsupported(
            "this version of tokio has no max_io_events_per_busy_tick".into(),
        ))
    }

    fn enable_io_uring(&mut self) -> &mut Self {
        let reason = "files=io_uring needs another build: RUSTFLAGS='--cfg tokio_unstable' cargo build --release -p runoff -p runoff-adapter-tokio --features tokio/io-uring";
        panic_any(Unsupported(reason.into()))
    }
}

impl MissingMethods for Builder {}

#[cfg(tokio_unstable)]
mod unstable {
    use super::*;

    const fn define_flag_setting(
        name: &'static str,
        default: &'static str,
        description: &'static str,
    ) -> Param {
        Param::new(name, Kind::FLAG, default, description)
    }

    const LIFO_SLOT: Param = define_flag_setting(
        "lifo_slot",
        "yes",
        "whether a task that was just woken runs next",
    );
    const ALT_TIMER: Param =
        define_flag_setting("alt_timer", "no", "whether each worker has its own timers");
    const EAGER_HANDOFF: Param = define_flag_setting(
        "eager_handoff",
        "no",
        "whether a worker hands off the I/O driver before it polls tasks",
    );

    pub const SETTINGS: &[Param] = &[
        EVENT_INTERVAL,
        GLOBAL_QUEUE_INTERVAL,
        BLOCKING_THREADS,
        IO_EVENTS,
        BUSY_IO_EVENTS,
        FILES,
        LIFO_SLOT,
        ALT_TIMER,
        EAGER_HANDOFF,
    ];
    pub const CANDIDATES: &[&str] = &[
        SHORT_EVENT_INTERVAL,
        LONG_EVENT_INTERVAL,
        SHORT_GLOBAL_QUEUE_INTERVAL,
        "lifo_slot=no",
        "alt_timer=yes",
        "eager_handoff=yes",
    ];

    pub fn apply_settings(builder: &mut Builder, setup: &Setup) {
        let is_enabled = |param: Param| setup.settings.flag(param.name);
        (!is_enabled(LIFO_SLOT)).then(|| builder.disable_lifo_slot());
        is_enabled(ALT_TIMER).then(|| builder.enable_alt_timer());
        is_enabled(EAGER_HANDOFF).then(|| builder.enable_eager_driver_handoff());
    }
}

/// Without `--cfg tokio_unstable`, the work-stealing runtime has no settings of its own.
#[cfg(not(tokio_unstable))]
mod unstable {
    use super::*;

    pub const SETTINGS: &[Param] = &[
        EVENT_INTERVAL,
        GLOBAL_QUEUE_INTERVAL,
        BLOCKING_THREADS,
        IO_EVENTS,
        BUSY_IO_EVENTS,
        FILES,
    ];
    pub const CANDIDATES: &[&str] = &[
        SHORT_EVENT_INTERVAL,
        LONG_EVENT_INTERVAL,
        SHORT_GLOBAL_QUEUE_INTERVAL,
    ];

    pub fn apply_settings(_: &mut Builder, _: &Setup) {}
}

const SHORT_EVENT_INTERVAL: &str = "event_interval=7";
const LONG_EVENT_INTERVAL: &str = "event_interval=511";
const SHORT_GLOBAL_QUEUE_INTERVAL: &str = "global_queue_interval=2";

pub fn build_runtime(builder: &mut Builder, setup: &Setup) -> io::Result<tokio::runtime::Runtime> {
    let get_override =
        |param: Param| Some(setup.settings.number(param.name) as u32).filter(|&value| value > 0);
    get_override(EVENT_INTERVAL).map(|poll_count| builder.event_interval(poll_count));
    get_override(GLOBAL_QUEUE_INTERVAL).map(|poll_count| builder.global_queue_interval(poll_count));
    get_override(BLOCKING_THREADS)
        .map(|thread_count| builder.max_blocking_threads(thread_count as usize));
    get_override(IO_EVENTS).map(|event_count| builder.max_io_events_per_tick(event_count as usize));
    get_override(BUSY_IO_EVENTS)
        .map(|event_count| builder.max_io_events_per_busy_tick(event_count as usize));
    if setup.settings.word(FILES.name) == "io_uring" {
        builder.enable_io_uring();
        READS_ON_RING.store(true, Relaxed);
    }
    builder.enable_all().build()
}

pub fn build_multi_thread_runtime(setup: &Setup) -> io::Result<tokio::runtime::Runtime> {
    let mut builder = Builder::new_multi_thread();
    unstable::apply_settings(builder.worker_threads(setup.workers()), setup);
    build_runtime(&mut builder, setup)
}
