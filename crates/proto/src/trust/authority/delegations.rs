//! Which CAs the root signs for: its own controller's, and those of a global's regions.
//!
//! A delegation's serials follow from its record and the day. So one that is revoked after a restore
//! takes with it the certificates of the days that the ledger has lost.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use sha2::{Digest, Sha256};

use super::{Authority, Draft, ca::MissedCa, root::RootKey};
use crate::{
    identity::{ClockHistory, KeyId, Label, Pattern, Time},
    trust::{Bundle, Serial, TrustError},
    wire::{self, DelegatedCa, Delegation, Rank, Relation, Root},
};

const DAY: Duration = Duration::from_secs(24 * 3600);
const DAYS_VALID: u32 = 30;
/// Revoked ones count, so that a region which keeps making CAs cannot fill its global's statement.
const MAX_PER_REGION: usize = 64;

type Order = (Rank, u64);

pub(super) enum Duty {
    /// Today's certificate.
    Sign(DelegatedCa, Order),
    /// The record at this place.
    Revoke(usize, Order),
}

impl RootKey {
    /// Its days begin at the time of day at which it was made.
    fn day_of(&self, time: Time) -> Time {
        let day = DAY.as_millis() as u64;
        time - Duration::from_millis((time.millis() + day - self.created_at.millis() % day) % day)
    }

    fn serial(&self, delegation: &Delegation, day: Time) -> Serial {
        let hash = Sha256::digest(wire::encode(&(delegation.id(), day)));
        Serial::from_bits(std::array::from_fn(|at| hash[at]))
    }

    pub fn revoked_serials(&self, root: &Root) -> Vec<(Serial, Time)> {
        let mut serials = Vec::new();
        for (it, revoked_at) in root.delegations.iter().filter_map(|it| Some((it, it.revoked_at?)))
        {
            let ends = [it.renewed_at, self.day_of(revoked_at)];
            let days: BTreeSet<_> =
                (0..=DAYS_VALID).flat_map(|ago| ends.map(|end| end - ago * DAY)).collect();
            serials.extend(
                days.range(self.day_of(it.since).min(it.renewed_at)..)
                    .map(|day| (self.serial(it, *day), revoked_at)),
            );
        }
        serials
    }

    /// For one region whose statement of this `order` has these CAs.
    fn duties(
        &self,
        records: &[(usize, &Delegation)],
        cas: &[DelegatedCa],
        order: Order,
        now: Time,
    ) -> Vec<Duty> {
        if records.iter().any(|(_, it)| it.seen > order) {
            return Vec::new();
        }
        let is_gone =
            |it: &Delegation| it.revoked_at.is_none() && cas.iter().all(|ca| ca.key != it.ca.key);
        let mut duties: Vec<_> = records
            .iter()
            .filter(|(_, it)| is_gone(it))
            .map(|(at, _)| Duty::Revoke(*at, order))
            .collect();
        for ca in cas.iter().filter(|ca| now < ca.not_after) {
            let current =
                records.iter().find(|(_, it)| it.ca.key == ca.key && it.certificate.is_some());
            if current.is_none_or(|(_, it)| it.renewed_at != self.day_of(now)) {
                duties.push(Duty::Sign(ca.clone(), order));
            }
        }
        duties
    }
}

fn by_region(root: &Root) -> BTreeMap<KeyId, Vec<(usize, &Delegation)>> {
    let mut regions = BTreeMap::<_, Vec<_>>::new();
    root.delegations
        .iter()
        .enumerate()
        .for_each(|(at, it)| regions.entry(it.ca.lineage).or_default().push((at, it)));
    regions
}

fn revoke(record: &mut Delegation, now: Time) {
    record.not_after = record.not_after.max(record.ca.not_after.min(now + DAYS_VALID * DAY));
    (record.revoked_at, record.certificate) = (Some(now), None);
}

