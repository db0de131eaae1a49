//! compio's files. The kernel owns the buffer while an operation is in flight, so each call moves
//! the buffer into the operation and gets it back on completion.

use std::{io, mem};

use compio::BufResult;
use compio::buf::{IntoInner, IoBuf};
use compio::fs::OpenOptions;
use compio::io::{AsyncReadAtExt, AsyncWriteAtExt};
use compio::runtime::Runtime;
use runoff_workload::data_file::{Access, Block};
use runoff_workload::local::File;
use runoff_workload::pool;

pub struct FileAdapter(compio::fs::File, Block);

impl File for FileAdapter {
    async fn open(access: &Access) -> io::Result<Self> {
        if pool::is_apart() && Runtime::with_current(|runtime| runtime.driver_type().is_polling()) {
            let reason = "with driver=polling its blocking pool cannot be moved off the worker's CPU, unlike the other pools";
            return Err(io::Error::new(io::ErrorKind::Unsupported, reason));
        }
        let mut options = OpenOptions::new();
        options.read(true).write(true).custom_flags(access.flags());
        Ok(Self(
            options.open(&access.path).await?,
            Block::new(access.block),
        ))
    }

    async fn read_at(&mut self, offset: u64) -> io::Result<&[u8]> {
        let slice = mem::take(&mut self.1.bytes).slice(self.1.range.clone());
        let read_result;
        BufResult(read_result, self.1.bytes) =
            self.0.read_exact_at(slice, offset).await.into_inner();
        read_result.map(|()| &*self.1.as_mut())
    }

    async fn write_at(&mut self, offset: u64, fill: impl FnOnce(&mut [u8])) -> io::Result<()> {
        fill(self.1.as_mut());
        let slice = mem::take(&mut self.1.bytes).slice(self.1.range.clone());
        let write_result;
        BufResult(write_result, self.1.bytes) =
            self.0.write_all_at(slice, offset).await.into_inner();
        write_result
    }

    async fn write_bytes(&mut self, offset: u64, bytes: Vec<u8>) -> io::Result<Vec<u8>> {
        let BufResult(write_result, bytes) = self.0.write_all_at(bytes, offset).await;
        write_result.map(|()| bytes)
    }

    fn sync(&mut self) -> impl Future<Output = io::Result<()>> {
        self.0.sync_data()
    }
}
