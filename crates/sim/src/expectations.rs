//! What an operator knows from the commands that were run and the answers that came. The oracles
//! go by this and by what programs would see, and never by a ledger.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use meshjoin_proto::{
    control::members::Ending,
    identity::{FullName, Holder, KeyId, Label, Role, Secret, SecretId, SecretKey, Tier},
    trust::{Leaf, Statement},
    wire::{MessageId, Rank, Revocation},
};

use crate::{
    machine::{CERTIFICATE_LIFETIME, Disk, label},
    network::MachineId,
    operators::Operators,
    process::Seen,
    services::Naming,
    world::{PAUSE, World},
};

pub const MONTH: Duration = Duration::from_secs(30 * 24 * 3600);

pub struct Expectations {
    pub secrets: BTreeMap<SecretId, KnownSecret>,
    /// By the controller that admitted the key.
    pub members: BTreeMap<(MachineId, KeyId), KnownMember>,
    pub approved: BTreeSet<KeyId>,
    /// Every key of which a revocation was confirmed, also one that only waited for approval.
    pub ended_keys: BTreeSet<KeyId>,
    /// By controller, the last `ca rotate --now`.
    pub rotated_at: BTreeMap<MachineId, Instant>,
    /// The controllers that ran it after a revert, which the members that were linked could not show.
    pub rotated_unawares: BTreeSet<MachineId>,
    /// By controller, when it last aged keys out early.
    pub purged_at: BTreeMap<MachineId, Instant>,
    /// Every certificate that an agent has had in its files, with the agent's key.
    pub leaves: Vec<(KeyId, Leaf)>,
    /// The key of every certificate that any node has had in its files.
    pub leaf_keys: BTreeSet<KeyId>,
    /// The machines whose key was revoked as stolen, and where.
    pub stolen: BTreeMap<MachineId, (MachineId, KeyId)>,
    /// Who has withdrawn whom.
    pub withdrawn: BTreeMap<(MachineId, MachineId), Memory>,
    pub revoked_replicas: BTreeSet<MachineId>,
    /// Those that had no good link just then, or have lost history since.
    pub withdrawn_while_away: BTreeSet<MachineId>,
    pub thefts: Vec<Theft>,
    /// The agents that thieves have enrolled, and in a copy of what.
    pub moles: BTreeMap<MachineId, MachineId>,
    /// By controller, for those that have ever lost history.
    pub losses: BTreeMap<MachineId, Losses>,
    /// The operator's own.
    pub recovery_keys: BTreeSet<KeyId>,
    /// The nodes that have heard one of those, and of which region.
    pub guarded: BTreeSet<(MachineId, Label)>,
    pub naming: Naming,
    pub operators: Operators,
    pub letters: Vec<SentLetter>,
    /// Whether something has happened that is known to lose waiting mail.
    pub has_lost_mail: bool,
    pub has_wrong_clock: bool,
    /// Whether a revocation has suspended a secret, also one of a name that nobody had.
    pub has_suspended: bool,
    pub last_token: BTreeMap<MachineId, Secret>,
    pub former_secret: BTreeMap<MachineId, Secret>,
    pub peers_secret: Secret,
    /// The agent secret of the regions that have it in their settings, so that agents can roam.
    pub shared_secret: SecretKey,
}

/// How sure it is that something which was ended stays so.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Memory {
    Sure,
    /// Its controller has lost history since, so it holds only if a node that has heard is back.
    IfWitnessed,
    /// What the controller signed then is no longer believed.
    Void,
}

pub struct KnownSecret {
    pub controller: MachineId,
    pub uses: Option<u32>,
    pub needs_approval: bool,
    pub ended: Option<Memory>,
    pub users: BTreeSet<KeyId>,
    pub key: SecretKey,
}

impl KnownSecret {
    pub fn end(&mut self) {
        self.ended = Some(Memory::Sure);
    }
}

