//! Who belongs to this controller.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    LedgerError, Row, Txn,
    database::{from_json, to_json},
};
use crate::{
    identity::{
        Blob, KeyId, Label, Labels, OperatorRole, PublicKey, SecretId, Sender, Text, Tier, Time,
    },
    params,
    trust::Terms,
    wire::{Gap, Rank, SecretTag},
    word_enum,
};

word_enum! {
    Standing { Pending = "pending", Approved = "approved", Revoked = "revoked" }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IssuedLeaf {
    #[serde(flatten)]
    pub terms: Terms,
    /// Whose it is, if not the row's: another controller of the same region.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub holder: Option<KeyId>,
    /// The key in it, for servers that go by keys.
    pub key: Option<PublicKey>,
    /// In direct trust, the leaf itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pinned: Option<Blob>,
}

/// A leaf of a service, kept with its holder so that whatever revokes that lists it too.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ServiceLeaf {
    pub service: Label,
    #[serde(flatten)]
    pub terms: Terms,
}

/// Why a former member waits for `approve`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum Doubt {
    #[error("only a CA that may be stolen vouches for it")]
    Unvouched,
    #[error("a CA that may be stolen has revoked it")]
    Ended,
    #[error("a CA that may be stolen has revoked too many members to list, and perhaps this one")]
    Unlisted,
    #[error("it had to wait, or may have been revoked, in history that the ledger had lost")]
    Carried,
    #[error("it was told that it is revoked, and the ledger has lost why")]
    Dismissed,
    #[error("a revocation of it may have aged out in history that the ledger had lost")]
    LongAway,
    #[error("its name was revoked while the ledger had lost it")]
    NameRevoked,
    #[error("the secret that it joined with had been ended or suspended")]
    ClosedSecret,
}

/// What spoke for an agent when it last came back from a loss. It gets a new voucher before all witnesses are heard.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Return {
    pub era: u64,
    pub vouched_at: Time,
    /// As its voucher said.
    pub keys_until: Time,
}

/// What no query goes by. Much of it is for the day that history is lost.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Notes {
    /// The standing secret that let it in, unless an operator has approved it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub admitted_by: Option<SecretTag>,
    /// The era in which it last proved a secret or was approved. No earlier loss casts doubt on it.
    #[serde(skip_serializing_if = "is_default")]
    pub era: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub was_approved: bool,
    /// When it got its name, if not at its join.
    #[serde(skip_serializing_if = "is_default")]
    pub named_at: Option<Time>,
    /// The CA on whose word the ledger took it back.
    #[serde(skip_serializing_if = "is_default")]
    pub recalled_by: Option<KeyId>,
    #[serde(skip_serializing_if = "is_default")]
    pub returned: Option<Return>,
    /// The last era after a loss in which it was let in. What it shows as it waits is not read.
    #[serde(skip_serializing_if = "is_default")]
    pub admitted_in: u64,
    /// The last one across which it was vouched for.
    #[serde(skip_serializing_if = "is_default")]
    pub gap: Option<Gap>,
    #[serde(skip_serializing_if = "is_default")]
    pub doubt: Option<Doubt>,
    /// For a region: its fresh start when its keys were last noted, if that is not its root.
    #[serde(skip_serializing_if = "is_default")]
    pub fresh_start: Option<KeyId>,
    /// Oldest first.
    #[serde(skip_serializing_if = "is_default")]
    pub service_leaves: Vec<ServiceLeaf>,
    /// That of the region's newest CA when its key last changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rank: Option<Rank>,
    #[serde(skip_serializing_if = "is_default")]
    pub operator: Option<OperatorRole>,
    #[serde(skip_serializing_if = "is_default")]
    pub labels: Labels,
    /// When `label` last changed them.
    #[serde(skip_serializing_if = "is_default")]
    pub labelled_at: Option<Time>,
    /// The rest is the member's own word.
    #[serde(skip_serializing_if = "is_default")]
    pub version: Option<Text>,
    #[serde(skip_serializing_if = "is_default")]
    pub accept_from: Vec<Sender>,
    /// By node, since a region may have several controllers.
    #[serde(skip_serializing_if = "is_default")]
    pub problems: BTreeMap<Label, Vec<Text>>,
}

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, PartialEq)]
pub struct MemberRow {
    /// The key that joined.
    pub id: KeyId,
    /// An agent's name, or the name of a controller's region.
    pub name: Label,
    /// False once the name is free for another.
    pub holds_name: bool,
    pub tier: Tier,
    /// For a region, the root of its lineage.
    pub root: Option<KeyId>,
    pub standing: Standing,
    /// The secret that it joined with.
    pub secret: Option<SecretId>,
    pub address: Text,
    pub joined_at: Time,
    pub last_seen: Time,
    /// Oldest first.
    pub leaves: Vec<IssuedLeaf>,
    /// It has said that it may join other regions, so their revocations of its key count here.
    pub roams: bool,
    pub notes: Notes,
}

