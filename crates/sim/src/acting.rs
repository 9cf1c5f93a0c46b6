//! Carries out acts, through the decisions that the commands use.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use meshjoin_proto::{
    control::{
        Inputs, OperatorError,
        members::{self, Ending, Selector},
        orders,
        recovery::KeyChange,
        rotation,
        tokens::{self, TokenRequest},
        upkeep::Chore,
    },
    identity::{Blob, FullName, HostPort, Label, Role, Secret, SecretKey, Tier, TrustMode},
    ledger::{Decision, Order, Txn},
    mail::Mailbox,
    trust::MAX_KEYS,
    wire::MessageId,
};

use crate::{
    expectations::{Loss, Memory, SentLetter},
    machine::{CERTIFICATE_LIFETIME, Disk, Machine, Settings, label},
    network::MachineId,
    operators::Invitation,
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
                let token = self
                    .command(id, |txn, at| tokens::create(txn, at, request, Default::default()))?;
                self.expected.made(id, &token, Some(uses), approval);
                self.expected.last_token.insert(id, token);
            }
            Act::RevokeToken { region } => {
                let id = self.find(region)?;
                let token = self.expected.last_token.get(&id)?.key.id(Tier::Agent);
                self.command(id, |txn, at| tokens::revoke(txn, at, token))?;
                self.expected.secrets.get_mut(&token)?.end();
            }
            Act::RotateSecret { region } => {
                let id = self.find(region)?;
                let former = self.standing_secret(id, Tier::Agent)?;
                let new = self.command(id, |txn, at| tokens::rotate(txn, at, Tier::Agent))?;
                self.expected.made(id, &new, None, false);
                self.expected.secrets.get_mut(&former.key.id(Tier::Agent))?.end();
                self.expected.former_secret.insert(id, former);
            }
            Act::Approve { machine } => {
                let (id, name) = match self.machines[self.find(machine)?].settings.role {
                    Role::Agent => self.place_of(machine)?,
                    _ => self.global_above(machine).map(|(global, it)| (global, it.region))?,
                };
                self.approve(id, &name)?;
            }
            Act::Revoke { machine, from_global: true }
                if let Some((global, agent)) = self.global_above(machine) =>
            {
                let order = self
                    .command(global, |txn, at| orders::give(txn, at, &agent, Ending::default()))?;
                self.pass_on(global, order);
            }
            Act::Revoke { machine, .. } => self.revoke(machine, false)?,
            Act::Forget { machine } => self.revoke(machine, true)?,
            Act::Withdraw { global, region } => {
                let (global, id, selector) =
                    (self.find(global)?, self.find(region)?, Selector::Region(label(region)));
                let delegation = self.delegation_of(id);
                self.command(global, |txn, at| {
                    members::revoke(txn, at, &selector, Ending::default(), "by the operator")
                })?;
                self.expected.withdrawn.insert((global, id), Memory::Sure);
                self.note_withdrawal(global, id, delegation);
                let network = self.network.borrow();
                let is_linked = self.machines[id].process.as_ref().is_some_and(|it| {
                    it.neighbours().any(|(name, _)| name.as_str() == self.machines[global].name)
                });
                if !is_linked
                    || network.loss > 0
                    || network.cut_off.contains(&id)
                    || network.cut_off.contains(&global)
                {
                    self.expected.withdrawn_while_away.insert(id);
                }
            }
            Act::RotateCa { region, at_once: false } => {
                _ = self.command(self.find(region)?, rotation::rotate)?
            }
            Act::RotateCa { region, at_once: true } => {
                let id = self.find(region)?;
                self.standing_secret(id, Tier::Agent);
                self.rotate_now(id)?;
                self.expected.overlook_moles(id);
                self.expect_fresh_start(id, false);
                self.expected.rotated_at.insert(id, self.now());
            }
            Act::Backup { region, new_key } => {
                let id = self.find(region)?;
                let old = self.machines[id].backup.as_ref().map(|(_, key)| key.clone());
                let secret = old.clone().filter(|_| !new_key).unwrap_or_else(SecretKey::generate);
                self.back_up(id, secret, old.map_or(KeyChange::None, KeyChange::From))?;
            }
            Act::Restore { region, stolen } => {
                let id = self.find(region)?;
                self.check_restorable(id)?;
                self.restore(id, stolen)?;
            }
            Act::AddReplica { region } => {
                let first = &self.machines[self.find(region)?];
                let (disk, settings) = (
                    Disk { ledger: first.disk.ledger.clone(), ..Disk::new(Role::Agent) },
                    first.settings.clone(),
                );
                if settings.trust == TrustMode::RegionalCa && self.replica_of(region).is_none() {
                    let hours_off = first.hours_off;
                    let id = self.add_machine(
                        "a replica",
                        disk,
                        Settings { name: "c2", ..settings },
                        false,
                    );
                    self.machines[id].hours_off = hours_off;
                }
            }
            Act::RevokeReplica { region, from_global: true } => {
                let (id, _) = (self.find(region)?, self.replica_of(region)?);
                let (global, replica) = (
                    self.controller_of(&self.machines[id].stored().parents.first()?.region)?,
                    FullName { node: label("c2"), region: label(region) },
                );
                let order = self.command(global, |txn, at| {
                    orders::give(txn, at, &replica, Ending::default())
                })?;
                self.pass_on(global, order);
            }
            Act::RevokeReplica { region, from_global: false } => {
                let (id, replica) = (self.find(region)?, self.replica_of(region)?);
                let (selector, ending) =
                    (Selector::Agent(label("c2")), Ending { free_name: true, keep_secret: true });
                self.command(id, |txn, at| {
                    members::revoke(txn, at, &selector, ending, "by the operator")
                })?
                .id?;
                self.expected.revoked_replicas.insert(replica);
            }
            // Direct trust runs only on SQLite.
            Act::FailOver { .. } if self.trust == TrustMode::Direct => return None,
            Act::FailOver { region } => {
                let (id, machine) = self.find(region).map(|id| (id, &self.machines[id]))?;
                let (snapshot, taken) = machine.snapshot.as_ref()?;
                machine.disk.ledger.as_ref()?.become_copy_of(snapshot.ledger.as_ref()?);
                self.expect_loss(
                    id,
                    Loss::Revert { to: snapshot.stored.home()?.order(), taken: *taken },
                );
            }
            Act::Churn { region, count } => self.churn(self.find(region)?, count, 1)?,
            Act::Purge { region } => {
                let id = self.find(region)?;
                self.revoke_made_up_keys(id, MAX_KEYS + 1)?;
                self.expected.purged_at.insert(id, self.now());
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
                self.replace_disk(id, Disk::new(Role::Agent), None);
            }
            Act::Serve { machine, is_ended } => self.serve(machine, is_ended)?,
            Act::Label { machine, is_ended } => self.label(machine, is_ended)?,
            Act::Invite { region, is_admin } => {
                self.invite(region, if is_admin { Invitation::Admin } else { Invitation::Viewer })?
            }
            Act::InviteSuccessor { region, name } => {
                self.invite(region, Invitation::Successor(name))?
            }
            Act::Operate { machine, region } => self.operate(machine, region)?,
            Act::Grant { region, is_ended } => self.grant(region, is_ended)?,
            Act::Send { region, machine } => {
                let (from, (to, node)) = (self.find(region)?, self.place_of(machine)?);
                self.send(from, FullName { node, region: label(self.machines[to].name) }, false);
            }
            Act::Crash { machine } => self.find(machine).map(|id| self.machines[id].crash())?,
            Act::Start { machine } => self.start(self.find(machine)?),
            Act::Restart { machine } => self
                .perform(Act::Crash { machine })
                .and_then(|()| self.perform(Act::Start { machine }))?,
            Act::Snapshot { machine } => self.find(machine).map(|id| {
                self.machines[id].snapshot = Some((self.machines[id].copy_disk(), self.now()))
            })?,
            Act::Revert { machine } => {
                let id = self.find(machine)?;
                let (disk, taken) = self.machines[id]
                    .snapshot
                    .as_ref()
                    .map(|(disk, taken)| (disk.copy(), *taken))?;
                let loss = disk
                    .stored
                    .home()
                    .filter(|_| disk.ledger.is_some())
                    .map(|it| Loss::Revert { to: it.order(), taken });
                self.replace_disk(id, disk, loss);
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
                self.expected.has_wrong_clock |= hours_off != 0;
                // Replicas all go by their database's clock.
                for id in [self.find(machine)?].into_iter().chain(self.replica_of(machine)) {
                    self.machines[id].hours_off = hours_off;
                }
            }
            Act::CopyDisk { machine } => self.copy_disk(self.find(machine)?),
            Act::CopyCerts { machine } => self.copy_certs(self.find(machine)?)?,
            Act::Impersonate { region } => self.impersonate(self.find(region)?),
            Act::Misuse { region, deed } => self.misuse(self.find(region)?, deed)?,
            Act::StopThieves => self.stop_thieves(|_| true),
            Act::Wait { hours } => self.sleep_through(Duration::from_secs(3600) * hours),
            Act::Hurry { .. } => {}
        }
        Some(())
    }

    /// As an operator runs one. `None` if the controller is down, or says no.
    pub fn command<T>(
        &mut self,
        id: MachineId,
        decision: impl FnOnce(&mut Txn, &Inputs) -> Decision<T, OperatorError>,
    ) -> Option<T> {
        self.try_command(id, decision)?.ok()
    }

    pub fn try_command<T>(
        &mut self,
        id: MachineId,
        decision: impl FnOnce(&mut Txn, &Inputs) -> Decision<T, OperatorError>,
    ) -> Option<Result<T, OperatorError>> {
        self.on(id, |process, io| process.decide(io, decision).ok())?
    }

    pub fn settings(&self, role: Role, name: Name, region: Name) -> Settings {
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

    pub fn add_machine(
        &mut self,
        name: Name,
        disk: Disk,
        settings: Settings,
        is_thiefs: bool,
    ) -> MachineId {
        let id = self.machines.len();
        let address = SocketAddr::from(([10, 0, 0, id as u8], 32005));
        self.network.borrow_mut().give_address(address.into(), id);
        self.machines.push(Machine {
            name,
            address,
            settings,
            disk,
            process: None,
            hours_off: 0,
            is_thiefs,
            is_gone: false,
            snapshot: None,
            backup: None,
        });
        self.start(id);
        id
    }

    pub fn replace_disk(&mut self, id: MachineId, disk: Disk, loss: Option<Loss>) {
        self.machines[id].crash();
        // Its replicas had the former ledger.
        if let Some(replica) =
            self.replica_of(self.machines[id].name).filter(|_| !self.machines[id].is_thiefs)
        {
            self.machines[replica].crash();
            self.machines[replica].is_gone = true;
        }
        self.machines[id].disk = disk;
        self.expected.forget_what_it_knew(id);
        if let Some(loss) = loss.filter(|_| !self.machines[id].is_thiefs) {
            self.expect_loss(id, loss);
        }
        self.start(id);
    }

    pub fn replica_of(&self, region: Name) -> Option<MachineId> {
        self.machines
            .iter()
            .position(|it| it.is_replica() && !it.is_gone && it.settings.region == region)
    }

    fn pass_on(&mut self, global: MachineId, order: Order) {
        self.on(global, |process, io| {
            process.pass_on(order.clone(), orders::question(&order), io.now.instant)
        });
    }

    pub fn rotate_now(&mut self, id: MachineId) -> Option<()> {
        let online = self.machines[id].process.as_ref()?.online();
        self.command(id, |txn, at| rotation::rotate_now(txn, at, &online, None))?;
        if self.expected.is_unaware(id) && !online.is_empty() {
            self.expected.rotated_unawares.insert(id);
        }
        self.on(id, |process, io| process.carry_out(Chore::KeepTrustCurrent, io)).map(drop)
    }

    /// `token show`
    pub fn standing_secret(&mut self, id: MachineId, tier: Tier) -> Option<Secret> {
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
            *other == id
                || (roams && it.settings.role.is_controller() && !it.is_thiefs && !it.is_replica())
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
    pub fn place_of(&self, machine: Name) -> Option<(MachineId, Label)> {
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
        let (selector, ending) =
            (Selector::Agent(name.clone()), Ending { free_name, keep_secret: free_name });
        match self.try_command(id, |txn, at| {
            members::revoke(txn, at, &selector, ending, "by the operator")
        })? {
            Ok(done) => self.confirm_revocation(id, &name, ending, done),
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
