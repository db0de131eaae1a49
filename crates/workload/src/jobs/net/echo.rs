//! `net/echo`: a TCP echo server. It does the minimum per request, so it isolates the cost of a
//! runtime's I/O path.

use crate::jobs::server::{
    self, BALANCE, DEADLINE, OBJECTIVE, PERCENTILE, connections, duration, rate,
};
use crate::{About, Case, Category, Job, Kind, Param, Plan, Protocol, Result, Root, Workers, job};

/// The job `net/echo`.
pub struct Echo {
    size: usize,
}

impl Job for Echo {
    const REVISION: u32 = 2;
    const ABOUT: About = About {
        name: "net/echo",
        measures: "A TCP echo server with one task per connection, loaded from another core. In a \
                   closed loop it measures throughput; at a fixed rate, CPU time and latency per \
                   request.",
        leaves_out: "A real network, TLS and request processing. Most of the time is spent in the \
                     kernel.",
        operation: "request",
        workers: Workers::Any,
        params: &[
            connections("64"),
            BALANCE,
            Param::new(
                "size",
                Kind::Bytes("8B", "1MiB"),
                "128B",
                "the size of a request",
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
        server::plan(case, server::traffic(case, Protocol::Echo(size)), size)
    }
}

job!({
    impl Work for Echo {
        async fn run<R: Runtime>(&'static self, root: Root) -> Result<()> {
            accept_each::<R, _>(root, |stream| echo(stream, self.size)).await
        }
    }
});
