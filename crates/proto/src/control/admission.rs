//! The parent's decision, made inside one ledger transaction.

use super::{
    ControllerConfig, Grant, Inputs, JoinRequest,
    federation::{introduce, region_name_is_free},
    issuing,
    members::revoke_row,
    request::{Basis, Proved, Region},
    tokens,
};
use crate::{
    identity::{Blob, Holder, Label, Text, Tier, Time},
    ledger::{AuditEntry, AuditEvent, Decision, IssuedLeaf, LedgerError, MemberRow, Standing, Txn},
    trust::{Bundle, Leaf, ParentMismatch, Terms},
    wire::{Application, Refusal, Relation},
};

macro_rules! unless_refused {
    ($decision:expr) => {
        match $decision? {
            Ok(value) => value,
            Err(refusal) => return Ok(Err(refusal)),
        }
    };
}

struct Admission<'a, 'b> {
    txn: &'a mut Txn<'b>,
    request: &'a JoinRequest,
    config: &'a ControllerConfig,
    bundle: Option<&'a Bundle>,
    now: Time,
}

impl JoinRequest {
    pub fn decide(
        &self,
        txn: &mut Txn,
        Inputs { config, state, now }: &Inputs,
    ) -> Decision<Grant, Refusal> {
        Admission { txn, request: self, config, bundle: state.bundle.as_ref(), now: *now }.decide()
    }
}

fn invalid<T>(fault: impl std::fmt::Display) -> Decision<T, Refusal> {
    Ok(Err(Refusal::Invalid(Text::new(fault))))
}

impl Admission<'_, '_> {
    fn decide(mut self) -> Decision<Grant, Refusal> {
        let (request, authority) = (self.request, self.txn.authority()?);
        let own = authority.statement();
        if [Some(request.key.id()), request.root()]
            .iter()
            .flatten()
            .any(|id| own.revoked.contains(id))
        {
            return Ok(Err(Refusal::Revoked));
        }
        if request
            .region
            .as_ref()
            .is_some_and(|it| it.statement.domain != own.domain || it.statement.trust != own.trust)
        {
            return Ok(Err(Refusal::OtherKindOfMesh {
                domain: own.domain.clone(),
                trust: own.trust,
            }));
        }
        let held = request
            .region
            .as_ref()
            .filter(|it| !it.is_current)
            .and_then(|it| self.bundle?.get(&it.statement.region));
        if held.is_some_and(|held| Some(held.statement.root()) == request.root()) {
            return invalid(ParentMismatch::SteppedBack);
        }
        if matches!(request.basis, Basis::Secret(_))
            && let Some(refusal) = issuing::cannot_issue(&authority, &self.config.ca, self.now)
        {
            return Ok(Err(refusal));
        }
        let before = unless_refused!(self.existing_row());
        if request.application.is_controller != request.region.is_some() {
            return invalid("it has not shown which region it runs");
        }
        if !request.application.hello.is_satisfied() {
            let version = &request.application.hello.version;
            return match (&before, &request.basis) {
                (None, Basis::Membership(_)) => Ok(Err(Refusal::UnknownMember)),
                _ => invalid(format!(
                    "meshjoin {version} needs something that this controller's version lacks; upgrade the controller"
                )),
            };
        }
        let roams = request.region.is_none()
            && (request.application.roams || before.as_ref().is_some_and(|row| row.roams));
        if roams && self.bundle.is_some_and(|it| it.is_revoked_anywhere(request.key.id())) {
            return Ok(Err(Refusal::Revoked));
        }
        let (mut row, event) = match (&before, &request.basis) {
            (Some(row), Basis::Secret(proved))
                if row.standing == Standing::Pending && row.secret != Some(proved.id) =>
            {
                unless_refused!(self.newcomer(proved))
            }
            (Some(row), _) => unless_refused!(self.returning(row.clone())),
            (None, Basis::Secret(proved)) => unless_refused!(self.newcomer(proved)),
            (None, Basis::Membership(leaf)) => unless_refused!(self.lost_by_restore(leaf.as_ref())),
        };

        row.roams = roams;
        let controller = request.region.as_ref().map(|it| &it.controller);
        let mut grant = Grant::new(&self.config.ca, &row, controller, request.key);
        match &request.basis {
            _ if row.standing == Standing::Pending => {}
            Basis::Secret(_) => {
                grant.add_leaf(&authority, &mut row, &self.config.ca, self.now, &self.txn.clock())
            }
            Basis::Membership(leaf) => {
                grant.recall_leaf(&authority, &mut row, leaf.as_ref(), &self.config.ca, self.now)
            }
        }
        self.txn.put_member(before.as_ref(), &row)?;
        if let Some(event) = event {
            let detail = row
                .secret
                .map_or(format!("{}", row.tier), |id| format!("{}, with token {id}", row.tier));
            self.txn.audit(&AuditEntry::new(self.now, event, detail).about(&row))?;
        }
        if row.standing == Standing::Pending {
            return Ok(Err(Refusal::Pending(row.name)));
        }
        introduce(self.txn, &self.config.ca, &row, self.now)?;
        Ok(Ok(grant))
    }

