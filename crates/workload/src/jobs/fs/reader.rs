//! The body of the read jobs, which differ only in their access order.

use std::marker::PhantomData;
use std::ops::Range;

use super::layout::{BlockLayout, FileJobSpec, compute_signature};
use crate::data_file::Use;
use crate::{About, Case, Category, Job, Plan, Proof, Result, Root, job, pool};

pub struct FileReader<P>(BlockLayout, PhantomData<P>);

impl<P: FileJobSpec> Job for FileReader<P> {
    const REVISION: u32 = P::REVISION;
    const ABOUT: About = P::ABOUT;
    const CATEGORY: Option<Category> = Some(Category::Files);

    fn new(case: &Case) -> Result<Self> {
        Ok(Self(
            BlockLayout::new(case, P::ORDER).prepare_page_cache()?,
            PhantomData,
        ))
    }

    fn plan(case: &Case) -> Result<Plan> {
        BlockLayout::new(case, P::ORDER).create_plan(case, Use::Read)
    }

    fn expected(case: &Case) -> Proof {
        BlockLayout::new(case, P::ORDER).count_operations()
    }

    fn varying_checksum(case: &Case, batches: Range<u64>) -> u64 {
        BlockLayout::new(case, P::ORDER).compute_read_checksum(batches)
    }

    fn after_lap(&self) -> Result<()> {
        self.0.restore_cold_cache()
    }
}

job!({
    async fn read_blocks<R: Runtime>(layout: &'static BlockLayout, root: Root) -> Result<()> {
        pool::include_io_uring(&R::FACTS)?;
        let stopwatch = root.stopwatch();
        let mut crew = Crew::<R>::new(&root);
        for task_index in layout.list_task_indices(root.index()) {
            crew.hire(|mut member| async move {
                let mut file = R::File::open(&layout.access).await?;
                while let Some(batch) = member.next_batch().await {
                    for step in 0..layout.operations_per_task {
                        let started = stopwatch.start();
                        let block = file
                            .read_at(layout.compute_offset(task_index, batch, step))
                            .await?;
                        stopwatch.stop(started);
                        member.prove(1, compute_signature(block));
                    }
                }
                Ok(())
            });
        }
        crew.work(root).await
    }

    impl<P: FileJobSpec> Work for FileReader<P> {
        async fn run<R: Runtime>(&'static self, root: Root) -> Result<()> {
            read_blocks::<R>(&self.0, root).await
        }
    }
});
