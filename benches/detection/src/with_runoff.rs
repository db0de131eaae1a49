//! The baseline, an identical copy and 2% more work, as the subjects of one case.

use runoff::{Comparison, Runoff};
use runoff_detection::run_steps;

fn main() -> std::process::ExitCode {
    let comparison = Comparison::new("steps")
        .function("base", async |_| (), |(), ()| async { run_steps(1000) })
        .function("copy", async |_| (), |(), ()| async { run_steps(1000) })
        .function("more", async |_| (), |(), ()| async { run_steps(1020) });
    Runoff::new().compare(comparison).main()
}
