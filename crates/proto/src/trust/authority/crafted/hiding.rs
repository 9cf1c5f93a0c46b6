//! A thief tries to hide the operator's revocations from a restore with `--stolen`.

use super::*;
use crate::{
    control::{
        Objection, ReceptionStep,
        members::{self, Selector},
    },
    trust::Bundle,
    wire::{Credentials, Request, RevokedName},
};

const WEB1: KeyId = KeyId([1; 20]);
const OTHER: KeyId = KeyId([2; 20]);

type Change = fn(&mut Authority, Time);

const ENDS: [Change; 6] = [
    |it, now| it.revoke_key(WEB1, false, now),
    |it, _| it.revoke_for_good(WEB1),
    |it, now| _ = it.revoke_name(&label("web1"), now),
    |it, now| it.mark_doubted(&[WEB1], false, now),
    |it, now| it.mark_doubted(&[WEB1], true, now),
    |it, now| it.doubt_all(now),
];

struct Node(Bundle);

impl Node {
    fn holding(statement: &Statement) -> Self {
        Self(Bundle::new(statement.clone(), false))
    }

    /// Returns what it would then show a controller.
    fn take(&mut self, authority: &mut Authority) -> Vec<Statement> {
        authority.edit().body.generation += 5;
        authority.publish(7, 7, start().time).unwrap();
        self.0.merge(vec![authority.statement.signed().clone()], start().time);
        assert!(self.0.home().statement == authority.statement);
        self.0.home().displaced().cloned().collect()
    }
}

fn restored(east: &East, key: &PrivateKey, seconds: u32) -> Authority {
    let mut authority = copy(east);
    authority.recover(&east.config.ca, key, true, 0, after(seconds * SECOND).time).unwrap();
    authority
}

#[test]
fn a_node_keeps_for_a_restore_the_first_statement_whose_revocation_was_dropped_early() {
    let ((east, key), now) = (backed_up(), start().time);
    for (end, is_aged) in ENDS.iter().map(|it| (it, false)).chain([(&ENDS[0], true)]) {
        let (mut real, mut thief) = (copy(&east), copy(&east));
        end(&mut real, now);
        let real = signed(real);
        let mut node = Node::holding(&real);
        // The second time, it drops one of its own.
        for _ in 0..2 {
            if is_aged {
                thief.edit().facts.keys_until = thief.not_aged(now);
            } else {
                thief.edit().body.revoked.clear();
                thief.rotate(&east.config.ca, true, now).unwrap();
            }
            let shown = Vec::from_iter(Some(real.clone()).filter(|_| !is_aged));
            assert!(node.take(&mut thief) == shown);
            thief.revoke_for_good(OTHER);
            assert!(node.take(&mut thief) == shown);
        }
        assert!(node.take(&mut restored(&east, &key, 0)) == [real]);
    }
}

#[test]
fn a_revocation_that_is_backdated_to_age_out_counts_as_dropped() {
    let ((east, key), now) = (backed_up(), start().time);
    for end in &ENDS[..3] {
        let (mut real, mut thief) = (copy(&east), copy(&east));
        end(&mut real, now);
        let real = signed(real);
        let mut node = Node::holding(&real);
        ENDS[0](&mut thief, now - KEYS_KEPT);
        ENDS[2](&mut thief, now - KEYS_KEPT);
        node.take(&mut thief);
        thief.edit().facts.keys_until = now - KEYS_KEPT;
        node.take(&mut thief);
        assert!(node.take(&mut restored(&east, &key, 0)) == [real]);
    }
}

#[test]
fn what_version_1_listed_ages_out_without_taking_the_place_of_a_real_revocation() {
    let ((east, key), now) = (backed_up(), start().time);
    let (mut real, mut thief) = (copy(&east), copy(&east));
    let mut old = real.body().clone();
    (old.entries, old.issued_at, old.revoked) = (Vec::new(), now - KEYS_KEPT, [OTHER].into());
    let mut node = Node::holding(&Statement::sign(old, &real.cas[0].key).unwrap());
    real.edit().facts.keys_until = now - KEYS_KEPT;
    real.revoke_key(WEB1, false, now);
    node.take(&mut real);
    thief.rotate(&east.config.ca, true, now).unwrap();
    node.take(&mut thief);
    assert!(node.take(&mut restored(&east, &key, 0)) == [real.statement]);
}

