//! A controller among other regions: their statements, its global's questions, and its own orders.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use meshjoin_agent::{join::OwnRegion, transport::Dialer};
use meshjoin_proto::{
    control::{
        Inputs,
        federation::{self, NewParent},
        members::Ending,
        merging::{self, Witness},
        operators::Origin,
        orders, service_leaves,
    },
    identity::{FullName, Label, Text},
    ledger::{Order, Txn},
    state::StateChange,
    trust::Statement,
    wire::{Answer, Question, Refusal, Revocation, SignedStatement},
};
use tokio::time::{Instant, sleep, timeout_at};

use crate::Controller;

/// Long enough for a region to link again, as it must after `ca rotate --now`.
const RELAY_PATIENCE: Duration = Duration::from_secs(12);
const RELAY_PAUSE: Duration = Duration::from_millis(100);

/// Why a region has not answered.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Silence {
    /// It has no link, so it was not asked.
    Away,
    /// It may have heard.
    Unconfirmed,
}

impl OwnRegion for Controller {
    fn dialer(&self) -> Dialer {
        self.tls.current().dialer
    }

    fn link_count(&self) -> u32 {
        self.links.count().try_into().unwrap_or(u32::MAX)
    }

    fn linked_regions(&self) -> BTreeSet<Label> {
        self.links.regions()
    }

    fn take_statements(&self, statements: Vec<Arc<SignedStatement>>) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            let (state, before) = (&self.context.state, self.ledger.view());
            for shown in
                state.apply([StateChange::Statements(statements.clone(), self.ledger.now())]).await
            {
                self.absorb(shown, Witness::Neighbour).await;
            }
            if self.ledger.view().authority.statement() != before.authority.statement() {
                // Introductions that came back may vouch for others in the same batch.
                state.apply([StateChange::Statements(statements, self.ledger.now())]).await;
            }
        })
    }

    fn adopt(&self, parent: NewParent) -> BoxFuture<'_, Result<(), Refusal>> {
        Box::pin(async { self.ledger.decide(move |txn, at| parent.adopt(txn, at)).await? })
    }

    fn disown_former_parents(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            if let Err(error) = self.ledger.decide(federation::disown_former_parents).await {
                tracing::warn!("could not drop the trust that came from a former parent: {error}");
            }
        })
    }

    fn answer(self: Arc<Self>, question: Question) -> BoxFuture<'static, Answer> {
        Box::pin(async move {
            let answer = match question {
                Question::Members => self.members().await.map(Answer::Members),
                Question::Revoke { name, free_name, age_ms, keep_secret, by, id } => {
                    let own = name.clone();
                    let answer = self
                        .ledger
                        .decide(move |txn, at| {
                            orders::obey(
                                txn,
                                at,
                                id,
                                &own,
                                Ending { free_name, keep_secret },
                                age_ms,
                                by.clone(),
                            )
                        })
                        .await;
                    if let Ok(Answer::Revoked(_)) = &answer {
                        tracing::info!("revoked agent {name}, by order of the global");
                    }
                    answer
                }
                Question::Resolve { name, hops } => Ok(self.resolve(name, hops).await),
                // Only this node's own workloads ask that: an uplink lets none through.
                Question::Token { service, audience } => Ok(service_leaves::token(
                    &self.ledger.view().authority,
                    &self.ledger.inputs(),
                    None,
                    service,
                    &audience,
                )),
                Question::Command { id, command, region: None, relayed: Some(relayed) } => Ok(self
                    .with_commands(|it| it.run(Origin::Global(relayed), id, command, None))
                    .await),
                Question::Unread { sender: node }
                    if let Some(global) = self.context.state.get().parents.first() =>
                {
                    let sender = FullName { node, region: global.region.clone() };
                    Ok(self.with_commands(|it| it.unread(sender)).await)
                }
                _ => Ok(Answer::Unsupported),
            };

            answer.unwrap_or_else(|error| Answer::TryLater(Text::new(error)))
        })
    }
}

impl Controller {
    /// Takes in a statement of this region that someone else holds.
    pub(crate) async fn absorb(&self, shown: Statement, witness: Witness) {
        if let Err(error) =
            self.ledger.decide(move |txn, at| merging::absorb(txn, at, &shown, witness)).await
        {
            tracing::debug!("could not take in an own statement: {error}");
        }
    }

    /// Asks a member, at whichever replica. `None` if it is not linked or is silent.
    pub async fn ask(&self, member: &Label, question: Question) -> Option<Answer> {
        #[cfg(feature = "postgres")]
        if self.ledger.is_shared() && self.links.to(member, &question).is_empty() {
            return crate::replicas::ask_through_another(&self.ledger, member.clone(), question)
                .await;
        }
        self.links.ask(member, question).await
    }

    /// Whether a region has a link to any replica.
    async fn is_linked(&self, region: &Label) -> bool {
        let name = region.clone();
        let elsewhere = move |txn: &mut Txn, at: &Inputs| match txn.holder_of(&name)? {
            Some(row) => txn.link_elsewhere(at.config.name(), row.id),
            None => Ok(None),
        };
        self.links.regions().contains(region)
            || (self.ledger.is_shared()
                && matches!(self.ledger.decide(elsewhere).await, Ok(Some(_))))
    }

    /// Asks a region, and fails at once if that is away. A change whose answer is lost is asked again.
    pub async fn relay(
        &self,
        region: &Label,
        question: Question,
        is_change: bool,
    ) -> Result<Answer, Silence> {
        if !self.is_linked(region).await {
            return Err(Silence::Away);
        }
        let deadline = Instant::now() + RELAY_PATIENCE;
        match self.ask(region, question.clone()).await {
            Some(answer) => return Ok(answer),
            None if !is_change => return Err(Silence::Away),
            None => {}
        }
        while Instant::now() < deadline {
            sleep(RELAY_PAUSE).await;
            match timeout_at(deadline, self.ask(region, question.clone())).await {
                Ok(None | Some(Answer::TryLater(_))) | Err(_) => {}
                Ok(Some(answer)) => return Ok(answer),
            }
        }
        Err(Silence::Unconfirmed)
    }

    /// Passes an order on. Once the region has given a lasting answer, drops it, and returns that
    /// answer and whether the order was still open.
    pub async fn deliver_order(
        &self,
        order: Order,
        question: Question,
    ) -> Option<(Result<Revocation, Text>, bool)> {
        let outcome = orders::outcome(self.ask(&order.region, question).await?)?;
        let own = outcome.clone();
        let was_open =
            self.ledger.decide(move |txn, at| orders::close(txn, at, &order, &own)).await;
        Some((outcome, was_open != Ok(false)))
    }

    /// Delivers what waited for a region that has just come back or, with `None`, what is overdue.
    pub(crate) async fn deliver_orders(self: Arc<Self>, returned: Option<Label>) {
        let waiting =
            self.ledger.decide(move |txn, at| orders::waiting(txn, at, returned.as_ref())).await;
        let mut silent = BTreeSet::new();
        for order in waiting.unwrap_or_default() {
            let (region, name, (clock, now, _)) =
                (order.region.clone(), order.name.clone(), self.ledger.read_clock());
            if silent.contains(&region) {
                continue;
            }
            let question = orders::late_question(&order, &clock, now);
            match self.deliver_order(order, question).await {
                Some((Err(why), true)) => {
                    self.context.problems.report(format!("{region} did not revoke {name}: {why}"))
                }
                Some(_) => {}
                None => _ = silent.insert(region),
            }
        }
    }
}
