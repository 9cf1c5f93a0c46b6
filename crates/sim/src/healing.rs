//! The end of a run: the faults stop, and the operator does what `status` says, and nothing else.

use std::{collections::BTreeSet, time::Duration};

use meshjoin_proto::{
    control::{
        members,
        members::{Ending, Selector},
        merging::RIVAL_SHOWN_FOR,
    },
    ledger::{MemberRow, Standing},
    trust::Stop,
};

use crate::{
    expectations::{Answer, Theft},
    network::MachineId,
    story::Act,
    world::{PAUSE, World},
};

const HEALING: Duration = Duration::from_secs(90);
/// Long enough for a member on a thief's link to look at its own parent's address.
const LOOKOUT: Duration = Duration::from_secs(610);
/// A restore can lead to another that outranks it, and that to approvals.
const MAX_ROUNDS: usize = 6;

impl World {
    pub fn heal(&mut self) {
        self.note(format_args!("The faults stop"));
        self.perform(Act::Weather { longest_delay_ms: 5, loss: 0 });
        self.network.borrow_mut().cut_off.clear();
        self.machines.iter_mut().for_each(|it| it.hours_off = 0);
        // A copy that a restore has answered goes on running, and so does what it has enrolled.
        let open: BTreeSet<_> =
            self.expected.thefts.iter().filter(|it| it.is_open()).map(|it| it.victim).collect();
        let beaten = self
            .expected
            .thefts
            .iter()
            .filter(|it| open.contains(&it.victim) || it.answer == Some(Answer::Restore));
        let running: BTreeSet<_> =
            beaten.filter_map(|it| it.machine).chain(self.expected.moles.keys().copied()).collect();
        self.stop_thieves(|id| !running.contains(&id));
        self.honest().for_each(|id| self.start(id));
        for id in open {
            self.restore_or_give_up(id, true);
        }
        for _ in 0..MAX_ROUNDS {
            self.pass(HEALING);
            if self.honest().any(|id| self.is_linked_to_thief(id)) {
                self.pass(LOOKOUT);
            }
            self.check_safety();
            if self.has_ended() || !self.follow_advice() {
                break;
            }
        }
        if !self.has_ended() {
            self.send_between_all_regions();
            self.pass(PAUSE);
            self.check_progress();
        }
    }

    fn restore_or_give_up(&mut self, id: MachineId, stolen: bool) {
        let act = Act::Restore { region: self.machines[id].name, stolen };
        self.note(format_args!("{act}"));
        if self.perform(act).is_none() {
            self.give_up("a region without a backup has lost its CA");
        }
    }

    /// If `status` says to restore, whether it says `--stolen`.
    pub fn advice(&self, id: MachineId) -> Option<bool> {
        let machine = &self.machines[id];
        let authority = &machine.process.as_ref()?.controller.as_ref()?.view.authority;
        let has_met_rival = authority.has_met_rival(machine.clock(self.time()), RIVAL_SHOWN_FOR);
        authority.stop().map(|it| it == Stop::Contested).or(has_met_rival.then_some(true))
    }

    /// Returns whether there was any.
    fn follow_advice(&mut self) -> bool {
        let mut has_acted = false;
        for id in self.controllers() {
            let is_stopped = self.authority(id).is_some_and(|it| it.stop().is_some());
            // One that has stopped says itself why it is away.
            let is_away = |it| {
                self.fault_of(it).is_some()
                    && self.authority(it).is_none_or(|own| own.stop().is_none())
            };
            let is_left_by =
                |it| self.parents_of(it).contains(&id) && is_away(it) && self.advice(it).is_none();
            let awaited = self.expected.losses.get(&id).and_then(|it| it.witnesses.as_ref());
            let is_missed = || {
                self.honest().any(is_left_by)
                    || is_away(id)
                    || awaited.is_some_and(|it| !it.is_empty())
                    || self.expected.rotated_unawares.contains(&id)
            };
            if self.expected.thefts.iter().any(|it| it.victim == id && it.is_open()) {
                self.restore_or_give_up(id, true);
                has_acted = true;
            } else if let Some(stolen) =
                self.advice(id).filter(|_| is_stopped || (!has_acted && is_missed()))
            {
                self.check_stop(id);
                // It says to add --stolen if the copy that has run elsewhere is not the operator's.
                let is_running = |it: &&mut Theft| {
                    it.victim == id && it.machine.is_some() && it.answer.is_none()
                };
                let copies = self
                    .expected
                    .thefts
                    .iter_mut()
                    .filter(is_running)
                    .map(|it| it.has_had_effect = true)
                    .count();
                let was_stolen = self
                    .expected
                    .thefts
                    .iter()
                    .any(|it| it.victim == id && it.answer == Some(Answer::Restore));
                self.restore_or_give_up(id, stolen || was_stolen || copies > 0);
                has_acted = true;
            } else {
                has_acted |= self.approve_own_machines(id);
            }
        }
        has_acted
    }

    /// Whether a machine that is no member holds the name of one that should be.
    fn is_in_the_way(&self, id: MachineId, row: &MemberRow) -> bool {
        let members = &self.expected.members;
        row.holds_name
            && members.get(&(id, row.id)).is_none_or(|it| it.revoked.is_some())
            && members.iter().any(|((at, _), it)| {
                *at == id && it.name == row.name && self.fault_of(it.machine).is_some()
            })
    }

    /// The operator compares each id with a machine that should be a member.
    fn approve_own_machines(&mut self, id: MachineId) -> bool {
        let rows = self.machines[id]
            .disk
            .ledger
            .as_ref()
            .and_then(|it| it.look(|txn| txn.members_after("", u64::MAX)));
        let mut has_acted = false;
        for row in rows.unwrap_or_default() {
            // A wiped machine's revocation may be lost, and its successor then says that the name is taken.
            let is_on_a_machine = self.machines.iter().any(|it| it.disk.key.id() == row.id);
            if row.standing == Standing::Approved && (is_on_a_machine || row.root.is_some()) {
                continue;
            }
            let is_own = match row.root {
                Some(root) => self.controller_of(&row.name).is_some_and(|it| {
                    self.machines[it].stored().home().is_some_and(|home| home.root() == root)
                        && !self.expected.is_withdrawn(it)
                }),
                None => self.expected.members.get(&(id, row.id)).is_some_and(|it| {
                    it.revoked.is_none()
                        && it.suspect.is_none()
                        && !self.expected.moles.contains_key(&it.machine)
                }),
            };
            if is_own && row.standing == Standing::Pending {
                self.check_wait(id, &row);
                let region = self.machines[id].name;
                self.note(format_args!("{region} approves {}", row.name));
                has_acted |= self.approve(id, &row.name).is_some();
                self.expected.approve(id, row.id);
            } else if self.is_in_the_way(id, &row) {
                let (selector, ending) =
                    (Selector::Agent(row.name), Ending { free_name: true, keep_secret: true });
                has_acted |= self
                    .command(id, |txn, at| {
                        members::revoke(txn, at, &selector, ending, "by the operator")
                    })
                    .is_some();
            }
        }
        has_acted
    }
}
