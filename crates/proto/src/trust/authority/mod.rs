//! A region's signing state, and the rules by which it changes.

mod ca;
mod rollover;

use std::{net::IpAddr, time::Duration};

use ca::Ca;
use serde::{Deserialize, Serialize};

use super::{
    Issuer, Leaf, Statement, TrustError, bundle::held::lasting_introductions, leaf::Serial,
    lineage, profile, statement::order,
};
use crate::{
    identity::{Blob, Identity, KeyId, Label, PrivateKey, PublicKey, Time, TrustMode},
    wire::{Anchor, Introduction, Relation, StatementBody, Succession},
};

/// What a controller is, and how long what it signs lasts.
#[derive(Clone, Debug)]
pub struct CaConfig {
    pub identity: Identity,
    pub key: PrivateKey,
    pub trust: TrustMode,
    pub addresses: Vec<IpAddr>,
    pub certificate_lifetime: Duration,
    pub ca_lifetime: Duration,
}

/// What is fixed about a leaf before it is signed, and must be kept to revoke it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    pub serial: Serial,
    pub ca: u32,
    pub issued_at: Time,
    pub not_after: Time,
}

impl Terms {
    pub fn new(ca: u32, now: Time, lifetime: Duration) -> Self {
        let issued_at = now.whole_seconds();
        Self {
            serial: Serial::random(),
            ca,
            issued_at,
            not_after: (issued_at + lifetime).whole_seconds(),
        }
    }

    pub fn of(leaf: &Leaf) -> Self {
        let ca = match leaf.issuer {
            Issuer::Ca(number) => number,
            Issuer::Itself => 0,
        };
        Self { serial: leaf.serial, ca, issued_at: leaf.issued_at(), not_after: leaf.not_after }
    }

    pub fn lifetime(&self) -> Duration {
        self.not_after.since(self.issued_at)
    }

    /// Whether these are in the first third of their life, so that asking again gains nothing.
    pub(crate) fn is_fresh(&self, now: Time) -> bool {
        (self.issued_at..self.issued_at + self.lifetime() / 3).contains(&now)
    }
}

/// A region's statement with the keys behind it. Each change returns a new value.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Authority {
    statement: Statement,
    /// Oldest first. Empty in direct trust.
    cas: Vec<Ca>,
    /// After a restore: the CAs whose leaves prove a membership that the ledger has lost.
    readmits: Option<(u32, u32)>,
    /// The newest CA in the last backup, and when that was taken.
    last_backup: Option<(usize, Time)>,
}

/// An authority in the middle of a change.
struct Draft {
    body: StatementBody,
    cas: Vec<Ca>,
    readmits: Option<(u32, u32)>,
    last_backup: Option<(usize, Time)>,
}

impl Draft {
    fn sign(mut self, config: &CaConfig, now: Time) -> Result<Authority, TrustError> {
        if !now.is_plausible() {
            return Err(TrustError::ClockNotSet(now));
        }
        self.body.generation += 1;
        self.body.issued_at = now;
        if self.body.trust == TrustMode::RegionalCa {
            let anchors = self.cas.iter().map(|ca| ca.anchor(&self.body, now));
            self.body.anchors = anchors.collect::<Result<_, _>>()?;
        }
        let key = self.cas.last().map_or(&config.key, |ca| &ca.key);
        let statement = Statement::sign(self.body, key)?;
        Ok(Authority {
            statement,
            cas: self.cas,
            readmits: self.readmits,
            last_backup: self.last_backup,
        })
    }

    fn revoke(&mut self, key: KeyId, leaves: &[Terms], now: Time) {
        self.body.revoked.insert(key);
        for ca in &mut self.cas {
            ca.revoke(leaves, now);
        }
    }
}

impl Authority {
    /// Starts a new region.
    pub fn found(config: &CaConfig, now: Time) -> Result<Self, TrustError> {
        let Identity { region, domain, .. } = config.identity.clone();
        let (key, cas, anchors) = match config.trust {
            TrustMode::RegionalCa => {
                let ca = Ca::create(config, 0, now, now)?;
                (ca.key.public(), vec![ca], Vec::new())
            }
            TrustMode::Direct => {
                (config.key.public(), Vec::new(), vec![direct_anchor(config, now)?])
            }
        };
        let body = StatementBody {
            domain,
            region,
            trust: config.trust,
            generation: 0,
            issued_at: now,
            lineage: vec![Succession { key, endorsement: Blob::default() }],
            anchors,
            renew_below: 0,
            revoked: Default::default(),
            introductions: Default::default(),
            entries: Vec::new(),
        };
        Draft { body, cas, readmits: None, last_backup: None }.sign(config, now)
    }

