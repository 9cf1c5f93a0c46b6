//! One connection to a would-be parent: checking it, then asking it for admission.
//!
//! Each step consumes the one before, so no proof can go to a parent that has not passed every check.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    JoinError,
    expectation::{Expectation, check_identity},
};
use crate::{
    chance,
    discovery::{Candidate, Query, Sighting},
    gate::{Purpose, Seal},
    identity::{
        Domain, Holder, HostPort, Identity, KeyId, Label, Now, PrivateKey, Role, Secret, Sender,
        Text, Time, TrustMode,
    },
    link::SignerWatch,
    state::{Granted, Joined, NodeState, StateChange},
    trust::{
        Credential, Held, Issuer, ParentChain, ParentMismatch, Statement, TrustError, lineage,
    },
    wire::{
        Ancestry, Application, Credentials, Hello, Issued, LeafKey, OutOfTurn, Peer, Refusal,
        Request, Response, Succession, Verdict, Welcome,
    },
};

/// What a node is told about joining.
#[derive(Clone)]
pub struct JoinSettings {
    pub role: Role,
    pub name: Option<Label>,
    /// Asked for if there is no `name`.
    pub default_name: Label,
    pub region: Option<Label>,
    pub domain: Option<Domain>,
    pub trust: Option<TrustMode>,
    pub secret: Option<Secret>,
    pub heartbeat: Duration,
    pub roams: bool,
    pub accept_from: Vec<Sender>,
    /// The `parent` setting.
    pub parents: Vec<HostPort>,
    /// The port, if it looks for a parent by UDP.
    pub probes_on: Option<u16>,
    /// Whether a roster or another source may yet list more.
    pub has_sources: bool,
    pub is_proxied: Arc<dyn Fn(&HostPort) -> bool + Send + Sync>,
}

/// One process's side of all its joins.
pub struct JoinClient {
    pub settings: JoinSettings,
    pub(super) seal: Option<Seal>,
    instance: u64,
}

/// What the search knows that the node's state does not.
#[derive(Clone, Debug, Default)]
pub struct Intent {
    /// The parent has no record of this member, so it must prove a secret again.
    pub(crate) must_rejoin: bool,
    /// Its own region has been away for long enough.
    pub(crate) may_roam: bool,
    /// There are other candidates to compare this one with.
    pub(crate) wants_sighting: bool,
    pub route: DialRoute,
}

impl From<DialRoute> for Intent {
    fn from(route: DialRoute) -> Self {
        Self { route, ..Self::default() }
    }
}

/// How an address is dialled.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DialRoute {
    /// It has answered a probe, or the environment's proxy has led to somebody else.
    pub is_direct: bool,
    /// The name that its address was resolved from.
    pub server_name: Option<Arc<str>>,
}

/// How far the check of a controller has got.
#[expect(
    clippy::large_enum_variant,
    reason = "a connection has one at a time, and only until its verdict"
)]
pub enum Check {
    Ask(Request, Box<PendingCheck>),
    Passed(Box<VerifiedParent>),
    /// It is refused for being behind this node. Send the request, and if it answers
    /// [`Response::Show`] the statement, so that it stops.
    Behind(Box<Behind>),
}

pub struct Behind {
    pub error: JoinError,
    pub request: Request,
    pub statement: Credentials,
    /// To be applied, though it is refused.
    pub news: Option<StateChange>,
}

/// A check that awaits an answer.
pub struct PendingCheck {
    parent: VerifiedParent,
    awaits: Awaited,
}

enum Awaited {
    Succession { expectation: Box<Expectation>, candidate: Box<Candidate>, wants_sighting: bool },
    Query(Query),
}

/// A controller whose certificates have passed every check.
pub struct VerifiedParent {
    pub(super) address: HostPort,
    pub(super) chain: ParentChain,
    pub(super) uses_secret: bool,
    /// It has shown a pinned or known key, or the secret. Anyone can make a chain.
    pub(super) is_proved: bool,
    pub(super) sighting: Option<Sighting>,
    route: DialRoute,
    exporter: [u8; 32],
    /// The restore that it comes of, if the node has no statement of that yet.
    restore: Option<Succession>,
    signer: SignerWatch,
}

