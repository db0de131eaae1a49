//! Writes a run file. The writer only appends and holds a file lock, so that no trial is overwritten
//! and two processes never write to the same run.

use std::fs::{File, TryLockError};
use std::io::{self, Read, Write};
use std::path::Path;

use serde::Serialize;

use crate::{FILE_NAME, ReadError, Run, RunPlan, RunRecord};

/// Appends complete lines to a run file.
#[derive(Debug)]
pub struct RunWriter {
    file: File,
    trial_count: usize,
}

impl RunWriter {
    /// Creates the run file in `directory` and writes `plan`. Fails if the file already contains data.
    pub fn create_file(directory: &Path, plan: &RunPlan) -> io::Result<Self> {
        let (mut writer, stored_run) = Self::lock_file(directory)?;
        if !matches!(stored_run, Err(ReadError::Empty)) {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        writer.file.set_len(0)?;
        writer.write_line(plan)?;
        // The plan must be durable, because no record can be interpreted without it.
        writer.file.sync_all()?;
        Ok(writer)
    }

    /// Opens the file of `run` in `directory` for appending, and removes an incomplete last
    /// line. Fails if another process holds the lock, or changed the file after `run` was read.
    pub fn reopen_file(directory: &Path, run: &Run) -> io::Result<Self> {
        let (mut writer, stored_run) = Self::lock_file(directory)?;
        if !stored_run.is_ok_and(|stored_run| stored_run.id == run.id) {
            return Err(create_in_progress_error());
        }
        writer.file.set_len(run.parsed_byte_count as u64)?;
        writer.file.write_all(b"\n")?;
        writer.trial_count = run.trials.len();
        Ok(writer)
    }

    /// Opens and locks the run file in `directory`, and parses its current contents.
    fn lock_file(directory: &Path) -> io::Result<(Self, Result<Run, ReadError>)> {
        let mut options = File::options();
        let options = options.read(true).append(true).create(true);
        let mut file = options.open(directory.join(FILE_NAME))?;
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            return Err(create_in_progress_error());
        }
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        Ok((
            Self {
                file,
                trial_count: 0,
            },
            Run::from_bytes(&bytes),
        ))
    }

    /// Appends `record` as one line.
    pub fn append_record(&mut self, record: &RunRecord) -> io::Result<()> {
        self.append_records(std::slice::from_ref(record))
    }

    /// Appends one line for each of `records`, in a single write.
    pub fn append_records(&mut self, records: &[RunRecord]) -> io::Result<()> {
        let mut lines = Vec::new();
        for record in records {
            self.trial_count += usize::from(matches!(record, RunRecord::Trial(_)));
            serde_json::to_writer(&mut lines, record)?;
            lines.push(b'\n');
        }
        self.file.write_all(&lines)
    }

    /// Appends the end record, which marks the run as complete, and syncs the file.
    pub fn finish_run(mut self) -> io::Result<()> {
        let trial_count = self.trial_count;
        self.write_line(&RunRecord::End { trial_count })?;
        self.file.sync_all()
    }

    fn write_line(&mut self, value: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(value)?;
        line.push(b'\n');
        self.file.write_all(&line)
    }
}

fn create_in_progress_error() -> io::Error {
    io::Error::other("the run is still in progress in another process")
}
