//! Statements that a thief with a copy of the ledger writes by hand.

use super::*;
use crate::{
    control::{
        catching_up,
        merging::{self, Witness},
        recovery, rotation, tokens,
    },
    identity::{KeyId, Role, SecretKey, Tier},
    ledger::Standing,
    testing::*,
    trust::{
        lineage,
        recovery_key::{CLAIM_DELAY, KnownKey},
    },
    wire::{self, Entry, FACTS_KIND, Naming, Permit, Rank, RankedKey},
};

mod doubts;
mod hiding;

fn new_key() -> PrivateKey {
    PrivateKey::generate().unwrap()
}

fn copy(east: &East) -> Authority {
    Authority::clone(&east.ledger().authority)
}

fn register(authority: &mut Authority, new: &PrivateKey, old: Option<&PrivateKey>, dated: Time) {
    let entry = recovery_key::register(authority.statement.identity(), new, old, dated);
    authority.register_recovery_key(entry.unwrap()).unwrap();
}

fn change(east: &mut East, change: impl FnOnce(&mut Authority, &CaConfig, Time)) {
    east.decide(|txn, at| txn.authority_mut(at.now).map(|it| change(it, &at.config.ca, at.now)));
}

fn restore(east: &mut East, key: &PrivateKey, is_stolen: bool) {
    east.decide(|txn, at| catching_up::note_loss(txn, 0, true, at.now));
    change(east, |it, config, now| it.recover(config, key, is_stolen, 0, now).unwrap());
}

fn backed_up() -> (East, PrivateKey) {
    let (mut east, key) = (East::new(), new_key());
    change(&mut east, |it, _, now| register(it, &key, None, now));
    (east, key)
}

fn signed(mut thief: Authority) -> Statement {
    thief.publish(7, 7, start().time).unwrap();
    thief.statement
}

fn show(east: &mut East, thief: Authority) {
    east.decide(|txn, at| merging::absorb(txn, at, &signed(thief), Witness::Neighbour));
}

#[test]
fn putting_the_new_ca_into_an_old_lineage_does_not_make_that_believed() {
    let (mut east, key) = backed_up();
    restore(&mut east, &key, false);
    let mut thief = copy(&east);
    restore(&mut east, &key, true);
    let own = copy(&east);
    let spliced = lineage::recover(
        own.statement.identity(),
        &new_key(),
        own.statement.newest_key(),
        1,
        false,
    );
    thief.edit().body.lineage.insert(1, spliced.unwrap());
    assert_eq!(own.judge(&signed(thief), start().time), Shown::Doubted);
}

#[test]
fn a_made_up_ca_does_not_use_up_the_numbers_of_restores() {
    let (mut east, _) = backed_up();
    let mut thief = copy(&east);
    let rank = Rank { restore: 0, number: u64::MAX };
    thief.edit().facts.missed.push(RankedKey { rank, key: KeyId([1; 20]) });
    show(&mut east, thief);
    assert!(copy(&east).loss().is_some());
    assert_eq!(copy(&east).highest_number(), 0);
}

#[test]
fn a_claim_that_is_shown_to_the_controller_waits_thirty_days_whatever_its_date() {
    for old in [None, Some(new_key())] {
        let (mut east, key) = backed_up();
        let mut thief = copy(&east);
        register(&mut thief, &new_key(), old.as_ref(), Time::default());
        show(&mut east, thief);
        let known = KnownKey::first_heard(&copy(&east).facts().recovery);
        assert_eq!(known.key, Some(key.public()));
        assert_eq!(known.claim.unwrap().counts_from, start().time + CLAIM_DELAY);
    }
}

#[test]
fn only_a_handover_to_another_key_stops_a_controller_that_was_restored_with_the_old_one() {
    let (mut east, key) = backed_up();
    let lost = copy(&east);
    restore(&mut east, &key, false);
    for (new, verdict) in
        [(key.clone(), Shown::Believed), (new_key(), Shown::Stop(Stop::KeyReplaced))]
    {
        let mut lost = lost.clone();
        register(&mut lost, &new, Some(&key), start().time);
        assert_eq!(copy(&east).judge(&signed(lost), start().time), verdict);
    }
}

