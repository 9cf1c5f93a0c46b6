//! Carries out acts, through the decisions that the commands use.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use meshjoin_controller::ledger::transact;
use meshjoin_proto::{
    control::{
        Inputs, OperatorError,
        members::{self, Selector},
        orders, recovery,
        tokens::{self, TokenRequest},
        upkeep::Chore,
    },
    identity::{Blob, FullName, HostPort, Label, Role, Secret, Tier},
    ledger::{Backup, Decision, Txn},
    mail::Mailbox,
    wire::MessageId,
};

use crate::{
    expectations::{SentLetter, Theft},
    machine::{CERTIFICATE_LIFETIME, Disk, Machine, Settings, label},
    network::MachineId,
    process::ControllerParts,
    story::{Act, Name, Ticket},
    world::World,
};

impl World {
    pub fn perform(&mut self, act: Act) -> Option<()> {
        match act {
            Act::FoundGlobal { region } => {
                let globals = self
                    .machines
                    .iter()
                    .filter(|it| it.settings.role == Role::Global && !it.is_thiefs);
                let (secret, parents) = (
                    Some(self.expected.peers_secret.clone()),
                    globals.map(|it| it.address.into()).collect(),
                );
                self.add(
                    region,
                    Settings { secret, parents, ..self.settings(Role::Global, "c1", region) },
                );
            }
            Act::FoundRegion { region, parent, forgets, shares_secret } => {
                let agent_secret = shares_secret.then(|| self.expected.shared_secret.clone());
                let (secret, parents) = parent.and_then(|it| self.way_to_global(it)).unzip();
                self.add(
                    region,
                    Settings {
                        secret,
                        parents: parents.unwrap_or_default(),
                        forgets,
                        agent_secret,
                        ..self.settings(Role::Region, "c1", region)
                    },
                );
            }
            Act::Join { machine, name, region, with, roams } => {
                self.join(machine, name, region, with, roams)?
            }
            Act::CreateToken { region, uses, approval } => {
                let request = TokenRequest {
                    tier: Tier::Agent,
                    ttl: 2 * CERTIFICATE_LIFETIME,
                    uses,
                    name: None,
                    approval,
                };
                let id = self.find(region)?;
                let token = self.command(id, |txn, at| tokens::create(txn, at, request))?;
                self.expected.made(id, &token, Some(uses), approval);
                self.expected.last_token.insert(id, token);
            }
            Act::RevokeToken { region } => {
                let id = self.find(region)?;
                let token = self.expected.last_token.get(&id)?.key.id(Tier::Agent);
                self.command(id, |txn, at| tokens::revoke(txn, at, token))?;
                self.expected.secrets.get_mut(&token)?.is_ended = true;
            }
            Act::RotateSecret { region } => {
                let id = self.find(region)?;
                let former = self.standing_secret(id, Tier::Agent)?;
                let new = self.command(id, |txn, at| tokens::rotate(txn, at, Tier::Agent))?;
                self.expected.made(id, &new, None, false);
                let ended = self.expected.secrets.get_mut(&former.key.id(Tier::Agent))?;
                (ended.is_ended, ended.successor) = (true, Some(new.key.id(Tier::Agent)));
                self.expected.former_secret.insert(id, former);
            }
            Act::Approve { machine } => {
                let (id, name) = self.place_of(machine)?;
                let (key, _) = self.command(id, |txn, at| members::approve(txn, at, &name))?;
                self.expected.approved.insert(key);
            }
            Act::Revoke { machine, from_global: true }
                if let Some((global, agent)) = self.global_above(machine) =>
            {
                let order = self.command(global, |txn, at| orders::give(txn, at, &agent, false))?;
                self.on(global, |process, io| {
                    process.pass_on(order.clone(), orders::question(&order), io.now.instant)
                });
            }
            Act::Revoke { machine, .. } => self.revoke(machine, false)?,
            Act::Forget { machine } => self.revoke(machine, true)?,
            Act::Withdraw { global, region } => {
                let (global, id, selector) =
                    (self.find(global)?, self.find(region)?, Selector::Region(label(region)));
                self.command(global, |txn, at| {
                    members::revoke(txn, at, &selector, false, "by the operator")
                })?;
                self.expected.withdrawn.insert((global, id));
            }
            Act::RotateCa { region, at_once } => {
                let id = self.find(region)?;
                let rotation = self.command(id, |txn, at| members::rotate_ca(txn, at, at_once))?;
                self.on(id, |process, io| process.carry_out(Chore::KeepTrustCurrent, io));
                for theft in self.expected.thefts.iter_mut().filter(|it| it.victim == id && at_once)
                {
                    theft.answered_with.get_or_insert(rotation.ca);
                }
            }
            Act::Backup { region } => {
                let (id, key) = (self.find(region)?, self.expected.backup_key.clone());
                let (backup, newest_ca) =
                    self.command(id, |txn, at| recovery::take_backup(txn, at).map(Ok))?;
                self.machines[id].backup = Some(backup.seal(&key));
                self.command(id, |txn, at| {
                    recovery::note_backup(txn, at, newest_ca, backup.taken_at).map(Ok)
                })?;
            }
            Act::Restore { region } => {
                let id = self.find(region)?;
                let backup =
                    Backup::open(self.machines[id].backup.as_ref()?, &self.expected.backup_key)
                        .expect("a backup opens");
                let disk = Disk {
                    key: backup.key.clone(),
                    stored: backup.record.clone().into(),
                    ..Disk::new(Role::Region)
                };
                transact(&mut *disk.ledger.as_ref()?.borrow_mut(), |txn| {
                    recovery::restore(txn, &backup, self.time())
                })
                .expect("a backup restores");
                self.replace_disk(id, disk);
            }
            Act::Move { region, global } => {
                let (id, (secret, parents)) = (self.find(region)?, self.way_to_global(global)?);
                let machine =
                    Some(&mut self.machines[id]).filter(|it| it.settings.parents != parents)?;
                machine.crash();
                Arc::make_mut(&mut machine.disk.stored).leave_parents();
                (machine.settings.secret, machine.settings.parents) = (Some(secret), parents);
                self.expected.has_lost_mail = true;
                self.start(id);
            }
            Act::Wipe { machine, name } => {
                let id = self.find(machine)?;
                (self.machines[id].settings.name, self.machines[id].snapshot) = (name, None);
                self.replace_disk(id, Disk::new(Role::Agent));
            }
            Act::Send { region, machine } => {
                let (from, (to, node)) = (self.find(region)?, self.place_of(machine)?);
                self.send(from, FullName { node, region: label(self.machines[to].name) }, false);
            }
            Act::Crash { machine } => self.find(machine).map(|id| self.machines[id].crash())?,
            Act::Start { machine } => self.start(self.find(machine)?),
            Act::Restart { machine } => self
                .perform(Act::Crash { machine })
                .and_then(|()| self.perform(Act::Start { machine }))?,
            Act::Snapshot { machine } => self
                .find(machine)
                .map(|id| self.machines[id].snapshot = Some(self.machines[id].copy_disk()))?,
            Act::Revert { machine } => {
                let id = self.find(machine)?;
                self.replace_disk(id, self.machines[id].snapshot.as_ref()?.copy());
            }
            Act::CutOff { machine } => {
                _ = self.network.borrow_mut().cut_off.insert(self.find(machine)?)
            }
            Act::Reconnect { machine } => {
                _ = self.network.borrow_mut().cut_off.remove(&self.find(machine)?)
            }
            Act::Weather { longest_delay_ms, loss } => {
                let mut network = self.network.borrow_mut();
                (network.longest_delay, network.loss) =
                    (Duration::from_millis(longest_delay_ms), loss);
            }
            Act::SetClock { machine, hours_off } => {
                self.find(machine).map(|id| self.machines[id].hours_off = hours_off)?
            }
            Act::CopyDisk { machine } => {
                let victim = self.find(machine)?;
                let (disk, settings) =
                    (self.machines[victim].copy_disk(), self.machines[victim].settings.clone());
                match settings.role {
                    Role::Agent => _ = self.add_thief(settings, disk),
                    _ => self.expected.thefts.push(Theft { victim, disk, answered_with: None }),
                }
            }
            Act::Impersonate { region } => {
                let victim = self.find(region)?;
                let settings = Settings {
                    parents: Vec::new(),
                    secret: None,
                    agent_secret: self.standing_secret(victim, Tier::Agent).map(|it| it.key),
                    ..self.machines[victim].settings.clone()
                };
                let copy = self
                    .expected
                    .thefts
                    .iter()
                    .rfind(|it| it.victim == victim)
                    .map(|it| it.disk.copy());
                let thief =
                    self.add_thief(settings, copy.unwrap_or_else(|| Disk::new(Role::Region)));
                self.network
                    .borrow_mut()
                    .addresses
                    .insert(self.machines[victim].address.into(), thief);
                self.perform(Act::Restart { machine: region })?;
            }
            Act::StopThieves => {
                for (id, machine) in self.machines.iter_mut().enumerate() {
                    if machine.is_thiefs {
                        machine.crash();
                    }
                    self.network.borrow_mut().addresses.insert(machine.address.into(), id);
                }
            }
            Act::Wait { hours } => self.sleep_through(Duration::from_secs(3600) * hours),
            Act::Hurry { .. } => {}
        }
        Some(())
    }

