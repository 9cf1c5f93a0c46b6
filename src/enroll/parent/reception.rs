//! One incoming connection, from its first byte to the verdict.

mod balancer;
mod credentials;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use credentials::Claim;
use tokio::net::TcpStream;

use super::{
    Grant, Registrar,
    admission::{Basis, Petition, Policy, Region},
};
use crate::{
    discovery::udp::Announcer,
    gate::{Proof, Purpose},
    identity::{Blob, KeyId, Text, Tier, TrustMode},
    store::ledger::{AuditEntry, AuditEvent, LedgerError, MemberRow},
    transport::{AcceptError, Connection, ConnectionError, Meter, ProxyHeader, Seat},
    wire::{Application, Hello, MEMBER_FRAME_LIMIT, Refusal, Request, Response, Verdict, Welcome},
};

const MIN_HEARTBEAT: Duration = Duration::from_millis(100);

/// A member whose admission is in the ledger, and who has yet to hear so.
pub struct Admitted {
    connection: Connection,
    pub grant: Grant,
    pub application: Application,
    proof: Option<Proof>,
}

impl Admitted {
    pub fn meter(&self) -> Meter {
        self.connection.meter()
    }
}

/// A peer that has proved a secret, or says that it is a member.
struct Caller {
    connection: Connection,
    application: Application,
    proof: Option<Proof>,
    leaf: Option<Blob>,
    /// Of a returning controller.
    claim: Claim,
}

impl Caller {
    fn key(&self) -> KeyId {
        self.connection.peer_key.id()
    }
}

impl Registrar {
    /// Serves a connection until it is admitted, refused or gone.
    pub async fn receive(
        self: &Arc<Self>,
        tcp: TcpStream,
        address: SocketAddr,
        mut seat: Seat,
    ) -> Option<Admitted> {
        // It is a stranger until the ledger has accepted it: the gate also opens for a spent token.
        let mut caller = seat.during(self.greet(tcp, address)).await??;
        let region = match caller.application.is_controller {
            true => self.read_region(&mut caller, &mut seat).await?.map(Some),
            false => Ok(None),
        };
        seat.during(self.hear(caller, region)).await?
    }

    async fn hear(
        self: &Arc<Self>,
        caller: Caller,
        region: Result<Option<Region>, Refusal>,
    ) -> Option<Admitted> {
        let outcome = match region {
            Ok(region) => self.decide(&caller, region).await,
            Err(refusal) => Err(refusal),
        };
        let Caller { connection, application, proof, .. } = caller;
        match outcome {
            Ok(grant) => Some(Admitted { connection, grant, application, proof }),
            Err(refusal) => {
                self.refuse(connection, &application, proof, refusal).await;
                None
            }
        }
    }

    /// All that a stranger can make this controller do.
    async fn greet(&self, mut tcp: TcpStream, address: SocketAddr) -> Option<Caller> {
        // A health check closes without a word, and a silent peer gets no TLS state.
        let mut start = [0; 6];
        let Ok(len @ 1..) = tcp.peek(&mut start).await else {
            tracing::trace!("{address} closed without a word");
            return None;
        };
        if ProxyHeader::may_start(&start[..len]) {
            self.refuse_header(&mut tcp, address).await;
            return None;
        }
        let stranger = |reason| self.tally.stranger(reason, address.ip());
        let (acceptor, _join_is_near) = (self.current_face().acceptor, self.ledger.expect_work());
        let mut connection = match acceptor.accept(tcp, address).await {
            Ok(connection) => connection,
            Err(error) => {
                stranger(if error == AcceptError::OtherVersion {
                    "other_version"
                } else {
                    "bad_handshake"
                });
                return None;
            }
        };
        let (exporter, mut has_queried, mut has_lineage) = (connection.exporter, false, false);
        loop {
            let request = match connection.recv().await {
                Ok(request) => request,
                Err(ConnectionError::Wire(error))
                    if !matches!(error, crate::wire::WireError::Io(_)) =>
                {
                    break stranger("malformed");
                }
                Err(_) => return None,
            };
            let response = match request {
                Request::Succession if !std::mem::replace(&mut has_lineage, true) => {
                    Response::Succession(self.authority().statement().lineage.clone())
                }
                Request::NetworkQuery if !std::mem::replace(&mut has_queried, true) => {
                    Response::Node(self.describe(Tier::Network))
                }
                Request::Query(sealed) if !std::mem::replace(&mut has_queried, true) => {
                    match self.keyring().open(Purpose::Query, &exporter, &sealed) {
                        Some((proof, ())) => {
                            let node = self.describe(proof.tier());
                            Response::Sealed(proof.reply(&exporter, &node))
                        }
                        None => Response::Denied,
                    }
                }
                Request::Join(sealed) => {
                    match self.keyring().open(Purpose::Join, &exporter, &sealed) {
                        Some((proof, application)) => {
                            return Some(Caller {
                                connection,
                                application,
                                proof: Some(proof),
                                leaf: None,
                                claim: Claim::Doubtful,
                            });
                        }
                        None => Response::Denied,
                    }
                }
                Request::Resume { application, leaf } => {
                    // A controller sends a large frame next, so it must first show some standing.
                    let claim = match application.is_controller {
                        true => self.claim_of(&connection, leaf.as_ref()).await,
                        false => Some(Claim::Doubtful),
                    };
                    if let Some(claim) = claim {
                        return Some(Caller { connection, application, proof: None, leaf, claim });
                    }
                    Response::Verdict(Err(Refusal::UnknownMember))
                }
                Request::Unknown(_) if !std::mem::replace(&mut has_queried, true) => {
                    Response::Unsupported
                }
                _ => break stranger("malformed"),
            };
            connection.queue(&response).ok()?;
            match response {
                Response::Denied => break stranger("wrong_secret"),
                Response::Verdict(_) => break stranger(Refusal::UnknownMember.reason()),
                _ => {}
            }
        }
        connection.close().await;
        None
    }