    fn draft(&self) -> Draft {
        Draft {
            body: (*self.statement).clone(),
            cas: self.cas.clone(),
            readmits: self.readmits,
            last_backup: self.last_backup,
        }
    }

    pub fn statement(&self) -> &Statement {
        &self.statement
    }

    pub fn newest_ca(&self) -> usize {
        self.statement.lineage.len() - 1
    }

    /// When the newest CA expires.
    pub fn ca_not_after(&self) -> Option<Time> {
        self.cas.last().map(|ca| ca.not_after)
    }

    fn issuing_ca(&self, now: Time) -> Option<&Ca> {
        self.cas.iter().rev().find(|ca| ca.issues_from <= now && ca.is_usable(now))
    }

    /// The terms of a leaf issued now. None in direct trust, or until a clock jump is mended.
    pub fn terms(&self, config: &CaConfig, now: Time) -> Option<Terms> {
        self.issuing_ca(now).map(|ca| ca.terms(config, now))
    }

    pub(crate) fn sign_leaf(
        &self,
        identity: &Identity,
        key: PublicKey,
        addresses: &[IpAddr],
        terms: &Terms,
    ) -> Result<Blob, TrustError> {
        let ca = self.cas.iter().find(|ca| ca.number == terms.ca);
        let ca = ca.ok_or_else(|| TrustError::UnknownIssuer(identity.region.clone()))?;
        ca.signer(&self.statement).sign_leaf(identity, key, addresses, terms)
    }

    /// What the controller's listener presents. It is from the newest CA even before that signs
    /// for members, because a node that has heard of that CA accepts no older one.
    pub fn listener_chain(&self, config: &CaConfig, now: Time) -> Result<Vec<Blob>, TrustError> {
        let Some(ca) = self.cas.last() else {
            return Ok(self
                .statement
                .anchors
                .last()
                .map(|it| it.certificate.clone())
                .into_iter()
                .collect());
        };
        let leaf = self.own_leaf_under(ca, config, now)?;
        Ok(vec![leaf.der, ca.certificate.clone()])
    }

    /// Whether the listener may go on presenting a chain that starts with `leaf`.
    pub fn may_listen_with(&self, leaf: &Leaf, config: &CaConfig, now: Time) -> bool {
        match config.trust {
            TrustMode::Direct => {
                self.statement.anchors.last().is_some_and(|it| it.certificate == leaf.der)
            }
            TrustMode::RegionalCa => {
                leaf.issuer == Issuer::Ca(self.newest_ca() as u32)
                    && !leaf.is_due(now)
                    && leaf.addresses == config.addresses
            }
        }
    }

    /// The controller's leaf for other programs: `current` for as long as that will do.
    pub fn own_leaf(
        &self,
        config: &CaConfig,
        current: Option<&Leaf>,
        now: Time,
    ) -> Result<Leaf, TrustError> {
        let no_issuer = || TrustError::UnknownIssuer(self.statement.region.clone());
        if config.trust == TrustMode::Direct {
            // Peers need time to pin a new leaf, so it waits a sixth of its life.
            let mut leaves = self.direct_leaves()?;
            if leaves.iter().any(|leaf| leaf.check_dates(now).is_ok()) {
                leaves.retain(|leaf| leaf.check_dates(now).is_ok());
            }
            let is_known = |leaf: &&Leaf| now >= leaf.issued_at() + leaf.lifetime() / 6;
            return leaves.iter().rfind(is_known).or(leaves.first()).cloned().ok_or_else(no_issuer);
        }
        let will_do = |leaf: &&Leaf| {
            !leaf.is_due(now) && !self.statement.disowns(leaf) && leaf.addresses == config.addresses
        };
        match current.filter(will_do) {
            Some(leaf) => Ok(leaf.clone()),
            None => self.own_leaf_under(self.issuing_ca(now).ok_or_else(no_issuer)?, config, now),
        }
    }

    fn own_leaf_under(&self, ca: &Ca, config: &CaConfig, now: Time) -> Result<Leaf, TrustError> {
        if !now.is_plausible() {
            return Err(TrustError::ClockNotSet(now));
        }
        let terms = ca.terms(config, now);
        Leaf::read(self.sign_leaf(
            &config.identity,
            config.key.public(),
            &config.addresses,
            &terms,
        )?)
    }

    fn direct_leaves(&self) -> Result<Vec<Leaf>, TrustError> {
        self.statement.anchors.iter().map(|it| Leaf::read(it.certificate.clone())).collect()
    }

    /// Bars these keys for good, and lists their unexpired leaves in the CRLs.
    pub fn revoke(
        &self,
        config: &CaConfig,
        keys: &[(KeyId, &[Terms])],
        now: Time,
    ) -> Result<Self, TrustError> {
        let mut draft = self.draft();
        for (key, leaves) in keys {
            draft.revoke(*key, leaves, now);
        }
        draft.sign(config, now)
    }

