//! Stores what members say of themselves, and regions of their members.

use std::{sync::Arc, time::Duration};

use meshjoin_proto::{
    control::inventory,
    identity::{KeyId, Label, Text},
    wire::{Answer, Happening, InventoryPart},
};
use tokio::time::sleep;

use crate::{Controller, MemberLink};

const RETRY: Duration = Duration::from_secs(5);

/// It goes on trying while the ledger fails, since the member says it only once.
pub(crate) async fn note_problems(
    controller: Arc<Controller>,
    link: Arc<MemberLink>,
    problems: Vec<Text>,
) {
    loop {
        let (own, problems, linked) =
            (link.clone(), problems.clone(), controller.links.nodes_of(&link));
        let noted = controller.ledger.decide(move |txn, _| {
            inventory::note_problems(txn, own.member, (&own.node, &problems), &linked)
        });
        match noted.await {
            Ok(new) => {
                return new.iter().take(1).for_each(|it| link.note(&controller, "problem", it));
            }
            Err(_) if link.signals.lock().has_ended => return,
            Err(_) => sleep(RETRY).await,
        }
    }
}

pub(crate) async fn take_inventory(
    controller: Arc<Controller>,
    region: Label,
    root: KeyId,
    mut part: Box<InventoryPart>,
) -> Answer {
    controller.counters.count(|it| it.inventory_parts += 1);
    // No region can date its events ahead, to stay on top.
    let (events, time) = (std::mem::take(&mut part.events), controller.ledger.now());
    controller.context.journal.add(
        events
            .into_iter()
            .map(|it| (Some(region.clone()), Happening { time: time.min(it.time), ..it })),
    );
    let taken = controller.ledger.decide(move |txn, _| inventory::take(txn, root, &part)).await;
    taken.unwrap_or_else(|error| Answer::TryLater(Text::new(error)))
}
