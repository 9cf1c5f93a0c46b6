//! Drives one incoming connection, from its first byte to the ledger's verdict.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use meshjoin_agent::{
    join::OwnRegion,
    store::blocking,
    transport::{AcceptError, Connection, ConnectionError},
};
use meshjoin_proto::{
    control::{
        Caller, Claim, Grant, Inputs, JoinRequest, Objection, Reception, ReceptionStep,
        merging::{self, Witness},
    },
    identity::{Label, Text},
    ledger::{AuditEntry, AuditEvent},
    trust::Statement,
    wire::{Credentials, MEMBER_FRAME_LIMIT, Refusal, Response, Succession, WireError},
};
use tokio::net::TcpStream;

use crate::{Controller, ProxyHeader, balancer, limiter::Permit};

/// Such a node keeps calling, so this soon shows that an upgrade is finished.
const OTHER_VERSION_SHOWN_FOR: Duration = Duration::from_secs(120);

/// A member whose admission is in the ledger, and who has yet to hear so.
pub(crate) struct Admitted {
    pub connection: Connection,
    pub caller: Caller,
    pub request: Arc<JoinRequest>,
    pub grant: Grant,
}

/// Serves a connection until it is admitted, refused or gone. It is a stranger until the ledger
/// has accepted it: the gate also opens for a spent token.
pub(crate) async fn receive(
    controller: &Arc<Controller>,
    tcp: TcpStream,
    address: SocketAddr,
    mut permit: Permit,
) -> Option<Admitted> {
    let (mut connection, step) = permit.during(greet(controller, tcp, address)).await??;
    let (caller, request) = match step {
        Greeted::Caller(waiting) => *waiting,
        Greeted::Overtaken(restore) => {
            Box::pin(hear_of_later_state(controller, &mut connection, restore, &mut permit))
                .await?;
            return permit.during(connection.close()).await.and(None);
        }
    };
    let mut request = Arc::new(request);
    let reply = match decide(controller, &mut connection, &mut request, &mut permit).await? {
        Ok(grant) => return Some(Admitted { connection, caller, request, grant }),
        Err(Objection::IsBehind(later)) => Response::Later(later.into()),
        Err(Objection::Refused(refusal)) => {
            return permit
                .during(refuse(controller, connection, caller, &request, refusal))
                .await
                .and(None);
        }
        Err(Objection::MustShow(_)) => return None,
    };
    connection.queue(&reply).ok()?;
    permit.during(connection.close()).await.and(None)
}

enum Greeted {
    Caller(Box<(Caller, JoinRequest)>),
    Overtaken(Option<Succession>),
}

async fn greet(
    controller: &Controller,
    mut tcp: TcpStream,
    address: SocketAddr,
) -> Option<(Connection, Greeted)> {
    // A health check closes without a word, and a silent peer gets no TLS state.
    let mut start = [0; 6];
    let Ok(len @ 1..) = tcp.peek(&mut start).await else {
        tracing::trace!("{address} closed without a word");
        return None;
    };
    if ProxyHeader::may_start(&start[..len]) {
        balancer::refuse_header(controller, &mut tcp, address).await;
        return None;
    }
    let (ledger, stranger) =
        (&controller.ledger, |reason| controller.counters.stranger(reason, address.ip()));
    let (acceptor, _join_is_near) = (controller.tls.current().acceptor, ledger.expect_work());
    let refused = |error| match error {
        AcceptError::Handshake => stranger("bad_handshake"),
        AcceptError::OtherVersion => {
            stranger("other_version");
            // Anyone can cause this, so the problem is always the same one.
            controller.context.problems.report_for(OTHER_VERSION_SHOWN_FOR, "in the last two minutes a node with another protocol version, such as meshjoin 0.1, was refused; upgrade it, and it links again by itself. `meshjoin members` shows who is offline");
        }
    };
    let mut connection = acceptor.accept(tcp, address).await.map_err(refused).ok()?;
    let mut reception = Reception::new(connection.peer.clone(), address);
    let reason = loop {
        let request = match connection.recv().await {
            Ok(request) => request,
            Err(ConnectionError::Wire(error)) if !matches!(error, WireError::Io(_)) => {
                break "malformed";
            }
            Err(_) => return None,
        };
        match reception.receive(request, &ledger.view(), &ledger.config()) {
            ReceptionStep::Reply(reply) => connection.queue(&reply).ok()?,
            ReceptionStep::Decide(waiting) => return Some((connection, Greeted::Caller(waiting))),
            ReceptionStep::Overtaken(restore) => {
                return Some((connection, Greeted::Overtaken(restore)));
            }
            ReceptionStep::Dismiss { reply, reason } => {
                reply.map(|reply| connection.queue(&reply));
                break reason;
            }
        }
    };
    stranger(reason);
    connection.close().await;
    None
}

