//! The promises, as an operator would check them.

use std::{collections::BTreeSet, sync::Arc};

use meshjoin_controller::ledger::transact;
use meshjoin_proto::{
    control::OperatorError,
    identity::{FullName, KeyId, PublicKey, Role, SecretId, Time},
    mail::{MAX_AGE, MailTxn, REGION_QUEUE},
    state::NodeState,
    trust::{Issuer, Leaf},
    wire::{Anchor, MessageKind},
};
use x509_parser::prelude::{CertificateRevocationList, FromDer, X509Certificate};

use crate::{
    expectations::{SentLetter, Theft},
    machine::label,
    network::MachineId,
    world::World,
};

/// The numbers are those of the promises in `docs/threat-model.md`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Oracle {
    /// 1: an agent is admitted only with a secret that was made, not ended and not spent, and
    /// only after any approval that this needs.
    OnlyLiveSecretsAdmit,
    /// 1: a device that was revoked as stolen does not get in again unattended.
    StolenDeviceStaysOut,
    /// 2
    SecretStaysOffTheWire,
    /// 3: no member and no pinned joiner takes a thief for its parent.
    ParentIsGenuine,
    /// 3: after `ca rotate --now`, a copy of the controller's disk is worth nothing to a node that has heard.
    StolenDiskIsWorthless,
    /// 5: two keys never have valid certificates for one name.
    OneKeyForAName,
    /// 6: `revoke` works for whoever was admitted.
    RevokeWorks,
    /// 6: once `revoke` has confirmed, no certificate of that key verifies, and the key has no link.
    RevocationIsTrue,
    /// 6: a region that a global has withdrawn is trusted nowhere in its mesh.
    WithdrawalHolds,
    /// 6: mail passes between all regions of a mesh, and what was confirmed arrives once or comes back.
    MailArrives,
    /// 7: a member that was never revoked gets back in, and has a certificate that verifies.
    MembersReturn,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Violation {
    pub oracle: Oracle,
    pub detail: String,
}

/// Whether a program such as nginx accepts the leaf, given a node's `bundle.pem` and `crl.pem`.
fn verifies(leaf: &Leaf, state: &NodeState, now: Time) -> bool {
    let (region, bundle) = (&leaf.identity.region, state.bundle.as_ref());
    let Some(held) = state
        .held(region)
        .filter(|_| leaf.check_dates(now).is_ok() && bundle.is_some_and(|it| it.trusts(region)))
    else {
        return false;
    };
    let vouches = |anchor: &Anchor| {
        let (Ok((_, ca)), Some(Ok((_, crl)))) = (
            X509Certificate::from_der(&anchor.certificate),
            anchor.crl.as_deref().map(CertificateRevocationList::from_der),
        ) else {
            return false;
        };
        let (Ok((_, own)), key) =
            (X509Certificate::from_der(&leaf.der), PublicKey::from_spki(ca.public_key().raw))
        else {
            return false;
        };
        own.issuer() == ca.subject()
            && !crl.iter_revoked_certificates().any(|it| it.raw_serial() == leaf.serial.0)
            && key.is_ok_and(|key| leaf.is_signed_by(key))
    };
    match leaf.issuer {
        Issuer::Itself => state.pins().contains(leaf.key.id(), &leaf.der),
        Issuer::Ca(_) => held.statement.anchors.iter().any(vouches),
    }
}

impl World {
    fn state(&self, id: MachineId) -> Option<Arc<NodeState>> {
        Some(self.machines[id].process.as_ref()?.state.clone())
    }

    fn honest(&self) -> impl Iterator<Item = MachineId> + use<> {
        let ids =
            self.machines.iter().enumerate().filter(|(_, it)| !it.is_thiefs).map(|(id, _)| id);
        ids.collect::<Vec<_>>().into_iter()
    }

    fn has_link(&self, id: MachineId) -> bool {
        let is_global = self.machines[id].settings.role == Role::Global;
        self.machines[id]
            .process
            .as_ref()
            .is_some_and(|it| it.neighbours().any(|(_, has_dialled)| has_dialled || is_global))
    }

    pub fn check_admission(
        &mut self,
        controller: MachineId,
        machine: MachineId,
        key: KeyId,
        secret: Option<SecretId>,
    ) {
        let (who, expected) = (self.machines[machine].name, &self.expected);
        if expected.members.contains_key(&(controller, key)) || expected.approved.contains(&key) {
            return;
        }
        let fault = match secret.map(|id| expected.secrets.get(&id)) {
            // The operator may have lost track of it in a restore.
            None if expected.has_lost_mail => return,
            None => "no secret",
            Some(None) => "a secret that nobody made",
            Some(Some(it)) if it.users.contains(&key) => return,
            Some(Some(it)) if it.is_ended => "a secret that was ended",
            Some(Some(it)) if it.uses.is_some_and(|uses| it.users.len() >= uses as usize) => {
                "a spent token"
            }
            Some(Some(it)) if it.needs_approval => "no approval",
            Some(Some(_)) if expected.stolen.get(&machine).is_some_and(|stolen| *stolen != key) => {
                return self.fail(
                    Oracle::StolenDeviceStaysOut,
                    format!("{who} was revoked, and is in again"),
                );
            }
            Some(Some(_)) => return,
        };
        self.fail(Oracle::OnlyLiveSecretsAdmit, format!("{who} is admitted with {fault}"));
    }