pub struct KnownMember {
    pub machine: MachineId,
    pub name: Label,
    pub admitted_at: Instant,
    /// When it last got a certificate.
    pub renewed_at: Instant,
    pub was_reverted: bool,
    pub revoked: Option<(Memory, Instant)>,
    /// The nodes that have held a statement with that revocation.
    pub heard_by: BTreeSet<MachineId>,
    /// Its name lapsed while it was away, and another key took it.
    pub is_displaced: bool,
    /// It got in with this secret, whose end its controller had lost.
    pub suspect: Option<SecretId>,
    /// The manual names a reason why it may have to wait for `approve`.
    pub may_wait: bool,
}

/// A copy of a controller's disk.
pub struct Theft {
    pub victim: MachineId,
    pub disk: Disk,
    pub machine: Option<MachineId>,
    pub answer: Option<Answer>,
    /// The keys and roots that the thief has revoked there.
    pub revoked: Vec<KeyId>,
    /// Whether an honest node has taken it for the controller.
    pub has_had_effect: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Answer {
    /// `ca rotate --now`, which made this CA.
    Rotation(KeyId),
    /// `restore --stolen`.
    Restore,
}

impl Theft {
    /// Whether the operator has yet to run `restore --stolen` for it.
    pub fn is_open(&self) -> bool {
        self.has_had_effect && self.answer != Some(Answer::Restore)
    }
}

#[derive(Clone, Copy)]
pub enum Loss {
    Restore,
    /// To a disk with a statement of this order, from that time.
    Revert {
        to: (Rank, u64),
        taken: Instant,
    },
}

pub struct Losses {
    pub last_at: Instant,
    /// After a revert: the nodes that can show it, until one of them is back.
    pub witnesses: Option<BTreeSet<MachineId>>,
    /// What was signed before some point is no longer believed, whoever signed it.
    pub has_disowned: bool,
    /// What each other node held of the region when that happened.
    pub held: BTreeMap<MachineId, Statement>,
}

pub struct SentLetter {
    pub id: MessageId,
    pub from: MachineId,
    pub to: FullName,
    /// Otherwise a notice to its sender will do.
    pub must_arrive: bool,
}

impl Default for Expectations {
    fn default() -> Self {
        let (secrets, members, approved, leaves, leaf_keys, stolen, withdrawn, revoked_replicas) =
            Default::default();
        let (thefts, moles, losses, recovery_keys, guarded, letters, last_token, former_secret) =
            Default::default();
        Self {
            secrets,
            members,
            approved,
            leaves,
            leaf_keys,
            stolen,
            withdrawn,
            revoked_replicas,
            thefts,
            moles,
            losses,
            recovery_keys,
            guarded,
            letters,
            last_token,
            former_secret,
            ended_keys: BTreeSet::new(),
            naming: Naming::default(),
            operators: Operators::default(),
            withdrawn_while_away: BTreeSet::new(),
            rotated_at: BTreeMap::new(),
            rotated_unawares: BTreeSet::new(),
            purged_at: BTreeMap::new(),
            has_lost_mail: false,
            has_wrong_clock: false,
            has_suspended: false,
            peers_secret: Secret::generate(),
            shared_secret: SecretKey::generate(),
        }
    }
}

impl Expectations {
    pub fn made(
        &mut self,
        controller: MachineId,
        secret: &Secret,
        uses: Option<u32>,
        needs_approval: bool,
    ) {
        let known = KnownSecret {
            controller,
            uses,
            needs_approval,
            ended: None,
            users: BTreeSet::new(),
            key: secret.key.clone(),
        };
        self.secrets.entry(secret.key.id(Tier::Agent)).or_insert(known);
    }

    pub fn approve(&mut self, controller: MachineId, key: KeyId) {
        self.approved.insert(key);
        if let Some(member) = self.members.get_mut(&(controller, key)) {
            member.suspect = None;
            member.revoked = member.revoked.map(|(_, at)| (Memory::Void, at));
        }
    }

    pub fn is_secret_in(&self, bytes: &[u8]) -> bool {
        let keys = || self.secrets.values().map(|it| &it.key).chain([&self.peers_secret.key]);
        // Only the frames before a link are as small as this and depend on a secret.
        (60..800).contains(&bytes.len())
            && keys().any(|key| {
                bytes.windows(20).any(|part| part[0] == key.expose()[0] && key.expose() == part)
            })
    }

