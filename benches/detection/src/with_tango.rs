//! The function under tango-bench.

use runoff_detection::{parse_step_count, run_steps};
use tango_bench::{benchmark_fn, tango_benchmarks};

tango_benchmarks!([benchmark_fn("steps", |bencher| {
    let step_count = parse_step_count();
    bencher.iter(move || run_steps(step_count))
})]);