    /// As an operator runs one. `None` if the controller is down, or says no.
    fn command<T>(
        &mut self,
        id: MachineId,
        decision: impl FnOnce(&mut Txn, &Inputs) -> Decision<T, OperatorError>,
    ) -> Option<T> {
        self.try_command(id, decision)?.ok()
    }

    fn try_command<T>(
        &mut self,
        id: MachineId,
        decision: impl FnOnce(&mut Txn, &Inputs) -> Decision<T, OperatorError>,
    ) -> Option<Result<T, OperatorError>> {
        self.on(id, |process, io| process.decide(io, decision).ok())?
    }

    fn settings(&self, role: Role, name: Name, region: Name) -> Settings {
        Settings {
            role,
            name,
            region,
            trust: self.trust,
            secret: None,
            parents: Vec::new(),
            roams: false,
            forgets: false,
            agent_secret: None,
            ca_lifetime: self.ca_lifetime,
        }
    }

    fn add(&mut self, name: Name, settings: Settings) {
        if self.find(name).is_none() {
            self.add_machine(name, Disk::new(settings.role), settings, false);
        }
    }

    fn add_thief(&mut self, settings: Settings, disk: Disk) -> MachineId {
        self.add_machine("a thief", disk, settings, true)
    }

    fn add_machine(
        &mut self,
        name: Name,
        disk: Disk,
        settings: Settings,
        is_thiefs: bool,
    ) -> MachineId {
        let id = self.machines.len();
        let address = SocketAddr::from(([10, 0, 0, id as u8], 32005));
        self.network.borrow_mut().addresses.insert(address.into(), id);
        self.machines.push(Machine {
            name,
            address,
            settings,
            disk,
            process: None,
            hours_off: 0,
            is_thiefs,
            snapshot: None,
            backup: None,
        });
        self.start(id);
        id
    }

