//! The function under criterion.

use runoff_detection::{parse_step_count, run_steps};

fn main() {
    let step_count = parse_step_count();
    (criterion::Criterion::default().configure_from_args())
        .bench_function("steps", |bencher| bencher.iter(|| run_steps(step_count)));
}
