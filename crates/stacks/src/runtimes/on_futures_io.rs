//! The runtimes whose sockets implement the futures-io traits. They all use the same bridge crates.

/// Defines the module that integrates one runtime.
macro_rules! define_runtime_module {
    ($module:ident: $adapter:ident::$runtime:ident, $socket:ty, $flavour:ident, shares_pool: $shares_pool:literal) => {
        pub mod $module {
            use std::io;
            use std::pin::Pin;
            use std::sync::Arc;
            use std::task::{Context, Poll};

            use futures_lite::{AsyncRead, AsyncWrite};
            use futures_rustls::TlsAcceptor;
            use futures_rustls::server::TlsStream;
            use runoff_workload::Params;
            use runoff_workload::body::Body;
            use rustls::ServerConfig;
            use smol_hyper::rt::FuturesIo;
            use $adapter::{Connection, $runtime};

            use crate::native::readiness::PollStream;
            use crate::$flavour::generic::{
                Bridge, BridgeDescription, create_bridged_bodies, create_readiness_bodies,
            };

            pub fn create_bodies() -> Vec<Body> {
                let bridged = create_bridged_bodies::<$runtime, $runtime, $shares_pool>();
                [bridged, create_readiness_bodies::<$runtime>()].concat()
            }

            impl Bridge for $runtime {
                const DESCRIPTION: BridgeDescription = BridgeDescription {
                    crates: runoff_version::linked!(smol_hyper, futures_rustls),
                    copy_behavior: "it makes no copy, but zeroes hyper's spare buffer for each read",
                };
                type PlainStream = FuturesIo<$socket>;
                type TlsStream = FuturesIo<TlsStream<$socket>>;

                fn wrap_plain_stream(
                    stream: Connection,
                    _: &Params,
                ) -> io::Result<Self::PlainStream> {
                    Ok(FuturesIo::new(stream.0))
                }

                async fn accept_tls(
                    stream: Connection,
                    config: Arc<ServerConfig>,
                    _: &Params,
                ) -> io::Result<Self::TlsStream> {
                    let handshake_result = TlsAcceptor::from(config).accept(stream.0).await;
                    handshake_result.map(FuturesIo::new)
                }
            }

            impl PollStream for Connection {
                fn poll_read(
                    &mut self,
                    cx: &mut Context<'_>,
                    buffer: &mut [u8],
                ) -> Poll<io::Result<usize>> {
                    Pin::new(&mut self.0).poll_read(cx, buffer)
                }

                fn poll_write(
                    &mut self,
                    cx: &mut Context<'_>,
                    bytes: &[u8],
                ) -> Poll<io::Result<usize>> {
                    Pin::new(&mut self.0).poll_write(cx, bytes)
                }
            }
        }
    };
}

#[cfg(feature = "async-std")]
define_runtime_module!(on_async_std: runoff_adapter_async_std::AsyncStd, async_std::net::TcpStream, send, shares_pool: true);
#[cfg(feature = "smol")]
define_runtime_module!(on_smol: runoff_adapter_smol::Smol, smol::net::TcpStream, send, shares_pool: true);
#[cfg(all(feature = "glommio", target_os = "linux"))]
define_runtime_module!(on_glommio: runoff_adapter_glommio::Glommio, glommio::net::TcpStream, local, shares_pool: false);
