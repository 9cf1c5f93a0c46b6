//! Showing, making and ending secrets.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{ControllerConfig, Inputs, LedgerView, OperatorError, members};
use crate::{
    gate::Seal,
    identity::{Label, Labels, OperatorRole, Secret, SecretId, SecretKey, Tier, Time},
    ledger::{
        AuditEntry, AuditEvent, Decision, Doubt, LedgerError, Limits, MemberRow, TokenGrants,
        TokenRow, Txn,
    },
    trust::Authority,
    wire::Refusal,
};

const MAX_LIVE_TOKENS: usize = 10_000;

/// The limits of a new token.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TokenRequest {
    /// The tier that it admits to.
    pub tier: Tier,
    /// How long it can be used.
    pub ttl: Duration,
    /// How many nodes can join with it.
    pub uses: u32,
    /// The only name that can join with it.
    pub name: Option<Label>,
    /// Whether whoever joins with it waits for `approve`.
    pub approval: bool,
}

/// One line of `token list`. The limits are absent for a tier's standing secret.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TokenInfo {
    /// Names it without revealing it.
    pub id: SecretId,
    /// The tier that it admits to.
    pub tier: Tier,
    /// `standing`, `settings` or `limited`.
    pub kind: String,
    /// Whether it is neither spent nor expired.
    #[serde(rename = "live")]
    pub is_live: bool,
    /// When it stops admitting.
    pub expires_at: Option<Time>,
    /// How many more nodes can join with it.
    pub uses_left: Option<u64>,
    /// The only name that can join with it.
    pub name: Option<Label>,
    /// Whether whoever joins with it waits for `approve`.
    pub approval: bool,
    /// Whether that is because a holder of it was revoked or stolen. Only a new secret ends that.
    pub suspended: bool,
    /// The role of whoever joins with it.
    pub operator: Option<OperatorRole>,
    /// Their labels.
    pub labels: Labels,
    /// Whether the joiner replaces the holder of its name.
    pub replace: bool,
}

impl TokenInfo {
    fn unlimited(id: SecretId, tier: Tier, kind: &str, suspended: bool) -> Self {
        Self {
            id,
            tier,
            kind: kind.into(),
            is_live: true,
            expires_at: None,
            uses_left: None,
            name: None,
            approval: suspended,
            suspended,
            operator: None,
            labels: Labels::default(),
            replace: false,
        }
    }
}

fn with_pin(key: SecretKey, authority: &Authority) -> Secret {
    Secret { key, pin: Some(authority.statement().newest_key().id()) }
}

/// The tier's secret from the settings, if it has one.
fn configured(config: &ControllerConfig, tier: Tier) -> Result<Option<&Seal>, OperatorError> {
    match tier {
        Tier::Network => Err(OperatorError::NetworkTier),
        _ if !config.role.admits().contains(&tier) => Err(OperatorError::TierNotAdmitted(tier)),
        _ => Ok(config.secrets.iter().find(|seal| seal.tier() == tier)),
    }
}

/// Checks a token again, since it may have gone after the gate opened.
pub(super) fn limits(
    txn: &mut Txn,
    config: &ControllerConfig,
    id: SecretId,
    now: Time,
) -> Decision<Option<Limits>, Refusal> {
    if config.secrets.iter().any(|seal| seal.id() == id) {
        return Ok(Ok(None));
    }
    Ok(match txn.token(id).map(|token| token.limits) {
        None => Err(Refusal::TokenSpent),
        Some(Some(limits)) if now >= limits.expires_at => Err(Refusal::TokenExpired),
        Some(Some(limits)) if txn.token_uses(id)? >= limits.uses.into() => Err(Refusal::TokenSpent),
        Some(limits) => Ok(limits),
    })
}

pub fn standing(
    ledger: &LedgerView,
    config: &ControllerConfig,
    tier: Tier,
) -> Result<Secret, OperatorError> {
    let stored = || {
        ledger
            .cache
            .tokens
            .iter()
            .find(|it| it.tier == tier && it.limits.is_none())
            .map(|it| &it.key)
    };
    let key = configured(config, tier)?
        .map(Seal::key)
        .or_else(stored)
        .ok_or(OperatorError::NoSecret(tier))?;
    Ok(with_pin(key.clone(), &ledger.authority))
}

