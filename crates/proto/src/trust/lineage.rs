//! A region's chain of CAs, each signed for by the one before or, after a restore, by the recovery key.

use std::collections::{BTreeMap, BTreeSet};

use super::{TrustError, recovery_key};
use crate::{
    identity::{Domain, KeyId, Label, PrivateKey, PublicKey},
    wire::{
        Backing, Rank, RankedKey, Recovery, RecoveryKeys, RegionIdentity, Succession,
        succession_transcript,
    },
};

/// Bounds the work of checking a lineage. At the default lifetime it lasts 8,000 years.
pub const MAX_LEN: usize = 16_384;

/// The entry that makes `next` CA `number`, after `previous`.
pub fn endorse(
    domain: &Domain,
    region: &Label,
    number: u64,
    previous: &PrivateKey,
    next: PublicKey,
) -> Result<Succession, TrustError> {
    let endorsement = previous.sign(&succession_transcript(domain, region, number, &next))?;
    Ok(Succession { key: next, endorsement, recovery: None })
}

/// The entry by which `next` leads the region, whatever came before.
pub fn recover(
    of: RegionIdentity,
    by: &PrivateKey,
    next: PublicKey,
    number: u64,
    is_stolen: bool,
) -> Result<Succession, TrustError> {
    let recovery = Recovery { number, is_stolen, by: by.public() };
    Ok(Succession {
        key: next,
        endorsement: by.sign(&of.recovery(next, recovery))?,
        recovery: Some(recovery),
    })
}

/// The entry's recovery, if the key that it names has signed it. Whose key that is remains open.
pub fn signed_recovery(of: RegionIdentity, entry: &Succession) -> Option<Recovery> {
    entry.recovery.filter(|it| it.by.signed(&of.recovery(entry.key, *it), &entry.endorsement))
}

pub fn ranks(lineage: &[Succession]) -> impl Iterator<Item = Rank> {
    lineage.iter().scan(None, |before: &mut Option<Rank>, entry| {
        let next = |it: Rank| Rank { number: it.number.saturating_add(1), ..it };
        let restored = entry.recovery.map(|it| Rank { restore: it.number, number: it.number });
        *before = Some(restored.or(before.map(next)).unwrap_or_default());
        *before
    })
}

/// That of its newest CA.
pub fn rank(lineage: &[Succession]) -> Rank {
    ranks(lineage).last().unwrap_or_default()
}

/// The entry of its last restore.
pub fn last_restore(lineage: &[Succession]) -> Option<&Succession> {
    lineage.iter().rfind(|it| it.recovery.is_some())
}

/// How many entries the two start with alike.
pub fn common(a: &[Succession], b: &[Succession]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a.key == b.key && a.recovery == b.recovery).count()
}

/// Checks every signature, except those in a prefix that is `known` to be good, and that the root
/// has signed for whoever restored the region.
pub fn verify(
    domain: &Domain,
    region: &Label,
    lineage: &[Succession],
    recovery: &RecoveryKeys,
    known: &[Succession],
) -> Result<(), TrustError> {
    let root = lineage.first().filter(|it| {
        it.endorsement.is_empty() && it.recovery.is_none() && lineage.len() <= MAX_LEN
    });
    let root = root
        .ok_or(TrustError::Statement("its lineage is empty, too long or has no root"))?
        .key
        .id();
    let of = RegionIdentity { domain, region, root };
    let checked = lineage.iter().zip(known).take_while(|(a, b)| a == b).count();
    let ranks: Vec<_> = ranks(lineage).collect();
    for at in checked.max(1)..lineage.len() {
        let (entry, number) = (&lineage[at], ranks[at].number);
        let is_signed = match entry.recovery {
            Some(_) => signed_recovery(of, entry).is_some(),
            None => lineage[at - 1].key.signed(
                &succession_transcript(domain, region, number, &entry.key),
                &entry.endorsement,
            ),
        };
        if !is_signed || number <= ranks[at - 1].number {
            return Err(TrustError::Statement("a CA is not signed for by the one before"));
        }
    }
    recovery_key::verify(of, recovery)?;
    match last_restore(&lineage[checked..]).is_none() || leads_from(of, root, lineage, recovery) {
        true => Ok(()),
        false => Err(TrustError::NotRecoveryKey),
    }
}

/// Whether signatures lead from the CA `pin` to the last of a verified lineage. Anyone can sign a
/// restore after any lineage, so one counts only by a key that `pin` or a successor has backed.
pub fn leads_from(
    of: RegionIdentity,
    pin: KeyId,
    lineage: &[Succession],
    recovery: &RecoveryKeys,
) -> bool {
    let mut unread = BTreeMap::<KeyId, Vec<&Backing>>::new();
    for backing in &recovery.backings {
        unread.entry(backing.ca.id()).or_default().push(backing);
    }
    let (mut reached, mut backed, mut is_led) = (vec![pin], BTreeSet::new(), false);
    for entry in lineage {
        if let Some(restore) = entry.recovery {
            for it in reached.drain(..).filter_map(|ca| unread.remove(&ca)).flatten() {
                if !backed.contains(&it.recovery_key)
                    && it.ca.signed(&of.backing(it.recovery_key), &it.signature)
                {
                    backed.insert(it.recovery_key);
                }
            }
            recovery_key::add_successors(&mut backed, recovery);
            is_led = backed.contains(&restore.by.id());
        }
        is_led |= entry.key.id() == pin;
        reached.extend(is_led.then(|| entry.key.id()));
    }
    is_led
}

/// Whether the newest CA of `lineage` is believed, once those before `first` may be stolen.
pub fn is_believed(lineage: &[Succession], first: Option<RankedKey>) -> bool {
    // Anyone can put that key into an earlier part of a lineage, so its rank must fit too.
    let mut cas =
        ranks(lineage).zip(lineage).map(|(rank, it)| RankedKey { rank, key: it.key.id() });
    first
        .is_none_or(|first| rank(lineage).restore > first.rank.restore || cas.any(|it| it == first))
}

pub fn contains(lineage: &[Succession], pin: KeyId) -> bool {
    lineage.iter().any(|it| it.key.id() == pin)
}

/// The lineage as it was while `key` was its newest.
pub fn up_to(lineage: &[Succession], key: PublicKey) -> Option<&[Succession]> {
    lineage.iter().rposition(|it| it.key == key).map(|at| &lineage[..=at])
}
