//! What must hold at every moment.

use std::{collections::BTreeSet, sync::Arc};

use meshjoin_proto::{
    control::OperatorError,
    identity::{Blob, Holder, KeyId, Label, Role, SecretId},
    state::NodeState,
    trust::{Leaf, ParentChain},
    wire::{self, Frame, Relation, SignedStatement},
};

use super::{Oracle, verifies};
use crate::{
    CERTIFICATE_LIFETIME,
    expectations::Memory,
    machine::label,
    network::{Body, MachineId, Packet},
    world::World,
};

/// What a linked agent is sent at most for one change of a statement that it holds.
pub const MAX_UPDATE: usize = 4096;

impl World {
    pub fn check_frame(&mut self, packet: &Packet) {
        let (Body::Frame(bytes), to) = (&packet.body, &self.machines[packet.to]) else { return };
        if self.expected.is_secret_in(bytes) {
            return self.fail(
                Oracle::SecretStaysOffTheWire,
                format!("{} has sent one", self.machines[packet.from].name),
            );
        }
        let is_settled = to.settings.role == Role::Agent
            && to.process.as_ref().is_some_and(|it| it.is_settled(packet.connection));
        let Some(Ok(Frame::Trust { statements, is_answer: false, .. })) =
            (is_settled && bytes.len() > 64).then(|| wire::decode(bytes))
        else {
            return;
        };
        *self.trust_bytes.entry(packet.to).or_default() += bytes.len();
        let is_calm = self.expected.losses.is_empty()
            && self.expected.thefts.is_empty()
            && self.expected.withdrawn.is_empty();
        // A few more revocations than the agent knows of. A new root leaves little of a statement as it was.
        let is_whole = |it: &Arc<SignedStatement>| {
            let size = it.body.transcript().len();
            size > MAX_UPDATE
                && to.stored().held(&it.body.region).is_some_and(|held| {
                    held.statement.size().abs_diff(size) < 512
                        && held.statement.renew_below == it.body.renew_below
                })
        };
        if is_calm && statements.iter().any(is_whole) {
            self.fail(
                Oracle::RevocationStaysCheap,
                format!("{} is sent {} bytes", to.name, bytes.len()),
            );
        }
    }

    /// Returns the secret, if it was ended and the controller may not know that yet.
    pub fn check_admission(
        &mut self,
        controller: MachineId,
        machine: MachineId,
        key: KeyId,
        secret: Option<SecretId>,
    ) -> Option<SecretId> {
        let (who, expected) = (self.machines[machine].name, &self.expected);
        let (is_unaware, has_lost) =
            (expected.is_unaware(controller), expected.losses.contains_key(&controller));
        if expected.leaf_keys.contains(&key) {
            self.fail(Oracle::CertsAreOnlyCerts, "the key of a certificate is admitted".into());
            return None;
        } else if expected.moles.contains_key(&machine) {
            self.check_mole(controller);
            return None;
        } else if expected.members.contains_key(&(controller, key))
            || expected.approved.contains(&key)
        {
            return None;
        }
        let is_stolen = |(at, stolen): &(MachineId, KeyId)| {
            *at == controller
                && *stolen != key
                && expected.members[&(*at, *stolen)].revoked.is_some_and(|it| it.0 == Memory::Sure)
        };
        let fault = match secret.map(|id| expected.secrets.get(&id)) {
            // It has joined a copy of this controller, which has given it a voucher.
            None if expected.is_tainted(controller) => return None,
            None => "no secret",
            Some(None) => "a secret that nobody made",
            Some(Some(it))
                if it.users.contains(&key)
                    || (it.uses.is_some() && is_unaware)
                    || expected.is_tainted(controller) && it.ended != Some(Memory::Sure) =>
            {
                return None;
            }
            Some(Some(it)) if it.ended == Some(Memory::Sure) => "a secret that was ended",
            Some(Some(it)) if it.ended.is_some() && it.uses.is_none() => return secret,
            Some(Some(it)) if it.ended.is_some() => "a token that was ended",
            Some(Some(it)) if it.uses.is_some_and(|uses| it.users.len() >= uses as usize) => {
                "a spent token"
            }
            Some(Some(it)) if it.needs_approval => "no approval",
            Some(Some(_)) if expected.stolen.get(&machine).is_some_and(is_stolen) => {
                self.fail(
                    Oracle::OneCommandIsEnough,
                    format!("{who} was revoked, and is in again"),
                );
                return None;
            }
            Some(Some(_)) => return None,
        };
        self.fail(
            if has_lost { Oracle::EndedStaysEnded } else { Oracle::OnlyLiveSecretsAdmit },
            format!("{who} is admitted with {fault}"),
        );
        None
    }

