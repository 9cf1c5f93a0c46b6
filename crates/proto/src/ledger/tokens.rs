//! The secrets that a controller made: standing ones, and limited tokens.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{LedgerError, Txn, members::is_default};
use crate::{
    identity::{Label, Labels, OperatorRole, SecretId, SecretKey, Tier, Time},
    params,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TokenRow {
    pub id: SecretId,
    pub tier: Tier,
    #[serde(with = "key_as_blob")]
    pub key: SecretKey,
    pub created_at: Time,
    /// `None` for the tier's standing secret.
    pub limits: Option<Limits>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub expires_at: Time,
    pub uses: u32,
    pub name: Option<Label>,
    pub needs_approval: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub grants: TokenGrants,
}

/// What a token makes of whoever joins with it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct TokenGrants {
    /// An operator with this role.
    pub operator: Option<OperatorRole>,
    /// A member with these labels.
    pub labels: Labels,
    /// The holder of the token's name, whose former holder is revoked.
    pub replace: bool,
}

impl TokenRow {
    pub fn generate(tier: Tier, limits: Option<Limits>, now: Time) -> Self {
        let key = SecretKey::generate();
        Self { id: key.id(tier), tier, key, created_at: now, limits }
    }
}

impl Txn<'_> {
    /// Tokens change rarely and are stored whole. Their uses are counted apart, join by join.
    pub fn edit_tokens(
        &mut self,
        edit: impl FnOnce(&mut Vec<TokenRow>),
    ) -> Result<(), LedgerError> {
        let before = self.cache.tokens.clone();
        let mut tokens = Vec::clone(&before);
        edit(&mut tokens);
        if tokens
            .iter()
            .map(|it| (it.id, &it.limits))
            .eq(before.iter().map(|it| (it.id, &it.limits)))
        {
            return Ok(());
        }
        let kept: std::collections::HashSet<_> = tokens.iter().map(|it| it.id).collect();
        for gone in before.iter().filter(|it| !kept.contains(&it.id)) {
            self.execute("DELETE FROM token_uses WHERE id = ?1", params![gone.id])?;
            self.effects.erased_key = true;
        }
        self.put_document("tokens", &tokens)?;
        self.cache.tokens = Arc::new(tokens);
        self.announce()
    }

    pub fn token(&self, id: SecretId) -> Option<TokenRow> {
        self.cache.tokens.iter().find(|token| token.id == id).cloned()
    }

    pub fn token_uses(&mut self, id: SecretId) -> Result<u64, LedgerError> {
        self.number("SELECT used FROM token_uses WHERE id = ?1", params![id])
    }

    pub fn all_token_uses(
        &mut self,
    ) -> Result<std::collections::HashMap<SecretId, u64>, LedgerError> {
        let uses = self.select("SELECT * FROM token_uses", &[], |row| {
            Ok((row.get("id")?, row.get("used")?))
        })?;
        Ok(uses.into_iter().collect())
    }

    pub fn spend_token(&mut self, id: SecretId) -> Result<(), LedgerError> {
        let sql = "INSERT INTO token_uses (id, used) VALUES (?1, 1) ON CONFLICT (id) DO UPDATE SET used = token_uses.used + 1";
        self.execute(sql, params![id])
    }
}

/// `SecretKey` has no serde of its own, so that only the ledger can write one.
mod key_as_blob {
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

    use crate::identity::{Blob, SecretKey};

    pub(crate) fn serialize<S: Serializer>(
        key: &SecretKey,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        Blob::from(key.expose()).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SecretKey, D::Error> {
        SecretKey::from_bytes(&Blob::deserialize(deserializer)?)
            .ok_or_else(|| de::Error::custom("not a key"))
    }
}
