//! Asking a verified parent for admission, and keeping what it grants.

use std::{sync::Arc, time::Duration};

use tokio::time::timeout;

use super::{
    Approach, JoinError, Route, Transfer,
    patience::{self, no_reply},
};
use crate::{
    config::Config,
    enroll::parent::Registrar,
    gate::{Purpose, Seal},
    identity::{Blob, Holder, HostPort, Identity, Label, Role, Text, Tier},
    store::{Holdings, Parent, Record},
    transport::{Connection, ConnectionError, Dialer, resolve},
    trust::{Bundle, Leaf, ParentChain, ParentMismatch, Statement, TrustError},
    wire::{
        Application, BrokerOffer, Credentials, Hello, MEMBER_FRAME_LIMIT, Request, Response,
        Verdict, Welcome,
    },
};

const NATS_LOOKUP: Duration = Duration::from_secs(2);

pub struct Applicant {
    pub config: Arc<Config>,
    pub holdings: Arc<Holdings>,
    /// A controller's own other side.
    pub registrar: Option<Arc<Registrar>>,
    pub transfer: Transfer,
    pub(super) seal: Option<Seal>,
    default_name: Label,
    instance: u64,
    anonymous: Dialer,
}

/// A connection on which this node has been admitted.
pub struct Linked {
    pub connection: Connection,
    pub address: HostPort,
    pub route: Route,
    pub parent: Identity,
    pub admission: Welcome,
    /// To be kept until the link has brought the rest of the trust.
    pub transfer: Transfer,
}

impl Applicant {
    /// `default_name` is asked for if the settings give none.
    pub fn new(
        config: Arc<Config>,
        holdings: Arc<Holdings>,
        registrar: Option<Arc<Registrar>>,
        default_name: Label,
    ) -> Result<Self, TrustError> {
        let seal =
            config.join_secret().map(|it| Seal::new(it.key.clone(), config.role().joins_on()));
        let anonymous = Dialer::anonymous(&holdings.key)?;
        Ok(Self {
            config,
            holdings,
            registrar,
            transfer: Transfer::default(),
            seal,
            default_name,
            instance: rand::random(),
            anonymous,
        })
    }

    pub fn seal(&self) -> Option<&Seal> {
        self.seal.as_ref()
    }

    pub(super) fn tier(&self) -> Tier {
        self.config.role().joins_on()
    }

    pub(super) fn dialer(&self) -> Dialer {
        self.registrar.as_ref().map_or_else(|| self.anonymous.clone(), |it| it.dialer())
    }

    fn application(&self, record: &Record) -> Application {
        let name = record.name.as_ref().or(self.config.name.as_ref()).unwrap_or(&self.default_name);
        Application {
            hello: Hello::own(),
            name: name.clone(),
            name_is_explicit: self.config.name.is_some(),
            instance: self.instance,
            heartbeat_ms: self.config.heartbeat.as_millis().try_into().unwrap_or(u32::MAX),
            is_controller: self.registrar.is_some(),
            roams: self.config.roam,
        }
    }

    pub async fn apply(&self, approach: Approach) -> Result<Linked, JoinError> {
        let approach = if approach.is_proved { approach } else { self.query(approach).await? };
        let Approach { mut connection, address, chain, uses_secret, route, .. } = approach;
        let (record, exporter) = (self.holdings.record(), connection.exporter);
        let (application, seal) =
            (self.application(&record), self.seal.as_ref().filter(|_| uses_secret));
        let request = match seal {
            Some(seal) => Request::Join(seal.request(Purpose::Join, &exporter, &application)),
            None => Request::Resume {
                application,
                leaf: record.leaf_from(&chain.leaf.identity.region).map(|it| it.der.clone()),
            },
        };
        let exchange = async {
            connection.queue(&request)?;
            let mut uploaded = 0;
            if let Some(authority) = self.registrar.as_ref().map(|it| it.authority()) {
                uploaded = authority.statement().size();
                let statement = authority.statement().signed().clone();
                connection.queue(&Credentials { statement })?;
            }
            connection.set_frame_limit(MEMBER_FRAME_LIMIT);
            patience::verdict(&mut connection, uploaded, &self.transfer).await
        };
        let response = exchange.await.map_err(|fault| no_reply(&address, fault))?;
        let transfer = self.transfer.clone();
        let untrusted = |mismatch| JoinError::Untrusted { address: address.clone(), mismatch };
        let verdict: Verdict = match (response, seal) {
            (Response::Sealed(sealed), Some(seal)) => seal
                .open_reply(Purpose::Join, &exporter, &sealed)
                .ok_or_else(|| untrusted(ParentMismatch::NoProof))?,
            (Response::Denied, Some(_)) => {
                return Err(JoinError::WrongSecret { address, tier: self.tier() });
            }
            (Response::Verdict(verdict), None) => verdict,
            (Response::Verdict(_), Some(_)) => return Err(untrusted(ParentMismatch::NoProof)),
            _ => return Err(no_reply(&address, ConnectionError::OutOfTurn)),
        };
        let refused = |refusal| JoinError::Refused { address: address.clone(), refusal };
        let admission = match verdict {
            Ok(admission) => admission,
            Err(refusal) => {
                self.heed(&chain.leaf.identity.region, &refusal).await;
                return Err(refused(refusal));
            }
        };

        let grant =
            seal.map(|_| self.check_grant(&chain, &admission)).transpose().map_err(untrusted)?;
        if let (Some(registrar), Some((statement, _))) = (&self.registrar, &grant) {
            registrar
                .adopt(statement, chain.leaf.key.id(), Text::new(&address))
                .await
                .map_err(refused)?;
        }
        let parent = chain.leaf.identity;
        self.holdings.update(|record| {
            if let Some((statement, leaf)) = grant {
                self.enter(record, &parent, &address, statement, leaf);
            }
            if self.config.role() == Role::Agent {
                record.name = Some(admission.name.clone());
            }
            if let Some(known) = record.parent_mut(&parent.region) {
                (known.name, known.address) = (parent.name.clone(), address.clone());
                known.learn(admission.advertised.iter().cloned());
            }
        });
        // NATS has connections of its own, which no proxy carries.
        if connection.address.ip().is_unspecified() && admission.broker != BrokerOffer::Builtin {
            match timeout(NATS_LOOKUP, resolve(&address)).await.map(Result::unwrap_or_default) {
                Ok(found) if !found.is_empty() => connection.address = found[0],
                _ => tracing::warn!(
                    "{address} uses NATS, which cannot go through the proxy, and its name does not resolve here; for messages, use the builtin broker there"
                ),
            }
        }
        Ok(Linked { connection, address, route, parent, admission, transfer })
    }

