//! compio, with its bridge and its native server.

use std::io::{self, ErrorKind};
use std::num::NonZeroU16;
use std::pin::pin;
use std::sync::Arc;

use compio::BufResult;
use compio::buf::{IntoInner, IoBuf};
use compio::io::{AsyncReadManaged, AsyncReadMulti, AsyncWriteExt};
use compio::net::TcpStream;
use compio::runtime::fd::PollFd;
use compio_tls::TlsAcceptor;
use cyper_core::HyperStream;
use futures_lite::StreamExt;
use futures_rustls::server::TlsStream;
use runoff_adapter_compio::{BufferPoolConfig, Compio, Connection, MultishotListener};
use runoff_workload::body::POLL_BRIDGE;
use runoff_workload::body::{self, Body};
use runoff_workload::local::accept_each_with;
use runoff_workload::{Adapter, Params, Result, TrialState};
use rustls::ServerConfig;
use smol_hyper::rt::FuturesIo;

use crate::http::{EitherStream, has_poll_bridge};
use crate::local::generic::{Bridge, BridgeDescription, create_bridged_bodies};
use crate::native::{self, HttpResponder, NativeServer, NativeServerConfig, Responder};

/// The kernel's limit on the number of buffers in a ring.
const MAX_BUFFER_COUNT: usize = 1 << 15;
const MIN_BUFFER_COUNT: usize = 16;

pub fn create_bodies() -> Vec<Body> {
    let description = "multishot accept, and reads into a pool of buffers that the kernel chooses from, which are multishot unless most connections are idle";
    let native_bodies = native::create_bodies::<Compio>(Compio::FACTS, description);
    [
        create_bridged_bodies::<Compio, Compio, false>(),
        native_bodies,
    ]
    .concat()
}

/// cyper-core 0.9, the current release, uses completion I/O. Its maintainers have since moved to readiness.
impl Bridge for Compio {
    const DESCRIPTION: BridgeDescription = BridgeDescription {
        crates: runoff_version::linked!(cyper_core, compio_tls),
        copy_behavior: "it copies both ways, and zeroes hyper's spare buffer for each read. It is bridge=buffered, which cyper-core's current release ships; bridge=poll is the alternative",
    };
    const ALTERNATIVE: Option<(&str, BridgeDescription)> = Some((
        POLL_BRIDGE,
        BridgeDescription {
            crates: runoff_version::linked!(smol_hyper, futures_rustls),
            copy_behavior: "it waits for readiness on compio's PollFd and makes no copy, but zeroes hyper's spare buffer for each read",
        },
    ));
    type PlainStream = EitherStream<HyperStream<TcpStream>, Box<FuturesIo<PollStream>>>;
    type TlsStream = EitherStream<HyperStream<TcpStream>, Box<FuturesIo<TlsStream<PollStream>>>>;

    fn wrap_plain_stream(stream: Connection, settings: &Params) -> io::Result<Self::PlainStream> {
        Ok(match has_poll_bridge(settings) {
            false => EitherStream::First(HyperStream::new_plain(stream.0)),
            true => EitherStream::Second(FuturesIo::new(into_poll_stream(stream)?).into()),
        })
    }

    async fn accept_tls(
        stream: Connection,
        config: Arc<ServerConfig>,
        settings: &Params,
    ) -> io::Result<Self::TlsStream> {
        Ok(match has_poll_bridge(settings) {
            false => EitherStream::First(HyperStream::new_tls(
                TlsAcceptor::from(config).accept(stream.0).await?,
            )),
            true => {
                let acceptor = futures_rustls::TlsAcceptor::from(config);
                EitherStream::Second(
                    FuturesIo::new(acceptor.accept(into_poll_stream(stream)?).await?).into(),
                )
            }
        })
    }
}

type PollStream = PollFd<socket2::Socket>;

/// compio's sockets block, because io_uring does the waiting.
fn into_poll_stream(stream: Connection) -> io::Result<PollStream> {
    let stream = stream.0.into_poll_fd()?;
    stream.set_nonblocking(true)?;
    Ok(stream)
}

impl NativeServer for Compio {
    fn run_server(stage: &'static TrialState, config: NativeServerConfig) -> Result<()> {
        // A connection may receive its next message before the buffer of its previous message is
        // returned to the pool.
        let count =
            (2 * config.max_active_connections).clamp(MIN_BUFFER_COUNT, MAX_BUFFER_COUNT) as u16;
        let buffers = NonZeroU16::new(count).map(|count| BufferPoolConfig {
            count,
            length: config.read_buffer_size,
        });
        Self::run_with_buffer_pool(&stage.setup, buffers, move |index| {
            body::run_root(stage, index, move |root| async move {
                match config.is_http {
                    true => accept_each_with::<Self, MultishotListener, _>(root, serve_http).await,
                    false if config.is_mostly_idle => {
                        accept_each_with::<Self, MultishotListener, _>(root, serve_idle_echo).await
                    }
                    false => accept_each_with::<Self, MultishotListener, _>(root, serve_echo).await,
                }
            })
        })
    }
}

/// Returns `None` if the buffer pool was empty. The caller then retries the read, after other tasks
/// have run.
fn map_empty_pool_to_none<T>(read_result: io::Result<T>) -> io::Result<Option<T>> {
    match read_result {
        Err(error) if error.kind() == ErrorKind::ResourceBusy => Ok(None),
        read_result => read_result.map(Some),
    }
}

async fn serve_echo(Connection(stream): Connection) -> io::Result<()> {
    let mut reader = &stream;
    let mut writer = &stream;
    let mut messages = pin!(reader.read_multi(0));
    while let Some(read_result) = messages.next().await {
        if let Some(message) = map_empty_pool_to_none(read_result)? {
            writer.write_all(message).await.0?;
        }
    }
    Ok(())
}

/// Serves a mostly idle connection with single reads. A multishot read keeps a queue of its
/// results, which uses more memory than the buffer pool saves.
async fn serve_idle_echo(Connection(mut stream): Connection) -> io::Result<()> {
    loop {
        match map_empty_pool_to_none(stream.read_managed(0).await)? {
            Some(Some(message)) => stream.write_all(message).await.0?,
            Some(None) => return Ok(()),
            None => {}
        }
    }
}

async fn serve_http(Connection(stream): Connection) -> io::Result<()> {
    let mut reader = &stream;
    let mut writer = &stream;
    let mut requests = pin!(reader.read_multi(0));
    let mut responder = HttpResponder::default();
    let mut output = Vec::new();
    while !responder.is_finished()
        && let Some(read_result) = requests.next().await
    {
        let Some(input) = map_empty_pool_to_none(read_result)? else {
            continue;
        };
        let length = responder.respond_to_input(&input, &mut output).len();
        drop(input);
        let write_result;
        BufResult(write_result, output) =
            writer.write_all(output.slice(..length)).await.into_inner();
        write_result?;
    }
    Ok(())
}
