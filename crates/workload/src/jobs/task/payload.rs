//! A payload that a task holds across an await point, as real futures do. It is stored inline in
//! the future, so each size is a separate type, and only a few sizes are supported.

use std::hint::black_box;

use crate::{Kind, Param};

pub const SIZE: Param = Param::new(
    "size",
    Kind::Sizes(&["0", "256B", "1KiB", "4KiB", "16KiB"]),
    "0",
    "bytes that each task writes and holds in its future across an await",
);

/// Calls `function::<R, N>(…)`, where `N` is `size`, a value of [`SIZE`] other than 0.
macro_rules! with_size {
    ($size:expr, $function:ident::<$runtime:ty>$arguments:tt) => {
        match $size {
            256 => $function::<$runtime, 256>$arguments,
            1024 => $function::<$runtime, 1024>$arguments,
            4096 => $function::<$runtime, 4096>$arguments,
            16_384 => $function::<$runtime, 16_384>$arguments,
            size => unreachable!("no task holds {size} bytes"),
        }
    };
}
pub(super) use with_size;

/// The value of every payload byte.
pub const FILL_BYTE: u8 = 1;

/// Prevents the optimiser from eliding the writes to `bytes`, or assuming their values.
#[inline]
pub fn force_write(bytes: &mut [u8]) {
    black_box(bytes);
}

/// Returns the length of `bytes` if the last byte is intact, and otherwise 0. Reading every byte
/// would add the same time for every subject.
#[inline]
pub fn verify_payload(bytes: &[u8]) -> u64 {
    let bytes = black_box(bytes);
    u64::from(bytes.last() == Some(&FILL_BYTE)) * bytes.len() as u64
}
