//! What members say of themselves, and how a region's list of members reaches its global.
//!
//! A region sends what has changed, with a digest of its whole list. If the global's digest
//! differs after that, the region sends it all.

use std::collections::{BTreeSet, HashMap};

use sha2::{Digest, Sha256};

use crate::{
    identity::{Blob, FullName, KeyId, Label, Text, Tier, Time, redact_tokens},
    ledger::{Inventory, LedgerError, Standing, Txn},
    wire::{self, Answer, InventoryPart, Member, MemberState},
};

const MAX_PROBLEMS: usize = 8;
const MAX_PROBLEM_LEN: usize = 320;
const MAX_VERSION_LEN: usize = 32;
const MAX_ENTRY_LEN: usize = 4096;
/// What one region may keep at its global, which is room for about 400,000 members.
const MAX_BYTES: u64 = 64 * 1024 * 1024;
/// Entries in one part, which is one transaction at the global.
const PART_LEN: usize = 500;

fn cut(text: &str, len: usize) -> Text {
    Text::new(&text[..text.floor_char_boundary(len)])
}

/// What is passed upward of a node's problems.
pub fn bounded<T: AsRef<str>>(problems: impl IntoIterator<Item = T>) -> Vec<Text> {
    let shown = |it: T| cut(Text::new(redact_tokens(it.as_ref())).as_str(), MAX_PROBLEM_LEN);
    problems.into_iter().take(MAX_PROBLEMS).map(shown).collect()
}

pub(super) fn version(claimed: &Text) -> Text {
    cut(claimed.as_str(), MAX_VERSION_LEN)
}

/// Stores what one node of a member says, and drops the word of its nodes that are not `linked`.
/// Returns the problems that are new.
pub fn note_problems(
    txn: &mut Txn,
    member: KeyId,
    (node, problems): (&Label, &[Text]),
    linked: &BTreeSet<Label>,
) -> Result<Vec<Text>, LedgerError> {
    let Some(before) = txn.member(member)? else { return Ok(Vec::new()) };
    let mut row = before.clone();
    row.notes.problems.insert(node.clone(), problems.into());
    row.notes
        .problems
        .retain(|name, list| (name == node || linked.contains(name)) && !list.is_empty());
    txn.put_member(Some(&before), &row)?;
    let is_new = |it: &&Text| before.notes.problems.values().flatten().all(|old| old != *it);
    Ok(problems.iter().filter(is_new).cloned().collect())
}

/// It leaves out what changes while a member is simply online, so that an idle region sends nothing.
fn entry(member: &Member) -> Blob {
    let steady = || Member {
        last_seen: Time::default(),
        not_after: None,
        overdue_at: None,
        latency_ms: None,
        ..member.clone()
    };
    if member.state == MemberState::Online { wire::encode(&steady()) } else { wire::encode(member) }
        .into()
}

/// 63 bits, which both databases store.
fn hash(entry: &[u8]) -> u64 {
    let digest = Sha256::digest(entry);
    u64::from_be_bytes(std::array::from_fn(|at| digest[at])) >> 1
}

/// A region's list at one moment.
pub struct Listing {
    /// In name order.
    entries: Vec<(Label, Blob, u64)>,
    digest: u64,
}

/// What a region remembers of the list that it has sent.
#[derive(Default)]
pub struct Sent(HashMap<Label, u64>);

impl Sent {
    /// A part that only asks whether the global still has that list.
    pub fn check(&self) -> InventoryPart {
        InventoryPart {
            digest: self.0.values().fold(0, |sum, hash| sum ^ hash),
            ..Default::default()
        }
    }
}

impl Listing {
    /// `members` are in name order.
    pub fn of(members: &[Member]) -> Self {
        let entries = members.iter().map(|it| (it.name.clone(), entry(it)));
        let entries: Vec<_> =
            entries.map(|(name, entry)| (name, entry.clone(), hash(&entry))).collect();
        Self { digest: entries.iter().fold(0, |sum, (.., hash)| sum ^ hash), entries }
    }

    /// A part that only asks whether the global has this list.
    pub fn check(&self) -> InventoryPart {
        InventoryPart { digest: self.digest, ..Default::default() }
    }

    /// Empty if nothing has changed.
    pub fn changes_since(&self, Sent(sent): &Sent) -> Vec<InventoryPart> {
        let changed = self.entries.iter().filter(|(name, _, hash)| sent.get(name) != Some(hash));
        let changed: Vec<_> = changed.map(|(_, entry, _)| entry.clone()).collect();
        let is_gone =
            |name: &&Label| self.entries.binary_search_by(|(it, ..)| it.cmp(name)).is_err();
        let gone: Vec<_> = sent.keys().filter(is_gone).cloned().collect();
        let removals =
            gone.chunks(PART_LEN).map(|it| InventoryPart { gone: it.into(), ..self.check() });
        removals
            .chain(
                changed
                    .chunks(PART_LEN)
                    .map(|it| InventoryPart { changed: it.into(), ..self.check() }),
            )
            .collect()
    }

