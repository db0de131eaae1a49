//! The server of `web/hello` without any runoff code: hyper on tokio, structured as in hyper's guide.
//! `scripts/versus_hyper.py` compares the two.

use std::convert::Infallible;
use std::io;

use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;

#[derive(serde::Serialize)]
struct Greeting {
    message: &'static str,
}

async fn handle_request(_: Request<Incoming>) -> Result<Response<Full<Bytes>>, Infallible> {
    let greeting = Greeting {
        message: "Hello, World!",
    };
    let mut response = Response::new(serde_json::to_vec(&greeting).unwrap_or_default().into());
    (response.headers_mut()).insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    Ok(response)
}

fn main() -> io::Result<()> {
    tokio::runtime::Runtime::new()?.block_on(async {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        println!("http://{}/", listener.local_addr()?);
        loop {
            let io = TokioIo::new(listener.accept().await?.0);
            tokio::spawn(async {
                http1::Builder::new()
                    .serve_connection(io, service_fn(handle_request))
                    .await
            });
        }
    })
}
