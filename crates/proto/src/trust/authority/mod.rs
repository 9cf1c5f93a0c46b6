//! A region's signing state, and the rules by which it changes.

use std::{net::IpAddr, time::Duration};

use ca::{Ca, MissedCa};
use serde::{Deserialize, Serialize};

use super::{Statement, TrustError, recovery_key};
use crate::{
    chance,
    identity::{Blob, Holder, HostPort, Identity, Label, PrivateKey, Time, TrustMode},
    trust::{Credential, Leaf},
    wire::{
        self, Anchor, Binding, Entry, FACTS_KIND, Facts, Introduction, Position, RecoveryKey,
        Relation, StatementBody, Succession,
    },
};

mod agings;
mod ca;
#[cfg(test)]
mod crafted;
mod delegations;
mod doubts;
mod issuing;
mod losses;
mod merging;
mod naming;
mod revocations;
mod rollover;
mod root;
mod secrets;

pub use issuing::{Signing, Terms};
pub use losses::{CatchUp, Loss, Shown, Stop};
pub(super) use revocations::KEYS_KEPT;
pub use revocations::MAX_KEYS;

/// What a controller is, and how long what it signs lasts.
#[derive(Clone, Debug)]
pub struct CaConfig {
    pub identity: Identity,
    pub trust: TrustMode,
    pub addresses: Vec<IpAddr>,
    pub certificate_lifetime: Duration,
    pub ca_lifetime: Duration,
}

/// A region's statement with the keys behind it. Changes gather until [`Self::publish`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Authority {
    statement: Statement,
    /// Oldest first. In direct trust there is only the newest.
    cas: Vec<Ca>,
    #[serde(default)]
    missed_cas: Vec<MissedCa>,
    /// In direct trust, the anchors with their keys.
    #[serde(default)]
    own_leaves: Vec<Credential>,
    /// The ledger may have forgotten any leaf that expired before this.
    #[serde(default)]
    horizon: Time,
    #[serde(default)]
    loss: Option<Loss>,
    #[serde(default)]
    catch_up: Option<CatchUp>,
    #[serde(default)]
    stop: Option<Stop>,
    /// The controller that it has stopped for may have renewed a member that is revoked here.
    #[serde(default)]
    rival_lacks_revocations: bool,
    /// When it was last shown a statement that it never made, and does not believe.
    #[serde(default)]
    rival_seen_at: Option<Time>,
    /// When it disowned its CAs while no member was linked that could have shown it a step back.
    #[serde(default)]
    unwitnessed_at: Option<Time>,
    /// When the operator had it leave its global, until it has another.
    #[serde(default)]
    pub(crate) left_at: Option<Time>,
    #[serde(default)]
    is_global: bool,
    /// While it is a top controller.
    #[serde(default)]
    root: Option<root::RootKey>,
    /// When a root went that an organisation's CA had signed.
    #[serde(default)]
    endorsement_lost_at: Option<Time>,
    #[serde(default)]
    granted: Option<naming::Granted>,
    #[serde(skip)]
    draft: Option<Box<Draft>>,
}

/// The next statement.
#[derive(Clone, Debug)]
struct Draft {
    body: StatementBody,
    facts: Facts,
}

impl Draft {
    fn sign(
        mut self,
        cas: &[Ca],
        others: Vec<Anchor>,
        before: Option<&Statement>,
        now: Time,
    ) -> Result<Statement, TrustError> {
        if !now.is_plausible() {
            return Err(TrustError::ClockNotSet(now));
        }
        let newest = cas.last().ok_or(TrustError::Statement("it has no CA"))?;
        (self.body.generation, self.body.issued_at) = (self.body.generation + 1, now);
        self.facts.lifetime_s = cas.iter().map(|ca| ca.longest_leaf.as_secs()).max().unwrap_or(0);
        let own = cas
            .iter()
            .filter(|_| self.body.trust == TrustMode::RegionalCa)
            .map(|ca| ca.anchor(&self, before, now));
        self.body.anchors = others.into_iter().map(Ok).chain(own).collect::<Result<_, _>>()?;
        self.body.entries =
            vec![Entry { kind: FACTS_KIND, value: wire::encode(&self.facts).into() }];
        Statement::sign(self.body, &newest.key)
    }
}

