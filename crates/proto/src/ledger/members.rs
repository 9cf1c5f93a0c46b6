//! Who belongs to this controller.

use serde::{Deserialize, Serialize};

use super::{LedgerError, Row, Txn, database::to_json};
use crate::{
    identity::{Blob, KeyId, Label, PublicKey, SecretId, Text, Tier, Time},
    params,
    trust::Terms,
    word_enum,
};

word_enum! {
    Standing { Pending = "pending", Approved = "approved", Revoked = "revoked" }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IssuedLeaf {
    #[serde(flatten)]
    pub terms: Terms,
    /// Its key, if that is not the row's: another controller of the same region.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub holder: Option<KeyId>,
    /// The whole key, for servers that pin by a longer hash than an id.
    pub key: Option<PublicKey>,
    /// In direct trust, the leaf itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pinned: Option<Blob>,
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
        })
    }

    fn counts(&self) -> bool {
        self.holds_name && self.standing == Standing::Approved
    }

    pub fn terms(&self) -> Vec<Terms> {
        self.leaves.iter().map(|leaf| leaf.terms).collect()
    }

    /// In direct trust, the leaves that the controller trusts for it.
    pub fn pins(&self) -> Vec<Blob> {
        let leaves = self.leaves.iter().filter(|_| self.counts());
        leaves.filter_map(|leaf| leaf.pinned.clone()).collect()
    }
}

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
        let sql = "SELECT * FROM members WHERE claim IS NULL AND name = ?1 AND standing = 'approved' ORDER BY last_seen";
        self.select(sql, params![name], MemberRow::read)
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
            "SELECT count(*) FROM members WHERE claim IS NULL AND name = ?1",
            params![name],
        )? > 0)
    }

    pub fn roaming_members(&mut self) -> Result<Vec<KeyId>, LedgerError> {
        self.select(
            "SELECT id FROM members WHERE roams = 1 AND standing <> 'revoked'",
            &[],
            Row::only,
        )
    }

    pub(super) fn count_members(&mut self) -> Result<u32, LedgerError> {
        let count =
            self.number("SELECT count(claim) FROM members WHERE standing = 'approved'", &[])?;
        Ok(count.try_into().unwrap_or(u32::MAX))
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
                 address = ?8, joined_at = ?9, last_seen = ?10, leaves = ?11, roams = ?12 WHERE id = ?1"
            }
            None => {
                "INSERT INTO members (id, name, claim, tier, root, standing, secret, address, joined_at, last_seen, leaves, roams) \
                 VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12)"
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
        ];
        self.execute(sql, values)?;
        self.effects.members_changed = true;
        let counted = u32::from(before.is_some_and(MemberRow::counts));
        self.cache.members = (self.cache.members + u32::from(row.counts())).saturating_sub(counted);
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
