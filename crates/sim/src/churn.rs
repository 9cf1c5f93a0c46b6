//! Agents that are on no machine, and only come and go in a ledger.

use std::time::Duration;

use meshjoin_proto::{
    control::{
        JoinRequest, Reception, ReceptionStep,
        members::{self, Ending, Selector},
    },
    gate::{Purpose, Seal},
    identity::{KeyId, Label, PrivateKey, Tier, TrustMode},
    wire::{Application, Hello, LeafKey, Peer, Request},
};

use crate::{
    machine::{CERTIFICATE_LIFETIME, label},
    network::MachineId,
    process::ControllerParts,
    story::{Act, Ticket},
    world::{PAUSE, World},
};

impl World {
    /// `batch` of them are forgotten in one transaction, as when commands come faster than syncs.
    pub fn churn(&mut self, id: MachineId, count: u32, batch: u32) -> Option<()> {
        let seal = Seal::new(self.standing_secret(id, Tier::Agent)?.key, Tier::Agent);
        for first in (0..count).step_by(batch as usize) {
            let requests: Option<Vec<_>> = (first..count.min(first + batch))
                .map(|_| self.request(id, &seal, &label("passer-by")))
                .collect();
            let (requests, ending) = (requests?, Ending { free_name: true, keep_secret: true });
            self.command(id, |txn, at| {
                for request in &requests {
                    if let Ok(grant) = request.decide(txn, at)? {
                        let selector = Selector::Agent(grant.member().name.clone());
                        members::revoke(txn, at, &selector, ending, "by the operator")?
                            .expect("it has just joined");
                    }
                }
                Ok(Ok(()))
            })?;
            self.pass(Duration::from_millis(20));
        }
        Some(())
    }

    /// They sort before every real key.
    pub fn revoke_made_up_keys(&mut self, id: MachineId, count: usize) -> Option<()> {
        self.command(id, |txn, at| {
            let authority = txn.authority_mut(at.now)?;
            for number in 0..count as u128 {
                let mut key = KeyId([0; 20]);
                key.0[4..].copy_from_slice(&number.to_be_bytes());
                authority.revoke_key(key, false, at.now);
            }
            Ok(Ok(()))
        })
    }

    pub fn request(&self, id: MachineId, seal: &Seal, name: &Label) -> Option<JoinRequest> {
        let ControllerParts { view, config, .. } =
            self.machines[id].process.as_ref()?.controller.as_ref()?;
        let (key, leaf_key, exporter) =
            (PrivateKey::generate().ok()?.public(), PrivateKey::generate().ok()?, [0; 32]);
        let application = Application {
            accept_from: Vec::new(),
            hello: Hello::own(),
            name: name.clone(),
            name_is_explicit: true,
            instance: 0,
            heartbeat_ms: 0,
            is_controller: false,
            roams: false,
            holds: None,
            voucher: None,
            leaf_key: LeafKey::prove(&leaf_key, key.id()).ok(),
            was_dismissed: false,
            replaces: None,
        };
        let mut reception =
            Reception::new(Peer { key, chain: Vec::new(), exporter }, ([10, 0, 1, 0], 0).into());
        match reception.receive(
            Request::Join(seal.request(Purpose::Join, &exporter, &application)),
            view,
            config,
        ) {
            ReceptionStep::Decide(waiting) => Some(waiting.1),
            _ => None,
        }
    }
}

/// Spreads `count` agents over a year of a small mesh, then revokes a real one and rotates the CA.
/// Returns the world, and the bytes of trust that this revocation sent an agent of another region.
pub fn year(count: u32) -> (World, usize) {
    const DAYS: u32 = 365;
    let mut world = World::new(0, TrustMode::RegionalCa);
    world.ca_lifetime = DAYS * CERTIFICATE_LIFETIME;
    let region = |region| Act::FoundRegion {
        region,
        parent: Some("hq"),
        forgets: false,
        shares_secret: false,
    };
    let join = |name, region| Act::Join {
        machine: name,
        name,
        region,
        with: Ticket::Standing,
        roams: false,
    };
    world.play(&[
        Act::FoundGlobal { region: "hq" },
        region("east"),
        region("west"),
        join("a", "east"),
        join("b", "east"),
        join("c", "west"),
    ]);
    let (east, far) =
        (world.find("east").expect("it is founded"), world.find("c").expect("it has joined"));
    for day in 0..DAYS {
        world.sleep_through(CERTIFICATE_LIFETIME);
        let today = (count + day) / DAYS;
        world.churn(east, today, today.max(1)).expect("the controller admits and revokes");
    }
    world.pass(PAUSE);
    world.trust_bytes.clear();
    world.play(&[Act::Revoke { machine: "a", from_global: true }]);
    let bytes = world.trust_bytes.get(&far).copied().unwrap_or(0);
    world
        .play(&[Act::RotateCa { region: "east", at_once: true }, Act::Restart { machine: "east" }]);
    world.heal();
    (world, bytes)
}