/// A request that awaits its verdict.
pub struct JoinAttempt {
    parent: VerifiedParent,
    key: KeyId,
    leaf_key: Option<PrivateKey>,
}

/// An admission that has passed the joiner's checks.
pub struct Accepted {
    pub route: DialRoute,
    pub welcome: Welcome,
    pub(crate) parent_key: KeyId,
    pub(crate) signer: SignerWatch,
    /// The key that this node was admitted with.
    pub(crate) key: KeyId,
    pub(crate) joined: Joined,
}

impl JoinClient {
    pub fn new(settings: JoinSettings) -> Self {
        let seal =
            settings.secret.as_ref().map(|it| Seal::new(it.key.clone(), settings.role.joins_on()));
        Self { settings, seal, instance: chance::pick() }
    }

    pub fn seal(&self) -> Option<&Seal> {
        self.seal.as_ref()
    }

    /// Starts on a controller that has finished its TLS handshake.
    pub fn check(
        &self,
        peer: &Peer,
        candidate: &Candidate,
        intent: Intent,
        state: &NodeState,
        now: Now,
    ) -> Result<Check, JoinError> {
        let address = candidate.address.clone();
        let chain = ParentChain::read(&peer.chain).map_err(untrusted(&address))?;
        let expectation = self.expectation(state, &chain, &address, &intent, now.time)?;
        let Expectation { pin, known, uses_secret, withdrawn } = &expectation;
        let needs_succession = chain.needs_ancestry(*pin, known.as_ref())
            || (!withdrawn.is_empty() && !chain.is_from_root());
        let wants_sighting = *uses_secret && intent.wants_sighting && candidate.sighting.is_none();
        let parent = VerifiedParent {
            signer: watch(&chain, None, known.as_ref()),
            address,
            chain,
            uses_secret: *uses_secret,
            is_proved: pin.is_some() || known.is_some(),
            sighting: candidate.sighting.clone(),
            route: intent.route,
            exporter: peer.exporter,
            restore: None,
        };
        if needs_succession {
            let awaits = Awaited::Succession {
                expectation: expectation.into(),
                candidate: candidate.clone().into(),
                wants_sighting,
            };
            return Ok(Check::Ask(Request::Succession, PendingCheck { parent, awaits }.into()));
        }
        self.conclude(parent, &expectation, None, (candidate, wants_sighting), now)
    }

    fn conclude(
        &self,
        mut parent: VerifiedParent,
        expectation: &Expectation,
        ancestry: Option<&Ancestry>,
        (candidate, wants_sighting): (&Candidate, bool),
        now: Now,
    ) -> Result<Check, JoinError> {
        let Expectation { pin, known, withdrawn, .. } = expectation;
        let root =
            ancestry.and_then(|it| it.lineage.first()).map_or(parent.chain.signer(), |it| it.key);
        if withdrawn.contains(&root.id()) {
            return Err(untrusted(&parent.address)(ParentMismatch::Revoked));
        }
        parent.restore = match (parent.chain.check(*pin, known.as_ref(), ancestry, now.time), known)
        {
            (Ok(restore), _) => restore,
            (
                Err(
                    mismatch @ (ParentMismatch::SteppedBack
                    | ParentMismatch::Invalid(TrustError::NotRecoveryKey)),
                ),
                Some(held),
            ) => {
                let (request, statement) = (
                    Request::Later(held.outranked_by.clone()),
                    Credentials { statement: held.statement.signed().clone() },
                );
                let is_other_key = mismatch != ParentMismatch::SteppedBack;
                let claim = ancestry.filter(|_| is_other_key).and_then(|it| {
                    held.missed_claim(
                        lineage::up_to(&it.lineage, parent.chain.signer())?,
                        &it.recovery,
                        now.time,
                    )
                });
                let news = claim.map(|key| StateChange::Claimed {
                    region: parent.region().clone(),
                    key,
                    at: now.time,
                });
                return Ok(Check::Behind(
                    Behind {
                        error: untrusted(&parent.address)(mismatch),
                        request,
                        statement,
                        news,
                    }
                    .into(),
                ));
            }
            (Err(mismatch), _) => return Err(untrusted(&parent.address)(mismatch)),
        };
        parent.signer = watch(&parent.chain, parent.restore.as_ref(), known.as_ref());
        check_identity(&parent.chain, candidate)?;
        Ok(if wants_sighting {
            self.query(parent, now.instant)
        } else {
            Check::Passed(parent.into())
        })
    }

