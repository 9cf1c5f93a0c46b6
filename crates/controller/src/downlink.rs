//! Drives a controller's end of a member's link.

use std::{
    convert::Infallible,
    net::SocketAddr,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures_util::future::BoxFuture;
use meshjoin_agent::{
    Event,
    link::{
        Session, SessionEnd, or_never,
        questions::{MAX_OPEN, Questions},
    },
    transport::ConnectionError,
};
use meshjoin_proto::{
    control::{CheckedLeafRequest, Grant, federation, operators::Origin, service_leaves},
    identity::{Text, Tier},
    link::{Downlink, DownlinkTask, LinkEnd},
    wire::{Answer, Frame, Issued, MEMBER_FRAME_LIMIT, Refusal},
};
use tokio::{net::TcpStream, time::timeout};

use crate::{
    Controller, Listener, MemberLink,
    limiter::Permit,
    reception::{self, Admitted},
    reports::{note_problems, take_inventory},
};

/// The ledger's `last_seen` is not rewritten for less than this.
const SEEN_RESOLUTION: Duration = Duration::from_secs(1);
/// An agent gets no larger a share of the ledger, or of the links to other regions.
const MAX_AGENTS_QUESTIONS: usize = 32;
/// A region sends one part at a time, and each can be large.
const MAX_OPEN_WITH_INVENTORY: usize = 8;
/// How long a member in direct trust waits for its leaf to be in the controller's files.
const PIN_DELIVERY: Duration = Duration::from_secs(2);

struct Driver {
    controller: Arc<Controller>,
    session: Session,
    link: Downlink,
    entry: Arc<MemberLink>,
    renewal: Option<BoxFuture<'static, Result<Issued, Refusal>>>,
    /// The write of the member's problems.
    noting: Option<BoxFuture<'static, ()>>,
    /// From the first, since most links have none.
    questions: Option<Box<Questions>>,
}

/// Serves one incoming connection, from its handshake to the end of its link.
pub(crate) async fn serve(
    listener: &Listener,
    tcp: TcpStream,
    address: SocketAddr,
    permit: Permit,
) {
    let Controller { context, ledger, links, .. } = &*listener.controller;
    // Boxed, so that an idle link does not keep the room that its handshake needed.
    let admission =
        Box::pin(context.stopping.run_until_cancelled(admit(listener, tcp, address, permit)));
    let Some(Some(mut driver)) = admission.await else { return };
    let (name, tier) = (driver.entry.name.clone(), driver.entry.tier);
    // An operator's machine comes and goes with each command.
    let is_news = driver.link.grant().member().notes.operator.is_none();
    if is_news {
        driver.entry.note(&listener.controller, "online", format_args!("from {address}"));
    }
    ledger.member_changes().send_replace(());
    context.emit(Event::MemberOnline { name: name.clone(), tier });
    if tier == Tier::Region {
        context.spawn(listener.controller.clone().deliver_orders(Some(name.clone())));
    }
    let Err(end) = driver.run().await;
    links.leave(driver.link.grant().key().id(), &driver.entry);
    if is_news {
        driver.entry.note(&listener.controller, "offline", cause(&end));
    }
    ledger.member_changes().send_replace(());
    context.emit(Event::MemberOffline { name, tier });
    Box::pin(driver.finish(end)).await;
}

fn cause(end: &SessionEnd) -> String {
    match end {
        SessionEnd::Link(LinkEnd::Dismissed(_)) => "it was revoked".into(),
        SessionEnd::Link(LinkEnd::Silent) => "it went silent".into(),
        SessionEnd::Link(LinkEnd::Left) => "its controller ended the link".into(),
        SessionEnd::Connection(ConnectionError::Closed) => "it closed the link".into(),
        other => other.to_string(),
    }
}

async fn admit(
    listener: &Listener,
    tcp: TcpStream,
    address: SocketAddr,
    permit: Permit,
) -> Option<Box<Driver>> {
    let controller = &listener.controller;
    let Admitted { mut connection, caller, request, grant } =
        reception::receive(controller, tcp, address, permit).await?;
    let (key, member) = (grant.key().id(), grant.member());

    let entry = Arc::new(MemberLink {
        member: member.id,
        name: member.name.clone(),
        node: grant.identity().name.clone(),
        tier: member.tier,
        address,
        instance: request.application().instance,
        meter: connection.meter().clone(),
        latency_us: 0.into(),
        closing: controller.context.stopping.child_token(),
        signal: Default::default(),
        signals: Default::default(),
    });
    if !controller.links.enter(key, &entry).await {
        reception::refuse(controller, connection, caller, &request, Refusal::Duplicate).await;
        return None;
    }
    let (tier, name, version) = (entry.tier, &entry.name, &request.application().hello.version);
    if caller.has_secret() {
        tracing::info!("{tier} {name} joined from {address}");
        controller.counters.count(|it| it.joins += 1);
    } else {
        tracing::debug!("{tier} {name} is back from {address}, with meshjoin {version}");
        controller.counters.count(|it| it.reconnects += 1);
    }
    connection.set_frame_limit(MEMBER_FRAME_LIMIT);
    let (state, clock) = (controller.context.state.clone(), controller.ledger.clock().clone());
    let mut session = Session::new(
        connection,
        state,
        clock,
        Some(controller.clone()),
        Some(listener.channels.clone()),
    );
    let welcome = session.with_view(|view| {
        caller.welcome(&request, grant, &controller.ledger.config(), listener.broker, view)
    });
    let Some((_, link)) =
        welcome.filter(|(response, _)| session.connection.queue(response).is_ok())
    else {
        controller.links.leave(key, &entry);
        return None;
    };
    if tier != Tier::Agent {
        session.open_lane(&link);
    }
    Some(Box::new(Driver {
        controller: controller.clone(),
        session,
        link,
        entry,
        renewal: None,
        noting: None,
        questions: None,
    }))
}

impl Driver {
    async fn run(&mut self) -> Result<Infallible, SessionEnd> {
        let mut closed = std::pin::pin!(self.entry.closing.clone().cancelled_owned());
        loop {
            // A link that waits for its statements to be checked must not outlive its successor.
            let tasks = tokio::select! {
                biased;
                tasks = self.session.run(&mut self.link) => tasks?,
                () = &mut closed => return Err(LinkEnd::Left.into()),
            };
            if !tasks.is_empty() {
                tasks.into_iter().for_each(|task| self.carry_out(task));
                continue;
            }

            tokio::select! {
                biased;
                () = &mut closed => return Err(LinkEnd::Left.into()),
                () = self.entry.signal.notified() => self.heed_signals(),
                renewed = or_never(self.renewal.as_mut()) => {
                    self.renewal = None;
                    self.link.renewed(renewed, &self.controller.context.state.get())?;
                }
                () = or_never(self.noting.as_mut()) => self.noting = None,
                Some((id, answer)) = or_never(self.questions.as_mut().map(|it| it.next_answer())) => self.answer(id, answer),
                waited = self.session.wait(&mut self.link) => waited?,
            }
        }
    }

    fn heed_signals(&mut self) {
        let mut signals = self.entry.signals.lock();
        if !signals.watchers.is_empty() {
            self.link.ping();
        }
        for (question, reply) in std::mem::take(&mut signals.asks) {
            if let Some(id) = self.questions.get_or_insert_default().open(reply) {
                self.link.ask(id, question);
            }
        }
    }

    fn carry_out(&mut self, task: DownlinkTask) {
        match task {
            DownlinkTask::Renew(request) => {
                self.renewal = Some(Box::pin(renew(
                    self.controller.clone(),
                    self.link.grant().clone(),
                    Text::new(self.entry.address),
                    request,
                )))
            }
            DownlinkTask::Latency(micros) => self.entry.latency_us.store(micros, Ordering::Relaxed),
            DownlinkTask::Alive => self
                .entry
                .signals
                .lock()
                .watchers
                .drain(..)
                .for_each(|watcher| _ = watcher.send(())),
            DownlinkTask::Answered { id, answer } => {
                _ = self.questions.as_mut().map(|it| it.close(id, answer))
            }
            DownlinkTask::Token { id, service, audience } => {
                let (ledger, member) = (&self.controller.ledger, Some(self.entry.member));
                self.link.answer(
                    id,
                    service_leaves::token(
                        &ledger.view().authority,
                        &ledger.inputs(),
                        member,
                        service,
                        &audience,
                    ),
                );
            }
            DownlinkTask::Resolve { id, name, hops } => self.start_answer(
                id,
                MAX_OPEN,
                Box::pin(self.controller.clone().resolve(name, hops)),
            ),
            DownlinkTask::Command { id, command_id, command, region } => {
                let origin = Origin::Agent(self.entry.member);
                self.start_answer(
                    id,
                    MAX_OPEN,
                    self.controller.with_commands(|it| it.run(origin, command_id, command, region)),
                );
            }
            DownlinkTask::Inventory { id, root, part } => self.start_answer(
                id,
                MAX_OPEN_WITH_INVENTORY,
                Box::pin(take_inventory(
                    self.controller.clone(),
                    self.entry.name.clone(),
                    root,
                    part,
                )),
            ),
            DownlinkTask::Problems(problems) => {
                self.noting = Some(Box::pin(note_problems(
                    self.controller.clone(),
                    self.entry.clone(),
                    problems,
                )))
            }
        }
    }

    /// Lists are long, so a member that does not read them gets no more.
    fn answer(&mut self, id: u64, answer: Answer) {
        let is_read = self.session.connection.unsent_len() < MEMBER_FRAME_LIMIT;
        self.link.answer(
            id,
            if is_read {
                answer
            } else {
                Answer::TryLater(Text::new("earlier answers are still on their way; try again"))
            },
        );
    }

    fn start_answer(&mut self, id: u64, limit: usize, answer: BoxFuture<'static, Answer>) {
        let limit = if self.entry.tier == Tier::Agent { MAX_AGENTS_QUESTIONS } else { limit };
        if let Some(answer) = self.questions.get_or_insert_default().start(id, limit, answer) {
            self.link.answer(id, answer);
        }
    }

    async fn finish(self: Box<Self>, end: SessionEnd) {
        let Self { controller, session, link, entry, .. } = *self;
        let mut connection = session.into_connection();
        let (id, address, now) = (entry.member, Text::new(entry.address), controller.ledger.now());
        if now.since(link.grant().member().last_seen) >= SEEN_RESOLUTION {
            drop(controller.ledger.submit(move |txn| txn.touch_member(id, &address, now)).await);
            controller.ledger.member_changes().send_replace(());
        }
        // The other replicas of its region speak for that now.
        if entry.tier == Tier::Region
            && controller.links.nodes_of(&entry).iter().any(|it| *it != entry.node)
        {
            note_problems(controller.clone(), entry.clone(), Vec::new()).await;
        }
        match end {
            SessionEnd::Link(LinkEnd::Dismissed(refusal)) => {
                _ = connection.queue(&Frame::Dismissed(refusal))
            }
            SessionEnd::Link(LinkEnd::Left | LinkEnd::Outdated) => {}
            SessionEnd::Link(end @ LinkEnd::DismissedByPeer) => {
                let name = entry.name.clone();
                tracing::warn!("{name} ended the link: {end}");
                let _ = controller
                    .ledger
                    .decide(move |txn, at| federation::heed_dismissal(txn, at, &name))
                    .await;
            }
            SessionEnd::Link(end @ LinkEnd::NeedsUpgrade) => controller
                .context
                .problems
                .report(format!("the link of {} ended: {end}", entry.name)),
            error => return tracing::debug!("the link of {} ended: {error}", entry.name),
        }
        connection.close().await;
    }
}

async fn renew(
    controller: Arc<Controller>,
    grant: Grant,
    address: Text,
    request: Box<CheckedLeafRequest>,
) -> Result<Issued, Refusal> {
    let is_pinned = request.is_pin();
    let renewal = controller.ledger.decide(move |txn, at| {
        // A return writes nothing, and the audit log must say where this came from.
        let id = grant.member().id;
        if txn.member(id)?.is_some_and(|it| it.address != address) {
            txn.touch_member(id, &address, at.now)?;
        }
        grant.renew(txn, at, &request)
    });
    let leaf = renewal.await??.sign()?;
    if is_pinned {
        // The member starts to use the leaf on this answer, and programs here must know it by then.
        let _ = timeout(PIN_DELIVERY, controller.context.state.saved()).await;
    }
    controller.counters.count(|it| it.renewals += 1);
    Ok(leaf)
}
