//! A plain restore believes the thief, until a node shows the lost restore that came after the theft.

use super::*;
use crate::{
    control::members,
    ledger::{AuditEvent, Doubt, MemberRow, Return},
    state::{NodeState, StoredState},
    wire::{DoubtedKey, Gap, MAX_DOUBTED, Refusal, RevokedName, Voucher, VoucherBody},
};

struct Day {
    east: East,
    web1: KeyId,
    key: PrivateKey,
    thief: Authority,
    /// The restore with `--stolen`, which has `web1` wait.
    lost: Authority,
}

impl Day {
    fn new() -> Self {
        let ((mut east, web1, ..), key, now) = (linked(), new_key(), start().time);
        change(&mut east, |it, _, now| register(it, &key, None, now));
        let (web1, thief, mut lost) = (web1.state.key().id(), copy(&east), copy(&east));
        lost.begin_era(0, true, now);
        lost.recover(&east.config.ca, &key, true, 0, now).unwrap();
        lost.mark_doubted(&[web1], false, now);
        east.now = after(10 * SECOND);
        restore(&mut east, &key, false);
        Self { east, web1, key, thief, lost }
    }
}

/// At a position that showing the lost restore has not made known.
fn show_later(east: &mut East, mut thief: Authority) {
    thief.publish(8, 8, start().time).unwrap();
    show(east, thief);
}

fn row(east: &mut East, id: KeyId) -> MemberRow {
    east.decide(|txn, _| txn.member(id)).unwrap()
}

fn junk() -> impl Iterator<Item = KeyId> {
    key_ids(0..MAX_DOUBTED + 1).into_iter()
}

#[test]
fn a_thief_neither_approves_nor_crowds_out_what_the_lost_restore_has_doubted() {
    for is_crowded in [false, true] {
        let Day { mut east, web1, mut thief, lost, .. } = Day::new();
        let keys = if is_crowded { junk().collect() } else { vec![web1] };
        thief.mark_doubted(&keys, true, start().time + CLAIM_DELAY);
        show(&mut east, thief);
        let between = copy(&east).statement;
        assert!(!between.facts().doubts.keys.is_empty());
        show(&mut east, lost);
        assert_eq!(row(&mut east, web1).notes.doubt, Some(Doubt::Carried));
        assert!(copy(&east).facts().doubts.waits_since(web1).is_some());
        assert!(!between.has_news_for(copy(&east).statement()));
    }
}

#[test]
fn a_made_up_ca_does_not_outlast_the_disowning_by_its_rank() {
    let Day { mut east, mut thief, lost, .. } = Day::new();
    let (rank, key) = (Rank { restore: u64::MAX, number: 0 }, KeyId([1; 20]));
    thief.edit().facts.missed.push(RankedKey { rank, key });
    show(&mut east, thief);
    show(&mut east, lost);
    assert!(!copy(&east).believes(key));
}

#[test]
fn a_member_waits_once_the_ca_that_vouched_for_it_is_crowded_out() {
    let Day { mut east, web1, thief, .. } = Day::new();
    let with_missed = |keys: Vec<KeyId>, number| {
        let (mut thief, rank) = (thief.clone(), Rank { restore: 0, number });
        thief.edit().facts.missed.extend(keys.into_iter().map(|key| RankedKey { rank, key }));
        thief.revoke_key(KeyId([number as u8; 20]), false, start().time);
        thief
    };
    show(&mut east, with_missed(vec![KeyId([1; 20])], 1));
    let before = row(&mut east, web1);
    let mut recalled = before.clone();
    recalled.notes.recalled_by = Some(KeyId([1; 20]));
    east.decide(|txn, _| txn.put_member(Some(&before), &recalled));
    show(&mut east, with_missed(key_ids(0..lineage::MAX_LEN), 2));
    assert_eq!(row(&mut east, web1).notes.doubt, Some(Doubt::Unvouched));
}

