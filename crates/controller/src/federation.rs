//! A controller among other regions: their statements, its global's questions, and its own orders.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use futures_util::future::BoxFuture;
use meshjoin_agent::{join::OwnRegion, transport::Dialer};
use meshjoin_proto::{
    control::{
        federation::{self, NewParent},
        members::{self, Ending},
        merging::{self, Witness},
        orders, service_leaves,
    },
    identity::{KeyId, Label, Text, Tier},
    ledger::{LedgerError, MemberRow, Order},
    state::StateChange,
    trust::Statement,
    wire::{Answer, Member, Question, Refusal, Revocation, SignedStatement},
};

use crate::Controller;

/// A long list is read in pages, so that joins get the ledger in between.
const PAGE: u64 = 2000;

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
                Question::Revoke { name, free_name, age_ms, keep_secret } => {
                    let own = name.clone();
                    let answer = self
                        .ledger
                        .decide(move |txn, at| {
                            orders::obey(txn, at, &own, Ending { free_name, keep_secret }, age_ms)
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
                Question::CheckUser { .. } | Question::Unknown(_) => Ok(Answer::Unsupported),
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

    /// The members that other replicas hold, and from where.
    pub(crate) async fn linked_elsewhere(&self) -> Result<HashMap<KeyId, Text>, LedgerError> {
        match self.ledger.is_shared() {
            true => self.ledger.decide(|txn, at| txn.links_elsewhere(at.config.name())).await,
            false => Ok(HashMap::new()),
        }
    }

    /// The ledger's members in name order, with what the links know of them.
    pub async fn members(&self) -> Result<Vec<Member>, LedgerError> {
        let (present, at, elsewhere) =
            (self.links.present(), self.ledger.inputs(), self.linked_elsewhere().await?);
        let dialled = self.context.parents.borrow().clone();
        let describe = |row: MemberRow| {
            let inbound = present.get(&row.id).map(|it| (Text::new(it.address), it.latency_ms()));
            let outbound = dialled
                .get(&row.name)
                .filter(|_| row.tier == Tier::Global)
                .map(|it| (Text::new(&it.address), it.latency_ms()));
            let link =
                inbound.or(outbound).or_else(|| Some((elsewhere.get(&row.id)?.clone(), None)));
            members::describe(row, link, &at)
        };
        let mut members: Vec<Member> = Vec::new();
        loop {
            let after = members.last().map(|it| it.name.to_string()).unwrap_or_default();
            let page = self.ledger.run(move |txn| txn.members_after(&after, PAGE)).await?;
            let is_last = (page.len() as u64) < PAGE;
            members.extend(page.into_iter().map(describe));
            if is_last {
                return Ok(members);
            }
        }
    }
}
