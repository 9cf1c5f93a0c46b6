//! The parent's decision, made inside one ledger transaction.

use std::time::Duration;

use super::{
    Claim, Grant, Inputs, JoinRequest, aged, catching_up, doubts, federation, inventory, issuing,
    members,
    members::{Ending, Selector},
    merging::{self, Witness},
    recall::{self, Vouched},
    request::{Basis, Proved, Region},
    services, tokens,
};
use crate::{
    identity::{Label, Text, Tier},
    ledger::{AuditEntry, AuditEvent, Decision, LedgerError, MemberRow, Notes, Standing, Txn},
    trust::{Authority, Statement},
    wire::{Application, Refusal, Relation, Voucher},
};

/// One that waits for `approve` keeps dialling, and costs no more writes than this.
const WAITING_SEEN_EVERY: Duration = Duration::from_secs(60);

/// Why a caller is not admitted.
#[derive(Debug)]
pub enum Objection {
    Refused(Refusal),
    /// It holds something that the ledger lacks. Read that, and decide again.
    MustShow(Claim),
    /// It runs a region, and has lost something of this statement of its own.
    IsBehind(Statement),
}

impl From<Refusal> for Objection {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

struct Admission<'a, 'b> {
    txn: &'a mut Txn<'b>,
    request: &'a JoinRequest,
    at: &'a Inputs,
}

type Entered = (MemberRow, Option<AuditEvent>);

impl JoinRequest {
    pub fn decide(&self, txn: &mut Txn, at: &Inputs) -> Decision<Grant, Objection> {
        let mut admission = Admission { txn, request: self, at };
        check!(admission.read_what_it_holds()?);
        check!(admission.check_standing()?);
        Ok(admission.admit()?.map_err(Objection::from))
    }
}

fn invalid<T, E: From<Refusal>>(fault: impl std::fmt::Display) -> Decision<T, E> {
    Ok(Err(Refusal::Invalid(Text::new(fault)).into()))
}

/// Also if it still waits here, and is about to be let in for an approval in lost history.
fn is_approved(authority: &Authority, row: &MemberRow) -> bool {
    row.standing == Standing::Approved
        || (row.standing == Standing::Pending && doubts::was_approved(authority, row))
}

impl Admission<'_, '_> {
    /// The ledger must know all that the caller does, before it decides about that caller.
    fn read_what_it_holds(&mut self) -> Decision<(), Objection> {
        let (request, application, era) =
            (self.request, &self.request.application, self.txn.authority()?.era());
        let voucher = application
            .voucher
            .as_ref()
            .and_then(Voucher::read)
            .map(|it| it.position)
            .filter(|it| it.era >= era);
        let mut may_have_news = false;
        for position in application.holds.into_iter().chain(voucher) {
            may_have_news |= !self.txn.has_reached(position)?;
        }
        may_have_news |= self.may_hold_thiefs_statement()?;
        let is_unknown_ca = |it: &Voucher| {
            self.txn
                .authority()
                .is_ok_and(|own| own.loss().is_some() && !own.believes(it.signer.id()))
        };
        // The ledger may have only the binding, and then needs the statement that introduced it.
        let is_held = match request.statement() {
            Some(own) => {
                self.txn.authority()?.facts().binding(&own.region).is_some_and(|it| it.is_held)
            }
            None => false,
        };
        if !may_have_news && !is_held && !application.voucher.as_ref().is_some_and(is_unknown_ca) {
            return Ok(Ok(()));
        }
        let (row, authority) = (self.own_row()?, self.txn.authority()?);
        let is_member = row.as_ref().is_some_and(|it| is_approved(&authority, it));
        let Some(shown) = &request.shown else {
            let is_vouched = Vouched::check(request, &authority).is_some_and(|it| it.is_believed);
            let is_revoked = row.as_ref().is_some_and(|it| it.standing == Standing::Revoked)
                || self.txn.is_barred(request.key.id())?;
            let is_proved = !is_revoked
                && (row.is_some() || is_vouched || request.has_live_secret(self.txn, self.at)?);
            let may_know = is_proved || application.voucher.is_some() || request.region.is_some();
            let is_read =
                row.is_some_and(|it| (it.notes.doubt.is_some() && !is_member) || !may_have_news);
            let claim = if is_proved { Claim::Proved } else { Claim::Unproved };
            return Ok(if may_know && !is_read && application.holds.is_some() {
                Err(Objection::MustShow(claim))
            } else {
                Ok(())
            });
        };
        merging::absorb(
            self.txn,
            self.at,
            shown,
            if is_member { Witness::Neighbour } else { Witness::Stranger },
        )?;
        let vouched = Vouched::check(request, &*self.txn.authority()?).filter(|it| it.is_believed);
        if let Some(position) = vouched.map(|it| it.body.position)
            && position.era >= self.txn.authority()?.era()
            && !self.txn.has_reached(position)?
        {
            catching_up::mend(self.txn, self.at, position, true)?;
            merging::merge(self.txn, self.at, shown)?;
        }
        Ok(Ok(()))
    }