/// Each record that either has, as far as either has got with it.
pub(super) fn merge(own: &mut Root, shown: &Root) {
    let places: BTreeMap<_, _> =
        own.delegations.iter().enumerate().map(|(at, it)| (it.id(), at)).collect();
    for theirs in &shown.delegations {
        let Some(record) = places.get(&theirs.id()).map(|at| &mut own.delegations[*at]) else {
            own.delegations.extend((theirs.not_after >= own.aged_until).then(|| theirs.clone()));
            continue;
        };
        if theirs.renewed_at > record.renewed_at {
            (record.renewed_at, record.certificate) =
                (theirs.renewed_at, theirs.certificate.clone());
        }
        (record.not_after, record.seen) =
            (record.not_after.max(theirs.not_after), record.seen.max(theirs.seen));
        record.revoked_at = record.revoked_at.max(theirs.revoked_at);
        record.certificate.take_if(|_| record.revoked_at.is_some());
    }
    own.delegations.sort_by_key(|it| it.since);
    let mut in_use = BTreeSet::new();
    for record in own.delegations.iter_mut().rev() {
        record.certificate.take_if(|_| !in_use.insert(record.ca.key.id()));
    }
}

impl Authority {
    pub(super) fn own_duties(&self, now: Time) -> Vec<Duty> {
        let Some((key, root)) = self.root.as_ref().zip(self.facts().root.as_ref()) else {
            return Vec::new();
        };
        let (body, lineage) = (self.body(), self.statement.root());
        let own = self.cas.iter().map(|ca| DelegatedCa {
            region: body.region.clone(),
            lineage,
            number: ca.number,
            key: ca.key.public(),
            not_after: ca.not_after,
        });
        let missed = |it: &MissedCa| DelegatedCa {
            region: body.region.clone(),
            lineage,
            number: it.number,
            key: it.key,
            not_after: it.until,
        };
        // A new root is of no use if it signs for the CAs that were stolen with the old one.
        let cas: Vec<_> = self
            .missed_cas
            .iter()
            .map(missed)
            .chain(own)
            .filter(|ca| ca.number >= body.renew_below)
            .collect();
        key.duties(
            &by_region(root).remove(&lineage).unwrap_or_default(),
            &cas,
            Order::default(),
            now,
        )
    }

    /// A region gets certificates only while it is linked: otherwise what is held of it may be years old.
    fn duties_to_regions(&self, bundle: &Bundle, linked: &BTreeSet<Label>, now: Time) -> Vec<Duty> {
        let Some((key, root)) = self.root.as_ref().zip(self.statement.facts().root.as_ref()) else {
            return Vec::new();
        };
        let (mut records, mut duties) = (by_region(root), Vec::new());
        for (name, introduction) in
            self.statement.introduced().filter(|(_, it)| it.relation == Relation::Child)
        {
            let Some(held) = bundle.last_known(name, introduction.root) else { continue };
            let (records, cas) = (
                records.remove(&introduction.root).unwrap_or_default(),
                Vec::from_iter(held.statement.delegated_cas()),
            );
            let mut room = MAX_PER_REGION.saturating_sub(records.len());
            let mut may_sign = |ca: &DelegatedCa| {
                let is_renewal =
                    records.iter().any(|(_, it)| it.ca.key == ca.key && it.certificate.is_some());
                linked.contains(name)
                    && (is_renewal || room.checked_sub(1).map(|rest| room = rest).is_some())
            };
            let all = key.duties(&records, &cas, held.statement.order(), now).into_iter();
            duties.extend(
                all.filter(|duty| if let Duty::Sign(ca, _) = duty { may_sign(ca) } else { true }),
            );
        }
        duties
    }

    /// Whether [`Self::follow_neighbours`] has anything to do.
    pub fn lags_neighbours(&self, bundle: &Bundle, linked: &BTreeSet<Label>, now: Time) -> bool {
        let global = self.statement.parent().and_then(|name| bundle.get(name));
        global.is_some_and(|it| self.news_of_grants(&it.statement).is_some())
            || !self.duties_to_regions(bundle, linked, now).is_empty()
    }

    /// A region takes up what its global grants, and a global signs for its regions' CAs. Nothing
    /// may be waiting to be published.
    pub fn follow_neighbours(
        &mut self,
        bundle: &Bundle,
        linked: &BTreeSet<Label>,
        now: Time,
    ) -> Result<(), TrustError> {
        let global = self.statement.parent().and_then(|name| bundle.get(name));
        if let Some(granted) = global.and_then(|it| self.news_of_grants(&it.statement)) {
            self.granted = Some(granted);
            self.edit();
        }
        self.duties_to_regions(bundle, linked, now)
            .into_iter()
            .try_for_each(|duty| self.carry_out(duty, now))
    }

