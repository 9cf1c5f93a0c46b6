//! What a controller does with its ledger before it admits anyone.

use std::net::{IpAddr, SocketAddr};

use super::{
    ControllerConfig, Inputs, federation,
    merging::{self, Witness},
    recall, service_leaves, services, tokens, upkeep,
};
use crate::{
    identity::{ClockHistory, PrivateKey, Role, Tier, Time, TrustMode},
    ledger::{ControllerRow, LedgerCache, LedgerError, TokenRow, Txn},
    state::StateChange,
    trust::{Authority, CaConfig, Terms},
    wire::{Relation, RevokedKey},
};

/// Whether the ledger is this node's own, or empty for a node that is new.
pub fn is_own_ledger(cache: &LedgerCache, at: &Inputs) -> bool {
    let ca = &at.config.ca;
    match (cache.authority.as_ref().map(|it| it.statement()), at.state.home()) {
        (Some(held), Some(home)) => {
            held.root() == home.root() && !(held.is_version_1() && held.rank() < home.rank())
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
    if txn.cache().authority.is_none() {
        txn.found(Authority::found(&config.ca, now)?, now);
    }
    upgrade(txn, &config.ca, at.state.key(), now)?;
    if let Some(held) =
        at.state.home().filter(|_| txn.authority().is_ok_and(|it| it.stop().is_none()))
    {
        merging::absorb(txn, at, held, Witness::Own)?;
    }
    if let (Some(stop), home) = (txn.authority()?.stop(), at.state.home()) {
        // It runs only to say why. Its own record may be the newer, and is left as it is.
        return home.map(|_| Vec::new()).ok_or(stop.into());
    }
    let mut authority = Authority::clone(&*txn.authority()?);
    if authority.maintain(&config.ca, now, &ClockHistory::default())? {
        *txn.authority_mut(now)? = authority;
    }
    txn.authority_mut(now)?.set_global(config.role == Role::Global);
    register(txn, at, &[])?;
    keep_standing_secrets(txn, config, now)?;
    federation::disown_former_parents(txn, at)?;
    txn.settle()?;
    let authority = txn.authority()?;
    let statement = authority.statement().clone();
    let mut changes = Vec::from_iter(at.state.new_key_for(&statement));
    changes.push(StateChange::Started {
        role: config.role,
        name: config.name().clone(),
        statement,
    });
    changes.extend(upkeep::own_leaf(&authority, at)?);
    changes.extend(service_leaves::renew_own(txn, at)?);
    if config.ca.trust == TrustMode::Direct {
        changes.push(StateChange::Pins(
            txn.members_after("", u64::MAX)?.iter().map(|it| (it.id, it.pins())).collect(),
        ));
    }
    Ok(changes)
}

/// Finishes the migration of a version 1 ledger, whose controller had `key`.
pub(super) fn upgrade(
    txn: &mut Txn,
    ca: &CaConfig,
    key: &PrivateKey,
    now: Time,
) -> Result<(), LedgerError> {
    let old = txn.authority()?.statement().clone();
    if !old.is_version_1() {
        return Ok(());
    }
    txn.reach(old.facts().position, now)?;
    txn.authority_mut(now)?.upgrade(ca, key, now)?;
    for &key in &old.revoked {
        if let Some(row) = txn.member(key)?.filter(|it| it.root != Some(key)) {
            txn.authority_mut(now)?.date_key(RevokedKey {
                operator: None,
                key,
                at: old.issued_at,
                is_name_free: !row.holds_name,
            });
            txn.bar_key(key, None, old.issued_at)?;
        }
    }
    // After a restore it could know a region only from its own statement.
    for (name, introduction) in old.introduced().filter(|(_, it)| it.relation != Relation::Parent) {
        if txn.region_with_root(introduction.root)?.is_none() && txn.holder_of(name)?.is_none() {
            txn.put_member(None, &recall::lost_region(name, *introduction, &old, now))?;
        }
    }
    txn.authority_mut(now)?.limit_serials(ca, now)?;
    txn.settle()
}

/// Reserves this controller's name, and tells other replicas where it is and which leaves it uses.
pub fn register(txn: &mut Txn, at: &Inputs, in_use: &[Terms]) -> Result<(), LedgerError> {
    let ControllerConfig { ca, role, listener, advertised, .. } = &*at.config;
    let (name, key) = (&ca.identity.name, at.state.key().id());
    let id = at.state.first_id().unwrap_or(key);
    at.check_leads(&*txn.authority()?)?;
    if txn.controller(name).is_some_and(|it| it.id != id)
        || txn.holder_of(name)?.is_some()
        || services::owner_of(&*txn.authority()?, name).is_some()
    {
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
    let (mut leaves, service_leaves) = txn
        .controller(name)
        .map(|it| (it.leaves.clone(), it.service_leaves.clone()))
        .unwrap_or_default();
    for terms in in_use.iter().filter(|it| !leaves.contains(it)).copied().collect::<Vec<_>>() {
        leaves.retain(|older| older.not_after > terms.issued_at);
        leaves.push(terms);
    }
    txn.put_controller(
        name,
        Some(ControllerRow {
            service_leaves,
            name: name.clone(),
            id,
            key: Some(key).filter(|key| *key != id),
            role: *role,
            addresses,
            leaves,
        }),
    )
}

/// A secret in the settings replaces the stored one, which must not come back if that is removed.
fn keep_standing_secrets(
    txn: &mut Txn,
    config: &ControllerConfig,
    now: Time,
) -> Result<(), LedgerError> {
    for &tier in config.role.admits() {
        if config.secrets.iter().any(|seal| seal.tier() == tier) {
            txn.edit_tokens(|tokens| tokens.retain(|it| it.tier != tier || it.limits.is_some()))?;
        }
        match tokens::standing_seal(txn, config, tier)
            .map(|seal| txn.authority().map(|it| it.tag(seal.key(), tier)))
            .transpose()?
        {
            None => _ = tokens::replace(txn, tier, now)?,
            Some(tag) if txn.authority()?.facts().secrets.iter().any(|it| it.tag == tag) => {}
            Some(tag) => txn.authority_mut(now)?.set_standing_secret(tier, tag, now),
        }
    }
    Ok(())
}
