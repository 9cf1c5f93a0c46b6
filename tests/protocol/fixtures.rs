//! Regions that exist only in memory.

use std::{sync::Arc, time::Duration};

use meshjoin::{Holder, Time, TrustMode};
use meshjoin_proto::{
    identity::{Blob, ClockHistory, PrivateKey},
    trust::{Authority, Bundle, CaConfig, Leaf, Terms, profile::SigningCa},
    wire::{Introduction, Relation, SignedStatement},
};

use crate::common::raw;

pub const HOUR: Duration = Duration::from_secs(3600);

pub fn start() -> Time {
    "2030-01-01T00:00:00Z".parse().unwrap()
}

pub fn steady() -> ClockHistory {
    ClockHistory::steady_since(Time::default())
}

#[derive(Clone)]
pub struct Region {
    pub key: PrivateKey,
    pub ca_config: CaConfig,
    pub authority: Authority,
}

impl Region {
    pub fn new(name: &str) -> Self {
        Self::with(name, TrustMode::RegionalCa)
    }

    pub fn with(name: &str, trust: TrustMode) -> Self {
        let ca_config = raw::ca_config(name, trust);
        Self {
            authority: Authority::found(&ca_config, start()).unwrap(),
            ca_config,
            key: raw::new_key(),
        }
    }

    pub fn signed(&self) -> Arc<SignedStatement> {
        self.authority.statement().signed().clone()
    }

    /// Makes a change, and publishes it.
    pub fn change(&mut self, now: Time, change: impl FnOnce(&mut Authority, &CaConfig)) {
        change(&mut self.authority, &self.ca_config);
        self.authority.publish(1, self.authority.statement().generation, now).unwrap();
    }

    pub fn introduce(&mut self, other: &Self, relation: Relation) {
        let introduction = Introduction { root: other.authority.statement().root(), relation };
        let at = self.authority.statement().issued_at;
        self.change(at, |it, _| {
            it.introduce(&other.ca_config.identity.region, Some(introduction), None, at)
        });
    }

    pub fn withdraw(&mut self, other: &Self) {
        self.change(start(), |it, _| it.revoke_for_good(other.authority.statement().root()));
    }

    pub fn rotate(&mut self, at_once: bool, now: Time) {
        self.change(now, |it, config| it.rotate(config, at_once, now).unwrap());
    }

    pub fn maintain(&mut self, now: Time) {
        self.change(now, |it, config| _ = it.maintain(config, now, &steady()).unwrap());
    }

    /// The leaf's key stands for its member's.
    pub fn revoke(&mut self, leaf: &Leaf, now: Time) {
        self.change(now, |it, config| {
            it.revoke_key(leaf.key.id(), false, now);
            it.revoke_leaves(config, &[Terms::of(leaf)], now).unwrap();
        });
    }

    pub fn ca_key(&self, number: u64) -> Option<PrivateKey> {
        raw::ca_key(&self.authority, number)
    }

    /// An agent's leaf for a new key.
    pub fn issue(&self, name: &str, now: Time) -> Leaf {
        let terms = self.authority.terms(&self.ca_config, now).unwrap();
        let meshjoin::Identity { domain, region, .. } = &self.ca_config.identity;
        let ca =
            SigningCa { domain, region, number: terms.ca, key: &self.ca_key(terms.ca).unwrap() };
        let identity = raw::identity(Holder::Agent, name, region.as_str());
        Leaf::read(ca.sign_leaf(&identity, raw::new_key().public(), &[], &terms).unwrap()).unwrap()
    }

    pub fn chain(&self, now: Time) -> Vec<Blob> {
        self.authority.listener_chain(&self.ca_config, self.key.public(), now).unwrap()
    }

    /// What one of its agents holds after its join.
    pub fn agents_bundle(&self) -> Bundle {
        Bundle::new(self.authority.statement().clone(), false)
    }
}

/// `hq` with `east` and `west`, and the bundle of an agent of `east`.
pub fn federation() -> ([Region; 3], Bundle) {
    let [mut hq, mut east, mut west] = ["hq", "east", "west"].map(Region::new);
    for region in [&mut east, &mut west] {
        hq.introduce(region, Relation::Child);
        region.introduce(&hq, Relation::Parent);
    }
    let mut bundle = east.agents_bundle();
    assert!(bundle.merge(vec![west.signed(), hq.signed()], start()).refused.is_empty());
    assert_eq!(names(&bundle), ["east", "hq", "west"]);
    ([hq, east, west], bundle)
}

pub fn names(bundle: &Bundle) -> Vec<String> {
    let mut names: Vec<_> = bundle.trusted().map(|it| it.statement.region.to_string()).collect();
    names.sort();
    names
}
