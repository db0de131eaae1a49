//! `net/http`: a minimal HTTP/1.1 server. External load generators can call it, so their results
//! can be compared with runoff's.

use std::io;

use crate::http::{HttpSession, INPUT_BUFFER_BYTES, OUTPUT_BUFFER_BYTES};
use crate::jobs::server::{
    self, BALANCE, DEADLINE, OBJECTIVE, PERCENTILE, connections, duration, rate,
};
use crate::{About, Case, Category, Job, Plan, Protocol, Result, Root, Workers, job};

/// The job `net/http`.
pub struct Http;

impl Job for Http {
    const ABOUT: About = About {
        name: "net/http",
        measures: "A minimal HTTP/1.1 keep-alive server that parses each request and responds \
                   with \"Hello, World!\". With runoff serve, wrk and curl can call it.",
        leaves_out: "Routing, TLS and the cost of a real HTTP library. A request head is limited \
                     to 8 KiB, and a body to 1 MiB with a Content-Length.",
        operation: "request",
        workers: Workers::Any,
        params: &[
            connections("64"),
            BALANCE,
            rate("0"),
            duration("80ms"),
            OBJECTIVE,
            PERCENTILE,
            DEADLINE,
        ],
    };
    const CATEGORY: Option<Category> = Some(Category::HttpServer);

    fn new(_case: &Case) -> Result<Self> {
        Ok(Self)
    }

    fn plan(case: &Case) -> Result<Plan> {
        server::plan(
            case,
            server::traffic(case, Protocol::Http),
            INPUT_BUFFER_BYTES,
        )
    }
}

job!({
    async fn serve_connection(mut stream: impl Stream) -> io::Result<()> {
        let (mut input, mut output) = (
            vec![0; INPUT_BUFFER_BYTES].into_boxed_slice(),
            vec![0; OUTPUT_BUFFER_BYTES].into_boxed_slice(),
        );
        let (mut session, mut filled) = (HttpSession::default(), 0);
        while !session.closed {
            let (read, written) = session.process_input(&input[..filled], &mut output);
            input.copy_within(read..filled, 0);
            filled -= read;
            if written > 0 {
                output = stream.write(output, written).await?;
                continue;
            }
            let length;
            (input, length) = stream.read(input, filled).await?;
            filled += length;
            session.closed = length == 0;
        }
        Ok(())
    }

    impl Work for Http {
        async fn run<R: Runtime>(&'static self, root: Root) -> Result<()> {
            accept_each::<R, _>(root, serve_connection).await
        }
    }
});
