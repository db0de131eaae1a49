//! The inputs and the body that the CPU jobs share. The body spawns one task per chunk of work.

use crate::jobs::roots::{count_active_roots, run_inactive_root};
use crate::{Kind, Param, Result, Root, job, mix};

/// Declares the `grain` parameter, the task size. It selects a fixed amount of work, which is the
/// same on every machine.
pub const fn declare_grain(default: &'static str) -> Param {
    let about = "the approximate CPU time of one task";
    Param::new("grain", Kind::Time("1us", "2ms"), default, about)
}

/// The vocabulary of [`generate_text`].
const WORDS: [&str; 16] = [
    "the", "task", "waits", "for", "a", "socket", "while", "another", "worker", "polls", "its",
    "queue", "and", "timers", "expire", "slowly",
];

/// Generates `length` bytes of lower-case words from `seed`, so that no corpus has to be shipped.
pub fn generate_text(seed: u64, length: usize) -> Vec<u8> {
    let word = |index: u64| WORDS[mix(seed.wrapping_add(index)) as usize % WORDS.len()];
    (0..)
        .flat_map(|index| word(index).bytes().chain(*b" "))
        .take(length)
        .collect()
}

/// A computation that is divided into chunks. It is called through `dyn`, so that every runtime
/// executes the same machine code.
pub trait Kernel: Sync {
    /// Returns the indices of the chunks that the active root `root_index` computes in each batch.
    fn list_chunks(&self, root_index: usize) -> Vec<usize>;

    /// Computes one `chunk`, and returns its contribution to the checksum.
    fn compute_chunk(&self, chunk: usize) -> u64;
}

job!({
    impl<K: Kernel + crate::Job> Work for K {
        async fn run<R: Runtime>(&'static self, mut root: Root) -> Result<()> {
            if root.index() >= count_active_roots(&root.trial_state().case) {
                return run_inactive_root(root).await;
            }
            let kernel: &'static dyn Kernel = std::hint::black_box(self);
            let chunks = kernel.list_chunks(root.index());
            let mut tasks = Vec::with_capacity(chunks.len());
            while root.next_batch().await.is_some() {
                for &chunk in &chunks {
                    tasks.push(R::spawn(async move { kernel.compute_chunk(chunk) }));
                }
                for task in tasks.drain(..) {
                    let checksum = R::join(task).await;
                    root.prove(1, checksum);
                }
            }
            Ok(())
        }
    }
});
