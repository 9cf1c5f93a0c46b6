//! Stand-ins on loopback for a long line, and for a server with the second form of `$JS.ACK`.

use std::{
    io,
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use meshjoin_agent::transport::provider;
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, split},
    net::{TcpListener, TcpStream},
    runtime::Runtime,
    sync::mpsc,
    time::{Instant, sleep, sleep_until},
};
use tokio_rustls::TlsAcceptor;

use crate::{common::Host, nats::clients::secure};

/// They end when it is dropped.
pub struct Relays(Runtime);

impl Relays {
    pub fn new() -> Self {
        Self(
            tokio::runtime::Builder::new_multi_thread()
                .worker_threads(1)
                .enable_all()
                .build()
                .unwrap(),
        )
    }

    fn serve<F>(&self, at: SocketAddr, each: impl Fn(TcpStream) -> F + Send + 'static)
    where
        F: Future<Output = io::Result<()>> + Send + 'static,
    {
        let listener = self.0.block_on(TcpListener::bind(at)).unwrap();
        self.0.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(each(client));
            }
        });
    }

    pub fn delaying(&self, at: SocketAddr, server: SocketAddr, round_trip: Duration) {
        let one_way = round_trip / 2;
        self.serve(at, move |client| async move {
            sleep(one_way).await;
            let (near, far) = (split(client), split(TcpStream::connect(server).await?));
            tokio::select! {
                ended = delay(near.0, far.1, one_way) => ended,
                ended = delay(far.0, near.1, one_way) => ended,
            }
        });
    }

    /// Shows `member` acknowledgement subjects that start with `front`. Returns those that it uses.
    pub fn renaming(
        &self,
        (at, server): (SocketAddr, SocketAddr),
        (member, controller): (&Host, &Host),
        front: &'static str,
    ) -> Arc<Mutex<Vec<String>>> {
        let chain = CertificateDer::pem_file_iter(controller.cert_file("cert.pem")).unwrap();
        let key = PrivateKeyDer::from_pem_file(controller.cert_file("key.pem")).unwrap();
        let config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(chain.map(Result::unwrap).collect(), key);
        let acceptor = TlsAcceptor::from(Arc::new(config.unwrap()));
        let files = ["bundle.pem", "cert.pem", "key.pem"].map(|name| member.cert_file(name));
        let used = Arc::<Mutex<Vec<String>>>::default();
        let result = used.clone();
        self.serve(at, move |mut client| {
            let (acceptor, files, used) = (acceptor.clone(), files.clone(), used.clone());
            async move {
                let far = split(secure(server, files.each_ref().map(AsRef::as_ref)).await?);
                client.write_all(b"INFO {}\r\n").await?;
                let near = split(acceptor.accept(client).await?);
                let inward = |line: String| {
                    used.lock().unwrap().extend(line.contains(front).then(|| line.clone()));
                    line.replace(front, "$JS.ACK.")
                };
                tokio::select! {
                    ended = edit(near.0, far.1, inward) => ended,
                    ended = edit(far.0, near.1, |line| line.replace("$JS.ACK.", front)) => ended,
                }
            }
        });
        result
    }
}

async fn delay(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    by: Duration,
) -> io::Result<()> {
    let (line, mut arriving) = mpsc::channel(256);
    let take = async move {
        let mut buffer = [0; 16 * 1024];
        while let Ok(len @ 1..) = from.read(&mut buffer).await {
            let _ = line.send((Instant::now() + by, buffer[..len].to_vec())).await;
        }
        Ok(())
    };
    let give = async {
        while let Some((due, bytes)) = arriving.recv().await {
            sleep_until(due).await;
            to.write_all(&bytes).await?;
        }
        Ok(())
    };
    tokio::try_join!(take, give).map(drop)
}

async fn edit(
    from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    change: impl Fn(String) -> String,
) -> io::Result<()> {
    let mut lines = BufReader::new(from).lines();
    while let Some(line) = lines.next_line().await? {
        to.write_all(format!("{}\r\n", change(line)).as_bytes()).await?;
        to.flush().await?;
    }
    Ok(())
}
