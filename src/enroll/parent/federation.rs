//! What a controller's own statement says about other regions, and what it learns from them.

use std::{collections::HashMap, sync::Arc};

use super::{
    Registrar,
    admission::{introduce, region_name_is_free},
};
use crate::{
    identity::{KeyId, Label, Role, Text, Tier},
    notices::Notices,
    store::{
        Holdings,
        ledger::{AuditEntry, AuditEvent, LedgerError, MemberRow, Standing},
    },
    trust::{Statement, TrustError},
    wire::{Introduction, Refusal, Relation, SignedStatement},
};

/// A statement and its witnesses are fewer.
const MAX_OWN_SHOWN: usize = 16;

/// Merges statements into the node's bundle, and returns those about a controller's own region.
pub fn merge_statements(
    holdings: &Holdings,
    notices: &Notices,
    statements: Vec<Arc<SignedStatement>>,
) -> Vec<Arc<SignedStatement>> {
    let merge = holdings
        .update(|record| record.bundle.as_mut().map(|it| it.merge(statements)))
        .unwrap_or_default();
    for (region, fault) in merge.refused {
        notices.report(format!("a statement about the region {region} was refused: {fault}; if this goes on, check that region's controller, and that all nodes run one version"));
    }
    merge.own
}

impl Registrar {
    pub async fn take_statements(&self, statements: Vec<Arc<SignedStatement>>) {
        let (holdings, notices) = (&self.setup.holdings, &self.setup.notices);
        let before = self.authority();
        for shown in
            merge_statements(holdings, notices, statements.clone()).into_iter().take(MAX_OWN_SHOWN)
        {
            let Ok(shown) = Statement::verify(shown, &before.statement().lineage) else { continue };
            match self.absorb(shown).await {
                Err(LedgerError::Trust(TrustError::Fork)) => notices.report(
                    "this region has had a CA rollover that this controller does not know; restore a backup that was taken after it",
                ),
                Err(error) => tracing::debug!("could not take in an own statement: {error}"),
                Ok(()) => {}
            }
        }
        if self.authority().statement() != before.statement() {
            // Introductions that came back may vouch for others in the same batch.
            merge_statements(holdings, notices, statements);
        }
    }

    /// Takes in a statement that this region once signed, if the ledger has lost any of it.
    pub(super) async fn absorb(&self, shown: Statement) -> Result<(), LedgerError> {
        self.transact(move |txn, charter, now| {
            let authority = txn.authority()?;
            let mut rows = HashMap::new();
            for key in shown.revoked.difference(&authority.statement().revoked) {
                rows.extend(txn.member(*key)?.map(|row| (*key, row)));
            }
            let leaves = |key| rows.get(&key).map(MemberRow::terms).unwrap_or_default();
            let Some(merged) = authority.absorb(charter, &shown, leaves, now)? else {
                return Ok(());
            };
            for (name, introduction) in &merged.statement().introductions {
                let displaced = txn
                    .holder_of(name)?
                    .filter(|row| row.root.is_some_and(|root| root != introduction.root));
                rows.extend(displaced.map(|row| (row.id, row)));
            }
            for before in rows.values() {
                let is_rebound = merged
                    .introduction(&before.name)
                    .is_some_and(|it| Some(it.root) != before.root);
                let row = MemberRow {
                    standing: Standing::Revoked,
                    holds_name: before.holds_name && !is_rebound,
                    ..before.clone()
                };
                txn.put_member(Some(before), &row)?;
                txn.audit(
                    &AuditEntry::new(now, AuditEvent::Revoked, "before the restore").about(&row),
                )?;
            }
            txn.set_authority(merged)
        })
        .await
    }

    /// Binds the name of a global that has admitted this controller: as its parent, or its peer.
    pub async fn adopt(
        &self,
        statement: &Statement,
        key: KeyId,
        address: Text,
    ) -> Result<(), Refusal> {
        let (name, root, role) = (statement.region.clone(), statement.root(), self.setup.role);
        let holdings = self.setup.holdings.clone();
        let adoption = self.transact(move |txn, charter, now| {
            if !region_name_is_free(txn, charter, holdings.record().bundle.as_ref(), &name, root)?
                && role == Role::Global
            {
                return Ok(Err(Refusal::RegionTaken(name.clone())));
            }
            if role == Role::Region {
                let (authority, introduction) =
                    (txn.authority()?, Introduction { root, relation: Relation::Parent });
                if authority.statement().introductions.get(&name) != Some(&introduction) {
                    // A region has one parent. A join that was cut short may have left another.
                    for former in authority.statement().introductions.keys() {
                        txn.set_authority(txn.authority()?.introduce(charter, former, None, now)?)?;
                    }
                    let authority = txn.authority()?;
                    txn.set_authority(authority.introduce(
                        charter,
                        &name,
                        Some(introduction),
                        now,
                    )?)?;
                }
            } else if txn.holder_of(&name)?.is_none() && txn.member(key)?.is_none() {
                // Peers are equals, so each has a row for the other.
                let row = MemberRow::new(
                    key,
                    name.clone(),
                    Tier::Global,
                    Some(root),
                    address.clone(),
                    now,
                );
                txn.put_member(None, &row)?;
                txn.audit(
                    &AuditEntry::new(now, AuditEvent::Joined, "global, as a peer").about(&row),
                )?;
                introduce(txn, charter, &row, now)?;
            }
            Ok(Ok(()))
        });
        adoption.await.map_err(super::reception::try_later)?
    }

    /// Stops vouching for every parent that the node has left, or that has revoked it.
    pub async fn disown_former_parents(&self) -> Result<(), LedgerError> {
        let holdings = self.setup.holdings.clone();
        self.transact(move |txn, charter, now| {
            let record = holdings.record();
            let is_former = |name: &Label| {
                record
                    .parent(name)
                    .map_or(record.is_leaving_parents, |parent| parent.has_revoked_us)
            };
            for (name, introduction) in &txn.authority()?.statement().introductions {
                if introduction.relation == Relation::Parent && is_former(name) {
                    txn.set_authority(txn.authority()?.introduce(charter, name, None, now)?)?;
                }
            }
            Ok(())
        })
        .await?;
        self.setup.holdings.update(|record| record.is_leaving_parents = false);
        Ok(())
    }
}
