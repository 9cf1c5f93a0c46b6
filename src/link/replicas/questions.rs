//! Asking a region, whichever of a global's replicas it is linked to.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::time::{sleep, timeout};

use crate::{
    identity::{KeyId, Label, Text},
    link::Context,
    store::ledger::LedgerError,
    wire::{Answer, Question},
};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(6);
const POLL: Duration = Duration::from_millis(25);

impl Context {
    /// The members that other replicas hold, and from where.
    pub async fn linked_elsewhere(&self) -> Result<HashMap<KeyId, Text>, LedgerError> {
        match self.registrar.as_ref().filter(|it| it.setup.is_shared) {
            Some(registrar) => {
                registrar
                    .transact(|txn, charter, _| txn.links_elsewhere(&charter.identity.name))
                    .await
            }
            None => Ok(HashMap::new()),
        }
    }

    /// Asks a region that is a member of this global. `None` if it is not linked or is silent.
    pub async fn ask(&self, region: &Label, question: Question) -> Option<Answer> {
        let registrar = self.registrar.as_ref()?;
        if !registrar.setup.is_shared || self.registry.regions().contains(region) {
            return self.registry.ask(region, question).await;
        }
        let (id, region) = (rand::random::<u64>() >> 1, region.clone());
        registrar.ledger.run(move |txn| txn.put_question(id, &region, &question)).await.ok()?;
        let answered = async {
            loop {
                sleep(POLL).await;
                if let Some(answer) =
                    registrar.ledger.run(move |txn| txn.take_answer(id)).await.ok()?
                {
                    return Some(answer);
                }
            }
        };
        timeout(ANSWER_TIMEOUT, answered).await.ok()?
    }

    pub(super) async fn answer_for_replica(
        self: Arc<Self>,
        id: u64,
        region: Label,
        question: Question,
    ) {
        if let (Some(registrar), Some(answer)) =
            (&self.registrar, self.registry.ask(&region, question).await)
        {
            let _ = registrar.ledger.run(move |txn| txn.put_answer(id, &answer)).await;
        }
    }
}
