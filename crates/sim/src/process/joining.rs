//! Drives the search, and the joiner's side of a join.

use meshjoin_proto::{
    control::federation::{self, NewParent},
    identity::{HostPort, Label, Role, Text},
    join::{Accepted, Check, DialError, Intent, JoinAttempt, JoinError, SearchAction, SearchView},
    link::Uplink,
    state::StateChange,
    wire::{Refusal, Response},
};

use super::{Io, PATIENCE, Process, SLACK, Seen, Stage, links::End, read};
use crate::network::{Body, Socket};

impl Process {
    pub(super) fn run_search(&mut self, io: &mut Io) {
        let (now, is_global) = (io.now.instant, self.client.settings.role == Role::Global);
        let linked = self.neighbours().map(|(name, _)| name).filter(|_| is_global).collect();
        let (actions, due) = self.search.poll(&SearchView {
            state: &self.state,
            linked,
            has_silent_source: false,
            now,
        });
        let is_long = now > self.searching_since + PATIENCE / 4;
        self.search_due = due.map(|it| if is_long { it + SLACK } else { it });
        for action in actions {
            match action {
                SearchAction::Dial { candidate, intent, .. } => {
                    let socket = Socket::dial(
                        io.network,
                        io.machine,
                        &candidate.address,
                        self.state.key().public(),
                        self.chain(io),
                    );
                    self.keep(socket, Stage::Dialling { candidate, intent }, now + PATIENCE);
                }
                SearchAction::Query(parent, socket) => self.go_on_checking(
                    socket,
                    parent.address().clone(),
                    Ok(self.client.query(*parent, now)),
                    io,
                ),
                SearchAction::Join(parent, socket) => {
                    let (address, region) = (parent.address().clone(), parent.region().clone());
                    let (attempt, request, credentials) = self
                        .client
                        .request(*parent, &self.state)
                        .expect("the search asks only a proved parent");
                    socket.send(&request);
                    credentials.inspect(|it| socket.send(it));
                    self.keep(
                        socket,
                        Stage::Asking { address, region, attempt: attempt.into() },
                        now + PATIENCE,
                    );
                }
                SearchAction::Report(_) => {}
            }
        }
    }

    pub(super) fn advance_join(
        &mut self,
        socket: Socket,
        stage: Stage,
        body: Option<Body>,
        io: &mut Io,
    ) {
        let now = io.now.instant;
        let no_reply = |address: &HostPort| JoinError::NoReply {
            address: address.clone(),
            fault: Text::default(),
        };
        self.search_due = Some(now);
        match (stage, body) {
            (Stage::Dialling { candidate, intent }, Some(Body::Accept(peer))) => {
                let check = self.client.check(&peer, &candidate, intent, &self.state, io.now);
                self.go_on_checking(socket, candidate.address, check, io);
            }
            (Stage::Dialling { candidate, .. }, _) => {
                let failure = JoinError::Unreachable {
                    address: candidate.address.clone(),
                    error: DialError::NoAnswer,
                };
                self.search.checked(&candidate.address, Err(failure), now);
            }
            (Stage::Checking { address, pending }, Some(Body::Frame(bytes))) => {
                self.go_on_checking(
                    socket,
                    address,
                    self.client.continue_check(*pending, read(&bytes), io.now),
                    io,
                );
            }
            (Stage::Checking { address, .. }, _) => {
                self.search.checked(&address, Err(no_reply(&address)), now)
            }
            (Stage::Asking { address, region, attempt }, Some(Body::Frame(bytes)))
                if read::<Response>(&bytes) == Response::Show =>
            {
                socket.send(
                    &attempt
                        .held(&self.state)
                        .expect("only a node that holds a statement is asked for it"),
                );
                self.keep(socket, Stage::Asking { address, region, attempt }, now + PATIENCE);
            }
            (Stage::Asking { address, region, attempt }, Some(Body::Frame(bytes))) => {
                let outcome = self.take_verdict(*attempt, read(&bytes), address, &region, io).map(
                    |accepted| {
                        self.connections.retain(|_, it| {
                            !matches!(it.stage, Stage::Dialling { .. } | Stage::Checking { .. })
                        });
                        io.tell(Seen::Linked { parent: socket.peer });
                        let link = Uplink::new(
                            self.client.clone(),
                            accepted,
                            ([0; 4], 0).into(),
                            &self.link_view(0, io),
                        );
                        self.keep(socket, Stage::Up(End::new(link)), now);
                    },
                );
                self.search.answered(outcome, now);
            }
            (Stage::Asking { address, .. }, _) => {
                self.search.answered(Err(no_reply(&address)), now)
            }
            _ => unreachable!("the stage is not one of a join"),
        }
    }