    /// A thief can give a statement any position, and the member any voucher.
    fn may_hold_thiefs_statement(&mut self) -> Result<bool, LedgerError> {
        let authority = self.txn.authority()?;
        let is_unheard = |row: MemberRow| {
            row.root.is_none()
                && row.notes.admitted_in != authority.era()
                && is_approved(&authority, &row)
        };
        Ok(authority.loss().is_some()
            && authority.facts().believed_from.is_some()
            && self.own_row()?.is_some_and(is_unheard))
    }

    /// Whatever turns the caller away, whichever row it has.
    fn check_standing(&mut self) -> Decision<(), Objection> {
        let (request, authority, bundle) =
            (self.request, self.txn.authority()?, self.at.state.bundle.as_ref());
        if let Some(stop) = authority.stop() {
            return Ok(Err(Refusal::from(LedgerError::from(stop)).into()));
        }
        let Some(Region { statement, later, .. }) = &request.region else {
            return Ok(if self.txn.is_barred(request.key.id())? {
                Err(Refusal::Revoked.into())
            } else {
                Ok(())
            });
        };
        let own = authority.body();
        if own.revoked.contains(&statement.root())
            || bundle.is_some_and(|it| it.is_withdrawn(&statement.region))
        {
            Ok(Err(Refusal::Revoked.into()))
        } else if statement.domain != own.domain || statement.trust != own.trust {
            Ok(
                Err(Refusal::OtherKindOfMesh { domain: own.domain.clone(), trust: own.trust }
                    .into()),
            )
        } else if let Some(later) = later {
            Ok(Err(Objection::IsBehind(later.clone())))
        } else if self.txn.is_barred(request.key.id())? {
            // The region itself is not revoked, so it must not be told that it is.
            invalid(
                "its controller's key has been replaced; stop it, and run `meshjoin restore` there if it is the right one",
            )
        } else {
            Ok(Ok(()))
        }
    }

