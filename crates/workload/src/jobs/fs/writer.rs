//! The body of the write jobs. The blocks of the last batch are verified after each sample.

use std::io;
use std::marker::PhantomData;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::ensure;

use super::layout::{AccessOrder, BlockLayout, FileJobSpec};
use crate::data_file::{Access, Block, Use};
use crate::{About, Case, Category, Job, Plan, Proof, Result, Root, job, mix, pool};

pub struct FileWriter<P> {
    layout: BlockLayout,
    /// Differs between trials, so that data from an earlier trial cannot pass verification.
    nonce: u64,
    /// The first batch since the file was last truncated.
    first_batch: AtomicU64,
    last_batch: AtomicU64,
    spec: PhantomData<P>,
}

impl<P> FileWriter<P> {
    /// Returns the number of `batch` relative to the last truncation.
    fn to_relative_batch(&self, batch: u64) -> u64 {
        batch - self.first_batch.load(Ordering::Relaxed)
    }

    fn fill_block(&self, batch: u64, offset: u64, block: &mut [u8]) {
        let word = mix(self.nonce ^ batch).wrapping_add(offset).to_le_bytes();
        block.as_chunks_mut().0.fill(word);
    }
}

/// Truncates a log to one header block, as real logs have. glommio requires it: it reads the start
/// of a file to detect whether the device supports polling, and treats an empty read as support.
fn reset_log(access: &Access) -> io::Result<()> {
    let file = access.open()?;
    file.set_len(0)?;
    file.write_all_at(Block::new(access.block).as_mut(), 0)?;
    file.sync_all()
}

impl<P: FileJobSpec> Job for FileWriter<P> {
    const REVISION: u32 = P::REVISION;
    const ABOUT: About = P::ABOUT;
    const CATEGORY: Option<Category> = Some(Category::Files);

    fn new(case: &Case) -> Result<Self> {
        let layout = BlockLayout::new(case, P::ORDER).prepare_page_cache()?;
        if P::ORDER == AccessOrder::Appending {
            reset_log(&layout.access)?;
        }
        Ok(Self {
            layout,
            nonce: u64::from(std::process::id()) << 32,
            first_batch: AtomicU64::new(0),
            last_batch: AtomicU64::new(0),
            spec: PhantomData,
        })
    }

    fn plan(case: &Case) -> Result<Plan> {
        let used = if P::ORDER == AccessOrder::Appending {
            Use::Append
        } else {
            Use::Overwrite
        };
        BlockLayout::new(case, P::ORDER).create_plan(case, used)
    }

    fn expected(case: &Case) -> Proof {
        BlockLayout::new(case, P::ORDER).count_operations()
    }

    fn after_lap(&self) -> Result<()> {
        let access = &self.layout.access;
        let batch = self.last_batch.load(Ordering::Relaxed);
        let file = access.open()?;
        let mut actual = Block::new(access.block);
        let mut expected = vec![0; access.block];
        for offset in self.layout.list_offsets(self.to_relative_batch(batch)) {
            file.read_exact_at(actual.as_mut(), offset)?;
            self.fill_block(batch, offset, &mut expected);
            ensure!(
                actual.as_mut() == expected,
                "a block does not hold what was written to it"
            );
        }
        // A log never wraps within a sample: overwriting blocks is cheaper than appending, and
        // truncation would be on the clock.
        let next_batch = self.to_relative_batch(batch) + 1;
        if !self
            .layout
            .list_offsets(next_batch)
            .all(|offset| self.layout.contains_offset(offset))
        {
            self.first_batch.store(batch + 1, Ordering::Relaxed);
            return Ok(reset_log(access)?);
        }
        // Otherwise the kernel would write the data back during another subject's trial.
        file.sync_data()?;
        self.layout.restore_cold_cache()
    }
}

job!({
    impl<P: FileJobSpec> Work for FileWriter<P> {
        async fn run<R: Runtime>(&'static self, root: Root) -> Result<()> {
            pool::include_io_uring(&R::FACTS)?;
            let (layout, stopwatch) = (&self.layout, root.stopwatch());
            let mut crew = Crew::<R>::new(&root);
            for task_index in layout.list_task_indices(root.index()) {
                crew.hire(|mut member| async move {
                    let mut file = R::File::open(&layout.access).await?;
                    while let Some(batch) = member.next_batch().await {
                        for step in 0..layout.operations_per_task {
                            let offset = layout.compute_offset(
                                task_index,
                                self.to_relative_batch(batch),
                                step,
                            );
                            let started = stopwatch.start();
                            file.write_at(offset, move |block| {
                                self.fill_block(batch, offset, block)
                            })
                            .await?;
                            if P::ORDER == AccessOrder::Appending {
                                file.sync().await?;
                            }
                            stopwatch.stop(started);
                            member.prove(1, 0);
                        }
                        if task_index == 0 {
                            self.last_batch.store(batch, Ordering::Relaxed);
                        }
                    }
                    Ok(())
                });
            }
            crew.work(root).await
        }
    }
});

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn resets_log_to_one_allocated_block() -> Result<()> {
        let file = tempfile::NamedTempFile::new()?;
        file.as_file().set_len(1 << 20)?;
        reset_log(&Access {
            path: file.path().into(),
            direct: false,
            block: 8192,
        })?;
        let metadata = file.as_file().metadata()?;
        assert!(metadata.len() == 8192 && metadata.blocks() > 0);
        Ok(())
    }
}
