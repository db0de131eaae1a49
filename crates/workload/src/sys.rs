//! This crate's Linux-specific system calls. Each has a fallback, so that the crate builds on other
//! systems.

use std::fs::File;
use std::io::{self, Seek};

pub use imp::{
    DIRECT_IO_FLAG, deallocate_prefix, evict_from_page_cache, load_into_page_cache,
    pin_current_thread, pin_io_uring_threads, pin_process, pin_thread, prefer_huge_pages,
};

/// Whether [`pin_current_thread`] has any effect on this system.
pub const SUPPORTS_CPU_AFFINITY: bool = cfg!(target_os = "linux");

fn read_whole_file(mut file: &File) -> anyhow::Result<()> {
    file.rewind()?;
    io::copy(&mut file, &mut File::create("/dev/null")?)?;
    Ok(())
}

#[cfg(target_os = "linux")]
mod imp {
    use std::fs::File;

    use anyhow::{Context, Result};
    use nix::errno::Errno;
    use nix::fcntl::{FallocateFlags, OFlag, PosixFadviseAdvice, fallocate, posix_fadvise};
    use nix::sched::{CpuSet, sched_setaffinity};
    use nix::sys::resource::{UsageWho, getrusage};
    use nix::unistd::Pid;

    /// The flag that opens a file for direct I/O.
    pub const DIRECT_IO_FLAG: i32 = OFlag::O_DIRECT.bits();

    /// Restricts the calling thread, and threads that it spawns later, to `cpus`.
    pub fn pin_current_thread(cpus: &[usize]) -> Result<()> {
        pin_thread(0, cpus)
    }

    /// Restricts the thread `thread_id` to `cpus`.
    pub fn pin_thread(thread_id: i32, cpus: &[usize]) -> Result<()> {
        set_affinity(Pid::from_raw(thread_id), cpus).context("cannot set the CPU affinity")
    }

    /// Restricts every thread of this process to `cpus`. A user's `main` may already have started a
    /// thread that a runtime relies on, such as smol's reactor, which would otherwise run on an
    /// extra CPU.
    pub fn pin_process(cpus: &[usize]) -> Result<()> {
        pin_current_thread(cpus)?;
        for thread in std::fs::read_dir("/proc/self/task")? {
            let thread_id = thread?.file_name().to_string_lossy().parse()?;
            match set_affinity(Pid::from_raw(thread_id), cpus) {
                // The thread has exited since it was listed.
                Err(Errno::ESRCH) => {}
                result => result.context("cannot set the CPU affinity")?,
            }
        }
        Ok(())
    }

    /// Restricts the io_uring worker threads of the calling thread's rings to `cpus`.
    #[allow(
        unsafe_code,
        reason = "nix and io-uring use different types for a CPU set"
    )]
    pub fn pin_io_uring_threads(cpus: &[usize]) -> Result<()> {
        // SAFETY: nix's `CpuSet` is a transparent wrapper of `cpu_set_t`, which is a plain bit
        // mask.
        let set: nix::libc::cpu_set_t = unsafe { std::mem::transmute(create_cpu_set(cpus)?) };
        // The kernel keeps io_uring workers per thread, not per ring, so any ring works.
        match io_uring::IoUring::new(1)?
            .submitter()
            .register_iowq_aff(&set)
        {
            // Linux before 5.14 cannot set their affinity.
            Err(error) if error.raw_os_error() == Some(nix::libc::EINVAL) => Ok(()),
            result => result.context("cannot set the CPU affinity of io_uring's threads"),
        }
    }

    fn create_cpu_set(cpus: &[usize]) -> nix::Result<CpuSet> {
        let mut set = CpuSet::new();
        cpus.iter().try_for_each(|&cpu| set.set(cpu))?;
        Ok(set)
    }

    fn set_affinity(thread: Pid, cpus: &[usize]) -> nix::Result<()> {
        sched_setaffinity(thread, &create_cpu_set(cpus)?)
    }

    /// Requests huge pages for `memory`. The kernel may ignore the request.
    pub fn prefer_huge_pages(memory: &memmap2::MmapMut) {
        memory.advise(memmap2::Advice::HugePage).ok();
    }

    /// Loads all of `file` into the page cache. Some kernels reclaim pages that are idle for
    /// seconds. Reloading only those pages would fragment the cache, which made reads 40% slower,
    /// so a partly cached file is evicted and read again.
    pub fn load_into_page_cache(file: &File) -> Result<()> {
        let count_block_reads =
            || getrusage(UsageWho::RUSAGE_THREAD).map(|usage| usage.block_reads());
        let reads_before = count_block_reads()?;
        super::read_whole_file(file)?;
        if count_block_reads()? > reads_before {
            evict_from_page_cache(file)?;
            super::read_whole_file(file)?;
        }
        Ok(())
    }

    /// Deallocates the first `length` bytes of `file`, if the file system supports hole punching.
    pub fn deallocate_prefix(file: &File, length: u64) {
        let flags = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        fallocate(file, flags, 0, length as _).ok();
    }

    /// Evicts the clean pages of `file` from the page cache.
    pub fn evict_from_page_cache(file: &File) -> Result<()> {
        Ok(posix_fadvise(
            file,
            0,
            0,
            PosixFadviseAdvice::POSIX_FADV_DONTNEED,
        )?)
    }
}

#[cfg(not(target_os = "linux"))]
mod imp {
    use std::fs::File;

    use anyhow::{Result, bail};

    /// Unused: the harness reports direct I/O as unsupported on this system.
    pub const DIRECT_IO_FLAG: i32 = 0;

    /// Does nothing: the run is marked as unpinned.
    pub fn pin_current_thread(_cpus: &[usize]) -> Result<()> {
        Ok(())
    }

    /// Does nothing: the run is marked as unpinned.
    pub fn pin_process(_cpus: &[usize]) -> Result<()> {
        Ok(())
    }

    /// Does nothing: this system has no io_uring.
    pub fn pin_io_uring_threads(_cpus: &[usize]) -> Result<()> {
        Ok(())
    }

    /// Does nothing: the run is marked as unpinned.
    pub fn pin_thread(_thread_id: i32, _cpus: &[usize]) -> Result<()> {
        Ok(())
    }

    /// Does nothing: huge pages are requested only on Linux.
    pub fn prefer_huge_pages(_memory: &memmap2::MmapMut) {}

    /// Does nothing: hole punching requires Linux.
    pub fn deallocate_prefix(_file: &File, _length: u64) {}

    /// Reads all of `file`, so that it is cached.
    pub fn load_into_page_cache(file: &File) -> Result<()> {
        super::read_whole_file(file)
    }

    /// Always fails: eviction requires Linux.
    pub fn evict_from_page_cache(_file: &File) -> Result<()> {
        bail!("evicting a file from the page cache requires Linux")
    }
}
