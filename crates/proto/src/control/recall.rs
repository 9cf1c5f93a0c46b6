//! Members that the ledger has lost, or of which it may have lost something.

use super::{Inputs, JoinRequest, aged, doubts, federation, members, services};
use crate::{
    identity::{KeyId, Label, Role, Text, Tier, Time},
    ledger::{
        AuditEntry, AuditEvent, Decision, Doubt, LedgerError, MemberRow, Notes, Standing, Txn,
    },
    trust::{Authority, Statement, lineage},
    wire::{Introduction, Refusal, Relation, SecretState, VoucherBody},
};

/// A thief's statement can introduce any number of regions, so none is added while this many members wait.
const MAX_PENDING: u32 = 64;

/// What a caller's voucher says, once its signature is checked.
pub(super) struct Vouched {
    pub body: VoucherBody,
    pub signer: KeyId,
    /// Otherwise it is from a CA of this region that may be in other hands, or that still believed one.
    pub is_believed: bool,
}

impl Vouched {
    pub fn check(request: &JoinRequest, authority: &Authority) -> Option<Self> {
        let voucher =
            request.application.voucher.as_ref().filter(|_| !request.application.is_controller)?;
        let (body, signer) =
            (voucher.read().filter(|it| it.member == request.key.id())?, voucher.signer.id());
        let is_believed = authority.believes(signer);
        let is_of_region = || {
            let shown =
                request.shown.as_ref().filter(|it| it.root() == authority.statement().root());
            lineage::contains(&authority.body().lineage, signer)
                || shown.is_some_and(|it| {
                    lineage::contains(&it.lineage, signer)
                        || it.facts().missed.iter().any(|ca| ca.key == signer)
                })
        };
        let is_aware = body.believed_from >= authority.facts().first_believed();
        ((is_believed || is_of_region()) && voucher.is_signed(authority.statement().identity()))
            .then_some(Self { body, signer, is_believed: is_believed && is_aware })
    }

    /// The same if it can change anything about the caller's row, since checking takes the ledger's time.
    pub fn check_for(
        row: Option<&MemberRow>,
        request: &JoinRequest,
        authority: &Authority,
    ) -> Option<Self> {
        let matters = |row: &MemberRow| {
            let body = || request.application.voucher.as_ref()?.read();
            authority.loss().is_some()
                && (row.standing == Standing::Pending
                    || aged::is_first_return(authority, row)
                    || !aged::trusts_row(authority, row)
                    || body().is_some_and(|it| it.labelled_at > row.notes.labelled_at))
        };
        row.is_none_or(matters).then(|| Self::check(request, authority)).flatten()
    }

    /// Why the ledger cannot simply take its word for a member that it lacks.
    fn doubt(&self, txn: &mut Txn, was_dismissed: bool) -> Result<Option<Doubt>, LedgerError> {
        let (authority, body) = (txn.authority()?, &self.body);
        // A later voucher proves nothing, since its ledger may never have heard of the doubt.
        let doubts = &authority.facts().doubts;
        let carried = doubts::carried(doubts, body.member)
            .filter(|it| *it != Doubt::Unlisted || doubts.all_at >= Some(body.joined_at));
        // Then it joined a ledger that had lost that.
        let was_closed = |it: &SecretState| {
            Some(it.tag) == body.admitted_by && it.closed_at.is_some_and(|at| at < body.joined_at)
        };
        Ok(if was_dismissed {
            Some(Doubt::Dismissed)
        } else if !self.is_believed {
            Some(Doubt::Unvouched)
        } else if let Some(doubt) = carried {
            Some(doubt)
        } else if authority.facts().secrets.iter().any(was_closed) {
            Some(Doubt::ClosedSecret)
        } else if !aged::trusts_voucher(&authority, body) {
            Some(Doubt::LongAway)
        } else {
            txn.was_revoked_since(&body.name, body.issued_at)?.then_some(Doubt::NameRevoked)
        })
    }

    /// Whether it shows that a member which waits here was approved in lost history.
    fn clears(&self, txn: &mut Txn) -> Result<bool, LedgerError> {
        Ok(self.doubt(txn, false)?.is_none()
            && !txn.is_name_barred(&self.body.name, self.body.position.era)?)
    }

    fn fill(&self, row: &mut MemberRow) {
        let (body, notes) = (self.body.clone(), &mut row.notes);
        (row.secret, row.joined_at) = (body.secret, body.joined_at);
        (notes.named_at, notes.admitted_by) = (Some(body.named_at), body.admitted_by);
        notes.recalled_by = Some(self.signer);
        if self.is_believed {
            (notes.operator, notes.labels) = (body.operator, body.labels);
            notes.labelled_at = body.labelled_at;
        }
    }

