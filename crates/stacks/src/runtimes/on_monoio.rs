//! The bridges for monoio. There is no native body, because monoio 0.2 has neither multishot
//! operations nor a buffer pool.

use std::io;
use std::sync::Arc;

use hyper_util::rt::TokioIo;
use monoio::io::IntoPollIo;
use monoio::net::TcpStream;
use monoio::net::tcp::stream_poll::TcpStreamPoll;
use monoio_compat::StreamWrapper;
use monoio_rustls::{ServerTlsStream, TlsAcceptor};
use runoff_adapter_monoio::{Connection, Monoio};
use runoff_workload::Params;
use runoff_workload::body::BUFFERED_BRIDGE;
use runoff_workload::body::Body;
use rustls::ServerConfig;
use tokio_rustls::server::TlsStream;

use crate::http::{EitherStream, has_poll_bridge};
use crate::local::generic::{Bridge, BridgeDescription, create_bridged_bodies};

pub fn create_bodies() -> Vec<Body> {
    create_bridged_bodies::<Monoio, Monoio, false>()
}

/// The wrapper is boxed because its operations in flight point into it, and hyper moves its stream.
type CompatStream<S> = TokioIo<Box<StreamWrapper<S>>>;

fn wrap_stream<S>(stream: S) -> CompatStream<S> {
    TokioIo::new(Box::new(StreamWrapper::new(stream)))
}

impl Bridge for Monoio {
    const DESCRIPTION: BridgeDescription = BridgeDescription {
        crates: runoff_version::linked!(hyper_util, tokio_rustls),
        copy_behavior: "it waits for readiness through monoio's poll-io, and makes no copy. It is bridge=poll, which monoio's own examples use; bridge=buffered is the alternative",
    };
    const ALTERNATIVE: Option<(&str, BridgeDescription)> = Some((
        BUFFERED_BRIDGE,
        BridgeDescription {
            crates: runoff_version::linked!(monoio_compat, hyper_util, monoio_rustls),
            copy_behavior: "it keeps completion I/O, and copies both ways through 8 KiB buffers",
        },
    ));
    type PlainStream = EitherStream<CompatStream<TcpStream>, TokioIo<TcpStreamPoll>>;
    type TlsStream = EitherStream<
        CompatStream<ServerTlsStream<TcpStream>>,
        Box<TokioIo<TlsStream<TcpStreamPoll>>>,
    >;

    fn wrap_plain_stream(stream: Connection, settings: &Params) -> io::Result<Self::PlainStream> {
        Ok(match has_poll_bridge(settings) {
            false => EitherStream::First(wrap_stream(stream.0)),
            true => EitherStream::Second(TokioIo::new(stream.0.into_poll_io()?)),
        })
    }

    async fn accept_tls(
        stream: Connection,
        config: Arc<ServerConfig>,
        settings: &Params,
    ) -> io::Result<Self::TlsStream> {
        Ok(match has_poll_bridge(settings) {
            false => EitherStream::First(wrap_stream(
                TlsAcceptor::from(config).accept(stream.0).await?,
            )),
            true => {
                let acceptor = tokio_rustls::TlsAcceptor::from(config);
                EitherStream::Second(
                    TokioIo::new(acceptor.accept(stream.0.into_poll_io()?).await?).into(),
                )
            }
        })
    }
}
