//! The function under divan.

use runoff_detection::{parse_step_count, run_steps};

#[divan::bench]
fn steps(bencher: divan::Bencher) {
    let step_count = parse_step_count();
    bencher.bench(|| run_steps(step_count));
}

fn main() {
    divan::main();
}