    fn admit(mut self) -> Decision<Grant, Refusal> {
        let (request, application, config, now) =
            (self.request, &self.request.application, &self.at.config, self.at.now);
        if matches!(request.basis, Basis::Secret(_))
            && let Some(refusal) = issuing::cannot_issue(&*self.txn.authority()?, &config.ca, now)
        {
            return Ok(Err(refusal));
        }
        let found = check!(self.existing_row()?);
        if application.is_controller != request.region.is_some() {
            return invalid("it has not shown which region it runs");
        }
        if !application.hello.is_satisfied() {
            let version = &application.hello.version;
            return match (&found, &request.basis) {
                (None, Basis::Membership(_)) => Ok(Err(Refusal::UnknownMember)),
                _ => invalid(format!(
                    "meshjoin {version} needs something that this controller's version lacks; upgrade the controller"
                )),
            };
        }
        let roams = request.region.is_none()
            && (application.roams || found.as_ref().is_some_and(|row| row.roams));
        if roams
            && self
                .at
                .state
                .bundle
                .as_ref()
                .is_some_and(|it| it.is_revoked_anywhere(request.key.id()))
        {
            return Ok(Err(Refusal::Revoked));
        }
        let vouched = Vouched::check_for(found.as_ref(), request, &*self.txn.authority()?);
        let vouched = vouched.as_ref();
        if let Some(row) = &found {
            catching_up::reported(self.txn, self.at, row.id)?;
        }
        let is_newcomer =
            found.is_none() && vouched.is_none() && matches!(request.basis, Basis::Secret(_));
        if self
            .txn
            .authority()?
            .catch_up()
            .is_some_and(|it| !(is_newcomer && it.admits_newcomers && self.has_plain_secret()))
        {
            return Ok(Err(Refusal::TryLater(catching_up::refusal())));
        }
        if found.as_ref().is_some_and(|row| federation::is_overtaken(request, row)) {
            return Ok(Err(Refusal::TryLater(Text::new(
                "a later controller of that region has come",
            ))));
        }
        let before = found.map(|row| self.review(row, vouched)).transpose()?;
        let (mut row, event) = check!(self.enter(before.clone(), vouched)?);
        row.roams = roams;
        row.notes.version = Some(inventory::version(&application.hello.version));
        row.notes.accept_from =
            if row.tier == Tier::Agent { application.accept_from.clone() } else { Vec::new() };
        aged::note_return(&*self.txn.authority()?, &mut row, vouched.map(|it| &it.body));
        aged::note_gap(self.txn, &mut row, now)?;
        if self.txn.authority()?.loss().is_some() {
            recall::labels(vouched, &mut row.notes);
            if row.standing == Standing::Approved {
                row.notes.admitted_in = self.txn.authority()?.era();
            }
        }
        let controller = request.region.as_ref().map(|it| &it.controller);
        let mut grant = Grant::new(
            &config.ca,
            &row,
            controller,
            request.key,
            self.txn.authority()?.facts().recheck,
        );
        match &request.basis {
            _ if row.standing == Standing::Pending => {
                if now.distance(row.last_seen) >= WAITING_SEEN_EVERY {
                    (row.last_seen, row.address) = (now, request.address.clone());
                }
            }
            Basis::Secret(_) => grant.issue_to(self.txn, self.at, &mut row, request.leaf_key)?,
            Basis::Membership(leaf) => grant.pin_again(&mut row, leaf.as_ref(), &config.ca, now),
        }
        self.txn.put_member(before.as_ref(), &row)?;
        if let Some(event) = event {
            let role = row.notes.operator.map(|it| format!(", as {it}")).unwrap_or_default();
            let token = row.secret.map(|id| format!(", with token {id}")).unwrap_or_default();
            let doubt = doubts::reasons(&*self.txn.authority()?, &row);
            self.txn.audit(
                &AuditEntry::new(now, event, format!("{}{role}{token}{doubt}", row.tier))
                    .about(&row),
            )?;
        }
        if row.standing == Standing::Pending {
            return Ok(Err(Refusal::Pending(row.name)));
        }
        if event.is_some() {
            members::displace_lapsed(self.txn, self.at, &row)?;
        }
        // After a loss, a returning member's labels may be older than the services.
        let is_current = row.notes.recalled_by.is_none()
            && !members::is_from_before_loss(&*self.txn.authority()?, &row);
        if event.is_some() && is_current && !row.notes.labels.is_empty() {
            services::follow_labels(self.txn, self.at, &row)?;
        }
        federation::introduce(self.txn, &row, None, now)?;
        Ok(Ok(grant))
    }

    /// Labels and replacing change services and other members, which must be up to date first.
    fn has_plain_secret(&self) -> bool {
        let Basis::Secret(proved) = &self.request.basis else { return false };
        let limits = self.txn.token(proved.id).and_then(|it| it.limits);
        limits.is_none_or(|it| it.grants.labels.is_empty() && !it.grants.replace)
    }

    fn review(
        &mut self,
        row: MemberRow,
        vouched: Option<&Vouched>,
    ) -> Result<MemberRow, LedgerError> {
        let row = recall::review(self.txn, self.at, self.request, vouched, row)?;
        federation::follow_controller_key(self.txn, self.at, self.request, row)
    }

