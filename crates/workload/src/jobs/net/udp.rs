//! `net/udp`: a datagram echo server. Runtimes have separate code for UDP, which no TCP job covers.

use crate::jobs::server::{
    self, BALANCE, DEADLINE, OBJECTIVE, PERCENTILE, connections, duration, rate,
};
use crate::{About, Case, Category, Job, Kind, Param, Plan, Protocol, Result, Root, Workers, job};

pub struct Udp {
    size: usize,
}

impl Job for Udp {
    const ABOUT: About = About {
        name: "net/udp",
        measures: "Datagram echo, with one task and one socket per root. A request without a \
                   response in 250 ms is lost, and counts as a failed request.",
        leaves_out: "Batched calls such as recvmmsg, and segmentation offload.",
        operation: "datagram",
        workers: Workers::Any,
        params: &[
            connections("64"),
            BALANCE,
            Param::new(
                "size",
                Kind::Bytes("8B", "1472B"),
                "128B",
                "the size of a datagram",
            ),
            rate("20k"),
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
        server::plan(case, server::traffic(case, Protocol::Datagram(size)), size)
    }
}

job!({
    impl Work for Udp {
        async fn run<R: Runtime>(&'static self, root: Root) -> Result<()> {
            let mut socket = R::Datagram::adopt(root.socket()?)?;
            let mut buffer = vec![0; self.size].into_boxed_slice();
            root.ready();
            loop {
                let (filled, length, sender) = socket.receive(buffer).await?;
                buffer = socket.send(filled, length, sender).await?;
            }
        }
    }
});