    pub fn is_revoked_anywhere(&self, key: KeyId) -> bool {
        self.ended_keys.contains(&key)
            || self.members.iter().any(|((_, other), it)| *other == key && it.revoked.is_some())
    }

    pub fn is_withdrawn(&self, id: MachineId) -> bool {
        self.withdrawn.keys().any(|(_, out)| *out == id)
    }

    /// Whether it has been reverted, and nothing has told it so yet.
    pub fn is_unaware(&self, controller: MachineId) -> bool {
        self.losses.get(&controller).is_some_and(|it| it.witnesses.is_some())
    }

    /// Whether a thief has spoken for this controller, or its own word has been taken back.
    pub fn is_tainted(&self, controller: MachineId) -> bool {
        self.losses.get(&controller).is_some_and(|it| it.has_disowned)
            || self.thefts.iter().any(|it| it.victim == controller && it.has_had_effect)
    }

    /// Nobody has noticed the thieves' agents that it has admitted, so they are members like any other.
    pub fn overlook_moles(&mut self, controller: MachineId) {
        let members = self.members.iter().filter(|((at, _), _)| *at == controller);
        members.for_each(|(_, it)| _ = self.moles.remove(&it.machine));
    }

    /// Its disk has been replaced.
    pub fn forget_what_it_knew(&mut self, id: MachineId) {
        self.guarded.retain(|(node, _)| *node != id);
        self.losses.values_mut().for_each(|it| _ = it.held.remove(&id));
        self.losses
            .values_mut()
            .filter_map(|it| it.witnesses.as_mut())
            .for_each(|it| _ = it.remove(&id));
        self.members.values_mut().for_each(|it| _ = it.heard_by.remove(&id));
        // Its voucher may be old now, or gone.
        for member in self.members.values_mut().filter(|it| it.machine == id) {
            (member.renewed_at, member.was_reverted) = (member.admitted_at, true);
        }
    }
}

impl World {
    pub fn witness(&mut self, id: MachineId, seen: Seen) {
        let is_thiefs = self.machines[id].is_thiefs;
        match seen {
            Seen::Admitted { machine, key, name, secret } if !is_thiefs => {
                self.meet(self.first_controller(id), machine);
                match self.machines[machine].settings.role {
                    Role::Agent => {
                        self.admitted(self.first_controller(id), machine, key, name, secret)
                    }
                    _ => self.check_neighbour(id, machine),
                }
            }
            Seen::Linked { parent } if !is_thiefs => {
                self.check_neighbour(id, parent);
                self.meet(self.first_controller(id), parent);
            }
            Seen::Certificate(leaf) if leaf.identity.holder == Holder::Service => {
                self.check_service_leaf(id, *leaf)
            }
            Seen::Certificate(leaf) => {
                let (key, now) = (self.machines[id].disk.key.id(), self.now());
                self.check_leaf(id, &leaf);
                if leaf.identity.holder == Holder::Agent {
                    self.expected
                        .members
                        .iter_mut()
                        .filter(|((_, other), _)| *other == key && !is_thiefs)
                        .for_each(|(_, it)| it.renewed_at = now);
                    self.expected.leaves.push((key, *leaf));
                }
            }
            Seen::Revoked(name, ending, done) if !is_thiefs => {
                self.confirm_revocation(id, &name, ending, done)
            }
            _ => {}
        }
    }

    pub fn note_who_has_heard(&mut self) {
        let honest: Vec<_> = self.honest().collect();
        for ((home, key), member) in &mut self.expected.members {
            let region = label(self.machines[*home].name);
            let has_heard = |id: &&MachineId| {
                let held = self.machines[**id].stored().held(&region);
                member.revoked.is_some() && held.is_some_and(|it| it.statement.has_revoked(*key))
            };
            member.heard_by.extend(honest.iter().filter(has_heard).collect::<Vec<_>>());
        }
    }

    pub fn first_controller(&self, id: MachineId) -> MachineId {
        self.find(self.machines[id].settings.region)
            .filter(|_| self.machines[id].is_replica())
            .unwrap_or(id)
    }

    fn meet(&mut self, controller: MachineId, other: MachineId) {
        if let Some(losses) = self.expected.losses.get_mut(&controller) {
            losses.witnesses.take_if(|it| it.contains(&other));
        }
    }

