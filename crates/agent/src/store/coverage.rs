//! What the certificate files say, in a form that tells an urgent change from one that can wait.

use std::collections::BTreeMap;

use meshjoin_proto::{
    identity::{Blob, KeyId, Label, TrustMode},
    state::StoredState,
    trust::{Leaf, Pins, Statement},
    wire::Facts,
};
use x509_parser::prelude::{CertificateRevocationList, FromDer};

#[derive(Default, PartialEq)]
pub struct Coverage {
    leaf: Option<Leaf>,
    has_delegation: bool,
    regions: BTreeMap<Label, Statement>,
    pins: BTreeMap<KeyId, Vec<Blob>>,
}

impl Coverage {
    pub fn of(record: &StoredState, pins: &Pins) -> Self {
        let statements = record.bundle.iter().flat_map(|it| it.trusted()).map(|it| &it.statement);
        Self {
            leaf: record.leaf.clone(),
            has_delegation: record
                .bundle
                .as_ref()
                .zip(record.leaf.as_ref())
                .is_some_and(|(bundle, leaf)| bundle.chain(leaf).delegation.is_some()),
            regions: statements.map(|it| (it.region.clone(), it.clone())).collect(),
            pins: pins.iter().map(|(key, leaves)| (key, leaves.to_vec())).collect(),
        }
    }

    /// Whether a program that goes on with the files of `before` accepts nobody whom it should
    /// refuse, and loses nobody whom it knew.
    pub(crate) fn only_adds_to(&self, before: &Self) -> bool {
        let is_extended = |(name, old)| self.regions.get(name).is_some_and(|new| extends(new, old));
        self != before
            && self.leaf == before.leaf
            && self.has_delegation == before.has_delegation
            && before.regions.iter().all(is_extended)
            && before.pins.iter().all(|(key, leaves)| self.pins.get(key) == Some(leaves))
    }
}

fn extends(new: &Statement, old: &Statement) -> bool {
    // In direct trust an anchor is a leaf, which its holder is about to use.
    let may_grow = new.trust == TrustMode::RegionalCa;
    let keeps_anchors = || {
        (may_grow || new.anchors.len() == old.anchors.len())
            && old.anchors.iter().all(|old| {
                let same = new.anchors.iter().find(|it| it.certificate == old.certificate);
                same.is_some_and(|new| listed(new.crl.as_ref()) == listed(old.crl.as_ref()))
            })
    };
    // A CRL that was signed by a clock that ran ahead is not valid yet.
    new == old
        || (new.revoked == old.revoked
            && new.facts().keys == old.facts().keys
            && new.renew_below == old.renew_below
            && keeps_names(new.facts(), old.facts())
            && new.issued_at >= old.issued_at
            && keeps_anchors())
}

/// A delegation that is merely renewed can wait.
fn keeps_names(new: &Facts, old: &Facts) -> bool {
    let root = |it: &Facts| {
        it.root.as_ref().map(|it| (it.certificate.clone(), it.crl.clone(), it.endorsed_at()))
    };
    new.naming.permits == old.naming.permits
        && root(new) == root(old)
        && old.strict.iter().all(|it| new.strict.contains(it))
}

fn listed(crl: Option<&Blob>) -> Option<Vec<Vec<u8>>> {
    let (_, crl) = CertificateRevocationList::from_der(crl?).ok()?;
    Some(crl.iter_revoked_certificates().map(|it| it.raw_serial().to_vec()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn in_direct_trust_a_members_next_leaf_is_not_held_back() {
        let coverage = |pinned: &[(u8, &[&[u8]])]| {
            let mut pins = Pins::default();
            for (key, leaves) in pinned {
                pins.set(KeyId([*key; 20]), leaves.iter().map(|it| (*it).into()).collect());
            }
            Coverage::of(&Default::default(), &pins)
        };
        let before = coverage(&[(1, &[b"old"])]);
        assert!(coverage(&[(1, &[b"old"]), (2, &[b"newcomer"])]).only_adds_to(&before));
        assert!(!coverage(&[(1, &[b"old", b"next"])]).only_adds_to(&before));
        assert!(!coverage(&[]).only_adds_to(&before));
    }
}
