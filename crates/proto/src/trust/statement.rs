//! A region's statement, once its signature, lineage and anchors have been checked.

use std::{ops::Deref, sync::Arc};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Issuer, Leaf, TrustError, inspect::CaCertificate, lineage};
use crate::{
    identity::{Holder, KeyId, PrivateKey, PublicKey, TrustMode},
    wire::{Anchor, FIRST_CRITICAL_KIND, SignedStatement, StatementBody, Succession},
};

const MAX_ANCHORS: usize = 32;
/// Room for about 300,000 revoked keys.
const MAX_BYTES: usize = 8 * 1024 * 1024;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "Arc<SignedStatement>", into = "Arc<SignedStatement>")]
pub struct Statement {
    signed: Arc<SignedStatement>,
    digest: [u8; 32],
    size: usize,
    root: KeyId,
    newest: PublicKey,
    /// The number of the CA in each anchor.
    ca_numbers: Vec<u32>,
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
                "it is over 8 MiB, or does not have 1 to 32 anchors",
            ));
        }
        if !last.key.signed(&transcript, &signed.signature) {
            return Err(TrustError::Statement("it is not signed by its newest CA"));
        }
        lineage::verify(&body.domain, &body.region, &body.lineage, known)?;
        if body.entries.iter().any(|entry| entry.kind >= FIRST_CRITICAL_KIND) {
            return Err(TrustError::NeedsUpgrade);
        }

        let mut anchors = body.anchors.iter();
        let ca_numbers = match body.trust {
            TrustMode::RegionalCa => {
                anchors.map(|it| check_ca(body, it)).collect::<Result<_, _>>()?
            }
            TrustMode::Direct => {
                anchors.try_for_each(|it| check_direct(body, it)).map(|()| Vec::new())?
            }
        };
        let (root, newest) = (first.key.id(), last.key);
        Ok(Self {
            size: transcript.len(),
            digest: Sha256::digest(transcript).into(),
            root,
            newest,
            ca_numbers,
            signed,
        })
    }

    pub fn signed(&self) -> &Arc<SignedStatement> {
        &self.signed
    }

    pub fn digest(&self) -> &[u8] {
        &self.digest
    }

    /// About as many bytes as it takes on the wire.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The first key of the lineage. With the name, it says which region this is.
    pub fn root(&self) -> KeyId {
        self.root
    }

    pub fn newest_key(&self) -> PublicKey {
        self.newest
    }

    /// Whether the CA with this number is still an anchor.
    pub(crate) fn lists_ca(&self, number: u32) -> bool {
        self.ca_numbers.contains(&number)
    }

    /// Whether any key of this lineage signed the leaf, whatever the dates.
    pub fn has_signed(&self, leaf: &Leaf) -> bool {
        let signer = match (leaf.issuer, self.trust) {
            (Issuer::Ca(number), TrustMode::RegionalCa) => {
                self.lineage.get(number as usize).map(|it| it.key)
            }
            (Issuer::Itself, TrustMode::Direct) => Some(self.newest).filter(|key| *key == leaf.key),
            _ => None,
        };
        leaf.identity.region == self.region
            && leaf.identity.domain == self.domain
            && signer.is_some_and(|key| leaf.is_signed_by(key))
    }

    /// Whether the holder of this leaf should replace it before its time.
    pub fn disowns(&self, leaf: &Leaf) -> bool {
        matches!(leaf.issuer, Issuer::Ca(number) if number < self.renew_below || !self.lists_ca(number))
    }
}

/// Statements of one region are ordered by CA number, then generation.
pub(super) fn order(body: &StatementBody) -> (usize, u64) {
    (body.lineage.len(), body.generation)
}

fn check_ca(body: &StatementBody, anchor: &Anchor) -> Result<u32, TrustError> {
    let crl = anchor.crl.as_deref().ok_or(TrustError::Statement("a CA has no CRL"))?;
    let ca = CaCertificate::read(&anchor.certificate, Some(crl), &body.domain, &body.region)?;
    let in_lineage = body.lineage.get(ca.number as usize).is_some_and(|it| it.key == ca.key);
    in_lineage.then_some(ca.number).ok_or(TrustError::Statement("a CA is not in its lineage"))
}

fn check_direct(body: &StatementBody, anchor: &Anchor) -> Result<(), TrustError> {
    let leaf = Leaf::read(anchor.certificate.clone())?;
    let is_own = matches!(&body.lineage[..], [only] if only.key == leaf.key)
        && anchor.crl.is_none()
        && leaf.is_self_signed()
        && leaf.identity.holder == Holder::Controller
        && leaf.identity.region == body.region
        && leaf.identity.domain == body.domain;
    is_own.then_some(()).ok_or(TrustError::Statement("an anchor is not its controller's leaf"))
}

impl PartialEq for Statement {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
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
