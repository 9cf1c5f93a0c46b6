//! Drives a controller's ledger, its chores, and its side of a join.

use std::{
    collections::HashSet,
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use meshjoin_proto::{
    control::{
        Caller, ControllerConfig, Grant, Inputs, JoinRequest, LedgerView, Objection, Reception,
        ReceptionStep, catching_up,
        merging::{self, Witness},
        orders, rotation, service_leaves, startup,
        upkeep::{self, Chore, Upkeep},
    },
    identity::{Blob, ClockHistory, ClockStep, ClockWatch, KeyId, Label, Tier},
    ledger::{Committed, LedgerError, Txn, commit},
    state::StateChange,
    trust::{ParentChain, Statement},
    wire::{BrokerOffer, Credentials, Peer, Refusal, Response, SignedStatement},
};

use super::{Io, PATIENCE, Process, SLACK, Seen, Stage, links::End, read};
use crate::{
    ledger::{Ledger, Session},
    network::{Body, Socket},
};

const CLONE_CHECK: Duration = Duration::from_millis(1500);

pub struct ControllerParts {
    pub config: Arc<ControllerConfig>,
    pub view: LedgerView,
    pub(super) upkeep_due: Instant,
    /// Whether any letter has been stored here, or may be from before the start.
    pub(super) has_mail: bool,
    database: Session,
    pub started: Instant,
    clock_watch: ClockWatch,
    upkeep: Upkeep,
    listening_with: Option<(ParentChain, Vec<Blob>)>,
}

impl Process {
    pub(super) fn open_ledger(
        &mut self,
        ledger: Rc<Ledger>,
        config: ControllerConfig,
        io: &mut Io,
    ) -> Option<()> {
        let (at, now) = (
            Inputs { config: config.into(), state: self.state.clone(), now: io.now.time },
            io.now.instant,
        );
        let mut database = Session::new(ledger);
        let start = |txn: &mut Txn| match startup::is_own_ledger(txn.cache(), &at)
            && at.now.is_plausible()
        {
            true => Ok((startup::start(txn, &at)?, txn.next_queue("")?.is_some())),
            false => Err(LedgerError::Damaged(String::new())),
        };
        let Committed { value: (changes, has_mail), cache, .. } =
            commit(&mut database, None, start).ok()?;
        self.apply(changes, io);
        self.save(io);
        let (view, upkeep) = (LedgerView::new(cache, &at.config)?, Upkeep::new(&at.config, now));
        self.controller = Some(ControllerParts {
            config: at.config,
            view,
            upkeep_due: now,
            has_mail,
            database,
            started: now,
            clock_watch: ClockWatch::default(),
            upkeep,
            listening_with: None,
        });
        Some(())
    }

    fn parts(&mut self) -> &mut ControllerParts {
        self.controller.as_mut().expect("only a controller has a ledger")
    }

    fn inputs(&mut self, io: &Io) -> Inputs {
        Inputs { config: self.parts().config.clone(), state: self.state.clone(), now: io.now.time }
    }

    /// Commits a decision, and brings the node's state into line.
    pub fn decide<T>(
        &mut self,
        io: &Io,
        decision: impl FnOnce(&mut Txn, &Inputs) -> Result<T, LedgerError>,
    ) -> Result<T, LedgerError> {
        let (at, parts) = (self.inputs(io), self.parts());
        let mut committed = commit(&mut parts.database, Some(parts.view.cache.clone()), |txn| {
            at.decide(txn, &mut parts.clock_watch, io.now.instant - parts.started, decision)
        })?;
        parts.view =
            parts.view.after(&committed.cache, &parts.config).expect("a region stays founded");
        if !committed.effects.queues.is_empty() {
            parts.has_mail = true;
            self.wake_links(io.now.instant);
        }
        self.apply(committed.state_changes(&at.state), io);
        Ok(committed.value?)
    }

    pub(super) fn take_statements(&mut self, statements: Vec<Arc<SignedStatement>>, io: &Io) {
        let before = self.state.home().cloned();
        let own = self.apply([StateChange::Statements(statements.clone(), io.now.time)], io);
        for shown in &own {
            let _ = self.decide(io, |txn, at| merging::absorb(txn, at, shown, Witness::Neighbour));
        }
        if !own.is_empty() && self.state.home() != before.as_ref() {
            self.apply([StateChange::Statements(statements, io.now.time)], io);
        }
    }

    /// What it presents in TLS. An agent's certificate only carries its key.
    pub(super) fn chain(&mut self, io: &Io) -> Vec<Blob> {
        let key = self.state.key().public();
        let Some(ControllerParts { config, view, listening_with, .. }) = &mut self.controller
        else {
            return Vec::new();
        };
        if !listening_with.as_ref().is_some_and(|(chain, _)| {
            view.authority.may_listen_with(chain, &config.ca, key, io.now.time)
        }) && let Ok(chain) = view.authority.listener_chain(&config.ca, key, io.now.time)
        {
            *listening_with = ParentChain::read(&chain).ok().map(|read| (read, chain));
        }
        listening_with.as_ref().map(|(_, chain)| chain.clone()).unwrap_or_default()
    }

    fn read_clock(&mut self, io: &Io) -> (ClockHistory, ClockStep) {
        let parts = self.parts();
        let mut history = (*parts.view.cache.clock).clone();
        let step = parts.clock_watch.clone().read(
            &mut history,
            io.now.time,
            io.now.instant - parts.started,
        );
        (history, step)
    }

    pub(super) fn run_upkeep(&mut self, io: &mut Io) {
        // As a replica looks at its ledger once a second.
        if self.parts().database.is_stale() {
            let _ = self.decide(io, |_, _| Ok(()));
        }
        let (at, (_, step)) = (self.inputs(io), self.read_clock(io));
        let ControllerParts { upkeep, view, .. } = self.parts();
        let (chores, due) = upkeep.poll(&at, view, true, step, io.now.instant);
        self.parts().upkeep_due = due + SLACK;
        for chore in chores {
            if self.carry_out(chore, io).is_ok() {
                self.parts().upkeep.done(chore, &at);
            }
        }
    }

    pub fn carry_out(&mut self, chore: Chore, io: &Io) -> Result<(), LedgerError> {
        match chore {
            Chore::FollowRevocations => self.decide(io, upkeep::follow_revocations)?,
            Chore::KeepTrustCurrent => {
                let at = self.inputs(io);
                if upkeep::is_rollover_due(&self.parts().view, &at)? {
                    self.decide(io, upkeep::roll_over)?;
                }
                let (at, linked) = (
                    self.inputs(io),
                    self.neighbours()
                        .filter(|(_, has_dialled)| !has_dialled)
                        .map(|(name, _)| name)
                        .collect(),
                );
                if upkeep::lags_neighbours(&self.parts().view, &at, &linked) {
                    self.decide(io, |txn, at| upkeep::follow_neighbours(txn, at, &linked))?;
                }
                let at = self.inputs(io);
                let leaf = upkeep::own_leaf(&self.parts().view.authority, &at)?;
                self.apply(leaf, io);
                if service_leaves::is_own_due(&self.parts().view.authority, &at) {
                    let leaves = self.decide(io, service_leaves::renew_own)?;
                    self.apply(leaves, io);
                }
            }
            Chore::Review => {}
            Chore::RefreshAddresses => {
                let (key, name) = (self.state.key().id(), self.parts().config.name().clone());
                if self
                    .parts()
                    .view
                    .cache
                    .controllers
                    .iter()
                    .all(|it| it.name != name || it.key.unwrap_or(it.id) != key)
                {
                    self.decide(io, |txn, at| startup::register(txn, at, &[]))?;
                }
            }
            Chore::DeliverOrders => self.deliver_orders(None, io)?,
            Chore::Announce => self.decide(io, upkeep::announce)?,
            Chore::EndCatchUp => self.decide(io, catching_up::end)?,
            Chore::DropDisownedCas => self.decide(io, rotation::finish)?,
            Chore::StoreClock => self.decide(io, |txn, _| txn.store_clock())?,
            Chore::Prune => {
                self.decide(io, upkeep::prune)?;
                self.sweep_mail(io)?;
            }
            Chore::FreeAbsentNames => {
                let online = self.online();
                self.decide(io, |txn, at| upkeep::free_absent_names(txn, at, &online))?;
            }
        }
        Ok(())
    }

    pub fn online(&self) -> HashSet<KeyId> {
        let member = |stage: &Stage| {
            if let Stage::Down { end, .. } = stage {
                Some(end.link.grant().member().id)
            } else {
                None
            }
        };
        self.connections.values().filter_map(|it| member(&it.stage)).collect()
    }

    fn deliver_orders(&mut self, returned: Option<&Label>, io: &Io) -> Result<(), LedgerError> {
        for order in self.decide(io, |txn, at| orders::waiting(txn, at, returned))? {
            let question = orders::late_question(&order, &self.read_clock(io).0, io.now.time);
            self.pass_on(order, question, io.now.instant);
        }
        Ok(())
    }

    pub(super) fn accept(&mut self, socket: Socket, peer: Peer, io: &Io) {
        let own =
            Peer { key: self.state.key().public(), chain: self.chain(io), exporter: peer.exporter };
        socket.put(Body::Accept(own.into()));
        let reception = Reception::new(peer, ([10, 0, 0, socket.peer as u8], 0).into());
        self.keep(socket, Stage::Greeting(reception.into()), io.now.instant + PATIENCE);
    }

    pub(super) fn advance_reception(
        &mut self,
        socket: Socket,
        stage: Stage,
        body: Option<Body>,
        io: &mut Io,
    ) {
        let due = io.now.instant + PATIENCE;
        match (stage, body) {
            (Stage::Greeting(mut reception), Some(Body::Frame(bytes))) => {
                let ControllerParts { view, config, .. } = self.parts();
                match reception.receive(read(&bytes), view, config) {
                    ReceptionStep::Reply(reply) => {
                        socket.send(&reply);
                        self.keep(socket, Stage::Greeting(reception), due);
                    }
                    ReceptionStep::Dismiss { reply, .. } => {
                        _ = reply.inspect(|reply| socket.send(reply))
                    }
                    ReceptionStep::Overtaken(restore) => {
                        restore.map(|it| {
                            self.decide(io, |txn, at| merging::heed_restore(txn, at, &it))
                        });
                        socket.send(&Response::Show);
                        self.keep(socket, Stage::Overtaken, due);
                    }
                    ReceptionStep::Decide(waiting) if waiting.1.application().is_controller => {
                        let is_known = waiting.1.has_known_certificates(&self.inputs(io));
                        match self
                            .decide(io, |txn, at| waiting.1.vet(txn, at, is_known))
                            .map_err(Refusal::from)
                            .flatten()
                        {
                            Ok(_) => {
                                self.keep(socket, Stage::AwaitingStatement(waiting, false), due)
                            }
                            Err(refusal) => socket.send(&waiting.0.refuse(refusal)),
                        }
                    }
                    ReceptionStep::Decide(waiting) => {
                        self.admit(socket, waiting.0, Ok(waiting.1), io)
                    }
                }
            }
            (Stage::AwaitingStatement(waiting, is_held), Some(Body::Frame(bytes))) => {
                let add =
                    if is_held { JoinRequest::with_shown } else { JoinRequest::with_credentials };
                let request = add(waiting.1, read(&bytes), &self.inputs(io));
                request
                    .as_ref()
                    .ok()
                    .and_then(JoinRequest::statement)
                    .inspect(|it| self.take_statements(vec![it.signed().clone()], io));
                self.admit(socket, waiting.0, request, io);
            }
            (Stage::Overtaken, Some(Body::Frame(bytes))) => {
                if let Ok(shown) = Statement::verify(read::<Credentials>(&bytes).statement, &[]) {
                    let _ = self
                        .decide(io, |txn, at| merging::absorb(txn, at, &shown, Witness::Stranger));
                }
            }
            (Stage::AwaitingCloneCheck { admitted, .. }, None) => {
                self.welcome(socket, *admitted, io)
            }
            _ => {}
        }
    }

    fn admit(
        &mut self,
        socket: Socket,
        caller: Caller,
        request: Result<JoinRequest, Refusal>,
        io: &mut Io,
    ) {
        let decided = request
            .and_then(|request| Ok((self.decide(io, |txn, at| request.decide(txn, at))?, request)));
        let (grant, request) = match decided {
            Ok((Ok(grant), request)) => (grant, request),
            Ok((Err(Objection::MustShow(_)), request)) => {
                socket.send(&Response::Show);
                return self.keep(
                    socket,
                    Stage::AwaitingStatement((caller, request).into(), true),
                    io.now.instant + PATIENCE,
                );
            }
            Ok((Err(Objection::IsBehind(later)), _)) => {
                return socket.send(&Response::Later(later.into()));
            }
            Ok((Err(Objection::Refused(refusal)), _)) | Err(refusal) => {
                return socket.send(&caller.refuse(refusal));
            }
        };
        let (key, member) = (grant.key().id(), grant.member());
        io.tell(Seen::Admitted {
            machine: socket.peer,
            key,
            name: member.name.clone(),
            secret: member.secret.filter(|_| caller.has_secret()),
        });
        request.statement().inspect(|it| self.take_statements(vec![it.signed().clone()], io));
        for (id, other) in &mut self.connections {
            if let Stage::Down { end, instance, .. } = &mut other.stage
                && end.link.grant().key().id() == key
                && *instance != request.application().instance
            {
                end.link.ping();
                other.due = io.now.instant;
                let stage = Stage::AwaitingCloneCheck {
                    admitted: (caller, request, grant).into(),
                    earlier: *id,
                };
                return self.keep(socket, stage, io.now.instant + CLONE_CHECK);
            }
        }
        self.welcome(socket, (caller, request, grant), io);
    }

    pub(super) fn refuse_clones_of(&mut self, link: u64) {
        let clones = self.connections.extract_if(.., |_, it| matches!(it.stage, Stage::AwaitingCloneCheck { earlier, .. } if earlier == link));
        for (_, clone) in clones {
            if let Stage::AwaitingCloneCheck { admitted, .. } = clone.stage {
                clone.socket.send(&admitted.0.refuse(Refusal::Duplicate));
            }
        }
    }

    fn welcome(
        &mut self,
        socket: Socket,
        (caller, request, grant): (Caller, JoinRequest, Grant),
        io: &Io,
    ) {
        let (key, member, config) =
            (grant.key(), grant.member().clone(), self.parts().config.clone());
        self.connections.retain(
            |_, it| !matches!(&it.stage, Stage::Down { end, .. } if end.link.grant().key() == key),
        );
        let welcome =
            caller.welcome(&request, grant, &config, BrokerOffer::Builtin, &self.link_view(0, io));
        let (response, link) = welcome.expect("a controller has a bundle");
        socket.send(&response);
        self.keep(
            socket,
            Stage::Down {
                end: End::new(link),
                instance: request.application().instance,
                orders: Vec::new(),
            },
            io.now.instant,
        );
        if member.tier == Tier::Region {
            let _ = self.deliver_orders(Some(&member.name), io);
        }
    }
}
