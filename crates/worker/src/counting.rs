//! Counts system calls and allocations, in a trial that is not timed. No privilege is needed: a seccomp
//! filter forwards each call to a listener thread of this process, which counts it and lets it continue.
#![allow(
    unsafe_code,
    reason = "no library offers seccomp's notifications without a C dependency"
)]

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU64};
use std::sync::{LazyLock, mpsc};
use std::time::Duration;
use std::{array, mem, thread};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::libc;
use nix::sys::prctl;
use runoff_protocol::{Counter, Sample};
use syscalls::Sysno;

/// An upper bound on system call numbers.
const SYSCALL_LIMIT: usize = 1024;
/// Makes the kernel alternate the caller and the listener on one CPU, which halves the delay.
const SYNC_WAKE_UP: libc::c_ulong = 1;
/// How often the listener thread checks whether the filter is installed.
const FILTER_POLL_INTERVAL: Duration = Duration::from_micros(100);

static SYSCALL_COUNTS: [AtomicU64; SYSCALL_LIMIT] = [const { AtomicU64::new(0) }; SYSCALL_LIMIT];
/// The filter's notification descriptor, or -1 until it is installed. Sending it through a channel would
/// make a system call, which the listener could not yet handle.
static LISTENER_FD: AtomicI32 = AtomicI32::new(-1);

/// Whether this process counts its system calls.
pub fn is_active() -> bool {
    LISTENER_FD.load(Relaxed) >= 0
}

/// Starts the listener thread. It must be running before [`install_filter`] is called.
pub fn start_listener() {
    let (started_sender, started_receiver) = mpsc::channel();
    thread::spawn(move || {
        started_sender.send(()).ok();
        while LISTENER_FD.load(Relaxed) < 0 {
            thread::sleep(FILTER_POLL_INTERVAL);
        }
        count_notifications(LISTENER_FD.load(Relaxed));
    });
    started_receiver.recv().ok();
}

/// Starts counting the system calls of this thread, and of all threads and processes that it starts.
pub fn install_filter() -> Result<()> {
    prctl::set_no_new_privs()?;
    let mut instruction = libc::sock_filter {
        code: (libc::BPF_RET | libc::BPF_K) as u16,
        jt: 0,
        jf: 0,
        k: libc::SECCOMP_RET_USER_NOTIF,
    };
    let program = libc::sock_fprog {
        len: 1,
        filter: &raw mut instruction,
    };
    // SAFETY: `program` points to its one instruction, and the kernel copies both before it returns.
    let listener_fd = unsafe {
        libc::syscall(
            libc::SYS_seccomp,
            libc::SECCOMP_SET_MODE_FILTER,
            libc::SECCOMP_FILTER_FLAG_NEW_LISTENER,
            &raw const program,
        )
    };
    LISTENER_FD.store(
        Errno::result(listener_fd).context("cannot count system calls")? as i32,
        Relaxed,
    );
    Ok(())
}

/// The listener's loop. It must not allocate, because a blocked thread may hold the allocator's lock.
fn count_notifications(listener_fd: i32) {
    // SAFETY: the ioctl takes an integer and no pointer. It fails harmlessly on an older kernel.
    unsafe {
        libc::ioctl(
            listener_fd,
            libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS,
            SYNC_WAKE_UP,
        )
    };
    loop {
        // SAFETY: `seccomp_notif` holds only integers, and the kernel requires it to be zeroed.
        let mut notification: libc::seccomp_notif = unsafe { mem::zeroed() };
        // SAFETY: the ioctl writes one `seccomp_notif`.
        if unsafe {
            libc::ioctl(
                listener_fd,
                libc::SECCOMP_IOCTL_NOTIF_RECV,
                &raw mut notification,
            )
        } != 0
        {
            continue;
        }
        let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
        let response = libc::seccomp_notif_resp {
            id: notification.id,
            val: 0,
            error: 0,
            flags,
        };
        // SAFETY: the ioctl reads one `seccomp_notif_resp`.
        let send_status = unsafe {
            libc::ioctl(
                listener_fd,
                libc::SECCOMP_IOCTL_NOTIF_SEND,
                &raw const response,
            )
        };
        // The send fails for a call that was interrupted while blocked. It is counted when it restarts.
        if let Some(count) = SYSCALL_COUNTS
            .get(notification.data.nr as usize)
            .filter(|_| send_status == 0)
        {
            count.fetch_add(1, Relaxed);
        }
    }
}

#[derive(Clone, Copy)]
struct AllocationTotals {
    count: u64,
    bytes: u64,
}

/// The cumulative counts of system calls and allocations.
#[derive(Clone)]
pub struct CountSnapshot {
    /// Indexed by system call number.
    syscall_counts: Box<[u64; SYSCALL_LIMIT]>,
    /// `None` unless the library that counts allocations is preloaded.
    allocations: Option<AllocationTotals>,
}

impl CountSnapshot {
    /// Returns `None` unless system calls or allocations are being counted.
    pub fn read_current() -> Option<Self> {
        let allocations = read_allocation_totals();
        (LISTENER_FD.load(Relaxed) >= 0 || allocations.is_some()).then(|| Self {
            syscall_counts: Box::new(array::from_fn(|number| {
                SYSCALL_COUNTS[number].load(Relaxed)
            })),
            allocations,
        })
    }

    /// Returns a sample that holds only the counts since `before`.
    pub fn compute_delta(&self, before: &Self) -> Sample {
        let mut sample = Sample::default();
        let mut total_count = 0;
        for number in 0..SYSCALL_LIMIT {
            let count = self.syscall_counts[number] - before.syscall_counts[number];
            if count > 0 {
                let name =
                    Sysno::new(number).map_or(number.to_string(), |syscall| syscall.name().into());
                sample = sample.with_syscall_count(&name, count);
                total_count += count;
            }
        }
        let allocations = self.allocations.zip(before.allocations);
        sample
            .with_counter(Counter::Syscalls, Some(total_count))
            .with_counter(
                Counter::Allocations,
                allocations.map(|(now, before)| now.count - before.count),
            )
            .with_counter(
                Counter::AllocatedBytes,
                allocations.map(|(now, before)| now.bytes - before.bytes),
            )
    }
}

fn read_allocation_totals() -> Option<AllocationTotals> {
    // SAFETY: the symbol is an array of two 64-bit counters, in a library that is never unloaded and that
    // updates them only atomically. Without the library the pointer is null.
    static COUNTERS: LazyLock<Option<&[AtomicU64; 2]>> = LazyLock::new(|| unsafe {
        libc::dlsym(libc::RTLD_DEFAULT, c"runoff_allocated".as_ptr())
            .cast::<[AtomicU64; 2]>()
            .as_ref()
    });
    COUNTERS.map(|[count, bytes]| AllocationTotals {
        count: count.load(Relaxed),
        bytes: bytes.load(Relaxed),
    })
}
