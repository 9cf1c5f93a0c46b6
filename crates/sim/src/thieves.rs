//! What thieves do. They run the shipped code, on what they have copied.

use std::time::Duration;

use meshjoin_proto::{
    control::{
        members::{self, Ending, Selector},
        recovery::KeyChange,
        tokens::{self, TokenRequest},
    },
    identity::{Role, SecretKey, Tier},
    ledger::{MemberRow, Standing},
    state::StoredState,
    wire::MAX_DOUBTED,
};

use crate::{
    expectations::Theft,
    machine::{CERTIFICATE_LIFETIME, Disk, Settings},
    network::MachineId,
    story::Deed,
    world::World,
};

impl World {
    fn add_thief(&mut self, settings: Settings, disk: Disk) -> MachineId {
        self.add_machine("a thief", disk, settings, true)
    }

    pub fn copy_disk(&mut self, victim: MachineId) {
        let (disk, settings) =
            (self.machines[victim].copy_disk(), self.machines[victim].settings.clone());
        match settings.role {
            Role::Agent => _ = self.add_thief(settings, disk),
            _ => self.expected.thefts.push(Theft {
                victim,
                disk,
                machine: None,
                answer: None,
                revoked: Vec::new(),
                has_had_effect: false,
            }),
        }
    }

    /// It is even given the voucher, which is not in those files.
    pub fn copy_certs(&mut self, victim: MachineId) -> Option<()> {
        let (stored, settings) =
            (self.machines[victim].stored(), self.machines[victim].settings.clone());
        let key = stored.leaf_key.clone()?.0;
        let disk = Disk {
            stored: StoredState { id: Some(key.id()), ..stored.clone() }.into(),
            key,
            ledger: None,
        };
        self.expected.leaf_keys.insert(disk.key.id());
        self.add_thief(Settings { secret: None, ..settings }, disk);
        Some(())
    }

    /// The machine that runs the last copy of this controller.
    fn run_copy(&mut self, victim: MachineId) -> Option<MachineId> {
        let at = self.expected.thefts.iter().rposition(|it| it.victim == victim)?;
        if self.expected.thefts[at].machine.is_none() {
            // Before it starts, so that the oracles know it from its first act.
            self.expected.thefts[at].machine = Some(self.machines.len());
            self.add_thief(
                self.machines[victim].settings.clone(),
                self.expected.thefts[at].disk.copy(),
            );
        }
        self.expected.thefts[at].machine.inspect(|id| self.start(*id))
    }

    pub fn impersonate(&mut self, victim: MachineId) {
        let thief = self.run_copy(victim).unwrap_or_else(|| {
            let agent_secret = self.standing_secret(victim, Tier::Agent).map(|it| it.key);
            let settings = Settings {
                parents: Vec::new(),
                secret: None,
                agent_secret,
                ..self.machines[victim].settings.clone()
            };
            self.add_thief(settings, Disk::new(Role::Region))
        });
        self.network.borrow_mut().give_address(self.machines[victim].address.into(), thief);
        self.machines[victim].crash();
        self.start(victim);
    }

    pub fn misuse(&mut self, victim: MachineId, deed: Deed) -> Option<()> {
        let thief = self.run_copy(victim)?;
        match deed {
            Deed::Revoke => {
                let all = self.machines[thief]
                    .disk
                    .ledger
                    .as_ref()?
                    .look(|txn| txn.members_after("", u64::MAX))?;
                let theft = self.expected.thefts.iter_mut().find(|it| it.machine == Some(thief))?;
                theft.revoked.extend(
                    all.iter()
                        .filter(|it| it.standing != Standing::Revoked)
                        .map(MemberRow::listed_key),
                );
                for row in all {
                    let selector = if row.root.is_some() {
                        Selector::Region(row.name)
                    } else {
                        Selector::Agent(row.name)
                    };
                    self.command(thief, |txn, at| {
                        members::revoke(txn, at, &selector, Ending::default(), "by a thief")
                    });
                }
            }
            Deed::Flood => self.revoke_made_up_keys(thief, MAX_DOUBTED + 1)?,
            Deed::Rotate => self.rotate_now(thief)?,
            Deed::Restore => {
                self.back_up(thief, SecretKey::generate(), KeyChange::Lost)?;
                self.restore(thief, true)?;
            }
            Deed::Claim => {
                self.back_up(thief, SecretKey::generate(), KeyChange::Lost)?;
                self.machines[thief].hours_off += 800;
                self.back_up(thief, SecretKey::generate(), KeyChange::Lost);
                self.machines[thief].hours_off -= 800;
            }
            Deed::Enroll => {
                let request = TokenRequest {
                    tier: Tier::Agent,
                    ttl: CERTIFICATE_LIFETIME,
                    uses: 1,
                    name: None,
                    approval: false,
                };
                let secret = self
                    .command(thief, |txn, at| tokens::create(txn, at, request, Default::default()));
                let parents = [thief, victim].map(|id| self.machines[id].address.into()).into();
                let settings = Settings {
                    secret,
                    parents,
                    ..self.settings(Role::Agent, "mole", self.machines[victim].name)
                };
                let mole = self.add_thief(settings, Disk::new(Role::Agent));
                self.expected.moles.insert(mole, victim);
                self.pass(Duration::from_secs(5));
                self.machines[mole].crash();
                self.machines[mole].settings.parents.remove(0);
                self.start(mole);
            }
        }
        Some(())
    }

    /// Every controller has its address back, which ends the links that went there. The other
    /// thieves go on at their own.
    pub fn stop_thieves(&mut self, must_stop: impl Fn(MachineId) -> bool) {
        for id in 0..self.machines.len() {
            self.network.borrow_mut().give_address(self.machines[id].address.into(), id);
        }
        for id in
            (0..self.machines.len()).filter(|id| self.machines[*id].is_thiefs).collect::<Vec<_>>()
        {
            self.machines[id].crash();
            if !must_stop(id) {
                self.start(id);
            }
        }
    }
}
