//! The function whose small regression each tool has to detect.

use std::env;
use std::hint::black_box;

/// Runs a chain of `step_count` dependent multiplications. Every tool and every count has the same machine code.
#[inline(never)]
pub fn run_steps(step_count: u64) -> u64 {
    (0..black_box(step_count)).fold(1, |hash, step| {
        (hash ^ step)
            .wrapping_mul(0x9e37_79b9_7f4a_7c15)
            .rotate_left(17)
    })
}

/// Returns the number that ends this executable's name, so that a renamed copy acts as another build.
pub fn parse_step_count() -> u64 {
    let path = env::current_exe().expect("the executable has a path");
    let suffix = path
        .to_str()
        .and_then(|path| path.rsplit('-').next()?.parse().ok());
    suffix.expect("the executable's name must end in a step count, as in copy-1000")
}
