//! How far lost history had aged revocations out, as the statement carries it on.

use super::Authority;
use crate::{identity::Time, trust::Statement, wire::Aging};

const MAX_AGINGS: usize = 16;

impl Authority {
    /// Whether that statement has dropped keys ahead of their time, which the ledger may never have listed.
    pub(crate) fn has_aged_early(&self, shown: &Statement) -> bool {
        let usual = self.usual_aging(shown);
        self.loss.as_ref().is_some_and(|it| shown.facts().keys_until > usual.max(it.keys_until))
    }

    fn usual_aging(&self, shown: &Statement) -> Time {
        shown.issued_at - self.keys_kept()
    }

    /// Takes in those of a believed statement, and returns the ones that are news.
    pub(crate) fn merge_agings(&mut self, shown: &Statement) -> Vec<Aging> {
        let (theirs, usual) = (shown.facts(), self.usual_aging(shown));
        let (era, until, signed_at) = (theirs.position.era, theirs.keys_until, shown.issued_at);
        if let Some(loss) = self.loss.as_mut().filter(|it| it.doubts_before > Time::default()) {
            loss.doubts_before = loss.doubts_before.max(until.min(usual).min(loss.at));
        }
        let latest = Aging { era, until, signed_at, is_early: self.has_aged_early(shown) };
        let all = theirs.agings.iter().copied().take(MAX_AGINGS).chain([latest]);
        all.filter_map(|it| self.add_aging(it)).collect()
    }

    /// Takes in that of a statement which may be a thief's. All of those share one place, and age no key here.
    /// So it is returned even if another has that place.
    pub(crate) fn merge_doubted_aging(&mut self, shown: &Statement) -> Aging {
        let (until, signed_at) = (shown.facts().keys_until, shown.issued_at);
        let aging = Aging { era: self.era(), until, signed_at, is_early: false };
        self.add_aging(aging).unwrap_or(aging)
    }

    fn add_aging(&mut self, shown: Aging) -> Option<Aging> {
        let lost_at = self.loss.as_ref()?.at;
        let (until, signed_at) = (shown.until.min(lost_at), shown.signed_at.min(lost_at));
        let is_like = |it: &Aging| (it.era, it.is_early) == (shown.era, shown.is_early);
        let known = self.facts().agings.iter().find(|it| is_like(it));
        if until <= known.map_or(Time::default(), |it| it.until) {
            return None;
        }
        let (aging, facts) = (Aging { until, signed_at, ..shown }, &mut self.edit().facts);
        facts.agings.retain(|it| !is_like(it));
        facts.agings.insert(facts.agings.partition_point(|it| it.until > until), aging);
        facts.agings.truncate(MAX_AGINGS);
        if aging.is_early {
            // So that the next vouchers say that it is allowed for.
            facts.keys_until = facts.keys_until.max(until);
        }
        Some(aging)
    }
}
