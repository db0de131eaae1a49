//! The file operations available to a job. Runtimes differ in buffer ownership, so the trait leaves
//! the buffer to each adapter.

use std::io;

use super::MaybeSend;
use crate::data_file::Access;

/// An open file with one block-sized operation in flight at a time. It owns its buffer, so a
/// runtime that allocates its own buffers does not have to copy.
pub trait File: Sized + MaybeSend + 'static {
    /// Opens a file for reading and writing.
    fn open(access: &Access) -> impl Future<Output = io::Result<Self>> + MaybeSend;

    /// Reads the block at `offset`.
    fn read_at(&mut self, offset: u64) -> impl Future<Output = io::Result<&[u8]>> + MaybeSend;

    /// Writes the block at `offset` after `fill` has initialised it. A partial write returns the OS
    /// error, such as "No space left on device".
    fn write_at(
        &mut self,
        offset: u64,
        fill: impl FnOnce(&mut [u8]) + MaybeSend,
    ) -> impl Future<Output = io::Result<()>> + MaybeSend;

    /// Writes all of `bytes` at `offset`. The file must not be open for direct I/O. Returns a
    /// buffer for reuse, which is `bytes` unless the runtime retains it.
    fn write_bytes(
        &mut self,
        _offset: u64,
        _bytes: Vec<u8>,
    ) -> impl Future<Output = io::Result<Vec<u8>>> + MaybeSend {
        let reason = "the adapter writes only whole blocks; implement `File::write_bytes`";
        std::future::ready(Err(io::Error::new(io::ErrorKind::Unsupported, reason)))
    }

    /// Waits until written data is on the device, like `fdatasync`.
    fn sync(&mut self) -> impl Future<Output = io::Result<()>> + MaybeSend;
}
