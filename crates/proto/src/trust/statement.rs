//! A region's statement, once its signature, lineage and anchors have been checked.

use std::{borrow::Cow, ops::Deref, sync::Arc};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{
    Issuer, Leaf, Serial, TrustError,
    inspect::{self, CaCertificate, Form},
    lineage, root,
};
use crate::{
    identity::{Blob, Holder, KeyId, Label, Pattern, PrivateKey, PublicKey, Time, TrustMode},
    wire::{
        self, Ancestry, Anchor, DelegatedCa, FACTS_KIND, FIRST_CRITICAL_KIND, Facts, Fingerprint,
        Introduction, Position, Rank, RegionIdentity, Relation, RevokedSerial, SignedStatement,
        StatementBody, Succession,
    },
};

/// Of services, and of permits: the live and the ended, with room for those of lost history.
const MAX_NAMED: usize = 8000;
pub(super) const MAX_REVOKED_NAMES: usize = 10_000;

const MAX_ANCHORS: usize = 64;
/// Room for the longest lineage and the most revocations together.
pub(super) const MAX_BYTES: usize = 16 * 1024 * 1024;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "Arc<SignedStatement>", into = "Arc<SignedStatement>")]
pub struct Statement {
    signed: Arc<SignedStatement>,
    read: Arc<Read>,
}

/// What is worked out once.
#[derive(Debug)]
struct Read {
    digest: [u8; 32],
    size: usize,
    root: KeyId,
    newest: PublicKey,
    rank: Rank,
    /// Where in the lineage the last restore or hurried rotation is.
    fresh_start: usize,
    /// Of each anchor, with its key's id.
    cas: Vec<(CaCertificate, KeyId)>,
    /// Of each in [`Facts::strict`].
    strict: Vec<CaCertificate>,
    root_key: Option<PublicKey>,
    facts: Facts,
    /// Both in order, to be searched.
    keys: Vec<(KeyId, Time)>,
    serials: Vec<Serial>,
}

impl Statement {
    pub fn sign(body: StatementBody, key: &PrivateKey) -> Result<Self, TrustError> {
        let signature = key.sign(&body.transcript())?;
        let signed = Arc::new(SignedStatement { body, signature });
        Self::verify(signed.clone(), &signed.body.lineage)
    }

    /// `known` is a lineage of the same region whose endorsements need no second check.
    pub fn verify(signed: Arc<SignedStatement>, known: &[Succession]) -> Result<Self, TrustError> {
        let body = &signed.body;
        let (Some(first), Some(last)) = (body.lineage.first(), body.lineage.last()) else {
            return Err(TrustError::Statement("its lineage is empty"));
        };
        let transcript = body.transcript();
        if transcript.len() > MAX_BYTES || !(1..=MAX_ANCHORS).contains(&body.anchors.len()) {
            return Err(TrustError::Statement(
                "it is over 16 MiB, or does not have 1 to 64 anchors",
            ));
        }
        if !last.key.signed(&transcript, &signed.signature) {
            return Err(TrustError::Statement("it is not signed by its newest CA"));
        }
        let facts = body
            .entries
            .iter()
            .find(|it| it.kind == FACTS_KIND)
            .map(|it| wire::decode::<Facts>(&it.value));
        let facts =
            facts.transpose().map_err(|_| TrustError::Statement("its facts are malformed"))?;
        let recovery = facts.as_ref().map(|it| Cow::Borrowed(&it.recovery)).unwrap_or_default();
        lineage::verify(&body.domain, &body.region, &body.lineage, &recovery, known)?;
        if body.entries.iter().any(|entry| entry.kind >= FIRST_CRITICAL_KIND) {
            return Err(TrustError::NeedsUpgrade);
        }
        let mut anchors = body.anchors.iter();
        let cas: Vec<_> = match body.trust {
            TrustMode::RegionalCa => {
                anchors.map(|it| check_ca(body, it)).collect::<Result<_, _>>()?
            }
            TrustMode::Direct => {
                anchors.try_for_each(|it| check_direct(body, it)).map(|()| Vec::new())?
            }
        };
        if facts.is_none() && cas.iter().any(|it| !it.patterns.is_empty()) {
            return Err(TrustError::Statement("it is of version 1, and has further names"));
        }
        let facts = facts.unwrap_or_else(|| facts_of_version_1(body, &cas));
        let strict = check_strict(body, &facts, &cas)?;
        let root_key = facts
            .root
            .as_ref()
            .map(|it| root::check(it, &body.domain, &body.region))
            .transpose()?;
        if facts.naming.permits.len().max(facts.naming.services.len()) > MAX_NAMED
            || facts.names.len() > MAX_REVOKED_NAMES
        {
            return Err(TrustError::Statement("it has too many services or names"));
        }
        // A second entry could hide the first from one reader and not from another.
        if !sorted(facts.names.iter().map(|it| &it.name)).is_sorted_by(|a, b| a < b) {
            return Err(TrustError::Statement("it revokes a name twice"));
        }
        if facts.naming.permits.iter().any(|it| it.pattern.overlaps(body.domain.as_str())) {
            return Err(TrustError::Statement("it permits a name of the mesh's own domain"));
        }
        let is_fresh_start = |it: &Succession| {
            it.recovery.is_some()
                || facts.believed_from.is_some_and(|first| first.key == it.key.id())
        };
        let read = Read {
            strict,
            root_key,
            size: transcript.len(),
            digest: Sha256::digest(transcript).into(),
            root: first.key.id(),
            newest: last.key,
            rank: lineage::rank(&body.lineage),
            fresh_start: body.lineage.iter().rposition(is_fresh_start).unwrap_or(0),
            cas: cas.into_iter().map(|ca| (ca.clone(), ca.key.id())).collect(),
            keys: sorted(facts.keys.iter().map(|it| (it.key, it.at))),
            serials: sorted(facts.serials.iter().map(|it| it.serial)),
            facts,
        };
        Ok(Self { read: read.into(), signed })
    }

