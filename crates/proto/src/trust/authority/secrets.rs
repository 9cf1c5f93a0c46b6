//! What a statement says about the standing secrets, so that no restore revives an ended one.

use std::time::Duration;

use super::Authority;
use crate::{
    identity::{KeyId, SecretKey, Tier, Time},
    wire::{Facts, SecretState, SecretTag},
};

/// Peers that share a secret hear of its end from these.
const MAX_ENDED: usize = 32;

impl SecretTag {
    pub fn of(secret: &SecretKey, tier: Tier, root: KeyId) -> Self {
        Self(*secret.derive(&root.0, &format!("meshjoin/2 {tier} tag")))
    }
}

impl Authority {
    pub fn tag(&self, secret: &SecretKey, tier: Tier) -> SecretTag {
        SecretTag::of(secret, tier, self.statement.root())
    }

    /// Whether whoever joins with this secret must wait for `approve`.
    pub fn is_suspended(&self, secret: &SecretKey, tier: Tier) -> bool {
        let mut closed =
            self.facts().secrets.iter().filter(|it| it.tier == tier && it.closed_at.is_some());
        closed.any(|it| it.tag == self.tag(secret, tier))
    }

    /// Makes this the tier's standing secret, and ends the one before. One that was ended stays so.
    pub(crate) fn set_standing_secret(&mut self, tier: Tier, tag: SecretTag, now: Time) {
        if self.facts().secrets.iter().any(|it| it.tag == tag) {
            return;
        }
        let (secrets, mut since) = (&mut self.edit().facts.secrets, now);
        for former in secrets.iter_mut().filter(|it| it.tier == tier && !it.is_ended) {
            since = since.max(former.since + Duration::from_millis(1));
            (former.is_ended, former.closed_at) = (true, former.closed_at.or(Some(now)));
        }
        secrets.push(SecretState {
            tier,
            tag,
            since,
            closed_at: None,
            is_suspended: false,
            is_ended: false,
        });
        self.trim_secrets();
    }

    /// Returns whether the tier's standing secret was not suspended yet.
    pub(crate) fn suspend_secret(&mut self, tier: Tier, at: Time) -> bool {
        let is_news = self.facts().standing_secret(tier).is_some_and(|it| !it.is_suspended);
        if is_news {
            for it in
                self.edit().facts.secrets.iter_mut().filter(|it| it.tier == tier && !it.is_ended)
            {
                (it.is_suspended, it.closed_at) = (true, Some(at));
            }
        }
        is_news
    }

    /// Takes in what a lost statement says. Returns the tiers whose standing secret it has closed,
    /// with when and whether it was also replaced.
    pub(crate) fn merge_secrets(&mut self, shown: &Facts) -> Vec<(Tier, Time, bool)> {
        let mut closed = Vec::new();
        for tier in Tier::WITH_SECRET {
            let Some((own, theirs)) =
                self.facts().standing_secret(tier).copied().zip(shown.standing_secret(tier))
            else {
                continue;
            };
            let same = shown.secrets.iter().find(|it| it.tag == own.tag);
            let is_ended = same.map_or(theirs.since > own.since, |it| it.is_ended);
            let closed_at = same.and_then(|it| it.closed_at).or(is_ended.then_some(theirs.since));
            if let Some(at) = closed_at
                && (self.suspend_secret(tier, at) || (is_ended && theirs.since > own.since))
            {
                closed.push((tier, at, is_ended));
            }
            if theirs.since > own.since {
                let secrets = self.edit().facts.secrets.iter_mut();
                secrets.filter(|it| it.tag == own.tag).for_each(|it| it.since = theirs.since);
            }
        }
        let is_unknown = |it: &&SecretState| {
            it.closed_at.is_some() && self.facts().secrets.iter().all(|own| own.tag != it.tag)
        };
        let ended: Vec<_> = shown
            .secrets
            .iter()
            .rev()
            .take(MAX_ENDED)
            .filter(is_unknown)
            .map(|it| SecretState { is_ended: true, ..*it })
            .collect();
        if !ended.is_empty() {
            self.edit().facts.secrets.extend(ended);
            self.trim_secrets();
        }
        closed
    }

    /// A secret that was closed again after a loss has been closed since the first time. Returns those, with that time.
    pub(crate) fn backdate_secrets(&mut self, shown: &Facts) -> Vec<(SecretTag, Time)> {
        let sooner = shown.closed_sooner_than(self.facts());
        for (tag, at) in &sooner {
            let secrets = self.edit().facts.secrets.iter_mut();
            secrets
                .filter(|it| it.tag == *tag)
                .for_each(|it| it.closed_at = it.closed_at.min(Some(*at)));
        }
        sooner
    }

    fn trim_secrets(&mut self) {
        let secrets = &mut self.edit().facts.secrets;
        secrets.sort_by_key(|it| (!it.is_ended, it.since));
        secrets.drain(..secrets.iter().filter(|it| it.is_ended).count().saturating_sub(MAX_ENDED));
    }
}