#[test]
fn a_theft_right_after_a_restore_neither_evicts_what_was_kept_for_that_nor_hides_behind_it() {
    let ((east, key), now) = (backed_up(), start().time);
    let (mut real, mut thief) = (copy(&east), copy(&east));
    real.revoke_key(WEB1, false, now);
    let real = signed(real);
    let mut node = Node::holding(&real);
    thief.rotate(&east.config.ca, true, now).unwrap();
    node.take(&mut thief);

    let mut first = restored(&east, &key, 1);
    let mut thief = first.clone();
    first.revoke_key(OTHER, false, now);
    node.take(&mut first);
    thief.rotate(&east.config.ca, true, now).unwrap();
    node.take(&mut thief);
    assert!(node.take(&mut restored(&east, &key, 10)) == [real, first.statement]);
}

#[test]
fn a_statement_that_claims_a_position_of_the_backup_is_read_all_the_same() {
    let ends: [fn(&mut Authority, KeyId, Time); 2] = [
        |it, key, now| it.revoke_key(key, false, now),
        |it, key, now| it.mark_doubted(&[key], true, now),
    ];
    for end in ends {
        let ((mut east, web1, ..), key, now) = (linked(), new_key(), start().time);
        change(&mut east, |it, _, now| register(it, &key, None, now));
        let (id, mut thief) = (web1.state.key().id(), copy(&east));
        let position = thief.facts().position;
        end(&mut thief, id, now);
        thief.publish(position.run, position.count, now).unwrap();
        east.now = after(10 * SECOND);
        restore(&mut east, &key, true);
        east.decide(|txn, at| merging::absorb(txn, at, thief.statement(), Witness::Neighbour));
        assert_eq!(east.decide(|txn, _| txn.member(id)).unwrap().standing, Standing::Pending);
    }
}

#[test]
fn a_member_that_names_a_position_of_the_backup_is_asked_for_its_statement_unless_it_is_revoked() {
    for is_revoked in [false, true] {
        let ((mut east, web1, ..), key) = (linked(), new_key());
        change(&mut east, |it, _, now| register(it, &key, None, now));
        let (_, mut request, _) =
            web1.client.request(*web1.check(&east, "east").unwrap(), &web1.state).unwrap();
        let Request::Resume { application, .. } = &mut request else { panic!() };
        if is_revoked {
            let web1 = Selector::Agent(label("web1"));
            east.decide(|txn, at| members::revoke(txn, at, &web1, Default::default(), "")).unwrap();
        } else {
            application.voucher = None;
        }
        restore(&mut east, &key, true);
        assert!(east.decide(|txn, _| txn.has_reached(application.holds.unwrap())));
        let ReceptionStep::Decide(waiting) =
            east.reception(&web1).receive(request, &east.ledger(), &east.config)
        else {
            panic!()
        };
        let objection = east.decide(|txn, at| waiting.1.decide(txn, at)).err().unwrap();
        assert_eq!(matches!(objection, Objection::MustShow(_)), !is_revoked);
    }
}