    pub fn signed(&self) -> &Arc<SignedStatement> {
        &self.signed
    }

    pub fn facts(&self) -> &Facts {
        &self.read.facts
    }

    pub fn is_version_1(&self) -> bool {
        self.entries.iter().all(|it| it.kind != FACTS_KIND)
    }

    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint(std::array::from_fn(|i| self.read.digest[i]))
    }

    /// About as many bytes as it takes on the wire.
    pub fn size(&self) -> usize {
        self.read.size
    }

    /// The first key of the lineage. With the name, it says which region this is.
    pub fn root(&self) -> KeyId {
        self.read.root
    }

    pub fn identity(&self) -> RegionIdentity<'_> {
        RegionIdentity { domain: &self.domain, region: &self.region, root: self.root() }
    }

    pub fn newest_key(&self) -> PublicKey {
        self.read.newest
    }

    pub fn rank(&self) -> Rank {
        self.read.rank
    }

    /// Statements of one region are ordered by this.
    pub fn order(&self) -> (Rank, u64) {
        (self.rank(), self.generation)
    }

    pub fn ancestry(&self) -> Ancestry {
        Ancestry { lineage: self.lineage.clone(), recovery: self.facts().recovery.clone() }
    }

    /// The CA of the last restore or hurried rotation, or else the first. Whatever a controller
    /// held before it may be in other hands.
    pub fn fresh_start(&self) -> PublicKey {
        self.lineage[self.read.fresh_start].key
    }

    /// Whether this CA is [`Self::fresh_start`] or a successor.
    pub fn is_since_fresh_start(&self, ca: PublicKey) -> bool {
        self.lineage[self.read.fresh_start..].iter().any(|it| it.key == ca)
    }

    /// Whether the key or root is revoked, as far as that has not aged out.
    pub fn has_revoked(&self, key: KeyId) -> bool {
        self.revoked.contains(&key) || self.listed_since(key).is_some()
    }

    /// The date by which a revoked key ages out.
    pub(crate) fn listed_since(&self, key: KeyId) -> Option<Time> {
        let keys = &self.read.keys;
        let (last, at) = keys[..keys.partition_point(|(it, _)| *it <= key)].last()?;
        (*last == key).then_some(*at)
    }

    pub fn lists_serial(&self, serial: Serial) -> bool {
        self.read.serials.binary_search(&serial).is_ok()
    }

    /// The number and key of each anchor, in their order. Empty in direct trust.
    pub fn cas(&self) -> impl Iterator<Item = (u64, PublicKey)> {
        self.read.cas.iter().map(|(ca, _)| (ca.number, ca.key))
    }

    /// The certificates of this CA that are for other regions.
    pub(super) fn strict_of(&self, ca: PublicKey) -> impl Iterator<Item = (&Blob, &[Pattern])> {
        self.facts()
            .strict
            .iter()
            .zip(&self.read.strict)
            .filter(move |(_, it)| it.key == ca)
            .map(|(der, it)| (der, &it.patterns[..]))
    }

    pub(super) fn delegated_cas(&self) -> impl Iterator<Item = DelegatedCa> {
        self.read.cas.iter().map(|(ca, _)| DelegatedCa {
            region: self.region.clone(),
            lineage: self.root(),
            number: ca.number,
            key: ca.key,
            not_after: ca.not_after,
        })
    }

    /// The key of [`Facts::root`].
    pub fn root_key(&self) -> Option<PublicKey> {
        self.read.root_key
    }

    /// Such as `east.mesh.internal`.
    pub fn dns_name(&self) -> String {
        format!("{}.{}", self.region, self.domain)
    }

    fn named_issuer(&self, leaf: &Leaf) -> Option<PublicKey> {
        let is_named = |(ca, id): &&(CaCertificate, KeyId)| {
            leaf.issuer == Issuer::Ca(ca.number) && leaf.issuer_key == Some(*id)
        };
        self.read.cas.iter().find(is_named).map(|(ca, _)| ca.key)
    }

    /// Whether an anchor has signed the leaf or, in direct trust, is that leaf. Dates play no part.
    pub fn has_signed(&self, leaf: &Leaf) -> bool {
        let is_signed = match leaf.issuer {
            Issuer::Ca(_) => self.named_issuer(leaf).is_some_and(|key| leaf.is_signed_by(key)),
            Issuer::Itself => self.anchors.iter().any(|it| it.certificate == leaf.der),
        };
        is_signed && leaf.identity.region == self.region && leaf.identity.domain == self.domain
    }

    /// Whether the holder of this leaf should replace it before its time.
    pub fn disowns(&self, leaf: &Leaf) -> bool {
        matches!(leaf.issuer, Issuer::Ca(number) if number < self.renew_below || self.named_issuer(leaf).is_none() || self.lists_serial(leaf.serial))
    }

    /// Whether the CA is in its lineage, or in one that a restore has missed.
    pub fn has_had_ca(&self, ca: KeyId) -> bool {
        lineage::contains(&self.lineage, ca)
            || self.facts().recovery.backings.iter().any(|it| it.ca.id() == ca)
    }

    /// The global that this region says it belongs to.
    pub fn parent(&self) -> Option<&Label> {
        self.introductions
            .iter()
            .find(|(_, it)| it.relation == Relation::Parent)
            .map(|(name, _)| name)
    }

    /// The regions that it vouches for and has not withdrawn.
    pub fn introduced(&self) -> impl Iterator<Item = (&Label, &Introduction)> {
        self.introductions.iter().filter(|(_, it)| !self.revoked.contains(&it.root))
    }

    pub fn introduces(&self, name: &Label, root: KeyId) -> bool {
        self.introductions.get(name).is_some_and(|it| it.root == root)
            && !self.revoked.contains(&root)
    }
}

