//! Two nodes join a region and greet each other over mutual TLS, all on loopback.
//!
//! `cargo run --example mutual_tls`

use std::{error::Error, path::Path, sync::Arc};

use meshjoin::{Config, Node, Role, Tier};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

#[tokio::main]
async fn main() -> Outcome {
    let folder = tempfile::tempdir()?;
    let mut config = Config::new(folder.path().join("controller"));
    config.role = Some(Role::Region);
    config.region = Some("east".parse()?);
    config.listen = Some("127.0.0.1:0".parse()?);
    config.multicast = Some(false);
    let controller = Node::start(config).await?;
    let web = agent(&controller, folder.path(), "web").await?;
    let db = agent(&controller, folder.path(), "db").await?;

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    tokio::try_join!(serve(&db, &listener), call(&web, &listener))?;
    for node in [web, db, controller] {
        node.shutdown().await;
    }
    Ok(())
}

async fn agent(controller: &Node, folder: &Path, name: &str) -> Outcome<Node> {
    let mut config = Config::new(folder.join(name));
    config.name = Some(name.parse()?);
    config.secrets.agent = Some(controller.operator()?.token(Tier::Agent)?);
    config.parent.extend(controller.status().controller.map(|it| it.listen.into()));
    let node = Node::start(config).await?;
    println!("joined as {}", node.joined().await?);
    Ok(node)
}

async fn serve(node: &Node, listener: &TcpListener) -> Outcome {
    let acceptor = TlsAcceptor::from(Arc::new(node.server_config()));
    let mut stream = acceptor.accept(listener.accept().await?.0).await?;
    let peer = node.peer(stream.get_ref().1)?;
    stream.write_all(format!("hello, {}", peer.spiffe_id()).as_bytes()).await?;
    Ok(stream.shutdown().await?)
}

async fn call(node: &Node, listener: &TcpListener) -> Outcome {
    let connector = TlsConnector::from(Arc::new(node.client_config()));
    let tcp = TcpStream::connect(listener.local_addr()?).await?;
    let mut stream = connector.connect("db.east.mesh.internal".try_into()?, tcp).await?;
    let mut greeting = String::new();
    stream.read_to_string(&mut greeting).await?;
    println!("db says: {greeting}");
    Ok(())
}
