//! `meshjoin demo`: real nodes on real loopback sockets, in one process.

use std::{
    net::{Ipv4Addr, UdpSocket},
    path::Path,
    sync::Arc,
    time::Duration,
};

use meshjoin_agent::{discovery::survey, transport::Dialer};
use meshjoin_proto::{
    identity::{Identity, Label, PrivateKey, Target},
    join::JoinErrorKind,
};
use rustls::pki_types::ServerName;
use tokio::{
    net::{TcpListener, TcpStream},
    runtime::Builder,
    time::Instant,
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::{Environment, Outcome, discover, log::LogSettings, members, output::say, process};
use crate::{Config, Error, Node, Role, Secret, Tier, admin::Failure};

const PATIENCE: Duration = Duration::from_secs(20);

pub fn run(environment: &Environment) -> Outcome {
    LogSettings::of(environment)?.install("off");
    let folder = tempfile::Builder::new().prefix("meshjoin-demo-").tempdir().map_err(failed)?;
    // A port of its own keeps the demo apart from any real node on this machine.
    let port = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))
        .and_then(|it| it.local_addr())
        .map_err(failed)?
        .port();
    process::block_on_with(Builder::new_current_thread(), async {
        let mut demo = Demo { folder: folder.path(), port, nodes: Vec::new() };
        let stopped = process::stop_signal()?;
        let outcome = tokio::select! {
            outcome = tokio::time::timeout(3 * PATIENCE, demo.play()) => outcome.map_err(failed).flatten(),
            () = stopped => Err(Failure::new(1, "stopped")),
        };
        while let Some(node) = demo.nodes.pop() {
            node.shutdown().await;
        }
        outcome
    })?;
    folder.close().map_err(failed)?;
    say(
        "\nAll nodes are stopped and their files removed. For a real mesh: meshjoin run --role region --region east",
    )
}

fn failed(error: impl std::fmt::Display) -> Failure {
    Failure::new(1, format!("the demo failed: {error}"))
}

fn label(text: &str) -> Result<Label, Failure> {
    text.parse().map_err(failed)
}

struct Demo<'a> {
    folder: &'a Path,
    port: u16,
    nodes: Vec<Node>,
}