    /// The row of an agent that the ledger lacks. It holds its name if it has the better claim.
    pub fn recall(
        &self,
        txn: &mut Txn,
        at: &Inputs,
        request: &JoinRequest,
    ) -> Decision<MemberRow, Refusal> {
        let VoucherBody { member, name, position, .. } = self.body.clone();
        let doubt = self.doubt(txn, request.application.was_dismissed)?;
        let standing = if doubt.is_some() { Standing::Pending } else { Standing::Approved };
        let address = request.address.clone();
        let mut row = MemberRow::new(member, name.clone(), Tier::Agent, None, address, at.now);
        (row.holds_name, row.standing, row.notes.doubt) = (false, standing, doubt);
        self.fill(&mut row);
        if txn.is_name_barred(&name, position.era)? {
            txn.put_member(None, &row)?;
            members::revoke_row(
                txn,
                at,
                &row,
                false,
                "its name was revoked while the ledger had lost it",
            )?;
            return Ok(Err(Refusal::Revoked));
        }
        let holder = txn.holder_of(&name)?;
        if txn.controller(&name).is_some()
            || services::owner_of(&*txn.authority()?, &name).is_some()
            || holder.as_ref().is_some_and(|it| keeps_name(it, &row, self.is_believed))
        {
            return Ok(Ok(row));
        }
        if let Some(holder) = holder {
            members::take_name_from(
                txn,
                at,
                &holder,
                "its name was another's in history that the ledger had lost",
            )?;
        }
        Ok(Ok(MemberRow { holds_name: true, ..row }))
    }
}

/// A holder that the ledger has admitted itself came either before the lost member, which then
/// replaced it, or after the loss, when the name was not free. Between two that were lost, the later wins.
fn keeps_name(holder: &MemberRow, lost: &MemberRow, is_believed: bool) -> bool {
    let was_lost = holder.notes.recalled_by.is_some();
    match (holder.standing, lost.standing) {
        _ if holder.root.is_some() => true,
        // Otherwise a thief could have a member wait, and take its place for `approve`.
        (Standing::Pending, _) if !is_believed && holder.notes.doubt.is_some() && !was_lost => true,
        (Standing::Approved, Standing::Pending) => true,
        (Standing::Pending, Standing::Approved) => false,
        _ => was_lost && holder.named_at() > lost.named_at(),
    }
}

/// What a returning member's own word and voucher change about its row.
pub(super) fn review(
    txn: &mut Txn,
    at: &Inputs,
    request: &JoinRequest,
    vouched: Option<&Vouched>,
    mut row: MemberRow,
) -> Result<MemberRow, LedgerError> {
    let authority = txn.authority()?;
    if row.notes.doubt == Some(Doubt::Unvouched) {
        return vouch_again(txn, at, request, vouched, row);
    }
    if doubts::was_approved(&authority, &row) {
        row = let_in(txn, at, &row, row.clone(), APPROVED)?;
    }
    if authority.loss().is_none() || row.notes.doubt.is_some() {
        return Ok(row);
    }
    let is_old = members::is_from_before_loss(&authority, &row);
    let doubt = if is_old && request.application.was_dismissed {
        Some(Doubt::Dismissed)
    } else {
        // After a theft its voucher proves nothing, but neither does a thief need this member.
        let is_trusted = aged::trusts_row(&authority, &row)
            || vouched.is_some_and(|it| aged::trusts_voucher(&authority, &it.body));
        (!is_trusted).then_some(Doubt::LongAway)
    };
    match (doubt, vouched) {
        (Some(doubt), _) if row.standing == Standing::Approved => {
            // Another copy of it may be linked.
            if !aged::is_first_return(&authority, &row) {
                txn.authority_mut(at.now)?.recheck_members();
            }
            members::hold(txn, at, &row, doubt)
        }
        (None, Some(vouched)) if row.standing == Standing::Pending && vouched.clears(txn)? => {
            let notes = Notes { admitted_by: vouched.body.admitted_by, ..row.notes.clone() };
            let_in(txn, at, &row, MemberRow { notes, ..row.clone() }, APPROVED)
        }
        _ => Ok(row),
    }
}

/// A member that was taken back on the word of a CA which lost history has disowned may have that
/// history's own word. A voucher of this ledger's will not do, since it rests on the former.
fn vouch_again(
    txn: &mut Txn,
    at: &Inputs,
    request: &JoinRequest,
    vouched: Option<&Vouched>,
    row: MemberRow,
) -> Result<MemberRow, LedgerError> {
    let authority = txn.authority()?;
    let is_missed = |it: &Vouched| authority.facts().missed.iter().any(|ca| ca.key == it.signer);
    match vouched.filter(|it| is_missed(it) && it.body.name == row.name) {
        Some(vouched) if !request.application.was_dismissed && vouched.clears(txn)? => {
            let mut cleared = row.clone();
            vouched.fill(&mut cleared);
            let_in(txn, at, &row, cleared, VOUCHED_FOR)
        }
        _ => Ok(row),
    }
}