    pub fn check_parent(&mut self, id: MachineId, parent: MachineId) {
        let (child, thief) = (&self.machines[id], &self.machines[parent]);
        let has_copy =
            self.expected.thefts.iter().any(|it| it.disk.key.id() == thief.disk.key.id());
        // Holders of one secret without a pin cannot be told apart.
        if thief.is_thiefs
            && !has_copy
            && child.settings.secret.as_ref().is_some_and(|it| it.pin.is_some())
        {
            self.fail(Oracle::ParentIsGenuine, format!("{} has joined a thief", child.name));
        }
    }

    pub fn check_refused_revocation(
        &mut self,
        controller: MachineId,
        key: KeyId,
        error: &OperatorError,
    ) {
        if let Some(member) = self
            .expected
            .members
            .get(&(controller, key))
            .filter(|it| !it.is_revoked && !it.is_displaced)
            && !self.expected.is_revoked_anywhere(key)
        {
            self.fail(
                Oracle::RevokeWorks,
                format!("{} cannot be revoked: {error}", self.machines[member.machine].name),
            );
        }
    }

    /// Of one key, or of all.
    pub fn check_revocations_on(&mut self, id: MachineId, only: Option<KeyId>) {
        let (Some(state), now) = (self.state(id), self.time()) else { return };
        let revoked_by_issuer = |leaf: &Leaf| {
            self.expected
                .members
                .get(&(self.controller_of(&leaf.identity.region)?, leaf.key.id()))
                .filter(|it| it.is_revoked)
        };
        let mut leaves =
            self.expected.leaves.iter().filter(|leaf| only.is_none_or(|key| key == leaf.key.id()));
        if let Some(member) =
            leaves.find_map(|leaf| revoked_by_issuer(leaf).filter(|_| verifies(leaf, &state, now)))
        {
            let (who, place) = (self.machines[member.machine].name, self.machines[id].name);
            self.fail(
                Oracle::RevocationIsTrue,
                format!("a certificate of {who} verifies on {place}"),
            );
        }
    }

    pub fn check_safety(&mut self) {
        for id in self.honest() {
            self.check_names_on(id);
        }
    }

    fn check_names_on(&mut self, id: MachineId) {
        let (Some(state), now, region) = (self.state(id), self.time(), self.machines[id].name)
        else {
            return;
        };
        let live: Vec<_> = self
            .expected
            .leaves
            .iter()
            .filter(|it| it.identity.region.as_str() == region && it.check_dates(now).is_ok())
            .collect();
        let is_doubled = |a: &&&Leaf| {
            live.iter().any(|b| {
                a.identity == b.identity
                    && a.key != b.key
                    && verifies(a, &state, now)
                    && verifies(b, &state, now)
            })
        };
        if let Some(leaf) = live.iter().find(is_doubled) {
            self.fail(Oracle::OneKeyForAName, format!("two keys are {}", leaf.identity));
        }
    }

    fn check_thefts_on(&mut self, id: MachineId) {
        let (Some(state), now) = (self.state(id), self.time()) else { return };
        let is_worth_something = |theft: &&Theft| {
            let victim = &self.machines[theft.victim];
            let has_heard = |ca| {
                state.held(&label(victim.name)).is_some_and(|it| it.statement.lineage.len() > ca)
            };
            let minted = || {
                let authority =
                    transact(&mut *theft.disk.ledger.as_ref()?.borrow_mut(), |txn| txn.authority())
                        .ok()?;
                authority.own_leaf(&victim.controller_config().ca, None, now).ok()
            };
            theft.answered_with.is_some_and(has_heard)
                && minted().is_some_and(|leaf| verifies(&leaf, &state, now))
        };
        if let Some(theft) = self.expected.thefts.iter().find(is_worth_something) {
            let (region, place) = (self.machines[theft.victim].name, self.machines[id].name);
            self.fail(
                Oracle::StolenDiskIsWorthless,
                format!("what the copy of {region} signs verifies on {place}"),
            );
        }
    }

    /// The controllers that the operator has connected with this one, and not withdrawn.
    fn mesh_of(&self, start: MachineId) -> BTreeSet<MachineId> {
        let is_out = |id| self.expected.withdrawn.iter().any(|(_, out)| *out == id);
        let has_joined = |child: MachineId, parent: MachineId| {
            self.machines[child].stored().parent(&label(self.machines[parent].name)).is_some()
        };
        let (mut mesh, mut open) = (BTreeSet::from([start]), vec![start]);
        while let Some(id) = open.pop().filter(|_| !is_out(start)) {
            let controllers = self
                .honest()
                .filter(|it| self.machines[*it].settings.role.is_controller() && !is_out(*it));
            open.extend(controllers.filter(|other| {
                (has_joined(id, *other) || has_joined(*other, id)) && mesh.insert(*other)
            }));
        }
        mesh
    }

