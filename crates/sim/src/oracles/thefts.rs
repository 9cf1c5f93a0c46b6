//! What a copy of a controller may be worth, and where the threat model stops promising anything.

use meshjoin_proto::{identity::PublicKey, ledger::Backup, state::NodeState, trust::lineage};

use super::{Oracle, verifies};
use crate::{
    expectations::{Answer, MONTH, Theft},
    machine::label,
    network::MachineId,
    world::World,
};

impl World {
    fn theft_on(&self, machine: MachineId) -> Option<usize> {
        self.expected.thefts.iter().position(|it| it.machine == Some(machine))
    }

    fn has_heard_answer(&self, id: MachineId, theft: &Theft) -> bool {
        let held = self.machines[id].stored().held(&label(self.machines[theft.victim].name));
        let restore = self.authority(theft.victim).map(|it| it.statement().rank().restore);
        held.is_some_and(|held| match theft.answer {
            Some(Answer::Rotation(ca)) => lineage::contains(&held.statement.lineage, ca),
            Some(Answer::Restore) => {
                held.statement.rank().restore
                    > theft.disk.stored.home().map_or(0, |it| it.rank().restore)
                    && Some(held.statement.rank().restore) == restore
            }
            None => false,
        })
    }

    fn oracle_for(theft: &Theft) -> Oracle {
        if theft.answer == Some(Answer::Restore) {
            Oracle::BackupBeatsDisk
        } else {
            Oracle::StolenDiskIsWorthless
        }
    }

    pub fn is_linked_to_thief(&self, id: MachineId) -> bool {
        self.machines[id]
            .process
            .as_ref()
            .is_some_and(|it| it.parents().any(|parent| self.machines[parent].is_thiefs))
    }

    /// An honest node has taken another for a controller.
    pub fn check_neighbour(&mut self, id: MachineId, other: MachineId) {
        let (node, is_thief) = (&self.machines[id], self.machines[other].is_thiefs);
        match self.theft_on(other) {
            Some(at) => {
                let theft = &self.expected.thefts[at];
                let is_outdated = self.authority(other).is_some_and(|it| {
                    !lineage::is_believed(
                        &it.statement().lineage,
                        node.stored()
                            .held(&it.statement().region)
                            .and_then(|held| held.statement.facts().believed_from),
                    )
                });
                // A link that was begun before the node heard ends at its first turn.
                if self.has_heard_answer(id, theft)
                    && is_outdated
                    && node
                        .process
                        .as_ref()
                        .is_some_and(|it| it.parents().any(|parent| parent == other))
                {
                    return self.fail(
                        Self::oracle_for(theft),
                        format!("{} is linked to a copy", node.name),
                    );
                }
                self.expected.thefts[at].has_had_effect = true;
                self.expected.has_lost_mail = true;
            }
            // Holders of one secret without a pin cannot be told apart.
            None if is_thief
                && node.settings.secret.as_ref().is_some_and(|it| it.pin.is_some()) =>
            {
                self.fail(Oracle::ParentIsGenuine, format!("{} has joined a thief", node.name));
            }
            None => {}
        }
    }

    /// The controller has admitted an agent that only a copy of it has vouched for.
    pub(super) fn check_mole(&mut self, controller: MachineId) {
        let mut thefts = self
            .expected
            .thefts
            .iter()
            .filter(|it| it.victim == controller && it.machine.is_some());
        let has_stepped_back = |it: &Theft| {
            it.answer != Some(Answer::Restore) && self.expected.losses.contains_key(&controller)
        };
        if thefts.clone().all(|it| it.answer.is_some() && !has_stepped_back(it))
            && let Some(theft) = thefts.next()
        {
            return self.fail(Self::oracle_for(theft), "an agent of the copy is admitted".into());
        }
        self.expected
            .thefts
            .iter_mut()
            .filter(|it| it.victim == controller && it.machine.is_some())
            .for_each(|it| it.has_had_effect = true);
    }