    /// Has the controller prove the secret with a short answer, which a verdict need not be.
    pub fn query(&self, parent: VerifiedParent, now: Instant) -> Check {
        let (query, request) = Query::new(self.seal(), parent.exporter, now);
        Check::Ask(request, PendingCheck { parent, awaits: Awaited::Query(query) }.into())
    }

    /// A long succession takes a while to check.
    pub fn continue_check(
        &self,
        pending: PendingCheck,
        response: Response,
        now: Now,
    ) -> Result<Check, JoinError> {
        let PendingCheck { mut parent, awaits } = pending;
        match (awaits, response) {
            (
                Awaited::Succession { expectation, candidate, wants_sighting },
                Response::Succession(ancestry),
            ) => self.conclude(
                parent,
                &expectation,
                Some(&ancestry),
                (&candidate, wants_sighting),
                now,
            ),
            (Awaited::Succession { .. }, _) => Err(out_of_turn(&parent.address)),
            (Awaited::Query(query), response) => {
                let answer = query
                    .answer(response, &parent.address, now.instant)
                    .map_err(|_| out_of_turn(&parent.address))?;
                parent
                    .sighting
                    .get_or_insert(answer.ok_or_else(|| self.wrong_secret(&parent.address))?);
                parent.is_proved = true;
                Ok(Check::Passed(parent.into()))
            }
        }
    }

    /// The request, and for a controller the frame that follows it.
    pub fn request(
        &self,
        parent: VerifiedParent,
        state: &NodeState,
    ) -> Result<(JoinAttempt, Request, Option<Credentials>), JoinError> {
        if !parent.is_proved {
            return Err(untrusted(&parent.address)(ParentMismatch::NoProof));
        }
        let (settings, key, known) =
            (&self.settings, state.key().id(), state.parent(parent.region()));
        let failed = |fault: TrustError| untrusted(&parent.address)(fault.into());
        let needs_leaf = parent.uses_secret && parent.chain.trust() == TrustMode::RegionalCa;
        let leaf_key =
            needs_leaf.then(PrivateKey::generate).transpose().map_err(|it| failed(it.into()))?;
        let application = Application {
            hello: Hello::own(),
            name: state
                .name
                .as_ref()
                .or(settings.name.as_ref())
                .unwrap_or(&settings.default_name)
                .clone(),
            name_is_explicit: settings.name.is_some(),
            instance: self.instance,
            heartbeat_ms: settings.heartbeat.as_millis().try_into().unwrap_or(u32::MAX),
            is_controller: settings.role.is_controller(),
            roams: settings.roams,
            holds: state.last_known(parent.region()).map(|it| it.statement.facts().position),
            voucher: known.and_then(|it| it.voucher.clone()),
            leaf_key: leaf_key
                .as_ref()
                .map(|it| LeafKey::prove(it, key))
                .transpose()
                .map_err(failed)?,
            was_dismissed: known.is_some_and(|it| it.has_revoked_us),
            replaces: state.new_key.as_ref().map(|it| it.former),
            accept_from: settings.accept_from.clone(),
        };
        let request = match self.seal().filter(|_| parent.uses_secret) {
            Some(seal) => {
                Request::Join(seal.request(Purpose::Join, &parent.exporter, &application))
            }
            None => Request::Resume {
                application,
                leaf: state
                    .leaf_from(parent.region())
                    .filter(|it| it.issuer == Issuer::Itself)
                    .map(|it| it.der.clone()),
            },
        };
        let own = state.home().filter(|_| settings.role.is_controller());
        Ok((
            JoinAttempt { parent, key, leaf_key },
            request,
            own.map(|it| Credentials { statement: it.signed().clone() }),
        ))
    }