fn sorted<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut items: Vec<_> = items.collect();
    items.sort_unstable();
    items
}

/// It counts as one run, and has its serials only in its CRLs.
fn facts_of_version_1(body: &StatementBody, cas: &[CaCertificate]) -> Facts {
    let listed = |(anchor, ca): (&Anchor, &CaCertificate)| {
        let (number, not_after) = (ca.number, ca.not_after);
        let serials = inspect::serials_in(anchor.crl.as_deref().unwrap_or_default());
        serials.into_iter().map(move |(serial, at)| RevokedSerial {
            serial,
            ca: number,
            at,
            not_after,
        })
    };
    Facts {
        position: Position { count: body.generation, ..Position::default() },
        serials: body.anchors.iter().zip(cas).flat_map(listed).collect(),
        ..Facts::default()
    }
}

/// It need not be in the lineage: a restored region keeps the CAs that it missed for a while.
fn check_ca(body: &StatementBody, anchor: &Anchor) -> Result<CaCertificate, TrustError> {
    let crl = anchor.crl.as_deref().ok_or(TrustError::Statement("a CA has no CRL"))?;
    CaCertificate::read(&anchor.certificate, Form::Plain, Some(crl), &body.domain, &body.region)
}

fn check_strict(
    body: &StatementBody,
    facts: &Facts,
    cas: &[CaCertificate],
) -> Result<Vec<CaCertificate>, TrustError> {
    let fault = TrustError::Statement("a strict certificate is not one of two for a CA of it");
    if facts.jwt_keys.len() > cas.len() {
        return Err(TrustError::Statement("it has more keys for tokens than CAs"));
    }
    if facts.strict.len() > 2 * cas.len() {
        return Err(fault);
    }
    let read = |der: &Blob| {
        let own = CaCertificate::read(der, Form::Strict, None, &body.domain, &body.region)?;
        cas.iter()
            .any(|ca| (ca.number, ca.key) == (own.number, own.key))
            .then_some(own)
            .ok_or(fault.clone())
    };
    facts.strict.iter().map(read).collect()
}

fn check_direct(body: &StatementBody, anchor: &Anchor) -> Result<(), TrustError> {
    let leaf = Leaf::read(anchor.certificate.clone())?;
    let is_own = anchor.crl.is_none()
        && leaf.is_self_signed()
        && leaf.identity.holder == Holder::Controller
        && leaf.identity.region == body.region
        && leaf.identity.domain == body.domain;
    is_own.then_some(()).ok_or(TrustError::Statement("an anchor is not its controller's leaf"))
}

impl PartialEq for Statement {
    fn eq(&self, other: &Self) -> bool {
        self.read.digest == other.read.digest
    }
}

impl Deref for Statement {
    type Target = StatementBody;

    fn deref(&self) -> &StatementBody {
        &self.signed.body
    }
}

impl TryFrom<Arc<SignedStatement>> for Statement {
    type Error = TrustError;

    fn try_from(signed: Arc<SignedStatement>) -> Result<Self, TrustError> {
        Self::verify(signed, &[])
    }
}

impl From<Statement> for Arc<SignedStatement> {
    fn from(statement: Statement) -> Self {
        statement.signed
    }
}
