//! Conformance checks for sockets.

use std::io::{Read, Write};
use std::net::{TcpListener, UdpSocket};

use runoff::{About, Case, Job, Plan, Proof, Result, Root, job};
use runoff_workload::socket;

use super::{complete_root, create_check_param, create_check_plan, describe_job};

pub const CHECKS: &[&str] = &["tcp", "udp"];

pub struct SocketChecks(Case);

impl Job for SocketChecks {
    const ABOUT: About = describe_job("test/sockets", &[create_check_param(CHECKS)]);

    fn new(case: &Case) -> Result<Self> {
        Ok(Self(case.clone()))
    }

    fn plan(_: &Case) -> Result<Plan> {
        Ok(create_check_plan())
    }

    fn expected(case: &Case) -> Proof {
        Proof::new(1, 0).per_root(case)
    }
}

job!({
    /// Sends more than a socket buffer holds, so that reads and writes are partial.
    async fn check_tcp<R: Runtime>() -> Result<()> {
        const PAYLOAD_LENGTH: usize = 6 << 20;
        let listener: TcpListener = socket::bind_listener("127.0.0.1:0".parse()?, false)?.into();
        let address = listener.local_addr()?;
        let mut listener = R::Listener::adopt(listener)?;
        let payload = (0..251)
            .collect::<Vec<u8>>()
            .repeat(PAYLOAD_LENGTH / 251 + 2)
            .into_boxed_slice();
        let expected = payload[..PAYLOAD_LENGTH].to_vec();
        let client = R::spawn(async move {
            let mut stream = R::connect(address).await.unwrap();
            assert!(stream.nodelay().unwrap());
            stream.write(payload, PAYLOAD_LENGTH).await.unwrap();
        });
        let mut stream = listener.accept().await?;
        assert!(stream.nodelay()?);
        let mut buffer = vec![0; PAYLOAD_LENGTH + 1].into_boxed_slice();
        let mut received_length = 0;
        loop {
            let length;
            (buffer, length) = stream.read(buffer, received_length).await?;
            received_length += length;
            if length == 0 {
                break;
            }
        }
        assert!(
            buffer.len() == PAYLOAD_LENGTH + 1 && buffer[..received_length] == expected,
            "the received bytes differ from the payload"
        );
        R::join(client).await;

        let mut std_client = std::net::TcpStream::connect(address)?;
        std_client.write_all(b"ping")?;
        let mut stream = listener.accept().await?;
        let (buffer, length) = stream.read(buffer, 0).await?;
        stream.write(buffer, length).await?;
        let mut response = [0; 4];
        std_client.read_exact(&mut response)?;
        assert_eq!(&response, b"ping");
        Ok(())
    }

    async fn check_udp<R: Runtime>() -> Result<()> {
        let server = UdpSocket::bind("127.0.0.1:0")?;
        let client = UdpSocket::bind("127.0.0.1:0")?;
        client.send_to(b"ping", server.local_addr()?)?;
        let mut server = R::Datagram::adopt(server)?;
        let (buffer, length, peer_address) = server.receive(Box::new([0; 64])).await?;
        assert_eq!(server.send(buffer, length, peer_address).await?.len(), 64);
        let mut response = [0; 64];
        let length = client.recv(&mut response)?;
        assert_eq!(&response[..length], b"ping");
        Ok(())
    }

    impl Work for SocketChecks {
        async fn run<R: Runtime>(&'static self, root: Root) -> Result<()> {
            match self.0.params.word("check") {
                "tcp" => check_tcp::<R>().await?,
                _ => check_udp::<R>().await?,
            }
            complete_root(root).await
        }
    }
});