    /// Each part replaces a span of names, so the global's list is never cut short on the way.
    pub fn whole(&self) -> Vec<InventoryPart> {
        let (mut parts, mut rest, mut after) = (Vec::new(), &self.entries[..], None);
        loop {
            let entries = rest.split_off(..PART_LEN.min(rest.len())).unwrap_or_default();
            let last = entries.last().filter(|_| !rest.is_empty()).map(|(name, ..)| name.clone());
            let changed = entries.iter().map(|(_, entry, _)| entry.clone()).collect();
            parts.push(InventoryPart {
                span: Some((after, last.clone())),
                changed,
                ..self.check()
            });
            if last.is_none() {
                return parts;
            }
            after = last;
        }
    }

    pub fn into_sent(self) -> Sent {
        Sent(self.entries.into_iter().map(|(name, _, hash)| (name, hash)).collect())
    }
}

/// A global takes in a part from the region with this root.
pub fn take(txn: &mut Txn, root: KeyId, part: &InventoryPart) -> Result<Answer, LedgerError> {
    let refused = |why| Ok(Answer::Refused(Text::new(why)));
    if txn
        .region_with_root(root)?
        .is_none_or(|it| it.tier != Tier::Region || it.standing != Standing::Approved)
    {
        return refused("it is not one of this global's regions");
    }
    let name = |entry: &Blob| {
        wire::decode::<Member>(Some(entry).filter(|it| it.len() <= MAX_ENTRY_LEN)?)
            .ok()
            .map(|it| it.name)
    };
    let is_short = part.changed.len() + part.gone.len() <= PART_LEN;
    let Some(names) =
        is_short.then(|| part.changed.iter().map(name).collect::<Option<Vec<_>>>()).flatten()
    else {
        return refused("its list of members is malformed");
    };
    let before = txn.inventory(root)?;
    if before.is_some_and(|it| it.digest == part.digest) {
        return Ok(Answer::Yes);
    }
    let (mut sums, mut removed) = (before.unwrap_or_default(), Vec::new());
    if let Some((after, last)) = &part.span {
        // Every name sorts after `!` and before `~`.
        let first = format!("{}!", after.as_ref().map_or("", Label::as_str));
        removed = txn.take_inventory(root, &first, last.as_ref().map_or("~", Label::as_str))?;
    }
    for name in part.gone.iter().chain(&names) {
        removed.extend(txn.take_inventory(root, name.as_str(), name.as_str())?);
    }
    for entry in removed {
        sums = Inventory {
            digest: sums.digest ^ hash(&entry),
            bytes: sums.bytes.saturating_sub(entry.len() as u64),
        };
    }
    let added: HashMap<_, _> = names.iter().zip(&part.changed).collect();
    let bytes: u64 = added.values().map(|it| it.len() as u64).sum();
    let has_room = bytes == 0 || (sums.bytes + bytes <= MAX_BYTES && bytes <= txn.room()?);
    for (name, entry) in added.into_iter().filter(|_| has_room) {
        txn.add_to_inventory(root, name, entry.clone())?;
        sums =
            Inventory { digest: sums.digest ^ hash(entry), bytes: sums.bytes + entry.len() as u64 };
    }
    txn.put_inventory(root, sums)?;
    match (has_room, sums.digest == part.digest) {
        (false, _) => refused("its disk is nearly full, or the list is over 64 MiB"),
        (true, true) => Ok(Answer::Yes),
        (true, false) => Ok(Answer::Differs),
    }
}

/// Whether the last list of that region is known, and has no such name. An id is no name.
pub fn lacks(txn: &mut Txn, FullName { node, region }: &FullName) -> Result<bool, LedgerError> {
    let Some(root) = txn
        .holder_of(region)?
        .and_then(|it| it.root)
        .filter(|_| node.as_str().parse::<KeyId>().is_err())
    else {
        return Ok(false);
    };
    Ok(txn.inventory(root)?.is_some() && !txn.is_in_inventory(root, node)?)
}

/// A member as a region has listed it. A region speaks only for its own agents.
pub fn as_listed(member: Member, region: &Label) -> Option<Member> {
    (member.region == *region && member.tier == Tier::Agent).then(|| Member {
        version: member.version.as_ref().map(version),
        problems: bounded(member.problems.iter().map(Text::as_str)),
        ..member
    })
}

