//! Leaves for members. Only the ledger's decision about a member makes the [`Grant`] that signs one.

use std::sync::Arc;

use super::Inputs;
use crate::{
    identity::{
        Blob, ClockHistory, Holder, Identity, Label, PublicKey, Text, Tier, Time, TrustMode,
    },
    ledger::{AuditEntry, AuditEvent, Decision, IssuedLeaf, LedgerError, MemberRow, Standing, Txn},
    trust::{Authority, CaConfig, Leaf, Terms, TrustError, profile::BACKDATE},
    wire::Refusal,
};

/// Kept even when they look expired, in case it is the clock that is wrong.
const ALWAYS_KEPT: usize = 2;
const MAX_LIVE_LEAVES: usize = 64;
/// Beyond this, those that only look expired go too.
const MAX_KEPT: usize = 2 * MAX_LIVE_LEAVES;
/// The right of one key to hold certificates under one identity.
#[derive(Clone)]
pub struct Grant {
    member: Box<MemberRow>,
    identity: Identity,
    key: PublicKey,
    /// The leaf to sign, once its serial is in the ledger.
    leaf: Option<(Terms, Arc<Authority>)>,
}

/// Why nothing can be signed at this moment.
pub(super) fn cannot_issue(
    authority: &Authority,
    ca_config: &CaConfig,
    now: Time,
) -> Option<Refusal> {
    if !now.is_plausible() {
        return Some(LedgerError::from(TrustError::ClockNotSet(now)).into());
    }
    let has_no_ca =
        ca_config.trust == TrustMode::RegionalCa && authority.terms(ca_config, now).is_none();
    has_no_ca.then(|| Refusal::TryLater(Text::new("its CA is being replaced")))
}

impl Grant {
    pub(super) fn new(
        ca_config: &CaConfig,
        row: &MemberRow,
        controller: Option<&Label>,
        key: PublicKey,
    ) -> Self {
        let (holder, name) = match controller {
            Some(controller) => (Holder::Region(row.name.clone()), controller.clone()),
            None => (Holder::Agent, row.name.clone()),
        };
        let identity = Identity { holder, name, ..ca_config.identity.clone() };
        Self {
            member: Box::new(MemberRow { leaves: Vec::new(), ..row.clone() }),
            identity,
            key,
            leaf: None,
        }
    }

    pub fn member(&self) -> &MemberRow {
        &self.member
    }

    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    pub fn key(&self) -> PublicKey {
        self.key
    }

    /// Puts the next leaf's terms in the row. Asking again at once gets the same terms, which
    /// bounds the serials that a revocation must list.
    pub(super) fn add_leaf(
        &mut self,
        authority: &Arc<Authority>,
        row: &mut MemberRow,
        ca_config: &CaConfig,
        now: Time,
        clock: &ClockHistory,
    ) {
        let Some(new) = authority.terms(ca_config, now) else { return };
        let holder = Some(self.key.id()).filter(|id| *id != row.id);
        let last = row.leaves.iter().rfind(|leaf| leaf.holder == holder).map(|leaf| leaf.terms);
        let terms = last.filter(|last| last.ca == new.ca && last.is_fresh(now)).unwrap_or(new);
        if terms == new {
            forget_expired(row, now, clock);
            if live_leaves(row, now) >= MAX_LIVE_LEAVES {
                return;
            }
            row.leaves.push(IssuedLeaf { key: Some(self.key), terms, holder, pinned: None });
        }
        self.leaf = Some((terms, authority.clone()));
    }

    /// Records the leaf that a returning member holds, if the ledger has lost it in a restore.
    pub(super) fn recall_leaf(
        &self,
        authority: &Authority,
        row: &mut MemberRow,
        der: Option<&Blob>,
        ca_config: &CaConfig,
        now: Time,
    ) {
        let Some(der) = der else { return };
        if ca_config.trust == TrustMode::Direct {
            let _ = self.pin_leaf(row, der, ca_config, now);
        } else if authority.was_restored()
            && let Ok(leaf) = Leaf::read(der.clone())
            && !row.leaves.iter().any(|it| it.terms.serial == leaf.serial)
            && leaf.key == self.key
            && live_leaves(row, now) < MAX_LIVE_LEAVES
            && authority.readmits(&leaf)
        {
            let holder = Some(self.key.id()).filter(|id| *id != row.id);
            row.leaves.push(IssuedLeaf {
                key: Some(self.key),
                terms: Terms::of(&leaf),
                holder,
                pinned: None,
            });
        }
    }