    /// Their certificates outlast a leaf, so a clock that is ahead for a day must not end one's place in the CRL.
    pub(super) fn age_delegations(&mut self, now: Time, clock: &ClockHistory) {
        let horizon = self.horizon;
        let has_aged = |it: &Delegation| {
            let lifetime = it.not_after.since(it.since).min(DAYS_VALID * DAY);
            it.not_after < horizon && it.not_after < clock.surely_past(now, lifetime)
        };
        if self.facts().root.as_ref().is_some_and(|it| it.delegations.iter().any(has_aged))
            && let Some(root) = &mut self.edit().facts.root
        {
            for aged in root.delegations.extract_if(.., |it| has_aged(it)) {
                root.aged_until = root.aged_until.max(aged.not_after + Duration::from_millis(1));
            }
        }
    }

    /// Follows the statement that is about to be published: its CAs, its regions and its grants.
    pub(super) fn tend_delegations(&mut self, now: Time) -> Result<(), TrustError> {
        let lineage = self.statement.root();
        let Draft { body, facts } = self.edit();
        let Some(root) = &mut facts.root else { return Ok(()) };
        let mut changed = Vec::new();
        for record in root.delegations.iter_mut().filter(|it| it.revoked_at.is_none()) {
            let (ca, patterns) = (&record.ca, facts.naming.patterns_of(record.ca.lineage));
            let is_child = body
                .introductions
                .get(&ca.region)
                .is_some_and(|it| it.root == ca.lineage && !body.revoked.contains(&it.root));
            if !is_child && ca.lineage != lineage {
                revoke(record, now);
            } else if record.patterns != patterns {
                changed.extend(
                    record
                        .certificate
                        .take()
                        .filter(|_| now < record.not_after)
                        .map(|_| record.clone()),
                );
                if !record.patterns.iter().all(|it| it.is_within(&patterns)) {
                    revoke(record, now);
                }
            }
        }
        // For the same day, since its region may be away.
        changed.into_iter().try_for_each(|it| self.sign_day(it.ca, it.seen, it.renewed_at, now))?;
        self.own_duties(now).into_iter().try_for_each(|duty| self.carry_out(duty, now))
    }

    fn carry_out(&mut self, duty: Duty, now: Time) -> Result<(), TrustError> {
        match duty {
            Duty::Sign(ca, seen) => {
                self.sign_day(ca, seen, self.root.as_ref().map_or(now, |it| it.day_of(now)), now)?
            }
            Duty::Revoke(at, seen) => {
                if let Some(record) =
                    self.edit().facts.root.as_mut().and_then(|it| it.delegations.get_mut(at))
                {
                    record.seen = seen;
                    revoke(record, now);
                }
            }
        }
        Ok(())
    }

    fn sign_day(
        &mut self,
        ca: DelegatedCa,
        seen: Order,
        day: Time,
        now: Time,
    ) -> Result<(), TrustError> {
        self.edit();
        let (Some(key), Some(Draft { body, facts })) = (&self.root, self.draft.as_deref_mut())
        else {
            return Ok(());
        };
        let (patterns, Some(Root { delegations, .. })): (Vec<Pattern>, _) =
            (facts.naming.patterns_of(ca.lineage), &mut facts.root)
        else {
            return Ok(());
        };
        let in_use =
            delegations.iter().position(|it| it.ca.key == ca.key && it.certificate.is_some());
        if let Some(at) = in_use {
            delegations[at].certificate = None;
        }
        // After a clock that was ahead, that record must go on standing for its own last days.
        let at = in_use.filter(|at| delegations[*at].renewed_at <= day).unwrap_or_else(|| {
            let mut times =
                (0..).map(|millis| now.min(day + DAY / 2) + Duration::from_millis(millis));
            let since = times
                .find(|time| delegations.iter().all(|it| it.ca.key != ca.key || it.since != *time))
                .unwrap_or(now);
            delegations.push(Delegation {
                ca: ca.clone(),
                patterns,
                since,
                renewed_at: day,
                not_after: day,
                seen,
                revoked_at: None,
                certificate: None,
            });
            delegations.len() - 1
        });
        let (record, not_after) = (&mut delegations[at], ca.not_after.min(day + DAYS_VALID * DAY));
        (record.ca, record.renewed_at, record.seen, record.not_after) =
            (ca, day, seen, record.not_after.max(not_after));
        record.certificate =
            Some(key.signer(body).delegate(record, key.serial(record, day), not_after)?);
        Ok(())
    }
}
