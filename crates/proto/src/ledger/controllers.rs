//! The controllers that run this region. Each reserves its name.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{LedgerError, Txn};
use crate::{
    identity::{HostPort, KeyId, Label, Role},
    trust::Terms,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ControllerRow {
    pub name: Label,
    /// Its first key.
    pub id: KeyId,
    /// Its present key, if that is another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<KeyId>,
    pub role: Role,
    /// Where members can reach it, the likeliest first.
    pub addresses: Vec<HostPort>,
    /// Its own latest leaves, for the day that another replica revokes it.
    pub leaves: Vec<Terms>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub service_leaves: Vec<super::ServiceLeaf>,
}

impl Txn<'_> {
    pub fn controller(&self, name: &Label) -> Option<&ControllerRow> {
        self.cache.controllers.iter().find(|it| it.name == *name)
    }

    /// Adds or updates the controller of this name, or with `None` removes it.
    pub(crate) fn put_controller(
        &mut self,
        name: &Label,
        row: Option<ControllerRow>,
    ) -> Result<(), LedgerError> {
        if self.controller(name) == row.as_ref() {
            return Ok(());
        }
        let mut all: Vec<_> = self
            .cache
            .controllers
            .iter()
            .filter(|it| it.name != *name)
            .cloned()
            .chain(row)
            .collect();
        all.sort_by(|a, b| a.name.cmp(&b.name));
        self.put_document("controllers", &all)?;
        self.cache.controllers = Arc::new(all);
        self.announce()
    }
}