const APPROVED: (AuditEvent, &str) = (AuditEvent::Approved, "in history that the ledger had lost");
const VOUCHED_FOR: (AuditEvent, &str) =
    (AuditEvent::Readmitted, "a CA that is believed vouches for it");

fn let_in(
    txn: &mut Txn,
    at: &Inputs,
    before: &MemberRow,
    mut row: MemberRow,
    (event, why): (AuditEvent, &str),
) -> Result<MemberRow, LedgerError> {
    (row.standing, row.notes.doubt) = (Standing::Approved, None);
    txn.put_member(Some(before), &row)?;
    txn.audit(&AuditEntry::new(at.now, event, why).about(&row)).map(|()| row)
}

/// Takes the labels from a member's voucher, if they are later than those of a ledger that has lost history.
pub(super) fn labels(vouched: Option<&Vouched>, notes: &mut Notes) {
    if let Some(Vouched { body, is_believed: true, .. }) = vouched
        && body.labelled_at > notes.labelled_at
    {
        (notes.labels, notes.labelled_at) = (body.labels.clone(), body.labelled_at);
    }
}

/// Gives a region that a believed statement introduces its row again.
pub(super) fn region(
    txn: &mut Txn,
    at: &Inputs,
    name: &Label,
    introduction: Introduction,
    shown: &Statement,
) -> Result<(), LedgerError> {
    let before = txn.region_with_root(introduction.root)?;
    if let Some(holder) = txn.holder_of(name)?.filter(|it| it.root != Some(introduction.root)) {
        members::take_name_from(
            txn,
            at,
            &holder,
            "its name was a region's in history that the ledger had lost",
        )?;
    }
    let known = before.clone().unwrap_or_else(|| lost_region(name, introduction, shown, at.now));
    let standing = match known.standing {
        _ if txn.authority()?.body().revoked.contains(&introduction.root) => Standing::Revoked,
        Standing::Pending => Standing::Approved,
        standing => standing,
    };
    let row = MemberRow {
        holds_name: true,
        standing,
        notes: Notes { doubt: None, ..known.notes.clone() },
        ..known
    };
    txn.put_member(before.as_ref(), &row)?;
    match txn.is_name_barred(name, shown.facts().position.era)? {
        true => members::revoke_row(
            txn,
            at,
            &row,
            false,
            "its name was revoked while the ledger had lost it",
        ),
        false => Ok(()),
    }
}

/// Has the regions that only a doubted statement introduces wait for `approve`. One that has lost
/// history too cannot show that statement itself.
pub(super) fn doubted_regions(
    txn: &mut Txn,
    at: &Inputs,
    shown: &Statement,
) -> Result<(), LedgerError> {
    let is_child =
        |it: &Introduction| it.relation == Relation::Child && !shown.has_revoked(it.root);
    for (name, introduction) in &shown.introductions {
        if at.config.role == Role::Global
            && txn.cache().pending < MAX_PENDING
            && is_child(introduction)
            && txn.region_with_root(introduction.root)?.is_none()
            && txn.member(introduction.root)?.is_none()
            && !txn.is_name_barred(name, shown.facts().position.era)?
            && federation::region_name_is_free(txn, at, name, introduction.root)?
        {
            let row = doubted_region(name, *introduction, shown, at.now);
            txn.put_member(None, &row)?;
            txn.audit(&AuditEntry::new(at.now, AuditEvent::Pending, Doubt::Unvouched).about(&row))?;
        }
    }
    Ok(())
}

/// A lost region that waits for `approve`.
pub(super) fn doubted_region(
    name: &Label,
    introduction: Introduction,
    shown: &Statement,
    now: Time,
) -> MemberRow {
    let mut row = lost_region(name, introduction, shown, now);
    (row.standing, row.notes.doubt) = (Standing::Pending, Some(Doubt::Unvouched));
    row
}