#[test]
fn a_doubted_statement_holds_no_member_that_was_approved_since_and_is_taken_in_once() {
    let floods: [fn(&mut Authority); 3] = [
        |it| it.revoke_key(KeyId([1; 20]), false, start().time),
        |it| junk().for_each(|key| it.revoke_key(key, false, start().time)),
        |it| it.doubt_all(start().time + CLAIM_DELAY),
    ];
    for flood in floods {
        let Day { mut east, web1, mut thief, lost, .. } = Day::new();
        show(&mut east, lost);
        east.decide(|txn, at| members::approve(txn, at, &label("web1"))).unwrap();
        thief.revoke_key(web1, false, start().time);
        flood(&mut thief);
        show_later(&mut east, thief.clone());
        let once = copy(&east).statement;
        assert!(once.facts().doubts.is_approved(web1));
        assert!(once.facts().doubts.waits_since(KeyId([1; 20])).is_some());
        east.now = after(20 * SECOND);
        show_later(&mut east, thief);
        assert_eq!(copy(&east).statement.generation, once.generation);
    }
}

#[test]
fn a_member_waits_as_soon_as_the_doubts_overflow_since_a_later_one_for_it_is_no_news() {
    let Day { mut east, web1, mut thief, mut lost, .. } = Day::new();
    lost.edit().facts.doubts = Default::default();
    show(&mut east, lost);
    junk().for_each(|key| thief.revoke_key(key, false, start().time));
    show_later(&mut east, thief);
    assert_eq!(row(&mut east, web1).notes.doubt, Some(Doubt::Unlisted));
}

#[test]
fn a_thief_does_not_age_out_what_the_lost_restore_has_doubted() {
    for is_flooded in [false, true] {
        let Day { mut east, web1, mut thief, mut lost, .. } = Day::new();
        if is_flooded {
            lost.doubt_all(after(SECOND).time);
        }
        thief.edit().facts.keys_until = after(5 * SECOND).time;
        show(&mut east, thief);
        show(&mut east, lost);
        assert_eq!(row(&mut east, web1).standing, Standing::Pending);
        assert!(copy(&east).facts().doubts.waits_since(web1).is_some());
    }
}

#[test]
fn a_member_that_is_back_waits_once_lost_history_turns_out_to_have_aged_keys_early() {
    for (vouched_later, is_long) in [(false, true), (false, false), (true, true)] {
        let (mut east, mut web1, ..) = linked();
        let (id, mut busy) = (web1.state.key().id(), copy(&east));
        let aged = if vouched_later { start().time - SECOND } else { start().time + SECOND };
        busy.edit().facts.keys_until = aged;
        east.now = after(10 * SECOND);
        east.decide(|txn, at| catching_up::note_loss(txn, 0, is_long, at.now));
        for _ in 0..2 {
            let (before, mut renewed) = (row(&mut east, id), row(&mut east, id));
            assert_eq!(web1.refusal(&mut east), None);
            renewed.notes = row(&mut east, id).notes;
            renewed.leaves.iter_mut().for_each(|it| it.terms.issued_at = east.now.time);
            east.decide(|txn, _| txn.put_member(Some(&before), &renewed));
        }
        show(&mut east, busy);
        assert_eq!(row(&mut east, id).notes.doubt, (!vouched_later).then_some(Doubt::LongAway));
        let facts = copy(&east).facts().clone();
        assert_eq!(
            (facts.keys_until, facts.doubts.waits_since(id).is_none()),
            (aged, vouched_later)
        );
    }
}

#[test]
fn a_doubted_statement_that_has_aged_keys_early_has_all_wait_unless_the_ledger_knew_those() {
    // When the ledger has revoked a key that the statement dates to 2 s.
    for (own, has_known) in [(None, false), (Some(2), true), (Some(0), false), (Some(10), false)] {
        let (mut east, web1, ..) = linked();
        let (key, listed) = (new_key(), KeyId([1; 20]));
        change(&mut east, |it, _, now| register(it, &key, None, now));
        let mut busy = copy(&east);
        busy.revoke_key(listed, true, after(2 * SECOND).time);
        busy.edit().facts.keys_until = after(SECOND).time;
        east.now = after(10 * SECOND);
        if let Some(own) = own {
            change(&mut east, |it, _, _| it.revoke_key(listed, true, after(own * SECOND).time));
        }
        restore(&mut east, &key, true);
        show(&mut east, busy);
        let doubt = row(&mut east, web1.state.key().id()).notes.doubt;
        assert_eq!(doubt, (!has_known).then_some(Doubt::Unlisted));
    }
}

