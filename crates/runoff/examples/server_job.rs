//! A custom server job, on every runtime.

use runoff::call::{Call, Text};
use runoff::{About, Case, Job, Plan, Protocol, Result, Root, Runoff, Workers, job, server};

struct PongServerJob;

impl Job for PongServerJob {
    const ABOUT: About = About {
        name: "own/pong",
        measures: "An HTTP server that sends a fixed response after each read.",
        leaves_out: "Parsing.",
        operation: "request",
        workers: Workers::Any,
        params: &[
            server::connections("16"),
            server::rate("0"),
            server::duration("80ms"),
        ],
    };

    fn new(_case: &Case) -> Result<Self> {
        Ok(Self)
    }

    fn plan(case: &Case) -> Result<Plan> {
        let call = Call::get("/ping", Text::fixed("pong"));
        server::plan(
            case,
            server::traffic(case, Protocol::Web(call.into())),
            1024,
        )
    }
}

const RESPONSE: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\npong";

job!({
    impl Work for PongServerJob {
        async fn run<R: Runtime>(&'static self, root: Root) -> Result<()> {
            let serve_connection = |mut stream: R::Stream| async move {
                let mut buffer: Box<[u8]> = [0; 1024].into();
                loop {
                    let (mut filled, length) = stream.read(buffer, 0).await?;
                    if length == 0 {
                        return Ok(());
                    }
                    filled[..RESPONSE.len()].copy_from_slice(RESPONSE);
                    buffer = stream.write(filled, RESPONSE.len()).await?;
                }
            };
            accept_each::<R, _>(root, serve_connection).await
        }
    }
});

fn main() -> std::process::ExitCode {
    Runoff::new().job::<PongServerJob>().main()
}