/// The tiers whose standing secret is suspended, and whether that comes from the settings.
pub fn suspended<'a>(
    ledger: &'a LedgerView,
    config: &'a ControllerConfig,
) -> impl Iterator<Item = (Tier, bool)> {
    let is_suspended = |tier: &Tier| {
        standing(ledger, config, *tier)
            .is_ok_and(|it| ledger.authority.is_suspended(&it.key, *tier))
    };
    config
        .role
        .admits()
        .iter()
        .copied()
        .filter(is_suspended)
        .map(|tier| (tier, config.secrets.iter().any(|it| it.tier() == tier)))
}

fn check_grants(
    txn: &mut Txn,
    request: &TokenRequest,
    grants: &TokenGrants,
) -> Decision<(), OperatorError> {
    let fault = match &request.name {
        _ if request.tier != Tier::Agent && (grants.operator.is_some() || grants.replace) => {
            "--operator and --replace are for agents; leave out --tier"
        }
        _ if !grants.replace => return Ok(Ok(())),
        None => "--replace needs the name to take over; give it with --name",
        _ if request.uses > 1 || request.approval => {
            "a token with --replace admits one machine at once; leave out --uses and --approval"
        }
        Some(name)
            if txn.controller(name).is_some()
                || txn.holder_of(name)?.is_some_and(|it| it.tier != Tier::Agent) =>
        {
            "only an agent can be replaced, and that name is a controller's or a region's"
        }
        Some(_) => return Ok(Ok(())),
    };
    Ok(Err(OperatorError::Grants(fault)))
}

/// A secret that was made or shown just now.
pub fn by_id(
    ledger: &LedgerView,
    config: &ControllerConfig,
    id: SecretId,
) -> Result<Secret, OperatorError> {
    let stored = ledger.cache.tokens.iter().find(|it| it.id == id).map(|it| &it.key);
    let key = stored.or(config.secrets.iter().find(|it| it.id() == id).map(Seal::key));
    Ok(with_pin(key.ok_or(OperatorError::NoToken(id))?.clone(), &ledger.authority))
}

/// `token show` from elsewhere, which is audited.
pub fn show(txn: &mut Txn, at: &Inputs, tier: Tier) -> Decision<SecretId, OperatorError> {
    check!(configured(&at.config, tier));
    let id = check!(standing_id(txn, &at.config, tier).ok_or(OperatorError::NoSecret(tier)));
    txn.audit(&AuditEntry::new(at.now, AuditEvent::TokenShown, format!("{tier}, token {id}")))
        .map(|()| Ok(id))
}

pub fn create(
    txn: &mut Txn,
    at: &Inputs,
    request: TokenRequest,
    grants: TokenGrants,
) -> Decision<Secret, OperatorError> {
    check!(check_grants(txn, &request, &grants)?);
    let (TokenRequest { tier, ttl, uses, name, approval }, now) = (request, at.now);
    if let Err(error) = configured(&at.config, tier) {
        return Ok(Err(error));
    } else if !now.is_plausible() {
        return Ok(Err(OperatorError::ClockNotSet(now)));
    }
    if txn.cache().tokens.len() >= MAX_LIVE_TOKENS {
        let clock = txn.clock();
        let has_ended = |token: &TokenRow| {
            let end = token.limits.as_ref().map(|it| it.expires_at);
            end.is_some_and(|end| end <= clock.surely_past(now, end.since(token.created_at)))
        };
        txn.edit_tokens(|tokens| tokens.retain(|it| !has_ended(it)))?;
    }
    if txn.cache().tokens.len() >= MAX_LIVE_TOKENS {
        return Ok(Err(OperatorError::TooManyTokens));
    }
    let terms = [
        name.as_ref()
            .map(|it| format!("{} {it}", if grants.replace { "to replace" } else { "for" })),
        grants.operator.map(|it| format!("as {it}")),
        (!grants.labels.is_empty()).then(|| format!("with {}", grants.labels)),
    ];
    let terms: String = terms.into_iter().flatten().map(|it| format!(", {it}")).collect();
    let limits = Limits { expires_at: now + ttl, uses, name, needs_approval: approval, grants };
    let token = TokenRow::generate(tier, Some(limits), now);
    txn.edit_tokens(|tokens| tokens.push(token.clone()))?;
    let detail = format!("token {}: {tier}, {uses} uses until {}{terms}", token.id, now + ttl);
    txn.audit(&AuditEntry::new(now, AuditEvent::TokenCreated, detail))?;
    Ok(Ok(with_pin(token.key, &*txn.authority()?)))
}

