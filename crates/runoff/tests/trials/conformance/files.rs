//! Conformance checks for files, including writes to a full disk.

use std::io::ErrorKind;

use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use runoff::adapter::Access;
use runoff::{About, Case, Job, Plan, Proof, Result, Root, job};
use runoff_workload::data_file::{Cache, DataFile, Use, word_at};

use super::{complete_root, create_check_param, create_check_plan, describe_job};

pub const CHECKS: &[&str] = &[
    "buffered",
    "direct",
    #[cfg(target_os = "linux")]
    "full",
    #[cfg(target_os = "linux")]
    "short",
];

/// The file size limit in the check of short writes.
const MAX_FILE_BYTES: u64 = 1 << 15;

pub struct FileChecks(Case);

impl Job for FileChecks {
    const ABOUT: About = describe_job("test/files", &[create_check_param(CHECKS)]);

    fn new(case: &Case) -> Result<Self> {
        if case.params.word("check") == "short" {
            // The workers inherit the mask, so a write returns an error instead of raising the signal.
            SigSet::from(Signal::SIGXFSZ).thread_block()?;
            setrlimit(Resource::RLIMIT_FSIZE, MAX_FILE_BYTES, MAX_FILE_BYTES)?;
        }
        Ok(Self(case.clone()))
    }

    fn plan(case: &Case) -> Result<Plan> {
        let mut plan = create_check_plan();
        plan.needs.file = (case.params.word("check") != "full").then_some(DataFile {
            size: 1 << 16,
            cache: Cache::Warm,
            used: Use::Overwrite,
            count: 1,
        });
        Ok(plan)
    }

    fn expected(case: &Case) -> Proof {
        Proof::new(1, 0).per_root(case)
    }
}

job!({
    async fn check_reads_and_writes<R: Runtime>(
        case: &Case,
        root_index: usize,
        direct: bool,
    ) -> Result<()> {
        let path = case.file.clone();
        let mut file = R::File::open(&Access {
            path,
            direct,
            block: 8192,
        })
        .await?;
        let block = file.read_at(4096).await?;
        assert_eq!(
            (block.len(), &block[8..16]),
            (8192, &word_at(4104).to_le_bytes()[..])
        );
        let offset = 8192 * (2 + root_index);
        let byte = std::process::id() as u8;
        file.write_at(offset as u64, |block| block.fill(byte))
            .await?;
        file.sync().await?;
        assert!(std::fs::read(&case.file)?[offset..offset + 8192] == [byte; 8192]);
        assert!(file.read_at(offset as u64).await? == [byte; 8192]);
        if !direct {
            file.write_bytes(offset as u64 + 1, vec![!byte; 3]).await?;
            let prefix = &file.read_at(offset as u64).await?[..5];
            assert_eq!(prefix, [byte, !byte, !byte, !byte, byte]);
        }
        Ok(())
    }

    async fn check_full_disk<R: Runtime>() -> Result<()> {
        let access = Access {
            path: "/dev/full".into(),
            direct: false,
            block: 4096,
        };
        let mut file = R::File::open(&access).await?;
        let error = file.write_at(0, |block| block.fill(1)).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::StorageFull);
        let append_result = file.write_bytes(0, vec![1; 9]).await;
        assert_eq!(append_result.unwrap_err().kind(), ErrorKind::StorageFull);
        assert!(
            error.to_string().contains("No space left on device"),
            "{error}"
        );
        Ok(())
    }

    /// A file size limit behaves like a disk that fills in the middle of a block: the kernel writes the
    /// bytes that fit, and returns the error only for the next write.
    async fn check_short_write<R: Runtime>(case: &Case) -> Result<()> {
        for direct in [false, true] {
            let access = Access {
                path: case.file.clone(),
                direct,
                block: 8192,
            };
            let mut file = R::File::open(&access).await?;
            let write_result = file
                .write_at(MAX_FILE_BYTES - 4096, |block| block.fill(1))
                .await;
            let error = write_result.unwrap_err();
            assert!(error.to_string().contains("File too large"), "{error}");
        }
        Ok(())
    }

    impl Work for FileChecks {
        async fn run<R: Runtime>(&'static self, root: Root) -> Result<()> {
            match self.0.params.word("check") {
                "full" => check_full_disk::<R>().await?,
                "short" => check_short_write::<R>(&self.0).await?,
                mode => {
                    check_reads_and_writes::<R>(&self.0, root.index(), mode == "direct").await?
                }
            }
            complete_root(root).await
        }
    }
});