impl MemberRow {
    /// An approved member that holds its name and has no leaf yet.
    pub fn new(
        id: KeyId,
        name: Label,
        tier: Tier,
        root: Option<KeyId>,
        address: Text,
        now: Time,
    ) -> Self {
        let (standing, leaves) = (Standing::Approved, Vec::new());
        Self {
            id,
            name,
            holds_name: true,
            tier,
            root,
            standing,
            secret: None,
            address,
            joined_at: now,
            last_seen: now,
            leaves,
            roams: false,
            notes: Notes::default(),
        }
    }

    fn read(row: &Row) -> Result<Self, LedgerError> {
        Ok(Self {
            holds_name: row.get::<Option<Label>>("claim")?.is_some(),
            leaves: row.json("leaves")?,
            id: row.get("id")?,
            name: row.get("name")?,
            tier: row.get("tier")?,
            root: row.get("root")?,
            standing: row.get("standing")?,
            secret: row.get("secret")?,
            address: row.get("address")?,
            joined_at: row.get("joined_at")?,
            last_seen: row.get("last_seen")?,
            roams: row.get("roams")?,
            notes: row
                .get::<Option<Blob>>("notes")?
                .map(|it| from_json(&it))
                .transpose()?
                .unwrap_or_default(),
        })
    }

    /// What a statement lists when it ends this member.
    pub fn listed_key(&self) -> KeyId {
        self.root.unwrap_or(self.id)
    }

    /// Whether this is a region that the ledger lost and has not met since. Its root stands in for its controller's key.
    pub(crate) fn is_unmet_region(&self) -> bool {
        Some(self.id) == self.root
    }

    pub fn last_issued_at(&self) -> Time {
        self.leaves.last().map_or(self.joined_at, |it| it.terms.issued_at)
    }

    pub(crate) fn last_vouched_at(&self) -> Time {
        self.last_issued_at().max(self.notes.returned.unwrap_or_default().vouched_at)
    }

    pub fn named_at(&self) -> Time {
        self.notes.named_at.unwrap_or(self.joined_at)
    }

    pub fn terms(&self) -> Vec<Terms> {
        self.leaves
            .iter()
            .map(|leaf| leaf.terms)
            .chain(self.notes.service_leaves.iter().map(|it| it.terms))
            .collect()
    }

    /// In direct trust, the leaves that the controller trusts for it.
    pub fn pins(&self) -> Vec<Blob> {
        let leaves =
            self.leaves.iter().filter(|_| self.holds_name && self.standing == Standing::Approved);
        leaves.filter_map(|leaf| leaf.pinned.clone()).collect()
    }
}

/// For `IS NULL`, SQLite would go through every member that was ever forgotten.
pub(super) const LAPSED: &str = "SELECT * FROM members WHERE coalesce(claim, '') = '' AND name = ?1 AND standing = 'approved' ORDER BY last_seen";

