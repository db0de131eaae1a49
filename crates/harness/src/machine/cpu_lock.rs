//! Mutual exclusion between runs that share CPUs. A run locks them for one round of one case at a time,
//! so that concurrent runs do not disturb each other's measurements.
//!
//! The locks are on the sysfs directory of each CPU. Every user can open these, and they need no creation
//! or clean-up.

use std::collections::BTreeSet;
use std::fs::{File, TryLockError};
use std::thread;
use std::time::Duration;

use runoff_protocol::interrupt::{self, Interrupted};
use runoff_results::CpuPlacement;

use crate::machine::os;

const DEFAULT_LOCK_DIRECTORY: &str = "/sys/devices/system/cpu";
/// Names another directory to lock. A CPU without a `cpuN` entry in that directory is not locked.
const LOCK_DIRECTORY_VARIABLE: &str = "RUNOFF_LOCK_DIRECTORY";
const RETRY_INTERVAL: Duration = Duration::from_millis(10);
/// The number of attempts between two look-ups of the lock's holder. A look-up takes CPU time from the
/// holder's trial.
const ATTEMPTS_PER_REPORT: usize = 100;

/// Exclusive use of a set of CPUs among the runs of runoff, until it is dropped.
#[derive(Default)]
pub struct CpuReservation(
    #[allow(dead_code, reason = "closing the files releases the locks")] Vec<File>,
);

impl CpuReservation {
    /// Waits until all CPUs of `placement` are locked. Meanwhile `report_wait` periodically receives a
    /// message that names the holder.
    pub fn lock_cpus(
        placement: &CpuPlacement,
        report_wait: &mut dyn FnMut(&str),
    ) -> Result<Self, Interrupted> {
        let cpus: BTreeSet<_> = placement.iter_cpus().collect();
        let directory = get_lock_directory();
        let iter_cpu_paths = || cpus.iter().map(|cpu| format_cpu_path(&directory, **cpu));
        let mut lock_path = |path: String| {
            let Ok(file) = File::open(path) else {
                return Ok(None);
            };
            for attempt in 0.. {
                let Err(TryLockError::WouldBlock) = file.try_lock() else {
                    break;
                };
                interrupt::check_signals()?;
                if attempt % ATTEMPTS_PER_REPORT == 0 {
                    let holder = iter_cpu_paths()
                        .chain([directory.clone()])
                        .find_map(os::describe_lock_holder);
                    let holder = holder.unwrap_or("a hidden process".into());
                    report_wait(&format!("waiting for another run on these CPUs: {holder}"));
                }
                thread::sleep(RETRY_INTERVAL);
            }
            Ok(Some(file))
        };
        // A run holds this lock while it waits for the CPUs. A run that has just released them needs it
        // too, and so cannot reacquire them ahead of the waiting run.
        let _queue_lock = lock_path(directory.clone())?;
        let locks = iter_cpu_paths().filter_map(|path| lock_path(path).transpose());
        locks.collect::<Result<_, _>>().map(Self)
    }
}

/// Whether another process has locked any of `cpus`.
pub fn is_any_cpu_locked(cpus: &BTreeSet<usize>) -> bool {
    let directory = get_lock_directory();
    (cpus.iter()).any(|&cpu| os::describe_lock_holder(format_cpu_path(&directory, cpu)).is_some())
}

fn get_lock_directory() -> String {
    std::env::var(LOCK_DIRECTORY_VARIABLE).unwrap_or(DEFAULT_LOCK_DIRECTORY.into())
}

fn format_cpu_path(directory: &str, cpu: usize) -> String {
    format!("{directory}/cpu{cpu}")
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    /// `lock_cpus` skips a path that cannot be opened, so a wrong default would disable locking silently.
    #[test]
    fn opens_default_lock_path_of_each_allowed_cpu() {
        let allowed_cpus = runoff_protocol::os::get_affinity(0);
        assert!(!allowed_cpus.is_empty());
        for cpu in allowed_cpus {
            let path = format_cpu_path(DEFAULT_LOCK_DIRECTORY, cpu);
            File::open(&path).expect(&path);
        }
    }
}