    fn admitted(
        &mut self,
        id: MachineId,
        machine: MachineId,
        key: KeyId,
        name: Label,
        secret: Option<SecretId>,
    ) {
        self.expect_succession(id, key, secret);
        let (suspect, lapses, now) = (
            self.check_admission(id, machine, key, secret),
            self.machines[id].settings.forgets,
            self.now(),
        );
        for ((_, other), member) in
            self.expected.members.iter_mut().filter(|((at, _), it)| *at == id && it.name == name)
        {
            // One that has roamed to another region has lost nothing here.
            let is_here = self.machines[member.machine]
                .stored()
                .home()
                .is_none_or(|it| it.region.as_str() == self.machines[id].name);
            member.is_displaced = *other != key && (member.is_displaced || (lapses && is_here));
        }
        secret.and_then(|it| self.expected.secrets.get_mut(&it)).map(|it| it.users.insert(key));
        // A revocation in any of the regions that share a secret suspends that.
        let shares = |id: MachineId| self.machines[id].settings.agent_secret.is_some();
        let suspends_here = |at: MachineId| at == id || (shares(at) && shares(id));
        let may_wait = self.expected.is_unaware(id)
            || self.expected.losses.contains_key(&id)
                && self
                    .expected
                    .members
                    .iter()
                    .any(|((at, _), it)| suspends_here(*at) && it.revoked.is_some());
        let new = KnownMember {
            machine,
            name,
            admitted_at: now,
            renewed_at: now,
            was_reverted: false,
            revoked: None,
            heard_by: BTreeSet::new(),
            is_displaced: false,
            suspect,
            may_wait,
        };
        self.expected.members.entry((id, key)).or_insert(new);
    }

    /// `by` may be a replica. The others hear of it a moment later.
    pub fn confirm_revocation(
        &mut self,
        by: MachineId,
        name: &Label,
        ending: Ending,
        done: Revocation,
    ) {
        let controller = self.first_controller(by);
        let (now, lost_at) =
            (self.now(), self.expected.losses.get(&controller).map(|it| it.last_at));
        self.expected.ended_keys.extend(done.id);
        self.expected.has_suspended |= !ending.keep_secret;
        let memory =
            if self.expected.is_unaware(controller) { Memory::IfWitnessed } else { Memory::Sure };
        for ((_, key), member) in self
            .expected
            .members
            .iter_mut()
            .filter(|((at, _), it)| *at == controller && it.name == *name)
        {
            member.may_wait |= lost_at.is_some();
            // A name bars vouchers. A key that has none comes with a secret, like any newcomer.
            let is_barred = || {
                let mut holders = self.machines.iter().filter(|it| it.disk.key.id() == *key);
                Some(member.admitted_at) <= lost_at
                    && holders.all(|it| it.stored().home().is_some())
            };
            if done.id.map_or_else(is_barred, |id| id == *key) {
                // This does not bring back a suspension that was lost.
                if member.revoked.is_some_and(|it| it.0 != Memory::Sure) {
                    self.expected.stolen.remove(&member.machine);
                }
                member.revoked = Some((memory, now));
                self.expected.stolen.extend(
                    (!ending.keep_secret && !ending.free_name)
                        .then_some((member.machine, (controller, *key))),
                );
            }
        }
        if memory == Memory::Sure {
            self.check_revocations_on(by, Some(name));
            self.check_services_on(by, true);
        }
    }