impl Txn<'_> {
    pub fn member(&mut self, id: KeyId) -> Result<Option<MemberRow>, LedgerError> {
        Ok(self.select("SELECT * FROM members WHERE id = ?1", params![id], MemberRow::read)?.pop())
    }

    pub fn holder_of(&mut self, name: &Label) -> Result<Option<MemberRow>, LedgerError> {
        Ok(self
            .select("SELECT * FROM members WHERE claim = ?1", params![name], MemberRow::read)?
            .pop())
    }

    /// Members that lost this name through absence, and could still return.
    pub fn lapsed_from(&mut self, name: &Label) -> Result<Vec<MemberRow>, LedgerError> {
        self.select(LAPSED, params![name], MemberRow::read)
    }

    /// Up to `limit` members that hold a name, in name order, starting after `after`.
    pub fn members_after(
        &mut self,
        after: &str,
        limit: u64,
    ) -> Result<Vec<MemberRow>, LedgerError> {
        let sql = "SELECT * FROM members WHERE claim > ?1 ORDER BY claim LIMIT ?2";
        self.select(sql, params![after, limit], MemberRow::read)
    }

    pub fn agents_unseen_since(&mut self, time: Time) -> Result<Vec<MemberRow>, LedgerError> {
        let sql = "SELECT * FROM members WHERE last_seen < ?1 AND claim IS NOT NULL AND tier = 'agent' LIMIT 1000";
        self.select(sql, params![time], MemberRow::read)
    }

    /// Whether another key has had this name before.
    pub fn has_changed_hands(&mut self, name: &Label) -> Result<bool, LedgerError> {
        Ok(self.number(
            "SELECT count(*) FROM members WHERE coalesce(claim, '') = '' AND name = ?1",
            params![name],
        )? > 0)
    }

    /// It reads every row, which only the aftermath of a loss needs.
    pub(crate) fn approved_members(&mut self) -> Result<Vec<MemberRow>, LedgerError> {
        self.select("SELECT * FROM members WHERE standing = 'approved'", &[], MemberRow::read)
    }

    /// It reads every row too.
    pub(crate) fn waiting_with(&mut self, secret: SecretId) -> Result<Vec<MemberRow>, LedgerError> {
        if self.cache.pending == 0 {
            return Ok(Vec::new());
        }
        self.select(
            "SELECT * FROM members WHERE standing = 'pending' AND secret = ?1",
            params![secret],
            MemberRow::read,
        )
    }

    /// And so does this.
    pub(crate) fn pending_members(&mut self) -> Result<Vec<MemberRow>, LedgerError> {
        self.select("SELECT * FROM members WHERE standing = 'pending'", &[], MemberRow::read)
    }

    /// Gives a region's row the key that its controller has now.
    pub(crate) fn change_member_id(&mut self, old: KeyId, new: KeyId) -> Result<(), LedgerError> {
        self.effects.members_changed = true;
        self.execute("UPDATE members SET id = ?2 WHERE id = ?1", params![old, new])
    }

    pub(crate) fn region_with_root(
        &mut self,
        root: KeyId,
    ) -> Result<Option<MemberRow>, LedgerError> {
        Ok(self
            .select("SELECT * FROM members WHERE root = ?1", params![root], MemberRow::read)?
            .pop())
    }

    pub fn roaming_members(&mut self) -> Result<Vec<KeyId>, LedgerError> {
        self.select(
            "SELECT id FROM members WHERE roams = 1 AND standing <> 'revoked'",
            &[],
            Row::only,
        )
    }

    /// Counts the cache's members, and those that wait.
    pub(super) fn count_members(&mut self) -> Result<(), LedgerError> {
        let sql =
            "SELECT standing, count(*) AS members FROM members WHERE claim > '' GROUP BY standing";
        let counts = self.select(sql, &[], |row| {
            Ok((row.get::<Standing>("standing")?, row.get::<u64>("members")?))
        })?;
        let of = |standing| {
            counts
                .iter()
                .find(|(it, _)| *it == standing)
                .map_or(0, |(_, count)| (*count).try_into().unwrap_or(u32::MAX))
        };
        (self.cache.members, self.cache.pending) = (of(Standing::Approved), of(Standing::Pending));
        Ok(())
    }

    /// Stores `row`, which was `before` or is new.
    pub fn put_member(
        &mut self,
        before: Option<&MemberRow>,
        row: &MemberRow,
    ) -> Result<(), LedgerError> {
        let sql = match before {
            Some(before) if before == row => return Ok(()),
            Some(_) => {
                "UPDATE members SET name = ?2, claim = ?3, tier = ?4, root = ?5, standing = ?6, secret = ?7, \
                 address = ?8, joined_at = ?9, last_seen = ?10, leaves = ?11, roams = ?12, notes = ?13 WHERE id = ?1"
            }
            None => {
                "INSERT INTO members (id, name, claim, tier, root, standing, secret, address, joined_at, last_seen, leaves, roams, notes) \
                 VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13)"
            }
        };
        let claim = row.holds_name.then_some(&row.name);
        let values = params![
            row.id,
            &row.name,
            claim,
            row.tier,
            row.root,
            row.standing.as_str(),
            row.secret,
            &row.address,
            row.joined_at,
            row.last_seen,
            to_json(&row.leaves),
            row.roams,
            (!is_default(&row.notes)).then(|| to_json(&row.notes)),
        ];
        self.execute(sql, values)?;
        self.effects.members_changed = true;
        for (count, standing) in [
            (&mut self.cache.members, Standing::Approved),
            (&mut self.cache.pending, Standing::Pending),
        ] {
            let counts = |it: &MemberRow| u32::from(it.holds_name && it.standing == standing);
            *count = (*count + counts(row)).saturating_sub(before.map_or(0, counts));
        }
        if row.pins() != before.map(MemberRow::pins).unwrap_or_default() {
            self.effects.pins.push((row.id, row.pins()));
        }
        Ok(())
    }

    pub fn touch_member(
        &mut self,
        id: KeyId,
        address: &Text,
        now: Time,
    ) -> Result<(), LedgerError> {
        self.execute(
            "UPDATE members SET address = ?2, last_seen = ?3 WHERE id = ?1",
            params![id, address, now],
        )
    }
}