    async fn decide(
        self: &Arc<Self>,
        caller: &Caller,
        region: Option<Region>,
    ) -> Result<Grant, Refusal> {
        let statement = region.as_ref().map(|it| it.statement.signed().clone());
        let petition = Petition {
            key: caller.connection.peer_key,
            address: Text::new(caller.connection.address),
            application: caller.application.clone(),
            basis: caller
                .proof
                .as_ref()
                .map_or_else(|| Basis::Membership(caller.leaf.clone()), Basis::of),
            region,
        };
        let policy = Policy::of(&self.setup);
        let grant = self
            .transact(move |txn, charter, now| petition.decide(txn, charter, &policy, now))
            .await
            .map_err(try_later)??;
        if let Some(statement) = statement {
            self.take_statements(vec![statement]).await;
        }
        Ok(grant)
    }

    /// Tells the member, with its certificate, and hands over the connection for the link.
    pub fn welcome(&self, admitted: Admitted) -> Option<(Connection, Grant, Duration)> {
        let Admitted { mut connection, mut grant, application, proof } = admitted;
        let (record, charter) = (self.setup.holdings.record(), self.charter());
        let bundle = record.bundle.as_ref()?;
        let heartbeat = Duration::from_millis(application.heartbeat_ms.into())
            .max(MIN_HEARTBEAT)
            .min(self.setup.heartbeat);
        let is_confined = charter.trust == TrustMode::Direct && !application.is_controller;
        let shared = || bundle.regions().take(if is_confined { 1 } else { usize::MAX });
        let verdict = grant.issue().map_err(try_later).map(|leaf| Welcome {
            hello: Hello::own(),
            name: grant.identity().name.clone(),
            leaf,
            statement: proof.is_some().then(|| bundle.home().statement.signed().clone()),
            holds: shared().map(|it| (it.statement.region.clone(), it.fingerprint())).collect(),
            advertised: self.setup.contact.advertised.clone(),
            clock: self.now(),
            heartbeat_ms: heartbeat.as_millis().try_into().unwrap_or(u32::MAX),
            certificate_lifetime_s: charter.certificate_lifetime.as_secs(),
            broker: self.broker.get().copied().unwrap_or_default(),
        });
        let MemberRow { name, tier, .. } = grant.member();
        if proof.is_some() {
            tracing::info!("{tier} {name} joined from {}", connection.address);
            self.tally.count(|it| it.joins += 1);
        } else {
            tracing::debug!("{tier} {name} is back from {}", connection.address);
            self.tally.count(|it| it.reconnects += 1);
        }
        connection.set_frame_limit(MEMBER_FRAME_LIMIT);
        send_verdict(&mut connection, proof, verdict).ok()?;
        Some((connection, grant, heartbeat))
    }

    /// Refuses a member after all, as when its key is already online.
    pub async fn turn_away(&self, admitted: Admitted, refusal: Refusal) {
        self.refuse(admitted.connection, &admitted.application, admitted.proof, refusal).await;
    }

    async fn refuse(
        &self,
        mut connection: Connection,
        application: &Application,
        proof: Option<Proof>,
        refusal: Refusal,
    ) {
        let (key, address, reason) =
            (connection.peer_key.id(), connection.address, refusal.reason());
        let is_stranger = proof.is_none()
            && !application.is_controller
            && matches!(refusal, Refusal::UnknownMember | Refusal::TryLater(_));
        if is_stranger {
            self.tally.stranger(reason, address.ip());
        } else if self.tally.refusal(key, reason) {
            self.record_refusal(&connection, application, &refusal).await;
        }
        if send_verdict(&mut connection, proof, Err(refusal)).is_ok() {
            connection.close().await;
        }
    }

    async fn record_refusal(
        &self,
        connection: &Connection,
        application: &Application,
        refusal: &Refusal,
    ) {
        let (name, address) = (&application.name, connection.address);
        let event = match refusal {
            Refusal::Pending(_) => return tracing::info!("{refusal}"),
            Refusal::TryLater(_) => return,
            Refusal::Duplicate => {
                self.setup.notices.report(format!(
                    "two machines are using the key of {name}, as from a cloned disk; run `meshjoin reset --yes` on the copy at {}, or `meshjoin revoke {name}` if the key was stolen",
                    address.ip()
                ));
                AuditEvent::Cloned
            }
            Refusal::RegionTaken(region) => {
                self.setup.notices.report(format!(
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
            id: Some(connection.peer_key.id()),
            address: Some(Text::new(address)),
            ..AuditEntry::new(self.now(), event, refusal.reason().replace('_', " "))
        };
        let _ = self.ledger.run(move |txn| txn.audit(&entry)).await;
    }
}

pub(super) fn try_later(error: impl Into<LedgerError>) -> Refusal {
    Refusal::TryLater(Text::new(error.into()))
}

fn send_verdict(
    connection: &mut Connection,
    proof: Option<Proof>,
    verdict: Verdict,
) -> Result<(), ConnectionError> {
    let response = match proof {
        Some(proof) => Response::Sealed(proof.reply(&connection.exporter, &verdict)),
        None => Response::Verdict(verdict),
    };
    connection.queue(&response)
}
