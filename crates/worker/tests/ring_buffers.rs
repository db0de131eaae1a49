//! Tests the release of io_uring buffers. The test is reported as ignored if io_uring is unavailable.

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};
use runoff_protocol::os::diagnose_io_uring;

fn main() -> ExitCode {
    let test = Trial::test("releases_registered_ring_buffers", || {
        #[cfg(target_os = "linux")]
        releases_registered_ring_buffers();
        Ok(())
    });
    let test = test.with_ignored_flag(diagnose_io_uring().is_some());
    libtest_mimic::run(&Arguments::from_args(), vec![test]).exit_code()
}

#[cfg(target_os = "linux")]
fn releases_registered_ring_buffers() {
    let ring = io_uring::IoUring::new(1).unwrap();
    // A ring accepts only one buffer table, so registration fails while it has one.
    let try_register_buffers = || ring.submitter().register_buffers_sparse(1).is_ok();
    assert!(try_register_buffers());
    assert!(!try_register_buffers());
    runoff_worker::release_ring_buffers();
    assert!(try_register_buffers());
}
