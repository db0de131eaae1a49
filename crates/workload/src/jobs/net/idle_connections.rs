//! `net/idle`: many idle connections and a few active ones. It measures a server's memory per
//! connection.

use crate::jobs::server::{self, duration, rate};
use crate::{
    About, Case, Category, Job, Kind, Param, Plan, Primary, Protocol, Result, Root, Traffic,
    Workers, job,
};

const MESSAGE_BYTES: usize = 128;

/// The job `net/idle`.
pub struct IdleConnections;

impl Job for IdleConnections {
    const REVISION: u32 = 2;
    const ABOUT: About = About {
        name: "net/idle",
        measures: "The memory of an echo server per idle connection, including its task and a \
                   128-byte buffer, and the latency of a few active connections among them.",
        leaves_out: "The kernel's memory per socket, which is several times larger.",
        operation: "request",
        workers: Workers::Any,
        params: &[
            Param::new(
                "connections",
                Kind::Count("100", "25k"),
                "10000",
                "the total number of idle connections",
            ),
            Param::new(
                "active",
                Kind::Count("1", "1000"),
                "8",
                "additional connections that carry load",
            ),
            // The active connections do not grow with the workers.
            Param {
                about: "total requests per second; 0 is a closed loop",
                depends: None,
                ..rate("15k")
            },
            duration("80ms"),
        ],
    };
    const CATEGORY: Option<Category> = Some(Category::Sockets);

    fn new(_case: &Case) -> Result<Self> {
        Ok(Self)
    }

    fn plan(case: &Case) -> Result<Plan> {
        let traffic = Traffic {
            connections: case.params.size("active").max(case.workers),
            idle: case.params.size("connections"),
            ..server::traffic(case, Protocol::Echo(MESSAGE_BYTES))
        };
        let primary = Primary::MemoryPerOp;
        Ok(Plan {
            primary,
            ..server::plan(case, traffic, MESSAGE_BYTES)?
        })
    }
}

job!({
    impl Work for IdleConnections {
        async fn run<R: Runtime>(&'static self, root: Root) -> Result<()> {
            accept_each::<R, _>(root, |stream| echo(stream, MESSAGE_BYTES)).await
        }
    }
});
