//! One incoming connection, from the end of its TLS handshake to the verdict.

use std::{mem, net::SocketAddr, time::Duration};

use super::{ControllerConfig, Grant, JoinRequest, LedgerView, request::Basis};
use crate::{
    gate::{Proof, Purpose},
    identity::{Text, Tier, TrustMode},
    link::{Downlink, LinkView, MIN_HEARTBEAT, TrustSync},
    wire::{
        Application, BrokerOffer, Hello, Peer, Refusal, Request, Response, Succession, Verdict,
        Welcome,
    },
};

/// Requests of a later version that one connection may try.
const MAX_UNKNOWN: u8 = 4;

/// All that a stranger can make a controller do.
pub struct Reception {
    peer: Peer,
    address: SocketAddr,
    has_queried: bool,
    has_lineage: bool,
    unknown: u8,
}

pub enum ReceptionStep {
    Reply(Response),
    /// Send the reply, close, and count a stranger for this reason.
    Dismiss {
        reply: Option<Response>,
        reason: &'static str,
    },
    /// It has proved a secret, or says that it is a member. The ledger decides.
    Decide(Box<(Caller, JoinRequest)>),
    /// It refuses this controller for a later state of the region. Heed the restore if it names one.
    /// Otherwise ask it to show its statement, as from an unproved caller. Then close.
    Overtaken(Option<Succession>),
}

/// Whoever awaits a verdict.
pub struct Caller {
    exporter: [u8; 32],
    proof: Option<Proof>,
}

impl Reception {
    pub fn new(peer: Peer, address: SocketAddr) -> Self {
        Self { peer, address, has_queried: false, has_lineage: false, unknown: 0 }
    }

    pub fn receive(
        &mut self,
        request: Request,
        ledger: &LedgerView,
        config: &ControllerConfig,
    ) -> ReceptionStep {
        let exporter = self.peer.exporter;
        let denied =
            ReceptionStep::Dismiss { reply: Some(Response::Denied), reason: "wrong_secret" };
        match request {
            Request::Succession if !mem::replace(&mut self.has_lineage, true) => {
                ReceptionStep::Reply(Response::Succession(ledger.authority.statement().ancestry()))
            }
            Request::NetworkQuery if !mem::replace(&mut self.has_queried, true) => {
                ReceptionStep::Reply(Response::Node(ledger.describe(config, Tier::Network)))
            }
            Request::Query(sealed) if !mem::replace(&mut self.has_queried, true) => {
                let Some((proof, ())) = ledger.keyring.open(Purpose::Query, &exporter, &sealed)
                else {
                    return denied;
                };
                let node = ledger.describe(config, proof.tier());
                ReceptionStep::Reply(Response::Sealed(proof.reply(&exporter, &node)))
            }
            Request::Join(sealed) => match ledger.keyring.open(Purpose::Join, &exporter, &sealed) {
                Some((proof, application)) => {
                    self.caller(application, Basis::of(&proof), Some(proof))
                }
                None => denied,
            },
            Request::Resume { application, leaf } => {
                self.caller(application, Basis::Membership(leaf), None)
            }
            Request::Later(_) if ledger.authority.stop().is_some() => {
                ReceptionStep::Reply(Response::Denied)
            }
            Request::Later(restore) => ReceptionStep::Overtaken(restore),
            Request::Unknown(_) if self.unknown < MAX_UNKNOWN => {
                self.unknown += 1;
                ReceptionStep::Reply(Response::Unsupported)
            }
            _ => ReceptionStep::Dismiss { reply: None, reason: "malformed" },
        }
    }

    fn caller(
        &mut self,
        application: Application,
        basis: Basis,
        proof: Option<Proof>,
    ) -> ReceptionStep {
        let (chain, address) = (mem::take(&mut self.peer.chain), Text::new(self.address));
        let leaf_key = application
            .leaf_key
            .as_ref()
            .filter(|_| proof.is_some())
            .and_then(|it| it.proved_for(self.peer.key.id()));
        let request = JoinRequest {
            key: self.peer.key,
            chain,
            address,
            application,
            basis,
            region: None,
            leaf_key,
            shown: None,
        };
        ReceptionStep::Decide(Box::new((Caller { exporter: self.peer.exporter, proof }, request)))
    }
}

impl Caller {
    pub fn has_secret(&self) -> bool {
        self.proof.is_some()
    }

    /// Tells a member whose admission is committed, with its certificate, and starts its link.
    pub fn welcome(
        self,
        request: &JoinRequest,
        mut grant: Grant,
        config: &ControllerConfig,
        broker: BrokerOffer,
        view: &LinkView,
    ) -> Option<(Response, Downlink)> {
        let (bundle, application) = (view.state.bundle.as_ref()?, &request.application);
        let heartbeat = Duration::from_millis(application.heartbeat_ms.into())
            .max(MIN_HEARTBEAT)
            .min(config.heartbeat);
        // In direct trust an agent is told only of its own controller.
        let is_confined = config.ca.trust == TrustMode::Direct && !application.is_controller;
        let shared = bundle.shared().take(if is_confined { 1 } else { usize::MAX });
        let verdict = grant.issue().map(|issued| Welcome {
            hello: Hello::own(),
            name: grant.identity().name.clone(),
            issued,
            statement: self.has_secret().then(|| bundle.home().statement.signed().clone()),
            holds: shared
                .map(|it| (it.statement.region.clone(), it.statement.fingerprint()))
                .collect(),
            advertised: config.advertised.clone(),
            clock: view.now.time,
            heartbeat_ms: heartbeat.as_millis().try_into().unwrap_or(u32::MAX),
            certificate_lifetime_s: config.ca.certificate_lifetime.as_secs(),
            broker,
        });
        Some((
            self.tell(verdict),
            Downlink::new(
                grant,
                request.signer(),
                TrustSync::for_parent(bundle, is_confined, !application.is_controller),
                heartbeat,
                view,
            ),
        ))
    }

    pub fn refuse(self, refusal: Refusal) -> Response {
        self.tell(Err(refusal))
    }

    /// Whether it has shown nothing, so that its refusal is worth no entry of its own.
    pub fn is_stranger(&self, request: &JoinRequest, refusal: &Refusal) -> bool {
        !self.has_secret()
            && request.region.is_none()
            && matches!(refusal, Refusal::UnknownMember | Refusal::TryLater(_))
    }

    fn tell(self, verdict: Verdict) -> Response {
        match self.proof {
            Some(proof) => Response::Sealed(proof.reply(&self.exporter, &verdict)),
            None => Response::Verdict(verdict),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{identity::Secret, testing::*};

    #[test]
    fn a_stranger_gets_each_answer_once_and_few_to_unknown_requests() {
        let east = East::new();
        for (request, allowed) in [
            (Request::Succession, 1),
            (Request::NetworkQuery, 1),
            (Request::Unknown(50), MAX_UNKNOWN.into()),
        ] {
            let mut reception = east.reception(&Agent::new("web1", Secret::generate(), &[]));
            let steps =
                (0..9).map(|_| reception.receive(request.clone(), &east.ledger(), &east.config));
            assert_eq!(
                steps.take_while(|it| matches!(it, ReceptionStep::Reply(_))).count(),
                allowed
            );
        }
    }
}
