//! The part of a statement by which lost history is noticed and made up for, and what it could lose.

use std::{collections::BTreeMap, time::Duration};

use sha2::{Digest, Sha256};

use super::{Doubts, Gap, Rank, RankedKey, RecoveryKeys};
use crate::{
    byte_id,
    identity::{Blob, HostPort, KeyId, Label, PublicKey, Tier, Time},
    trust::Serial,
    wire::{Naming, Root},
};

/// The kind of the statement's entry that holds its [`Facts`].
pub const FACTS_KIND: u32 = 0;

byte_id! {
    /// Names a secret only to those who hold it, differently in each region.
    SecretTag, 8
}

/// How far a ledger had got when it signed something.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    /// Rises each time that the ledger finds that it has lost history.
    pub era: u64,
    /// Random for each start, each connection to the database and each jump of the clock.
    pub run: u64,
    pub count: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Facts {
    pub position: Position,
    /// When this changes every link ends, so that the ledger decides about each member again.
    pub recheck: u64,
    /// The longest that a leaf of its anchors lasts.
    pub lifetime_s: u64,
    /// Only this CA, its successors and later restores are believed. The others may be stolen.
    pub believed_from: Option<RankedKey>,
    /// CAs that a restore has missed, and whose vouchers count.
    pub missed: Vec<RankedKey>,
    pub recovery: RecoveryKeys,
    /// It has members and no recovery key.
    pub needs_backup: bool,
    /// When each name was last bound or let go.
    pub bindings: Vec<Binding>,
    /// Its standing secrets, and the last that were ended.
    pub secrets: Vec<SecretState>,
    /// Keys and names that were revoked up to this time have aged out.
    pub keys_until: Time,
    /// So have the serials of leaves that expired before this time.
    pub serials_until: Time,
    pub names: Vec<RevokedName>,
    /// Oldest first, as are the serials, so that two statements differ at few places.
    pub keys: Vec<RevokedKey>,
    pub serials: Vec<RevokedSerial>,
    pub naming: Naming,
    /// Its CAs' certificates for other regions: one for its own names, and one with those that it is granted too.
    pub strict: Vec<Blob>,
    /// On a global, and on a region that has none.
    pub root: Option<Root>,
    /// One for each anchor.
    pub jwt_keys: Vec<JwtKey>,
    pub doubts: Doubts,
    /// The furthest of each era and kind, of those that lost history has shown.
    pub agings: Vec<Aging>,
}

/// A statement had aged keys out up to `until`, and nothing says whose.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Aging {
    pub era: u64,
    pub until: Time,
    pub signed_at: Time,
    /// It had too many to list.
    pub is_early: bool,
}

impl Aging {
    /// Whether a member cannot be among those that went. Each of its vouchers has a date, and how far its ledger had aged keys.
    pub(crate) fn spares(
        &self,
        joined_at: Time,
        gap: Option<Gap>,
        vouchers: impl IntoIterator<Item = (Time, Time)>,
    ) -> bool {
        let had_stepped_back =
            gap.is_some_and(|it| it.from < self.signed_at && self.signed_at < it.to);
        // One from after the statement may be from a ledger that had lost it, unless that had aged keys as far.
        let speaks_for_it = |(vouched_at, keys_until)| {
            !self.is_early
                || keys_until >= self.until
                || (self.until < vouched_at && vouched_at <= self.signed_at)
        };
        joined_at > self.until || (!had_stepped_back && vouchers.into_iter().any(speaks_for_it))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Binding {
    pub name: Label,
    pub since: Time,
    /// If this region dials that one: the controller that answered, and where.
    pub dialled: Option<(Label, HostPort)>,
    /// It was let go because its region waits for `approve`. Unlike a doubt, this never ages.
    pub is_held: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SecretState {
    pub tier: Tier,
    pub tag: SecretTag,
    /// Later than that of every secret that the tier has had before.
    pub since: Time,
    /// When it stopped admitting unattended.
    pub closed_at: Option<Time>,
    /// A holder of it was stolen.
    pub is_suspended: bool,
    /// Another has taken its place.
    pub is_ended: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RevokedKey {
    pub key: KeyId,
    pub at: Time,
    pub is_name_free: bool,
    /// For an operator that was stolen, a hash of its name. No message that it has left is delivered.
    pub operator: Option<SecretTag>,
}

impl RevokedKey {
    pub(crate) fn tag(name: &Label) -> SecretTag {
        SecretTag(short_hash(name))
    }
}

pub(super) fn short_hash<const LEN: usize>(name: &Label) -> [u8; LEN] {
    let hash = Sha256::digest(name.as_str());
    std::array::from_fn(|at| hash[at])
}

/// A name that was revoked while its holder was not in the ledger.
#[derive(Clone, Debug, PartialEq)]
pub struct RevokedName {
    pub name: Label,
    pub at: Time,
    /// It bars the vouchers of earlier eras.
    pub era: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RevokedSerial {
    pub serial: Serial,
    pub ca: u64,
    pub at: Time,
    pub not_after: Time,
}

impl Facts {
    /// Whether belief starts at a later CA here than there.
    pub(crate) fn disowns_more_than(&self, other: &Self) -> bool {
        self.first_believed() > other.first_believed()
    }

    pub(crate) fn first_believed(&self) -> Option<Rank> {
        self.believed_from.map(|it| it.rank)
    }

    pub fn binding(&self, name: &Label) -> Option<&Binding> {
        self.bindings.iter().find(|it| it.name == *name)
    }

    pub fn standing_secret(&self, tier: Tier) -> Option<&SecretState> {
        self.secrets.iter().find(|it| it.tier == tier && !it.is_ended)
    }

    /// The secrets that `other` takes to have been closed later than they were, each with when that was.
    pub(crate) fn closed_sooner_than(&self, other: &Self) -> Vec<(SecretTag, Time)> {
        let later: BTreeMap<_, _> =
            other.secrets.iter().filter_map(|it| Some((it.tag, it.closed_at?))).collect();
        let own = self.secrets.iter().filter_map(|it| Some((it.tag, it.closed_at?)));
        own.filter(|(tag, at)| later.get(tag).is_some_and(|it| at < it)).collect()
    }

    pub fn lifetime(&self) -> Duration {
        Duration::from_secs(self.lifetime_s)
    }
}

/// It signs JWT-SVIDs, and comes and goes with that CA.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct JwtKey {
    pub ca: KeyId,
    pub key: PublicKey,
}
