//! `net/connect`: one request per connection. It measures accepting and closing, which the other
//! server jobs do off the clock.

use std::io;

use crate::jobs::server::{
    self, BALANCE, DEADLINE, OBJECTIVE, PERCENTILE, connections, duration, rate,
};
use crate::{About, Case, Category, Job, Plan, Protocol, Result, Root, Workers, job};

pub struct Connect;

impl Job for Connect {
    const ABOUT: About = About {
        name: "net/connect",
        measures: "Short connections: accept, spawn a task, echo eight bytes and close. Latency \
                   includes the handshake.",
        leaves_out: "TLS. On loopback the client does most of the kernel's work, so a closed loop \
                     needs more cores for the load generator than for the server.",
        operation: "connection",
        workers: Workers::Any,
        params: &[
            connections("64"),
            BALANCE,
            // Connecting is also expensive for the generator, which would lag at a much higher
            // rate.
            rate("4k"),
            duration("120ms"),
            OBJECTIVE,
            PERCENTILE,
            DEADLINE,
        ],
    };
    const CATEGORY: Option<Category> = Some(Category::Sockets);

    fn new(_case: &Case) -> Result<Self> {
        Ok(Self)
    }

    fn plan(case: &Case) -> Result<Plan> {
        server::plan(case, server::traffic(case, Protocol::Connect), 8)
    }
}

job!({
    async fn echo_once<R: Runtime>(mut stream: R::Stream) -> io::Result<()> {
        let request = Inbox::default().next::<R>(&mut stream, None).await?;
        stream.write(Box::new(request), 8).await.map(drop)
    }

    impl Work for Connect {
        async fn run<R: Runtime>(&'static self, root: Root) -> Result<()> {
            accept_each::<R, _>(root, echo_once::<R>).await
        }
    }
});
