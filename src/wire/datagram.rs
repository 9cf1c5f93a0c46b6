//! UDP probes and replies, and the record that both discovery engines exchange.

use serde::{Deserialize, Serialize};

use super::{WireError, codec::decode_prefix, encode};
use crate::identity::{Blob, HostPort, KeyId, Label, Role, SecretId, Tier};

/// Every probe is padded to this, so that no reply need be larger than its probe.
pub const PROBE_LEN: usize = 512;

const MAGIC: &[u8] = b"MJ";
const VERSION: u8 = 1;

pub type Nonce = [u8; 16];

/// A controller, as it describes itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DiscoveryNode {
    /// The tier that was asked.
    pub tier: Tier,
    pub role: Role,
    pub region: Label,
    pub name: Label,
    /// The first key of the region's lineage, which tells apart regions of the same name.
    pub root: KeyId,
    /// Its listener. An unspecified IP address stands for the one that the answer came from.
    pub address: HostPort,
    pub advertised: Vec<HostPort>,
    /// Absent on the NETWORK tier.
    pub members: Option<u32>,
}

/// A message under AES-256-GCM. The tag, which is its validator, ends the ciphertext.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sealed {
    pub tier: Tier,
    pub secret: SecretId,
    pub ciphertext: Blob,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Datagram {
    NetworkProbe { nonce: Nonce },
    NetworkReply { nonce: Nonce, node: DiscoveryNode },
    Probe { nonce: Nonce, challenge: Sealed },
    Reply { nonce: Nonce, fresh: Nonce, node: Sealed },
}

impl Datagram {
    fn is_probe(&self) -> bool {
        matches!(self, Self::NetworkProbe { .. } | Self::Probe { .. })
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = [MAGIC, &[VERSION], &encode(self)].concat();
        if self.is_probe() {
            bytes.resize(PROBE_LEN, 0);
        }
        bytes
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, WireError> {
        if bytes.len() > PROBE_LEN {
            return Err(WireError::TooLarge { len: bytes.len(), limit: PROBE_LEN });
        }
        let Some([VERSION, body @ ..]) = bytes.strip_prefix(MAGIC) else {
            return Err(WireError::Malformed);
        };
        let (datagram, rest): (Self, _) = decode_prefix(body)?;
        let whole = if datagram.is_probe() {
            bytes.len() == PROBE_LEN && rest.iter().all(|&byte| byte == 0)
        } else {
            rest.is_empty()
        };
        whole.then_some(datagram).ok_or(WireError::Malformed)
    }
}