    pub fn expect_loss(&mut self, controller: MachineId, loss: Loss) {
        let (region, now) = (label(self.machines[controller].name), self.now());
        let witnesses = match loss {
            Loss::Restore => None,
            Loss::Revert { to, taken } => {
                let has_leaf = |id: MachineId| {
                    self.expected.members.iter().any(|((at, _), it)| {
                        *at == controller
                            && it.machine == id
                            && it.renewed_at > taken + PAUSE
                            && self.machines[id].stored().parent(&region).is_some()
                    })
                };
                let is_later = |id: &MachineId| {
                    *id != controller
                        && (self.machines[*id]
                            .stored()
                            .held(&region)
                            .is_some_and(|it| it.statement.order() > (to.0, to.1 + 2))
                            || has_leaf(*id))
                };
                Some(self.honest().filter(is_later).collect())
            }
        };
        let held_by =
            |id: MachineId| Some((id, self.machines[id].stored().held(&region)?.statement.clone()));
        let held = self.honest().filter(|id| *id != controller).filter_map(held_by).collect();
        let expected = &mut self.expected;
        // No ledger has known the leaves from before a revert that was never noticed, so none has revoked them.
        if let Some(last) = expected.losses.get(&controller).filter(|it| it.witnesses.is_some()) {
            let revoked_at = |key| Some(expected.members.get(&(controller, key))?.revoked?.1);
            expected.leaves.retain(|(key, _)| revoked_at(*key) < Some(last.last_at));
        }
        let has_disowned = expected.losses.get(&controller).is_some_and(|it| it.has_disowned);
        expected.losses.insert(controller, Losses { last_at: now, witnesses, has_disowned, held });
        for (_, member) in expected.members.iter_mut().filter(|((at, _), _)| *at == controller) {
            let is_old = now - member.renewed_at > MONTH - 2 * CERTIFICATE_LIFETIME;
            member.may_wait |=
                is_old || expected.purged_at.get(&controller) >= Some(&member.renewed_at);
            // Then no statement lists it, and its old voucher keeps it out instead.
            let has_aged = |at: Instant| {
                now - at > MONTH + CERTIFICATE_LIFETIME
                    && matches!(loss, Loss::Restore)
                    && !expected.has_wrong_clock
            };
            // That does not go for the suspension of its secret.
            if member.revoked.is_some_and(|(_, at)| has_aged(at)) {
                expected.stolen.remove(&member.machine);
            }
            member.revoked = member.revoked.map(|(memory, at)| {
                (if has_aged(at) { memory } else { memory.max(Memory::IfWitnessed) }, at)
            });
        }
        let secrets = expected
            .secrets
            .values_mut()
            .filter(|it| it.controller == controller)
            .filter_map(|it| it.ended.as_mut());
        let withdrawals = expected
            .withdrawn
            .iter_mut()
            .filter(|((by, _), _)| *by == controller)
            .map(|(_, memory)| memory);
        secrets.chain(withdrawals).for_each(|it| *it = Memory::IfWitnessed.max(*it));
        expected
            .thefts
            .iter_mut()
            .filter(|it| it.victim == controller)
            .for_each(|it| _ = it.answer.take_if(|it| *it == Answer::Restore));
        if expected.is_withdrawn(controller) {
            expected.withdrawn_while_away.insert(controller);
        }
        expected.naming.doubt(controller, Memory::IfWitnessed);
        expected.has_lost_mail = true;
    }

    /// After `ca rotate --now`, or `restore --stolen`.
    pub fn expect_fresh_start(&mut self, controller: MachineId, is_restore: bool) {
        let newest = self.authority(controller).map(|it| it.statement().newest_key().id());
        let (expected, shared) =
            (&mut self.expected, self.machines[controller].settings.agent_secret.is_some());
        for theft in expected.thefts.iter_mut().filter(|it| it.victim == controller) {
            theft.answer = if is_restore {
                Some(Answer::Restore)
            } else {
                theft.answer.or(newest.map(Answer::Rotation))
            };
        }
        expected
            .secrets
            .values_mut()
            .filter(|it| it.controller == controller && (!shared || it.uses.is_some()))
            .for_each(KnownSecret::end);
        let Some(losses) = expected.losses.get_mut(&controller) else { return };
        losses.has_disowned = true;
        let members = expected
            .members
            .iter_mut()
            .filter(|((at, _), _)| *at == controller)
            .filter_map(|(_, it)| Some(&mut it.revoked.as_mut()?.0));
        let withdrawals = expected
            .withdrawn
            .iter_mut()
            .filter(|((by, _), _)| *by == controller)
            .map(|(_, memory)| memory);
        members
            .chain(withdrawals)
            .filter(|it| **it == Memory::IfWitnessed)
            .for_each(|it| *it = Memory::Void);
    }
}