#[test]
fn a_thiefs_aging_does_not_hide_that_of_a_witness() {
    let Day { mut east, web1, mut thief, mut lost, .. } = Day::new();
    lost.edit().facts.doubts = Default::default();
    show(&mut east, lost);
    let (mut witness, day) = (thief.clone(), 24 * 3600 * SECOND);
    let (before, mut renewed) = (row(&mut east, web1), row(&mut east, web1));
    renewed.notes.gap = Some(Gap { from: start().time - day, to: after(SECOND).time });
    renewed.notes.returned = Some(Return { era: copy(&east).era(), ..Return::default() });
    renewed.joined_at = start().time - 40 * day;
    east.decide(|txn, _| txn.put_member(Some(&before), &renewed));
    for (it, signed_at, standing) in [
        (&mut thief, after(5 * SECOND), Standing::Approved),
        (&mut witness, start(), Standing::Pending),
    ] {
        it.edit().facts.keys_until = signed_at.time - 31 * day;
        it.publish(8, 8, signed_at.time).unwrap();
        east.decide(|txn, at| merging::absorb(txn, at, it.statement(), Witness::Neighbour));
        assert_eq!(row(&mut east, web1).standing, standing);
    }
}

#[test]
fn a_revocation_counts_over_an_earlier_approval_while_the_member_waits_for_another_reason() {
    let Day { mut east, web1, key, lost, .. } = Day::new();
    show(&mut east, lost);
    change(&mut east, |it, _, now| it.mark_doubted(&[web1], true, now));
    let mut stolen = copy(&east);
    restore(&mut east, &key, true);
    stolen.revoke_key(web1, false, start().time);
    show_later(&mut east, stolen);
    assert!(copy(&east).facts().doubts.waits_since(web1).is_some());
}

#[test]
fn one_from_before_the_restore_in_which_it_was_approved_does_not() {
    let Day { mut east, web1, mut thief, mut lost, .. } = Day::new();
    lost.publish(6, 6, start().time).unwrap();
    lost.mark_doubted(&[web1], true, start().time);
    show(&mut east, lost);
    thief.revoke_key(web1, false, start().time);
    show_later(&mut east, thief);
    assert_eq!(row(&mut east, web1).standing, Standing::Approved);
    assert!(copy(&east).facts().doubts.is_approved(web1));
}

#[test]
fn a_voucher_of_lost_history_clears_a_member_only_under_its_own_name() {
    let (mut east, mut web1, ..) = linked();
    let (missed, id) = (new_key(), web1.state.key().id());
    east.decide(|txn, at| catching_up::note_loss(txn, 0, false, at.now));
    let ranked = RankedKey { rank: Rank::default(), key: missed.id() };
    change(&mut east, |it, _, _| it.edit().facts.missed.push(ranked));
    let before = row(&mut east, id);
    let mut held = MemberRow { standing: Standing::Pending, ..before.clone() };
    held.notes.doubt = Some(Doubt::Unvouched);
    east.decide(|txn, _| txn.put_member(Some(&before), &held));

    for (name, refusal) in [("web9", Some(Refusal::Pending(label("web1")))), ("web1", None)] {
        let mut stored = StoredState::clone(&web1.state);
        let voucher = stored.parents[0].voucher.as_mut().unwrap();
        let body = VoucherBody { name: label(name), ..voucher.read().unwrap() };
        *voucher = Voucher::sign(copy(&east).statement.identity(), &body, &missed).unwrap();
        web1.state = NodeState::new(stored, web1.state.key().clone());
        assert_eq!(web1.refusal(&mut east), refusal);
    }
    let last = east.decide(|txn, _| txn.audit_tail(Some(&label("web1")), 1)).remove(0);
    assert_eq!(last.event, AuditEvent::Readmitted);
}

#[test]
fn an_approval_in_lost_history_does_not_undo_a_later_doubt() {
    let Day { mut east, web1, mut lost, .. } = Day::new();
    lost.mark_doubted(&[web1], true, start().time);
    change(&mut east, |it, _, now| it.mark_doubted(&[web1], false, now));
    show(&mut east, lost);
    assert!(copy(&east).facts().doubts.waits_since(web1).is_some());
}

