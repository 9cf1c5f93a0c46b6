//! P-256 keys of nodes and CAs.

use std::{fmt, sync::Arc};

use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1, UnparsedPublicKey};
use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256, PublicKeyData, SigningKey};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

use super::{Blob, own_signatures};
use crate::byte_id;

byte_id! {
    /// The first 160 bits of the SHA-256 of a key's SubjectPublicKeyInfo: a node's id, or a pin.
    KeyId, 20
}

/// What precedes the point in the DER SubjectPublicKeyInfo of every P-256 key.
const SPKI_PREFIX: &[u8] = b"\x30\x59\x30\x13\x06\x07\x2a\x86\x48\xce\x3d\x02\x01\
                             \x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07\x03\x42\x00";

/// What precedes the scalar in the PKCS#8 form of a P-256 key that leaves out its public half.
const PKCS8_PREFIX: &[u8] = b"\x30\x41\x02\x01\x00\x30\x13\x06\x07\x2a\x86\x48\xce\x3d\x02\x01\
    \x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07\x04\x27\x30\x25\x02\x01\x01\x04\x20";

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error("it is not a P-256 key")]
    NotP256,
    #[error("the cryptographic library failed: {0}")]
    Library(#[from] rcgen::Error),
}

/// An uncompressed P-256 point.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct PublicKey([u8; 65]);

impl PublicKey {
    pub fn from_point(point: &[u8]) -> Result<Self, KeyError> {
        match point {
            [4, ..] => point.try_into().map(Self).map_err(|_| KeyError::NotP256),
            _ => Err(KeyError::NotP256),
        }
    }

    pub fn from_spki(der: &[u8]) -> Result<Self, KeyError> {
        Self::from_point(der.strip_prefix(SPKI_PREFIX).ok_or(KeyError::NotP256)?)
    }

    pub fn point(&self) -> &[u8] {
        &self.0
    }

    pub fn id(&self) -> KeyId {
        let hash = Sha256::new().chain_update(SPKI_PREFIX).chain_update(self.0).finalize();
        KeyId(std::array::from_fn(|i| hash[i]))
    }

    #[must_use]
    pub fn signed(&self, message: &[u8], signature: &[u8]) -> bool {
        let key = UnparsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, &self.0);
        own_signatures::contains(self, message, signature) || key.verify(message, signature).is_ok()
    }
}

impl PublicKeyData for PublicKey {
    fn der_bytes(&self) -> &[u8] {
        &self.0
    }

    fn algorithm(&self) -> &'static rcgen::SignatureAlgorithm {
        &PKCS_ECDSA_P256_SHA256
    }
}

impl fmt::Debug for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PublicKey({})", self.id())
    }
}

impl Serialize for PublicKey {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Blob::from(self.point()).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for PublicKey {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_point(&Blob::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

/// Whatever holds a P-256 key and signs with it: this process, a TPM or an HSM.
pub trait Signer: Send + Sync {
    fn public(&self) -> PublicKey;

    /// ECDSA with SHA-256, in DER.
    fn sign(&self, message: &[u8]) -> Result<Blob, KeyError>;

    /// The PEM from which it is loaded again. For a key in memory that is the key, in PKCS#8.
    fn expose_pem(&self) -> Zeroizing<String>;
}

struct InMemory {
    pair: Zeroizing<KeyPair>,
    public: PublicKey,
}

impl Signer for InMemory {
    fn public(&self) -> PublicKey {
        self.public
    }

    fn sign(&self, message: &[u8]) -> Result<Blob, KeyError> {
        let signature = self.pair.sign(message)?;
        own_signatures::note(&self.public, message, &signature);
        Ok(signature.into())
    }

    fn expose_pem(&self) -> Zeroizing<String> {
        Zeroizing::new(self.pair.serialize_pem())
    }
}

/// The handle by which certificates, statements and TLS handshakes are signed. Clones share one
/// signer, which is wiped with the last of them.
#[derive(Clone)]
pub struct PrivateKey {
    signer: Arc<dyn Signer>,
    public: PublicKey,
}

impl PrivateKey {
    pub fn new(signer: impl Signer + 'static) -> Self {
        Self { public: signer.public(), signer: Arc::new(signer) }
    }

    pub fn generate() -> Result<Self, KeyError> {
        Self::from_pair(KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?)
    }

    pub fn from_pem(pem: &str) -> Result<Self, KeyError> {
        let pair = KeyPair::from_pkcs8_pem_and_sign_algo(pem, &PKCS_ECDSA_P256_SHA256);
        Self::from_pair(pair.map_err(|_| KeyError::NotP256)?)
    }

    /// The key with this secret scalar, which fails for one in four thousand million.
    pub(crate) fn from_scalar(scalar: &[u8; 32]) -> Result<Self, KeyError> {
        let der = Zeroizing::new([PKCS8_PREFIX, scalar].concat());
        Self::from_pair(KeyPair::try_from(&der[..]).map_err(|_| KeyError::NotP256)?)
    }

    fn from_pair(pair: KeyPair) -> Result<Self, KeyError> {
        let public = PublicKey::from_point(pair.public_key_raw())?;
        Ok(Self::new(InMemory { pair: Zeroizing::new(pair), public }))
    }

    pub fn expose_pem(&self) -> Zeroizing<String> {
        self.signer.expose_pem()
    }

    pub fn public(&self) -> PublicKey {
        self.public
    }

    pub fn id(&self) -> KeyId {
        self.public.id()
    }

    pub fn sign(&self, message: &[u8]) -> Result<Blob, KeyError> {
        self.signer.sign(message)
    }
}

impl PublicKeyData for PrivateKey {
    fn der_bytes(&self) -> &[u8] {
        self.public.point()
    }

    fn algorithm(&self) -> &'static rcgen::SignatureAlgorithm {
        &PKCS_ECDSA_P256_SHA256
    }
}

impl SigningKey for PrivateKey {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        self.signer.sign(message).map(|it| it.to_vec()).map_err(|_| rcgen::Error::RemoteKeyError)
    }
}

impl fmt::Debug for PrivateKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PrivateKey({})", self.id())
    }
}

impl PartialEq for PrivateKey {
    fn eq(&self, other: &Self) -> bool {
        self.public == other.public
    }
}

/// A key that is written out with whatever holds it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredKey(#[serde(with = "key_as_pem")] pub PrivateKey);

/// `PrivateKey` has no serde of its own, so that writing one out is always deliberate.
pub(crate) mod key_as_pem {
    use serde::{Deserialize, Deserializer, Serializer, de};
    use zeroize::Zeroizing;

    use super::PrivateKey;

    pub(crate) fn serialize<S: Serializer>(
        key: &PrivateKey,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&key.expose_pem())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PrivateKey, D::Error> {
        let pem = Zeroizing::new(String::deserialize(deserializer)?);
        PrivateKey::from_pem(&pem).map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_id_hashes_the_standard_key_encoding() {
        let key = PrivateKey::generate().unwrap();
        let spki = key.subject_public_key_info();
        assert_eq!(PublicKey::from_spki(&spki).unwrap(), key.public());
        assert_eq!(key.id().0, Sha256::digest(&spki)[..20]);
    }
}
