//! Operators and tokens that replace a member: the acts, and what must hold of them.

use std::collections::BTreeMap;

use meshjoin_proto::{
    control::{
        OperatorError,
        commands::Command,
        members::Ending,
        operators::{Origin, Remote},
        tokens::{self, TokenRequest},
    },
    identity::{GlobalMay, KeyId, Label, OperatorRole, SecretId, Tier},
    ledger::TokenGrants,
    wire::{Relayed, Revocation},
};

use crate::{
    expectations::Memory,
    machine::{CERTIFICATE_LIFETIME, label},
    network::MachineId,
    oracles::Oracle,
    story::Name,
    world::World,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Invitation {
    Admin,
    Viewer,
    Successor(Name),
}

#[derive(Default)]
pub struct Operators {
    invitations: BTreeMap<SecretId, (MachineId, Invitation)>,
    /// Each token that an operator has made: where, and that operator's controller and key.
    made: Vec<(MachineId, SecretId, (MachineId, KeyId))>,
    commands: u128,
}

fn request(name: Option<Label>) -> TokenRequest {
    TokenRequest {
        tier: Tier::Agent,
        ttl: 2 * CERTIFICATE_LIFETIME,
        uses: 1,
        name,
        approval: false,
    }
}

impl World {
    pub fn invite(&mut self, region: Name, invitation: Invitation) -> Option<()> {
        let (id, mut grants, mut name) = (self.find(region)?, TokenGrants::default(), None);
        match invitation {
            Invitation::Admin => grants.operator = Some(OperatorRole::Admin),
            Invitation::Viewer => grants.operator = Some(OperatorRole::Viewer),
            Invitation::Successor(of) => (grants.replace, name) = (true, Some(label(of))),
        }
        let token = self.command(id, |txn, at| tokens::create(txn, at, request(name), grants))?;
        self.expected.made(id, &token, Some(1), false);
        self.expected.operators.invitations.insert(token.key.id(Tier::Agent), (id, invitation));
        self.expected.last_token.insert(id, token);
        Some(())
    }

    /// A key is about to be entered as a member. If its token replaces, the name's other holders are revoked.
    pub fn expect_succession(
        &mut self,
        controller: MachineId,
        key: KeyId,
        secret: Option<SecretId>,
    ) {
        let invitation = secret.and_then(|it| self.expected.operators.invitations.get(&it));
        let Some(&(_, Invitation::Successor(name))) =
            invitation.filter(|_| !self.expected.members.contains_key(&(controller, key)))
        else {
            return;
        };
        let Some(revoked) = self.authority(controller).map(|it| it.statement().clone()) else {
            return;
        };
        let holders = self.expected.members.iter().filter(|((at, _), it)| {
            *at == controller && it.name == label(name) && it.revoked.is_none()
        });
        let holders: Vec<_> = holders.map(|((_, key), _)| *key).collect();
        // With no key, it is whoever had the name in lost history.
        let lost = revoked.facts().names.iter().any(|it| it.name == label(name)).then_some(None);
        for id in holders.into_iter().filter(|it| revoked.has_revoked(*it)).map(Some).chain(lost) {
            let done = Revocation { id, secret_is_live: true, secret_is_suspended: false };
            self.confirm_revocation(
                controller,
                &label(name),
                Ending { free_name: true, keep_secret: true },
                done,
            );
        }
    }

    fn is_admin(&self, controller: MachineId, key: KeyId) -> bool {
        let mut invitations = self.expected.operators.invitations.iter();
        invitations.any(|(id, it)| {
            *it == (controller, Invitation::Admin) && self.expected.secrets[id].users.contains(&key)
        })
    }

    fn is_surely_revoked(&self, member: (MachineId, KeyId)) -> bool {
        self.expected
            .members
            .get(&member)
            .and_then(|it| it.revoked)
            .is_some_and(|it| it.0 == Memory::Sure)
    }

    fn live_tokens(&mut self, id: MachineId) -> Option<Vec<SecretId>> {
        let all = self.command(id, |txn, at| tokens::list(txn, at).map(Ok))?;
        Some(all.into_iter().filter(|it| it.is_live).map(|it| it.id).collect())
    }

    /// The machine needs no link: its key may be a thief's, on one that has yet to close.
    pub fn operate(&mut self, machine: Name, region: Option<Name>) -> Option<()> {
        let ((home, _), own) = (self.place_of(machine)?, self.find(machine)?);
        let (key, place) =
            (self.machines[own].disk.key.id(), region.map_or(Some(home), |it| self.find(it))?);
        if place != home && self.parents_of(place) != [home] {
            return None;
        }
        self.expected.operators.commands += 1;
        let (id, command) = (
            self.expected.operators.commands.to_be_bytes(),
            Command::TokenCreate { request: request(None), grants: TokenGrants::default() },
        );
        let (mut remote, before) =
            (Remote::new(Origin::Agent(key), id, &command), self.live_tokens(place)?);
        let actor = match self.try_command(home, |txn, at| remote.authorise(txn, at))? {
            Ok(actor) => actor,
            Err(error) => return self.check_refused_command(own, home, &error),
        };
        if place != home {
            remote = Remote::new(
                Origin::Global(Relayed { by: actor.name.node.clone(), key: actor.key }),
                id,
                &command,
            );
        }
        let ask = |world: &mut Self| {
            world.command(place, |txn, at| {
                remote.change(txn, at, |txn| {
                    let made = tokens::create(txn, at, request(None), TokenGrants::default())?
                        .map(|it| it.key.id(Tier::Agent));
                    made.iter().try_for_each(|id| actor.hand_out(txn, at, *id)).map(|()| made)
                })
            })
        };
        let (first, second) = (ask(self)?, ask(self));
        let may = self.is_admin(home, key)
            && !self.is_surely_revoked((home, key))
            && (place == home || self.machines[place].global_may() == GlobalMay::Manage);
        if !may {
            self.fail(Oracle::OnlyAdminsCommand, format!("{machine} has made a token"));
        } else if second != Some(first) || self.live_tokens(place)?.len() != before.len() + 1 {
            self.fail(
                Oracle::CommandsTakeEffectOnce,
                format!("the second try of {machine} has made another token"),
            );
        }
        self.expected.operators.made.push((place, first, (home, key)));
        Some(())
    }

    /// An admin stays one through a restore, unless only a CA that may be stolen can say so.
    fn check_refused_command(
        &mut self,
        machine: MachineId,
        home: MachineId,
        error: &OperatorError,
    ) -> Option<()> {
        let (key, expected) = (self.machines[machine].disk.key.id(), &self.expected);
        let is_doubted = expected.thefts.iter().any(|it| it.victim == home)
            || expected.rotated_at.contains_key(&home)
            || self.authority(home)?.facts().believed_from.is_some();
        let is_linked = self.machines[home].process.as_ref()?.online().contains(&key);
        if is_linked
            && self.is_admin(home, key)
            && !is_doubted
            && !expected.is_unaware(home)
            && expected.members.get(&(home, key))?.revoked.is_none()
        {
            self.fail(
                Oracle::AdminsStay,
                format!("{} is told: {error}", self.machines[machine].name),
            );
        }
        None
    }

    /// Once the faults have stopped, no token of a revoked operator is live.
    pub fn check_operators_tokens(&mut self) {
        for (place, token, (home, key)) in std::mem::take(&mut self.expected.operators.made) {
            let has_heard = self.machines[place]
                .stored()
                .held(&label(self.machines[home].name))
                .is_some_and(|it| it.statement.has_revoked(key));
            if self.is_surely_revoked((home, key))
                && has_heard
                && self.live_tokens(place).is_some_and(|it| it.contains(&token))
            {
                self.fail(
                    Oracle::OnlyAdminsCommand,
                    format!("a revoked admin's token is live on {}", self.machines[place].name),
                );
            }
        }
    }
}
