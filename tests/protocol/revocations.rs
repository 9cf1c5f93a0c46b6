//! How revocations age, travel and conflict.

use meshjoin_proto::{
    identity::KeyId,
    trust::{Bundle, Terms},
    wire::{self, Relation},
};

use crate::protocol::fixtures::{HOUR, Region, names, start};

#[test]
fn a_serial_is_listed_until_a_lifetime_after_it_expired_and_a_key_for_thirty_days() {
    let mut east = Region::new("east");
    east.ca_config.ca_lifetime *= 1000;
    east.rotate(true, start());
    let leaf = east.issue("web1", start());
    east.revoke(&leaf, start());
    let listed = [2, 3, 30 * 24 - 1, 30 * 24 + 1].map(|hours| {
        east.maintain(start() + hours * HOUR);
        let statement = east.authority.statement();
        (statement.lists_serial(leaf.serial), statement.has_revoked(leaf.key.id()))
    });
    assert_eq!(listed, [(true, true), (false, true), (false, true), (false, false)]);
}

#[test]
fn a_node_takes_no_statement_that_has_lost_a_revocation() {
    let mut east = Region::new("east");
    let (mut reverted, leaf) = (east.clone(), east.issue("web1", start()));
    east.revoke(&leaf, start());
    let mut bundle = east.agents_bundle();
    (0..3).for_each(|_| reverted.change(start(), |it, _| it.touch()));
    bundle.merge(vec![reverted.signed()], start());
    assert_eq!(bundle.home().statement, *east.authority.statement());
    reverted.revoke(&leaf, start());
    bundle.merge(vec![reverted.signed()], start());
    assert_eq!(bundle.home().statement, *reverted.authority.statement());
}

#[test]
fn beyond_what_a_statement_holds_the_oldest_keys_age_early_and_the_ca_is_replaced() {
    let mut east = Region::new("east");
    let (leaf, first, last) = (east.issue("web1", start()), KeyId([1; 20]), KeyId([2; 20]));
    east.change(start(), |it, _| it.revoke_key(first, false, start() - HOUR));
    east.change(start(), |it, config| {
        (1..100_000).for_each(|_| it.revoke_key(KeyId(rand::random()), false, start()));
        it.revoke_key(last, false, start());
        let leaves: Vec<_> = (0..50_001).map(|_| Terms::new(0, start(), HOUR)).collect();
        it.revoke_leaves(config, &leaves, start()).unwrap();
    });
    let statement = east.authority.statement();
    assert!(!statement.has_revoked(first) && statement.has_revoked(last));
    assert!(!statement.has_signed(&leaf) && statement.facts().serials.is_empty());
}

#[test]
fn one_more_revocation_is_a_small_difference_that_fits_only_its_base() {
    let mut east = Region::new("east");
    east.change(start(), |it, config| {
        (0..2000).for_each(|_| it.revoke_key(KeyId(rand::random()), false, start()));
        let leaves: Vec<_> = (0..2000).map(|_| Terms::new(0, start(), HOUR)).collect();
        it.revoke_leaves(config, &leaves, start()).unwrap();
    });
    let (mut own, agents) =
        (Bundle::new(east.authority.statement().clone(), true), east.agents_bundle());
    east.revoke(&east.issue("web1", start()), start());
    own.publish(east.authority.statement().clone());
    let difference = own.home().difference_from(agents.home().statement.fingerprint()).unwrap();
    assert!(wire::encode(&difference).len() < 4096 && east.authority.statement().size() > 100_000);
    assert_eq!(agents.home().apply(&difference), Some(east.signed()));
    assert_eq!(own.home().apply(&difference), None);
}

#[test]
fn of_two_globals_that_withdraw_each_other_the_first_counts_or_else_both() {
    let [mut home, mut one, mut two] = ["home", "one", "two"].map(Region::new);
    for peer in [&mut one, &mut two] {
        home.introduce(peer, Relation::Peer);
        peer.introduce(&home, Relation::Peer);
    }
    let mut in_turn = home.agents_bundle();
    in_turn.merge(vec![one.signed(), two.signed()], start());
    let mut at_once = in_turn.clone();
    one.withdraw(&two);
    two.withdraw(&one);
    in_turn.merge(vec![one.signed()], start());
    in_turn.merge(vec![two.signed()], start());
    assert_eq!(names(&in_turn), ["home", "one"]);
    at_once.merge(vec![one.signed(), two.signed()], start());
    assert_eq!((names(&at_once), at_once.mutual_withdrawals().count()), (vec!["home".into()], 1));
}
