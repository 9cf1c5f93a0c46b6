//! Leaves for members. Only the ledger's decision about a member makes the [`Grant`] that signs one.

use super::{Inputs, aged, rotation, service_leaves};
use crate::{
    identity::{Blob, Holder, Identity, Label, PublicKey, Text, Tier, Time, TrustMode},
    ledger::{
        AuditEntry, AuditEvent, Decision, IssuedLeaf, LedgerError, MemberRow, Notes, Standing, Txn,
    },
    trust::{Authority, CaConfig, Leaf, Signing, Terms, TrustError, profile::BACKDATE},
    wire::{Issued, LeafRequest, Refusal, ServiceHolder, VoucherBody},
};

/// Kept even when they look expired, in case it is the clock that is wrong.
const ALWAYS_KEPT: usize = 2;
const MAX_LIVE_LEAVES: usize = 64;
/// Beyond this, those that only look expired go too.
const MAX_KEPT: usize = 4 * MAX_LIVE_LEAVES;
/// The right of one key to hold certificates under one identity.
#[derive(Clone)]
pub struct Grant {
    member: Box<MemberRow>,
    identity: Identity,
    key: PublicKey,
    /// The region's `recheck` when the ledger decided.
    recheck: u64,
    /// What to sign, once its serial is in the ledger.
    signing: Option<Box<Signing>>,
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
        recheck: u64,
    ) -> Self {
        let (holder, name) = match controller {
            Some(controller) => (Holder::Region(row.name.clone()), controller.clone()),
            None => (Holder::Agent, row.name.clone()),
        };
        let identity = Identity { holder, name, ..ca_config.identity.clone() };
        // A link keeps its grant, so that has only what a link looks at.
        let notes = Notes {
            problems: row.notes.problems.clone(),
            operator: row.notes.operator,
            ..Notes::default()
        };
        Self {
            member: Box::new(MemberRow { leaves: Vec::new(), notes, ..row.clone() }),
            identity,
            key,
            recheck,
            signing: None,
        }
    }

    pub fn member(&self) -> &MemberRow {
        &self.member
    }

    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    pub(crate) fn recheck(&self) -> u64 {
        self.recheck
    }

    pub fn key(&self) -> PublicKey {
        self.key
    }

    /// Puts the terms of a leaf for `leaf_key` in the row, and gives an agent its next voucher.
    pub(super) fn issue_to(
        &mut self,
        txn: &mut Txn,
        at: &Inputs,
        row: &mut MemberRow,
        leaf_key: Option<PublicKey>,
    ) -> Result<(), LedgerError> {
        let authority = txn.authority()?;
        let leaf = leaf_key.and_then(|key| Some((key, self.add_leaf(&authority, row, key, at)?)));
        self.signing = Some(signing(txn, at, row, leaf)?.into());
        Ok(())
    }

    /// The same for a service that it holds.
    fn issue_service(
        &mut self,
        txn: &mut Txn,
        at: &Inputs,
        row: &mut MemberRow,
        name: &Label,
        key: PublicKey,
    ) -> Decision<(), Refusal> {
        let authority = txn.authority()?;
        let service = check!(service_leaves::entitled(
            &authority,
            name,
            &ServiceHolder { name: row.name.clone(), id: Some(self.key.id()) }
        ));
        let terms =
            service_leaves::add(&mut row.notes.service_leaves, (name, service), &authority, at);
        self.signing = Some(
            signing(txn, at, row, terms.map(|it| (key, it)))?.for_service(name, service).into(),
        );
        Ok(Ok(()))
    }

    /// Asking again at once with the same key gets the same terms. So does any key once the member
    /// has many leaves, which bounds the serials that a revocation must list.
    fn add_leaf(
        &self,
        authority: &Authority,
        row: &mut MemberRow,
        key: PublicKey,
        at: &Inputs,
    ) -> Option<Terms> {
        let (new, holder) = (
            authority.terms(&at.config.ca, at.now)?,
            Some(self.key.id()).filter(|id| *id != row.id),
        );
        forget_expired(row, at.now, authority.horizon());
        let is_live = |it: &IssuedLeaf| {
            it.terms.ca == new.ca
                && it.terms.not_after > at.now
                && !authority.statement().lists_serial(it.terms.serial)
        };
        let is_full = row.leaves.iter().filter(|it| is_live(it)).count() >= MAX_LIVE_LEAVES;
        match row.leaves.iter_mut().rfind(|it| it.holder == holder).filter(|it| is_live(it)) {
            Some(last) if is_full || (last.key == Some(key) && last.terms.is_fresh(at.now)) => {
                last.key = Some(key);
                Some(last.terms)
            }
            _ if is_full => None,
            _ => {
                row.leaves.push(IssuedLeaf { key: Some(key), terms: new, holder, pinned: None });
                Some(new)
            }
        }
    }

    /// In direct trust, pins the leaf that a returning member uses, if the ledger has lost that.
    pub(super) fn pin_again(
        &self,
        row: &mut MemberRow,
        der: Option<&Blob>,
        ca_config: &CaConfig,
        now: Time,
    ) {
        if let Some(der) = der.filter(|_| ca_config.trust == TrustMode::Direct) {
            let last = row.leaves.last().map(|it| it.terms);
            let _ = self.pin_leaf(row, der, ca_config, now);
            // The last that was renewed stays, however many clones of the member call.
            row.leaves.sort_by_key(|it| Some(it.terms) == last);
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
            || leaf.key == self.key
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
            key: Some(leaf.key),
            // After a loss this date speaks for the member, which must not choose it.
            terms: Terms { issued_at: now, ..Terms::of(&leaf) },
            holder: None,
            pinned: Some(leaf.der),
        });
        Ok(())
    }

    /// Commits the next leaf of a linked member or, in direct trust, pins the one that it offers.
    pub fn renew(
        &self,
        txn: &mut Txn,
        at: &Inputs,
        request: &CheckedLeafRequest,
    ) -> Decision<Renewal, Refusal> {
        let (mut grant, ca, now) = (self.clone(), &at.config.ca, at.now);
        let Some(before) = txn.member(grant.member.id)? else {
            return Ok(Err(Refusal::UnknownMember));
        };
        match before.standing {
            Standing::Revoked => return Ok(Err(Refusal::Revoked)),
            Standing::Pending => return Ok(Err(Refusal::Pending(before.name))),
            Standing::Approved if !before.holds_name || before.name != grant.member.name => {
                return Ok(Err(Refusal::NameTaken(grant.member.name.clone())));
            }
            Standing::Approved => {}
        }
        if let Some(refusal) = cannot_issue(&*txn.authority()?, ca, now) {
            return Ok(Err(refusal));
        }
        let mut row = before.clone();
        aged::note_gap(txn, &mut row, now)?;
        if let LeafRequest::Service(name, leaf_key) = &request.0 {
            check!(grant.issue_service(txn, at, &mut row, name, leaf_key.key)?);
            txn.put_member(Some(&before), &row)?;
            if row != before {
                txn.audit(
                    &AuditEntry::new(now, AuditEvent::Renewed, format!("the service {name}"))
                        .about(&row),
                )?;
            }
            return Ok(Ok(Renewal { grant, needs_leaf: true }));
        }
        let leaf_key = match (ca.trust, &request.0) {
            (TrustMode::RegionalCa, LeafRequest::Sign(it)) => Ok(Some(it.key)),
            (TrustMode::Direct, LeafRequest::Pin(der)) => {
                grant.pin_leaf(&mut row, der, ca, now).map(|()| None)
            }
            _ => Err(TrustError::Profile("it is of the other trust mode")),
        };
        match leaf_key {
            Ok(leaf_key) => grant.issue_to(txn, at, &mut row, leaf_key)?,
            Err(fault) => return Ok(Err(Refusal::Invalid(Text::new(fault)))),
        }
        if row != before {
            row.last_seen = now;
            txn.put_member(Some(&before), &row)?;
            if let Some(leaf) = row.leaves.last().filter(|_| !before.leaves.is_empty()) {
                let detail = format!("until {}", leaf.terms.not_after);
                txn.audit(&AuditEntry::new(now, AuditEvent::Renewed, detail).about(&row))?;
            }
        }
        rotation::renewed(txn, at, row.id)?;
        Ok(Ok(Renewal { grant, needs_leaf: ca.trust == TrustMode::RegionalCa }))
    }

    /// Checks the proof of a leaf's key, which is not for the ledger's time.
    pub fn check(&self, request: LeafRequest) -> Result<CheckedLeafRequest, Refusal> {
        match request {
            LeafRequest::Sign(key) | LeafRequest::Service(_, key)
                if key.proved_for(self.key.id()).is_none() =>
            {
                Err(Refusal::Invalid(Text::new("it has not proved a new key for its leaf")))
            }
            request => Ok(CheckedLeafRequest(request)),
        }
    }

    /// Signs what was granted, and lets go of the CA that signed it.
    pub(super) fn issue(&mut self) -> Result<Issued, Refusal> {
        let issued = self.signing.take().map(|it| it.sign(&self.identity)).transpose();
        Ok(issued.map_err(LedgerError::from)?.unwrap_or_default())
    }
}

