//! The promises and the rules of recovery, as an operator would check them.

mod progress;
mod safety;
mod services;
mod thefts;

use std::{collections::BTreeSet, sync::Arc};

use meshjoin_proto::{
    identity::{PublicKey, Role, Time},
    state::NodeState,
    trust::{Authority, Issuer, Leaf, Statement},
    wire::Anchor,
};
use x509_parser::prelude::{CertificateRevocationList, FromDer, X509Certificate};

pub use self::safety::MAX_UPDATE;
use crate::{expectations::Memory, machine::label, network::MachineId, world::World};

/// `docs/simulator.md` says which promise or rule each stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Oracle {
    /// An agent is admitted only with a secret that was made, not ended and not spent, and only
    /// after any approval that this needs.
    OnlyLiveSecretsAdmit,
    SecretStaysOffTheWire,
    /// No member and no pinned joiner takes a stranger for its parent.
    ParentIsGenuine,
    /// Two keys never have valid certificates for one name.
    OneKeyForAName,
    /// `revoke` works for whoever was admitted.
    RevokeWorks,
    /// A region that a global has withdrawn is trusted nowhere in its mesh.
    WithdrawalHolds,
    /// Only its own region removes a replica, which then has no link.
    ReplicasAreTheRegions,
    /// Mail passes between all regions of a mesh, and what was confirmed arrives once or comes back.
    MailArrives,
    /// A member that was never revoked gets back in, and has a certificate that verifies.
    MembersReturn,
    /// It does so after a restore too, without `approve` unless the manual names a reason.
    OneBackupIsEnough,
    /// After `restore --stolen`, a node that knew the recovery key follows the restore.
    BackupBeatsDisk,
    /// Once `revoke` has confirmed, no certificate of that member verifies, and it has no link.
    RevocationIsTrue,
    /// A member, a secret or a region that was ended stays so, once a node that has heard is back.
    EndedStaysEnded,
    /// A controller that has stepped back mends that or stops, and no other stops.
    LossIsNoticed,
    /// After `ca rotate --now`, a copy of the controller's disk is worth nothing to a node that has heard.
    StolenDiskIsWorthless,
    /// A copy of `certs_dir` has a key of its own, and is no membership and no parent.
    CertsAreOnlyCerts,
    /// Revocations age out of the statement, and travel as differences.
    RevocationStaysCheap,
    /// A device that was revoked as stolen does not get in again unattended.
    OneCommandIsEnough,
    /// A service's certificates are those of the members that the operator has given it, and of no others.
    ServicesAreTheOperators,
    /// Another region's anchors have a further name exactly while its global grants that.
    AnchorsAreAsGranted,
    /// A root that the node holds leads to its leaf, by a delegation that is valid and not revoked.
    RootLeadsToMembers,
    /// A member believes the JWT-SVIDs of its region.
    TokensVerify,
    /// Only an admin that is not revoked has a change made, and in a region below only with `manage`. Its tokens end with it.
    OnlyAdminsCommand,
    /// A linked admin is still one, also after a restore.
    AdminsStay,
    CommandsTakeEffectOnce,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Violation {
    pub oracle: Oracle,
    pub detail: String,
}

/// Whether a program such as nginx accepts the leaf, given a node's `bundle.pem` and `crl.pem`.
pub fn verifies(leaf: &Leaf, state: &NodeState, now: Time) -> bool {
    let (region, bundle) = (&leaf.identity.region, state.bundle.as_ref());
    let Some(held) = state
        .held(region)
        .filter(|_| leaf.check_dates(now).is_ok() && bundle.is_some_and(|it| it.trusts(region)))
    else {
        return false;
    };
    let vouches = |anchor: &Anchor| {
        let (Ok((_, ca)), Some(Ok((_, crl)))) = (
            X509Certificate::from_der(&anchor.certificate),
            anchor.crl.as_deref().map(CertificateRevocationList::from_der),
        ) else {
            return false;
        };
        let (Ok((_, own)), key) =
            (X509Certificate::from_der(&leaf.der), PublicKey::from_spki(ca.public_key().raw))
        else {
            return false;
        };
        own.issuer() == ca.subject()
            && !crl.iter_revoked_certificates().any(|it| it.raw_serial() == leaf.serial.0)
            && key.is_ok_and(|key| leaf.is_signed_by(key))
    };
    match leaf.issuer {
        Issuer::Itself => {
            state.pins().contains(&leaf.der)
                || held.statement.anchors.iter().any(|it| it.certificate == leaf.der)
        }
        Issuer::Ca(_) => held.statement.anchors.iter().any(vouches),
    }
}

