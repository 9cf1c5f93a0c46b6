//! A controller's decisions. Most are functions of one ledger transaction and [`Inputs`].

/// `?` for the inner result of a [`Decision`].
macro_rules! check {
    ($outcome:expr) => {
        match $outcome {
            Ok(value) => value,
            Err(refusal) => return Ok(Err(refusal.into())),
        }
    };
}

mod admission;
mod aged;
pub mod catching_up;
pub mod commands;
mod doubted;
mod doubts;
mod error;
pub mod federation;
pub mod inventory;
mod issuing;
pub mod labels;
pub mod members;
pub mod merging;
pub mod names;
pub mod operators;
pub mod orders;
mod recall;
mod reception;
pub mod recovery;
mod request;
pub mod resolving;
pub mod root;
pub mod rotation;
pub mod service_leaves;
pub mod services;
pub mod startup;
pub mod tokens;
pub mod upkeep;

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc, time::Duration};

pub use admission::Objection;
pub use error::{NamingError, OperatorError};
pub use issuing::{CheckedLeafRequest, Grant, Renewal};
pub use reception::{Caller, Reception, ReceptionStep};
pub use request::{Claim, JoinRequest};

use crate::{
    gate::{Keyring, Seal},
    identity::{ClockWatch, GlobalMay, HostPort, Label, Role, Sender, Text, Tier, Time},
    ledger::{Decision, LedgerCache, LedgerError, Txn},
    state::NodeState,
    trust::{Authority, CaConfig, Stop},
    wire::{DiscoveryNode, Refusal},
};

/// What a controller is told.
#[derive(Clone, Debug)]
pub struct ControllerConfig {
    pub ca: CaConfig,
    pub role: Role,
    pub listener: SocketAddr,
    pub advertised: Vec<HostPort>,
    /// The standing secrets that come from the settings.
    pub secrets: Vec<Seal>,
    pub heartbeat: Duration,
    pub forget_after: Option<Duration>,
    pub storage_limit: u64,
    pub global_may: GlobalMay,
    /// For the controller's own inbox.
    pub accept_from: Vec<Sender>,
}

impl ControllerConfig {
    pub fn name(&self) -> &Label {
        &self.ca.identity.name
    }

    pub fn region(&self) -> &Label {
        &self.ca.identity.region
    }
}

/// What a decision may look at besides the ledger.
#[derive(Clone)]
pub struct Inputs {
    pub config: Arc<ControllerConfig>,
    pub state: Arc<NodeState>,
    pub now: Time,
}

impl Inputs {
    /// Makes a decision in a running controller. A [`Stop`] that comes to light on the way is to be committed too.
    pub fn decide<T>(
        &self,
        txn: &mut Txn,
        watch: &mut ClockWatch,
        uptime: Duration,
        decision: impl FnOnce(&mut Txn, &Self) -> Result<T, LedgerError>,
    ) -> Decision<T, Stop> {
        match self.prepare(txn, watch, uptime)? {
            Some(stop) => Ok(Err(stop)),
            None => decision(txn, self).map(Ok),
        }
    }

    fn prepare(
        &self,
        txn: &mut Txn,
        watch: &mut ClockWatch,
        uptime: Duration,
    ) -> Result<Option<Stop>, LedgerError> {
        if txn.authority()?.stop().is_none() {
            self.check_leads(&*txn.authority()?)?;
            txn.note_time(watch, self.now, uptime)?;
            merging::heed_own_record(txn, self)?;
        }
        Ok(txn.authority()?.stop())
    }

    fn check_leads(&self, authority: &Authority) -> Result<(), LedgerError> {
        match authority.stop() {
            Some(stop) => Err(stop.into()),
            None if self
                .state
                .first_id()
                .is_some_and(|id| authority.body().revoked.contains(&id)) =>
            {
                Err(LedgerError::ReplicaRevoked)
            }
            None => Ok(()),
        }
    }
}

/// The ledger as of its last commit, for what is answered without a transaction.
#[derive(Clone)]
pub struct LedgerView {
    pub cache: LedgerCache,
    pub authority: Arc<Authority>,
    pub keyring: Arc<Keyring>,
}

impl LedgerView {
    /// `None` if the ledger holds no region.
    pub fn new(cache: LedgerCache, config: &ControllerConfig) -> Option<Self> {
        let stored = cache.tokens.iter().map(|token| Seal::new(token.key.clone(), token.tier));
        let keyring = Arc::new(Keyring::new(stored.chain(config.secrets.iter().cloned())));
        Some(Self { authority: cache.authority.clone()?, cache, keyring })
    }

    pub fn after(&self, cache: &LedgerCache, config: &ControllerConfig) -> Option<Self> {
        match Arc::ptr_eq(&cache.tokens, &self.cache.tokens) {
            true => Some(Self {
                authority: cache.authority.clone()?,
                cache: cache.clone(),
                keyring: self.keyring.clone(),
            }),
            false => Self::new(cache.clone(), config),
        }
    }

    /// This controller, as discovery shows it on `tier`.
    pub fn describe(&self, config: &ControllerConfig, tier: Tier) -> DiscoveryNode {
        DiscoveryNode {
            tier,
            role: config.role,
            region: config.region().clone(),
            name: config.name().clone(),
            root: self.authority.statement().root(),
            address: config.listener.into(),
            advertised: config.advertised.clone(),
            members: (tier != Tier::Network).then_some(self.cache.members),
        }
    }
}

impl From<LedgerError> for Refusal {
    fn from(error: LedgerError) -> Self {
        Self::TryLater(Text::new(error))
    }
}

/// Totals since the process started.
#[derive(Clone, Debug, Default)]
pub struct Counts {
    pub joins: u64,
    pub reconnects: u64,
    pub renewals: u64,
    /// Parts of inventories that regions have sent.
    pub inventory_parts: u64,
    pub refusals: BTreeMap<&'static str, u64>,
}
