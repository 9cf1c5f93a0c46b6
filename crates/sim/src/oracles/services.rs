//! What must hold of services, granted names and the root.

use meshjoin_proto::{
    identity::{Blob, Holder, KeyId, PublicKey, Role, TrustMode},
    trust::{Authority, Leaf, Statement, jwt},
    wire::Root,
};
use x509_parser::prelude::{CertificateRevocationList, FromDer, X509Certificate};

use super::{Oracle, verifies};
use crate::{
    expectations::Memory,
    machine::label,
    network::MachineId,
    services::{FURTHER_NAME, SERVICE},
    world::World,
};

/// `None` if this root has not signed the delegation, and otherwise whether its CRL lists that.
fn is_listed(delegation: &[u8], root: &Root) -> Option<bool> {
    let [own, signer] = [delegation, &root.certificate]
        .map(|der| X509Certificate::from_der(der).ok().map(|(_, it)| it));
    let (own, key) = (own?, PublicKey::from_spki(signer?.public_key().raw).ok()?);
    let (_, crl) = CertificateRevocationList::from_der(&root.crl).ok()?;
    key.signed(own.tbs_certificate.as_ref(), &own.signature_value.data)
        .then(|| crl.iter_revoked_certificates().any(|it| it.raw_serial() == own.raw_serial()))
}

impl World {
    /// A machine has a new certificate for the service.
    pub fn check_service_leaf(&mut self, id: MachineId, leaf: Leaf) {
        let (machine, key) = (&self.machines[id], self.machines[id].disk.key.id());
        let Some(issuer) = self
            .controller_of(&leaf.identity.region)
            .filter(|_| machine.settings.role == Role::Agent)
        else {
            return;
        };
        if !self.expected.naming.holders.contains_key(&(issuer, key)) {
            return self.fail(
                Oracle::ServicesAreTheOperators,
                format!("{} has a service that it was never given", machine.name),
            );
        }
        self.expected.naming.leaves.push((key, leaf));
    }

    /// Whether the controller's last word on this holder must still stand, and whether that ended it.
    fn standing_of(&self, controller: MachineId, key: KeyId) -> Option<bool> {
        let word = self.expected.naming.holders.get(&(controller, key))?;
        let is_in =
            |it: &Statement| it.facts().naming.services.iter().any(|it| it.since >= word.since);
        self.holds(controller, word.memory, is_in).then_some(word.is_ended)
    }

    /// `is_own` restricts it to the leaves that this controller has signed.
    pub fn check_services_on(&mut self, id: MachineId, is_own: bool) {
        let (Some(state), now, expected) = (self.state(id), self.time(), &self.expected) else {
            return;
        };
        let is_broken = |(key, leaf): &&(KeyId, Leaf)| {
            let Some(issuer) = self
                .controller_of(&leaf.identity.region)
                .filter(|it| !is_own || *it == self.first_controller(id))
            else {
                return false;
            };
            let is_judged = !expected.has_wrong_clock
                && expected.thefts.iter().all(|it| it.victim != issuer || it.machine.is_none());
            let revoked = expected.members.get(&(issuer, *key)).and_then(|it| it.revoked);
            // Just after a loss, the witnesses may have yet to return.
            let is_sure = expected
                .naming
                .holders
                .get(&(issuer, *key))
                .is_some_and(|it| !is_own || it.memory == Memory::Sure);
            let is_ended = || {
                (is_sure && self.standing_of(issuer, *key) == Some(true))
                    || revoked.is_some_and(|(memory, _)| memory == Memory::Sure)
            };
            is_judged && verifies(leaf, &state, now) && is_ended()
        };
        if expected.naming.leaves.iter().any(|it| is_broken(&it)) {
            self.fail(
                Oracle::ServicesAreTheOperators,
                format!("a former holder's service verifies on {}", self.machines[id].name),
            );
        }
    }