/// The same once its region, last seen then, is silent. A revocation is for good.
pub fn as_last_known(member: &Member, silent_since: Time) -> Member {
    let last_seen =
        if member.state == MemberState::Online { silent_since } else { member.last_seen };
    let state =
        if member.state == MemberState::Revoked { member.state } else { MemberState::Unknown };
    Member { state, last_seen, ..member.clone() }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;
    use crate::{
        control::members,
        ledger::MemberRow,
        link::{Action, DownlinkTask, Link},
        testing::*,
        wire::Frame,
    };

    const ROOT: KeyId = KeyId([1; 20]);

    /// A ledger that has the region `west`.
    fn global() -> East {
        let mut global = East::new();
        let row = MemberRow::new(
            ROOT,
            label("west"),
            Tier::Region,
            Some(ROOT),
            Text::default(),
            start().time,
        );
        global.decide(|txn, _| txn.put_member(None, &row));
        global
    }

    fn member(of: &East, name: &str, is_online: bool) -> Member {
        let row = MemberRow::new(
            KeyId([2; 20]),
            label(name),
            Tier::Agent,
            None,
            Text::default(),
            start().time,
        );
        members::describe(
            row,
            is_online.then(|| (Text::new("10.0.0.1:1"), Some(1.0))),
            &of.inputs(),
        )
    }

    fn send(global: &mut East, parts: &[InventoryPart]) -> Option<Answer> {
        parts.iter().map(|it| global.decide(|txn, _| take(txn, ROOT, it))).collect::<Vec<_>>().pop()
    }

    #[test]
    fn changes_or_else_the_whole_list_leave_the_global_with_the_regions_list() {
        let (mut global, mut rng, mut sent) = (global(), StdRng::seed_from_u64(1), Sent::default());
        for round in 0..12 {
            let mut names: Vec<_> =
                (0..rng.random_range(0..1200)).map(|it| format!("n{}", it + round % 3)).collect();
            names.sort();
            let members: Vec<_> =
                names.iter().map(|it| member(&global, it, rng.random_bool(0.9))).collect();
            let listing = Listing::of(&members);
            if round % 4 == 3 {
                assert_eq!(send(&mut global, &[listing.check()]), Some(Answer::Differs));
                assert_eq!(send(&mut global, &listing.whole()), Some(Answer::Yes));
            } else {
                assert_eq!(send(&mut global, &listing.changes_since(&sent)), Some(Answer::Yes));
            }
            let stored = global.decide(|txn, _| txn.inventory_after(ROOT, "", 2000));
            assert!(stored.into_iter().map(|(_, it)| it).eq(members.iter().map(entry)));
            sent = listing.into_sent();
            assert_eq!(send(&mut global, &[sent.check()]), Some(Answer::Yes));
        }
    }

    #[test]
    fn a_member_that_stays_online_and_renews_is_no_change() {
        let before = member(&East::new(), "web1", true);
        let later = after(SECOND).time;
        let renewed = Member {
            last_seen: later,
            not_after: Some(later),
            overdue_at: Some(later),
            latency_ms: Some(9.0),
            ..before.clone()
        };
        assert_eq!(Listing::of(&[renewed]).changes_since(&Listing::of(&[before]).into_sent()), []);
    }

    #[test]
    fn a_region_stores_only_entries_that_are_bounded_and_lists_only_its_own_agents() {
        let mut global = global();
        let own = member(&global, "web1", false);
        let long = Member { problems: vec![Text::new("a".repeat(1000)); 5], ..own.clone() };
        for changed in [vec![entry(&long)], vec![Blob::default()], vec![entry(&own); PART_LEN + 1]]
        {
            let part = InventoryPart { digest: 1, changed, ..Default::default() };
            assert!(matches!(send(&mut global, &[part]), Some(Answer::Refused(_))));
        }
        global.decide(|txn, _| txn.put_inventory(ROOT, Inventory { digest: 0, bytes: MAX_BYTES }));
        assert!(matches!(
            send(&mut global, &Listing::of(std::slice::from_ref(&own)).whole()),
            Some(Answer::Refused(_))
        ));
        assert_eq!(as_listed(own.clone(), &label("west")), None);
        assert_eq!(as_listed(Member { tier: Tier::Region, ..own }, &label("east")), None);
    }

    #[test]
    fn a_member_that_talks_without_end_causes_one_short_write_a_heartbeat() {
        let (east, _, _, mut down) = linked();
        let mut written = Vec::new();
        for round in 0..=50 {
            let view = view(&east.state, after(SECOND / 10 * round));
            down.receive(
                Frame::Problems(vec![Text::new(format!("{round}{}", "é".repeat(900))); 100]),
                &view,
            )
            .unwrap();
            down.poll(&view).unwrap();
            written.extend(down.take_actions().into_iter().filter_map(|it| {
                if let Action::Task(DownlinkTask::Problems(all)) = it { Some(all) } else { None }
            }));
        }
        assert_eq!(written.iter().map(Vec::len).collect::<Vec<_>>(), [MAX_PROBLEMS; 2]);
        assert!(
            written[1][0].as_str().starts_with("50")
                && written[1][0].as_str().len() <= MAX_PROBLEM_LEN
        );
    }
}
