//! Clients that owe nothing to the broker's own: a stock one, and one that says what it likes.

use std::{io, net::SocketAddr, path::Path, sync::Arc};

use async_nats::{Client, ConnectError, ConnectOptions};
use meshjoin_agent::transport::provider;
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};
use tokio_rustls::{TlsConnector, client::TlsStream};

pub use crate::common::in_time;
use crate::common::{Host, embedded::soon};

pub fn address(host: &Host) -> SocketAddr {
    host.status()["broker"]["address"].as_str().unwrap().parse().unwrap()
}

/// With nothing but the files in `certs/`.
pub async fn try_ordinary(member: &Host, server: SocketAddr) -> Result<Client, ConnectError> {
    let file = |name| member.cert_file(name).into();
    ConnectOptions::new()
        .add_root_certificates(file("bundle.pem"))
        .add_client_certificate(file("cert.pem"), file("key.pem"))
        .connect(format!("tls://{server}"))
        .await
}

/// The server admits a new member a moment after its join.
pub async fn ordinary(member: &Host, controller: &Host) -> Client {
    let server = address(controller);
    soon("the member is admitted", async || try_ordinary(member, server).await.ok()).await
}

/// `files` are the anchors, the certificate and the key.
pub async fn secure(server: SocketAddr, files: [&Path; 3]) -> io::Result<TlsStream<TcpStream>> {
    let certificates = |path| CertificateDer::pem_file_iter(path).unwrap().map(Result::unwrap);
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates(files[0]));
    let key = PrivateKeyDer::from_pem_file(files[2]).unwrap();
    let config = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_client_auth_cert(certificates(files[1]).collect(), key)
        .unwrap();
    let mut tcp = BufReader::new(TcpStream::connect(server).await?);
    tcp.read_line(&mut String::new()).await?;
    let connector = TlsConnector::from(Arc::new(config));
    connector.connect(server.ip().into(), tcp.into_inner()).await
}

pub struct Raw {
    stream: BufReader<TlsStream<TcpStream>>,
    /// All that the server has said.
    pub heard: String,
}

impl Raw {
    pub async fn connect(
        server: SocketAddr,
        files: [&Path; 3],
        options: Value,
    ) -> io::Result<Self> {
        let stream = BufReader::new(secure(server, files).await?);
        let mut raw = Self { stream, heard: String::new() };
        raw.say(format!("CONNECT {options}\r\n")).await?;
        Ok(raw)
    }

    pub async fn member(member: &Host, server: SocketAddr) -> io::Result<Self> {
        let files = ["bundle.pem", "cert.pem", "key.pem"].map(|name| member.cert_file(name));
        let options = json!({ "verbose": false, "headers": true });
        Self::connect(server, files.each_ref().map(Path::new), options).await
    }

    /// Returns once the server has read it.
    pub async fn say(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.stream.write_all(&[bytes.as_ref(), b"PING\r\n"].concat()).await?;
        self.stream.flush().await?;
        while !self.hear().await?.0.starts_with("PONG") {}
        Ok(())
    }

    /// The next line, and its payload if it has one. It answers pings.
    pub async fn hear(&mut self) -> io::Result<(String, Vec<u8>)> {
        let (mut line, mut payload) = (String::new(), Vec::new());
        if in_time(self.stream.read_line(&mut line)).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let words: Vec<_> = line.split_whitespace().collect();
        if let [verb, .., len] = words[..]
            && verb.ends_with("MSG")
        {
            payload.resize(len.parse().unwrap(), 0);
            self.stream.read_exact(&mut payload).await?;
            self.stream.read_exact(&mut [0; 2]).await?;
        } else if words == ["PING"] {
            self.stream.write_all(b"PONG\r\n").await?;
        }
        self.heard += &format!("{line}{}\n", String::from_utf8_lossy(&payload));
        Ok((line, payload))
    }

    /// `verb` is `PUB` from a client, and `LMSG` from a leaf node.
    pub async fn request(
        &mut self,
        verb: &str,
        subject: &str,
        reply: &str,
        body: &[u8],
    ) -> Vec<u8> {
        let start = format!("{verb} {subject} {reply} {}\r\n", body.len());
        self.stream.write_all(&[start.as_bytes(), body, b"\r\n"].concat()).await.unwrap();
        self.stream.flush().await.unwrap();
        loop {
            let (line, payload) = self.hear().await.unwrap();
            if line.contains("MSG ") && line.split(' ').nth(1) == Some(reply) {
                return payload;
            }
        }
    }

    pub async fn until_closed(mut self) {
        in_time(async { while self.hear().await.is_ok() {} }).await;
    }
}
