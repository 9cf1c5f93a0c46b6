//! What an operator knows from the commands that were run and the answers that came. The oracles
//! go by this and by what programs would see, and never by a ledger.

use std::collections::{BTreeMap, BTreeSet};

use meshjoin_proto::{
    identity::{FullName, Holder, KeyId, Label, Role, Secret, SecretId, SecretKey, Tier},
    trust::{Leaf, Serial},
    wire::MessageId,
};

use crate::{
    machine::{CERTIFICATE_LIFETIME, Disk, label},
    network::MachineId,
    process::Seen,
    world::World,
};

pub struct Expectations {
    pub secrets: BTreeMap<SecretId, KnownSecret>,
    /// By the controller that admitted the key.
    pub members: BTreeMap<(MachineId, KeyId), KnownMember>,
    pub approved: BTreeSet<KeyId>,
    /// Every certificate that an agent has had in its files.
    pub leaves: Vec<Leaf>,
    /// Those of them that were dated more than a lifetime ahead.
    early: BTreeSet<Serial>,
    /// The machines whose key was revoked as stolen.
    pub stolen: BTreeMap<MachineId, KeyId>,
    /// Who has withdrawn whom.
    pub withdrawn: BTreeSet<(MachineId, MachineId)>,
    pub thefts: Vec<Theft>,
    pub letters: Vec<SentLetter>,
    /// Whether something has happened that is known to lose waiting mail.
    pub has_lost_mail: bool,
    pub last_token: BTreeMap<MachineId, Secret>,
    pub former_secret: BTreeMap<MachineId, Secret>,
    pub peers_secret: Secret,
    /// The agent secret of the regions that have it in their settings, so that agents can roam.
    pub shared_secret: SecretKey,
    pub backup_key: SecretKey,
}

pub struct KnownSecret {
    pub controller: MachineId,
    pub uses: Option<u32>,
    pub needs_approval: bool,
    pub is_ended: bool,
    /// The standing secret that replaced it.
    pub successor: Option<SecretId>,
    pub users: BTreeSet<KeyId>,
    key: SecretKey,
}

pub struct KnownMember {
    pub machine: MachineId,
    pub name: Label,
    pub is_revoked: bool,
    /// Its name lapsed while it was away, and another key took it.
    pub is_displaced: bool,
}

/// A copy of a controller's disk.
pub struct Theft {
    pub victim: MachineId,
    pub disk: Disk,
    /// The CA that `ca rotate --now` made afterwards.
    pub answered_with: Option<usize>,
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
        Self {
            secrets: BTreeMap::new(),
            members: BTreeMap::new(),
            approved: BTreeSet::new(),
            leaves: Vec::new(),
            early: BTreeSet::new(),
            stolen: BTreeMap::new(),
            withdrawn: BTreeSet::new(),
            thefts: Vec::new(),
            letters: Vec::new(),
            has_lost_mail: false,
            last_token: BTreeMap::new(),
            former_secret: BTreeMap::new(),
            peers_secret: Secret::generate(),
            shared_secret: SecretKey::generate(),
            backup_key: SecretKey::generate(),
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
            is_ended: false,
            successor: None,
            users: BTreeSet::new(),
            key: secret.key.clone(),
        };
        self.secrets.entry(secret.key.id(Tier::Agent)).or_insert(known);
    }

    pub fn is_secret_in(&self, bytes: &[u8]) -> bool {
        let keys = || self.secrets.values().map(|it| &it.key).chain([&self.peers_secret.key]);
        // Only the frames before a link are as small as this and depend on a secret.
        bytes.len() < 400 && bytes.windows(20).any(|part| keys().any(|key| key.expose() == part))
    }

    pub fn is_revoked_anywhere(&self, key: KeyId) -> bool {
        self.members.iter().any(|((_, other), it)| *other == key && it.is_revoked)
    }
}

