//! UDP probes and replies, and the record that both discovery engines exchange.
//!
//! These carry no lengths. Each ends its datagram or record, and grows at that end.

use serde::{Deserialize, Serialize};

use super::{Wire, WireError, encode};
use crate::identity::{Blob, HostPort, KeyId, Label, Role, SecretId, Tier};

/// Every probe is padded to this, so that no reply need be larger than its probe.
pub const PROBE_LEN: usize = 512;

const MAGIC: &[u8] = b"MJ";
/// Of the datagrams alone, so that a node finds a controller of any version and can say so.
const VERSION: u8 = 1;

pub type Nonce = [u8; 16];

/// A controller, as it describes itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DiscoveryNode {
    /// The tier that was asked.
    pub tier: Tier,
    /// `region` or `global`.
    pub role: Role,
    /// The region that it runs.
    pub region: Label,
    /// Its own name.
    pub name: Label,
    /// The first key of the region's lineage, which tells apart regions of the same name.
    pub root: KeyId,
    /// Its listener. An unspecified IP address stands for the one that the answer came from.
    pub address: HostPort,
    /// Its `advertise` setting, as far as that fits.
    pub advertised: Vec<HostPort>,
    /// Absent on the NETWORK tier.
    pub members: Option<u32>,
}

/// A message under AES-256-GCM. The tag, which is its validator, ends the ciphertext.
#[derive(Clone, Debug, PartialEq)]
pub struct Sealed {
    pub tier: Tier,
    pub secret: SecretId,
    pub ciphertext: Blob,
}

#[derive(Clone, Debug, PartialEq)]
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
        let body = match self.clone() {
            Self::NetworkProbe { nonce } => encode(&(0u32, nonce)),
            Self::NetworkReply { nonce, node } => encode(&((1u32, nonce), node)),
            Self::Probe { nonce, challenge } => encode(&((2u32, nonce), challenge)),
            Self::Reply { nonce, fresh, node } => encode(&((3u32, nonce), (fresh, node))),
        };
        let mut bytes = [MAGIC, &[VERSION], &body].concat();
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
        let input = &mut &*body;
        let datagram = match <(u32, Nonce)>::read(input)? {
            (0, nonce) => Self::NetworkProbe { nonce },
            (1, nonce) => Self::NetworkReply { nonce, node: Wire::read(input)? },
            (2, nonce) => Self::Probe { nonce, challenge: Wire::read(input)? },
            (3, nonce) => {
                Self::Reply { nonce, fresh: Wire::read(input)?, node: Wire::read(input)? }
            }
            _ => return Err(WireError::Malformed),
        };
        (!datagram.is_probe() || bytes.len() == PROBE_LEN)
            .then_some(datagram)
            .ok_or(WireError::Malformed)
    }
}

impl Wire for DiscoveryNode {
    fn write(&self, out: &mut Vec<u8>) {
        let Self { tier, role, region, name, root, address, advertised, members } = self.clone();
        (((tier, role), (region, name)), ((root, address), (advertised, members))).write(out);
    }

    fn read(input: &mut &[u8]) -> Result<Self, WireError> {
        let (((tier, role), (region, name)), ((root, address), (advertised, members))) =
            Wire::read(input)?;
        *input = &[];
        Ok(Self { tier, role, region, name, root, address, advertised, members })
    }
}

impl Wire for Sealed {
    fn write(&self, out: &mut Vec<u8>) {
        ((self.tier, self.secret), self.ciphertext.clone()).write(out);
    }

    fn read(input: &mut &[u8]) -> Result<Self, WireError> {
        let ((tier, secret), ciphertext) = Wire::read(input)?;
        Ok(Self { tier, secret, ciphertext })
    }
}
