//! An agent finds its parent through a discovery source of the program's own, on loopback.

use std::{collections::BTreeMap, error::Error, net::SocketAddr, pin::Pin};

use meshjoin::{Candidate, Config, HostPort, Node, Publisher, Role, Secret, Source, SourceError};
use tokio::sync::watch;

/// Stands for whatever knows where your controllers are: a cloud's API, Consul, a database.
struct Inventory(watch::Receiver<BTreeMap<String, SocketAddr>>);

impl Source for Inventory {
    fn name(&self) -> &str {
        "inventory"
    }

    fn run<'a>(
        &'a mut self,
        publisher: &'a Publisher<Candidate>,
    ) -> Pin<Box<dyn Future<Output = Result<(), SourceError>> + Send + 'a>> {
        Box::pin(async move {
            loop {
                let machines = self.0.borrow_and_update().clone();
                let entry = |(name, address)| (name, HostPort::Socket(address).into());
                publisher.replace(machines.into_iter().map(entry).collect());
                // After an error the last list stands, and `run` is called again with backoff.
                self.0.changed().await?;
            }
        })
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let (folder, secret) = (tempfile::tempdir()?, Secret::generate());

    let mut config = Config::new(folder.path().join("controller"));
    config.role = Some(Role::Region);
    config.region = Some("east".parse()?);
    config.name = Some("c1".parse()?);
    config.listen = Some("127.0.0.1:0".parse()?);
    config.multicast = Some(false);
    config.interface = vec!["lo".into()];
    config.secrets.agent = Some(secret.clone());
    let controller = Node::start(config).await?;
    let address = controller.status().controller.ok_or("the controller is not listening")?.listen;

    let (inventory, updates) = watch::channel(BTreeMap::new());
    let mut config = Config::new(folder.path().join("agent"));
    config.name = Some("web1".parse()?);
    config.secrets.agent = Some(secret);
    let agent = Node::builder(config).source(Inventory(updates)).start().await?;

    inventory.send(BTreeMap::from([("c1".into(), address)]))?;
    println!("joined as {}, through the inventory's entry {address}", agent.joined().await?);

    agent.shutdown().await;
    controller.shutdown().await;
    Ok(())
}
