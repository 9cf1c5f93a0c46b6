//! Lists a controller's members and, on a global, what it knows of its regions'.

use std::{collections::HashMap, sync::Arc};

use meshjoin_agent::store::blocking;
use meshjoin_proto::{
    control::{inventory, members},
    identity::{KeyId, Label, Text, Tier, Time},
    ledger::{LedgerError, MemberRow},
    wire::{self, Member, MemberState, Relation},
};
use tokio::sync::Mutex;

use crate::Controller;

/// A long list is read in pages, so that joins get the ledger in between.
const PAGE: u64 = 2000;

/// The agents of one of a global's regions, in name order.
#[derive(Clone)]
pub struct RegionMembers {
    pub region: Label,
    /// When it was last seen, if it has no link.
    pub silent_since: Option<Time>,
    /// `None` if it has never listed them.
    pub members: Option<Arc<Vec<Member>>>,
    digest: Option<u64>,
}

/// By root. Each is read from the ledger again only once it has changed.
pub(crate) type Lists = Mutex<HashMap<KeyId, RegionMembers>>;

impl Controller {
    /// The members that other replicas hold, and from where.
    pub(crate) async fn linked_elsewhere(&self) -> Result<HashMap<KeyId, Text>, LedgerError> {
        match self.ledger.is_shared() {
            true => self.ledger.decide(|txn, at| txn.links_elsewhere(at.config.name())).await,
            false => Ok(HashMap::new()),
        }
    }

    /// The links of its members, and the peers that it has only dialled.
    pub fn count_online(&self) -> usize {
        let (callers, view) = (self.links.regions(), self.ledger.view());
        let is_peer = |name: &Label| {
            view.authority.introduction(name).is_some_and(|it| it.relation == Relation::Peer)
        };
        let dialled = self.context.parents.borrow();
        self.links.count()
            + dialled.keys().filter(|it| is_peer(it) && !callers.contains(*it)).count()
    }

    /// The name of the dialled peer that [`Self::members`] lists with this id, if no row has that.
    pub async fn dialled_with(&self, id: KeyId) -> Result<Option<Label>, LedgerError> {
        let has_row = self.ledger.run(move |txn| txn.member(id)).await?.is_some();
        let dialled = self.context.parents.borrow();
        Ok(dialled.iter().find(|(_, it)| !has_row && it.key == id).map(|(name, _)| name.clone()))
    }

    /// The ledger's members in name order, with what the links know of them.
    pub async fn members(&self) -> Result<Vec<Member>, LedgerError> {
        let (present, at, elsewhere) =
            (self.links.present(), self.ledger.inputs(), self.linked_elsewhere().await?);
        let dialled = self.context.parents.borrow().clone();
        let describe = |row: MemberRow| {
            let inbound = present.get(&row.id).map(|it| (Text::new(it.address), it.latency_ms()));
            let peer =
                dialled.get(&row.name).filter(|_| row.tier == Tier::Global && inbound.is_none());
            let outbound = peer.map(|it| (Text::new(&it.address), it.latency_ms()));
            let link =
                inbound.or(outbound).or_else(|| Some((elsewhere.get(&row.id)?.clone(), None)));
            // The row follows a restored peer's key only when that dials in.
            let id = peer.map_or(row.id, |it| it.key);
            Member { id, ..members::describe(row, link, &at) }
        };
        let mut members: Vec<Member> = Vec::new();
        loop {
            let after = members.last().map(|it| it.name.to_string()).unwrap_or_default();
            let page = self.ledger.run(move |txn| txn.members_after(&after, PAGE)).await?;
            let is_last = (page.len() as u64) < PAGE;
            members.extend(page.into_iter().map(describe));
            if is_last {
                return Ok(members);
            }
        }
    }

    /// The lists of the regions among this controller's `own` members. It asks none of them.
    pub async fn regions_members(&self, own: &[Member]) -> Result<Vec<RegionMembers>, LedgerError> {
        let is_region = |it: &&Member| it.tier == Tier::Region && it.state != MemberState::Revoked;
        let regions: Vec<_> = own.iter().filter(is_region).collect();
        let (ids, mut kept) =
            (regions.iter().map(|it| it.id).collect::<Vec<_>>(), self.regions.lock().await);
        let stored = self.ledger.run(move |txn| {
            let read = |id: &KeyId| {
                let root = txn.member(*id)?.and_then(|it| it.root).unwrap_or(*id);
                Ok((root, txn.inventory(root)?.map(|it| it.digest)))
            };
            ids.iter().map(read).collect::<Result<Vec<_>, LedgerError>>()
        });
        let mut lists = Vec::new();
        for (row, (root, digest)) in regions.into_iter().zip(stored.await?) {
            let silent_since = (row.state != MemberState::Online).then_some(row.last_seen);
            let mut list =
                RegionMembers { region: row.name.clone(), silent_since, members: None, digest };
            list.members = match kept
                .get(&root)
                .filter(|it| (it.digest, it.silent_since) == (digest, silent_since))
            {
                Some(same) => same.members.clone(),
                None if digest.is_none() => None,
                None => Some(self.read_inventory(root, &list).await?.into()),
            };
            lists.push((root, list));
        }
        *kept = lists.iter().cloned().collect();
        Ok(lists.into_iter().map(|(_, list)| list).collect())
    }

    async fn read_inventory(
        &self,
        root: KeyId,
        of: &RegionMembers,
    ) -> Result<Vec<Member>, LedgerError> {
        let (mut entries, RegionMembers { region, silent_since, .. }) =
            (Vec::<(Label, _)>::new(), of.clone());
        loop {
            let after = entries.last().map(|(name, _)| name.to_string()).unwrap_or_default();
            let page = self.ledger.run(move |txn| txn.inventory_after(root, &after, PAGE)).await?;
            let is_last = (page.len() as u64) < PAGE;
            entries.extend(page);
            if is_last {
                break;
            }
        }
        Ok(blocking(move || {
            let listed = entries
                .iter()
                .filter_map(|(_, it)| inventory::as_listed(wire::decode(it).ok()?, &region));
            listed
                .map(|it| {
                    silent_since.map(|since| inventory::as_last_known(&it, since)).unwrap_or(it)
                })
                .collect()
        })
        .await)
    }
}
