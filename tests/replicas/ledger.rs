//! One suite for both databases.

use std::time::Duration;

use meshjoin::{
    AuditEntry, AuditEvent, KeyId, LedgerError, MessageId, MessageKind, Text, Tier, TrustMode,
};
use meshjoin_controller::ledger::{Sqlite, Writer, transact};
use meshjoin_proto::{
    identity::Blob,
    ledger::{Database, IssuedLeaf, MemberRow, Order, TokenRow, repeat_key},
    trust::{Authority, Terms},
    wire::{Answer, Letter, Question},
};

use crate::common::{
    Site,
    postgres::Cluster,
    raw::{self, now},
};

type Open<'a> = &'a dyn Fn(&str) -> Box<dyn Database + Send>;

pub fn postgres(cluster: &Cluster, region: &str) -> Box<dyn Database + Send> {
    Box::new(super::open(cluster, &cluster.url(), region).unwrap())
}

fn suite(open: Open) {
    members_keep_every_field_and_hold_names_alone(open);
    a_failed_job_undoes_only_itself(open);
    tokens_orders_and_audit_are_kept(open);
    letters_keep_their_order_and_their_accounts(open);
    a_dump_fills_another_ledger(open);
}

#[test]
fn on_sqlite() {
    let site = Site::new();
    suite(&|name| Box::new(Sqlite::open(&site.path(name), true).unwrap()));
}

#[test]
#[ignore = "needs root and PostgreSQL"]
fn on_postgres() {
    let site = Site::new();
    let cluster = Cluster::start(&site);
    suite(&|name| postgres(&cluster, name));
}

pub fn row(name: &str) -> MemberRow {
    MemberRow::new(
        KeyId(rand::random()),
        name.parse().unwrap(),
        Tier::Agent,
        None,
        Text::new("'; DROP TABLE members; --"),
        now(),
    )
}

fn members_keep_every_field_and_hold_names_alone(open: Open) {
    let leaves = vec![IssuedLeaf {
        terms: Terms::new(3, now(), Duration::from_secs(9)),
        holder: None,
        key: None,
        pinned: None,
    }];
    let full = MemberRow {
        root: Some(KeyId([1; 20])),
        secret: Some(meshjoin::SecretId([2; 8])),
        roams: true,
        leaves,
        ..row("a-b")
    };
    let rows = [full.clone(), row("a1"), row("ab")];
    transact(&mut *open("members"), |txn| {
        rows.iter().rev().try_for_each(|row| txn.put_member(None, row))
    })
    .unwrap();
    assert!(transact(&mut *open("members"), |txn| txn.put_member(None, &row("ab"))).is_err());
    transact(&mut *open("members"), |txn| {
        assert_eq!((txn.members_after("", 9)?, txn.cache().members), (rows.to_vec(), 3));
        assert_eq!(
            (txn.members_after("a-b", 1)?, txn.roaming_members()?),
            (vec![rows[1].clone()], vec![full.id])
        );
        assert_eq!(txn.agents_unseen_since(now() + Duration::from_secs(1))?.len(), 3);
        let lapsed = MemberRow { holds_name: false, ..full.clone() };
        txn.put_member(Some(&full), &lapsed)?;
        assert_eq!(
            (txn.holder_of(&full.name)?, txn.lapsed_from(&full.name)?, txn.cache().members),
            (None, vec![lapsed], 2)
        );
        assert!(txn.has_changed_hands(&full.name)?);
        txn.put_member(None, &row("a-b"))
    })
    .unwrap();
}

fn a_failed_job_undoes_only_itself(open: Open) {
    let ledger = Writer::start(open("groups"), |_| {}).unwrap();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let job = |at: usize| {
            ledger.run(move |txn| {
                txn.put_member(None, &row(&format!("web{at}")))?;
                if at % 10 == 3 { Err(LedgerError::Refused("on purpose".into())) } else { Ok(()) }
            })
        };
        let outcomes = futures_util::future::join_all((0..100).map(job)).await;
        assert!(
            outcomes.iter().enumerate().all(|(at, outcome)| outcome.is_err() == (at % 10 == 3))
        );
        assert_eq!(
            ledger.run(|txn| Ok((txn.members_after("", 200)?.len(), txn.cache().members))).await,
            Ok((90, 90))
        );
        ledger.close().await;
    });
}