fn anchor_of(own: &Credential) -> Anchor {
    Anchor { certificate: own.leaf.der.clone(), crl: None }
}

impl Authority {
    /// Starts a new region.
    pub fn found(config: &CaConfig, now: Time) -> Result<Self, TrustError> {
        let Identity { region, domain, .. } = config.identity.clone();
        let cas = vec![Ca::new(config, PrivateKey::generate()?, 0, now, now)?];
        let own_leaves = Vec::from_iter(
            (config.trust == TrustMode::Direct)
                .then(|| issuing::direct_leaf(config, now))
                .transpose()?,
        );
        let body = StatementBody {
            domain,
            region,
            trust: config.trust,
            generation: 0,
            issued_at: now,
            lineage: vec![Succession {
                key: cas[0].key.public(),
                endorsement: Blob::default(),
                recovery: None,
            }],
            anchors: Vec::new(),
            renew_below: 0,
            revoked: Default::default(),
            introductions: Default::default(),
            entries: Vec::new(),
        };
        let statement = Draft {
            body,
            facts: Facts {
                strict: cas[0]
                    .strict
                    .iter()
                    .filter(|_| config.trust == TrustMode::RegionalCa)
                    .cloned()
                    .collect(),
                ..Facts::default()
            },
        }
        .sign(&cas, own_leaves.iter().map(anchor_of).collect(), None, now)?;
        let (missed_cas, horizon, loss, catch_up, stop, draft) = Default::default();
        Ok(Self {
            statement,
            cas,
            missed_cas,
            own_leaves,
            horizon,
            loss,
            catch_up,
            stop,
            rival_lacks_revocations: false,
            rival_seen_at: None,
            unwitnessed_at: None,
            left_at: None,
            is_global: false,
            root: None,
            granted: None,
            endorsement_lost_at: None,
            draft,
        })
    }

    /// The settings that it last signed under, for a controller that is not running.
    pub(crate) fn last_config(&self, name: Label) -> CaConfig {
        let StatementBody { domain, region, trust, anchors, .. } = &*self.statement;
        let own_leaf =
            || Leaf::read(anchors.last()?.certificate.clone()).ok().map(|it| it.lifetime());
        let certificate_lifetime = self
            .cas
            .last()
            .map(|ca| ca.usual_leaf.unwrap_or(ca.longest_leaf))
            .or_else(own_leaf)
            .unwrap_or_default();
        CaConfig {
            identity: Identity {
                holder: Holder::Controller,
                name,
                region: region.clone(),
                domain: domain.clone(),
            },
            trust: *trust,
            addresses: Vec::new(),
            certificate_lifetime,
            ca_lifetime: self
                .cas
                .last()
                .map_or(certificate_lifetime, |ca| ca.not_after.since(ca.created_at)),
        }
    }

    /// Brings up to date what version 1 has left. In direct trust that signed with the node's
    /// `key`, which other programs could read, so it is replaced.
    pub(crate) fn upgrade(
        &mut self,
        config: &CaConfig,
        key: &PrivateKey,
        now: Time,
    ) -> Result<(), TrustError> {
        self.edit();
        if self.cas.is_empty() {
            self.cas.push(Ca::new(config, key.clone(), 0, now, now)?);
            self.rotate(config, true, now)?;
        }
        Ok(())
    }

    fn edit(&mut self) -> &mut Draft {
        let statement = &self.statement;
        self.draft.get_or_insert_with(|| {
            Draft { body: (**statement).clone(), facts: statement.facts().clone() }.into()
        })
    }

    /// Has the next [`Self::publish`] sign a statement, though nothing has changed.
    pub fn touch(&mut self) {
        self.edit();
    }

    pub(crate) fn has_changes(&self) -> bool {
        self.draft.is_some()
    }

