//! What time does to an authority: new CAs come, old ones go, and clock jumps are mended.

use super::{Authority, Ca, CaConfig, Draft, issuing};
use crate::{
    identity::{ClockHistory, Identity, PrivateKey, Time, TrustMode},
    trust::{Credential, TrustError, lineage, profile::BACKDATE},
    wire::{RankedKey, Succession},
};

/// Repeated rotations drop the oldest CAs beyond this. Their members renew at once.
const MAX_LIVE: usize = 16;

impl Authority {
    /// Makes the authority what it should be at `now`, and returns whether it was not. What is new
    /// follows the clock at once. What is old goes only when `clock` has seen its time pass.
    pub fn maintain(
        &mut self,
        config: &CaConfig,
        now: Time,
        clock: &ClockHistory,
    ) -> Result<bool, TrustError> {
        if !now.is_plausible() {
            return Err(TrustError::ClockNotSet(now));
        }
        let has_aged = self.age_revocations(config, now, clock)?;
        match config.trust {
            TrustMode::RegionalCa => self.maintain_cas(config, now, clock)?,
            TrustMode::Direct => self.maintain_leaves(config, now, clock)?,
        }
        Ok(has_aged || self.has_changes())
    }

    fn maintain_cas(
        &mut self,
        config: &CaConfig,
        now: Time,
        clock: &ClockHistory,
    ) -> Result<(), TrustError> {
        let Some(newest) = self.cas.last() else { return Ok(()) };
        let lifetime = newest.not_after.since(newest.created_at).min(config.ca_lifetime);
        let is_stranded = self.issuing_ca(now).is_none();
        let must_roll = !newest.is_usable(now) || now >= newest.created_at + lifetime / 2;
        // CRLs signed while the clock ran ahead are not yet valid anywhere.
        let was_ahead = self.statement.issued_at > now + BACKDATE / 5;
        if is_stranded
            || must_roll
            || was_ahead
            || newest.longest_leaf < config.certificate_lifetime
        {
            self.edit();
            for ca in &mut self.cas {
                ca.longest_leaf = ca.longest_leaf.max(config.certificate_lifetime);
                ca.issues_from = ca.issues_from.min(now + config.certificate_lifetime);
            }
        }
        if must_roll {
            self.add_ca(config, now)?;
        }
        if is_stranded {
            self.issue_from_newest(now);
        }
        self.age_delegations(now, clock);
        if self.is_root_due(now) {
            self.edit();
        }
        let spent: Vec<_> = self
            .cas
            .windows(2)
            .filter(|it| is_spent(it, now, clock))
            .map(|it| it[0].number)
            .collect();
        let past = clock.surely_past(now, config.certificate_lifetime);
        if !spent.is_empty() || self.missed_cas.iter().any(|it| it.until < past) {
            self.edit();
            self.cas.retain(|ca| !spent.contains(&ca.number));
            self.missed_cas.retain(|it| it.until >= past);
        }
        Ok(())
    }

    fn maintain_leaves(
        &mut self,
        config: &CaConfig,
        now: Time,
        clock: &ClockHistory,
    ) -> Result<(), TrustError> {
        let before = self.own_leaves.len();
        self.own_leaves.retain(|Credential { leaf, .. }| {
            leaf.issued_at() <= now + BACKDATE
                && leaf.not_after >= clock.surely_past(now, leaf.lifetime())
        });
        let will_do = |Credential { leaf, .. }: &Credential| {
            now < leaf.issued_at() + leaf.lifetime() / 2 && leaf.addresses == config.addresses
        };
        let is_due = !self.own_leaves.last().is_some_and(will_do);
        if is_due || self.own_leaves.len() != before {
            self.edit();
            self.own_leaves.drain(..self.own_leaves.len().saturating_sub(MAX_LIVE));
            self.own_leaves.extend(is_due.then(|| issuing::direct_leaf(config, now)).transpose()?);
        }
        Ok(())
    }

    /// Starts a rollover. With `at_once` the new CA signs from now, every member replaces its
    /// leaf, and nothing that an older CA has signed is believed. Those stay anchors until
    /// [`Self::drop_disowned_cas`].
    pub fn rotate(
        &mut self,
        config: &CaConfig,
        at_once: bool,
        now: Time,
    ) -> Result<(), TrustError> {
        self.add_ca(config, now)?;
        if at_once { self.disown_older_cas(config, now) } else { Ok(()) }
    }

