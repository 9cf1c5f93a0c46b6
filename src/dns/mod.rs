//! The `dns` address: it answers for the mesh's domain, and never asks any other name server.

mod answers;

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use futures_util::{SinkExt, StreamExt};
use meshjoin_proto::{
    identity::{Domain, HostName},
    wire::Answer,
};
use tokio::{
    net::{TcpListener, TcpStream, UdpSocket},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::codec::LengthDelimitedCodec;

use self::answers::Responder;

/// As many as the controller takes from one agent. Further ones wait in the socket.
const MAX_QUERIES: usize = 32;
const MAX_CONNECTIONS: usize = 32;
const MAX_QUERY_LEN: usize = 4096;
/// For all the queries of one connection.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);

pub trait Zone: Send + Sync + 'static {
    /// `None` until the node has joined.
    fn domain(&self) -> Option<Domain>;
    /// `None` if the controller does not answer.
    fn look_up(&self, name: HostName) -> impl Future<Output = Option<Answer>> + Send;
}

pub fn bind(address: SocketAddr) -> io::Result<UdpSocket> {
    let socket = std::net::UdpSocket::bind(address)?;
    socket.set_nonblocking(true)?;
    UdpSocket::from_std(socket)
}

pub async fn serve(udp: UdpSocket, tcp: TcpListener, zone: Arc<impl Zone>) {
    let responder = Arc::new(Responder::new(zone));
    tokio::join!(serve_udp(udp.into(), responder.clone()), serve_tcp(tcp, responder));
}

async fn make_room(tasks: &mut JoinSet<()>, limit: usize) {
    while tasks.try_join_next().is_some() {}
    if tasks.len() >= limit {
        tasks.join_next().await;
    }
}

async fn serve_udp(socket: Arc<UdpSocket>, responder: Arc<Responder<impl Zone>>) {
    let (mut tasks, mut buffer) = (JoinSet::new(), vec![0; MAX_QUERY_LEN]);
    loop {
        make_room(&mut tasks, MAX_QUERIES).await;
        let Ok((len, from)) = socket.recv_from(&mut buffer).await else { continue };
        let (socket, responder, query) =
            (socket.clone(), responder.clone(), buffer[..len].to_vec());
        tasks.spawn(async move {
            if let Some(reply) = responder.reply(&query, true).await {
                let _ = socket.send_to(&reply, from).await;
            }
        });
    }
}

async fn serve_tcp(listener: TcpListener, responder: Arc<Responder<impl Zone>>) {
    let mut tasks = JoinSet::new();
    loop {
        make_room(&mut tasks, MAX_CONNECTIONS).await;
        let Ok((stream, _)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let responder = responder.clone();
        tasks.spawn(
            async move { _ = timeout(CONNECTION_TIMEOUT, converse(stream, &responder)).await },
        );
    }
}

async fn converse(stream: TcpStream, responder: &Responder<impl Zone>) -> Option<()> {
    let mut stream = LengthDelimitedCodec::builder()
        .length_field_type::<u16>()
        .max_frame_length(MAX_QUERY_LEN)
        .new_framed(stream);
    loop {
        let reply = responder.reply(&stream.next().await?.ok()?, false).await?;
        stream.send(bytes::Bytes::from(reply)).await.ok()?;
    }
}
