//! The secrets that a controller accepts.

use std::collections::HashMap;

use super::{Purpose, Seal};
use crate::{
    identity::{SecretId, SecretKey, Tier},
    wire::{Sealed, Wire},
};

#[derive(Debug)]
pub struct Keyring {
    seals: HashMap<(Tier, SecretId), Seal>,
    /// Tried for an unknown id, so that it takes as long to refuse as a wrong secret.
    decoy: Seal,
}

/// Shows that a peer holds a secret of this keyring. Only [`Keyring::open`] makes one.
#[derive(Debug)]
pub struct Proof {
    seal: Seal,
    purpose: Purpose,
}

impl Keyring {
    pub fn new(seals: impl IntoIterator<Item = Seal>) -> Self {
        let seals = seals.into_iter().map(|seal| ((seal.tier(), seal.id()), seal)).collect();
        Self { seals, decoy: Seal::new(SecretKey::generate(), Tier::Network) }
    }

    pub fn open<T: Wire>(
        &self,
        purpose: Purpose,
        salt: &[u8],
        sealed: &Sealed,
    ) -> Option<(Proof, T)> {
        let seal = self.seals.get(&(sealed.tier, sealed.secret)).unwrap_or(&self.decoy);
        let value = seal.open_request(purpose, salt, sealed)?;
        Some((Proof { seal: seal.clone(), purpose }, value))
    }
}

impl Proof {
    pub fn tier(&self) -> Tier {
        self.seal.tier()
    }

    pub fn secret(&self) -> SecretId {
        self.seal.id()
    }

    /// Seals the one answer to the request that made this proof.
    pub fn reply<T: Wire>(self, salt: &[u8], value: &T) -> Sealed {
        self.seal.reply(self.purpose, salt, value)
    }
}
