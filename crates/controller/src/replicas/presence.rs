//! Which replicas are alive, and which members each of them holds.

use std::{collections::HashMap, time::Duration};

use meshjoin_proto::{
    control::{Inputs, startup},
    identity::{KeyId, Label, Text},
    ledger::{AuditEntry, AuditEvent, LedgerError, LinkRow},
    link::MISSED_LIMIT,
    state::StateChange,
    trust::Terms,
    wire::Replica,
};
use tokio::time::{Instant, sleep};

use crate::Controller;

const BEAT: Duration = Duration::from_millis(500);
/// After this long without the database, the others count a replica as dead, and so does it.
const CUT_OFF: Duration = Duration::from_secs(5);
/// The look for clones reads every link and holds the ledger's lock, so it rests this many times as long as it took.
const REST: u32 = 200;
const SHORTEST_REST: Duration = Duration::from_secs(2);
const LONGEST_REST: Duration = Duration::from_secs(30);
/// A reconnecting crowd is written in parts, so that joins get the ledger in between.
const LINKS_PER_TURN: usize = 128;

/// The links that the ledger lists for this replica.
struct Written {
    epoch: u64,
    links: HashMap<KeyId, LinkRow>,
    /// How many changes of the links that includes.
    changes: Option<u64>,
}

pub(super) async fn keep_up(controller: &Controller) {
    let (mut written, mut doubled, mut last_good) = (None, HashMap::new(), Instant::now());
    let mut next_look = Instant::now();
    loop {
        // The ledger reports its own failures. After one, what is stored is in doubt.
        if publish(controller, &mut written).await.is_err() {
            written = None;
            if last_good.elapsed() > CUT_OFF {
                // Its members hear of nothing here. They move if another replica can admit them.
                let Inputs { config, state, .. } = controller.ledger.inputs();
                let others = state
                    .replicas()
                    .iter()
                    .filter(|it| it.name != *config.name())
                    .cloned()
                    .collect();
                controller.context.state.apply([StateChange::Replicas(others)]).await;
            }
        } else {
            last_good = Instant::now();
        }
        if written.is_some() && Instant::now() >= next_look {
            let took = look_for_clones(controller, &mut doubled).await.unwrap_or_default();
            next_look = Instant::now() + (REST * took).clamp(SHORTEST_REST, LONGEST_REST);
        }
        sleep(BEAT).await;
    }
}

async fn publish(
    controller: &Controller,
    written: &mut Option<Written>,
) -> Result<(), LedgerError> {
    let state = controller.context.state.get();
    let in_use: Vec<_> = state.leaf.iter().chain(&state.addressed_leaf).map(Terms::of).collect();
    controller.ledger.decide(move |txn, at| startup::register(txn, at, &in_use)).await?;
    let known_epoch = written.as_ref().map(|it| it.epoch);
    let alive = controller.ledger.decide(move |txn, at| {
        if known_epoch != Some(txn.epoch()) {
            txn.clear_links(at.config.name())?;
        }
        Ok((txn.epoch(), txn.beat(at.config.name())?))
    });
    let ((epoch, alive), cache) = (alive.await?, controller.ledger.view().cache.clone());
    written.take_if(|it| it.epoch != epoch);
    let replicas = cache.controllers.iter().filter(|it| alive.contains(&it.name));
    let replicas = replicas
        .map(|it| Replica { name: it.name.clone(), addresses: it.addresses.clone() })
        .collect();
    controller.context.state.apply([StateChange::Replicas(replicas)]).await;

    let Written { links: before, changes: included, .. } =
        written.get_or_insert_with(|| Written { epoch, links: HashMap::new(), changes: None });
    let count = controller.links.changes();
    if included.replace(count) == Some(count) {
        return Ok(());
    }
    let present = controller.links.present();
    let now: HashMap<_, _> = present
        .into_iter()
        .map(|(id, it)| (id, LinkRow { address: Text::new(it.address), instance: it.instance }))
        .collect();
    let came = now
        .iter()
        .filter(|(id, link)| before.get(id) != Some(link))
        .map(|(id, link)| (*id, Some(link.clone())));
    let changes: Vec<_> = came
        .chain(before.keys().filter(|id| !now.contains_key(id)).map(|id| (*id, None)))
        .collect();
    for part in changes.chunks(LINKS_PER_TURN).map(<[_]>::to_vec) {
        controller
            .ledger
            .decide(move |txn, at| {
                part.iter().try_for_each(|(id, link)| {
                    txn.put_link(at.config.name(), *id, link.as_ref())
                })?;
                txn.beat(at.config.name())
            })
            .await?;
    }
    *before = now;
    Ok(())
}

/// A member that has moved leaves a dead link behind, which is gone within a few heartbeats.
/// One that stays on two replicas for longer is two machines. Returns how long the ledger took.
async fn look_for_clones(
    controller: &Controller,
    since: &mut HashMap<Label, Option<Instant>>,
) -> Result<Duration, LedgerError> {
    let look = controller.ledger.run(|txn| {
        let began = Instant::now();
        txn.recount_members()?;
        Ok((txn.doubly_linked()?, began.elapsed()))
    });
    let (doubled, took) = look.await?;
    controller.ledger.member_changes().send_replace(());
    since.retain(|name, _| doubled.contains(name));
    let patience = (MISSED_LIMIT + 1) * controller.ledger.config().heartbeat + 2 * BEAT;
    for name in doubled {
        let first_seen = since.entry(name.clone()).or_insert_with(|| Some(Instant::now()));
        if first_seen.take_if(|it| it.elapsed() > patience).is_some() {
            controller.context.problems.report(format!(
                "two machines are using the key of {name}, on different replicas; run `meshjoin reset --yes` on the copy, or `meshjoin revoke {name}` if the key was stolen"
            ));
            let entry = AuditEntry {
                name: Some(name),
                ..AuditEntry::new(controller.ledger.now(), AuditEvent::Cloned, "on two replicas")
            };
            controller.ledger.run(move |txn| txn.audit(&entry)).await?;
        }
    }
    Ok(took)
}
