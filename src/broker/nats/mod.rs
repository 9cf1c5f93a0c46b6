//! The NATS broker.

use std::{path::Path, sync::Arc};

use super::Broker;
use crate::{config::Config, enroll::parent::Registrar, link::Context, wire::BrokerOffer};

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NatsError(String);

pub async fn start(
    _context: &Arc<Context>,
    _registrar: Arc<Registrar>,
    _config: &Config,
    _folder: &Path,
) -> Result<(Arc<dyn Broker>, BrokerOffer), NatsError> {
    Err(NatsError("this build has no NATS broker; set broker to builtin".into()))
}

pub fn connect(context: &Arc<Context>) -> Arc<dyn Broker> {
    super::builtin::connect(context)
}
