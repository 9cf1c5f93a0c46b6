//! Whose restore a node and a pin follow.

use std::time::Duration;

use meshjoin::{Time, TrustError};
use meshjoin_proto::{
    identity::{KeyId, PrivateKey},
    state::{NodeState, StateChange, StoredState},
    trust::{
        Bundle, ParentChain, ParentMismatch, Statement, lineage,
        recovery_key::{self, CLAIM_DELAY},
    },
    wire::SignedStatement,
};

use crate::{
    common::raw::new_key,
    protocol::fixtures::{HOUR, Region, start},
};

impl Region {
    fn register(&mut self, new: &PrivateKey, old: Option<&PrivateKey>, dated: Time) {
        let entry =
            recovery_key::register(self.authority.statement().identity(), new, old, dated).unwrap();
        self.change(start(), |it, _| it.register_recovery_key(entry).unwrap());
    }

    fn restored(&self, key: &PrivateKey, now: Time) -> Self {
        let mut restored = self.clone();
        restored.change(now, |it, config| it.recover(config, key, true, 0, now).unwrap());
        restored
    }

    fn check_pin(&self, pin: KeyId) -> Result<(), ParentMismatch> {
        let ancestry = self.authority.statement().ancestry();
        ParentChain::read(&self.chain(start()))?
            .check(Some(pin), None, Some(&ancestry), start())
            .map(drop)
    }

    fn newest(&self) -> KeyId {
        self.authority.statement().newest_key().id()
    }
}

/// A region that has taken its backup, the key of that, and what an agent holds.
fn backed_up() -> (Region, PrivateKey, Bundle) {
    let (mut east, key) = (Region::new("east"), new_key());
    east.register(&key, None, start());
    let bundle = east.agents_bundle();
    (east, key, bundle)
}

fn follows(bundle: &mut Bundle, region: &Region, now: Time) -> bool {
    bundle.merge(vec![region.signed()], now);
    bundle.home().statement == *region.authority.statement()
}

#[test]
fn a_restore_outranks_any_succession_and_only_a_later_restore_outranks_it() {
    let (backup, key, mut bundle) = backed_up();
    let mut thief = backup.clone();
    thief.rotate(true, start());
    assert!(follows(&mut bundle, &thief, start()));
    let [first, second] = [1, 2].map(|hours| backup.restored(&key, start() + hours * HOUR));
    assert!(follows(&mut bundle, &first, start()));
    thief.rotate(true, start());
    assert!(!follows(&mut bundle, &thief, start()));
    assert!(follows(&mut bundle, &second, start()));
    assert!(!follows(&mut bundle, &first, start()));
}

#[test]
fn a_key_that_only_the_ca_names_counts_thirty_days_after_the_node_hears_whatever_its_date() {
    let (mut thief, _, mut bundle) = backed_up();
    let (own, heard) = (new_key(), start() + HOUR);
    thief.register(&own, None, start() - 2 * CLAIM_DELAY);
    let restored = thief.restored(&own, start());
    assert!(!follows(&mut bundle.clone(), &restored, heard + 2 * CLAIM_DELAY));
    assert!(follows(&mut bundle, &thief, heard));
    assert!(!follows(&mut bundle, &restored, heard + CLAIM_DELAY - Duration::from_secs(1)));
    assert!(follows(&mut bundle, &restored, heard + CLAIM_DELAY));
}

#[test]
fn a_second_claim_with_a_later_date_does_not_make_the_first_count() {
    let (backup, key, mut bundle) = backed_up();
    let mut thief = backup.clone();
    for dated in [start(), start() + 2 * CLAIM_DELAY] {
        thief.register(&new_key(), None, dated);
        assert!(follows(&mut bundle, &thief, start()));
    }
    assert!(follows(&mut bundle, &backup.restored(&key, start()), start()));
}

#[test]
fn meeting_the_restored_controller_cancels_a_claim_before_its_statement_comes() {
    let (backup, key, mut bundle) = backed_up();
    let (mut thief, own, late) = (backup.clone(), new_key(), start() + 2 * CLAIM_DELAY);
    thief.register(&own, None, start());
    assert!(follows(&mut bundle, &thief, start()));
    let mut node =
        NodeState::new(StoredState { bundle: Some(bundle), ..StoredState::default() }, new_key());
    let restore =
        backup.restored(&key, start()).authority.statement().lineage.last().unwrap().clone();
    node.apply(StateChange::Outranked { region: backup.ca_config.identity.region, restore });
    assert!(!follows(&mut node.bundle.clone().unwrap(), &thief.restored(&own, late), late));
}

#[test]
fn a_restore_with_the_old_key_cancels_such_a_claim() {
    let (backup, key, mut bundle) = backed_up();
    let (mut thief, own) = (backup.clone(), new_key());
    thief.register(&own, None, start());
    assert!(follows(&mut bundle, &thief, start()));
    assert!(follows(&mut bundle, &backup.restored(&key, start() + HOUR), start() + HOUR));
    let late = start() + 2 * CLAIM_DELAY;
    assert!(!follows(&mut bundle, &thief.restored(&own, late), late));
}

