//! What a statement says about services and permitted names, and the CAs' certificates that follow from it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Authority, Draft};
use crate::{
    identity::{KeyId, Label, Pattern, PrivateKey, StoredKey, Time, TrustMode},
    trust::{Statement, TrustError},
    wire::{JwtKey, MAX_PATTERNS, Permit, Rank, Service, ServiceTerms},
};

/// Of services, and of permits. They are listed so that no restore revives them.
const MAX_ENDED: usize = 1000;

/// What a region has heard from its global.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Granted {
    by: KeyId,
    /// A replica may hold an older statement of the global than another does.
    order: (Rank, u64),
    patterns: Vec<Pattern>,
}

impl Authority {
    /// What `names allow` has added.
    pub fn allowed(&self) -> Vec<Pattern> {
        self.facts().naming.patterns_of(self.statement.root())
    }

    /// A date that passes for later than `before`, whatever the clock reads.
    fn after(&self, before: Option<Time>, now: Time) -> Time {
        now.max(
            before.unwrap_or_default().max(self.facts().naming.ended_until)
                + Duration::from_millis(1),
        )
    }

    /// With `None` it is deleted.
    pub(crate) fn next_version(
        &self,
        name: &Label,
        terms: Option<ServiceTerms>,
        now: Time,
    ) -> Service {
        let before = self.facts().naming.services.iter().find(|it| it.name == *name);
        Service { name: name.clone(), since: self.after(before.map(|it| it.since), now), terms }
    }

    pub(crate) fn put_service(&mut self, service: Service) {
        let services = &mut self.edit().facts.naming.services;
        services.retain(|it| it.name != service.name);
        services.push(service);
    }

    pub(crate) fn permit(&mut self, root: KeyId, pattern: &Pattern, is_ended: bool, now: Time) {
        let before =
            self.facts().naming.permits.iter().find(|it| it.root == root && it.pattern == *pattern);
        self.put_permit(Permit {
            root,
            pattern: pattern.clone(),
            since: self.after(before.map(|it| it.since), now),
            is_ended,
        });
    }

    pub(crate) fn put_permit(&mut self, permit: Permit) {
        let permits = &mut self.edit().facts.naming.permits;
        permits.retain(|it| it.root != permit.root || it.pattern != permit.pattern);
        permits.push(permit);
    }

    /// What the region's global grants it now, if that is news.
    pub(super) fn news_of_grants(&self, global: &Statement) -> Option<Granted> {
        let new = Granted {
            by: global.root(),
            order: global.order(),
            patterns: global
                .facts()
                .naming
                .patterns_of(self.statement.root())
                .into_iter()
                .take(MAX_PATTERNS)
                .collect(),
        };
        let is_news = match &self.granted {
            Some(old) if old.by == new.by => old.order < new.order && old.patterns != new.patterns,
            old => old.is_some() || !new.patterns.is_empty(),
        };
        is_news.then_some(new)
    }

    pub(super) fn certify_cas(&mut self) -> Result<(), TrustError> {
        if self.statement.trust == TrustMode::Direct {
            return Ok(());
        }
        self.trim_naming();
        let (allowed, Some(draft)) = (self.allowed(), &mut self.draft) else { return Ok(()) };
        let Draft { body, facts } = &mut **draft;
        let granted = if self.is_global {
            &allowed[..]
        } else {
            self.granted.as_ref().map_or(&[][..], |it| &it.patterns)
        };
        let longest =
            facts.naming.services().filter_map(|(_, it)| it.lifetime()).max().unwrap_or_default();
        for ca in &mut self.cas {
            ca.certify(&body.domain, &body.region, &allowed, granted)?;
            if longest > ca.longest_leaf {
                ca.usual_leaf.get_or_insert(ca.longest_leaf);
                ca.longest_leaf = longest;
            }
            if ca.jwt_key.is_none() {
                ca.jwt_key = Some(StoredKey(PrivateKey::generate()?));
            }
        }
        let own =
            self.cas.iter().map(|it| (it.key.id(), it.jwt_key.as_ref().map(|it| it.0.public())));
        let keys = self.missed_cas.iter().map(|it| (it.key.id(), it.jwt_key)).chain(own);
        facts.jwt_keys = keys.filter_map(|(ca, key)| Some(JwtKey { ca, key: key? })).collect();
        facts.strict = self
            .missed_cas
            .iter()
            .flat_map(|it| &it.strict)
            .chain(self.cas.iter().flat_map(|it| &it.strict))
            .cloned()
            .collect();
        Ok(())
    }

    fn trim_naming(&mut self) {
        let Draft { body, facts } = self.edit();
        let naming = &mut facts.naming;
        // A withdrawal is for good.
        naming.permits.retain(|it| !body.revoked.contains(&it.root));
        let services =
            naming.services.iter().filter(|it| it.terms.is_none()).map(|it| it.since).collect();
        let permits = naming.permits.iter().filter(|it| it.is_ended).map(|it| it.since).collect();
        for mut ended in [services, permits] as [Vec<Time>; 2] {
            ended.sort();
            naming.ended_until =
                naming.ended_until.max(ended.into_iter().nth_back(MAX_ENDED).unwrap_or_default());
        }
        naming.services.retain(|it| it.terms.is_some() || it.since > naming.ended_until);
        naming.permits.retain(|it| !it.is_ended || it.since > naming.ended_until);
    }
}