    fn enter(
        &mut self,
        before: Option<MemberRow>,
        vouched: Option<&Vouched>,
    ) -> Decision<Entered, Refusal> {
        let request = self.request;
        match (before, &request.basis) {
            (Some(row), Basis::Secret(proved))
                if row.standing == Standing::Pending
                    && row.notes.doubt.is_none()
                    && row.secret != Some(proved.id) =>
            {
                self.newcomer(proved)
            }
            (Some(row), _) => self.returning(row),
            (None, basis) => match (
                vouched.filter(|it| it.is_believed || matches!(basis, Basis::Membership(_))),
                basis,
            ) {
                (Some(vouched), _) if self.txn.authority()?.loss().is_some() => {
                    let row = check!(vouched.recall(self.txn, self.at, request)?);
                    let event = if row.standing == Standing::Pending {
                        AuditEvent::Pending
                    } else {
                        AuditEvent::Readmitted
                    };
                    Ok(self.returning(row)?.map(|(row, _)| (row, Some(event))))
                }
                (_, Basis::Secret(proved)) => self.newcomer(proved),
                (_, Basis::Membership(_)) => self.unvouched_region(),
            },
        }
    }

    /// The row of this key or, for any controller of a region, of that region.
    fn own_row(&mut self) -> Result<Option<MemberRow>, LedgerError> {
        match (self.txn.member(self.request.key.id())?, self.request.root()) {
            (None, Some(root)) => self.txn.region_with_root(root),
            (row, _) => Ok(row),
        }
    }

    fn existing_row(&mut self) -> Decision<Option<MemberRow>, Refusal> {
        let request = self.request;
        let Some(row) = self.own_row()? else { return Ok(Ok(None)) };
        let is_other_tier =
            matches!(&request.basis, Basis::Secret(proved) if proved.tier != row.tier);
        let is_other_region = row.root != request.root()
            || request.region.as_ref().is_some_and(|it| it.statement.region != row.name);
        if row.standing == Standing::Revoked {
            Ok(Err(Refusal::Revoked))
        } else if is_other_tier || is_other_region {
            invalid(format!(
                "its key is already the {} {}; run `meshjoin reset --yes` to join as another",
                row.tier, row.name
            ))
        } else {
            Ok(Ok(Some(row)))
        }
    }

    fn returning(&mut self, mut row: MemberRow) -> Decision<Entered, Refusal> {
        let Application { name, name_is_explicit, .. } = &self.request.application;
        if row.tier == Tier::Agent && *name_is_explicit && *name != row.name {
            return invalid(format!(
                "its key is already known as {}; use that name, or run `meshjoin reset --yes`",
                row.name
            ));
        }
        if row.holds_name {
            return Ok(Ok((row, None)));
        }
        // One that only waits for approval has no better claim than a member.
        let is_waiting = |it: &MemberRow| {
            it.standing == Standing::Pending
                && it.notes.doubt.is_none()
                && row.standing == Standing::Approved
        };
        if let Some(holder) = self.txn.holder_of(&row.name)?.filter(is_waiting) {
            members::take_name_from(
                self.txn,
                self.at,
                &holder,
                "the member with its name has returned",
            )?;
        }
        let name = check!(self.claim_name(&row.name, *name_is_explicit)?);
        if name != row.name {
            // They are kept to be revoked, as if of another holder, and never given out again.
            row.leaves
                .iter_mut()
                .for_each(|leaf| (leaf.holder, leaf.pinned) = (Some(row.id), None));
        }
        row.notes.named_at = Some(self.at.now);
        Ok(Ok((
            MemberRow { name, holds_name: true, last_seen: self.at.now, ..row },
            Some(AuditEvent::Readmitted),
        )))
    }

