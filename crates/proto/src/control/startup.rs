//! What a controller does with its ledger before it admits anyone.

use std::net::{IpAddr, SocketAddr};

use super::{ControllerConfig, Inputs, federation, upkeep};
use crate::{
    identity::{ClockHistory, Tier, Time, TrustMode},
    ledger::{ControllerRow, LedgerCache, LedgerError, TokenRow, Txn},
    state::StateChange,
    trust::{Authority, Terms},
};

/// Whether the ledger is this node's own, or empty for a node that is new.
pub fn is_own_ledger(cache: &LedgerCache, at: &Inputs) -> bool {
    let ca = &at.config.ca;
    match (cache.authority.as_ref().map(|it| it.statement()), at.state.home()) {
        (Some(held), Some(home)) => {
            held.root() == home.root() && held.lineage.len() >= home.lineage.len()
        }
        (Some(held), None) => {
            (&held.region, &held.domain, held.trust)
                == (&ca.identity.region, &ca.identity.domain, ca.trust)
        }
        (None, home) => home.is_none(),
    }
}

/// A tier whose secret in the settings is the stored one of another tier, and that other.
pub fn reused_secret(cache: &LedgerCache, config: &ControllerConfig) -> Option<(Tier, Tier)> {
    let reuse = |token: &TokenRow| {
        let seal = config
            .secrets
            .iter()
            .find(|it| it.tier() != token.tier && it.key().same_as(&token.key))?;
        Some((seal.tier(), token.tier))
    };
    cache.tokens.iter().find_map(reuse)
}

/// Founds the region if the ledger is empty, gives every tier a secret, and takes in whatever newer
/// statement the node holds. Returns what makes the ledger's statement the node's own.
pub fn start(txn: &mut Txn, at: &Inputs) -> Result<Vec<StateChange>, LedgerError> {
    let (config, now) = (&at.config, at.now);
    let authority = match txn.cache().authority.clone() {
        Some(authority) => authority.maintain(&config.ca, now, &ClockHistory::default())?,
        None => Some(Authority::found(&config.ca, now)?),
    };
    authority.map(|it| txn.set_authority(it)).transpose()?;
    register(txn, at, &[])?;
    keep_standing_secrets(txn, config, now)?;
    at.state.home().map(|held| federation::absorb(txn, at, held)).transpose()?;
    federation::disown_former_parents(txn, at)?;
    let authority = txn.authority()?;
    let statement = authority.statement().clone();
    let mut changes =
        vec![StateChange::Started { role: config.role, name: config.name().clone(), statement }];
    changes.extend(upkeep::own_leaf(&authority, at)?);
    if config.ca.trust == TrustMode::Direct {
        changes.push(StateChange::Pins(
            txn.members_after("", u64::MAX)?.iter().map(|it| (it.id, it.pins())).collect(),
        ));
    }
    Ok(changes)
}

/// Reserves this controller's name, and tells other replicas where it is and which leaves it uses.
pub fn register(txn: &mut Txn, at: &Inputs, in_use: &[Terms]) -> Result<(), LedgerError> {
    let ControllerConfig { ca, role, listener, advertised, .. } = &*at.config;
    let (name, id) = (&ca.identity.name, ca.key.id());
    at.check_not_revoked(&*txn.authority()?)?;
    if txn.controller(name).is_some_and(|it| it.id != id) || txn.holder_of(name)?.is_some() {
        return Err(LedgerError::NameTaken(name.clone()));
    }
    if let Some(other) = txn.cache().controllers.iter().find(|it| it.role != *role) {
        return Err(LedgerError::OtherRole(other.name.clone(), other.role));
    }
    // A `join` binds nothing, so it has not picked a port.
    let is_usable =
        |ip: &&IpAddr| (!ip.is_loopback() || listener.ip().is_loopback()) && listener.port() != 0;
    let own = ca
        .addresses
        .iter()
        .filter(is_usable)
        .map(|ip| SocketAddr::new(*ip, listener.port()).into());
    let addresses = if advertised.is_empty() { own.take(8).collect() } else { advertised.clone() };
    let mut leaves = txn.controller(name).map(|it| it.leaves.clone()).unwrap_or_default();
    for terms in in_use.iter().filter(|it| !leaves.contains(it)).copied().collect::<Vec<_>>() {
        leaves.retain(|older| older.not_after > terms.issued_at);
        leaves.push(terms);
    }
    txn.put_controller(
        name,
        Some(ControllerRow { name: name.clone(), id, role: *role, addresses, leaves }),
    )
}

/// A secret in the settings replaces the stored one, which must not come back if that is removed.
fn keep_standing_secrets(
    txn: &mut Txn,
    config: &ControllerConfig,
    now: Time,
) -> Result<(), LedgerError> {
    txn.edit_tokens(|tokens| {
        for &tier in config.role.admits() {
            let is_standing = |token: &TokenRow| token.tier == tier && token.limits.is_none();
            if config.secrets.iter().any(|seal| seal.tier() == tier) {
                tokens.retain(|token| !is_standing(token));
            } else if !tokens.iter().any(is_standing) {
                tokens.push(TokenRow::generate(tier, None, now));
            }
        }
    })
}
