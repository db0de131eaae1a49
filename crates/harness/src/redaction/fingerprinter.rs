//! Fingerprints of values that may hold a secret: HMAC-SHA-256 under the user's key, with a salt for
//! each run. The key is outside every run directory, so a run's files cannot confirm a guess, and the
//! salt hides whether two runs had the same value.

use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::{env, fmt, fs};

use anyhow::{Context, Result, anyhow, ensure};
use hex::FromHex;
use hmac::{Hmac, KeyInit, Mac};
use runoff_results::RunPlan;
use sha2::Sha256;
use tempfile::NamedTempFile;

type HmacKey = [u8; 32];

/// The length of a fingerprint and of a salt, in bytes.
const FINGERPRINT_LENGTH: usize = 16;

/// Computes the fingerprints that one run's directory may hold.
pub struct Fingerprinter {
    /// For a stored run whose key is unavailable, the error message. It is reported only when a
    /// fingerprint is needed.
    key: Result<HmacKey, String>,
    salt: String,
}

impl Fingerprinter {
    /// Returns the path of the user's key file, in the XDG state directory.
    pub fn locate_key_file() -> Result<PathBuf> {
        let configured = env::var_os("XDG_STATE_HOME").map(PathBuf::from);
        let default = env::home_dir().map(|home| home.join(".local/state"));
        let mut directories = configured.into_iter().chain(default);
        let directory = directories.find(|directory| directory.is_absolute());
        let directory = directory.context("neither XDG_STATE_HOME nor HOME is an absolute path")?;
        Ok(directory.join("runoff/fingerprint.key"))
    }

    /// Creates a fingerprinter for a new plan, with a random key that is never stored.
    pub fn with_temporary_key() -> Result<Self> {
        Self::with_random_salt(generate_random_bytes()?)
    }

    /// Creates a fingerprinter for a new run in or below `output_directory`. It uses the key in `key_file`,
    /// which is created if it does not exist.
    pub fn from_key_file(key_file: &Path, output_directory: &Path) -> Result<Self> {
        ensure!(
            !resolve_path(key_file)?.starts_with(resolve_path(output_directory)?),
            "{} is inside the output directory",
            key_file.display()
        );
        if !key_file.exists() {
            let message = || format!("cannot create {}", key_file.display());
            create_key_file(key_file).with_context(message)?;
        }
        Self::with_random_salt(read_key_file(key_file)?)
    }

    /// Creates the fingerprinter of a stored `plan`. If `key_file` does not hold the key of that plan, each
    /// call of [`compute_fingerprint`](Self::compute_fingerprint) fails with the cause.
    pub fn from_stored_plan(key_file: Result<PathBuf>, plan: &RunPlan) -> Self {
        let Some(salt) = plan.fingerprint_salt.clone() else {
            let message = "another build began this run, and its fingerprints cannot be checked; resume it with that build, or start a new run";
            return Self {
                key: Err(message.into()),
                salt: String::new(),
            };
        };
        let key = key_file.and_then(|path| {
            let key = read_key_file(&path)?;
            ensure!(
                plan.key_check == Some(compute_key_check(&key, &salt)),
                "{} holds a different key",
                path.display()
            );
            Ok(key)
        });
        let describe_error = |error| {
            format!(
                "the fingerprint key with which this run began is unavailable ({error:#}); set XDG_STATE_HOME to the state directory that the run began with, restore its runoff/fingerprint.key, or start a new run"
            )
        };
        Self {
            key: key.map_err(describe_error),
            salt,
        }
    }

    fn with_random_salt(key: HmacKey) -> Result<Self> {
        Ok(Self {
            key: Ok(key),
            salt: hex::encode(generate_random_bytes::<FINGERPRINT_LENGTH>()?),
        })
    }

    /// Computes the fingerprint of `parts`, in this order.
    pub fn compute_fingerprint(
        &self,
        parts: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Result<String> {
        Ok(compute_hmac(self.get_key()?, &self.salt, parts))
    }

    /// Stores in `plan` what [`from_stored_plan`](Self::from_stored_plan) needs to compute the same fingerprints.
    pub(crate) fn store_salt(&self, plan: &mut RunPlan) -> Result<()> {
        plan.key_check = Some(compute_key_check(self.get_key()?, &self.salt));
        plan.fingerprint_salt = Some(self.salt.clone());
        Ok(())
    }

    fn get_key(&self) -> Result<&HmacKey> {
        self.key.as_ref().map_err(|message| anyhow!("{message}"))
    }
}

/// Omits the key.
impl fmt::Debug for Fingerprinter {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("Fingerprinter");
        fields.field("salt", &self.salt).finish_non_exhaustive()
    }
}

fn compute_hmac(
    key: &HmacKey,
    salt: &str,
    parts: impl IntoIterator<Item = impl AsRef<[u8]>>,
) -> String {
    let mut hmac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC accepts any key length");
    // The length prefix distinguishes ["ab", "c"] from ["a", "bc"].
    let mut append = |part: &[u8]| {
        hmac.update(&(part.len() as u64).to_le_bytes());
        hmac.update(part);
    };
    append(salt.as_bytes());
    parts.into_iter().for_each(|part| append(part.as_ref()));
    hex::encode(&hmac.finalize().into_bytes()[..FINGERPRINT_LENGTH])
}

fn compute_key_check(key: &HmacKey, salt: &str) -> String {
    compute_hmac(key, salt, ["key check"])
}

fn generate_random_bytes<const LENGTH: usize>() -> Result<[u8; LENGTH]> {
    let mut bytes = [0; LENGTH];
    getrandom::fill(&mut bytes).map_err(|error| anyhow!("cannot get random bytes: {error}"))?;
    Ok(bytes)
}

fn read_key_file(path: &Path) -> Result<HmacKey> {
    let name = path.display();
    let text = fs::read(path).with_context(|| format!("cannot read {name}"))?;
    let key = HmacKey::from_hex(text.trim_ascii()).ok();
    key.with_context(|| format!("{name} does not hold 64 hexadecimal digits"))
}

/// Creates the file atomically, with mode 0600. If calls race, the first to finish determines the key.
fn create_key_file(path: &Path) -> Result<()> {
    let directory = path.parent().context("it has no parent directory")?;
    let mut builder = fs::DirBuilder::new();
    builder.recursive(true).mode(0o700).create(directory)?;
    let mut file = NamedTempFile::new_in(directory)?;
    let key: HmacKey = generate_random_bytes()?;
    writeln!(file, "{}", hex::encode(key))?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(path).map_err(io::Error::from) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error.into()),
        _ => Ok(()),
    }
}

/// The absolute form of `path`, with the symbolic links in its existing part resolved.
fn resolve_path(path: &Path) -> Result<PathBuf> {
    let path = std::path::absolute(path)?;
    let resolved = path.ancestors().find_map(|ancestor| {
        let remainder = path.strip_prefix(ancestor).ok()?;
        Some(ancestor.canonicalize().ok()?.join(remainder))
    });
    Ok(resolved.unwrap_or(path))
}
