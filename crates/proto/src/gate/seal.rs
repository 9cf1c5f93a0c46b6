//! One question and its answer, under AES-256-GCM.

use super::OneTimeKey;
use crate::{
    identity::{SecretId, SecretKey, Tier},
    wire::{self, CHALLENGE, Sealed, Wire},
};

/// A connection carries at most one exchange of each purpose.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Probe,
    Query,
    Join,
}

#[derive(Clone, Copy)]
enum Direction {
    Request,
    Reply,
}

/// A secret, ready to seal on one tier.
#[derive(Clone, Debug)]
pub struct Seal {
    key: SecretKey,
    tier: Tier,
    id: SecretId,
}

impl Seal {
    pub fn new(key: SecretKey, tier: Tier) -> Self {
        Self { id: key.id(tier), key, tier }
    }

    pub fn tier(&self) -> Tier {
        self.tier
    }

    pub fn id(&self) -> SecretId {
        self.id
    }

    pub fn key(&self) -> &SecretKey {
        &self.key
    }

    /// Seals the known challenge with `value`. `salt` must be new for each purpose.
    pub fn request<T: Wire>(&self, purpose: Purpose, salt: &[u8], value: &T) -> Sealed {
        self.seal(
            Direction::Request,
            purpose,
            salt,
            &[&CHALLENGE[..], &wire::encode(value)].concat(),
        )
    }

    pub fn open_reply<T: Wire>(&self, purpose: Purpose, salt: &[u8], sealed: &Sealed) -> Option<T> {
        self.open(Direction::Reply, purpose, salt, sealed)
    }

    pub(super) fn open_request<T: Wire>(
        &self,
        purpose: Purpose,
        salt: &[u8],
        sealed: &Sealed,
    ) -> Option<T> {
        let (challenge, value): ([u8; 16], T) =
            self.open(Direction::Request, purpose, salt, sealed)?;
        (challenge == CHALLENGE).then_some(value)
    }

    pub(super) fn reply<T: Wire>(&self, purpose: Purpose, salt: &[u8], value: &T) -> Sealed {
        self.seal(Direction::Reply, purpose, salt, &wire::encode(value))
    }

    fn cipher(&self, direction: Direction, purpose: Purpose, salt: &[u8]) -> OneTimeKey {
        let direction = match direction {
            Direction::Request => "request",
            Direction::Reply => "reply",
        };
        let purpose = match purpose {
            Purpose::Probe => "probe",
            Purpose::Query => "query",
            Purpose::Join => "join",
        };
        let key =
            self.key.derive::<32>(salt, &format!("meshjoin/1 {} {direction} {purpose}", self.tier));
        OneTimeKey::new(&key)
    }

    fn seal(&self, direction: Direction, purpose: Purpose, salt: &[u8], plain: &[u8]) -> Sealed {
        let associated = wire::encode(&(self.tier, self.id));
        let ciphertext = self.cipher(direction, purpose, salt).seal(&associated, plain).into();
        Sealed { tier: self.tier, secret: self.id, ciphertext }
    }

    fn open<T: Wire>(
        &self,
        direction: Direction,
        purpose: Purpose,
        salt: &[u8],
        sealed: &Sealed,
    ) -> Option<T> {
        let associated = wire::encode(&(sealed.tier, sealed.secret));
        let plain = self.cipher(direction, purpose, salt).open(&associated, &sealed.ciphertext)?;
        // What follows the value is a later version's.
        T::read(&mut &plain[..]).ok()
    }
}