#[test]
fn a_doubt_in_lost_history_does_not_undo_an_approval_since_the_loss() {
    let Day { mut east, web1, lost, .. } = Day::new();
    let before = row(&mut east, web1);
    let held = MemberRow { standing: Standing::Pending, ..before.clone() };
    east.decide(|txn, _| txn.put_member(Some(&before), &held));
    east.decide(|txn, at| members::approve(txn, at, &label("web1"))).unwrap();
    show(&mut east, lost);
    assert_eq!(copy(&east).facts().doubts.waits_since(web1), None);
}

#[test]
fn a_forged_approval_does_not_outweigh_a_later_revocation() {
    let Day { mut east, web1, key, mut thief, .. } = Day::new();
    let at = Time::from_millis(u64::MAX);
    thief.edit().facts.doubts.keys.insert(web1, DoubtedKey { at, approved_in: Some(u64::MAX) });
    show(&mut east, thief);
    let mut stolen = copy(&east);
    stolen.revoke_key(web1, false, east.now.time);
    restore(&mut east, &key, true);
    show_later(&mut east, stolen);
    assert_eq!(row(&mut east, web1).standing, Standing::Pending);
    assert!(copy(&east).facts().doubts.waits_since(web1).is_some());
}

#[test]
fn a_doubt_counts_also_after_a_later_disowning_that_had_not_heard_of_it() {
    let Day { mut east, web1, key, thief: mut unaware, mut lost } = Day::new();
    let (config, now) = (east.config.ca.clone(), start().time);
    unaware.recover(&config, &key, true, 0, now + 2 * SECOND).unwrap();
    lost.recover(&config, &key, false, 0, now + 4 * SECOND).unwrap();
    show(&mut east, unaware);
    show_later(&mut east, lost);
    assert_eq!(row(&mut east, web1).standing, Standing::Pending);
}

#[test]
fn a_statement_with_more_revoked_names_than_a_region_lists_is_refused() {
    let mut thief = copy(&East::new());
    let entry = RevokedName { name: label("web1"), at: start().time, era: 0 };
    thief.edit().facts.names = vec![entry; 10_001];
    let draft = thief.draft.take().unwrap();
    assert!(draft.sign(&thief.cas, Vec::new(), None, start().time).is_err());
}

#[test]
fn only_a_restore_as_stolen_ends_the_warning_that_a_thief_was_believed() {
    for is_believed in [false, true] {
        let Day { mut east, web1, key, mut thief, lost } = Day::new();
        if is_believed {
            thief.revoke_key(web1, false, start().time);
        }
        show(&mut east, thief);
        show(&mut east, lost);
        for (is_stolen, is_shown) in [(false, is_believed), (true, false)] {
            restore(&mut east, &key, is_stolen);
            assert_eq!(copy(&east).was_misled(east.now.time), is_shown);
        }
    }
}

#[test]
fn a_disowned_ca_shows_a_loss_only_after_a_rotation_without_members_and_gains_no_more() {
    for is_witnessed in [false, true] {
        let (mut east, web1, ..) = linked();
        let (id, mut thief) = (web1.state.key().id(), copy(&east));
        east.now = after(SECOND);
        east.rotate_now();
        if is_witnessed {
            east.decide(|txn, at| rotation::rotate_now(txn, at, &[id].into(), None)).unwrap();
        }
        let rotated = copy(&east);
        thief.revoke_key(id, false, start().time);
        let facts = &mut thief.edit().facts;
        (facts.position.era, facts.secrets) = (u64::MAX, rotated.facts().secrets.clone());
        east.now = after(10 * SECOND);
        show(&mut east, thief);
        assert_eq!(row(&mut east, id).standing == Standing::Approved, is_witnessed);
        let own = copy(&east);
        assert!(own.era() <= east.now.time.seconds());
        assert_eq!(own.facts().secrets, rotated.facts().secrets);
        assert_eq!(own.newest_ca(), rotated.newest_ca());
    }
}
