//! Which certificates a node gives other programs: to trust, and to present after a leaf.

use std::collections::{BTreeMap, HashMap};

use super::{Bundle, Held, Route};
use crate::{
    identity::{Blob, HostName, Label, Pattern, TrustMode},
    trust::{
        Leaf, Statement,
        inspect::{CaCertificate, Form},
    },
    wire::{Relation, Root},
};

/// What follows a leaf.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Chain {
    /// It leads to the root.
    pub delegation: Option<Blob>,
    /// These lead on from there to an organisation's CA.
    pub endorsement: Vec<Blob>,
}

impl Bundle {
    /// What each trusted region has in `bundle.pem`: home its plain certificates, and any other its strict ones.
    pub fn anchors(&self) -> BTreeMap<&Label, Vec<&Blob>> {
        let routes = self.routes();
        let of = |statement| self.anchors_of(statement, &routes);
        self.trusted().map(|it| (&it.statement.region, of(&it.statement))).collect()
    }

    fn anchors_of<'a>(
        &self,
        statement: &'a Statement,
        routes: &HashMap<Label, Route>,
    ) -> Vec<&'a Blob> {
        // A region that has yet to be upgraded has no others. It cannot link, and none goes back to that.
        if statement.region == self.home.statement.region
            || statement.trust == TrustMode::Direct
            || (statement.is_version_1()
                && self.get(&statement.region).is_some_and(|it| !it.came_outdated))
        {
            return statement.anchors.iter().map(|it| &it.certificate).collect();
        }
        let granted = self.granted_to(statement, routes).unwrap_or_default();

        let is_granted =
            |(_, patterns): &(&Blob, &[Pattern])| patterns.iter().all(|it| it.is_within(&granted));
        let widest = |(_, ca)| {
            statement.strict_of(ca).filter(is_granted).max_by_key(|(_, patterns)| patterns.len())
        };
        statement.cas().filter_map(widest).map(|(der, _)| der).collect()
    }

    /// `None` for home. A global grants itself what it allows.
    fn granted_to(
        &self,
        region: &Statement,
        routes: &HashMap<Label, Route>,
    ) -> Option<Vec<Pattern>> {
        let route = routes.get(&region.region)?;
        let global = if route.relation == Relation::Child {
            self.get(&route.introducer).map(|it| &it.statement)
        } else {
            Some(region)
        };
        Some(global.map(|it| it.facts().naming.patterns_of(region.root())).unwrap_or_default())
    }

    /// The service that has this further name, in a region that is believed for it. Home comes first.
    pub fn service_with(&self, name: &HostName) -> Option<(&Statement, &Label)> {
        let routes = self.routes();
        let is_believed = |it: &&Statement| {
            self.granted_to(it, &routes)
                .is_none_or(|granted| granted.iter().any(|it| it.has_name(name.as_str())))
        };
        self.trusted().map(|it| &it.statement).filter(is_believed).find_map(|it| {
            Some((
                it,
                &it.facts()
                    .naming
                    .services()
                    .find(|(_, terms)| terms.dns.iter().any(|it| it.matches(name)))?
                    .0
                    .name,
            ))
        })
    }

    /// The statement of home's global, or home's own if it has none.
    pub fn top(&self) -> Option<&Statement> {
        let home = &self.home.statement;
        home.parent().map_or(Some(home), |name| {
            self.get(name).filter(|_| self.trusts(name)).map(|it| &it.statement)
        })
    }

    /// What other regions believe home for. `None` if there are none.
    pub fn granted(&self) -> Option<Vec<Pattern>> {
        let home = &self.home.statement;
        home.parent().map(|_| {
            self.top().map(|it| it.facts().naming.patterns_of(home.root())).unwrap_or_default()
        })
    }

    /// Those of the globals, and home's own. A plain region's never counts anywhere else.
    pub fn roots(&self) -> Vec<&Root> {
        let mut tops: Vec<&Held> = self
            .other_globals()
            .into_iter()
            .chain([&self.home])
            .filter(|it| self.trusts(&it.statement.region))
            .collect();
        tops.sort_by_key(|it| &it.statement.region);
        tops.into_iter().filter_map(|it| it.statement.facts().root.as_ref()).collect()
    }

    /// For a leaf of home. The delegation is checked, so that no global can spoil a region's own files.
    pub fn chain(&self, leaf: &Leaf) -> Chain {
        let find = || {
            let (top, home) = (self.top()?, &self.home.statement);
            let (root, ca, form) =
                (top.facts().root.as_ref()?, leaf.issuer_key?, Form::Delegated(top.root_key()?));
            let der = root
                .delegations
                .iter()
                .filter(|it| it.certificate.is_some())
                .find(|it| it.ca.key.id() == ca)?
                .certificate
                .clone()?;
            CaCertificate::read(&der, form, None, &home.domain, &home.region)
                .ok()
                .filter(|it| it.key.id() == ca)?;
            Some(Chain {
                delegation: Some(der),
                endorsement: root.endorsement.iter().flat_map(|it| it.chain.clone()).collect(),
            })
        };
        find().unwrap_or_default()
    }
}
