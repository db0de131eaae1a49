//! Support for running fewer active roots than workers. The remaining workers get work only if the
//! runtime migrates tasks to them, as when a program spawns everything from one task.

use crate::{Case, Kind, Param, Plan, Proof, Result, Root};

pub const ROOTS: Param = Param::new(
    "roots",
    Kind::Roots,
    "all",
    "the number of roots that generate work; the other workers are used only through work \
     stealing",
);

/// Returns the number of roots that generate work, in a job with the `roots` parameter. They have
/// the lowest indices.
pub fn count_active_roots(case: &Case) -> usize {
    case.roots(ROOTS.name)
}

/// Creates the default plan for a job in which each active root has `tasks_per_root` concurrent
/// tasks.
pub fn create_plan(case: &Case, tasks_per_root: u64) -> Plan {
    let mut plan = Plan::repeated().tasks(tasks_per_root * count_active_roots(case) as u64);
    plan.needs.workers = count_active_roots(case);
    plan
}

/// Multiplies the `proof` of one root by the number of active roots.
pub fn scale_proof(case: &Case, proof: Proof) -> Proof {
    proof.times(count_active_roots(case) as u64)
}

/// Runs an inactive root. It finishes each sample immediately, which frees its worker.
pub async fn run_inactive_root(mut root: Root) -> Result<()> {
    loop {
        root.next_sample().await;
    }
}
