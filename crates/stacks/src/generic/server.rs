//! Serves a handler with hyper as hyper's guide does: one task per connection, and default
//! settings.

use std::convert::Infallible;
use std::io;
use std::marker::PhantomData;
use std::sync::Arc;

use hyper::Request;
use hyper::body::Incoming;
use hyper::rt::{Executor, Read, Write};
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use runoff_workload::call::Version;
use runoff_workload::{Params, Result, Root};
use rustls::ServerConfig;

use super::api::{MaybeSend, Runtime, accept_each};
use crate::http::{EitherStream, HttpResponse, HttpServerSettings, convert_connection_error};

/// The crates of one bridge.
pub struct BridgeDescription {
    /// The name and the version of each.
    pub crates: &'static [(&'static str, &'static str)],
    /// A clause for reports that states whether they copy the transferred data.
    pub copy_behavior: &'static str,
}

/// A runtime together with the crates that connect it to hyper and rustls. Each method gets the runtime's `settings`.
pub trait Bridge: Runtime {
    /// The default bridge.
    const DESCRIPTION: BridgeDescription;
    /// The other value of the setting `bridge` and its bridge, if the runtime has that setting.
    const ALTERNATIVE: Option<(&str, BridgeDescription)> = None;
    /// A connection that hyper can use.
    type PlainStream: Read + Write + Unpin + MaybeSend + 'static;
    /// A TLS connection that hyper can use.
    type TlsStream: Read + Write + Unpin + MaybeSend + 'static;

    fn wrap_plain_stream(stream: Self::Stream, settings: &Params) -> io::Result<Self::PlainStream>;
    /// Performs the server side of the TLS handshake.
    fn accept_tls(
        stream: Self::Stream,
        config: Arc<ServerConfig>,
        settings: &Params,
    ) -> impl Future<Output = io::Result<Self::TlsStream>> + MaybeSend;
}

/// Lets hyper spawn a task for each HTTP/2 stream. Every bridge crate has an equivalent executor.
struct HyperExecutor<R>(PhantomData<fn(R)>);

impl<R> Clone for HyperExecutor<R> {
    fn clone(&self) -> Self {
        Self(PhantomData)
    }
}

impl<R: Runtime, F: Future<Output = ()> + MaybeSend + 'static> Executor<F> for HyperExecutor<R> {
    fn execute(&self, future: F) {
        R::detach(R::spawn(future));
    }
}

/// Accepts connections until the process exits, and passes their requests to `handler`.
pub async fn serve_http<B: Bridge, F>(
    root: Root,
    settings: &'static HttpServerSettings,
    runtime_settings: &'static Params,
    handler: impl Fn(Request<Incoming>) -> F + Copy + MaybeSend + 'static,
) -> Result<()>
where
    F: Future<Output = Result<HttpResponse, Infallible>> + MaybeSend + 'static,
{
    // Each HTTP version has its own future type, so that neither is as large as both combined.
    match settings.version {
        Version::H1 => {
            let handle_connection = move |stream| async move {
                let transport = open_transport::<B>(settings, runtime_settings, stream).await?;
                let connection =
                    http1::Builder::new().serve_connection(transport, service_fn(handler));
                connection.await.map_err(convert_connection_error)
            };
            accept_each::<B, _>(root, handle_connection).await
        }
        Version::H2 => {
            let handle_connection = move |stream| async move {
                let transport = open_transport::<B>(settings, runtime_settings, stream).await?;
                let builder = http2::Builder::new(HyperExecutor::<B>(PhantomData));
                let connection = builder.serve_connection(transport, service_fn(handler));
                connection.await.map_err(convert_connection_error)
            };
            accept_each::<B, _>(root, handle_connection).await
        }
    }
}

async fn open_transport<B: Bridge>(
    settings: &HttpServerSettings,
    runtime_settings: &Params,
    stream: B::Stream,
) -> io::Result<EitherStream<B::PlainStream, Box<B::TlsStream>>> {
    let Some(config) = &settings.tls else {
        return B::wrap_plain_stream(stream, runtime_settings).map(EitherStream::First);
    };
    match B::accept_tls(stream, config.clone(), runtime_settings).await {
        Ok(tls_stream) => Ok(EitherStream::Second(Box::new(tls_stream))),
        Err(error) => Err(io::Error::other(format!(
            "the TLS handshake failed: {error}"
        ))),
    }
}