    pub(super) fn look(&mut self, turn: usize, io: &Io) {
        for (candidate, _) in
            self.client.places_to_look(&self.state, Vec::new(), Vec::new(), Some(turn))
        {
            let socket = Socket::dial(
                io.network,
                io.machine,
                &candidate.address,
                self.state.key().public(),
                self.chain(io),
            );
            self.keep(socket, Stage::Looking(None, candidate.into()), io.now.instant + PATIENCE);
        }
    }

    /// The connections that no search waits for.
    pub(super) fn advance_aside(
        &mut self,
        socket: Socket,
        stage: Stage,
        body: Option<Body>,
        io: &Io,
    ) {
        let due = io.now.instant + PATIENCE;
        let (check, candidate) = match (stage, body) {
            (Stage::Telling(statement), Some(Body::Frame(bytes)))
                if read::<Response>(&bytes) == Response::Show =>
            {
                return socket.send(&statement);
            }
            (Stage::Looking(None, candidate), Some(Body::Accept(peer))) => (
                self.client.check(&peer, &candidate, Intent::default(), &self.state, io.now),
                candidate,
            ),
            (Stage::Looking(Some(pending), candidate), Some(Body::Frame(bytes))) => {
                (self.client.continue_check(*pending, read(&bytes), io.now), candidate)
            }
            _ => return,
        };
        match check {
            Ok(Check::Ask(request, pending)) => {
                socket.send(&request);
                self.keep(socket, Stage::Looking(Some(pending), candidate), due);
            }
            Ok(Check::Behind(behind)) => {
                self.apply(behind.news, io);
                socket.send(&behind.request);
                self.keep(socket, Stage::Telling(behind.statement), due);
            }
            Ok(Check::Passed(parent)) => _ = self.apply(parent.news(), io),
            Err(_) => {}
        }
    }

    fn go_on_checking(
        &mut self,
        socket: Socket,
        address: HostPort,
        check: Result<Check, JoinError>,
        io: &Io,
    ) {
        match check {
            Ok(Check::Ask(request, pending)) => {
                socket.send(&request);
                self.keep(socket, Stage::Checking { address, pending }, io.now.instant + PATIENCE);
            }
            Ok(Check::Behind(behind)) => {
                self.apply(behind.news, io);
                socket.send(&behind.request);
                self.keep(socket, Stage::Telling(behind.statement), io.now.instant + PATIENCE);
                self.search.checked(&address, Err(behind.error), io.now.instant);
            }
            Ok(Check::Passed(parent)) => {
                self.apply(parent.news(), io);
                self.search.checked(&address, Ok((parent, socket)), io.now.instant)
            }
            Err(failure) => self.search.checked(&address, Err(failure), io.now.instant),
        }
    }

    fn take_verdict(
        &mut self,
        attempt: JoinAttempt,
        response: Response,
        address: HostPort,
        region: &Label,
        io: &mut Io,
    ) -> Result<Accepted, JoinError> {
        if let Response::Later(own) = &response {
            self.take_statements(vec![own.clone()], io);
        }
        let verdict = self.client.verdict(attempt, response, &self.state, io.now.time);
        if let Some(refusal) = verdict.as_ref().err().and_then(JoinError::refusal) {
            self.heed(region, refusal, io);
        }
        let accepted = verdict?;
        if let Some(parent) =
            NewParent::of(&accepted, &self.state).filter(|_| self.controller.is_some())
        {
            let adoption =
                self.decide(io, |txn, at| parent.adopt(txn, at)).map_err(Refusal::from).flatten();
            adoption.map_err(|refusal| JoinError::Refused { address, refusal })?;
        }
        self.apply([accepted.change()], io);
        Ok(accepted)
    }

    pub(super) fn heed(&mut self, parent: &Label, refusal: &Refusal, io: &mut Io) {
        let Some(change) = StateChange::after_refusal(parent, refusal) else { return };
        self.apply([change], io);
        if self.controller.is_some() && *refusal == Refusal::Revoked {
            let _ = self.decide(io, federation::disown_former_parents);
        }
    }
}
