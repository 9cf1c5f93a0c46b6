//! What the workload socket asks of its node.

use futures_util::future::BoxFuture;
use meshjoin_proto::{
    identity::Time,
    wire::{Answer, Question},
};

use super::Inner;

impl crate::workload::Node for Inner {
    fn ask(&self, question: Question) -> BoxFuture<'_, Option<Answer>> {
        Box::pin(async { self.uplinks()?.ask_home(question).await })
    }

    fn time(&self) -> Option<Time> {
        self.issuers_time()
    }
}
