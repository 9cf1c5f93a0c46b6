//! Drives a member's end of its link.

use std::{sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use meshjoin_proto::{
    identity::{FullName, Label, Text},
    join::Progress,
    link::{LinkEnd, ParentLink, ReplicaMove, Uplink, UplinkTask},
    wire::{Answer, Frame, OutOfTurn, Question, Refusal},
};
use tokio::{
    sync::{mpsc, watch},
    time::sleep,
};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{
    Session, SessionEnd, or_never,
    questions::{Ask, MAX_OPEN, Questions},
};
use crate::{
    Event, Part,
    join::{Joiner, Linked},
};

struct Driver {
    joiner: Arc<Joiner>,
    session: Session,
    link: Uplink,
    /// Until trust is in step and the leaf current.
    transfer: Option<TaskTrackerToken>,
    moving: Option<BoxFuture<'static, Linked>>,
    looking: Option<BoxFuture<'static, ()>>,
    questions: Questions,
    asks: mpsc::Receiver<Ask>,
    reported: watch::Receiver<Option<Vec<Text>>>,
}

/// Lists the link at once. The future keeps it until it is lost or the node stops, and returns how
/// many links the parent had.
pub(crate) fn keep(joiner: Arc<Joiner>, linked: Linked) -> impl Future<Output = u32> {
    let mut driver = Driver::new(joiner.clone(), linked);
    async move {
        let end = loop {
            match driver.run().await {
                Ok(moved) => driver = Driver::new(joiner.clone(), moved),
                Err(end) => break end,
            }
        };
        let ParentLink { name: parent, crowd, .. } = driver.link.status().clone();
        if let SessionEnd::Link(LinkEnd::Dismissed(refusal)) = &end {
            joiner.heed(&parent.region, refusal).await;
        }
        joiner.context.parents.send_modify(|links| drop(links.remove(&parent.region)));
        joiner.context.journal.note(joiner.context.clock.now(), "link-lost", about(&parent), &end);
        match end {
            SessionEnd::Link(LinkEnd::Dismissed(refusal)) => {
                tracing::warn!("{parent} ended the link: {refusal}")
            }
            SessionEnd::Link(LinkEnd::Left) => {
                driver.session.into_connection().close().await;
                return 0;
            }
            SessionEnd::Link(LinkEnd::Withdrawn) => {
                let mut connection = driver.session.into_connection();
                let _ = connection.queue(&Frame::Dismissed(Refusal::Revoked));
                connection.close().await;
            }
            SessionEnd::Link(end @ LinkEnd::Outdated) => tracing::info!("left {parent}: {end}"),
            SessionEnd::Link(end @ LinkEnd::NeedsUpgrade) => {
                joiner.context.problems.report(format!("the link to {parent} ended: {end}"))
            }
            error => tracing::warn!("lost the link to {parent}: {error}"),
        }
        joiner.context.emit(Event::LinkLost { parent });
        crowd
    }
}

fn about(parent: &FullName) -> (Option<Label>, Option<Label>) {
    (Some(parent.node.clone()), Some(parent.region.clone()))
}

impl Driver {
    fn new(joiner: Arc<Joiner>, Linked { connection, accepted, transfer }: Linked) -> Self {
        let (context, peer) = (joiner.context.clone(), connection.address);
        let session = Session::new(
            connection,
            context.state.clone(),
            context.clock.clone(),
            joiner.region.clone(),
            joiner.channels.clone(),
        );
        let link =
            session.with_view(|view| Uplink::new(joiner.client.clone(), accepted, peer, view));
        let (asker, asks) = mpsc::channel(MAX_OPEN);
        context.askers.lock().insert(link.status().name.region.clone(), asker);
        let mut reported = context.reported.subscribe();
        reported.mark_changed();
        let mut driver = Self {
            reported,
            joiner,
            session,
            link,
            transfer: Some(transfer),
            moving: None,
            looking: None,
            questions: Questions::default(),
            asks,
        };
        driver.publish();
        driver.session.open_lane(&driver.link);
        let ParentLink { name, address, .. } = driver.link.status();
        tracing::info!("linked to {name} at {address} as {}", driver.link.name());
        context.journal.note(
            context.clock.now(),
            "linked",
            about(name),
            format_args!("at {address}"),
        );
        context.emit(Event::Linked { parent: name.clone() });
        driver
    }

    fn publish(&self) {
        let link = self.link.status().clone();
        self.joiner
            .context
            .parents
            .send_modify(|links| drop(links.insert(link.name.region.clone(), link)));
    }

    /// `Ok` if another replica of the parent has taken over.
    async fn run(&mut self) -> Result<Linked, SessionEnd> {
        let stopping = self.joiner.context.stopping.clone();
        let mut stopped = std::pin::pin!(stopping.cancelled());
        loop {
            let tasks = self.session.run(&mut self.link).await?;
            if !tasks.is_empty() {
                for task in tasks {
                    self.carry_out(task).await?;
                }
                continue;
            }
            self.transfer.take_if(|_| !self.link.is_catching_up());
            tokio::select! {
                biased;
                () = &mut stopped => return Err(LinkEnd::Left.into()),
                linked = or_never(self.moving.as_mut()) => return Ok(linked),
                () = or_never(self.looking.as_mut()) => self.looking = None,
                Some((id, answer)) = self.questions.next_answer() => self.link.answer(id, answer),
                Some((question, reply)) = self.asks.recv() => if let Some(id) = self.questions.open(reply) {
                    self.link.ask(id, question);
                },
                Ok(()) = self.reported.changed() => if let Some(problems) = self.reported.borrow().clone() {
                    self.link.report(problems);
                },
                waited = self.session.wait(&mut self.link) => waited?,
            }
        }
    }

    async fn carry_out(&mut self, task: UplinkTask) -> Result<(), LinkEnd> {
        let context = &self.joiner.context;
        match task {
            UplinkTask::Change(change) => _ = context.state.apply([*change]).await,
            UplinkTask::Status => self.publish(),
            UplinkTask::Renewed(None, outcome) => {
                let problem = outcome
                    .err()
                    .map(|fault| format!("the certificate could not be renewed: {fault}"));
                context.problems.set(Part::Renewal, problem);
            }
            // It is tried again within seconds, unless the service has gone.
            UplinkTask::Renewed(Some(name), outcome) => {
                _ = outcome.map_err(|fault| {
                    context.problems.report_for(
                        Duration::from_secs(10),
                        format!(
                            "the certificate of the service {name} could not be renewed: {fault}"
                        ),
                    )
                })
            }
            UplinkTask::Answered { id, answer } => self.questions.close(id, answer),
            UplinkTask::Answer { id, question } => {
                let answer = match question {
                    Question::CheckUser { service, user } => {
                        let context = self.joiner.context.clone();
                        async move {
                            context
                                .check_user(&service, user)
                                .await
                                .map_or(Answer::Yes, Answer::Refused)
                        }
                        .boxed()
                    }
                    question => self.joiner.region.clone().ok_or(OutOfTurn)?.answer(question),
                };
                if let Some(answer) = self.questions.start(id, MAX_OPEN, answer) {
                    self.link.answer(id, answer);
                }
            }
            UplinkTask::Look(turn) => {
                let joiner = self.joiner.clone();
                self.looking =
                    Some(async move { joiner.look_for_restore(Some(turn)).await }.boxed());
            }
            UplinkTask::Move(plan) => {
                self.moving = plan.map(|plan| move_to(self.joiner.clone(), plan).boxed())
            }
        }
        Ok(())
    }
}

/// Returns once that replica has admitted this member. The present link stays up meanwhile, so
/// nothing is lost if the other cannot be reached, or cannot reach its database.
async fn move_to(joiner: Arc<Joiner>, ReplicaMove { ways, mut backoff }: ReplicaMove) -> Linked {
    loop {
        sleep(backoff.next_delay()).await;
        for (candidate, route) in &ways {
            let attempt = async {
                joiner
                    .join(joiner.dial(candidate, route.clone().into(), &Progress::default()).await?)
                    .await
            };
            match attempt.await {
                Ok(linked) => return linked,
                Err(error) => tracing::debug!("could not move to another replica: {error}"),
            }
        }
    }
}
