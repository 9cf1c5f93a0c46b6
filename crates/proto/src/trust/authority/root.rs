//! A top controller's root: when it is made and replaced, and what an organisation has signed for it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Authority, Draft};
use crate::{
    identity::{Blob, KeyId, Pattern, PrivateKey, Time, TrustMode, key_as_pem},
    trust::{ChainError, Statement, TrustError, endorsement, profile::BACKDATE, root::SigningRoot},
    wire::{Endorsement, Relation, StatementBody},
};

/// Its certificate is made anew, with the same key, when a third of this is left.
const LIFETIME: Duration = Duration::from_secs(30 * 365 * 24 * 3600);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct RootKey {
    #[serde(with = "key_as_pem")]
    pub key: PrivateKey,
    /// The CA before which nothing was believed when it was made. With a later one, it may be stolen too.
    made_after: Option<KeyId>,
    pub created_at: Time,
    not_after: Time,
    /// What its certificate is confined to.
    names: (String, Vec<Pattern>),
    crl_at: Time,
}

impl RootKey {
    pub fn signer<'a>(&'a self, body: &'a StatementBody) -> SigningRoot<'a> {
        SigningRoot { domain: &body.domain, region: &body.region, key: &self.key }
    }
}

impl Authority {
    /// A global's root is for the whole domain.
    pub(crate) fn set_global(&mut self, is_global: bool) {
        if std::mem::replace(&mut self.is_global, is_global) != is_global {
            self.edit();
        }
    }

    pub(super) fn is_root_due(&self, now: Time) -> bool {
        self.root
            .as_ref()
            .is_some_and(|it| it.crl_at > now + BACKDATE / 5 || !self.own_duties(now).is_empty())
    }

    pub fn endorsement_lost_at(&self) -> Option<Time> {
        self.endorsement_lost_at
    }

    pub(super) fn tend_root(&mut self, now: Time) -> Result<(), TrustError> {
        let before = self.root.as_ref().map(|it| it.key.public());
        self.renew_root(now)?;
        if before.is_some() && before != self.root.as_ref().map(|it| it.key.public()) {
            tracing::warn!(
                "the root has changed; software that has a copy of it needs `meshjoin root show` again"
            );
            if self.statement.facts().root.as_ref().is_some_and(|it| it.endorsement.is_some()) {
                self.endorsement_lost_at = Some(now);
            }
        }
        Ok(())
    }

    fn renew_root(&mut self, now: Time) -> Result<(), TrustError> {
        let (is_global, own_name, before) =
            (self.is_global, self.statement.dns_name(), self.root.take());
        let Draft { body, facts } = self.edit();
        if body.trust == TrustMode::Direct
            || body.introductions.values().any(|it| it.relation == Relation::Parent)
        {
            facts.root = None;
            return Ok(());
        }
        let made_after = facts.believed_from.map(|it| it.key);
        let mut key = match before.filter(|it| it.made_after == made_after) {
            Some(key) => key,
            None => {
                facts.root = None;
                let (not_after, names, crl_at) = Default::default();
                RootKey {
                    key: PrivateKey::generate()?,
                    made_after,
                    created_at: now.whole_seconds(),
                    not_after,
                    names,
                    crl_at,
                }
            }
        };
        let names = (
            if is_global { body.domain.to_string() } else { own_name },
            facts.naming.patterns(|_| true),
        );
        let root = facts.root.get_or_insert_default();
        if names != key.names || now + LIFETIME / 3 > key.not_after {
            (key.names, key.not_after) = (names, (now + LIFETIME).whole_seconds());
            (root.certificate, root.crl) = (
                key.signer(body).certificate(&key.names.0, &key.names.1, key.not_after)?,
                Blob::default(),
            );
        }
        let listed = self.statement.facts().root.as_ref().map(|it| key.revoked_serials(it));
        self.root = Some(key);
        self.tend_delegations(now)?;
        let (Some(key), Some(Draft { body, facts })) = (&mut self.root, self.draft.as_deref_mut())
        else {
            return Ok(());
        };
        let root = facts.root.get_or_insert_default();
        let revoked = key.revoked_serials(root);
        // One that would list the same is kept, so that no program is told of a change.
        if root.crl.is_empty() || key.crl_at > now || listed.as_ref() != Some(&revoked) {
            (root.crl, key.crl_at) = (
                key.signer(body).crl(
                    body.generation + 1,
                    revoked.into_iter(),
                    now,
                    key.not_after,
                )?,
                now,
            );
        }
        Ok(())
    }

    /// A signing request for the root's key. `None` unless this is a top controller.
    pub fn root_request(&self) -> Option<Result<Blob, TrustError>> {
        self.root.as_ref().map(|it| it.signer(&self.statement).request(&it.names.0, &it.names.1))
    }

    /// What `file` holds for the root, and what the operator should know about that. `None` unless this is a top controller.
    pub(crate) fn check_endorsement(
        &self,
        file: &[u8],
        now: Time,
    ) -> Option<Result<(Endorsement, Vec<String>), ChainError>> {
        let (key, root) = self.root.as_ref().zip(self.facts().root.as_ref())?;
        let since = root
            .endorsement
            .as_ref()
            .map_or(now, |it| now.max(it.since + Duration::from_millis(1)));
        let checked =
            endorsement::check(file, &root.certificate, &key.names, &self.statement.domain, now);
        Some(checked.map(|(it, notes)| (Endorsement { since, ..it }, notes)))
    }

    pub(crate) fn endorse_root(&mut self, endorsement: Endorsement) {
        self.edit().facts.root.iter_mut().for_each(|it| it.endorsement = Some(endorsement.clone()));
    }

    /// Takes in what lost history says about the same root.
    pub(crate) fn merge_root(&mut self, shown: &Statement) {
        let is_same = shown.root_key().is_some()
            && shown.root_key() == self.root.as_ref().map(|it| it.key.public());
        let (Some(own), Some(theirs)) =
            (self.edit().facts.root.as_mut(), shown.facts().root.as_ref().filter(|_| is_same))
        else {
            return;
        };
        if theirs.endorsed_at() > own.endorsed_at() {
            own.endorsement = theirs.endorsement.clone();
        }
        super::delegations::merge(own, theirs);
    }
}