impl World {
    pub fn witness(&mut self, id: MachineId, seen: Seen) {
        match seen {
            Seen::Admitted { machine, key, name, secret }
                if self.machines[machine].settings.role == Role::Agent
                    && !self.machines[id].is_thiefs =>
            {
                self.check_admission(id, machine, key, secret);
                let lapses = self.machines[id].settings.forgets;
                for ((_, other), member) in self
                    .expected
                    .members
                    .iter_mut()
                    .filter(|((at, _), it)| *at == id && it.name == name)
                {
                    // One that has roamed to another region has lost nothing here.
                    let is_here = self.machines[member.machine]
                        .stored()
                        .home()
                        .is_none_or(|it| it.region.as_str() == self.machines[id].name);
                    member.is_displaced =
                        *other != key && (member.is_displaced || (lapses && is_here));
                }
                secret
                    .and_then(|it| self.expected.secrets.get_mut(&it))
                    .map(|it| it.users.insert(key));
                self.expected.members.entry((id, key)).or_insert(KnownMember {
                    machine,
                    name,
                    is_revoked: false,
                    is_displaced: false,
                });
            }
            Seen::Linked { parent } => self.check_parent(id, parent),
            Seen::Certificate(leaf) if leaf.identity.holder == Holder::Agent => {
                let is_early = leaf.issued_at() > self.time() + CERTIFICATE_LIFETIME;
                self.expected.early.extend(is_early.then_some(leaf.serial));
                self.expected.leaves.push(*leaf);
            }
            Seen::Revoked(key) => self.confirm_revocation(id, key, true),
            _ => {}
        }
    }

    pub fn confirm_revocation(&mut self, controller: MachineId, key: KeyId, is_stolen: bool) {
        let Some(member) = self.expected.members.get_mut(&(controller, key)) else { return };
        member.is_revoked = true;
        if is_stolen {
            self.expected.stolen.insert(member.machine, key);
        }
        // A limit in the threat model: a controller whose clock runs far ahead forgets what that
        // clock has seen expire, although it is still to become valid.
        let (own, now) = (
            |leaf: &&Leaf| leaf.identity.region.as_str() == self.machines[controller].name,
            self.time(),
        );
        let highest =
            self.expected.leaves.iter().filter(own).map(Leaf::issued_at).max().unwrap_or_default();
        let latest = self.machines[controller].clock(now).max(highest);
        let was_early = &self.expected.early;
        self.expected.leaves.retain(|leaf| {
            leaf.key.id() != key || !was_early.contains(&leaf.serial) || leaf.not_after > latest
        });
        self.check_revocations_on(controller, Some(key));
    }

    /// A controller that has stepped back loses what no other node saw, and nothing else.
    pub fn forget_the_unwitnessed(&mut self, controller: MachineId) {
        let region = label(self.machines[controller].name);
        let others: Vec<_> = self.machines.iter().filter(|it| !it.is_thiefs).collect();
        let expected = &mut self.expected;
        let has_heard = |key: KeyId| {
            others.iter().any(|it| {
                !expected.is_revoked_anywhere(it.disk.key.id())
                    && it.stored().held(&region).is_some_and(|held| held.has_revoked(key))
            })
        };
        let lost: Vec<_> = expected
            .members
            .iter()
            .filter(|((at, key), it)| *at == controller && it.is_revoked && !has_heard(*key))
            .map(|(id, _)| *id)
            .collect();
        let is_withdrawn = |other: MachineId| {
            self.machines[other].stored().home().is_some_and(|it| has_heard(it.root()))
        };
        let withdrawn = expected
            .withdrawn
            .iter()
            .copied()
            .filter(|(by, other)| *by != controller || is_withdrawn(*other))
            .collect();
        expected.withdrawn = withdrawn;
        for id in lost {
            expected.members.remove(&id).map(|it| expected.stolen.remove(&it.machine));
            expected.leaves.retain(|leaf| leaf.key.id() != id.1);
        }
        let used: BTreeSet<_> = expected
            .secrets
            .iter()
            .filter(|(_, it)| !it.users.is_empty())
            .map(|(id, _)| *id)
            .collect();
        for secret in expected.secrets.values_mut().filter(|it| it.controller == controller) {
            secret.is_ended &= secret.successor.is_some_and(|it| used.contains(&it));
        }
        expected.has_lost_mail = true;
    }
}
