//! The socket implementation for runtimes with borrowed buffers. Several adapters would otherwise
//! duplicate it, and the copies could diverge.

/// Defines `Tcp`, `Connection`, `Udp` and `connect` for a runtime whose sockets borrow their
/// buffers and mirror the standard library's API.
///
/// The runtime's `TcpListener`, `TcpStream`, `UdpSocket` and I/O extension traits must be in scope,
/// as must this crate's socket traits. `listener` and `udp` convert the standard library's sockets,
/// and `accepted` extracts the stream from the result of `accept`.
#[macro_export]
macro_rules! borrowing_sockets {
    (listener: $listener:expr, udp: $udp:expr, accepted: $accepted:expr $(,)?) => {
        pub struct Tcp(TcpListener);
        /// A wrapper of the runtime's TCP stream.
        pub struct Connection(pub TcpStream);
        pub struct Udp(UdpSocket);

        pub async fn connect(to: std::net::SocketAddr) -> std::io::Result<Connection> {
            let stream = TcpStream::connect(to).await?;
            stream.set_nodelay(true)?;
            Ok(Connection(stream))
        }

        impl Listener for Tcp {
            type Stream = Connection;

            fn adopt(listener: std::net::TcpListener) -> std::io::Result<Self> {
                $listener(listener).map(Self)
            }

            async fn accept(&mut self) -> std::io::Result<Connection> {
                Ok(Connection($accepted(self.0.accept().await?)))
            }
        }

        impl Stream for Connection {
            async fn read(
                &mut self,
                mut buffer: Box<[u8]>,
                from: usize,
            ) -> std::io::Result<(Box<[u8]>, usize)> {
                let length = self.0.read(&mut buffer[from..]).await?;
                Ok((buffer, length))
            }

            async fn write(
                &mut self,
                buffer: Box<[u8]>,
                length: usize,
            ) -> std::io::Result<Box<[u8]>> {
                self.0.write_all(&buffer[..length]).await?;
                Ok(buffer)
            }

            fn nodelay(&self) -> std::io::Result<bool> {
                self.0.nodelay().map_err(Into::into)
            }
        }

        impl Datagram for Udp {
            fn adopt(socket: std::net::UdpSocket) -> std::io::Result<Self> {
                $udp(socket).map(Self)
            }

            async fn receive(
                &mut self,
                mut buffer: Box<[u8]>,
            ) -> std::io::Result<(Box<[u8]>, usize, std::net::SocketAddr)> {
                let (length, peer_address) = self.0.recv_from(&mut buffer).await?;
                Ok((buffer, length, peer_address))
            }

            async fn send(
                &mut self,
                buffer: Box<[u8]>,
                length: usize,
                to: std::net::SocketAddr,
            ) -> std::io::Result<Box<[u8]>> {
                self.0.send_to(&buffer[..length], to).await?;
                Ok(buffer)
            }
        }
    };
}