impl World {
    pub fn state(&self, id: MachineId) -> Option<Arc<NodeState>> {
        Some(self.machines[id].process.as_ref()?.state.clone())
    }

    /// Only to see what `status` would say.
    pub fn authority(&self, id: MachineId) -> Option<&Authority> {
        Some(&self.machines[id].process.as_ref()?.controller.as_ref()?.view.authority)
    }

    pub fn honest(&self) -> impl Iterator<Item = MachineId> + use<> {
        let ids = self
            .machines
            .iter()
            .enumerate()
            .filter(|(_, it)| !it.is_thiefs && !it.is_gone)
            .map(|(id, _)| id);
        ids.collect::<Vec<_>>().into_iter()
    }

    /// One for each region.
    pub fn controllers(&self) -> Vec<MachineId> {
        self.honest()
            .filter(|id| {
                self.machines[*id].settings.role.is_controller() && !self.machines[*id].is_replica()
            })
            .collect()
    }

    pub fn parents_of(&self, id: MachineId) -> Vec<MachineId> {
        self.machines[id]
            .stored()
            .parents
            .iter()
            .filter_map(|it| self.controller_of(&it.region))
            .collect()
    }

    fn has_link(&self, id: MachineId) -> bool {
        let is_global = self.machines[id].settings.role == Role::Global;
        self.machines[id]
            .process
            .as_ref()
            .is_some_and(|it| it.neighbours().any(|(_, has_dialled)| has_dialled || is_global))
    }

    /// The controllers that the operator has connected with this one, and not withdrawn.
    fn mesh_of(&self, start: MachineId) -> BTreeSet<MachineId> {
        let is_out = |id| self.expected.is_withdrawn(id);
        let has_joined = |child: MachineId, parent: MachineId| {
            self.machines[child].stored().parent(&label(self.machines[parent].name)).is_some()
        };
        let (mut mesh, mut open) = (BTreeSet::from([start]), vec![start]);
        while let Some(id) = open.pop().filter(|_| !is_out(start)) {
            let controllers = self.controllers().into_iter().filter(|it| !is_out(*it));
            open.extend(controllers.filter(|other| {
                (has_joined(id, *other) || has_joined(*other, id)) && mesh.insert(*other)
            }));
        }
        mesh
    }

    /// The statements of this controller's region that the linked nodes of its mesh hold, or held at its last loss.
    fn heard_of(&self, controller: MachineId) -> Vec<Statement> {
        let (mesh, region) = (self.mesh_of(controller), label(self.machines[controller].name));
        let lost = self.expected.losses.get(&controller);
        let is_there = |id: &MachineId| {
            mesh.contains(id)
                || (self.machines[*id].settings.role == Role::Agent
                    && self.has_link(*id)
                    && self.parents_of(*id).iter().any(|it| mesh.contains(it)))
        };
        self.honest()
            .filter(is_there)
            .flat_map(|id| {
                [
                    self.machines[id].stored().held(&region).map(|it| &it.statement),
                    lost.and_then(|it| it.held.get(&id)),
                ]
            })
            .flatten()
            .cloned()
            .collect()
    }

    /// Whether something that was ended must still be. `is_in` says whether a statement has it.
    fn holds(
        &self,
        controller: MachineId,
        memory: Memory,
        is_in: impl Fn(&Statement) -> bool,
    ) -> bool {
        match memory {
            Memory::Sure => true,
            Memory::IfWitnessed => {
                !self.expected.is_unaware(controller)
                    && !self.expected.is_tainted(controller)
                    && self.heard_of(controller).iter().any(is_in)
            }
            Memory::Void => false,
        }
    }
}
