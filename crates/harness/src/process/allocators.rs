//! The allocators that a trial can use. Each is a shared library that is preloaded ahead of the C library.
//! It is copied into memory, so a plan needs only its name and its fingerprint.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use runoff_results::compute_fingerprint;

use crate::machine::os;

/// The name of the setting that selects an allocator.
pub const ALLOCATOR_SETTING: &str = "allocator";
const SYSTEM_ALLOCATOR: &str = "system";
pub const MIMALLOC: &str = "mimalloc";
/// The name of the library that counts allocations. It is not a valid value of the setting.
pub const ALLOCATION_COUNTER: &str = "counter";

/// A shared library in a memory file.
#[derive(Debug)]
struct LoadedLibrary {
    path: PathBuf,
    /// Keeps `path` valid.
    _file: File,
}

impl LoadedLibrary {
    fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let (path, file) = os::create_memory_file(bytes)?;
        Ok(Self { path, _file: file })
    }
}

/// The libraries that have been requested, keyed by their setting's value in the plan.
#[derive(Debug, Default)]
pub struct AllocatorCache(RefCell<HashMap<String, LoadedLibrary>>);

impl AllocatorCache {
    /// Loads the allocator that `argument` names, and returns the setting's value for the plan.
    pub fn load_allocator(&self, argument: &str) -> Result<String> {
        if let Some(&name) = [SYSTEM_ALLOCATOR, MIMALLOC]
            .iter()
            .find(|name| name.eq_ignore_ascii_case(argument.trim()))
        {
            return self.resolve_library_path(name).map(|_| name.into());
        }
        let path = Path::new(argument.trim());
        let hint = "pass system, mimalloc or the path of a shared library";
        let bytes = path.is_file().then(|| fs::read(path).ok()).flatten();
        let bytes =
            bytes.with_context(|| format!("cannot read the allocator `{argument}`; {hint}"))?;
        ensure!(
            bytes.starts_with(b"\x7fELF"),
            "`{argument}` is not a shared library; {hint}"
        );
        let value = format!(
            "{}~{}",
            path.file_name().unwrap_or_default().display(),
            compute_fingerprint([&bytes])
        );
        self.0
            .borrow_mut()
            .insert(value.clone(), LoadedLibrary::from_bytes(&bytes)?);
        Ok(value)
    }

    /// Returns the `LD_PRELOAD` path for the setting's `value`, or `None` for the system allocator.
    pub fn resolve_library_path(&self, value: &str) -> Result<Option<PathBuf>> {
        if value == SYSTEM_ALLOCATOR {
            return Ok(None);
        }
        let mut libraries = self.0.borrow_mut();
        if [MIMALLOC, ALLOCATION_COUNTER].contains(&value) && !libraries.contains_key(value) {
            let embedded = os::PRELOAD_LIBRARIES.context("another allocator needs Linux")?;
            let bytes = if value == MIMALLOC {
                embedded.mimalloc
            } else {
                embedded.allocation_counter
            };
            libraries.insert(value.into(), LoadedLibrary::from_bytes(bytes)?);
        }
        let library = libraries.get(value).with_context(|| {
            format!(
                "the run holds only a fingerprint of {value}; pass the same --runtime or --suite as at its start"
            )
        })?;
        Ok(Some(library.path.clone()))
    }
}

/// Formats the version of the embedded mimalloc.
pub fn format_mimalloc_version() -> String {
    let number: u32 = os::PRELOAD_LIBRARIES
        .and_then(|libraries| libraries.mimalloc_version.parse().ok())
        .unwrap_or(0);
    // Older headers have one digit for the minor version, and newer ones have two.
    match number {
        10_000.. => format!(
            "{}.{}.{}",
            number / 10_000,
            number / 100 % 100,
            number % 100
        ),
        _ => number.to_string(),
    }
}

/// Returns the text for the setting's `value` in a rerun command: a built-in name, or `PATH`.
pub fn to_placeholder(value: &str) -> &str {
    if [SYSTEM_ALLOCATOR, MIMALLOC].contains(&value) {
        value
    } else {
        "PATH"
    }
}
