//! The data files of file jobs. The harness creates them and adapters open them, so both take the
//! contents, flags and alignment from this module.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use crate::{mix, sys};

/// Direct I/O requires buffer addresses, offsets and lengths that are multiples of this many bytes.
pub const ALIGNMENT: usize = 4096;

/// The state of the page cache, which is the same for every subject in a case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cache {
    /// The whole file is cached.
    Warm,
    /// The file is not cached when timing starts.
    Cold,
    /// The cache is bypassed.
    Direct,
}

/// How a job accesses its data file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Use {
    /// Read-only access.
    Read,
    /// Overwrites existing blocks.
    Overwrite,
    /// Appends to an initially empty file.
    Append,
}

/// A file that the harness creates for a job. Cases that request an identical file share it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DataFile {
    /// The file's length in bytes.
    pub size: u64,
    /// The state of the page cache.
    pub cache: Cache,
    /// How the job accesses the file.
    pub used: Use,
    /// The number of such files that the job needs.
    pub count: usize,
}

impl DataFile {
    /// Returns the total size of all `count` files, in bytes.
    pub fn space(&self) -> u64 {
        self.size * self.count as u64
    }

    /// Writes the initial contents to `file` and syncs them to the device.
    pub fn fill(&self, mut file: &File) -> io::Result<()> {
        if self.used == Use::Append {
            return Ok(());
        }
        let mut chunk = vec![0; 1 << 20];
        for offset in (0..self.size).step_by(chunk.len()) {
            let length = chunk.len().min((self.size - offset) as usize);
            for (word, word_offset) in chunk
                .as_chunks_mut::<8>()
                .0
                .iter_mut()
                .zip((offset..).step_by(8))
            {
                word.copy_from_slice(&word_at(word_offset).to_le_bytes());
            }
            file.write_all(&chunk[..length])?;
        }
        file.sync_all()
    }
}

/// Returns the eight bytes that [`DataFile::fill`] writes at `offset`.
pub fn word_at(offset: u64) -> u64 {
    mix(offset)
}

/// The options with which an adapter opens a file.
#[derive(Clone, Debug)]
pub struct Access {
    /// The file's path.
    pub path: PathBuf,
    /// Whether to bypass the page cache.
    pub direct: bool,
    /// The length of every read and write, in bytes.
    pub block: usize,
}

impl Access {
    /// Returns the `open` flags to use in addition to read and write access.
    pub fn flags(&self) -> i32 {
        if self.direct { sys::DIRECT_IO_FLAG } else { 0 }
    }

    /// Opens the file with the standard library.
    pub fn open(&self) -> io::Result<File> {
        OpenOptions::new()
            .read(true)
            .write(true)
            .custom_flags(self.flags())
            .open(&self.path)
    }
}

/// A buffer that is aligned for direct I/O.
#[derive(Debug, Default)]
pub struct Block {
    /// The allocation.
    pub bytes: Box<[u8]>,
    /// The aligned range within `bytes`.
    pub range: Range<usize>,
}

impl Block {
    /// Allocates a zeroed, aligned block of `length` bytes.
    pub fn new(length: usize) -> Self {
        let bytes = vec![0; length + ALIGNMENT].into_boxed_slice();
        let start = bytes.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        let range = start..start + length;
        Self { bytes, range }
    }
}

impl AsMut<[u8]> for Block {
    #[inline]
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[self.range.clone()]
    }
}