    pub fn verdict(
        &self,
        attempt: JoinAttempt,
        response: Response,
        state: &NodeState,
        now: Time,
    ) -> Result<Accepted, JoinError> {
        let JoinAttempt { parent, key, leaf_key } = attempt;
        let VerifiedParent { address, chain, uses_secret, route, exporter, signer, .. } = parent;
        let (seal, no_proof) =
            (self.seal().filter(|_| uses_secret), || untrusted(&address)(ParentMismatch::NoProof));
        let verdict: Verdict = match (response, seal) {
            (Response::Sealed(sealed), Some(seal)) => {
                seal.open_reply(Purpose::Join, &exporter, &sealed).ok_or_else(no_proof)?
            }
            (Response::Denied, Some(_)) => return Err(self.wrong_secret(&address)),
            (Response::Verdict(verdict), None) => verdict,
            (Response::Verdict(_), Some(_)) => return Err(no_proof()),
            (Response::Later(_), _) => Err(Refusal::TryLater(Text::new(
                "it holds a later state of this region, which this controller takes in first",
            ))),
            _ => return Err(out_of_turn(&address)),
        };
        let mut welcome =
            verdict.map_err(|refusal| JoinError::Refused { address: address.clone(), refusal })?;
        if !welcome.hello.is_satisfied() {
            return Err(untrusted(&address)(ParentMismatch::NeedsUpgrade(welcome.hello.version)));
        }
        let grant = seal.map(|seal| self.check_grant(seal, &chain, &welcome, leaf_key, state));
        let joined = Joined {
            role: self.settings.role,
            name: welcome.name.clone(),
            grant: grant.transpose().map_err(untrusted(&address))?,
            parent: chain.leaf.identity.clone(),
            at: now,
            advertised: std::mem::take(&mut welcome.advertised),
            address,
        };
        Ok(Accepted { route, welcome, parent_key: chain.leaf.key.id(), signer, key, joined })
    }

    fn check_grant(
        &self,
        seal: &Seal,
        chain: &ParentChain,
        welcome: &Welcome,
        leaf_key: Option<PrivateKey>,
        state: &NodeState,
    ) -> Result<Granted, ParentMismatch> {
        let signed = welcome.statement.clone().ok_or(TrustError::Statement("there is none"))?;
        let statement = Statement::verify(signed, &[])?;
        chain.check_statement(&statement)?;
        if self.settings.name.as_ref().is_some_and(|name| *name != welcome.name) {
            return Err(TrustError::Profile("it is for another name").into());
        }
        let identity = self.identity_under(&chain.leaf.identity, &welcome.name, state);
        let Issued { leaf, voucher } = welcome.issued.clone();
        let credential = leaf
            .zip(leaf_key)
            .map(|(der, key)| Credential::check(der, key, &identity, &statement))
            .transpose()?;
        Ok(Granted { secret: seal.id(), statement, credential, voucher })
    }

    /// What this node is called as a member of `parent`.
    pub(crate) fn identity_under(
        &self,
        parent: &Identity,
        name: &Label,
        state: &NodeState,
    ) -> Identity {
        let own = state.home().filter(|_| self.settings.role.is_controller());
        let holder = own.map_or(Holder::Agent, |it| Holder::Region(it.region.clone()));
        Identity { holder, name: name.clone(), ..parent.clone() }
    }

    fn wrong_secret(&self, address: &HostPort) -> JoinError {
        JoinError::WrongSecret { address: address.clone(), tier: self.settings.role.joins_on() }
    }
}