    pub fn check_leaf(&mut self, id: MachineId, leaf: &Leaf) {
        let (machine, is_new) = (&self.machines[id], self.expected.leaf_keys.insert(leaf.key.id()));
        let as_parent = |ca: &Blob| ParentChain::read(&[leaf.der.clone(), ca.clone()]).is_ok();
        let may_pose = leaf.identity.holder == Holder::Controller
            && machine.stored().home().is_some_and(|it| it.facts().strict.iter().any(as_parent));
        // In direct trust a controller's leaves are in its ledger, and a copy has the same.
        let is_reused = !is_new && leaf.identity.holder == Holder::Agent;
        if is_reused || may_pose || Some(leaf.key.id()) == machine.stored().id {
            self.fail(
                Oracle::CertsAreOnlyCerts,
                format!("the files of {} are worth more", machine.name),
            );
        }
    }

    pub fn check_refused_revocation(
        &mut self,
        controller: MachineId,
        key: KeyId,
        error: &OperatorError,
    ) {
        let member = self.expected.members.get(&(controller, key)).filter(|it| !it.is_displaced);
        if let Some(member) = member.filter(|_| {
            !self.expected.is_revoked_anywhere(key) && !self.expected.is_unaware(controller)
        }) {
            self.fail(
                Oracle::RevokeWorks,
                format!("{} cannot be revoked: {error}", self.machines[member.machine].name),
            );
        }
    }

    /// Of the controller's own member with this name, or of all.
    pub fn check_revocations_on(&mut self, id: MachineId, only: Option<&Label>) {
        let (Some(state), now) = (self.state(id), self.time()) else { return };
        let is_broken = |(key, leaf): &&(KeyId, Leaf)| {
            let Some(issuer) = self.controller_of(&leaf.identity.region).filter(|it| {
                only.is_none_or(|name| {
                    *it == self.first_controller(id) && *name == leaf.identity.name
                })
            }) else {
                return false;
            };
            let revoked = self.expected.members.get(&(issuer, *key)).and_then(|it| it.revoked);
            // A copy signs what it likes, until it is answered.
            let is_copied = self.expected.thefts.iter().any(|it| {
                it.victim == issuer
                    && it.machine.is_some()
                    && (only.is_some() || it.answer.is_none())
            });
            // By a clock that is ahead the leaf has long expired, or a ledger has lost that it was ahead.
            let is_misdated = self.machines[issuer].clock(now).since(leaf.not_after)
                > CERTIFICATE_LIFETIME
                || (self.expected.has_wrong_clock && self.expected.losses.contains_key(&issuer));
            // It is withdrawn, or has left its global for none, or for one that others no longer hear.
            let is_cut_off = only.is_none()
                && self.machines[issuer].settings.role == Role::Region
                && id != issuer
                && !self.parents_of(id).contains(&issuer)
                && (self.parents_of(issuer).is_empty()
                    || self.parents_of(issuer).iter().any(|it| self.expected.is_withdrawn(*it))
                    || (self.expected.is_withdrawn(issuer) && !self.has_link(issuer)));
            !is_copied
                && !is_cut_off
                && (only.is_some() || !self.is_withdrawn_from(id, issuer))
                && !is_misdated
                && revoked.is_some_and(|(memory, _)| {
                    verifies(leaf, &state, now)
                        && self.holds(issuer, memory, |it| it.has_revoked(*key))
                })
        };
        if let Some((_, leaf)) = self.expected.leaves.iter().find(is_broken) {
            self.fail(
                Oracle::RevocationIsTrue,
                format!(
                    "a certificate of {} verifies on {}",
                    leaf.identity, self.machines[id].name
                ),
            );
        }
    }