#[test]
fn a_member_that_has_had_to_wait_is_asked_and_heard_as_it_is_let_in() {
    let approvals: [fn(&mut East, KeyId); 2] = [
        |east, _| _ = east.decide(|txn, at| members::approve(txn, at, &label("web1"))).unwrap(),
        // As from lost history.
        |east, id| change(east, |it, _, now| it.mark_doubted(&[id], true, now)),
    ];
    for approve in approvals {
        let ((mut east, web1, ..), key, now) = (linked(), new_key(), start().time);
        let mut db1 = Agent::new("db1", east.secret(), &[]);
        db1.join(&mut east).unwrap();
        change(&mut east, |it, _, now| register(it, &key, None, now));
        let (_, request, _) =
            web1.client.request(*web1.check(&east, "east").unwrap(), &web1.state).unwrap();
        let (id, revoked, mut thief) = (web1.state.key().id(), db1.state.key().id(), copy(&east));
        let (position, mut earlier) = (thief.facts().position, thief.clone());
        earlier.revoke_key(id, false, now);
        thief.revoke_key(revoked, false, now);
        thief.publish(position.run, position.count, now).unwrap();

        east.now = after(10 * SECOND);
        restore(&mut east, &key, true);
        show(&mut east, earlier);
        assert_eq!(east.decide(|txn, _| txn.member(id)).unwrap().standing, Standing::Pending);
        let ReceptionStep::Decide(waiting) =
            east.reception(&web1).receive(request, &east.ledger(), &east.config)
        else {
            panic!()
        };
        let refused = east.decide(|txn, at| waiting.1.decide(txn, at)).err();
        assert!(matches!(refused, Some(Objection::Refused(_))), "{refused:?}");
        approve(&mut east, id);
        let objection = east.decide(|txn, at| waiting.1.decide(txn, at)).err();
        assert!(matches!(objection, Some(Objection::MustShow(_))), "{objection:?}");
        let shown = Credentials { statement: thief.statement.signed().clone() };
        let request = waiting.1.clone().with_shown(shown, &east.inputs()).unwrap();
        assert!(east.decide(|txn, at| request.decide(txn, at)).is_ok());
        assert_eq!(east.decide(|txn, _| txn.member(revoked)).unwrap().standing, Standing::Pending);
        assert!(east.decide(|txn, at| waiting.1.decide(txn, at)).is_ok(), "once is enough");
    }
}

#[test]
fn a_name_cannot_be_listed_again_with_an_earlier_era() {
    let (mut thief, now) = (copy(&East::new()), start().time);
    let entry = thief.revoke_name(&label("web1"), now);
    thief.edit().facts.names.insert(0, RevokedName { era: entry.era + 1, ..entry });
    let forged = thief.draft.take().unwrap().sign(&thief.cas, Vec::new(), None, now);
    assert!(forged.unwrap_err().to_string().contains("a name twice"));
}

#[test]
fn a_ledger_knows_its_own_statement_though_a_rotation_has_taken_back_a_date_in_it() {
    let mut east = East::new();
    change(&mut east, |it, _, now| it.mark_doubted(&[WEB1], true, now + CLAIM_DELAY));
    let former = copy(&east).statement;
    east.rotate_now();
    let era = copy(&east).era();
    assert!(former.has_ends_for(copy(&east).statement()));
    east.decide(|txn, at| merging::absorb(txn, at, &former, Witness::Neighbour));
    assert!(!copy(&east).has_met_rival(east.now.time, SECOND));
    assert_eq!(copy(&east).era(), era);
}

#[test]
fn a_key_that_is_listed_though_it_has_aged_does_not_show_what_the_ledger_knew() {
    let ((mut east, web1, ..), key) = (linked(), new_key());
    change(&mut east, |it, _, now| register(it, &key, None, now));
    change(&mut east, |it, _, now| it.revoke_key(OTHER, true, now));
    let mut thief = copy(&east);
    let facts = &mut thief.edit().facts;
    (facts.keys_until, facts.position.run) = (after(SECOND).time, 7);
    let forged = thief.draft.take().unwrap().sign(&thief.cas, Vec::new(), None, start().time);
    east.now = after(10 * SECOND);
    restore(&mut east, &key, true);
    east.decide(|txn, at| merging::absorb(txn, at, &forged.unwrap(), Witness::Neighbour));
    let row = east.decide(|txn, _| txn.member(web1.state.key().id())).unwrap();
    assert_eq!(row.standing, Standing::Pending);
}
