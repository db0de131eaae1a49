//! `mixed/log`: a storage server. It combines socket and file I/O, where a runtime that waits for
//! both through one mechanism should outperform one that sends file I/O to a thread pool.

use std::io;

use crate::jobs::server::{
    self, BALANCE, DEADLINE, OBJECTIVE, PERCENTILE, connections, duration, rate,
};
use crate::log::{self, Durability};
use crate::{
    About, Case, Category, Job, Kind, Param, Plan, Protocol, Result, Root, Workers, job, mix,
};

pub struct LogServer {
    size: usize,
    files: Vec<log::Log>,
}

impl Job for LogServer {
    const ABOUT: About = About {
        name: "mixed/log",
        measures: "A storage server. It receives a record over TCP, appends it to a file, and \
                   acknowledges it. Each file has a task that writes all queued records. Every \
                   acknowledged record is read back from its file, off the clock.",
        leaves_out: "Reads, an index, direct I/O and replication. With a sync, the disk accounts \
                     for most of the latency.",
        operation: "record",
        workers: Workers::Any,
        params: &[
            Param::new(
                "size",
                Kind::Bytes("8B", "1MiB"),
                "1KiB",
                "the size of a record",
            ),
            Param::new("files", Kind::Count("1", "64"), "2", "log files per worker"),
            Param::new(
                "sync",
                Kind::Choice(&["none", "group", "each"]),
                "group",
                "whether records are synced before they are acknowledged: with one fdatasync for \
                 all queued records, or one per record",
            ),
            connections("64"),
            BALANCE,
            rate("2000"),
            duration("100ms"),
            OBJECTIVE,
            PERCENTILE,
            DEADLINE,
        ],
    };
    const CATEGORY: Option<Category> = Some(Category::StorageServer);

    fn new(case: &Case) -> Result<Self> {
        let size = case.params.size("size");
        let durability = match case.params.word("sync") {
            "none" => Durability::NoSync,
            "group" => Durability::GroupCommit,
            _ => Durability::SyncPerRecord,
        };
        let files = log::Log::create_logs(case, size, durability)?;
        Ok(Self { size, files })
    }

    fn plan(case: &Case) -> Result<Plan> {
        let size = case.params.size("size");
        let files = case.params.size("files");
        // A record is also stored in its log's queue, and in the buffer that is being written.
        let plan = server::plan(
            case,
            server::traffic(case, Protocol::Upload(size)),
            2 * size,
        )?;
        Ok(log::add_logs_to_plan(plan, case, files, size))
    }

    fn after_load(&self) -> Result<Option<u64>> {
        log::verify_logs(&self.files).map(Some)
    }
}

job!({
    async fn serve_client<R: Runtime>(
        files: &'static [log::Log],
        size: usize,
        mut client: R::Stream,
    ) -> io::Result<()> {
        let append = |record: &[u8]| {
            let key: [u8; 8] = std::array::from_fn(|index| record[index]);
            let file_index = mix(u64::from_le_bytes(key)) as usize % files.len();
            (key, files[file_index].append(record))
        };
        let mut records = Inbox::new(size);
        let mut acknowledgement: Box<[u8]> = Box::new([0; 8]);
        loop {
            let (key, stored) = records.next_with::<R, _>(&mut client, None, append).await?;
            stored.await;
            acknowledgement.copy_from_slice(&key);
            acknowledgement = client.write(acknowledgement, 8).await?;
        }
    }

    impl Work for LogServer {
        async fn run<R: Runtime>(&'static self, mut root: Root) -> Result<()> {
            let files = write_logs::<R>(&mut root, &self.files).await?;
            accept_each::<R, _>(root, |client| serve_client::<R>(files, self.size, client)).await
        }
    }
});