    /// Only a refusal from the node's own, verified parent changes its state.
    pub async fn heed(&self, region: &Label, refusal: &crate::wire::Refusal) {
        if *refusal != crate::wire::Refusal::Revoked {
            return;
        }
        self.holdings
            .update(|record| record.parent_mut(region).map(|parent| parent.has_revoked_us = true));
        // Cut off from the global, a region would never hear of a revocation elsewhere again.
        if let Some(registrar) = &self.registrar
            && let Err(error) = registrar.disown_former_parents().await
        {
            tracing::warn!("could not drop the trust that came from {region}: {error}");
        }
    }

    fn check_grant(
        &self,
        chain: &ParentChain,
        admission: &Welcome,
    ) -> Result<(Statement, Option<Leaf>), ParentMismatch> {
        let signed = admission.statement.clone().ok_or(TrustError::Statement("there is none"))?;
        let statement = Statement::verify(signed, &[])?;
        chain.check_statement(&statement)?;
        if self.config.name.as_ref().is_some_and(|name| *name != admission.name) {
            return Err(TrustError::Profile("it is for another name").into());
        }
        let identity = self.identity_under(&chain.leaf.identity, &admission.name);
        let leaf = admission
            .leaf
            .clone()
            .map(|der| self.check_leaf(der, &identity, &statement))
            .transpose()?;
        Ok((statement, leaf))
    }

    /// What this node is called as a member of `parent`.
    pub fn identity_under(&self, parent: &Identity, name: &Label) -> Identity {
        let holder = self
            .registrar
            .as_ref()
            .map_or(Holder::Agent, |it| Holder::Region(it.charter().identity.region.clone()));
        Identity { holder, name: name.clone(), ..parent.clone() }
    }

    pub fn check_leaf(
        &self,
        der: Blob,
        identity: &Identity,
        issuer: &Statement,
    ) -> Result<Leaf, TrustError> {
        let leaf = Leaf::read(der)?;
        if leaf.identity != *identity || leaf.key != self.holdings.key.public() {
            return Err(TrustError::Profile("it is for another name or key"));
        }
        issuer
            .has_signed(&leaf)
            .then_some(leaf)
            .ok_or_else(|| TrustError::UnknownIssuer(issuer.region.clone()))
    }

    /// Records a new parent, with its trust and the leaf that it gave, as one change.
    fn enter(
        &self,
        record: &mut Record,
        parent: &Identity,
        address: &HostPort,
        statement: Statement,
        leaf: Option<Leaf>,
    ) {
        let (role, region) = (self.config.role(), &parent.region);
        record.role = Some(role);
        record.parents.retain(|other| role == Role::Global && other.region != *region);
        record.parents.push(Parent {
            region: region.clone(),
            root: statement.root(),
            name: parent.name.clone(),
            address: address.clone(),
            advertised: Vec::new(),
            joined_with: self.seal.as_ref().map(Seal::id),
            membership: None,
            has_revoked_us: false,
        });
        match &mut record.bundle {
            Some(bundle) => {
                bundle.merge(vec![statement.into()]);
                if role == Role::Agent {
                    bundle.move_home(region);
                }
            }
            None => record.bundle = Some(Bundle::new(statement, false)),
        }
        match leaf {
            Some(leaf) => record.set_leaf_from(region, leaf),
            // Direct trust: a leaf from before this join is not pinned, so the link makes another.
            None if role == Role::Agent => record.leaf = None,
            None => {}
        }
    }
}