fn tokens_orders_and_audit_are_kept(open: Open) {
    let (token, [east, web1]) = (
        TokenRow::generate(Tier::Agent, None, now()),
        ["east", "web1"].map(|it| it.parse().unwrap()),
    );
    transact(&mut *open("tokens"), |txn| {
        txn.edit_tokens(|tokens| tokens.push(token.clone()))?;
        (0..2).try_for_each(|_| txn.spend_token(token.id))?;
        let first = txn.add_order(&east, &web1, false, true, now())?;
        assert!(!txn.remove_order(&Order { name: east.clone(), ..first.clone() })?);
        assert!(txn.remove_order(&first)?);
        assert!(txn.add_order(&east, &web1, true, false, now())?.seq > first.seq);
        txn.audit(&AuditEntry::new(now(), AuditEvent::Revoked, "kept").about(&row("web1")))?;
        txn.audit(&AuditEntry::new(now(), AuditEvent::Renewed, "routine"))?;
        txn.trim_audit()
    })
    .unwrap();
    transact(&mut *open("tokens"), |txn| {
        assert!(txn.token(token.id).unwrap().key.same_as(&token.key));
        assert_eq!((txn.token_uses(token.id)?, txn.all_token_uses()?.len()), (2, 1));
        assert!(matches!(txn.orders()?[..], [Order { free_name: true, .. }]));
        assert_eq!([txn.audit_tail(None, 9)?.len(), txn.audit_tail(Some(&web1), 9)?.len()], [2, 1]);
        Ok(())
    })
    .unwrap();
}

fn letters_keep_their_order_and_their_accounts(open: Open) {
    let letter = |len| {
        let (from, to) = ("a.east".parse().unwrap(), "b.east".parse().unwrap());
        Letter {
            id: MessageId::new(now()),
            from,
            to,
            kind: MessageKind::Ordinary,
            age_ms: 0,
            hops: 0,
            body: vec![0; len].into(),
        }
    };
    let (letters, at) = ([500, 0, 700].map(letter), now());
    transact(&mut *open("mail"), |txn| {
        for letter in &letters {
            txn.store_letter(
                "agent/b",
                letter,
                repeat_key(letter.id, &letter.from, 0),
                ("a.east", Some("*.east")),
                at,
            )?;
        }
        assert!(txn.has_seen(&repeat_key(letters[0].id, &letters[0].from, 0))? && txn.room()? > 0);
        let stored = txn.letters("agent/b", 0, 9, 700, at)?;
        assert_eq!(stored.iter().map(|it| it.letter.clone()).collect::<Vec<_>>(), letters[..2]);
        assert_eq!(
            [
                txn.remove_letter("agent/c", stored[0].slot())?,
                txn.remove_letter("agent/b", stored[0].slot())?
            ],
            [false, true]
        );
        assert_eq!(
            (txn.stored_bytes()?, txn.account("*.east")?.bytes, txn.notable_accounts(828)?.len()),
            (828, 828, 2)
        );
        assert_eq!(
            (txn.next_queue("")?, txn.next_queue("agent/b")?),
            (Some(Text::new("agent/b")), None)
        );
        assert_eq!(txn.letters_older_than(at + Duration::from_secs(1), 9, at)?.len(), 2);
        Ok(())
    })
    .unwrap();
}

fn a_dump_fills_another_ledger(open: Open) {
    let (authority, member) = (
        Authority::found(&raw::ca_config("east", TrustMode::RegionalCa), now()).unwrap(),
        row("web1"),
    );
    let dump = transact(&mut *open("source"), |txn| {
        txn.found(authority.clone(), now());
        txn.put_member(None, &member)?;
        txn.dump()
    });
    transact(&mut *open("target"), |txn| txn.load(&dump.unwrap())).unwrap();
    let found = transact(&mut *open("target"), |txn| {
        Ok((txn.authority()?.statement().clone(), txn.member(member.id)?))
    });
    assert_eq!(found.unwrap(), (authority.statement().clone(), Some(member)));
}

#[test]
fn the_audit_log_drops_routine_entries_first() {
    let site = Site::new();
    transact(&mut Sqlite::open(&site.path("ledger"), true).unwrap(), |txn| {
        txn.audit(&AuditEntry::new(now(), AuditEvent::Revoked, "old"))?;
        (0..50_100)
            .try_for_each(|_| txn.audit(&AuditEntry::new(now(), AuditEvent::Renewed, "")))?;
        txn.trim_audit()?;
        let entries = txn.audit_tail(None, u64::MAX)?;
        assert_eq!((entries.len(), entries[0].event), (50_001, AuditEvent::Revoked));
        Ok(())
    })
    .unwrap();
}

#[test]
#[ignore = "needs root and PostgreSQL"]
fn an_answer_that_passes_between_replicas_is_encrypted() {
    let site = Site::new();
    let cluster = Cluster::start(&site);
    let mut ledger = super::open(&cluster, &cluster.url(), "hq").unwrap();
    let answer = Answer::Token("a secret".into());
    transact(&mut ledger, |txn| {
        txn.put_question(1, &"east".parse().unwrap(), &Question::Members)
            .and_then(|()| txn.put_answer(1, &answer))
    })
    .unwrap();
    ledger.begin().unwrap();
    let stored: Blob =
        ledger.query("SELECT answer FROM questions", &[]).unwrap()[0].get("answer").unwrap();
    ledger.commit().unwrap();
    assert!(!String::from_utf8_lossy(&stored).contains("a secret"));
    assert_eq!(transact(&mut ledger, |txn| txn.take_answer(1)), Ok(Some(answer)));
}