/// A leaf whose serial is in the ledger, so that a revocation always finds it.
pub struct Renewal {
    grant: Grant,
    needs_leaf: bool,
}

/// Only [`Grant::check`] makes one.
#[derive(Clone, Debug, PartialEq)]
pub struct CheckedLeafRequest(LeafRequest);

impl CheckedLeafRequest {
    pub fn is_pin(&self) -> bool {
        matches!(self.0, LeafRequest::Pin(_))
    }
}

impl Renewal {
    /// Call it once the transaction is committed, outside the ledger's time.
    pub fn sign(mut self) -> Result<Issued, Refusal> {
        Some(self.grant.issue()?)
            .filter(|it| it.leaf.is_some() || !self.needs_leaf)
            .ok_or_else(|| Refusal::TryLater(Text::new("it has too many live certificates")))
    }
}

fn forget_expired(row: &mut MemberRow, now: Time, horizon: Time) {
    let mut later = row.leaves.len();
    row.leaves.retain(|IssuedLeaf { terms, .. }| {
        later -= 1;
        later < ALWAYS_KEPT || terms.not_after >= if later < MAX_KEPT { horizon } else { now }
    });
}

/// With an agent's next voucher, by which a ledger that has lost this leaf finds that out.
fn signing(
    txn: &mut Txn,
    at: &Inputs,
    row: &MemberRow,
    leaf: Option<(PublicKey, Terms)>,
) -> Result<Signing, LedgerError> {
    let (position, authority) = (txn.advance(at.now)?, txn.authority()?);
    let voucher = (row.tier == Tier::Agent).then(|| VoucherBody {
        member: row.id,
        name: row.name.clone(),
        secret: row.secret,
        admitted_by: row.notes.admitted_by,
        joined_at: row.joined_at,
        named_at: row.named_at(),
        issued_at: at.now,
        position,
        operator: row.notes.operator,
        labels: row.notes.labels.clone(),
        labelled_at: row.notes.labelled_at,
        believed_from: authority.facts().first_believed(),
        keys_until: authority.facts().keys_until,
        gap: row.notes.gap,
    });
    Ok(authority.signing(leaf, voucher))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{identity::PrivateKey, testing::*, trust::profile};

    #[test]
    fn a_member_does_not_choose_the_date_of_a_leaf_that_is_pinned() {
        let (east, _, _, link) = linked();
        let (grant, ca, now) = (link.grant(), &east.config.ca, after(600 * SECOND).time);
        let early = Terms::new(0, start().time, ca.certificate_lifetime);
        let der =
            profile::direct_leaf(grant.identity(), &PrivateKey::generate().unwrap(), &[], &early);
        let mut row = grant.member().clone();
        grant.pin_leaf(&mut row, &der.unwrap(), ca, now).unwrap();
        assert_eq!(row.last_issued_at(), now);
    }
}
