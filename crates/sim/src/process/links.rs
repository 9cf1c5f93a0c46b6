//! Drives both ends of a link.

use std::time::Instant;

use meshjoin_proto::{
    control::{Renewal, federation, members::Ending, orders},
    identity::Text,
    ledger::Order,
    link::{
        Action, Downlink, DownlinkTask, Link, LinkEnd, LinkView, ParentLink, Uplink, UplinkTask,
    },
    wire::{Answer, Frame, Question, Refusal},
};

use super::{Io, Process, Seen, Stage, mail::Forwarding, read};
use crate::network::{Body, Socket};

pub(super) struct End<L> {
    pub link: L,
    received: u64,
    forwarding: Forwarding,
}

impl<L> End<L> {
    pub fn new(link: L) -> Box<Self> {
        Self { link, received: 0, forwarding: Forwarding::default() }.into()
    }
}

impl Process {
    pub(super) fn link_view(&self, received: u64, io: &Io) -> LinkView<'_> {
        LinkView {
            state: &self.state,
            now: io.now,
            received,
            is_drained: true,
            links: self.connections.len() as u32,
        }
    }

    /// Gives the link what has arrived, and carries out its actions until it has none. Returns its deadline.
    fn drive<L: Link>(
        &mut self,
        socket: &Socket,
        end: &mut End<L>,
        body: Option<Body>,
        io: &mut Io,
        mut carry_out: impl FnMut(&mut Self, &mut L, L::Task, &mut Io) -> Result<(), LinkEnd>,
    ) -> Result<Instant, LinkEnd> {
        match body {
            Some(Body::Frame(bytes)) => {
                end.received += bytes.len() as u64;
                end.link.receive(read(&bytes), &self.link_view(end.received, io))?;
            }
            Some(_) => return Err(LinkEnd::Silent),
            None => {}
        }
        let mut deadline = None;
        loop {
            let actions = end.link.take_actions();
            match deadline.filter(|_| actions.is_empty()) {
                Some(deadline) => {
                    self.forward(socket, &end.link, &mut end.forwarding, io);
                    return Ok(deadline);
                }
                None if actions.is_empty() => {
                    deadline = Some(end.link.poll(&self.link_view(end.received, io))?)
                }
                None => deadline = None,
            }
            for action in actions {
                match action {
                    Action::Send(frame) => socket.send(&frame),
                    Action::Merge(statements) => self.take_statements(statements, io),
                    Action::Mail { piece, .. } => {
                        self.take_mail(socket, &end.link, &mut end.forwarding, read(&piece), io)
                    }
                    Action::Task(task) => carry_out(self, &mut end.link, task, io)?,
                }
            }
        }
    }

    pub(super) fn advance_uplink(
        &mut self,
        socket: Socket,
        mut end: Box<End<Uplink>>,
        body: Option<Body>,
        io: &mut Io,
    ) {
        let outcome = self.drive(&socket, &mut end, body, io, |this, link, task, io| {
            match task {
                UplinkTask::Change(change) => _ = this.apply([*change], io),
                UplinkTask::Answer {
                    id,
                    question:
                        Question::Revoke { name, free_name, age_ms, keep_secret, by, id: order },
                } => {
                    let ending = Ending { free_name, keep_secret };
                    let answer = this.decide(io, |txn, at| {
                        orders::obey(txn, at, order, &name, ending, age_ms, by)
                    });
                    if let Ok(Answer::Revoked(done)) = &answer {
                        io.tell(Seen::Revoked(name, ending, done.clone()));
                    }
                    link.answer(
                        id,
                        answer.unwrap_or_else(|error| Answer::TryLater(Text::new(error))),
                    );
                }
                UplinkTask::Look(turn) => this.look(turn, io),
                UplinkTask::Answer { .. }
                | UplinkTask::Answered { .. }
                | UplinkTask::Status
                | UplinkTask::Renewed(..)
                | UplinkTask::Move(_) => {}
            }
            Ok(())
        });
        match outcome {
            Ok(due) => self.keep(socket, Stage::Up(end), due),
            Err(ending) => {
                let ParentLink { name, crowd, .. } = end.link.status();
                match ending {
                    LinkEnd::Dismissed(refusal) => self.heed(&name.region, &refusal, io),
                    LinkEnd::Withdrawn => socket.send(&Frame::Dismissed(Refusal::Revoked)),
                    _ => {}
                }
                io.tell(Seen::LinkEnded);
                self.search.link_ended(*crowd, io.now.instant);
                (self.search_due, self.searching_since) = (Some(io.now.instant), io.now.instant);
            }
        }
    }

    pub(super) fn advance_downlink(
        &mut self,
        socket: Socket,
        mut end: Box<End<Downlink>>,
        instance: u64,
        orders: Vec<Order>,
        body: Option<Body>,
        io: &mut Io,
    ) {
        let outcome = self.drive(&socket, &mut end, body, io, |this, link, task, io| {
            match task {
                DownlinkTask::Renew(request) => {
                    let renewal = this.decide(io, |txn, at| link.grant().renew(txn, at, &request));
                    link.renewed(
                        renewal.map_err(Refusal::from).flatten().and_then(Renewal::sign),
                        &this.state,
                    )?;
                }
                DownlinkTask::Alive => this.refuse_clones_of(socket.id),
                DownlinkTask::Answered { id, answer } => {
                    if let Some((order, outcome)) =
                        orders.get(id as usize).zip(orders::outcome(answer))
                    {
                        let _ = this.decide(io, |txn, at| orders::close(txn, at, order, &outcome));
                    }
                }
                DownlinkTask::Latency(_)
                | DownlinkTask::Resolve { .. }
                | DownlinkTask::Token { .. }
                | DownlinkTask::Command { .. }
                | DownlinkTask::Inventory { .. }
                | DownlinkTask::Problems(_) => {}
            }
            Ok(())
        });
        match outcome {
            Ok(due) => self.keep(socket, Stage::Down { end, instance, orders }, due),
            Err(ending) => {
                let (member, now) = (end.link.grant().member(), io.now.time);
                match ending {
                    LinkEnd::Dismissed(refusal) => socket.send(&Frame::Dismissed(refusal)),
                    LinkEnd::DismissedByPeer => {
                        _ = self
                            .decide(io, |txn, at| federation::heed_dismissal(txn, at, &member.name))
                    }
                    _ => {}
                }
                let _ = self.decide(io, |txn, _| txn.touch_member(member.id, &member.address, now));
            }
        }
    }

    /// Asks the order's region, if that is linked.
    pub fn pass_on(&mut self, order: Order, question: Question, now: Instant) {
        for connection in self.connections.values_mut() {
            if let Stage::Down { end, orders, .. } = &mut connection.stage
                && end.link.grant().member().name == order.region
            {
                end.link.ask(orders.len() as u64, question);
                orders.push(order);
                return connection.due = now;
            }
        }
    }
}