    /// Checks a leaf that a member made for itself, and puts it in the row beside the one before.
    fn pin_leaf(
        &self,
        row: &mut MemberRow,
        der: &Blob,
        ca_config: &CaConfig,
        now: Time,
    ) -> Result<(), TrustError> {
        if row.leaves.iter().any(|it| it.pinned.as_ref() == Some(der)) {
            return Ok(());
        }
        let leaf = Leaf::read(der.clone())?;
        if row.tier != Tier::Agent
            || leaf.identity != self.identity
            || leaf.key != self.key
            || !leaf.is_self_signed()
        {
            return Err(TrustError::Profile("it is not this member's own leaf"));
        }
        leaf.check_dates(now)?;
        if leaf.not_after > now + ca_config.certificate_lifetime + BACKDATE / 5 {
            return Err(TrustError::Profile("it lasts longer than the controller allows"));
        }
        row.leaves.drain(..row.leaves.len().saturating_sub(1));
        row.leaves.push(IssuedLeaf {
            key: Some(self.key),
            terms: Terms::of(&leaf),
            holder: None,
            pinned: Some(leaf.der),
        });
        Ok(())
    }

    /// Commits the next leaf of a linked member or, in direct trust, pins the one that it `offered`.
    pub fn renew(
        &self,
        txn: &mut Txn,
        at: &Inputs,
        offered: Option<&Blob>,
    ) -> Decision<Renewal, Refusal> {
        let (mut grant, authority, ca, now) =
            (self.clone(), txn.authority()?, &at.config.ca, at.now);
        let Some(before) =
            txn.member(grant.member.id)?.filter(|row| row.standing == Standing::Approved)
        else {
            return Ok(Err(Refusal::Revoked));
        };
        if !before.holds_name || before.name != grant.member.name {
            return Ok(Err(Refusal::NameTaken(grant.member.name.clone())));
        }
        if let Some(refusal) = cannot_issue(&authority, ca, now) {
            return Ok(Err(refusal));
        }
        let mut row = before.clone();
        let outcome = match (ca.trust, offered) {
            (TrustMode::RegionalCa, None) => {
                grant.add_leaf(&authority, &mut row, ca, now, &txn.clock());
                Ok(())
            }
            (TrustMode::Direct, Some(der)) => grant.pin_leaf(&mut row, der, ca, now),
            _ => Err(TrustError::Profile("it is of the other trust mode")),
        };
        if let Err(fault) = outcome {
            return Ok(Err(Refusal::Invalid(Text::new(fault))));
        }
        if row != before {
            row.last_seen = now;
            txn.put_member(Some(&before), &row)?;
            if let Some(leaf) = row.leaves.last().filter(|_| !before.leaves.is_empty()) {
                let detail = format!("until {}", leaf.terms.not_after);
                txn.audit(&AuditEntry::new(now, AuditEvent::Renewed, detail).about(&row))?;
            }
        }
        Ok(Ok(Renewal { grant, pinned: offered.cloned() }))
    }

    /// Signs the leaf, if one was granted, and lets go of the CA that signed it.
    pub(super) fn issue(&mut self) -> Result<Option<Blob>, Refusal> {
        let sign = |(terms, authority): (Terms, Arc<Authority>)| {
            authority.sign_leaf(&self.identity, self.key, &[], &terms)
        };
        Ok(self.leaf.take().map(sign).transpose().map_err(LedgerError::from)?)
    }
}

/// A leaf whose serial is in the ledger, so that a revocation always finds it.
pub struct Renewal {
    grant: Grant,
    pinned: Option<Blob>,
}

impl Renewal {
    /// Call it once the transaction is committed, outside the ledger's time.
    pub fn sign(mut self) -> Result<Blob, Refusal> {
        self.grant
            .issue()?
            .or(self.pinned)
            .ok_or_else(|| Refusal::TryLater(Text::new("it has too many live certificates")))
    }
}

fn live_leaves(row: &MemberRow, now: Time) -> usize {
    row.leaves.iter().filter(|leaf| leaf.terms.not_after > now).count()
}

fn forget_expired(row: &mut MemberRow, now: Time, clock: &ClockHistory) {
    let mut later = row.leaves.len();
    row.leaves.retain(|IssuedLeaf { terms, .. }| {
        later -= 1;
        let past = if later < MAX_KEPT { clock.surely_past(now, terms.lifetime()) } else { now };
        later < ALWAYS_KEPT || terms.not_after + BACKDATE.min(terms.lifetime()) > past
    });
}
