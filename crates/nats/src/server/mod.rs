//! A controller runs one `nats-server` for its members and, if it has neighbours, one for the
//! bridges. It takes each message from its sender, stores it, and carries it between the two.

mod bridge;
mod bridge_check;
mod bridge_plan;
mod control;
mod disk;
mod forwarder;
mod handler;
mod member_index;
mod neighbours;
mod plan;
mod ports;
mod process;
mod program;
mod region_plan;
mod replies;
mod senders;
mod service;
mod store;
mod streams;
mod supervisor;
mod tasks;
mod topics;
mod upkeep;

use std::{path::PathBuf, sync::Arc};

use meshjoin_agent::{
    Context,
    link::Channels,
    mail::{Broker, Outboxes},
    store::StoreError,
};
use meshjoin_controller::ledger::Ledger;
use meshjoin_proto::wire::BrokerOffer;

use self::service::Service;
use crate::client::Client;

/// Why a controller's NATS server cannot run.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NatsError(String);

impl From<StoreError> for NatsError {
    fn from(error: StoreError) -> Self {
        Self(error.to_string())
    }
}

pub struct Settings {
    /// For the servers' files.
    pub folder: PathBuf,
    pub client_port: Option<u16>,
    pub bridge_port: Option<u16>,
}

pub struct Running {
    /// For the controller's own messages.
    pub broker: Arc<dyn Broker>,
    pub offer: BrokerOffer,
    pub channels: Arc<dyn Channels>,
    pub outboxes: Arc<dyn Outboxes>,
}

pub async fn start(
    context: &Arc<Context>,
    ledger: Ledger,
    settings: &Settings,
) -> Result<Running, NatsError> {
    let service = Service::start(context, ledger, settings).await?;
    Ok(Running {
        broker: Client::start(context, Some(service.endpoint())),
        offer: service.offer(),
        channels: service.neighbours.clone(),
        outboxes: service.serving.clone(),
    })
}
