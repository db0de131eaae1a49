//! monoio's files. The kernel owns the buffer while an operation is in flight, so each call moves
//! the buffer into the operation and gets it back on completion.

use std::{io, mem};

use monoio::buf::{IoBuf, IoBufMut};
use runoff_workload::data_file::{Access, Block};
use runoff_workload::local::File;

pub struct FileAdapter(monoio::fs::File, Block);

impl File for FileAdapter {
    async fn open(access: &Access) -> io::Result<Self> {
        let file = monoio::fs::File::from_std(access.open()?)?;
        Ok(Self(file, Block::new(access.block)))
    }

    async fn read_at(&mut self, offset: u64) -> io::Result<&[u8]> {
        let Self(file, block) = self;
        let slice = mem::take(&mut block.bytes).slice_mut(block.range.clone());
        let (read_result, slice) = file.read_exact_at(slice, offset).await;
        block.bytes = slice.into_inner();
        read_result.map(|()| &*block.as_mut())
    }

    async fn write_at(&mut self, offset: u64, fill: impl FnOnce(&mut [u8])) -> io::Result<()> {
        let Self(file, block) = self;
        fill(block.as_mut());
        let slice = mem::take(&mut block.bytes).slice(block.range.clone());
        let (write_result, slice) = file.write_all_at(slice, offset).await;
        block.bytes = slice.into_inner();
        write_result
    }

    async fn write_bytes(&mut self, offset: u64, bytes: Vec<u8>) -> io::Result<Vec<u8>> {
        let (write_result, bytes) = self.0.write_all_at(bytes, offset).await;
        write_result.map(|()| bytes)
    }

    fn sync(&mut self) -> impl Future<Output = io::Result<()>> {
        self.0.sync_data()
    }
}
