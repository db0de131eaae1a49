//! The data files of a run. Cases that request the same file share it. On Linux the files are unlinked,
//! so none remains even if runoff is killed.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use runoff_workload::data_file::DataFile;

use super::error::InfrastructureError;
use crate::machine::os;

struct OpenDataFile {
    /// Keeps `path` valid.
    _file: File,
    /// The path at which a trial process opens the file.
    path: Box<dyn AsRef<Path>>,
}

/// Creates each data file on first use, and keeps it for the rest of the run.
pub struct DataFileCache {
    directory: PathBuf,
    /// By specification and copy index.
    files: HashMap<(DataFile, usize), Vec<OpenDataFile>>,
}

impl DataFileCache {
    /// The files will be created on the file system of `directory`.
    pub fn new(directory: &Path) -> Self {
        Self {
            directory: directory.into(),
            files: HashMap::new(),
        }
    }

    /// Returns the paths of the files that `spec` describes, and creates the files if necessary. Each
    /// `copy_index` has files of its own.
    pub fn get_or_create_paths(
        &mut self,
        spec: DataFile,
        copy_index: usize,
    ) -> Result<Vec<PathBuf>> {
        let key = (spec, copy_index);
        if !self.files.contains_key(&key) {
            let message = "cannot write a data file; free space on the --scratch disk";
            let files: Result<_> = (0..spec.count).map(|_| self.create_file(spec)).collect();
            self.files.insert(
                key,
                files.context(InfrastructureError::Machine(message.into()))?,
            );
        }
        let files = self.files[&key].iter();
        Ok(files
            .map(|file| file.path.as_ref().as_ref().into())
            .collect())
    }

    /// Returns the disk space of the additional copies of all files but `spec`, which stay until the run ends.
    pub fn sum_other_copy_bytes(&self, spec: DataFile) -> u64 {
        (self.files.keys())
            .filter(|&&(other_spec, copy_index)| other_spec != spec && copy_index > 0)
            .map(|(other_spec, _)| other_spec.space())
            .sum()
    }

    fn create_file(&self, spec: DataFile) -> Result<OpenDataFile> {
        let (file, path) = os::create_scratch_file(&self.directory)?;
        spec.fill(&file)?;
        Ok(OpenDataFile { _file: file, path })
    }
}