    /// For a node that is linked, or is a controller, once the faults have stopped.
    pub(super) fn check_certificates_of(&mut self, id: MachineId) {
        let Some(state) = self.state(id).filter(|_| self.trust == TrustMode::RegionalCa) else {
            return;
        };
        let Some((bundle, leaf)) = state.bundle.as_ref().zip(state.leaf.as_ref()) else { return };
        let (home, name) = (&bundle.home().statement, self.machines[id].name);
        let Some(controller) = self
            .controller_of(&home.region)
            .filter(|it| !self.expected.is_withdrawn(*it) && !self.is_linked_to_thief(id))
        else {
            return;
        };
        self.check_services_on(id, false);
        let service = state.services.get(&label(SERVICE)).map(|it| &it.credential.leaf);
        let has_service = service.is_some_and(|it| {
            it.identity.holder == Holder::Service && verifies(it, &state, self.time())
        });
        let is_allowed = home.facts().naming.services().all(|(_, it)| {
            it.beyond(&home.dns_name(), &home.facts().naming.patterns_of(home.root())).is_empty()
        });
        if self.standing_of(controller, state.key().id()) == Some(false)
            && is_allowed
            && !has_service
        {
            self.fail(
                Oracle::ServicesAreTheOperators,
                format!("{name} has no certificate for its service"),
            );
        }
        let is_valid = |der: &[u8]| {
            X509Certificate::from_der(der).is_ok_and(|(_, it)| {
                (it.validity().not_before.timestamp()..it.validity().not_after.timestamp())
                    .contains(&(self.time().seconds() as i64))
            })
        };
        let is_led = bundle.chain(leaf).delegation.is_some_and(|der| {
            is_valid(&der) && bundle.roots().iter().any(|root| is_listed(&der, root) == Some(false))
        });
        if !is_led
            && (home.parent().is_none() || self.has_link(controller))
            && !self.machines[id].is_replica()
        {
            self.fail(Oracle::RootLeadsToMembers, format!("no root leads to {name}"));
        }
        if self.authority(controller).and_then(|it| self.takes_token(id, controller, it))
            == Some(false)
        {
            self.fail(Oracle::TokensVerify, format!("{name} refuses a token of its own region"));
        }
        for (region, anchors) in
            bundle.anchors().into_iter().filter(|(region, _)| **region != home.region)
        {
            let Some(other) = self.controller_of(region).filter(|it| {
                self.machines[*it].settings.role == Role::Region && self.has_link(*it)
            }) else {
                continue;
            };
            let Some(global) =
                self.parents_of(other).pop().filter(|it| self.mesh_of(controller).contains(it))
            else {
                continue;
            };
            let is_wide = |der: &&Blob| {
                der.windows(FURTHER_NAME.len()).any(|it| it == FURTHER_NAME.as_bytes())
            };
            let is_granted = match self.expected.naming.grants.get(&(global, other)) {
                Some(word) => self
                    .holds(global, word.memory, |it| {
                        it.facts().naming.permits.iter().any(|it| it.since == word.since)
                    })
                    .then_some(!word.is_ended),
                None => Some(false),
            };
            if anchors.is_empty()
                || is_granted.is_some_and(|is_granted| anchors.iter().any(is_wide) != is_granted)
            {
                self.fail(
                    Oracle::AnchorsAreAsGranted,
                    format!("{name} has the wrong anchors for {region}"),
                );
            }
        }
    }

    /// Whether a node believes a JWT-SVID that this ledger signs for that controller's region. `None` if it can sign none.
    pub(super) fn takes_token(
        &self,
        id: MachineId,
        controller: MachineId,
        authority: &Authority,
    ) -> Option<bool> {
        let (subject, now) =
            (self.machines[controller].controller_config().ca.identity, self.time());
        let token = authority.token(&subject, &["a".into()], now).ok()?;
        Some(jwt::validate(self.state(id)?.bundle.as_ref()?, &token, "a", now).is_ok())
    }

    /// Whether no node that the global can hear from knows the CA of this delegation.
    fn have_both_lost(&self, global: MachineId, region: MachineId, delegation: &[u8]) -> bool {
        let key = X509Certificate::from_der(delegation)
            .ok()
            .and_then(|(_, it)| PublicKey::from_spki(it.public_key().raw).ok());
        let has_it = |it: &Statement| {
            it.facts().root.iter().flat_map(|it| &it.delegations).any(|it| Some(it.ca.key) == key)
        };
        let own = self.machines[region].stored().home();
        [global, region].iter().all(|it| self.expected.losses.contains_key(it))
            && own.is_some_and(|it| it.cas().all(|(_, ca)| Some(ca) != key))
            && !self.heard_of(global).iter().any(has_it)
    }

    pub(super) fn check_root_crls(&mut self) {
        for (global, region, delegation) in std::mem::take(&mut self.expected.naming.withdrawn) {
            let Some(own) = self.authority(global).map(|it| it.statement()) else { continue };
            let is_out =
                self.machines[region].stored().home().is_some_and(|it| own.has_revoked(it.root()))
                    && !self.expected.is_tainted(global);
            let is_live = X509Certificate::from_der(&delegation).is_ok_and(|(_, it)| {
                it.validity().not_after.timestamp() > self.time().seconds() as i64
            });
            let Some(root) = own.facts().root.as_ref().filter(|_| is_out && is_live) else {
                continue;
            };
            if is_listed(&delegation, root) == Some(false) {
                if self.have_both_lost(global, region, &delegation) {
                    return self.give_up("a region and its global have both lost a CA");
                }
                self.fail(
                    Oracle::WithdrawalHolds,
                    format!("the root still leads to {}", self.machines[region].name),
                );
            }
        }
    }
}
