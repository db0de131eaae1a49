//! Detects that a server's code has changed during a run, so that no cell pools two builds.
//!
//! Two sets of files are compared by content. The files that the command names are checked before each start,
//! which covers a wrapper script that has exited by the time the server listens. The files that the running
//! processes use are compared with the first start, which covers `cd`, `exec` and variables.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{File, Metadata};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use runoff_protocol::CodeFile;
use sha2::{Digest, Sha256};

use crate::redaction::fingerprinter::Fingerprinter;

/// How far the timestamp of a file may lag behind the system clock.
const TIMESTAMP_TOLERANCE: Duration = Duration::from_millis(50);
/// A larger generated file is not searched for the values of placeholders.
const MAX_TEMPLATE_LENGTH: u64 = 16 << 20;

type ContentDigest = [u8; 32];

/// For the fingerprint of each role, the fingerprints of the contents of the files that have it.
pub type CodeFingerprints = BTreeMap<String, BTreeSet<String>>;

/// The values that may differ between two starts of unchanged code.
pub struct StartContext {
    /// When the command was started.
    pub time: SystemTime,
    /// Each placeholder of the command, with its value.
    pub substitutions: Vec<(&'static str, String)>,
}

/// The code of one start.
#[derive(Default)]
pub struct CodeSnapshot {
    fingerprints: CodeFingerprints,
    /// The roles of the files that were written during this start.
    generated_roles: BTreeSet<String>,
}

/// How the code of a start compares with that of the first.
#[derive(Debug, PartialEq, Eq)]
pub enum CodeStatus {
    Unchanged,
    Changed,
    /// Only files that the command generates differ. They may differ in every start.
    Regenerated,
}

/// Tracks the code of one server.
#[derive(Debug, Default)]
pub struct CodeTracker {
    /// The code of the first start, which the run file stores.
    pub reference: Option<CodeFingerprints>,
    /// The files that the command names, with their content when the server was defined.
    named_files: Vec<(PathBuf, Option<ContentDigest>)>,
    /// The roles of generated files that differ in every start, and so cannot be compared.
    volatile_roles: BTreeSet<String>,
    /// A cache, so that an unchanged file is read once.
    digests: HashMap<FileVersion, ContentDigest>,
}

/// The metadata that identifies one version of a file.
#[derive(Debug, PartialEq, Eq, Hash)]
struct FileVersion {
    device: u64,
    inode: u64,
    length: u64,
    change_time: SystemTime,
}

impl CodeTracker {
    /// Records the content of the files at `named_paths`.
    pub fn new(named_paths: Vec<PathBuf>) -> Self {
        let mut tracker = Self::default();
        for path in named_paths {
            let digest = tracker.hash_file(&path).ok();
            tracker.named_files.push((path, digest));
        }
        tracker
    }

    /// The recorded digest of each named file that could be read.
    pub fn iter_named_digests(&self) -> impl Iterator<Item = ContentDigest> {
        self.named_files.iter().filter_map(|(_, digest)| *digest)
    }

    /// The named files whose content is no longer the recorded one.
    pub fn find_changed_files(&mut self) -> Vec<PathBuf> {
        let named_files = self.named_files.clone().into_iter();
        named_files
            .filter(|(path, digest)| self.hash_file(path).ok() != *digest)
            .map(|(path, _)| path)
            .collect()
    }

    /// Stops checking the named files among `paths`.
    pub fn ignore_files(&mut self, paths: &[PathBuf]) {
        self.named_files.retain(|(path, _)| !paths.contains(path));
    }

    /// Hashes the `files` of the start that `context` describes.
    pub fn take_snapshot(
        &mut self,
        files: &[CodeFile],
        context: &StartContext,
        fingerprinter: &Fingerprinter,
    ) -> Result<CodeSnapshot> {
        let mut snapshot = CodeSnapshot::default();
        for CodeFile { roles, path } in files {
            let Ok(metadata) = path.metadata() else {
                continue;
            };
            let is_generated = get_change_time(&metadata) + TIMESTAMP_TOLERANCE >= context.time;
            let template_digest = (is_generated && metadata.len() <= MAX_TEMPLATE_LENGTH)
                .then(|| hash_template(path, context))
                .flatten();
            let Ok(digest) = template_digest.map_or_else(|| self.hash_file(path), Ok) else {
                continue;
            };
            let content = fingerprinter.compute_fingerprint([digest])?;
            for role in roles {
                let role = fingerprinter.compute_fingerprint([role])?;
                if is_generated {
                    snapshot.generated_roles.insert(role.clone());
                }
                let contents = snapshot.fingerprints.entry(role).or_default();
                contents.insert(content.clone());
            }
        }
        Ok(snapshot)
    }

    /// Compares `snapshot` with the reference. The first one becomes the reference.
    pub fn compare_snapshot(&mut self, snapshot: &CodeSnapshot) -> CodeStatus {
        let reference = (self.reference).get_or_insert_with(|| snapshot.fingerprints.clone());
        let changed_roles =
            &find_replaced_roles(reference, &snapshot.fingerprints) - &self.volatile_roles;
        if changed_roles.is_empty() {
            CodeStatus::Unchanged
        } else if changed_roles.is_subset(&snapshot.generated_roles) {
            CodeStatus::Regenerated
        } else {
            CodeStatus::Changed
        }
    }

    /// Stops comparing the files that two consecutive starts both generated, with different content.
    pub fn ignore_volatile_roles(&mut self, first: &CodeSnapshot, second: &CodeSnapshot) {
        let generated_roles = &first.generated_roles & &second.generated_roles;
        let replaced_roles = find_replaced_roles(&first.fingerprints, &second.fingerprints);
        self.volatile_roles
            .extend(&generated_roles & &replaced_roles);
    }

    fn hash_file(&mut self, path: &Path) -> io::Result<ContentDigest> {
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        let change_time = get_change_time(&metadata);
        let key = FileVersion {
            device: metadata.dev(),
            inode: metadata.ino(),
            length: metadata.len(),
            change_time,
        };
        if let Some(digest) = self.digests.get(&key) {
            return Ok(*digest);
        }
        let mut reader = BufReader::with_capacity(256 << 10, file);
        let mut hasher = Sha256::new();
        while let chunk @ [_, ..] = reader.fill_buf()? {
            hasher.update(chunk);
            let length = chunk.len();
            reader.consume(length);
        }
        Ok(*self.digests.entry(key).or_insert(hasher.finalize().into()))
    }
}

/// The inode's change time. Unlike the modification time, no tool can preserve it.
fn get_change_time(metadata: &Metadata) -> SystemTime {
    UNIX_EPOCH + Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32)
}

/// Hashes a text file with each substituted value turned back into its placeholder. `None` for a binary.
fn hash_template(path: &Path, context: &StartContext) -> Option<ContentDigest> {
    let mut text = std::fs::read_to_string(path).ok()?;
    for (placeholder, value) in &context.substitutions {
        if !value.is_empty() {
            text = text.replace(value, placeholder);
        }
    }
    Some(Sha256::digest(text).into())
}

/// Returns the roles whose content was replaced. A file that is only added or only
/// missing belongs to a short-lived process.
fn find_replaced_roles(old: &CodeFingerprints, new: &CodeFingerprints) -> BTreeSet<String> {
    let is_replaced = |(role, old_contents): &(&String, &BTreeSet<String>)| {
        new.get(*role).is_some_and(|new_contents| {
            !old_contents.is_subset(new_contents) && !new_contents.is_subset(old_contents)
        })
    };
    let replaced = old.iter().filter(is_replaced);
    replaced.map(|(role, _)| role.clone()).collect()
}
