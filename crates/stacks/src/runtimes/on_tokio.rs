//! The bridge and the native server for tokio, the runtime most often used with hyper and rustls.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use hyper_util::rt::TokioIo;
use runoff_adapter_tokio::{Connection, Tokio, TokioLocal};
use runoff_workload::Params;
use runoff_workload::body::Body;
use rustls::ServerConfig;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use crate::native::readiness::PollStream;
use crate::send::generic::{
    Bridge, BridgeDescription, create_bridged_bodies, create_readiness_bodies,
};

pub fn create_bodies() -> Vec<Body> {
    [
        create_bridged_bodies::<Tokio, Tokio, true>(),
        create_bridged_bodies::<TokioLocal, Tokio, false>(),
        create_readiness_bodies::<Tokio>(),
        create_readiness_bodies::<TokioLocal>(),
    ]
    .concat()
}

impl Bridge for Tokio {
    const DESCRIPTION: BridgeDescription = BridgeDescription {
        crates: runoff_version::linked!(hyper_util, tokio_rustls),
        copy_behavior: "it makes no copy",
    };
    type PlainStream = TokioIo<TcpStream>;
    type TlsStream = TokioIo<TlsStream<TcpStream>>;

    fn wrap_plain_stream(stream: Connection, _: &Params) -> io::Result<Self::PlainStream> {
        Ok(TokioIo::new(stream.0))
    }

    async fn accept_tls(
        stream: Connection,
        config: Arc<ServerConfig>,
        _: &Params,
    ) -> io::Result<Self::TlsStream> {
        let handshake_result = TlsAcceptor::from(config).accept(stream.0).await;
        handshake_result.map(TokioIo::new)
    }
}

impl PollStream for Connection {
    fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        let mut buffer = ReadBuf::new(buffer);
        let read_result = Pin::new(&mut self.0).poll_read(cx, &mut buffer);
        read_result.map_ok(|()| buffer.filled().len())
    }

    fn poll_write(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }
}