    /// Notes who knows the recovery key, and whether a thief has got past it.
    pub(super) fn check_succession(
        &mut self,
        id: MachineId,
        before: &NodeState,
        state: &NodeState,
    ) {
        // A parent that has dismissed it is out of its bundle, and can still be outranked.
        let former = state
            .parents
            .iter()
            .filter(|it| state.held(&it.region).is_none())
            .filter_map(|it| state.last_known(&it.region));
        for held in state.bundle.iter().flat_map(|it| it.regions()).chain(former) {
            let (region, is_own) = (&held.statement.region, |key: PublicKey| {
                self.expected.recovery_keys.contains(&key.id())
            });
            let Some(victim) = self.controller_of(region) else { continue };
            let restore = held
                .outranked_by
                .as_ref()
                .or(lineage::last_restore(&held.statement.lineage))
                .and_then(|it| it.recovery);
            let is_guarded = self.expected.guarded.contains(&(id, region.clone()))
                && before.last_known(region).is_some();
            let is_taken = held.recovery_key.key.is_some_and(|it| !is_own(it));
            if is_taken || restore.is_some_and(|it| !is_own(it.by)) {
                if is_guarded && !self.expected.has_wrong_clock && self.age() < MONTH {
                    return self.fail(
                        Oracle::BackupBeatsDisk,
                        format!("{} follows a thief's recovery key", self.machines[id].name),
                    );
                }
                return self.give_up("a node without the recovery key has followed a thief");
            } else if held.recovery_key.key.is_some_and(is_own) {
                self.expected.guarded.insert((id, region.clone()));
            }
            // It may have come by any way.
            let is_copys = |theft: &Theft| {
                theft.revoked.iter().any(|key| {
                    held.statement.has_revoked(*key)
                        && !self.expected.is_revoked_anywhere(*key)
                        && self.expected.withdrawn.is_empty()
                }) || theft.machine.and_then(|it| self.authority(it)).is_some_and(|it| {
                    *it.statement() == held.statement
                        && theft.disk.stored.home() != Some(&held.statement)
                })
            };
            if let Some(at) = self
                .expected
                .thefts
                .iter()
                .position(|it| it.victim == victim && !it.has_had_effect && is_copys(it))
            {
                self.expected.thefts[at].has_had_effect = true;
            }
        }
    }

    /// `None` without a backup. A node that has never heard its key, and has gone past its CAs, cannot follow it.
    pub fn check_restorable(&mut self, id: MachineId) -> Option<()> {
        let ((file, key), region) =
            (self.machines[id].backup.as_ref()?, label(self.machines[id].name));
        let saved = Backup::open(file, key).ok()?.record.home()?.clone();
        let cannot_follow = |other: MachineId| {
            let machine = &self.machines[other];
            machine
                .stored()
                .last_known(&region)
                .filter(|it| other != id && it.statement.root() == saved.root())
                .is_some_and(|held| {
                    match held.recovery_key.in_force(machine.clock(self.time()).max(self.time())) {
                        Some(key) => !self.expected.recovery_keys.contains(&key.id()),
                        None => {
                            !lineage::contains(&saved.lineage, held.statement.newest_key().id())
                        }
                    }
                })
        };
        if self.honest().any(cannot_follow) {
            self.give_up("a node does not have the recovery key");
        }
        Some(())
    }

    /// The controller has said to restore it.
    pub fn check_stop(&mut self, id: MachineId) {
        let is_open = |it: &Theft| {
            it.victim == id && it.machine.is_some() && (it.answer.is_none() || it.has_had_effect)
        };
        if !self.expected.losses.contains_key(&id) && !self.expected.thefts.iter().any(is_open) {
            let is_copied = self.expected.thefts.iter().any(|it| it.victim == id);
            let oracle =
                if is_copied { Oracle::StolenDiskIsWorthless } else { Oracle::LossIsNoticed };
            self.fail(oracle, format!("{} says to restore it", self.machines[id].name));
        }
    }

    pub(super) fn check_thefts_on(&mut self, id: MachineId) {
        let (Some(state), now) = (self.state(id), self.time()) else { return };
        let is_worth_something = |theft: &&Theft| {
            let minted = || {
                let authority = theft.disk.ledger.as_ref()?.look(|txn| txn.authority())?;
                authority
                    .next_own_leaf(&self.machines[theft.victim].controller_config().ca, None, now)
                    .ok()?
            };
            let has_token = || {
                let authority = theft.disk.ledger.as_ref()?.look(|txn| txn.authority())?;
                self.takes_token(id, theft.victim, &authority)
            };
            let has_heard = self.has_heard_answer(id, theft)
                || (theft.answer == Some(Answer::Restore)
                    && self.has_link(id)
                    && self.parents_of(id).contains(&theft.victim));
            has_heard
                && (self.has_link(id) || id == theft.victim)
                && (minted().is_some_and(|it| verifies(&it.leaf, &state, now))
                    || has_token() == Some(true))
        };
        if let Some(theft) = self.expected.thefts.iter().find(is_worth_something) {
            let (region, place) = (self.machines[theft.victim].name, self.machines[id].name);
            self.fail(
                Self::oracle_for(theft),
                format!("what the copy of {region} signs verifies on {place}"),
            );
        }
    }
}
