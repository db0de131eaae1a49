//! The operations written directly on each runtime's API. They are the baseline against which each
//! adapter's cost is measured.

/// The echo loop of a runtime that borrows its buffers.
macro_rules! borrowing_echo {
    ($stream:ident) => {{
        let mut buffer = vec![0; crate::operations::BUFFER_BYTES];
        while let length @ 1.. = $stream.read(&mut buffer).await.unwrap() {
            $stream.write_all(&buffer[..length]).await.unwrap();
        }
    }};
}

pub mod on_tokio {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    operations! {
        spawn: |future| tokio::spawn(future),
        join: |task| task.await.unwrap(),
        yield_now: tokio::task::yield_now().await,
        timeout: |deadline, inner| tokio::time::timeout_at(deadline.into(), inner),
        channel: tokio::sync::mpsc::channel::<u64>(1),
        send: |sender, message| sender.send(message).await.is_ok(),
        receive: |receiver| receiver.recv().await,
        listen: |listener| listener.set_nonblocking(true).and_then(|()| tokio::net::TcpListener::from_std(listener)).unwrap(),
        accept: listener.accept().await.unwrap().0,
        echo: |stream| borrowing_echo!(stream),
    }
}

pub mod on_async_std {
    use std::time::Instant;

    use async_std::io::{ReadExt, WriteExt};

    operations! {
        spawn: |future| async_std::task::spawn(future),
        join: |task| task.await,
        yield_now: async_std::task::yield_now().await,
        timeout: |deadline, inner| async_std::future::timeout(deadline - Instant::now(), inner),
        channel: async_std::channel::bounded::<u64>(1),
        send: |sender, message| sender.send(message).await.is_ok(),
        receive: |receiver| receiver.recv().await.ok(),
        listen: |listener| async_std::net::TcpListener::from(listener),
        accept: listener.accept().await.unwrap().0,
        echo: |stream| borrowing_echo!(stream),
    }
}

pub mod on_smol {
    use smol::io::{AsyncReadExt, AsyncWriteExt};

    operations! {
        spawn: |future| runoff_adapter_smol::EXECUTOR.spawn(future),
        join: |task| task.await,
        yield_now: smol::future::yield_now().await,
        timeout: |deadline, inner| smol::future::or(inner, async { smol::Timer::at(deadline).await; }),
        channel: smol::channel::bounded::<u64>(1),
        send: |sender, message| sender.send(message).await.is_ok(),
        receive: |receiver| receiver.recv().await.ok(),
        listen: |listener| smol::net::TcpListener::try_from(listener).unwrap(),
        accept: listener.accept().await.unwrap().0,
        echo: |stream| borrowing_echo!(stream),
    }
}

pub mod on_glommio {
    use std::os::fd::{FromRawFd, IntoRawFd};
    use std::time::Instant;

    use futures_lite::{AsyncReadExt, AsyncWriteExt};

    #[allow(unsafe_code, reason = "glommio adopts sockets only as raw descriptors")]
    fn convert_listener(listener: std::net::TcpListener) -> glommio::net::TcpListener {
        // SAFETY: `into_raw_fd` transfers sole ownership of an open descriptor.
        unsafe { FromRawFd::from_raw_fd(listener.into_raw_fd()) }
    }

    operations! {
        spawn: |future| glommio::spawn_local(future),
        join: |task| task.await,
        yield_now: glommio::executor().yield_now().await,
        timeout: |deadline, inner| glommio::timer::timeout(deadline - Instant::now(), async { inner.await; Ok(()) }),
        channel: glommio::channels::local_channel::new_bounded::<u64>(1),
        send: |sender, message| sender.send(message).await.is_ok(),
        receive: |receiver| receiver.recv().await,
        listen: |listener| convert_listener(listener),
        accept: listener.accept().await.unwrap(),
        echo: |stream| borrowing_echo!(stream),
    }
}

pub mod on_monoio {
    use monoio::io::{AsyncReadRent, AsyncWriteRentExt};

    operations! {
        spawn: |future| monoio::spawn(future),
        join: |task| task.await,
        yield_now: futures_lite::future::yield_now().await,
        timeout: |deadline, inner| monoio::time::timeout_at(deadline.into(), inner),
        channel: local_sync::mpsc::bounded::channel::<u64>(1),
        send: |sender, message| sender.send(message).await.is_ok(),
        receive: |receiver| receiver.recv().await,
        listen: |listener| monoio::net::TcpListener::from_std(listener).unwrap(),
        accept: listener.accept().await.unwrap().0,
        echo: |stream| {
            let mut buffer = Vec::with_capacity(crate::operations::BUFFER_BYTES);
            while let (Ok(1..), filled) = stream.read(buffer).await {
                buffer = stream.write_all(filled).await.1;
            }
        },
    }
}

pub mod on_compio {
    use compio::BufResult;
    use compio::io::{AsyncRead, AsyncWriteExt};

    operations! {
        spawn: |future| compio::runtime::spawn(future),
        join: |task| task.await.unwrap(),
        yield_now: futures_lite::future::yield_now().await,
        timeout: |deadline, inner| compio::time::timeout_at(deadline, inner),
        channel: local_sync::mpsc::bounded::channel::<u64>(1),
        send: |sender, message| sender.send(message).await.is_ok(),
        receive: |receiver| receiver.recv().await,
        listen: |listener| compio::net::TcpListener::from_std(listener).unwrap(),
        accept: listener.accept().await.unwrap().0,
        echo: |stream| {
            let mut buffer = Vec::with_capacity(crate::operations::BUFFER_BYTES);
            while let BufResult(Ok(1..), filled) = stream.read(buffer).await {
                buffer = stream.write_all(filled).await.1;
                buffer.clear();
            }
        },
    }
}