    /// The row of this key or, for another controller of a region, of that region.
    fn existing_row(&mut self) -> Decision<Option<MemberRow>, Refusal> {
        let request = self.request;
        let row = match (self.txn.member(request.key.id())?, &request.region) {
            (Some(row), _) => Some(row),
            (None, Some(region)) if region.is_current => self
                .txn
                .holder_of(&region.statement.region)?
                .filter(|row| row.root == request.root()),
            (None, _) => None,
        };
        let Some(row) = row else { return Ok(Ok(None)) };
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

    fn returning(
        &mut self,
        mut row: MemberRow,
    ) -> Decision<(MemberRow, Option<AuditEvent>), Refusal> {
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
        let name = unless_refused!(self.claim_name(&row.name, *name_is_explicit));
        if name != row.name {
            // They are kept to be revoked, as if of another holder, and never given out again.
            row.leaves
                .iter_mut()
                .for_each(|leaf| (leaf.holder, leaf.pinned) = (Some(row.id), None));
        }
        Ok(Ok((
            MemberRow { name, holds_name: true, last_seen: self.now, ..row },
            Some(AuditEvent::Readmitted),
        )))
    }

    fn newcomer(&mut self, proved: &Proved) -> Decision<(MemberRow, Option<AuditEvent>), Refusal> {
        let request = self.request;
        if (proved.tier == Tier::Agent) != request.region.is_none() {
            return invalid(format!("its role does not join on the {} tier", proved.tier));
        }

        let limits = unless_refused!(tokens::limits(self.txn, self.config, proved.id, self.now));
        let (asked, is_explicit) = match &request.region {
            Some(region) => (&region.statement.region, true),
            None => (&request.application.name, request.application.name_is_explicit),
        };
        let name = match limits.as_ref().and_then(|it| it.name.as_ref()) {
            Some(bound) if is_explicit && bound != asked => {
                return Ok(Err(Refusal::TokenBound(bound.clone())));
            }
            Some(bound) => unless_refused!(self.claim_name(bound, true)),
            None => unless_refused!(self.claim_name(asked, is_explicit)),
        };
        if limits.is_some() {
            self.txn.spend_token(proved.id)?;
        }
        let row = MemberRow { secret: Some(proved.id), ..self.new_row(name, proved.tier) };
        Ok(Ok(match limits.is_some_and(|it| it.needs_approval) {
            true => (MemberRow { standing: Standing::Pending, ..row }, Some(AuditEvent::Pending)),
            false => (row, Some(AuditEvent::Joined)),
        }))
    }

    /// A member that joined after the backup was taken shows what this region gave it.
    fn lost_by_restore(
        &mut self,
        leaf: Option<&Blob>,
    ) -> Decision<(MemberRow, Option<AuditEvent>), Refusal> {
        let (request, authority) = (self.request, self.txn.authority()?);
        let leaf = leaf.and_then(|der| Leaf::read(der.clone()).ok());
        let leaf = leaf.filter(|leaf| leaf.key == request.key && authority.readmits(leaf));
        let holder = leaf.as_ref().map(|leaf| (&leaf.identity.holder, &leaf.identity.name));
        let (name, tier) = match (&request.region, holder) {
            (None, Some((Holder::Agent, name))) => (name, Tier::Agent),
            (Some(Region { statement, is_current: true, .. }), holder) => {
                let introduced = authority
                    .introduction(&statement.region)
                    .filter(|it| it.root == statement.root());
                // A leaf does not say whether its holder was a peer, so it proves only the lower tier.
                let calls_us_parent = statement
                    .introductions
                    .get(&self.config.ca.identity.region)
                    .is_some_and(|it| it.relation == Relation::Parent);
                match (introduced.map(|it| it.relation), holder) {
                    (Some(Relation::Peer), _) => (&statement.region, Tier::Global),
                    (Some(_), _) => (&statement.region, Tier::Region),
                    (None, Some((Holder::Region(of), _)))
                        if *of == statement.region && calls_us_parent =>
                    {
                        (of, Tier::Region)
                    }
                    (None, _) => return Ok(Err(Refusal::UnknownMember)),
                }
            }
            _ => return Ok(Err(Refusal::UnknownMember)),
        };
        if let Some(leaf) = leaf.as_ref().filter(|_| tier == Tier::Agent)
            && self.txn.barred_names()?.contains(name)
        {
            let leaves =
                vec![IssuedLeaf { terms: Terms::of(leaf), holder: None, key: None, pinned: None }];
            let row = MemberRow { holds_name: false, leaves, ..self.new_row(name.clone(), tier) };
            self.txn.put_member(None, &row)?;
            revoke_row(self.txn, &self.config.ca, &row, false, "by order of the global", self.now)?;
            return Ok(Err(Refusal::Revoked));
        }
        let name = unless_refused!(self.claim_name(name, true));
        let joined_at = leaf.as_ref().map_or(self.now, Leaf::issued_at);
        Ok(Ok((MemberRow { joined_at, ..self.new_row(name, tier) }, Some(AuditEvent::Readmitted))))
    }

    fn new_row(&self, name: Label, tier: Tier) -> MemberRow {
        MemberRow::new(
            self.request.key.id(),
            name,
            tier,
            self.request.root(),
            self.request.address.clone(),
            self.now,
        )
    }

    /// The name if it is free or, for one that was not asked for explicitly, a variant that is.
    fn claim_name(&mut self, wanted: &Label, is_explicit: bool) -> Decision<Label, Refusal> {
        let id = self.request.key.id();
        if let Some(root) = self.request.root() {
            let is_free =
                region_name_is_free(self.txn, &self.config.ca, self.bundle, wanted, root)?;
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
            {
                self.supersede(&name)?;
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

    /// Two keys must never have live certificates for one name, so a member that lost the name
    /// through absence is revoked if its certificate still runs.
    fn supersede(&mut self, name: &Label) -> Result<(), LedgerError> {
        let (clock, now) = (self.txn.clock(), self.now);
        let others =
            self.txn.lapsed_from(name)?.into_iter().filter(|it| it.id != self.request.key.id());
        for lapsed in others {
            let leaves = lapsed.terms();
            if leaves.iter().any(|it| it.not_after > now) {
                let why = "its name was taken while it was away";
                revoke_row(self.txn, &self.config.ca, &lapsed, true, why, now)?;
            } else if leaves.iter().any(|it| it.not_after > clock.surely_past(now, it.lifetime())) {
                // Only a clock that may have jumped says that they have expired.
                let authority =
                    self.txn.authority()?.revoke_leaves(&self.config.ca, &leaves, now)?;
                self.txn.set_authority(authority)?;
            }
        }
        Ok(())
    }
}

fn is_reserved(txn: &Txn, name: &Label) -> bool {
    txn.controller(name).is_some()
        || txn.cache().authority.as_ref().is_some_and(|it| it.introduction(name).is_some())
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
        east.decide(|txn, at| tokens::create(txn, at, request)).unwrap()
    }

    #[test]
    fn a_token_admits_one_key_within_its_time_and_that_key_again() {
        let east = &mut East::new();
        let (spent, late) = (token(east, false), token(east, false));
        let mut web1 = Agent::new("web1", spent.clone(), &[]);
        assert_eq!(web1.refusal(east), None);
        assert_eq!(Agent::new("web2", spent, &[]).refusal(east), Some(Refusal::TokenSpent));
        // As if the reply had been lost.
        web1.state = NodeState::default();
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