pub fn list(txn: &mut Txn, at: &Inputs) -> Result<Vec<TokenInfo>, LedgerError> {
    let (used, authority) = (txn.all_token_uses()?, txn.authority()?);
    let describe = |token: &TokenRow| {
        let Some(limits) = token.limits.clone() else {
            return TokenInfo::unlimited(
                token.id,
                token.tier,
                "standing",
                authority.is_suspended(&token.key, token.tier),
            );
        };
        let uses_left =
            u64::from(limits.uses).saturating_sub(used.get(&token.id).copied().unwrap_or(0));
        TokenInfo {
            is_live: uses_left > 0 && at.now < limits.expires_at,
            expires_at: Some(limits.expires_at.whole_seconds()),
            uses_left: Some(uses_left),
            name: limits.name,
            approval: limits.needs_approval,
            operator: limits.grants.operator,
            labels: limits.grants.labels,
            replace: limits.grants.replace,
            ..TokenInfo::unlimited(token.id, token.tier, "limited", false)
        }
    };
    let configured = at.config.secrets.iter().map(|seal| {
        TokenInfo::unlimited(
            seal.id(),
            seal.tier(),
            "settings",
            authority.is_suspended(seal.key(), seal.tier()),
        )
    });
    Ok(configured.chain(txn.cache().tokens.iter().map(describe)).collect())
}

pub fn revoke(txn: &mut Txn, at: &Inputs, id: SecretId) -> Decision<(), OperatorError> {
    if let Some(seal) = at.config.secrets.iter().find(|seal| seal.id() == id) {
        return Ok(Err(OperatorError::SecretFromSettings(seal.tier())));
    }
    match txn.token(id) {
        None => Ok(Err(OperatorError::NoToken(id))),
        Some(TokenRow { limits: None, tier, .. }) => Ok(Err(OperatorError::StandingSecret(tier))),
        Some(_) => end(txn, at, id, &format!("token {id}")).map(Ok),
    }
}

pub(super) fn end(
    txn: &mut Txn,
    at: &Inputs,
    id: SecretId,
    detail: &str,
) -> Result<(), LedgerError> {
    txn.edit_tokens(|tokens| tokens.retain(|it| it.id != id))?;
    // So that members witness a position which a ledger with that token has not reached.
    txn.authority_mut(at.now)?.touch();
    txn.audit(&AuditEntry::new(at.now, AuditEvent::TokenRevoked, detail))
}

pub fn rotate(txn: &mut Txn, at: &Inputs, tier: Tier) -> Decision<Secret, OperatorError> {
    match configured(&at.config, tier) {
        Err(error) => return Ok(Err(error)),
        Ok(Some(_)) => return Ok(Err(OperatorError::SecretFromSettings(tier))),
        Ok(None) => {}
    }
    let token = replace(txn, tier, at.now)?;
    txn.audit(&AuditEntry::new(
        at.now,
        AuditEvent::TokenRotated,
        format!("{tier}, now token {}", token.id),
    ))?;
    Ok(Ok(with_pin(token.key, &*txn.authority()?)))
}

/// Makes a new standing secret for the tier.
pub(super) fn replace(txn: &mut Txn, tier: Tier, now: Time) -> Result<TokenRow, LedgerError> {
    let token = TokenRow::generate(tier, None, now);
    txn.edit_tokens(|tokens| {
        tokens.retain(|it| it.tier != tier || it.limits.is_some());
        tokens.push(token.clone());
    })?;
    let authority = txn.authority_mut(now)?;
    authority.set_standing_secret(tier, authority.tag(&token.key, tier), now);
    Ok(token)
}

/// Ends every secret that the ledger holds, and suspends those from the settings.
pub(super) fn replace_all(txn: &mut Txn, now: Time) -> Result<(), LedgerError> {
    txn.edit_tokens(|tokens| tokens.retain(|it| it.limits.is_none()))?;
    for tier in Tier::WITH_SECRET {
        txn.authority_mut(now)?.suspend_secret(tier, now);
        if txn.cache().tokens.iter().any(|it| it.tier == tier) {
            replace(txn, tier, now)?;
        }
    }
    Ok(())
}

