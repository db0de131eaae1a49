//! `net/stream`: a large response to each small request. It shows how a runtime handles writes that
//! exceed the socket buffer.

use std::io;

use crate::jobs::server::{
    self, BALANCE, DEADLINE, OBJECTIVE, PERCENTILE, connections, duration, rate,
};
use crate::{About, Case, Category, Job, Kind, Param, Plan, Protocol, Result, Root, Workers, job};

pub struct Download {
    size: usize,
}

impl Job for Download {
    const REVISION: u32 = 2;
    const ABOUT: About = About {
        name: "net/stream",
        measures: "Bulk transfer. The server sends a large chunk for each 8-byte request; \
                   multiply the throughput by size to get bytes per second.",
        leaves_out: "Zero-copy sends. Nearly all of the time is copying in the kernel, on both \
                     ends.",
        operation: "chunk",
        workers: Workers::Any,
        params: &[
            connections("32"),
            BALANCE,
            Param::new(
                "size",
                Kind::Bytes("1KiB", "16MiB"),
                "256KiB",
                "the size of a chunk",
            ),
            rate("0"),
            duration("80ms"),
            OBJECTIVE,
            PERCENTILE,
            DEADLINE,
        ],
    };
    const CATEGORY: Option<Category> = Some(Category::Sockets);

    fn new(case: &Case) -> Result<Self> {
        let size = case.params.size("size");
        Ok(Self { size })
    }

    fn plan(case: &Case) -> Result<Plan> {
        let size = case.params.size("size");
        server::plan(case, server::traffic(case, Protocol::Download(size)), size)
    }
}

job!({
    async fn serve_downloads<R: Runtime>(mut stream: R::Stream, size: usize) -> io::Result<()> {
        let (mut inbox, mut chunk) = (Inbox::default(), crate::payload(size));
        loop {
            let request = inbox.next::<R>(&mut stream, None).await?;
            chunk[..8].copy_from_slice(&request);
            chunk = stream.write(chunk, size).await?;
        }
    }

    impl Work for Download {
        async fn run<R: Runtime>(&'static self, root: Root) -> Result<()> {
            accept_each::<R, _>(root, |stream| serve_downloads::<R>(stream, self.size)).await
        }
    }
});
