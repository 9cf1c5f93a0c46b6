//! What must hold once the faults have stopped.

use std::collections::BTreeSet;

use meshjoin_proto::{
    identity::{FullName, KeyId, Role, Tier},
    ledger::{Doubt, MemberRow},
    mail::{MAX_AGE, MailTxn, REGION_QUEUE},
    trust::Statement,
    wire::{MessageKind, SecretState, SecretTag},
};

use super::{Oracle, verifies};
use crate::{
    expectations::{KnownMember, KnownSecret, MONTH, Memory, SentLetter},
    machine::{CERTIFICATE_LIFETIME, label},
    network::MachineId,
    world::World,
};

const NO_LINK: &str = "has no link";

impl World {
    pub fn send_between_all_regions(&mut self) {
        for from in self.controllers() {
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
        if self.honest().any(|id| self.is_distant_witness(id)) {
            return self.give_up(
                "only a node that is no neighbour knows that a controller has stepped back",
            );
        }
        for id in self.honest() {
            if let Some((oracle, fault)) = self.fault_of(id) {
                if fault == NO_LINK && self.is_lost_to_its_global(id) {
                    self.give_up("no node holds the statement that introduced a region");
                }
                self.fail(oracle, format!("{} {fault}", self.machines[id].name));
            }
        }
        for id in self.honest() {
            self.check_stays_out(id);
            if (self.has_link(id) || self.controllers().contains(&id)) && !self.is_out_unawares(id)
            {
                self.check_revocations_on(id, None);
                self.check_certificates_of(id);
            }
            self.check_thefts_on(id);
        }
        for id in self.controllers() {
            let linked =
                self.honest().filter(|it| self.has_link(*it) && self.parents_of(*it).contains(&id));
            let keys: BTreeSet<_> = linked.map(|it| self.machines[it].disk.key.id()).collect();
            let is_whole = !self.expected.losses.contains_key(&id) && !self.expected.is_tainted(id);
            self.check_names_on(id, |key| is_whole || keys.contains(&key));
            self.check_aging(id);
        }
        self.check_withdrawals();
        self.check_root_crls();
        self.check_operators_tokens();
        self.check_letters();
    }

    /// Whether a region and its global have both lost that it joined, and no other node knows.
    fn is_lost_to_its_global(&self, id: MachineId) -> bool {
        let (name, losses) = (label(self.machines[id].name), &self.expected.losses);
        let has_lost_it = |global: &MachineId| {
            losses.contains_key(global)
                && self.heard_of(*global).iter().all(|it| !it.introductions.contains_key(&name))
        };
        self.machines[id].settings.role == Role::Region
            && losses.contains_key(&id)
            && self.parents_of(id).first().is_some_and(has_lost_it)
    }

    /// Whether it or a controller above it was withdrawn while away: by a peer that no longer dials it, or by
    /// a global that has come to doubt that, and has it wait for `approve`.
    fn is_out_unawares(&self, id: MachineId) -> bool {
        let stored = self.machines[id].stored();
        let is_untold = |((by, out), memory): (&(MachineId, MachineId), &Memory)| {
            let (name, by) = (label(self.machines[*out].name), label(self.machines[*by].name));
            let is_below = *out == id
                || stored.parent(&name).is_some()
                || self.parents_of(id).iter().any(|it| self.parents_of(*it).contains(out));
            is_below
                && stored.held(&by).is_some()
                && (self.machines[*out].stored().parent(&by).is_none()
                    || (*memory == Memory::Void && !self.has_link(*out)))
                && self.expected.withdrawn_while_away.contains(out)
        };
        self.expected.withdrawn.iter().any(is_untold)
    }

    fn check_stays_out(&mut self, id: MachineId) {
        let (machine, key) = (&self.machines[id], self.machines[id].disk.key.id());
        let Some(&home) = self.parents_of(id).first().filter(|_| self.has_link(id)) else { return };
        if self.expected.revoked_replicas.contains(&id)
            && !self.find(machine.settings.region).is_some_and(|it| {
                self.expected.losses.contains_key(&it) || self.expected.is_tainted(it)
            })
        {
            return self.fail(Oracle::ReplicasAreTheRegions, "a revoked replica is linked".into());
        }
        let Some(member) = self.expected.members.get(&(home, key)) else { return };
        let is_ended = |secret: &KnownSecret| {
            let was_ended = |it: &SecretState, root| {
                it.is_ended
                    && it.tag == SecretTag::of(&secret.key, Tier::Agent, root)
                    && it.closed_at < Some(self.time_at(member.admitted_at))
            };
            let is_known =
                |own: &Statement| own.facts().secrets.iter().any(|it| was_ended(it, own.root()));
            !self.expected.has_wrong_clock
                && secret.ended.is_some_and(|memory| {
                    self.holds(home, memory.max(Memory::IfWitnessed), is_known)
                })
        };
        if member
            .revoked
            .is_some_and(|(memory, _)| self.holds(home, memory, |it| it.has_revoked(key)))
        {
            let oracle = if self.expected.losses.contains_key(&home) {
                Oracle::EndedStaysEnded
            } else {
                Oracle::RevocationIsTrue
            };
            self.fail(oracle, format!("{} is revoked, and linked", machine.name));
        } else if member.revoked.is_some()
            && !self.expected.approved.contains(&key)
            && !self.expected.is_unaware(home)
            && (self.has_witness(home, member)
                || self
                    .heard_of(home)
                    .iter()
                    .any(|it| it.facts().doubts.waits_since(key).is_some()))
        {
            let fault = format!("{} may have been revoked, and is linked unapproved", machine.name);
            match self.has_aged_since_loss(home) {
                true => {
                    self.give_up("a ledger has aged keys before it heard of those that it had lost")
                }
                false => self.fail(Oracle::EndedStaysEnded, fault),
            }
        } else if member.suspect.and_then(|it| self.expected.secrets.get(&it)).is_some_and(is_ended)
        {
            self.fail(
                Oracle::EndedStaysEnded,
                format!("{} has joined with an ended secret, and is linked", machine.name),
            );
        }
    }

    fn has_aged_since_loss(&self, controller: MachineId) -> bool {
        self.expected.losses.get(&controller).is_some_and(|it| {
            self.now() - it.last_at > MONTH
                || self.expected.purged_at.get(&controller) > Some(&it.last_at)
        })
    }

    /// Whether it holds later CAs of a reverted region, and none of that region's neighbours does.
    fn is_distant_witness(&self, id: MachineId) -> bool {
        let is_ahead = |node: MachineId, of: MachineId| {
            let held = self.machines[node].stored().held(&label(self.machines[of].name));
            held.map(|it| it.statement.rank())
                > self.machines[of].stored().home().map(Statement::rank)
        };
        self.expected.losses.keys().any(|&of| {
            let is_neighbour = |it: &MachineId| {
                self.parents_of(*it).contains(&of) || self.parents_of(of).contains(it)
            };
            is_ahead(id, of) && !self.honest().filter(is_neighbour).any(|it| is_ahead(it, of))
        })
    }

    /// Whether a node that has once held its revocation is linked with its controller, whatever a thief has told it since.
    fn has_witness(&self, home: MachineId, member: &KnownMember) -> bool {
        let is_linked = |child, parent| {
            self.has_link(child) && self.parents_of(child).contains(&parent)
                // A global that has a link may have it with another peer.
                && !(self.machines[child].settings.role == Role::Global && [child, parent].iter().any(|it| self.expected.is_withdrawn(*it)))
        };
        (self.age() < MONTH || !self.expected.is_tainted(home))
            && !self.expected.has_wrong_clock
            && member.heard_by.iter().any(|&id| is_linked(id, home) || is_linked(home, id))
    }

    /// Why a node that should be in is not.
    pub fn fault_of(&self, id: MachineId) -> Option<(Oracle, &'static str)> {
        let (machine, expected, parents) =
            (&self.machines[id], &self.expected, self.parents_of(id));
        let (key, stored) = (machine.disk.key.id(), machine.stored());
        let is_out = |other| {
            expected.is_withdrawn(other) || expected.withdrawn.keys().any(|(by, _)| *by == id)
        };
        let is_excused = match machine.settings.role {
            Role::Agent => {
                expected.is_revoked_anywhere(key)
                    || !parents.iter().any(|it| self.is_due_at(*it, key))
            }
            _ => machine.is_replica() || is_out(id) || parents.iter().all(|it| is_out(*it)),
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
        let is_removed = || {
            stored.home().zip(stored.first_id()).is_some_and(|(home, own)| home.has_revoked(own))
        };
        let fault = match machine.process {
            _ if machine.is_replica()
                && !expected.revoked_replicas.contains(&id)
                && is_removed() =>
            {
                return Some((Oracle::ReplicasAreTheRegions, "is removed"));
            }
            None if !machine.is_replica() => "cannot start",
            _ if is_excused => return None,
            _ if self.is_linked_to_thief(id) => "is linked to a thief",
            _ if !self.has_link(id) => NO_LINK,
            _ if !has_certificate() => "has no certificate that its controller accepts",
            _ => return None,
        };
        let involved = || parents.iter().copied().chain([id]);
        let oracle = if involved().any(|it| {
            expected.thefts.iter().any(|theft| theft.victim == it && theft.has_had_effect)
        }) {
            Oracle::BackupBeatsDisk
        } else if involved()
            .any(|it| self.authority(it).is_some_and(|own| own.statement().rank().restore > 0))
        {
            Oracle::OneBackupIsEnough
        } else if involved().any(|it| expected.losses.contains_key(&it)) {
            Oracle::LossIsNoticed
        } else {
            Oracle::MembersReturn
        };
        Some((oracle, fault))
    }

    /// Whether this key should be a member there. Of two that have had one name across a loss, either may have it.
    fn is_due_at(&self, controller: MachineId, key: KeyId) -> bool {
        let expected = &self.expected;
        let Some(member) = expected
            .members
            .get(&(controller, key))
            .filter(|it| !it.is_displaced && it.suspect.is_none())
        else {
            return false;
        };
        let is_rival = |((at, other), it): (&(MachineId, KeyId), &KnownMember)| {
            let is_gone = it
                .revoked
                .is_some_and(|(memory, when)| when < member.admitted_at && memory != Memory::Void)
                && !expected.is_tainted(controller)
                && !self.has_link(it.machine);
            *at == controller && *other != key && it.name == member.name && !is_gone
        };
        let has_lost = expected.losses.contains_key(&controller) || expected.is_tainted(controller);
        // A thief may have revoked it in a region that it roams to, which no restore undoes.
        let is_exposed = self.machines[member.machine].settings.roams
            && expected.thefts.iter().any(|it| it.has_had_effect);
        let has_name_from_copy = |id: MachineId| {
            let stored = self.machines[id].stored();
            stored.name.as_ref() == Some(&member.name)
                && self.parents_of(id).contains(&controller)
                && stored.id.is_some_and(|it| !expected.members.contains_key(&(controller, it)))
        };
        !(is_exposed
            || (has_lost
                && (expected.members.iter().any(is_rival)
                    || self.honest().any(has_name_from_copy))))
    }

    /// A former member waits for `approve`.
    pub fn check_wait(&mut self, controller: MachineId, row: &MemberRow) {
        let expected = &self.expected;
        let is_named =
            row.root.is_some() && row.notes.doubt.is_none_or(|it| it == Doubt::ClosedSecret);
        // A secret from the settings is only suspended, and it may be by a region that shares it.
        let was_suspended = row.notes.doubt == Some(Doubt::ClosedSecret)
            && (expected.has_suspended
                || self.machines[controller].settings.agent_secret.is_some()
                    && !(expected.rotated_at.is_empty()
                        && expected.losses.values().all(|it| !it.has_disowned)));
        let was_dismissed = row.notes.doubt == Some(Doubt::Dismissed)
            && expected
                .thefts
                .iter()
                .any(|it| it.victim == controller && it.revoked.contains(&row.listed_key()));
        // A restore without --stolen believes the thief too.
        let was_disowned = row.notes.doubt == Some(Doubt::Unvouched)
            && expected
                .thefts
                .iter()
                .any(|it| it.victim == controller && it.answer.is_none() && it.machine.is_some());
        // A copy or snapshot of the agent has come first, with a voucher from before `ca rotate --now` or one that is too old.
        let was_copied =
            match row.notes.doubt {
                Some(Doubt::Unvouched) => expected.rotated_at.contains_key(&controller),
                Some(Doubt::LongAway) => {
                    self.age() > MONTH || expected.purged_at.contains_key(&controller)
                }
                _ => false,
            } && (self.machines.iter().any(|it| it.is_thiefs && it.disk.key.id() == row.id)
                || expected.members.get(&(controller, row.id)).is_some_and(|it| it.was_reverted));
        // Its voucher is from a ledger that knew nothing of `ca rotate --now`, as is its statement.
        let believed_from = |id: MachineId| {
            let held = self.machines[id].stored().held(&label(self.machines[controller].name));
            held.map(|it| it.statement.facts().believed_from.map(|first| first.rank))
        };
        let has_missed_rotation = row.notes.doubt == Some(Doubt::Unvouched)
            && expected.rotated_at.contains_key(&controller)
            && expected.losses.contains_key(&controller)
            && expected
                .members
                .get(&(controller, row.id))
                .and_then(|it| believed_from(it.machine))
                .is_some_and(|it| Some(it) < believed_from(controller));
        // It never got this region's voucher, or has roamed since. So it has come with a secret, like a newcomer.
        let is_newcomer = row.notes.doubt.is_none()
            && expected.has_suspended
            && expected.members.get(&(controller, row.id)).is_some_and(|it| {
                let home = self.machines[it.machine].stored().home();
                home.is_none_or(|home| home.region.as_str() != self.machines[controller].name)
            });
        let has_reason = was_dismissed
            || is_newcomer
            || was_copied
            || has_missed_rotation
            || was_disowned
            || was_suspended
            || expected.is_tainted(controller)
            || expected.has_wrong_clock
            || is_named
            || expected.members.get(&(controller, row.id)).is_some_and(|it| {
                it.may_wait
                    // A revert may be noticed long after it.
                    || (expected.losses.contains_key(&controller) && self.now() - it.renewed_at > MONTH)
                    || !self.is_due_at(controller, row.id)
                    || expected.rotated_at.get(&controller) >= Some(&it.renewed_at)
            })
            || (row.root.is_some()
                && (!expected.withdrawn.is_empty()
                    || expected.thefts.iter().any(|it| it.has_had_effect)));
        if !has_reason {
            self.fail(
                Oracle::OneBackupIsEnough,
                format!("{} waits for approval: {:?}", row.name, row.notes.doubt),
            );
        }
    }

    fn check_aging(&mut self, id: MachineId) {
        let machine = &self.machines[id];
        let ran_for = machine
            .process
            .as_ref()
            .and_then(|it| it.controller.as_ref())
            .map(|it| self.now() - it.started);
        let limit = MONTH + 2 * CERTIFICATE_LIFETIME;
        let is_judged = ran_for > Some(limit)
            && !self.expected.has_wrong_clock
            && !self.expected.losses.contains_key(&id);
        let is_stale = |it: &Statement| {
            it.facts().keys.iter().any(|key| self.time().since(key.at) > limit)
                || it
                    .facts()
                    .serials
                    .iter()
                    .any(|it| self.time().since(it.not_after) > 2 * CERTIFICATE_LIFETIME)
        };
        if is_judged && machine.stored().home().is_some_and(is_stale) {
            self.fail(
                Oracle::RevocationStaysCheap,
                format!("{} still lists old revocations", machine.name),
            );
        }
    }

    fn check_withdrawals(&mut self) {
        for ((global, out), memory) in self.expected.withdrawn.clone() {
            let (region, root) = (
                label(self.machines[out].name),
                self.machines[out].stored().home().map(Statement::root),
            );
            let trusts = |id: &MachineId| {
                self.machines[*id].stored().bundle.as_ref().is_some_and(|it| it.trusts(&region))
            };
            // Its new global has the last word on a region that has moved.
            let names_another = |it: &Statement| {
                it.parent().is_some_and(|name| name.as_str() != self.machines[global].name)
            };
            let has_moved = self.machines[out].settings.role == Role::Region
                && (self.parents_of(out).iter().any(|it| *it != global)
                    || self
                        .mesh_of(global)
                        .into_iter()
                        .filter_map(|id| self.machines[id].stored().held(&region))
                        .any(|it| names_another(&it.statement)));
            let counts = !self.expected.is_withdrawn(global)
                && !has_moved
                && self.holds(global, memory, |it| root.is_some_and(|root| it.has_revoked(root)));
            if let Some(id) = self.mesh_of(global).into_iter().find(trusts).filter(|_| counts) {
                self.fail(
                    Oracle::WithdrawalHolds,
                    format!("{} still trusts {region}", self.machines[id].name),
                );
            }
        }
    }

    fn check_letters(&mut self) {
        let mut stored = Vec::new();
        for id in self.controllers() {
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