/// The tier's standing secret, from the settings or else from the ledger.
pub(super) fn standing_seal(txn: &Txn, config: &ControllerConfig, tier: Tier) -> Option<Seal> {
    let stored = || {
        txn.cache()
            .tokens
            .iter()
            .find(|it| it.tier == tier && it.limits.is_none())
            .map(|it| Seal::new(it.key.clone(), tier))
    };
    config.secrets.iter().find(|it| it.tier() == tier).cloned().or_else(stored)
}

pub(super) fn standing_id(txn: &Txn, config: &ControllerConfig, tier: Tier) -> Option<SecretId> {
    standing_seal(txn, config, tier).map(|it| it.id())
}

fn standing_with_id(txn: &Txn, config: &ControllerConfig, id: SecretId) -> Option<Seal> {
    Tier::WITH_SECRET
        .into_iter()
        .filter_map(|tier| standing_seal(txn, config, tier))
        .find(|it| it.id() == id)
}

pub(super) fn is_suspended(
    txn: &Txn,
    config: &ControllerConfig,
    id: SecretId,
) -> Result<bool, LedgerError> {
    let authority = txn.authority()?;
    let is_any_closed = authority.facts().secrets.iter().any(|it| it.closed_at.is_some());
    Ok(is_any_closed
        && standing_with_id(txn, config, id)
            .is_some_and(|it| authority.is_suspended(it.key(), it.tier())))
}

/// Has whoever joins with this secret from now on wait for `approve`.
pub(super) fn suspend(
    txn: &mut Txn,
    at: &Inputs,
    id: SecretId,
    why: &str,
) -> Result<(), LedgerError> {
    let is_news = match standing_with_id(txn, &at.config, id) {
        Some(seal) => {
            !is_suspended(txn, &at.config, id)?
                && txn.authority_mut(at.now)?.suspend_secret(seal.tier(), at.now)
        }
        None if limits(txn, &at.config, id, at.now)?
            .is_ok_and(|it| it.is_some_and(|it| !it.needs_approval)) =>
        {
            let limits = |tokens: &mut Vec<TokenRow>| {
                tokens
                    .iter_mut()
                    .filter(|it| it.id == id)
                    .flat_map(|it| &mut it.limits)
                    .for_each(|it| it.needs_approval = true)
            };
            txn.edit_tokens(limits).map(|()| true)?
        }
        None => false,
    };
    if is_news {
        txn.audit(&AuditEntry::new(
            at.now,
            AuditEvent::TokenSuspended,
            format!("token {id}: {why}"),
        ))
    } else {
        Ok(())
    }
}

/// The tier's standing secret turns out to have been closed at that time, in lost history.
pub(super) fn close_revived(
    txn: &mut Txn,
    at: &Inputs,
    tier: Tier,
    closed_at: Time,
    is_ended: bool,
) -> Result<(), LedgerError> {
    let id = standing_id(txn, &at.config, tier);
    doubt_joined_since(txn, at, closed_at, |row| {
        row.secret == id && row.notes.admitted_by.is_some()
    })?;
    let (event, detail) = match is_ended && at.config.secrets.iter().all(|it| it.tier() != tier) {
        true => (
            AuditEvent::TokenRotated,
            format!("{tier}, now token {}", replace(txn, tier, at.now)?.id),
        ),
        false => (AuditEvent::TokenSuspended, tier.to_string()),
    };
    txn.audit(&AuditEntry::new(
        at.now,
        event,
        format!("{detail}, as in history that the ledger had lost"),
    ))
}

/// Has those wait for `approve` who joined with a secret after lost history had closed it.
pub(super) fn doubt_joined_since(
    txn: &mut Txn,
    at: &Inputs,
    closed_at: Time,
    has_used_it: impl Fn(&MemberRow) -> bool,
) -> Result<(), LedgerError> {
    let era = txn.authority()?.era();
    let is_late = |row: &MemberRow| row.notes.era >= era || row.joined_at >= closed_at;
    let mut rows =
        txn.approved_members()?.into_iter().filter(|row| has_used_it(row) && is_late(row));
    rows.try_for_each(|row| members::doubt(txn, at, &row, Doubt::ClosedSecret))
}