    pub(super) fn disown_older_cas(
        &mut self,
        config: &CaConfig,
        now: Time,
    ) -> Result<(), TrustError> {
        self.disown_cas_before(self.body().lineage.len().saturating_sub(1), config, now)
    }

    /// `first` is a place in the lineage.
    pub(super) fn disown_cas_before(
        &mut self,
        first: usize,
        config: &CaConfig,
        now: Time,
    ) -> Result<(), TrustError> {
        self.issue_from_newest(now);
        self.limit_doubts(now);
        let Draft { body, facts } = self.edit();
        let line = &body.lineage[..=first];
        let rank = lineage::rank(line);
        facts.believed_from = line.last().map(|it| RankedKey { rank, key: it.key.id() });
        (body.renew_below, facts.missed) = (rank.number, Vec::new());
        if config.trust == TrustMode::Direct {
            self.own_leaves = vec![issuing::direct_leaf(config, now)?];
        }
        Ok(())
    }

    /// Whether CAs from before a hurried rotation are still anchors.
    pub fn has_disowned_cas(&self) -> bool {
        let numbers =
            self.cas.iter().map(|ca| ca.number).chain(self.missed_cas.iter().map(|ca| ca.number));
        numbers.min().is_some_and(|oldest| oldest < self.body().renew_below)
    }

    pub fn drop_disowned_cas(&mut self) {
        let first = self.edit().body.renew_below.min(self.newest_ca());
        self.cas.retain(|ca| ca.number >= first);
        self.missed_cas.clear();
    }

    /// Takes these CAs and all missed ones out of the bundles at once. Their members renew.
    pub(super) fn replace_cas(
        &mut self,
        config: &CaConfig,
        must_go: impl Fn(&Ca) -> bool,
        now: Time,
    ) -> Result<(), TrustError> {
        let going: Vec<_> = self.cas.iter().filter(|ca| must_go(ca)).map(|ca| ca.number).collect();
        if config.trust == TrustMode::Direct || (going.is_empty() && self.missed_cas.is_empty()) {
            return Ok(());
        }
        tracing::warn!(
            "a CA has left the bundles early; its certificates no longer verify, and members renew as they return"
        );
        if going.contains(&self.newest_ca()) {
            self.add_ca(config, now)?;
        }
        self.edit();
        self.cas.retain(|ca| !going.contains(&ca.number));
        self.missed_cas.clear();
        self.issue_from_newest(now);
        Ok(())
    }

    /// When the newest CA starts to sign for members.
    pub(crate) fn newest_issues_from(&self) -> Option<Time> {
        self.cas.last().map(|ca| ca.issues_from)
    }

    /// Publishes a CA that signs one certificate lifetime from now.
    fn add_ca(&mut self, config: &CaConfig, now: Time) -> Result<(), TrustError> {
        let previous = self.cas.last().ok_or(TrustError::Statement("it has no CA"))?;
        let ca = Ca::new(
            config,
            PrivateKey::generate()?,
            previous.number.saturating_add(1),
            now,
            now + config.certificate_lifetime,
        )?;
        let Identity { domain, region, .. } = &config.identity;
        let entry = lineage::endorse(domain, region, ca.number, &previous.key, ca.key.public())?;
        self.push_ca(ca, entry, now)
    }

    pub(super) fn push_ca(
        &mut self,
        ca: Ca,
        entry: Succession,
        now: Time,
    ) -> Result<(), TrustError> {
        self.edit().body.lineage.push(entry);
        self.cas.push(ca);
        let live = if self.statement.trust == TrustMode::Direct { 1 } else { MAX_LIVE };
        if self.cas.len() > live {
            self.cas.drain(..self.cas.len() - live);
            self.issue_from_newest(now);
        }
        self.back_recovery_key()
    }

    pub(super) fn issue_from_newest(&mut self, now: Time) {
        for ca in &mut self.cas {
            ca.issues_from = ca.issues_from.min(now.whole_seconds());
        }
    }
}

/// Whether the last leaf of the first of two consecutive CAs has expired.
fn is_spent(pair: &[Ca], now: Time, clock: &ClockHistory) -> bool {
    // In whole seconds, as `issues_from` is: a clock that was behind for a moment has set both.
    matches!(pair, [ca, next] if clock.surely_past(now, ca.longest_leaf).whole_seconds() > ca.not_after.min(next.issues_from + ca.longest_leaf))
}