/// Its root stands for its controller's key, until that has dialled in.
pub(super) fn lost_region(
    name: &Label,
    Introduction { root, relation }: Introduction,
    shown: &Statement,
    now: Time,
) -> MemberRow {
    let tier = if relation == Relation::Peer { Tier::Global } else { Tier::Region };
    let notes = Notes { recalled_by: Some(shown.newest_key().id()), ..Notes::default() };
    MemberRow {
        notes,
        ..MemberRow::new(root, name.clone(), tier, Some(root), Text::default(), now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        control::{
            Claim, Objection, ReceptionStep, catching_up,
            members::{Ending, Selector},
        },
        identity::PrivateKey,
        link::Link,
        state::NodeState,
        testing::*,
        wire::{self, Application, Request, Response, Voucher},
    };

    fn lose_web1() -> (East, Agent) {
        let mut east = East::new();
        let empty = east.decide(|txn, _| txn.dump());
        let mut web1 = Agent::new("web1", east.secret(), &[]);
        web1.join(&mut east).unwrap();
        east.decide(|txn, at| {
            txn.load(&empty)?;
            catching_up::note_loss(txn, 0, false, at.now)
        });
        (east, web1)
    }

    fn revoke_web1(east: &mut East) {
        let selector = Selector::Agent(label("web1"));
        east.decide(|txn, at| members::revoke(txn, at, &selector, Ending::default(), "")).unwrap();
    }

    #[test]
    fn a_revoked_member_that_waits_as_a_newcomer_does_not_approve_itself_with_its_voucher() {
        let (mut east, web1) = lose_web1();
        revoke_web1(&mut east);
        let mut disguised = Agent::new("web1", east.secret(), &[]);
        disguised.state = NodeState::new(Default::default(), web1.state.key().clone());
        assert_eq!(disguised.refusal(&mut east), Some(Refusal::Pending(label("web1"))));
        let (_, mut request, _) =
            web1.client.request(*web1.check(&east, "east").unwrap(), &web1.state).unwrap();
        let Request::Resume { application, .. } = &mut request else { panic!() };
        application.holds = None;
        assert!(matches!(east.answer(&web1, request).0, Response::Verdict(Err(_))));
    }

    #[test]
    fn a_revoked_member_that_says_it_knows_more_is_heard_like_a_stranger() {
        let (mut east, web1, ..) = linked();
        let claim = |east: &mut East| {
            let (_, mut request, _) =
                web1.client.request(*web1.check(east, "east").unwrap(), &web1.state).unwrap();
            let Request::Resume { application, .. } = &mut request else { panic!() };
            application.holds.as_mut().unwrap().count = u64::MAX;
            let ReceptionStep::Decide(waiting) =
                east.reception(&web1).receive(request, &east.ledger(), &east.config)
            else {
                panic!()
            };
            let Err(Objection::MustShow(claim)) = east.decide(|txn, at| waiting.1.decide(txn, at))
            else {
                panic!()
            };
            claim
        };
        assert_eq!(claim(&mut east), Claim::Proved);
        revoke_web1(&mut east);
        assert_eq!(claim(&mut east), Claim::Unproved);
    }

    #[test]
    fn a_copy_that_says_it_was_revoked_ends_the_link_of_the_other() {
        let (mut east, mut web1) = lose_web1();
        let (_, mut link) = web1.join(&mut east).unwrap();
        assert!(link.poll(&view(&east.state, start())).is_ok());
        let (_, mut request, _) =
            web1.client.request(*web1.check(&east, "east").unwrap(), &web1.state).unwrap();
        let Request::Resume { application, .. } = &mut request else { panic!() };
        application.was_dismissed = true;
        assert!(east.answer(&web1, request).1.is_none());
        assert!(link.poll(&view(&east.state, start())).is_err());
    }

    /// How a ledger that has lost `web1` answers it, once `change` has had its say.
    fn answer(change: impl FnOnce(&East, &mut Application)) -> Result<(), Refusal> {
        let (mut east, web1) = lose_web1();
        let (_, mut request, _) =
            web1.client.request(*web1.check(&east, "east").unwrap(), &web1.state).unwrap();
        let Request::Resume { application, .. } = &mut request else { panic!() };
        application.holds = None;
        change(&east, application);
        let Response::Verdict(verdict) = east.answer(&web1, request).0 else { panic!() };
        verdict.map(drop)
    }

    #[test]
    fn only_the_regions_own_voucher_for_that_key_proves_a_lost_membership() {
        assert_eq!(answer(|_, _| ()), Ok(()));
        let changes: [fn(&East, &mut Application); 4] = [
            |_, it| it.voucher = None,
            |east, it| {
                let (body, ca) =
                    (it.voucher.take().unwrap().read().unwrap(), PrivateKey::generate().unwrap());
                it.voucher = Voucher::sign(east.state.home().unwrap().identity(), &body, &ca).ok();
            },
            |_, it| {
                let voucher = it.voucher.as_mut().unwrap();
                voucher.body =
                    wire::encode(&VoucherBody { name: label("db1"), ..voucher.read().unwrap() })
                        .into();
            },
            |east, it| {
                let body = VoucherBody {
                    member: KeyId([1; 20]),
                    ..it.voucher.take().unwrap().read().unwrap()
                };
                let signing = east.ledger().authority.signing(None, Some(body));
                it.voucher = signing.sign(&east.config.ca.identity).unwrap().voucher;
            },
        ];
        for change in changes {
            assert_eq!(answer(change), Err(Refusal::UnknownMember));
        }
    }
}
