//! Asking a member, whichever replica it is linked to.

use std::{sync::Arc, time::Duration};

use meshjoin_proto::{
    identity::Label,
    wire::{Answer, Question},
};
use tokio::time::{sleep, timeout};

use crate::{Controller, ledger::Ledger};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(6);
const POLL: Duration = Duration::from_millis(25);

/// `None` if no replica has a link with the member, or that is silent.
pub(crate) async fn ask_through_another(
    ledger: &Ledger,
    region: Label,
    question: Question,
) -> Option<Answer> {
    let id = rand::random::<u64>() >> 1;
    ledger.run(move |txn| txn.put_question(id, &region, &question)).await.ok()?;
    let answered = async {
        loop {
            sleep(POLL).await;
            if let Some(answer) = ledger.run(move |txn| txn.take_answer(id)).await.ok()? {
                return Some(answer);
            }
        }
    };
    timeout(ANSWER_TIMEOUT, answered).await.ok()?
}

pub(super) async fn answer_for_another(
    controller: Arc<Controller>,
    id: u64,
    region: Label,
    question: Question,
) {
    if let Some(answer) = controller.links.ask(&region, question).await {
        let _ = controller.ledger.run(move |txn| txn.put_answer(id, &answer)).await;
    }
}
