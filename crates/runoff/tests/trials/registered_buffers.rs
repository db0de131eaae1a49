//! glommio when the kernel rejects the registration of its buffers, in a process that already has a logger.

use libtest_mimic::Trial;
use nix::libc::{ENOMEM, SYS_io_uring_register};
use seccompiler::{SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompRule};

use crate::run_one_round;
use crate::support::{assert_contains, collect_tests, has_io_uring, run_with_denied_syscall};

const OPCODE_ARGUMENT_INDEX: u8 = 1;
const IORING_REGISTER_BUFFERS: u64 = 0;

pub fn list_tests() -> Vec<Trial> {
    collect_tests![direct_io_without_registered_buffers_is_unsupported if has_io_uring]
}

/// Root is exempt from the limit on locked memory, so a seccomp filter returns that limit's error.
fn direct_io_without_registered_buffers_is_unsupported() {
    let condition = SeccompCondition::new(
        OPCODE_ARGUMENT_INDEX,
        SeccompCmpArgLen::Dword,
        SeccompCmpOp::Eq,
        IORING_REGISTER_BUFFERS,
    );
    let rule = SeccompRule::new(vec![condition.unwrap()]).unwrap();
    let output = run_with_denied_syscall(SYS_io_uring_register, vec![rule], ENOMEM, || {
        run_one_round("test/files --set check=buffered --set check=direct --runtime glommio")
    });
    assert_eq!(output.read_column("status"), ["ok", "unsupported"]);
    assert_contains(&output.read_cells()[1]["reason"], "ulimit -l");
}