impl VerifiedParent {
    pub fn address(&self) -> &HostPort {
        &self.address
    }

    pub fn region(&self) -> &Label {
        &self.chain.leaf.identity.region
    }

    /// Apply it before the request, whatever comes of that: a restore ends every earlier controller.
    pub fn news(&self) -> Option<StateChange> {
        self.restore
            .clone()
            .map(|restore| StateChange::Outranked { region: self.region().clone(), restore })
    }
}

impl JoinAttempt {
    /// What to send if the parent answers [`Response::Show`].
    pub fn held(&self, state: &NodeState) -> Option<Credentials> {
        state
            .last_known(self.parent.region())
            .map(|it| Credentials { statement: it.statement.signed().clone() })
    }
}

impl Accepted {
    pub fn address(&self) -> &HostPort {
        &self.joined.address
    }

    /// A controller must first have its ledger adopt the parent.
    pub fn change(&self) -> StateChange {
        StateChange::Joined(self.joined.clone().into())
    }
}

fn watch(chain: &ParentChain, restore: Option<&Succession>, known: Option<&Held>) -> SignerWatch {
    let restore = restore.and_then(|it| it.recovery).map_or(0, |it| it.number);
    SignerWatch::new(chain.leaf.identity.region.clone(), chain.signer(), restore, known)
}

pub(super) fn untrusted(address: &HostPort) -> impl FnOnce(ParentMismatch) -> JoinError {
    |mismatch| JoinError::Untrusted { address: address.clone(), mismatch }
}

fn out_of_turn(address: &HostPort) -> JoinError {
    JoinError::NoReply { address: address.clone(), fault: Text::new(OutOfTurn) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{control::ReceptionStep, testing::*};

    #[test]
    fn a_parent_without_a_pin_gets_no_join_before_it_has_proved_the_secret() {
        let east = East::new();
        let web1 = Agent::new("web1", Secret { pin: None, ..east.secret() }, &[]);
        let request =
            |parent: Box<VerifiedParent>| web1.client.request(*parent, &web1.state).map(drop);
        assert!(matches!(
            request(web1.check(&east, "east").unwrap()),
            Err(JoinError::Untrusted { mismatch: ParentMismatch::NoProof, .. })
        ));

        let Check::Ask(query, pending) =
            web1.client.query(*web1.check(&east, "east").unwrap(), start().instant)
        else {
            panic!()
        };
        let ReceptionStep::Reply(reply) =
            east.reception(&web1).receive(query, &east.ledger(), &east.config)
        else {
            panic!()
        };
        let Ok(Check::Passed(proved)) = web1.client.continue_check(*pending, reply, start()) else {
            panic!()
        };
        assert_eq!(request(proved), Ok(()));
    }

    #[test]
    fn a_pin_holds_through_rollovers_and_for_no_other_region() {
        let mut east = East::new();
        let web1 = Agent::new("web1", east.secret(), &[]);
        east.rotate_now();
        assert!(web1.check(&east, "east").is_ok());

        let mut other = East::new();
        for _ in 0..2 {
            assert!(matches!(
                web1.check(&other, "other"),
                Err(JoinError::Untrusted { mismatch: ParentMismatch::Pin, .. })
            ));
            other.rotate_now();
        }
    }

    #[test]
    fn a_parent_that_needs_what_this_version_lacks_is_not_linked_with() {
        let (mut east, web1, ..) = linked();
        let (attempt, request, _) =
            web1.client.request(*web1.check(&east, "east").unwrap(), &web1.state).unwrap();
        let (Response::Verdict(Ok(mut welcome)), _) = east.answer(&web1, request) else { panic!() };
        welcome.hello.needs = vec![u32::MAX];
        let verdict =
            web1.client.verdict(attempt, Response::Verdict(Ok(welcome)), &web1.state, start().time);
        assert!(matches!(
            verdict,
            Err(JoinError::Untrusted { mismatch: ParentMismatch::NeedsUpgrade(_), .. })
        ));
    }
}
