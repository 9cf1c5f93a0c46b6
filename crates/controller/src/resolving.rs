//! Answers where a name is, or passes the question on towards its region.

use std::sync::Arc;

use meshjoin_agent::link::questions::RESOLVE_TIMEOUT;
use meshjoin_proto::{
    control::resolving::{self, MAX_ADDRESSES, Step},
    identity::{HostName, Text},
    wire::{Answer, Question},
};
use tokio::time::timeout;

use crate::Controller;

impl Controller {
    pub(crate) async fn resolve(self: Arc<Self>, name: HostName, hops: u8) -> Answer {
        let via = match resolving::route(&self.ledger.inputs(), &name, hops) {
            Step::Done(answer) => return answer,
            Step::Via(via) => via,
            Step::Here => {
                let (links, is_shared) = (self.links.clone(), self.ledger.is_shared());
                let found = self.ledger.decide(move |txn, at| {
                    resolving::look_up(txn, at, &name, is_shared, |id| links.address_of(id))
                });
                return found.await.unwrap_or_else(|error| Answer::TryLater(Text::new(error)));
            }
        };
        let question = Question::Resolve { name, hops: hops + 1 };
        let ask = async {
            match self.context.ask_parent(&via, question.clone()).await {
                None => self.ask(&via, question).await,
                answer => answer,
            }
        };
        match timeout(RESOLVE_TIMEOUT, ask).await.ok().flatten() {
            Some(Answer::Addresses(all)) => {
                Answer::Addresses(all.into_iter().take(MAX_ADDRESSES).collect())
            }
            Some(answer @ (Answer::NoSuchName | Answer::TryLater(_))) => answer,
            _ => Answer::TryLater(Text::new(format_args!(
                "{via} does not answer {}",
                self.ledger.config().region()
            ))),
        }
    }
}
