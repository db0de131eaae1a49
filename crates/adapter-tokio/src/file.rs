//! tokio's files. Positional I/O runs on the blocking pool. With `files=io_uring`, reads go through
//! `tokio::fs::File` instead, which is the only part of tokio's file interface that reads blocks on a ring.

use std::io::{self, ErrorKind, Seek, SeekFrom};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use runoff_workload::data_file::Access;
use runoff_workload::send::{File, PooledFile, Runtime};
use runoff_workload::{Facts, pool};
use tokio::io::AsyncReadExt;

/// Whether the runtime of this process was built with `files=io_uring`.
pub static READS_ON_RING: AtomicBool = AtomicBool::new(false);

pub struct FileAdapter<R> {
    pooled_file: PooledFile<R>,
    ring_reader: Option<Box<RingReader>>,
}

struct RingReader {
    file: tokio::fs::File,
    /// A duplicate of `file`, which shares its position. tokio's own seek would go through the pool.
    duplicate: std::fs::File,
    position: u64,
    block: Box<[u8]>,
}

impl RingReader {
    fn open(access: &Access) -> io::Result<Self> {
        let create_error = |reason| io::Error::new(ErrorKind::Unsupported, reason);
        if access.direct {
            let reason = "tokio::fs::File reads into an unaligned buffer, so files=io_uring has no direct I/O";
            return Err(create_error(reason.into()));
        }
        // This also fails where io_uring is denied, where tokio would silently use its pool.
        let facts = Facts {
            io_uring: true,
            ..Facts::named("tokio")
        };
        pool::include_io_uring(&facts)
            .map_err(|error| create_error(format!("files=io_uring needs io_uring: {error:#}")))?;
        let file = access.open()?;
        Ok(Self {
            duplicate: file.try_clone()?,
            file: file.into(),
            position: 0,
            block: vec![0; access.block].into(),
        })
    }

    async fn read_at(&mut self, offset: u64) -> io::Result<&[u8]> {
        if offset != self.position {
            self.duplicate.seek(SeekFrom::Start(offset))?;
        }
        self.position = offset + self.file.read_exact(&mut self.block).await? as u64;
        Ok(&self.block)
    }
}

impl<R: Runtime> File for FileAdapter<R> {
    async fn open(access: &Access) -> io::Result<Self> {
        let ring_reader = READS_ON_RING
            .load(Relaxed)
            .then(|| RingReader::open(access));
        Ok(Self {
            ring_reader: ring_reader.transpose()?.map(Box::new),
            pooled_file: PooledFile::open(access).await?,
        })
    }

    async fn read_at(&mut self, offset: u64) -> io::Result<&[u8]> {
        match &mut self.ring_reader {
            Some(reader) => reader.read_at(offset).await,
            None => self.pooled_file.read_at(offset).await,
        }
    }

    fn write_at(
        &mut self,
        offset: u64,
        fill: impl FnOnce(&mut [u8]) + Send,
    ) -> impl Future<Output = io::Result<()>> + Send {
        self.pooled_file.write_at(offset, fill)
    }

    fn write_bytes(
        &mut self,
        offset: u64,
        bytes: Vec<u8>,
    ) -> impl Future<Output = io::Result<Vec<u8>>> + Send {
        self.pooled_file.write_bytes(offset, bytes)
    }

    fn sync(&mut self) -> impl Future<Output = io::Result<()>> + Send {
        self.pooled_file.sync()
    }
}