    pub fn send_between_all_regions(&mut self) {
        for from in self
            .honest()
            .filter(|it| self.machines[*it].settings.role.is_controller())
            .collect::<Vec<_>>()
        {
            for to in self.mesh_of(from).into_iter().filter(|to| *to != from) {
                self.send(
                    from,
                    FullName { node: label("c1"), region: label(self.machines[to].name) },
                    true,
                );
            }
        }
    }

    pub fn check_progress(&mut self) {
        self.honest().for_each(|id| self.check_return(id));
        for id in self.honest() {
            let (machine, key) = (&self.machines[id], self.machines[id].disk.key.id());
            let home = machine.stored().home().and_then(|it| self.controller_of(&it.region));
            if self.has_link(id)
                && home
                    .and_then(|home| self.expected.members.get(&(home, key)))
                    .is_some_and(|it| it.is_revoked)
            {
                self.fail(
                    Oracle::RevocationIsTrue,
                    format!("{} is revoked, and linked", machine.name),
                );
            } else if self.has_link(id) || machine.settings.role.is_controller() {
                self.check_revocations_on(id, None);
            }
        }
        // By now the members have had the time to renew.
        self.honest().for_each(|id| self.check_thefts_on(id));
        self.check_withdrawals();
        self.check_letters();
    }

    fn check_return(&mut self, id: MachineId) {
        let (machine, expected) = (&self.machines[id], &self.expected);
        let (key, stored) = (machine.disk.key.id(), machine.stored());
        let is_withdrawn =
            |other| expected.withdrawn.iter().any(|(by, out)| *out == other || *by == id);
        let parents: Vec<_> =
            stored.parents.iter().filter_map(|it| self.controller_of(&it.region)).collect();
        let is_excused = match machine.settings.role {
            Role::Agent => {
                expected.is_revoked_anywhere(key)
                    || !parents.iter().any(|it| {
                        expected.members.get(&(*it, key)).is_some_and(|it| !it.is_displaced)
                    })
            }
            _ => is_withdrawn(id) || parents.iter().all(|it| is_withdrawn(*it)),
        };
        let has_certificate = || {
            let verifier = parents
                .first()
                .filter(|_| machine.settings.role == Role::Agent)
                .and_then(|it| self.state(*it));
            verifier.is_none_or(|state| {
                stored.leaf.as_ref().is_some_and(|leaf| verifies(leaf, &state, self.time()))
            })
        };
        let fault = match machine.process {
            None => "cannot start",
            _ if is_excused => return,
            _ if !self.has_link(id) => "has no link",
            _ if !has_certificate() => "has no certificate that its controller accepts",
            _ => return,
        };
        self.fail(Oracle::MembersReturn, format!("{} {fault}", machine.name));
    }

    fn check_withdrawals(&mut self) {
        for (global, out) in self.expected.withdrawn.clone() {
            let (region, is_out_itself) = (
                label(self.machines[out].name),
                self.expected.withdrawn.iter().any(|(_, it)| *it == global),
            );
            let trusts = |id: &MachineId| {
                self.machines[*id]
                    .stored()
                    .bundle
                    .as_ref()
                    .is_some_and(|it| it.get(&region).is_some() && it.trusts(&region))
            };
            if let Some(id) =
                self.mesh_of(global).into_iter().find(trusts).filter(|_| !is_out_itself)
            {
                self.fail(
                    Oracle::WithdrawalHolds,
                    format!("{} still trusts {region}", self.machines[id].name),
                );
            }
        }
    }

    fn check_letters(&mut self) {
        let mut stored = Vec::new();
        for id in self
            .honest()
            .filter(|it| self.machines[*it].settings.role.is_controller())
            .collect::<Vec<_>>()
        {
            let read = |mail: &mut MailTxn| {
                let mut queue = String::new();
                while let Some(next) =
                    mail.txn.next_queue(&queue)?.filter(|it| !it.as_str().starts_with(REGION_QUEUE))
                {
                    queue = next.to_string();
                    stored.extend(
                        mail.txn
                            .letters(&queue, 0, u64::MAX, u64::MAX, mail.now)?
                            .into_iter()
                            .map(|it| it.letter),
                    );
                }
                Ok(())
            };
            self.on(id, |process, io| process.with_mail(io, read));
        }
        // Nobody reads here, so after a week a notice has expired too.
        let may_be_lost = self.expected.has_lost_mail
            || !self.expected.withdrawn.is_empty()
            || self.age() > MAX_AGE;
        for SentLetter { id, from, to, must_arrive } in std::mem::take(&mut self.expected.letters) {
            let copies = stored.iter().filter(|it| it.id == id).count();
            let is_returned = stored.iter().any(|it| it.kind == MessageKind::Undelivered(id));
            if copies > 1 || (copies == 0 && (must_arrive || !(is_returned || may_be_lost))) {
                self.fail(
                    Oracle::MailArrives,
                    format!(
                        "{copies} copies of a message from {} have reached {to}",
                        self.machines[from].name
                    ),
                );
            }
        }
    }
}