/// Reads whatever statements the ledger needs for that. `None` if the caller has lost its permit.
async fn decide(
    controller: &Controller,
    connection: &mut Connection,
    request: &mut Arc<JoinRequest>,
    permit: &mut Permit,
) -> Option<Result<Grant, Objection>> {
    let (ledger, mut must_read) = (&controller.ledger, None::<(Claim, Addition)>);
    if request.application().is_controller {
        let (own, is_known) = (request.clone(), request.has_known_certificates(&ledger.inputs()));
        match Claim::unless_away(
            permit.during(ledger.decide(move |txn, at| own.vet(txn, at, is_known))).await?,
            is_known,
        ) {
            Ok(claim) => must_read = Some((claim, JoinRequest::with_credentials)),
            Err(refusal) => return Some(Err(refusal.into())),
        }
    }
    loop {
        if let Some((claim, add)) = must_read.take() {
            let (own, at) = (JoinRequest::clone(request), ledger.inputs());
            match Box::pin(read_statement(connection, claim, permit, move |it| add(own, it, &at)))
                .await?
            {
                Ok(complete) => *request = complete.into(),
                Err(refusal) => return Some(Err(refusal.into())),
            }
            // Its region may have left another global, or be about to be heard for the first time.
            permit.during(controller.take_credentials(request)).await?;
        }
        let own = request.clone();
        match permit.during(ledger.decide(move |txn, at| own.decide(txn, at))).await? {
            Ok(Err(Objection::MustShow(claim))) => {
                connection.queue(&Response::Show).ok()?;
                must_read = Some((claim, JoinRequest::with_shown));
            }
            Ok(Ok(grant)) => {
                return permit
                    .during(controller.take_credentials(request))
                    .await
                    .map(|()| Ok(grant));
            }
            Ok(objection) => return Some(objection),
            Err(error) => return Some(Err(Refusal::from(error).into())),
        }
    }
}

type Addition = fn(JoinRequest, Credentials, &Inputs) -> Result<JoinRequest, Refusal>;

impl Controller {
    async fn take_credentials(&self, request: &JoinRequest) {
        let is_other = |it: &&Statement| it.region != *self.ledger.config().region();
        if let Some(statement) = request.statement().filter(is_other) {
            self.take_statements(vec![statement.signed().clone()]).await;
        }
    }
}

/// `None` if the caller has lost its permit. `check` runs off the runtime's threads.
async fn read_statement<T: Send + 'static>(
    connection: &mut Connection,
    claim: Claim,
    permit: &mut Permit,
    check: impl FnOnce(Credentials) -> Result<T, Refusal> + Send + 'static,
) -> Option<Result<T, Refusal>> {
    let place =
        if claim == Claim::Unproved { Some(permit.unproved_statement().await?) } else { None };
    connection.set_frame_limit(MEMBER_FRAME_LIMIT);
    let received = match claim {
        Claim::Proved => {
            permit.while_arriving(&connection.meter().clone(), connection.recv()).await?
        }
        Claim::Doubtful | Claim::Unproved => permit.during(connection.recv()).await?,
    };
    permit
        .during(blocking(move || {
            // The check goes on if the caller runs out of time.
            let _place = place;
            check(received.map_err(|error| Refusal::TryLater(Text::new(error)))?)
        }))
        .await
}

async fn hear_of_later_state(
    controller: &Controller,
    connection: &mut Connection,
    restore: Option<Succession>,
    permit: &mut Permit,
) -> Option<()> {
    let (ledger, own) = (&controller.ledger, controller.ledger.view().authority.clone());
    if let Some(restore) =
        restore.filter(|it| own.is_outranked_by(it, &own.facts().recovery, ledger.now()))
    {
        let _ = permit
            .during(ledger.decide(move |txn, at| merging::heed_restore(txn, at, &restore)))
            .await?;
    } else {
        connection.queue(&Response::Show).ok()?;
        let check = move |it: Credentials| {
            let shown = Statement::verify(it.statement, &own.statement().lineage).ok();
            Ok(shown.filter(|it| it.root() == own.statement().root()))
        };
        if let Ok(Some(shown)) = read_statement(connection, Claim::Unproved, permit, check).await? {
            permit.during(controller.absorb(shown, Witness::Stranger)).await?;
        }
    }
    connection.queue(&Response::Denied).ok()
}

pub(crate) async fn refuse(
    controller: &Controller,
    mut connection: Connection,
    caller: Caller,
    request: &JoinRequest,
    refusal: Refusal,
) {
    if caller.is_stranger(request, &refusal) {
        controller.counters.stranger(refusal.reason(), connection.address.ip());
    } else if controller.counters.refusal(connection.peer.key.id(), refusal.reason()) {
        let name = request.statement().map_or(&request.application().name, |it| &it.region);
        record(controller, &connection, name, &refusal).await;
    }
    if connection.queue(&caller.refuse(refusal)).is_ok() {
        connection.close().await;
    }
}

async fn record(controller: &Controller, connection: &Connection, name: &Label, refusal: &Refusal) {
    let address = connection.address;
    let event = match refusal {
        Refusal::Pending(_) => return tracing::info!("{refusal}"),
        Refusal::TryLater(_) => return,
        Refusal::Duplicate => {
            controller.context.problems.report(format!(
                    "two machines are using the key of {name}, as from a cloned disk; run `meshjoin reset --yes` on the copy at {}, or `meshjoin revoke {name}` if the key was stolen",
                    address.ip()
                ));
            AuditEvent::Cloned
        }
        Refusal::RegionTaken(region) => {
            controller.context.problems.report(format!(
                    "a second claimant to the region {region} was refused, from {}; rename it, or run `meshjoin forget --region {region}` if it replaces the first",
                    address.ip()
                ));
            AuditEvent::Refused
        }
        _ => {
            tracing::info!("refused {name} at {address}: {refusal}");
            AuditEvent::Refused
        }
    };
    let entry = AuditEntry {
        name: Some(name.clone()),
        id: Some(connection.peer.key.id()),
        address: Some(Text::new(address)),
        ..AuditEntry::new(controller.ledger.now(), event, refusal.reason().replace('_', " "))
    };
    let _ = controller.ledger.run(move |txn| txn.audit(&entry)).await;
}
