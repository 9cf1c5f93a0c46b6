//! Starts the parts for a role, and stops them. Only this module knows them all.

#[cfg(feature = "controller")]
pub mod backups;
mod builder;
mod commands;
#[cfg_attr(not(feature = "controller"), path = "no_controller.rs")]
mod controller;
#[cfg(feature = "controller")]
mod dispatch;
mod error;
#[cfg(feature = "controller")]
mod fleet;
mod groups;

mod joining;
#[cfg(feature = "controller")]
mod ledger;
mod mail;
mod names;
pub mod offline;
#[cfg(feature = "controller")]
mod operator;

mod remembered;
mod remote;
mod reporter;
#[cfg(feature = "controller")]
mod services;
mod status;
mod watch;
#[cfg(feature = "http")]
mod web;
#[cfg(feature = "workload")]
mod workload;

use std::sync::{Arc, OnceLock};

pub use builder::Builder;
pub use error::{Error, Obstacle};
pub use joining::JoinReport;
use meshjoin_agent::{
    Context, Event, Part, Problems,
    discovery::hub::Hub,
    hook::Hook,
    join::Uplinks,
    mail::{Inbox, Mailer},
    store::{Delivery, StateDir},
    transport::PeerTls,
};
use meshjoin_proto::{
    discovery::Candidate,
    identity::{HostName, Identity, Target},
    trust::TrustError,
    wire::MessageId,
};
pub use names::root;
#[cfg(feature = "controller")]
pub use operator::{Operator, SealedBackup};
pub use remembered::settle;
use rustls::{ClientConfig, CommonState, ServerConfig};
use tokio::sync::broadcast;
use tokio_util::sync::DropGuard;

use crate::{admin::Status, config::Config};

/// A running node. Dropping it stops the node; [`Node::shutdown`] also waits for that.
pub struct Node {
    inner: Arc<Inner>,
    _stop: DropGuard,
}

struct Inner {
    config: Arc<Config>,
    context: Arc<Context>,
    dir: Arc<StateDir>,
    delivery: Arc<Delivery>,
    hook: Arc<Hook>,
    hub: Hub<Candidate>,
    /// Where `http` is bound, once that address is up.
    http: OnceLock<std::net::SocketAddr>,
    #[cfg(feature = "http")]
    page: crate::http::Page,
    /// Where `dns` is bound, likewise.
    dns: OnceLock<std::net::SocketAddr>,
    is_one_shot: bool,
    /// Unset while a controller waits for its clock, its address or its database.
    running: OnceLock<Running>,
}

struct Running {
    uplinks: Uplinks,
    /// Unless it only joins.
    mailer: Option<Arc<Mailer>>,
    #[cfg(feature = "controller")]
    operator: Option<Operator>,
}

impl Inner {
    fn running(&self) -> Result<&Running, Error> {
        self.running
            .get()
            .ok_or_else(|| Obstacle::Starting(self.context.problems.get(&Part::Start)).into())
    }
}

impl Node {
    /// Starts a node on the caller's tokio runtime. It returns once a controller admits members,
    /// or an agent has begun to search. A controller that must wait for its clock, its address or
    /// its database starts later, and [`Self::status`] says why.
    pub async fn start(config: Config) -> Result<Self, Error> {
        Self::builder(config).start().await
    }

    /// For a node with its own discovery sources or clock.
    pub fn builder(config: Config) -> Builder {
        Builder::new(config)
    }

    /// Waits until the node is linked to its parent, or needs none, and its certificate files are
    /// in place. It fails only where searching on is unlikely to help, and the node still does.
    pub async fn joined(&self) -> Result<Identity, Error> {
        self.inner.joined(None).await
    }

    /// What `meshjoin join` does: like [`Self::joined`], but it tries every candidate at once,
    /// gives up with the best reason after `timeout`, and waits for `on_change`.
    pub async fn join(&self, timeout: std::time::Duration) -> Result<JoinReport, Error> {
        self.inner.join(timeout, 0).await
    }

    /// What `meshjoin status` shows.
    pub fn status(&self) -> Status {
        self.inner.status()
    }

    /// Waits until the node cannot go on, because a part of it has crashed or its state has been
    /// removed. It is unhealthy from then on: shut it down, and start another.
    pub async fn failed(&self) -> Error {
        Obstacle::Failed(self.problems().failure().wait().await.clone()).into()
    }

    pub(crate) fn problems(&self) -> &Problems {
        &self.inner.context.problems
    }

    /// What happens from now on. A reader that falls far behind is told that it lagged.
    pub fn events(&self) -> broadcast::Receiver<Event> {
        self.inner.context.events.subscribe()
    }

    /// Sends up to 1 MiB to a member or a controller, and returns once that is durably stored.
    /// It waits for as long as this node's own controller is away.
    pub async fn send(
        &self,
        to: Target,
        body: impl Into<bytes::Bytes>,
    ) -> Result<MessageId, Error> {
        Ok(self.inner.mailer()?.send(to, body.into()).await?.0)
    }

    /// Opens this node's inbox. It has one reader at a time.
    pub async fn inbox(&self) -> Result<Inbox, Error> {
        Ok(self.inner.mailer()?.inbox().await?)
    }

    /// The addresses of an online member or service: `db`, `db.east`, its whole DNS name, or a
    /// service's further name. There are none if nobody is online under it.
    pub async fn resolve(&self, name: &HostName) -> Result<Vec<std::net::IpAddr>, Error> {
        self.inner.resolve(name).await
    }

    /// The root that outside software should trust, in PEM.
    pub fn root(&self) -> Result<String, Error> {
        names::root(&self.inner.context.state.get())
    }

    /// Tokens, members, revocation and backups. An error on an agent.
    #[cfg(feature = "controller")]
    pub fn operator(&self) -> Result<Operator, Error> {
        self.inner.operator()
    }

    /// For mutual TLS to another member, named by its DNS identity such as
    /// `web1.east.mesh.internal`. It follows renewals and revocations.
    pub fn client_config(&self) -> ClientConfig {
        self.tls().client_config()
    }

    /// Accepts any member of the mesh, and follows renewals and revocations.
    pub fn server_config(&self) -> ServerConfig {
        self.tls().server_config()
    }

    /// Who is at the other end of a connection that was made with one of these configurations.
    /// Ask again on [`Event::TrustChanged`] to cut off a peer that has been revoked since.
    pub fn peer(&self, connection: &CommonState) -> Result<Identity, TrustError> {
        self.tls().peer(connection)
    }

    fn tls(&self) -> PeerTls {
        PeerTls::new(&self.inner.context)
    }

    /// Closes the links, writes what is unwritten, and frees the state directory.
    pub async fn shutdown(self) {
        let inner = &self.inner;
        inner.context.stopping.cancel();
        inner.context.tasks.close();
        inner.context.tasks.wait().await;
        inner.close_ledger().await;
        let _ = inner.delivery.flush().await;
    }
}
