//! glommio's files. It has one type for cached and one for direct I/O, and both allocate their
//! own buffers.

use std::io;

use glommio::io::{BufferedFile, DmaFile, OpenOptions, ReadResult};
use runoff_workload::data_file::Access;
use runoff_workload::local::File;

use crate::memlock;

enum GlommioFile {
    Buffered(BufferedFile),
    Direct(DmaFile),
}

pub struct FileAdapter {
    file: GlommioFile,
    block_size: usize,
    last_read: Option<ReadResult>,
}

impl FileAdapter {
    async fn submit_write(
        &self,
        offset: u64,
        length: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> io::Result<usize> {
        Ok(match &self.file {
            GlommioFile::Buffered(file) => {
                let mut buffer = vec![0; length];
                fill(&mut buffer);
                file.write_at(buffer, offset).await?
            }
            GlommioFile::Direct(file) => {
                let mut buffer = file.alloc_dma_buffer(length);
                fill(buffer.as_bytes_mut());
                file.write_at(buffer, offset).await?
            }
        })
    }

    /// glommio has consumed the buffer, so a short write cannot be completed. A short write carries no
    /// error code, so this writes the remaining range to obtain the kernel's error.
    async fn check_full_write(
        &self,
        offset: u64,
        written_bytes: usize,
        length: usize,
    ) -> io::Result<()> {
        if written_bytes == length {
            return Ok(());
        }
        let offset = offset + written_bytes as u64;
        let remaining_bytes = length - written_bytes;
        self.submit_write(offset, remaining_bytes, |buffer| buffer.fill(0))
            .await?;
        Err(io::Error::new(
            io::ErrorKind::WriteZero,
            "only part of a block was written",
        ))
    }
}

impl File for FileAdapter {
    async fn open(access: &Access) -> io::Result<Self> {
        let mut options = OpenOptions::new();
        options.read(true).write(true);
        let file = if access.direct {
            memlock::check_buffers_registered()?;
            GlommioFile::Direct(options.dma_open(&access.path).await?)
        } else {
            GlommioFile::Buffered(options.buffered_open(&access.path).await?)
        };
        Ok(Self {
            file,
            block_size: access.block,
            last_read: None,
        })
    }

    async fn read_at(&mut self, offset: u64) -> io::Result<&[u8]> {
        // Release the previous read's buffer, so that this read can reuse it.
        self.last_read = None;
        let read_result = match &self.file {
            GlommioFile::Buffered(file) => file.read_at(offset, self.block_size).await?,
            GlommioFile::Direct(file) => file.read_at_aligned(offset, self.block_size).await?,
        };
        Ok(self.last_read.insert(read_result))
    }

    async fn write_at(&mut self, offset: u64, fill: impl FnOnce(&mut [u8])) -> io::Result<()> {
        let written_bytes = self.submit_write(offset, self.block_size, fill).await?;
        self.check_full_write(offset, written_bytes, self.block_size)
            .await
    }

    async fn write_bytes(&mut self, offset: u64, bytes: Vec<u8>) -> io::Result<Vec<u8>> {
        let GlommioFile::Buffered(file) = &self.file else {
            return Err(io::ErrorKind::InvalidInput.into());
        };
        let length = bytes.len();
        let written_bytes = file.write_at(bytes, offset).await?;
        self.check_full_write(offset, written_bytes, length).await?;
        Ok(Vec::with_capacity(length))
    }

    async fn sync(&mut self) -> io::Result<()> {
        Ok(match &self.file {
            GlommioFile::Buffered(file) => file.fdatasync().await,
            GlommioFile::Direct(file) => file.fdatasync().await,
        }?)
    }
}