impl Demo<'_> {
    async fn play(&mut self) -> Outcome {
        say("1. A global starts, and two regions find it by multicast on loopback.")?;
        let hq = self.start(self.controller(Role::Global, "hq", None)?).await?;
        let secret = self.nodes[hq].operator()?.token(Tier::Region)?;
        let east = self.start(self.controller(Role::Region, "east", Some(secret.clone()))?).await?;
        let west = self.start(self.controller(Role::Region, "west", Some(secret))?).await?;

        say("\n2. Anyone may ask which controllers are here.")?;
        let dialer = Dialer::anonymous(&PrivateKey::generate().map_err(failed)?).map_err(failed)?;
        indented(&discover::describe(
            &survey(&self.config("-").discovery_scope(), &dialer, None).await.answers,
        ))?;

        say("\n3. Agents get a region's token and no address.")?;
        let mut agents = Vec::new();
        for (name, region) in [("web1", east), ("web2", east), ("db1", west)] {
            agents.push(
                self.start(self.agent(name, self.nodes[region].operator()?.token(Tier::Agent)?)?)
                    .await?,
            );
        }
        let [web1, web2, db1] = [0, 1, 2].map(|at| &self.nodes[agents[at]]);

        say("\n4. A machine with a wrong secret gets nothing.")?;
        let mut config = self.agent("intruder", Secret::generate())?;
        config.parent.extend(self.nodes[east].status().controller.map(|it| it.listen.into()));
        let intruder = Node::start(config).await?;
        let outcome = intruder.join(PATIENCE).await;
        intruder.shutdown().await;
        match outcome {
            Err(Error::Join(refusal)) if refusal.kind() == JoinErrorKind::Refused => {
                indented(&refusal.to_string())?
            }
            _ => return Err(failed("the wrong secret was not refused")),
        }

        say("\n5. Agents of different regions do mutual TLS.")?;
        let seen = greet_until(web1, db1, "db1.west", Result::ok).await?;
        indented(&format!("db1.west sees {}", seen.spiffe_id()))?;

        say("\n6. The global revokes web2.east, and the other region refuses it.")?;
        self.nodes[hq]
            .operator()?
            .revoke("web2.east".parse::<Target>().map_err(failed)?, false)
            .await?;
        let refusal = greet_until(db1, web2, "web2.east", |it| it.err().flatten()).await?;
        indented(&format!("db1.west answers web2.east: {refusal}"))?;
        indented(&members::describe(
            &self.nodes[hq].operator()?.members(Some(label("east")?)).await?,
        ))?;

        say("\n7. web1.east sends a message across regions.")?;
        web1.send("db1.west".parse().map_err(failed)?, "hello from the east").await?;
        let mut inbox = db1.inbox().await?;
        let message = inbox.recv().await.map_err(Error::from)?;
        inbox.ack(&message);
        indented(&format!(
            "db1.west reads from {}: {}",
            message.from,
            String::from_utf8_lossy(&message.body)
        ))
    }

    fn config(&self, folder: &str) -> Config {
        let mut config = Config::new(self.folder.join(folder));
        (config.interface, config.discovery_port) = (vec!["lo".into()], self.port);
        config
    }

    fn controller(
        &self,
        role: Role,
        region: &str,
        secret: Option<Secret>,
    ) -> Result<Config, Failure> {
        let mut config = self.config(region);
        (config.role, config.region, config.name) =
            (Some(role), Some(label(region)?), Some(label("c1")?));
        (config.listen, config.secrets.region) = (Some((Ipv4Addr::LOCALHOST, 0).into()), secret);
        Ok(config)
    }

    fn agent(&self, name: &str, secret: Secret) -> Result<Config, Failure> {
        let mut config = self.config(name);
        (config.name, config.secrets.agent) = (Some(label(name)?), Some(secret));
        Ok(config)
    }

    /// Starts a node, waits until it has joined, and returns its place in `nodes`.
    async fn start(&mut self, config: Config) -> Result<usize, Failure> {
        let (began, at) = (Instant::now(), self.nodes.len());
        self.nodes.push(Node::start(config).await?);
        let status = self.nodes[at].join(PATIENCE).await?.status;
        let (name, took) = (
            status.certificate.map(|it| it.dns_name).unwrap_or_default(),
            began.elapsed().as_millis(),
        );
        match status.parent {
            Some(parent) => indented(&format!(
                "{name:24} joined {}.{} at {} in {took} ms",
                parent.name, parent.region, parent.address
            ))?,
            None => indented(&format!("{name:24} is up"))?,
        }
        Ok(at)
    }
}

fn indented(text: &str) -> Outcome {
    text.lines().try_for_each(|line| say(format_args!("   {line}")))
}

/// Whom the server saw. Or else the client's objection to the server's certificate, if it had one.
type Greeting = Result<Identity, Option<rustls::Error>>;

/// Greets again whenever either has news, which takes a moment to cross regions.
async fn greet_until<T>(
    client: &Node,
    server: &Node,
    name: &str,
    wanted: fn(Greeting) -> Option<T>,
) -> Result<T, Failure> {
    let (mut at_client, mut at_server) = (client.events(), server.events());
    loop {
        if let Some(it) = wanted(greet(client, server, name).await?) {
            return Ok(it);
        }
        tokio::select! {
            _ = at_client.recv() => {}
            _ = at_server.recv() => {}
        }
    }
}

async fn greet(client: &Node, server: &Node, name: &str) -> Result<Greeting, Failure> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(failed)?;
    let outgoing =
        TcpStream::connect(listener.local_addr().map_err(failed)?).await.map_err(failed)?;
    let incoming = listener.accept().await.map_err(failed)?.0;
    let name = ServerName::try_from(format!("{name}.mesh.internal")).map_err(failed)?;
    let connect = TlsConnector::from(Arc::new(client.client_config())).connect(name, outgoing);
    let (dialled, accepted) =
        tokio::join!(connect, TlsAcceptor::from(Arc::new(server.server_config())).accept(incoming));
    let objection = dialled.err().and_then(|it| it.downcast().ok());
    let seen = accepted.ok().and_then(|stream| server.peer(stream.get_ref().1).ok());
    Ok(seen.ok_or(objection.filter(|it| matches!(it, rustls::Error::InvalidCertificate(_)))))
}
