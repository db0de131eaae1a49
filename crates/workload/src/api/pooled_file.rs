//! File I/O for runtimes without a file API. Their users would run `pread` and `pwrite` on the
//! blocking pool; one shared implementation keeps that identical for all such runtimes.

use std::marker::PhantomData;
use std::os::unix::fs::FileExt;
use std::{fs, io};

use super::{File, MaybeSend, Runtime};
use crate::data_file::{Access, Block};
use crate::pool;

/// Positional file I/O on the blocking pool, for runtimes without a file API.
pub struct PooledFile<R> {
    /// The file and its buffer. `None` only while an operation is running on the pool.
    file_and_block: Option<(fs::File, Block)>,
    runtime: PhantomData<R>,
}

impl<R: Runtime> PooledFile<R> {
    async fn run_on_pool<T: Send + 'static>(
        &mut self,
        operation: impl FnOnce(&fs::File, &mut Block) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let mut file_and_block = self
            .file_and_block
            .take()
            .ok_or(io::ErrorKind::Interrupted)?;
        let work = move || {
            pool::enter(&R::FACTS);
            (
                operation(&file_and_block.0, &mut file_and_block.1),
                file_and_block,
            )
        };
        let (result, file_and_block) = R::blocking(work).await;
        self.file_and_block = Some(file_and_block);
        result
    }

    fn borrow_block(&mut self) -> io::Result<&mut [u8]> {
        let (_, block) = self
            .file_and_block
            .as_mut()
            .ok_or(io::ErrorKind::Interrupted)?;
        Ok(block.as_mut())
    }
}

impl<R: Runtime> File for PooledFile<R> {
    async fn open(access: &Access) -> io::Result<Self> {
        Ok(Self {
            file_and_block: Some((access.open()?, Block::new(access.block))),
            runtime: PhantomData,
        })
    }

    async fn read_at(&mut self, offset: u64) -> io::Result<&[u8]> {
        self.run_on_pool(move |file, block| file.read_exact_at(block.as_mut(), offset))
            .await?;
        Ok(self.borrow_block()?)
    }

    async fn write_at(
        &mut self,
        offset: u64,
        fill: impl FnOnce(&mut [u8]) + MaybeSend,
    ) -> io::Result<()> {
        fill(self.borrow_block()?);
        self.run_on_pool(move |file, block| file.write_all_at(block.as_mut(), offset))
            .await
    }

    async fn write_bytes(&mut self, offset: u64, bytes: Vec<u8>) -> io::Result<Vec<u8>> {
        self.run_on_pool(move |file, _| file.write_all_at(&bytes, offset).map(|()| bytes))
            .await
    }

    async fn sync(&mut self) -> io::Result<()> {
        self.run_on_pool(|file, _| file.sync_data()).await
    }
}