    /// Lists these leaves in the CRLs, and bars no key.
    pub(crate) fn revoke_leaves(
        &self,
        config: &CaConfig,
        leaves: &[Terms],
        now: Time,
    ) -> Result<Self, TrustError> {
        let mut draft = self.draft();
        draft.cas.iter_mut().for_each(|ca| ca.revoke(leaves, now));
        draft.sign(config, now)
    }

    /// Binds a region's name to a lineage, or with `None` frees it.
    pub fn introduce(
        &self,
        config: &CaConfig,
        name: &Label,
        introduction: Option<Introduction>,
        now: Time,
    ) -> Result<Self, TrustError> {
        let mut draft = self.draft();
        match introduction {
            Some(introduction) => draft.body.introductions.insert(name.clone(), introduction),
            None => draft.body.introductions.remove(name),
        };
        draft.sign(config, now)
    }

    pub fn last_backup(&self) -> Option<(usize, Time)> {
        self.last_backup
    }

    pub(crate) fn backed_up(self, newest_ca: usize, at: Time) -> Self {
        Self { last_backup: Some((newest_ca, at)), ..self }
    }

    /// Notes that this state came from a backup.
    pub fn restored(mut self) -> Self {
        self.readmits = self.cas.first().zip(self.cas.last()).map(|(a, b)| (a.number, b.number));
        self
    }

    /// Whether members that a restore has lost may still come back.
    pub(crate) fn was_restored(&self) -> bool {
        self.readmits.is_some_and(|(_, last)| self.statement.lists_ca(last))
    }

    /// Whether a leaf proves a membership that was granted after the restored backup was taken.
    pub fn readmits(&self, leaf: &Leaf) -> bool {
        let in_range = |(first, last)| matches!(leaf.issuer, Issuer::Ca(number) if (self.statement.renew_below.max(first)..=last).contains(&number) && self.statement.lists_ca(number));
        self.readmits.is_some_and(in_range) && self.statement.has_signed(leaf)
    }

    /// Takes in a statement that this region signed but has no memory of, as after a restore.
    /// `leaves` gives what the ledger has issued to a key. Returns `None` if nothing is new.
    pub fn absorb(
        &self,
        config: &CaConfig,
        shown: &Statement,
        leaves: impl Fn(KeyId) -> Vec<Terms>,
        now: Time,
    ) -> Result<Option<Self>, TrustError> {
        let own = &self.statement;
        if !lineage::agree(&shown.lineage, &own.lineage) || shown.lineage.len() > own.lineage.len()
        {
            return Err(TrustError::Fork);
        }
        // An older CA may be in a thief's hands. The one that was newest at a restore is heard
        // until it is retired, and after a hurried rotation only for revocations.
        let signer = shown.lineage.len() as u32 - 1;
        let was_newest =
            self.readmits.is_some_and(|(_, last)| last == signer) && own.lists_ca(signer);
        let is_believed =
            shown.lineage.len() == own.lineage.len() || (was_newest && signer >= own.renew_below);
        if !is_believed && !was_newest {
            return Ok(None);
        }
        let mut draft = self.draft();
        for key in shown.revoked.difference(&own.revoked) {
            draft.revoke(*key, &leaves(*key), now);
        }
        for (name, lost) in lasting_introductions(shown).filter(|_| is_believed) {
            let holder = draft.body.introductions.get(name).map(|it| it.root);
            if holder == Some(lost.root) || draft.body.revoked.contains(&lost.root) {
                continue;
            }
            // The first binding of a name stands, so one made since the restore gives way.
            draft.body.revoked.extend(holder);
            draft.body.introductions.insert(name.clone(), *lost);
        }
        let is_unchanged = draft.body == **own;
        if is_unchanged && (order(shown) < order(own) || shown == own) {
            return Ok(None);
        }
        for ca in &mut draft.cas {
            ca.adopt_crl(shown, now);
        }
        if shown.lineage.len() == own.lineage.len() {
            draft.body.generation = own.generation.max(shown.generation).min(u64::MAX / 2);
        }
        draft.sign(config, now).map(Some)
    }

    /// The regions that this one has admitted or peers with, withdrawn ones included.
    pub fn introduction(&self, name: &Label) -> Option<Introduction> {
        self.statement.introductions.get(name).copied().filter(|it| it.relation != Relation::Parent)
    }
}

fn direct_anchor(config: &CaConfig, now: Time) -> Result<Anchor, TrustError> {
    let terms = Terms::new(0, now, config.certificate_lifetime);
    let certificate =
        profile::direct_leaf(&config.identity, &config.key, &config.addresses, &terms)?;
    Ok(Anchor { certificate, crl: None })
}