    fn newcomer(&mut self, proved: &Proved) -> Decision<Entered, Refusal> {
        let (request, Inputs { config, now, .. }) = (self.request, self.at);
        if (proved.tier == Tier::Agent) != request.region.is_none() {
            return invalid(format!("its role does not join on the {} tier", proved.tier));
        }
        let limits = check!(tokens::limits(self.txn, config, proved.id, *now)?);
        let (asked, is_explicit) = match &request.region {
            Some(region) => (&region.statement.region, true),
            None => (&request.application.name, request.application.name_is_explicit),
        };
        let grants = limits.as_ref().map(|it| it.grants.clone()).unwrap_or_default();
        let name = match limits.as_ref().and_then(|it| it.name.as_ref()) {
            Some(bound) if is_explicit && bound != asked => {
                return Ok(Err(Refusal::TokenBound(bound.clone())));
            }
            Some(bound) => {
                let is_own = self.txn.holder_of(bound)?.is_some_and(|it| it.id == request.key.id());
                if grants.replace && !is_own && !is_reserved(self.txn, bound) {
                    let selector = Selector::Ordered { name: bound.clone(), age: None };
                    let (ending, why) = (
                        Ending { free_name: true, keep_secret: true },
                        format!("replaced, with token {}", proved.id),
                    );
                    // If nobody has the name, there is nobody to replace.
                    let _ = members::revoke(self.txn, self.at, &selector, ending, &why)?;
                }
                check!(self.claim_name(bound, true)?)
            }
            None => check!(self.claim_name(asked, is_explicit)?),
        };
        if limits.is_some() {
            self.txn.spend_token(proved.id)?;
        }
        let standing = self.txn.authority()?.facts().standing_secret(proved.tier).map(|it| it.tag);
        let notes = Notes {
            admitted_by: standing.filter(|_| limits.is_none()),
            era: self.txn.authority()?.era(),
            fresh_start: request.fresh_start(),
            operator: grants.operator,
            labels: grants.labels,
            ..Notes::default()
        };
        let new = MemberRow::new(
            request.key.id(),
            name,
            proved.tier,
            request.root(),
            request.address.clone(),
            *now,
        );
        let row = MemberRow { secret: Some(proved.id), notes, ..new };
        Ok(Ok(
            match limits.is_some_and(|it| it.needs_approval)
                || tokens::is_suspended(self.txn, config, proved.id)?
            {
                true => {
                    (MemberRow { standing: Standing::Pending, ..row }, Some(AuditEvent::Pending))
                }
                false => (row, Some(AuditEvent::Joined)),
            },
        ))
    }

    /// A region that only a CA which may be stolen has introduced.
    fn unvouched_region(&mut self) -> Decision<Entered, Refusal> {
        let (request, authority) = (self.request, self.txn.authority()?);
        let shown = request
            .shown
            .as_ref()
            .filter(|it| it.root() == authority.statement().root() && authority.loss().is_some());
        let Some((own, shown)) = request.statement().zip(shown) else {
            return Ok(Err(Refusal::UnknownMember));
        };
        let introduction = shown
            .introductions
            .get(&own.region)
            .filter(|it| it.root == own.root() && it.relation != Relation::Parent);
        let Some(introduction) = introduction else { return Ok(Err(Refusal::UnknownMember)) };
        let name = check!(self.claim_name(&own.region, true)?);
        let mut row = recall::doubted_region(&name, *introduction, shown, self.at.now);
        (row.id, row.address, row.notes.fresh_start) =
            (request.key.id(), request.address.clone(), request.fresh_start());
        Ok(Ok((row, Some(AuditEvent::Pending))))
    }

    /// The name if it is free or, for one that was not asked for explicitly, a variant that is.
    fn claim_name(&mut self, wanted: &Label, is_explicit: bool) -> Decision<Label, Refusal> {
        let id = self.request.key.id();
        if let Some(root) = self.request.root() {
            let is_free = federation::region_name_is_free(self.txn, self.at, wanted, root)?;
            return Ok(is_free
                .then(|| wanted.clone())
                .ok_or_else(|| Refusal::RegionTaken(wanted.clone())));
        }
        let variants = [4, 8, 40]
            .into_iter()
            .filter(|_| !is_explicit)
            .map(|digits| wanted.with_suffix(id, digits));
        for name in [wanted.clone()].into_iter().chain(variants) {
            if !is_reserved(self.txn, &name)
                && self.txn.holder_of(&name)?.is_none_or(|holder| holder.id == id)
                && members::with_id(self.txn, &name)?.is_none_or(|other| other.id == id)
            {
                return Ok(Ok(name));
            }
        }
        let is_reserved = is_reserved(self.txn, wanted);
        Ok(Err(if is_reserved {
            Refusal::NameReserved(wanted.clone())
        } else {
            Refusal::NameTaken(wanted.clone())
        }))
    }
}

fn is_reserved(txn: &Txn, name: &Label) -> bool {
    txn.controller(name).is_some()
        || txn.cache().authority.as_ref().is_some_and(|it| {
            it.introduction(name).is_some() || services::owner_of(it, name).is_some()
        })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        control::{members, tokens::TokenRequest},
        identity::Secret,
        state::NodeState,
        testing::*,
        wire::{Request, Response},
    };

