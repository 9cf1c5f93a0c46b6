//! Services, granted names and the root: the acts, and what the operator expects of them.

use std::collections::BTreeMap;

use meshjoin_proto::{
    control::{
        labels, members, names,
        services::{self, ServiceRequest},
    },
    identity::{Blob, KeyId, Label, Role, Time},
    trust::Leaf,
    wire::ServiceHolder,
};

use crate::{expectations::Memory, machine::label, network::MachineId, story::Name, world::World};

pub const SERVICE: Name = "db";
pub const FURTHER_NAME: &str = "example.com";

#[derive(Default)]
pub struct Naming {
    /// By controller and key: the last word on whether it holds the service.
    pub holders: BTreeMap<(MachineId, KeyId), Word>,
    /// The same for the grant, by global and region.
    pub grants: BTreeMap<(MachineId, MachineId), Word>,
    /// Every certificate of the service that a machine has had, with the agent's key.
    pub leaves: Vec<(KeyId, Leaf)>,
    /// The delegations that a region's members presented when that global withdrew it.
    pub withdrawn: Vec<(MachineId, MachineId, Blob)>,
}

#[derive(Clone, Copy)]
pub struct Word {
    pub is_ended: bool,
    pub memory: Memory,
    /// The date that the statement gave it.
    pub since: Time,
}

impl Naming {
    pub fn doubt(&mut self, controller: MachineId, memory: Memory) {
        let holders =
            self.holders.iter_mut().filter(|((at, _), _)| *at == controller).map(|(_, it)| it);
        let grants =
            self.grants.iter_mut().filter(|((at, _), _)| *at == controller).map(|(_, it)| it);
        holders.chain(grants).for_each(|it| it.memory = it.memory.max(memory));
    }
}

impl World {
    fn word(&self, controller: MachineId, is_ended: bool, since: Option<Time>) -> Option<Word> {
        let memory = if self.expected.is_unaware(controller) { Memory::Void } else { Memory::Sure };
        Some(Word { is_ended, memory, since: since? })
    }

    /// Creates the service, or changes it.
    fn put_service(&mut self, id: MachineId, request: &ServiceRequest) -> Option<()> {
        let is_new = self.authority(id)?.facts().naming.service(&label(SERVICE)).is_none();
        self.command(id, |txn, at| services::put(txn, at, &label(SERVICE), request, is_new))?;
        self.edited(id);
        Some(())
    }

    /// The operator has gone by what `service list` showed, which may have lacked lost history.
    fn edited(&mut self, id: MachineId) {
        let words = self
            .expected
            .naming
            .holders
            .iter_mut()
            .filter(|((at, _), it)| *at == id && it.memory != Memory::Sure);
        words.for_each(|(_, it)| it.memory = Memory::Void);
    }

    pub fn serve(&mut self, machine: Name, is_ended: bool) -> Option<()> {
        let ((id, name), mut request) = (self.place_of(machine)?, ServiceRequest::default());
        self.changing_holders(id, |world, before| {
            if is_ended && before.iter().all(|it| it.name == name) {
                world.command(id, |txn, at| services::delete(txn, at, &label(SERVICE)))?;
                world.edited(id);
                return Some(());
            }
            *(if is_ended { &mut request.remove } else { &mut request.add }) = vec![name];
            world.put_service(id, &request)
        })
    }

    /// Only for a linked member, since one that waits would get the service later.
    pub fn label(&mut self, machine: Name, is_ended: bool) -> Option<()> {
        let ((id, name), mut request) = (self.place_of(machine)?, ServiceRequest::default());
        let key = self.machines[self.find(machine)?].disk.key.id();
        self.machines[id].process.as_ref()?.online().get(&key)?;
        let (change, selector) =
            (if is_ended { "role-" } else { "role=db" }.parse().ok()?, "role=db".parse().ok());
        request.labels = selector;
        self.changing_holders(id, |world, _| {
            if world
                .authority(id)?
                .facts()
                .naming
                .service(&label(SERVICE))
                .is_none_or(|it| it.labels.is_empty())
            {
                world.put_service(id, &request)?;
            }
            world.edited(id);
            world.command(id, |txn, at| labels::change(txn, at, &name, &[change]));
            Some(())
        })
    }

    /// It may get the service by its labels.
    pub fn approve(&mut self, id: MachineId, name: &Label) -> Option<()> {
        let mut is_done = None;
        self.changing_holders(id, |world, _| {
            let (key, has_waited) = world.command(id, |txn, at| members::approve(txn, at, name))?;
            if has_waited {
                world.expected.approve(id, key);
            }
            is_done = Some(());
            world
                .authority(id)?
                .facts()
                .naming
                .service(&label(SERVICE))
                .filter(|it| !it.labels.is_empty())
                .map(drop)
        });
        is_done
    }

    /// What `service list` shows after the change is the operator's word.
    fn changing_holders(
        &mut self,
        id: MachineId,
        change: impl FnOnce(&mut Self, &[ServiceHolder]) -> Option<()>,
    ) -> Option<()> {
        let holders = |world: &Self| {
            world
                .authority(id)
                .and_then(|it| it.facts().naming.service(&label(SERVICE)))
                .map(|it| it.holders.clone())
                .unwrap_or_default()
        };
        let before = holders(self);
        change(self, &before)?;
        let (after, since) =
            (holders(self), self.authority(id)?.facts().naming.services.first().map(|it| it.since));
        for holder in
            before.iter().chain(&after).filter(|it| before.contains(it) != after.contains(it))
        {
            let word = self.word(id, !after.iter().any(|it| it.id == holder.id), since)?;
            self.expected.naming.holders.extend(holder.id.map(|key| ((id, key), word)));
        }
        self.check_services_on(id, true);
        Some(())
    }

    pub fn grant(&mut self, region: Name, is_ended: bool) -> Option<()> {
        let (id, patterns) = (self.find(region)?, [FURTHER_NAME.parse().ok()?]);
        if !is_ended {
            self.command(id, |txn, at| names::change(txn, at, None, &patterns, false))?;
            let mut request = ServiceRequest::default();
            request.dns = Some(vec![FURTHER_NAME.parse().ok()?]);
            self.changing_holders(id, |world, _| world.put_service(id, &request));
        }
        let global = self
            .parents_of(id)
            .pop()
            .filter(|_| self.machines[id].settings.role == Role::Region)?;
        self.command(global, |txn, at| {
            names::change(txn, at, Some(&label(region)), &patterns, is_ended)
        })?;
        let root = self.machines[id].stored().home()?.root();
        let since = self
            .authority(global)?
            .facts()
            .naming
            .permits
            .iter()
            .find(|it| it.root == root)
            .map(|it| it.since);
        let word = self.word(global, is_ended, since)?;
        self.expected.naming.grants.insert((global, id), word);
        Some(())
    }

    /// What the region's controller presents after its leaf.
    pub fn delegation_of(&self, id: MachineId) -> Option<Blob> {
        let stored = self.machines[id].stored();
        stored.bundle.as_ref()?.chain(stored.leaf.as_ref()?).delegation
    }

    pub fn note_withdrawal(&mut self, global: MachineId, id: MachineId, chain: Option<Blob>) {
        let is_sure = !self.expected.is_unaware(global);
        self.expected.naming.withdrawn.extend(chain.filter(|_| is_sure).map(|it| (global, id, it)));
    }
}