#[test]
fn a_key_that_has_handed_over_is_refused_by_whoever_has_heard() {
    let (backup, old, mut bundle) = backed_up();
    let (mut east, new, mut absent) = (backup.clone(), new_key(), bundle.clone());
    east.register(&new, Some(&old), start());
    assert!(follows(&mut bundle, &east, start()));
    assert!(!follows(&mut bundle, &backup.restored(&old, start() + HOUR), start()));
    let restored = east.restored(&new, start());
    assert!(follows(&mut bundle, &restored, start()) && follows(&mut absent, &restored, start()));
}

#[test]
fn a_handover_or_a_consent_that_is_not_signed_makes_no_statement() {
    let (east, old, _) = backed_up();
    let of = east.authority.statement().identity();
    let entry = || recovery_key::register(of, &new_key(), Some(&new_key()), start()).unwrap();
    let (mut unhanded, mut unwilling) = (entry(), entry());
    unhanded.handover.as_mut().unwrap().0 = old.public();
    unwilling.consent = entry().consent;
    for entry in [unhanded, unwilling] {
        let mut authority = east.authority.clone();
        authority.register_recovery_key(entry).unwrap();
        assert!(matches!(authority.publish(1, 9, start()), Err(TrustError::Statement(_))));
    }
}

#[test]
fn a_pin_follows_a_restore_by_a_key_that_its_ca_or_a_successor_has_backed() {
    let mut east = Region::new("east");
    let (first, key) = (east.newest(), new_key());
    east.rotate(false, start());
    east.register(&key, None, start());
    let restored = east.restored(&key, start());
    assert_eq!([first, east.newest()].map(|pin| restored.check_pin(pin)), [Ok(()), Ok(())]);
}

#[test]
fn a_stranger_cannot_write_a_history_round_a_pinned_key() {
    let victim = Region::new("east").authority.statement().newest_key();
    let (stranger, key, _) = backed_up();
    let of = stranger.authority.statement().identity();
    let mut ancestry = stranger.authority.statement().ancestry();
    let mut forged = ancestry.recovery.backings[0].clone();
    forged.ca = victim;
    ancestry.recovery.backings.push(forged);
    ancestry.lineage.extend(
        [(victim, 1), (new_key().public(), 2)]
            .map(|(ca, number)| lineage::recover(of, &key, ca, number, false).unwrap()),
    );
    let (lineage, recovery) = (&ancestry.lineage, &ancestry.recovery);
    assert_eq!(lineage::verify(of.domain, of.region, lineage, recovery, &[]), Ok(()));
    assert!(lineage::leads_from(of, stranger.newest(), lineage, recovery));
    assert!(!lineage::leads_from(of, victim.id(), lineage, recovery));
}

#[test]
fn a_stranger_cannot_restore_a_region_that_it_only_knows_of() {
    let (east, key, _) = backed_up();
    let (statement, ca) = (east.authority.statement(), new_key());
    let restore = |by: &PrivateKey, named: &PrivateKey| {
        let mut body = (**statement).clone();
        let mut entry = lineage::recover(statement.identity(), by, ca.public(), 9, true).unwrap();
        entry.recovery.as_mut().unwrap().by = named.public();
        body.lineage.push(entry);
        let signature = ca.sign(&body.transcript()).unwrap();
        Statement::verify(SignedStatement { body, signature }.into(), &[]).map(drop)
    };
    let stranger = new_key();
    assert_eq!(restore(&key, &key), Ok(()));
    assert_eq!(restore(&stranger, &stranger), Err(TrustError::NotRecoveryKey));
    assert!(matches!(restore(&stranger, &key), Err(TrustError::Statement(_))));
}

#[test]
fn a_node_that_was_away_from_a_lost_key_follows_its_restore_thirty_days_after_meeting_it() {
    let (mut east, _, mut bundle) = backed_up();
    let (new, met) = (new_key(), start() + 3 * CLAIM_DELAY);
    east.register(&new, None, start());
    let restored = east.restored(&new, start() + 2 * CLAIM_DELAY);
    for now in [met, met + CLAIM_DELAY - HOUR] {
        assert!(!follows(&mut bundle, &restored, now));
    }
    assert!(follows(&mut bundle, &restored, met + CLAIM_DELAY));
}

#[test]
fn neither_a_replaced_key_nor_one_that_an_older_ca_names_gets_such_a_wait() {
    let (backup, old, mut bundle) = backed_up();
    let (mut east, mut thief, thiefs) = (backup.clone(), backup.clone(), new_key());
    thief.register(&thiefs, None, start());
    east.register(&new_key(), Some(&old), start());
    for (rival, rotates) in
        [(backup.restored(&old, start()), false), (thief.restored(&thiefs, start()), true)]
    {
        if rotates {
            east.rotate(true, start());
        }
        assert!(follows(&mut bundle, &east, start()));
        for now in [start(), start() + 2 * CLAIM_DELAY] {
            assert!(!follows(&mut bundle, &rival, now));
        }
    }
}
