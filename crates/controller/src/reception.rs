//! Drives one incoming connection, from its first byte to the ledger's verdict.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use meshjoin_agent::{
    join::OwnRegion,
    store::blocking,
    transport::{AcceptError, Connection, ConnectionError},
};
use meshjoin_proto::{
    control::{Caller, Claim, Grant, JoinRequest, Reception, ReceptionStep},
    identity::{Label, Text},
    ledger::{AuditEntry, AuditEvent},
    wire::{MEMBER_FRAME_LIMIT, Refusal, WireError},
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
    let (mut connection, caller, mut request) =
        permit.during(greet(controller, tcp, address)).await??;
    let mut objection = None;
    if request.application().is_controller {
        match read_credentials(controller, &mut connection, &request, &mut permit).await? {
            Ok(complete) => request = complete,
            Err(refusal) => objection = Some(refusal),
        }
    }
    let request = Arc::new(request);
    let verdict = async {
        let outcome = match objection {
            Some(refusal) => Err(refusal),
            None => decide(controller, &request).await,
        };
        match outcome {
            Ok(grant) => Some(Admitted { connection, caller, request, grant }),
            Err(refusal) => {
                refuse(controller, connection, caller, &request, refusal).await;
                None
            }
        }
    };
    permit.during(verdict).await?
}

async fn greet(
    controller: &Controller,
    mut tcp: TcpStream,
    address: SocketAddr,
) -> Option<(Connection, Caller, JoinRequest)> {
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
            ReceptionStep::Decide(waiting) => return Some((connection, waiting.0, waiting.1)),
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

/// `None` if the caller has lost its permit.
async fn read_credentials(
    controller: &Controller,
    connection: &mut Connection,
    request: &JoinRequest,
    permit: &mut Permit,
) -> Option<Result<JoinRequest, Refusal>> {
    let (ledger, state, own) = (&controller.ledger, &controller.context.state, request.clone());
    let is_known = request.has_known_certificates(&ledger.view().authority, &state.get());
    let claim = permit.during(ledger.decide(move |txn, at| own.vet(txn, at, is_known))).await?;
    let claim = match Claim::unless_away(claim, is_known) {
        Ok(claim) => claim,
        Err(refusal) => return Some(Err(refusal)),
    };
    connection.set_frame_limit(MEMBER_FRAME_LIMIT);
    let received = match claim {
        Claim::Proved => permit.while_arriving(&connection.meter(), connection.recv()).await?,
        Claim::Doubtful => permit.during(connection.recv()).await?,
    };
    let (request, state) = (request.clone(), state.get());
    let check = move || {
        request.with_credentials(
            received.map_err(|error| Refusal::TryLater(Text::new(error)))?,
            &state,
        )
    };
    permit.during(blocking(check)).await
}

async fn decide(controller: &Controller, request: &Arc<JoinRequest>) -> Result<Grant, Refusal> {
    let own = request.clone();
    let grant = controller.ledger.decide(move |txn, at| own.decide(txn, at)).await??;
    if let Some(statement) = request.statement() {
        controller.take_statements(vec![statement.signed().clone()]).await;
    }
    Ok(grant)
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
        record(controller, &connection, &request.application().name, &refusal).await;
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