#[test]
fn a_disowned_ca_suspends_no_new_secret_and_long_after_a_loss_holds_no_member() {
    for (waited, standing) in
        [(Duration::ZERO, Standing::Pending), (CLAIM_DELAY, Standing::Approved)]
    {
        let (mut east, web1, ..) = linked();
        east.decide(|txn, at| catching_up::note_loss(txn, 0, false, at.now));
        let (mut thief, id) = (copy(&east), web1.state.key().id());
        east.now = after(waited + SECOND);
        east.decide(|txn, at| rotation::rotate_now(txn, at, &[id].into(), None)).unwrap();
        thief.revoke_key(id, false, start().time);
        thief.edit().facts.secrets = copy(&east).facts().secrets.clone();
        show(&mut east, thief);
        assert_eq!(east.decide(|txn, _| txn.member(id)).unwrap().standing, standing);
        assert_eq!(
            Vec::from_iter(tokens::suspended(&east.ledger(), &east.config)),
            [(Tier::Agent, false); 0]
        );
    }
}

#[test]
fn a_list_of_keys_that_starts_with_a_thiefs_never_puts_that_in_force() {
    let (mut east, key) = backed_up();
    let (mut thief, [first, second]) = (copy(&east), [new_key(), new_key()]);
    let of = east.ledger().authority.statement().clone();
    thief
        .edit()
        .facts
        .recovery
        .keys
        .insert(0, recovery_key::register(of.identity(), &first, None, Time::default()).unwrap());
    register(&mut thief, &second, Some(&first), start().time);
    show(&mut east, thief);
    let known = KnownKey::first_heard(&copy(&east).facts().recovery);
    for now in [start().time, start().time + 2 * CLAIM_DELAY] {
        assert_eq!(known.in_force(now), Some(key.public()));
    }
}

#[test]
fn a_backdated_claim_does_not_have_restore_refuse_the_key_file() {
    let (mut east, secret) = (East::new(), SecretKey::generate());
    let key = recovery_key::derive(&secret, copy(&east).statement.root()).unwrap();
    change(&mut east, |it, _, now| register(it, &key, None, now));
    for old in [None, Some(&key)] {
        let mut other = copy(&east);
        register(&mut other, &new_key(), old, Time::default());
        assert_eq!(recovery::is_replaced(&signed(other), &secret), old.is_some());
    }
}

#[test]
fn no_number_of_grants_overfills_a_regions_certificates_or_its_globals_time() {
    let east = East::new();
    let with = |count: usize| {
        let (mut global, long) = (copy(&east), "x".repeat(60));
        let permit = |it| Permit {
            root: global.statement.root(),
            pattern: format!("n{it}.{long}.{long}.{long}").parse().unwrap(),
            since: start().time,
            is_ended: false,
        };
        let permits = (0..count).map(permit).collect();
        let facts =
            Facts { naming: Naming { permits, ..Default::default() }, ..global.facts().clone() };
        global.edit().body.entries =
            vec![Entry { kind: FACTS_KIND, value: wire::encode(&facts).into() }];
        Statement::sign(global.body().clone(), &global.cas[0].key)
    };
    let mut region = copy(&east);
    region.granted = region.news_of_grants(&with(200).unwrap());
    region.edit();
    assert_eq!(signed(region).facts().strict.len(), 2);
    assert!(with(8001).is_err());
}

/// Whether the region's CAs from before its restore leave, once it is shown a restore by `by` that has revoked a key.
fn is_disowned_by(by: impl FnOnce(PrivateKey) -> PrivateKey) -> bool {
    let ((mut east, old), new, now) = (backed_up(), new_key(), start().time);
    let (mut lost, by) = (copy(&east), by(old.clone()));
    register(&mut lost, &by, Some(&old), now);
    lost.recover(&east.config.ca, &by, false, 0, now).unwrap();
    lost.revoke_key(KeyId([1; 20]), false, now);
    change(&mut east, |it, _, now| register(it, &new, Some(&old), now));
    east.now = after(SECOND);
    restore(&mut east, &new, false);
    let secret = east.secret();
    show(&mut east, lost);
    let is_disowned = east.ledger().authority.statement().cas().all(|(number, _)| number > 0);
    assert_eq!(!east.secret().key.same_as(&secret.key), is_disowned);
    is_disowned
}

#[test]
fn only_a_restore_under_a_former_key_file_makes_the_old_cas_leave_and_that_at_once() {
    assert!(is_disowned_by(|former| former));
    assert!(!is_disowned_by(|_| new_key()));
}

#[test]
fn a_thiefs_statement_makes_only_so_many_regions_wait_for_approval() {
    let (mut east, key) = backed_up();
    std::sync::Arc::make_mut(&mut east.config).role = Role::Global;
    let mut thief = copy(&east);
    for at in 0..100 {
        let region = Introduction { root: KeyId([at; 20]), relation: Relation::Child };
        thief.introduce(&label(&format!("r{at}")), Some(region), None, start().time);
    }
    restore(&mut east, &key, true);
    show(&mut east, thief);
    assert_eq!(east.ledger().cache.pending, 64);
}