    fn token(east: &mut East, approval: bool) -> Secret {
        let request =
            TokenRequest { tier: Tier::Agent, ttl: 60 * SECOND, uses: 1, name: None, approval };
        east.decide(|txn, at| tokens::create(txn, at, request, Default::default())).unwrap()
    }

    #[test]
    fn a_token_admits_one_key_within_its_time_and_that_key_again() {
        let east = &mut East::new();
        let (spent, late) = (token(east, false), token(east, false));
        let mut web1 = Agent::new("web1", spent.clone(), &[]);
        assert_eq!(web1.refusal(east), None);
        assert_eq!(Agent::new("web2", spent, &[]).refusal(east), Some(Refusal::TokenSpent));
        // As if the reply had been lost.
        web1.state = NodeState::new(Default::default(), web1.state.key().clone());
        assert_eq!(web1.refusal(east), None);
        east.now = after(60 * SECOND);
        assert_eq!(Agent::new("web3", late, &[]).refusal(east), Some(Refusal::TokenExpired));
    }

    #[test]
    fn a_pending_node_holds_its_name_and_gets_nothing_before_it_is_approved() {
        let east = &mut East::new();
        let mut web1 = Agent::new("web1", token(east, true), &[]);
        assert_eq!(web1.refusal(east), Some(Refusal::Pending(label("web1"))));
        assert_eq!(
            Agent::new("web1", east.secret(), &[]).refusal(east),
            Some(Refusal::NameTaken(label("web1")))
        );
        east.decide(|txn, at| members::approve(txn, at, &label("web1"))).unwrap();
        assert_eq!(web1.refusal(east), None);
    }

    #[test]
    fn no_agent_or_region_takes_a_members_id_as_its_name() {
        let (mut east, web1, ..) = linked();
        let name = web1.state.key().id().to_string();
        let refusal = Agent::new(&name, east.secret(), &[]).refusal(&mut east);
        assert_eq!(refusal, Some(Refusal::NameTaken(label(&name))));
        let root = key_ids(0..1)[0];
        for (name, is_free) in [(label(&name), false), (label(&root.to_string()), true)] {
            let found =
                east.decide(|txn, at| federation::region_name_is_free(txn, at, &name, root));
            assert_eq!(found, is_free);
        }
    }

    #[test]
    fn a_pending_node_that_keeps_dialling_is_seen_once_a_minute() {
        let east = &mut East::new();
        let mut web1 = Agent::new("web1", token(east, true), &[]);
        for (dialled, seen) in [(0, 0), (59, 0), (60, 60), (61, 60)] {
            east.now = after(dialled * SECOND);
            assert_eq!(web1.refusal(east), Some(Refusal::Pending(label("web1"))));
            let row = east.decide(|txn, _| txn.member(web1.state.key().id())).unwrap();
            assert_eq!(row.last_seen, after(seen * SECOND).time);
        }
    }

    #[test]
    fn a_joiner_that_needs_what_this_version_lacks_or_hides_its_region_is_refused() {
        let changes: [fn(&mut Application); 2] =
            [|it| it.hello.needs = vec![u32::MAX], |it| it.is_controller = true];
        for change in changes {
            let (mut east, web1, ..) = linked();
            let (_, mut request, _) =
                web1.client.request(*web1.check(&east, "east").unwrap(), &web1.state).unwrap();
            let Request::Resume { application, .. } = &mut request else { panic!() };
            change(application);
            assert!(matches!(
                east.answer(&web1, request).0,
                Response::Verdict(Err(Refusal::Invalid(_)))
            ));
        }
    }
}
