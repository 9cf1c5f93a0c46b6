//! Who may have a command run, under whose name, and how often.

use std::time::Duration;

use serde::{
    Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use sha2::{Digest, Sha256};

use super::{
    Inputs, OperatorError,
    commands::{Command, Needs},
    members, tokens,
};
use crate::{
    identity::{FullName, GlobalMay, KeyId, OperatorRole, Role, SecretId},
    ledger::{Decision, Doubt, LedgerError, Standing, Txn},
    trust::Statement,
    wire::Relayed,
};

/// Far longer than anyone tries a command again.
pub(super) const OUTCOME_KEPT: Duration = Duration::from_secs(3600);
const HANDED_OUT: &str = "handed_out";

/// Where a command has come from, by the verified key at the other end of the link.
#[derive(Clone, Debug)]
pub enum Origin {
    Agent(KeyId),
    Global(Relayed),
}

/// One command that has come over a link.
#[derive(Clone, Debug)]
pub struct Remote {
    origin: Origin,
    needs: Needs,
    can_be_relayed: bool,
    /// Of its id, its origin and itself, so that nobody gets the outcome of another's.
    digest: [u8; 32],
}

/// Who has been let through.
#[derive(Clone, Debug)]
pub struct Actor {
    pub name: FullName,
    /// `None` for a local command on the global.
    pub key: Option<KeyId>,
    pub is_operator: bool,
}

impl Remote {
    pub fn new(origin: Origin, id: [u8; 16], command: &Command) -> Self {
        let from = match &origin {
            Origin::Agent(key) => key.to_string(),
            Origin::Global(Relayed { by, .. }) => format!("{by} of the global"),
        };
        let hash =
            Sha256::new().chain_update(id).chain_update(from).chain_update(&command.to_json()[..]);
        Self {
            origin,
            needs: command.needs(),
            can_be_relayed: command.can_be_relayed(),
            digest: hash.finalize().into(),
        }
    }

    pub fn authorise(&self, txn: &mut Txn, at: &Inputs) -> Decision<Actor, OperatorError> {
        let region = at.config.region().clone();
        Ok(match &self.origin {
            Origin::Agent(key) => {
                let row = txn
                    .member(*key)?
                    .filter(|it| it.standing == Standing::Approved && it.holds_name);
                let row = check!(row.ok_or(OperatorError::NotOperator));
                match (self.needs, row.notes.operator) {
                    (Needs::Viewer | Needs::Admin, None) => Err(OperatorError::NotOperator),
                    (Needs::Admin, Some(OperatorRole::Viewer)) => Err(OperatorError::OnlyViewer),
                    (_, role) => Ok(Actor {
                        name: FullName { node: row.name, region },
                        key: Some(*key),
                        is_operator: role.is_some(),
                    }),
                }
            }
            Origin::Global(Relayed { by, key }) => {
                match global_of(at).filter(|_| self.can_be_relayed) {
                    None => Err(OperatorError::NeverFromGlobal(region)),
                    Some(_) if at.config.global_may != GlobalMay::Manage => {
                        Err(OperatorError::GlobalMayNot(region))
                    }
                    Some(global) => Ok(Actor {
                        name: FullName { node: by.clone(), region: global.region.clone() },
                        key: *key,
                        is_operator: true,
                    }),
                }
            }
        })
    }

    /// Makes the command's one change, unless it has been made: then the outcome is the same as
    /// before. Rights are checked in the same transaction, so none outlasts a revocation.
    pub fn change<T: Serialize + DeserializeOwned>(
        &self,
        txn: &mut Txn,
        at: &Inputs,
        decision: impl FnOnce(&mut Txn) -> Decision<T, OperatorError>,
    ) -> Decision<T, OperatorError> {
        let actor = check!(self.authorise(txn, at)?);
        if let Some(outcome) = txn.outcome(&self.digest)? {
            return Ok(Ok(outcome));
        }
        let outcome = check!(txn.acting_for(Some(actor.name), decision)?);
        txn.put_outcome(&self.digest, &outcome, at.now).map(|()| Ok(outcome))
    }
}

/// The statement of a region's global.
pub(super) fn global_of(at: &Inputs) -> Option<&Statement> {
    let parent = at.state.parents.first().filter(|_| at.config.role == Role::Region)?;
    Some(&at.state.held(&parent.region)?.statement)
}

impl Actor {
    /// Notes that this operator knows a secret, which must not outlast it.
    pub fn hand_out(
        &self,
        txn: &mut Txn,
        at: &Inputs,
        secret: SecretId,
    ) -> Result<(), LedgerError> {
        let Some(key) = self.key else { return Ok(()) };
        let mut known: Vec<(KeyId, SecretId)> = txn.document(HANDED_OUT)?.unwrap_or_default();
        let stored = txn.cache().tokens.iter().map(|it| it.id);
        let exists: std::collections::HashSet<_> =
            stored.chain(at.config.secrets.iter().map(|it| it.id())).collect();
        known.retain(|it| exists.contains(&it.1) && *it != (key, secret));
        known.push((key, secret));
        txn.put_document(HANDED_OUT, &known)
    }
}

/// Takes from the record what the operators that pass this test have known.
fn take_known(
    txn: &mut Txn,
    is_ended: impl Fn(KeyId) -> bool,
) -> Result<Vec<(KeyId, SecretId)>, LedgerError> {
    let mut known: Vec<(KeyId, SecretId)> = txn.document(HANDED_OUT)?.unwrap_or_default();
    let ended: Vec<_> = known.extract_if(.., |(key, _)| is_ended(*key)).collect();
    if !ended.is_empty() {
        txn.put_document(HANDED_OUT, &known)?;
    }
    Ok(ended)
}

fn is_limited(txn: &Txn, secret: SecretId) -> bool {
    txn.token(secret).is_some_and(|it| it.limits.is_some())
}

fn close(txn: &mut Txn, at: &Inputs, secret: SecretId, why: &str) -> Result<(), LedgerError> {
    match is_limited(txn, secret) {
        true => {
            // They could not come back with that token, and approving one might make an admin.
            txn.waiting_with(secret)?
                .iter()
                .filter(|it| it.notes.doubt.is_none() && it.root.is_none())
                .try_for_each(|it| {
                    members::revoke_row(
                        txn,
                        at,
                        it,
                        true,
                        "the token that it waited with has ended with its maker",
                    )
                })?;
            tokens::end(txn, at, secret, &format!("token {secret}: {why}"))
        }
        false => tokens::suspend(txn, at, secret, why),
    }
}

/// Ends the tokens that a revoked operator has made, here or from the global. Unless it was only
/// forgotten, the standing secrets that it has seen are suspended.
pub(super) fn take_back_secrets(txn: &mut Txn, at: &Inputs) -> Result<(), LedgerError> {
    if txn.document::<IgnoredAny>(HANDED_OUT)?.is_none() {
        return Ok(());
    }
    txn.settle()?;
    let authority = txn.authority()?;
    let statements = || [authority.statement()].into_iter().chain(global_of(at));
    for (key, secret) in take_known(txn, |key| statements().any(|it| it.has_revoked(key)))? {
        let was_forgotten =
            statements().flat_map(|it| &it.facts().keys).any(|it| it.key == key && it.is_name_free);
        if is_limited(txn, secret) || !was_forgotten {
            close(txn, at, secret, "an operator who knew it was revoked")?;
        }
    }
    Ok(())
}

/// A ledger that has lost history does not know which secrets a revoked admin has seen.
pub(super) fn suspend_all_after_loss(txn: &mut Txn, at: &Inputs) -> Result<(), LedgerError> {
    for tier in at.config.role.admits() {
        if let Some(secret) = tokens::standing_id(txn, &at.config, *tier)
            .filter(|_| txn.authority().is_ok_and(|it| it.loss().is_some()))
        {
            tokens::suspend(
                txn,
                at,
                secret,
                "a revoked admin may have seen it, in history that the ledger has lost",
            )?;
        }
    }
    Ok(())
}

/// This key was an operator only on the word of a CA that may be stolen. So were those that it has let in.
pub(super) fn disown(txn: &mut Txn, at: &Inputs, operator: KeyId) -> Result<(), LedgerError> {
    let known = take_known(txn, |key| key == operator)?;
    let made: Vec<_> = known.iter().map(|(_, it)| *it).filter(|it| is_limited(txn, *it)).collect();
    known.into_iter().try_for_each(|(_, secret)| {
        close(txn, at, secret, "only a CA that may be stolen vouches for an operator who knew it")
    })?;
    for row in txn
        .approved_members()?
        .into_iter()
        .filter(|it| it.secret.is_some_and(|id| made.contains(&id)))
    {
        // An earlier one may have led to it already.
        txn.member(row.id)?
            .map(|row| members::doubt(txn, at, &row, Doubt::Unvouched))
            .transpose()?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        control::{
            catching_up, labels,
            members::{Ending, Selector},
            orders, upkeep,
        },
        identity::{Labels, Tier},
        ledger::TokenGrants,
        link::{Link, LinkEnd},
        testing::*,
        wire::{Frame, InventoryPart, Question, Request},
    };

    fn remote(of: &Agent, id: u8) -> Remote {
        Remote::new(
            Origin::Agent(of.state.key().id()),
            [id; 16],
            &Command::TokenRotate { tier: Tier::Agent },
        )
    }

    fn rotate(east: &mut East, remote: &Remote) -> Result<SecretId, OperatorError> {
        east.decide(|txn, at| {
            remote.change(txn, at, |txn| {
                Ok(tokens::rotate(txn, at, Tier::Agent)?.map(|it| it.key.id(Tier::Agent)))
            })
        })
    }

    #[test]
    fn an_id_repeats_only_its_own_askers_outcome_and_only_while_that_is_an_admin() {
        let mut east = East::new();
        let (one, other) = (east.admin("one"), east.admin("other"));
        let first = rotate(&mut east, &remote(&one, 1)).unwrap();
        assert_eq!(rotate(&mut east, &remote(&one, 1)), Ok(first));
        assert_eq!(east.secret().key.id(Tier::Agent), first);
        assert_ne!(rotate(&mut east, &remote(&other, 1)), Ok(first));
        east.decide(|txn, at| {
            members::revoke(txn, at, &Selector::Agent(label("one")), Ending::default(), "")
        })
        .unwrap();
        for id in [1, 2] {
            assert_eq!(rotate(&mut east, &remote(&one, id)), Err(OperatorError::NotOperator));
        }
    }

    /// What a ledger that has lost an admin makes of it, once it is approved.
    fn after_a_loss(then: impl FnOnce(&mut East, &Agent)) -> (Option<OperatorRole>, Labels) {
        let mut east = East::new();
        let empty = east.decide(|txn, _| txn.dump());
        let admin = east.admin("laptop");
        east.decide(|txn, at| {
            txn.load(&empty).and_then(|()| catching_up::note_loss(txn, 0, false, at.now))
        });
        then(&mut east, &admin);
        east.decide(|txn, at| members::approve(txn, at, &label("laptop"))).unwrap();
        let notes = east.decide(|txn, _| txn.holder_of(&label("laptop"))).unwrap().notes;
        (notes.operator, notes.labels)
    }

    fn resume(admin: &Agent, east: &East) -> Request {
        let (_, mut request, _) =
            admin.client.request(*admin.check(east, "east").unwrap(), &admin.state).unwrap();
        let Request::Resume { application, .. } = &mut request else { panic!() };
        application.holds = None;
        request
    }

    #[test]
    fn a_lost_admin_returns_as_one_unless_only_a_disowned_ca_says_so() {
        let returned = after_a_loss(|east, admin| drop(east.answer(admin, resume(admin, east))));
        assert_eq!(returned, (Some(OperatorRole::Admin), "role=ops".parse().unwrap()));
        let disowned_before = after_a_loss(|east, admin| {
            let request = resume(admin, east);
            east.rotate_now();
            east.answer(admin, request);
        });
        let disowned_after = after_a_loss(|east, admin| {
            east.answer(admin, resume(admin, east));
            let row = east.decide(|txn, _| txn.holder_of(&label("laptop"))).unwrap();
            east.decide(|txn, at| members::doubt(txn, at, &row, Doubt::Unvouched));
        });
        assert_eq!([disowned_before, disowned_after], <[_; 2]>::default());
    }

    #[test]
    fn an_old_voucher_does_not_bring_back_a_label_that_was_removed_since_a_loss() {
        let (_, labels) = after_a_loss(|east, admin| {
            east.answer(admin, resume(admin, east));
            east.decide(|txn, at| {
                labels::change(txn, at, &label("laptop"), &["role-".parse().unwrap()])
            })
            .unwrap();
            east.answer(admin, resume(admin, east));
        });
        assert!(labels.is_empty());
    }

    #[test]
    fn an_agent_speaks_neither_for_a_global_nor_for_a_region_and_takes_no_command() {
        let command = |relayed| Question::Command {
            id: [1; 16],
            command: Command::Status.to_json(),
            region: None,
            relayed,
        };
        let as_global = command(Some(Relayed { by: label("c1"), key: None }));
        for question in [
            as_global,
            Question::Inventory(InventoryPart::default().into()),
            Question::Unread { sender: label("c1") },
        ] {
            let (east, web1, mut up, mut down) = linked();
            let frame = Frame::Ask { id: 1, question };
            assert!(matches!(
                down.receive(frame.clone(), &view(&east.state, start())),
                Err(LinkEnd::OutOfTurn(_))
            ));
            assert!(matches!(
                up.receive(frame, &view(&web1.state, start())),
                Err(LinkEnd::OutOfTurn(_))
            ));
        }
    }

    fn standing(east: &mut East, name: &str) -> Option<Standing> {
        east.decide(|txn, _| txn.holder_of(&label(name))).map(|it| it.standing)
    }

    #[test]
    fn what_an_admin_has_let_in_is_doubted_with_it() {
        let mut east = East::new();
        let (first, grants) = (
            east.admin("first"),
            TokenGrants { operator: Some(OperatorRole::Admin), ..Default::default() },
        );
        let [used, unused] = [(); 2].map(|()| {
            let token = east.token(None, grants.clone());
            east.decide(|txn, at| {
                remote(&first, 1).authorise(txn, at)?.unwrap().hand_out(
                    txn,
                    at,
                    token.key.id(Tier::Agent),
                )
            });
            token
        });
        Agent::new("second", used, &[]).join(&mut east).unwrap();
        let row = east.decide(|txn, _| txn.holder_of(&label("first"))).unwrap();
        east.decide(|txn, at| members::doubt(txn, at, &row, Doubt::Unvouched));
        let second = east.decide(|txn, _| txn.holder_of(&label("second"))).unwrap();
        assert_eq!((second.standing, second.notes.operator), (Standing::Pending, None));
        assert!(Agent::new("third", unused, &[]).join(&mut east).is_err());
    }

    #[test]
    fn after_a_loss_revoking_an_admin_suspends_the_secret_that_it_may_have_seen() {
        for has_loss in [false, true] {
            let mut east = East::new();
            east.admin("laptop");
            east.decide(|txn, at| {
                if has_loss { catching_up::note_loss(txn, 0, false, at.now) } else { Ok(()) }
            });
            east.decide(|txn, at| {
                members::revoke(txn, at, &Selector::Agent(label("laptop")), Ending::default(), "")
            })
            .unwrap();
            assert_eq!(
                tokens::suspended(&east.ledger(), &east.config).count(),
                usize::from(has_loss)
            );
        }
    }

    #[test]
    fn an_operator_keeps_its_name_however_long_it_is_away() {
        let (mut east, ..) = linked();
        east.admin("laptop");
        east.now = after(1000 * SECOND);
        east.decide(|txn, at| {
            let mut watch = Default::default();
            txn.note_time(&mut watch, start().time, Duration::ZERO)?;
            txn.note_time(&mut watch, at.now, 1000 * SECOND)?;
            upkeep::free_absent_names(txn, at, &Default::default())
        });
        assert_eq!(
            [standing(&mut east, "laptop"), standing(&mut east, "web1")],
            [Some(Standing::Approved), None]
        );
    }

    #[test]
    fn a_node_that_waits_for_approval_does_not_replace_itself() {
        let mut east = East::new();
        let secret = east.secret().key.id(Tier::Agent);
        east.decide(|txn, at| tokens::suspend(txn, at, secret, ""));
        let mut waiting = Agent::new("web1", east.secret(), &[]);
        assert!(waiting.refusal(&mut east).is_some());
        let token = east.token(Some("web1"), TokenGrants { replace: true, ..Default::default() });
        let mut again = Agent { state: waiting.state, ..Agent::new("web1", token, &[]) };
        again.join(&mut east).unwrap();
        assert!(!east.ledger().authority.statement().has_revoked(again.state.key().id()));
    }

    #[test]
    fn an_order_that_comes_twice_is_answered_alike_and_spares_a_successor() {
        let (mut east, ..) = linked();
        let forget = Ending { free_name: true, keep_secret: true };
        let obey = |east: &mut East| {
            east.decide(|txn, at| {
                orders::obey(txn, at, [1; 16], &label("web1"), forget, None, None)
            })
        };
        let first = obey(&mut east);
        Agent::new("web1", east.secret(), &[]).join(&mut east).unwrap();
        assert_eq!(
            (obey(&mut east), standing(&mut east, "web1")),
            (first, Some(Standing::Approved))
        );
    }

    #[test]
    fn a_command_with_a_field_that_is_not_known_is_not_run_without_it() {
        assert!(Command::from_json(br#"{"CaRotate":{"at_once":true}}"#).is_some());
        assert!(Command::from_json(br#"{"CaRotate":{"at_once":true,"dry_run":true}}"#).is_none());
    }
}
