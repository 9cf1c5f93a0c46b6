//! One CA of a region, with its key. In direct trust it signs no leaf but the listener's.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{CaConfig, Draft, Terms};
use crate::{
    identity::{
        Blob, Domain, Identity, Label, Pattern, PrivateKey, PublicKey, StoredKey, Time, key_as_pem,
    },
    trust::{
        Statement, TrustError,
        profile::{BACKDATE, SigningCa},
    },
    wire::{Anchor, Facts, StatementBody},
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Ca {
    pub number: u64,
    #[serde(with = "key_as_pem")]
    pub key: PrivateKey,
    /// The plain one.
    pub certificate: Blob,
    /// For the region's own names and, if it is granted any, for those too.
    #[serde(default)]
    pub strict: Vec<Blob>,
    /// `None` in direct trust.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub jwt_key: Option<StoredKey>,
    /// What was allowed and granted when these were made. `None` from version 1.
    #[serde(default)]
    names: Option<(Vec<Pattern>, Vec<Pattern>)>,
    pub created_at: Time,
    pub not_after: Time,
    pub issues_from: Time,
    /// The longest lifetime that any of its leaves can have, whatever the setting is now.
    pub longest_leaf: Duration,
    /// What that was before a service raised it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usual_leaf: Option<Duration>,
    /// Until then, leaves of it that the ledger has lost may be valid.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unlisted_until: Option<Time>,
    /// The clock has stepped back from there, and leaves of it that expire before are forgotten.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub forgotten_until: Option<Time>,
}

/// A CA that a restore has missed. Its key is lost, so its CRL cannot change.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct MissedCa {
    pub number: u64,
    pub key: PublicKey,
    pub anchor: Anchor,
    pub strict: Vec<Blob>,
    #[serde(default)]
    pub jwt_key: Option<PublicKey>,
    /// When its last leaf expires.
    pub until: Time,
}

impl Ca {
    pub fn new(
        config: &CaConfig,
        key: PrivateKey,
        number: u64,
        now: Time,
        issues_from: Time,
    ) -> Result<Self, TrustError> {
        let Identity { domain, region, .. } = &config.identity;
        let created_at = now.whole_seconds();
        let not_after = (created_at + config.ca_lifetime).whole_seconds();

        let (issues_from, longest_leaf) =
            (issues_from.whole_seconds(), config.certificate_lifetime);
        let (certificate, strict, names) = Default::default();
        let mut ca = Self {
            number,
            key,
            certificate,
            strict,
            jwt_key: None,
            names,
            created_at,
            not_after,
            issues_from,
            longest_leaf,
            usual_leaf: None,
            unlisted_until: None,
            forgotten_until: None,
        };
        ca.certify(domain, region, &[], &[]).map(|()| ca)
    }

    /// Makes its certificates anew, unless they are for these names.
    pub fn certify(
        &mut self,
        domain: &Domain,
        region: &Label,
        allowed: &[Pattern],
        granted: &[Pattern],
    ) -> Result<(), TrustError> {
        let (signer, from, to) = (
            SigningCa { domain, region, number: self.number, key: &self.key },
            self.created_at,
            self.not_after,
        );
        if self.names.as_ref().is_none_or(|(before, _)| before != allowed) {
            self.certificate = signer.plain(allowed, from, to)?;
        }
        if self.names.as_ref().is_none_or(|(_, before)| before != granted) {
            // The narrow one stays, for nodes that know of a withdrawal before this region does.
            let narrow =
                self.strict.first().cloned().map_or_else(|| signer.strict(&[], from, to), Ok)?;
            let wide =
                (!granted.is_empty()).then(|| signer.strict(granted, from, to)).transpose()?;
            self.strict = [narrow].into_iter().chain(wide).collect();
        }
        self.names = Some((allowed.into(), granted.into()));
        Ok(())
    }

    pub fn signer<'a>(&'a self, body: &'a StatementBody) -> SigningCa<'a> {
        SigningCa {
            domain: &body.domain,
            region: &body.region,
            number: self.number,
            key: &self.key,
        }
    }

    /// Whether a leaf signed now would verify, and last long enough to be of use.
    pub(crate) fn is_usable(&self, now: Time) -> bool {
        (self.created_at - BACKDATE..self.not_after - Duration::from_secs(2)).contains(&now)
    }

    /// Whether a forgotten leaf of it may be valid now, or soon.
    pub(crate) fn may_revive(&self, now: Time) -> bool {
        self.forgotten_until.is_some_and(|until| {
            (self.created_at - BACKDATE - self.longest_leaf..until - BACKDATE).contains(&now)
        })
    }

    pub fn terms(&self, lifetime: Duration, now: Time) -> Terms {
        let terms = Terms::new(self.number, now, lifetime.min(self.longest_leaf));
        Terms { not_after: terms.not_after.min(self.not_after), ..terms }
    }

    /// A CRL that would list the same is kept, so that no program is told of a change.
    pub fn anchor(
        &self,
        draft: &Draft,
        before: Option<&Statement>,
        now: Time,
    ) -> Result<Anchor, TrustError> {
        let listed = |facts: &Facts| -> Vec<_> {
            facts
                .serials
                .iter()
                .filter(|it| it.ca == self.number)
                .map(|it| (it.serial, it.at))
                .collect()
        };
        let revoked = listed(&draft.facts);
        let unchanged = before.filter(|it| it.issued_at <= now && listed(it.facts()) == revoked);
        if let Some(anchor) =
            unchanged.and_then(|it| it.anchors.iter().find(|it| it.certificate == self.certificate))
        {
            return Ok(anchor.clone());
        }
        let crl = self.signer(&draft.body).crl(
            draft.body.generation,
            revoked.into_iter(),
            now,
            self.not_after,
        )?;
        Ok(Anchor { certificate: self.certificate.clone(), crl: Some(crl) })
    }
}
