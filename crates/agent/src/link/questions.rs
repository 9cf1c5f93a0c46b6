//! The questions that one end of a link has asked, and those that it is answering.

use std::{collections::HashMap, time::Duration};

use futures_util::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use meshjoin_proto::{
    identity::Text,
    wire::{Answer, Question},
};
use tokio::sync::oneshot;

pub type Ask = (Question, oneshot::Sender<Answer>);

/// For a name. A resolver gives up after five seconds.
pub const RESOLVE_TIMEOUT: Duration = Duration::from_secs(3);
pub const MAX_OPEN: usize = 128;

#[derive(Default)]
pub struct Questions {
    asked: HashMap<u64, oneshot::Sender<Answer>>,
    last_id: u64,
    answering: FuturesUnordered<BoxFuture<'static, (u64, Answer)>>,
}

fn busy() -> Answer {
    Answer::TryLater(Text::new("too many questions are open"))
}

impl Questions {
    /// Returns the id to send the question with, unless it is answered at once.
    pub fn open(&mut self, reply: oneshot::Sender<Answer>) -> Option<u64> {
        self.asked.retain(|_, reply| !reply.is_closed());
        if self.asked.len() >= MAX_OPEN {
            return reply.send(busy()).ok().and(None);
        }
        self.last_id += 1;
        self.asked.insert(self.last_id, reply);
        Some(self.last_id)
    }

    pub fn close(&mut self, id: u64, answer: Answer) {
        self.asked.remove(&id).map(|reply| reply.send(answer));
    }

    /// Starts on an answer. If `limit` are under way already, returns the one to send at once.
    pub fn start(
        &mut self,
        id: u64,
        limit: usize,
        answer: BoxFuture<'static, Answer>,
    ) -> Option<Answer> {
        if self.answering.len() >= limit {
            return Some(busy());
        }
        self.answering.push(Box::pin(async move { (id, answer.await) }));
        None
    }

    /// `None` if none is under way.
    pub async fn next_answer(&mut self) -> Option<(u64, Answer)> {
        self.answering.next().await
    }
}