    /// Whether a node is at or behind a withdrawn controller, with no chain of links to the other.
    fn is_withdrawn_from(&self, id: MachineId, other: MachineId) -> bool {
        let (mut reached, mut open) = (BTreeSet::from([id]), vec![id]);
        while let Some(next) = open.pop() {
            let neighbours = self.machines[next].process.iter().flat_map(|it| it.neighbours());
            let controllers = neighbours.filter_map(|(region, _)| self.controller_of(&region));
            open.extend(controllers.filter(|it| reached.insert(*it)));
        }
        // One that has heard of it keeps only its own regions, which may have moved away.
        let has_region = |id: MachineId| {
            let home = self.machines[id].stored().home();
            home.and_then(|it| it.introductions.get(&label(self.machines[other].name)))
                .is_some_and(|it| it.relation == Relation::Child)
        };
        let keeps_it = |id: &MachineId| {
            self.expected.is_withdrawn(*id)
                && (self.expected.withdrawn_while_away.contains(id) || has_region(*id))
        };
        !reached.contains(&other) && reached.iter().any(keeps_it)
    }

    /// A node's state has changed.
    pub fn check_change(&mut self, id: MachineId, before: &NodeState) {
        let (Some(state), now) = (self.state(id), self.time()) else { return };
        self.check_succession(id, before, &state);
        let is_dropped = |(key, leaf): &&(KeyId, Leaf)| {
            let region = &leaf.identity.region;
            let was_enforced = before.held(region).is_some_and(|it| {
                it.statement.lists_serial(leaf.serial) && it.statement.has_revoked(*key)
            });
            let is_listed =
                state.held(region).is_none_or(|it| it.statement.lists_serial(leaf.serial));
            was_enforced
                && !is_listed
                && self.controller_of(region).is_some_and(|it| !self.expected.is_tainted(it))
                && verifies(leaf, &state, now)
        };
        if let Some((_, leaf)) = self.expected.leaves.iter().find(is_dropped) {
            self.fail(
                Oracle::RevocationIsTrue,
                format!("{} accepts {} again", self.machines[id].name, leaf.identity),
            );
        }
    }

    pub fn check_safety(&mut self) {
        for id in self.controllers() {
            // The holder of a name that the ledger has lost is unknown until it returns.
            if !self.expected.losses.contains_key(&id) && !self.expected.is_tainted(id) {
                self.check_names_on(id, |_| true);
            }
        }
    }

    pub(super) fn check_names_on(&mut self, id: MachineId, counts: impl Fn(KeyId) -> bool) {
        let (Some(state), now, region) = (self.state(id), self.time(), self.machines[id].name)
        else {
            return;
        };
        let is_live = |(key, leaf): &&(KeyId, Leaf)| {
            leaf.identity.region.as_str() == region
                && leaf.check_dates(now).is_ok()
                && counts(*key)
                && self.expected.moles.keys().all(|mole| self.machines[*mole].disk.key.id() != *key)
        };
        let live: Vec<_> = self.expected.leaves.iter().filter(is_live).collect();
        let is_doubled = |(one, a): &&&(KeyId, Leaf)| {
            live.iter().any(|(other, b)| {
                a.identity == b.identity
                    && one != other
                    && verifies(a, &state, now)
                    && verifies(b, &state, now)
            })
        };
        if let Some((_, leaf)) = live.iter().find(is_doubled) {
            self.fail(Oracle::OneKeyForAName, format!("two keys are {}", leaf.identity));
        }
    }
}