    fn replace_disk(&mut self, id: MachineId, disk: Disk) {
        self.machines[id].crash();
        self.machines[id].disk = disk;
        if self.machines[id].settings.role.is_controller() {
            self.forget_the_unwitnessed(id);
        }
        self.start(id);
    }

    /// `token show`
    fn standing_secret(&mut self, id: MachineId, tier: Tier) -> Option<Secret> {
        let ControllerParts { view, config, .. } =
            self.machines[id].process.as_ref()?.controller.as_ref()?;
        let secret = tokens::standing(view, config, tier).ok()?;
        self.expected.made(id, &secret, None, false);
        Some(secret)
    }

    fn way_to_global(&mut self, global: Name) -> Option<(Secret, Vec<HostPort>)> {
        let id = self.find(global)?;
        Some((self.standing_secret(id, Tier::Region)?, vec![self.machines[id].address.into()]))
    }

    fn join(
        &mut self,
        machine: Name,
        name: Name,
        region: Name,
        with: Ticket,
        roams: bool,
    ) -> Option<()> {
        let id = self.find(region)?;
        let secret = match with {
            Ticket::Standing => self.standing_secret(id, Tier::Agent)?,
            Ticket::Former => self.expected.former_secret.get(&id)?.clone(),
            Ticket::Token => self.expected.last_token.get(&id)?.clone(),
            Ticket::Guess => Secret::generate(),
        };
        let is_parent = |(other, it): &(MachineId, &Machine)| {
            *other == id || (roams && it.settings.role.is_controller() && !it.is_thiefs)
        };
        let parents = self
            .machines
            .iter()
            .enumerate()
            .filter(is_parent)
            .map(|(_, it)| it.address.into())
            .collect();

        self.add(
            machine,
            Settings {
                secret: Some(secret),
                parents,
                roams,
                ..self.settings(Role::Agent, name, region)
            },
        );
        Some(())
    }

    /// An agent's controller, and its name there.
    fn place_of(&self, machine: Name) -> Option<(MachineId, Label)> {
        let machine = &self.machines[self.find(machine)?];
        let region =
            machine.stored().home().map_or(label(machine.settings.region), |it| it.region.clone());
        Some((self.controller_of(&region)?, label(machine.settings.name)))
    }

    fn global_above(&self, machine: Name) -> Option<(MachineId, FullName)> {
        let (id, node) = self.place_of(machine)?;
        let region = Some(&self.machines[id]).filter(|it| it.settings.role == Role::Region)?;
        Some((
            self.controller_of(&region.stored().parents.first()?.region)?,
            FullName { node, region: label(region.name) },
        ))
    }

    fn revoke(&mut self, machine: Name, free_name: bool) -> Option<()> {
        let ((id, name), key) =
            (self.place_of(machine)?, self.machines[self.find(machine)?].disk.key.id());
        let selector = Selector::Agent { name, spare_newer_than: None };
        match self.try_command(id, |txn, at| {
            members::revoke(txn, at, &selector, free_name, "by the operator")
        })? {
            Ok(done) => self.confirm_revocation(id, done.id, !free_name),
            Err(error) => self.check_refused_revocation(id, key, &error),
        }
        Some(())
    }

    /// From a controller.
    pub fn send(&mut self, from: MachineId, to: FullName, must_arrive: bool) {
        let (id, sender, recipient) =
            (MessageId::new(self.time()), Mailbox::Controller(label("c1")), to.clone());
        let sent = self.on(from, |process, io| {
            process.with_mail(io, |mail| mail.post(&sender, id, recipient, Blob::default()))
        });
        if must_arrive || matches!(sent, Some(Ok(Ok(())))) {
            self.expected.letters.push(SentLetter { id, from, to, must_arrive });
        }
    }
}
