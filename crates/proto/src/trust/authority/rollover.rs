//! What time does to an authority: new CAs come, old ones go, and clock jumps are mended.

use super::{Authority, Ca, CaConfig, Draft, direct_anchor};
use crate::{
    identity::{ClockHistory, Time, TrustMode},
    trust::{Leaf, TrustError, lineage, profile::BACKDATE},
    wire::Anchor,
};

/// Repeated rotations drop the oldest CAs beyond this. Their members renew at once.
const MAX_LIVE: usize = 16;

impl Authority {
    /// The authority as it should be at `now`, if that differs. What is new follows the clock at
    /// once. What is old goes only when `clock` has seen its time pass.
    pub fn maintain(
        &self,
        config: &CaConfig,
        now: Time,
        clock: &ClockHistory,
    ) -> Result<Option<Self>, TrustError> {
        if !now.is_plausible() {
            return Err(TrustError::ClockNotSet(now));
        }
        let draft = match config.trust {
            TrustMode::RegionalCa => self.maintain_cas(config, now, clock)?,
            TrustMode::Direct => self.maintain_leaves(config, now, clock)?,
        };
        draft.map(|draft| draft.sign(config, now)).transpose()
    }

    fn maintain_cas(
        &self,
        config: &CaConfig,
        now: Time,
        clock: &ClockHistory,
    ) -> Result<Option<Draft>, TrustError> {
        let Some(newest) = self.cas.last() else { return Ok(None) };
        let lifetime = newest.not_after.since(newest.created_at).min(config.ca_lifetime);
        let is_stranded = self.issuing_ca(now).is_none();
        let must_roll = !newest.is_usable(now) || now >= newest.created_at + lifetime / 2;
        // CRLs signed while the clock ran ahead are not yet valid anywhere.
        let was_ahead = self.statement.issued_at > now + BACKDATE / 5;
        let outgrown = newest.longest_leaf < config.certificate_lifetime;
        if !(is_stranded
            || must_roll
            || was_ahead
            || outgrown
            || self.cas.windows(2).any(|it| is_spent(it, now, clock)))
        {
            return Ok(None);
        }
        let mut draft = self.draft();
        for ca in &mut draft.cas {
            ca.longest_leaf = ca.longest_leaf.max(config.certificate_lifetime);
            ca.issues_from = ca.issues_from.min(now + config.certificate_lifetime);
        }
        if must_roll {
            draft.add_ca(config, now)?;
        }
        if is_stranded {
            draft.issue_from_newest(now);
        }
        draft.retire(now, clock);
        Ok(Some(draft))
    }

    fn maintain_leaves(
        &self,
        config: &CaConfig,
        now: Time,
        clock: &ClockHistory,
    ) -> Result<Option<Draft>, TrustError> {
        let mut leaves = self.direct_leaves()?;
        leaves.retain(|leaf| {
            leaf.issued_at() <= now + BACKDATE
                && leaf.not_after >= clock.surely_past(now, leaf.lifetime())
        });
        let will_do = |leaf: &Leaf| {
            now < leaf.issued_at() + leaf.lifetime() / 2 && leaf.addresses == config.addresses
        };
        let is_due = !leaves.last().is_some_and(will_do);
        if !is_due && leaves.len() == self.statement.anchors.len() {
            return Ok(None);
        }
        let mut draft = self.draft();
        let kept = leaves.drain(leaves.len().saturating_sub(MAX_LIVE)..);
        draft.body.anchors = kept.map(|leaf| Anchor { certificate: leaf.der, crl: None }).collect();
        if is_due {
            draft.body.anchors.push(direct_anchor(config, now)?);
        }
        Ok(Some(draft))
    }

    /// Starts a rollover. With `at_once` the new CA signs from now, every member replaces its
    /// leaf, and no older leaf readmits anyone.
    pub fn rotate(&self, config: &CaConfig, at_once: bool, now: Time) -> Result<Self, TrustError> {
        let mut draft = self.draft();
        let number = draft.add_ca(config, now)?;
        if at_once {
            draft.issue_from_newest(now);
            draft.body.renew_below = number;
        }
        draft.retire(now, &ClockHistory::default());
        draft.sign(config, now)
    }

    /// When the newest CA starts to sign for members.
    pub(crate) fn newest_issues_from(&self) -> Option<Time> {
        self.cas.last().map(|ca| ca.issues_from)
    }
}

/// Whether the last leaf of the first of two consecutive CAs has expired.
fn is_spent(pair: &[Ca], now: Time, clock: &ClockHistory) -> bool {
    matches!(pair, [ca, next] if clock.surely_past(now, ca.longest_leaf) > ca.not_after.min(next.issues_from + ca.longest_leaf))
}

impl Draft {
    /// Publishes a CA that signs one certificate lifetime from now.
    fn add_ca(&mut self, config: &CaConfig, now: Time) -> Result<u32, TrustError> {
        let previous = self.cas.last().ok_or(TrustError::Statement("direct trust has no CA"))?;
        let number = previous.number + 1;
        let ca = Ca::create(config, number, now, now + config.certificate_lifetime)?;
        let (domain, region) = (&self.body.domain, &self.body.region);
        let next =
            lineage::endorse(domain, region, number as usize, &previous.key, ca.key.public())?;
        self.body.lineage.push(next);
        self.cas.push(ca);
        Ok(number)
    }

    fn issue_from_newest(&mut self, now: Time) {
        for ca in &mut self.cas {
            ca.issues_from = ca.issues_from.min(now.whole_seconds());
        }
    }

    /// Drops spent CAs, and with them their keys.
    fn retire(&mut self, now: Time, clock: &ClockHistory) {
        let spent: Vec<_> = self
            .cas
            .windows(2)
            .filter(|it| is_spent(it, now, clock))
            .map(|it| it[0].number)
            .collect();
        self.cas.retain(|ca| !spent.contains(&ca.number));
        if self.cas.len() > MAX_LIVE {
            self.cas.drain(..self.cas.len() - MAX_LIVE);
            self.issue_from_newest(now);
        }
    }
}