    /// Signs what has changed, at this count of the ledger's run.
    pub fn publish(&mut self, run: u64, count: u64, now: Time) -> Result<(), TrustError> {
        if self.draft.is_some() {
            self.tidy_revocations();
            self.certify_cas()?;
            self.tend_root(now)?;
        }
        let Some(mut draft) = self.draft.take() else { return Ok(()) };
        draft.facts.position = Position { run, count, ..draft.facts.position };
        let missed = self.missed_cas.iter().map(|it| it.anchor.clone());
        let others = missed.chain(self.own_leaves.iter().map(anchor_of)).collect();
        self.statement = draft.sign(&self.cas, others, Some(&self.statement), now)?;
        Ok(())
    }

    /// The last that was published.
    pub fn statement(&self) -> &Statement {
        &self.statement
    }

    /// With the changes that are not published yet, as are [`Self::facts`].
    pub fn body(&self) -> &StatementBody {
        self.draft.as_ref().map_or(&self.statement, |it| &it.body)
    }

    pub fn facts(&self) -> &Facts {
        self.draft.as_ref().map_or(self.statement.facts(), |it| &it.facts)
    }

    pub fn newest_ca(&self) -> u64 {
        self.cas.last().map_or(0, |ca| ca.number)
    }

    /// When the newest CA expires. `None` in direct trust.
    pub fn ca_not_after(&self) -> Option<Time> {
        self.cas
            .last()
            .filter(|_| self.statement.trust == TrustMode::RegionalCa)
            .map(|ca| ca.not_after)
    }

    /// Binds a region's name to a lineage, or with `None` lets go of it.
    pub fn introduce(
        &mut self,
        name: &Label,
        introduction: Option<Introduction>,
        dialled: Option<(Label, HostPort)>,
        now: Time,
    ) {
        self.bind(Binding { dialled, ..self.next_binding(name, now) }, introduction);
    }

    /// Lets go of the name of a region that waits for `approve`.
    pub(crate) fn hold_region(&mut self, name: &Label, now: Time) {
        self.bind(Binding { is_held: true, ..self.next_binding(name, now) }, None);
    }

    fn next_binding(&self, name: &Label, now: Time) -> Binding {
        let before = self.facts().binding(name).map_or(Time::default(), |it| it.since);
        let since = now.max(before + Duration::from_millis(1));
        Binding { name: name.clone(), since, dialled: None, is_held: false }
    }

    pub(crate) fn bind(&mut self, binding: Binding, introduction: Option<Introduction>) {
        let Draft { body, facts } = self.edit();
        match introduction {
            Some(introduction) => body.introductions.insert(binding.name.clone(), introduction),
            None => body.introductions.remove(&binding.name),
        };
        facts.bindings.retain(|it| it.name != binding.name);
        facts.bindings.push(binding);
    }

    /// The regions that this one has admitted or peers with, withdrawn ones included.
    pub fn introduction(&self, name: &Label) -> Option<Introduction> {
        self.body().introductions.get(name).copied().filter(|it| it.relation != Relation::Parent)
    }

    /// Ends every link, so that the ledger decides about each member again.
    pub(crate) fn recheck_members(&mut self) {
        // A ledger that has stepped back must not come upon a number that a link has seen.
        self.edit().facts.recheck = chance::pick::<u32>().into();
    }

    pub(crate) fn set_needs_backup(&mut self, needs_backup: bool) {
        self.edit().facts.needs_backup = needs_backup;
    }

    /// Makes `key` the last recovery key.
    pub fn register_recovery_key(&mut self, key: RecoveryKey) -> Result<(), TrustError> {
        if self.facts().recovery.keys.last().is_none_or(|last| *last != key) {
            let facts = &mut self.edit().facts;
            facts.recovery.keys.push(key);
            facts.needs_backup = false;
        }
        self.back_recovery_key()
    }

    /// Has the newest CA sign for the last recovery key.
    fn back_recovery_key(&mut self) -> Result<(), TrustError> {
        let recovery = &self.facts().recovery;
        let Some((ca, key)) = self.cas.last().zip(recovery.keys.last().map(|it| it.key.id()))
        else {
            return Ok(());
        };
        if !recovery.backings.iter().any(|it| it.ca == ca.key.public() && it.recovery_key == key) {
            let backing = recovery_key::back(self.statement.identity(), &ca.key, key)?;
            self.edit().facts.recovery.backings.push(backing);
        }
        Ok(())
    }
}
